"""A user's own prompts and outcome function, as a place to steer at."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from interp.analysis.steering.readings import Response
from interp.analysis.steering.sets import Sets
from interp.data.statement import Statement
from interp.edits import Edit
from interp.errors import InputError
from interp.model.dialogue.prompter import Prompt
from interp.model.subject import Subject
from interp.records import Rollout
from interp.studies.causal.site import Activations, Site

Outcome = Callable[[Any, Rollout], Any]
"""From a prompt and its reply to a bool or a number, or to None if the reply cannot be read."""

SELECTION_SHARE, TEST_SHARE = 0.25, 0.5
"""The direction comes fitted, so the fitting set has only to give the states' spread."""


class PromptSite(Site):
    place = "through the reply"
    outcomes = ("outcome",)

    def __init__(
        self,
        subject: Subject,
        prompts: Sequence[Prompt],
        outcome: Outcome,
        direction: Tensor,
        max_new_tokens: int,
        groups: ArrayLike | None,
        strata: ArrayLike | None,
    ) -> None:
        """The prompts have no labels, so LEACE is to erase the projection on `direction`."""
        if not prompts:
            raise InputError("Give a list of prompts, each a string or a chat.")
        self._subject, self._prompts, self._outcome = subject, list(prompts), outcome
        self._direction, self.max_new_tokens = direction, max_new_tokens
        self.ids = [subject.prompter.encode(prompt, max_new_tokens) for prompt in prompts]
        # Replies are greedy, so a repeated prompt is the same trial again.
        self.groups = _one_a_prompt(groups, "groups", [str(ids) for ids in self.ids])
        self.strata = _one_a_prompt(strata, "strata", ["all"] * len(prompts))

    def divide(self, seed: int) -> Sets:
        rows = [
            Statement(str(row), format=str(stratum), group=f"group {group}")
            for row, (group, stratum) in enumerate(zip(self.groups, self.strata, strict=True))
        ]
        return Sets.divide(rows, SELECTION_SHARE, TEST_SHARE, seed)

    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> Iterable[Response]:
        values = map(self._value, rows, self._generate(rows, edits, []))
        return [Response(None if value is None else (value,)) for value in values]

    def activations(self, rows: list[int], layers: list[int]) -> Iterator[Activations]:
        starts = self._subject.capture([self._prompts[row] for row in rows], layers)
        replies = self._generate(rows, [None] * len(rows), layers)
        for layer in layers:
            states = torch.cat([record.at(layer) for record in (starts, *replies)])
            yield states, states @ self._direction

    def replies(
        self, rows: list[int], edits: Sequence[Edit | None], layer: int
    ) -> Iterator[tuple[Rollout, str]]:
        for row, reply in zip(rows, self._generate(rows, edits, [layer]), strict=True):
            value = self._value(row, reply)
            yield reply, "unparsed" if value is None else f"outcome {value:g}"

    def _generate(
        self, rows: list[int], edits: Sequence[Edit | None], layers: list[int]
    ) -> list[Rollout]:
        with self._subject.edit(edits):
            prompts = [self._prompts[row] for row in rows]
            return self._subject.generate(prompts, self.max_new_tokens, layers)

    def _value(self, row: int, reply: Rollout) -> float | None:
        value = self._outcome(self._prompts[row], reply)
        if value is None:
            return None
        number = np.asarray(value)
        if number.ndim or number.dtype.kind not in "biuf" or not math.isfinite(number):
            raise InputError(
                f"The outcome function gave {value!r} for the reply {reply.text!r}. "
                "Return a bool or a finite number, or None for a reply that cannot be read."
            )
        return float(number)


def _one_a_prompt(values: ArrayLike | None, name: str, default: list[str]) -> np.ndarray:
    each = np.asarray(default if values is None else values).astype(str)
    if each.shape != (len(default),):
        raise InputError(f"There are {each.size} {name} for {len(default)} prompts. Give one each.")
    return each
