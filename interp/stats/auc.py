"""The area under the ROC curve: how often a positive outscores a negative, a tie counting half."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from interp.stats.estimate import Estimate
from interp.stats.inputs import as_codes, as_labels, as_numbers
from interp.stats.resampling import (
    Count,
    Seed,
    Statistic,
    bootstrap,
    percentile_interval,
    resampled,
    value_of,
)

MIN_TRIALS = 10
"""Of each class, for a comparison of matched trials."""
ONE_CLASS = "an AUC needs both classes"
ONE_GROUP = "an interval needs two or more groups in each class"
FEW_GROUPS = f"an interval for a difference needs {MIN_TRIALS} groups in each class"
ENOUGH_TO_RESAMPLE = 25
"""Groups in each class. With fewer, the bootstrap's interval for an AUC is too narrow."""

Sample = tuple[Bool[np.ndarray, "_row"], Float[np.ndarray, "_row"], np.ndarray | None]
"""The labels of some rows, their scores, and any groups."""


def auc_value(
    labels: Bool[np.ndarray, "row"],
    scores: Float[np.ndarray, "row"],
    cells: np.ndarray | None = None,
) -> float:
    """The AUC alone, over pairs that share any `cells`. It is chance if there is no such pair."""
    return float(np.nan_to_num(value_of(weighted_auc(labels, scores, cells), len(labels)), nan=0.5))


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
    positive = as_labels(labels, "labels")
    values = as_numbers(scores, "scores", len(positive))
    return auc_in_cells(positive, values, None, as_codes(groups, len(values)), resamples, seed)


def auc_in_cells(
    positive: Bool[np.ndarray, "row"],
    scores: Float[np.ndarray, "row"],
    cells: np.ndarray | None,
    codes: Int[np.ndarray, "row"],
    resamples: Count,
    seed: Seed,
) -> Estimate:
    """As `auc`, over pairs that share any `cells`, and with groups that `codes` number."""
    sizes, n = _groups_of(positive, codes), len(codes)
    if not min(sizes):
        return Estimate.undefined(ONE_CLASS, n)
    statistic = weighted_auc(positive, scores, cells)
    if min(sizes) < 2:
        return Estimate(value_of(statistic, n), None, None, n, ONE_GROUP)
    return with_few_cases(bootstrap(statistic, codes, resamples, seed), *sizes)


def auc_difference(
    first: Sample, other: Sample, resamples: Count = 2000, seed: Seed = 42
) -> Estimate:
    """The first AUC less the other. They are separate samples, each resampled by its groups."""
    each = [(y, x, as_codes(groups, len(y))) for y, x, groups in (first, other)]
    n = len(first[0]) + len(other[0])
    if not (fewest := min(min(_groups_of(y, codes)) for y, _, codes in each)):
        return Estimate.undefined(ONE_CLASS, n)
    value = auc_value(*first[:2]) - auc_value(*other[:2])
    if fewest < MIN_TRIALS:
        return Estimate(value, None, None, n, FEW_GROUPS)
    rng = np.random.default_rng(seed)
    ours, theirs = (resampled(weighted_auc(y, x), codes, resamples, rng) for y, x, codes in each)
    return percentile_interval(value, ours - theirs, n)


def cells_of(*columns: ArrayLike) -> Int[np.ndarray, "trial"]:
    """A number for each combination of the columns' values."""
    combinations = list(zip(*(np.asarray(column).tolist() for column in columns), strict=True))
    return as_codes(combinations, len(combinations))


def _groups_of(positive: Bool[np.ndarray, "row"], codes: Int[np.ndarray, "row"]) -> tuple[int, int]:
    """How many groups hold a positive, and how many a negative."""
    return len(np.unique(codes[positive])), len(np.unique(codes[~positive]))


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


def weighted_auc(
    positive: Bool[np.ndarray, "row"],
    scores: Float[np.ndarray, "*repeat row"],
    cells: np.ndarray | None = None,
) -> Statistic:
    """The AUC as a function of each row's count, over pairs that share any `cells`. With scores
    and cells for several repeats, the pairs of all repeats count."""
    within = np.atleast_2d(np.zeros(len(positive)) if cells is None else cells)
    repeats = zip(np.atleast_2d(scores), within, strict=True)
    orders = []  # the scores are sorted once for all resamples
    for own, rows in ((own, at == cell) for own, at in repeats for cell in np.unique(at)):
        positives, negatives = np.flatnonzero(rows & positive), np.flatnonzero(rows & ~positive)
        negatives = negatives[np.argsort(own[negatives])]
        below = np.searchsorted(own[negatives], own[positives], side="left")
        up_to = np.searchsorted(own[negatives], own[positives], side="right")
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
