"""Running prompts as prefix trees, and replies as rows that are refilled when they finish.

A pass holds the rows' next tokens and then a tree of prompts. Few rows leave a processor waiting
for the weights, so the prompts that join them cost little.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.model.engine.fast.attention import attention
from interp.model.engine.fast.block import Attend, FusedBlock, Rotation, fused
from interp.model.engine.fast.cache import RowCache
from interp.model.engine.fast.tree import Tree, pack
from interp.model.engine.hooks import hooked_pass, upload
from interp.model.engine.request import Edits, Limits, Read, Request


class FastRunner:
    def __init__(self, model: Any, layers: Sequence[int], limits: Limits, length: int) -> None:
        self._model, self._layers, self._limits, self._length = model, layers, limits, length
        self._device = torch.device(model.cfg.device)
        self._scale = float(1 / model.blocks[0].attn.attn_scale)
        self._blocks = [FusedBlock(block) for block in model.blocks]
        self._rotation = Rotation(model, length)
        self._row_lengths: list[int] = []
        # The trunk is the prompt that was computed last. The next one goes on from it.
        self._trunk_steps: Sequence[int] = ()
        self._trunk_keys_values: dict[int, Float[Tensor, "token 2 head d_head"]] = {}
        self._trunk_state: Float[Tensor, "1 layer d_model"]

    @cached_property
    def _cache(self) -> RowCache:
        return RowCache(self._model, self._limits.rows, self._length)

    def read(self, requests: Sequence[Request]) -> Iterator[Read]:
        order = sorted(range(len(requests)), key=lambda number: requests[number].steps)
        numbers = iter(order)
        for tree in pack([requests[number] for number in order], self._limits.tokens):
            row_of: dict[int, int] = {}  # a node that requests share is read once
            rows = {
                number: [
                    row_of.setdefault(path[p], len(row_of)) for p in requests[number].positions
                ]
                for path, number in zip(tree.paths, numbers, strict=False)
            }
            yield self._run([], [], tree, [*row_of]), rows

    def room(self) -> int:
        return self._limits.rows - len(self._row_lengths)

    def step(
        self, tokens: list[int], edits: list[Edits], joining: Sequence[Request]
    ) -> Float[Tensor, "row layer d_model"]:
        going = len(tokens)
        self._row_lengths = [n + 1 for n in self._row_lengths] + [len(r.ids) for r in joining]
        self._cache.resize(max(self._row_lengths), going)

        repeats = len(list(takewhile(lambda one: one.steps == self._trunk_steps, joining)))
        for row in range(going, going + repeats):
            for block, keys_values in self._trunk_keys_values.items():
                self._cache.fill(block, row, keys_values)
        repeated = [self._trunk_state] * repeats if repeats else []

        trees = list(pack(joining[repeats:], self._limits.tokens, self._trunk_steps))
        of_rows, of_prompts, first_row = [], [], going + repeats
        for tree in trees or ([Tree()] if tokens else []):
            states = self._run(tokens, edits, tree, [path[-1] for path in tree.paths], first_row)
            of_rows.append(states[: len(tokens)])
            of_prompts.append(states[len(tokens) :])
            tokens, edits, first_row = [], [], first_row + len(tree.paths)
        if trees:
            self._trunk_steps, self._trunk_state = joining[-1].steps, of_prompts[-1][-1:].clone()
        return torch.cat(of_rows + repeated + of_prompts)

    def rewind(self, row: int, count: int) -> bool:
        self._row_lengths[row] -= count
        return True

    def keep(self, rows: list[int]) -> list[int]:
        kept = set(rows)
        beyond = iter(row for row in rows if row >= len(rows))
        order = [row if row in kept else next(beyond) for row in range(len(rows))]
        for target, source in enumerate(order):
            if source != target:
                self._cache.move(source, target)
        self._row_lengths = [self._row_lengths[row] for row in order]
        return order

    def keys_values(self, row: int, count: int) -> Float[Tensor, "block token 2 head d_head"]:
        """Those of a row's last `count` tokens."""
        length = self._row_lengths[row]
        return self._cache.copy(row, slice(length - count, length)).contiguous()

    def restore(self, keys_values: Float[Tensor, "block token 2 head d_head"]) -> None:
        """Append a row that has already taken these tokens."""
        self._cache.resize(max(keys_values.shape[1], self._cache.width), len(self._row_lengths))
        for block, of_block in enumerate(keys_values):
            self._cache.fill(block, len(self._row_lengths), of_block)
        self._row_lengths.append(keys_values.shape[1])

    def _run(
        self,
        tokens: list[int],
        edits: list[Edits],
        tree: Tree,
        nodes: list[int],
        first_row: int | None = None,
    ) -> Float[Tensor, "read layer d_model"]:
        """The states of the rows' tokens, and then of these nodes. The tree's prompts become the
        rows from `first_row` on, if that is given."""
        model, going = self._model, len(tokens)
        newest = [length - 1 for length in self._row_lengths[:going]]
        inputs = torch.tensor([tokens + tree.tokens, newest + tree.positions]).to(self._device)
        packed, positions = inputs[:1], inputs[1]
        parts = [(slice(going), self._along_rows(positions[:going]))] if going else []
        parts += [(slice(going, None), self._within(tree, first_row))] if tree.paths else []

        def attend(block: int, q: Tensor, keys_values: Tensor) -> Tensor:
            z = [part(block, q[span], keys_values[span]) for span, part in parts]
            return torch.cat(z) if len(z) > 1 else z[0]

        def forward() -> None:
            with fused(model, self._blocks, self._rotation.at(positions), attend):
                # The class's method: a loaded model's own is wrapped in the stock arithmetic.
                type(model).forward(model, packed, attention_mask=torch.ones_like(packed))

        read = torch.tensor([*range(going), *(going + node - tree.past for node in nodes)])
        return hooked_pass(model, forward, edits=edits + tree.edits, read=read, layers=self._layers)

    def _along_rows(self, positions: Tensor) -> Attend:
        """Attention of each row's new token to that row."""
        rows = torch.arange(len(positions), device=self._device)
        keys = torch.arange(self._cache.width, device=self._device)
        mask = self._additive((keys <= positions[:, None])[:, None])

        def attend(block: int, q: Tensor, keys_values: Tensor) -> Tensor:
            self._cache.write(block, rows, positions, keys_values)
            return attention(q, self._cache.read(block, len(rows)), mask, self._scale)

        return attend

    def _within(self, tree: Tree, first_row: int | None) -> Attend:
        """Attention of each node to its ancestors. Small groups waste little on masked pairs."""
        batches = tree.attention_batches(32 if self._device.type == "cpu" else 256)
        copies = [
            (row, position, node)
            for row, path in ([] if first_row is None else enumerate(tree.paths, first_row))
            for position, node in enumerate(path)
        ]
        indices = [torch.tensor(copies, dtype=torch.long).view(-1, 3), torch.tensor(tree.paths[-1])]
        places, trunk, *spans = upload(indices + [span for _, span in batches], self._device)
        counts: list[int] = []
        masks = []
        for (size, _), (keys, ends) in zip(batches, spans, strict=True):
            nodes = torch.arange(len(keys) * size, device=self._device).view(len(keys), size, 1)
            queries = tree.past + sum(counts) + nodes
            masks.append(self._additive((keys[:, None] <= queries) & (queries < ends[:, None])))
            counts.append(len(keys) * size)

        def attend(block: int, q: Tensor, keys_values: Tensor) -> Tensor:
            def of(nodes: Tensor) -> Tensor:
                chosen = keys_values.index_select(0, nodes.flatten().to(q.device))
                return chosen.view(*nodes.shape, *chosen.shape[1:])

            if tree.past:
                keys_values = torch.cat([self._trunk_keys_values[block][: tree.past], keys_values])
            self._trunk_keys_values[block] = of(trunk)
            if copies:
                self._cache.write(block, places[:, 0], places[:, 1], of(places[:, 2]))
            z = [
                attention(queries, of(keys).permute(2, 0, 3, 1, 4), mask, self._scale)
                for queries, (keys, _), mask in zip(q.split(counts), spans, masks, strict=True)
            ]
            return torch.cat(z)

        return attend

    def _additive(
        self, visible: Bool[Tensor, "group query key"]
    ) -> Float[Tensor, "group query key"]:
        mask = torch.zeros_like(visible, dtype=self._model.cfg.dtype)
        return mask.masked_fill_(~visible, -torch.inf)
