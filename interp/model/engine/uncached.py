"""The slow path: one unpadded prompt at a time, run from its first token at every step.

It serves models whose padded or cached pass is not their plain one.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.config.model import ModelId
from interp.model.engine.hooks import hooked_pass
from interp.model.engine.precision import compute_precision
from interp.model.engine.request import Edits, Read, Request


class UncachedRunner:
    def __init__(self, model: Any, model_id: ModelId, layers: Sequence[int]) -> None:
        self._model, self._id, self._layers = model, model_id, layers
        self._rows: list[list[tuple[int, Edits]]] = []

    def read(self, requests: Sequence[Request]) -> Iterator[Read]:
        for number, request in enumerate(requests):
            states = self._run(_inputs(request), request.positions)
            yield states, {number: [*range(len(states))]}

    def room(self) -> int:
        return 0 if self._rows else 1

    def step(
        self, tokens: list[int], edits: list[Edits], joining: Sequence[Request]
    ) -> Float[Tensor, "row layer d_model"]:
        for row, token, chain in zip(self._rows, tokens, edits, strict=True):
            row.append((token, chain))
        self._rows += map(_inputs, joining)
        return torch.cat([self._run(row, [len(row) - 1]) for row in self._rows])

    def rewind(self, row: int, count: int) -> bool:
        del self._rows[row][-count:]
        return True

    def keep(self, rows: list[int]) -> list[int]:
        self._rows = [self._rows[row] for row in rows]
        return rows

    def _run(
        self, row: list[tuple[int, Edits]], positions: list[int]
    ) -> Float[Tensor, "read layer d_model"]:
        ids, edits = zip(*row, strict=True)
        tokens = torch.tensor([ids], device=self._model.cfg.device)

        def forward() -> None:
            with compute_precision(self._id):
                self._model(tokens, attention_mask=torch.ones_like(tokens))

        read = torch.tensor(positions)
        return hooked_pass(
            self._model, forward, edits=edits, read=read, layers=self._layers, stop_early=False
        )


def _inputs(request: Request) -> list[tuple[int, Edits]]:
    return list(zip(request.ids, request.prompt_edits(), strict=True))
