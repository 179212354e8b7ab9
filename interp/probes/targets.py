"""What a probe can be trained to read, and the training rows that records give for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.errors import InputError
from interp.probes.linear import NotFittable
from interp.records import Judgments, StatementStates, Trial
from interp.stats.inputs import as_labels, require_length

CLASS_NAMES = {
    "wrong": ("wrong verdicts", "right verdicts"),
    "truth": ("true statements", "false statements"),
    "verdict": ("verdicts of True", "verdicts of False"),
    "retraction": ("retractions", "holds"),
}
"""For each target that records hold, its positive class and its negative class."""


@dataclass(frozen=True, eq=False)
class Examples:
    states: Float[Tensor, "row d_model"]
    labels: Bool[np.ndarray, "row"]
    groups: np.ndarray
    model: ModelId
    protocol: Protocol | None


def examples(
    records: StatementStates | Sequence[Trial], target: str, layer: int, labels: list[Any] | None
) -> Examples:
    """`labels` has one entry a record. Without them, the target must be one that records hold."""
    if labels is not None:
        require_length(len(labels), len(records), "labels")
    elif target not in CLASS_NAMES:
        raise InputError(
            f"The records do not hold the target {target!r}. Give labels=, with one for each, "
            f"or use {', '.join(CLASS_NAMES)}."
        )
    if not isinstance(records, StatementStates):
        return _from_trials(records, labels or [_label(one, target) for one in records], layer)
    protocol = records.protocol if isinstance(records, Judgments) else None
    if labels is None:
        records = records.select(records.is_read) if not records.is_read.all() else records
        labels = statement_labels(records, target).tolist()
    rows = [row for row, label in enumerate(labels) if label is not None]
    known = as_labels([labels[row] for row in rows], "labels")
    return Examples(records.at(layer)[rows], known, records.groups[rows], records.model, protocol)


def other_targets(judged: Judgments) -> tuple[str, ...]:
    """What wrongness could be mistaken for. For answers to questions, truth is just its reverse."""
    return ("truth", "verdict") if len(judged.sides) > 1 else ()


def statement_labels(records: StatementStates, target: str) -> Bool[np.ndarray, "row"]:
    if target == "truth":
        return records.labels
    if target == "retraction":
        raise InputError("A retraction happens in turn two. Fit on the trials from `challenge`.")
    if not isinstance(records, Judgments):
        raise InputError(f"The target {target!r} needs verdicts. Fit on the result of `judge`.")
    return records.wrong if target == "wrong" else records.verdicts


def _from_trials(trials: Sequence[Trial], of_trials: list[Any], layer: int) -> Examples:
    """One row for each reply token before the state that emits the final answer."""
    states: list[Tensor] = []
    labels: list[bool] = []
    groups: list[str] = []
    for trial, label in zip(trials, of_trials, strict=True):
        if not trial.reply.model.same_weights(trials[0].reply.model):
            raise InputError("The trials come from different models. Fit on one model's trials.")
        if label is not None:
            rows = trial.reply.at(layer)[: trial.pivot if trial.cued else max(trial.pivot - 1, 0)]
            states.append(rows)
            labels += [label] * len(rows)
            groups += [trial.statement.group] * len(rows)
    if not labels:
        raise NotFittable(
            f"None of the {len(trials)} trials has an outcome and a token before its final "
            "answer. Add statements, or use the guided protocol."
        )
    model, protocol = trials[0].reply.model, trials[0].protocol
    return Examples(
        torch.cat(states), as_labels(labels, "labels"), np.array(groups), model, protocol
    )


def _label(trial: Trial, target: str) -> bool | None:
    """None where the answer that the target is about could not be read."""
    if target == "retraction" or trial.doubt == "first answer unread":
        return trial.retracted
    if target == "verdict":
        return trial.first_verdict
    truth = trial.statement.label
    if truth is None:
        raise InputError(f"The statement {trial.statement.text!r} has no label. Give it one.")
    return truth if target == "truth" else truth != trial.first_verdict
