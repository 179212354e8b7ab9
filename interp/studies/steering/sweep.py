"""The steering study at one site: choose a push on one set, then test it on another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from interp.edits import Edit
from interp.model.subject import Subject
from interp.probes.linear import NotFittable
from interp.records import Rollout
from interp.studies.steering import SteeringGrid
from interp.studies.steering.directions import Condition, Conditions, Directions
from interp.studies.steering.plan import UNRELATED_TEXTS, Sets
from interp.studies.steering.results import (
    Candidate,
    Example,
    Measured,
    SiteResults,
    SteeredSite,
    choose,
    conclude,
    site_summary,
    site_warnings,
)
from interp.studies.steering.site import Baseline, Site

EXAMPLES_OF_A_KIND = 2

Generate = Callable[[list[int], Sequence[Edit | None], int], Iterable[tuple[Rollout, str]]]
"""From rows, an edit for each and a layer, to each reply with that layer's states and a word or
two on its outcome."""


@dataclass(frozen=True, eq=False)
class Push:
    """The tested direction at the layer and strength that were chosen."""

    conditions: Conditions
    strength: float

    @property
    def layer(self) -> int:
        return self.conditions.directions.layer

    def condition(self, sign: int = 1) -> Condition:
        return Condition("studied", self.conditions.directions.tested, "add", sign * self.strength)

    def edit(self, sign: int = 1) -> Edit:
        return self.conditions.candidates()[self.condition(sign)]


@dataclass(frozen=True, eq=False)
class Finding:
    results: SiteResults
    push: Push | None = None
    """None if nothing could be steered."""
    changed: tuple[int, ...] = ()
    """The test rows whose main outcome the push changed."""


class Divergence:
    """Gives an edit's KL(unsteered || steered) in nats a token, on text unrelated to the study."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def __call__(self, edit: Edit) -> float:
        with self._subject.edit(replace(edit, where="prompt")):
            steered = self._log_probabilities()
        unsteered = self._unsteered
        return max(float((unsteered.exp() * (unsteered - steered)).sum(dim=1).mean()), 0.0)

    @cached_property
    def _unsteered(self) -> Float[Tensor, "token vocab"]:
        return self._log_probabilities()

    def _log_probabilities(self) -> Float[Tensor, "token vocab"]:
        logits = self._subject.logits(list(UNRELATED_TEXTS), positions="all")
        return torch.cat(list(logits)).cpu().double().log_softmax(dim=1)


def steer_site(
    site: Site,
    layers: Sequence[Directions],
    sets: Sets,
    grid: SteeringGrid,
    divergence: Callable[[Edit], float],
) -> Finding:
    """`divergence` gives an edit's KL divergence on unrelated text."""
    try:
        selection = _baseline(site, sets.selection, grid, "selection")
        test = _baseline(site, sets.test, grid, "test")
        candidates = _conditions(site, layers, sets.fit, grid)
    except NotFittable as error:
        return Finding(untestable(site, str(error)))
    push, tried = _choose_push(site, candidates, sets.selection, selection)
    conditions, directions = push.conditions, push.conditions.directions
    edits = conditions.around(push.strength)
    responses = dict(zip(edits, site.read(sets.test, list(edits.values())), strict=True))
    measured: dict[Condition, Measured] = {
        condition: {
            "role": condition.role,
            "direction": condition.direction,
            "intervention": condition.intervention,
            "strength": condition.strength,
            **test.compare(responses[condition]),
            "kl": divergence(edit),
        }
        for condition, edit in edits.items()
    }
    steered, chosen = responses[push.condition()], measured[push.condition()]
    randoms = [
        entry["effects"][site.outcomes[0]]
        for entry in measured.values()
        if entry["role"] == "random" and entry["strength"] == push.strength
    ]
    gaps = {
        name: [
            test.gap(steered, responses[Condition("control", name, "add", strength)])
            for strength in (push.strength, -push.strength)
        ]
        for name in directions.controls
    }
    effect, tested = chosen["effects"][site.outcomes[0]], directions.studied[directions.tested]
    conclusion, reason = conclude(
        effect, randoms, gaps, parsed_unsteered=test.responses.parsed, damaged=chosen["damaged"]
    )
    vectors = directions.studied | directions.controls
    results: SteeredSite = {
        "place": site.place,
        "outcomes": list(site.outcomes),
        "direction": directions.tested,
        "layer": push.layer,
        "strength": push.strength,
        "push_norm": abs(push.strength) * conditions.std,
        "state_norm": conditions.state_norm,
        "stds": conditions.stds,
        "cosines": {name: float(vector @ tested) for name, vector in vectors.items()},
        "skipped": directions.skipped,
        "conclusion": conclusion,
        "reason": reason,
        "effect": effect,
        "by_stratum": test.by_stratum(steered),
        "gaps": gaps,
        "unsteered": test.describe(),
        "doubtful": chosen["doubtful"],
        "selection": tried,
        "conditions": list(measured.values()),
        "summary": "",
        "warnings": [],
    }
    results["summary"], results["warnings"] = site_summary(results), site_warnings(results)
    moves = abs(steered.main - test.responses.main)
    changed = tuple(row for row, move in zip(sets.test, moves, strict=True) if move > 0)
    return Finding(results, push, changed)


def untestable(site: Site, reason: str) -> SiteResults:
    return {
        "place": site.place,
        "outcomes": list(site.outcomes),
        "conclusion": "not_testable",
        "reason": reason,
        "summary": f"Steering {site.place} could not be tested: {reason}.",
        "warnings": [],
    }


def example_replies(
    push: Push,
    test: list[int],
    changed: Sequence[int],
    titles: Sequence[str],
    replies: Generate,
    score: Callable[[Tensor], Tensor],
) -> list[Example]:
    """The first rows that the push changed and the first that it did not, with its opposite too.

    `score` turns states at the push's layer into probabilities.
    """
    unchanged = [row for row in test if row not in changed]
    rows = [*changed[:EXAMPLES_OF_A_KIND], *unchanged[:EXAMPLES_OF_A_KIND]]
    edits: dict[str, Edit | None] = {"unsteered": None}
    edits |= {f"{sign * push.strength:+g} SD": push.edit(sign) for sign in (1, -1)}
    repeated = [row for row in rows for _ in edits]
    given = iter(replies(repeated, list(edits.values()) * len(rows), push.layer))
    return [
        {
            "statement": titles[row],
            "replies": [
                {
                    "label": f"{label}: {outcome}",
                    "tokens": reply.tokens,
                    "scores": [round(value, 4) for value in score(reply.at(push.layer)).tolist()],
                }
                for label, (reply, outcome) in zip(edits, given, strict=False)
            ],
        }
        for row in rows
    ]


def _baseline(site: Site, rows: list[int], grid: SteeringGrid, name: str) -> Baseline:
    if not rows:
        raise NotFittable(f"there are too few groups to leave any for the {name} set")
    (responses,) = site.read(rows, [None])
    if not responses.parsed:
        raise NotFittable(f"none of the {len(rows)} unsteered {name} trials parses")
    return Baseline(responses, site.outcomes, site.groups[rows], site.strata[rows], grid)


def _conditions(
    site: Site, layers: Sequence[Directions], rows: list[int], grid: SteeringGrid
) -> list[Conditions]:
    """One for each layer at which there is anything to scale a push by."""
    usable, reasons = [], []
    activations = site.activations(rows, [directions.layer for directions in layers])
    for directions, (states, concept) in zip(layers, activations, strict=True):
        try:
            usable.append(Conditions(directions, states, concept, grid))
        except NotFittable as reason:
            reasons.append(str(reason))
    if not usable:
        raise NotFittable("; ".join(reasons))
    return usable


def _choose_push(
    site: Site, layers: Sequence[Conditions], rows: list[int], baseline: Baseline
) -> tuple[Push, list[Candidate]]:
    pushes = [Push(at, strength) for at in layers for strength in baseline.grid.signed_strengths]
    responses = site.read(rows, [push.edit() for push in pushes])
    tried: list[Candidate] = [
        {"layer": push.layer, "strength": push.strength, **baseline.compare(steered)}
        for push, steered in zip(pushes, responses, strict=True)
    ]
    best = choose(
        [push.strength for push in pushes],
        [entry["effects"][site.outcomes[0]] for entry in tried],
        [entry["damaged"] for entry in tried],
    )
    return pushes[best], tried
