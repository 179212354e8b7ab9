"""Bootstrap intervals and cross-validation folds, neither of which divides a group."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from interp.arguments import as_int
from interp.stats.estimate import Estimate
from interp.stats.inputs import as_codes, as_numbers

Count = int | np.integer
Seed = int | np.integer | np.random.Generator
Statistic = Callable[[np.ndarray], np.ndarray]
"""From counts, "resample row", to one value a resample, NaN where there is none."""

COUNTS_A_BATCH = 2**18
MOST_COUNTS_KEPT = 2**20


def resample_weights(
    n: Count, groups: ArrayLike | None = None, resamples: Count = 2000, seed: Seed = 42
) -> Int[np.ndarray, "resample row"]:
    """How many times each resample holds each row."""
    return np.concatenate(list(_batches(as_codes(groups, int(n)), resamples, seed)))


def resampled(
    statistic: Statistic, codes: Int[np.ndarray, "row"], resamples: Count, seed: Seed
) -> Float[np.ndarray, "resample"]:
    """The statistic on each resample of the groups numbered by `codes`, in bounded memory."""
    return np.concatenate([statistic(counts) for counts in _batches(codes, resamples, seed)])


def value_of(statistic: Statistic, n: int) -> float:
    """The statistic on the `n` rows themselves, each counted once."""
    return float(statistic(np.ones((1, n), dtype=int))[0])


def bootstrap(
    statistic: Statistic, codes: Int[np.ndarray, "row"], resamples: Count, seed: Seed
) -> Estimate:
    """The statistic, with an interval from resampling the groups that `codes` number."""
    draws = resampled(statistic, codes, resamples, seed)
    return percentile_interval(value_of(statistic, len(codes)), draws, len(codes))


def percentile_interval(value: float, draws: Float[np.ndarray, "resample"], n: Count) -> Estimate:
    """The central 95% of the resamples in which the statistic is defined."""
    defined = draws[np.isfinite(draws)]
    if 2 * len(defined) < len(draws):
        return Estimate(value, None, None, int(n), "most resamples leave it undefined")
    low, high = np.percentile(defined, [2.5, 97.5])
    return Estimate(value, float(low), float(high), int(n))


def mean(
    values: ArrayLike, groups: ArrayLike | None = None, resamples: Count = 2000, seed: Seed = 42
) -> Estimate:
    """Of numbers, or of booleans for a share."""
    estimate = _estimate(_weighted_mean, values, groups, resamples, seed)
    if np.asarray(values).dtype != bool:
        return estimate
    return as_share(estimate, len(np.unique(as_codes(groups, estimate.n))))


def as_share(estimate: Estimate, groups: int) -> Estimate:
    """A resampled share, with an interval that holds Clopper and Pearson's for a share of none or
    of all among so many groups. Resampling alone cannot reach a case that was never seen."""
    if estimate.low is None or estimate.high is None:
        return estimate
    bound = 0.025 ** (1 / groups)
    return replace(estimate, low=min(estimate.low, bound), high=max(estimate.high, 1 - bound))


def median(
    values: ArrayLike, groups: ArrayLike | None = None, resamples: Count = 2000, seed: Seed = 42
) -> Estimate:
    return _estimate(_weighted_median, values, groups, resamples, seed)


def _estimate(
    weighted: Callable[[np.ndarray, np.ndarray], np.ndarray],
    values: ArrayLike,
    groups: ArrayLike | None,
    resamples: Count,
    seed: Seed,
) -> Estimate:
    numbers = as_numbers(values, "values")
    n = len(numbers)
    if n == 0:
        return Estimate.undefined("there are no cases")
    codes, statistic = as_codes(groups, n), partial(weighted, numbers)
    if codes.max() == 0:
        reason = "an interval needs two or more groups"
        return Estimate(value_of(statistic, n), None, None, n, reason)
    return bootstrap(statistic, codes, resamples, seed)


def _weighted_mean(
    values: Float[np.ndarray, "row"], counts: Int[np.ndarray, "resample row"]
) -> Float[np.ndarray, "resample"]:
    return np.asarray(counts @ values / counts.sum(axis=1))


def _weighted_median(
    values: Float[np.ndarray, "row"], counts: Int[np.ndarray, "resample row"]
) -> Float[np.ndarray, "resample"]:
    order = np.argsort(values)
    running = counts[:, order].cumsum(axis=1)
    total = running[:, -1:]
    lower, upper = (2 * running >= total).argmax(axis=1), (2 * running > total).argmax(axis=1)
    return np.asarray((values[order[lower]] + values[order[upper]]) / 2)


def _batches(
    codes: Int[np.ndarray, "row"], resamples: Count, seed: Seed
) -> Iterator[Int[np.ndarray, "_resample row"]]:
    as_int(resamples, "resamples", least=1)
    n_groups = int(codes.max(initial=-1)) + 1
    batch = max(1, COUNTS_A_BATCH // max(len(codes), 1))
    if seed is None or isinstance(seed, np.random.Generator):
        drawn: Iterable[np.ndarray] = _group_counts(n_groups, int(resamples), batch, seed)
    else:
        draw = _same_group_counts if resamples * n_groups <= MOST_COUNTS_KEPT else _group_counts
        drawn = draw(n_groups, int(resamples), batch, as_int(seed, "seed", least=0))
    for counts in drawn:
        yield counts[:, codes]


def _group_counts(
    n_groups: int, resamples: int, batch: int, seed: Seed | None
) -> Iterator[Int[np.ndarray, "_resample group"]]:
    rng = np.random.default_rng(seed)
    for done in range(0, resamples, batch):
        size = min(batch, resamples - done)
        drawn = rng.integers(0, n_groups, (size, n_groups)) + n_groups * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=size * n_groups).reshape(size, n_groups)


@lru_cache(maxsize=4)
def _same_group_counts(n_groups: int, resamples: int, batch: int, seed: int) -> list[np.ndarray]:
    """A sweep asks for the same resamples at every layer."""
    return [np.asfortranarray(one) for one in _group_counts(n_groups, resamples, batch, seed)]


def group_folds(
    labels: ArrayLike, groups: ArrayLike | None, folds: Count = 5, seed: Seed = 42
) -> Int[np.ndarray, "row"]:
    """The fold of each row, from 0, with each class spread as evenly as the groups allow.

    With fewer groups than folds, each group is a fold. No fold is empty. This is the greedy rule
    of scikit-learn's StratifiedGroupKFold, which refuses small classes and is slow on many groups.
    """
    folds = as_int(folds, "folds")
    classes = as_codes(labels, len(np.asarray(labels)), "labels")
    codes = as_codes(groups, len(classes))
    if not len(codes):
        return codes
    counts = np.zeros((codes.max() + 1, classes.max() + 1))
    np.add.at(counts, (codes, classes), 1)
    shares = counts / counts.sum(axis=0)
    shuffled = np.random.default_rng(seed).permutation(len(shares))
    heaviest_first = shuffled[np.argsort(-shares[shuffled].sum(axis=1), kind="stable")]
    filled = np.zeros((min(folds, len(shares)), shares.shape[1]))
    fold_of_group = np.zeros(len(shares), dtype=int)
    for group in heaviest_first:
        fold_of_group[group] = np.lexsort((filled.sum(axis=1), filled @ shares[group]))[0]
        filled[fold_of_group[group]] += shares[group]
    return np.asarray(fold_of_group[codes])
