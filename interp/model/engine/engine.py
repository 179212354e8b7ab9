"""Running requests: which path, in what batches, and again if memory runs out."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens import HookedTransformer

from interp.config.model import ModelId
from interp.errors import InputError
from interp.model.engine.decoding import Decoder, Decoding, NextToken, Row, read_next
from interp.model.engine.fast.block import can_fuse
from interp.model.engine.fast.runner import FastRunner
from interp.model.engine.head import Head, VerdictIds
from interp.model.engine.hooks import exclusive
from interp.model.engine.request import Limits, Request, Runner
from interp.model.engine.stock import StockRunner
from interp.model.engine.uncached import UncachedRunner
from interp.model.hardware import DTYPES, free_memory
from interp.progress import notice, progress

Result = TypeVar("Result")

MOST_ROWS = 256
MOST_TOKENS_ON_A_CPU = 1024
MOST_TOKENS_ON_A_GPU = 8192


class Engine:
    def __init__(self, model: Any, model_id: ModelId, batch_size: int | None = None) -> None:
        self.model, self.id = model, model_id
        self.head = Head(model, model_id)
        self.last_layer = model_id.n_layers - 1
        self.is_hooked = isinstance(model, HookedTransformer)
        self.longest_batched = rotary_switch(model)
        """Sequences of more tokens than this take the uncached path."""
        self._batch_size = batch_size
        self._halvings = 0
        self._last_limits: Limits | None = None

    def read(
        self, requests: Sequence[Request], layers: Sequence[int], every_position: bool = False
    ) -> list[Float[Tensor, "_position layer d_model"]]:
        """Each request's states, at its last prompt token or at all of them."""
        if not layers:
            counts = [len(request.ids) if every_position else 1 for request in requests]
            return [torch.empty(count, 0, self.id.d_model) for count in counts]

        def work(pending: dict[int, Request]) -> Iterator[tuple[int, Tensor]]:
            numbers, batch = list(pending), list(pending.values())
            for i, states in self._sized_runner(batch, layers, 0).read(batch, every_position):
                yield numbers[i], states

        return self._complete("Reading", requests, work)

    def readings(
        self, requests: Sequence[Request], layers: Sequence[int], verdict_ids: VerdictIds
    ) -> list[NextToken]:
        """What the model expects after each request. The states start with `layers`."""
        needed = list(dict.fromkeys([*layers, self.last_layer]))
        last = needed.index(self.last_layer)
        return [
            reading
            for states in torch.cat(self.read(requests, needed)).split(MOST_ROWS)
            for reading in read_next(self.head, states, last, verdict_ids)[0]
        ]

    def decode(
        self,
        requests: Sequence[Request],
        layers: Sequence[int],
        settings: Decoding,
        finish: Callable[[Row], Result],
        cue_length: int = 0,
    ) -> list[Result]:
        """`finish` turns each row into a result as soon as it is done, so that it can be freed."""

        def work(pending: dict[int, Request]) -> Iterator[tuple[int, Result]]:
            for row in self.stream(pending, layers, settings, cue_length):
                if row.done:
                    yield row.number, finish(row)

        return self._complete("Generating", requests, work)

    def stream(
        self,
        requests: dict[int, Request],
        layers: Sequence[int],
        settings: Decoding,
        cue_length: int = 0,
    ) -> Iterator[Row]:
        """Rows as they grow. Their states start with `layers`; any that decoding needs follow."""
        batch = list(requests.values())
        watched = [edit.trigger.layer for r in batch for edit in r.edits if edit.trigger]
        needed = list(dict.fromkeys([*layers, *watched, self.last_layer]))
        runner = self._sized_runner(batch, needed, settings.max_new_tokens + cue_length)

        def read_alone(request: Request) -> NextToken:
            return self.readings([request], needed, settings.verdict_ids)[0]

        decoder = Decoder(runner, self.head, settings, needed, self.last_layer, read_alone)
        return decoder.run(requests)

    @property
    def is_fast(self) -> bool:
        with exclusive(self.model):  # or another thread's hooks would count as the user's
            return can_fuse(self.model)

    def runner(self, layers: Sequence[int], limits: Limits, length: int) -> Runner:
        """For sequences of up to `length` tokens."""
        if length > self.longest_batched:
            return UncachedRunner(self.model, self.id, layers)
        if self.is_fast:
            return FastRunner(self.model, self.id, layers, limits, length)
        return StockRunner(self.model, self.id, layers, limits)

    def _complete(
        self,
        description: str,
        requests: Sequence[Request],
        work: Callable[[dict[int, Request]], Iterator[tuple[int, Result]]],
    ) -> list[Result]:
        results: dict[int, Result] = {}
        with progress(description, len(requests)) as advance:
            while pending := {i: r for i, r in enumerate(requests) if i not in results}:
                try:
                    for number, result in work(pending):
                        results[number] = result
                        advance(1)
                except torch.OutOfMemoryError:
                    self._halve()
                else:
                    break
                gc.collect()
                torch.cuda.empty_cache()
        return [results[number] for number in range(len(requests))]

    def _halve(self) -> None:
        if self._last_limits == Limits(tokens=1, rows=1):
            self._halvings = 0
            raise InputError(
                "The GPU ran out of memory on a single prompt. Shorten the prompts or replies, "
                "free the GPU, or spread the model with --device cuda:0,cuda:1."
            )
        self._halvings += 1
        notice("The GPU ran out of memory; going on with batches half the size.")

    def _sized_runner(
        self, requests: Sequence[Request], layers: Sequence[int], new_tokens: int
    ) -> Runner:
        length = max(len(request.ids) for request in requests) + new_tokens
        self._last_limits = limits = self._limits(len(requests), length, self.is_fast)
        return self.runner(layers, limits, length)

    def _limits(self, count: int, length: int, fast: bool) -> Limits:
        """Half of the free memory is for the rows' cache, and a quarter for activations."""
        cfg = self.model.cfg
        parameters = list(self.model.parameters())
        weight_bytes = sum(parameter.nbytes for parameter in parameters)
        devices = {parameter.device for parameter in parameters}
        free = min(free_memory(device, weight_bytes) for device in devices)

        size = DTYPES[self.id.compute_dtype].itemsize
        key_width = (cfg.n_key_value_heads or cfg.n_heads) * cfg.d_head
        cache = 2 * cfg.n_layers * key_width * size // len(devices)
        token = (8 * cfg.d_model + 3 * (cfg.d_mlp or 4 * cfg.d_model)) * size
        if not fast:  # whole prompts are in flight, with their attention patterns
            token += cache + 3 * 4 * cfg.n_heads * length
        row = length * (cache if fast else token) + 3 * 4 * cfg.d_vocab

        most_tokens = MOST_TOKENS_ON_A_CPU if parameters[0].is_cpu else MOST_TOKENS_ON_A_GPU
        count = min(count, self._batch_size or count)
        rows = min(count, MOST_ROWS, free // 2 // row)
        tokens = min(count * length, most_tokens, free // 4 // token)
        return Limits(max(tokens >> self._halvings, 1), max(rows >> self._halvings, 1))


def rotary_switch(model: Any) -> float:
    """LongRoPE changes every position's rotation once a batch's longest row passes this length."""
    config = getattr(getattr(model, "original_model", model), "config", None)
    rope = getattr(config and config.get_text_config(), "rope_parameters", None) or {}
    is_long = rope.get("rope_type") == "longrope"
    return float(rope["original_max_position_embeddings"]) if is_long else math.inf
