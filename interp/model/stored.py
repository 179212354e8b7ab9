"""A pass whose states are read only when they are asked for, and only at the layers asked for."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, SupportsIndex, TypeVar

import numpy as np
import torch
from jaxtyping import Float

from interp.config.model import ModelId
from interp.errors import InputError
from interp.model.passes import Layers, Slot, read_first_states
from interp.records import States

Record = TypeVar("Record", bound=Sized)
Item = TypeVar("Item")
Rows = TypeVar("Rows", bound=States)
Span = tuple[list[int], int] | tuple[list[int], int, Sequence[int]]
"""Token ids, and how many of them come before a reply. States are kept at each of the reply's
tokens, or only at the ends of its steps, if their numbers of tokens follow."""
Wanted = SupportsIndex | Iterable[SupportsIndex] | None
"""One layer, several, or None for all. Layer 0 is the embedding."""


@dataclass(frozen=True, eq=False)
class Stored(Generic[Record]):
    """A finished pass. `load` gives its record."""

    model: ModelId
    layers: Layers
    """The layers that `load` can read."""
    with_states: Callable[[Layers], Record]

    def __len__(self) -> int:
        return len(self.record)

    @cached_property
    def record(self) -> Record:
        """Everything but the states."""
        return self.with_states(())

    def load(self, layers: Wanted = ()) -> Record:
        """The record with the states of `layers`. The default is none, and None means all kept."""
        wanted = self.layers if layers is None else self.model.check_layers(layers)
        for layer in wanted:
            if layer not in self.layers:
                raise InputError(
                    f"Layer {layer} is not kept; this run keeps {list(self.layers)}. "
                    f"Add {layer} to --layers."
                )
        return self.with_states(wanted)

    def then(self, change: Callable[[Record], Record]) -> "Stored[Record]":
        """The same pass, with a `change` made to its record whenever that is loaded."""
        return Stored(self.model, self.layers, lambda layers: change(self.with_states(layers)))

    def read(self: "Stored[Any]", layer: int) -> Float[np.ndarray, "row d_model"]:
        """One layer's states, of a pass that has one for each item."""
        return np.asarray(self.load([layer]).at(layer).numpy())


class Lazy(Sequence[Item]):
    """A list that makes each item when it is reached, so that all need not fit in memory."""

    def __init__(self, make: Callable[[int], Item], numbers: Sequence[int]) -> None:
        self._make, self._numbers = make, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, at: Any) -> Any:
        chosen = self._numbers[at]
        return list(map(self._make, chosen)) if isinstance(at, slice) else self._make(chosen)


def row_by_row(
    model: ModelId, layers: Layers, count: int, make: Callable[[int, Layers], Item]
) -> Stored[Sequence[Item]]:
    """A pass with a record for each row. `make` takes the row's number and the layers to load."""
    return Stored(model, layers, lambda wanted: Lazy(lambda row: make(row, wanted), range(count)))


@dataclass(frozen=True)
class Spans:
    """The states around replies that were given and not generated, read one layer at a time."""

    model: ModelId
    slots: Sequence[Slot]

    def before(self, layer: int) -> Float[np.ndarray, "row d_model"]:
        return read_first_states(self.model, self.slots, (layer,))[:, 0].numpy()

    def mean(self, layer: int) -> Float[np.ndarray, "row d_model"]:
        means = [slot.after(1) for slot in self.slots]
        return read_first_states(self.model, means, (layer,))[:, 0].numpy()

    def tokens(self, row: int, layers: Layers) -> Any:
        """The states of one reply, of shape (token or step, layer, d_model)."""
        slot = self.slots[row]
        reply = States(**no_states(self.model, slot.value("length")))
        return with_states(reply, slot.after(2), layers).resid


def no_states(model: ModelId, rows: int) -> dict[str, Any]:
    """The fields of `States`, for a record that has that many rows and no layers."""
    return {"model": model, "layers": (), "resid": torch.empty(rows, 0, model.d_model)}


def with_states(record: Rows, slot: Slot, layers: Layers) -> Rows:
    """A record that has no layers, with these. Its rows' states lie end to end from `slot` on."""
    if not layers:
        return record
    resid = slot.block.states(layers, slot.first_state, slot.first_state + len(record))
    return replace(record, layers=layers, resid=resid)
