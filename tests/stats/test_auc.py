import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from interp.errors import InputError
from interp.stats.auc import auc, auc_difference
from interp.stats.resampling import group_folds, mean, median, resample_weights

PUBLISHED = Path(__file__).parents[3] / "shared" / "data"
needs_published = pytest.mark.skipif(not PUBLISHED.exists(), reason="the papers' data is absent")


def tied_sample(seed, n=80):
    rng = np.random.default_rng(seed)
    labels = rng.random(n) < 0.4
    return labels, np.round(rng.normal(labels * 0.8), seed % 3), rng.integers(0, 25, n)


@pytest.mark.parametrize("seed", range(6))
def test_auc_agrees_with_scikit_learn_ties_included(seed):
    labels, scores, _ = tied_sample(seed)
    assert auc(labels.tolist(), pd.Series(scores)).value == pytest.approx(
        roc_auc_score(labels, scores)
    )


def test_the_grouped_interval_is_that_of_scikit_learn_on_each_resample():
    labels, scores, groups = tied_sample(0, n=400)
    weights = resample_weights(len(labels), groups, 100, 1)
    assert all(np.ptp(weights[:, groups == group], axis=1).max() == 0 for group in set(groups))
    draws = [roc_auc_score(labels, scores, sample_weight=row) for row in weights]
    found = auc(labels, scores, groups, resamples=100, seed=1)
    assert [found.low, found.high] == pytest.approx(np.percentile(draws, [2.5, 97.5]))


def test_an_auc_from_few_cases_has_newcombes_interval():
    labels = np.arange(52) < 2
    found = auc(labels, np.r_[48.5, 46.5, np.arange(50)])
    assert found.value == 0.96 and found.low < 0.65
    low = found.low  # it lies 1.96 of its own errors from the estimate
    spread = 1 + 25 * (1 - low) / (2 - low) + 25 * low / (1 + low)
    assert 0.96 - low == pytest.approx(1.96 * np.sqrt(low * (1 - low) * spread / 100), abs=1e-3)


def test_a_perfect_auc_has_an_interval_that_narrows_with_its_cases():
    lows = [auc(np.arange(2 * n) >= n, np.arange(2 * n)).low for n in (2, 10, 40, 400)]
    assert lows == sorted(set(lows)) and lows[0] < 0.5 and lows[-1] < 1


def test_a_difference_from_few_cases_has_no_interval():
    labels, scores = np.arange(50) < 3, np.arange(50.0)
    assert auc_difference((labels, scores, None), (labels, -scores, None)).low is None


@needs_published
def test_published_llama_intervals():
    lines = (PUBLISHED / "llama_eval_points.jsonl").read_text().splitlines()
    rows = pd.DataFrame(map(json.loads, lines)).sort_values("eval_order")
    rng = np.random.default_rng(42)
    for arm, value, interval in [
        (rows[rows.split == "arith_test"], 0.9922, [0.980698, 0.998888]),
        (rows[rows.split == "capitals"], 0.9817, [0.963556, 0.995559]),
    ]:
        found = auc(arm.correct, arm.score_xfmt, seed=rng)
        assert found.value == pytest.approx(value, abs=5e-5)
        assert [found.low, found.high] == pytest.approx(interval, abs=1e-6)


@needs_published
def test_published_qwen_curves():
    table = pd.read_csv(PUBLISHED / "qwen_roc.csv")
    curves = table[table.section == "roc"].groupby("arm", sort=False)
    for (_, curve), per_class, value in zip(curves, [60, 150], [0.968333, 0.648978], strict=True):
        steps = np.rint(np.diff(curve[["fpr", "tpr"]], axis=0) * per_class).astype(int)
        scores = np.concatenate([np.repeat(-np.arange(len(steps)), side) for side in steps.T])
        assert auc(np.repeat([False, True], per_class), scores).value == pytest.approx(
            value, abs=1e-6
        )


def test_what_cannot_be_estimated_has_a_reason():
    assert auc([1, 1], [0.2, 0.4]).value is None
    assert auc([], []).reason
    lone = auc([1, 0, 0], [3, 1, 2])
    assert (lone.value, lone.low) == (1, None)
    assert mean([]).value is None
    assert median([1, 2], groups=["a", "a"]).low is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 2], [1, 2]), r"labels\[1\] is 2"),
        (([0, 1], [1, np.nan]), r"scores\[1\] is nan"),
        (([0, 1], [1, 2, 3]), "3 entries where 2"),
        (([0, 1], [[1, 2], [3, 4]]), "shape"),
        (([0, 1], [1, 2], ["a"]), "groups has 1"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        auc(*arguments)


def test_a_difference_between_separate_samples_has_the_noise_of_both():
    labels, scores, _ = tied_sample(2, n=200)
    other = scores + np.random.default_rng(0).normal(0, 0.2, 200)
    gap, one, two = (
        auc_difference((labels, scores, None), (labels, other, None)),
        auc(labels, scores),
        auc(labels, other),
    )
    assert gap.value == pytest.approx(roc_auc_score(labels, scores) - roc_auc_score(labels, other))
    both = np.hypot(one.high - one.low, two.high - two.low)
    assert gap.high - gap.low == pytest.approx(both, rel=0.1)


@pytest.mark.parametrize(("estimator", "plain"), [(mean, np.mean), (median, np.median)])
def test_mean_and_median_are_numpys_on_each_resample(estimator, plain):
    _, values, groups = tied_sample(1)
    draws = [plain(np.repeat(values, row)) for row in resample_weights(80, groups, 200, 3)]
    found = estimator(values, groups, resamples=200, seed=3)
    expected = [plain(values), *np.percentile(draws, [2.5, 97.5])]
    assert [found.value, found.low, found.high] == pytest.approx(expected)


@pytest.mark.parametrize("flag", [False, True])
def test_a_share_of_none_or_all_has_the_exact_binomial_interval_of_its_groups(flag):
    found = mean([flag] * 15, np.arange(15) // 3)
    assert found.value == flag
    assert (found.low, found.high) == pytest.approx(binomtest(5 * flag, 5).proportion_ci())


def test_folds_keep_groups_whole_and_classes_even():
    labels, _, groups = tied_sample(0, n=400)
    folds = group_folds(labels, groups)
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    assert np.ptp([labels[folds == fold].mean() for fold in range(5)]) < 0.15
    rare = np.arange(100) < 5
    assert sorted(group_folds(rare, None)[rare]) == [0, 1, 2, 3, 4]
    assert set(group_folds([0, 1, 0, 1], list("aabc"))) == {0, 1, 2}
