"""The directions that a steering study pushes along, and each condition's edit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import torch
from concept_erasure import LeaceEraser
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
from interp.studies.steering import RANDOM_DIRECTIONS, SteeringGrid

Vector = Float[Tensor, "d_model"]

PROBE, MEAN_DIFFERENCE = "probe", "mean difference"
ANSWER_WORDS = "answer words"
POSITIVE_CONTROLS = (ANSWER_WORDS, "verdict")
RANDOM_NAMES = tuple(f"random {number + 1}" for number in range(RANDOM_DIRECTIONS))
MOST_STATES = 8192

Role = Literal["studied", "control", "random"]


@dataclass(frozen=True, eq=False)
class Directions:
    """Unit vectors at one layer."""

    layer: int
    studied: dict[str, Vector]
    """Each gets a dose-response curve. The conclusion is about the first."""
    controls: dict[str, Vector]
    skipped: dict[str, str]
    """Why each direction that is missing could not be fitted."""
    positive: tuple[str, ...] = ()
    """The controls that should move the answer whatever wrongness does."""
    reads: bool = True
    """False if the probe was checked here, and not shown to read wrongness."""

    @property
    def tested(self) -> str:
        return next(iter(self.studied))


def fit_directions(
    subject: Subject,
    layer: int,
    vector: Vector,
    probe: Probe | None,
    judged: Judgments | None,
    seed: int,
    *,
    tested: str = PROBE,
    extra: Mapping[str, Vector] | None = None,
    positive: Sequence[str] = POSITIVE_CONTROLS,
) -> Directions:
    """`vector` is that of `probe`, if there is one, and `judged` is what it was fitted to.

    Only the tested direction must be there. Any other that cannot be fitted is skipped.
    """
    studied: dict[str, Callable[[], Tensor]] = {PROBE if probe else "given": vector.clone}
    controls: dict[str, Callable[[], Tensor]] = {}
    protocol = (probe and probe.protocol) or Protocol()
    if judged is not None:
        protocol = judged.protocol
        method = probe.method if probe and probe.method in METHODS else "logistic"
        # Probes for nothing at all, and for what wrongness could be mistaken for.
        permuted = np.random.default_rng(seed).permutation(judged.wrong)
        targets = {"permuted labels": permuted}
        targets |= {name: statement_labels(judged, name) for name in other_targets(judged)}
        for name, labels in targets.items():
            if not probe or name != probe.target:  # a truth probe cannot be asked to beat itself
                controls[name] = partial(_probe_weights, judged.at(layer), labels, method)
        if probe and probe.target == "wrong":
            studied[MEAN_DIFFERENCE] = partial(balanced_mean_difference, judged, layer)
    controls[ANSWER_WORDS] = partial(answer_direction, subject, protocol.answer_words)
    for name, control in (extra or {}).items():
        if name in (*studied, *controls, *RANDOM_NAMES):
            raise InputError(f"The study has its own direction named {name!r}. Rename the control.")
        controls[name] = control.clone
    found = Directions(layer, {}, {}, {})
    names = sorted(studied, key=lambda name: name != tested)
    for name in [*names, *controls]:
        try:
            direction = _direction((studied | controls)[name]())
            (found.studied if name in studied else found.controls)[name] = direction
        except NotFittable as error:
            if name == names[0]:
                raise
            found.skipped[name] = str(error)
    return replace(found, positive=tuple(name for name in positive if name in found.controls))


@dataclass(frozen=True)
class Condition:
    role: Role
    direction: str
    intervention: Literal["add", "set", "erase"] = "add"
    strength: float | None = None
    """In standard deviations of the tested direction's projection, whatever the direction."""


class Conditions:
    """At one layer. Spreads, means and the eraser come from the states that will be steered."""

    def __init__(
        self,
        directions: Directions,
        states: Float[Tensor, "row d_model"],
        concept: Float[Tensor, "row"],
        grid: SteeringGrid,
    ) -> None:
        """`concept` is the value, for each state, of what LEACE is to erase."""
        kept = torch.linspace(0, len(states) - 1, min(len(states), MOST_STATES)).round().long()
        self.directions, self._grid = directions, grid
        self._states, self._concept = states[kept], concept[kept]
        self.state_norm = float(self._states.norm(dim=1).median())
        self.stds = {
            name: float((self._states @ vector).std(correction=0))
            for name, vector in directions.studied.items()
        }
        self.std = self.stds[directions.tested]
        if not self.std > ROUNDING * self.state_norm:
            raise NotFittable(
                f"the states to be steered at layer {directions.layer} do not vary along the "
                "direction, so a strength has no unit"
            )

    def pushes(self, name: str, sizes: Sequence[float]) -> dict[Condition, Edit]:
        """Along the named direction, at each size and then at its opposite."""
        role, vector = self._look_up(name)
        return {
            Condition(role, name, "add", strength): Edit.add(
                vector, strength * self.std, layer=self.directions.layer
            )
            for size in sizes
            for strength in (size, -size)
        }

    def around(self, chosen: float) -> dict[Condition, Edit]:
        """What the test set gets whatever the effect, once a strength has been chosen."""
        edits: dict[Condition, Edit] = {}
        sizes = sorted({*self._grid.sizes, chosen})
        for name, vector in self.directions.studied.items():
            edits |= self.pushes(name, sizes)
            mean = float((self._states @ vector).mean())
            edits[Condition("studied", name, "set")] = Edit.set_projection(
                vector, mean, layer=self.directions.layer
            )
        edits[Condition("studied", "LEACE", "erase")] = self._erasure()
        for name in self.directions.controls:
            edits |= self.pushes(name, [chosen])
        for name in RANDOM_NAMES[: self._grid.band]:
            edits |= self.pushes(name, sizes)
        return edits

    def standing(self, states: Float[Tensor, "row d_model"]) -> Float[Tensor, "row"]:
        """What stands for a bare vector's logit: the standardised projection."""
        tested = self.directions.studied[self.directions.tested]
        return (states - self._states.mean(0)) @ tested / self.std

    def _look_up(self, name: str) -> tuple[Role, Vector]:
        if name in self.directions.studied:
            return "studied", self.directions.studied[name]
        if name in self.directions.controls:
            return "control", self.directions.controls[name]
        return "random", self._randoms[RANDOM_NAMES.index(name)]

    @cached_property
    def _randoms(self) -> Float[Tensor, "count d_model"]:
        return random_directions(self._states, RANDOM_DIRECTIONS, self._grid.seed)

    def _erasure(self) -> Edit:
        # The defaults give up exact erasure to keep the variance down, and ignore weak concepts.
        eraser = LeaceEraser.fit(
            self._states.double(), self._concept.double(), constrain_cov_trace=False, svd_tol=1e-8
        )
        return Edit.erase(eraser, layer=self.directions.layer)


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
        for verdict in (True,) if judged.is_question.all() else (True, False):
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
