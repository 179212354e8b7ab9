"""L2 logistic regression with C = 1 and a free intercept, solved to convergence.

The objective is `sum(log(1 + exp(-sign * (x @ w + b)))) + w @ w / 2`, as in scikit-learn. A sweep
needs about a thousand such fits on strongly correlated features, where plain L-BFGS is slow.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import LinAlgError, cho_solve, cholesky, get_lapack_funcs
from scipy.special import expit

NEWTON_STEPS = 100
LOGIT_TOLERANCE = 1e-2
"""Convergence is quadratic, so a step this small leaves an error of about its square."""
STEP_LENGTHS = np.array([1 / 64, 1 / 8, 1 / 2, 1, 1.5, 2, 3, 4])
"""Long steps save several solves where the classes are separable, as few rows always are."""
LEAST_CURVATURE = 1e-8
MOST_STEPS = 2000
LINE_STEPS = 3
TOLERANCE = 1e-9
"""For each feature, on the gradient's squared length under the preconditioner."""
TYPICAL_CURVATURE = 0.02
"""Of the loss at a row, near the optimum. It affects the speed, not the solution."""
LEAST_VARIANCE = 1e-5
"""A feature with under this share of its variance in a training set is constant there."""


Problem = tuple[Float[np.ndarray, "_row feature"], Bool[np.ndarray, "_row"]]
"""Centred features and their labels."""


def solve_logistic(problems: Sequence[Problem]) -> list[tuple[Float[np.ndarray, "feature"], float]]:
    """Each problem's weights and intercept."""
    if all(len(x) <= x.shape[1] for x, _ in problems):
        return _newton_on_rows(problems)
    each = (solve_batch(x, labels, np.ones((1, len(x)), dtype=bool)) for x, labels in problems)
    return [(weights[0], float(biases[0])) for weights, biases in each]


def _newton_on_rows(
    problems: Sequence[Problem],
) -> list[tuple[Float[np.ndarray, "feature"], float]]:
    """The optimum is `w = dual @ x`, so Newton's method needs only the rows' inner products.

    The problems take their steps together, since with few rows Python's own time is most of a step.
    Each has a row in the arrays here, padded with zeros.
    """
    grams = [x @ x.T for x, _ in problems]
    exact_grams = [gram.astype(np.float64) for gram in grams]
    sizes = np.array([len(gram) for gram in grams])
    is_real = np.arange(sizes.max()) < sizes[:, None]
    labels = np.zeros_like(is_real)
    labels[is_real] = np.concatenate([own for _, own in problems])
    dual, logits, biases = np.zeros(labels.shape), np.zeros(labels.shape), np.zeros(len(sizes))
    going = np.arange(len(sizes))
    for _ in range(NEWTON_STEPS):
        real, own, at = is_real[going], labels[going], logits[going]
        step, bias_step = _newton_steps([grams[i] for i in going], dual[going], at, own)
        moved = np.zeros(step.shape)
        for place, i in enumerate(going):
            moved[place, : sizes[i]] = exact_grams[i] @ step[place, : sizes[i]]
        change = (moved + bias_step[:, None]) * real
        tried = at + STEP_LENGTHS[:, None, None] * change
        loss = (np.logaddexp(0, np.where(own, -tried, tried)) * real).sum(axis=-1)
        loss += np.outer(STEP_LENGTHS, (dual[going] * moved).sum(axis=1))
        loss += np.outer(STEP_LENGTHS**2, (step * moved).sum(axis=1)) / 2
        converged = np.abs(change).max(axis=1) < LOGIT_TOLERANCE
        length = np.where(converged, 1, STEP_LENGTHS[loss.argmin(axis=0)])
        dual[going] += length[:, None] * step
        logits[going] += length[:, None] * change
        biases[going] += length * bias_step
        if not len(going := going[~converged]):
            break
    return [
        ((own[: len(x)].astype(x.dtype) @ x).astype(np.float64), float(bias))
        for (x, _), own, bias in zip(problems, dual, biases, strict=True)
    ]


def _newton_steps(
    grams: Sequence[Float[np.ndarray, "_row _row"]],
    dual: Float[np.ndarray, "fit row"],
    logits: Float[np.ndarray, "fit row"],
    labels: Bool[np.ndarray, "fit row"],
) -> tuple[Float[np.ndarray, "fit row"], Float[np.ndarray, "fit"]]:
    """The steps toward `dual = labels - probability` with `sum(dual) = 0`, which is the optimum.

    Float32 is enough here, since the next step corrects this one's rounding.
    """
    probability = expit(logits)
    spread = 1 / np.maximum(probability * (1 - probability), LEAST_CURVATURE)
    sides = np.stack([(labels - probability - dual) * spread, np.ones(dual.shape)], axis=-1)
    solved = np.zeros(sides.shape)
    factorise, solve = get_lapack_funcs(("potrf", "potrs"), grams[:1])
    for place, gram in enumerate(grams):
        size, system = len(gram), gram.copy()
        system.ravel()[:: size + 1] += spread[place, :size]
        # The transpose is the same matrix in LAPACK's order, which saves a copy.
        factor, failure = factorise(system.T, lower=True, overwrite_a=True, clean=False)
        if failure:
            raise LinAlgError("The Newton system is not positive definite.")
        solved[place, :size] = solve(factor, sides[place, :size], lower=True)[0]
    for_error, for_ones = solved[..., 0], solved[..., 1]
    bias_step = (for_error.sum(axis=1) + dual.sum(axis=1)) / for_ones.sum(axis=1)
    return for_error - bias_step[:, None] * for_ones, bias_step


def solve_batch(
    x: Float[np.ndarray, "row feature"],
    labels: Bool[np.ndarray, "row"],
    trains: Bool[np.ndarray, "fit row"],
) -> tuple[Float[np.ndarray, "fit feature"], Float[np.ndarray, "fit"]]:
    """Weights and intercepts for `x`, which is standardised over all rows, by conjugate gradients.

    Each step costs two products with the features, so the time is linear in the rows. Training sets
    share those products and one preconditioner, neither of which changes any set's optimum.
    Standardising within a training set is the same as penalising each weight by the variance there.
    """
    shares = (trains / trains.sum(axis=1, keepdims=True)).astype(x.dtype)
    variance = shares @ x**2 - (shares @ x) ** 2
    # The last column of each array of parameters is the intercept, which has no penalty.
    penalty = np.pad(variance, ((0, 0), (0, 1))).astype(np.float64)
    free = np.pad(variance > LEAST_VARIANCE, ((0, 0), (0, 1)), constant_values=True)
    hessian = TYPICAL_CURVATURE * (x.T @ x) + np.eye(x.shape[1], dtype=x.dtype)
    factor = cholesky(hessian.T, lower=True, overwrite_a=True, check_finite=False)

    def precondition(slope: np.ndarray) -> np.ndarray:
        solved = cho_solve((factor, True), slope[:, :-1].T.astype(x.dtype), check_finite=False)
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
