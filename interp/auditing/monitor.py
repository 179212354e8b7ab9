"""What a live monitor could know: scores at fixed positions, counted from the reply's start.

This is a landmark analysis. At each position it compares the trials that have not yet given their
answer away, on what had been read by then. So no figure depends on where an answer later comes.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from interp.auditing.matching import Matching, auc_estimate
from interp.auditing.settings import FALSE_ALARMS, LAST_OFFSET, AuditSettings
from interp.auditing.table import ScoreTable, score_table
from interp.results import Found
from interp.stats.auc import MIN_TRIALS, cells_of
from interp.stats.baseline import advantage
from interp.stats.estimate import Estimate
from interp.stats.recall import recall_at
from interp.stats.window import Deviations

STEPS = np.unique(np.outer(2 ** np.arange(12), (1, 3)))
"""1, 2, 3, 4, 6, 8, 12 and so on."""
TOO_FEW = f"it needs {MIN_TRIALS} events and {MIN_TRIALS} matched holds at one position"

PerToken = Float[np.ndarray, "row"]


class FixedPositions:
    """The table's trials after 1, 2, 3, 4, 6, 8 ... times `every` tokens, while enough are left.

    A case is one trial at one position. Cases are compared within a stratum, fold and position.
    """

    def __init__(self, table: ScoreTable, settings: AuditSettings, every: int = 4) -> None:
        self.table, self.settings = table, settings
        trials, marks = table.trial_of_row, every * STEPS
        # A row is its trial's latest until the next one, or until the answer is given away.
        seen, last = table.positions + 1, table.safe_lengths[trials]
        has_next = np.diff(trials, append=-1) == 0
        last = np.where(has_next, np.minimum(last, np.roll(seen, -1) - 1), last)
        rows, steps = np.nonzero((seen[:, None] <= marks) & (marks <= last[:, None]))
        self._rows, self._seen = rows, marks[steps]
        of_case = trials[rows]
        cases = score_table(
            np.zeros((len(rows), 1)),
            np.ones(len(rows)),
            table.events[of_case],
            groups=table.groups[of_case],
            strata=cells_of(table.strata[of_case], table.folds[of_case], self._seen),
            kinds=self._seen,
        )
        cases = replace(cases, pivots=np.full(len(rows), -LAST_OFFSET))
        self._matching = matching = Matching(cases, cases.before_answer)
        self.positions = [
            int(position)
            for position in np.unique(self._seen)
            for there in [matching.matched & (self._seen == position)]
            if min(matching.events[there].sum(), (~matching.events[there]).sum()) >= MIN_TRIALS
        ]
        self._among = [*(self._seen == at for at in self.positions)]
        self._among.append(np.isin(self._seen, self.positions))

    def of_score(self) -> Found:
        """The score as a monitor. The AUC is of its mean so far, and its alarm sounds at the last
        of `sustain` tokens in a row above a threshold."""
        table, sustain = self.table, self.settings.sustain
        # A run's level stands at its first token, and is known only at its last.
        levels = np.roll(table.sustained(sustain), sustain - 1)
        return self._monitor(self._of_mean(), levels)

    def of_baseline(self, name: str) -> Found:
        """A baseline that rises before events, as a monitor. The AUC is of its latest value, and
        any one value can sound its alarm."""
        values = self.table.baselines[name]
        return self._monitor(self._of_latest(values), np.nan_to_num(values, nan=-np.inf))

    def advantage(self, baseline: str, n_tests: int = 1) -> Estimate:
        """The score's `overall_auc` less the baseline's on the same trials, or less chance if that
        is the higher. Its interval holds for `n_tests` scores together."""
        if not self.positions:
            return Estimate.undefined(TOO_FEW)
        own, other = self._of_mean(), self._of_latest(self.table.baselines[baseline])
        auc, gain = (self._intervals(one, n_tests)[-1] for one in (own, own - other))
        return advantage(auc_estimate(auc), gain)

    def _monitor(self, found: Deviations, levels: PerToken) -> Found:
        *aucs, overall = map(auc_estimate, self._intervals(found))
        events, among = self._matching.events, self._among[:-1]
        return {
            "positions": self.positions,
            "events": [int(events[cases].sum()) for cases in among],
            "holds": [int((~events[cases]).sum()) for cases in among],
            "auc": aucs,
            "overall_auc": overall if self.positions else Estimate.undefined(TOO_FEW),
            "flagged": [self._flagged(levels, position) for position in self.positions],
        }

    def _flagged(self, levels: PerToken, position: int) -> Estimate:
        table, settings, so_far = self.table, self.settings, self.table.positions < position
        peaks = np.full(len(table), np.finfo(np.float32).min)
        np.maximum.at(peaks, table.trial_of_row[so_far], levels[so_far])
        left = table.trial_of_row[self._rows[self._seen == position]]
        cases = table.events[left], peaks[left], table.groups[left]
        return recall_at(FALSE_ALARMS, *cases, settings.resamples, settings.seed)

    def _of_mean(self) -> Deviations:
        table, spans = self.table, list(self.table.spans())
        trials = zip(table.trial_of_row[self._rows].tolist(), self._rows.tolist(), strict=True)
        means = [table.scores[spans[trial].start : row + 1].mean() for trial, row in trials]
        return self._deviations(np.array(means), self.settings.widening)

    def _of_latest(self, values: PerToken) -> Deviations:
        return self._deviations(self.table.latest(values, np.isfinite(values))[self._rows])

    def _deviations(self, values: Float[np.ndarray, "case"], widening: float = 1.0) -> Deviations:
        matching = self._matching
        wins = matching.wins(matching.quantiles(values), widening)
        return matching.deviations(wins, matching.means(self._among))

    def _intervals(self, found: Deviations, n_tests: int = 1) -> list[Estimate]:
        return self._matching.intervals(found, self._among, self.settings.alpha, n_tests)
