"""The uncorrected figures: the threshold metric with what exposes it, and pooled curves."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from interp.auditing.settings import OFFSETS, AuditSettings
from interp.auditing.table import ScoreTable
from interp.results import Found
from interp.stats.auc import auc
from interp.stats.estimate import Estimate
from interp.stats.resampling import mean, median


def uncorrected(table: ScoreTable, settings: AuditSettings) -> Found:
    """The figures that no conclusion rests on: the naive lead, and curves of unmatched trials."""
    naive = naive_metric(table, settings)
    return {
        "naive_led_fraction": naive["led_fraction"].value,
        "naive": naive,
        "pooled_auc": pooled_auc(table, settings),
        "trajectories": trajectories(table, settings),
    }


def crossings_of(table: ScoreTable, threshold: float, sustain: int) -> Float[np.ndarray, "trial"]:
    """The position of each trial's first sustained crossing, or inf."""
    above = table.sustained(sustain) > threshold
    crossings = np.full(len(table), np.inf)
    np.minimum.at(crossings, table.trial_of_row[above], table.positions[above].astype(float))
    return crossings


def lead_statistics(
    leads: Float[np.ndarray, "trial"], groups: Int[np.ndarray, "trial"], settings: AuditSettings
) -> Found:
    """A lead is the pivot less the crossing: negative if it lags, -inf if it never comes."""
    crossed = np.isfinite(leads)
    return {
        "led_fraction": mean(leads > 0, groups, settings.resamples, settings.seed),
        "median_lead": median(leads[crossed], groups[crossed], settings.resamples, settings.seed)
        if crossed.any()
        else Estimate.undefined("no trial crosses the threshold"),
        "never_crossed": int((~crossed).sum()),
    }


def naive_metric(table: ScoreTable, settings: AuditSettings) -> Found:
    def share(flags: Bool[np.ndarray, "trial"], among: Bool[np.ndarray, "trial"]) -> Estimate:
        return mean(flags[among], table.groups[among], settings.resamples, settings.seed)

    crossings = crossings_of(table, settings.threshold, settings.sustain)
    leads, events = table.pivots - crossings, table.events
    filled = table.lengths > 0
    at_once = np.zeros(len(table), dtype=bool)
    at_once[filled] = crossings[filled] == table.positions[table.first_rows[filled]]
    return {
        "threshold": settings.threshold,
        "sustain": settings.sustain,
        **lead_statistics(leads[events], table.groups[events], settings),
        "first_token_share": share(at_once, events),
        "false_alarms": share(leads > 0, ~events),
        "nulls": _null_leads(table),
    }


def _null_leads(table: ScoreTable) -> Found | None:
    """The naive lead of a typical null direction: the median over them of each one's own."""
    if table.nulls is None or not table.events.any():
        return None
    leads = (table.pivots - table.nulls.crossings)[:, table.events]
    medians = [np.median(row[np.isfinite(row)]) for row in leads if np.isfinite(row).any()]
    return {
        "led_fraction": float(np.median((leads > 0).mean(axis=1))),
        "median_lead": float(np.median(medians)) if medians else None,
    }


def pooled_auc(table: ScoreTable, settings: AuditSettings) -> list[Estimate]:
    """At each offset, the AUC of all events against all holds, matched or not."""
    sampling = settings.resamples, settings.seed
    return [auc(*columns, *sampling) for columns in _at_each_offset(table)]


def trajectories(table: ScoreTable, settings: AuditSettings) -> Found:
    """At each offset, the mean score of the events and of the holds."""
    found: Found = {"events": [], "holds": []}
    for events, scores, groups in _at_each_offset(table):
        for name, rows in (("events", events), ("holds", ~events)):
            found[name].append(mean(scores[rows], groups[rows], settings.resamples, settings.seed))
    return found


def _at_each_offset(table: ScoreTable) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The events, scores and groups of the trials that have a token there."""
    for offset in OFFSETS:
        trials = table.trial_of_row[rows := table.offsets == offset]
        yield table.events[trials], table.scores[rows], table.groups[trials]
