"""A pass's missing rows as jobs, and a job's finished rows as shards."""

import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

from interp.background import Chore, Result, in_background
from interp.model.computer import Computer
from interp.model.passes import Finished, Layers, Pass
from interp.store.budget import MOST_BYTES_A_SHARD, Budget
from interp.store.shards import Packed, Store, pack

MOST_ROWS_A_SHARD = 64
BATCHES_A_WORKERS_JOB = 4
UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Job:
    """Some rows to compute, with their keys. It holds no model or path, so any machine will do."""

    work: Pass
    keys: list[str]
    layers: Layers
    budget: Budget

    def split(self, workers: int) -> list["Job"]:
        """Similar prompts go together, because the engine computes a shared start once.

        Nothing refills the batch of a job's last replies, so a lone process gets a single job.
        """
        count, size = len(self.keys), self.budget.rows
        if self.work.generates:
            size = count if workers == 1 else BATCHES_A_WORKERS_JOB * size
        size = min(size, ceil(count / workers))
        order = sorted(range(count), key=lambda row: (self.work.rows[row].ids, self.keys[row]))
        return [self._of(order[start : start + size]) for start in range(0, count, size)]

    def without(self, done: Collection[str]) -> "Job":
        return self._of([row for row, key in enumerate(self.keys) if key not in done])

    def in_folder(self, computer: Computer, folder: Path, store: Store) -> Iterator[int]:
        """Do the job with a journal in the run folder. Yields the rows of each stored shard."""
        # The same reply with other layers is another command's work, and so has another file.
        layers = zlib.crc32(str(self.layers).encode())
        journal = {key: folder / UNFINISHED / f"{key}-{layers:08x}" for key in self.keys}

        def keep(packed: Packed) -> int:
            store.add(packed)
            for key in packed.keys:
                journal[key].unlink(missing_ok=True)
            return len(packed.keys)

        yield from in_background(self.shards(computer, folder, keep, list(journal.values())))
        with suppress(OSError):  # it stays while it holds another command's replies
            (folder / UNFINISHED).rmdir()

    def shards(
        self,
        computer: Computer,
        scratch: Path,
        use: Callable[[Packed], Result],
        journal: Sequence[Path] = (),
    ) -> Iterator[Chore[Result]]:
        """As rows finish, chores that each pack a shard and `use` it. The model's batch goes on."""
        rows: dict[str, Finished] = {}

        def shard() -> Chore[Result]:
            keys, finished = [*rows], [*rows.values()]
            rows.clear()
            return _bytes(finished), lambda: use(pack(keys, finished, self.layers, computer.model))

        paced = replace(computer, pace=self.budget.pace(scratch, journal))
        for number, row in paced.compute(self.work, self.layers):
            if rows and _bytes([*rows.values(), row]) > MOST_BYTES_A_SHARD:
                yield shard()
            rows[self.keys[number]] = row
            del row  # or a long reply would stay in memory until the next one is done
            if self._fill_a_shard(rows.values()):
                yield shard()
        if rows:
            yield shard()

    def _of(self, rows: Sequence[int]) -> "Job":
        work = replace(self.work, rows=[self.work.rows[row] for row in rows])
        return replace(self, work=work, keys=[self.keys[row] for row in rows])

    def _fill_a_shard(self, rows: Collection[Finished]) -> bool:
        return (
            len(rows) == MOST_ROWS_A_SHARD
            or _bytes(rows) >= MOST_BYTES_A_SHARD
            or self.budget.fills_a_shard(len(rows), sum(len(row.resid) for row in rows))
        )


def _bytes(rows: Collection[Finished]) -> int:
    return sum(row.resid.nbytes for row in rows)
