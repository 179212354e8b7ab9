"""Opening a table: the one way in for every file that users give."""

import os
import re
from io import BytesIO
from pathlib import Path

import chardet

from interp.data.delimited import read_delimited
from interp.data.json_rows import read_json
from interp.data.table import Schema, Table, quoted
from interp.errors import InputError
from interp.progress import notice

PIECE_BYTES = 2**20
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
UNREAD_KINDS = {
    b"\xd0\xcf\x11\xe0": "is an old or password-protected Excel file. Save it as plain xlsx or CSV",
    b"\x1f\x8b": "is compressed with gzip. Unpack it first",
    b"%PDF": "is a PDF. Export the table as CSV",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the file with `git lfs pull`",
}


def read_table(source: object, schema: Schema) -> Table:
    """Read a DataFrame, or a file, whose kind is told from its content before its name.

    pandas and openpyxl are slow to import, so only the sources that need them do.
    """
    if not isinstance(source, str | os.PathLike):
        from interp.data.frames import read_frame

        return read_frame("The DataFrame", source, schema)
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises on Excel's "~$" files)
    name, data = str(path), _read_bytes(path, schema)
    for start, problem in UNREAD_KINDS.items():
        if data.startswith(start):
            raise InputError(f"{name} {problem}.")
    if data.startswith((b"PAR1", b"PK\x03\x04")):
        return _read_binary(name, data, schema)
    text = _decode(name, data)
    if path.suffix.lower() in JSON_SUFFIXES or JSON_START.match(text):
        return read_json(name, text, schema)
    return read_delimited(name, text, schema)


def _read_bytes(path: Path, schema: Schema) -> bytes:
    try:
        with path.open("rb") as file:
            schema.check_bytes(str(path), os.fstat(file.fileno()).st_size)
            data = BytesIO()
            # In pieces: a pipe has no size, and one read would reserve the whole limit.
            while piece := file.read(PIECE_BYTES):
                data.write(piece)
                schema.check_bytes(str(path), data.tell())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a file's path.") from None
    return data.getvalue()


def _decode(name: str, data: bytes) -> str:
    # HZ and UTF-7 are spelled in ASCII, so plain text such as ~{x~} would pass for them.
    found = chardet.detect(data, max_bytes=len(data) + 1, exclude_encodings=["hz", "utf-7"])
    encoding = found["encoding"] or ""
    try:
        text = data.decode(encoding)
    except (LookupError, UnicodeDecodeError):
        raise InputError(f"{name} is not text, Parquet or xlsx. Save it as CSV in UTF-8.") from None
    if not encoding.lower().startswith(("utf", "ascii")):
        line = next((line for line in text.splitlines() if not line.isascii()), text)
        notice(
            f"{name} is not Unicode and was read as {encoding}, as in {quoted(line)}. "
            "If that looks wrong, save it as UTF-8."
        )
    return text


def _read_binary(name: str, data: bytes, schema: Schema) -> Table:
    if data.startswith(b"PAR1"):
        from interp.data.frames import read_parquet

        kind, read = "Parquet", read_parquet
    else:
        from interp.data.workbook import read_workbook

        kind, read = "xlsx", read_workbook
    try:
        return read(name, data, schema)
    except InputError:
        raise
    except Exception as error:  # both libraries raise many kinds for a damaged file
        raise InputError(
            f"{name} is damaged or is not {kind} ({error}). Save it again, as {kind} or CSV."
        ) from error
