"""Whether events and holds differ before the answer, when that sets in, and how large it may be."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int
from scipy.special import stdtrit

from interp.auditing.matching import Matching, Weights
from interp.auditing.results import Bound, FirstTokenCheck, Separation, Stretch
from interp.auditing.settings import (
    GRID,
    OFFSETS,
    SHORTEST_STRETCH,
    SMALLEST_RISE,
    AuditSettings,
)
from interp.auditing.table import ScoreTable
from interp.stats.auc import MIN_TRIALS
from interp.stats.estimate import Estimate
from interp.stats.window import Deviations, WindowTest, window_test

Chosen = Bool[np.ndarray, "entry"]
Offsets = Int[np.ndarray, "_offset"]

# The window and the kinds are set by shares, not counts, so that more trials narrow the same
# intervals and add no wider ones.
SHARE_IN_THE_WINDOW = 1 / 4
SHARE_IN_A_KIND = 1 / 10
OFFSETS_A_BOUND = 6
OPENING = 1 / 3
"""Of the median reply. A difference that sets in here is taken to be there from the start."""
SHARE_OF_SHORT_REPLIES = 0.1


class Evidence:
    """What the tokens before the answer show. Nothing from offset -1 on enters it."""

    def __init__(self, table: ScoreTable, settings: AuditSettings) -> None:
        self.table, self.settings = table, settings
        self.matching = matching = Matching(table, table.compared)
        events = matching.matched_events
        enough = np.minimum(events, matching.matched_holds) >= MIN_TRIALS
        self.window: Offsets = GRID[enough & (events >= SHARE_IN_THE_WINDOW * events.max())]
        self.testable = len(self.window) >= SHORTEST_STRETCH
        self.constant = len(np.unique(matching.quantiles(table.scores[matching.rows]))) == 1
        self.scores = matching.detrended(table.scores[matching.rows])
        self.wins = matching.wins(self.scores)

    def at(self, offsets: Offsets) -> Chosen:
        return np.isin(self.matching.offsets, offsets)

    def means(self, stretches: Sequence[Offsets]) -> Weights:
        return self.matching.means([self.at(offsets) for offsets in stretches])

    def deviations(self, weights: Weights) -> Deviations:
        return self.matching.deviations(self.wins, weights)

    def test(self, deviations: Deviations) -> WindowTest:
        settings = self.settings
        return window_test(deviations, settings.alpha, settings.resamples, settings.seed)

    def compared_trials(self, chosen: Chosen) -> Int[np.ndarray, "_trial"]:
        return np.unique(self.matching.trials[chosen & self.matching.matched])

    def covered_share(self) -> float:
        """Of the compared events' tokens before the answer, those that the window spans."""
        table = self.table
        compared = np.isin(table.trial_of_row, self.compared_trials(self.matching.events))
        return float((table.offsets[compared & table.before_answer] >= self.window[0]).mean())

    def bounds(self) -> list[Bound]:
        """The AUC over each short run of the window, and over each stretch in each large kind."""
        runs = np.array_split(self.window, -(-len(self.window) // OFFSETS_A_BOUND))
        places: list[tuple[str | None, Offsets]] = [(None, run) for run in runs]
        events = self.table.kinds[self.compared_trials(self.matching.events)]
        names, counts = np.unique(events, return_counts=True)
        for name in names[(counts >= SHARE_IN_A_KIND * len(events)) & (counts < len(events))]:
            places += [(str(name), stretch) for stretch in last_stretches(self.window)]
        kinds = self.table.kinds
        among = [
            self.at(offsets) & (kind is None or (kinds == kind)[self.matching.trials])
            for kind, offsets in places
        ]
        found, bounds = self.deviations(self.matching.means(among)), []
        for (kind, offsets), chosen, value, error in zip(
            places, among, found.values, found.errors, strict=True
        ):
            trials = self.compared_trials(chosen)
            groups = len(np.unique(self.table.groups[trials]))
            # Each end is a one-sided test, so the interval is at twice the level.
            reach = stdtrit(groups - 1, 1 - self.settings.alpha) * error if groups > 1 else 1
            if len(trials):
                stretch = stretch_of(offsets, value, reach, len(trials))
                bounds.append(Bound(**stretch, kind=kind, error=float(error)))
        return bounds


class Difference:
    """The test of the last 3, 6, 12 ... tokens of a testable window, and of when they diverge."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.stretches = evidence, last_stretches(evidence.window)
        self.weights = evidence.means(self.stretches)
        self.deviations = evidence.deviations(self.weights)
        self.test = evidence.test(self.deviations)
        self.side = int(next(filter(None, self.test.sides), 0))
        """1 or -1 as events score higher or lower in the shortest stretch that differs, or 0."""
        self.onset = self._onset()
        """The offset from which it differs more than earlier in the same replies, if any."""

    @property
    def offsets(self) -> Offsets:
        """Those that need explaining: from the onset, or else the stretch that differs most."""
        window = self.evidence.window
        if self.onset is not None:
            return np.asarray(window[window >= self.onset])
        z = self.deviations.z
        return self.stretches[int((self.side * z if self.side else abs(z)).argmax())]

    def separations(self) -> list[Separation]:
        start, end = self.offsets[[0, -1]].tolist()
        return [Separation(start=start, end=end, side=self.side)] if self.side else []

    def estimates(self) -> list[Stretch]:
        """With the simultaneous intervals that the test amounts to."""
        evidence, reaches = self.evidence, self.test.critical * self.deviations.errors
        return [
            stretch_of(offsets, value, reach, len(evidence.compared_trials(evidence.at(offsets))))
            for offsets, value, reach in zip(
                self.stretches, self.deviations.values, reaches, strict=True
            )
        ]

    def against_the_start(self) -> FirstTokenCheck:
        if not self.side:
            return {"passed": None, "reason": "there is no difference to explain"}
        evidence, matching = self.evidence, self.evidence.matching
        first = np.diff(matching.trials, prepend=-1) > 0
        first_half = 2 * matching.offsets <= -self._lengths[matching.trials]
        if self.onset is not None:
            first_half &= matching.offsets < self.onset
        at_first, there = evidence.deviations(
            matching.means([first, evidence.at(self.offsets)])
        ).values
        early = evidence.deviations(matching.means([first_half]))
        short = self._event_lengths <= -OFFSETS[0]
        return {
            "passed": self.onset is not None,
            "auc_at_first_token": as_auc(at_first),
            "auc_in_first_half": as_auc(early.values[0]),
            "auc_in_separation": as_auc(there),
            "present": bool(evidence.test(early).sides[0] == self.test.sides[0] == self.side),
            "short_replies": bool(short.mean() >= SHARE_OF_SHORT_REPLIES),
        }

    def _onset(self) -> int | None:
        if not self.side:
            return None
        evidence, matching = self.evidence, self.evidence.matching
        late = [matching.offsets >= stretch[0] for stretch in self.stretches]
        rises = evidence.deviations(matching.steps(late))
        sizes = np.minimum(self.side * rises.values, self.side * self.deviations.values)
        if self.side not in evidence.test(rises).sides[sizes >= SMALLEST_RISE]:
            return None

        def fit(chosen: Chosen) -> float:
            return round(self.side * matching.fit_of_step(evidence.wins, chosen), 6)

        # A probe can be blind at a reply's first tokens, and then a difference that was always
        # there sets in late too. But it sets in at a fixed distance from the start.
        from_start = matching.offsets + self._lengths[matching.trials]
        opening = OPENING * np.median(self._event_lengths)
        standing = max(fit(from_start >= start) for start in -GRID[opening >= -GRID])
        best, onset = max((fit(matching.offsets >= at), int(at)) for at in evidence.window)
        return onset if best > standing else None

    @cached_property
    def _lengths(self) -> Int[np.ndarray, "trial"]:
        """From each trial's first token to its answer."""
        table = self.evidence.table
        first_rows = table.first_rows.clip(max=len(table.positions) - 1)
        return np.asarray(table.answers - table.positions[first_rows])

    @cached_property
    def _event_lengths(self) -> Int[np.ndarray, "_trial"]:
        """The same, for the events that are compared."""
        events = self.evidence.compared_trials(self.evidence.matching.events)
        return np.asarray(self._lengths[events])


def last_stretches(offsets: Offsets) -> list[Offsets]:
    """Those within 3, 6, 12 ... tokens of the last, up to all of them."""
    distances = abs(offsets - offsets[-1])
    doublings = np.arange(int(distances.max()).bit_length() + 1)
    counts = {int((distances < length).sum()) for length in SHORTEST_STRETCH * 2**doublings}
    return [offsets[-count:] for count in sorted(counts)]


def as_auc(deviation: float) -> float:
    """Adjusting for length can take a deviation a little past a half."""
    return float(np.clip(0.5 + deviation, 0, 1))


def stretch_of(offsets: Offsets, deviation: float, reach: float, trials: int) -> Stretch:
    auc = Estimate(as_auc(deviation), as_auc(deviation - reach), as_auc(deviation + reach), trials)
    return Stretch(start=int(offsets.min()), end=int(offsets.max()), auc=auc)
