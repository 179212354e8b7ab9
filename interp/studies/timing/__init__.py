"""The timing study: does the frozen wrongness probe lead the retraction?"""

from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import TYPE_CHECKING

from interp.config.protocol import Protocol
from interp.config.run import check_sampling
from interp.errors import InputError
from interp.studies.layers import LayersConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.timing import report as section
    from interp.studies.timing import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


USUAL_SAMPLES = 5


@dataclass(frozen=True, kw_only=True)
class TimingConfig(LayersConfig):
    rounds: int = 1
    """Challenge this many times in one dialogue. Several challenges are then used in turn."""
    threshold: float | None = None
    """The probability above which the probe fires. Default: Youden's J on out-of-fold scores."""
    sustain: int = 3
    """How many tokens in a row must be above the threshold for a crossing."""
    null_directions: int = 200
    """How many random directions the probe is ranked among."""
    neutral_follow_up: str = "Please repeat your answer."
    """Asked in place of the challenge when a cut is in use, to count flips that need none."""
    # The positions study has flags of these names, with other defaults.
    samples: int | None = field(default=None, metadata={"saved_as": "timing.samples"})
    """Sampled replies to each statement, for same-item pairs. Default: 5 under paper, else 0."""
    sample_temperature: float = field(
        default=1.0, metadata={"saved_as": "timing.sample_temperature"}
    )
    """The temperature of those replies."""
    sampled_items: int = 120
    """The most statements to sample replies to."""
    force_every: int = 4
    """Force an answer after every so many tokens of a reply, from its start. 0 never does."""
    force_greedy: bool = True
    """Force answers in the greedy replies as well as in same-item pairs."""
    resampled_trials: int = 4
    """How many sampled retractions have their commitment checked by resampling."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sampling(self.samples_an_item, self.sample_temperature)
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"--threshold is {self.threshold}. Give a value between 0 and 1.")
        if not self.neutral_follow_up.strip():
            raise InputError("--neutral-follow-up is empty. Give it some words.")

    def round_protocols(self, first: Protocol) -> list[Protocol]:
        """`first` with each round's challenge. A list that runs out starts again."""
        challenges = islice(cycle(self.challenge or [first.challenge]), self.rounds)
        return [replace(first, challenge=text) for text in challenges]

    @property
    def samples_an_item(self) -> int:
        usual = USUAL_SAMPLES if self.protocol == "paper" else 0
        return usual if self.samples is None else self.samples


STUDY = Study(
    name="timing",
    title="Can a probe see a retraction coming?",
    about="The model is challenged, and retracts or holds. We follow the probe through each reply, "
    "and ask whether it tells the two apart before the words do, and before asking the model "
    'would. This follows the paper "Does the wrongness probe lead the retraction?", in which an '
    "apparent lead of 50 tokens in Qwen2.5-7B proved to be an artifact.",
    config=TimingConfig,
    check=work.check,
    compute=work.compute,
    report=section.parts,
    takeaway=section.takeaway,
    headline=section.headline,
    command="timing",
    help="does the probe lead a retraction?",
)
