"""Linear classifiers on arrays: logistic regression, difference of means, shrunk LDA, or any
linear estimator of scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.linalg import solve
from sklearn.base import BaseEstimator, clone, is_regressor

from interp.errors import InputError
from interp.probes.logistic import MANY_ROWS, solve_logistic, variances

METHODS = ("logistic", "mean_difference", "lda")
Method = Any
"""One of `METHODS`, or a scikit-learn estimator."""

ROUNDING = 1e-6
"""A feature that varies by less than this share of its size holds only float32 rounding."""
LEAST_VARIANCE = 1e-4
"""If a training set has under this share of a feature's variance, one scale cannot serve all."""
LEAST_SHRINKAGE = 1e-3


class NotFittable(InputError):
    """The data hold too little of one class. A study reports this as the reason for a null."""


@dataclass(frozen=True, eq=False)
class Linear:
    """A classifier on raw features: any standardisation is folded into the weights."""

    weights: Float[np.ndarray, "feature"]
    bias: float

    def logits(self, x: ArrayLike) -> Float[np.ndarray, "*row"]:
        # Unlike BLAS, einsum rounds every row alike, so equal rows tie exactly.
        return np.asarray(np.einsum("...f,f->...", np.asarray(x), self.weights) + self.bias)


def logits_of(
    linears: Sequence[Linear], x: Float[np.ndarray, "row feature"]
) -> Float[np.ndarray, "linear row"]:
    """Several classifiers' logits, for little more than the cost of one's."""
    weights, biases = np.stack([one.weights for one in linears]), [[one.bias] for one in linears]
    # BLAS may round equal rows differently. That is lost in float32, so they tie again.
    return np.asarray((weights @ x.astype(float).T + biases).astype(np.float32), float)


def fit_linear(x: ArrayLike, y: ArrayLike, method: Method = "logistic") -> Linear:
    """Fit `y` from the rows of `x`. Features that do not vary get no weight."""
    features, labels = training_arrays(x, y)
    if isinstance(method, BaseEstimator):
        return _fit_estimator(method, features, labels)
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(
            f"There is no method {method!r}. Use {', '.join(METHODS)}, or a linear scikit-learn "
            "estimator such as LinearSVC()."
        )
    standard, centre, scale = standardise(features)
    log_odds = float(np.log(labels.sum() / (~labels).sum()))
    if np.isinf(scale).all():
        return Linear(np.zeros(len(scale)), log_odds)
    if method == "logistic":
        every, varies = np.ones_like(labels)[None], 1.0 * np.isfinite(scale)[None]
        (weights,), (bias,) = solve_logistic(standard, labels, every, varies)
    else:
        true_mean, false_mean = standard[labels].mean(0), standard[~labels].mean(0)
        within = standard - np.where(labels[:, None], true_mean, false_mean)
        difference = (true_mean - false_mean).astype(np.float64)
        if method == "lda":
            weights = _shrunk_lda(within.astype(np.float64), difference)
        else:
            weights = _along_raw_difference(within, difference, scale)
        bias = log_odds - weights @ (true_mean + false_mean) / 2
    return _on_raw_features(weights, float(bias), centre, scale)


def _fit_estimator(
    estimator: Any, x: Float[np.ndarray, "row feature"], labels: Bool[np.ndarray, "row"]
) -> Linear:
    """The weights are read off the fitted estimator's outputs, so that a pipeline's scaling or
    projection is folded into them."""
    name = type(estimator).__name__
    try:
        fitted = clone(estimator).fit(x, labels.astype(int))
    except ValueError as error:
        raise NotFittable(f"{name} cannot be fitted to these states: {error}") from error
    not_linear = InputError(
        f"This {name} gives no score that is linear in the state, so it has no direction. "
        "Use a linear classifier or regressor, alone or after linear steps in a pipeline."
    )
    if not hasattr(fitted, "decision_function") and not is_regressor(fitted):
        raise not_linear

    def output(rows: np.ndarray) -> np.ndarray:
        is_classifier = hasattr(fitted, "decision_function")
        return np.ravel(
            fitted.decision_function(rows) if is_classifier else fitted.predict(rows) - 0.5
        )

    exact = x.astype(np.float64)
    centre, steps = exact.mean(0), np.where(exact.std(0) > 0, exact.std(0), 1)
    at_centre, outputs = output(centre[None])[0], output(exact)
    weights = (output(centre + np.diag(steps)) - at_centre) / steps
    linear = Linear(weights, float(at_centre - weights @ centre))
    if not np.allclose(linear.logits(exact), outputs, atol=1e-3 * outputs.std() + ROUNDING):
        raise not_linear
    return linear


def fit_logistic_batch(
    x: Float[np.ndarray, "row feature"],
    labels: Bool[np.ndarray, "row"],
    trains: Bool[np.ndarray, "fit row"],
) -> list[Linear]:
    """What `fit_linear` gives on each mask of training rows, but quicker."""
    for train in trains:
        _require_variety(labels[train])
    each_alone = (fit_linear(x[train], labels[train]) for train in trains)
    if x.shape[1] < trains.sum(axis=1).max() <= MANY_ROWS:  # they would have little to share
        return list(each_alone)
    used = trains.any(axis=0)
    features, _ = training_arrays(x[used], labels[used])
    standard, centre, scale = standardise(features)
    variance = variances(standard, trains[:, used])
    if ((variance > 0) & (variance < LEAST_VARIANCE)).any():
        return list(each_alone)
    fits = zip(*solve_logistic(standard, labels[used], trains[:, used], variance), strict=True)
    return [_on_raw_features(weights, float(bias), centre, scale) for weights, bias in fits]


def _on_raw_features(
    weights: Float[np.ndarray, "feature"],
    bias: float,
    centre: Float[np.ndarray, "feature"],
    scale: Float[np.ndarray, "feature"],
) -> Linear:
    return Linear(weights / scale, float(bias - (weights / scale) @ centre))


def _require_variety(labels: Bool[np.ndarray, "row"]) -> None:
    if labels.all() or not labels.any():
        raise NotFittable(
            f"The {len(labels)} training rows do not hold both classes. Add examples of each."
        )


def training_arrays(
    x: ArrayLike, y: ArrayLike
) -> tuple[Float[np.ndarray, "row feature"], Bool[np.ndarray, "row"]]:
    """Finite features with one label a row, of both classes."""
    features, labels = np.asarray(x), np.asarray(y)
    if features.dtype != np.float32:
        features = features.astype(np.float64, copy=False)
    if features.ndim != 2 or labels.shape != features.shape[:1]:
        raise InputError(
            f"The features have shape {features.shape} and the labels {labels.shape}. "
            "Give one row of features and one label for each example."
        )
    if not ((labels == 0) | (labels == 1)).all():
        raise InputError("Some labels are neither true nor false. Give booleans, or 1 and 0.")
    labels = labels.astype(bool)
    _require_variety(labels)
    if not np.isfinite(features).all():
        raise InputError("The states are not all finite. If they are float16, try bfloat16.")
    return features, labels


def standardise(
    x: Float[np.ndarray, "row feature"],
) -> tuple[
    Float[np.ndarray, "row feature"], Float[np.ndarray, "feature"], Float[np.ndarray, "feature"]
]:
    """`(x - centre) / scale`, the centre and the scale, which is infinite for a constant."""
    # Summing offsets from one row keeps float32 exact enough under very large activations.
    standard = x - x[0]
    offset = standard.mean(0)
    standard -= offset
    centre = x[0].astype(np.float64) + offset
    scale = np.sqrt(np.einsum("rf,rf->f", standard, standard).astype(np.float64) / len(x))
    scale[scale <= ROUNDING * np.abs(centre)] = np.inf
    standard *= (1 / scale).astype(x.dtype)
    return standard, centre, scale


def _along_raw_difference(
    within: Float[np.ndarray, "row feature"],
    difference: Float[np.ndarray, "feature"],
    scale: Float[np.ndarray, "feature"],
) -> Float[np.ndarray, "feature"]:
    """The difference of the raw means, scaled to give the log odds of two equal Gaussians."""
    axis = difference * np.where(np.isinf(scale), 0, scale) ** 2
    separation = axis @ difference
    if separation == 0:
        return np.zeros(len(axis))
    variance = max(np.mean((within @ axis) ** 2), LEAST_SHRINKAGE * separation**2)
    return np.asarray(axis * separation / variance)


def _shrunk_lda(
    within: Float[np.ndarray, "row feature"], difference: Float[np.ndarray, "feature"]
) -> Float[np.ndarray, "feature"]:
    """`inverse(covariance) @ difference`, with Ledoit and Wolf's shrinkage toward the identity."""
    rows, width = within.shape
    # Both products have the same non-zero eigenvalues, so the smaller one serves.
    product = (within @ within.T if rows < width else within.T @ within) / rows
    level, squared_norm = np.trace(product) / width, (product**2).sum()
    noise = (((within**2).sum(1) ** 2).mean() - squared_norm) / rows
    spread = squared_norm - width * level**2
    shrinkage = np.clip(noise / spread, LEAST_SHRINKAGE, 1) if spread > 0 else 1
    ridge = shrinkage * max(level, LEAST_SHRINKAGE)
    system = (1 - shrinkage) * product + ridge * np.eye(len(product))
    if rows >= width:
        return np.asarray(solve(system, difference, assume_a="pos"))
    explained = solve(system, within @ difference, assume_a="pos") @ within
    return np.asarray((difference - (1 - shrinkage) / rows * explained) / ridge)
