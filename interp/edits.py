"""Interventions on the residual stream, as data: adding, projecting, erasing and patching."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import as_float, as_int, as_list, wrong_type
from interp.config.model import ModelId
from interp.config.protocol import PromptPlace
from interp.errors import InputError

Region = Literal["reply", "prompt", "all"]
"""reply: the last prompt token and every generated one. prompt: every prompt token. all: both,
and the closing cue too."""
Where = Region | PromptPlace | int
"""A region, a named place of the first turn, or the position of one prompt token."""


@dataclass(frozen=True, eq=False)
class Trigger:
    """Fires at the first generated token whose state at `layer` has `state @ weights > level`."""

    layer: int
    weights: Float[Tensor, "d_model"]
    level: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", self.weights.detach().cpu().float())


@dataclass(frozen=True, kw_only=True, eq=False)
class Edit:
    """The affine map `x + shift + (x @ read.T) @ write` on one layer's state.

    Give one to `subject.edit`, or call it on states in a TransformerLens hook.

    Example:
        edit = interp.Edit.add(probe.direction, 4 * probe.std_over(trials), layer=probe.layer)
    """

    layer: int
    shift: Float[Tensor, "d_model"]
    read: Float[Tensor, "rank d_model"]
    write: Float[Tensor, "rank d_model"]
    where: Where = "reply"
    window: tuple[int, int] | None = None
    """Edit only generated tokens `start <= t < stop`. The last prompt token is -1."""
    trigger: Trigger | None = None
    """Edit only the tokens after the one at which this fires."""
    replaces: bool = False
    """Whether the first term, `x`, is left out."""

    def __post_init__(self) -> None:
        if not isinstance(self.where, str):
            object.__setattr__(self, "where", as_int(self.where, "where"))
        elif self.where not in get_args(Region) + get_args(PromptPlace):
            raise InputError(
                f"where is {self.where!r}. Use reply, prompt or all, one of the places "
                f"{', '.join(get_args(PromptPlace))}, or a token's position."
            )
        if self.where != "reply" and (self.window or self.trigger):
            raise InputError('A window or a trigger counts generated tokens. Use where="reply".')
        object.__setattr__(self, "layer", as_int(self.layer, "The layer"))
        if not isinstance(self.window, tuple | list | None):
            object.__setattr__(self, "window", tuple(as_list(self.window, "window's ends")))
        if self.window and len([as_float(end, "A window's end") for end in self.window]) != 2:
            raise wrong_type(self.window, "The window", "(start, stop)")
        if self.window and not -1 <= self.window[0] < self.window[1]:
            raise InputError(
                f"The window {self.window} is empty or starts too early. "
                "Give (start, stop) with -1 <= start < stop."
            )
        for name in ("shift", "read", "write"):
            object.__setattr__(self, name, getattr(self, name).detach().cpu().float())
        if not all(term.isfinite().all() for term in self.terms):
            raise InputError("The steering vector or strength is not finite. Check it for NaN.")

    @classmethod
    def add(cls, direction: Float[Tensor, "d_model"], strength: float, **place: Any) -> "Edit":
        """Add `strength` times the unit `direction`. `place` is layer=, and where= or window=."""
        nothing = torch.zeros(0, len(direction))
        return cls(shift=strength * unit(direction), read=nothing, write=nothing, **place)

    @classmethod
    def set_projection(
        cls, direction: Float[Tensor, "d_model"], value: float, **place: Any
    ) -> "Edit":
        """Make the projection on the unit `direction` equal `value`. `place` is as for `add`."""
        axis = unit(direction)
        return cls(shift=value * axis, read=axis[None], write=-axis[None], **place)

    @classmethod
    def erase(cls, eraser: Any, **place: Any) -> "Edit":
        """Apply `eraser`, a fitted `concept_erasure.LeaceEraser`. `place` is as for `add`."""
        if not hasattr(eraser, "proj_right"):
            raise wrong_type(eraser, "The eraser", "a fitted `concept_erasure.LeaceEraser`")
        read = eraser.proj_right.detach().cpu().float()
        write = -eraser.proj_left.detach().cpu().float().T
        centre = torch.zeros(read.shape[1]) if eraser.bias is None else eraser.bias.cpu().float()
        return cls(shift=-(read @ centre) @ write, read=read, write=write, **place)

    @classmethod
    def patch(cls, state: Float[Tensor, "d_model"], *, layer: int, where: Where) -> "Edit":
        """Put `state`, from any pass or layer, in place of that of `layer` at `where`.

        Example:
            twins = subject.judge(others, interp.Protocol(probe_at="item"), layers=[20])
            edits = [interp.Edit.patch(one, layer=20, where="item") for one in twins.at(20)]
        """
        if not isinstance(state, Tensor) or state.ndim != 1:
            raise wrong_type(state, "The state", "one vector, such as a row of `states.at(layer)`")
        nothing = torch.zeros(0, len(state))
        return cls(
            shift=state, read=nothing, write=nothing, layer=layer, where=where, replaces=True
        )

    def __call__(self, states: Float[Tensor, "*row d_model"]) -> Float[Tensor, "*row d_model"]:
        """The edited states: computed in float32, returned in the dtype they came in."""
        return affine(states, *self.terms, self.replaces)

    def check(self, model: ModelId) -> None:
        """Raise unless the edit's layers and width are those of `model`."""
        model.check_layers([self.layer, *([self.trigger.layer] if self.trigger else [])])
        if len(self.shift) != model.d_model:
            raise InputError(
                f"The direction has width {len(self.shift)}, but the residual stream of "
                f"{model.name} has width {model.d_model}. Use one made for this model."
            )

    @property
    def terms(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.shift, self.read, self.write

    @property
    def is_identity(self) -> bool:
        return not (self.replaces or self.shift.any() or self.write.any())

    @cached_property
    def key(self) -> str:
        """A hash of everything that determines the edit's effect."""
        place: list[object] = [self.layer, self.where, self.window, len(self.read)]
        place += ["replaces"] * self.replaces
        parts = list(self.terms)
        if self.trigger:
            place += [self.trigger.layer, self.trigger.level]
            parts.append(self.trigger.weights)
        values = b"".join(part.contiguous().numpy().tobytes() for part in parts)
        return hashlib.sha256(repr(place).encode() + values).hexdigest()


def affine(
    states: Float[Tensor, "*row d_model"],
    shift: Float[Tensor, "d_model"],
    read: Float[Tensor, "rank d_model"],
    write: Float[Tensor, "rank d_model"],
    replaces: bool,
) -> Float[Tensor, "*row d_model"]:
    exact = states.float()
    edited = (torch.zeros_like(exact) if replaces else exact) + shift.to(states.device)
    if len(read):
        edited = edited + (exact @ read.to(states.device).T) @ write.to(states.device)
    return edited.to(states.dtype)


def unit(direction: Float[Tensor, "d_model"]) -> Float[Tensor, "d_model"]:
    exact = direction.detach().cpu().double()
    if not exact.isfinite().all():
        raise InputError("The direction is not finite. Check it for NaN and infinity.")
    if not exact.any():
        raise InputError("The direction is zero, so it points nowhere. Give a non-zero vector.")
    return exact.div(exact.norm()).float()
