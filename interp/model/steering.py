"""The edits in force on a subject, and how `steer`'s arguments become edits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from threading import Thread, current_thread, main_thread
from typing import Any, SupportsIndex

import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import as_float, as_instance, as_list, plain, wrong_type
from interp.config.model import ModelId
from interp.edits import Edit, Trigger
from interp.errors import InputError
from interp.model.engine.hooks import noticing_direct_calls
from interp.model.engine.request import Edits
from interp.probes.probe import Probe
from interp.progress import notice

Plan = Edit | Sequence[Edit | None]
"""One edit for all prompts, or an edit or None for each."""


class EditStack:
    """Holds edits as data. Hooks are made from them for one forward pass at a time.

    A context opened on the main thread reaches every thread, so that it can surround a pool. One
    opened on another thread reaches that thread alone.
    """

    def __init__(self, module: Any, model: ModelId) -> None:
        self._module, self._model = module, model
        self._plans: dict[object, tuple[Thread, Plan]] = {}
        self._has_warned = False

    def __len__(self) -> int:
        return len(self._in_force())

    def push(self, plan: Plan) -> AbstractContextManager[None]:
        plan = plan if isinstance(plan, Edit) else as_list(plan, "edits")
        for edit in [plan] if isinstance(plan, Edit) else plan:
            if edit is not None:
                as_instance(edit, Edit, "An edit").check(self._model)
        return self._holding(plan)

    def for_prompts(self, count: int) -> list[Edits]:
        """Each prompt's edits, outermost context first."""
        plans = self._in_force()
        if self._plans and not plans and not self._has_warned:
            self._has_warned = True
            notice("Another thread is steering, and its context does not reach this one.")
        columns = [[plan] * count if isinstance(plan, Edit) else plan for plan in plans]
        for column in columns:
            if len(column) != count:
                raise InputError(
                    f"Steering has {len(column)} strengths but there are {count} prompts. "
                    "Give one number, or one for each prompt."
                )
        rows = ([column[i] for column in columns] for i in range(count))
        return [tuple(edit for edit in row if edit and not edit.is_identity) for row in rows]

    def _in_force(self) -> list[Plan]:
        ours = (current_thread(), main_thread())
        return [plan for thread, plan in self._plans.copy().values() if thread in ours]

    @contextmanager
    def _holding(self, plan: Plan) -> Iterator[None]:
        handle = object()
        self._plans[handle] = (current_thread(), plan)
        try:
            with noticing_direct_calls(self._module):
                yield
        finally:
            del self._plans[handle]


def plan_steering(
    model: ModelId,
    direction: Any,
    layer: SupportsIndex | None,
    strength: Any,
    projection: Any,
    **place: Any,
) -> Plan:
    vector, layer = _vector_and_layer(model, direction, layer)
    if (strength is None) == (projection is None):
        raise InputError("Give either strength, to add the direction, or projection, to set it.")
    make = Edit.add if projection is None else Edit.set_projection
    given = plain(strength if projection is None else projection)
    is_each = isinstance(given, Iterable) and not isinstance(given, str)
    amounts = [as_float(one, "A strength") for one in (given if is_each else [given])]
    if not all(map(math.isfinite, amounts)):
        raise InputError("The strength must be a finite number, or a list with one a prompt.")
    edits = {x: make(vector, x, layer=layer, **place) for x in set(amounts)}
    return [edits[x] for x in amounts] if is_each else edits[amounts[0]]


def trigger_of(probe: Probe | None, model: ModelId) -> Trigger | None:
    if probe is None:
        return None
    as_instance(probe, Probe, "after").check(model, ["reply"])
    level = torch.tensor(probe.threshold, dtype=torch.float64).logit().item()
    return Trigger(probe.layer, probe.weights.float(), level - float(probe.bias))


def _vector_and_layer(
    model: ModelId, direction: Any, layer: SupportsIndex | None
) -> tuple[Float[Tensor, "d_model"], int]:
    if isinstance(direction, Probe):
        direction.check(model)
        if layer not in (None, direction.layer):
            raise InputError(
                f"The probe is for layer {direction.layer}, not {layer}. To steer another layer "
                "on purpose, pass probe.direction."
            )
        return direction.direction, direction.layer
    if layer is None:
        raise InputError("A vector has no layer of its own. Pass layer=.")
    try:
        vector = torch.tensor(plain(direction), dtype=torch.float64)
    except (RuntimeError, TypeError, ValueError):
        raise wrong_type(direction, "The direction", "a probe or a vector") from None
    if vector.ndim != 1:
        raise InputError(
            f"The direction has shape {tuple(vector.shape)}. Give one vector, not several."
        )
    return vector, model.check_layers([layer])[0]
