"""Does a language model know when it is wrong, and can that be read in time to matter?

Names are imported when first used, so that work that needs no model never imports torch.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp.auditing.api import audit as audit
    from interp.config.protocol import Protocol as Protocol
    from interp.config.run import RunConfig as RunConfig
    from interp.data.builtin import arithmetic as arithmetic
    from interp.data.builtin import capitals as capitals
    from interp.data.question import Grade as Grade
    from interp.data.question import Question as Question
    from interp.data.reader import read_statements as read_statements
    from interp.data.splits import split as split
    from interp.data.statement import Statement as Statement
    from interp.edits import Edit as Edit
    from interp.errors import InputError as InputError
    from interp.lenses.logit import LogitLens as LogitLens
    from interp.lenses.tuned import TunedLens as TunedLens
    from interp.model.loading.loader import load as load
    from interp.model.subject import Subject as Subject
    from interp.probes.probe import Probe as Probe
    from interp.records import Branch as Branch
    from interp.records import ForcedAnswers as ForcedAnswers
    from interp.records import Judgments as Judgments
    from interp.records import Rollout as Rollout
    from interp.records import Trial as Trial
    from interp.results import Results as Results
    from interp.runs.run import Run as Run
    from interp.runs.run import open_run as open_run
    from interp.stats.auc import auc as auc
    from interp.stats.estimate import Estimate as Estimate
    from interp.studies.layers.directions import probe_cosines as probe_cosines
    from interp.studies.layers.report import plot_cosines as plot_cosines
    from interp.studies.steering import SteeringGrid as SteeringGrid
    from interp.studies.steering.own_prompts import steering_study as steering_study
    from interp.studies.study import Study as Study
    from interp.tasks.grading import match_aliases as match_aliases
    from interp.tasks.verdict import stated_verdict as stated_verdict
    from interp.viz.parts import Curve as Curve
    from interp.viz.parts import Plot as Plot
    from interp.viz.parts import Replies as Replies
    from interp.viz.parts import Table as Table
    from interp.viz.parts import Takeaway as Takeaway
    from interp.viz.terminal import print_beside_papers as print_beside_papers
    from interp.viz.terminal import print_table as print_table
    from interp.viz.tokens import show_tokens as show_tokens

# The imports above are the one list of public names, for mypy and for `__getattr__`.
_MODULES = {
    alias.name: node.module
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
    if alias.asname and node.module
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'interp' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
