"""Running requests: which path, in what batches, and again if memory runs out."""

import gc
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens import HookedTransformer

from interp.config.model import ModelId
from interp.errors import InputError
from interp.model.engine.backlog import finished_rows
from interp.model.engine.decoding import Decoder, Decoding, Row, Step
from interp.model.engine.fast.block import can_fuse
from interp.model.engine.fast.runner import FastRunner
from interp.model.engine.head import Head, VerdictIds
from interp.model.engine.hooks import exclusive
from interp.model.engine.journal import Journal
from interp.model.engine.next_token import NextToken, NextTokenReader
from interp.model.engine.request import Limits, Request, Runner
from interp.model.engine.stock import StockRunner, UncachedRunner
from interp.model.hardware import DTYPES, free_memory, is_out_of_memory, total_memory
from interp.progress import notice, progress

Result = TypeVar("Result")

MOST_ROWS = 256
MOST_TOKENS_ON_A_CPU = 1024
MOST_TOKENS_ON_A_GPU = 8192
BYTES_A_LOGIT = 24  # in float32, and twice in float64 when sampling


class Engine:
    """Runs the model. It has two operations: `read` given tokens, and `decode` new ones.

    Both give states on the CPU, in the dtype of the model's arithmetic.
    """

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
        self, requests: Sequence[Request], layers: Sequence[int]
    ) -> list[Float[Tensor, "_position layer d_model"]]:
        """Each request's states, at the positions that it keeps."""
        return [states for states, _ in self.read_and_score(requests, layers)]

    def read_and_score(
        self, requests: Sequence[Request], layers: Sequence[int]
    ) -> list[tuple[Float[Tensor, "_position _layer _d_model"], list[float]]]:
        """The same, each with the log-probabilities of the tokens that it scores. Those need the
        last layer to be among the `layers`."""
        for request in requests:
            self.check_ids(request.ids)
        if not layers:
            return [(torch.empty(len(one.kept), 0, self.id.d_model), []) for one in requests]

        def work(pending: dict[int, Request]) -> Iterator[tuple[int, tuple[Tensor, list[float]]]]:
            numbers, batch = list(pending), list(pending.values())
            runner = self._sized_runner(layers, len(batch), max(len(one.ids) for one in batch))
            for states, rows_of in runner.read(batch):
                kept, scored = list[int](), list[tuple[int, int]]()
                for i, rows in rows_of.items():
                    kept += rows[: len(batch[i].kept)]
                    tokens = (batch[i].ids[at] for at in batch[i].scored)
                    scored += zip(rows[len(batch[i].kept) :], tokens, strict=True)
                scores = iter(self._log_probabilities(states, layers, scored) if scored else ())
                if kept != [*range(len(states))]:
                    states = states[torch.tensor(kept).to(states.device)]
                each = states.cpu().split([len(batch[i].kept) for i in rows_of])
                for i, own in zip(rows_of, each, strict=True):
                    yield numbers[i], (own, [next(scores) for _ in batch[i].scored])

        return in_order("Reading", len(requests), self._each(requests, work))

    def readings(
        self, requests: Sequence[Request], layers: Sequence[int], verdict_ids: VerdictIds
    ) -> tuple[Float[Tensor, "request layer d_model"], list[NextToken]]:
        """The states after each request, and what the model expects there."""
        needed = self.with_last(layers)
        states = torch.cat(
            self.read(requests, needed) or [torch.empty(0, len(needed), self.id.d_model)]
        )
        reader = NextTokenReader(self.head, verdict_ids)
        parts = self.in_parts(states[:, needed.index(self.last_layer)], reader.read)
        return states[:, : len(layers)].contiguous(), [one for part in parts for one in part]

    def with_last(self, layers: Sequence[int]) -> tuple[int, ...]:
        """The layers, and after them the last, which logits come from."""
        return tuple(dict.fromkeys([*layers, self.last_layer]))

    def in_parts(
        self, final: Float[Tensor, "row d_model"], read: Callable[[Tensor], Result]
    ) -> list[Result]:
        """Call `read` on as many rows at a time as there is memory for the logits of."""
        start = 0

        def work() -> Iterator[Result]:
            nonlocal start
            rows = max(min(len(final), MOST_ROWS) >> self._halvings, 1)
            self._last_limits = Limits(rows, rows)
            for part in final[start:].split(rows):
                yield read(part)
                start += len(part)

        return list(self._with_retries(work))

    def decode(
        self,
        requests: Sequence[Request],
        layers: Sequence[int],
        settings: Decoding,
        finish: Callable[[Row, Float[Tensor, "reading layer d_model"]], Result],
        cue_length: int = 0,
    ) -> Iterator[tuple[int, Result]]:
        """Each request's number as soon as it is done, and what `finish` makes of its row and of
        the states at its readings."""

        def work(pending: dict[int, Request]) -> Iterator[tuple[int, Result]]:
            steps = self.stream(pending, layers, settings, cue_length)
            for row, states in finished_rows(steps, len(layers), settings.pace.scratch):
                yield row.number, finish(row, states)
                del states  # or a long reply would stay in memory until the next one is done

        return self._each(requests, work)

    def stream(
        self,
        requests: dict[int, Request],
        layers: Sequence[int],
        settings: Decoding,
        cue_length: int = 0,
    ) -> Iterator[Step]:
        """Each step. Its states start with `layers`; any others that decoding needs follow."""
        batch = list(requests.values())
        for request in batch:
            self.check_ids(request.ids)
        watched = [edit.trigger.layer for r in batch for edit in r.edits if edit.trigger]
        needed = self.with_last([*layers, *watched])
        length = max(len(r.ids) - r.replied for r in batch) + settings.max_new_tokens + cue_length
        pace, journal = settings.pace, None
        is_journalled = pace.journal and self.is_fast
        rows = pace.journalled_rows if is_journalled else pace.rows
        runner = self._sized_runner(needed, min(len(batch), rows or MOST_ROWS), length)
        if pace.journal and isinstance(runner, FastRunner):
            journal = Journal(pace.journal, runner, needed)

        def read_alone(request: Request) -> tuple[Tensor, NextToken]:
            states, (reading,) = self.readings([request], needed, settings.verdict_ids)
            return states[0], reading

        decoder = Decoder(runner, self.head, settings, needed, self.last_layer, read_alone, journal)
        return decoder.run(requests)

    def check_ids(self, ids: list[int]) -> list[int]:
        """The token ids, if the model has them all."""
        if ids and not 0 <= min(ids) <= max(ids) < self.model.cfg.d_vocab:
            raise InputError(
                f"A token id is outside the model's range, 0 to {self.model.cfg.d_vocab - 1}. "
                "Use the tokenizer that was saved with the weights."
            )
        return ids

    @property
    def is_fast(self) -> bool:
        with exclusive(self.model):  # or another thread's hooks would count as the user's
            return can_fuse(self.model)

    def runner(self, layers: Sequence[int], limits: Limits, length: int) -> Runner:
        """For sequences of up to `length` tokens."""
        if length > self.longest_batched:
            return UncachedRunner(self.model, self.id, layers)
        if self.is_fast:
            return FastRunner(self.model, layers, limits, length)
        return StockRunner(self.model, self.id, layers, limits)

    def _log_probabilities(
        self,
        states: Float[Tensor, "state layer d_model"],
        layers: Sequence[int],
        pairs: list[tuple[int, int]],
    ) -> list[float]:
        """For each pair of a state's row and a token, that token's log-probability after it."""
        rows, tokens = torch.tensor(pairs).T
        final, found = states[:, layers.index(self.last_layer)], torch.empty(len(pairs))
        for part in rows.unique().split(max(MOST_ROWS >> self._halvings, 1)):
            logs = self.head(final[part.to(final.device)]).log_softmax(dim=-1)
            own = torch.isin(rows, part)
            at = torch.stack([torch.searchsorted(part, rows[own]), tokens[own]]).to(logs.device)
            found[own] = logs[at[0], at[1]].cpu()
        return found.tolist()

    def _each(
        self,
        requests: Sequence[Request],
        work: Callable[[dict[int, Request]], Iterator[tuple[int, Result]]],
    ) -> Iterator[tuple[int, Result]]:
        pending = dict(enumerate(requests))
        for number, result in self._with_retries(lambda: work(dict(pending)) if pending else ()):
            del pending[number]
            yield number, result
            del result  # or a long reply would stay in memory until the next one is done

    def _with_retries(self, work: Callable[[], Iterable[Result]]) -> Iterator[Result]:
        """`work` must go on from what it has already yielded."""
        while True:
            try:
                yield from work()
                return
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._halve()
            gc.collect()
            torch.cuda.empty_cache()

    def _halve(self) -> None:
        if self._last_limits == Limits(tokens=1, rows=1):
            self._halvings = 0
            raise InputError(
                "The GPU ran out of memory on a single prompt. Shorten the prompts or replies, "
                "free the GPU, or spread the model with --device cuda:0,cuda:1."
            )
        self._halvings += 1
        notice("The GPU ran out of memory; going on with batches half the size.")

    def _sized_runner(self, layers: Sequence[int], count: int, length: int) -> Runner:
        self._last_limits = limits = self._limits(count, length, len(layers), self.is_fast)
        return self.runner(layers, limits, length)

    def _limits(self, count: int, length: int, layers: int, fast: bool) -> Limits:
        """Half of the memory that the weights leave is for the rows' cache and logits, and a
        quarter for activations."""
        cfg, weights = self.model.cfg, Counter[torch.device]()
        for parameter in self.model.parameters():
            weights[parameter.device] += parameter.nbytes
        # Other batches round otherwise, so what else is on a GPU must not change them. Only a GPU
        # can go on after running out, though.
        free = min(
            total_memory(device) - size if device.type == "cuda" else free_memory(device, size)
            for device, size in weights.items()
        )

        size = DTYPES[self.id.compute_dtype].itemsize
        key_width = (cfg.n_key_value_heads or cfg.n_heads) * cfg.d_head
        cache = 2 * cfg.n_layers * key_width * size // len(weights)
        token = ((8 + 2 * layers) * cfg.d_model + 3 * (cfg.d_mlp or 4 * cfg.d_model)) * size
        if not fast:  # whole prompts are in flight, with their attention patterns
            token += cache + 3 * 4 * cfg.n_heads * length
        row = length * (cache if fast else token) + BYTES_A_LOGIT * cfg.d_vocab

        on_cpu = torch.device("cpu") in weights
        most_tokens = MOST_TOKENS_ON_A_CPU if on_cpu else MOST_TOKENS_ON_A_GPU
        count = min(count, self._batch_size or count)
        rows = min(count, MOST_ROWS, free // 2 // row)
        tokens = min(count * length, most_tokens, free // 4 // token)
        return Limits(max(tokens >> self._halvings, 1), max(rows >> self._halvings, 1))


def in_order(description: str, count: int, finished: Iterable[tuple[int, Result]]) -> list[Result]:
    """Wait for numbered results, and show the progress."""
    results: dict[int, Result] = {}
    with progress(description, count) as advance:
        for number, result in finished:
            results[number] = result
            advance(1)
    return [results[number] for number in range(count)]


def rotary_switch(model: Any) -> float:
    """LongRoPE changes every position's rotation once a batch's longest row passes this length."""
    config = getattr(getattr(model, "original_model", model), "config", None)
    rope = getattr(config and config.get_text_config(), "rope_parameters", None) or {}
    is_long = rope.get("rope_type") == "longrope"
    return float(rope["original_max_position_embeddings"]) if is_long else math.inf
