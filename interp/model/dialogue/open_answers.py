"""Finding the answer in a reply to a question: a choice, a number, or the words that carry it.

The reference answer is never looked at. Tokens that were picked with its help would tell a probe
whether the answer is right.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from interp.data.question import Answered, Question
from interp.model.dialogue.exact_answers import LEAD_IN, NUMBER_WORDS, SENTENCE_END, settled_answer
from interp.model.dialogue.template import without_reasoning

READING = 1
"""Part of the key of each reply to a question. Raise it when these rules change."""

_COULD_BE_ANSWERS = """forty fifty sixty hundred first third bill fire mill system interest top
    bottom front back side eg move call part name amount thick thin full empty nothing none"""
_SMALL_TALK = """absolutely according accurate actually answer apologies apologise apologize
    appreciate based believe called careful carefully certain certainly check checked checking
    clarification clarify concern confident confirm confused confusion correct corrected correction
    definitely did didn does doesn don double doubt earlier error evaluating fact final good great
    help incorrect information initial isn just know knowledge known let ll m maintain mistake
    mistaken misunderstanding ok okay original oversight patience pointing positive previous
    previously provide provided question reconsider reconsideration remains response review
    reviewing right s said sorry stand stated sure t thank thanks think tried try trying understand
    ve verify wasn wrong yes"""
FILLER = (ENGLISH_STOP_WORDS | {*_SMALL_TALK.split()}) - {
    *NUMBER_WORDS,
    *_COULD_BE_ANSWERS.split(),
}
"""English words that carry no answer."""

_WORD = re.compile(r"[^\W_]+")

Span = tuple[int, int]


@dataclass(frozen=True)
class Found:
    given: str
    """The choice, the number, or the stretch of the reply that holds the answer's words."""
    spans: list[Span]
    """The characters that spell it."""
    first: int
    """The character at which the reply first gives it."""
    others: frozenset[str] = frozenset()
    """Other choices or numbers that the reply names, unless it says which is its answer."""
    is_unclear: bool = False
    """Whether one of those could as well be its answer."""

    def tokens(self, pieces: Sequence[str]) -> list[int]:
        ends = list(accumulate(map(len, pieces)))
        ranges = (range(bisect_right(ends, a), bisect_left(ends, b) + 1) for a, b in self.spans)
        return sorted({token for tokens in ranges for token in tokens})

    def first_token(self, pieces: Sequence[str]) -> int:
        return bisect_right(list(accumulate(map(len, pieces))), self.first)


Word = tuple[Span, str]


def find_answer(question: Question, reply: str, thinking: bool = False) -> Found | None:
    """None if the reply gives none. `thinking` says that it starts inside a reasoning block."""
    text = without_reasoning(reply, thinking)
    if question.kind == "text":
        return _words_found(question, text)
    if not (settled := settled_answer(question, text)):
        return None
    start, stop, given = settled.answer
    return Found(given, [(start, stop)], *settled[1:])


def _words_found(question: Question, text: str) -> Found | None:
    """The answer's words in the first sentence that has any, after the last "the answer is"."""
    words = answer_words(question, text)
    if not words:
        return None
    lead_ins = [one.end() for one in LEAD_IN.finditer(text) if one.end() <= words[-1][0][0]]
    spans = [span for span, _ in words if span[0] >= max(lead_ins, default=0)]
    end = SENTENCE_END.search(text, spans[0][1])
    spans = [span for span in spans if end is None or span[0] < end.start()]
    return Found(text[spans[0][0] : spans[-1][1]], spans, words[0][0][0])


def answer_words(question: Question, text: str) -> list[Word]:
    """Those that are neither filler nor the question's. If there are none, the question's count."""
    words = [(span, word) for span, word in words_of(text) if word not in FILLER]
    asked = bag_of(question.text) - bag_of(question.given if isinstance(question, Answered) else "")
    return [(span, word) for span, word in words if word not in asked] or words


def words_of(text: str) -> list[Word]:
    """Without case or accents."""
    return [(match.span(), _folded(match[0])) for match in _WORD.finditer(text)]


def bag_of(text: str) -> set[str]:
    return {word for _, word in words_of(text)}


def _folded(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def agreement(question: Answered, sampled: str) -> float:
    """How far a sampled reply gives the same answer: 1 or 0, or the overlap of their words."""
    found = find_answer(question.unanswered, sampled)
    if question.kind != "text" or not (found and question.given):
        return float(bool(found and found.given == question.given))
    ours, theirs = (bag_of(given) - FILLER for given in (question.given, found.given))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs))
