"""Per-token scores from any tool, for the audit."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from interp.data.cells import read_labels, read_numbers, read_whole_numbers
from interp.data.files import read_table
from interp.data.table import Schema, Table, note_lookalikes
from interp.errors import InputError

REQUIRED = ("trial", "position", "score", "pivot", "event")
OF_A_TRIAL = ("pivot", "revealed", "event", "stratum", "group")
LAYOUT = Schema(
    required=tuple(zip(REQUIRED)), max_bytes=2_000_000_000, max_rows=10_000_000, as_shown=False
)
OTHER_SCORE = re.compile(r"(null|baseline)[\W_]+(.+)", re.IGNORECASE)


def read_token_scores(source: object) -> pd.DataFrame:
    """Read a file or DataFrame with a row for each token, sorted by trial and position.

    The columns are trial, position, score, pivot and event (1 or 0), then any of revealed,
    stratum, group, token, null_* and baseline_* that the source has.
    """
    table = read_table(source, LAYOUT)
    mend = f"The audit needs {', '.join(REQUIRED)}, with a row for each token."
    trial, position, score, pivot, event = (table.require(name, mend=mend) for name in REQUIRED)
    frame = pd.DataFrame(
        {
            "trial": _trial_names(table, trial),
            "position": read_whole_numbers(table, position),
            "score": read_numbers(table, score),
            "pivot": read_whole_numbers(table, pivot),
            "event": np.array(read_labels(table, event), dtype=int),
            **_optional_columns(table),
        }
    )
    if (revealed := table.find("revealed")) is not None:
        frame["revealed"] = _revealed(table, revealed, pivot)
    _refuse_repeated_positions(table, frame)
    _refuse_changes_within_a_trial(table, frame)
    _refuse_pivots_past_the_end(table, frame)
    return frame.sort_values(["trial", "position"], ignore_index=True)


def _optional_columns(table: Table) -> dict[str, list[str] | np.ndarray]:
    columns: dict[str, list[str] | np.ndarray] = {}
    for name in ("stratum", "group", "token"):
        if (column := table.find(name)) is not None:
            columns[name] = table.text(column) if name == "token" else _names(table, column)
            if name != "token":
                note_lookalikes(columns[name], f"{name} names")
    for column, name in enumerate(table.header):
        if match := OTHER_SCORE.fullmatch(name):
            if (key := f"{match[1]}_{match[2]}".lower()) in columns:
                raise InputError(f"{table.name} has two columns named {name!r}. Keep one.")
            columns[key] = read_numbers(table, column)
    return columns


def _revealed(table: Table, column: int, pivot: int) -> np.ndarray:
    """An empty cell means the pivot."""
    cells = [own.strip() or at for own, at in zip(*map(table.text, (column, pivot)), strict=True)]
    columns = [*table.columns[:column], np.array(cells, dtype=object), *table.columns[column + 1 :]]
    return read_whole_numbers(replace(table, columns=columns), column)


def _names(table: Table, column: int) -> list[str]:
    names = [cell.strip() for cell in table.text(column)]
    if "" in names:
        raise InputError(
            f"{table.place(names.index(''))}: the column {table.header[column]!r} is empty. "
            "Fill it in on every row."
        )
    return names


def _trial_names(table: Table, column: int) -> list[str] | list[int]:
    """Numbered trials sort as numbers, but 007 and 7 stay two trials."""
    names = _names(table, column)
    if all(re.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0)?", name) for name in set(names)):
        return [int(name.removesuffix(".0")) for name in names]
    return names


def _refuse_repeated_positions(table: Table, frame: pd.DataFrame) -> None:
    for index in frame.index[frame.duplicated(["trial", "position"])][:1]:
        raise InputError(
            f"{_place(table, frame, index)} repeats position {frame['position'][index]}. "
            "Give each token one row, and each trial a name of its own."
        )


def _refuse_changes_within_a_trial(table: Table, frame: pd.DataFrame) -> None:
    for name in frame.columns.intersection(OF_A_TRIAL):
        first = frame.groupby("trial")[name].transform("first")
        for index in frame.index[frame[name] != first][:1]:
            raise InputError(
                f"{_place(table, frame, index)} changes its {name} from {first[index]} to "
                f"{frame[name][index]}. Give it the same {name} on every row."
            )


def _refuse_pivots_past_the_end(table: Table, frame: pd.DataFrame) -> None:
    last = frame.groupby("trial")["position"].transform("max")
    for index in frame.index[frame["pivot"] > last + 1][:1]:
        raise InputError(
            f"{_place(table, frame, index)} has its pivot at {frame['pivot'][index]}, but ends at "
            f"position {last[index]}. A pivot may be at most one past the last position."
        )


def _place(table: Table, frame: pd.DataFrame, index: int) -> str:
    return f"{table.place(index)}: trial {frame['trial'][index]}"
