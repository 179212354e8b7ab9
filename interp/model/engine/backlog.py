"""Holding the states of unfinished replies, which can be more than memory holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.background import Chore, in_background
from interp.disk import writing
from interp.model.engine.decoding import Row, Step

MOST_BYTES_IN_MEMORY = 2**28

Reply = tuple[Row, Float[Tensor, "_reading _layer _d_model"]]


class Backlog:
    """A file with a slot for each state. A finished reply's slots are used again."""

    def __init__(self, file: "SpooledTemporaryFile[bytes]", layers: int) -> None:
        self._file, self._layers = file, layers
        self._slots: defaultdict[int, list[int]] = defaultdict(list)
        self._free: list[int] = []
        self._end = 0

    def chores(self, steps: Iterable[Step]) -> Iterator[Chore[Reply | None]]:
        """For each step, keeping its states, and then reading back each reply that it finished."""
        for step in steps:
            yield sum(state.nbytes for _, state in step), partial(self._add, step)
            for row in {row.number: row for row, _ in step if row.done}.values():
                yield len(row.readings) * row.state[: self._layers].nbytes, partial(self._take, row)

    def _add(self, step: Step) -> None:
        for row, state in step:
            content = state[: self._layers].view(torch.uint8).numpy()
            if not self._free:
                self._free.append(self._end)
                self._end += content.nbytes
            self._slots[row.number].append(slot := self._free.pop())
            self._file.seek(slot)
            self._file.write(content.ravel().data)

    def _take(self, row: Row) -> Reply:
        """The states lie layer by layer, as in a shard, which then needs no copy of them."""
        slots, like = self._slots.pop(row.number), row.state[: self._layers]
        states = like.new_empty(len(like), len(slots), like.shape[1]).transpose(0, 1)
        state = np.empty((len(like), like.shape[1] * like.itemsize), np.uint8)
        for slot, target in zip(slots, states.view(torch.uint8).numpy(), strict=True):
            self._file.seek(slot)
            self._file.readinto(state.ravel().data)
            target[:] = state
        self._free += slots
        return row, states


def finished_rows(steps: Iterable[Step], layers: int, scratch: Path | None) -> Iterator[Reply]:
    """Each row once it is done, with the first `layers` of its state at every reading.

    A large backlog moves to a nameless file in `scratch`. With None it stays in memory.
    """
    limit, folder = (MOST_BYTES_IN_MEMORY, str(scratch)) if scratch else (0, None)
    with (
        writing(scratch) if scratch else nullcontext(),
        SpooledTemporaryFile(limit, dir=folder) as file,
        closing(in_background(Backlog(file, layers).chores(steps))) as results,
    ):
        yield from filter(None, results)
