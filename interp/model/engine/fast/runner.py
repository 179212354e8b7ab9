"""Running prompts as prefix trees, and replies as rows that are refilled when they finish."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from interp.config.model import ModelId
from interp.model.engine.fast.block import Attend, Rotation, fused
from interp.model.engine.fast.tree import Tree, pack
from interp.model.engine.hooks import hooked_pass
from interp.model.engine.precision import compute_precision
from interp.model.engine.request import Edits, Limits, Request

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


class FastRunner:
    def __init__(
        self, model: Any, model_id: ModelId, layers: Sequence[int], limits: Limits, length: int
    ) -> None:
        self._model, self._id, self._layers, self._limits = model, model_id, layers, limits
        self._length = length
        self._device = torch.device(model.cfg.device)
        self._scale = float(1 / model.blocks[0].attn.attn_scale)
        self._rotation = Rotation(model, length)
        self._row_lengths: list[int] = []

    @cached_property
    def _cache(self) -> RowCache:
        return RowCache(self._model, self._limits.rows, self._length)

    def read(
        self, requests: Sequence[Request], every_position: bool
    ) -> Iterator[tuple[int, Float[Tensor, "_position layer d_model"]]]:
        for tree in pack(requests, self._limits.tokens):
            wanted = [path if every_position else path[-1:] for path in tree.paths.values()]
            read = torch.tensor([node for path in wanted for node in path])
            states = self._run(tree.tokens, tree.positions, tree.edits, self._within(tree), read)
            yield from zip(tree.paths, states.split([len(path) for path in wanted]), strict=True)

    def room(self) -> int:
        # Waiting for several free rows lets their prompts share a pass and a prefix.
        free = self._limits.rows - len(self._row_lengths)
        return free if 4 * free >= self._limits.rows else 0

    def add(self, requests: Sequence[Request]) -> Float[Tensor, "row layer d_model"]:
        first_row = len(self._row_lengths)
        self._row_lengths += [len(request.ids) for request in requests]
        self._cache.reach(max(self._row_lengths))
        states = torch.empty(len(requests), len(self._layers), self._id.d_model)
        for tree in pack(requests, self._limits.tokens):
            last = torch.tensor([path[-1] for path in tree.paths.values()])
            attend = self._caching(tree, first_row)
            states[list(tree.paths)] = self._run(
                tree.tokens, tree.positions, tree.edits, attend, last
            )
        return states

    def step(self, tokens: list[int], edits: list[Edits]) -> Float[Tensor, "row layer d_model"]:
        positions = self._row_lengths
        self._row_lengths = [position + 1 for position in positions]
        length = max(self._row_lengths)
        self._cache.reach(length)
        rows, newest = torch.arange(len(tokens)), torch.tensor(positions)
        mask = self._additive((torch.arange(length) <= newest[:, None])[:, None, None])

        def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            self._cache.write(block, rows, newest, k, v)
            keys, values = self._cache.read(block, len(rows), length)
            # The heads that share a key head act as that head's queries, so keys are not repeated.
            grouped = q.view(len(q), keys.shape[1], -1, q.shape[-1])
            return F.scaled_dot_product_attention(
                grouped, keys, values, mask.to(q.device), scale=self._scale
            ).reshape(q.shape)

        return self._run(tokens, positions, edits, attend, rows)

    def rewind(self, row: int, count: int) -> bool:
        self._row_lengths[row] -= count
        return True

    def keep(self, rows: list[int]) -> list[int]:
        kept = set(rows)
        beyond = iter(row for row in rows if row >= len(rows))
        order = [row if row in kept else next(beyond) for row in range(len(rows))]
        for target, source in enumerate(order):
            if source != target:
                self._cache.move(source, target, self._row_lengths[source])
        self._row_lengths = [self._row_lengths[row] for row in order]
        return order

    def _within(self, tree: Tree) -> Attend:
        """Attention of each node to its ancestors. Small groups waste little on masked pairs."""
        size = 32 if self._device.type == "cpu" else 1024
        batches = [
            (keys.to(self._device), self._additive(visible[:, None]))
            for keys, visible in tree.attention_batches(size)
        ]
        counts = [len(keys) * mask.shape[2] for keys, mask in batches]

        def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            z = []
            for queries, (keys, mask) in zip(q.split(counts), batches, strict=True):
                seen = (x.index_select(0, keys.flatten().to(x.device)) for x in (k, v))
                query, key, value = (
                    x.unflatten(0, (len(keys), -1)).transpose(1, 2) for x in (queries, *seen)
                )
                attended = F.scaled_dot_product_attention(
                    query, key, value, mask.to(q.device), scale=self._scale, enable_gqa=True
                )
                z.append(attended.transpose(1, 2).flatten(0, 1))
            return torch.cat(z)

        return attend

    def _caching(self, tree: Tree, first_row: int) -> Attend:
        """Attention within the tree that also gives each row a copy of its keys and values."""
        within = self._within(tree)
        rows, positions, nodes = torch.tensor(
            [
                (first_row + number, position, node)
                for number, path in tree.paths.items()
                for position, node in enumerate(path)
            ]
        ).T

        def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            self._cache.write(block, rows, positions, k[nodes], v[nodes])
            return within(block, q, k, v)

        return attend

    def _additive(self, visible: Tensor) -> Tensor:
        return torch.where(visible, 0.0, -torch.inf).to(self._device, self._model.cfg.dtype)

    def _run(
        self,
        tokens: list[int],
        positions: list[int],
        edits: list[Edits],
        attend: Attend,
        read: Int[Tensor, "read"],
    ) -> Float[Tensor, "read layer d_model"]:
        model = self._model
        rotate = self._rotation.at(torch.tensor(positions), self._device)
        packed = torch.tensor([tokens], device=self._device)

        def forward() -> None:
            with fused(model, rotate, attend), compute_precision(self._id, fused_attention=True):
                # The class's method: a loaded model's own is wrapped in the stock arithmetic.
                type(model).forward(model, packed, attention_mask=torch.ones_like(packed))

        return hooked_pass(model, forward, edits=edits, read=read, layers=self._layers)
