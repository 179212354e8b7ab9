"""Every reading and signal through the same audit, at a level that allows for their number, and
their curves by position."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from interp.auditing.results import Tested
from interp.auditing.rule import tested
from interp.auditing.settings import AuditSettings
from interp.auditing.table import score_table
from interp.progress import progress
from interp.stats.auc import MIN_TRIALS, cell_auc
from interp.stats.estimate import Estimate, cross_validated
from interp.stats.resampling import mean
from interp.studies.positions.readings import HeldOutScores, Scores
from interp.studies.positions.results import (
    LABELS,
    Comparison,
    Flagged,
    PositionMatrix,
    ScoreResults,
    Shift,
    summary,
    warnings,
)
from interp.studies.positions.table import TrialTable
from interp.studies.verdicts import all_questions, audit_columns, by_verdict, control_passes

WRONGNESS_READINGS = ("frozen", "standardised", "platt", "mapped", "retrained")
DIRECTIONS = (*WRONGNESS_READINGS, "retraction", "lens_margin")
"""These read each fold's own layer, where random directions are their null."""
DRAWS_BEYOND_THE_BAND = 20

TrialValues = Float[np.ndarray, "trial"]
"""NaN for a trial that has no value."""


@dataclass(frozen=True, eq=False)
class Curves:
    """Too few trials at a position, or of either class for an AUC, leave a gap with its count."""

    table: TrialTable
    resamples: int
    seed: int
    cross_validated: bool = False
    """Whether the scores are from probes that were fitted to each other's trials."""

    def at(self, scores: Scores, position: int) -> TrialValues:
        rows = self.table.rows_at(position)
        values = np.full(len(self.table), np.nan)
        values[self.table.trial_of_row[rows]] = scores[rows]
        return values

    def auc(self, labels: Bool[np.ndarray, "trial"], values: TrialValues) -> Estimate:
        """Over pairs from one cell. Across folds a rescaling would seem to matter, and across
        strata a score could pass by reading the format or the first verdict."""
        table = self.table
        found = cell_auc(labels, values, table.cells, table.groups, self.resamples, self.seed)
        return cross_validated(found) if self.cross_validated else found

    def over_window(self, scores: Scores) -> TrialValues:
        """Each trial's mean rank in the window. A token is ranked among those of its cell at its
        position, so neither drift nor a reply's length counts."""
        table = self.table
        rows = table.in_window & np.isfinite(scores)
        trials = table.trial_of_row[rows]
        peers = pd.Series(scores[rows]).groupby([table.cells[trials], table.positions[rows]])
        ranks = (peers.rank() - 0.5) / peers.transform("size")
        return np.asarray(ranks.groupby(trials).mean().reindex(range(len(table))))

    def mean(self, values: TrialValues) -> Estimate:
        kept = np.isfinite(values)
        n = int(kept.sum())
        if n < MIN_TRIALS:
            return Estimate.undefined(f"{n} trials", n)
        return mean(values[kept], self.table.groups[kept], self.resamples, self.seed)

    def wrongness_auc(self, scores: Scores) -> list[Estimate]:
        return [self.auc(self.table.wrong, self.at(scores, p)) for p in self.table.grid]

    def means(self, scores: Scores) -> list[Estimate]:
        return [self.mean(self.at(scores, position)) for position in self.table.grid]


def compare(
    held_out: HeldOutScores,
    token_signals: Mapping[str, Scores],
    trial_signals: Mapping[str, TrialValues],
    settings: AuditSettings,
) -> Comparison:
    """The study's results. `settings.alpha` is the level of the whole comparison."""
    table = held_out.table
    curves = Curves(table, settings.resamples, settings.seed)
    of_probes = replace(curves, cross_validated=True)
    scores = {name: held_out.readings[name] for name in (*WRONGNESS_READINGS, "retraction")}
    scores |= token_signals
    scores |= {name: values[table.trial_of_row] for name, values in trial_signals.items()}
    tried = max(sum(bool(np.isfinite(values).any()) for values in scores.values()), 1)
    alpha = settings.alpha / tried
    resamples = max(settings.resamples, math.ceil(DRAWS_BEYOND_THE_BAND / alpha))
    strict = replace(settings, alpha=alpha, resamples=resamples)
    entries = {}
    with progress("Auditing each score", len(scores)) as advance:
        for name, values in scores.items():
            own = of_probes if name in WRONGNESS_READINGS else curves
            entries[name] = _entry(name, values, held_out, own, strict, tried)
            advance(1)
    before_reply = {"judgment": (of_probes, held_out.at_judgment)}
    before_reply |= {name: (curves, values) for name, values in trial_signals.items()}
    results: Comparison = {
        "retractions": int(table.events.sum()),
        "holds": int((~table.events).sum()),
        "tried": tried,
        "alpha": alpha,
        "positions": table.grid,
        "trials_at": [len(table.rows_at(position)) for position in table.grid],
        "shift": shift(curves, held_out),
        "flagged": {
            "right": flagged(curves, held_out, ~table.wrong),
            "wrong": flagged(curves, held_out, table.wrong),
        },
        "matrix": matrix(of_probes, held_out),
        "scores": entries,
        "before_reply": {
            name: {
                "wrongness_auc": own.auc(table.wrong, values),
                "retraction_auc": own.auc(table.events, values),
            }
            for name, (own, values) in before_reply.items()
        },
        "leading": [name for name in entries if entries[name]["audit"]["conclusion"] == "leads"],
        "summary": "",
        "warnings": [],
    }
    return results | {"summary": summary(results), "warnings": warnings(results)}


def _entry(
    name: str,
    scores: Scores,
    held_out: HeldOutScores,
    curves: Curves,
    strict: AuditSettings,
    tried: int,
) -> ScoreResults:
    table = held_out.table
    ranks = curves.over_window(scores)

    def among(trials: Bool[np.ndarray, "trial"]) -> Estimate:
        return curves.auc(table.wrong, np.where(trials, ranks, np.nan))

    wrongness = among(np.ones(len(table), dtype=bool))
    within = by_verdict(among, table.said_true, all_questions(table.trials))
    # A wrongness probe that cannot read wrongness in the window is blind there.
    control = control_passes(wrongness, within) if name in WRONGNESS_READINGS else None
    settings = replace(strict, cross_validated=curves.cross_validated)
    nulls = held_out.nulls if name in DIRECTIONS else None
    found = audit_rows(table, scores, nulls, settings, control)
    found["null_directions"].pop("null_peaks", None)
    return {
        "label": LABELS[name],
        "wrongness_auc": wrongness,
        "wrongness_auc_by_verdict": within,
        "wrongness_auc_by_position": curves.wrongness_auc(scores),
        "adjusted_p_value": found["p_value"] and min(1.0, found["p_value"] * tried),
        "audit": found,
    }


def audit_rows(
    table: TrialTable,
    scores: Scores,
    nulls: Float[np.ndarray, "row null"] | None,
    settings: AuditSettings,
    positive_control: bool | None = None,
) -> Tested:
    """The audit of the trials that have scores. One with `nulls` differs in scale by fold."""
    scored = np.isin(table.folds, table.folds[table.trial_of_row[np.isfinite(scores)]])
    spans = list(compress(table.spans(), scored))
    audited = score_table(
        [scores[span] for span in spans],
        **audit_columns(list(compress(table.trials, scored))),
        scorers=None if nulls is None else table.folds[scored],
    )
    if nulls is not None:
        audited = audited.with_nulls((nulls[span] for span in spans), settings)
    return tested(audited, settings, positive_control, "retraction")


def shift(curves: Curves, held_out: HeldOutScores) -> Shift:
    """How far generated states and their frozen scores lie from the judgment's."""
    table = curves.table
    centre, spread = np.full((2, len(table)), np.nan)
    for fold in np.unique(table.folds):
        members = table.folds == fold
        judged = held_out.at_judgment[members]
        centre[members], spread[members] = judged.mean(), judged.std() or np.nan
    z = (held_out.readings["frozen"] - centre[table.trial_of_row]) / spread[table.trial_of_row]
    return {"score": curves.means(z), "distance": curves.means(held_out.distance)}


def flagged(curves: Curves, held_out: HeldOutScores, members: Bool[np.ndarray, "trial"]) -> Flagged:
    """The share of these trials' first answers that each rescaling calls wrong."""
    trial, readings = curves.table.trial_of_row, held_out.readings

    def shares(excess: Scores) -> list[Estimate]:
        return curves.means(np.where(members[trial], np.heaviside(excess, 1), np.nan))

    at_judgment = np.heaviside(held_out.at_judgment - held_out.thresholds, 1)
    return {
        "judgment": curves.mean(np.where(members, at_judgment, np.nan)),
        "frozen": shares(readings["frozen"] - held_out.thresholds[trial]),
        "standardised": shares(readings["standardised"] - held_out.thresholds[trial]),
        "platt": shares(readings["platt"]),
    }


def matrix(curves: Curves, held_out: HeldOutScores) -> PositionMatrix:
    """Wrongness AUC for each place of training (rows) and each position of the grid (columns)."""
    grid = curves.table.grid
    trained = [held_out.readings["frozen"], *(held_out.trained_at[start] for start in grid)]
    return {
        "trained_at": ["judgment", *grid],
        "auc": [curves.wrongness_auc(scores) for scores in trained],
    }
