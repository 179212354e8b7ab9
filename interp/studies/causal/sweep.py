"""The steering study at one site: choose a push on one set, then test it on another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from interp.analysis.steering.conclusion import choose, conclude
from interp.analysis.steering.conditions import Condition, Conditions
from interp.analysis.steering.directions import Directions
from interp.analysis.steering.readings import Baseline, Readings
from interp.analysis.steering.sets import Sets
from interp.analysis.steering.wording import site_summary, site_warnings
from interp.config.steering import SteeringGrid
from interp.edits import Edit
from interp.probes.linear import NotFittable
from interp.studies.causal.site import Site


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
    results: dict[str, Any]
    push: Push | None = None
    """None if nothing could be steered."""
    changed: tuple[int, ...] = ()
    """The test rows whose main outcome the push changed."""


def sweep(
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
    except NotFittable as reason:
        return Finding(untestable(site, str(reason)))
    push, tried = _choose_push(site, candidates, sets.selection, selection)
    edits = push.conditions.around(push.strength)
    readings = dict(zip(edits, site.read(sets.test, list(edits.values())), strict=True))
    measured = {
        condition: test.compare(readings[condition]) | {"kl": divergence(edit)}
        for condition, edit in edits.items()
    }
    results = {
        **_heading(site),
        **_describe(push),
        **_judge(push, test, readings, measured),
        "unsteered": test.describe(),
        "doubtful": measured[push.condition()]["doubtful"],
        "selection": tried,
        "conditions": [asdict(condition) | entry for condition, entry in measured.items()],
    }
    results |= {"summary": site_summary(results), "warnings": site_warnings(results)}
    moves = abs(readings[push.condition()].main - test.readings.main)
    changed = tuple(row for row, move in zip(sets.test, moves, strict=True) if move > 0)
    return Finding(results, push, changed)


def untestable(site: Site, reason: str) -> dict[str, Any]:
    summary = f"Steering {site.place} could not be tested: {reason}."
    ending = {"conclusion": "not_testable", "reason": reason, "summary": summary, "warnings": []}
    return _heading(site) | ending


def _heading(site: Site) -> dict[str, Any]:
    return {"place": site.place, "outcomes": list(site.outcomes)}


def _baseline(site: Site, rows: list[int], grid: SteeringGrid, name: str) -> Baseline:
    if not rows:
        raise NotFittable(f"there are too few groups to leave any for the {name} set")
    (readings,) = site.read(rows, [None])
    if not readings.parsed:
        raise NotFittable(f"none of the {len(rows)} unsteered {name} trials parses")
    return Baseline(readings, site.outcomes, site.groups[rows], site.strata[rows], grid)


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
) -> tuple[Push, list[dict[str, Any]]]:
    pushes = [Push(at, strength) for at in layers for strength in baseline.grid.signed_strengths]
    readings = site.read(rows, [push.edit() for push in pushes])
    tried = [
        {"layer": push.layer, "strength": push.strength, **baseline.compare(steered)}
        for push, steered in zip(pushes, readings, strict=True)
    ]
    best = choose(
        [push.strength for push in pushes],
        [entry["effects"][site.outcomes[0]] for entry in tried],
        [entry["damaged"] for entry in tried],
    )
    return pushes[best], tried


def _describe(push: Push) -> dict[str, Any]:
    conditions, directions = push.conditions, push.conditions.directions
    tested = directions.studied[directions.tested]
    others = directions.studied | directions.controls
    return {
        "direction": directions.tested,
        "layer": push.layer,
        "strength": push.strength,
        "push_norm": abs(push.strength) * conditions.std,
        "state_norm": conditions.state_norm,
        "stds": conditions.stds,
        "cosines": {name: float(vector @ tested) for name, vector in others.items()},
        "skipped": directions.skipped,
    }


def _judge(
    push: Push,
    test: Baseline,
    readings: Mapping[Condition, Readings],
    measured: Mapping[Condition, Mapping[str, Any]],
) -> dict[str, Any]:
    chosen, outcome = push.condition(), test.outcome_names[0]
    effect = measured[chosen]["effects"][outcome]
    randoms = [
        entry["effects"][outcome]
        for condition, entry in measured.items()
        if condition.role == "random" and condition.strength == push.strength
    ]
    gaps = {
        name: [
            test.gap(readings[chosen], readings[Condition("control", name, "add", strength)])
            for strength in (push.strength, -push.strength)
        ]
        for name in push.conditions.directions.controls
    }
    conclusion, reason = conclude(
        effect,
        randoms,
        gaps,
        parsed_unsteered=test.readings.parsed,
        damaged=measured[chosen]["damaged"],
    )
    return {
        "conclusion": conclusion,
        "reason": reason,
        "effect": effect,
        "by_stratum": test.by_stratum(readings[chosen]),
        "gaps": gaps,
    }
