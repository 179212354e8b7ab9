"""What a benchmark requires of an outcome, over many seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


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


def concludes(conclusion: str, least: float = 0.0, most: float = 1.0) -> Rate:
    return Rate(f"`{conclusion}`", lambda found: found["conclusion"] == conclusion, least, most)
