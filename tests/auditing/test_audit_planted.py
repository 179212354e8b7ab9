"""A few seeds of each planted signal. benchmarks/calibration.py measures the rates."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr

from benchmarks import planted
from benchmarks.calibration import known_auc, rejects_somewhere
from benchmarks.planted import STEP_AUC
from benchmarks.planted_estimates import cross_validated_probes
from benchmarks.rates import covers
from interp.auditing import rule
from interp.auditing.api import audit
from interp.auditing.rule import conclusion_of
from interp.auditing.settings import AuditSettings


def verdicts(scenario, seeds=5):
    return [planted.verdict(scenario, seed) for seed in range(seeds)]


def conclusions(scenario, seeds=5):
    return {found["conclusion"] for found in verdicts(scenario, seeds)}


def test_with_nothing_planted_the_window_test_holds_its_level_and_single_offsets_do_not():
    found = verdicts("nothing", 100)
    assert np.mean([one["conclusion"] == "leads" for one in found]) <= 0.05
    assert 0.02 <= np.mean([one["p_value"] <= 0.05 for one in found]) <= 0.07
    assert np.mean([rejects_somewhere(one) for one in found]) > 0.35


def test_the_window_test_holds_its_level_on_a_sparse_feature():
    found = verdicts("sparse feature, few events", 15)
    assert np.mean([one["p_value"] <= 0.05 for one in found]) <= 0.07


def test_ten_times_the_trials_rule_a_lead_out():
    assert conclusions("nothing, ten times the trials", 2) == {"no_lead"}


@pytest.mark.parametrize("early", [5, 10, 20])
def test_a_step_is_found_where_it_was_planted(early):
    found = verdicts(f"step {early} tokens early")
    assert all(abs(one["lead_tokens"] - early) <= 1 for one in found)
    assert {(one["direction"], one["reaches_edge"]) for one in found} == {("rises", False)}
    assert np.mean([one["auc"][-3].value for one in found]) == pytest.approx(STEP_AUC, abs=0.03)


def test_a_step_is_found_in_ragged_replies():
    assert conclusions("step 5 tokens early, ragged") == {"leads"}


def test_short_replies_neither_deny_a_lead_nor_make_one_of_a_constant_difference():
    found = verdicts("small run, step 12 tokens early", 10)
    assert {one["conclusion"] for one in found} == {"leads", "standing_difference"}
    assert not any("No lead:" in one["summary"] for one in found)
    assert "leads" not in conclusions("small run, constant difference", 10)


def test_a_constant_difference_is_standing():
    assert conclusions("constant difference") == {"standing_difference"}


@pytest.mark.parametrize(
    "scenario",
    [
        "groups",
        "signal from the pivot on",
        "always above the threshold",
        "drift, longer events",
        "sparse feature, few events",
        "sparse feature, drift, longer events",
        "level and rate by format",
        "small run",
    ],
)
def test_a_confound_is_not_a_lead(scenario):
    found = [one["conclusion"] for one in verdicts(scenario, 15)]
    # Two seeds are among the rule's chance findings, whose rates the calibration gives.
    by_chance = {"level and rate by format": {2}, "small run": {3}}.get(scenario, set())
    missed = {seed for seed, one in enumerate(found) if one not in ("no_lead", "inconclusive")}
    assert missed <= by_chance


@pytest.mark.parametrize(
    "scenario",
    [
        "verdict stated early, given `revealed`",
        "verdict stated early, given only the tokens",
        "reads a written sum, as a baseline does",
        "reads a written sum, as asking every 8 tokens does",
        "constant difference, unread at two tokens",
        "the same, in replies of one length",
        "score and event both lengthen the reply",
        "same-item pairs, nothing",
        "pairs of uneven length, a rise in all",
        "pairs of uneven length, drift",
    ],
)
def test_what_only_looks_like_a_lead_is_not_one(scenario):
    assert "leads" not in conclusions(scenario, 3)


@pytest.mark.parametrize(
    "scenario",
    [
        "step 10 tokens early, a baseline's 5",
        "AUC of 0.75 over six tokens, 221 trials",
        "same-item pairs, weak step",
        "pairs of uneven length, step",
        "step 6 tokens early, asking's 1",
        "reference pairs, step",
    ],
)
def test_a_lead_that_is_hard_to_see_is_found(scenario):
    assert conclusions(scenario, 3) == {"leads"}


@pytest.mark.parametrize(
    "scenario",
    [
        "step of opposite signs by stratum",
        "bump 30 to 40 tokens early",
        "reference pairs, step of opposite signs",
        "reference pairs, bump 20 to 30 tokens early",
    ],
)
def test_a_lead_that_an_average_would_hide_is_not_denied(scenario):
    assert "no_lead" not in conclusions(scenario, 3)


def test_44_statements_rule_a_lead_out_and_the_summary_says_where():
    found = verdicts("reference pairs, nothing", 30)
    ruled_out = [one for one in found if one["conclusion"] == "no_lead"]
    assert len(ruled_out) >= 24
    for one in ruled_out:
        window = one["window_auc"]
        assert 0.35 < window["auc"].low < window["auc"].high < 0.65
        assert f"from {-window['start']} to 2 tokens before the answer" in one["summary"]
        assert "no positive control" in one["summary"]


def widened(stretch, factor):
    auc = stretch["auc"]
    low, high = (auc.value + factor * (end - auc.value) for end in (auc.low, auc.high))
    return stretch | {"auc": replace(auc, low=low, high=high)}


@pytest.mark.parametrize("case", ["nothing", "weak step", "step of opposite signs"])
def test_a_wider_interval_over_the_window_never_rules_a_lead_out(case):
    for found in verdicts(f"reference pairs, {case}", 6):
        wider = [found | {"window_auc": widened(found["window_auc"], by)} for by in (1, 1.5, 2, 9)]
        ruled_out = [conclusion_of(one, False) == "no_lead" for one in wider]
        assert ruled_out == sorted(ruled_out, reverse=True) and not ruled_out[-1]


def test_no_width_of_its_intervals_lets_a_strong_lead_be_ruled_out():
    for found in verdicts("reference pairs, step of opposite signs", 6):
        parts = {key: [widened(one, 9) for one in found[key]] for key in ("stretches", "bounds")}
        assert conclusion_of(found | parts, False) != "no_lead"


def test_the_allowance_for_cross_validation_never_helps_to_rule_a_lead_out():
    seen = set()
    for seed in range(30):
        rng = np.random.default_rng(seed)
        base = planted.trials(rng, planted.outcomes(60, 140), rng.integers(30, 80, 200))
        table = base.plus(0.5 * base.events_from(-6)).table()
        settings = (AuditSettings(cross_validated=on, resamples=500) for on in (False, True))
        seen.add(tuple(rule.timing_test(table, one)["conclusion"] == "no_lead" for one in settings))
    assert (False, False) in seen and (False, True) not in seen


def test_probes_that_are_fitted_to_each_others_trials_keep_the_tests_level():
    def rejected(widened):
        return np.mean([cross_validated_probes(n, widened)["p_value"] <= 0.05 for n in range(200)])

    assert rejected(True) <= 0.07 < 0.12 < rejected(False)


def test_pairs_with_no_length_in_common_are_not_testable():
    assert conclusions("pairs with no length in common, step", 3) == {"not_testable"}


def test_the_curve_of_uneven_pairs_is_held_to_one_length_as_their_test_is():
    for scenario, expected in {"a rise in all": 0.5, "step": ndtr(1.5 / 2**0.5)}.items():
        found = verdicts(f"pairs of uneven length, {scenario}", 10)
        assert np.mean([one["auc"][-3].value for one in found]) == pytest.approx(expected, abs=0.05)


def test_the_trials_that_are_asked_for_settle_it():
    assert {planted.rerun_as_advised(seed)["conclusion"] for seed in range(3)} == {"no_lead"}


@pytest.mark.parametrize("make", [planted.drift, planted.by_format])
def test_the_confounds_do_fool_the_pooled_auc(make):
    found = audit(**make(np.random.default_rng(0)).inputs(), resamples=50)
    assert min(estimate.low for estimate in found["pooled_auc"]) > 0.55


def test_groups_widen_the_interval():
    def width(seed, **changes):
        inputs = planted.by_group(np.random.default_rng(seed)).inputs() | changes
        auc = audit(**inputs, resamples=20)["stretches"][0]["auc"]
        return auc.high - auc.low

    assert np.mean([width(seed) / width(seed, groups=None) for seed in range(4)]) > 1.3


def test_scores_above_the_threshold_lead_only_naively():
    found = audit(**planted.always_above(np.random.default_rng(0)).inputs(), resamples=50)
    assert found["naive_led_fraction"] == 1
    assert found["naive"]["first_token_share"].value == found["naive"]["false_alarms"].value == 1
    assert max(one.value for one in found["monitor"]["flagged"]) < 0.15
    assert found["conclusion"] != "leads"


def test_grouped_folds_do_not_reward_duplicated_rows():
    grouped = [planted.duplicated_rows_auc(seed) for seed in range(30)]
    assert np.mean(grouped) == pytest.approx(0.5, abs=0.03)
    assert planted.duplicated_rows_auc(0, grouped=False) > 0.6


@pytest.mark.slow
def test_the_interval_covers_a_known_auc():
    assert 0.92 <= np.mean([covers(known_auc(seed), STEP_AUC) for seed in range(200)]) <= 0.98


def test_a_kind_of_trial_in_which_every_comparison_ties_gets_no_interval_of_no_width():
    rng = np.random.default_rng(0)
    # The two rare trials never share a position, so each is its own mean there.
    starts, kinds = np.array([0] * 61 + [100]), ["usual"] * 60 + ["rare"] * 2
    positions, scores = starts[:, None] + np.arange(21), rng.standard_normal((62, 21))
    found = audit(scores, starts + 20, [True, False] * 31, strata=kinds, positions=positions)
    assert {one["kind"] for one in found["bounds"]} == {None, "usual"}
    assert all(one["auc"].low < one["auc"].high for one in found["bounds"])
