"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from itertools import chain, islice

from interp.data.table import HEADER_WITHIN, Row, Schema, Table, from_rows, no_rows, quoted
from interp.errors import InputError
from interp.progress import notice

# The tab wins a tie, so that commas are text in a file of one column.
SEPARATORS = "\t,;|"
MMLU = ["question", "A", "B", "C", "D", "answer"]


def read_delimited(name: str, text: str, schema: Schema) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), schema.max_bytes))
    top = list(islice(filter(str.strip, _lines(text)), HEADER_WITHIN + 1))
    if not top:
        raise no_rows(name)
    if _is_mmlu(text):
        notice(f"{name} has no header, and was read as MMLU's columns: {', '.join(MMLU)}.")
        return from_rows(name, chain([(0, MMLU)], _rows(name, text, ",", False)), schema)

    def fit(choice: tuple[str, str]) -> tuple[int, int]:
        cells = choice[0].split(choice[1], maxsplit=10_000)
        matches = schema.matches(cells)
        return matches, len(cells) if matches or choice[0] is top[0] else 0

    header, separator = max(((line, sep) for line in top for sep in SEPARATORS), key=fit)
    headless = not fit((header, separator))[0]
    if headless and schema.lines_as and name.lower().endswith(".txt") and "\t" not in text:
        notice(f"{name} has no header, so each line was read as a {schema.lines_as}.")
        lines = [(number, [line]) for number, line in enumerate(_lines(text), 1)]
        return from_rows(name, iter([(0, [schema.lines_as]), *lines]), schema)
    # Spaces are kept unless the header has them too: a token's leading space is part of it.
    padded = f"{separator} " in header
    table = from_rows(name, _rows(name, text, separator, padded), schema)
    return replace(table, separator=separator)


def _is_mmlu(text: str) -> bool:
    rows = islice(filter(None, csv.reader(_lines(text))), HEADER_WITHIN)
    return all(len(row) == len(MMLU) and row[-1] in MMLU[1:-1] for row in rows)


def _lines(text: str) -> Iterator[str]:
    """Unlike `str.splitlines`, this breaks only where a CSV file does."""
    return TextIOWrapper(BytesIO(text.encode()), "utf-8", newline="")


def _rows(name: str, text: str, separator: str, padded: bool) -> Iterator[Row]:
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in _lines(text):
            taken.append(line)
            yield line

    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=padded, strict=True)
    number, swallowing = 0, []
    while True:
        number += 1
        taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            break
        except csv.Error:
            if len(taken) > 1 or taken[0].replace('\\"', "").count('"') % 2:
                raise InputError(
                    f"{name}, row {number}: a quote is never closed in {quoted(taken[0].strip())}. "
                    "Put quotes around the whole cell and double those inside it."
                ) from None
            cells = _loosely_quoted(taken[0].rstrip("\r\n"), separator)
        if sum(line.count(separator) >= len(cells) - 1 for line in taken if line.strip()) > 1:
            swallowing.append(f"row {number}, which starts {quoted(taken[0].strip())}")
        yield number, cells
    if swallowing:
        notice(
            f"{name}: a quote joins lines that look like rows of their own into one cell, in "
            f"{len(swallowing)} of {number - 1} rows, such as {swallowing[0]}. If that quote is "
            "just text, put quotes around its cell and double those inside it."
        )


def _loosely_quoted(line: str, separator: str) -> list[str]:
    """A line with spaces after a closing quote, escaped quotes, or quotes that are just text."""
    tidy = re.sub(f'" +(?={re.escape(separator)}|$)', '"', line).replace('\\"', '""')
    with suppress(csv.Error):
        return next(csv.reader([tidy], delimiter=separator, skipinitialspace=True, strict=True))
    return line.split(separator)
