import numpy as np
import pytest
from scipy.special import expit
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from interp.errors import InputError
from interp.probes.cholesky import solve_shifted
from interp.probes.crossfit import out_of_fold, youden_threshold
from interp.probes.linear import Linear, NotFittable, fit_linear, fit_logistic_batch, logits_of
from interp.probes.logistic import MOST_FITS_AT_ONCE

METHODS = ["logistic", "mean_difference", "lda"]


def correlated(rows, width, seed=0):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(rows, 6))
    x = factors @ rng.normal(size=(6, width)) + rng.normal(size=(rows, width))
    x = x * rng.lognormal(size=width) + 100 * rng.normal(size=width)
    return x.astype(np.float32), factors[:, 0] + rng.normal(size=rows) > 0.7


@pytest.mark.parametrize(("rows", "width"), [(40, 300), (150, 150), (151, 150), (400, 12), (9, 1)])
def test_logistic_reaches_scikit_learns_optimum(rows, width):
    x, y = correlated(rows + 50, width)
    reference = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=10_000))
    reference.fit(x[:rows].astype(float), y[:rows])
    logits = fit_linear(x[:rows], y[:rows]).logits(x)
    np.testing.assert_allclose(logits, reference.decision_function(x.astype(float)), atol=5e-3)


@pytest.mark.parametrize(("rows", "width"), [(1500, 20), (100, 200)])
def test_folds_fitted_together_equal_folds_fitted_alone(rows, width):
    x, y = correlated(rows, width)
    trains = np.arange(rows) % 4 != np.arange(3)[:, None]
    x[trains[0], 0] = 7
    x[~trains[1], 1] *= 1.01
    for fit, train in zip(fit_logistic_batch(x, y, trains), trains, strict=True):
        np.testing.assert_allclose(
            fit.logits(x), fit_linear(x[train], y[train]).logits(x), atol=5e-3
        )
    assert not fit_logistic_batch(np.ones_like(x), y, trains)[0].weights.any()


@pytest.mark.parametrize("held_out", ["alike", "an outlier", "far", "very far", "alone in varying"])
def test_wide_folds_reach_scikit_learns_optimum_whatever_the_rows_held_out(held_out):
    x, y = correlated(90, 400)
    trains = np.arange(90) % 3 != np.arange(3)[:, None]
    train, spread = trains[0], x.std(axis=0)
    if held_out == "an outlier":
        x[0, :40] += 300 * spread[:40]
    elif "far" in held_out:
        x[~train] += (50 if held_out == "far" else 2000) * spread
    elif held_out == "alone in varying":
        x[train, :100] = x[1, :100]
    for fit, rows in zip(fit_logistic_batch(x, y, trains), trains, strict=True):
        reference = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=10_000))
        expected = reference.fit(x[rows].astype(float), y[rows]).decision_function(x.astype(float))
        np.testing.assert_allclose(fit.logits(x), expected, atol=5e-3, rtol=5e-3)


def test_more_folds_than_are_solved_at_once_each_reach_scikit_learns_optimum():
    x, y = correlated(40, 80)
    trains = np.random.default_rng(0).random((MOST_FITS_AT_ONCE + 3, 40)) < 0.8
    for fit, rows in zip(fit_logistic_batch(x, y, trains), trains, strict=True):
        reference = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=10_000))
        expected = reference.fit(x[rows].astype(float), y[rows]).decision_function(x.astype(float))
        np.testing.assert_allclose(fit.logits(x), expected, atol=5e-3)


def test_logistic_converges_on_repeated_rows_with_opposite_labels():
    x, y = correlated(30, 500)
    x, y = np.concatenate([x, x]), np.concatenate([y, np.where(np.arange(30) < 10, ~y, y)])
    probabilities = expit(fit_linear(x, y).logits(x))
    np.testing.assert_allclose(probabilities[:10], 0.5, atol=0.05)
    assert ((probabilities > 0.5) == y)[10:30].all()


@pytest.mark.parametrize(("rows", "width"), [(40, 100), (200, 15)])
def test_lda_solves_with_the_ledoit_wolf_covariance(rows, width):
    x, y = correlated(rows, width)
    scaler = StandardScaler().fit(x.astype(float))
    z = scaler.transform(x.astype(float))
    covariance, _ = ledoit_wolf(np.concatenate([z[y] - z[y].mean(0), z[~y] - z[~y].mean(0)]))
    expected = np.linalg.solve(covariance, z[y].mean(0) - z[~y].mean(0))
    np.testing.assert_allclose(fit_linear(x, y, "lda").weights * scaler.scale_, expected, atol=1e-3)


def test_mean_difference_points_from_one_raw_mean_to_the_other():
    x, y = correlated(80, 30)
    difference = x[y].mean(0, dtype=float) - x[~y].mean(0, dtype=float)
    weights = fit_linear(x, y, "mean_difference").weights
    cosine = weights @ difference / np.linalg.norm(weights) / np.linalg.norm(difference)
    assert cosine == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_probabilities_recover_two_known_gaussians(method):
    rng = np.random.default_rng(0)
    y = rng.random(20_000) < 0.25
    fit = fit_linear(rng.normal(size=(len(y), 2)) + np.outer(y, [2, 0]), y, method)
    np.testing.assert_allclose([*fit.weights, fit.bias], [2, 0, np.log(1 / 3) - 2], atol=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_rounding_noise_in_constant_states_is_not_read(method):
    y = np.arange(23) % 3 == 0
    x = np.full((23, 8), 1000.1, dtype=np.float32)
    x[y] = np.nextafter(x[y], np.float32(2000))
    assert not fit_linear(x, y, method).weights.any()
    assert not out_of_fold(x, y, np.arange(23) % 5, method).any()


def test_the_threshold_attains_the_best_youden_j():
    rng = np.random.default_rng(0)
    y = rng.random(200) < 0.3
    logits = (rng.normal(size=200) + y).round(1)
    fired = 1 / (1 + np.exp(-logits)) > youden_threshold(y, logits)
    false_alarms, hits, _ = roc_curve(y, logits)
    assert fired[y].mean() - fired[~y].mean() == pytest.approx((hits - false_alarms).max())


def test_bad_training_data_is_refused():
    x, y = correlated(10, 3)
    with pytest.raises(NotFittable, match="both classes"):
        fit_linear(x, np.ones(10))
    with pytest.raises(InputError, match="one label for each"):
        fit_linear(x, y[:5])
    with pytest.raises(InputError, match="neither true nor false"):
        fit_linear(x, np.arange(10))
    with pytest.raises(InputError, match="finite"):
        fit_linear(x * np.inf, y)
    with pytest.raises(InputError, match="no method 'svm'"):
        fit_linear(x, y, "svm")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 2, 131])
def test_shifted_systems_are_solved_as_numpy_solves_them(dtype, rows):
    rng = np.random.default_rng(0)
    x, diagonal = rng.normal(size=(rows, 40)).astype(dtype), 1 + rng.random(rows)
    matrix, sides = x @ x.T, rng.normal(size=(rows, 3)).T
    expected = np.linalg.solve(matrix + np.diag(diagonal), sides.T).T
    found = solve_shifted(matrix, diagonal, sides)
    np.testing.assert_allclose(found, expected, atol=1000 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(matrix, x @ x.T)
    with pytest.raises(np.linalg.LinAlgError):
        solve_shifted(-matrix, -diagonal, sides)


@pytest.mark.parametrize("count", [1, 3, 15])
def test_several_classifiers_give_each_ones_logits_and_equal_rows_tie(count):
    rng, (states, _) = np.random.default_rng(0), correlated(7, 1001)
    kinds = rng.integers(0, len(states), 203)
    linears = [Linear(rng.normal(size=1001), bias) for bias in range(count)]
    for linear, logits in zip(linears, logits_of(linears, states[kinds]), strict=True):
        np.testing.assert_allclose(logits, linear.logits(states[kinds]), rtol=1e-6)
        assert len(set(logits)) == len(states)
