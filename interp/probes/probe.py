"""A linear probe on one layer of one model's residual stream."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, SupportsIndex

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from interp.arguments import Checked, as_instance, as_int, as_list, as_path, wrong_type
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.edits import unit
from interp.errors import InputError
from interp.probes.crossfit import out_of_fold, youden_threshold
from interp.probes.linear import Linear, NotFittable, fit_linear, training_arrays
from interp.probes.novelty import TrainingRange
from interp.probes.storage import read_probe, write_probe
from interp.probes.targets import CLASS_NAMES, check_target, examples
from interp.records import StatementStates, States, Trial
from interp.stats.folds import group_folds

Readable = Checked[States | Tensor | np.ndarray]
"""A record, whose model and layer are checked, or bare states from the probe's own layer."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Probe:
    """Scores a state as `sigmoid(state @ weights + bias)`."""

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
    """Of the same projection: the natural unit of steering strength."""
    training_range: TrainingRange = field(repr=False)
    protocol: Protocol | None = field(default=None, repr=False)
    """The dialogue that the training states came from, with its cuts."""
    moved_from: tuple[str, ...] = ()
    """The models and layers that `moved_to` has taken it from, oldest first."""

    @classmethod
    def fit(
        cls,
        records: Checked[StatementStates | Iterable[Trial]],
        target: str = "wrong",
        *,
        layer: Checked[SupportsIndex],
        method: str = "logistic",
    ) -> "Probe":
        """Fit on judgments, or on the reply tokens of trials before their final answers.

        Targets: wrong (the first verdict), truth, verdict, or retraction (from trials).
        Methods: logistic, mean_difference or lda.
        """
        if isinstance(records, States) and not isinstance(records, StatementStates):
            raise InputError("These states carry no labels. Use `Probe.fit_states`, and give some.")
        listed = (
            records
            if isinstance(records, StatementStates)
            else [as_instance(one, Trial, "A record") for one in as_list(records, "trials")]
        )
        rows = examples(listed, target, as_int(layer, "The layer"))
        if rows.labels.all() or not rows.labels.any():
            raise NotFittable(
                f"There are no {CLASS_NAMES[target][int(rows.labels.any())]} to learn {target!r} "
                "from. Add statements, or use the guided protocol if the verdicts are one-sided."
            )
        return cls.fit_states(
            rows.states,
            rows.labels,
            model=rows.model,
            layer=layer,
            target=target,
            method=method,
            groups=rows.groups,
            protocol=rows.protocol,
        )

    @classmethod
    def fit_states(
        cls,
        resid: Tensor | np.ndarray,
        labels: ArrayLike | Tensor,
        *,
        model: Checked[ModelId],
        layer: Checked[SupportsIndex],
        target: str = "wrong",
        method: str = "logistic",
        groups: ArrayLike | None = None,
        protocol: Protocol | None = None,
    ) -> "Probe":
        """Fit on any states of shape (row, d_model). `groups` keeps rows in one fold."""
        check_target(target)
        (checked_layer,) = _identity(model).check_layers([as_int(layer, "The layer")])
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
            method=method,
            threshold=threshold,
            protocol=protocol,
        )

    @classmethod
    def from_linear(
        cls, linear: Linear, x: Float[np.ndarray, "row d_model"], **fields: Any
    ) -> "Probe":
        """Wrap a classifier that was fitted to `x`."""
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

    def logits(self, states: Readable) -> Float[Tensor, "*row"]:
        """Log odds. Rank by these: probabilities tie once they round to 0 or 1."""
        x = self._read(states)
        return (x.cpu().double() @ self.weights.double() + self.bias).float().to(x.device)

    def score(self, states: Readable) -> Float[Tensor, "*row"]:
        """The probability of the target, for each row."""
        return self.logits(states).sigmoid()

    def novelty(self, states: Readable) -> Float[Tensor, "*row"]:
        """Each row's distance from the training states. About 1% of rows like them exceed 1."""
        return self.training_range.novelty(self._read(states).cpu())

    def check(self, model: ModelId) -> None:
        """Raise unless this probe belongs to the model."""
        if not self.model.same_weights(model) or self.model.d_model != model.d_model:
            raise InputError(
                f"This probe was fitted on {self.model}, not on {model}. Fit one on that model, "
                "or move this one on purpose with `probe.moved_to(subject.id)`."
            )

    def moved_to(
        self, model: Checked[ModelId], layer: Checked[SupportsIndex | None] = None
    ) -> "Probe":
        """The same weights for another model of the same width, or for another layer."""
        if _identity(model).d_model != self.model.d_model:
            raise InputError(
                f"This probe has width {self.model.d_model} and {model} has width "
                f"{model.d_model}, so it cannot be moved. Fit one on that model."
            )
        (new_layer,) = model.check_layers(
            [self.layer if layer is None else as_int(layer, "The layer")]
        )
        origin = f"{self.model}, layer {self.layer}"
        return replace(self, model=model, layer=new_layer, moved_from=(*self.moved_from, origin))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file."""
        write_probe(as_path(path), vars(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Probe":
        return cls(**read_probe(as_path(path)))

    def _read(self, states: Readable) -> Float[Tensor, "*row d_model"]:
        if isinstance(states, States):
            self.check(states.model)
            states = states.at(self.layer)
        return _at_width(states, self.model)


def _identity(model: Checked[ModelId]) -> ModelId:
    if not isinstance(model, ModelId):
        raise wrong_type(model, "model", "`subject.id`")
    return model


def _at_width(
    states: Checked[Tensor | np.ndarray], model: ModelId
) -> Float[Tensor, "*row d_model"]:
    try:
        x = torch.as_tensor(states)
    except (RuntimeError, TypeError, ValueError):
        raise wrong_type(
            states, "What to read", "a record, such as trial.reply, or states"
        ) from None
    if x.ndim not in (1, 2) or x.shape[-1] != model.d_model:
        raise InputError(
            f"The states have shape {tuple(x.shape)}, and a probe on {model.name} reads one layer "
            f"of width {model.d_model}. Give (row, {model.d_model}), as from `states.at(layer)`."
        )
    return x if x.is_floating_point() else x.float()
