"""The stock path: the model's own forward pass on left-padded batches, with every hook point.

Masks and positions are explicit, because the pad id is often a real token of a chat.
"""

import inspect
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor
from transformer_lens import HookedTransformer
from transformer_lens.cache.key_value_cache import TransformerLensKeyValueCache
from transformers import DynamicCache

from interp.config.model import ModelId
from interp.model.engine.hooks import hooked_pass
from interp.model.engine.precision import compute_precision
from interp.model.engine.request import Edits, Limits, Read, Request


class StockRunner:
    def __init__(self, model: Any, model_id: ModelId, layers: Sequence[int], limits: Limits):
        self._model, self._id, self._layers, self._limits = model, model_id, layers, limits
        self._new_cache: Any = HookedCache if isinstance(model, HookedTransformer) else BridgeCache
        self._mask = torch.zeros(0, 0, dtype=torch.long)

    def read(self, requests: Sequence[Request]) -> Iterator[Read]:
        waiting = sorted(range(len(requests)), key=lambda i: -len(requests[i].ids))
        while waiting:
            size = max(self._limits.tokens // len(requests[waiting[0]].ids), 1)
            batch, waiting = waiting[:size], waiting[size:]
            states, rows = self._prefill([requests[i] for i in batch]), count()
            yield states, {i: [next(rows) for _ in requests[i].positions] for i in batch}

    def room(self) -> int:
        return 0 if len(self._mask) else self._limits.rows

    def step(
        self, tokens: list[int], edits: list[Edits], joining: Sequence[Request]
    ) -> Float[Tensor, "row layer d_model"]:
        if joining:  # there is room only once every row is done
            return self._prefill(joining)
        column = torch.tensor(tokens)[:, None]
        self._mask = torch.cat([self._mask, torch.ones_like(column)], dim=1)
        return self._run(column, edits, torch.arange(len(tokens)))

    def rewind(self, row: int, count: int) -> bool:
        if not isinstance(self._cache, HookedCache):  # a bridge's may be windowed or recurrent
            return False
        self._cache.rewind(row, count)
        _shift_right(self._mask[row], count)
        return True

    def keep(self, rows: list[int]) -> list[int]:
        self._mask = self._mask[rows]
        if rows:
            self._cache.keep(torch.tensor(rows).to(self._model.cfg.device))
        return rows

    def _prefill(self, requests: Sequence[Request]) -> Float[Tensor, "read layer d_model"]:
        width = max(len(request.ids) for request in requests)
        pads = [width - len(request.ids) for request in requests]
        pairs = list(zip(pads, requests, strict=True))
        tokens = torch.tensor([[0] * pad + request.ids for pad, request in pairs])
        edits = [chain for pad, request in pairs for chain in [()] * pad + request.prompt_edits()]
        self._mask = (torch.arange(width) >= torch.tensor(pads)[:, None]).long()
        self._cache = self._new_cache(self._model, len(requests))
        each = enumerate(pairs)
        read = [row * width + pad + at for row, (pad, request) in each for at in request.positions]
        return self._run(tokens, edits, torch.tensor(read))

    def _run(
        self, tokens: Int[Tensor, "row new"], edits: list[Edits], read: Int[Tensor, "read"]
    ) -> Float[Tensor, "read layer d_model"]:
        device = self._model.cfg.device

        def forward() -> None:
            with compute_precision(self._id):
                self._cache.forward(tokens.to(device), self._mask.to(device))

        # Every block runs, so that a user's hooks on later ones fire.
        return hooked_pass(
            self._model, forward, edits=edits, read=read, layers=self._layers, stop_early=False
        )


class UncachedRunner(StockRunner):
    """The slow path: one unpadded prompt at a time, run from its first token at every step.

    It serves models whose padded or cached pass is not their plain one.
    """

    def __init__(self, model: Any, model_id: ModelId, layers: Sequence[int]) -> None:
        super().__init__(model, model_id, layers, Limits(tokens=1, rows=1))
        self._new_cache, self._rows = NoCache, list[Request]()

    def room(self) -> int:
        return 0 if self._rows else 1

    def step(
        self, tokens: list[int], edits: list[Edits], joining: Sequence[Request]
    ) -> Float[Tensor, "row layer d_model"]:
        going = [
            Request([*row.ids, token], token_edits=[*row.prompt_edits(), chain])
            for row, token, chain in zip(self._rows, tokens, edits, strict=True)
        ]
        self._rows = [*going, *joining]
        return torch.cat([self._prefill([row]) for row in self._rows])

    def rewind(self, row: int, count: int) -> bool:
        ids, edits = self._rows[row].ids, self._rows[row].prompt_edits()
        self._rows[row] = Request(ids[:-count], token_edits=edits[:-count])
        return True

    def keep(self, rows: list[int]) -> list[int]:
        self._rows = [self._rows[row] for row in rows]
        return rows


class NoCache:
    def __init__(self, model: Any, rows: int) -> None:
        self._model = model

    def forward(self, tokens: Int[Tensor, "row new"], mask: Int[Tensor, "row position"]) -> None:
        self._model(tokens, attention_mask=mask)


class HookedCache:
    def __init__(self, model: Any, rows: int) -> None:
        self._model = model
        self._cache = TransformerLensKeyValueCache.init_cache(model.cfg, model.cfg.device, rows)

    def forward(self, tokens: Int[Tensor, "row new"], mask: Int[Tensor, "row position"]) -> None:
        self._model(tokens, attention_mask=mask[:, -tokens.shape[1] :], past_kv_cache=self._cache)

    def rewind(self, row: int, count: int) -> None:
        """More padding takes the tokens' place. A gap would throw out a sliding window."""
        _shift_right(self._cache.previous_attention_mask[row], count)
        for entry in self._cache.entries:
            _shift_right(entry.past_keys[row], count)
            _shift_right(entry.past_values[row], count)

    def keep(self, rows: Int[Tensor, "row"]) -> None:
        self._cache.previous_attention_mask = self._cache.previous_attention_mask[rows]
        for entry in self._cache.entries:
            kept = rows.to(entry.past_keys.device)
            entry.past_keys, entry.past_values = entry.past_keys[kept], entry.past_values[kept]


class BridgeCache:
    def __init__(self, model: Any, rows: int) -> None:
        self._model = model
        self._cache = DynamicCache(config=model.original_model.config)
        renamed = "cache" in inspect.signature(model.original_model.forward).parameters
        self._argument = "cache" if renamed else "past_key_values"

    def forward(self, tokens: Int[Tensor, "row new"], mask: Int[Tensor, "row position"]) -> None:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        cache = {self._argument: self._cache, "use_cache": True}
        self._model(tokens, attention_mask=mask, position_ids=positions, **cache)

    def keep(self, rows: Int[Tensor, "row"]) -> None:
        self._cache.reorder_cache(rows)


def _shift_right(row: Shaped[Tensor, "position ..."], count: int) -> None:
    row[count:] = row[:-count].clone()
    row[:count].zero_()
