"""A probe for a coming event, such as a retraction, that is fitted to the tokens before it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from interp.auditing.table import ScoreTable, TokenTable
from interp.probes.linear import Linear, fit_linear

ReadReply = Callable[[int], Float[np.ndarray, "_token d_model"]]
"""From a trial's number to its reply's states at one layer."""

MIN_TRAINING_TRIALS = 5
"""Of each class."""
MAX_TRAINING_ROWS = 4000


@dataclass(frozen=True, eq=False)
class EventProbe:
    """States lose their position's mean first, so that the probe cannot learn that events
    run longer."""

    linear: Linear
    means: Float[np.ndarray, "position d_model"]

    def logits(
        self, states: Float[np.ndarray, "token d_model"], positions: Int[np.ndarray, "token"]
    ) -> Float[np.ndarray, "token"]:
        return self.linear.logits(states - self.means.take(positions, axis=0, mode="clip"))


def event_probe(
    table: TokenTable, folds: Int[np.ndarray, "trial"], fold: int, read: ReadReply, seed: int
) -> EventProbe | None:
    """One probe, fitted to the window before the pivot in *earlier* folds only.

    If folds trained on each other, a chance likeness between two trials would count twice, and
    the audit's intervals would be too narrow. Replies are read one at a time.
    """
    usable = table.before_answer & (folds < fold)[table.trial_of_row]
    trials = np.unique(table.trial_of_row[usable]).tolist()
    if not enough(table.events[trials]):
        return None
    window = np.flatnonzero(usable & table.in_window)
    rows = np.random.default_rng(seed).permutation(window)[:MAX_TRAINING_ROWS]
    owners, positions = table.trial_of_row[rows], table.positions[rows]
    counts, spans = np.bincount(table.positions[usable]), list(table.spans())
    like = read(trials[0])
    sums = np.zeros((len(counts), like.shape[1]))
    states = np.empty((len(rows), like.shape[1]), like.dtype)
    for trial in trials:
        reply, own = read(trial), owners == trial
        early = reply[usable[spans[trial]]]
        sums[: len(early)] += early
        states[own] = reply[positions[own]]
    means = (sums / counts[:, None])[counts >= 2 * MIN_TRAINING_TRIALS].astype(states.dtype)
    states -= means.take(positions, axis=0, mode="clip")
    return EventProbe(centred_probe(states, table.events[owners]), means)


def centred_probe(
    states: Float[np.ndarray, "_chosen d_model"], labels: Bool[np.ndarray, "_chosen"]
) -> Linear:
    """Zero at the mean state. An intercept would carry the training folds' base rate, which is
    high just when the held-out fold's is low."""
    weights = fit_linear(states, labels).weights
    return Linear(weights, -float(states.mean(axis=0, dtype=np.float64) @ weights))


def enough(labels: Bool[np.ndarray, "_chosen"]) -> bool:
    return bool(min(labels.sum(), (~labels).sum()) >= MIN_TRAINING_TRIALS)


def with_trained_scores(table: ScoreTable, read: ReadReply, seed: int) -> ScoreTable:
    """The table scored by an `event_probe` for each of its `scorers`, which are folds. Trials of
    the folds that come too early to have one are left out."""
    scores = _trained_scores(table, read, seed)
    has_probe = np.isin(table.scorers, table.scorers[table.trial_of_row[np.isfinite(scores)]])
    return replace(table, scores=scores).select(has_probe)


def _trained_scores(table: ScoreTable, read: ReadReply, seed: int) -> Float[np.ndarray, "_row"]:
    scores, spans = np.full(len(table.positions), np.nan), list(table.spans())
    if not table.before_answer.any():
        return scores
    # Only trials of one stratum are compared, so fitting what tells strata apart would be wasted.
    # A monitor could not know a stratum's mean, so it is the plain states that are scored.
    shifts = _shifts_to_one_mean(table, read)

    def levelled(trial: int) -> Float[np.ndarray, "token d_model"]:
        return np.asarray(read(trial) + shifts[table.strata[trial]])

    for fold in np.unique(table.scorers).tolist():
        if probe := event_probe(table, table.scorers, fold, levelled, seed):
            for trial in np.flatnonzero(table.scorers == fold).tolist():
                scores[spans[trial]] = probe.logits(read(trial), table.positions[spans[trial]])
    return scores


def _shifts_to_one_mean(table: ScoreTable, read: ReadReply) -> Float[np.ndarray, "stratum d_model"]:
    """What to add to each stratum's states so that all have the same mean before the answer."""
    early = table.before_answer
    counts = np.bincount(table.strata[table.trial_of_row], early)
    sums = np.zeros((len(counts), read(0).shape[1]))
    for trial, span in enumerate(table.spans()):
        sums[table.strata[trial]] += read(trial)[early[span]].sum(axis=0, dtype=float)
    shifts = sums.sum(axis=0) / counts.sum() - sums / counts.clip(min=1)[:, None]
    return np.asarray(shifts, dtype=np.float32)
