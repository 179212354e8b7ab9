from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from benchmarks import planted_steering
from benchmarks.planted_steering import CAUSAL_LAYER, RETRACTS_MORE, Case, PlantedSite, directions
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.config.studies import SteeringConfig, SteeringGrid
from interp.data.statement import Statement
from interp.errors import InputError
from interp.probes.linear import NotFittable
from interp.records import Judgments
from interp.sections.steering import report, takeaway
from interp.stats.estimate import Estimate, above
from interp.studies.steering import _layers_to_steer
from interp.studies.steering.directions import (
    Directions,
    Push,
    balanced_mean_difference,
    random_directions,
)
from interp.studies.steering.plan import announce_shortfall, balanced_subset
from interp.studies.steering.rule import Evidence, choose, conclude, is_damaged
from interp.studies.steering.site import Sample, Site
from interp.studies.steering.sweep import steer_site


class Given(Site):
    """Rows whose unsteered outcomes are given."""

    def __init__(self, outcomes, groups, strata):
        self.outcomes, self.groups, self.strata = outcomes, groups, strata

    def respond(self, rows, edits):
        return self.outcomes[rows]

    def states(self, rows, layers):
        raise NotImplementedError


def sample_of(unsteered, groups=None, strata=None, resamples=2000):
    n = len(unsteered)
    groups = np.arange(n) if groups is None else np.asarray(groups)
    strata = np.zeros(n) if strata is None else np.asarray(strata)
    site = Given(np.array(unsteered, float), groups, strata)
    return Sample(site, list(range(n)), SteeringGrid(resamples=resamples, seed=0))


def change(before, after, *arguments, **settings):
    return sample_of(before, *arguments, **settings).effect(np.array([after, before], float))


def near(value, half_width=0.05):
    return Estimate(value, value - half_width, value + half_width, 40)


def evidence(effect, **changes):
    """By default nothing stands in the way of a conclusion."""
    sound = {"extremes": [effect], "gaps": {}, "randoms": [], "positive": [near(0.5)]}
    sound |= {"parts": {"right": near(0.0)}, "readable": effect.n, "damaged": False, "reads": True}
    return Evidence(effect=effect, **(sound | changes))


@pytest.mark.parametrize("up, down", [(0, 0), (2, 0), (4, 0), (7, 0), (7, 3), (12, 2), (1, 11)])
def test_the_interval_excludes_zero_where_mcnemars_exact_test_rejects(up, down):
    same = [0] * (40 - up - down)
    effect = change([0] * up + [1] * down + same, [1] * up + [0] * down + same)
    rejects = up + down > 0 and binomtest(up, up + down).pvalue < 0.05
    assert effect.value == pytest.approx((up - down) / 40)
    assert (effect.low > 0 or effect.high < 0) == rejects


def test_no_change_in_a_few_trials_does_not_show_that_there_is_no_effect():
    def verdict(n):
        effect = change([0] * n, [0] * n, strata=np.arange(n) % 2)
        return conclude(evidence(effect))[0]

    assert [verdict(n) for n in (19, 20, 24, 100)] == [
        "not_testable",
        "inconclusive",
        "inconclusive",
        "no_effect",
    ]


@pytest.mark.parametrize("rates", [(0.04, 0.08), (0.1, 0.5)])
def test_the_interval_covers_a_known_effect_in_grouped_trials(rates):
    rng = np.random.default_rng(0)
    groups = np.arange(60) // 2
    strata = (groups < 20).astype(int)
    covered = 0
    for _ in range(300):
        after = rng.random(30)[groups] < np.array(rates)[strata]
        effect = change(np.zeros(60), after, groups, strata, resamples=300)
        covered += effect.low <= np.mean(rates) <= effect.high
    assert covered / 300 >= 0.92


def test_a_numeric_outcomes_interval_follows_its_changes_and_not_its_levels():
    levels = np.random.default_rng(0).normal(0, 5, 36)
    effect, level = change(levels, levels + 1), change(np.zeros(36), np.ones(36))
    assert (effect.value, effect.low, effect.high) == pytest.approx((1, level.low, 1))
    assert effect.low > 0.8
    assert change(levels, levels).high > 1, "with no change, a trial could move by the whole range"


def test_first_verdicts_count_equally():
    # A push towards False: thirty trials that said True retract, and ten that said False stop.
    effect = change([0] * 30 + [1] * 10, [1] * 30 + [0] * 10, strata=[1] * 30 + [0] * 10)
    assert (effect.value, effect.n) == (0, 40)


def test_the_change_is_that_in_the_rate_among_replies_that_can_be_read_and_its_interval_covers():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        pair = 1.0 * (rng.random((2, 300)) < [[0.6], [0.4]])
        pair[rng.random((2, 300)) < [[0.7], [0.5]]] = np.nan
        effect = change(pair[1], pair[0], resamples=300)
        assert effect.value == pytest.approx(np.nanmean(pair[0]) - np.nanmean(pair[1]))
        covered += effect.low <= 0.2 <= effect.high
    assert 0.92 <= covered / 200 < 1


def test_opposite_effects_on_the_two_first_verdicts_are_not_called_no_effect():
    found = planted_steering.draw(Case(towards_true=0.3), 0)
    assert abs(found["effect"].value) < 0.1 and found["conclusion"] == "inconclusive"
    assert "larger in a kind of trial (False, True)" in found["reason"]


def test_a_push_that_only_cuts_off_retractions_is_not_said_to_change_the_answer():
    before = np.arange(200) % 2.0
    pair, sample = np.array([np.where(before, np.nan, 0), before]), sample_of(before)
    effect, extremes = sample.effect(pair), sample.extremes(pair)
    assert [one.value for one in (effect, *extremes)] == [-0.5, -0.5, 0]
    conclusion, reason = conclude(evidence(effect, extremes=extremes))
    assert conclusion == "inconclusive" and "which replies can be read" in reason


@pytest.mark.parametrize(
    "effect, changes, expected",
    [
        (near(0.4), {"randoms": [near(-0.3)], "gaps": {"a": [near(0.3), near(0.5)]}}, "specific"),
        (near(-0.4), {"randoms": [near(0.3)], "gaps": {"a": [near(-0.3)] * 2}}, "specific"),
        (near(0.4), {"positive": [], "reads": False}, "specific"),
        (near(0.4), {"randoms": [near(0.1), near(0.4)]}, "not_specific"),
        (near(0.4), {"randoms": [near(-0.5)]}, "not_specific"),
        (near(0.4), {"gaps": {"a": [near(0.8), near(0.0)]}}, "not_specific"),
        (near(0.4), {"gaps": {"a": [near(-0.3), near(0.5)]}}, "not_specific"),
        (near(0.0), {}, "no_effect"),
        (near(0.03, 0.01), {}, "no_effect"),
        (near(0.0), {"parts": {}}, "no_effect"),
        (near(0.0), {"parts": {"right": near(0.3, 9)}}, "inconclusive"),
        (near(0.0), {"extremes": [near(0.2, 9), near(0.0)]}, "inconclusive"),
        (near(0.0), {"positive": [near(0.12)]}, "inconclusive"),
        (near(0.0), {"reads": False}, "inconclusive"),
        (near(0.0), {"damaged": True}, "inconclusive"),
        (near(0.12), {}, "inconclusive"),
        (near(0.4), {"damaged": True}, "inconclusive"),
        (near(0.4), {"readable": 19}, "not_testable"),
    ],
)
def test_the_conclusion_rule(effect, changes, expected):
    assert conclude(evidence(effect, **changes))[0] == expected


def test_a_conclusion_never_gets_stronger_as_intervals_widen():
    rng = np.random.default_rng(0)

    def wider(value):
        if isinstance(value, dict):
            return {name: wider(one) for name, one in value.items()}
        if isinstance(value, list):
            return list(map(wider, value))
        if not isinstance(value, Estimate) or rng.random() < 0.5:
            return value
        if rng.random() < 0.05:
            return replace(value, low=None, high=None)
        down, up = rng.exponential(0.1, 2)
        return replace(value, low=value.low - down, high=value.high + up)

    def around(centre, count):
        return [near(rng.normal(centre, 0.08), rng.uniform(0, 0.05)) for _ in range(count)]

    seen = set()
    for centre in rng.choice([-0.25, 0, 0.25], 2000):
        effect, *extremes = around(centre, 3)
        found = evidence(
            effect,
            extremes=extremes,
            gaps={"truth": around(centre, 2)},
            randoms=around(0, 3),
            positive=around(0.2, 2),
            parts={"right": around(0, 1)[0]},
        )
        auc = around(0.65, 1)[0]
        widened = Evidence(**wider(vars(found)))
        pairs = ((found, auc), (widened, wider(auc)))
        seen.add(tuple(conclude(replace(one, reads=above(reads)))[0] for one, reads in pairs))
    assert {pair for pair in seen if pair[0] != pair[1]} == {
        ("specific", "not_specific"),
        ("specific", "inconclusive"),
        ("not_specific", "inconclusive"),
        ("no_effect", "inconclusive"),
    }


@pytest.mark.parametrize(
    "values, expected",
    [((0.9, 0.95, 1.0), 0), ((0.3, 0.5, 1.0), 2), ((-0.5, -0.9, -1.0), 1)],
    ids=["saturated", "proportional", "saturating"],
)
def test_the_weakest_push_with_nearly_the_largest_effect_is_chosen(values, expected):
    assert choose([2.0, 4.0, 8.0], [near(value) for value in values]) == expected


def test_layers_are_those_that_read_unless_they_were_named():
    aucs = {4: near(0.53), 8: near(0.7), 12: near(0.9), 16: Estimate.undefined("too few")}
    assert _layers_to_steer(aucs, named=False) == [12, 8]
    assert _layers_to_steer(aucs, named=True) == [12, 8, 4, 16]
    assert _layers_to_steer({2: near(0.5), 4: near(0.53), 16: aucs[16]}, named=False) == [4]


class Thresholds(PlantedSite):
    """Without noise. Each direction decides every reply once a push is strong enough, and no reply
    can be read under a push beyond `breaks`."""

    def __init__(self, wrongness, verdict, breaks):
        super().__init__(Case(size=2), 0)
        self.limits, self.breaks, self.replies = (wrongness, verdict), breaks, 0

    def respond(self, rows, edits):
        self.replies += len(rows)
        return np.array(list(map(self.one, rows, edits)), dtype=float)

    def one(self, row, edit):
        if edit is None:
            return row % 2
        shift = edit.shift.numpy()
        if np.linalg.norm(shift) > self.breaks:
            return np.nan
        if edit.layer == CAUSAL_LAYER and abs(shift[planted_steering.WRONGNESS]) > self.limits[0]:
            return shift[planted_steering.WRONGNESS] > 0
        if abs(shift[planted_steering.VERDICT]) > self.limits[1]:
            return shift[planted_steering.VERDICT] * self.control_signs[row] > 0
        return row % 2


def steer(wrongness=np.inf, verdict=np.inf, breaks=np.inf, **grid):
    site = Thresholds(wrongness, verdict, breaks)
    grid = SteeringGrid(trials=90, resamples=200, **grid)
    sets = site.sets.capped(site.strata, grid)
    return steer_site(site, [directions(18), directions(16)], sets, grid).site, site


@pytest.mark.parametrize(
    "settings, layer, strength, conclusion",
    [
        ({"verdict": 1}, 18, 8, "no_effect"),
        ({"verdict": 20}, 18, 32, "no_effect"),
        ({"verdict": 20, "strengths": (2, 8)}, 18, 8, "inconclusive"),
        ({"verdict": 20, "breaks": 20}, 18, 16, "inconclusive"),
        ({"wrongness": 20}, 16, 32, "specific"),
        ({"wrongness": 1.5}, 16, 2, "specific"),
        ({"wrongness": 5, "verdict": 1}, 16, 8, "specific"),
        ({"wrongness": 0.1}, 16, 2, "not_specific"),
        ({"wrongness": 1.5, "breaks": 1}, 18, 2, "inconclusive"),
        ({}, 18, 128, "inconclusive"),
    ],
)
def test_the_dose_rises_until_something_moves_or_breaks(settings, layer, strength, conclusion):
    found, _ = steer(**settings)
    assert (found["layer"], found["strength"], found["conclusion"]) == (layer, strength, conclusion)
    assert (len(found["randoms"]) == 20) == (conclusion == "specific")


def test_a_null_result_takes_nine_replies_to_a_wrong_answer_and_three_to_a_right_one():
    found, site = steer(verdict=1)
    assert site.replies == 30 * (1 + 2 * 4 + 2) + 90 * 9 + 30 * 3
    # Pushed towards True, one first verdict retracts and the other holds.
    assert found["positive_controls"]["verdict"]["effect"].value == 1
    assert found["controls"]["verdict"].value == 0


@pytest.mark.parametrize("wrongness, rows", [(np.inf, 0), (1.5, 20)])
def test_the_figure_of_controls_has_rows_for_random_directions_only_if_they_ran(wrongness, rows):
    found, _ = steer(wrongness, verdict=1)
    (axes,) = report({"sites": {"reply": found}, "examples": [], "sets": {}})[0].figure.axes
    assert [text.get_text() for text in axes.get_yticklabels()][4:] == ["a random direction"] * rows


def test_the_headline_sets_the_estimate_against_the_strongest_control():
    found = planted_steering.draw(Case(change=RETRACTS_MORE), 0)
    strongest = max([*found["controls"].values(), *found["randoms"]], key=lambda e: abs(e.value))
    sentence = takeaway({"sites": {"reply": found}}).sentence
    assert f"is {found['effect']:.2f}, against {strongest:.2f} for the strongest" in sentence


def test_losing_over_a_third_of_the_readable_replies_is_damage():
    assert [is_damaged(readable, 60) for readable in (39, 40)] == [True, False]


@pytest.mark.parametrize(
    "size, trials, words",
    [
        (1, 960, "has 58 answers (False: 45; True: 13)"),
        (1, 960, "960, or 480 of each kind. For that many, give about 37 times as many rows."),
        (1, 20, "raise it and give about 37 times"),
        (planted_steering.ENOUGH - 1, 960, "For that many, raise it."),
        (planted_steering.ENOUGH, 960, None),
    ],
)
def test_too_few_trials_are_announced_with_the_mend(size, trials, words, capsys):
    site = PlantedSite(Case(size=size), 0)
    sets = site.sets.capped(site.strata, SteeringGrid(trials=trials))
    names = {"trials": "answers", "data": "rows", "raise_cap": "raise it"}
    warnings = announce_shortfall(site.sets, sets, site.strata, **names)
    assert capsys.readouterr().err.splitlines() == warnings
    assert words in warnings[0] if words else not warnings


def test_a_tie_between_pushes_of_one_size_goes_to_the_first():
    assert choose([4.0, 4.0, 4.0], [near(0.3), near(-0.3), near(0.3)]) == 0


@pytest.mark.parametrize("scenario", planted_steering.DRAWS)
def test_each_planted_scenario_can_be_scored(scenario):
    found = planted_steering.DRAWS[scenario](0)
    assert all(rate.of(found) in (0, 1) for rate in planted_steering.RATES[scenario])


def test_a_cap_keeps_the_rarer_verdict_and_a_larger_cap_only_adds():
    strata = np.arange(100) < 10
    small, large = (balanced_subset(list(range(100)), strata, most, 0) for most in (16, 40))
    assert (strata[small].sum(), strata[large].sum()) == (8, 10)
    assert set(small) < set(large)


def judgments(labels, verdicts, states):
    return Judgments(
        model=ModelId("toy", "0", "float32", "float32", 2, states.shape[1]),
        layers=(1,),
        resid=states[:, None],
        statements=tuple(Statement(str(i), bool(label)) for i, label in enumerate(labels)),
        protocol=Protocol(),
        margin=torch.tensor(verdicts) - 0.5,
        mass=torch.ones(len(labels)),
    )


def test_the_balanced_difference_holds_neither_truth_nor_verdict():
    labels, verdicts = np.repeat([[1, 1], [0, 1], [1, 0], [0, 0]], [50, 30, 2, 5], axis=0).T
    states = torch.tensor(np.c_[labels, verdicts, labels != verdicts]).float()
    judged = judgments(labels, verdicts, states)
    assert balanced_mean_difference(judged, 1).tolist() == [0, 0, 2]
    with pytest.raises(NotFittable, match="no true statement was judged False"):
        balanced_mean_difference(judged.select(range(80)), 1)


def test_random_directions_lie_where_the_states_vary():
    torch.manual_seed(0)
    states = 100 + torch.randn(500, 40) * torch.tensor([3.0] * 20 + [1.0] * 19 + [0.0])
    power = random_directions(states, 500, 0).square().mean(0)
    assert float(power[:20].mean() / power[20:39].mean()) == pytest.approx(9, rel=0.2)
    assert power[39] == 0


def test_every_push_has_the_norm_of_the_tested_one():
    torch.manual_seed(0)
    states, axes = 5 + torch.randn(60, 80) @ torch.randn(80, 80), torch.eye(80)
    push = replace(Push.scaled_by(states, Directions(1, "probe", axes[0], {}, {})), strength=16.0)
    for along in (None, axes[1], *random_directions(states, 2, 0)):
        plus, minus = push.edits(along)
        assert float(plus.shift.norm()) == pytest.approx(16 * states[:, 0].numpy().std(), rel=1e-5)
        assert torch.equal(plus.shift, -minus.shift)


@pytest.mark.parametrize(
    "settings",
    [
        {"steer_strengths": ()},
        {"steer_strengths": (-2, 2)},
        {"steer_strengths": (float("nan"),)},
        {"steer_trials": 0},
        {"steer_layers": (3,), "layers": (1, 2)},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError):
        SteeringConfig(**settings)


def test_only_strengths_that_were_not_given_are_doubled():
    assert SteeringConfig().grid().rounds == [[2, 8], [16], [32], [64], [128]]
    assert SteeringConfig(steer_strengths=(8, 2)).grid().rounds == [[2, 8]]
