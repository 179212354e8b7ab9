"""Unfinished replies on the disk, a token at a time, so that a killed run goes on in mid-reply.

A CPU needs a large batch to be efficient, and that batch is many minutes of work. The tokens alone
would save none of it, since reading a token there costs as much as generating it. So the keys and
values are kept too.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

import safetensors.torch
import torch
from jaxtyping import Float
from torch import Tensor

from interp.disk import writing
from interp.model.engine.fast.runner import FastRunner
from interp.model.engine.next_token import NextToken

_HEADER = struct.Struct("<QI")
"""Before each entry: its length and its CRC-32."""


class Journal:
    """A file for each request, with an entry for each reading after which its reply went on."""

    def __init__(self, paths: Sequence[Path], runner: FastRunner, layers: Sequence[int]) -> None:
        self._paths, self._runner, self._layers = paths, runner, list(layers)

    def add(
        self,
        number: int,
        place: int,
        fed: int,
        state: Float[Tensor, "layer d_model"],
        reading: NextToken,
    ) -> None:
        """`fed` is how many tokens the runner's row at `place` has taken since its last entry."""
        entry = safetensors.torch.save(
            {
                "layers": torch.tensor(self._layers),
                "state": state.clone(),
                "reading": torch.tensor(astuple(reading), dtype=torch.float64),
                "keys_values": self._runner.keys_values(place, fed),
            }
        )
        path = self._paths[number]
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                file.write(_HEADER.pack(len(entry), zlib.crc32(entry)) + entry)

    def has(self, number: int) -> bool:
        return next(self._entries(number), None) is not None

    def resume(self, number: int) -> list[tuple[Float[Tensor, "layer d_model"], NextToken]]:
        """Append the request's row to the runner, and return its readings so far."""
        entries = list(self._entries(number))
        self._runner.restore(torch.cat([entry["keys_values"] for entry in entries], dim=1))
        return [(entry["state"], NextToken.of(entry["reading"].tolist())) for entry in entries]

    def _entries(self, number: int) -> Iterator[dict[str, Tensor]]:
        """The file is cut at the first entry that is torn, damaged or of other layers."""
        path, whole = self._paths[number], 0
        if not path.exists():
            return
        with path.open("r+b") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                length, checksum = _HEADER.unpack(header)
                content = file.read(min(length, path.stat().st_size))
                if not content or zlib.crc32(content) != checksum:
                    break
                entry = safetensors.torch.load(content)
                if entry["layers"].tolist() != self._layers:
                    break
                whole = file.tell()
                yield entry
            file.truncate(whole)
