"""The data of the report's trial browser, which the timing and replay studies both fill."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from interp.auditing.crossing import first_crossing

MOST_TRIALS = 1000


@dataclass
class Series:
    name: str
    layer: int
    threshold: float
    scores: list[list[float]] = field(default_factory=list)
    crossings: list[int | None] = field(default_factory=list)

    def add(self, trial_logits: Float[np.ndarray, "token"], sustain: int) -> None:
        crossing = first_crossing(trial_logits, float(logit(self.threshold)), sustain)
        self.scores.append(expit(trial_logits).round(3).tolist())
        self.crossings.append(int(crossing) if np.isfinite(crossing) else None)


def shown_rows(n_trials: int) -> list[int]:
    count = min(n_trials, MOST_TRIALS)
    return [step * n_trials // count for step in range(count)]
