"""Statements that occur more than once must agree, and must not leak across a split."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from interp.data.bad_rows import BadRows
from interp.data.question import Question
from interp.data.splits import marked_sides
from interp.data.statement import Statement
from interp.data.table import note_lookalikes, quoted
from interp.progress import notice


class Placed(NamedTuple):
    statement: Statement
    place: str
    """Where it came from."""


def reconcile(rows: list[Placed], bad: BadRows, skip_bad_rows: bool) -> list[Statement]:
    """The rows that no other contradicts, with the groups of repeats joined."""
    contradicted = _contradicted(rows, bad)
    rows = [row for index, row in enumerate(rows) if index not in contradicted]
    bad.settle(len(rows), skip_bad_rows)
    statements, place = [row.statement for row in rows], [row.place for row in rows].__getitem__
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
            "All are kept, each in one group with the row that it repeats."
        )
        pairs = [(statements[index].group, statements[first].group) for index, first in repeats]
        statements = _with_groups_joined(statements, pairs)
    marked_sides(statements, place)
    note_lookalikes((statement.format for statement in statements), "formats")
    note_lookalikes((one.group for one in statements if one.group != one.text), "groups")
    return statements


def _wording(statement: Statement) -> str:
    return " ".join(statement.text.split()).removesuffix(".")


def _contradicted(rows: list[Placed], bad: BadRows) -> set[int]:
    """Every copy goes, since nothing says which of them is right."""
    copies: dict[object, list[int]] = defaultdict(list)
    for index, (row, _) in enumerate(rows):
        if isinstance(row, Question) and row.answer:
            copies[_wording(row), frozenset(row.choices)].append(index)
        elif row.label is not None:
            copies[_wording(row)].append(index)
    contradicted = set()
    for first, *others in copies.values():
        if cause := next(filter(None, (_clash(rows[first], rows[one]) for one in others)), None):
            bad.add(cause, "contradiction", 1 + len(others))
            contradicted |= {first, *others}
    return contradicted


def _clash(one: Placed, other: Placed) -> str | None:
    (first, here), (second, there) = one, other
    if isinstance(first, Question) and isinstance(second, Question):
        if {*map(str.casefold, first.accepted)} & {*map(str.casefold, second.accepted)}:
            return None
        return (
            f"{quoted(first.text)} has two answers: {quoted(first.answer)} ({here}) and "
            f"{quoted(second.answer)} ({there}). If another column is part of the question, give "
            "--question-column OTHER+question."
        )
    if first.label == second.label:
        return None
    true, false = (here, there) if first.label else (there, here)
    return f"{quoted(second.text)} has both labels: true ({true}) and false ({false})."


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
