"""The statements that a run's settings ask for."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from interp.config.run import Columns, RunConfig
from interp.data.bad_rows import BadRows
from interp.data.builtin import BUILTIN
from interp.data.reader import open_table, rows_of
from interp.data.repeats import Placed, reconcile
from interp.data.splits import limited
from interp.data.statement import Statement
from interp.errors import InputError
from interp.progress import notice


def gather(config: RunConfig, default: Callable[[int], list[Statement]]) -> list[Statement]:
    """The files and built-in sets of `config.data`, or else `default(config.seed)`, limited."""
    if config.data:
        statements = read_sources(config.data, config, config.seed)
    else:
        statements = default(config.seed)
    if len(labels := {statement.label for statement in statements} - {None}) == 1:
        raise InputError(
            f"Every statement in {', '.join(map(str, config.data))} is labelled "
            f"{str(labels.pop()).lower()}: there is only one class. "
            "Give both true and false statements."
        )
    return statements if config.limit is None else limited(statements, config.limit, config.seed)


def read_sources(
    sources: Iterable[str | Path], columns: Columns, seed: int, require_labels: bool = True
) -> list[Statement]:
    """Files and built-in sets together, so that repeats between them are found too."""
    names = list(dict.fromkeys(map(str, sources)))
    for source in names:
        _require_file(source)
    tables = {one: open_table(one, columns, require_labels) for one in names if one not in BUILTIN}
    group = columns.group_column
    grouped = [one for one in tables if group and tables[one].find(group) is not None]
    every: list[Placed] = []
    bad, source_of_format = BadRows(), dict[str, str]()
    for source in names:
        if source in BUILTIN:
            rows = [Placed(row, f"the built-in set {source}") for row in BUILTIN[source](seed)]
        else:
            table, own = tables.pop(source), columns
            if grouped and source not in grouped:  # the column need be in only one of the files
                notice(
                    f"{table.name} has no column {group!r}, so its rows take the default groups."
                )
                own = replace(columns, group_column=None)
            rows = rows_of(table, Path(source).stem, own, require_labels, bad)
        every += rows
        for name in dict.fromkeys(row.statement.format for row in rows):
            if (other := source_of_format.setdefault(name, source)) != source:
                notice(f"{other} and {source} share the format {name!r}, so they are pooled.")
    return reconcile(every, bad, columns.skip_bad_rows)


def _require_file(source: str) -> None:
    is_a_word = Path(source).name == source and "." not in source
    if is_a_word and source not in BUILTIN and not Path(source).exists():
        raise InputError(
            f"{source!r} is neither a file nor a built-in set. "
            f"Give a path, or one of {', '.join(BUILTIN)}."
        )
