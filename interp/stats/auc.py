"""The area under the ROC curve: how often a positive outscores a negative, a tie counting half."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from interp.stats.estimate import Estimate
from interp.stats.inputs import as_codes, as_labels, as_numbers
from interp.stats.resampling import Count, Seed, Statistic, percentile_interval, resampled

MIN_TRIALS = 10
"""Of each class, for a comparison of matched trials."""
ONE_CLASS = "an AUC needs both classes"
ONE_GROUP = "an interval needs two or more groups in each class"
FEW_GROUPS = f"an interval for a difference needs {MIN_TRIALS} groups in each class"
ENOUGH_TO_RESAMPLE = 25
"""Groups in each class. With fewer, the bootstrap's interval for an AUC is too narrow."""


def auc_value(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """The AUC alone, or None if a class is absent."""
    positive, values = _checked(labels, scores)
    if positive.all() or not positive.any():
        return None
    return float(weighted_auc(positive, values)(np.ones((1, len(values)), dtype=int))[0])


def auc(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: ArrayLike | None = None,
    resamples: Count = 2000,
    seed: Seed = 42,
) -> Estimate:
    """The AUC as an `Estimate`, with a 95% bootstrap interval.

    Args:
        labels: True or False for each row.
        scores: A number for each row, higher where True is likelier.
        groups: Rows that share one are resampled together. Default: each on its own.
        resamples: How many bootstrap resamples to draw.
        seed: Seeds them.

    Example:
        interp.auc(judged.wrong, probe.logits(judged), groups=judged.groups)
    """
    positive, values = _checked(labels, scores)
    n = len(values)
    codes = as_codes(groups, n)
    if positive.all() or not positive.any():
        return Estimate.undefined(ONE_CLASS, n)
    return _estimate(weighted_auc(positive, values), positive, codes, n, resamples, seed)


def auc_difference(
    labels: ArrayLike,
    scores: ArrayLike,
    other_labels: ArrayLike,
    other_scores: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    other_groups: ArrayLike | None = None,
    resamples: Count = 2000,
    seed: Seed = 42,
) -> Estimate:
    """The first AUC less the other. They are separate samples, each resampled by its groups."""
    first, other = _checked(labels, scores), _checked(other_labels, other_scores)
    codes, other_codes = as_codes(groups, len(first[0])), as_codes(other_groups, len(other[0]))
    n = len(codes) + len(other_codes)
    value, other_value = auc_value(*first), auc_value(*other)
    if value is None or other_value is None:
        return Estimate.undefined(ONE_CLASS, n)
    if min(*_groups_of(first[0], codes), *_groups_of(other[0], other_codes)) < MIN_TRIALS:
        return Estimate(value - other_value, None, None, n, FEW_GROUPS)
    rng = np.random.default_rng(seed)
    draws = resampled(weighted_auc(*first), codes, resamples, rng)
    draws -= resampled(weighted_auc(*other), other_codes, resamples, rng)
    return percentile_interval(value - other_value, draws, n)


def cell_auc(
    labels: Bool[np.ndarray, "trial"],
    values: Float[np.ndarray, "trial"],
    cells: np.ndarray,
    groups: np.ndarray,
    resamples: int,
    seed: int,
) -> Estimate:
    """The AUC over only those pairs that share a cell. Trials whose value is NaN are left out."""
    kept = np.isfinite(values)
    n = int(kept.sum())
    matched = kept & np.isin(cells, np.intersect1d(cells[kept & labels], cells[kept & ~labels]))
    labels, values, cells = labels[matched], values[matched], cells[matched]
    fewer = min(labels.sum(), (~labels).sum())
    if fewer < MIN_TRIALS:
        return Estimate.undefined(f"{n} trials, {fewer} comparable in the smaller class", n)
    statistic = weighted_cell_auc(labels, [(cells == cell, values) for cell in np.unique(cells)])
    return _estimate(statistic, labels, as_codes(groups[matched], len(labels)), n, resamples, seed)


def cells_of(*columns: ArrayLike) -> Int[np.ndarray, "trial"]:
    """A number for each combination of the columns' values."""
    combinations = list(zip(*(np.asarray(column).tolist() for column in columns), strict=True))
    return as_codes(combinations, len(combinations))


def _checked(
    labels: ArrayLike, scores: ArrayLike
) -> tuple[Bool[np.ndarray, "row"], Float[np.ndarray, "row"]]:
    positive = as_labels(labels, "labels")
    return positive, as_numbers(scores, "scores", len(positive))


def _groups_of(positive: Bool[np.ndarray, "row"], codes: Int[np.ndarray, "row"]) -> tuple[int, int]:
    """How many groups hold a positive, and how many a negative."""
    return len(np.unique(codes[positive])), len(np.unique(codes[~positive]))


def _estimate(
    statistic: Statistic,
    positive: Bool[np.ndarray, "row"],
    codes: Int[np.ndarray, "row"],
    n: int,
    resamples: Count,
    seed: Seed,
) -> Estimate:
    value = float(statistic(np.ones((1, len(codes)), dtype=int))[0])
    sizes = _groups_of(positive, codes)
    if min(sizes) < 2:
        return Estimate(value, None, None, n, ONE_GROUP)
    found = percentile_interval(value, resampled(statistic, codes, resamples, seed), n)
    return with_few_cases(found, *sizes)


def with_few_cases(found: Estimate, positives: int, negatives: int) -> Estimate:
    """A resampled AUC, widened to hold Newcombe's interval if it is 0 or 1, or if a class lies in
    few groups. Resampling cannot show an overlap that the few cases happen to lack.

    Newcombe (2006), method 5, keeps every AUC within 1.96 of its own Hanley and McNeil errors.
    """
    if found.value is None or found.low is None or found.high is None:
        return found
    if min(positives, negatives) >= ENOUGH_TO_RESAMPLE and 0 < found.value < 1:
        return found
    true = np.linspace(0, 1, 10_001)
    shared = ((positives + negatives) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    variance = true * (1 - true) * (1 + shared) / (positives * negatives)
    kept = [found.low, found.high, *true[(true - found.value) ** 2 <= 1.96**2 * variance]]
    return replace(found, low=float(min(kept)), high=float(max(kept)))


def weighted_auc(positive: Bool[np.ndarray, "row"], scores: Float[np.ndarray, "row"]) -> Statistic:
    """The AUC as a function of each row's count."""
    return weighted_cell_auc(positive, [(np.ones_like(positive), scores)])


def weighted_cell_auc(
    positive: Bool[np.ndarray, "row"], cells: Sequence[tuple[np.ndarray, np.ndarray]]
) -> Statistic:
    """As `weighted_auc`, over pairs within a cell: a mask of rows, and the scores of all rows."""
    orders = []  # the scores are sorted once for all resamples
    for rows, scores in cells:
        positives, negatives = np.flatnonzero(rows & positive), np.flatnonzero(rows & ~positive)
        negatives = negatives[np.argsort(scores[negatives])]
        below = np.searchsorted(scores[negatives], scores[positives], side="left")
        up_to = np.searchsorted(scores[negatives], scores[positives], side="right")
        orders.append((positives, negatives, below, up_to))

    def statistic(counts: Int[np.ndarray, "resample row"]) -> Float[np.ndarray, "resample"]:
        won, pairs = np.zeros((2, len(counts)))
        for positives, negatives, below, up_to in orders:
            running = np.zeros((len(negatives) + 1, len(counts)), dtype=np.int64)
            np.cumsum(counts.T[negatives], axis=0, out=running[1:])
            weights = counts.T[positives]
            won += np.einsum("pr,pr->r", weights, running[below] + running[up_to]) / 2
            pairs += weights.sum(axis=0) * running[-1]
        return np.asarray(won / np.where(pairs > 0, pairs, np.nan))

    return statistic
