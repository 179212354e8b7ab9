"""The trials of the positions study, with all their reply tokens laid end to end as rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from interp.auditing.table import TokenTable
from interp.records import Trial
from interp.studies.verdicts import audit_columns

GRID = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
"""The positions that curves show. Each also starts a band of positions that shares a probe."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TrialTable(TokenTable):
    """Its events are retractions. Only rows before the answer are fitted to, or shown."""

    trials: Sequence[Trial]
    """Parsed trials only."""
    folds: Int[np.ndarray, "trial"]
    """No group is in two folds."""
    wrong: Bool[np.ndarray, "trial"]
    said_true: Bool[np.ndarray, "trial"]

    @classmethod
    def of_trials(cls, trials: Sequence[Trial], folds: Int[np.ndarray, "trial"]) -> "TrialTable":
        return cls.of(
            [len(trial.reply) for trial in trials],
            **audit_columns(trials),
            trials=trials,
            folds=folds,
            wrong=np.array([not trial.first_right for trial in trials], dtype=bool),
            said_true=np.array([trial.first_verdict for trial in trials], dtype=bool),
        )

    @cached_property
    def cells(self) -> Int[np.ndarray, "trial"]:
        """Trials with the same fold and stratum: one probe scored them, and they are alike."""
        return np.asarray(self.strata * (self.folds.max(initial=0) + 1) + self.folds)

    @cached_property
    def grid(self) -> list[int]:
        last = self.positions[self.before_answer].max(initial=-1)
        return [position for position in GRID if position <= last]

    def rows_at(self, position: int) -> Int[np.ndarray, "_chosen"]:
        return np.flatnonzero(self.before_answer & (self.positions == position))
