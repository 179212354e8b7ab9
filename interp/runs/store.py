"""Shards: each a Parquet table with a row for each prompt, and a safetensors file of their states.

The table is written last, so a shard exists only once it is whole. The table's name ends in a
hash of its bytes, and the table holds a checksum of the states, so damage to either shows.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from jaxtyping import Float
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor

from interp.config.model import ModelId
from interp.disk import PARTIAL, write_atomically
from interp.progress import notice
from interp.tasks.verdict import RULES

HEADER_KEY = b"interp"
CHUNK_BYTES = 1 << 20
TABLES = "[0-9]*-*.parquet"


class Header(BaseModel):
    """Kept in the table's metadata."""

    layers: tuple[int, ...]
    states_crc32: int
    answer_rules: int = 1
    """The version of the rules by which any replies in the shard were read."""


class DamagedShard(Exception):
    pass


@dataclass(frozen=True)
class Packed:
    """A shard's two files, in memory. `states` is empty when no layer is kept."""

    keys: list[str]
    table: bytes
    states: bytes


def storage_dtype(model: ModelId) -> torch.dtype:
    """The dtype that the model computes in, so that storing loses nothing."""
    dtype: torch.dtype = getattr(torch, model.compute_dtype)
    return dtype


def pack(
    table: pa.Table,
    resid: Sequence[Float[Tensor, "_state layer d_model"]],
    layers: tuple[int, ...],
    model: ModelId,
) -> Packed:
    """The blocks of `resid` are joined end to end, into one tensor for each layer."""
    tensors = {
        _tensor_name(layer): torch.cat([block[:, at] for block in resid]).to(storage_dtype(model))
        for at, layer in enumerate(layers)
    }
    states = safetensors.torch.save(tensors) if layers else b""
    header = Header(layers=layers, states_crc32=zlib.crc32(states), answer_rules=RULES)
    sink = pa.BufferOutputStream()
    table = table.replace_schema_metadata({HEADER_KEY: header.model_dump_json()})
    pq.write_table(table, sink, write_statistics=False)
    return Packed(table["key"].to_pylist(), sink.getvalue().to_pybytes(), states)


@dataclass(frozen=True, eq=False)
class Shard:
    path: Path
    """Of the table."""
    header: Header
    keys: list[str]

    @classmethod
    def write(cls, folder: Path, number: int, packed: Packed) -> "Shard":
        path = folder / f"{number:06d}-{_digest(packed.table)}.parquet"
        if packed.states:
            write_atomically(states_path(path), packed.states)
        write_atomically(path, packed.table)
        return cls.open(path)

    @classmethod
    def open(cls, path: Path) -> "Shard":
        """Checks the table. The states are far larger, and wait for `check_states`."""
        content = path.read_bytes()
        if not path.stem.endswith(f"-{_digest(content)}"):
            raise DamagedShard("its table does not match its checksum")
        file = pq.ParquetFile(pa.BufferReader(content))
        header = Header.model_validate_json(file.schema_arrow.metadata[HEADER_KEY])
        return cls(path, header, file.read(["key"], use_threads=False)["key"].to_pylist())

    def check_states(self) -> None:
        if not self.header.layers:
            return
        if not states_path(self.path).exists():
            raise DamagedShard("its states are missing")
        checksum = 0
        with states_path(self.path).open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        if checksum != self.header.states_crc32:
            raise DamagedShard("its states do not match their checksum")

    def table(self, names: list[str] | None = None) -> pa.Table:
        with pq.ParquetFile(self.path) as file:
            return file.read(names, use_threads=False)

    def states(
        self, layers: Sequence[int], start: int, stop: int
    ) -> Float[Tensor, "state layer d_model"]:
        """These states of one or more layers, in float32. No others are read from the disk."""
        with safe_open(states_path(self.path), framework="pt") as file:
            parts = [file.get_slice(_tensor_name(layer))[start:stop] for layer in layers]
            return torch.stack(parts, dim=1).float()


class Place(NamedTuple):
    shard: Shard
    row: int


class Store:
    """The shards of one kind of pass, looked up by key. Only the folder's writer removes any."""

    def __init__(self, folder: Path, is_writer: bool = True) -> None:
        self.folder, self._is_writer = folder, is_writer
        self._places: defaultdict[str, list[Place]] = defaultdict(list)
        self._is_whole: dict[Shard, bool] = {}
        self._last_number = 0
        for path in sorted(folder.glob(TABLES)):
            try:
                self._index(Shard.open(path))
            except DamagedShard as damage:
                self._discard(path, damage)
        if is_writer:
            self._remove_unfinished()

    def find(self, key: str, layers: tuple[int, ...]) -> Place | None:
        """The oldest whole shard with this prompt and these layers, so that answers stay put."""
        for place in self._places.get(key, ()):
            if set(layers) <= set(place.shard.header.layers) and self._verify(place.shard):
                return place
        return None

    def place(self, key: str, layers: tuple[int, ...]) -> Place:
        place = self.find(key, layers)
        if place is None:
            raise KeyError(key)
        return place

    def add(self, packed: Packed) -> None:
        shard = Shard.write(self.folder, self._last_number + 1, packed)
        self._is_whole[shard] = True
        self._index(shard)

    def _index(self, shard: Shard) -> None:
        self._last_number = max(self._last_number, int(shard.path.name.partition("-")[0]))
        for row, key in enumerate(shard.keys):
            self._places[key].append(Place(shard, row))

    def _verify(self, shard: Shard) -> bool:
        if shard not in self._is_whole:
            try:
                shard.check_states()
                self._is_whole[shard] = True
            except DamagedShard as damage:
                self._discard(shard.path, damage)
                self._is_whole[shard] = False
        return self._is_whole[shard]

    def _discard(self, path: Path, damage: DamagedShard) -> None:
        fate = "will be computed again" if self._is_writer else "is passed over"
        notice(f"The shard {path} is damaged: {damage}. It {fate}.")
        if self._is_writer:
            path.unlink()
            states_path(path).unlink(missing_ok=True)

    def _remove_unfinished(self) -> None:
        """Remove what a killed process left: half a file, or states without their table."""
        for path in self.folder.glob(f"*{PARTIAL}"):
            path.unlink()
        for path in self.folder.glob("[0-9]*-*.safetensors"):
            if not path.with_suffix(".parquet").exists():
                path.unlink()


def states_path(table_path: Path) -> Path:
    return table_path.with_suffix(".safetensors")


def _tensor_name(layer: int) -> str:
    return f"layer.{layer}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
