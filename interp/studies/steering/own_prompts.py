"""The steering study on a user's own prompts and outcome."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex, cast

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from interp.arguments import as_list
from interp.config.studies import SteeringGrid
from interp.data.messages import read_messages
from interp.data.splits import held_out_groups
from interp.edits import Edit
from interp.errors import InputError
from interp.model.prompter import Prompt
from interp.model.steering import plan_steering
from interp.model.subject import Subject
from interp.probes.probe import Probe
from interp.records import Judgments, Rollout
from interp.reporting import write_report
from interp.results import study_entry
from interp.store.files import write_results
from interp.studies.steering.directions import fit_directions
from interp.studies.steering.plan import Sets, announce_cost, announce_shortfall
from interp.studies.steering.site import Outcomes, Site
from interp.studies.steering.sweep import example_replies, steer_site

Outcome = Callable[[Any, Rollout], Any]
"""From a prompt and its reply to a bool or a number, or to None if the reply cannot be read."""

TEST_SHARE = 0.75
"""The direction comes fitted, so the other prompts have only to choose the push."""


def steering_study(
    subject: Subject,
    direction: Any,
    prompts: Iterable[Prompt],
    outcome: Outcome,
    *,
    layer: SupportsIndex | None = None,
    fitted_on: Judgments | None = None,
    controls: Mapping[str, Any] | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    max_new_tokens: int = 64,
    grid: SteeringGrid | None = None,
    out: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Does steering along a direction change an outcome of the replies, beyond controls?

    Args:
        subject: The model.
        direction: A probe, or a vector.
        prompts: Each a string, a chat or token ids.
        outcome: From a prompt and its reply to a bool or a number, or None if it is unreadable.
        layer: Needed for a vector.
        fitted_on: The probe's training judgments, for the truth and verdict controls.
        controls: More directions to beat, by name. `no_effect` needs one of these, the answer
            words or the verdict to move the outcome.
        groups: One a prompt. A group is never split between choosing and testing.
        strata: One a prompt. Effects are averaged over them.
        max_new_tokens: The longest reply.
        grid: Which strengths to try, and on how many prompts.
        out: A folder in which to write the results and a report.

    Example:
        interp.steering_study(subject, probe, prompts, lambda _, reply: "sorry" in reply.text)
    """
    grid, prompts = grid or SteeringGrid(), as_list(prompts, "prompts")
    given = _unit_push(subject, direction, layer)
    if fitted_on is not None and not fitted_on.model.same_weights(subject.id):
        raise InputError(
            f"fitted_on holds judgments by {fitted_on.model}, not by {subject.id}. "
            "Judge the statements with this model."
        )
    probe = direction if isinstance(direction, Probe) else None
    extra = {
        name: _unit_push(subject, one, given.layer).shift for name, one in (controls or {}).items()
    }
    name = "probe" if probe else "given"
    layers = [fit_directions(subject, given.layer, name, given.shift, probe, fitted_on, extra)]
    site = PromptSite(subject, prompts, outcome, max_new_tokens, groups, strata)
    available = site.divide(grid.seed)
    sets = available.capped(site.strata, grid)
    too_few = announce_shortfall(
        available,
        sets,
        site.strata,
        trials="prompts",
        data="prompts",
        raise_cap="pass grid=SteeringGrid(trials=None)",
    )
    announce_cost(sets, layers, grid)
    finding = steer_site(site, layers, sets, grid)
    results = finding.results("own prompts", sets)
    results["warnings"] += too_few
    if fitted_on is None:
        results["warnings"].append(
            "The truth and verdict controls were left out. Pass fitted_on for them."
        )
    titles = [_title(subject, prompt) for prompt in prompts]
    if push := finding.push:
        logits = probe.logits if probe else push.standardised
        results["examples"] = example_replies(push, finding.examples, titles, site.replies, logits)
    if out is not None:
        items = pd.DataFrame({"prompt": titles, "set": sets.names(len(titles))}).join(
            finding.outcomes
        )
        write_results(os.fspath(out), "steering", results | {"items": items})
        write_report(os.fspath(out))
    return study_entry(results)


class PromptSite(Site):
    """Steers the reply to each of a user's prompts."""

    outcome = "outcome"

    def __init__(
        self,
        subject: Subject,
        prompts: Sequence[Prompt],
        outcome: Outcome,
        max_new_tokens: int,
        groups: ArrayLike | None,
        strata: ArrayLike | None,
    ) -> None:
        if not prompts:
            raise InputError("Give a list of prompts, each a string or a chat.")
        self._subject, self._prompts, self._outcome = subject, list(prompts), outcome
        self._max_new_tokens = max_new_tokens
        ids = [subject.prompter.encode(prompt, max_new_tokens) for prompt in prompts]
        # Replies are greedy, so a repeated prompt is the same trial again.
        self.groups = _one_a_prompt(groups, "groups", list(map(str, ids)))
        self.strata = _one_a_prompt(strata, "strata", ["all"] * len(prompts))
        self.control_signs = np.ones(len(prompts), dtype=int)

    def divide(self, seed: int) -> Sets:
        groups = [f"group {group}" for group in self.groups]
        chosen = held_out_groups([*zip(groups, self.strata, strict=True)], TEST_SHARE, seed)
        is_test = np.isin(groups, [*chosen])
        rest, test = np.flatnonzero(~is_test).tolist(), np.flatnonzero(is_test).tolist()
        return Sets(spread=rest, selection=rest, test=test, right=[])

    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> Outcomes:
        return np.array(list(map(self._value, rows, self._generate(rows, edits, []))), dtype=float)

    def states(self, rows: list[int], layers: list[int]) -> Iterator[Float[Tensor, "_row d_model"]]:
        starts = self._subject.capture([self._prompts[row] for row in rows], layers)
        replies = self._generate(rows, [None] * len(rows), layers)
        for layer in layers:
            yield torch.cat([record.at(layer) for record in (starts, *replies)])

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
            return self._subject.generate(prompts, self._max_new_tokens, layers)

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


def _unit_push(subject: Subject, direction: Any, layer: SupportsIndex | None) -> Edit:
    """Raises for whatever `Subject.steer` would refuse."""
    edit = cast(Edit, plan_steering(subject.id, direction, layer, 1.0, None))
    with subject.edit(edit):
        return edit


def _title(subject: Subject, prompt: Prompt) -> str:
    """A chat is shown by what the user said, without the template's markup."""
    chat = read_messages([part for part in prompt if isinstance(part, Mapping)])
    said = [message["content"] for message in chat if message["role"] == "user"]
    return " / ".join(said) or subject.prompter.decode(subject.prompter.encode(prompt))
