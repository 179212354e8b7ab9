"""A guard: one signal with a certified threshold, which says which first answers to accept."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from pydantic import BaseModel, Field, FiniteFloat
from scipy.special import expit, logit

from interp.arguments import as_instance, as_list, as_path
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.data.question import without_reference
from interp.data.statement import Statement
from interp.errors import InputError
from interp.probes.linear import Linear, fit_linear
from interp.probes.signals import Scores, Signal
from interp.probes.storage import read_file, write_file
from interp.records import Judgments
from interp.tasks.kinds import task_name, task_of

Scales = dict[str, tuple[FiniteFloat, FiniteFloat]]
"""For each kind of first answer, the slope and intercept from a signal to the log odds of error."""
FIRST_TURN = """probe_at question question_prompt answer_words system_prompt thinking cuts
    max_new_tokens stops_on_purpose"""
"""The settings of a protocol that a first answer, or its state, depends on."""


class _Header(BaseModel):
    model: ModelId
    protocol: Protocol
    task: str
    writes_answer: tuple[bool, ...]
    signal: Signal
    layers: tuple[int, ...] = Field(max_length=1)
    bias: FiniteFloat
    scales: Scales
    risk: float = Field(gt=0, lt=1)
    threshold: FiniteFloat | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Guard:
    """Accepts a model's first answers where they are unlikely to be wrong. `interp guard` makes it.

    Example:
        guard = interp.Guard.load("runs/mine/probes/guard.safetensors")
        judged = guard.judge(subject, [interp.Question("What is the capital of Peru?")])
        print(judged.statements[0].reply, guard.accepts(judged)[0])
    """

    model: ModelId
    protocol: Protocol = field(repr=False)
    task: str
    """The name of the user's own task under which it was certified, if any."""
    writes_answer: tuple[bool, ...] = field(repr=False)
    """Holds True if it was certified on questions, and False if on statements."""
    signal: Signal
    layers: tuple[int, ...] = ()
    """The one that its probe reads, if it has a probe."""
    linear: Linear | None = field(default=None, repr=False)
    scales: Scales = field(repr=False)
    risk: float
    threshold: float | None = None
    """The highest `score` that it accepts. With None, nothing was certified or is accepted."""

    def judge(self, subject: Any, items: Iterable[Statement]) -> Judgments:
        """Have `subject` answer `items` as it did when this guard was certified.

        No reference answer is used, since a question that needs a guard has none.
        """
        listed = [as_instance(one, Statement, "An item") for one in as_list(items, "items")]
        self.check(getattr(subject, "id", subject), listed)
        judged: Judgments = subject.judge(
            map(without_reference, listed), self.protocol, self.layers
        )
        return judged

    def score(self, judged: Judgments) -> Float[np.ndarray, "row"]:
        """The estimated probability that each first answer in `judged` is wrong.

        It is 1 for an answer that cannot be read, or is of a kind that the guard has never seen.
        """
        self.check(as_instance(judged, Judgments, "judged").model, judged.statements)
        for name in FIRST_TURN.split():
            if (own := getattr(self.protocol, name)) != (given := getattr(judged.protocol, name)):
                raise InputError(
                    f"This guard was certified with {name}={own!r}, and these judgments have "
                    f"{given!r}. Make them with `guard.judge(subject, items)`."
                )
        if (
            judged.steered
            or judged.earlier
            or any(getattr(i, "answer", "") for i in judged.statements)
        ):
            raise InputError(
                "This guard was certified on unsteered first answers, read with no reference "
                "answer. Make them with `guard.judge(subject, items)`."
            )
        logits = self.linear.logits(judged.at(*self.layers).double()) if self.linear else None
        return probabilities(self.scales, self.signal.scores(judged, logits), judged)

    def accepts(self, judged: Judgments) -> Bool[np.ndarray, "row"]:
        """For each first answer in `judged`, whether it can be accepted at this guard's risk."""
        return accepted(self.score(judged), self.threshold)

    def check(self, model: ModelId, items: Iterable[Statement]) -> None:
        """Raise unless this guard was certified on `model`, and on items asked as `items` are."""
        if not as_instance(model, ModelId, "The model").same_weights(self.model):
            raise InputError(
                f"This guard was certified on {self.model}, not on {model}. "
                "Run `interp guard` on that model."
            )
        if task_name(items := [*items]) != self.task:
            mend = f"Give --task FILE.py:{self.task}" if self.task else "Leave out --task"
            raise InputError(
                f"This guard was certified under {self.task or 'the built-in task'}. {mend}."
            )
        for item in items:
            if (is_written := task_of(item).writes_answer) not in self.writes_answer:
                raise InputError(
                    f"This guard was not certified on {'questions' if is_written else 'statements'}"
                    f", such as {item.text[:60]!r}. Run `interp guard` on some."
                )
            if self.protocol.cuts and not is_written and item.format not in self.protocol.cuts:
                raise InputError(
                    f"This guard was certified on verdicts cut at each format's median, and has no "
                    f"cut for {item.format!r}. If the material is "
                    f"{' or '.join(self.protocol.cuts)}, say so in a format column."
                )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the guard to `path`, as one safetensors file."""
        linear = self.linear or Linear(np.zeros(0), 0.0)
        header = _Header.model_validate(vars(self) | {"bias": linear.bias})
        write_file(as_path(path), "guard", header, {"weights": torch.from_numpy(linear.weights)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Guard":
        """Read the guard that `save` or `interp guard` wrote to `path`."""

        def shapes(header: _Header) -> Mapping[str, tuple[int, ...]]:
            return {"weights": (header.model.d_model * len(header.layers),)}

        fields, tensors = read_file(as_path(path), "guard", _Header, shapes)
        linear = Linear(tensors["weights"].numpy(), fields.pop("bias"))
        return cls(linear=linear if fields["layers"] else None, **fields)


def accepted(scores: Scores, threshold: float | None) -> Bool[np.ndarray, "*row"]:
    """Which probabilities of error are within a threshold. A certain error never is."""
    return (scores <= (-np.inf if threshold is None else threshold)) & (scores < 1)


def fit_scales(scores: Scores, judged: Judgments) -> Scales:
    """A logistic fit within each kind of first answer, which puts them all on one scale."""
    kinds, wrong, scales = np.array(judged.first_answers), judged.wrong, {}
    for kind in dict.fromkeys(kinds.tolist()):
        own = scores[kinds == kind]
        # One more answer of each class, so that a kind that was never wrong can still be fitted.
        rows, labels = np.r_[own, own.mean(), own.mean()], np.r_[wrong[kinds == kind], True, False]
        linear = fit_linear(rows[:, None], labels)
        # A probe that is below chance in cross-validation reads noise, so it is not reversed.
        flat = 0.0, float(logit(labels.mean()))
        scales[kind] = (float(linear.weights[0]), linear.bias) if linear.weights[0] > 0 else flat
    return scales


def probabilities(scales: Scales, scores: Scores, judged: Judgments) -> Scores:
    """The probability of error that `scales` give to a signal's scores, or else 1."""
    slope, intercept = np.array([scales.get(kind, (0, np.inf)) for kind in judged.first_answers]).T
    estimate = np.nan_to_num(expit(slope * scores + intercept), nan=1.0)
    return np.where(judged.is_read, estimate, 1.0)
