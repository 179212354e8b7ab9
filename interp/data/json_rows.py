"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from interp.data.table import Row, Schema, Table, as_text, from_rows, quoted
from interp.errors import InputError


def _as_written(text: str) -> str | int | float:
    """A number, unless that would change its spelling: a statement such as 1.50 stays text."""
    number = int(text) if text.lstrip("-").isdigit() and len(text) < 100 else float(text)
    return number if str(number) == text else text


DECODER = json.JSONDecoder(parse_float=_as_written, parse_int=_as_written, parse_constant=str)
BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")


def read_json(name: str, text: str, schema: Schema) -> Table:
    values = []
    for value in _values(name, text):
        values.append(value)
        schema.check_rows(name, len(values))
    if len(values) == 1:
        values = list(enumerate(_records(name, values[0][1], schema), 1))
        schema.check_rows(name, len(values))
    try:
        return from_rows(name, _rows(name, values, schema), schema)
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name}: {quoted(error.object)} holds half of a surrogate pair. Mend that escape."
        ) from None


def _values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line that it starts on."""
    line, counted, position = 1, 0, 0
    while (gap := BETWEEN_VALUES.match(text, position)) and gap.end() < len(text):
        line += text.count("\n", counted, gap.end())
        counted = gap.end()
        try:
            value, position = DECODER.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            near = quoted(text[max(counted, error.pos - 30) : error.pos + 30])
            raise InputError(
                f"{name}, line {error.lineno}: not valid JSON near {near} ({error.msg}). "
                "Mend it, or export the file again."
            ) from None
        except RecursionError:
            raise InputError(f"{name}, line {line}: nested too deeply. Give flat rows.") from None
        yield line, value


def _records(name: str, document: Any, schema: Schema) -> list[Any]:
    """The rows of a document: a list, a list under a key, or one of pandas' orientations."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    parts = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    if schema.matches(document):
        if all(isinstance(part, list) for part in parts):
            if len({len(part) for part in parts}) > 1:
                raise InputError(f"{name} has columns of different lengths. Fill in the shorter.")
            return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
        if all(isinstance(part, dict) for part in parts):
            index = dict.fromkeys(chain.from_iterable(parts))
            return [{key: part.get(row) for key, part in document.items()} for row in index]
        return [document]
    lists = [key for key, part in document.items() if _holds_records(part, schema)]
    if len(lists) > 1:
        raise InputError(f"{name} has rows under {' and '.join(map(repr, lists))}. Join them.")
    if lists:
        return list(document[lists[0]])
    return parts if _holds_records(parts, schema) else [document]


def _holds_records(part: Any, schema: Schema) -> bool:
    first = part[0] if isinstance(part, list) and part else None
    return isinstance(first, dict) and schema.matches(first) > 0


def _rows(name: str, values: list[tuple[int, Any]], schema: Schema) -> Iterator[Row]:
    if all(isinstance(value, list) for _, value in values):
        yield from ((number, [as_text(cell) for cell in value]) for number, value in values)
        return
    if schema.lines_as and all(isinstance(value, str) for _, value in values):
        values = [(number, {schema.lines_as: value}) for number, value in values]
    for number, value in values:
        if not isinstance(value, dict):
            raise InputError(
                f"{name}, row {number}: {quoted(json.dumps(value))} is not an object. "
                "Give each row as an object with a key for each column."
            )
    header = list(dict.fromkeys(key for _, value in values for key in value))
    yield 0, header
    yield from ((number, [as_text(value.get(key)) for key in header]) for number, value in values)
