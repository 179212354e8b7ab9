"""The steering study: does the wrongness direction cause anything, or is it only readable?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from interp.arguments import as_int
from interp.errors import InputError
from interp.studies.layers import LayersConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.steering import report as section
    from interp.studies.steering import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


TRIALS_NEEDED = 960
"""Enough to find a change of 0.2 in a rate, or to show that there is none. See the calibration."""
STRONGEST = 128


class DefaultStrengths(tuple[float, ...]):
    """Strengths that the user did not give, and that the study may therefore go beyond."""


@dataclass(frozen=True, kw_only=True)
class SteeringGrid:
    """How much a steering study tries."""

    strengths: Sequence[float | int] = DefaultStrengths((2, 8))
    """In standard deviations of the steered states. Each is tried with both signs. The default
    goes on doubling, up to 128, while nothing moves. Strengths that you give are not exceeded."""
    trials: int | None = TRIALS_NEEDED
    """The most test trials. A third as many choose the push. None uses them all."""
    resamples: int = 2000
    seed: int = 42

    def __post_init__(self) -> None:
        if not len(self.strengths) or not all(0 < size < math.inf for size in self.strengths):
            raise InputError(
                f"The steering strengths are {list(self.strengths)}. Give one or more numbers "
                "above zero: each is tried with both signs."
            )
        if self.trials is not None:
            as_int(self.trials, "steer_trials")
        as_int(self.resamples, "resamples")
        as_int(self.seed, "seed", least=0)

    @property
    def rounds(self) -> list[list[float]]:
        """The strengths to try first, and then each that follows if nothing has moved."""
        rounds = [sorted({float(size) for size in self.strengths})]
        while isinstance(self.strengths, DefaultStrengths) and rounds[-1][-1] < STRONGEST:
            rounds.append([2 * rounds[-1][-1]])
        return rounds


@dataclass(frozen=True, kw_only=True)
class SteeringConfig(LayersConfig):
    steer_direction: Literal["probe", "mean_difference"] = "probe"
    """The wrongness direction to test."""
    steer_strengths: tuple[float | int, ...] | None = None
    """Standard deviations to add, each with both signs. Default: 2 8, and then doubled up to 128
    while nothing moves."""
    steer_layers: tuple[int, ...] = ()
    """The layers to choose among. Default: --layer, or a few at which the probe reads."""
    steer_trials: int | None = None
    """The most wrong first answers to test. A third as many choose the push, and a third as many
    right ones are shown beside them. Default: 960."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.grid()
        self.require_kept("--steer-layers", self.steer_layers)

    def grid(self) -> SteeringGrid:
        given: dict[str, Any] = {"strengths": self.steer_strengths, "trials": self.steer_trials}
        grid = SteeringGrid(resamples=self.resamples, seed=self.seed)
        return replace(grid, **{name: value for name, value in given.items() if value is not None})


STUDY = Study(
    name="steering",
    title="Does pushing along the probe change the answer?",
    about="What a probe can read, the model need not use. So we steer along the direction, both "
    "ways, and compare the effect with that of other pushes of the same size.",
    config=SteeringConfig,
    check=work.check,
    compute=work.compute,
    report=section.parts,
    takeaway=section.takeaway,
    headline=section.headline,
    command="steer",
    help="does the direction cause anything?",
)
