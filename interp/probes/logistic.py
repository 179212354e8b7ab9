"""L2 logistic regression with C = 1 and a free intercept, solved to convergence.

The objective is `sum(log(1 + exp(-sign * (x @ w + b)))) + w @ w / 2`, as in scikit-learn. A sweep
needs about a thousand such fits on strongly correlated features, where plain L-BFGS is slow.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import cho_solve, cholesky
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


def solve_logistic(
    x: Float[np.ndarray, "row feature"], labels: Bool[np.ndarray, "row"]
) -> tuple[Float[np.ndarray, "feature"], float]:
    """The weights and the intercept, for centred features."""
    if len(x) <= x.shape[1]:
        return _newton_on_rows(x, labels)
    weights, biases = solve_batch(x, labels, np.ones((1, len(x)), dtype=bool))
    return weights[0], float(biases[0])


def _loss(logits: np.ndarray, labels: Bool[np.ndarray, "row"]) -> np.ndarray:
    return np.asarray(np.logaddexp(0, np.where(labels, -logits, logits)).sum(axis=-1))


def _newton_on_rows(
    x: Float[np.ndarray, "row feature"], labels: Bool[np.ndarray, "row"]
) -> tuple[Float[np.ndarray, "feature"], float]:
    """The optimum is `w = dual @ x`, so Newton's method needs only the rows' inner products."""
    gram = x @ x.T
    exact_gram = gram.astype(np.float64)
    dual, logits, bias = np.zeros(len(x)), np.zeros(len(x)), 0.0
    for _ in range(NEWTON_STEPS):
        step, bias_step = _newton_step(gram, dual, logits, labels)
        moved = exact_gram @ step
        converged = np.abs(moved + bias_step).max() < LOGIT_TOLERANCE
        lengths = np.ones(1) if converged else STEP_LENGTHS
        tried = logits + lengths[:, None] * (moved + bias_step)
        penalty = lengths * (dual @ moved) + lengths**2 * (step @ moved) / 2
        best = (_loss(tried, labels) + penalty).argmin()
        dual, bias = dual + lengths[best] * step, bias + lengths[best] * bias_step
        logits = tried[best]
        if converged:
            break
    return (dual.astype(x.dtype) @ x).astype(np.float64), float(bias)


def _newton_step(
    gram: Float[np.ndarray, "row row"],
    dual: Float[np.ndarray, "row"],
    logits: Float[np.ndarray, "row"],
    labels: Bool[np.ndarray, "row"],
) -> tuple[Float[np.ndarray, "row"], float]:
    """The step toward `dual = labels - probability` with `sum(dual) = 0`, which is the optimum.

    Float32 is enough here, since the next step corrects this one's rounding.
    """
    probability = expit(logits)
    curvature = np.maximum(probability * (1 - probability), LEAST_CURVATURE)
    system = gram.copy()
    system[np.diag_indices_from(system)] += 1 / curvature
    # The transpose is the same matrix in LAPACK's order, which saves a copy.
    factor = cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
    sides = np.stack([(labels - probability - dual) / curvature, np.ones(len(dual))], axis=1)
    solved = cho_solve((factor, True), sides.astype(gram.dtype), check_finite=False)
    for_error, for_ones = solved.T.astype(np.float64)
    bias_step = float((for_error.sum() + dual.sum()) / for_ones.sum())
    return for_error - bias_step * for_ones, bias_step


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
