"""`interp data`: how a file was read, as CSV that is either exact or safe in a spreadsheet."""

import csv
import io
import sys
from collections.abc import Mapping, Sequence

from interp.config.commands import DataConfig
from interp.data.cells import looks_like_formula
from interp.data.question import Question
from interp.data.sources import read_sources
from interp.data.statement import Statement
from interp.data.table import as_text
from interp.progress import notice


def run(config: DataConfig) -> list[Statement]:
    statements = read_sources([config.file], config, config.seed)
    rows = [
        as_read(row) | ({"split": row.split} if config.split_column else {}) for row in statements
    ]
    print_csv(rows, spreadsheet=config.spreadsheet)
    if not config.spreadsheet and any(looks_like_formula(c) for row in rows for c in row.values()):
        notice("A spreadsheet would run some of this text as formulas. For one, add --spreadsheet.")
    return statements


def as_read(row: Statement) -> dict[str, object]:
    own: dict[str, object] = {"statement": row.text, "label": row.label}
    if isinstance(row, Question):
        lists = {"aliases": row.aliases, "choices": row.choices}
        own = {"question": row.text, "answer": row.answer}
        own |= {name: as_text(list(texts)) if texts else "" for name, texts in lists.items()}
    return own | {"format": row.format, "group": row.group}


def print_csv(rows: Sequence[Mapping[str, object]], *, spreadsheet: bool) -> None:
    """For a spreadsheet, text that would be run as a formula gets a leading apostrophe."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a locale's may not hold every statement
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(_cell(value, spreadsheet) for value in row.values())


def _cell(value: object, spreadsheet: bool) -> object:
    if isinstance(value, bool):
        return int(value)
    return f"'{value}" if spreadsheet and looks_like_formula(value) else value
