"""Scoring rows with classifiers that never trained on them, and choosing layers and thresholds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int
from joblib import cpu_count
from scipy.special import expit
from threadpoolctl import ThreadpoolController

from interp.probes.linear import (
    Linear,
    Method,
    NotFittable,
    fit_linear,
    fit_logistic_batch,
    logits_of,
)
from interp.probes.remembered import remembered
from interp.progress import progress
from interp.stats.auc import auc_value
from interp.stats.resampling import group_folds

Result = TypeVar("Result")

LEAST_OF_A_CLASS = 5
MOST_THREADS = 8
MOST_ROWS_FOR_THREADS = 2000
"""From about here BLAS's own threads help, and a layer for each of ours would take much memory."""
LARGEST_LOGIT = 15
"""Beyond this, a float32 probability is too near 1 for a score to exceed it."""


def on_each_core(
    description: str, tasks: Sequence[Callable[[], Result]], rows: int
) -> list[Result]:
    """What the tasks give, which each work on so many `rows`. Each core takes one at a time."""
    found, threads = [], _machine()[1] if rows <= MOST_ROWS_FOR_THREADS else 1
    with (
        progress(description, len(tasks)) as advance,
        _blas_for(rows),
        ThreadPoolExecutor(threads) as pool,
    ):
        context = copy_context()  # it says where fits are remembered, and that progress is shown
        for result in pool.map(lambda task: context.copy().run(task), tasks):
            found.append(result)
            advance(1)
    return found


def at_each_layer(
    description: str, work: Callable[[int], Result], layers: Sequence[int], rows: int
) -> dict[int, Result]:
    """By layer, what `work` gives on so many `rows`."""
    found = on_each_core(description, [partial(work, layer) for layer in layers], rows)
    return dict(zip(layers, found, strict=True))


def _blas_for(rows: int) -> AbstractContextManager[object]:
    """Small fits are slowed, not helped, by threads within BLAS."""
    return (
        _machine()[0].limit(limits=1, user_api="blas")
        if rows <= MOST_ROWS_FOR_THREADS
        else nullcontext()
    )


@cache
def _machine() -> tuple[ThreadpoolController, int]:
    """Finding the BLAS libraries and counting the cores takes longer than a small fit."""
    return ThreadpoolController(), min(cpu_count(), MOST_THREADS)


def fit_each(
    x: Float[np.ndarray, "row feature"],
    labels: Bool[np.ndarray, "row"],
    trains: Iterable[Bool[np.ndarray, "row"]],
    method: Method = "logistic",
) -> list[Linear]:
    """One classifier for each mask of training rows."""
    masks = np.stack(list(trains))
    with _blas_for(len(x)):
        if method == "logistic":
            return remembered(lambda: fit_logistic_batch(x, labels, masks), x, [labels, masks])
        return [fit_linear(x[train], labels[train], method) for train in masks]


def out_of_fold(
    x: Float[np.ndarray, "row feature"],
    labels: Bool[np.ndarray, "row"],
    fold_of_row: Int[np.ndarray, "row"],
    method: Method = "logistic",
) -> Float[np.ndarray, "row"]:
    """Each row's logit from the classifier fitted to the other folds."""
    tests = [fold_of_row == fold for fold in np.unique(fold_of_row)]
    fits = fit_each(x, labels, [~test for test in tests], method)
    return np.select(tests, list(evidence(fits, x)))


def evidence(
    fits: Sequence[Linear], x: Float[np.ndarray, "row feature"]
) -> Float[np.ndarray, "fit row"]:
    """The logits, or zeros from a classifier that reads nothing.

    Its intercept would rank rows by their fold's share of positives, which is below chance.
    """
    return logits_of([fit if fit.weights.any() else Linear(fit.weights, 0.0) for fit in fits], x)


def youden_threshold(labels: Bool[np.ndarray, "row"], logits: Float[np.ndarray, "row"]) -> float:
    """The probability that maximises hit rate less false alarm rate, midway between two scores."""
    levels, level_of_row = np.unique(logits, return_inverse=True)
    if len(levels) < 2 or labels.all() or not labels.any():
        return 0.5
    shares = np.where(labels, -1 / labels.sum(), 1 / (~labels).sum())
    gain = np.bincount(level_of_row, shares).cumsum()[:-1]
    best = int(gain.argmax())
    return float(expit(np.clip(levels[best : best + 2].mean(), -LARGEST_LOGIT, LARGEST_LOGIT)))


def require_both_classes(
    labels: Bool[np.ndarray, "row"], names: tuple[str, str], least: int = LEAST_OF_A_CLASS
) -> None:
    """`names` describes the positive rows and the negative rows."""
    positives, negatives = int(labels.sum()), int((~labels).sum())
    if min(positives, negatives) < least:
        raise NotFittable(
            f"there are {positives} {names[0]} and {negatives} {names[1]}, "
            f"and a probe needs {least} of each"
        )


@dataclass(frozen=True, eq=False)
class LayerFit:
    fits: list[Linear]
    """One classifier a fold, trained on the other folds."""
    logits: Float[np.ndarray, "fold row"]
    """What each of them gives to every row."""
    held_out: Float[np.ndarray, "row"]
    """Each row's logit from its own fold's classifier."""
    inner: Float[np.ndarray, "fold row"]
    """For each fold, out-of-fold logits of the rows outside it, which owe nothing to that fold."""


class NestedFolds:
    """Folds, with inner folds in each training set. Only rows in `pool` are ever trained on, and
    only rows that share one of the `cells` are compared when a layer is chosen."""

    def __init__(
        self,
        labels: Bool[np.ndarray, "row"],
        groups: np.ndarray,
        fold_of_row: Int[np.ndarray, "row"],
        pool: Bool[np.ndarray, "row"] | None = None,
        method: Method = "logistic",
        cells: Int[np.ndarray, "row"] | None = None,
    ) -> None:
        self.labels, self.fold_of_row, self.method = labels, fold_of_row, method
        self.cells = np.zeros_like(fold_of_row) if cells is None else cells
        self._pool = np.ones_like(labels) if pool is None else pool
        self.tests = [fold_of_row == fold for fold in range(fold_of_row.max() + 1)]
        self.trains = [self._pool & ~test for test in self.tests]
        self._validations = [self._inner_folds(~test, groups) for test in self.tests]
        inner_trains = [
            train & ~validation
            for train, validations in zip(self.trains, self._validations, strict=True)
            for validation in validations
        ]
        self.masks = [*self.trains, *inner_trains]
        """Every set of rows that a classifier is trained on."""
        if any(labels[mask].all() or not labels[mask].any() for mask in self.masks):
            raise NotFittable("one class lies in too few groups to be cross-validated")

    def _inner_folds(
        self, rows: Bool[np.ndarray, "row"], groups: np.ndarray
    ) -> list[Bool[np.ndarray, "row"]]:
        """The other folds serve as inner folds, so the fit without folds i and j serves both."""
        inner = self.fold_of_row.copy()
        if len(self.tests) == 2:
            inner[rows] = group_folds((2 * self._pool + self.labels)[rows], groups[rows], folds=2)
        return [rows & (inner == fold) for fold in np.unique(inner[rows])]

    def arrange(self, logits: Mapping[bytes, np.ndarray]) -> tuple[np.ndarray, ...]:
        """A `LayerFit`'s arrays, from the logits that each of the `masks` gave, by its bytes."""
        outer = [logits[train.tobytes()] for train in self.trains]
        inner = [
            np.select(each, [logits[(train & ~rows).tobytes()] for rows in each])
            for train, each in zip(self.trains, self._validations, strict=True)
        ]
        return np.stack(outer), np.select(self.tests, outer), np.stack(inner)

    def choose_layers(self, sweep: Mapping[int, LayerFit]) -> list[int]:
        """For each fold, the best layer within its training rows."""
        return [
            best_layer(
                self.labels[train],
                {layer: fit.inner[fold, train] for layer, fit in sweep.items()},
                self.cells[train],
            )
            for fold, train in enumerate(self.trains)
        ]


def fit_nested(
    repeats: Sequence[NestedFolds], x: Float[np.ndarray, "row feature"]
) -> list[LayerFit]:
    """One layer's fits for each way of dealing the same rows into folds. They share much work."""
    masks = {mask.tobytes(): mask for folds in repeats for mask in folds.masks}
    fits = fit_each(x, repeats[0].labels, masks.values(), repeats[0].method)
    logits = dict(zip(masks, evidence(fits, x), strict=True))
    fit_of = dict(zip(masks, fits, strict=True))
    return [
        LayerFit([fit_of[train.tobytes()] for train in folds.trains], *folds.arrange(logits))
        for folds in repeats
    ]


def best_layer(
    labels: Bool[np.ndarray, "row"],
    logits: Mapping[int, Float[np.ndarray, "row"]],
    cells: Int[np.ndarray, "row"] | None = None,
) -> int:
    """The highest AUC within any `cells`, with ties broken by log loss. A layer that reads nothing
    comes last."""

    def merit(layer: int) -> tuple[bool, float, float]:
        scores = logits[layer]
        loss = np.logaddexp(0, np.where(labels, -scores, scores)).sum()
        return bool(scores.any()), auc_value(labels, scores, cells), -float(loss)

    return max(logits, key=merit)
