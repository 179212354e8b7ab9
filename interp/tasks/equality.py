"""Whether two numbers or expressions are equal."""

import logging
import re
import threading
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple
from unicodedata import normalize

from interp.data.question import NUMBER, number_of

LONGEST = 200
"""In characters. A longer number or expression is not worked out."""
SECONDS = 5
"""How long math-verify may take over one answer."""

FUNCTIONS = r"sqrt|pi|sin|cos|tan|log|ln|exp"
VULGAR = "\u00bc-\u00be\u2150-\u215e"
RAISED = "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079\u207b"

_SUFFIXES = {
    **dict.fromkeys(["%", "percent"], Fraction(1, 100)),
    **dict.fromkeys(["k", "thousand"], Fraction(1000)),
    **{name: Fraction(1000**n) for n, name in enumerate(["million", "billion", "trillion"], 2)},
}
_QUANTITY = re.compile(
    rf"{NUMBER.pattern}\}}?(?:e(?P<power>[-+]?\d{{1,3}}))?"
    rf"(?P<suffix> ?(?:{'|'.join(_SUFFIXES)}))?\.?",
    re.ASCII,
)
_HUGE = re.compile(
    r"\*\*.*\*\*|(?:\^|\*\*)(?:\w+\^|[{(][^})]*[\^!]|[{(]?\d{5})|(?:\d{5}|[)}!])!"
    r"|[-+][^()]*\)(?:\^|\*\*)[{(]?\d{3}"
)
_AS_LATEX = {
    r"\*\*": "^",
    r"(?<![a-z\\])sqrt\(([^()]*)\)|\u221a\(?([\w.]+)\)?": r"\\sqrt{\1\2}",
    rf"(?<![a-z\\])({FUNCTIONS})": r"\\\1 ",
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


def are_equal(one: str, other: str) -> bool | None:
    """None if that cannot be worked out, or if one may be the other rounded."""
    if (first := quantity(one)) and (second := quantity(other)):
        return _same_quantity(first, second)
    return _same_expression(one, other)


@lru_cache(maxsize=4096)
def quantity(answer: str) -> Quantity | None:
    """None unless `answer` is one number."""
    bare = re.sub(r"[$\u20ac\u00a3]|\\(?=[$%])", "", answer).strip().lower()
    if len(bare) > LONGEST or not (match := _QUANTITY.fullmatch(bare)):
        return None
    value = Fraction(number_of(match))
    if match["below"]:
        size = int(match["mixed"] or 0) + Fraction(int(match["above"]), int(match["below"]))
        value = -size if match["minus"] else size
    scale = _SUFFIXES.get((match["suffix"] or "").strip(), Fraction(1))
    return Quantity(value * Fraction(10) ** int(match["power"] or 0), scale)


def _same_quantity(one: Quantity, other: Quantity) -> bool | None:
    """25% is both 25 and 0.25, since a question may ask for either. 0.5% may or may not be 0.5."""
    a, b = (number.digits * number.scale for number in (one, other))
    is_one_a_share = {one.scale, other.scale} == {1, _SUFFIXES["%"]}
    if is_one_a_share and abs(a - b) > abs(one.digits - other.digits):
        a, b = one.digits, other.digits
        if a == b and 0 < a < 1:
            return None
    if a == b:
        return True
    gap = abs(a - b) / max(abs(a), abs(b))
    if gap < 0.02 and (_is_rounded(a, b) or _is_rounded(b, a)):
        return gap < 1e-6 or None  # as 0.3333333 is 1/3, and 0.33 may be
    return False


def _is_rounded(short: Fraction, long: Fraction) -> bool:
    return short.denominator > 1 and any(round(long, places) == short for places in range(1, 20))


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
        read = partial(parse, extraction_config=[config], fallback_mode="no_fallback")
        first, second = (
            read(f"${_latex(text)}$", parsing_timeout=seconds) for text in (one, other)
        )
        if not (first and second):
            return None
        equal = partial(
            verify, allow_set_relation_comp=True, raise_on_error=True, timeout_seconds=seconds
        )
        if equal(first, second) or equal(second, first):
            return True
    except (Exception, TimeoutException):  # sympy raises whatever it meets
        return None
    may_be_rounded = any(re.fullmatch(r"-?\d*\.\d+", text) for text in (one, other))
    return None if may_be_rounded else False


def _latex(text: str) -> str:
    if number := quantity(text):
        return r"\frac{{{}}}{{{}}}".format(*(number.digits * number.scale).as_integer_ratio())
    text = re.sub(f"[{RAISED}]+", lambda power: f"^{{{normalize('NFKC', power[0])}}}", text)
    text = re.sub(
        f"[{VULGAR}]", lambda part: _latex(normalize("NFKC", part[0]).replace("\u2044", "/")), text
    )
    text = re.sub(r"\d*\.\d+", lambda decimal: f"{{{_latex(decimal[0])}}}", text)  # so it is exact
    for plain, latex in _AS_LATEX.items():
        text = re.sub(plain, latex, text)
    return text
