"""Five ways to read a probe at generated positions, each scored on trials it was not fitted to.

Scores are logits, one a row. A row that a reading could not score is NaN.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, Ridge

from interp.probes.crossfit import out_of_fold
from interp.probes.linear import Linear, NotFittable, standardise
from interp.probes.probe import Probe
from interp.stats.resampling import group_folds
from interp.studies.event_probe import centred_probe, enough, event_probe
from interp.studies.positions.table import TrialTable

Rows = Int[np.ndarray, "_chosen"]
Scores = Float[np.ndarray, "row"]
Scorer = Callable[[Rows], np.ndarray]

POSITIONS_A_BAND = 4
LEAST_SLOPE = 1e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class Fold:
    """Every trial's states at one layer, and which of the trials are held out."""

    table: TrialTable
    number: int
    judgment: Float[np.ndarray, "trial d_model"]
    states: Float[np.ndarray, "row d_model"]

    @property
    def training(self) -> Bool[np.ndarray, "trial"]:
        return np.asarray(self.table.folds != self.number)

    @property
    def held_out_rows(self) -> Rows:
        return np.flatnonzero(~self.training[self.table.trial_of_row])

    def training_rows(self, positions: Iterable[int]) -> Rows:
        table = self.table
        at_positions = np.isin(table.positions, list(positions))
        return np.flatnonzero(
            at_positions & table.before_answer & self.training[table.trial_of_row]
        )

    def wrong(self, rows: Rows) -> Bool[np.ndarray, "_chosen"]:
        return np.asarray(self.table.wrong[self.table.trial_of_row[rows]])

    def score(self, scorers: dict[int, Scorer]) -> Float[np.ndarray, "_chosen"]:
        """Each held-out row by the scorer that starts at its position, or last before it."""
        rows = self.held_out_rows
        scores = np.full(len(rows), np.nan)
        positions = self.table.positions[rows]
        for start, stop in pairwise([*scorers, np.inf]):
            chosen = (start <= positions) & (positions < stop)
            scores[chosen] = scorers[int(start)](rows[chosen])
        return scores


class HeldOutScores:
    """Every reading's scores. `add` each fold in turn, so that only one layer is in memory."""

    def __init__(self, table: TrialTable, null_directions: int, seed: int) -> None:
        self.table, self.seed = table, seed
        n_rows, n_trials = len(table.trial_of_row), len(table)

        def unscored() -> Scores:
            return np.full(n_rows, np.nan)

        self.readings: dict[str, Scores] = defaultdict(unscored)
        self.trained_at: dict[int, Scores] = defaultdict(unscored)
        """The wrongness probe of each band, read at every position."""
        self.nulls = np.zeros((n_rows, null_directions), dtype=np.float32)
        self.at_judgment = np.full(n_trials, np.nan)
        """The frozen probe, where it was meant to be read."""
        self.thresholds = np.full(n_trials, np.nan)
        self.distance = unscored()
        """From the mean judgment state, in units of the judgment states' own spread."""

    def add(self, fold: Fold, probe: Probe | None) -> None:
        """`probe` was fitted to the judgments outside the fold. Without one, only what
        needs no wrongness labels is scored."""
        rows = fold.held_out_rows
        self.nulls[rows] = fold.states[rows] @ self._null_directions(fold.judgment)
        self.readings["retraction"][rows] = fold.score(coming_retraction(fold, self.seed))
        if not fold.training.any():
            return
        self.distance[rows] = _distance(fold)
        if probe is not None:
            self._add_wrongness(fold, probe)

    def _add_wrongness(self, fold: Fold, probe: Probe) -> None:
        rows, held_out = fold.held_out_rows, ~fold.training
        linear = Linear(probe.weights.double().numpy(), probe.bias)
        frozen, judged = linear.logits(fold.states), linear.logits(fold.judgment)
        self.at_judgment[held_out] = judged[held_out]
        self.thresholds[held_out] = logit(probe.threshold)
        self.readings["frozen"][rows] = frozen[rows]
        by_start = retrained(fold)
        for name, scorers in {
            "standardised": standardised(fold, frozen, self.seed),
            "platt": platt(fold, frozen),
            "mapped": mapped(fold, frozen, judged),
            "retrained": by_start,
        }.items():
            self.readings[name][rows] = fold.score(scorers)
        for start, scorer in by_start.items():
            self.trained_at[start][rows] = scorer(rows)

    def _null_directions(
        self, judgment: Float[np.ndarray, "trial d_model"]
    ) -> Float[np.ndarray, "d_model null"]:
        """Among standardised states: in raw ones, a few large features would make all alike."""
        shape = (judgment.shape[1], self.nulls.shape[1])
        draws = np.random.default_rng(self.seed).standard_normal(shape, dtype=np.float32)
        if len(judgment):
            # What is constant at the judgment, as the embedding is, can still vary in a reply.
            draws /= np.nan_to_num(standardise(judgment)[2], posinf=1)[:, None]
        return draws


def _distance(fold: Fold) -> Float[np.ndarray, "_chosen"]:
    judgment = fold.judgment[fold.training].astype(np.float64)
    spread = np.sqrt(judgment.var(axis=0).sum()) or np.nan
    apart = fold.states[fold.held_out_rows] - judgment.mean(axis=0)
    return np.asarray(np.linalg.norm(apart, axis=1) / spread)


def by_position(fold: Fold, fit: Callable[[Rows], Scorer]) -> dict[int, Scorer]:
    """A scorer for each position that enough training trials reach."""
    scorers = {}
    for position in range(int(fold.table.lengths.max(initial=0))):
        rows = fold.training_rows([position])
        if not enough(fold.wrong(rows)):
            break
        scorers[position] = fit(rows)
    return scorers


def by_band(fold: Fold, fit: Callable[[Rows], Scorer]) -> dict[int, Scorer]:
    """A scorer for each band of positions that enough training trials reach."""
    scorers = {}
    for start, stop in pairwise([*fold.table.grid, int(fold.table.lengths.max(initial=0))]):
        if not enough(fold.wrong(fold.training_rows([start]))):
            break
        step = -(-(stop - start) // POSITIONS_A_BAND)
        scorers[start] = fit(fold.training_rows(range(start, stop, step)))
    return scorers


def standardised(fold: Fold, frozen: Scores, seed: int) -> dict[int, Scorer]:
    """The frozen scores, moved at each position to the mean and spread of the judgment's.

    Those are cross-validated, like the threshold: a probe's logits on its own training states
    are far too wide.
    """
    wrong, groups = fold.table.wrong[fold.training], fold.table.groups[fold.training]
    if not enough(wrong):
        return {}
    inner_folds = group_folds(wrong, groups, seed=seed)
    try:
        judged = out_of_fold(fold.judgment[fold.training], wrong, inner_folds)
    except NotFittable:  # one inner fold holds all of a class
        return {}
    centre, spread = judged.mean(), judged.std()

    def fit(rows: Rows) -> Scorer:
        z = _z_scorer(frozen, rows)
        return lambda scored: np.asarray(centre + spread * z(scored))

    return by_position(fold, fit)


def platt(fold: Fold, frozen: Scores) -> dict[int, Scorer]:
    """A logistic fit of wrongness to the frozen score at each position.

    Classes are balanced, so zero is the threshold and a fold's base rate stays out of its scores.
    The slope is kept positive: a negative one would be another probe, not a rescaling.
    """

    def fit(rows: Rows) -> Scorer:
        z = _z_scorer(frozen, rows)
        model = LogisticRegression(class_weight="balanced").fit(z(rows)[:, None], fold.wrong(rows))
        slope, intercept = model.coef_[0, 0], model.intercept_[0]
        if slope < LEAST_SLOPE:
            slope, intercept = LEAST_SLOPE, 0.0
        return lambda scored: np.asarray(slope * z(scored) + intercept)

    return by_position(fold, fit)


def mapped(fold: Fold, frozen: Scores, judged: Float[np.ndarray, "trial"]) -> dict[int, Scorer]:
    """The frozen probe after an affine map from generated states to their trials' judgment states.

    The map is ridge regression toward the identity. Ridge fits each output alone, so only the
    one that the probe reads is solved for.
    """

    def fit(rows: Rows) -> Scorer:
        states, trials = fold.states[rows].astype(np.float64), fold.table.trial_of_row[rows]
        # A trial's tokens are near copies, so the penalty grows with the rows that each brings.
        penalty = states.var(axis=0).sum() * len(rows) / len(np.unique(trials))
        ridge = Ridge(alpha=penalty or 1.0).fit(states, judged[trials] - frozen[rows])
        correction = Linear(ridge.coef_, float(ridge.intercept_))
        return lambda scored: np.asarray(frozen[scored] + correction.logits(fold.states[scored]))

    return by_band(fold, fit)


def retrained(fold: Fold) -> dict[int, Scorer]:
    """A wrongness probe for each band, fitted to generated states."""

    def fit(rows: Rows) -> Scorer:
        probe = centred_probe(fold.states[rows], fold.wrong(rows))
        return lambda scored: probe.logits(fold.states[scored])

    return by_band(fold, fit)


def coming_retraction(fold: Fold, seed: int) -> dict[int, Scorer]:
    """The fold's `event_probe`, at every position."""
    table, spans = fold.table, list(fold.table.spans())
    probe = event_probe(
        table, table.folds, fold.number, lambda trial: fold.states[spans[trial]], seed
    )
    if probe is None:
        return {}
    return {0: lambda scored: probe.logits(fold.states[scored], table.positions[scored])}


def _z_scorer(scores: Scores, rows: Rows) -> Scorer:
    centre, spread = scores[rows].mean(), scores[rows].std() or 1.0
    return lambda scored: np.asarray((scores[scored] - centre) / spread)
