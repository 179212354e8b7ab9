"""Labels, numbers and lists, as people and spreadsheets write them."""

# ruff: noqa: RUF001

import re
import unicodedata
from ast import literal_eval
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from interp.data.json_rows import DECODER
from interp.data.table import Table, quoted
from interp.errors import InputError

SPELLINGS = """
    true/false t/f yes/no y/n correct/incorrect right/wrong ✓/✗ ✔/✘ ☑/☐ ✅/❌ =true()/=false()
    wahr/falsch ja/nein richtig/falsch vrai/faux oui/non verdadero/falso sí/no si/no v/f
    verdadeiro/falso sim/não vero/falso sì/no waar/onwaar ja/nee sant/falskt sand/falsk sann/usann
    ja/nej ja/nei tosi/epätosi prawda/fałsz tak/nie pravda/nepravda ano/ne igaz/hamis adevărat/fals
    doğru/yanliş doğru/yanlış evet/hayır истина/ложь да/нет істина/хибність так/ні αληθές/ψευδές
    αληθες/ψευδες αληθης/ψευδης benar/salah đúng/sai 真/假 真/偽 是/否 对/错 はい/いいえ 참/거짓
    صحيح/خطأ صواب/خطأ אמת/שקר सही/गलत จริง/เท็จ
"""
NUMBER = {
    mark: re.compile(
        rf"(?=[+-]?[{mark}]?\d)([+-]?)(\d*|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
        rf"(?:[{mark}](\d*))?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, thousands in ((".", ","), (",", "."))
}
LARGEST_WHOLE = 10**9
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ARRAY = re.compile(rf"\[(?:(?:{_QUOTED})\s*)+\]")
"""As NumPy prints one, with no commas. Python would read it as one long string."""


def label_key(cell: object) -> str:
    return unicodedata.normalize("NFKC", str(cell)).casefold().strip().strip("'\ufe0f\u200b")


WORDS = {
    label_key(word): label
    for pair in SPELLINGS.split()
    for word, label in zip(pair.split("/"), (True, False), strict=True)
}


def parse_label(cell: str) -> bool | None:
    key = label_key(cell)
    number = re.fullmatch(r"\+?0*([01])(?:[.,]0*)?(?:e[+-]?0+)?", key)
    return number[1] == "1" if number else WORDS.get(key.removesuffix("."))


def read_labels(table: Table, column: int) -> list[bool | None]:
    cells = table.text(column)
    labels = {cell: parse_label(cell) for cell in dict.fromkeys(cells)}
    for cell, label in labels.items():
        if label is None:
            cause = neither_label(table, column, cell)
            raise InputError(f"{table.place(cells.index(cell))}: {cause}")
    return [labels[cell] for cell in cells]


def neither_label(table: Table, column: int, cell: str, words: Sequence[str] | None = None) -> str:
    found = quoted(cell) if cell.strip() else "nothing"
    wanted = " or ".join(map(str, words)) if words else "1 or 0, or true or false"
    return (
        f"the column {table.header[column]!r} holds {found}, which is neither true nor false. "
        f"Use {wanted}."
    )


def nested(cell: str) -> Any:
    """The list or dictionary that a cell spells, as JSON or Python does. Otherwise the cell."""
    text = cell.strip()
    if not text.startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return DECODER.decode(text)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if _ARRAY.fullmatch(text):
            return [literal_eval(item) for item in re.findall(_QUOTED, text)]
        if isinstance(value := literal_eval(text), list | dict):
            return value
    return cell


def read_numbers(table: Table, column: int) -> Float[np.ndarray, "row"]:
    try:
        numbers = table.columns[column].astype(float)
    except (TypeError, ValueError):
        numbers = _typed_numbers(table, column)
    _refuse(table, column, ~np.isfinite(numbers), "is not a finite number")
    return numbers


def read_whole_numbers(table: Table, column: int) -> Int[np.ndarray, "row"]:
    numbers = read_numbers(table, column)
    unfit = (numbers != np.round(numbers)) | (numbers < 0) | (numbers > LARGEST_WHOLE)
    _refuse(table, column, unfit, f"is not a whole number from 0 to {LARGEST_WHOLE:,}")
    return numbers.astype(int)


def _typed_numbers(table: Table, column: int) -> Float[np.ndarray, "row"]:
    """Read the column with either decimal mark, and take the one that fits more of it."""
    cells = table.text(column)
    point, comma = (np.array([float(spelled_with(m, c) or "nan") for c in cells]) for m in ".,")
    if np.isfinite(point).all() and np.isfinite(comma).all():
        _refuse(table, column, point != comma, "has a mark that may be for decimals or thousands")
    return min(point, comma, key=lambda numbers: np.isnan(numbers).sum())


def spelled_with(mark: str, cell: str) -> str:
    """The number that a cell spells with this decimal mark, as Python does. Empty if none."""
    text = unicodedata.normalize("NFKC", cell).strip().removeprefix("'").replace("\u2212", "-")
    if (match := NUMBER[mark].fullmatch(text)) is None:
        return ""
    sign, whole, fraction, exponent = match.groups("")
    return f"{sign}{re.sub('[^0-9]', '', whole)}.{fraction}".removesuffix(".") + exponent


def _refuse(table: Table, column: int, unfit: np.ndarray, problem: str) -> None:
    if unfit.any():
        index = int(unfit.argmax())
        cell = table.text(column)[index]
        raise InputError(
            f"{table.place(index)}: the column {table.header[column]!r} holds "
            f"{quoted(cell) if cell else 'nothing'}, which {problem}. "
            "Give a plain number, such as 12 or 0.25."
        )


def looks_like_formula(cell: object) -> bool:
    """Whether a spreadsheet would run it. The last four signs are the full-width forms."""
    return isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
