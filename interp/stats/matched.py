"""AUCs that compare only matched rows, and the differences between them."""

import typing
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from interp.stats.auc import MIN_TRIALS, auc_in_cells, weighted_auc
from interp.stats.baseline import advantage, at_least_chance
from interp.stats.estimate import Estimate, cross_validated, simultaneous
from interp.stats.inputs import as_codes
from interp.stats.resampling import resample_weights

SHARED_RESAMPLES = 500
"""These tell only how closely two AUCs move together."""

Mask = Bool[np.ndarray, "row"]


class Sampling(typing.Protocol):
    """A study's settings, or an audit's."""

    @property
    def resamples(self) -> int: ...
    @property
    def seed(self) -> int: ...


@dataclass(frozen=True, eq=False)
class Resampled:
    """An AUC, or a difference of two, with what is needed to subtract another on the same rows."""

    plain: Estimate
    """With an interval that holds the scores fixed."""
    draws: Callable[[], Float[np.ndarray, "resample"]] | None = None
    """Gives an AUC's value on resamples that all AUCs share. None for a difference, and
    for an AUC that has no interval."""
    fitted: bool = True
    """Whether the scores come from cross-validation."""
    training: tuple[float, float] = (0.0, 0.0)
    """How far down and up other training rows could move a carried AUC, at 95%."""
    scores: np.ndarray | None = None
    """The held-out score of every row, in the first repeat."""

    def __sub__(self, other: "Resampled") -> "Resampled":
        """The interval is Zou's, from the two intervals and the correlation of the draws. Unlike
        a difference of resamples, it stays wide if either AUC rests on few cases."""
        if self.draws is None or other.draws is None:
            lacking = self if self.draws is None else other
            return Resampled(Estimate.undefined(str(lacking.plain.reason), self.plain.n))
        draws = np.array([self.draws(), other.draws()])
        draws = draws[:, np.isfinite(draws).all(axis=0)]
        correlation = np.corrcoef(draws)[0, 1] if np.ptp(draws, axis=1).all() else 0.0
        (value, *ours), (subtracted, *theirs) = self._reach(), other._reach()
        down, up = (
            float(np.sqrt((a - b) ** 2 + 2 * (1 - correlation) * abs(a * b)))
            for a, b in zip(ours, theirs[::-1], strict=True)
        )
        value -= subtracted
        plain = Estimate(value, value - down, value + up, self.plain.n)
        down, up = np.hypot(self.training, other.training[::-1]).tolist()
        return Resampled(plain, None, self.fitted or other.fitted, (down, up))

    def _reach(self) -> list[float]:
        """The value, and how far its interval reaches below and above it."""
        value, low, high = np.array([self.plain.value, self.plain.low, self.plain.high]).tolist()
        return [value, value - low, high - value]

    def estimate(self, tries: int = 1) -> Estimate:
        """With an interval that holds 95% of the time for that many statistics together."""
        if self.plain.low is None or not self.fitted:
            return self.plain
        scaled = simultaneous(self.plain, tries)
        return cross_validated(scaled, self.training, least=-1.0 if self.draws is None else 0.0)

    def advantage(self, baseline: "Resampled", tries: int = 1) -> Estimate:
        """The lead over the better of `baseline` and chance."""
        return advantage(self.estimate(tries), (self - baseline).estimate(tries))

    def beside_text(self, text: "Resampled", tries: int = 1) -> dict[str, Estimate]:
        """A probe's AUC, that of a classifier of the text, and the probe's lead over it."""
        return {
            "auc": self.estimate(tries),
            "text_auc": at_least_chance(text.estimate(tries)),
            "advantage_over_text": self.advantage(text, tries),
        }


class Matched:
    """Labelled rows, of which an AUC compares only those that share a cell.

    Args:
        labels: True or False for each row.
        cells: The cell of each row, or of each row in each repeat of a cross-validation.
        groups: Rows that share one are resampled together.
        sampling: Gives the number of resamples, and their seed.
        fewest: With fewer comparable rows in a class, an AUC is undefined.
    """

    def __init__(
        self,
        labels: Mask,
        cells: np.ndarray,
        groups: np.ndarray,
        sampling: Sampling,
        fewest: int = MIN_TRIALS,
    ) -> None:
        self.labels, self.cells, self.groups = labels, np.atleast_2d(cells), groups
        self._sampling, self._fewest = sampling, fewest

    def auc(self, scores: np.ndarray, rows: Mask | None = None, fitted: bool = True) -> Resampled:
        """The AUC among those `rows`, or all, of scores by row or by repeat and row. It is the
        mean over the repeats. Rows whose score is NaN are left out. Scores that nothing was trained
        to give are not `fitted`."""
        by_repeat = np.broadcast_to(np.asarray(scores, float), self.cells.shape)
        kept = np.isfinite(by_repeat).all(axis=0) & (True if rows is None else rows)
        each = [self._of_repeat(*one, kept) for one in zip(by_repeat, self.cells, strict=True)]
        if lacking := [one for one in each if one.low is None]:
            return Resampled(lacking[0], scores=by_repeat[0])
        value, low, high = np.array([[e.value, e.low, e.high] for e in each]).mean(axis=0).tolist()

        @cache
        def draws() -> Float[np.ndarray, "resample"]:
            statistic = weighted_auc(self.labels[kept], by_repeat[:, kept], self.cells[:, kept])
            return statistic(self._counts[:, kept])

        return Resampled(Estimate(value, low, high, each[0].n), draws, fitted, scores=by_repeat[0])

    def estimate(
        self, scores: np.ndarray, rows: Mask | None = None, fitted: bool = True
    ) -> Estimate:
        """The same, where it is not to be subtracted from another."""
        return self.auc(scores, rows, fitted).estimate()

    def _of_repeat(
        self, scores: Float[np.ndarray, "row"], cells: np.ndarray, kept: Mask
    ) -> Estimate:
        with_both = np.intersect1d(cells[kept & self.labels], cells[kept & ~self.labels])
        rows, n = kept & np.isin(cells, with_both), int(kept.sum())
        labels, codes = self.labels[rows], as_codes(self.groups[rows], int(rows.sum()))
        if (fewer := min(labels.sum(), (~labels).sum())) < self._fewest:
            return Estimate.undefined(f"{n} trials, {fewer} comparable in the smaller class", n)
        sampling = self._sampling.resamples, self._sampling.seed
        return replace(auc_in_cells(labels, scores[rows], cells[rows], codes, *sampling), n=n)

    @cached_property
    def _counts(self) -> Int[np.ndarray, "resample row"]:
        groups = self.groups
        return resample_weights(len(groups), groups, SHARED_RESAMPLES, self._sampling.seed)
