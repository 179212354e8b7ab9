"""The replies to be steered, and how their outcomes differ between a push and its opposite."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from torch import Tensor

from interp.config.studies import SteeringGrid
from interp.edits import Edit
from interp.probes.linear import NotFittable
from interp.results import Found
from interp.stats.estimate import Estimate
from interp.stats.resampling import percentile_interval, resampled, value_of
from interp.studies.steering.rule import is_damaged

Outcomes = Float[np.ndarray, "row"]
"""NaN for a reply that cannot be read."""
Pair = Float[np.ndarray, "2 row"]
"""The outcomes under a push, and under its opposite."""


class Site(ABC):
    """The study knows prompts only as row numbers, and models only by this."""

    outcome: str
    """The name of the outcome's mean, such as "retraction rate"."""
    groups: np.ndarray
    strata: np.ndarray
    """Effects are averaged over these, each counting equally."""
    control_signs: Int[np.ndarray, "row"]
    """1 where a positive control should raise the outcome, and -1 where it should lower it."""

    @abstractmethod
    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> Outcomes:
        """The outcome of each row under its edit. A row can come many times."""

    @abstractmethod
    def states(self, rows: list[int], layers: list[int]) -> Iterator[Float[Tensor, "_row d_model"]]:
        """For each layer, the unsteered states at the positions that an edit would reach."""


class Sample:
    """Some rows of a site, with their unsteered outcomes."""

    def __init__(self, site: Site, rows: list[int], grid: SteeringGrid) -> None:
        self._site, self._grid, self.rows = site, grid, rows
        self._groups, self._strata = site.groups[rows], site.strata[rows]
        (self.unsteered,) = self.under([None])
        self._range = np.nanmin([0, *self.unsteered]), np.nanmax([1, *self.unsteered])

    @classmethod
    def readable(cls, site: Site, rows: list[int], grid: SteeringGrid, name: str) -> "Sample":
        """Raises NotFittable if the set of this `name` has no reply that can be read."""
        if not rows:
            raise NotFittable(f"the {name} set has no trials")
        sample = cls(site, rows, grid)
        if not count_readable(sample.unsteered):
            raise NotFittable(f"none of the {len(rows)} unsteered {name} replies can be read")
        return sample

    def under(self, edits: Sequence[Edit | None]) -> Float[np.ndarray, "edit row"]:
        """Every row under each edit. A row's edits are adjacent, to share its unsteered part."""
        repeated = [row for row in self.rows for _ in edits]
        outcomes = self._site.respond(repeated, list(edits) * len(self.rows))
        return outcomes.reshape(len(self.rows), len(edits)).T

    def damaged(self, pair: Pair) -> bool:
        return is_damaged(min(map(count_readable, pair)), count_readable(self.unsteered))

    def effect(self, pair: Pair) -> Estimate:
        return self._mean(self.changes(pair))

    def extremes(self, pair: Pair) -> list[Estimate]:
        """The effect if unreadable replies count as the lowest outcome, and if as the highest."""
        return [self.effect(np.nan_to_num(pair, nan=end)) for end in self._range]

    def control_effect(self, pair: Pair) -> Estimate:
        """The effect in the direction that a positive control should push each row."""
        return self._mean(self.changes(pair) * self._site.control_signs[self.rows])

    def gaps(self, tested: Pair, control: Pair) -> list[Estimate]:
        """The tested effect less the control's, and less that of the control reversed."""
        return [self._mean(self.changes(tested) - sign * self.changes(control)) for sign in (1, -1)]

    def by_stratum(self, pair: Pair) -> dict[str, Estimate]:
        names = np.unique(self._strata)
        return {str(name): self._mean(self.changes(pair), self._strata == name) for name in names}

    def changes(self, pair: Pair) -> Float[np.ndarray, "row"]:
        """Each row's part in the mean under the push, less that under its opposite."""
        return np.asarray(self._weighted(pair[0]) - self._weighted(pair[1]))

    def summary(self, outcomes: Outcomes) -> Found:
        readable = count_readable(outcomes)
        mean = float(np.nanmean(outcomes)) if readable else None
        return {"trials": len(outcomes), "readable": readable, "mean": mean}

    def outcomes(self, pair: Pair) -> pd.DataFrame:
        """Each row's outcome unsteered, under the push and under its opposite."""
        return pd.DataFrame(
            {"unsteered": self.unsteered, "plus": pair[0], "minus": pair[1]}, self.rows
        )

    def _weighted(self, outcomes: Outcomes) -> Float[np.ndarray, "row"]:
        """Numbers for all rows, whose mean in a stratum is that of its readable replies, and is as
        uncertain. If all can be read, they are the outcomes."""
        parts = np.full(len(outcomes), sum(self._range) / 2)
        for name in np.unique(self._strata[np.isfinite(outcomes)]):
            own = outcomes[rows := self._strata == name]
            mean, share = np.nanmean(own), np.isfinite(own).mean()
            parts[rows] = mean + np.nan_to_num(own - mean) / share
        return parts

    def _mean(
        self, changes: Float[np.ndarray, "row"], kept: np.ndarray | slice = slice(None)
    ) -> Estimate:
        # If no trial changed, one could still have crossed the outcome's range.
        span = float(np.abs(changes).max() or np.ptp(self._range))
        return mean_change(changes[kept], self._groups[kept], self._strata[kept], span, self._grid)


def count_readable(outcomes: Outcomes) -> int:
    return int(np.isfinite(outcomes).sum())


def mean_change(
    changes: Float[np.ndarray, "trial"],
    groups: np.ndarray,
    strata: np.ndarray,
    span: float,
    grid: SteeringGrid,
) -> Estimate:
    """The mean within each stratum, averaged over strata. `span` is how far a trial can change.

    A push towards one answer flips the trials of one first verdict and holds those of the other,
    so a pooled mean would depend on which is commoner.
    """
    n = len(changes)
    group = np.unique(groups, return_inverse=True)[1]
    stratum = np.unique(strata, return_inverse=True)[1]
    members = np.eye(stratum.max() + 1)[stratum]
    value = value_of(partial(_stratified_mean, changes, members), n)
    if group.max() == 0:
        return Estimate(value, None, None, n, "an interval needs two or more groups")

    # A plain bootstrap is certain of zero when nothing changed, and too sure of a few changes.
    # So it also draws from one imagined group that rose and one that fell, each of average size
    # and shared among the strata. For yes-or-no outcomes this is close to McNemar's exact test.
    shared = np.full((2, members.shape[1]), n / (group.max() + 1) / members.shape[1])
    statistic = partial(_stratified_mean, np.r_[changes, span, -span], np.r_[members, shared])
    codes = np.r_[group, group.max() + 1, group.max() + 2]
    return percentile_interval(value, resampled(statistic, codes, grid.resamples, grid.seed), n)


def _stratified_mean(
    changes: Float[np.ndarray, "trial"],
    members: Float[np.ndarray, "trial stratum"],
    counts: Int[np.ndarray, "resample trial"],
) -> Float[np.ndarray, "resample"]:
    totals, sizes = np.hsplit(counts.astype(float) @ np.c_[changes[:, None] * members, members], 2)
    with np.errstate(invalid="ignore"):
        return np.asarray((totals / sizes).mean(axis=1))
