"""The user's own statements."""

import os
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Literal

from interp.config.run import Columns
from interp.data.cells import read_labels
from interp.data.files import read_table
from interp.data.repeats import reconcile
from interp.data.statement import Statement
from interp.data.table import Schema, Table, quoted
from interp.errors import InputError
from interp.progress import notice

MAX_BYTES = 500_000_000
MAX_ROWS = 500_000
MAX_CHARACTERS = 50_000

STATEMENT_NAMES = ("statement", "text", "claim", "sentence", "statements")
LABEL_NAMES = ("label", "correct", "true", "truth", "is_true", "is_correct", "labels")

Side = Literal["train", "test"]
SIDES: dict[str, Side] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "val", "valid", "validation", "dev"), "test"),
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), "test"),
}


def read_statements(
    source: object,
    *,
    statement_column: str | None = None,
    label_column: str | None = None,
    format_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    require_labels: bool = True,
) -> list[Statement]:
    """Read statements. Every row is kept, in order; repeats are reported and share a group.

    Args:
        source: A DataFrame, or the path of a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file.
        statement_column: Holds the text. A column left out is found by its usual names.
        label_column: Says whether each is true.
        format_column: Names each one's format. Default: `format`, or else the file's name.
        group_column: Names groups that no split may divide.
        split_column: Marks rows as train or test.
        require_labels: If false, rows may lack a label.
    """
    columns = Columns(
        statement_column=statement_column,
        label_column=label_column,
        format_column=format_column,
        group_column=group_column,
        split_column=split_column,
    )
    statements, table = read_rows(source, columns, require_labels)
    return reconcile(statements, table.place)


def read_rows(
    source: object, columns: Columns, require_labels: bool = True
) -> tuple[list[Statement], Table]:
    """A statement for each row, with repeats not yet looked for, and the table of those rows."""
    text_names = (columns.statement_column,) if columns.statement_column else STATEMENT_NAMES
    label_names = (columns.label_column,) if columns.label_column else LABEL_NAMES
    schema = Schema(
        required=(text_names, label_names),
        max_bytes=MAX_BYTES,
        max_rows=MAX_ROWS,
        lines_as=None if require_labels else text_names[0],
    )
    table = read_table(source, schema)
    texts = _texts(table, _usual_column(table, text_names, "statement"))
    labels: list[bool | None] = [None] * len(table)
    if require_labels or columns.label_column or table.find(*label_names) is not None:
        column = _usual_column(table, label_names, "label")
        labels = read_labels(table, column, allow_empty=not require_labels)
    default_format = Path(source).stem if isinstance(source, str | os.PathLike) else "custom"
    formats = _names(table, columns.format_column, "format")
    groups = _names(table, columns.group_column, "group")
    rows = zip(texts, labels, formats, groups, _sides(table, columns.split_column), strict=True)
    return [
        Statement(text, label, format_name or default_format, group, side)
        for text, label, format_name, group, side in rows
    ], table


def _usual_column(table: Table, names: tuple[str, ...], role: str) -> int:
    column = table.require(*names, mend=_mend(role))
    if len({table.find(name) for name in names} - {None}) > 1:
        notice(
            f"{table.name}: several columns could hold the {role}, and {table.header[column]!r} "
            f"was read. --{role}-column chooses another."
        )
    return column


def _mend(role: str) -> str:
    return f"Name the {role}'s with --{role}-column, or add a header if there is none."


def _texts(table: Table, column: int) -> list[str]:
    texts = [_tidy(cell) for cell in table.text(column)]
    for index, text in enumerate(texts):
        if not text:
            raise InputError(
                f"{table.place(index)}: the column {table.header[column]!r} is empty. "
                "Give the statement, or remove the row."
            )
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"{table.place(index)}: {quoted(text)} has {len(text):,} characters, over the "
                f"limit of {MAX_CHARACTERS:,}. Shorten it, or remove the row."
            )
    return texts


def _tidy(cell: str) -> str:
    """Undo what saving can add: padding, Windows line ends and decomposed accents."""
    text = cell.strip().strip("\ufeff\u200b").strip().replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def _names(table: Table, given: str | None, role: str) -> list[str]:
    column = table.require(given, mend=_mend(role)) if given else table.find(role)
    if column is None:
        return [""] * len(table)
    names = [_tidy(cell) for cell in table.text(column)]
    if "" in names:
        notice(
            f"{table.place(names.index(''))}: the {role} is empty, in {names.count('')} of "
            f"{len(names)} rows in all. Those take the default."
        )
    return names


def _sides(table: Table, given: str | None) -> list[Side | None]:
    if not given:
        if table.find("split") is not None:
            notice(f"{table.name}: the column 'split' is used only with --split-column split.")
        return [None] * len(table)
    cells = table.text(table.require(given, mend=_mend("split")))
    counts = Counter(cells)
    sides = {cell: _side(cell) for cell in counts}
    neither = [cell for cell, side in sides.items() if side is None]
    if len(neither) == len(sides):
        raise InputError(
            f"{table.place(0)}: the column {given!r} holds {quoted(cells[0])}, and no row says "
            "train or test. Use those words, or leave out --split-column."
        )
    if neither:
        notice(
            f"{table.name}: {sum(counts[cell] for cell in neither)} rows are marked neither train "
            f"nor test ({', '.join(map(quoted, neither[:5]))}), and are split by group as usual."
        )
    return [sides[cell] for cell in cells]


def _side(cell: str) -> Side | None:
    """The side that a value such as `arith_train` names, if it names just one."""
    sides = {SIDES[word] for word in re.findall(r"[a-z]+", cell.casefold()) if word in SIDES}
    return sides.pop() if len(sides) == 1 else None
