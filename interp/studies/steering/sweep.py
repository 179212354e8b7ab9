"""The steering study at one site: choose a push on one set, then test it on another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from jaxtyping import Float
from torch import Tensor

from interp.edits import Edit
from interp.model.subject import Subject
from interp.probes.linear import NotFittable
from interp.records import Rollout, Trial
from interp.stats.estimate import Estimate
from interp.studies.steering import SteeringGrid
from interp.studies.steering.directions import RANDOM_NAMES, Condition, Conditions, Directions
from interp.studies.steering.plan import (
    EXAMPLES_OF_A_KIND,
    RANDOMS_AT_A_TIME,
    UNRELATED_TEXTS,
    Sets,
)
from interp.studies.steering.results import (
    Example,
    Measured,
    ScoredReply,
    SiteResults,
    SteeredSite,
    site_summary,
    site_warnings,
)
from interp.studies.steering.rule import conclude, is_damaged
from interp.studies.steering.selection import Push, Selection
from interp.studies.steering.site import Baseline, Pair, Responses, Site
from interp.viz.dialogue import dialogue_of

Generate = Callable[[list[int], Sequence[Edit | None], int], Iterable[tuple[Rollout | Trial, str]]]
"""From rows, an edit for each and a layer, to each reply with that layer's states and a word or
two on its outcome."""


@dataclass(frozen=True, eq=False)
class Finding:
    results: SiteResults
    push: Push | None = None
    """None if nothing could be steered."""
    changed: tuple[int, ...] = ()
    """The test rows that ended differently under the push and under its opposite."""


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


class _Tested:
    """The test set's responses at the chosen layer, gathered as they are needed."""

    def __init__(self, site: Site, rows: list[int], baseline: Baseline, push: Push) -> None:
        self._site, self._rows, self._baseline, self._push = site, rows, baseline, push
        self._edits: dict[Condition, Edit] = {}
        self._responses: dict[Condition, Responses] = {}

    def run(self, edits: dict[Condition, Edit]) -> None:
        self._edits |= edits
        responses = self._site.read(self._rows, list(edits.values()))
        self._responses.update(zip(edits, responses, strict=True))

    def pair(self, direction: str) -> Pair:
        found = {c.strength: r for c, r in self._responses.items() if c.direction == direction}
        return found[self._push.strength], found[-self._push.strength]

    def measured(self, divergence: Callable[[Edit], float]) -> list[Measured]:
        return [
            {
                "role": condition.role,
                "direction": condition.direction,
                "intervention": condition.intervention,
                "strength": condition.strength,
                **self._baseline.compare(steered),
                "kl": divergence(self._edits[condition]),
                "contrast": self._contrast(condition),
            }
            for condition, steered in self._responses.items()
        ]

    def _contrast(self, condition: Condition) -> Estimate | None:
        if not condition.strength or abs(condition.strength) != self._push.strength:
            return None
        opposite = replace(condition, strength=-condition.strength)
        return self._baseline.contrast(self._responses[condition], self._responses[opposite])


def steer_site(
    site: Site,
    layers: Sequence[Directions],
    sets: Sets,
    grid: SteeringGrid,
    divergence: Callable[[Edit], float],
) -> Finding:
    """Ties go to the first of `layers`. `divergence` gives an edit's KL on unrelated text."""
    try:
        selection = Selection(
            site, sets.selection, _baseline(site, sets.selection, grid, "selection")
        )
        test = _baseline(site, sets.test, grid, "test")
        candidates = _conditions(site, layers, sets.fit, grid)
    except NotFittable as error:
        return Finding(untestable(site, str(error)))
    push = selection.choose(candidates)
    conditions, directions = push.conditions, push.conditions.directions
    tested = _Tested(site, sets.test, test, push)
    tested.run(conditions.around(push.strength))
    plus, minus = pair = tested.pair(directions.tested)
    contrasts = {name: test.contrast(*pair, at) for at, name in enumerate(site.outcomes)}
    effect = contrasts[site.outcomes[0]]
    gaps = {name: test.gaps(pair, tested.pair(name)) for name in directions.controls}
    positive = {name: test.positive_control(*tested.pair(name)) for name in directions.positive}
    conclusion_given = partial(
        conclude,
        effect,
        gaps=gaps,
        parsed_unsteered=test.responses.parsed,
        damaged=is_damaged(min(plus.parsed, minus.parsed), test.responses.parsed),
        negligible=test.negligible,
        control_moved=any(control["moved"] for control in positive.values()),
        reads=directions.reads,
    )

    # The random directions are most of the cost, and can overturn nothing but `specific`.
    randoms = [test.contrast(*tested.pair(name)) for name in RANDOM_NAMES[: grid.band]]
    while len(randoms) < len(RANDOM_NAMES) and conclusion_given(randoms)[0] == "specific":
        names = RANDOM_NAMES[len(randoms) :][:RANDOMS_AT_A_TIME]
        pushes = (conditions.pushes(name, [push.strength]) for name in names)
        tested.run({condition: edit for each in pushes for condition, edit in each.items()})
        randoms += [test.contrast(*tested.pair(name)) for name in names]
    conclusion, reason = conclusion_given(randoms)

    vectors = directions.studied | directions.controls
    results: SteeredSite = {
        "place": site.place,
        "outcomes": list(site.outcomes),
        "direction": directions.tested,
        "layer": push.layer,
        "strength": push.strength,
        "push_norm": push.strength * conditions.std,
        "state_norm": conditions.state_norm,
        "stds": conditions.stds,
        "cosines": {name: float(one @ vectors[directions.tested]) for name, one in vectors.items()},
        "skipped": directions.skipped,
        "conclusion": conclusion,
        "reason": reason,
        "effect": effect,
        "contrasts": contrasts,
        "negligible": test.negligible,
        "positive_controls": positive,
        "by_stratum": test.by_stratum(plus, minus),
        "gaps": gaps,
        "unsteered": test.describe(),
        "selection": selection.candidates,
        "doses": list(selection.doses.values()),
        "conditions": tested.measured(divergence),
        "summary": "",
        "warnings": [],
    }
    results["summary"] = site_summary(results, site.is_margin)
    results["warnings"] = site_warnings(results)
    # Every margin differs a little, so the examples go by the outcome that is reported beside it.
    differences = abs(plus.outcomes - minus.outcomes)[:, int(site.is_margin)]
    changed = tuple(row for row, size in zip(sets.test, differences, strict=True) if size > 0)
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
    logits: Callable[[Tensor], Tensor],
) -> list[Example]:
    """The first rows that the push changed and the first that it did not, with its opposite too.

    `logits` reads states at the push's layer.
    """
    unchanged = [row for row in test if row not in changed]
    rows = [*changed[:EXAMPLES_OF_A_KIND], *unchanged[:EXAMPLES_OF_A_KIND]]
    edits: dict[str, Edit | None] = {"unsteered": None}
    edits |= zip((f"{sign * push.strength:+g} SD" for sign in (1, -1)), push.edits(), strict=True)
    repeated = [row for row in rows for _ in edits]
    given = iter(replies(repeated, list(edits.values()) * len(rows), push.layer))

    def scored(label: str, edit: Edit | None) -> ScoredReply:
        made, outcome = next(given)
        reply = made.reply if isinstance(made, Trial) else made
        states = reply.at(push.layer)
        return {
            "label": f"{label}: {outcome}",
            "tokens": reply.tokens,
            "scores": [round(value, 4) for value in logits(states).sigmoid().tolist()],
            "logits": [round(x, 2) for x in logits(states - (edit.shift if edit else 0)).tolist()],
            "pivot": made.pivot if isinstance(made, Trial) else None,
            "dialogue": list(dialogue_of(made)) if isinstance(made, Trial) else [],
        }

    return [
        {"statement": titles[row], "replies": [scored(*one) for one in edits.items()]}
        for row in rows
    ]


def _baseline(site: Site, rows: list[int], grid: SteeringGrid, name: str) -> Baseline:
    if not rows:
        raise NotFittable(f"there are too few groups to leave any for the {name} set")
    (responses,) = site.read(rows, [None])
    if not responses.parsed:
        raise NotFittable(f"none of the {len(rows)} unsteered {name} trials parses")
    groups, strata = site.groups[rows], site.strata[rows]
    return Baseline(responses, site.outcomes, site.is_margin, groups, strata, grid)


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
