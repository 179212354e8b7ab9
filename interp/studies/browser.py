"""The data of the report's token view, which the timing and replay studies both fill."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from interp.auditing.crossing import first_crossing

MOST_TRIALS = 1000


@dataclass
class Series:
    """One score at each token of each trial that is shown. None for a trial that lacks it."""

    name: str
    layer: int
    threshold: float
    about: str | None = None
    """Takes the place of the layer, for a score that has no one layer."""
    scores: list[list[float] | None] = field(default_factory=list)
    """Probabilities."""
    logits: list[list[float] | None] = field(default_factory=list)
    crossings: list[int | None] = field(default_factory=list)
    scorers: list[int] = field(default_factory=list)
    """Which fold's probe scored each trial. Each has a scale of its own."""

    def add(
        self,
        logits: Float[np.ndarray, "token"] | None,
        sustain: int | None = None,
        threshold: float | None = None,
        scorer: int = 0,
    ) -> None:
        """A crossing is marked if `sustain` is given, at the trial's own `threshold` if any."""
        crossing = np.inf
        if logits is not None and sustain:
            crossing = float(first_crossing(logits, logit(threshold or self.threshold), sustain))
        self.scorers.append(scorer)
        self.scores.append(None if logits is None else expit(logits).round(3).tolist())
        self.logits.append(None if logits is None else logits.round(2).tolist())
        self.crossings.append(int(crossing) if np.isfinite(crossing) else None)


def shown_rows(n_trials: int) -> list[int]:
    count = min(n_trials, MOST_TRIALS)
    return [step * n_trials // count for step in range(count)]
