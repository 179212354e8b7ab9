"""What an audit lets its caller choose, and what it fixes in advance."""

import math
from dataclasses import dataclass, replace

import numpy as np

from interp.errors import InputError
from interp.stats.estimate import CROSS_VALIDATED

OFFSETS = np.arange(-25, 1)
"""Those that curves show."""
GRID = np.union1d(OFFSETS, np.round(OFFSETS[0] * 2 ** (np.arange(120) / 12)).astype(int))
"""Those that are compared: earlier than the curves, twelve to each doubling of the distance, so
that a long reply costs little more than a short one."""
LAST_OFFSET = -2  # the state at -1 emits the answer
SHORTEST_STRETCH = 3
NULLS_TO_BEAT = 0.95
NO_LEAD_MARGIN = 0.15
SMALLEST_RISE = NO_LEAD_MARGIN / 2
"""How far a lead's AUC is from chance, and from that of earlier tokens. With enough trials, any
drift is significant."""
STRONG_LEAD = 0.25
"""An estimate this far from chance, in any part of the window, keeps a lead from being ruled out
however wide its interval is."""
FALSE_ALARMS = 0.05


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    threshold: float = 0.5
    sustain: int = 3
    alpha: float = 0.05
    resamples: int = 2000
    folds: int = 5
    seed: int = 42
    cross_validated: bool = False
    """Whether the trials that are compared helped to fit the probes that score each other."""

    @property
    def widening(self) -> float:
        """What the score's standard errors are multiplied by."""
        return CROSS_VALIDATED if self.cross_validated else 1.0

    def shared_among(self, n_tests: int) -> "AuditSettings":
        """With alpha divided among that many tests, since trying many would find a lead by luck."""
        return replace(self, alpha=self.alpha / n_tests)

    def __post_init__(self) -> None:
        if not math.isfinite(self.threshold):
            raise InputError(f"threshold is {self.threshold}. Give a finite number.")
        if not 1e-5 <= self.alpha <= 0.5:
            raise InputError(f"alpha is {self.alpha}. Give 0.00001 to 0.5.")
