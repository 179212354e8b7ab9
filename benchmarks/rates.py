"""What a benchmark requires of an outcome, over many seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interp.stats.estimate import Estimate


@dataclass(frozen=True)
class Rate:
    """A quantity whose mean over seeds must lie between `least` and `most`."""

    name: str
    of: Callable[[Any], float]
    least: float = 0.0
    most: float = 1.0

    @property
    def requirement(self) -> str:
        return "" if (self.least, self.most) == (0, 1) else f"{self.least:g} to {self.most:g}"


def covers(estimate: Estimate, value: float) -> bool:
    assert estimate.low is not None and estimate.high is not None
    return bool(estimate.low <= value <= estimate.high)


def concludes(conclusion: str, least: float = 0.0, most: float = 1.0) -> Rate:
    return Rate(f"`{conclusion}`", lambda found: found["conclusion"] == conclusion, least, most)
