"""Choosing rows: the train-test split, and the subset that `--limit` keeps."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import zip_longest
from typing import Any, SupportsFloat, SupportsIndex, TypeVar

from interp.arguments import as_instance, as_int, as_list, as_probability
from interp.data.statement import Statement
from interp.errors import InputError

Row = TypeVar("Row", bound=Any)
"""A statement, question or chat. Each has a text, a label, a format and a group."""


def split(
    statements: Iterable[Statement],
    test_size: SupportsFloat = 0.2,
    seed: SupportsIndex = 42,
) -> tuple[list[Statement], list[Statement]]:
    """Train and test statements, each in the order given. No group is divided.

    Args:
        statements: A group goes where its statements' `split` says, if they say.
        test_size: The share of each format and label to hold out of the other groups.
        seed: Seeds the choice.
    """
    share = as_probability(test_size, "test_size")
    rows = [as_instance(row, Statement, "A row") for row in as_list(statements, "statements")]
    marks = marked_sides(rows)
    unmarked = [(row.group, (row.format, row.label)) for row in rows if row.group not in marks]
    held_out = held_out_groups(unmarked, share, as_int(seed, "seed"))
    held_out |= {group for group, side in marks.items() if side == "test"}
    return (
        [row for row in rows if row.group not in held_out],
        [row for row in rows if row.group in held_out],
    )


def marked_sides(
    rows: list[Statement], place: Callable[[int], str] | None = None
) -> dict[str, str]:
    """The side that each group is marked for, if any. `place` names a row by its index."""
    first: dict[str, int] = {}
    for at, row in enumerate(rows):
        if row.split and rows[other := first.setdefault(row.group, at)].split != row.split:
            here, there = (place(one) if place else repr(rows[one].text) for one in (other, at))
            raise InputError(
                f"The group {row.group!r} is on both sides of the split, both {rows[other].split} "
                f"({here}) and {row.split} ({there}), so the test would leak. Put it on one side."
            )
    return {group: str(rows[at].split) for group, at in first.items()}


def limited(
    rows: Sequence[Row], limit: int, seed: int, names: Iterable[object] | None = None
) -> list[Row]:
    """At most `limit` rows of each format, as balanced as it allows, in the order given.

    Each format's rows are ranked without regard to the limit, so a smaller one gives a subset of a
    larger. The rank is the group's, so formats that share groups keep the same ones. Within a group
    it is that of the row's text, or of its entry in `names`.
    """
    queues: dict[str, dict[bool | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    each = zip(rows, names or (row.text for row in rows), strict=True)
    ranks = [(_rank(row.group, seed), _rank(name, seed)) for row, name in each]
    for index in sorted(range(len(rows)), key=ranks.__getitem__):
        queues[rows[index].format][rows[index].label].append(index)
    kept: list[int] = []
    for by_label in queues.values():
        in_turn = [i for turn in zip_longest(*by_label.values()) for i in turn if i is not None]
        is_uneven = limit % 2 and None not in by_label and len(in_turn) > limit
        kept += in_turn[: limit - is_uneven]
    return [rows[index] for index in sorted(kept)]


def held_out_groups(rows: Sequence[tuple[str, Hashable]], share: float, seed: int) -> set[str]:
    """Groups that hold about this share of each cell. A row is a group and a cell."""
    cells: dict[str, Counter[Hashable]] = defaultdict(Counter)
    for group, cell in rows:
        cells[group][cell] += 1
    in_train = Counter(cell for _, cell in rows)
    wanted = {cell: max(1, round(share * count)) for cell, count in in_train.items()}
    in_test: Counter[Hashable] = Counter()
    chosen: set[str] = set()

    def hold_out(group: str) -> None:
        if all(count < in_train[cell] for cell, count in cells[group].items()):
            chosen.add(group)
            in_test.update(cells[group])
            in_train.subtract(cells[group])

    order = sorted(cells, key=lambda group: _rank(f"test {group}", seed))
    for group in order:
        # Whether the group brings the test counts nearer to those wanted, in squared distance.
        if sum(n * (2 * (wanted[c] - in_test[c]) - n) for c, n in cells[group].items()) > 0:
            hold_out(group)
    # Groups larger than the test set were all passed over, and an empty one is of no use.
    for group in sorted(order, key=lambda group: cells[group].total()):
        if any(not in_test[cell] for cell in cells[group]):
            hold_out(group)
    return chosen


def _rank(text: object, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {text}".encode(errors="replace")).digest()
