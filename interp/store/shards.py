"""Shards: each a Parquet table with a row for each prompt, and a safetensors file of their states.

The table is written last, so a shard exists only once it is whole. The table's name ends in a
hash of its bytes, and the table holds a checksum of the states, so damage to either shows.

The states are written and read as plain bytes. The library's writer takes three copies of them, and
its reader maps the whole file for every reply, which takes several times as long.
"""

import hashlib
import json
import shutil
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from rich.filesize import decimal
from torch import Tensor

from interp.config.model import ModelId
from interp.disk import PARTIAL, write_atomically
from interp.errors import InputError
from interp.model.hardware import DTYPES
from interp.model.passes import Finished, Layers, Slot
from interp.progress import notice
from interp.tasks.verdict import READER_VERSION

Pieces = list[UInt8[np.ndarray, "_byte"]]

HEADER_KEY = b"interp"
CHUNK_BYTES = 1 << 18
TABLES = "[0-9]*-*.parquet"
LENGTH_BYTES = 8
CODES = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}
NUMPY_DTYPES = {"F32": "<f4", "BF16": "<u2", "F16": "<f2"}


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
    states: Pieces

    @property
    def size(self) -> int:
        return len(self.table) + sum(map(len, self.states))


def pack(keys: list[str], rows: Sequence[Finished], layers: Layers, model: ModelId) -> Packed:
    """The rows as a shard."""
    firsts = [0, *accumulate(len(row.resid) for row in rows[:-1])]
    states = _states_file([row.resid for row in rows], layers, model) if layers else []
    checksum = reduce(lambda so_far, piece: zlib.crc32(piece.data, so_far), states, 0)
    header = Header(layers=layers, states_crc32=checksum, answer_rules=READER_VERSION)
    columns = {name: [row.columns[name] for row in rows] for name in rows[0].columns}
    metadata, sink = {HEADER_KEY: header.model_dump_json()}, pa.BufferOutputStream()
    table = pa.table({"key": keys, "first_state": firsts, **columns}, metadata=metadata)
    pq.write_table(table, sink, write_statistics=False)
    return Packed(keys, sink.getvalue().to_pybytes(), states)


def _states_file(
    rows: Sequence[Float[Tensor, "_state layer d_model"]], layers: Layers, model: ModelId
) -> Pieces:
    """The file's bytes. Each layer has the rows' states end to end, in the dtype that the model
    computes in, so that storing loses nothing."""
    dtype, count = DTYPES[model.compute_dtype], sum(map(len, rows))
    tensor = {"dtype": CODES[model.compute_dtype], "shape": [count, model.d_model]}
    size = count * model.d_model * dtype.itemsize
    described = {
        f"layer.{layer}": tensor | {"data_offsets": [at * size, (at + 1) * size]}
        for at, layer in enumerate(layers)
    }
    header = json.dumps(described).encode()
    header += b" " * (-len(header) % LENGTH_BYTES)  # so that the tensors are aligned
    start = np.frombuffer(len(header).to_bytes(LENGTH_BYTES, "little") + header, np.uint8)
    each = [row.to(dtype).view(torch.uint8).numpy() for row in rows]
    return [start, *(own[:, at].ravel() for at in range(len(layers)) for own in each)]


class Shard:
    """One shard on the disk. Opening it checks its table, and `damage` its states."""

    def __init__(self, path: Path) -> None:
        self.path, self._states_path = path, path.with_suffix(".safetensors")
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
        first_byte, tensors = self._tensors
        _, width = tensors[f"layer.{layers[0]}"]["shape"]
        states = np.empty((stop - start, len(layers), width), np.float32)
        for at, layer in enumerate(layers):
            tensor = tensors[f"layer.{layer}"]
            dtype = np.dtype(NUMPY_DTYPES[tensor["dtype"]])
            offset = first_byte + tensor["data_offsets"][0] + start * width * dtype.itemsize
            stored = np.fromfile(self._states_path, dtype, len(states) * width, offset=offset)
            stored = stored.reshape(len(states), width)
            if tensor["dtype"] == "BF16":  # which NumPy lacks: it is the upper half of a float32
                np.left_shift(stored, 16, out=states[:, at].view(np.uint32), dtype=np.uint32)
            else:
                states[:, at] = stored
        return torch.from_numpy(states)

    @cached_property
    def _tensors(self) -> tuple[int, dict[str, Any]]:
        """Where the tensors start, and their descriptions by name."""
        with self._states_path.open("rb") as file:
            length = int.from_bytes(file.read(LENGTH_BYTES), "little")
            return LENGTH_BYTES + length, json.loads(file.read(length))

    def damage(self) -> str | None:
        """What is wrong with its states, if anything is."""
        if not self.header.layers:
            return None
        if not self._states_path.exists():
            return "its states are missing"
        checksum = 0
        with self._states_path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        is_whole = checksum == self.header.states_crc32
        return None if is_whole else "its states do not match their checksum"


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
                self._discard(path, str(damage))
        if is_writer:
            self._remove_unfinished()

    def find(self, keys: Sequence[str], layers: Layers) -> list[Slot | None]:
        """Each key in the oldest whole shard that has these layers, so that answers stay put."""
        each = [
            [pair for pair in self._slots.get(key, ()) if {*layers} <= {*pair[0].header.layers}]
            for key in keys
        ]
        self._verify({found[0][0] for found in each if found})
        return [next((at for shard, at in found if self._verify([shard])), None) for found in each]

    def add(self, packed: Packed) -> None:
        path = self.folder / f"{self._last_number + 1:06d}-{_digest(packed.table)}.parquet"
        # A disk that is quite full could not even take the folder's settings.
        if (free := shutil.disk_usage(run := self.folder.parents[1]).free) < 2 * packed.size:
            raise InputError(
                f"The disk of {run} is nearly full: {decimal(free)} is free. Make room on it, and "
                "run the same command again. It goes on from what is already saved."
            )
        if packed.states:
            write_atomically(path.with_suffix(".safetensors"), *(one.data for one in packed.states))
        write_atomically(path, packed.table)
        self._is_whole[shard := Shard(path)] = True
        self._index(shard)

    def _index(self, shard: Shard) -> None:
        self._last_number = max(self._last_number, int(shard.path.name.partition("-")[0]))
        for key, slot in shard.slots():
            self._slots[key].append((shard, slot))

    def _verify(self, shards: Collection[Shard]) -> bool:
        """Whether all are whole. A run's states take many gigabytes, so threads share the work."""
        if unknown := [shard for shard in shards if shard not in self._is_whole]:
            with ThreadPoolExecutor() as threads:
                for shard, damage in zip(unknown, threads.map(Shard.damage, unknown), strict=True):
                    self._is_whole[shard] = not damage
                    if damage:
                        self._discard(shard.path, damage)
        return all(self._is_whole[shard] for shard in shards)

    def _discard(self, path: Path, damage: str) -> None:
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
