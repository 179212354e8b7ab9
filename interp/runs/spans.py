"""Given tokens as a pass: the state before a span at their end, and those within it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch
from jaxtyping import Float

from interp.model.dialogue.prompter import Prompter
from interp.model.engine.decoding import Pace
from interp.model.subject import Subject
from interp.runs.passes import Finished, Inputs, Layers, Pass
from interp.runs.store import Place
from interp.runs.stored import StoredPass, read_columns

BEFORE, MEAN, TOKENS = range(3)
"""Where a row's states start. An empty span has only the first."""
MOST_BYTES_AT_ONCE = 2**28

Span = tuple[list[int], int]
"""Token ids, and how many of them come before the span."""


@dataclass(frozen=True)
class SpanPass(Pass):
    kind: ClassVar[str] = "spans"
    schema: ClassVar[pa.Schema] = pa.schema({"first_state": pa.int64(), "length": pa.int64()})

    spans: Sequence[Span]

    @property
    def most_states(self) -> int:
        return TOKENS + max(len(ids) - start for ids, start in self.spans)

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        return ((ids, {"start": start}) for ids, start in self.spans)

    def select(self, rows: Sequence[int]) -> "SpanPass":
        return SpanPass([self.spans[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        # The states before a span are captured too, so only a few rows are in memory at a time.
        longest = max(len(ids) for ids, _ in self.spans)
        step = max(MOST_BYTES_AT_ONCE // max(4 * longest * len(layers) * subject.id.d_model, 1), 1)
        for first in range(0, len(self.spans), step):
            spans = self.spans[first : first + step]
            captured = subject.capture([ids for ids, _ in spans], layers, positions="all").resid
            for row, ((_, start), resid) in enumerate(zip(spans, captured, strict=True), first):
                own = resid[start:]
                mean = [own.mean(0, keepdim=True)] if len(own) else []
                states = torch.cat([resid[start - 1 : start], *mean, own])
                yield Finished(row, {"length": len(own)}, [states])


class StoredSpans:
    """Reads one layer at a time."""

    def __init__(self, stored: StoredPass) -> None:
        self._stored = stored
        columns = read_columns(stored.places, SpanPass.schema.names)
        self._firsts, self._lengths = (columns[name].tolist() for name in SpanPass.schema.names)

    def before(self, layer: int) -> Float[np.ndarray, "row d_model"]:
        return self._one_each(BEFORE, layer)

    def mean(self, layer: int) -> Float[np.ndarray, "row d_model"]:
        return self._one_each(MEAN, layer)

    def tokens(self, row: int, layer: int) -> Float[np.ndarray, "token d_model"]:
        place, start = self._stored.places[row], self._firsts[row] + TOKENS
        return self._stored.states(place, (layer,), start, self._lengths[row])[:, 0].numpy()

    def _one_each(self, offset: int, layer: int) -> Float[np.ndarray, "row d_model"]:
        firsts = zip(self._stored.places, self._firsts, strict=True)
        places = [Place(place.shard, first + offset) for place, first in firsts]
        return self._stored.one_each(places, (layer,))[:, 0].numpy()
