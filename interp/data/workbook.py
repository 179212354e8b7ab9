"""Excel workbooks."""

import warnings
from collections.abc import Iterator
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
        return from_rows(name, _rows(typed[title], computed[title]), schema)


def _choose_sheet(name: str, sheets: list[Any], schema: Schema) -> str:
    """The first sheet with the best header, visible ones before hidden."""
    matches = {}
    for sheet in sorted(sheets, key=lambda sheet: sheet.sheet_state != "visible"):
        top = islice(_values(sheet), HEADER_WITHIN + 1)
        matches[str(sheet.title)] = max((schema.matches(map(as_text, r)) for r in top), default=0)
    best = max(matches, key=matches.__getitem__)
    if others := [title for title in matches if title != best and matches[title]]:
        notice(f"{name}: only the sheet {best!r} was read, not {', '.join(map(repr, others))}.")
    return best


def _rows(typed: Any, computed: Any) -> Iterator[Row]:
    """A formula gives its stored result, or else its text: `=1+1 is 2` may be a statement."""
    results = enumerate(_values(computed), 1)  # advanced only for formulas, as parsing is slow
    for number, values in enumerate(_values(typed), 1):
        cells = [as_text(value) for value in values]
        if any(cell.startswith("=") for cell in cells):
            stored = next(row for at, row in results if at == number)
            cells = [c if s is None else as_text(s) for c, s in zip(cells, stored, strict=True)]
        yield number, cells


def _values(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some writers state them wrongly, which would drop rows
    return sheet.iter_rows(values_only=True)
