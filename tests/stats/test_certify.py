"""Certified thresholds, on planted scores whose true error rates are known."""

import numpy as np
import pytest
from scipy.stats import binom, binomtest, norm

import interp
from benchmarks.planted_guards import CASES, planted_guard
from interp.stats.certify import error_rate, risk_area


@pytest.mark.parametrize("case", CASES)
def test_the_promise_is_broken_at_most_one_time_in_twenty(case):
    broken, coverage = np.array([planted_guard(seed, **CASES[case]) for seed in range(1000)]).T
    assert broken.sum() <= binom.ppf(0.99, 1000, 0.05)
    if CASES[case]["separation"] > 2:  # and not by accepting nothing
        assert coverage.mean() > 0.5


def test_near_copies_break_the_promise_if_their_groups_are_not_given():
    case = CASES["ten near copies of each"] | {"grouped": False}
    assert np.mean([planted_guard(seed, **case)[0] for seed in range(200)]) > 0.15


@pytest.mark.parametrize(
    ("n", "errors"), [(28, 0), (29, 0), (100, 4), (100, 5), (300, 21), (300, 22)]
)
def test_a_single_score_gets_the_exact_binomial_test(n, errors):
    passes = binomtest(errors, n, 0.1, alternative="less").pvalue <= 0.05
    found = interp.certify(np.full(n, 2.0), np.arange(n) < errors)
    assert (found.threshold, found.coverage) == ((2.0, 1.0) if passes else (None, 0.0))


def test_exact_copies_and_the_order_of_rows_change_nothing():
    rng = np.random.default_rng(0)
    wrong = rng.random(300) < 0.3
    scores, rows = rng.normal(size=300) + 3 * wrong, rng.permutation(np.tile(np.arange(300), 4))
    assert interp.certify(scores[rows], wrong[rows], groups=rows) == interp.certify(scores, wrong)


def test_one_early_error_does_not_end_the_search():
    assert interp.certify(np.arange(400), np.arange(400) == 0).coverage == 1


def test_the_data_that_are_said_to_be_needed_are_enough():
    def answers(n):
        return np.zeros(n), np.arange(n) % 20 == 0

    needed = interp.certify(*answers(60)).rows_needed
    assert 100 < needed < 600 and interp.certify(*answers(needed)).threshold == 0
    assert interp.certify(np.zeros(60), np.arange(60) % 3 == 0).rows_needed is None


@pytest.mark.parametrize("risk", [0, 1, -0.1, 10, float("nan"), "0.1", None])
def test_a_risk_that_is_no_share_is_refused(risk):
    with pytest.raises(interp.InputError, match="The risk is"):
        interp.certify([0.0], [False], risk)


@pytest.mark.parametrize(
    ("scores", "wrong", "words"),
    [([], [], "no answers"), ([np.nan], [0], "finite"), ([1, 2], [0], "2 entries")],
)
def test_scores_that_cannot_be_used_are_refused(scores, wrong, words):
    with pytest.raises(interp.InputError, match=words):
        interp.certify(scores, wrong)


@pytest.mark.parametrize("errors", [0, 7, 40])
def test_an_error_rates_interval_is_clopper_and_pearsons(errors):
    found = error_rate(np.arange(40) < errors, np.arange(40))
    assert (found.low, found.high) == pytest.approx(binomtest(errors, 40).proportion_ci())


def test_the_area_is_the_mean_error_rate_among_answers_that_score_no_higher():
    rng = np.random.default_rng(0)
    scores = rng.integers(0, 9, 50).astype(float)
    wrong = rng.random(50) < norm.cdf(scores - 5)
    expected = np.mean([wrong[scores <= one].mean() for one in scores])
    assert risk_area(scores, wrong)(np.ones((1, 50))) == pytest.approx([expected])
