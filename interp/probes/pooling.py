"""Probes over many tokens: attention pooling, and all layers with a moving average.

Both learn from one label for each whole reply, without being told at which token it shows. The
methods are those of arXiv 2601.11516 and 2601.04603.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from jaxtyping import Float
from pydantic import BaseModel
from torch import Tensor

from interp.arguments import as_instance, as_int, as_ints, as_path
from interp.config.model import ModelId
from interp.errors import InputError
from interp.probes.crossfit import require_both_classes
from interp.probes.linear import ROUNDING
from interp.probes.storage import read_file, write_file
from interp.records import Transcript
from interp.stats.inputs import as_labels

Readings = Float[Tensor, "token output"]
"""Linear readings of each token's states."""

BATCH = 16
FEWEST_STEPS = 200
FEWEST_EPOCHS = 3
STEP = 2.0
"""Adam's first step, summed over the features, so that scores move alike at any width."""
LARGEST_STEP = 0.05


class _Header(BaseModel):
    model: ModelId
    layers: tuple[int, ...]
    options: dict[str, int]


class PoolingProbe:
    """Linear readings of each token's states, pooled over the tokens so far. It is a scorer."""

    name: ClassVar[str]
    outputs: ClassVar[int]

    def __init__(self, layers: Iterable[int] | None = None, seed: int = 42) -> None:
        """`layers` are joined into one state. Default: all that the replies hold."""
        self.layers = None if layers is None else tuple(as_ints(layers, "layers"))
        self.options = {"seed": as_int(seed, "seed", least=0)}
        self._model: ModelId | None = None
        self._tensors: dict[str, Tensor] = {}

    def _pool(self, readings: Readings) -> Float[Tensor, "token"]:
        """The log odds at each token, from its readings and earlier ones."""
        raise NotImplementedError

    def _loss(self, readings: Readings, label: Float[Tensor, ""]) -> Float[Tensor, ""]:
        """That of one reply."""
        raise NotImplementedError

    def fit(self, replies: Sequence[Transcript], labels: Any) -> Self:
        """Learn `labels`, one for each of the `replies`. Only one reply is in memory at a time."""
        positive = as_labels(labels, "labels", len(replies))
        require_both_classes(positive, ("replies labelled true", "labelled false"), least=1)
        first = as_instance(replies[0], Transcript, "A reply")
        self._model, self.layers = first.model, self.layers or first.layers
        centre, inverse_scale = self._moments(replies)
        weights = torch.zeros(len(centre), self.outputs, requires_grad=True)
        bias = torch.zeros(self.outputs, requires_grad=True)
        steps = max(FEWEST_STEPS, FEWEST_EPOCHS * len(replies) // BATCH)
        own: dict[str, Any] = {
            "params": [weights],
            "lr": min(STEP / len(centre), LARGEST_STEP),
            "weight_decay": 1 / len(replies),  # the logistic probe's penalty
        }
        optimiser = torch.optim.Adam([own, {"params": [bias]}], lr=LARGEST_STEP)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
        # The classes are drawn equally often, so that 0 is the threshold whatever the base rate.
        chances = np.where(positive, 0.5 / positive.sum(), 0.5 / (~positive).sum())
        rng = np.random.default_rng(self.options["seed"])
        with torch.enable_grad():
            for batch in rng.choice(len(replies), (steps, BATCH), p=chances).tolist():
                optimiser.zero_grad()
                for row in batch:
                    centred = self._joined(replies[row]) - centre
                    readings = centred @ (weights * inverse_scale[:, None]) + bias
                    (self._loss(readings, torch.tensor(float(positive[row]))) / BATCH).backward()
                optimiser.step()
                schedule.step()
        scaled = weights.detach() * inverse_scale[:, None]
        self._tensors = {"weights": scaled, "centre": centre, "bias": bias.detach()}
        return self

    def score(self, reply: Transcript) -> Float[np.ndarray, "token"]:
        """The log odds at each token of `reply`, from that token and earlier ones."""
        self.check(as_instance(reply, Transcript, "The reply").model)
        return np.asarray(self._pool(self._read(self._joined(reply))).numpy())

    def follow(self) -> Callable[[Float[Tensor, "layer d_model"]], float]:
        """A function that takes each new token's states, and gives the probability so far."""
        so_far: list[Tensor] = []

        def add(states: Float[Tensor, "layer d_model"]) -> float:
            so_far.append(self._read(states.flatten()[None]))
            return float(self._pool(torch.cat(so_far))[-1].sigmoid())

        return add

    def check(self, model: ModelId, places: Sequence[str] = ()) -> None:
        """Raise unless this probe was fitted on `model`. `places` are as for `Probe.check`."""
        if not self._fitted_model.same_weights(model):
            raise InputError(
                f"This probe was fitted on {self._model}, not on {model}. Fit one on that model."
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted probe to `path`, as one safetensors file."""
        header = _Header(model=self._fitted_model, layers=self.layers or (), options=self.options)
        write_file(as_path(path), f"{self.name} probe", header, self._tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the probe that `save` or a study wrote to `path`."""

        def shapes(header: _Header) -> Mapping[str, tuple[int, ...]]:
            width = len(header.layers) * header.model.d_model
            return {"weights": (width, cls.outputs), "centre": (width,), "bias": (cls.outputs,)}

        fields, tensors = read_file(as_path(path), f"{cls.name} probe", _Header, shapes)
        probe = cls(fields["layers"], **fields["options"])
        probe._model, probe._tensors = fields["model"], tensors
        return probe

    @property
    def _fitted_model(self) -> ModelId:
        if not (self._model and self._tensors):
            raise InputError("This probe has not been fitted. Call `fit(replies, labels)` first.")
        return self._model

    def _joined(self, reply: Transcript) -> Float[Tensor, "token feature"]:
        if reply.layers == self.layers:
            return reply.resid.flatten(1)
        return torch.cat([reply.at(layer) for layer in self.layers or ()], dim=1)

    def _read(self, joined: Float[Tensor, "token feature"]) -> Readings:
        own = {name: tensor.double() for name, tensor in self._tensors.items()}
        return (joined.double() - own["centre"]) @ own["weights"] + own["bias"]

    def _moments(self, replies: Sequence[Transcript]) -> tuple[Tensor, Tensor]:
        """Each feature's mean over all tokens, and 1 over its deviation, or 0 if it is constant."""
        count, total, squares = 0, torch.tensor(0.0).double(), torch.tensor(0.0).double()
        for reply in replies:
            if not len(reply):
                raise InputError("A reply is empty, so it has nothing to learn from. Leave it out.")
            x = self._joined(reply).double()
            count, total, squares = count + len(x), total + x.sum(0), squares + x.square().sum(0)
        centre = total / count
        scale = (squares / count - centre**2).clamp(min=0).sqrt()
        return centre.float(), torch.where(scale > ROUNDING * centre.abs(), 1 / scale, 0).float()


class AttentionProbe(PoolingProbe):
    """Scores the mean of one reading over the tokens so far, weighted by the softmax of another.

    Example:
        probe = interp.AttentionProbe(layers=[20]).fit([t.reply for t in trials], retracted)
    """

    name, outputs = "attention", 2

    def _pool(self, readings: Readings) -> Float[Tensor, "token"]:
        """The softmax also has an empty slot, or the first token would get all the attention."""
        values, keys = readings.double().T
        attention = keys.clamp(max=300).exp()
        return torch.cumsum(attention * values, 0) / torch.cumsum(attention, 0).add(1)

    def _loss(self, readings: Readings, label: Float[Tensor, ""]) -> Float[Tensor, ""]:
        """The mean over all prefixes, since the probe is read at each."""
        pooled = self._pool(readings)
        return F.binary_cross_entropy_with_logits(pooled, label.expand(len(pooled)).double())


class AllLayersProbe(PoolingProbe):
    """Scores an exponential moving average of one reading of all layers together.

    Example:
        probe = interp.AllLayersProbe(window=8).fit([t.reply for t in trials], retracted)
    """

    name, outputs = "all-layers", 1

    def __init__(
        self, layers: Iterable[int] | None = None, seed: int = 42, window: int = 8
    ) -> None:
        """`window` is the number of tokens that are averaged."""
        super().__init__(layers, seed)
        self.options["window"] = as_int(window, "window", least=1)

    def _pool(self, readings: Readings) -> Float[Tensor, "token"]:
        """The average starts from 0, or a reply's first token would count for a whole window."""
        series = pd.Series([0.0, *readings[:, 0].tolist()])
        return torch.tensor(
            series.ewm(span=self.options["window"], adjust=False).mean().to_numpy()[1:]
        )

    def _loss(self, readings: Readings, label: Float[Tensor, ""]) -> Float[Tensor, ""]:
        """Windows are weighted by the softmax of their scores, so that one can carry the label."""
        means = readings[:, 0].unfold(0, min(self.options["window"], len(readings)), 1).mean(1)
        each = F.binary_cross_entropy_with_logits(means, label.expand(len(means)), reduction="none")
        return torch.dot(means.detach().softmax(0), each)
