"""A preallocated key-value cache whose rows come and go."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

CLEARED_AT_ONCE = 32


class RowCache:
    """Rows in use are always the first ones, so that attention reads a slice and copies nothing."""

    def __init__(self, model: Any, rows: int, length: int) -> None:
        cfg = model.cfg
        shape = (2, rows, cfg.n_key_value_heads or cfg.n_heads, length, cfg.d_head)
        self._blocks = [
            torch.empty(shape, dtype=cfg.dtype, device=block.attn.W_Q.device)
            for block in model.blocks
        ]
        self._cleared = 0

    def reach(self, length: int) -> None:
        """Clear positions only as they are reached: memory never touched costs a CPU nothing.
        Masking alone is not enough, since zero times a stray NaN is NaN."""
        if length > self._cleared:
            for block in self._blocks:
                block[:, :, :, self._cleared : length + CLEARED_AT_ONCE] = 0
            self._cleared = length + CLEARED_AT_ONCE

    def write(
        self,
        block: int,
        rows: Int[Tensor, "token"],
        positions: Int[Tensor, "token"],
        keys: Float[Tensor, "token head d_head"],
        values: Float[Tensor, "token head d_head"],
    ) -> None:
        self._blocks[block][0, rows, :, positions] = keys
        self._blocks[block][1, rows, :, positions] = values

    def read(
        self, block: int, rows: int, length: int
    ) -> Float[Tensor, "2 row head position d_head"]:
        return self._blocks[block][:, :rows, :, :length]

    def move(self, source: int, target: int, length: int) -> None:
        for block in self._blocks:
            block[:, target, :, :length] = block[:, source, :, :length]
