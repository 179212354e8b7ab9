"""The steering study on a user's own prompts and outcome."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from interp.arguments import Checked, as_list
from interp.data.messages import read_messages
from interp.data.statement import Statement
from interp.edits import Edit
from interp.errors import InputError
from interp.model.dialogue.prompter import Prompt
from interp.model.steering import plan_steering
from interp.model.subject import Subject
from interp.probes.probe import Probe
from interp.records import Judgments, Rollout
from interp.results import study_entry
from interp.runs.files import write_results
from interp.studies.reporting import write_report
from interp.studies.steering import SteeringGrid
from interp.studies.steering.directions import ANSWER_WORDS, fit_directions
from interp.studies.steering.plan import Sets, announce_cost, cap_warnings
from interp.studies.steering.results import SteeringResults
from interp.studies.steering.site import Activations, Response, Site
from interp.studies.steering.sweep import Divergence, example_replies, steer_site

Outcome = Callable[[Any, Rollout], Any]
"""From a prompt and its reply to a bool or a number, or to None if the reply cannot be read."""

SELECTION_SHARE, TEST_SHARE = 0.25, 0.5
"""The direction comes fitted, so the fitting set has only to give the states' spread."""


def steering_study(
    subject: Subject,
    direction: Any,
    prompts: Checked[Iterable[Prompt]],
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
        fitted_on: The probe's training judgments, for the permuted, truth and verdict controls.
        controls: More directions to beat, by name. `no_effect` needs one of these, or the answer
            words, to move the outcome.
        groups: One a prompt. A group is never split between choosing and testing.
        strata: One a prompt. Effects are averaged over them.
        max_new_tokens: The longest reply.
        grid: How many strengths, trials and random directions to try.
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
    directions = fit_directions(
        subject,
        given.layer,
        given.shift,
        probe,
        fitted_on,
        grid.seed,
        extra=extra,
        positive=[ANSWER_WORDS, *extra],
    )
    tested = directions.studied[directions.tested]
    site = PromptSite(subject, prompts, outcome, tested, max_new_tokens, groups, strata)
    available = site.divide(grid.seed)
    sets = available.capped(site.strata, grid)
    announce_cost(
        subject.prompter,
        sets,
        grid,
        prompt_tokens=sum(map(len, site.ids)) // len(site.ids),
        reply_tokens=[max_new_tokens],
        layers=1,
        studied=len(directions.studied),
        controls=len(directions.controls),
        positive=len(directions.positive),
        fit=len(sets.fit),
    )
    finding = steer_site(site, [directions], sets, grid, Divergence(subject))
    results: SteeringResults = {
        "conclusion": finding.results["conclusion"],
        "summary": finding.results["summary"],
        "protocol": "own prompts",
        "sets": sets.sizes(),
        "sites": {"reply": finding.results},
        "examples": [],
        "warnings": finding.results["warnings"]
        + cap_warnings(available, sets, "pass grid=SteeringGrid(trials=None)"),
    }
    if fitted_on is None:
        results["warnings"].append(
            "The permuted-label, truth and verdict controls were left out. Pass fitted_on for them."
        )
    if push := finding.push:
        logits = probe.logits if probe else push.conditions.standing
        titles = [_title(subject, prompt) for prompt in prompts]
        results["examples"] = example_replies(
            push, sets.test, finding.changed, titles, site.replies, logits
        )
    if out is not None:
        write_results(os.fspath(out), "steering", results)
        write_report(os.fspath(out))
    return study_entry(results)


class PromptSite(Site):
    place = "through the reply"
    outcomes = ("outcome",)
    is_margin = False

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
