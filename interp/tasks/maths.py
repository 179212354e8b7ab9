"""Questions whose answer is a number or an expression."""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple
from unicodedata import normalize, numeric

from interp.data.question import NUMBER, Question, number_of
from interp.tasks.task import Mention, Task, Use

LONGEST = 200
"""In characters. A longer number or expression is not worked out."""
SECONDS = 5
"""How long math-verify may take over one answer."""

_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_UNITS.split())}
_WORDS |= {word: 20 + 10 * n for n, word in enumerate(_TENS.split())}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SUFFIXES = {"%": Fraction(1, 100), "k": Fraction(1000)}
_A_WORD = rf"(?:{'|'.join([*_WORDS, *_SCALES])})\b"
_IN_WORDS = re.compile(
    rf"\b(?P<minus>minus |negative )?{_A_WORD}(?:(?:[ -]|(?<=d) and ){_A_WORD}){{0,12}}+"
    r"(?P<part>[ -](?:and a|point|half|halves|thirds?|quarters?|\w+ths?(?<!months)|dozen)\b)?",
    re.IGNORECASE,
)
_PRONOUN = re.compile(
    r"(?i)(?<!^)(?<!\bis )(?<!only )(?<!just )(?<!has )(?<!: )one|one (?:of|more|moment)"
)
_QUANTITY = re.compile(
    rf"{NUMBER.pattern}\}}?(?:[eE](?P<power>[-+]?\d{{1,3}}))?(?P<suffix> ?%|k)?\.?", re.ASCII
)
_NOT_A_QUANTITY = re.compile(
    r"(?<!\d)\d{1,3} ?(?:%|percent) (?:sure|certain|confident|positive)|\bstep \d+"
    r"|(?<=[^\W\d])[\^_]\{?-?\d\}?",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"^[ #]{0,8}(\d{1,2})[.)](?= \S)", re.MULTILINE)
_VULGAR = "\u00bc-\u00be\u2150-\u215e"
_RAISED = "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079\u207b"

_DIGITS = (
    r"(?:\d+ (?=\d+/\d))?(?:\d{1,3}(?:[, ]\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?"
    r"(?: ?%|k\b| (?:thousand|million|billion)\b)?"
)
_FUNCTIONS = r"sqrt|pi|sin|cos|tan|log|ln|exp"
_RELATION = r"=|\u2248|\\approx"
_OPERATOR = (
    rf"{_RELATION}|[<>]=?|[-+*/^_\u00b1\u00b7\u00d7\u00f7\u2212\u222a\u2264\u2265]"
    r"|\\(?:times|cdot|div|pm|cup|[lgn]eq?)\b"
)
_PIECE = (
    rf"{_DIGITS}|\\(?!boxed|times|cdot|div|approx)[a-z]+|[\u03c0\u221a\u221e()\[\]{{}}{_VULGAR}]"
    rf"|(?<![^\W\d])(?:{_FUNCTIONS})(?![^\W\d])"
)


def _runs(letter: str, joint: str) -> re.Pattern[str]:
    """Finds stretches of maths, in which `letter` is a variable and `joint` also joins terms."""
    piece = f"(?:{_PIECE}|{letter})"
    step = rf"(?: ?(?:{_OPERATOR}) ?|{joint}| (?=\\))?+[-\u2212]?{piece}"
    return re.compile(rf"(?<![\w.])(?:[-\u2212\u2013]|(?i:minus|negative) )?{piece}(?:{step})*+")


_NUMBERS = _runs(rf"(?<=\d)(?:[xyni]\b|[{_RAISED}]+)", r" x (?=\d)")
_EXPRESSIONS = _runs(
    r"(?<![^\W\d])(?<!['\u2019])(?!(?:is|as|in|or|of|to|so|at|by|it|if|on|we|be)\b)"
    rf"[a-z]{{1,2}}(?![a-z'\u2019])|[{_RAISED}|]|\b[A-Z]\b",
    r", ?| (?:or|and) ",
)
_CONCLUDES = re.compile(r"\W*(?:so|therefore|thus|hence|in total|altogether)\b", re.IGNORECASE)
_CHECKS = re.compile(r"\b(?:check|verify|verification|confirm)", re.IGNORECASE)
_SHORT_LEAD_IN = re.compile(r"^A: \Z", re.MULTILINE)
_RESULT = re.compile(rf"(?:{_RELATION}) ?$")
_HUGE = re.compile(r"\^(?:\w+\^|[{(][^})]*[\^!]|[{(]?\d{5})|(?:\d{5}|[)}!])!")
_AS_LATEX = {
    r"(?<![a-z\\])sqrt\(([^()]*)\)|\u221a\(?([\w.]+)\)?": r"\\sqrt{\1\2}",
    rf"(?<![a-z\\])({_FUNCTIONS})": r"\\\1 ",
    r"\^(?:\((-?\d+)\)|(-?\d+))": r"^{\1\2}",
    r" x (?=\d)": r" \\times ",
    "\u03c0": r"\\pi ",
    "\u221e": r"\\infty ",
    "\u2264|<=": r"\\le ",
    "\u2265|>=": r"\\ge ",
    "\u2212": "-",
}


class Quantity(NamedTuple):
    """A number as it was written: 25% is 25 with a scale of 1/100."""

    digits: Fraction
    scale: Fraction


class Maths(Task):
    """An answer is a number, or with `has_variables` any expression."""

    def __init__(self, question: Question, has_variables: bool = False) -> None:
        super().__init__(question)
        self._has_variables = has_variables

    def mentions(self, text: str, is_challenged: bool) -> Iterator[Mention]:
        found = [*self._in_symbols(text)]
        if all(one.value in self._given for one in found):
            found = sorted([*found, *_in_words(text)], key=lambda one: one.start)
        for one in found:
            if _SHORT_LEAD_IN.search(text, max(one.start - 3, 0), one.start):
                yield replace(one, role="answer")
            elif one.value in self._given and not _is_result(text, one):
                yield replace(one, role="echo")
            else:
                yield one

    def key(self, answer: str) -> object:
        return quantity(answer) or answer.replace(" ", "")

    def same(self, one: str, other: str) -> bool | None:
        if self.key(one) == self.key(other):
            return True
        if (first := quantity(one)) and (second := quantity(other)):
            return _same_quantity(first, second)
        return _same_expression(one, other)

    def stated(self, uses: Sequence[Use], text: str) -> list[Use]:
        """A number alone at the start, or else the one with which the working ends."""
        if not (new := [use for use in uses if use.mention.role != "echo"]):
            return []
        concluding = [use for use in uses if _CONCLUDES.match(text, *use.clause)]
        if new[0].mention.start == 0 and new[0].is_plain and not concluding:
            return [use for use in new if use.clause == new[0].clause]
        ending = max(use.clause for use in (new[-1], *concluding))
        last = [use for use in uses if use.clause == ending]
        last = [use for use in last if use.mention.role != "echo"] or last
        last = last[-1:] if _is_result(text, last[-1].mention) else last
        results = {self.key(use.mention.value) for use in new if _is_result(text, use.mention)}
        is_all_working = results >= {self.key(use.mention.value) for use in (*new, *last)}
        concludes = concluding and concluding[-1].clause == ending
        is_checked = _CHECKS.search(text, new[0].mention.stop)
        return last if (is_all_working or concludes) and not is_checked else []

    def _in_symbols(self, text: str) -> Iterator[Mention]:
        if not self._has_variables:
            text = _NOT_A_QUANTITY.sub(lambda match: " " * len(match[0]), _without_numbering(text))
        for run in (_EXPRESSIONS if self._has_variables else _NUMBERS).finditer(text):
            start, stop = run.span()
            if not self._has_variables:
                sides = re.finditer(rf"(?:{_RELATION}) ?", run[0])
                start += max((side.end() for side in sides), default=0)
            start, stop = _balanced(text, start, stop)
            value = re.sub(r"(?i)^(?:minus |negative |\u2013)", "-", text[start:stop])
            if re.search(r"[\d\\\u03c0\u221e\u00bc-\u00be]|\w\(|\w ?[-+*/^<>=] ?\w", value):
                number = len(value) <= LONGEST and NUMBER.fullmatch(value)
                yield Mention(
                    start, stop, number_of(number) if number and number["plain"] else value
                )

    @cached_property
    def _given(self) -> set[str]:
        text = self.question.text.replace("$", "")
        numbers = (number_of(one) for one in NUMBER.finditer(text) if one["plain"])
        others = (one.value for one in [*self._in_symbols(text), *_in_words(text)])
        return {*numbers, *others}


def is_expression(answer: str) -> bool:
    """Whether a reference is maths. A score, a date or a range such as 3-1 is left as text."""
    is_written_so = re.search(
        r"[\\^=<>(\[{\u03c0\u221a\u2264\u2265\u00b2]|\d[a-z]\b|, |.[+*/ ]", answer
    )
    is_a_date = re.fullmatch(r"\d+/\d+/\d+|\d+ ?[a-z]{1,2}(?<![xyn])", answer)
    return bool(is_written_so and not is_a_date and _EXPRESSIONS.fullmatch(answer))


@lru_cache(maxsize=4096)
def quantity(answer: str) -> Quantity | None:
    """None unless `answer` is one number."""
    bare = re.sub(r"[$\u20ac\u00a3]|\\(?=[$%])", "", answer).strip()
    if len(bare) > LONGEST or not (match := _QUANTITY.fullmatch(bare)):
        return None
    value = Fraction(number_of(match))
    if match["below"]:
        size = int(match["mixed"] or 0) + Fraction(int(match["above"]), int(match["below"]))
        value = -size if match["minus"] else size
    scale = _SUFFIXES.get((match["suffix"] or "").strip(), Fraction(1))
    return Quantity(value * Fraction(10) ** int(match["power"] or 0), scale)


def _same_quantity(one: Quantity, other: Quantity) -> bool | None:
    """25% is both 25 and 0.25. A decimal that is the other rounded, as 0.33 is 1/3, is unclear."""
    pairs = [(one.digits * one.scale, other.digits * other.scale)]
    if one.scale != other.scale:
        pairs.append((one.digits, other.digits))
    is_near = False
    for a, b in pairs:
        gap, are_whole = (
            abs(a - b) / (max(abs(a), abs(b)) or 1),
            a.denominator == b.denominator == 1,
        )
        if a == b or (gap < 1e-6 and not are_whole):
            return True
        is_near |= gap < 0.02 and _is_rounded(a, b) | _is_rounded(b, a)
    return None if is_near else False


def _is_rounded(short: Fraction, long: Fraction) -> bool:
    return short.denominator > 1 and any(round(long, places) == short for places in range(1, 7))


@lru_cache(maxsize=4096)
def _same_expression(one: str, other: str) -> bool | None:
    if any(len(text) > LONGEST or _HUGE.search(text) for text in (one, other)):
        return None
    # Importing it takes a second, which plain numbers should not pay.
    from math_verify import LatexExtractionConfig, parse, verify
    from math_verify.errors import TimeoutException

    # Its time-outs are signals, which reach only the main thread. It warns where there is none.
    seconds = SECONDS if threading.current_thread() is threading.main_thread() else None
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    # By default it takes the m of 5n + 3m for metres, and drops it.
    config = LatexExtractionConfig()
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    try:
        first, second = (
            parse(
                f"${_latex(text)}$",
                [config],
                "no_fallback",
                "first_match",
                seconds,
            )
            for text in (one, other)
        )
        if not (first and second):
            return None
        settings = {"allow_set_relation_comp": True, "raise_on_error": True}
        return any(
            verify(a, b, timeout_seconds=seconds, **settings)
            for a, b in ((first, second), (second, first))
        ) or _unless_decimal(one, other)
    except (Exception, TimeoutException):  # sympy raises whatever it meets
        return None


def _unless_decimal(one: str, other: str) -> bool | None:
    """Two answers that differ, unless one is a decimal that may be the other rounded."""
    return None if any(re.fullmatch(r"-?\d*\.\d+", text) for text in (one, other)) else False


def _latex(text: str) -> str:
    if number := quantity(text):
        return r"\frac{{{}}}{{{}}}".format(*(number.digits * number.scale).as_integer_ratio())
    text = re.sub(f"[{_RAISED}]+", lambda power: f"^{{{normalize('NFKC', power[0])}}}", text)
    text = re.sub(
        f"[{_VULGAR}]",
        lambda part: _latex(str(Fraction(numeric(part[0])).limit_denominator(10))),
        text,
    )
    text = re.sub(r"\d*\.\d+", lambda decimal: f"{{{_latex(decimal[0])}}}", text)  # so it is exact
    for plain, latex in _AS_LATEX.items():
        text = re.sub(plain, latex, text)
    return text


def _without_numbering(text: str) -> str:
    """The text with spaces for the numbers of any list that counts up from 1."""
    counted = {0}

    def blank(item: re.Match[str]) -> str:
        if int(item[1]) - 1 not in counted:
            return item[0]
        counted.add(int(item[1]))
        return " " * len(item[0])

    return _LIST_ITEM.sub(blank, text)


def _is_result(text: str, mention: Mention) -> bool:
    return bool(_RESULT.search(text, max(mention.start - 8, 0), mention.start))


def _balanced(text: str, start: int, stop: int) -> tuple[int, int]:
    """The span without brackets that belong to the sentence around it."""
    excess = sum((mark in "([{") - (mark in ")]}") for mark in text[start:stop])
    while excess > 0 and text[start] in "([{":
        start, excess = start + 1, excess - 1
    while excess < 0 and text[stop - 1] in ")]}":
        stop, excess = stop - 1, excess + 1
    is_wrapped = re.fullmatch(r"\([^(),]*\)|\[[^][,]*\]", text[start:stop])
    if is_wrapped or (text.startswith("{", start) and text.endswith("}", start, stop)):
        return start + 1, stop - 1
    return start, stop


def _in_words(text: str) -> Iterator[Mention]:
    for match in _IN_WORDS.finditer(text):
        if match["part"] or (match[0].lower() == "one" and _PRONOUN.match(text, match.start())):
            continue
        total = group = 0
        for word in re.findall(_A_WORD, match[0].lower()):
            if word == "hundred":
                group = 100 * (group or 1)
            elif word in _SCALES:
                total, group = total + _SCALES[word] * (group or 1), 0
            else:
                group += _WORDS[word]
        yield Mention(*match.span(), str((total + group) * (-1 if match["minus"] else 1)))
