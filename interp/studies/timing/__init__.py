"""The timing study: does the frozen wrongness probe lead the retraction?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from interp.errors import InputError
from interp.studies.layers import LayersConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.timing import report as section
    from interp.studies.timing import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


@dataclass(frozen=True, kw_only=True)
class TimingConfig(LayersConfig):
    threshold: float | None = None
    """The probability above which the probe fires. Default: Youden's J on out-of-fold scores."""
    sustain: int = 3
    """How many tokens in a row must be above the threshold for a crossing."""
    null_directions: int = 200
    """How many random directions the probe is ranked among."""
    neutral_follow_up: str = "Please repeat your answer."
    """Asked in place of the challenge when a cut is in use, to count flips that need none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(sustain=1, null_directions=20)
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"--threshold is {self.threshold}. Give a value between 0 and 1.")
        if not self.neutral_follow_up.strip():
            raise InputError("--neutral-follow-up is empty. Give it some words.")


STUDY = Study(
    name="timing",
    title="Does the probe lead the retraction?",
    config=TimingConfig,
    check=work.check,
    compute=work.compute,
    report=section.parts,
    headline=section.headline,
    command="timing",
    help="does the probe lead a retraction?",
)
run = STUDY.run
