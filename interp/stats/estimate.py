"""A number with its interval, or the reason why there is none."""

from dataclasses import dataclass
from typing import Any

CROSS_VALIDATED = 1.4142
"""Conclusions stretch an interval by the root of 2. In cross-validation, each of two rows helps to
score the other, which doubles the variance of noise in a way that resampling scores cannot see."""


@dataclass(frozen=True)
class Estimate:
    """A `value` from `n` cases, with its 95% interval from `low` to `high`."""

    value: float | None
    low: float | None
    high: float | None
    n: int
    reason: str | None = None
    """Why the value or the interval is undefined."""

    @classmethod
    def undefined(cls, reason: str, n: int = 0) -> "Estimate":
        """No value, for a `reason`, although there were `n` cases."""
        return cls(None, None, None, n, reason)

    def to_json(self) -> dict[str, Any]:
        fields = {"value": self.value, "low": self.low, "high": self.high, "n": self.n}
        return fields if self.reason is None else {**fields, "reason": self.reason}

    def __str__(self) -> str:
        if self.value is None:
            return f"undefined ({self.reason})"
        if self.low is None or self.high is None:
            return f"{self.value:.3f}"
        return f"{self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"


def above(estimate: Estimate, level: float = 0.5, stretch: float = CROSS_VALIDATED) -> bool:
    """Whether the stretched interval lies wholly above the level, by default chance."""
    if estimate.value is None or estimate.low is None:
        return False
    return estimate.low - (stretch - 1) * (estimate.value - estimate.low) > level


def below(estimate: Estimate, level: float = 0.5, stretch: float = CROSS_VALIDATED) -> bool:
    if estimate.value is None or estimate.high is None:
        return False
    return estimate.high + (stretch - 1) * (estimate.high - estimate.value) < level
