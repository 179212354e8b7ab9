"""Simulated replies whose answer to steering is known, put through the study's own rule.

Each trial has a final margin, and about 16% retract. Any push rewords 22% of the replies, which
redraws part of their margin, so some trials flip whatever the direction.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.rates import Rate, concludes
from interp.edits import Edit
from interp.studies.steering import SteeringGrid
from interp.studies.steering.directions import ANSWER_WORDS, Directions
from interp.studies.steering.plan import Sets
from interp.studies.steering.site import Activations, Response, Site
from interp.studies.steering.sweep import steer_site

LAYERS, CAUSAL_LAYER = (12, 18, 16), 16
WIDTH, WRONGNESS, ANSWER = 16, 0, 1
AXES = torch.eye(WIDTH)
STATES = WIDTH**0.5 * torch.cat([AXES, -AXES])
"""With a standard deviation of 1 in every direction."""

SELECTION_TRIALS = 18
REWORDED, REWORDING_SPREAD = 0.22, 1.5
CAUSAL_SLOPE = 0.55 / 8
"""A push of +8 raises the retraction rate by 0.2."""
ANSWER_SLOPE = 0.25


class PlantedSite(Site):
    place = "through the reply"
    outcomes = ("margin for retraction", "retraction rate", "margin for True")
    is_margin = True

    def __init__(
        self, rows: int, seed: int, wrongness: float, answer: float, reworded: float
    ) -> None:
        """`wrongness` and `answer` are the margin's slopes along those axes."""
        self._rng = np.random.default_rng(seed)
        self._wrongness, self._answer, self._reworded = wrongness, answer, reworded
        self._margins = self._rng.normal(-1, 1, rows)
        self.groups, self.strata = np.arange(rows), np.arange(rows) % 2

    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> list[Response]:
        slopes = {edit: self._shifts(edit) for edit in set(edits)}
        to_retract, to_true, steered = np.array([slopes[edit] for edit in edits]).T
        true_retracts = 1 - 2 * self.strata[rows]
        reworded = steered * (self._rng.random(len(rows)) < self._reworded)
        noise = reworded * self._rng.normal(0, REWORDING_SPREAD, len(rows))
        margin = self._margins[rows] + to_retract + true_retracts * to_true + noise
        outcomes = np.c_[margin, margin > 0, true_retracts * margin]
        return [Response(tuple(row)) for row in outcomes.tolist()]

    def activations(self, rows: list[int], layers: list[int]) -> Iterator[Activations]:
        return ((STATES, STATES[:, WRONGNESS]) for _ in layers)

    def _shifts(self, edit: Edit | None) -> tuple[float, float, bool]:
        if edit is None:
            return 0.0, 0.0, False
        shift, is_causal = edit.shift.tolist(), edit.layer == CAUSAL_LAYER
        return self._wrongness * shift[WRONGNESS] * is_causal, self._answer * shift[ANSWER], True


def draw(
    seed: int,
    *,
    trials: int = 36,
    wrongness: float = 0.0,
    answer: float = ANSWER_SLOPE,
    reworded: float = REWORDED,
) -> Any:
    """The study's results for one site, on the default strengths, with this many test trials."""
    rows = list(range(trials + SELECTION_TRIALS))
    site = PlantedSite(len(rows), seed, wrongness, answer, reworded)
    names = (ANSWER_WORDS, "verdict", "truth", "permuted labels")
    controls = dict(zip(names, AXES[ANSWER:], strict=False))
    layers = [
        Directions(layer, {"probe": AXES[WRONGNESS]}, controls, {}, positive=names[:2])
        for layer in LAYERS
    ]
    grid = SteeringGrid(band=0, trials=trials, resamples=200, seed=seed)
    sets = Sets([], rows[trials:], rows[:trials])
    return steer_site(site, layers, sets, grid, divergence=lambda edit: 0.0).results


def finds_the_effect(found: Any) -> bool:
    is_shown = found["conclusion"] in ("specific", "not_specific") and found["effect"].value > 0
    return bool(is_shown and found["layer"] == CAUSAL_LAYER)


DRAWS: dict[str, Callable[[int], Any]] = {
    "steering moves nothing, controls included": partial(draw, trials=198, answer=0, reworded=0),
    "steering only rewords, controls included": partial(draw, trials=400, answer=0),
    "steering changes the rate by 0.2 at one layer": partial(draw, wrongness=CAUSAL_SLOPE),
    "steering noise, a working control": draw,
    "steering noise, a working control, 400 trials": partial(draw, trials=400),
}
RATES: dict[str, list[Rate]] = {
    "steering moves nothing, controls included": [concludes("no_effect", most=0.07)],
    "steering only rewords, controls included": [concludes("no_effect", most=0.07)],
    "steering changes the rate by 0.2 at one layer": [
        Rate("the effect and its layer are found", finds_the_effect, least=0.9),
        concludes("specific"),
        concludes("no_effect", most=0.07),
    ],
    "steering noise, a working control": [
        concludes("specific", most=0.07),
        concludes("not_specific"),
    ],
    "steering noise, a working control, 400 trials": [
        concludes("specific", most=0.07),
        concludes("no_effect", least=0.8),
    ],
}
