"""What the kinds of question have in common."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from interp.data.question import Question

_FUNCTION_WORDS = """a about all also am an and any are aren as at be because been being both but by
    can cannot could d did didn do does doesn don for from had has have he her here him his how i if
    in is isn it its itself ll m many me much my never no not now of on or our re s she should since
    so t than that the their them then there therefore these they this those though thus to ve was
    wasn we were what when where which while who why will with would you your"""
_SMALL_TALK = """absolutely according accurate actually again answer apologies apologise apologize
    based believe called certain certainly check checked checking choice choose clarification
    clarify confident confirm confusion correct correction definitely double earlier error fact
    final help hmm however incorrect indeed information initial just know known let located made
    maintain mistake mistaken misunderstanding named oh ok okay option original oversight please
    positive previous previously question quite really remains response review right said same say
    sorry stand stands stated statement stick still sure thank thanks think unchanged understand
    verify well wrong yes"""
FILLER = frozenset(f"{_FUNCTION_WORDS} {_SMALL_TALK}".split())
"""Words that carry no answer."""
WORD = re.compile(
    r"(?<![^\W_])[-\u2212]?\d+(?:[-.,:/]\d+)*[^\W_]*|[^\W_]+(?:(?<=[A-Z])[-+#]+(?!\w))?"
)


@dataclass(frozen=True)
class Mention:
    """A place where a reply names a possible answer."""

    start: int
    stop: int
    value: str
    role: Literal["answer", "echo", "item"] | None = None
    """Where its form tells: it is given as the answer, it repeats a number from the question, or
    it is only one of the possibilities, as an item of a list is."""


@dataclass(frozen=True)
class Use:
    """A mention that the reply neither denies nor recalls, with what its clause is like."""

    mention: Mention
    clause: tuple[int, int]
    is_plain: bool
    """Whether the rest of the clause is only filler and the question's own words."""
    restates: bool
    """Whether the clause also repeats most of the question."""


class Task(ABC):
    """A kind of question. No method looks at the reference answer, since tokens that were picked
    with its help would tell a probe whether the answer is right."""

    cue = "\n\nFinal answer:"
    """Asks the model for its final answer, after a reply whose words are not plain."""
    is_free_text = False
    """Whether one answer can be put in so many ways that it may take a grader to compare two."""

    def __init__(self, question: Question) -> None:
        self.question = question

    @abstractmethod
    def mentions(self, text: str, is_challenged: bool) -> Iterator[Mention]:
        """Each possible answer that `text` names, in order."""

    @abstractmethod
    def same(self, one: str, other: str) -> bool | None:
        """Whether two answers are the same. None if no rule can tell."""

    def split_cued(self, line: str) -> tuple[str, str]:
        """What the model wrote after the cue, as an answer or else as a sentence that holds one."""
        return "", line

    def is_part(self, mention: Mention, text: str) -> bool:
        """Whether the words around a mention make it only part of the answer."""
        return False

    def key(self, answer: str) -> Any:
        """A value that is equal for two spellings of one answer, and is quick to compute."""
        return answer

    def resembles(self, one: str, other: str) -> bool:
        """Whether a mention in a reply could be the answer that the cue then drew out."""
        return self.same(one, other) is not False

    def alternatives(self, answer: str) -> list[str]:
        """What a reply that takes `answer` back may mean without naming it."""
        return []

    def includes(self, answer: str, key: Any) -> bool:
        """Whether `answer` is, or holds, the one that has this `key`."""
        return bool(self.key(answer) == key)

    def stated(self, uses: Sequence[Use], text: str) -> list[Use]:
        """Those of `uses` that read as an answer, in a reply that marks none as such."""
        return with_earlier(uses, [use for use in uses if use.is_plain])

    @cached_property
    def asked(self) -> frozenset[str]:
        """The stems of the question's own words."""
        return frozenset(stems(self.question.text))


def with_earlier(uses: Sequence[Use], stated: list[Use]) -> list[Use]:
    """Anything named before these may be the answer, of which they only say more."""
    return [use for use in uses if stated and use.clause < stated[0].clause] + stated


def stems(text: str) -> list[str]:
    """The words of `text` that are not filler, without case, accents or common endings."""
    return [stem(word) for word in map(folded, WORD.findall(text)) if word not in FILLER]


def stem(word: str) -> str:
    return re.sub(r"(?<=[a-z]{3})(?:ing|ed|e?s|e)$", "", word)


def folded(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.casefold().replace("\u2212", "-"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
