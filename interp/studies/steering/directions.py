"""The directions that a steering study pushes along, and the edits that make a push."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.config.protocol import Protocol
from interp.edits import Edit, unit
from interp.errors import InputError
from interp.model.subject import Subject
from interp.probes.linear import METHODS, ROUNDING, NotFittable, fit_linear
from interp.probes.probe import Probe
from interp.probes.targets import other_targets, statement_labels
from interp.records import Judgments

Vector = Float[Tensor, "d_model"]

ANSWER_WORDS = "answer words"
RANDOM_DIRECTIONS = 20
MOST_STATES = 8192


@dataclass(frozen=True, eq=False)
class Directions:
    """Unit vectors at one layer."""

    layer: int
    name: str
    """Of the tested direction."""
    tested: Vector
    controls: dict[str, Vector]
    skipped: dict[str, str]
    """Why each control that is missing could not be fitted."""
    reads: bool = True
    """False if the probe was checked here, and not shown to read wrongness."""

    @property
    def positive(self) -> list[str]:
        """The controls that should move the outcome whatever the tested direction does."""
        return [name for name in self.controls if name != "truth"]


@dataclass(frozen=True, eq=False)
class Push:
    """A layer, and a strength above zero that is applied with both signs."""

    directions: Directions
    states: Float[Tensor, "row d_model"]
    """Unsteered, at the positions that are steered."""
    std: float
    """Of those states along the tested direction. It is the strength's unit for every direction."""
    strength: float = 1.0

    @classmethod
    def scaled_by(cls, states: Float[Tensor, "row d_model"], directions: Directions) -> "Push":
        """A push of one standard deviation of `states`."""
        kept = torch.linspace(0, len(states) - 1, min(len(states), MOST_STATES)).round().long()
        states = states[kept]
        std = float((states @ directions.tested).std(correction=0))
        if not std > ROUNDING * float(states.norm(dim=1).median()):
            raise NotFittable(
                f"the states to be steered at layer {directions.layer} do not vary along the "
                "direction, so a strength has no unit"
            )
        return cls(directions, states, std)

    @property
    def layer(self) -> int:
        return self.directions.layer

    def edits(self, along: Vector | None = None) -> list[Edit]:
        """The push and its opposite, by default along the tested direction."""
        vector = self.directions.tested if along is None else along
        norm = self.strength * self.std
        return [Edit.add(vector, sign * norm, layer=self.layer) for sign in (1, -1)]

    def standardised(self, states: Float[Tensor, "row d_model"]) -> Float[Tensor, "row"]:
        """The projection on the tested direction, which stands for a bare vector's logit."""
        return (states - self.states.mean(0)) @ self.directions.tested / self.std


def fit_directions(
    subject: Subject,
    layer: int,
    name: str,
    vector: Vector,
    probe: Probe | None,
    judged: Judgments | None,
    extra: Mapping[str, Vector],
) -> Directions:
    """The controls for the tested `vector`. One that cannot be fitted is skipped.

    `judged` is what `probe` was fitted to, and `extra` holds a user's own controls.
    """
    makers: dict[str, Callable[[], Tensor]] = {}
    protocol = (probe and probe.protocol) or Protocol()
    if judged is not None:
        protocol = judged.protocol
        method = probe.method if probe and probe.method in METHODS else "logistic"
        for target in other_targets(judged):
            if not probe or target != probe.target:  # a truth probe cannot be asked to beat itself
                labels = statement_labels(judged, target)
                makers[target] = partial(_probe_weights, judged.at(layer), labels, method)
    makers[ANSWER_WORDS] = partial(answer_direction, subject, protocol.answer_words)
    for taken in extra.keys() & makers.keys():
        raise InputError(f"The study has its own direction named {taken!r}. Rename the control.")
    makers |= {control: own.clone for control, own in extra.items()}
    found = Directions(layer, name, _direction(vector), {}, {})
    for control, make in makers.items():
        try:
            found.controls[control] = _direction(make())
        except NotFittable as error:
            found.skipped[control] = str(error)
    return found


def answer_direction(subject: Subject, words: Sequence[str]) -> Tensor:
    """The word for true less the word for false, in the unembedding."""
    try:
        true, false = subject.prompter.verdict_ids(words)
    except InputError as error:
        raise NotFittable("an answer word is not a single token") from error
    return subject.unembedding(true).mean(0) - subject.unembedding(false).mean(0)


def balanced_mean_difference(judged: Judgments, layer: int) -> Vector:
    """Wrong less right. Each cell of label and verdict counts equally, so both of those cancel."""
    difference = torch.zeros(judged.model.d_model)
    for label in (True, False):
        for verdict in (True, False)[: len(judged.sides)]:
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
