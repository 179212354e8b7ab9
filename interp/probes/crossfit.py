"""Scoring rows with classifiers that never trained on them, and choosing a threshold."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int
from joblib import cpu_count
from scipy.special import expit
from threadpoolctl import ThreadpoolController

from interp.probes.linear import Linear, fit_linear, fit_logistic_batch

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8
"""Each thread holds its own copy of the training rows."""
MANY_ROWS = 1000
"""From about here, a layer's folds are quicker fitted together than one by one."""
LARGEST_LOGIT = 15
"""Beyond this, a float32 probability is too near 1 for a score to exceed it."""


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """One fit a core. Fits of this size are slowed, not helped, by threads within BLAS."""
    controller, threads = _machine()
    with controller.limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


@cache
def _machine() -> tuple[ThreadpoolController, int]:
    """Finding the BLAS libraries and counting the cores takes longer than a small fit."""
    return ThreadpoolController(), min(cpu_count(), MOST_THREADS)


def fit_each(
    x: Float[np.ndarray, "row feature"],
    labels: Bool[np.ndarray, "row"],
    trains: Iterable[Bool[np.ndarray, "row"]],
    method: str = "logistic",
) -> list[Linear]:
    """One classifier for each mask of training rows."""
    masks = np.stack(list(trains))
    if method == "logistic" and masks.sum(axis=1).mean() > MANY_ROWS:
        return fit_logistic_batch(x, labels, masks)
    return in_parallel(lambda train: fit_linear(x[train], labels[train], method), masks)


def out_of_fold(
    x: Float[np.ndarray, "row feature"],
    labels: Bool[np.ndarray, "row"],
    fold_of_row: Int[np.ndarray, "row"],
    method: str = "logistic",
) -> Float[np.ndarray, "row"]:
    """Each row's logit from the classifier fitted to the other folds."""
    tests = [fold_of_row == fold for fold in np.unique(fold_of_row)]
    fits = fit_each(x, labels, [~test for test in tests], method)
    logits = np.zeros(len(x))
    for fit, test in zip(fits, tests, strict=True):
        logits[test] = evidence(fit, x[test])
    return logits


def evidence(fit: Linear, x: Float[np.ndarray, "row feature"]) -> Float[np.ndarray, "row"]:
    """The logits, or zeros from a classifier that reads nothing.

    Its intercept would rank rows by their fold's share of positives, which is below chance.
    """
    return fit.logits(x) if fit.weights.any() else np.zeros(len(x))


def youden_threshold(labels: Bool[np.ndarray, "row"], logits: Float[np.ndarray, "row"]) -> float:
    """The probability that maximises hit rate less false alarm rate, midway between two scores."""
    levels, level_of_row = np.unique(logits, return_inverse=True)
    if len(levels) < 2:
        return 0.5
    shares = np.where(labels, -1 / labels.sum(), 1 / (~labels).sum())
    gain = np.bincount(level_of_row, shares).cumsum()[:-1]
    best = int(gain.argmax())
    return float(expit(np.clip(levels[best : best + 2].mean(), -LARGEST_LOGIT, LARGEST_LOGIT)))
