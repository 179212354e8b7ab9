"""Rows that cannot be used. All are found before any is refused, so that they can be counted."""

from collections import Counter

from interp.data.table import Table
from interp.errors import InputError
from interp.progress import notice

MOST_SHOWN = 5


class BadRows:
    def __init__(self) -> None:
        self._causes: list[str] = []
        self._kinds: Counter[str] = Counter()
        self._rows = 0

    def add(self, cause: str, kind: str = "bad row", rows: int = 1) -> None:
        """`cause` is a sentence that names the place."""
        self._causes.append(cause)
        self._kinds[kind] += 1
        self._rows += rows

    def add_faults(self, table: Table) -> None:
        for index, cause in sorted(table.faults.items()):
            self.add(f"{table.place(index)}: {cause}")

    def settle(self, good_rows: int, skip: bool) -> None:
        """Refuse the data, or with `skip` list what was dropped."""
        if not self._causes:
            return
        kinds = " and ".join(f"{n:,} {kind}{'s' * (n > 1)}" for kind, n in self._kinds.items())
        rows = f"{self._rows:,} of {self._rows + good_rows:,} rows"
        if skip and good_rows:
            notice("\n  ".join([f"Found {kinds}, and dropped {rows}:", *self._causes]))
            return
        more = len(self._causes) - MOST_SHOWN
        shown = self._causes[:MOST_SHOWN] + [f"And {more:,} more."] * (more > 0)
        flag = ", or give --skip-bad-rows to drop and list them" * bool(good_rows)
        listed = "\n  ".join([f"Found {kinds}, so {rows} cannot be used:", *shown])
        raise InputError(f"{listed}\nCorrect or remove them{flag}.")
