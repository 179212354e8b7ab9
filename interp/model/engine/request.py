"""What a runner is given, and what the fast, stock and uncached runners all provide."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, get_args, runtime_checkable

from jaxtyping import Float
from torch import Tensor

from interp.edits import Edit, Region
from interp.errors import InputError

Edits = tuple[Edit, ...]
Fired = Mapping[Edit, int]
"""For each edit whose trigger has fired, the generated token at which it did."""
Cue = tuple[int, list[int]]
"""How many of a reply's last tokens to drop, and the ids to append."""

Read = tuple[Float[Tensor, "_state _layer _d_model"], dict[int, list[int]]]
"""States on the model's device, and by request the state for each of its `positions`."""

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
    kept: Sequence[int] = (-1,)
    """The positions whose states a read gives."""
    scored: Sequence[int] = ()
    """The positions whose own tokens' log-probabilities it gives."""

    @cached_property
    def positions(self) -> list[int]:
        """Those that a runner reads: the kept ones, and then the one before each that is scored."""
        return [at % len(self.ids) for at in self.kept] + [at - 1 for at in self.scored]

    @cached_property
    def steps(self) -> list[int]:
        """A number for each token and its edits. Prompts share work as far as these agree."""
        if not self.edits and self.token_edits is None:
            return self.ids
        edits = self.prompt_edits()
        codes = {chain: int("0" + "".join(e.key for e in chain), 16) << 32 for chain in set(edits)}
        return [token + codes[chain] for token, chain in zip(self.ids, edits, strict=True)]

    def keeping_all(self) -> "Request":
        """The same request, whose states are read at every position."""
        return replace(self, kept=range(len(self.ids)))

    def prompt_edits(self) -> list[Edits]:
        """The edits at each prompt token."""
        if self.token_edits is not None:
            return self.token_edits
        inner = tuple(edit for edit in self.edits if edit.where in ("prompt", "all"))
        spread = (edit for edit in self.edits if edit.where in get_args(Region))
        last = tuple(edit for edit in spread if _reaches(edit, -1, {}))
        each = [inner] * (len(self.ids) - 1) + [last]
        for edit in self.edits:
            if edit.where not in get_args(Region):
                at = self._position_of(edit)
                each[at] = tuple(one for one in self.edits if one is edit or one in each[at])
        return each

    def _position_of(self, edit: Edit) -> int:
        if isinstance(edit.where, str):
            raise InputError(
                f"An edit is aimed at the place {edit.where!r}, which only the prompts of `judge` "
                "and `challenge` have. For this prompt, give `where` a token's position."
            )
        if not -len(self.ids) <= edit.where < len(self.ids):
            raise InputError(
                f"An edit is aimed at token {edit.where} of a prompt that has {len(self.ids)}."
            )
        return edit.where

    def reply_edits(self, position: int, fired: Fired) -> Edits:
        """The edits at the token that is `position` after the last of `ids`, counted from 0."""
        return tuple(
            edit
            for edit in self.edits
            if edit.where in ("reply", "all") and _reaches(edit, self.replied + position, fired)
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

    def after_cue(self, reply: list[int], fired: Fired, cue: Cue) -> "Request":
        """The request for what the model writes after a reply and its cue. Only the edits that are
        made everywhere reach that."""
        lasting = tuple(edit for edit in self.edits if edit.where == "all")
        return replace(self.continued(reply, fired, cue), edits=lasting)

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

    def read(self, requests: Sequence[Request]) -> Iterator[Read]:
        """Yield what each forward pass read. The requests come in any order."""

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
