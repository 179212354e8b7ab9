"""The readings against planted signals."""

from dataclasses import replace

import numpy as np
import pytest
from interp.studies.positions.comparison import audit_rows, flagged, matrix, shift
from interp.studies.positions.readings import Fold, HeldOutScores
from interp.studies.positions.study import against_first_verdict
from interp.studies.positions.table import TrialTable
from sklearn.metrics import roc_auc_score

from interp.auditing.settings import AuditSettings
from interp.data.statement import Statement
from interp.probes.linear import fit_linear
from interp.probes.probe import Probe
from interp.studies.positions import WRONGNESS_READINGS, Curves, compare, disagreement
from tests.planted_states import cued_trial, model_id

WIDTH = 12


def make_table(lengths, wrong, retracted, formats=None):
    trials = [
        cued_trial(
            Statement(
                f"s{i}", not wrong[i], "one" if formats is None else str(formats[i]), f"g{i // 2}"
            ),
            True,
            not retracted[i],
            int(length),
        )
        for i, length in enumerate(lengths)
    ]
    return TrialTable.of_trials(trials, np.arange(len(trials)) // 2 % 5)


def noise(seed=0, n=300, lengths=10):
    """A table, judgment states with wrongness along axis 0, and reply states with nothing."""
    rng = np.random.default_rng(seed)
    table = make_table(np.broadcast_to(lengths, n), rng.random(n) < 0.4, rng.random(n) < 0.35)
    judgment = rng.normal(size=(n, WIDTH))
    judgment[:, 0] += 3 * table.wrong
    return table, judgment, rng.normal(size=(len(table.trial_of_row), WIDTH))


def cross_fit(table, judgment, states, frozen=True, nulls=20):
    held_out = HeldOutScores(table, nulls, seed=0)
    for number in range(5):
        fold = Fold(table=table, number=number, judgment=judgment, states=states)
        held_out.add(fold, frozen_probe(fold) if frozen else None)
    return held_out


def frozen_probe(fold):
    states, wrong = fold.judgment[fold.training], fold.table.wrong[fold.training]
    about = {"model": model_id(WIDTH), "layer": 1, "target": "wrong", "method": "logistic"}
    return Probe.from_linear(fit_linear(states, wrong), states, threshold=0.5, **about)


def values(estimates):
    return np.array([estimate.value for estimate in estimates], dtype=float)


@pytest.fixture(scope="module")
def rotating():
    """Wrongness turns a quarter circle by position 4, and a half by position 8."""
    table, judgment, states = noise()
    angle, signal = table.positions * np.pi / 8, 3 * (table.wrong[table.trial_of_row] - 0.4)
    states[:, :2] += signal[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    return cross_fit(table, judgment, states), Curves(table, 50, 0)


@pytest.fixture(scope="module")
def drifting():
    """Wrongness keeps its direction, and every state drifts along it."""
    table, judgment, states = noise()
    states[:, 0] += 3 * table.wrong[table.trial_of_row] + 5 + table.positions
    return cross_fit(table, judgment, states), Curves(table, 50, 0)


def test_a_rotating_direction_defeats_the_frozen_probe_and_not_the_retrained(rotating):
    held_out, curves = rotating
    assert curves.table.grid == [0, 1, 2, 3, 4, 6, 8]
    auc = {
        name: values(curves.wrongness_auc(held_out.readings[name])) for name in WRONGNESS_READINGS
    }
    assert auc["frozen"][0] > 0.9
    assert abs(auc["frozen"][4] - 0.5) < 0.1
    assert auc["frozen"][-1] < 0.1
    assert auc["retrained"].min() > 0.9
    assert auc["mapped"].min() > 0.9


def test_the_matrix_has_training_in_rows_and_testing_in_columns(rotating):
    found = matrix(rotating[1], rotating[0])
    grid = np.array([values(row) for row in found["auc"]])
    assert found["trained_at"] == ["judgment", 0, 1, 2, 3, 4, 6, 8]
    assert np.diag(grid[1:]).min() > 0.9
    assert grid[0, 0] > 0.9
    assert max(grid[0, -1], grid[1, -1], grid[-1, 0]) < 0.1


def test_a_monotone_rescaling_cannot_change_the_auc_at_a_position(rotating, drifting):
    for held_out, curves in (rotating, drifting):
        frozen = curves.wrongness_auc(held_out.readings["frozen"])
        for name in ("standardised", "platt"):
            assert not np.allclose(held_out.readings[name], held_out.readings["frozen"])
            assert curves.wrongness_auc(held_out.readings[name]) == frozen


def test_a_rescaling_mends_the_threshold(drifting):
    held_out, curves = drifting
    wrong = curves.table.wrong
    shares = {"right": flagged(curves, held_out, ~wrong), "wrong": flagged(curves, held_out, wrong)}
    assert values(shares["right"]["frozen"]).min() > 0.99
    for name in ("standardised", "platt"):
        assert values(shares["right"][name]).max() < 0.15
        assert values(shares["wrong"][name]).min() > 0.8


def test_standardising_keeps_the_held_out_spread_of_a_probe_that_overfits():
    table, _, _ = noise(n=140, lengths=3)
    rng = np.random.default_rng(0)
    judgment, states = rng.normal(size=(140, 400)), 3 + rng.normal(size=(420, 400))
    held_out = cross_fit(table, judgment, states)
    assert held_out.readings["standardised"].std() == pytest.approx(
        held_out.at_judgment.std(), rel=0.25
    )


def test_the_shift_is_in_standard_deviations_of_the_judgment(drifting):
    held_out, curves = drifting
    found = shift(curves, held_out)
    drift, axis_variance = 5 + np.array(curves.table.grid), 1 + 9 * 0.4 * 0.6
    assert values(found["score"]) == pytest.approx(drift / axis_variance**0.5, rel=0.15)
    distance = np.sqrt(1 + drift**2 / (WIDTH - 1 + axis_variance))
    assert values(found["distance"]) == pytest.approx(distance, rel=0.1)


def test_no_reading_depends_on_the_labels_or_other_states_of_its_own_fold():
    table, judgment, states = noise(n=100, lengths=6)
    before = cross_fit(table, judgment, states)
    own = table.folds == 3
    changed = make_table(table.lengths, table.wrong ^ own, table.events ^ own)
    watched = table.trial_of_row == np.flatnonzero(own)[0]
    moved = states + 5 * (own[table.trial_of_row] & ~watched)[:, None]
    after = cross_fit(changed, judgment + 5 * own[:, None], moved)
    for name in (*WRONGNESS_READINGS, "retraction"):
        assert np.isfinite(before.readings[name][watched]).all()
        assert after.readings[name][watched] == pytest.approx(before.readings[name][watched])
        assert not np.allclose(after.readings[name][-6:], before.readings[name][-6:])


def test_the_answer_never_trains_a_reading():
    table, judgment, states = noise(n=100, lengths=6)
    before = cross_fit(table, judgment, states)
    after = cross_fit(table, judgment, states + 9 * (table.offsets >= -1)[:, None])
    for name, scores in before.readings.items():
        np.testing.assert_allclose(
            after.readings[name][table.before_answer], scores[table.before_answer]
        )


def test_the_auc_is_scikit_learns_within_a_cell_and_ignores_the_format():
    rng = np.random.default_rng(0)
    formats = rng.random(400) < 0.5
    wrong = rng.random(400) < np.where(formats, 0.8, 0.2)
    table = make_table([3] * 400, wrong, wrong, formats)
    assert roc_auc_score(wrong, formats) > 0.75
    assert Curves(table, 50, 0).auc(wrong, formats.astype(float)).value == 0.5
    one_cell = replace(make_table([3] * 400, wrong, wrong), folds=np.zeros(400, dtype=int))
    scores = (rng.normal(size=400) + wrong).round(1)
    found = Curves(one_cell, 200, 0).auc(wrong, scores)
    assert found.value == pytest.approx(roc_auc_score(wrong, scores))
    assert found.low < found.value < found.high


def test_too_few_trials_leave_a_gap_with_their_count():
    table, judgment, states = noise(n=120, lengths=np.repeat([0, 5, 14], [10, 104, 6]))
    held_out, curves = cross_fit(table, judgment, states), Curves(table, 50, 0)
    for curve in (curves.wrongness_auc, curves.means):
        found = curve(held_out.readings["retrained"])
        assert [(auc.value is None, auc.n) for auc in found] == [(False, 110)] * 4 + [(True, 6)] * 4


def test_a_planted_lead_is_found_by_the_probe_for_retraction_alone():
    table, judgment, states = noise(n=400, lengths=np.random.default_rng(1).integers(10, 16, 400))
    states[:, 5] += 2 * (table.events[table.trial_of_row] & (table.offsets >= -6))
    unsure = table.events + np.random.default_rng(2).normal(size=400)
    held_out = cross_fit(table, judgment, states)
    found = compare(held_out, {}, {"first_margin": unsure}, AuditSettings(resamples=200))
    audits = {name: entry["audit"] for name, entry in found["scores"].items()}
    assert found["leading"] == ["retraction"]
    assert (audits["retraction"]["lead_tokens"], audits["retraction"]["direction"]) == (6, "rises")
    assert audits["first_margin"]["conclusion"] == "standing_difference"
    assert audits["frozen"]["conclusion"] == "probe_blind"
    assert {audit["alpha"] for audit in audits.values()} == {0.05 / 7}
    assert "trained for retraction (rises, 6 tokens early)" in found["summary"]


def with_lopsided_verdicts(table):
    """The same wrong trials and retractions, with a quarter of first verdicts False."""
    trials = [
        replace(
            trial,
            statement=replace(trial.statement, label=not trial.statement.label),
            first_verdict=False,
            answer_margin=-trial.answer_margin,
        )
        if row % 4 == 0
        else trial
        for row, trial in enumerate(table.trials)
    ]
    return TrialTable.of_trials(trials, table.folds)


@pytest.mark.parametrize("reads", ["wrongness", "falsehood"])
def test_a_probe_reads_wrongness_only_if_it_does_within_both_verdicts(reads):
    table, judgment, states = noise(lengths=5)
    table = with_lopsided_verdicts(table)
    signal = table.wrong if reads == "wrongness" else table.wrong == table.said_true
    states[:, 0] += 2 * signal[table.trial_of_row]
    found = compare(
        cross_fit(table, judgment, states, nulls=1), {}, {}, AuditSettings(resamples=100)
    )
    frozen = found["scores"]["frozen"]
    assert frozen["wrongness_auc"].low > 0.75
    assert ("still reads wrongness" in found["summary"]) == (reads == "wrongness")
    for name in ("frozen", "retrained"):
        assert (f"The {name} one is not clearly" in found["summary"]) == (reads == "falsehood")
    assert ("may read only whether" in found["summary"]) == (reads == "falsehood")
    assert frozen["audit"]["positive_control_passed"] == (reads == "wrongness")


def test_the_summary_keeps_the_caveats_of_a_difference_at_the_first_token():
    table, judgment, states = noise(lengths=12)
    retracted = table.events[table.trial_of_row]
    standing = states[:, 1] + retracted
    signals = {
        "entropy": standing + 3 * (retracted & (table.offsets >= -6)),
        "output_margin": standing,
    }
    held_out = cross_fit(table, judgment, states, frozen=False, nulls=1)
    found = compare(held_out, signals, {"first_margin": 1.0 * table.events}, AuditSettings())
    assert "6 tokens early, on top of a standing difference" in found["summary"]
    standing = found["scores"]["output_margin"]["audit"]
    assert "A lead as long as the replies would look the same" in standing["summary"]


def test_the_summary_names_a_brief_lead_and_says_that_the_model_was_not_asked():
    table, judgment, states = noise(lengths=12)
    spike = table.events[table.trial_of_row] & (table.offsets == -4)
    signals = {"entropy": states[:, 1] + 3 * spike, "output_margin": states[:, 2]}
    found = compare(cross_fit(table, judgment, states, frozen=False), signals, {}, AuditSettings())
    assert found["leading"] == ["entropy"]
    assert "next-token entropy (rises, 4 tokens early)" in found["summary"]
    assert "not checked against asking the model" in found["summary"]


def test_null_directions_do_not_depend_on_the_features_units():
    table, judgment, states = noise(n=40, lengths=3)
    units = np.r_[1000.0, np.ones(WIDTH - 1)]
    plain = cross_fit(table, judgment, states, frozen=False)
    scaled = cross_fit(table, judgment * units, states * units, frozen=False)
    assert scaled.nulls == pytest.approx(plain.nulls, abs=1e-4)
    assert cross_fit(table, 0 * judgment, states, frozen=False).nulls.all()


def test_neither_folds_nor_length_give_the_probe_for_retraction_a_lead():
    """Retractions run longer, states show their position, and each trial has its own level."""
    separations, aucs = 0, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        retracted = rng.random(140) < 0.35
        table = make_table(rng.integers(6, 14, 140) + 4 * retracted, retracted, retracted)
        judgment = rng.normal(size=(140, WIDTH))
        states = judgment[table.trial_of_row] + rng.normal(size=(len(table.trial_of_row), WIDTH))
        states[:, :3] += table.positions[:, None]
        held_out = cross_fit(table, judgment, states, frozen=False, nulls=1)
        found = audit_rows(table, held_out.readings["retraction"], held_out.nulls, AuditSettings())
        separations += bool(found["separations"])
        aucs.append(values(found["auc"][-6:-2]).mean())
    assert separations <= 2
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("n, length", [(0, 0), (4, 5), (40, 0)])
def test_a_degenerate_run_says_what_could_not_be_tested(n, length):
    table, judgment, states = noise(n=n, lengths=length)
    held_out = cross_fit(table, judgment, states, frozen=False)
    found = compare(held_out, {"entropy": states[:, 0]}, {}, AuditSettings())
    assert {entry["audit"]["conclusion"] for entry in found["scores"].values()} == {"not_testable"}
    assert "No score can be tested" in found["summary"]


def test_signals_rise_with_doubt():
    assert disagreement([True, True, True]) == 0
    assert disagreement([True, True, False]) == pytest.approx(2 / 3)
    assert disagreement([True, None, False]) == 1
    signed = against_first_verdict(np.array([2.0, 2.0]), np.array([True, False]))
    assert signed.tolist() == [-2, 2]
