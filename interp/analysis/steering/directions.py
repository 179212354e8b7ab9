"""The directions that a steering study pushes along: those it is about, and their controls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.edits import unit
from interp.probes.linear import Method, NotFittable, fit_linear
from interp.records import Judgments

Vector = Float[Tensor, "d_model"]
Fitters = Mapping[str, Callable[[], Tensor]]

PROBE = "probe"
MEAN_DIFFERENCE = "mean difference"
PERMUTED = "permuted labels"
ANSWER_WORDS = "answer words"


@dataclass(frozen=True, eq=False)
class Directions:
    """Unit vectors at one layer."""

    layer: int
    studied: dict[str, Vector]
    """Each gets a dose-response curve. The conclusion is about the first."""
    controls: dict[str, Vector]
    skipped: dict[str, str]
    """Why each direction that is missing could not be fitted."""

    @property
    def tested(self) -> str:
        return next(iter(self.studied))

    @classmethod
    def fit(cls, layer: int, studied: Fitters, controls: Fitters) -> "Directions":
        """Only the tested direction must be there. Any other that cannot be fitted is skipped."""
        vectors, skipped = {}, {}
        for name, fitter in {**studied, **controls}.items():
            try:
                vectors[name] = _direction(fitter())
            except NotFittable as error:
                if name == next(iter(studied)):
                    raise
                skipped[name] = str(error)
        return cls(
            layer,
            {name: vectors[name] for name in studied if name in vectors},
            {name: vectors[name] for name in controls if name in vectors},
            skipped,
        )


def label_controls(
    judged: Judgments, layer: int, seed: int, method: Method = "logistic"
) -> dict[str, Callable[[], Tensor]]:
    """Probes for what wrongness could be mistaken for, and one for nothing at all."""
    labels = {
        PERMUTED: np.random.default_rng(seed).permutation(judged.wrong),
        "truth": judged.labels,
        "verdict": judged.verdicts,
    }
    return {
        name: partial(_probe_weights, judged.at(layer), target, method)
        for name, target in labels.items()
    }


def balanced_mean_difference(judged: Judgments, layer: int) -> Vector:
    """Wrong less right. Each cell of label and verdict counts equally, so both of those cancel."""
    difference = torch.zeros(judged.model.d_model)
    for label in (True, False):
        for verdict in (True, False):
            cell = (judged.labels == label) & (judged.verdicts == verdict)
            if not cell.any():
                kind = "true" if label else "false"
                raise NotFittable(f"no {kind} statement was judged {verdict}")
            difference += (-1 if label == verdict else 1) * judged.at(layer)[cell].mean(0)
    return difference


def random_directions(
    states: Float[Tensor, "row d_model"], count: int, seed: int
) -> Float[Tensor, "count d_model"]:
    """Unit draws from a Gaussian with the states' covariance.

    A direction drawn evenly from the sphere would be too easy to beat: it lies mostly where the
    model's states hardly vary.
    """
    mixtures = torch.from_numpy(np.random.default_rng(seed).standard_normal((count, len(states))))
    exact = states.double()
    return torch.stack([unit(draw) for draw in mixtures @ (exact - exact.mean(0))])


def _probe_weights(
    states: Float[Tensor, "row d_model"], labels: Bool[np.ndarray, "row"], method: str
) -> Vector:
    if labels.all() or not labels.any():
        raise NotFittable("its training rows are all of one class")
    return torch.from_numpy(fit_linear(states.numpy(), labels, method).weights)


def _direction(vector: Vector) -> Vector:
    if not vector.any():
        raise NotFittable("it comes out as the zero vector")
    return unit(vector)
