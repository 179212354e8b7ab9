"""What the fast, stock and uncached paths all provide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from jaxtyping import Float
from torch import Tensor

from interp.model.request import Edits, Request


@dataclass(frozen=True)
class Limits:
    tokens: int
    """In one forward pass over prompts."""
    rows: int
    """Replies decoded at once."""


@runtime_checkable
class Runner(Protocol):
    """Runs the model for one call, and holds the key-value cache of the rows being decoded."""

    def read(
        self, requests: Sequence[Request], every_position: bool
    ) -> Iterator[tuple[int, Float[Tensor, "_position layer d_model"]]]:
        """Yield each request's number and states, in any order, and cache nothing."""

    def room(self) -> int:
        """How many rows are worth adding now."""

    def add(self, requests: Sequence[Request]) -> Float[Tensor, "row layer d_model"]:
        """Append a row for each request, and return the states at their last prompt tokens."""

    def step(self, tokens: list[int], edits: list[Edits]) -> Float[Tensor, "row layer d_model"]:
        """Feed every row one token."""

    def rewind(self, row: int, count: int) -> bool:
        """Forget a row's last tokens, and return True; or return False if the cache cannot."""

    def keep(self, rows: list[int]) -> list[int]:
        """Drop all other rows, and return these in their new order."""
