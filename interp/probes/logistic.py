"""L2 logistic regression with C = 1 and a free intercept, solved to convergence.

The objective is `sum(log(1 + exp(-sign * (x @ w + b)))) + w @ w / 2`, as in scikit-learn. A sweep
needs thousands of such fits on strongly correlated features, where plain L-BFGS is slow. So the
training sets of a cross-validation are solved together, and share what does not move an optimum.
Standardising within a training set is the same as penalising each weight by the variance there.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import cholesky, get_blas_funcs, solve_triangular
from scipy.special import expit

from interp.probes.cholesky import solve_shifted

NEWTON_STEPS = 100
LOGIT_TOLERANCE = 1e-2
"""The error that is left after a step this small is some tens of times smaller."""
SIMILAR_VARIANCE = 0.25
"""How far a feature's variance in a training set may be from that over all rows, for the rows'
shared inner products to stand in for the set's own. It affects the speed, not the solution."""
MANY_ROWS = 1000
"""From about here, several training sets are quicker solved by conjugate gradients."""
MOST_FITS_AT_ONCE = 48
"""By Newton's method, where each holds the inner products of its rows."""
STEP_LENGTHS = np.array([1 / 64, 1 / 8, 1 / 2, 1, 1.5, 2, 3, 4])
"""Long steps save several solves where the classes are separable, as few rows always are."""
LEAST_CURVATURE = 1e-8
MOST_STEPS = 2000
LINE_STEPS = 3
TOLERANCE = 1e-9
"""For each feature, on the gradient's squared length under the preconditioner."""
TYPICAL_CURVATURE = 0.02
"""Of the loss at a row, near the optimum. It affects the speed, not the solution."""

Fits = tuple[Float[np.ndarray, "fit feature"], Float[np.ndarray, "fit"]]
"""Each training set's weights and intercept."""


def variances(
    x: Float[np.ndarray, "row feature"], trains: Bool[np.ndarray, "fit row"]
) -> Float[np.ndarray, "fit feature"]:
    """Within each mask of training rows, for `x` that is standardised over all rows."""
    shares = (trains / trains.sum(axis=1, keepdims=True)).astype(x.dtype)
    variance = np.asarray(shares @ x**2 - (shares @ x) ** 2, np.float64)
    for train, own in zip(trains, variance, strict=True):
        small = np.flatnonzero(own < 1 - SIMILAR_VARIANCE)  # where that difference loses digits
        own[small] = x[:, small][train].var(axis=0, dtype=np.float64)
    return variance


def solve_logistic(
    x: Float[np.ndarray, "row feature"],
    labels: Bool[np.ndarray, "row"],
    trains: Bool[np.ndarray, "fit row"],
    variance: Float[np.ndarray, "fit feature"],
) -> Fits:
    """A fit for each mask of training rows, given the `variances` of the standardised `x`."""
    rows = trains.sum(axis=1).max()
    if rows > x.shape[1] or (rows > MANY_ROWS and len(trains) > 1):
        return _conjugate_gradients(x, labels, trains, variance)
    shared, starts = x @ x.T, range(0, len(trains), MOST_FITS_AT_ONCE)
    parts = (slice(start, start + MOST_FITS_AT_ONCE) for start in starts)
    each = (_newton_on_rows(x, shared, labels, trains[part], variance[part]) for part in parts)
    weights, biases = map(np.concatenate, zip(*each, strict=True))
    return weights, biases


def _newton_on_rows(
    x: Float[np.ndarray, "row feature"],
    shared: Float[np.ndarray, "row row"],
    labels: Bool[np.ndarray, "row"],
    trains: Bool[np.ndarray, "fit row"],
    variance: Float[np.ndarray, "fit feature"],
) -> Fits:
    """The optimum is `w = dual @ x / variance`, so Newton's method needs only the rows' inner
    products. Close ones will do, since what a step does to the logits is then computed exactly."""
    inverse = 1 / np.where(variance > 0, variance, np.inf)
    grams = [_gram(x, shared, train, own) for train, own in zip(trains, inverse, strict=True)]
    inverse = inverse.astype(x.dtype)
    dual, logits, biases = np.zeros(trains.shape), np.zeros(trains.shape), np.zeros(len(trains))
    weights, going = np.zeros(variance.shape), np.arange(len(trains))
    for _ in range(NEWTON_STEPS):
        train, at = trains[going], logits[going]
        step, bias_step = _newton_steps([grams[i] for i in going], dual[going], at, labels, train)
        direction = step.astype(x.dtype) @ x * inverse[going]
        moved = (direction @ x.T).astype(np.float64)
        moved -= (mean := moved.mean(axis=1, where=train))[:, None]  # as the inner products do
        change = (moved + bias_step[:, None]) * train
        errors = (at + STEP_LENGTHS[:, None, None] * change) * np.where(labels, -1, 1)
        # This is logaddexp(0, errors), at a fifth of its cost.
        loss = ((errors.clip(min=0) + np.log1p(np.exp(-np.abs(errors)))) * train).sum(axis=-1)
        loss += np.outer(STEP_LENGTHS, (dual[going] * moved).sum(axis=1))
        loss += np.outer(STEP_LENGTHS**2, (step * moved).sum(axis=1)) / 2
        converged = np.abs(change).max(axis=1) < LOGIT_TOLERANCE
        length = np.where(converged, 1, STEP_LENGTHS[loss.argmin(axis=0)])
        dual[going] += length[:, None] * step
        weights[going] += length[:, None] * direction
        logits[going] += length[:, None] * change
        biases[going] += length * (bias_step - mean)
        if not len(going := going[~converged]):
            break
    return weights, biases


def _gram(
    x: Float[np.ndarray, "row feature"],
    shared: Float[np.ndarray, "row row"],
    train: Bool[np.ndarray, "row"],
    inverse_variance: Float[np.ndarray, "feature"],
) -> Float[np.ndarray, "_row _row"]:
    """Nearly the inner products of the training rows, were they standardised among themselves."""
    unlike = np.flatnonzero(np.abs(inverse_variance - 1) > SIMILAR_VARIANCE)
    theirs = x[:, unlike][train]
    own = (theirs - theirs.mean(axis=0)) * np.sqrt(inverse_variance[unlike]).astype(x.dtype)
    gram: np.ndarray = (
        shared[train][:, train] + np.hstack([own, theirs]) @ np.hstack([own, -theirs]).T
    )
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    return gram


def _newton_steps(
    grams: Sequence[Float[np.ndarray, "_row _row"]],
    dual: Float[np.ndarray, "fit row"],
    logits: Float[np.ndarray, "fit row"],
    labels: Bool[np.ndarray, "row"],
    trains: Bool[np.ndarray, "fit row"],
) -> tuple[Float[np.ndarray, "fit row"], Float[np.ndarray, "fit"]]:
    """The steps toward `dual = labels - probability` with `sum(dual) = 0`, which is the optimum.

    Float32 is enough here, since the next step corrects this one's rounding.
    """
    probability = expit(logits)
    spread = 1 / np.maximum(probability * (1 - probability), LEAST_CURVATURE)
    sides = np.stack([(labels - probability - dual) * spread, np.ones(dual.shape)])
    for_error, for_ones = solved = np.zeros(sides.shape)
    for fit, (gram, train) in enumerate(zip(grams, trains, strict=True)):
        solved[:, fit, train] = solve_shifted(gram, spread[fit, train], sides[:, fit, train])
    bias_step = (for_error.sum(axis=1) + dual.sum(axis=1)) / for_ones.sum(axis=1)
    return for_error - bias_step[:, None] * for_ones, bias_step


def _conjugate_gradients(
    x: Float[np.ndarray, "row feature"],
    labels: Bool[np.ndarray, "row"],
    trains: Bool[np.ndarray, "fit row"],
    variance: Float[np.ndarray, "fit feature"],
) -> Fits:
    """Each step costs two products with the features, so the time is linear in the rows. Training
    sets share those products and one preconditioner."""
    # The last column of each array of parameters is the intercept, which has no penalty.
    penalty = np.pad(variance, ((0, 0), (0, 1)))
    free = np.pad(variance > 0, ((0, 0), (0, 1)), constant_values=True)
    hessian = get_blas_funcs("syrk", [x])(TYPICAL_CURVATURE, x.T, lower=True)  # half of x.T @ x
    hessian[np.diag_indices_from(hessian)] += 1
    factor = cholesky(hessian, lower=True, overwrite_a=True, check_finite=False)

    def precondition(slope: np.ndarray) -> np.ndarray:
        half = partial(solve_triangular, factor, lower=True, check_finite=False)
        solved = half(half(slope[:, :-1].T.astype(x.dtype)), trans="T")  # quicker than `cho_solve`
        return np.column_stack([solved.T, slope[:, -1] / (TYPICAL_CURVATURE * len(x))])

    point, direction, last_slope = np.zeros((3, *penalty.shape))
    logits, last_size = np.zeros(trains.shape), np.full(len(trains), np.inf)
    for _ in range(MOST_STEPS):
        error = trains * (expit(logits) - labels)
        slope = np.column_stack([error.astype(x.dtype) @ x, error.sum(axis=1)]) + penalty * point
        downhill = -precondition(slope * free) * free
        size = -(slope * downhill).sum(axis=1)
        if size.max() < TOLERANCE * x.shape[1]:
            break
        # Polak and Ribiere's rule, restarted wherever it would lead uphill.
        momentum = np.maximum(size + (last_slope * downhill).sum(axis=1), 0) / last_size
        momentum[momentum * (slope * direction).sum(axis=1) >= size] = 0
        direction = downhill + momentum[:, None] * direction
        moved = direction[:, :-1].astype(x.dtype) @ x.T + direction[:, -1:]
        pulls = [(penalty * direction * part).sum(axis=1) for part in (point, direction)]
        length = _line_search(logits, moved * trains, labels, *pulls)[:, None]
        point, logits = point + length * direction, logits + length * moved
        last_slope, last_size = slope, np.where(size > 0, size, np.inf)
    return point[:, :-1], point[:, -1]


def _line_search(
    logits: Float[np.ndarray, "fit row"],
    moved: Float[np.ndarray, "fit row"],
    labels: Bool[np.ndarray, "row"],
    penalty_slope: Float[np.ndarray, "fit"],
    penalty_curvature: Float[np.ndarray, "fit"],
) -> Float[np.ndarray, "fit"]:
    """Newton's method on the step's length, kept within what is known to bracket the minimum."""
    length, low, high = np.zeros(len(logits)), np.zeros(len(logits)), np.full(len(logits), np.inf)
    for _ in range(LINE_STEPS):
        probability = expit(logits + length[:, None] * moved)
        slope = ((probability - labels) * moved).sum(axis=1)
        slope += penalty_slope + length * penalty_curvature
        curvature = (probability * (1 - probability) * moved**2).sum(axis=1) + penalty_curvature
        low, high = np.where(slope <= 0, length, low), np.where(slope > 0, length, high)
        guess = length - slope / np.maximum(curvature, np.finfo(float).tiny)
        length = np.where((low <= guess) & (guess <= high), guess, (low + high) / 2)
    return length
