"""A linear probe on one layer of one model's residual stream."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, SupportsIndex, get_args, overload

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field, FiniteFloat
from torch import Tensor

from interp.arguments import as_choice, as_instance, as_int, as_list, as_path, wrong_type
from interp.config.model import ModelId
from interp.config.protocol import Place, Placement, ProbeAt, Protocol
from interp.edits import unit
from interp.errors import InputError
from interp.probes.crossfit import out_of_fold, youden_threshold
from interp.probes.linear import (
    Linear,
    Method,
    NotFittable,
    fit_linear,
    standardise,
    training_arrays,
)
from interp.probes.storage import read_file, write_file
from interp.probes.targets import CLASS_NAMES, examples
from interp.records import Commitments, Judgments, Rollout, StatementStates, States, Trial
from interp.stats.resampling import group_folds
from interp.tasks.kinds import task_name

Readable = States | Trial | Tensor | np.ndarray
"""A record, whose model, layer and place are checked, or bare states from the probe's own layer."""
Several = Sequence[States | Trial]
Model = Any
"""A `Subject`, or its `id`."""

USUAL_SHARE = 0.99


class _Header(BaseModel):
    model: ModelId
    layer: int
    target: str
    method: str
    bias: FiniteFloat
    threshold: float = Field(ge=0, le=1)
    mean: FiniteFloat
    std: FiniteFloat
    protocol: Protocol | None
    moved_from: tuple[str, ...]
    placement: Placement | None = None
    places: tuple[Place, ...] = ()
    task: str = ""
    novelty_limit: float = Field(gt=0)


@dataclass(frozen=True, eq=False)
class TrainingRange:
    """Where a probe's training states lie, to tell how unlike them an input is."""

    centre: Float[Tensor, "d_model"]
    scale: Float[Tensor, "d_model"]
    limit: float
    """The distance within which 99% of held-out training states lie."""

    @classmethod
    def fit(cls, x: Float[np.ndarray, "row d_model"]) -> "TrainingRange":
        # Rows lie nearer to their own mean than new rows do, so each half is measured by the other.
        shuffled = np.random.default_rng(0).permutation(len(x))
        one, other = (x[half] for half in np.array_split(shuffled, 2))
        distances = [
            _distance(torch.from_numpy(rows), *_centre_and_scale(reference))
            for rows, reference in ((one, other), (other, one))
        ]
        limit = float(np.quantile(torch.cat(distances).numpy(), USUAL_SHARE))
        return cls(*_centre_and_scale(x), limit=max(limit, 1.0))

    def novelty(self, states: Float[Tensor, "*row d_model"]) -> Float[Tensor, "*row"]:
        return _distance(states, self.centre, self.scale) / self.limit


@dataclass(frozen=True, kw_only=True, eq=False)
class Probe:
    """Scores one layer's state as `sigmoid(state @ weights + bias)`.

    Example:
        probe = interp.Probe.fit(subject.judge(train), "wrong", layer=21)
        probe.score(subject.judge(test))
    """

    model: ModelId
    layer: int
    target: str
    method: str
    weights: Float[Tensor, "d_model"] = field(repr=False)
    bias: float
    threshold: float
    """A probability: Youden's J on out-of-fold scores, or 0.5 where the rows allow no folds."""
    mean: float
    """Of the training states' projection on `direction`."""
    std: float
    """Of the same projection. A reply's states can vary far more: see `std_over`."""
    training_range: TrainingRange = field(repr=False)
    protocol: Protocol | None = field(default=None, repr=False)
    """The dialogue that the training states came from, with its cuts."""
    moved_from: tuple[str, ...] = ()
    """The models, layers and places that `moved_to` has taken it from, oldest first."""
    places: tuple[Place, ...] = ()
    """Where its training states were read. Default: what the protocol implies, or else unknown."""
    task: str = ""
    """The name of the user's own task under which those states were read, if any."""

    def __post_init__(self) -> None:
        if self.protocol and not self.places:
            place = "reply" if self.target == "retraction" else self.protocol.probe_at
            object.__setattr__(self, "places", (place,))

    @classmethod
    def fit(
        cls,
        records: StatementStates | Iterable[Trial],
        target: str = "wrong",
        *,
        layer: SupportsIndex,
        method: Method = "logistic",
        labels: Iterable[Any] | None = None,
    ) -> "Probe":
        """Fit a probe to the states that `judge` or `challenge` recorded.

        Args:
            records: Judgments, or trials, whose reply tokens before the final answer are used.
            target: wrong (the first verdict), truth, verdict or retraction. With `labels`, any.
            layer: The layer to read. 0 is the embedding.
            method: logistic, mean_difference, lda, or a linear scikit-learn estimator.
            labels: True or False for each judgment or trial. None leaves one out.
        """
        if isinstance(records, States) and not isinstance(records, StatementStates):
            raise InputError("These states carry no labels. Use `Probe.fit_states`, and give some.")
        listed = (
            records
            if isinstance(records, StatementStates)
            else [as_instance(one, Trial, "A record") for one in as_list(records, "trials")]
        )
        given = None if labels is None else as_list(labels, "labels")
        rows = examples(listed, _name(target), as_int(layer, "The layer"), given)
        if given is None and (rows.labels.all() or not rows.labels.any()):
            raise NotFittable(
                f"There are no {CLASS_NAMES[target][int(rows.labels.any())]} to learn {target!r} "
                "from. Add statements, or use the guided protocol if the verdicts are one-sided."
            )
        probe = cls.fit_states(
            rows.states,
            rows.labels,
            model=rows.model,
            layer=layer,
            target=target,
            method=method,
            groups=rows.groups,
            protocol=rows.protocol,
        )
        if isinstance(listed, StatementStates) and given:
            listed = listed.select([label is not None for label in given])
        if isinstance(listed, StatementStates):
            items = listed.statements
        else:
            items = tuple(trial.statement for trial in listed)
        return replace(probe, places=places_of(listed) or ("reply",), task=task_name(items))

    @classmethod
    def fit_states(
        cls,
        resid: Tensor | np.ndarray,
        labels: ArrayLike | Tensor,
        *,
        model: Model,
        layer: SupportsIndex,
        target: str = "wrong",
        method: Method = "logistic",
        groups: ArrayLike | None = None,
        protocol: Protocol | None = None,
    ) -> "Probe":
        """Fit a probe to any states and labels.

        Args:
            resid: States of shape (row, d_model).
            labels: True or False for each row.
            model: The subject whose states they are, or its `id`.
            layer: The layer that they come from.
            target: Any name for what the labels mark.
            method: As for `fit`. An estimator is cloned, and gets the states as they are.
            groups: Rows that share one stay in one fold when the threshold is chosen.
            protocol: The dialogue that the states come from, for `interp score`.

        Example:
            interp.Probe.fit_states(
                states, labels, model=subject, layer=21, target="long", method=LinearSVC()
            )
        """
        model, target = _identity(model), _name(target)
        (checked_layer,) = model.check_layers([as_int(layer, "The layer")])
        x, y = training_arrays(_at_width(resid, model).detach().cpu().float().numpy(), labels)
        linear = fit_linear(x, y, method)
        try:
            threshold = youden_threshold(y, out_of_fold(x, y, group_folds(y, groups), method))
        except NotFittable:
            threshold = 0.5
        return cls.from_linear(
            linear,
            x,
            model=model,
            layer=checked_layer,
            target=target,
            method=method if isinstance(method, str) else type(method).__name__,
            threshold=threshold,
            protocol=protocol,
        )

    @classmethod
    def from_linear(
        cls, linear: Linear, x: Float[np.ndarray, "row d_model"], **fields: Any
    ) -> "Probe":
        """Wrap the classifier `linear`, which was fitted to `x`, with the other `fields`."""
        projection = (linear.logits(x) - linear.bias) / (np.linalg.norm(linear.weights) or 1)
        return cls(
            weights=torch.from_numpy(linear.weights).float(),
            bias=linear.bias,
            mean=float(projection.mean()),
            std=float(projection.std()),
            training_range=TrainingRange.fit(x),
            **fields,
        )

    @property
    def direction(self) -> Float[Tensor, "d_model"]:
        """The unit vector in residual space along which the score rises."""
        if not self.weights.any():
            raise InputError(
                f"The training states at layer {self.layer} did not vary, so this probe has no "
                "direction. Fit it at a later layer."
            )
        return unit(self.weights)

    @property
    def linear(self) -> Linear:
        """The same classifier, for NumPy's arrays."""
        return Linear(self.weights.double().numpy(), self.bias)

    @property
    def placement(self) -> Placement | None:
        """For a probe fitted to `commit`'s states, where the statements stood in their prompts."""
        return next((one for one in get_args(Placement) if one in self.places), None)

    @property
    def hook_name(self) -> str:
        """TransformerLens's name for the state that this probe reads."""
        return (
            f"blocks.{self.layer - 1}.hook_resid_post" if self.layer else "blocks.0.hook_resid_pre"
        )

    @overload
    def score(self, states: Readable) -> Float[Tensor, "*row"]: ...
    @overload
    def score(self, states: Several) -> list[Float[Tensor, "_row"]]: ...
    def score(self, states: Any) -> Any:
        """The probability of the target, for each row. For an estimator such as an SVM, it is the
        sigmoid of the linear reading, and is not calibrated.

        Args:
            states: Judgments, a reply, a trial (its reply is read), or bare states of shape
                (row, d_model). A list of trials or replies gives a list of tensors.
        """
        return self._each(states, lambda x: self._logits(x).sigmoid())

    @overload
    def logits(self, states: Readable) -> Float[Tensor, "*row"]: ...
    @overload
    def logits(self, states: Several) -> list[Float[Tensor, "_row"]]: ...
    def logits(self, states: Any) -> Any:
        """The log odds of `states`, given as to `score`. Unlike probabilities, they seldom tie."""
        return self._each(states, self._logits)

    def follow(self) -> Callable[[Float[Tensor, "1 d_model"]], float]:
        """A function that takes each new token's state, and gives its `score`."""
        return lambda state: float(self.score(state)[0])

    def novelty(self, states: Readable | Several) -> Any:
        """How far `states` lie from the training states. About 1% of rows like those exceed 1."""
        return self._each(states, lambda x: self.training_range.novelty(x.cpu()), anywhere=True)

    def std_over(self, records: Readable | Several) -> float:
        """The standard deviation along `direction` of `records`, given as to `score`.

        This is the unit of steering strength, if the records are like those to be steered. The
        tokens of a list of trials or replies are pooled.

        Example:
            with subject.steer(probe, strength=-4 * probe.std_over(trials)):
                steered = subject.challenge(judged)
        """
        along = self.direction.double()
        each = self._each(records, lambda x: (x.cpu().double() @ along).reshape(-1), anywhere=True)
        projection = torch.cat([torch.zeros(0), *each]) if isinstance(each, list) else each
        if len(projection) < 2:
            raise InputError(
                f"A standard deviation needs two or more states, and these records hold "
                f"{len(projection)}. Give more trials, or longer replies."
            )
        return float(projection.std(correction=0))

    def check(self, model: Model, places: Sequence[Place] = ()) -> None:
        """Raise unless this probe belongs to `model`, a subject or its `id`, and to `places`."""
        model = _identity(model)
        if not self.model.same_weights(model) or self.model.d_model != model.d_model:
            raise InputError(
                f"This probe was fitted on {self.model}, not on {model}. Fit one on that model, "
                "or move this one on purpose with `probe.moved_to(subject)`."
            )
        # Following a dialogue's probe along the reply is the second paper's method.
        allowed = self.places if self.placement else (*self.places, "reply")
        if self.places and any(place not in allowed for place in places):
            raise InputError(
                f"This probe was fitted at {list(self.places)}, and these states are read at "
                f"{list(places)}. Read them where it was fitted, fit a probe to states like these, "
                f"or move this one on purpose with `probe.moved_to(places={list(places)})`."
            )

    def moved_to(
        self,
        model: Model = None,
        layer: SupportsIndex | None = None,
        places: Iterable[Place] | None = None,
    ) -> "Probe":
        """The same weights for another `model` of the same width, `layer`, or list of `places`."""
        model = self.model if model is None else _identity(model)
        if model.d_model != self.model.d_model:
            raise InputError(
                f"This probe has width {self.model.d_model} and {model} has width "
                f"{model.d_model}, so it cannot be moved. Fit one on that model."
            )
        (new_layer,) = model.check_layers(
            [self.layer if layer is None else as_int(layer, "The layer")]
        )
        origin = f"{self.model}, layer {self.layer}"
        moved = replace(self, model=model, layer=new_layer)
        if places is not None:
            new = tuple(as_choice(place, Place, "A place") for place in as_list(places, "places"))
            moved, origin = replace(moved, places=new), f"{origin}, at {list(self.places)}"
            for at in (one for one in new if one in get_args(ProbeAt)):  # for `interp score`
                moved = replace(moved, protocol=replace(self.protocol or Protocol(), probe_at=at))
        return replace(moved, moved_from=(*self.moved_from, origin))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the probe to `path`, as one safetensors file."""
        usual = self.training_range
        header = _Header(**vars(self), placement=self.placement, novelty_limit=usual.limit)
        vectors = {"weights": self.weights, "centre": usual.centre, "scale": usual.scale}
        # Repeated in plain form for whoever opens the file with another tool.
        plain = {"model": self.model.name, "revision": self.model.revision, "target": self.target}
        write_file(as_path(path), "probe", header, vectors, **plain, layer=str(header.layer))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Probe":
        """Read the probe that `save` or the layers study wrote to `path`."""
        names = ("weights", "centre", "scale")
        fields, vectors = read_file(
            as_path(path), "probe", _Header, lambda own: dict.fromkeys(names, (own.model.d_model,))
        )
        weights, centre, scale = (vectors[name].float() for name in names)
        fields["model"].check_layers([fields["layer"]])
        if placement := fields.pop("placement"):  # files without `places` name only this one
            fields["places"] = fields["places"] or (placement,)
        usual = TrainingRange(centre, scale, fields.pop("novelty_limit"))
        return cls(weights=weights, training_range=usual, **fields)

    def _logits(self, x: Float[Tensor, "*row d_model"]) -> Float[Tensor, "*row"]:
        return (x.cpu().double() @ self.weights.double() + self.bias).float().to(x.device)

    def _each(self, states: Any, read: Callable[[Tensor], Tensor], anywhere: bool = False) -> Any:
        if isinstance(states, Trial):
            states = states.reply
        if isinstance(states, States):
            self.check(states.model, () if anywhere else places_of(states))
            states = states.at(self.layer)
        if isinstance(states, Sequence) and (not states or isinstance(states[0], States | Trial)):
            return [self._each(one, read, anywhere) for one in states]
        return read(_at_width(states, self.model))


def places_of(record: object) -> tuple[Place, ...]:
    """Where a record's states were read. Captures and bare states do not say, and have none."""
    if isinstance(record, Judgments):
        at = record.protocol.probe_at
        of_verdict = "before" if at == "answer" else at
        return tuple(dict.fromkeys(at if asked else of_verdict for asked in record.is_question))
    if isinstance(record, Commitments):
        return (record.placement,)
    return ("reply",) if isinstance(record, Rollout) else ()


def _identity(model: Model) -> ModelId:
    identity = getattr(model, "id", model)
    if not isinstance(identity, ModelId):
        raise wrong_type(model, "model", "the subject, from `interp.load`")
    return identity


def _name(target: str) -> str:
    if not as_instance(target, str, "The target").strip():
        raise InputError("The target has no name. Name what the labels mark.")
    return target


def _centre_and_scale(
    x: Float[np.ndarray, "row d_model"],
) -> tuple[Float[Tensor, "d_model"], Float[Tensor, "d_model"]]:
    _, centre, scale = standardise(x)
    return torch.from_numpy(centre).float(), torch.from_numpy(scale).float()


def _distance(
    states: Float[Tensor, "*row d_model"],
    centre: Float[Tensor, "d_model"],
    scale: Float[Tensor, "d_model"],
) -> Float[Tensor, "*row"]:
    """The root mean square of the features' z-scores."""
    return ((states.float() - centre) / scale).square().mean(-1).sqrt()


def _at_width(states: Tensor | np.ndarray, model: ModelId) -> Float[Tensor, "*row d_model"]:
    try:
        x = torch.as_tensor(states)
    except (RuntimeError, TypeError, ValueError):
        raise wrong_type(states, "What to read", "a record, a list of trials, or states") from None
    if x.ndim not in (1, 2) or x.shape[-1] != model.d_model:
        raise InputError(
            f"The states have shape {tuple(x.shape)}, and a probe on {model.name} reads one layer "
            f"of width {model.d_model}. Give (row, {model.d_model}), as from `states.at(layer)`."
        )
    return x if x.is_floating_point() else x.float()
