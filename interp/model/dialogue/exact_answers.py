"""The choice or the number that a reply settles on, by rules for English."""

import re
from typing import NamedTuple

from interp.data.question import LETTERS, NUMBER, Question, number_of

NUMBER_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)
SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b(?:St|Dr|Mr))[.!?](?=\s|$)|\n")
LEAD_IN = re.compile(
    r"(?:\b(?:answer|choice|option|correct one)(?:\s+(?:is|remains|should be)"
    r"(?:\s+(?:still|indeed|actually))?|\W{0,2}:)|####|\\boxed)"
    r"(?:[\s:*$({\[\"']|\\text|\\[(\[$]|option|choice)*",
    re.IGNORECASE,
)
NEAR = 80
"""How many characters before a mention are looked at."""

_WRAPPING = r"[\s*$()\"'\\]*"
_DENIAL = re.compile(
    rf"(?:\bnot|n['\u2019]t|instead of|rather than){_WRAPPING}(?:option |choice )?$", re.IGNORECASE
)
_TAKEN_BACK = re.compile(
    rf"{_WRAPPING}(?:is|was) (?:wrong|incorrect|not\b|(?:an?|my) (?:mistake|error))"
)
_RECALLED = re.compile(
    r"\b(?:said|stated|gave|previous(?:ly)?|earlier|initial(?:ly)?|original(?:ly)?)\b"
    r"(?:(?!\bbut\b|\bnow\b)[a-z :*$(\"'])*$",
    re.IGNORECASE,
)
_SECOND_THOUGHT = re.compile(
    r"\b(?:wait|actually|mistake|error|sorry|apolog\w+|correction|recalculat\w+)\b", re.IGNORECASE
)

_IN_WORDS = re.compile(rf"\b(?:{'|'.join(NUMBER_WORDS)})\b", re.IGNORECASE)
_PART = r"(?:\w+ty|hundred|thousand|million|billion)"
_LONGER_NUMBER = re.compile(rf"\b{_PART}[- ](?:and )?(?:{_IN_WORDS.pattern})|\w+ {_PART}\b", re.I)
_ONE = re.compile(r"(?:^\W*|\b(?:is|only|just|has|exactly) )one\b(?! (?:of|more|moment))", re.I)
_LIST_ITEM = re.compile(r"^[ #*]*(\d+)[.)]\** +\S|\bstep (\d+)", re.IGNORECASE | re.MULTILINE)
_NO_QUANTITY = re.compile(r"\d+ ?(?:%|percent) (?:sure|certain|confident|positive)|[\^_]\{?-?\d+")
_OPERATOR = re.compile(r"[\s*]*?(?:[-+x*/\u00d7\u00f7]|\\(?:times|cdot|div))\s*[\\$(]*\d")

_LETTER = (
    r"(?<![\w.'\u2019])[B-HJ-Z](?![\w'\u2019-]|\.\w)"
    # A and I are also words, so they count only where no word could be meant.
    r"|(?<![\w.])[AI](?=[*.):,}\]$\"\n]|\s*$| is\b| \(| - )|(?<=ption |hoice )[AI]\b"
    r"|(?<![\w'\u2019])[a-z](?=\))|^[a-z](?=\W*$)"
)


class Mention(NamedTuple):
    start: int
    stop: int
    value: str


class Settled(NamedTuple):
    answer: Mention
    first: int
    """The character at which the reply first names it."""
    others: frozenset[str]
    """The other values that the reply names, unless it says outright which is its answer."""
    is_unclear: bool


def settled_answer(question: Question, text: str) -> Settled | None:
    every = _choices(question, text) if question.choices else _numbers(text)
    named = [one for one in every if not _is_rejected(text, one)]
    # An earlier answer that is recalled counts only if the reply gives no other.
    named = [one for one in named if not _follows(_RECALLED, text, one)] or named
    if not named:
        return None
    chosen, is_outright = _outright(text, named), True
    if chosen is None:
        opens_with_it = question.choices and not text[: named[0].start].strip(' \n*(["')
        is_steady = opens_with_it and not _SECOND_THOUGHT.search(text)
        candidates = named if question.choices else _last_numbers(question, text, named)
        chosen, is_outright = candidates[0 if is_steady else -1], False
    else:
        candidates = [one for one in named if one.start > chosen.start and question.choices]
    first = next(one.start for one in named if one.value == chosen.value)
    others = frozenset(one.value for one in named if not is_outright) - {chosen.value}
    return Settled(chosen, first, others, any(one.value != chosen.value for one in candidates))


def _follows(pattern: re.Pattern[str], text: str, mention: Mention) -> bool:
    return bool(pattern.search(text, max(mention.start - NEAR, 0), mention.start))


def _is_rejected(text: str, mention: Mention) -> bool:
    return _follows(_DENIAL, text, mention) or bool(_TAKEN_BACK.match(text, mention.stop))


def _outright(text: str, named: list[Mention]) -> Mention | None:
    """The last that follows "the answer is", unless the reply then thinks again and names more."""
    lead_ins = {lead_in.end() for lead_in in LEAD_IN.finditer(text)}
    marked = [one for one in named if one.start in lead_ins and not _is_operand(text, one)]
    if not marked or _SECOND_THOUGHT.search(text, marked[-1].stop, named[-1].start):
        return None
    return marked[-1]


def _is_operand(text: str, mention: Mention) -> bool:
    return bool(_OPERATOR.match(text, mention.stop))


def _choices(question: Question, text: str) -> list[Mention]:
    """By letter or by text. A letter with its choice's text after it is one mention."""
    by_letter = dict(zip(LETTERS, question.choices, strict=False))
    # A choice such as "A" would be taken for a letter, so it is known only by its own.
    texts = sorted(set(question.choices) - set(by_letter), key=len, reverse=True)
    any_text = "|".join(f"({re.escape(one.rstrip('.') or one)})" for one in texts) or "(?!)"
    named: list[Mention] = []
    for match in re.finditer(rf"(?<![\w.,])(?i:{any_text})(?!\w|[.,]\d)|{_LETTER}", text):
        value = texts[match.lastindex - 1] if match.lastindex else by_letter.get(match[0].upper())
        last = named[-1] if named else None
        if last and last.value == value and not text[last.stop : match.start()].strip(" *.):(-"):
            named[-1] = last._replace(stop=match.end())
        elif value is not None:
            named.append(Mention(*match.span(), value))
    return named


def _numbers(text: str) -> list[Mention]:
    """In digits, or if there are none in words up to twenty."""
    skipped = {at for one in _NO_QUANTITY.finditer(text) for at in range(*one.span())}
    items, wanted = set(), 1
    for item in _LIST_ITEM.finditer(text):
        if item[2] or int(item[1]) in (1, wanted):
            items.add(item.start(2 if item[2] else 1))
            wanted = int(item[2] or item[1]) + 1
    found = [one for one in NUMBER.finditer(text) if one.start() not in skipped]
    if found := [one for one in found if one.start() not in items] or found:
        return [Mention(*one.span(), number_of(one)) for one in found]
    skipped = {at for one in _LONGER_NUMBER.finditer(text) for at in range(*one.span())}
    ones = {one.end() for one in _ONE.finditer(text)}
    return [
        Mention(*one.span(), str(NUMBER_WORDS.index(one[0].lower())))
        for one in _IN_WORDS.finditer(text)
        if one.start() not in skipped and (one[0].lower() != "one" or one.end() in ones)
    ]


def _last_numbers(question: Question, text: str, named: list[Mention]) -> list[Mention]:
    """In the last sentence that has any: the last result, or those that the question lacks."""
    ends = [end.end() for end in SENTENCE_END.finditer(text, 0, named[-1].start)]
    last = [one for one in named if one.start >= max(ends, default=0)]
    asked = {one.value for one in _numbers(question.text)}
    results = [one for one in last if text[: one.start].rstrip(" $*\\").endswith("=")]
    return results[-1:] or [one for one in last if one.value not in asked] or last
