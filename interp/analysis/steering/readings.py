"""What one set of rows gave under each condition, and the comparisons between conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from interp.analysis.steering.conclusion import is_damaged
from interp.analysis.steering.effects import paired_change
from interp.config.steering import SteeringGrid
from interp.stats.estimate import Estimate


@dataclass(frozen=True)
class Response:
    """One row under one condition."""

    outcomes: tuple[float, ...] | None
    """None if the reply could not be parsed."""
    cued: bool | None = None
    """None where there is no cue."""
    doubtful: bool = False


@dataclass(frozen=True, eq=False)
class Readings:
    """A set of rows under one condition."""

    outcomes: Float[np.ndarray, "row outcome"]
    """NaN in a row that could not be parsed."""
    cued_share: float | None
    doubtful: int = 0

    @classmethod
    def of(cls, responses: Sequence[Response], n_outcomes: int) -> "Readings":
        rows = [response.outcomes or (np.nan,) * n_outcomes for response in responses]
        cued = [response.cued for response in responses if response.cued is not None]
        return cls(
            np.array(rows, dtype=float).reshape(len(rows), n_outcomes),
            sum(cued) / len(cued) if cued else None,
            sum(response.doubtful for response in responses),
        )

    @property
    def main(self) -> Float[np.ndarray, "row"]:
        """The outcome that the conclusion is about."""
        return self.outcomes[:, 0]

    @property
    def is_parsed(self) -> Bool[np.ndarray, "row"]:
        return np.asarray(~np.isnan(self.main))

    @property
    def parsed(self) -> int:
        return int(self.is_parsed.sum())


@dataclass(frozen=True, eq=False)
class Baseline:
    """A set of rows without steering, against which each condition is measured."""

    readings: Readings
    outcome_names: Sequence[str]
    groups: np.ndarray
    strata: np.ndarray
    grid: SteeringGrid

    def describe(self) -> dict[str, Any]:
        """The rates are plain means of the rows that parse."""
        parsed = self.readings.outcomes[self.readings.is_parsed]
        means = parsed.mean(axis=0).tolist() if len(parsed) else [None] * len(self.outcome_names)
        return {
            "trials": len(self.groups),
            "parsed": self.readings.parsed,
            "cued_share": self.readings.cued_share,
            "doubtful": self.readings.doubtful,
            "rates": dict(zip(self.outcome_names, means, strict=True)),
        }

    def compare(self, steered: Readings) -> dict[str, Any]:
        return {
            "effects": {
                name: self._change(self.readings.outcomes[:, index], steered.outcomes[:, index])
                for index, name in enumerate(self.outcome_names)
            },
            "parsed": steered.parsed,
            "damaged": is_damaged(steered.parsed, self.readings.parsed),
            "cued_share": steered.cued_share,
            "doubtful": steered.doubtful,
        }

    def gap(self, steered: Readings, control: Readings) -> Estimate:
        """How far the main outcome lies above the control's, trial by trial."""
        return self._change(control.main, steered.main)

    def by_stratum(self, steered: Readings) -> dict[str, Estimate]:
        return {
            str(stratum): self._change(
                np.where(self.strata == stratum, self.readings.main, np.nan), steered.main
            )
            for stratum in np.unique(self.strata)
        }

    def _change(
        self, before: Float[np.ndarray, "row"], after: Float[np.ndarray, "row"]
    ) -> Estimate:
        grid = self.grid
        return paired_change(before, after, self.groups, self.strata, grid.resamples, grid.seed)
