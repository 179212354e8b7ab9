"""A number with its interval, or the reason why there is none."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

TAIL = 0.025
LEVEL = 0.95
CROSS_VALIDATED = math.sqrt(2)
"""In cross-validation, each of two rows helps to score the other. That doubles the variance of
noise, in a way that resampling the scores cannot see."""


@dataclass(frozen=True)
class Estimate:
    """A `value` from `n` cases, with its interval from `low` to `high`."""

    value: float | None
    low: float | None
    high: float | None
    n: int
    reason: str | None = None
    """Why the value or the interval is undefined."""
    level: float = LEVEL
    """Of the interval. It is shown and saved only where it is not 95%."""

    @classmethod
    def undefined(cls, reason: str, n: int = 0) -> "Estimate":
        """No value, for a `reason`, although there were `n` cases."""
        return cls(None, None, None, n, reason)

    def to_json(self) -> dict[str, Any]:
        usual = {("reason", None), ("level", LEVEL)}
        return {name: value for name, value in vars(self).items() if (name, value) not in usual}

    def __str__(self) -> str:
        return format(self)

    def __format__(self, style: str) -> str:
        """`style` is for each number, as in `f"{estimate:.2f}"`."""
        if self.value is None:
            return f"undefined ({self.reason})"
        style = style or ".3f"
        if self.low is None or self.high is None:
            return f"{self.value:{style}}"
        level = f" at {100 * self.level:.5g}%" * (self.level != LEVEL)
        return f"{self.value:{style}} [{self.low:{style}}, {self.high:{style}}]{level}"


def cross_validated(
    estimate: Estimate, training: tuple[float, float] = (0.0, 0.0), least: float = 0.0
) -> Estimate:
    """An AUC of cross-validated scores, with its resampled interval widened by the root of 2.

    Args:
        estimate: With an interval that holds the scores fixed.
        training: How far down and up other training rows could move the AUC, at 95%.
        least: The lowest possible value, which is -1 for a difference of AUCs.
    """
    value, low, high = estimate.value, estimate.low, estimate.high
    if value is None or low is None or high is None:
        return estimate
    down = math.hypot(CROSS_VALIDATED * (value - low), training[0])
    up = math.hypot(CROSS_VALIDATED * (high - value), training[1])
    return replace(estimate, low=max(least, value - down), high=min(1.0, value + up))


def simultaneous(estimate: Estimate, tries: int) -> Estimate:
    """With an interval that holds 95% of the time for that many statistics together.

    It is Bonferroni's, by scaling, since few resamples lie as far out as its percentiles.
    """
    value, low, high = estimate.value, estimate.low, estimate.high
    if value is None or low is None or high is None:
        return estimate
    scale = NormalDist().inv_cdf(TAIL / tries) / NormalDist().inv_cdf(TAIL)
    return replace(estimate, low=value - scale * (value - low), high=value + scale * (high - value))


def above(estimate: Estimate, level: float = 0.5) -> bool:
    """Whether the interval lies wholly above the level, by default chance."""
    return estimate.low is not None and estimate.low > level


def below(estimate: Estimate, level: float = 0.5) -> bool:
    """Whether the interval lies wholly below the level, by default chance."""
    return estimate.high is not None and estimate.high < level
