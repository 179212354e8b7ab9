"""What the audit does with an answer that is given away early, and with baselines."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks import planted
from interp.auditing import rule
from interp.auditing.api import audit
from interp.auditing.settings import AuditSettings
from interp.errors import InputError
from interp.sections.timing import FORCED


def audited(trials, **changes):
    return audit(**trials.inputs() | {"resamples": 20} | changes)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_score_that_follows_a_stated_verdict_leads_only_if_the_audit_is_not_told(rng):
    trials = planted.restated(rng)
    untold, told = audited(trials, revealed=None), audited(trials)
    assert untold["conclusion"] == "leads" and told["conclusion"] != "leads"
    assert "given away before its pivot" in untold["summary"]
    assert "given away before its pivot" not in told["summary"]
    assert told["revealed_early"] == len(trials.pivots)


def test_a_lead_is_counted_from_where_the_answer_is_revealed(rng):
    trials = planted.step(rng, 10)
    assert audited(trials, revealed=trials.pivots - 4)["lead_tokens"] == 6


@pytest.mark.parametrize("revealed", [lambda at: [None] * len(at), lambda at: at + 2])
def test_a_missing_or_later_revelation_is_the_pivot(rng, revealed):
    trials = planted.step(rng, 10)
    assert audited(trials, revealed=revealed(trials.pivots))["auc"] == audited(trials)["auc"]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_baseline_that_knows_as_much_is_named_whichever_way_it_moves(rng, sign):
    trials = planted.step(rng, 10)
    rival = sign * (trials.grid + 0.1 * planted.noise(rng, *trials.grid.shape))
    found = audited(trials, baselines={"asking": trials.ragged(rival)})
    assert found["conclusion"] == "not_specific"
    assert "not shown to beat asking" in found["summary"]
    advantage = found["baselines"]["asking"]["advantage"]
    assert advantage.low < 0 < advantage.high


@pytest.mark.parametrize("seed", range(3))
def test_a_perfect_baselines_auc_does_not_pass_one(seed):
    trials = planted.step(np.random.default_rng(seed), 10)
    found = audited(trials, baselines={"asking": trials.ragged(1.0 * trials.events_from(-10))})
    aucs = found["baselines"]["asking"]["stretch_aucs"]
    assert 0.99 < max(aucs) <= 1


def test_a_baseline_may_rise_in_one_stratum_and_fall_in_another(rng):
    trials, first = planted.step(rng, 10), np.arange(657) % 2
    margin = planted.noise(rng, *trials.grid.shape) + 3 * trials.events_from(-15)
    asking = trials.ragged(margin * (2 * first - 1)[:, None])
    assert audited(trials, strata=first, baselines={"a": asking})["conclusion"] == "not_specific"


def test_a_baselines_curve_is_scikit_learns_auc(rng):
    trials = planted.trials(rng, planted.outcomes(), np.full(657, 30))
    rival = planted.noise(rng, *trials.grid.shape) + 0.5 * trials.events_from(-5)
    found = audited(trials, baselines={"asking": trials.ragged(rival)})
    expected = [roc_auc_score(trials.events, rival[:, 30 + at]) for at in range(-25, -1)]
    assert [one.value for one in found["baselines"]["asking"]["auc"]] == pytest.approx(expected)


def test_the_summary_says_what_was_and_was_not_checked(rng):
    trials = planted.before_a_baseline(rng)
    found = audited(trials)
    assert found["conclusion"] == "leads"
    assert "was checked against forced answer." in found["summary"]
    assert "not checked against the reply's words, random directions" in found["summary"]


@pytest.mark.parametrize("size", [0.0, 0.15, 0.25, 0.35, 1.0])
def test_the_intervals_shown_are_those_that_the_test_used(rng, size):
    trials = planted.nothing(rng)
    found = audited(trials.plus(size * trials.events_from(-10)), resamples=400)
    shown = [stretch["auc"] for stretch in found["stretches"]]
    differs = any(one.low > 0.5 or one.high < 0.5 for one in shown)
    assert differs == (found["p_value"] <= 0.05) == bool(found["separations"])


def test_a_score_cannot_beat_a_baseline_by_being_read_more_often(rng):
    base = planted.step(rng, 6)
    same = np.where((base.positions + 1) % 8, np.nan, base.grid)
    found = rule.timing_test(replace(base, asked=same).table(), AuditSettings())
    assert found["conclusion"] == "not_specific"
    assert found["baselines"][FORCED]["advantage"].value == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"revealed": [1]}, "revealed has 1 entries"),
        ({"revealed": [0.5, 1]}, r"revealed\[0\] is 0.5"),
        ({"revealed": [-1, 1]}, r"revealed\[0\] is -1"),
        ({"baselines": [[0, 1], [1, 0]]}, "baselines.*dictionary"),
        ({"baselines": {"a": [[0, 1], [1]]}}, r"baselines\['a'\]\[1\] has 1 entries"),
        ({"baselines": {"a": [[0, 1], [1, np.nan]]}}, r"baselines\['a'\]\[1\]\[1\] is nan"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        audit([[0, 1], [1, 0]], [1, 2], [1, 0], **changes)
