"""A shard: a Parquet table with a row for each prompt, and a safetensors file of their states.

The table is written last, so a shard exists only once it is whole. The table's name ends in a
hash of its bytes, and the table holds a checksum of the states, so damage to either shows.
"""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from jaxtyping import Float
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor

from interp.config.model import ModelId
from interp.model.dialogue.answers import RULES
from interp.runs.disk import write_atomically

HEADER_KEY = b"interp"
CHUNK_BYTES = 1 << 20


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
    return Packed(sink.getvalue().to_pybytes(), states)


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

    def table(self) -> pa.Table:
        with pq.ParquetFile(self.path) as file:
            return file.read(use_threads=False)

    def states(
        self, layers: Sequence[int], start: int, stop: int
    ) -> Float[Tensor, "state layer d_model"]:
        """These states of one or more layers, in float32. No others are read from the disk."""
        with safe_open(states_path(self.path), framework="pt") as file:
            parts = [file.get_slice(_tensor_name(layer))[start:stop] for layer in layers]
            return torch.stack(parts, dim=1).float()


def states_path(table_path: Path) -> Path:
    return table_path.with_suffix(".safetensors")


def _tensor_name(layer: int) -> str:
    return f"layer.{layer}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
