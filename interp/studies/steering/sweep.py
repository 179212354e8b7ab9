"""The steering study itself: choose a push on one set of trials, then test it on another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from torch import Tensor

from interp.config.studies import SteeringGrid
from interp.edits import Edit
from interp.probes.linear import NotFittable
from interp.records import Rollout, Trial
from interp.results import Found
from interp.studies.steering.directions import (
    RANDOM_DIRECTIONS,
    Directions,
    Push,
    random_directions,
)
from interp.studies.steering.plan import EXAMPLES_OF_A_KIND, Sets
from interp.studies.steering.rule import NEGLIGIBLE, Evidence, choose, conclude, moves, size_of
from interp.studies.steering.site import Pair, Sample, Site
from interp.studies.steering.wording import site_summary, site_warnings

Generate = Callable[[list[int], Sequence[Edit | None], int], Iterable[tuple[Rollout | Trial, str]]]
"""From rows, an edit for each and a layer, to each reply with that layer's states and a word or
two on its outcome."""


@dataclass(frozen=True, eq=False)
class Finding:
    """What steering showed at one site."""

    site: Found
    outcomes: pd.DataFrame = field(default_factory=pd.DataFrame)
    """By row: the outcome unsteered, under the push and under its opposite."""
    push: Push | None = None
    """None if nothing could be steered."""
    examples: Sequence[int] = ()
    """The first test rows that the push changed, and the first that it did not."""

    @classmethod
    def untestable(cls, outcome: str, reason: str) -> "Finding":
        return cls({"outcome": outcome, "conclusion": "not_testable", "reason": reason})

    def results(self, protocol: str, sets: Sets) -> Found:
        """The study's results, to which its caller adds examples, items and its own warnings."""
        site = self.site
        summary = f"Steering could not be tested, because {site['reason']}."
        return {
            "conclusion": site["conclusion"],
            "summary": site_summary(site) if self.push else summary,
            "warnings": site_warnings(site) if self.push else [],
            "protocol": protocol,
            "sets": {name: len(rows) for name, rows in vars(sets).items()},
            "sites": {"reply": site},
            "examples": [],
        }


def steer_site(site: Site, layers: Sequence[Directions], sets: Sets, grid: SteeringGrid) -> Finding:
    """Choose a push on the selection set, and test it. Ties go to the first of `layers`."""
    try:
        selection = Sample.readable(site, sets.selection, grid, "selection")
        test = Sample.readable(site, sets.test, grid, "test")
        candidates = _unit_pushes(site, layers, sets.spread)
    except NotFittable as error:
        return Finding.untestable(site.outcome, str(error))
    push, doses = _choose_push(selection, candidates, grid)
    directions = push.directions
    pair = test.under(push.edits())
    controls = {name: test.under(push.edits(one)) for name, one in directions.controls.items()}
    positive = {name: _positive_control(test, controls[name]) for name in directions.positive}
    answers, right_answers, by_stratum = _answers(test, pair), None, test.by_stratum(pair)
    outcomes = test.outcomes(pair)
    if sets.right:
        right = Sample(site, sets.right, grid)
        right_answers = _answers(right, of_right := right.under(push.edits()))
        outcomes = pd.concat([outcomes, right.outcomes(of_right)])
    found = Evidence(
        effect=answers["effect"],
        extremes=test.extremes(pair),
        gaps={name: test.gaps(pair, control) for name, control in controls.items()},
        randoms=[],
        positive=[one["effect"] for one in positive.values() if not one["damaged"]],
        parts=by_stratum | ({"right answers": right_answers["effect"]} if right_answers else {}),
        readable=answers["unsteered"]["readable"],
        damaged=test.damaged(pair),
        reads=directions.reads,
    )
    # The random directions are most of the cost, and can overturn nothing but `specific`.
    for vector in random_directions(push.states, RANDOM_DIRECTIONS, grid.seed):
        if conclude(found)[0] != "specific":
            break
        found.randoms.append(test.effect(test.under(push.edits(vector))))
    conclusion, reason = conclude(found)

    results: Found = {
        "outcome": site.outcome,
        "direction": directions.name,
        "layer": push.layer,
        "strength": push.strength,
        "conclusion": conclusion,
        "reason": reason,
        **answers,
        "negligible": NEGLIGIBLE,
        "extremes": found.extremes,
        "by_stratum": by_stratum,
        "right_answers": right_answers,
        "controls": {name: test.effect(control) for name, control in controls.items()},
        "cosines": {name: float(v @ directions.tested) for name, v in directions.controls.items()},
        "skipped": directions.skipped,
        "gaps": found.gaps,
        "positive_controls": positive,
        "randoms": found.randoms,
        "doses": doses,
    }
    changed = np.compress(abs(pair[0] - pair[1]) > 0, sets.test).tolist()
    unchanged = sorted({*sets.test} - {*changed})
    return Finding(
        results, outcomes, push, changed[:EXAMPLES_OF_A_KIND] + unchanged[:EXAMPLES_OF_A_KIND]
    )


def example_replies(
    push: Push,
    rows: Sequence[int],
    titles: Sequence[str],
    replies: Generate,
    logits: Callable[[Tensor], Tensor],
) -> list[Found]:
    """Each row unsteered, under the push and under its opposite.

    `logits` reads states at the push's layer.
    """
    edits: dict[str, Edit | None] = {"unsteered": None}
    edits |= zip((f"{sign * push.strength:+g} SD" for sign in (1, -1)), push.edits(), strict=True)
    repeated = [row for row in rows for _ in edits]
    given = iter(replies(repeated, list(edits.values()) * len(rows), push.layer))

    def scored(label: str, edit: Edit | None) -> Found:
        made, outcome = next(given)
        reply = made.reply if isinstance(made, Trial) else made
        states = reply.at(push.layer)
        return {
            "label": f"{label}: {outcome}",
            "tokens": reply.tokens,
            "logits": [round(x, 2) for x in logits(states - (edit.shift if edit else 0)).tolist()],
            "pivot": getattr(made, "pivot", None),
            "dialogue": getattr(made, "lines", {}),
        }

    return [
        {"statement": titles[row], "replies": [scored(*one) for one in edits.items()]}
        for row in rows
    ]


def _unit_pushes(site: Site, layers: Sequence[Directions], rows: list[int]) -> list[Push]:
    """One for each layer at which there is anything to scale a push by."""
    usable, reasons = [], []
    each = site.states(rows, [directions.layer for directions in layers])
    for directions, states in zip(layers, each, strict=True):
        try:
            usable.append(Push.scaled_by(states, directions))
        except NotFittable as reason:
            reasons.append(str(reason))
    if not usable:
        raise NotFittable("; ".join(reasons))
    return usable


def _choose_push(
    sample: Sample, layers: list[Push], grid: SteeringGrid
) -> tuple[Push, list[Found]]:
    """Raise the strength until the tested direction or a positive control moves the outcome."""
    doses: dict[Push, Found] = {}

    def is_intact(push: Push) -> bool:
        pair = sample.under(push.edits())
        doses[push] = {
            "layer": push.layer,
            "strength": push.strength,
            "effect": sample.effect(pair),
            "damaged": sample.damaged(pair),
        }
        return not doses[push]["damaged"]

    def boldness(push: Push) -> tuple[float, float]:
        # A null result says most at the strongest push, where an effect looked likeliest.
        return push.strength, size_of(doses[push]["effect"])

    def control_moves(push: Push) -> bool:
        vectors = (push.directions.controls[name] for name in push.directions.positive)
        return any(_positive_control(sample, sample.under(push.edits(v)))["moved"] for v in vectors)

    best = replace(layers[0], strength=grid.rounds[0][0])
    for sizes in grid.rounds:
        pushes = [replace(at, strength=size) for at in layers for size in sizes]
        if not (intact := list(filter(is_intact, pushes))):
            break
        if moving := [push for push in intact if moves(doses[push]["effect"])]:
            effects = [doses[push]["effect"] for push in moving]
            best = moving[choose([push.strength for push in moving], effects)]
            break
        if control_moves(best := max(intact, key=boldness)):
            break
        layers = [push for push in intact if push.strength == sizes[-1]]
    return best, list(doses.values())


def _positive_control(sample: Sample, pair: Pair) -> Found:
    effect, damaged = sample.control_effect(pair), sample.damaged(pair)
    return {"effect": effect, "damaged": damaged, "moved": moves(effect) and not damaged}


def _answers(sample: Sample, pair: Pair) -> Found:
    unsteered, plus, minus = map(sample.summary, (sample.unsteered, *pair))
    return {"unsteered": unsteered, "plus": plus, "minus": minus, "effect": sample.effect(pair)}
