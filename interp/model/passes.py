"""Passes. A pass is one kind of model work, such as judging or replying, over many prompts.

A row is computed from its tokens, edits and `inputs`, and a run folder stores it under a hash of
the same. So neither the kinds' names nor their inputs may change.
"""

import typing
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.data.statement import Statement
from interp.model.engine.request import Edits, Request
from interp.model.prompter import Marks, Prompter
from interp.tasks.verdict import READER_VERSION

Layers = tuple[int, ...]
GENERATING = ("trials", "branches", "answers", "final_answers", "solutions", "early_answers")
NEVER_EDITED = ("commitments", "spans")
USUAL_CUE = 16
"""A cue's tokens, for estimates."""


@dataclass(frozen=True)
class PassRow:
    """One prompt of a pass, with any part of the reply that is given and not generated."""

    prompt: list[int]
    inputs: dict[str, Any]
    """Whatever determines the result besides the tokens and the edits, as JSON."""
    edits: Edits = ()
    reply: list[int] = field(default_factory=list)
    item: Statement = field(default=Statement(""))
    protocol: Protocol = field(default=Protocol())
    """With `item`, it gives the task whose cue follows the reply, and which finds its answer."""
    marks: Marks = field(default=Marks())
    """What else a judgment reads on its way. They change no other result, so are no part of its
    key, and a stored row says which it had."""

    @property
    def ids(self) -> list[int]:
        return self.prompt + self.reply

    @property
    def request(self) -> Request:
        edits = tuple(edit for edit in self.edits if not edit.is_identity)
        return Request(self.prompt, edits, self.inputs.get("seed") or 0)


@dataclass(frozen=True)
class Pass:
    """Rows of one kind, which differ only in their tokens, seeds, edits and cues."""

    kind: str
    """A method of `Computer`, and a folder under a run's passes/."""
    rows: Sequence[PassRow]
    most_states: int = 1
    """Kept for a row."""
    most_new_tokens: int = 0
    """Computed for a row after its prompt."""

    @property
    def generates(self) -> bool:
        return self.kind in GENERATING


class Block(typing.Protocol):
    """The results of some rows: a shard on the disk, or one finished row in memory."""

    rules: int
    """The version of the rules by which any replies in it were read."""

    def value(self, row: int, column: str) -> Any:
        """None if the block has no such column."""

    def states(self, layers: Layers, start: int, stop: int) -> Float[Tensor, "state layer d_model"]:
        """These of its states, which lie end to end, in float32."""


class Slot(NamedTuple):
    """Where one row's result is: its block, its row there, and the first of its states."""

    block: Block
    row: int
    first_state: int

    def value(self, column: str) -> Any:
        return self.block.value(self.row, column)

    def after(self, states: int) -> "Slot":
        """The slot of a later state of the same row."""
        return self._replace(first_state=self.first_state + states)


class Passes(typing.Protocol):
    """What gives a pass's results: the model itself, or a run folder that stores them."""

    model: ModelId
    prompter: Prompter

    def compute_missing(self, work: Pass, layers: Layers) -> Sequence[Slot]:
        """Where each row's result is, with its states at these layers. The model is run for any
        rows that are not stored."""

    def compute_if_able(self, work: Pass, layers: Layers) -> Sequence[Slot | None]:
        """The same, but a folder that is open for reading gives None for rows that it lacks."""


@dataclass(eq=False)
class Finished:
    """One row's result, in memory."""

    columns: dict[str, Any]
    resid: Float[Tensor, "_state _layer _d_model"]
    """As the model computed them, in any dtype."""
    rules: int = READER_VERSION

    def value(self, row: int, column: str) -> Any:
        return self.columns.get(column)

    def states(self, layers: Layers, start: int, stop: int) -> Float[Tensor, "state layer d_model"]:
        # In memory, all the layers that were computed are always loaded.
        return self.resid[start:stop].contiguous().float()


def read_first_states(
    model: ModelId, slots: Sequence[Slot], layers: Layers
) -> Float[Tensor, "row layer d_model"]:
    """The first state at each of many slots. Each block is opened once."""
    resid, by_block = torch.empty(len(slots), len(layers), model.d_model), defaultdict(list)
    for target, slot in enumerate(slots if layers else ()):
        by_block[slot.block].append(target)
    for block, targets in by_block.items():
        firsts = [slots[target].first_state for target in targets]
        # In NumPy, since torch would wake its threads for each of these small copies.
        resid.numpy()[targets] = block.states(layers, 0, max(firsts) + 1).numpy()[firsts]
    return resid
