from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from benchmarks import planted_steering
from benchmarks.planted_steering import AXES, PlantedSite
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.data.builtin import dialogue_statements
from interp.data.statement import Statement
from interp.errors import InputError
from interp.probes.linear import NotFittable
from interp.records import Judgments
from interp.stats.estimate import Estimate
from interp.studies.steering import SteeringConfig, SteeringGrid
from interp.studies.steering.directions import (
    RANDOM_NAMES,
    Condition,
    Conditions,
    Directions,
    balanced_mean_difference,
    random_directions,
)
from interp.studies.steering.plan import Sets, announce_cost, balanced_subset
from interp.studies.steering.report import _control_plot
from interp.studies.steering.rule import choose, conclude, control_moves, is_damaged, moves
from interp.studies.steering.site import Response, paired_change
from interp.studies.steering.study import _layers_to_steer
from interp.studies.steering.sweep import steer_site

SOUND = {"damaged": False, "negligible": 0.05, "control_moved": True, "reads": True}


def change(before, after, groups=None, strata=None, resamples=2000):
    n = len(before)
    groups = np.arange(n) if groups is None else np.asarray(groups)
    strata = np.zeros(n) if strata is None else np.asarray(strata)
    return paired_change(
        np.array(before, float), np.array(after, float), groups, strata, resamples, 0
    )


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
        return conclude(effect, [], {}, parsed_unsteered=n, **SOUND)[0]

    assert [verdict(n) for n in (19, 20, 40, 100)] == [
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


def test_first_verdicts_count_equally_and_unparsed_trials_not_at_all():
    # A push towards False: thirty trials that said True retract, and ten that said False stop.
    before, after = [0] * 30 + [1] * 10 + [0, np.nan], [1] * 30 + [0] * 10 + [np.nan, 1]
    effect = change(before, after, strata=[1] * 30 + [0] * 12)
    assert (effect.value, effect.n) == (0, 40)
    assert change([0, np.nan], [np.nan, 1]).value is None


def near(value, half_width=0.1):
    return Estimate(value, value - half_width, value + half_width, 40)


@pytest.mark.parametrize(
    "effect, randoms, gaps, damaged, expected",
    [
        (near(0.4), [0.1, -0.3], [0.3, 0.5], False, "specific"),
        (near(-0.4), [0.1, -0.3], [-0.3, -0.5], False, "specific"),
        (near(0.4), [0.1, 0.4], [0.3, 0.5], False, "not_specific"),
        (near(0.4), [0.1, -0.5], [0.3, 0.5], False, "not_specific"),
        (near(0.4), [0.1], [0.8, 0.0], False, "not_specific"),
        (near(0.4), [0.1], [-0.3, 0.5], False, "not_specific"),
        (near(0.0, 0.04), [0.0], [0.0, 0.0], False, "no_effect"),
        (near(0.05), [0.0], [0.3, 0.3], False, "inconclusive"),
        (near(0.4), [0.1], [0.3, 0.5], True, "inconclusive"),
        (replace(near(0.4), n=19), [0.1], [0.3, 0.5], False, "not_testable"),
    ],
)
def test_the_conclusion_rule(effect, randoms, gaps, damaged, expected):
    controls = [near(value) for value in randoms], {"truth": [near(value) for value in gaps]}
    settings = SOUND | {"damaged": damaged}
    assert conclude(effect, *controls, parsed_unsteered=40, **settings)[0] == expected


@pytest.mark.parametrize("doubt, words", [("control_moved", "too weak"), ("reads", "wrongness")])
def test_no_effect_needs_a_positive_control_and_a_probe_that_reads(doubt, words):
    settings = SOUND | {doubt: False, "parsed_unsteered": 40}
    conclusion, reason = conclude(near(0.0, 0.01), [], {}, **settings)
    assert conclusion == "inconclusive" and words in reason
    assert conclude(near(0.4), [], {}, **settings)[0] == "specific"


def test_a_sure_but_negligible_change_is_no_effect():
    assert [moves(near(value, 0.01), 0.05) for value in (0.0, 0.02, -0.06)] == [False, False, True]
    assert conclude(near(0.02, 0.01), [], {}, parsed_unsteered=40, **SOUND)[0] == "no_effect"


def test_a_positive_control_must_clear_the_limit_and_not_only_zero():
    assert [control_moves(near(value), 0.05) for value in (0.0, 0.12, -0.2)] == [False, False, True]


@pytest.mark.parametrize(
    "values, expected",
    [((1.0, 1.05, 1.1), 0), ((0.3, 0.5, 1.0), 2), ((-0.5, -1.0, -1.1), 1)],
    ids=["saturated", "proportional within noise", "saturating"],
)
def test_the_largest_effect_per_unit_of_strength_is_chosen(values, expected):
    assert choose([2.0, 4.0, 8.0], [near(value) for value in values]) == expected


def test_layers_are_those_that_read_unless_they_were_named():
    aucs = {4: near(0.55), 8: near(0.7), 12: near(0.9), 16: Estimate.undefined("too few")}
    assert _layers_to_steer(aucs, named=False) == [12, 8]
    assert _layers_to_steer(aucs, named=True) == [12, 8, 4, 16]
    assert _layers_to_steer({2: near(0.5), 4: near(0.55), 16: aucs[16]}, named=False) == [4]


class Fragile(PlantedSite):
    """Without noise. No reply parses under a push beyond `breaks`."""

    def __init__(self, wrongness, answer, breaks):
        super().__init__(300, 0, wrongness, answer, reworded=0)
        self.breaks, self.replies = breaks, 0

    def respond(self, rows, edits):
        self.replies += len(rows)
        broken = {edit for edit in set(edits) if edit and edit.shift.norm() > self.breaks}
        responses = zip(edits, super().respond(rows, edits), strict=True)
        return [Response(None) if edit in broken else response for edit, response in responses]


def steer(wrongness=0.0, answer=0.0, breaks=np.inf, **grid):
    site = Fragile(wrongness, answer, breaks)
    fields = {"probe": AXES[0]}, {"answer words": AXES[1]}, {}, ("answer words",)
    layers = [Directions(layer, *fields) for layer in (18, 16)]
    sets = Sets([], list(range(20)), list(range(20, 140)))
    grid = SteeringGrid(band=0, trials=None, resamples=50, **grid)
    return steer_site(site, layers, sets, grid, lambda edit: 0.0).results, site


@pytest.mark.parametrize(
    "settings, layer, strength, conclusion",
    [
        ({"answer": 1.0}, 18, 8, "no_effect"),
        ({"answer": 0.005}, 18, 32, "no_effect"),
        ({"answer": 0.005, "strengths": (2, 4, 8)}, 18, 8, "inconclusive"),
        ({"answer": 0.005, "breaks": 20}, 18, 16, "inconclusive"),
        ({"wrongness": 0.005}, 16, 32, "specific"),
        ({"wrongness": 1.0, "breaks": 5}, 16, 4, "specific"),
        ({"wrongness": 1.0, "breaks": 1}, 18, 2, "inconclusive"),
        ({}, 18, 128, "inconclusive"),
    ],
)
def test_the_dose_rises_until_something_moves_or_breaks(settings, layer, strength, conclusion):
    found, _ = steer(**settings)
    assert (found["layer"], found["strength"], found["conclusion"]) == (layer, strength, conclusion)
    randoms = {entry["direction"] for entry in found["conditions"] if entry["role"] == "random"}
    assert len(randoms) == 20 * (conclusion == "specific")


def test_a_null_result_tries_one_positive_control_and_no_random_direction():
    found, site = steer(answer=1.0)
    assert site.replies == 20 * (1 + 2 * 6 + 2) + 120 * (1 + 6 + 2 + 2)
    assert found["positive_controls"]["answer words"]["effect"].value == pytest.approx(16)
    assert "answer words moved it" in found["summary"]


@pytest.mark.parametrize("wrongness, rows", [(0.0, []), (1.0, ["20 random"])])
def test_the_figure_of_controls_has_a_row_for_random_directions_only_if_they_ran(wrongness, rows):
    found, _ = steer(wrongness, answer=0.005)
    (axes,) = _control_plot([found]).figure.axes
    assert [text.get_text() for text in axes.get_yticklabels()][3:] == rows


def test_a_few_more_unparsed_replies_are_damage():
    assert [is_damaged(parsed, 40) for parsed in (37, 38)] == [True, False]


def test_a_tie_between_pushes_of_one_size_goes_to_the_first():
    assert choose([4.0, 4.0, 4.0], [near(0.3), near(-0.3), near(0.3)]) == 0


@pytest.mark.parametrize("scenario", planted_steering.DRAWS)
def test_each_planted_scenario_can_be_scored(scenario):
    found = planted_steering.DRAWS[scenario](0)
    assert all(rate.of(found) in (0, 1) for rate in planted_steering.RATES[scenario])


def test_the_three_sets_share_no_group_and_honour_a_marked_test_set():
    statements = dialogue_statements(42)
    sets = Sets.divide(statements, 0.2, 0.3, 42)
    groups = [{statements[row].group for row in rows} for rows in vars(sets).values()]
    assert sum(map(len, groups)) == len({statement.group for statement in statements})
    shares = [size / len(statements) for size in sets.sizes().values()]
    assert shares == pytest.approx([0.5, 0.2, 0.3], abs=0.02)

    marked = [Statement(str(i), i % 2 == 0, split="train" if i < 30 else "test") for i in range(40)]
    sets = Sets.divide(marked, 0.2, 0.3, 42)
    assert sets.test == list(range(30, 40)) and sets.selection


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


@pytest.mark.parametrize("grid", [SteeringGrid(), SteeringGrid.full(), SteeringGrid(band=0)])
def test_every_push_has_one_norm_and_the_other_edits_do_what_they_say(grid, tiny, capsys):
    torch.manual_seed(0)
    concept = (torch.arange(60) % 2).float()
    states = 5 + torch.randn(60, 80) @ torch.randn(80, 80) + concept[:, None]
    axes = torch.eye(80)
    directions = Directions(1, {"probe": axes[0], "other": axes[1]}, {"truth": axes[2]}, {})
    conditions = Conditions(directions, states, concept, grid)
    edits = conditions.around(16.0)  # beyond the grid, which costs the most
    for name in RANDOM_NAMES:
        edits |= conditions.pushes(name, [16.0])

    sizes = {"prompt_tokens": 1, "reply_tokens": [1], "layers": 1, "studied": 2, "controls": 1}
    announce_cost(tiny.prompter, Sets([], [], [0]), grid, positive=0, fit=0, **sizes)
    unsteered, examples = 1, 3
    assert f"for {len(edits) + unsteered + examples} replies" in capsys.readouterr().err
    assert sum(c.role == "random" and c.strength == 16 for c in edits) == 20
    for condition, edit in edits.items():
        if condition.intervention == "add":
            norm = abs(condition.strength) * states[:, 0].numpy().std()
            assert float(edit.shift.norm()) == pytest.approx(norm, rel=1e-5)
    levelled = edits[Condition("studied", "probe", "set")](states)
    torch.testing.assert_close(levelled[:, 0], states[:, 0].mean().expand(60))
    erased = edits[Condition("studied", "LEACE", "erase")](states)
    torch.testing.assert_close(erased[::2].mean(0), erased[1::2].mean(0), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"steer_strengths": ()},
        {"steer_strengths": (-2, 2)},
        {"steer_strengths": (float("nan"),)},
        {"steer_band": 21},
        {"steer_trials": 0},
        {"steer_layers": (3,), "layers": (1, 2)},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError):
        SteeringConfig(**settings)


def test_only_strengths_that_were_not_given_are_doubled():
    for full in (False, True):
        assert SteeringConfig(full_grid=full).grid().doublings == [16, 32, 64, 128]
    assert SteeringConfig(steer_strengths=(2, 4, 8)).grid().doublings == []


def test_a_setting_overrides_the_full_grid():
    grid = SteeringConfig(full_grid=True, steer_band=0).grid()
    assert (grid.sizes, grid.band, grid.trials) == ([1, 2, 4, 8], 0, None)
