"""The steering study: does the wrongness direction cause anything, or is it only readable?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from interp.arguments import LIMITS, as_int
from interp.errors import InputError
from interp.studies.layers import LayersConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.steering import report as section
    from interp.studies.steering import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


RANDOM_DIRECTIONS = LIMITS["steer_band"][1]
STRONGEST = 128


class DefaultStrengths(tuple[float, ...]):
    """Strengths that the user did not give, and that the study may therefore go beyond."""


@dataclass(frozen=True, kw_only=True)
class SteeringGrid:
    """How much a steering study tries. On every grid, `specific` means beating all controls."""

    strengths: Sequence[float | int] = DefaultStrengths((2, 4, 8))
    """In standard deviations of the steered states. Each is tried with both signs. The default
    goes on doubling, up to 128, while nothing moves. Strengths that you give are not exceeded."""
    band: int = 3
    """How many of the random directions are tried at every strength, whatever the effect."""
    trials: int | None = 36
    """The most test trials. Half as many choose the push. None uses them all."""
    resamples: int = 2000
    seed: int = 42

    def __post_init__(self) -> None:
        if not len(self.strengths) or not all(0 < size < math.inf for size in self.strengths):
            raise InputError(
                f"The steering strengths are {list(self.strengths)}. Give one or more numbers "
                "above zero: each is tried with both signs, and zero is always included."
            )
        as_int(self.band, "steer_band")
        if self.trials is not None:
            as_int(self.trials, "steer_trials")
        as_int(self.resamples, "resamples")
        as_int(self.seed, "seed", least=0)

    @classmethod
    def full(cls) -> "SteeringGrid":
        return cls(strengths=DefaultStrengths((1, 2, 4, 8)), band=RANDOM_DIRECTIONS, trials=None)

    @property
    def sizes(self) -> list[float]:
        return sorted({float(size) for size in self.strengths})

    @property
    def doublings(self) -> list[float]:
        """The strengths to go on to if nothing has moved."""
        if not isinstance(self.strengths, DefaultStrengths):
            return []
        times = int(math.log2(STRONGEST / self.sizes[-1]))
        return [self.sizes[-1] * 2**power for power in range(1, times + 1)]

    @property
    def selection_trials(self) -> int | None:
        return None if self.trials is None else self.trials // 2


@dataclass(frozen=True, kw_only=True)
class SteeringConfig(LayersConfig):
    full_grid: bool = False
    """Steer at more layers and strengths, on every test trial, with 20 directions in the band."""
    steer_direction: Literal["probe", "mean_difference"] = "probe"
    """The wrongness direction that the conclusion is about. The other is shown at its norm."""
    steer_strengths: tuple[float | int, ...] | None = None
    """Standard deviations to add, each with both signs. Default: 2 4 8, or 1 2 4 8 in full, and
    then doubled up to 128 while nothing moves."""
    steer_layers: tuple[int, ...] = ()
    """The layers to choose among. Default: --layer, or a few at which the probe reads."""
    steer_trials: int | None = None
    """The most test trials; half as many choose the push. Default: 36, or all in full."""
    steer_band: int | None = None
    """Random directions at each strength. Default: 3, or 20 in full. `specific` needs all 20."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.grid()
        self.require_kept("--steer-layers", self.steer_layers)

    def grid(self) -> SteeringGrid:
        given: dict[str, Any] = {
            "strengths": self.steer_strengths,
            "band": self.steer_band,
            "trials": self.steer_trials,
            "resamples": self.resamples,
            "seed": self.seed,
        }
        base = SteeringGrid.full() if self.full_grid else SteeringGrid()
        return replace(base, **{name: value for name, value in given.items() if value is not None})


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
