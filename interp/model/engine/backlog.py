"""Holding the states of unfinished replies, which can be more than memory holds."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import SpooledTemporaryFile

import torch
from jaxtyping import Float
from torch import Tensor

from interp.disk import writing

MOST_BYTES_IN_MEMORY = 2**28


class Backlog:
    """A file with a slot for each state. A finished reply's slots are used again."""

    def __init__(self, file: "SpooledTemporaryFile[bytes]") -> None:
        self._file = file
        self._slots: defaultdict[int, list[int]] = defaultdict(list)
        self._free: list[int] = []
        self._end = 0

    def add(self, reply: int, state: Float[Tensor, "layer d_model"]) -> None:
        if not self._free:
            self._free.append(self._end)
            self._end += state.nbytes
        self._slots[reply].append(self._free.pop())
        self._file.seek(self._slots[reply][-1])
        self._file.write(state.flatten().view(torch.uint8).numpy().data)

    def take(
        self, reply: int, like: Float[Tensor, "layer d_model"]
    ) -> Float[Tensor, "state layer d_model"]:
        """The reply's states in float32. They were added in the shape and dtype of `like`."""
        slots = self._slots.pop(reply)
        states = like.new_empty(len(slots), *like.shape)
        for slot, target in zip(slots, states.flatten(1).view(torch.uint8).numpy(), strict=True):
            self._file.seek(slot)
            self._file.readinto(target.data)
        self._free += slots
        return states.float()


@contextmanager
def open_backlog(scratch: Path | None) -> Iterator[Backlog]:
    """Once large, it moves to a nameless file in `scratch`. With None it stays in memory."""
    limit, folder = (MOST_BYTES_IN_MEMORY, str(scratch)) if scratch else (0, None)
    with (
        writing(scratch) if scratch else nullcontext(),
        SpooledTemporaryFile(limit, dir=folder) as file,
    ):
        yield Backlog(file)
