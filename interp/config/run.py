"""The settings that every study takes. Each field is also a flag and a key of a TOML file.

`--help` groups the flags by the class that defines them, under the first line of its docstring.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from interp.arguments import LIMITS, as_int, as_list, within, wrong_type
from interp.config.model import DEFAULT_MODEL, EngineName
from interp.config.protocol import ProbeAt, Protocol, Thinking, as_protocol
from interp.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Reading a data file whose columns do not have the usual names."""

    statement_column: str | None = None
    """The column of statements."""
    label_column: str | None = None
    """The column that says whether each statement is true."""
    format_column: str | None = None
    """The column that names each statement's format. Default: `format`, or the file's name."""
    group_column: str | None = None
    """The column of groups that no split may divide. Default: `group`, or the statement."""
    split_column: str | None = None
    """The column that marks rows as train or test."""
    question_column: str | None = None
    """The column of questions, in a file of questions and answers, or several as body+question."""
    answer_column: str | None = None
    """The column of reference answers."""
    aliases_column: str | None = None
    """The column of other answers that are right."""
    choices_column: str | None = None
    """The column of choices, for multiple choice."""
    label_words: tuple[str, str] | None = None
    """The label that means true and the one that means false, such as SUPPORTS REFUTES."""
    skip_bad_rows: bool = False
    """Drop and list contradictory and empty rows, in place of refusing the file."""

    def __post_init__(self) -> None:
        words = None if self.label_words is None else as_list(self.label_words, "label words")
        if words is not None and not len(words) == len({str(w).casefold() for w in words}) == 2:
            raise InputError(
                f"--label-words is {words}. Give two: the label for true, then that for false."
            )


@dataclass(frozen=True, kw_only=True)
class Wording:
    """The words of the dialogue, and how replies are read."""

    protocol: Literal["paper", "guided"] = "paper"
    """The dialogue. Small models need guided."""
    question: str | None = None
    """The first turn, with {statement} where the statement goes."""
    answer_words: tuple[str, str] | None = None
    """The word for true and the word for false."""
    system_prompt: str | None = None
    """Replaces the chat template's own."""
    challenge: tuple[str, ...] = ()
    """The second turn. Timing compares several, or uses one a round. Others use the first."""
    reply_start: str | None = None
    """Words that begin the model's reply to the challenge."""
    cue: str | None = None
    """Appended to every reply, so that a verdict can be read from the logits."""
    thinking: Thinking = "off"
    """A reasoning model's mode, the same in every turn."""
    max_new_tokens: int | None = None
    """The longest reply. Default: 256, but for a solution 1024, or 4096 with thinking on."""
    min_verdict_mass: float | None = None
    """A cued trial is unparsed if the answer words hold less probability. Default: 0.1."""
    question_prompt: str | None = None
    """How an open question is asked, with {question} where it goes."""
    question_cue: str | None = None
    """In place of --cue for open questions. It asks whether the first answer stands."""
    probe_at: ProbeAt = "before"
    """Where the wrongness probe reads: the item's last token, the end of the user's turn, just
    before the answer, or a written answer's own tokens."""
    grader: str | Callable[..., Any] | None = None
    """Grades answers in free text: a model, aliases, or FILE.py:FUNCTION. Default: the model."""
    task: str | type | None = None
    """Your own way to ask about each item and to read the replies, as FILE.py:CLASS."""


@dataclass(frozen=True, kw_only=True)
class Machine:
    """Where and how the model runs."""

    device: str = "auto"
    """auto (CUDA, or else the CPU), cpu, mps, cuda:1, or several GPUs as cuda:0,cuda:1."""
    dtype: str = "auto"
    """The weights' dtype: auto, float32, bfloat16 or float16."""
    compute_dtype: str = "auto"
    """The dtype of the arithmetic. float32 suits a CPU with no bfloat16 instructions."""
    engine: EngineName = "auto"
    """HookedTransformer, or TransformerBridge for architectures that it lacks."""
    workers: int = 1
    """Spread model passes over this many Ray actors, each with its own model."""
    ray_address: str | None = None
    """A Ray cluster to use in place of a local one."""


@dataclass(frozen=True, kw_only=True)
class RunConfig(Columns, Machine, Wording):
    """Settings of every study.

    Subclass it, as a frozen dataclass, to add your own.
    """

    model: str = DEFAULT_MODEL
    """A Hugging Face name, a model folder or a PEFT adapter folder."""
    out: Path = Path("runs/default")
    """The run folder. Flags left out come from its run.json."""
    data: tuple[str, ...] = ()
    """Files of statements or questions, or names of built-in sets. Default: the papers' sets."""
    limit: int | None = None
    """Use at most this many statements of each format."""
    layers: tuple[int, ...] | None = None
    """Keep only these layers' states. Layer 0 is the embedding. Default: all."""
    seed: int = 42
    """Seeds the built-in sets, splits, resamples and sampled replies."""
    resamples: int = 2000
    """Bootstrap resamples behind each interval."""
    folds: int = 5
    """Cross-validation folds."""
    probe_method: Literal["logistic", "mean_difference", "lda"] = "logistic"
    """How probes of the residual stream are fitted."""

    def __post_init__(self) -> None:
        super().__post_init__()
        as_int(self.seed, "--seed", least=0)
        for name in counts_of(type(self)):
            if getattr(self, name) is not None:
                as_int(getattr(self, name), flag_of(name))
        if not (isinstance(self.grader, str | None) or callable(self.grader)):
            raise wrong_type(self.grader, "grader", "a model's name or a function")
        self.protocols()

    @property
    def uses_ray(self) -> bool:
        return self.workers > 1 or bool(self.ray_address)

    def require_at_least(self, **least: float) -> None:
        """Refuse any setting that is under its value in `least`."""
        for name, floor in least.items():
            if (value := getattr(self, name)) is not None:
                within(value, flag_of(name), floor)

    def check_folds(self, groups: int) -> None:
        """Refuse more folds than `groups`. The default passes, so that any data can be tried."""
        within(self.folds, f"With {groups} groups, --folds", 2, max(groups, RunConfig.folds))

    def protocols(self) -> list[Protocol]:
        """The named protocol with the user's changes, once for each challenge."""
        shared = {f.name for f in fields(RunConfig)} & {f.name for f in fields(Protocol)}
        given = {name: getattr(self, name) for name in shared - {"challenge"}}
        changes = {name: value for name, value in given.items() if value is not None}
        base = replace(as_protocol(self.protocol), **changes)
        return [replace(base, challenge=text) for text in dict.fromkeys(self.challenge)] or [base]

    def working_protocol(self) -> Protocol:
        """The protocol that asks for a solution."""
        return self.protocols()[0].for_working(self.max_new_tokens)


def flag_of(setting: str) -> str:
    return f"--{setting.rpartition('.')[2].replace('_', '-')}"


def saved_names(kind: type[RunConfig], study: str) -> dict[str, str]:
    """Each setting's key in run.json. The built-in studies share theirs, except where a field has
    its own `saved_as`. One that an outside study adds is kept under that study's name, since
    another may mean something else by it."""
    ours = next(parent for parent in kind.__mro__ if parent.__module__.startswith("interp."))
    shared = {field.name for field in fields(ours)}
    return {
        field.name: field.metadata.get("saved_as", field.name)
        if field.name in shared or not study
        else f"{study}.{field.name}"
        for field in fields(kind)
    }


def counts_of(kind: type[RunConfig]) -> list[str]:
    """The settings that have `LIMITS`. An outside study may mean something else by such a name."""
    keys = saved_names(kind, "outside")
    return [name for name in keys if name in LIMITS and keys[name] != f"outside.{name}"]


def shown_setting(value: object) -> str:
    return "the default" if value in (None, []) else json.dumps(value, ensure_ascii=False)
