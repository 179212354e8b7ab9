"""Named columns, whatever kind of file they came from."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import Any

import numpy as np
from jaxtyping import Int

from interp.errors import InputError
from interp.progress import notice

Row = tuple[int, list[str]]
"""A row's number, as a spreadsheet would show it, and its cells."""

HEADER_WITHIN = 100
"""How many rows may stand above the header."""
CHUNK_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What a reader expects of a file."""

    required: tuple[tuple[str, ...], ...]
    """For each column that marks the header, the names that it may have."""
    max_bytes: int = 500_000_000
    max_rows: int = 500_000
    lines_as: str | None = None
    """If set, a .txt file with no header is read as this column, with one cell a line."""
    as_shown: bool = True
    """Whether a workbook's numbers are read as the sheet shows them, or else unrounded."""

    def matches(self, cells: Iterable[str]) -> int:
        keys = {name_key(cell) for cell in cells}
        return sum(any(name_key(name) in keys for name in names) for names in self.required)

    def check_bytes(self, name: str, count: int) -> None:
        if count > self.max_bytes:
            raise InputError(
                f"{name} holds more than the limit of {self.max_bytes // 10**6:,} MB. "
                "Keep fewer rows or columns."
            )

    def check_rows(self, name: str, count: int) -> None:
        if count > self.max_rows:
            raise InputError(
                f"{name} has more than the limit of {self.max_rows:,} rows. Keep fewer."
            )


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    header: list[str]
    columns: list[np.ndarray]
    """Text, unless the source stores numbers as numbers."""
    row_numbers: Int[np.ndarray, "row"]
    separator: str = ""
    faults: dict[int, str] = field(default_factory=dict)
    """By a row's index, why it cannot be used. Readers add to it, and go on to the next row."""

    def __post_init__(self) -> None:
        if not len(self):
            raise no_rows(self.name)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that any has."""
        for name in names:
            found = [i for i, cell in enumerate(self.header) if name_key(cell) == name_key(name)]
            if len(found) > 1:
                found = [i for i in found if self.header[i] == name] or found
            if len(found) > 1:
                raise InputError(f"{self.name} has {len(found)} columns named {name!r}. Keep one.")
            if found:
                return found[0]
        return None

    def require(self, *names: str, mend: str) -> int:
        found = self.find(*names)
        if found is None:
            present = ", ".join(quoted(cell) for cell in self.header[:20])
            raise InputError(
                f"{self.name} has no column named {' or '.join(map(repr, names))}. "
                f"Its columns are {present}. {mend}"
            )
        return found

    def text(self, column: int | None) -> list[str]:
        """The cells as text. Those of a column that is not there are empty."""
        if column is None:
            return [""] * len(self)
        values = self.columns[column]
        cells = values.tolist()
        if values.dtype.kind == "T":
            return list(cells)
        return [as_text(int(c) if isinstance(c, float) and c.is_integer() else c) for c in cells]

    def place(self, index: int) -> str:
        return f"{self.name}, row {self.row_numbers[index]}"

    @contextmanager
    def reading(self, index: int) -> Iterator[None]:
        """An `InputError` within becomes the fault of this row, unless it already has one."""
        try:
            yield
        except InputError as error:
            self.faults.setdefault(index, str(error))


def from_rows(name: str, rows: Iterator[Row], schema: Schema) -> Table:
    """The table below the header, without empty rows."""
    filled = (row for row in rows if any(map(str.strip, row[1])))
    top = list(islice(filled, HEADER_WITHIN + 1))
    if not top:
        raise no_rows(name)
    start = max(range(len(top)), key=lambda index: schema.matches(top[index][1]))
    number, header = top[start]
    if start and schema.matches(header):
        notice(f"{name}: the header is in row {number}, so the text above it was skipped.")
    body = _fitted(name, header, chain(top[start + 1 :], filled))
    chunks, numbers = [], []
    while chunk := list(islice(body, CHUNK_ROWS)):
        numbers += [number for number, _ in chunk]
        schema.check_rows(name, len(numbers))
        chunks.append(np.array([cells for _, cells in chunk], dtype="T"))
    columns = list(np.concatenate(chunks).T) if chunks else []
    return Table(name, [cell.strip() for cell in header], columns, np.array(numbers, dtype=int))


def _fitted(name: str, header: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """Rows as wide as the header."""
    width = len(header)
    for number, cells in rows:
        if width > 1 and cells[0].lstrip("\ufeff") == header[0] and cells[1:] == header[1:]:
            notice(f"{name}, row {number}: the header again, which was skipped.")
        elif len(cells) == width:
            yield number, cells
        elif extra := [cell for cell in cells[width:] if cell.strip()]:
            raise InputError(
                f"{name}, row {number}: {quoted(extra[0])} lies beyond the header's {width} "
                "columns. Name its column, or put quotes around text that holds the separator."
            )
        else:
            yield number, cells[:width] + [""] * (width - len(cells))


def name_key(name: str) -> str:
    """Column names match whatever their case, spacing and punctuation."""
    folded = unicodedata.normalize("NFKC", name[:200]).casefold()
    return re.sub(r"[\W_]", "", folded) or folded.strip()


def as_text(value: object) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(value, ensure_ascii=False, default=_as_json)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _as_json(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def note_lookalikes(names: Iterable[str], plural: str) -> None:
    """Names that differ only in case, or as 1 and 1.0, are kept apart, which may not be meant."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(names):
        spellings[re.sub(r"^([-+]?\d+)[.,]0*$", r"\1", name.casefold())].append(name)
    if alike := [same for same in spellings.values() if len(same) > 1]:
        more = f", as do {len(alike) - 1} more sets of names" if len(alike) > 1 else ""
        notice(
            f"The {plural} {' and '.join(map(quoted, alike[0]))} differ only in how they are "
            f"written{more}. They were kept apart: spell them alike if they are one."
        )


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 80 else cell[:77] + "...")


def no_rows(name: str) -> InputError:
    return InputError(f"{name} has no rows of data. Give a header and, below it, a row an item.")
