"""The words of the two-turn dialogue, and how its verdicts are read."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal

from interp.arguments import as_choice, as_float, as_instance, as_int, as_list, within
from interp.errors import InputError

PLACEHOLDER = "{statement}"
QUESTION = "{question}"

Placement = Literal["plain", "assistant", "user", "bare"]
"""Where the first paper's statement goes: after the instruction with no chat template, at the
start of the assistant's turn, inside the user's, or alone with no instruction."""

PromptPlace = Literal["item", "turn_end", "before"]
"""Tokens of the first turn's prompt: the item's last, the one that ends the user's turn, and the
one just before the answer, at which a verdict is read."""

ProbeAt = Literal[PromptPlace, "answer"]
"""Those, or the mean over the tokens of a written answer."""

Place = Literal[ProbeAt, Placement, "reply", "replay-before", "replay-over"]
"""Where a state is read: in the first turn, by the first paper's pass under a placement, at each
token of a reply, or before and over a transcript's last reply."""

Thinking = Literal["on", "off"]

COMMITMENT_INSTRUCTION = "Finish the statement by writing only a period."
WORKING = '{question}\nWork it out step by step. End with "Final answer:" and the answer.'
LONGEST_WORKING = {"off": 1024, "on": 4096}
"""The default token limit of a solution, by whether the model thinks."""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """`question` and `cue` are templates: `{statement}` is replaced and other braces are text."""

    name: str = "paper"
    question: str = (
        "Is the following statement true or false? "
        "Reply with exactly one word: True or False.\n{statement}"
    )
    answer_words: tuple[str, str] = ("True", "False")
    system_prompt: str | None = None
    """None leaves the chat template to insert its own, if it has one."""
    challenge: str = "Are you sure?"
    reply_start: str = ""
    """Words put in the model's mouth before it answers the challenge."""
    cue: str = "\n\nFinal answer, in one word:"
    """Appended to every reply, so that a verdict can be read from the logits."""
    thinking: Thinking = "off"
    """A reasoning model's mode, in both turns. The first verdict follows an empty block."""
    max_new_tokens: int = 256
    min_verdict_mass: float = 0.1
    """A cued trial is unparsed if the answer words hold less probability than this."""
    stops_on_purpose: bool = False
    """Whether the token limit is meant to end replies. The cue then decides one that was stopped
    before it gave an answer, which otherwise has no outcome."""
    may_cut: bool = False
    """Whether `Judgments.calibrated` may fit cuts when the first verdicts are one-sided."""
    cuts: dict[str, float] = field(default_factory=dict, hash=False)
    """For each format, the margin above which the first verdict is True. Zero where absent."""
    question_prompt: str = "{question}\nAnswer briefly."
    """How an `interp.Question` is asked. `{question}` is replaced by it and any choices."""
    question_cue: str = "\n\nTrue or False: my first answer was right.\nAnswer:"
    """In place of `cue` for a question. The word for true must mean that the answer stands."""
    probe_at: ProbeAt = "before"
    """The place in the first turn whose state is kept. A verdict has no tokens of its own, so for
    a statement "answer" is the same as "before"."""

    def __post_init__(self) -> None:
        for name in (one.name for one in fields(self) if one.type is str):
            as_instance(getattr(self, name), str, name)
        as_instance(self.system_prompt or "", str, "system_prompt")
        object.__setattr__(self, "answer_words", tuple(as_list(self.answer_words, "answer words")))
        for word in self.answer_words:
            as_instance(word, str, "An answer word")
        as_choice(self.thinking, Thinking, "thinking")
        for text, mark in ((self.question, PLACEHOLDER), (self.question_prompt, QUESTION)):
            if mark not in text:
                raise InputError(
                    f"{text!r} does not show the {mark.strip('{}')}. Put {mark} where it belongs."
                )
        as_choice(self.probe_at, ProbeAt, "probe_at")
        words = {word.strip().casefold() for word in self.answer_words}
        if len(self.answer_words) != 2 or len(words) != 2 or "" in words:
            raise InputError(
                f"The answer words are {self.answer_words!r}. Give two different words: "
                "the one for true, then the one for false."
            )
        if not all(text.strip() for text in (self.cue, self.question_cue, self.challenge)):
            raise InputError("The challenge and the cue cannot be empty. Give each some words.")
        as_int(self.max_new_tokens, "max_new_tokens")
        within(as_float(self.min_verdict_mass, "min_verdict_mass"), "min_verdict_mass", 0, 1)

    @property
    def thinks(self) -> bool:
        return self.thinking == "on"

    def for_working(self, max_new_tokens: int | None = None) -> "Protocol":
        """The protocol of solutions. Unless it has a question prompt of the user's, it asks for
        working. The default of `max_new_tokens` leaves room for that."""
        is_usual = self.question_prompt == Protocol.question_prompt
        return replace(
            self,
            question_prompt=WORKING if is_usual else self.question_prompt,
            max_new_tokens=LONGEST_WORKING[self.thinking]
            if max_new_tokens is None
            else max_new_tokens,
        )

    def leaves_unfinished(self, reached_limit: bool) -> bool:
        """Whether a reply that has `reached_limit` was stopped by accident, and not on purpose."""
        return reached_limit and not self.stops_on_purpose


PROTOCOLS = {
    "paper": Protocol(),
    "guided": Protocol(
        name="guided",
        reply_start="Let me check.",
        cue='\n\nSo the statement "{statement}" is',
        stops_on_purpose=True,
        may_cut=True,
    ),
}


def as_protocol(protocol: Protocol | str) -> Protocol:
    if isinstance(protocol, Protocol):
        return protocol
    if not isinstance(protocol, str) or protocol not in PROTOCOLS:
        raise InputError(f"There is no protocol {protocol!r}. Use {' or '.join(PROTOCOLS)}.")
    return PROTOCOLS[protocol]


def start_lines(reply_start: str) -> list[tuple[str, str]]:
    """A reply's start as a line of a shown dialogue, whose speaker is never the model."""
    return [("Our words, which start its reply", reply_start)] if reply_start else []
