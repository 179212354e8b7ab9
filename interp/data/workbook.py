"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction
from io import BytesIO
from itertools import islice
from typing import Any
from zipfile import ZipFile

import openpyxl

from interp.data.table import HEADER_WITHIN, Row, Schema, Table, as_text, from_rows
from interp.progress import notice


def read_workbook(name: str, data: bytes, schema: Schema) -> Table:
    with ZipFile(BytesIO(data)) as archive:
        schema.check_bytes(name, sum(part.file_size for part in archive.infolist()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        typed, computed = (
            openpyxl.load_workbook(BytesIO(data), read_only=True, data_only=data_only)
            for data_only in (False, True)
        )
        title = _choose_sheet(name, typed.worksheets, schema)
        return from_rows(name, _rows(typed[title], computed[title], schema.as_shown), schema)


def _choose_sheet(name: str, sheets: list[Any], schema: Schema) -> str:
    """The first sheet with the best header, visible ones before hidden."""
    matches = {}
    for sheet in sorted(sheets, key=lambda sheet: sheet.sheet_state != "visible"):
        top = islice(_cells(sheet), HEADER_WITHIN + 1)
        matches[str(sheet.title)] = max((schema.matches(map(_stored, r)) for r in top), default=0)
    best = max(matches, key=matches.__getitem__)
    if others := [title for title in matches if title != best and matches[title]]:
        notice(f"{name}: only the sheet {best!r} was read, not {', '.join(map(repr, others))}.")
    return best


def _rows(typed: Any, computed: Any, as_shown: bool) -> Iterator[Row]:
    """A formula gives its stored result, or else its text: `=1+1 is 2` may be a statement."""
    results = enumerate(_cells(computed), 1)  # advanced only for formulas, as parsing is slow
    for number, cells in enumerate(_cells(typed), 1):
        if any(cell.data_type == "f" for cell in cells):
            stored = next(row for at, row in results if at == number)
            cells = [c if s.value is None else s for c, s in zip(cells, stored, strict=True)]
        yield number, list(map(_shown if as_shown else _stored, cells))


def _cells(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some writers state them wrongly, which would drop rows
    return sheet.iter_rows()


def _stored(cell: Any) -> str:
    return as_text(cell.value)


def _shown(cell: Any) -> str:
    """A cell under its number format, less any currency, unit and marks for thousands."""
    value = cell.value
    code = re.sub(r'"[^"]*"|\[.*?\]|[\\_*].', "", cell.number_format or "").split(";")[0].lower()
    if isinstance(value, datetime) and "h" not in code and not ("y" in code and "d" in code):
        parts = {"d": str(value.day), "m": f"{value:%B}", "y": str(value.year)}
        return " ".join(part for letter, part in parts.items() if letter in code)
    if type(value) not in (int, float):
        return _stored(cell)
    if below := re.search(r"/([?\d]+)", code):
        return str(Fraction(value).limit_denominator(10 ** len(below[1]) - 1))
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # as Excel keeps it
    percent = "%" * ("%" in code)
    if "e" in code or not (digits := re.search(r"(?=[0#])[#,]*(0*)\.?([0#]*)", code)):
        return f"{number:f}"
    with localcontext(rounding=ROUND_HALF_UP):
        shown = f"{number.scaleb(2 * len(percent)):.{len(digits[2])}f}"
    return shown.zfill(len(digits[1])) + percent
