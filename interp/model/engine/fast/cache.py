"""The keys and values of the rows being decoded."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

WIDTH_STEP = 16


class RowCache:
    """Attention reads a contiguous slice of it, and so copies nothing.

    For that, the rows in use are always the first ones, and each has room for `width` tokens: only
    a few more than the longest holds. Memory for the greatest width is set aside at the start.
    """

    def __init__(self, model: Any, rows: int, length: int) -> None:
        cfg = model.cfg
        self._heads = (2, rows, cfg.n_key_value_heads or cfg.n_heads)
        size = math.prod(self._heads) * _rounded(length) * cfg.d_head
        self._memory = [_zeros(size, cfg.dtype, block.attn.W_Q.device) for block in model.blocks]
        self._blocks = [memory[:0].view(*self._heads, 0, cfg.d_head) for memory in self._memory]
        self.width = 0

    def resize(self, length: int, rows: int) -> None:
        """Make room for `length` tokens a row, and keep what the first `rows` hold of those."""
        if (width := _rounded(length)) == self.width:
            return
        both, self.width = min(width, self.width), width
        for number, memory in enumerate(self._memory):
            kept = self._blocks[number][:, :rows, :, :both].clone()
            shape = (*self._heads, width, kept.shape[-1])
            self._blocks[number] = memory[: math.prod(shape)].view(shape)
            self._blocks[number][:, :rows, :, :both] = kept

    def write(
        self,
        block: int,
        rows: Int[Tensor, "token"],
        positions: Int[Tensor, "token"],
        keys_values: Float[Tensor, "token 2 head d_head"],
    ) -> None:
        device = keys_values.device
        self._blocks[block][:, rows.to(device), :, positions.to(device)] = keys_values

    def fill(self, block: int, row: int, keys_values: Float[Tensor, "token 2 head d_head"]) -> None:
        self._blocks[block][:, row, :, : len(keys_values)] = keys_values.permute(1, 2, 0, 3)

    def read(self, block: int, rows: int) -> Float[Tensor, "2 row head width d_head"]:
        """Past a row's end it holds stale numbers, which must be masked."""
        return self._blocks[block][:, :rows]

    def copy(self, row: int, span: slice) -> Float[Tensor, "block token 2 head d_head"]:
        return torch.stack([block[:, row, :, span].permute(2, 0, 1, 3) for block in self._blocks])

    def move(self, source: int, target: int) -> None:
        for block in self._blocks:
            block[:, target] = block[:, source]


def _rounded(length: int) -> int:
    return math.ceil(length / WIDTH_STEP) * WIDTH_STEP


def _zeros(size: int, dtype: torch.dtype, device: torch.device) -> Float[Tensor, "size"]:
    """A mask would not hide a stray NaN. NumPy's zeros take no memory until they are used."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(size * dtype.itemsize, np.uint8)).view(dtype)
    return torch.zeros(size, dtype=dtype, device=device)
