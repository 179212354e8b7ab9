"""A pass's missing rows as jobs, and a job's finished rows as shards."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

import pyarrow as pa

from interp.config.model import ModelId
from interp.model.subject import Subject
from interp.runs.budget import MOST_BYTES_A_SHARD, Budget
from interp.runs.passes import Finished, Item, Layers, Pass
from interp.runs.store import Packed, pack

MOST_ROWS_A_SHARD = 64
BATCHES_A_WORKERS_JOB = 4
UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Job:
    """It holds no model and no path, so any machine can do it."""

    part: Pass
    keys: list[str]
    layers: Layers
    budget: Budget

    def in_folder(self, subject: Subject, folder: Path) -> Iterator[Packed]:
        """With a journal in the run folder. Store each shard before asking for the next."""
        # The same reply with other layers is another command's work, and so has another file.
        layers = zlib.crc32(str(self.layers).encode())
        journal = {key: folder / UNFINISHED / f"{key}-{layers:08x}" for key in self.keys}
        for packed in self(subject, folder, list(journal.values())):
            yield packed
            for key in packed.keys:
                journal[key].unlink(missing_ok=True)
            del packed
        with suppress(OSError):  # it stays while it holds another command's replies
            (folder / UNFINISHED).rmdir()

    def __call__(
        self, subject: Subject, scratch: Path, journal: Sequence[Path] = ()
    ) -> Iterator[Packed]:
        """Shards, as rows finish. The model's batch goes on from one to the next."""
        rows: list[Finished] = []
        for row in self.part.compute(subject, self.layers, self.budget.pace(scratch, journal)):
            if rows and sum(one.nbytes for one in (*rows, row)) > MOST_BYTES_A_SHARD:
                yield self._shard(rows, subject.id)
            rows.append(row)
            del row  # or a long reply would stay in memory until the next one is done
            if self._is_full(rows):
                yield self._shard(rows, subject.id)
        if rows:
            yield self._shard(rows, subject.id)

    def without(self, done: Collection[str]) -> "Job":
        rows = [row for row, key in enumerate(self.keys) if key not in done]
        return replace(self, part=self.part.select(rows), keys=[self.keys[row] for row in rows])

    def _is_full(self, rows: Sequence[Finished]) -> bool:
        return (
            len(rows) == MOST_ROWS_A_SHARD
            or sum(row.nbytes for row in rows) >= MOST_BYTES_A_SHARD
            or self.budget.fills_a_shard(len(rows), sum(row.n_states for row in rows))
        )

    def _shard(self, rows: list[Finished], model: ModelId) -> Packed:
        """Empties `rows`."""
        records, first_state = [], 0
        for row in rows:
            records.append({"key": self.keys[row.row], "first_state": first_state, **row.columns})
            first_state += row.n_states
        schema = self.part.schema.insert(0, pa.field("key", pa.string()))
        blocks = [block for row in rows for block in row.states]
        rows.clear()
        return pack(pa.Table.from_pylist(records, schema), blocks, self.layers, model)


def plan_jobs(
    work: Pass, missing: Sequence[Item], layers: Layers, budget: Budget, workers: int
) -> list[Job]:
    """Similar prompts go together, because the engine computes a shared start once.

    A job's last replies are decoded in a batch that nothing refills, so one process has one job.
    """
    size = budget.rows
    if work.generates:
        size = len(missing) if workers == 1 else BATCHES_A_WORKERS_JOB * budget.rows
    size, ordered = min(size, ceil(len(missing) / workers)), sorted(missing)
    chunks = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    return [
        Job(work.select([item.row for item in chunk]), [item.key for item in chunk], layers, budget)
        for chunk in chunks
    ]
