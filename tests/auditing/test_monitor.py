"""Scores at fixed positions from the reply's start."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks import planted
from benchmarks.planted_estimates import monitored
from interp.auditing.api import audit
from interp.auditing.monitor import FixedPositions
from interp.auditing.settings import AuditSettings
from interp.sections.timing import FORCED


def monitor(trials, **changes):
    return audit(**trials.inputs() | {"resamples": 50} | changes)["monitor"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_auc_is_scikit_learns_of_the_mean_so_far_among_replies_yet_to_answer(rng):
    trials = planted.standing(rng, 0.5)
    found = monitor(trials)
    assert found["positions"] == [4, 8, 12, 16, 24, 32, 48, 64]
    for seen, auc, events in zip(found["positions"], found["auc"], found["events"], strict=True):
        left = trials.pivots > seen
        means = trials.grid[left, :seen].mean(axis=1)
        assert auc.value == pytest.approx(roc_auc_score(trials.events[left], means))
        assert events == trials.events[left].sum()


def test_asking_is_scored_on_its_latest_answer(rng):
    trials = planted.asked_now_and_then(rng, 1.0, every=8, asking_early=40)
    found = FixedPositions(trials.table(), AuditSettings(resamples=50), 8).of_baseline(FORCED)
    for seen, auc in zip(found["positions"], found["auc"], strict=True):
        left = trials.pivots > seen
        expected = roc_auc_score(trials.events[left], trials.asked[left, seen - 1])
        assert auc.value == pytest.approx(expected)


def test_a_figure_does_not_change_with_later_tokens_or_with_where_the_answer_later_comes(rng):
    trials = planted.standing(rng)
    later = trials.plus(5 * trials.events[:, None] * (trials.positions >= 16))
    later = replace(later, pivots=np.where(trials.events, 17, 29))
    first, second = monitor(trials), monitor(later)
    for key in ("positions", "auc", "flagged"):
        assert first[key][:4] == second[key][:4]


def test_with_gaps_a_position_takes_the_tokens_that_were_scored_by_then(rng):
    trials = planted.standing(rng, 0.5)
    scores = [row[::3] for row in trials.ragged(trials.grid)]
    positions = [3 * np.arange(len(row)) for row in scores]
    found = monitor(trials, scores=scores, positions=positions, pivots=trials.pivots)
    assert found["positions"] == monitor(trials)["positions"]
    for seen, auc in zip(found["positions"], found["auc"], strict=True):
        left = trials.pivots > seen
        means = trials.grid[left, :seen:3].mean(axis=1)
        assert auc.value == pytest.approx(roc_auc_score(trials.events[left], means))


def test_an_alarm_sounds_at_the_third_token_above_what_five_holds_in_a_hundred_reach():
    # Holds stand at 0 to 99. Events pass them all from their sixth token or seventh, or never do.
    scores = np.full((130, 20), 95)
    scores[:100] = np.arange(100)[:, None]
    scores[100:110, 5:] = scores[110:120, 6:] = 200
    found = audit(scores, [20] * 130, np.arange(130) >= 100, resamples=20)["monitor"]
    assert found["positions"] == [4, 8, 12, 16]
    assert [one.value for one in found["flagged"]] == pytest.approx([0, 1 / 3, 2 / 3, 2 / 3])
    assert found["flagged"][0].high > 0.1


def test_longer_events_give_a_noisy_score_no_more_alarms(rng):
    events = planted.outcomes(400, 400)
    found = monitor(planted.trials(rng, events, rng.integers(10, 40, 800) + 100 * events))
    assert max(one.value for one in found["flagged"]) < 0.12


def test_a_dip_just_before_the_answer_does_not_turn_the_monitor_over(rng):
    high = planted.standing(rng, 1.5)
    found = monitor(high.plus(-5 * high.events_from(-5)))
    assert found["auc"][:4] == monitor(high)["auc"][:4] and found["auc"][0].low > 0.7


def test_a_probe_at_chance_does_not_beat_asking_that_is_below_chance():
    found = monitored(0, asking=-2.0)
    assert found["asking"]["overall_auc"].high < 0.3 and found["advantage"].low < 0


def test_too_few_trials_give_no_figure(rng):
    found = monitor(planted.trials(rng, planted.outcomes(9, 50), np.full(59, 20)))
    assert found["positions"] == [] and found["overall_auc"].value is None
