"""Same-item pairs and forced answers. tests/test_organisms.py runs them on a trained network."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from interp.auditing.api import audit
from interp.data.statement import Statement
from interp.errors import InputError
from interp.records import ForcedAnswers
from interp.studies.timing import TimingConfig, forced, pairs, race
from interp.studies.timing.results import FORCED
from tests.planted_states import cued_trial, judgments, model_id, statements_of

RETRACTION = cued_trial(Statement("2 + 2 = 5", False), True, False, 10)


def answers(margins):
    """From a prefix's length to the margin for True there."""
    margin = torch.tensor(list(margins.values()), dtype=torch.float32)
    nothing = {"model": model_id(), "layers": (), "resid": torch.empty(len(margin), 0, 24)}
    return ForcedAnswers(**nothing, prefixes=list(margins), margin=margin, mass=margin.abs())


def test_the_model_is_asked_before_the_reply_at_the_last_tested_token_and_at_the_end():
    assert forced.prefixes_of(RETRACTION, 4) == [0, 1, 5, 9, 10]
    stated = replace(RETRACTION, stated_verdict=False, first_stated=4, pivot=8)
    assert forced.prefixes_of(stated, 4) == [0, 3, 5, 7, 10]


@pytest.mark.parametrize(
    ("margins", "commitment"),
    [([1, -1, 1, -1], 9), ([1, -1, -1, -1], 3), ([-1, -1, -1, -1], 0), ([-1, -1, -1, 1], None)],
)
def test_a_reply_commits_where_its_forced_answer_last_turns(margins, commitment):
    given = answers(dict(zip((0, 3, 6, 9), margins, strict=True)))
    assert given.commitment(RETRACTION.final_verdict) == commitment


def test_as_a_baseline_each_token_has_the_next_forced_answer_signed_toward_retraction():
    given = answers({0: 9, 4: 1, 10: -2})
    assert forced.baseline(RETRACTION, given).tolist() == [-1] * 4 + [2] * 6
    other = replace(RETRACTION, first_verdict=False)
    assert forced.baseline(other, given).tolist() == [1] * 4 + [-2] * 6


@pytest.mark.parametrize(
    ("items", "stop_early", "counts"),
    [
        (120, True, [30, 60, 90, 120]),
        (40, True, [20, 30, 40]),
        (20, True, [20]),
        (120, False, [120]),
    ],
)
def test_the_looks_together_spend_the_studys_level(items, stop_early, counts):
    looks = pairs.looks(items, stop_early)
    assert [count for count, _ in looks] == counts
    assert sum(alpha for _, alpha in looks) == pytest.approx(0.05)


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
    ("probe", "asking", "was_asked", "answer"),
    [
        ((10, 2), (3, 2), True, "yes"),
        ((10, 2), (3, 2), False, "not tested"),
        ((6, 3), (25, 1), True, "not shown"),
        ((10, 1), (10, 4), True, "no"),
        ((10, 0), (30, 4), True, "no"),
    ],
)
def test_a_probe_knows_before_asking_only_if_it_is_both_better_and_first(
    probe, asking, was_asked, answer
):
    """Each score rises so many tokens early, by so much."""
    rng, retracts = np.random.default_rng(0), np.arange(80) < 40
    scores, asked = (
        rng.normal(size=(80, 40)) + size * np.outer(retracts, np.arange(40) >= 40 - early)
        for early, size in (probe, asking)
    )
    nulls = rng.normal(size=(80, 40, 20))
    found = audit(
        scores, [40] * 80, retracts, baselines={FORCED: asked}, nulls=nulls, resamples=200
    )
    assert race.answers(found, was_asked)["before_asking"] == answer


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
