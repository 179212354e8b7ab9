"""The probe's timing as the second paper tests it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from interp.auditing.naive import (
    crossings_of,
    lead_counts,
    lead_statistics,
    pooled_auc,
    trajectories,
)
from interp.auditing.settings import OFFSETS, AuditSettings
from interp.auditing.table import ScoreTable, score_table
from interp.probes.probe import Probe
from interp.records import Trial
from interp.stats.auc import auc
from interp.studies.timing.results import (
    AsPublished,
    Leads,
    LeadsOverPivot,
    PublishedScore,
    WithinFormat,
)
from interp.studies.timing.scorers import PERMUTED, PROBE, RANDOM, ScoredTrial


def as_published(
    scored: Sequence[ScoredTrial], probes: Mapping[str, Probe], settings: AuditSettings
) -> AsPublished:
    """As in the second paper: a probe fitted to all rows, pooled trials, a bootstrap of rows."""
    trials = [one.trial for one in scored]
    pivots, events = [trial.pivot for trial in trials], [trial.retracted for trial in trials]
    tables = {
        name: score_table([one.published[name] for one in scored], pivots, events)
        for name in probes
    }
    probabilities = replace(tables[PROBE], scores=expit(tables[PROBE].scores))
    answered = [one for one in scored if one.trial.final_right is not None]
    final_wrong = [not one.trial.final_right for one in answered]
    timings = {
        name: _timing(tables[name], trials, probes[name].threshold, settings) for name in probes
    }
    at_answer = [one.published_answer for one in answered]
    return {
        "layer": probes[PROBE].layer,
        "offsets": OFFSETS.tolist(),
        "trajectories": trajectories(probabilities, settings),
        "positive_control": auc(final_wrong, at_answer, None, settings.resamples, settings.seed),
        "probe": timings[PROBE],
        "random_direction": timings[RANDOM],
        "permuted_labels": timings[PERMUTED],
        "within_format": _within_format(scored, settings),
    }


def _within_format(scored: Sequence[ScoredTrial], settings: AuditSettings) -> WithinFormat:
    """The paper's own way: a probe for each format, and curves aligned on the logit pivot."""
    own = [(one.trial, one.format_margins) for one in scored if one.format_margins is not None]
    trials, margins = [trial for trial, _ in own], [margins for _, margins in own]
    events = [trial.retracted for trial in trials]
    table = score_table(margins, [trial.pivot for trial in trials], events)
    timing = _timing(table, trials, 0.5, settings)
    pivots = np.array([trial.logit_pivot for trial in trials], dtype=float)
    aligned = replace(table, pivots=np.nan_to_num(pivots).astype(int)).select(~np.isnan(pivots))
    return {
        "formats": list(dict.fromkeys(trial.statement.format for trial in trials)),
        "lexical": timing["lexical"],
        "logit": timing["logit"],
        "auc": pooled_auc(aligned, settings),
    }


def _timing(
    table: ScoreTable, trials: Sequence[Trial], threshold: float, settings: AuditSettings
) -> PublishedScore:
    crossings = crossings_of(table, float(logit(threshold)), settings.sustain)
    logit_pivots = np.array([trial.logit_pivot for trial in trials], dtype=float)
    formats = np.array([trial.statement.format for trial in trials])
    events = table.events

    def by_format(leads: Float[np.ndarray, "trial"]) -> LeadsOverPivot:
        return {
            "pooled": _leads(leads[events], settings),
            "by_format": {
                name: _leads(leads[events & (formats == name)], settings)
                for name in dict.fromkeys(formats.tolist())
            },
            "holds": _leads(leads[~events], settings),
        }

    return {
        "threshold": threshold,
        "first_token_share": float((crossings[events] == 0).mean()) if events.any() else None,
        "lexical": by_format(table.pivots - crossings),
        "logit": by_format(logit_pivots - crossings),
        "auc": pooled_auc(table, settings),
    }


def _leads(leads: Float[np.ndarray, "trial"], settings: AuditSettings) -> Leads:
    """A trial that lacks this kind of pivot has a lead of NaN, and is left out."""
    known = leads[~np.isnan(leads)]
    return {**lead_statistics(known, np.arange(len(known)), settings), **lead_counts(known)}
