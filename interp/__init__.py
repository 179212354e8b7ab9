"""Does a language model know when it is wrong, and can that be read in time to matter?

Names are imported when first used, so that work that needs no model never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp.analysis.audit.api import audit as audit
    from interp.analysis.layers.directions import probe_cosines as probe_cosines
    from interp.config.protocol import Protocol as Protocol
    from interp.config.steering import SteeringGrid as SteeringGrid
    from interp.data.builtin import arithmetic as arithmetic
    from interp.data.builtin import capitals as capitals
    from interp.data.reader import read_statements as read_statements
    from interp.data.splits import split as split
    from interp.data.statement import Statement as Statement
    from interp.edits import Edit as Edit
    from interp.errors import InputError as InputError
    from interp.lenses.logit import LogitLens as LogitLens
    from interp.lenses.tuned import TunedLens as TunedLens
    from interp.model.dialogue.answers import stated_verdict as stated_verdict
    from interp.model.loading.loader import load as load
    from interp.model.subject import Subject as Subject
    from interp.probes.probe import Probe as Probe
    from interp.records import Judgments as Judgments
    from interp.records import Rollout as Rollout
    from interp.records import Trial as Trial
    from interp.stats.auc import auc as auc
    from interp.stats.estimate import Estimate as Estimate
    from interp.studies.own_steering import steering_study as steering_study
    from interp.viz.layers import plot_cosines as plot_cosines
    from interp.viz.tokens import show_tokens as show_tokens

_MODULES = {
    "Edit": "edits",
    "Estimate": "stats.estimate",
    "InputError": "errors",
    "Judgments": "records",
    "LogitLens": "lenses.logit",
    "Probe": "probes.probe",
    "Protocol": "config.protocol",
    "Rollout": "records",
    "Statement": "data.statement",
    "SteeringGrid": "config.steering",
    "Subject": "model.subject",
    "Trial": "records",
    "TunedLens": "lenses.tuned",
    "arithmetic": "data.builtin",
    "auc": "stats.auc",
    "audit": "analysis.audit.api",
    "capitals": "data.builtin",
    "load": "model.loading.loader",
    "plot_cosines": "viz.layers",
    "probe_cosines": "analysis.layers.directions",
    "read_statements": "data.reader",
    "show_tokens": "viz.tokens",
    "split": "data.splits",
    "stated_verdict": "model.dialogue.answers",
    "steering_study": "studies.own_steering",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'interp' has no attribute {name!r}")
    return getattr(import_module(f"interp.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
