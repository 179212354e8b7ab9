"""Same-item pairs and forced answers. tests/test_organisms.py runs them on a trained network."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import planted
from benchmarks.planted_estimates import monitored
from interp.auditing.api import audit
from interp.config.studies import TimingConfig
from interp.data.statement import Statement
from interp.errors import InputError
from interp.records import ForcedAnswers
from interp.stats.estimate import Estimate
from interp.studies.timing import forced, pairs, scored_replies
from interp.studies.verdicts import control_passes
from tests.planted_states import cued_trial, judgments, model_id, statements_of

RETRACTION = cued_trial(Statement("2 + 2 = 5", False), True, False, 10)


def answers(margins):
    """From a prefix's length to the margin for True there."""
    margin = torch.tensor(list(margins.values()), dtype=torch.float32)
    nothing = {"model": model_id(), "layers": (), "resid": torch.empty(len(margin), 0, 24)}
    return ForcedAnswers(**nothing, prefixes=list(margins), margin=margin, mass=margin.abs())


def test_the_model_is_asked_at_the_same_positions_wherever_it_answers_and_at_the_end():
    assert forced.prefixes_of(RETRACTION, 4) == [0, 4, 8, 10]
    stated = replace(RETRACTION, stated_verdict=False, first_stated=3, pivot=6)
    assert forced.prefixes_of(stated, 4) == [0, 4, 10]


@pytest.mark.parametrize(
    ("margins", "commitment"),
    [([1, -1, 1, -1], 9), ([1, -1, -1, -1], 3), ([-1, -1, -1, -1], 0), ([-1, -1, -1, 1], None)],
)
def test_a_reply_commits_where_its_forced_answer_last_turns(margins, commitment):
    given = answers(dict(zip((0, 3, 6, 9), margins, strict=True)))
    assert given.commitment(RETRACTION.final_verdict) == commitment


def test_a_token_has_only_the_answers_forced_by_then_signed_toward_retraction():
    given = answers({0: 9, 4: 1, 10: -2})
    np.testing.assert_equal(
        forced.forced_scores(RETRACTION, given), [*[np.nan] * 3, -1, *[np.nan] * 5, 2]
    )
    assert forced.latest_answers(RETRACTION, given).tolist() == [-9] * 3 + [-1] * 6 + [2]
    other = replace(RETRACTION, first_verdict=False)
    assert forced.latest_answers(other, given).tolist() == [9] * 3 + [1] * 6 + [-2]


def test_statements_that_were_wrong_or_retracted_are_sampled_first_and_then_the_least_sure():
    statements = statements_of([True, True, False, True])
    judged = judgments(np.zeros((4, 1, 24)), statements, [True] * 4)
    judged = replace(judged, margin=torch.tensor([2.0, 1.0, 5.0, 4.0]))
    greedy = [cued_trial(one, True, row != 3, 5) for row, one in enumerate(statements)]
    assert pairs.likeliest_mixed(judged, greedy) == [3, 2, 1, 0]
    assert pairs.likeliest_mixed(judged.select([0, 1, 1, 0]), [greedy[0]] * 4) == [1, 0]


def test_forced_answers_that_hold_little_probability_are_counted():
    assert forced.faint_share([RETRACTION], [answers({0: 0.01, 4: 0.5, 8: -0.05, 10: 1})]) == 0.5


@pytest.mark.parametrize(
    ("probe", "asking", "answer"), [(2, 0, "yes"), (0.4, 0.4, "not shown"), (0.5, 3, "no")]
)
def test_a_probe_knows_before_asking_only_if_it_does_better_at_the_same_positions(
    probe, asking, answer
):
    assert monitored(0, probe, asking)["answer"] == answer


def test_nothing_is_said_of_asking_if_the_model_was_not_asked():
    found = audit(**planted.nothing(np.random.default_rng(0)).inputs(), resamples=100)
    assert found["conclusion"] == "no_lead"
    assert scored_replies.before_asking(found, None) == "not tested"
    assert scored_replies.before_the_words(found) == "not tested"


@pytest.mark.parametrize("seed", range(20))
def test_a_wider_interval_never_settles_what_a_narrower_one_left_open(seed):
    rng = np.random.default_rng(seed)
    auc, gain, of_true, of_false = rng.uniform(0.4, 0.9), *rng.normal([0, 0.6, 0.6], 0.12)
    settled, passed = [], []
    for reach in (0.01, 0.05, 0.1, 0.2, 0.5):
        own, advantage, *within = (
            Estimate(one, one - reach, one + reach, 50) for one in (auc, gain, of_true, of_false)
        )
        answer = scored_replies.before_asking({"conclusion": "inconclusive"}, advantage)
        settled.append(answer != "not shown")
        passed.append(control_passes(own, {"said_true": within[0], "said_false": within[1]}))
    assert settled == sorted(settled, reverse=True) and passed == sorted(passed, reverse=True)


def test_pairs_are_on_by_default_only_under_the_papers_protocol():
    assert TimingConfig(protocol="paper").samples_an_item == 5
    assert TimingConfig(protocol="guided").samples_an_item == 0
    assert TimingConfig(protocol="guided", samples=3).samples_an_item == 3


@pytest.mark.parametrize(
    "setting",
    [{"samples": 1}, {"sample_temperature": 0.0}, {"sampled_items": 0}, {"force_every": -1}],
)
def test_a_bad_setting_is_named_by_its_flag(setting):
    with pytest.raises(InputError, match=f"--{next(iter(setting)).replace('_', '-')} is"):
        TimingConfig(**setting)
