"""The steering study on a user's own prompts and outcome."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, SupportsIndex, cast

from numpy.typing import ArrayLike
from torch import Tensor

from interp.analysis.steering.directions import (
    ANSWER_WORDS,
    MEAN_DIFFERENCE,
    PROBE,
    Directions,
    balanced_mean_difference,
    label_controls,
)
from interp.analysis.steering.sets import Sets
from interp.analysis.steering.wording import cap_warnings
from interp.arguments import Checked, as_list
from interp.config.protocol import Protocol
from interp.config.steering import SteeringGrid
from interp.edits import Edit
from interp.errors import InputError
from interp.model.dialogue.prompter import Prompt
from interp.model.steering import plan_steering
from interp.model.subject import Subject
from interp.probes.linear import METHODS
from interp.probes.probe import Probe
from interp.records import Judgments
from interp.runs.files import study_entry, write_results
from interp.studies.causal.cost import Cost, announce
from interp.studies.causal.damage import Divergence
from interp.studies.causal.examples import side_by_side
from interp.studies.causal.fitting import answer_direction
from interp.studies.causal.prompts import Outcome, PromptSite
from interp.studies.causal.sweep import sweep
from interp.viz.report import write_report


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
    """Does steering along a probe or a vector change `outcome(prompt, reply)`, beyond controls?

    `fitted_on` is the probe's training judgments, which give the permuted-label, truth and verdict
    controls. `controls` names more directions to beat. Prompts of one of the `groups` are never
    split, and effects are averaged over `strata`. With `out`, a report is written to that folder.
    """
    grid, prompts = grid or SteeringGrid(), as_list(prompts, "prompts")
    directions = _directions(subject, direction, layer, fitted_on, controls or {}, grid.seed)
    tested = directions.studied[directions.tested]
    site = PromptSite(subject, prompts, outcome, tested, max_new_tokens, groups, strata)
    available = site.divide(grid.seed)
    sets = available.capped(site.strata, grid)
    _announce(subject, site, directions, sets, grid)
    finding = sweep(site, [directions], sets, grid, Divergence(subject))
    results = {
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
        score = direction.score if isinstance(direction, Probe) else push.conditions.standing
        titles = [_title(subject, prompt) for prompt in prompts]
        results["examples"] = side_by_side(
            push, sets.test, finding.changed, titles, site.replies, score
        )
    if out is not None:
        write_results(os.fspath(out), "steering", results)
        write_report(os.fspath(out))
    return study_entry(results)


def _directions(
    subject: Subject,
    direction: Any,
    layer: SupportsIndex | None,
    judged: Judgments | None,
    extra: Mapping[str, Any],
    seed: int,
) -> Directions:
    push = _unit_push(subject, direction, layer)
    probe = direction if isinstance(direction, Probe) else None
    studied: dict[str, Callable[[], Tensor]] = {PROBE if probe else "given": push.shift.clone}
    controls: dict[str, Callable[[], Tensor]] = {}
    protocol = (probe and probe.protocol) or Protocol()
    if judged is not None:
        if not judged.model.same_weights(subject.id):
            raise InputError(
                f"fitted_on holds judgments by {judged.model}, not by {subject.id}. "
                "Judge the statements with this model."
            )
        protocol = judged.protocol
        controls = label_controls(
            judged,
            push.layer,
            seed,
            probe.method if probe and probe.method in METHODS else "logistic",
        )
        if probe and probe.target == "wrong":
            studied[MEAN_DIFFERENCE] = partial(balanced_mean_difference, judged, push.layer)
        elif probe:
            controls.pop(probe.target, None)  # a truth probe cannot be asked to beat itself
    controls[ANSWER_WORDS] = partial(answer_direction, subject, protocol.answer_words)
    for name, vector in extra.items():
        if name in studied or name in controls:
            raise InputError(f"The study has its own direction named {name!r}. Rename the control.")
        controls[name] = _unit_push(subject, vector, push.layer).shift.clone
    return Directions.fit(push.layer, studied, controls)


def _unit_push(subject: Subject, direction: Any, layer: SupportsIndex | None) -> Edit:
    """Raises for whatever `Subject.steer` would refuse."""
    edit = cast(Edit, plan_steering(subject.id, direction, layer, 1.0, None))
    with subject.edit(edit):
        return edit


def _announce(
    subject: Subject, site: PromptSite, directions: Directions, sets: Sets, grid: SteeringGrid
) -> None:
    cost = Cost.of(
        subject.prompter,
        sets,
        grid,
        prompt_tokens=sum(map(len, site.ids)) // len(site.ids),
        layers=1,
        studied=len(directions.studied),
        controls=len(directions.controls),
    )
    assuming = "every one runs to the token limit"
    announce(cost.tokens(site.max_new_tokens), cost.steered_rows, assuming)


def _title(subject: Subject, prompt: Prompt) -> str:
    """A chat is shown by what the user said, without the template's markup."""
    said = [m["content"] for m in prompt if isinstance(m, Mapping) and m["role"] == "user"]
    return " / ".join(said) or subject.prompter.decode(subject.prompter.encode(prompt))
