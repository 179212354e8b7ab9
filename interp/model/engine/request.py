"""What a runner is given, and what the fast, stock and uncached runners all provide."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

from jaxtyping import Float
from torch import Tensor

from interp.edits import Edit

Edits = tuple[Edit, ...]
Fired = Mapping[Edit, int]
"""For each edit whose trigger has fired, the generated token at which it did."""
Cue = tuple[int, list[int]]
"""How many of a reply's last tokens to drop, and the ids to append."""

NO_CUE: Cue = (0, [])


@dataclass(frozen=True)
class Request:
    """One prompt on its way through the model, and which of its positions each edit reaches."""

    ids: list[int]
    edits: Edits = ()
    seed: int = 0
    cue_for: Callable[[list[int]], Cue] | None = None
    """Given the finished reply, its cue."""
    token_edits: list[Edits] | None = None
    """The edits at each of `ids`, where those hold a reply as well as a prompt."""
    replied: int = 0
    """How many of the last `ids` are the start of the reply."""
    fired: Fired = field(default_factory=dict)
    """The triggers that fired within those."""

    @cached_property
    def steps(self) -> list[int]:
        """A number for each token and its edits. Prompts share work as far as these agree."""
        if not self.edits and self.token_edits is None:
            return self.ids
        edits = self.prompt_edits()
        codes = {chain: int("0" + "".join(e.key for e in chain), 16) << 32 for chain in set(edits)}
        return [token + codes[chain] for token, chain in zip(self.ids, edits, strict=True)]

    def prompt_edits(self) -> list[Edits]:
        """The edits at each prompt token."""
        if self.token_edits is not None:
            return self.token_edits
        inner = tuple(edit for edit in self.edits if edit.where != "reply")
        last = tuple(edit for edit in self.edits if edit.where != "reply" or _reaches(edit, -1, {}))
        return [inner] * (len(self.ids) - 1) + [last]

    def reply_edits(self, position: int, fired: Fired) -> Edits:
        """The edits at the token that is `position` after the last of `ids`, counted from 0."""
        return tuple(
            edit
            for edit in self.edits
            if edit.where != "prompt" and _reaches(edit, self.replied + position, fired)
        )

    def continued(self, reply: list[int], fired: Fired, cue: Cue = NO_CUE) -> "Request":
        """The prompt, a reply and its cue as one prompt, with the edits that decoding would make.

        A cue token that replaces one of the reply's takes its edits.
        """
        dropped, added = cue
        ids = (self.ids + reply)[: len(self.ids) + len(reply) - dropped] + added
        if not self.edits:
            return Request(ids)
        edits = [
            *self.prompt_edits(),
            *(self.reply_edits(position, fired) for position in range(len(reply))),
            *[tuple(edit for edit in self.edits if edit.where == "all")] * len(added),
        ]
        return Request(ids, token_edits=edits[: len(ids)])

    def branched(self, prefix: list[int], fired: Fired) -> "Request":
        """The request that goes on from the start of a reply, in which these triggers `fired`."""
        start = self.continued(prefix, fired)
        return replace(start, edits=self.edits, seed=self.seed, replied=len(prefix), fired=fired)


def _reaches(edit: Edit, position: int, fired: Fired) -> bool:
    in_window = edit.window is None or edit.window[0] <= position < edit.window[1]
    return in_window and (edit.trigger is None or fired.get(edit, position) < position)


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
        """Yield each request's number and its states, on the CPU, in any order."""

    def room(self) -> int:
        """How many rows can join the next step."""

    def step(
        self, tokens: list[int], edits: list[Edits], joining: Sequence[Request]
    ) -> Float[Tensor, "row layer d_model"]:
        """Feed every row one token, and append a row for each joining request.

        Returns the states at every row's last token, on the model's device and in its dtype.
        """

    def rewind(self, row: int, count: int) -> bool:
        """Forget a row's last tokens, and return True; or return False if the cache cannot."""

    def keep(self, rows: list[int]) -> list[int]:
        """Drop all other rows, and return these in their new order."""
