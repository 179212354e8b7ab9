"""A shard's states on the disk: a safetensors file with a tensor for each layer.

They are written and read here as plain bytes. The library's writer takes three copies of them, and
its reader maps the whole file for every reply, which takes several times as long.
"""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from interp.config.model import ModelId
from interp.model.hardware import DTYPES
from interp.model.passes import Layers

Pieces = list[UInt8[np.ndarray, "_byte"]]

LENGTH_BYTES = 8
CODES = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}
NUMPY_DTYPES = {"F32": "<f4", "BF16": "<u2", "F16": "<f2"}


def file_of(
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


class StatesFile:
    """Reads some of a file's states, and no others."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, layers: Layers, start: int, stop: int) -> Float[Tensor, "state layer d_model"]:
        """In float32."""
        first_byte, tensors = self._header
        _, width = tensors[f"layer.{layers[0]}"]["shape"]
        states = np.empty((stop - start, len(layers), width), np.float32)
        for at, layer in enumerate(layers):
            tensor = tensors[f"layer.{layer}"]
            dtype = np.dtype(NUMPY_DTYPES[tensor["dtype"]])
            offset = first_byte + tensor["data_offsets"][0] + start * width * dtype.itemsize
            stored = np.fromfile(self.path, dtype, len(states) * width, offset=offset)
            stored = stored.reshape(len(states), width)
            if tensor["dtype"] == "BF16":  # which NumPy lacks: it is the upper half of a float32
                np.left_shift(stored, 16, out=states[:, at].view(np.uint32), dtype=np.uint32)
            else:
                states[:, at] = stored
        return torch.from_numpy(states)

    @cached_property
    def _header(self) -> tuple[int, dict[str, Any]]:
        """Where the tensors start, and their descriptions by name."""
        with self.path.open("rb") as file:
            length = int.from_bytes(file.read(LENGTH_BYTES), "little")
            return LENGTH_BYTES + length, json.loads(file.read(length))
