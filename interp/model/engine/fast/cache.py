"""The keys and values of the rows being decoded."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

CLEARED_AT_ONCE = 32


class RowCache:
    """Rows in use are always the first ones, so that attention reads a slice and copies nothing."""

    def __init__(self, model: Any, rows: int, length: int) -> None:
        cfg = model.cfg
        shape = (rows, 2, cfg.n_key_value_heads or cfg.n_heads, length, cfg.d_head)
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
                block[:, :, :, self._cleared : length + CLEARED_AT_ONCE].zero_()
            self._cleared = length + CLEARED_AT_ONCE

    def write(
        self,
        block: int,
        rows: Int[Tensor, "token"],
        positions: Int[Tensor, "token"],
        keys_values: Float[Tensor, "token 2 head d_head"],
    ) -> None:
        device = keys_values.device
        self._blocks[block][rows.to(device), :, :, positions.to(device)] = keys_values

    def fill(self, block: int, row: int, keys_values: Float[Tensor, "token 2 head d_head"]) -> None:
        self._blocks[block][row, :, :, : len(keys_values)] = keys_values.permute(1, 2, 0, 3)

    def read(
        self, block: int, rows: int, length: int
    ) -> Float[Tensor, "row 2 head position d_head"]:
        return self._blocks[block][:rows, :, :, :length]

    def copy(self, row: int, span: slice) -> Float[Tensor, "block token 2 head d_head"]:
        return torch.stack([block[row, :, :, span].permute(2, 0, 1, 3) for block in self._blocks])

    def move(self, source: int, target: int, length: int) -> None:
        for block in self._blocks:
            block[target, :, :, :length] = block[source, :, :, :length]
