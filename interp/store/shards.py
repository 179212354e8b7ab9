"""Shards: each a Parquet table with a row for each prompt, and a safetensors file of their states.

The table is written last, so a shard exists only once it is whole. The table's name ends in a
hash of its bytes, and the table holds a checksum of the states, so damage to either shows.
"""

import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from jaxtyping import Float, UInt8
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor

from interp.config.model import ModelId
from interp.disk import PARTIAL, write_atomically
from interp.model.hardware import DTYPES
from interp.model.passes import Finished, Layers, Slot
from interp.progress import notice
from interp.tasks.verdict import READER_VERSION

HEADER_KEY = b"interp"
CHUNK_BYTES = 1 << 20
SAFETENSORS_DTYPES = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}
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
    """A shard's two files, in memory. `states` is in pieces, and has none if no layer is kept."""

    keys: list[str]
    table: bytes
    states: list[UInt8[np.ndarray, "_byte"]]


def pack(keys: list[str], rows: Sequence[Finished], layers: Layers, model: ModelId) -> Packed:
    """The rows as a shard. States are kept in the dtype that the model computes in, so that storing
    loses nothing."""
    *firsts, count = accumulate((len(row.resid) for row in rows), initial=0)
    dtype = DTYPES[model.compute_dtype]
    each = [row.resid.to(dtype).view(torch.uint8).numpy() for row in rows]
    states = [own[:, at].ravel() for at in range(len(layers)) for own in each]
    if layers:
        states.insert(0, _safetensors_header(layers, count, model))
    checksum = reduce(lambda so_far, piece: zlib.crc32(piece.data, so_far), states, 0)
    header = Header(layers=layers, states_crc32=checksum, answer_rules=READER_VERSION)
    columns = {name: [row.columns[name] for row in rows] for name in rows[0].columns}
    metadata, sink = {HEADER_KEY: header.model_dump_json()}, pa.BufferOutputStream()
    table = pa.table({"key": keys, "first_state": firsts, **columns}, metadata=metadata)
    pq.write_table(table, sink, write_statistics=False)
    return Packed(keys, sink.getvalue().to_pybytes(), states)


def _safetensors_header(layers: Layers, count: int, model: ModelId) -> UInt8[np.ndarray, "byte"]:
    """The start of a file with `count` states of each layer in turn. The library's own writer would
    take three copies of them."""
    size = count * model.d_model * DTYPES[model.compute_dtype].itemsize
    tensor = {"dtype": SAFETENSORS_DTYPES[model.compute_dtype], "shape": [count, model.d_model]}
    described = {
        f"layer.{layer}": tensor | {"data_offsets": [at * size, (at + 1) * size]}
        for at, layer in enumerate(layers)
    }
    header = json.dumps(described).encode()
    header += b" " * (-len(header) % 8)  # so that the tensors are aligned
    return np.frombuffer(len(header).to_bytes(8, "little") + header, np.uint8)


class Shard:
    """One shard on the disk. Opening it checks its table, and `check_states` its states."""

    def __init__(self, path: Path) -> None:
        self.path, self.states_path = path, path.with_suffix(".safetensors")
        content = path.read_bytes()
        if not path.stem.endswith(f"-{_digest(content)}"):
            raise DamagedShard("its table does not match its checksum")
        file = pq.ParquetFile(pa.BufferReader(content))
        self.header = Header.model_validate_json(file.schema_arrow.metadata[HEADER_KEY])
        self.rules = self.header.answer_rules
        self._index = file.read(["key", "first_state"], use_threads=False).to_pylist()

    def slots(self) -> Iterator[tuple[str, Slot]]:
        """Each row's key and slot."""
        # Earlier shards say where a row's states start only if rows differ in how many they have.
        states_a_row = 2 if self.path.parent.name == "answers" else 1
        for row, entry in enumerate(self._index):
            yield entry["key"], Slot(self, row, entry.get("first_state", states_a_row * row))

    @cached_property
    def _columns(self) -> dict[str, Any]:
        with pq.ParquetFile(self.path) as file:
            table = file.read(use_threads=False)
        return dict(zip(table.column_names, table.columns, strict=True))

    def value(self, row: int, column: str) -> Any:
        return self._columns[column][row].as_py() if column in self._columns else None

    def states(self, layers: Layers, start: int, stop: int) -> Float[Tensor, "state layer d_model"]:
        """These states of one or more layers, in float32. No others are read from the disk."""
        with safe_open(self.states_path, framework="pt") as file:
            parts = [file.get_slice(f"layer.{layer}")[start:stop] for layer in layers]
            return torch.stack(parts, dim=1).float()

    def check_states(self) -> None:
        if not self.header.layers:
            return
        if not self.states_path.exists():
            raise DamagedShard("its states are missing")
        checksum = 0
        with self.states_path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        if checksum != self.header.states_crc32:
            raise DamagedShard("its states do not match their checksum")


class Store:
    """The shards of one kind of pass, looked up by key. Only the folder's writer removes any."""

    def __init__(self, folder: Path, is_writer: bool = True) -> None:
        self.folder, self._is_writer = folder, is_writer
        self._slots: defaultdict[str, list[tuple[Shard, Slot]]] = defaultdict(list)
        self._is_whole: dict[Shard, bool] = {}
        self._last_number = 0
        for path in sorted(folder.glob(TABLES)):
            try:
                self._index(Shard(path))
            except DamagedShard as damage:
                self._discard(path, damage)
        if is_writer:
            self._remove_unfinished()

    def find(self, key: str, layers: Layers) -> Slot | None:
        """The oldest whole shard with this prompt and these layers, so that answers stay put."""
        for shard, slot in self._slots.get(key, ()):
            if set(layers) <= set(shard.header.layers) and self._verify(shard):
                return slot
        return None

    def add(self, packed: Packed) -> None:
        path = self.folder / f"{self._last_number + 1:06d}-{_digest(packed.table)}.parquet"
        if packed.states:
            write_atomically(path.with_suffix(".safetensors"), *(one.data for one in packed.states))
        write_atomically(path, packed.table)
        self._is_whole[shard := Shard(path)] = True
        self._index(shard)

    def _index(self, shard: Shard) -> None:
        self._last_number = max(self._last_number, int(shard.path.name.partition("-")[0]))
        for key, slot in shard.slots():
            self._slots[key].append((shard, slot))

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
            path.with_suffix(".safetensors").unlink(missing_ok=True)

    def _remove_unfinished(self) -> None:
        """Remove what a killed process left: half a file, or states without their table."""
        for path in self.folder.glob(f"*{PARTIAL}"):
            path.unlink()
        for path in self.folder.glob("[0-9]*-*.safetensors"):
            if not path.with_suffix(".parquet").exists():
                path.unlink()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
