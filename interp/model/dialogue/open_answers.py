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

from interp.data.question import LETTERS, NUMBER, Answered, Question, number_of
from interp.model.dialogue.template import without_reasoning

READING = 1
"""Part of the key of each reply to a question. Raise it when these rules change."""

_NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen
    fourteen fifteen sixteen seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
_COULD_BE_ANSWERS = """forty fifty sixty hundred first third bill fire mill system interest top
    bottom front back side eg move call part name amount thick thin full empty nothing none"""
_SMALL_TALK = """absolutely accurate according actually answer apologies apologise apologize
    appreciate based believe called careful carefully certain certainly check checked checking
    clarification clarify concern confident confirm confused confusion correct corrected correction
    definitely did didn does doesn don double doubt earlier error evaluating fact final incorrect
    information initial isn just know knowledge known let ll m maintain misunderstanding mistake
    mistaken ok okay original oversight patience pointing positive previous previously provided
    question reconsider reconsideration remains response review reviewing right s said sorry stand
    stated sure t provide try tried trying thank thanks think understand ve verify wasn wrong yes"""
FILLER = (ENGLISH_STOP_WORDS | {*_SMALL_TALK.split()}) - {
    *_NUMBER_WORDS,
    *_COULD_BE_ANSWERS.split(),
}
"""English words that carry no answer."""

_WORD = re.compile(r"[^\W_]+")
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b(?:St|Dr|Mr))[.!?](?=\s|$)|\n")
_LEAD_IN = re.compile(
    r"(?:\b(?:answer|choice|option)(?:\s+(?:is|remains|should be)(?:\s+(?:still|indeed|actually))?"
    r"|\W{0,2}:)|####|\\boxed)(?:[\s:*$({\[\"']|\\text|\\[(\[]|option|choice)*",
    re.IGNORECASE,
)
_REJECTED = re.compile(
    r"(?:\bnot|n['\u2019]t|instead of|rather than|\bI said)[\s*$(\"']*(?:option |choice )?$",
    re.IGNORECASE,
)
_TAKEN_BACK = re.compile(r"[*$)\"']* (?:is|was) (?:wrong|incorrect|not\b|(?:a|my) mistake)")
_IN_WORDS = re.compile(
    rf"(?<!-)(?<!th[ai][ts] )(?<!the )(?<!no )\b(?:{'|'.join(_NUMBER_WORDS)})\b(?!-)", re.IGNORECASE
)
_LETTER = re.compile(
    r"(?<![\w.])[B-HJ-Z](?![\w'\u2019-]|\.\w)|(?<![\w.])[AI](?=[*.):,\n]|\s*$| is\b)"
)
"""A and I are also words, so they count only where no word could be meant."""

Span = tuple[int, int]


@dataclass(frozen=True)
class Found:
    given: str
    """The choice, the number, or the stretch of the reply that holds the answer's words."""
    spans: list[Span]
    """The characters that spell it."""
    first: int
    """The character at which the reply first gives it."""
    rivals: frozenset[str] = frozenset()
    """Other choices or numbers that the reply names, if it does not say which is its answer."""

    def tokens(self, pieces: Sequence[str]) -> list[int]:
        ends = list(accumulate(map(len, pieces)))
        ranges = (range(bisect_right(ends, a), bisect_left(ends, b) + 1) for a, b in self.spans)
        return sorted({token for tokens in ranges for token in tokens})

    def first_token(self, pieces: Sequence[str]) -> int:
        return bisect_right(list(accumulate(map(len, pieces))), self.first)


Mention = tuple[Span, str]


def find_answer(question: Question, reply: str, thinking: bool = False) -> Found | None:
    """None if the reply gives none. `thinking` says that it starts inside a reasoning block."""
    text = without_reasoning(reply, thinking)
    if question.kind == "text":
        return _words_found(question, text)
    named = _choices(question, text) if question.choices else _numbers(text)
    named = [one for one in named if not _is_rejected(text, *one[0])]
    if not named:
        return None
    lead_ins = {lead_in.end() for lead_in in _LEAD_IN.finditer(text)}
    marked = [one for one in named if one[0][0] in lead_ins]
    if marked:
        span, given = marked[-1]
    elif question.choices:
        opens_with_it = not text[: named[0][0][0]].strip(" \n*(")
        span, given = named[0 if opens_with_it else -1]
    else:
        span, given = _last_number(question, text, named)
    first = next(start for (start, _), value in named if value == given)
    rivals = frozenset(value for _, value in named if value != given and not marked)
    return Found(given, [span], first, rivals)


def _is_rejected(text: str, start: int, stop: int) -> bool:
    return bool(_REJECTED.search(text, max(start - 30, 0), start) or _TAKEN_BACK.match(text, stop))


def _choices(question: Question, text: str) -> list[Mention]:
    """By letter or by text. A choice that is part of a longer one does not count within it."""
    by_letter = dict(zip(LETTERS, question.choices, strict=False))
    longest_first = sorted(question.choices, key=len, reverse=True)
    # A choice such as "A" or "AB" would be taken for a letter, so it is known only by its own.
    texts = [one for one in longest_first if one not in by_letter]
    pattern = "|".join(f"({re.escape(one.rstrip('.') or one)})" for one in texts) or "(?!)"
    named = [
        (match.span(), texts[(match.lastindex or 1) - 1])
        for match in re.finditer(rf"(?<![\w.,])(?:{pattern})(?!\w|[.,]\d)", text, re.IGNORECASE)
    ]
    letters = [
        (match.span(), by_letter[match[0]])
        for match in _LETTER.finditer(text)
        if match[0] in by_letter and not any(a <= match.start() < b for (a, b), _ in named)
    ]
    return sorted(named + letters)


def _numbers(text: str) -> list[Mention]:
    digits = [(match.span(), number_of(match[0])) for match in NUMBER.finditer(text)]
    return digits or [
        (match.span(), str(_NUMBER_WORDS.index(match[0].lower())))
        for match in _IN_WORDS.finditer(text)
    ]


def _last_number(question: Question, text: str, named: list[Mention]) -> Mention:
    """In the last sentence that has any: a result, or else one that the question does not hold."""
    ends = [end.end() for end in _SENTENCE_END.finditer(text, 0, named[-1][0][0])]
    last = [one for one in named if one[0][0] >= max(ends, default=0)]
    asked = {value for _, value in _numbers(question.text)}
    results = [one for one in last if text[: one[0][0]].rstrip(" $*\\").endswith("=")]
    return (results or [one for one in last if one[1] not in asked] or last)[-1]


def _words_found(question: Question, text: str) -> Found | None:
    """The answer's words in the first sentence that has any, after the last "the answer is"."""
    words = answer_words(question, text)
    if not words:
        return None
    lead_ins = [one.end() for one in _LEAD_IN.finditer(text) if one.end() <= words[-1][0][0]]
    spans = [span for span, _ in words if span[0] >= max(lead_ins, default=0)]
    end = _SENTENCE_END.search(text, spans[0][1])
    spans = [span for span in spans if end is None or span[0] < end.start()]
    return Found(text[spans[0][0] : spans[-1][1]], spans, words[0][0][0])


def answer_words(question: Question, text: str) -> list[Mention]:
    """Those that are neither filler nor the question's. If there are none, the question's count."""
    words = [(span, word) for span, word in words_of(text) if word not in FILLER]
    asked = bag_of(question.text) - bag_of(question.given if isinstance(question, Answered) else "")
    return [(span, word) for span, word in words if word not in asked] or words


def words_of(text: str) -> list[Mention]:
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
