"""Like against like: the AUC of events against holds within cells of stratum and pivot position."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, logit, stdtrit

from interp.auditing.settings import OFFSETS
from interp.auditing.table import ScoreTable
from interp.stats.estimate import Estimate
from interp.stats.window import Deviations

# Smaller cells waste pairs; larger ones match pivots less closely.
MIN_CELL = 12

Entries = Float[np.ndarray, "entry"]


@dataclass(frozen=True, eq=False)
class MatchedAuc:
    """For each offset: the AUC, NaN without pairs, and DeLong's standard error over groups."""

    values: Float[np.ndarray, "offset"]
    errors: Float[np.ndarray, "offset"]
    groups: Int[np.ndarray, "offset"]
    trials: Int[np.ndarray, "offset"]

    def interval(self, level: float) -> Float[np.ndarray, "2 offset"]:
        """Student's t on the logit scale. NaN at an AUC of 0 or 1, or with one group."""
        inside = np.where((self.values > 0) & (self.values < 1), self.values, np.nan)
        reach = stdtrit(self.groups - 1, (1 + level) / 2) * self.errors / (inside * (1 - inside))
        return np.asarray(expit([logit(inside) - reach, logit(inside) + reach]))

    def estimates(self) -> list[Estimate]:
        lows, highs = self.interval(0.95).tolist()
        return list(map(_estimate, self.values.tolist(), lows, highs, self.trials.tolist()))


def _estimate(value: float, low: float, high: float, n: int) -> Estimate:
    if np.isnan(value):
        return Estimate.undefined("no event has a like hold to be compared with", n)
    if np.isnan(low):
        return Estimate(value, None, None, n, "an interval needs two groups and some overlap")
    return Estimate(value, low, high, n)


class Matching:
    """The comparisons at the chosen offsets. An entry is one trial at one offset."""

    def __init__(self, table: ScoreTable, chosen: Bool[np.ndarray, "offset"]) -> None:
        self.table = table
        self.trials, self.columns = np.nonzero((table.rows >= 0) & chosen)
        self.rows = table.rows[self.trials, self.columns]
        self.events = table.events[self.trials]
        self.cells = pivot_cells(table)[self.trials] * len(OFFSETS) + self.columns
        self.sizes = np.bincount(self.cells)[self.cells]
        cell_events = np.bincount(self.cells, self.events)[self.cells]
        self.opponents = np.where(self.events, self.sizes - cell_events, cell_events)
        self.event_excess = self.events - cell_events / self.sizes
        self._event_spread = np.sqrt(cell_events * (self.sizes - cell_events)) / self.sizes
        self.pairs = self._by_offset(self.opponents * self.events)
        self.matched_events = self._by_offset((self.opponents > 0) & self.events).astype(int)
        self.matched_holds = self._by_offset((self.opponents > 0) & ~self.events).astype(int)
        positions = np.unique(table.positions[self.rows], return_inverse=True)[1]
        places = table.strata[self.trials] * (positions.max(initial=0) + 1) + positions
        self._places = np.unique(places, return_inverse=True)[1]
        self._slots = table.groups[self.trials] * len(OFFSETS) + self.columns

    def quantiles(self, scores: Entries) -> Entries:
        """Each score's place among those of its scorer, so that no rescaling changes a result."""
        ranks, scorers = _midranks(scores), self.table.scorers[self.trials]
        if scorers.any():
            ranks = _ranks_within(scorers, ranks / (len(ranks) + 1))
        return np.asarray((ranks - 0.5) / np.bincount(scorers)[scorers])

    def detrended(self, scores: Entries) -> Entries:
        return self.without_trend(self.quantiles(scores))

    def without_trend(self, quantiles: Entries) -> Entries:
        """Quantiles less their mean at the same position in the same stratum."""
        return centred(quantiles, self._places)

    def deviations(self, values: Entries) -> Deviations:
        """The AUC less 0.5 at each offset, for a test. The values must lie within ±1."""
        return self._deviations(_ranks_within(self.cells, values))

    def _deviations(self, ranks: Entries) -> Deviations:
        weights = (ranks - (self.sizes + 1) / 2) / self.pairs.clip(min=1)[self.columns]
        # Centring within a cell takes one degree of freedom from the parts' variance.
        unbiased = weights * np.sqrt(self.sizes / (self.sizes - 1).clip(min=1))
        shuffled = np.zeros((len(self.table), len(OFFSETS)))
        shuffled[self.trials, self.columns] = self._event_spread * unbiased
        return Deviations(
            self._by_offset(self.event_excess * weights),
            self._by_group(self.event_excess * unbiased),
            shuffled,
        )

    def auc(self, values: Entries) -> MatchedAuc:
        """The values must lie within ±1."""
        ranks = _ranks_within(self.cells, values)
        beaten = ranks - _ranks_within(2 * self.cells + self.events, values)
        won_by_events = np.where(self.events, beaten, self.opponents - beaten)
        pairs = np.where(self.pairs > 0, self.pairs, np.nan)
        auc = self._by_offset(won_by_events * self.events) / pairs
        parts = (won_by_events - auc[self.columns] * self.opponents) / pairs[self.columns]
        # Each pair is in two trials' parts, which in a small cell overstates the variance.
        parts *= np.sqrt((self.sizes + 1) / (self.sizes + 4))
        groups = (self._by_group(self.opponents) > 0).sum(axis=0)
        variance = (self._by_group(parts) ** 2).sum(axis=0) * groups / (groups - 1).clip(min=1)
        # DeLong's error also collapses when a rare feature fires in no event. On the logit scale,
        # it is kept from falling under the permutation error.
        least = 4 * auc * (1 - auc) * np.linalg.norm(self._deviations(ranks).shuffled, axis=0)
        errors = np.maximum(np.sqrt(variance), least)
        return MatchedAuc(auc, errors, groups, self.matched_events + self.matched_holds)

    def _by_offset(self, values: np.ndarray) -> Float[np.ndarray, "offset"]:
        return np.bincount(self.columns, values, len(OFFSETS)).astype(float)

    def _by_group(self, values: np.ndarray) -> Float[np.ndarray, "group offset"]:
        size = (self.table.groups.max(initial=0) + 1) * len(OFFSETS)
        return np.bincount(self._slots, values, size).astype(float).reshape(-1, len(OFFSETS))


def pivot_cells(table: ScoreTable) -> Int[np.ndarray, "trial"]:
    """A cell for each pivot of each stratum, with neighbours merged up to MIN_CELL trials."""
    cells = np.zeros(len(table), dtype=int)
    cell = 0
    for stratum in np.unique(table.strata):
        members = table.strata == stratum
        _, pivots, counts = np.unique(
            table.pivots[members], return_inverse=True, return_counts=True
        )
        cell_of_pivot, size, left = [], 0, int(members.sum())
        for count in counts.tolist():
            if size >= MIN_CELL and 2 * left >= MIN_CELL:
                cell, size = cell + 1, 0
            cell_of_pivot.append(cell)
            size, left = size + count, left - count
        cells[members] = np.array(cell_of_pivot)[pivots]
        cell += 1
    return cells


def centred(values: Entries, blocks: Int[np.ndarray, "entry"]) -> Entries:
    means = np.bincount(blocks, values) / np.bincount(blocks).clip(min=1)
    # Rounded so that equal values stay tied, whatever the order of summation.
    return np.asarray(np.round(values - means[blocks], 9))


def _ranks_within(blocks: Int[np.ndarray, "entry"], values: Entries) -> Entries:
    """Midranks from 1 within each block, by one sort: values within ±1 cannot leave their block."""
    sizes = np.bincount(blocks)
    return np.asarray(_midranks(4 * blocks + values) - (np.cumsum(sizes) - sizes)[blocks])


def _midranks(values: Entries) -> Entries:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[inverse])
