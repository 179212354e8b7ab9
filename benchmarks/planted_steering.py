"""Simulated replies whose answer to steering is known, put through the study's default grid.

The noise is that of SmolLM3-3B on the timing paper's 660 statements. Of its 117 wrong first answers
46 were retracted, 17 held and 54 cut off, and none of its 543 right ones was retracted. Pushes
along control directions changed whether a wrong answer was retracted in half of the cases. That is
as often as a fresh draw would, so here every push, of any direction and strength, draws each reply
afresh.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from benchmarks.rates import Rate, concludes
from interp.config.studies import TRIALS_NEEDED, SteeringGrid
from interp.edits import Edit
from interp.studies.steering.directions import ANSWER_WORDS, Directions
from interp.studies.steering.plan import Sets
from interp.studies.steering.site import Outcomes, Site
from interp.studies.steering.sweep import steer_site

LAYERS, CAUSAL_LAYER = (12, 18, 16), 16
WIDTH = 64
WRONGNESS, TRUTH, VERDICT, ANSWER = range(4)
AXES = torch.eye(WIDTH)
STATES = WIDTH**0.5 * torch.cat([AXES, -AXES])
"""With a standard deviation of 1 in every direction."""

RETRACTS, HOLDS, CUT_OFF = np.array([46, 17, 54]) / 117
OF_SUBTRACTIONS = 26 / 33, 3 / 33
"""The shares of wrong answers to subtractions that are retracted and held. The rest are cut off."""
HALF_OF_A_RUN = {(True, True): 13, (True, False): 45, (False, True): 120, (False, False): 152}
"""How many of half that run's first answers are wrong or not, and True or not."""
ENOUGH = 37
"""A run of this many times that run's size is the smallest that gets no warning."""
STRENGTH = 8
"""Planted changes are those between a push of this strength and its opposite. The tested
direction's grows no further."""
TOWARDS_TRUE = {VERDICT: 0.4, ANSWER: 0.15}
"""Roughly the shares of readable answers that these controls turned in that run."""

Change = tuple[float, float]
"""In the shares of wrong answers that are retracted and that are held. The rest are cut off."""
RETRACTS_MORE: Change = (0.2 * (1 - CUT_OFF), -0.2 * (1 - CUT_OFF))
"""A change of 0.2 in the rate among replies that can be read."""


@dataclass(frozen=True, kw_only=True)
class Case:
    change: Change = (0.0, 0.0)
    axes: tuple[int, ...] | None = (WRONGNESS,)
    """The directions that make that change, at those `layers`. None gives each direction a
    random share of it, so that the tested one is like any other."""
    layers: tuple[int, ...] = (CAUSAL_LAYER,)
    towards_true: float = 0.0
    """The share of readable answers that the tested direction turns, as the controls do."""
    controls_work: bool = True
    size: int = ENOUGH
    unsteered: tuple[float, float] = (RETRACTS, HOLDS)
    trials: int = TRIALS_NEEDED


class PlantedSite(Site):
    outcome = "retraction rate of wrong answers"

    def __init__(self, case: Case, seed: int) -> None:
        self._case, self._rng = case, np.random.default_rng(seed)
        self._slopes = np.isin(range(WIDTH), case.axes or ()) * 1.0
        if case.axes is None:
            self._slopes = self._rng.normal(scale=0.5, size=WIDTH)
        counts = case.size * np.array([*HALF_OF_A_RUN.values()])
        half = np.repeat([*HALF_OF_A_RUN], counts, axis=0)
        self._wrong, self.strata = np.r_[half, half].T
        self.groups = np.arange(len(self.strata))
        self.control_signs = np.where(self.strata, -1, 1)
        is_test = self.groups >= len(half)
        kinds = (~is_test, ~is_test & self._wrong, is_test & self._wrong, is_test & ~self._wrong)
        self.sets = Sets(*(np.flatnonzero(kind).tolist() for kind in kinds))

    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> Outcomes:
        doses = {edit: self._doses(edit) for edit in set(edits)}
        tested, to_true = np.array([doses[edit] for edit in edits]).T
        turned = to_true * self.control_signs[rows]
        retracts = self._case.unsteered[0] + tested * self._case.change[0]
        readable = retracts + self._case.unsteered[1] + tested * self._case.change[1]
        draw, is_wrong = self._rng.random(len(rows)), self._wrong[rows]
        outcomes = np.where(draw < readable, draw < retracts + turned * readable, np.nan)
        return np.where(is_wrong, outcomes, 0.0)

    def states(self, rows: list[int], layers: list[int]) -> Iterator[Float[Tensor, "_row d_model"]]:
        return (STATES for _ in layers)

    def _doses(self, edit: Edit | None) -> tuple[float, float]:
        """The share of the planted change that the edit makes, and its pull towards True."""
        if edit is None:
            return 0.0, 0.0
        along = edit.shift.numpy() / (2 * STRENGTH)
        tested = np.clip(along @ self._slopes, -0.5, 0.5)
        to_true = sum(along[axis] * share for axis, share in TOWARDS_TRUE.items())
        to_true = to_true * self._case.controls_work + along[WRONGNESS] * self._case.towards_true
        return tested * (edit.layer in self._case.layers), to_true


def directions(layer: int) -> Directions:
    controls = {"truth": AXES[TRUTH], "verdict": AXES[VERDICT], ANSWER_WORDS: AXES[ANSWER]}
    return Directions(layer, "probe", AXES[WRONGNESS], controls, {})


def draw(case: Case, seed: int) -> Any:
    site, grid = PlantedSite(case, seed), SteeringGrid(trials=case.trials, seed=seed, resamples=500)
    sets = site.sets.capped(site.strata, grid)
    return steer_site(site, list(map(directions, LAYERS)), sets, grid).site


def finds_the_effect(found: Any) -> bool:
    is_shown = found["conclusion"] == "specific" and found["effect"].value > 0
    return bool(is_shown and found["layer"] == CAUSAL_LAYER)


SUBTRACTIONS = Case(unsteered=OF_SUBTRACTIONS, trials=400)
NOT_SPECIFIC, NOT_NULL = concludes("specific", most=0.07), concludes("no_effect", most=0.07)
NO_CLAIM = [NOT_SPECIFIC, concludes("not_specific", most=0.07)]
CASES: dict[str, tuple[Case, list[Rate]]] = {
    "steering changes the rate by 0.2 at one layer": (
        Case(change=RETRACTS_MORE),
        [Rate("`specific`, at that layer", finds_the_effect, least=0.9), NOT_NULL],
    ),
    "steering noise, a working control": (Case(), [concludes("no_effect", least=0.8), *NO_CLAIM]),
    "steering noise, no working control": (Case(controls_work=False), [NOT_NULL, *NO_CLAIM]),
    "steering along truth does as much": (
        Case(change=RETRACTS_MORE, axes=(WRONGNESS, TRUTH)),
        [NOT_SPECIFIC, NOT_NULL],
    ),
    "steering along any direction has some effect": (
        Case(change=(0.28, -0.28), axes=None),
        [NOT_SPECIFIC],
    ),
    "steering only cuts off replies that would hold": (
        Case(change=(0.0, -0.2), layers=LAYERS),
        [*NO_CLAIM, NOT_NULL],
    ),
    "steering only lets more retractions finish": (
        Case(change=(0.2, 0.0), layers=LAYERS),
        [*NO_CLAIM, NOT_NULL],
    ),
    "steering only pushes towards True": (Case(towards_true=0.2), [*NO_CLAIM, NOT_NULL]),
    "steering changes the rate by 0.2, 660 statements": (
        Case(change=RETRACTS_MORE, size=1),
        [concludes("specific"), NOT_NULL],
    ),
    "steering changes the rate by 0.2, 400 subtractions": (
        replace(SUBTRACTIONS, change=(0.2 * 29 / 33, -0.2 * 29 / 33)),
        [concludes("specific", least=0.9)],
    ),
    "steering noise, 400 subtractions": (SUBTRACTIONS, [concludes("no_effect", least=0.8)]),
    "steering noise, 660 statements": (Case(size=1), [concludes("no_effect"), *NO_CLAIM]),
}
DRAWS: dict[str, Callable[[int], Any]] = {
    name: partial(draw, case) for name, (case, _) in CASES.items()
}
RATES: dict[str, list[Rate]] = {name: rates for name, (_, rates) in CASES.items()}
