"""Matched trials: the AUC of events against holds within cells of stratum and reply length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit, logit, stdtrit

from interp.auditing.settings import GRID, OFFSETS
from interp.auditing.table import ScoreTable
from interp.stats.estimate import Estimate
from interp.stats.window import Deviations

# Smaller cells waste pairs; larger ones match pivots less closely.
MIN_CELL = 12
ROUNDS_OF_DETRENDING = 6

Entries = Float[np.ndarray, "entry"]
Weights = Float[np.ndarray, "entry _statistic"]


def _estimate(value: float, low: float, high: float, n: int) -> Estimate:
    if np.isnan(value):
        return Estimate.undefined("no event has a matched hold to be compared with", n)
    if np.isnan(low):
        return Estimate(value, None, None, n, "an interval needs two groups and some overlap")
    return Estimate(value, low, high, n)


def as_auc(deviation: float) -> float:
    """Adjusting for length can take a deviation a little past a half."""
    return float(np.clip(0.5 + deviation, 0, 1))


def auc_estimate(deviation: Estimate) -> Estimate:
    numbers = (deviation.value, deviation.low, deviation.high)
    value, low, high = (None if one is None else as_auc(one) for one in numbers)
    return replace(deviation, value=value, low=low, high=high)


@dataclass(frozen=True, eq=False)
class Wins:
    """What each entry adds to the pairs that events win, beyond half of them."""

    parts: Entries
    unbiased: Entries
    """The same, scaled so that its squares estimate the variance."""
    shuffled: Entries
    """The signed size that it would have if events were shuffled within cells."""


class Matching:
    """The comparisons among the chosen rows. An entry is one trial at one offset."""

    def __init__(self, table: ScoreTable, chosen: Bool[np.ndarray, "row"]) -> None:
        self.table, self.rows = table, np.flatnonzero(chosen)
        self.trials, self.offsets = table.trial_of_row[chosen], table.offsets[chosen]
        self.columns = np.searchsorted(GRID, self.offsets)
        self.events = table.events[self.trials]
        kinds = np.unique(table.kinds, return_inverse=True)[1]
        self.cells = _codes(
            length_cells(table.revealed_at, table.strata)[self.trials], self.columns
        )
        # A stratum of a few replies is one cell, whatever their lengths. So length is also held
        # fixed across each kind, or a drift would pass for a lead, and a lead for a drift.
        bands = _codes(length_cells(table.revealed_at, kinds)[self.trials], self.columns)
        self.sizes = np.bincount(self.cells)[self.cells]
        cell_events = np.bincount(self.cells, self.events)[self.cells]
        self.opponents = np.where(self.events, self.sizes - cell_events, cell_events)
        self.event_excess = _unexplained(
            self.events - cell_events / self.sizes,
            self.sizes * (self.opponents > 0),
            [self.cells, bands],
        )
        """The event, as 1 or 0, less what its cell and its length would predict."""
        self.shares = self.sizes * self.event_excess**2
        """Each entry's share of its cell's pairs. Its wins are about this times AUC - 0.5."""
        self._event_spread = np.sqrt(np.bincount(self.cells, self.shares)[self.cells]) / self.sizes
        self.matched = (self.opponents > 0) & (centred(1.0 * self.events, bands) != 0)
        """Whether the other outcome occurs in the entry's cell, and at its length."""
        self.matched_events = self._by_offset(self.matched & self.events).astype(int)
        self.matched_holds = self._by_offset(self.matched & ~self.events).astype(int)
        self.kinds = kinds[self.trials]
        self._places = _codes(self.kinds, table.positions[chosen])
        shares_a_trend = len(np.unique(table.strata)) > len(np.unique(kinds))
        self._rounds = ROUNDS_OF_DETRENDING if shares_a_trend else 0
        self._of_group = _membership(table.groups[self.trials])
        self._of_trial = _membership(self.trials)

    def quantiles(self, scores: Entries, by_fold: bool = True) -> Entries:
        """Each score's place among those of its fold, so that no rescaling changes a result."""
        ranks, folds = _midranks(scores), self.table.folds[self.trials] * by_fold
        if folds.any():
            ranks = _ranks_within(folds, ranks / (len(ranks) + 1))
        return np.asarray((ranks - 0.5) / np.bincount(folds)[folds])

    def detrended(self, scores: Entries, by_fold: bool = True) -> Entries:
        """Quantiles less their mean at the same position in the same kind of trial."""
        values = centred(self.quantiles(scores, by_fold), self._places)
        # Strata reach different positions, so their levels must be fitted along with the trend.
        for _ in range(self._rounds):
            values = centred(centred(values, self.table.strata[self.trials]), self._places)
        return values

    def wins(self, values: Entries, widening: float = 1.0) -> Wins:
        """The values must lie within ±2. Every error is multiplied by `widening`."""
        ranks = _ranks_within(self.cells, values) - (self.sizes + 1) / 2
        # Centring within a cell takes one degree of freedom from the parts' variance.
        unbiased = widening * ranks * np.sqrt(self.sizes / (self.sizes - 1).clip(min=1))
        excess = self.event_excess
        return Wins(excess * ranks, excess * unbiased, self._event_spread * unbiased)

    def deviations(self, wins: Wins, weights: Weights) -> Deviations:
        return Deviations(
            wins.parts @ weights,
            self._of_group @ (wins.unbiased[:, None] * weights),
            self._of_trial @ (wins.shuffled[:, None] * weights),
        )

    def intervals(
        self,
        found: Deviations,
        among: Sequence[Bool[np.ndarray, "entry"]],
        alpha: float,
        tries: int,
    ) -> list[Estimate]:
        """The deviations over each set of entries, with intervals that hold for so many `tries`
        together. Unlike a test's, their errors are taken around the estimate."""
        shares = self._of_group @ (self.shares[:, None] * self.means(among))
        errors = replace(found, parts=found.parts - shares * found.parts.sum(axis=0)).errors
        groups = len(np.unique(self.table.groups[self.trials[self.matched]]))
        reaches = stdtrit(groups - 1, 1 - alpha / tries / 2) * errors
        counts = [len(self.compared_trials(chosen)) for chosen in among]
        return [
            replace(_estimate(value, value - reach, value + reach, n), level=1 - alpha)
            for value, reach, n in zip(found.values.tolist(), reaches.tolist(), counts, strict=True)
        ]

    def compared_trials(self, chosen: Bool[np.ndarray, "entry"]) -> Int[np.ndarray, "_trial"]:
        return np.unique(self.trials[chosen & self.matched])

    def means(self, among: Sequence[Bool[np.ndarray, "entry"]]) -> Weights:
        """Weights that give the AUC less 0.5 over each set of entries."""
        return np.column_stack([chosen / (self.shares @ chosen or np.inf) for chosen in among])

    def steps(self, among: Sequence[Bool[np.ndarray, "entry"]]) -> Weights:
        """Weights that give the AUC over each set of entries, less the AUC over the same trials'
        other entries. That is the height of a step fitted by least squares."""
        shapes = map(self._within_trials, among)
        return np.column_stack([shape / (self.shares @ shape**2 or np.inf) for shape in shapes])

    def fit_of_step(self, wins: Wins, chosen: Bool[np.ndarray, "entry"]) -> float:
        """The root of the squares that such a step explains, with the sign of its height."""
        shape = self._within_trials(chosen)
        return float(wins.parts @ shape / (np.sqrt(self.shares @ shape**2) or np.inf))

    def curve(self, values: Entries, widening: float = 1.0) -> list[Estimate]:
        """The AUC at each offset that curves show. Its interval is Student's t on the logit scale,
        from DeLong's standard error over groups. The values must lie within ±2."""
        beaten = _ranks_within(self.cells, values)
        beaten -= _ranks_within(2 * self.cells + self.events, values)
        won_by_events = np.where(self.events, beaten, self.opponents - beaten)
        pairs = self._by_offset(self.opponents * self.events)
        pairs[pairs == 0] = np.nan
        auc = self._by_offset(won_by_events * self.events) / pairs
        parts = (won_by_events - auc[self.columns] * self.opponents) / pairs[self.columns]
        # Each pair is in two trials' parts, which in a small cell overstates the variance.
        parts *= np.sqrt((self.sizes + 1) / (self.sizes + 4))
        groups = (self._by_group(self.opponents) > 0).sum(axis=0)
        variance = (self._by_group(parts) ** 2).sum(axis=0) * groups / (groups - 1).clip(min=1)
        # DeLong's error also collapses when a rare feature fires in no event. On the logit scale,
        # it is kept from falling under the permutation error.
        wins, shares = self.wins(values), self._by_offset(self.shares)
        shares[shares == 0] = np.nan
        # The same as `auc`, unless lengths differ within cells. Then it rests on fewer pairs.
        matched = (0.5 + self._by_offset(wins.parts) / shares).round(12).clip(0, 1)
        shuffled = np.sqrt(self._by_offset(wins.shuffled**2)) / shares
        errors = np.sqrt(variance * pairs / shares)
        errors = np.maximum(errors, 4 * matched * (1 - matched) * shuffled)
        inside = np.where((matched > 0) & (matched < 1), matched, np.nan)
        reach = stdtrit(groups - 1, 0.975) * widening * errors / (inside * (1 - inside))
        lows, highs = expit([logit(inside) - reach, logit(inside) + reach])
        columns = (matched, lows, highs, self.matched_events + self.matched_holds)
        return list(map(_estimate, *(column[-len(OFFSETS) :].tolist() for column in columns)))

    def _within_trials(self, chosen: Bool[np.ndarray, "entry"]) -> Entries:
        totals = np.bincount(self.trials, self.shares).clip(min=1e-12)
        means = np.bincount(self.trials, self.shares * chosen) / totals
        return np.asarray(np.round(chosen - means[self.trials], 9))

    def _by_offset(self, values: np.ndarray) -> Float[np.ndarray, "offset"]:
        return np.bincount(self.columns, values, len(GRID)).astype(float)

    def _by_group(self, values: np.ndarray) -> Float[np.ndarray, "group offset"]:
        slots = self.table.groups[self.trials] * len(GRID) + self.columns
        size = (self.table.groups.max(initial=0) + 1) * len(GRID)
        return np.bincount(slots, values, size).astype(float).reshape(-1, len(GRID))


def _codes(first: Int[np.ndarray, "entry"], second: Int[np.ndarray, "entry"]) -> np.ndarray:
    """A number from 0 for each pair of values."""
    second = second - second.min(initial=0)
    return np.asarray(pd.factorize(first * (second.max(initial=0) + 1) + second)[0])


def _membership(owners: Int[np.ndarray, "entry"]) -> sparse.csr_matrix:
    """Multiplying by this sums the entries of each owner."""
    n = len(owners)
    return sparse.csr_matrix((np.ones(n), (owners, np.arange(n))), (owners.max(initial=0) + 1, n))


def _unexplained(
    excess: Entries, weights: Int[np.ndarray, "entry"], factors: list[np.ndarray]
) -> Entries:
    """What weighted least squares on the factors' levels leaves. Zero where the weight is."""
    if not weights.any():
        return np.zeros_like(excess)
    design = sparse.vstack(list(map(_membership, factors))).T
    roots = np.sqrt(weights)
    levels = lsqr(sparse.diags(roots) @ design, roots * excess, atol=1e-10, btol=1e-10)[0]
    fitted = np.round(design @ levels, 9)
    return np.asarray(np.where((weights > 0) & ~np.isclose(excess, fitted), excess - fitted, 0))


def length_cells(
    answers: Int[np.ndarray, "trial"], strata: Int[np.ndarray, "trial"]
) -> Int[np.ndarray, "trial"]:
    """A cell for each position of the answer in each stratum, with neighbours merged up to
    MIN_CELL trials."""
    cells = np.zeros(len(answers), dtype=int)
    cell = 0
    for stratum in np.unique(strata):
        members = strata == stratum
        _, pivots, counts = np.unique(answers[members], return_inverse=True, return_counts=True)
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
    """Midranks from 1 within each block, by one sort: values within ±2 cannot leave their block."""
    sizes = np.bincount(blocks)
    return np.asarray(_midranks(4 * blocks + values) - (np.cumsum(sizes) - sizes)[blocks])


def _midranks(values: Entries) -> Entries:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[inverse])
