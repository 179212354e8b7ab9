"""Whether events and holds differ before the answer, when that sets in, and how large it may be."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from jaxtyping import Bool, Int

from interp.auditing.matching import Matching, Weights, as_auc, auc_estimate
from interp.auditing.settings import (
    GRID,
    NO_LEAD_MARGIN,
    SHORTEST_STRETCH,
    SMALLEST_RISE,
    STRONG_LEAD,
    AuditSettings,
)
from interp.auditing.table import ScoreTable
from interp.results import Found
from interp.stats.auc import MIN_TRIALS
from interp.stats.estimate import Estimate, above, below
from interp.stats.window import Deviations, WindowTest, window_test

Chosen = Bool[np.ndarray, "entry"]
Offsets = Int[np.ndarray, "_offset"]

SHARE_IN_THE_WINDOW = 1 / 4
"""Of the events at the fullest offset. With a count, more trials would move the window."""
OFFSETS_A_BOUND = 6
OPENING = 1 / 3
"""Of the median reply. A difference that sets in here is taken to be there from the start."""


class Evidence:
    """What the tokens before the answer show. Nothing from offset -1 on enters it."""

    def __init__(self, table: ScoreTable, settings: AuditSettings) -> None:
        self.table, self.settings = table, settings
        self.matching = matching = Matching(table, table.is_tested)
        events = matching.matched_events
        enough = np.minimum(events, matching.matched_holds) >= MIN_TRIALS
        self.window: Offsets = GRID[enough & (events >= SHARE_IN_THE_WINDOW * events.max())]
        self.testable = len(self.window) >= SHORTEST_STRETCH
        self.constant = len(np.unique(matching.quantiles(table.scores[matching.rows]))) == 1
        self.scores = matching.detrended(table.scores[matching.rows])
        self.wins = matching.wins(self.scores, settings.widening)

    def at(self, offsets: Offsets) -> Chosen:
        return np.isin(self.matching.offsets, offsets)

    def means(self, stretches: Sequence[Offsets]) -> Weights:
        return self.matching.means([self.at(offsets) for offsets in stretches])

    def deviations(self, weights: Weights) -> Deviations:
        return self.matching.deviations(self.wins, weights)

    def test(self, deviations: Deviations) -> WindowTest:
        settings = self.settings
        return window_test(deviations, settings.alpha, settings.resamples, settings.seed)

    def covered_share(self) -> float:
        """Of the compared events' tokens before the answer, those that the window spans."""
        table, matching = self.table, self.matching
        compared = np.isin(table.trial_of_row, matching.compared_trials(matching.events))
        return float((table.offsets[compared & table.before_answer] >= self.window[0]).mean())

    def window_auc(self) -> Found:
        """The AUC over the whole window."""
        (auc,) = self._aucs([self.at(self.window)])
        return stretch_of(self.window, auc)

    def bounds(self) -> list[Found]:
        """The AUCs that could cancel over the whole window, or be lost in it: over each short run,
        and over each stretch in each kind. Their intervals hold together."""
        kinds, trials = self.table.kinds, self.matching.trials
        runs = np.array_split(self.window, -(-len(self.window) // OFFSETS_A_BOUND))
        places: list[tuple[str | None, Offsets]] = [(None, run) for run in runs]
        names = np.unique(kinds[self.matching.compared_trials(self.at(self.window))]).tolist()
        if len(names) > 1:
            places += product(names, last_stretches(self.window))
        among = [self.at(at) & (kind is None or (kinds == kind)[trials]) for kind, at in places]
        # Detrending ties all the scores of a kind that has a reply or two at each position. Its
        # interval would have no width, although nothing is known of it.
        return [
            stretch_of(offsets, auc) | {"kind": kind}
            for (kind, offsets), auc in zip(places, self._aucs(among), strict=True)
            if auc.n and not auc.low == auc.high == 0.5
        ]

    def _aucs(self, among: Sequence[Chosen]) -> list[Estimate]:
        found = self.deviations(self.matching.means(among))
        together = self.matching.intervals(found, among, self.settings.alpha, len(among))
        return list(map(auc_estimate, together))

    def interval(self, value: float, reach: float, n: int) -> Estimate:
        """The `value` of `n` trials, with the interval that a test's critical `reach` gives it."""
        return Estimate(value, value - reach, value + reach, n, level=1 - self.settings.alpha)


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

    def separations(self) -> list[Found]:
        """The offsets over which events and holds differ, and on which side, if they do."""
        start, end = self.offsets[[0, -1]].tolist()
        return [{"start": start, "end": end, "side": self.side}] if self.side else []

    def estimates(self) -> list[Found]:
        """With the simultaneous intervals that the test amounts to."""
        evidence, reaches = self.evidence, self.test.critical * self.deviations.errors
        counts = [len(evidence.matching.compared_trials(evidence.at(at))) for at in self.stretches]
        return [
            stretch_of(offsets, auc_estimate(evidence.interval(value, reach, n)))
            for offsets, value, reach, n in zip(
                self.stretches, self.deviations.values, reaches, counts, strict=True
            )
        ]

    def onset_check(self) -> Found:
        """Whether the difference sets in as the answer nears (`passed`), and whether it is already
        `present` in the replies' first half."""
        if not self.side:
            return {"passed": None, "reason": "there is no difference to explain"}
        evidence, matching = self.evidence, self.evidence.matching
        first_half = 2 * matching.offsets <= -evidence.table.tokens_before_answer[matching.trials]
        if self.onset is not None:
            first_half &= matching.offsets < self.onset
        (there,) = evidence.deviations(evidence.means([self.offsets])).values
        early = evidence.deviations(matching.means([first_half]))
        return {
            "passed": self.onset is not None,
            "auc_in_first_half": as_auc(early.values[0]),
            "auc_in_separation": as_auc(there),
            "present": bool(evidence.test(early).sides[0] == self.test.sides[0] == self.side),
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
        lengths = evidence.table.tokens_before_answer
        from_start = matching.offsets + lengths[matching.trials]
        opening = OPENING * np.median(lengths[matching.compared_trials(matching.events)])
        standing = max(fit(from_start >= start) for start in -GRID[opening >= -GRID])
        best, onset = max((fit(matching.offsets >= at), int(at)) for at in evidence.window)
        return onset if best > standing else None


def last_stretches(offsets: Offsets) -> list[Offsets]:
    """Those within 3, 6, 12 ... tokens of the last, up to all of them."""
    distances = abs(offsets - offsets[-1])
    doublings = np.arange(int(distances.max()).bit_length() + 1)
    counts = {int((distances < length).sum()) for length in SHORTEST_STRETCH * 2**doublings}
    return [offsets[-count:] for count in sorted(counts)]


def stretch_of(offsets: Offsets, auc: Estimate) -> Found:
    return {"start": int(offsets.min()), "end": int(offsets.max()), "auc": auc}


def within_margin(auc: Estimate) -> bool:
    """Whether the interval lies so near to chance that a lead is ruled out."""
    return above(auc, 0.5 - NO_LEAD_MARGIN) and below(auc, 0.5 + NO_LEAD_MARGIN)


def is_clear(stretch: Found, widening: float = 1.0) -> bool:
    """Whether the interval excludes chance, once that `widening` is undone."""
    auc = stretch["auc"]
    level = 0.5 + (widening - 1) * (0.5 - (auc.value or 0))
    return above(auc, level) or below(auc, level)


def away_from_chance(found: Found) -> list[Found]:
    """The parts of the window that may hold a lead: those that are far from chance, and those that
    are clearly away from it and not shown to lie within the margin. An allowance for
    cross-validation must not help to rule a lead out, so it makes none of them less clear."""
    parts = [*(one | {"kind": None} for one in found["stretches"]), *found["bounds"]]
    return [
        one
        for one in parts
        if _is_far(one["auc"])
        or (is_clear(one, found["widening"]) and not within_margin(one["auc"]))
    ]


def _is_far(auc: Estimate) -> bool:
    return auc.n >= 2 * MIN_TRIALS and auc.value is not None and abs(auc.value - 0.5) > STRONG_LEAD
