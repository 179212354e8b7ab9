"""Statements that occur more than once must agree, and must not leak across a split."""

from collections.abc import Callable
from dataclasses import replace

from interp.data.statement import Statement
from interp.data.table import note_lookalikes, quoted
from interp.errors import InputError
from interp.progress import notice


def reconcile(statements: list[Statement], place: Callable[[int], str]) -> list[Statement]:
    """Keep every row, with the groups of repeats joined. `place` says where a row came from."""
    _refuse_both_labels(statements, place)
    first: dict[str, int] = {}
    repeats = [
        (index, original)
        for index, statement in enumerate(statements)
        if (original := first.setdefault(_wording(statement).casefold(), index)) != index
    ]
    if repeats:
        index, original = repeats[0]
        notice(
            f"Repeats: {len(repeats)} of {len(statements)} rows, such as "
            f"{quoted(statements[index].text)} ({place(original)} and {place(index)}). "
            "All are kept, each in one group with the statement that it repeats."
        )
        pairs = [(statements[index].group, statements[first].group) for index, first in repeats]
        statements = _with_groups_joined(statements, pairs)
    _refuse_both_sides(statements, place)
    note_lookalikes((statement.format for statement in statements), "formats")
    note_lookalikes((one.group for one in statements if one.group != one.text), "groups")
    return statements


def _wording(statement: Statement) -> str:
    return " ".join(statement.text.split()).removesuffix(".")


def _refuse_both_labels(statements: list[Statement], place: Callable[[int], str]) -> None:
    first: dict[str, int] = {}
    for index, statement in enumerate(statements):
        if statement.label is None:
            continue
        other = first.setdefault(_wording(statement), index)
        if statements[other].label != statement.label:
            true, false = (index, other) if statement.label else (other, index)
            raise InputError(
                f"{quoted(statement.text)} has both labels: true ({place(true)}) and "
                f"false ({place(false)}). Correct or remove one."
            )


def _refuse_both_sides(statements: list[Statement], place: Callable[[int], str]) -> None:
    first: dict[str, int] = {}
    for index, statement in enumerate(statements):
        if statement.split is None:
            continue
        other = first.setdefault(statement.group, index)
        if statements[other].split != statement.split:
            raise InputError(
                f"The group {quoted(statement.group)} is in both {statements[other].split} "
                f"({place(other)}) and {statement.split} ({place(index)}), so the test would leak. "
                "Put it on one side, or leave out --split-column."
            )


def _with_groups_joined(
    statements: list[Statement], pairs: list[tuple[str, str]]
) -> list[Statement]:
    joined_to: dict[str, str] = {}

    def root(group: str) -> str:
        while group in joined_to:
            parent = joined_to[group]
            joined_to[group] = joined_to.get(parent, parent)  # keeps long chains short
            group = parent
        return group

    for later, earlier in pairs:
        if root(later) != root(earlier):
            joined_to[root(later)] = root(earlier)
    return [replace(s, group=root(s.group)) if s.group in joined_to else s for s in statements]
