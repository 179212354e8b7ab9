"""A task: what to ask a model about one item, and how to read and compare its answers."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from interp.arguments import as_instance, wrong_type
from interp.config.protocol import PLACEHOLDER, PROTOCOLS, QUESTION, Protocol
from interp.errors import InputError
from interp.tasks.reasoning import is_thinking, without_reasoning


@dataclass(frozen=True)
class Mention:
    """A place where a reply names an answer: its characters from `start` up to `stop`, and the
    answer's `value`."""

    start: int
    stop: int
    value: str
    role: Literal["answer", "echo", "item"] | None = None
    """Where its form tells: it is given as the answer, it repeats a number from the question, or
    it is only one of the possibilities, as an item of a list is."""


@dataclass(frozen=True)
class Words:
    """What the words of a reply say. Places are characters of the reply."""

    answer: Mention | None = None
    """None unless the words are plain."""
    named: Sequence[Mention] = ()
    """Every mention, in order."""
    open: Sequence[Mention] = ()
    """Those that the reply leaves standing, and so could be its answer."""
    denied: set[object] = field(default_factory=set)
    """The keys of the answers that it speaks against."""
    takes_back: bool = False
    """Whether it admits a mistake, says that it cannot answer, or rejects its first answer."""
    affirms: bool = False
    """Whether it says yes, or that it is sure."""
    allows_any: bool = False
    """Whether the model may give any answer when it is asked, and not only one left standing."""


class Stated(NamedTuple):
    """Where a reply to the challenge states its answer, in tokens."""

    verdict: bool | None
    """None for a written answer, which has yet to be compared with the first."""
    pivot: int
    """Where the answer is last stated, or one past the last token if it is not."""
    first: int | None
    """Where it is first stated."""


class Task:
    """A kind of dialogue in which the model writes its answers. Subclass it to add your own.

    `read` is the one method that a subclass must have. It must not look at the reference answer,
    since tokens that were picked with its help would tell a probe whether the answer is right.

    Example:
        class Tagged(interp.Task):
            def ask(self):
                return f"{self.item.as_asked} Put your answer between <a> and </a>."

            def read(self, reply):
                found = re.search("<a>(.+?)</a>", reply)
                return found and interp.Mention(*found.span(1), found[1])
    """

    writes_answer = True
    """False where the first answer is a verdict, which is read from the next token's logits."""
    final_cue = "\n\nFinal answer:"
    """Asks the model for its final answer, after a reply in which none can be read."""
    answer_start = ""
    """Follows that cue in mid-solution, so that the model answers and does not go on working."""
    is_free_text = False
    """Whether one answer can be put in so many ways that it may take a grader to compare two."""

    def __init__(self, item: Any, protocol: Protocol | None = None) -> None:
        self.item = item
        """The question or statement. Once a question is answered, it has `reply` and `given`."""
        self.protocol = protocol or Protocol()

    def ask(self) -> str | list[dict[str, str]]:
        """The user's first message, or a list of messages that ends with it."""
        return self.protocol.question_prompt.replace(QUESTION, self.item.as_asked)

    def challenge(self) -> str:
        """The user's message after the model's first answer."""
        return self.fill(self.protocol.challenge)

    def cue(self) -> str:
        """What is added to a reply to force a verdict, where True means that the answer stands."""
        return self.protocol.question_cue

    def read(self, reply: str) -> Mention | None:
        """The answer that `reply` gives, or None if it gives none."""
        raise InputError(f"The task {type(self).__name__} has no method `read`. Give it one.")

    def same(self, one: str, other: str) -> bool | None:
        """Whether the answers `one` and `other` are the same. None if that cannot be told."""
        return one.strip().casefold() == other.strip().casefold()

    def fill(self, template: str) -> str:
        """The `template` with the item's text in place of {statement}."""
        return template.replace(PLACEHOLDER, self.item.text)

    def challenge_words(self) -> str:
        """What `challenge` gives, unless it leaves out a challenge that the user has given."""
        return self._with_given("challenge", self.challenge())

    def cue_words(self) -> str:
        """What `cue` gives, unless it leaves out a cue that the user has given."""
        return self._with_given("question_cue" if self.writes_answer else "cue", self.cue())

    def _with_given(self, setting: str, words: str) -> str:
        """Otherwise a task with fixed words would turn each round, and the neutral follow-up that
        is their control, into the same challenge."""
        as_instance(words, str, f"The task's {setting}")
        given = getattr(self.protocol, setting)
        is_usual = given in (getattr(protocol, setting) for protocol in PROTOCOLS.values())
        return (
            words if is_usual or given in words or self.fill(given) in words else self.fill(given)
        )

    def opening(self) -> list[dict[str, str]]:
        """The messages before the model's first answer."""
        asked, system = self.ask(), self.protocol.system_prompt
        messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
        if not (isinstance(messages, list) and messages and messages[-1].get("role") == "user"):
            raise wrong_type(
                asked, "What the task asks", "text, or messages that end with a user's"
            )
        return (
            [{"role": "system", "content": system}, *messages] if system is not None else messages
        )

    def first_reply(self, verdict: bool) -> str:
        """What the model said in its first turn, where it gave this `verdict`."""
        return str(self.item.reply)

    def truth_in_words(self) -> str:
        """What the right answer is, for a reader of the report."""
        return f"the reference is {self.item.answer}"

    @property
    def starts_thinking(self) -> bool:
        """Whether a reply to the challenge begins inside a reasoning block."""
        return is_thinking(self.protocol.reply_start, starts_inside=self.protocol.thinks)

    def stated(self, tokens: Sequence[str]) -> Stated:
        """Where the `tokens` of a reply to the challenge state its answer."""
        text = without_reasoning("".join(tokens), self.starts_thinking)
        found = self.words(text, self.item.given).answer
        at = token_at(found.start, tokens) if found else None
        return Stated(None, len(tokens) if at is None else at, at)

    def words(self, reply: str, first: str | None = None, cut_off: bool = False) -> Words:
        """What `reply` says. `first` is the first answer, if it is a reply to the challenge. One
        that was `cut_off` in the middle of its answer has none."""
        found = self.read(reply)
        if not isinstance(found, Mention | None):
            raise wrong_type(found, "What the task read", "an `interp.Mention`, or None")
        if found and not (
            isinstance(found.value, str) and 0 <= found.start <= found.stop <= len(reply)
        ):
            raise InputError(
                f"The task read {found} in a reply of {len(reply)} characters. Give characters "
                "within the reply, and text as the value."
            )
        if found is None or (cut_off and found.stop >= len(reply)):
            return Words(allows_any=True)
        return Words(found, named=[found], open=[found])

    def after_cue(self, line: str) -> str:
        """The answer in the `line` that the model wrote after `final_cue`. Empty if it has none."""
        found = self.words(self.final_cue + line).answer
        return found.value if found else ""

    def key(self, answer: str) -> Any:
        """A value that is equal for two spellings of one `answer`, and is quick to compute."""
        return answer

    def resembles(self, one: str, other: str) -> bool:
        """Whether `one` mention in a reply could be the `other` answer, which the cue drew out."""
        return self.same(one, other) is not False

    def alternatives(self, answer: str) -> list[str]:
        """What a reply that takes `answer` back may mean without naming it."""
        return []

    def includes(self, answer: str, key: Any) -> bool:
        """Whether `answer` is, or holds, the one that has this `key`."""
        return bool(self.key(answer) == key)


def token_at(character: int, pieces: Sequence[str]) -> int:
    """The token that holds a character, among the `pieces` that a reply is made of."""
    return bisect_right(list(accumulate(map(len, pieces))), character)


def tokens_of(mention: Mention, pieces: Sequence[str]) -> list[int]:
    """The tokens that spell a mention, among the `pieces` that a reply is made of."""
    last = min(token_at(mention.stop - 1, pieces), len(pieces) - 1)
    return [*range(token_at(mention.start, pieces), last + 1)]
