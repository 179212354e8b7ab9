"""The settings of the built-in studies. They import nothing heavy, so that `--help` is quick."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any, Literal

from interp.arguments import as_choice, as_int, as_probability
from interp.config.protocol import Placement, Protocol
from interp.config.run import RunConfig
from interp.errors import InputError

USUAL_SAMPLES = 5
TRIALS_NEEDED = 960
"""Enough to find a change of 0.2 in a rate, or to show that there is none. See the calibration."""
STRONGEST = 128


@dataclass(frozen=True, kw_only=True)
class TransferConfig(RunConfig):
    """The transfer study."""

    placement: Placement = "plain"
    """Where the statement goes: after the instruction with no chat template, at the start of the
    assistant's turn, inside the user's, or bare, with no instruction."""
    source_format: str | None = None
    """The format that the headline probe trains on. Default: arithmetic, or else the first."""
    target_format: str | None = None
    """The format that it is carried to. Default: capitals, or else the next."""
    train_on: tuple[str, ...] = ()
    """Several formats for the headline probe to train on together, in place of --source-format."""
    top_k: int = 50
    """How many next-token probabilities are kept for each statement."""
    probe_tokens: int = 50
    """How many tokens the token probe selects."""
    test_size: float = 0.2
    """The share of the source format that the as-published split holds out."""
    split_repeats: int = 3
    """How many times the corrected transfer matrix deals the groups into new folds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.placement, Placement, "--placement")
        as_probability(self.test_size, "--test-size")
        if self.train_on and self.source_format:
            raise InputError(
                "--train-on and --source-format both say what to train on. Give one, and clear the "
                "other with `--source-format None` or an empty `--train-on`."
            )
        if self.target_format in self.train_on:
            raise InputError(
                f"--target-format is {self.target_format!r}, which --train-on names too. "
                "Choose a format that is not trained on."
            )
        if self.source_format is not None and self.source_format == self.target_format:
            raise InputError(
                f"--source-format and --target-format are both {self.source_format!r}. "
                "Name two different formats."
            )


@dataclass(frozen=True, kw_only=True)
class LayersConfig(RunConfig):
    """The wrongness probe, in every study that uses one."""

    layer: int | None = None
    """The probe's layer. Default: the best on held-out first answers, or where there are none,
    two thirds of the way up."""
    answer_samples: int = 5
    """Sampled answers to each question, for the layers study's agreement among them. 0 skips."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(layer=0)
        self.require_kept("--layer", self.candidate_layers([]))

    def require_kept(self, flag: str, layers: Sequence[int]) -> None:
        if self.layers is not None and (absent := set(layers) - set(self.layers)):
            raise InputError(
                f"{flag} names {min(absent)}, but --layers keeps only {list(self.layers)}. "
                "Add it there, or choose among those."
            )

    def candidate_layers(self, otherwise: Sequence[int]) -> list[int]:
        """Those that the probe may read."""
        return list(otherwise) if self.layer is None else [self.layer]

    def fixed_layer(self, kept: Sequence[int]) -> int:
        """For where no data can choose one: two thirds of the way through those `kept`."""
        return kept[2 * len(kept) // 3] if self.layer is None else self.layer


@dataclass(frozen=True, kw_only=True)
class TimingConfig(LayersConfig):
    """The timing study."""

    scorer: tuple[Any, ...] = ()
    """More scorers to test: attention, all-layers, or your own as FILE.py:CLASS."""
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
        _check_sampling(self.samples_an_item, self.sample_temperature)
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


@dataclass(frozen=True, kw_only=True)
class PapersConfig(TransferConfig, TimingConfig):
    """The transfer, layers and timing studies together."""


@dataclass(frozen=True, kw_only=True)
class GuardConfig(LayersConfig):
    """The guard study."""

    risk: float = 0.1
    """The largest share of accepted answers that may be wrong."""

    def __post_init__(self) -> None:
        super().__post_init__()
        as_probability(self.risk, "--risk")


@dataclass(frozen=True, kw_only=True)
class PositionsConfig(LayersConfig):
    """The positions study."""

    null_directions: int = 200
    """Random directions that a lead must beat."""
    samples: int = 3
    """Sampled replies to each challenge. Each costs as much as the main run. 0 skips them."""
    sample_temperature: float = 1.0
    """The temperature of those replies."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_sampling(self.samples, self.sample_temperature)


@dataclass(frozen=True, kw_only=True)
class LensConfig(LayersConfig):
    """The lens study."""

    lens_texts: tuple[str, ...] = field(default=(), metadata={"paths": True})
    """UTF-8 text files to fit the tuned lens to. Default: a third of the run's own transcripts."""
    lens_tokens: int = 4096
    """Fit the tuned lens to at most this many distinct tokens."""
    lens_steps: int = 8
    """Batches of 128 tokens for each translator, after its closed-form start."""


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(LayersConfig):
    """The replay study."""

    file: str | None = field(
        default=None, metadata={"saved_as": "replay.file", "paths": True, "positional": True}
    )
    """Transcripts: a row each, with messages and a label, and optionally group, model and
    event_text. Or replies in steps: a row each, with input, steps and mistake_index."""
    scorer: tuple[Any, ...] = ()
    """More scorers to test: attention, all-layers, or your own as FILE.py:CLASS."""
    messages_column: str | None = None
    """The column of chats. Default: messages."""
    event_column: str | None = None
    """The column that quotes where an event begins in the last reply. Default: event_text."""
    written_by: str | None = field(default=None, metadata={"saved_as": "replay.written_by"})
    """The model that wrote the transcripts, for rows with no model column."""
    null_directions: int = 200
    """Random directions that a lead must beat."""


@dataclass(frozen=True, kw_only=True)
class ReasoningConfig(LayersConfig):
    """The reasoning study."""

    samples: int = field(default=USUAL_SAMPLES, metadata={"saved_as": "reasoning.samples"})
    """Sampled solutions to each question."""
    sample_temperature: float = field(
        default=0.7, metadata={"saved_as": "reasoning.sample_temperature"}
    )
    """The temperature of those solutions."""
    step_tokens: int | None = None
    """Make every step this many tokens long. Default: a step is a line or a sentence."""
    scorer: tuple[Any, ...] = ()
    """More scorers to test: attention, all-layers, or your own as FILE.py:CLASS."""

    def __post_init__(self) -> None:
        as_int(self.samples, "--samples", least=2)
        super().__post_init__()
        _check_sampling(self.samples, self.sample_temperature)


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
    """The steering study."""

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


def _check_sampling(samples: int, temperature: float) -> None:
    if samples == 1:
        raise InputError("--samples is 1. Give 2 or more to compare replies, or 0 for none.")
    if not 0 < temperature < math.inf:
        raise InputError(f"--sample-temperature is {temperature}. Give a number above 0.")


BUILT_IN: dict[str, type[RunConfig]] = {
    "transfer": TransferConfig,
    "layers": LayersConfig,
    "timing": TimingConfig,
    "guard": GuardConfig,
    "positions": PositionsConfig,
    "lens": LensConfig,
    "steering": SteeringConfig,
    "reasoning": ReasoningConfig,
    "replay": ReplayConfig,
    "audit": RunConfig,
}
"""Each study's settings, in the report's order. A study's work is the module of its name in
`interp.studies`, and its part of the report is that in `interp.sections`."""
