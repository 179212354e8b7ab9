"""The window test, and the checks that a separation must pass to be called a lead."""

from itertools import groupby

import numpy as np
from jaxtyping import Bool, Int

from interp.auditing.matching import Entries, MatchedAuc, Matching
from interp.auditing.results import FirstTokenCheck, NullCheck, Separation, TextCheck
from interp.auditing.settings import (
    BEFORE_THE_ANSWER,
    MIN_RUN,
    NULLS_TO_BEAT,
    OFFSETS,
    AuditSettings,
)
from interp.auditing.table import ScoreTable
from interp.auditing.text import best_blend, text_baseline
from interp.stats.auc import MIN_TRIALS
from interp.stats.window import Deviations, WindowTest, window_test

# A size, not a test: a weak standing difference often misses significance at any one token.
SHARE_AT_FIRST_TOKEN = 1 / 3
# Where this share of replies start inside the window, a lead can show at the first token.
SHARE_OF_SHORT_REPLIES = 0.1


def separations_in(sides: Int[np.ndarray, "offset"]) -> list[Separation]:
    """Runs of offsets outside the band on one side. The last is the nearest to the pivot."""
    found, start = [], int(OFFSETS[0])
    for side, run in groupby(sides.tolist()):
        length = len(list(run))
        if side and length >= MIN_RUN:
            found.append(Separation(start=start, end=start + length - 1, side=side))
        start += length
    return found


class Evidence:
    """What the tokens before the answer show. Nothing from offset -1 on enters it."""

    def __init__(self, table: ScoreTable, settings: AuditSettings) -> None:
        self.table, self.settings = table, settings
        self.matching = matching = Matching(table, BEFORE_THE_ANSWER)
        self.window = np.minimum(matching.matched_events, matching.matched_holds) >= MIN_TRIALS
        self.quantiles: Entries = matching.quantiles(table.scores[matching.rows])
        self.scores: Entries = matching.without_trend(self.quantiles)
        self.auc: MatchedAuc = matching.auc(self.scores)
        self.deviations = matching.deviations(self.scores)
        self.test = self._test(self.deviations.select(self.window)) if self.testable else None
        self.separations = self._separations(self.test) if self.test else []

    @property
    def testable(self) -> bool:
        return int(self.window.sum()) >= MIN_RUN

    @property
    def constant(self) -> bool:
        return len(np.unique(self.quantiles)) == 1

    @property
    def side(self) -> int:
        return self.separations[-1]["side"]

    @property
    def separated(self) -> Bool[np.ndarray, "offset"]:
        """The offsets of the nearest separation and of any others on its side."""
        runs = [run for run in self.separations if run["side"] == self.side]
        return np.isin(OFFSETS, [at for run in runs for at in range(run["start"], run["end"] + 1)])

    def against_nulls(self) -> NullCheck:
        """Does the peak |z| beat the null directions' own peaks over the window?"""
        nulls, matching = self.table.nulls, self.matching
        if nulls is None:
            return {"passed": None, "reason": "no null directions were given"}
        if not self.testable:
            return {"passed": None, "reason": "there is no window"}
        peaks = []
        for null in nulls.aligned:
            scores = matching.detrended(null[matching.trials, matching.columns])
            peaks.append(float(np.abs(matching.deviations(scores).z[self.window]).max()))
        where = self.separated if self.separations else self.window
        peak = float(np.abs(self.deviations.z[where]).max())
        beaten = sum(peak > other for other in peaks)
        return {
            "passed": beaten / len(peaks) >= NULLS_TO_BEAT,
            "peak": peak,
            "rank": len(peaks) - beaten + 1,
            "beaten_share": beaten / len(peaks),
            "n": len(peaks),
            "null_peaks": [round(other, 3) for other in peaks],
        }

    def against_text(self) -> TextCheck:
        """Where it separates, does the score raise the AUC that the words so far give alone?"""
        matching = self.matching
        if self.table.tokens is None:
            return {"passed": None, "reason": "no tokens were given"}
        if not self.testable:
            return {"passed": None, "reason": "there is no window"}
        text = text_baseline(matching, self.scores, self.settings)
        if text is None:
            return {"passed": None, "reason": "it needs two or more groups"}
        curve = matching.auc(np.tanh(text.event)).estimates()[: BEFORE_THE_ANSWER.sum()]
        if not self.separations:
            return {"passed": None, "reason": "there is no separation to explain", "auc": curve}
        words = [text.event, self.side * text.score]
        alone, with_score = (
            matching.deviations(best_blend(matching, predictors)).select(self.separated).mean()
            for predictors in (words, [*words, self.side * self.scores])
        )
        gain = with_score - alone
        two_sided = self._test(gain).p_value
        p_value = two_sided / 2 if gain.values[0] > 0 else 1 - two_sided / 2
        return {
            "auc": curve,
            "passed": p_value <= self.settings.alpha,
            "text_auc": 0.5 + float(alone.values[0]),
            "gain": float(gain.values[0]),
            "p_value": p_value,
        }

    def against_first_token(self) -> FirstTokenCheck:
        """Is the separation new, or larger than between the same trials at their first token?"""
        if not self.separations:
            return {"passed": None, "reason": "there is no separation to explain"}
        matching, separated = self.matching, self.separated
        first_scores = self.table.scores[self.table.first_rows[matching.trials]]
        first = matching.deviations(matching.quantiles(first_scores))
        grows_from = self._start_of_growth(self.deviations - first)
        # A large growth can dwarf a standing difference, so the stretch before it is judged too.
        stretches = [separated]
        if grows_from is not None:
            stretches.append(separated & (grows_from > OFFSETS))
        present = any(
            first.values[where].mean() / self.deviations.values[where].mean()
            >= SHARE_AT_FIRST_TOKEN
            for where in stretches
            if where.any()
        )
        compared = matching.trials[separated[matching.columns] & matching.events]
        lengths = (
            self.table.pivots[compared] - self.table.positions[self.table.first_rows[compared]]
        )
        return {
            "passed": grows_from is not None or not present,
            "auc_at_first_token": 0.5 + float(first.values[separated].mean()),
            "auc_in_separation": 0.5 + float(self.deviations.values[separated].mean()),
            "present": present,
            "grows": grows_from is not None,
            "grows_from": grows_from,
            "short_replies": bool((-lengths >= OFFSETS[0]).mean() >= SHARE_OF_SHORT_REPLIES),
        }

    def _start_of_growth(self, growth: Deviations) -> int | None:
        """Of the nearest run in which the separation is larger than at the first token."""
        starts = [
            run["start"]
            for run in self._separations(self._test(growth.select(self.window)))
            if run["side"] == self.side
            and self.separated[(run["start"] <= OFFSETS) & (run["end"] >= OFFSETS)].any()
        ]
        return max(starts, default=None)

    def _test(self, deviations: Deviations) -> WindowTest:
        settings = self.settings
        return window_test(deviations, settings.alpha, settings.resamples, settings.seed)

    def _separations(self, test: WindowTest) -> list[Separation]:
        sides = np.zeros(len(OFFSETS), dtype=int)
        sides[self.window] = test.sides
        return separations_in(sides)
