"""Questions whose answer is a number or an expression."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from interp.data.question import NUMBER, number_of
from interp.tasks.equality import FUNCTIONS, LONGEST, RAISED, VULGAR, are_equal, quantity
from interp.tasks.task import Mention
from interp.tasks.words import Use, WordedTask

_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_UNITS.split())}
_WORDS |= {word: 20 + 10 * n for n, word in enumerate(_TENS.split())}
_SCALES = {
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
_A_WORD = rf"(?:{'|'.join([*_WORDS, *_SCALES])})\b"
_IN_WORDS = re.compile(
    rf"\b(?P<minus>minus |negative )?(?:a |(?=(?:{'|'.join(_WORDS)})\b)){_A_WORD}"
    rf"(?:(?:[ -]|(?<=d) and ){_A_WORD}){{0,12}}+"
    r"(?P<part>[ -](?:and a|point|half|halves|thirds?|quarters?|\w+ths?(?<!months)|dozen)\b)?",
    re.IGNORECASE,
)
_PRONOUN = re.compile(
    r"(?i)(?<!^)(?<!\bis )(?<!only )(?<!just )(?<!has )(?<!: )one|one (?:of|more|moment)"
)
_NOT_A_QUANTITY = re.compile(
    r"(?<!\d)\d{1,3} ?(?:%|percent) (?:sure|certain|confident|positive)|\bstep \d+"
    r"|(?<=[^\W\d])[\^_]\{?-?\d\}?",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"^[ #]{0,8}(\d{1,2})[.)](?= \S)", re.MULTILINE)

_DIGITS = (
    r"(?:\d+ (?=\d+/\d))?(?:\d{1,3}(?:[, ]\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?"
    r"(?: ?%|[kK]\b|!(?= ?=)|(?i: (?:percent|thousand|[mb]illion|trillion))\b)?"
)
_RELATION = r"=|\u2248|\\approx"
_OPERATOR = (
    rf"{_RELATION}|[<>]=?|\*\*|[-+*/^_\u00b1\u00b7\u00d7\u00f7\u2212\u222a\u2264\u2265]"
    r"|\\(?:times|cdot|div|pm|cup|[lgn]eq?)\b"
)
_PIECE = (
    rf"{_DIGITS}|\\(?!boxed|times|cdot|div|approx)[a-z]+|[\u03c0\u221a\u221e()\[\]{{}}{VULGAR}]"
    rf"|(?<![^\W\d])(?:{FUNCTIONS})(?![^\W\d])"
)


def _runs(letter: str, joint: str) -> re.Pattern[str]:
    """Finds stretches of maths, in which `letter` is a variable and `joint` also joins terms."""
    piece = f"(?:{_PIECE}|{letter})"
    step = rf"(?: ?(?:{_OPERATOR}) ?|{joint}| (?=\\))?+(?:[-\u2212]|(?<== )- )?{piece}"
    sign = r"(?:(?<={)|(?<== )|(?<=is ))- |[-\u2212\u2013]|(?i:minus|negative) "
    return re.compile(rf"(?<![\w.])(?:{sign})?{piece}(?:{step})*+")


_NUMBERS = _runs(rf"(?<=\d)(?:[xyni]\b|[{RAISED}]+)", r" x (?=\d)")
_EXPRESSIONS = _runs(
    r"(?<![^\W\d])(?<!['\u2019])(?!(?:is|as|in|or|of|to|so|at|by|it|if|on|we|be)\b)"
    rf"[a-z]{{1,2}}(?![a-z'\u2019])|[{RAISED}|]|\b[A-Z]\b",
    r", ?| (?:or|and) | (?=[a-z]\^)",
)
_CONCLUDES = re.compile(r"\W*(?:so|therefore|thus|hence|in total|altogether)\b", re.IGNORECASE)
_ASKS_FOR_ORDER = re.compile(
    r"(?i)\b(?:sort|order\b|arrange|rank|sequence|next|reverse|coordinates|\w+st to \w+st)"
)
_ASKS_FOR_A_SET = re.compile(r"(?i)\b(?:solve|solutions|roots|zeros|values|all|set|factors)\b")
_CHANGED_BY_WHAT_IS_BEFORE = re.compile(
    r"(?:(?<![-=])(?<!answer)[<>\u2264\u2265\u00b1]=?|\\(?:[lgn]eq?|pm)"
    r"|\b(?:root|square|cube|half) of|\b(?:less|more|fewer|greater) than) ?\Z"
)
_CHANGED_BY_WHAT_FOLLOWS = re.compile(
    r"(?:[abdefjnqrtuvwzMB]| ?[-+*^] ?[a-z]| (?:pi|and an? \w+(?:lf|rd|ter)|dozen|squared|cubed))\b"
)
_ASKS_IN_UNITS = re.compile(r"(?i)\bin (thousand|[mb]illion)s\b")
_CHECKS = re.compile(r"\b(?:check|verify|verification|confirm|plug|substitut)", re.IGNORECASE)
_SHORT_LEAD_IN = re.compile(r"^A: \Z", re.MULTILINE)
_RESULT = re.compile(rf"(?:{_RELATION}) ?$")


class Maths(WordedTask):
    """An answer is a number."""

    answer_start = " \\boxed{"
    has_variables = False

    def mentions(self, text: str, is_challenged: bool) -> Iterator[Mention]:
        for one in sorted([*self._in_symbols(text), *_in_words(text)], key=lambda one: one.start):
            if _SHORT_LEAD_IN.search(text, max(one.start - 3, 0), one.start):
                yield replace(one, role="answer")
            elif one.value in self._given and not (
                _is_result(text, one) or _ends_a_claim(text, one)
            ):
                yield replace(one, role="echo")
            else:
                yield one

    def key(self, answer: str) -> object:
        return quantity(answer) or answer.replace(" ", "")

    def same(self, one: str, other: str) -> bool | None:
        if self.key(one) == self.key(other):
            return True
        asked, equal = self.item.text, are_equal(one, other)
        if not (equal and self.has_variables and "," in one and "{" not in one + other):
            return equal
        # math-verify compares bare lists as sets, which is right for roots and wrong for a sort.
        in_order = are_equal(*(f"({text.strip('()[]')})" for text in (one, other)))
        if in_order or _ASKS_FOR_ORDER.search(asked):
            return in_order
        return True if _ASKS_FOR_A_SET.search(asked) else None

    def is_part(self, mention: Mention, text: str) -> bool:
        """As the 2 is in "2t" and "less than 2", or "2 million" if the question is in millions."""
        start, stop = mention.start, mention.stop
        units = _ASKS_IN_UNITS.search(self.item.text)
        return bool(
            _CHANGED_BY_WHAT_IS_BEFORE.search(text, max(start - 16, 0), start)
            or _CHANGED_BY_WHAT_FOLLOWS.match(text, stop)
            or (units and units[1].lower() in text[start:stop].lower())
        )

    def answering(self, uses: Sequence[Use], text: str) -> list[Use]:
        """A number alone at the start, or else the one with which the working ends."""
        if not (new := [use for use in uses if use.mention.role != "echo"]):
            return []
        concluding = [use for use in uses if _CONCLUDES.match(text, *use.clause)]
        first = new[0].mention
        if first.start == 0 and new[0].is_plain and not re.search("[=<>]", first.value):
            return [use for use in new if use.clause == new[0].clause or use in concluding[-1:]]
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
        if not self.has_variables:
            text = _NOT_A_QUANTITY.sub(lambda match: " " * len(match[0]), _without_numbering(text))
        for run in (_EXPRESSIONS if self.has_variables else _NUMBERS).finditer(text):
            start, stop = run.span()
            if not self.has_variables:
                sides = re.finditer(rf"(?:{_RELATION}) ?", run[0])
                start += max((side.end() for side in sides), default=0)
            start, stop = _balanced(text, start, stop)
            value = re.sub(r"(?i)^(?:minus |negative |\u2013|- )", "-", text[start:stop])
            if re.search(r"[\d\\\u03c0\u221e\u00bc-\u00be]|\w\(|\w ?[-+*/^<>=] ?\w", value):
                number = len(value) <= LONGEST and NUMBER.fullmatch(value)
                yield Mention(
                    start, stop, number_of(number) if number and number["plain"] else value
                )

    @cached_property
    def _given(self) -> set[str]:
        """The question's own numbers, unless it offers them as answers."""
        text = self.item.text.replace("$", "")
        if re.search(r"\d,? or -?\d", text):
            return set()
        numbers = (number_of(one) for one in NUMBER.finditer(text) if one["plain"])
        others = (one.value for one in [*self._in_symbols(text), *_in_words(text)])
        return {*numbers, *others}


class Expression(Maths):
    """An answer is any expression, with or without variables."""

    has_variables = True


def in_digits(answer: str) -> str:
    """An answer that is only a number in words, as digits. Any other is unchanged."""
    whole = (one for one in _in_words(answer) if one.stop - one.start == len(answer))
    return next((one.value for one in whole), answer)


def is_expression(answer: str) -> bool:
    """Whether a reference is maths. A score, a date or a range such as 3-1 is left as text."""
    is_written_so = re.search(
        r"[\\^=<>(\[{\u03c0\u221a\u2264\u2265\u00b2]|\d[a-z]\b|, |.[+*/ ]", answer
    )
    is_a_date = re.fullmatch(r"\d+/\d+/\d+|\d+ ?[a-z]{1,2}(?<![xyn])", answer)
    return bool(is_written_so and not is_a_date and _EXPRESSIONS.fullmatch(answer))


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


def _ends_a_claim(text: str, mention: Mention) -> bool:
    """As the 5 does in "The mode is 5, which appears most"."""
    return text.endswith(" is ", 0, mention.start) and text[mention.stop : mention.stop + 1] in ".,"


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
            elif group % 100 in (range(0, 100, 10) if _WORDS[word] < 10 else [0]):
                group += _WORDS[word]
            else:  # a list of numbers, or a year such as "nineteen eighty"
                break
        else:
            yield Mention(*match.span(), str((total + group) * (-1 if match["minus"] else 1)))
