"""The columns that statements, questions and transcripts share: text, label, format and group."""

import re
import unicodedata
from collections import Counter
from typing import Literal

from interp.config.run import Columns
from interp.data.cells import label_key, neither_label, parse_label
from interp.data.table import Table, quoted
from interp.errors import InputError
from interp.progress import notice

MAX_CHARACTERS = 50_000

LABEL_NAMES = ("label", "correct", "true", "truth", "is_true", "is_correct", "labels")

Side = Literal["train", "test"]
SIDES: dict[str, Side] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "val", "valid", "validation", "dev"), "test"),
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), "test"),
}


def names_for(given: str | None, usual: tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if given else usual


def usual_column(table: Table, names: tuple[str, ...], role: str) -> int:
    column = table.require(*names, mend=_mend(role))
    if len({table.find(name) for name in names} - {None}) > 1:
        notice(
            f"{table.name}: several columns could hold the {role}, and {table.header[column]!r} "
            f"was read. --{role}-column chooses another."
        )
    return column


def optional_column(
    table: Table, given: str | None, usual: tuple[str, ...], role: str
) -> int | None:
    return table.require(given, mend=_mend(role)) if given else table.find(*usual)


def _mend(role: str) -> str:
    return f"Name the {role}'s with --{role}-column, or add a header if there is none."


def read_texts(table: Table, column: int) -> list[str]:
    texts = [tidy(cell) for cell in table.text(column)]
    for index, text in enumerate(texts):
        if not text:
            table.faults.setdefault(index, f"the column {table.header[column]!r} is empty.")
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"{table.place(index)}: {quoted(text)} has {len(text):,} characters, over the "
                f"limit of {MAX_CHARACTERS:,}. Shorten it, or remove the row."
            )
    return texts


def tidy(cell: str) -> str:
    """Undo what saving can add: padding, Windows line ends and decomposed accents."""
    text = cell.strip().strip("\ufeff\u200b").strip().replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def labels_of(table: Table, columns: Columns, required: bool) -> list[bool | None]:
    """A label that is not understood is a bad row only where the user has said which two are."""
    names = names_for(columns.label_column, LABEL_NAMES)
    if not (required or columns.label_column or table.find(*names) is not None):
        return [None] * len(table)
    column = usual_column(table, names, "label")
    cells = table.text(column)
    own = dict(zip(map(_as_label, columns.label_words or ()), (True, False), strict=False))
    labels = {cell: own.get(_as_label(cell)) for cell in set(cells)}
    if set(labels.values()) == {None}:  # the words may be meant for another of the files
        labels = {cell: parse_label(cell) for cell in labels}
    for index, cell in enumerate(cells):
        if labels[cell] is None and (required or cell.strip()):
            cause = neither_label(table, column, cell, columns.label_words)
            if cell.strip() and not own:
                raise InputError(
                    f"{table.place(index)}: {cause} Or give the words for true and for false, "
                    "as in --label-words SUPPORTS REFUTES."
                )
            table.faults.setdefault(index, cause)
    return [labels[cell] for cell in cells]


def _as_label(cell: object) -> str:
    return re.sub(r"(?<=\d)[.,]0*$", "", label_key(cell))


def read_names(table: Table, given: str | None, role: str) -> list[str]:
    column = optional_column(table, given, (role,), role)
    names = [tidy(cell) for cell in table.text(column)]
    if column is not None and "" in names:
        notice(
            f"{table.place(names.index(''))}: the {role} is empty, in {names.count('')} of "
            f"{len(names)} rows in all. Those take the default."
        )
    return names


def sides_of(table: Table, given: str | None) -> list[Side | None]:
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
