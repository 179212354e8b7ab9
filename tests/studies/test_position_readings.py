"""The positions study's scorers against planted signals."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from interp.config.studies import TimingConfig
from interp.data.statement import Statement
from interp.scorers.built_in import EventProbe, Signal
from interp.scorers.evaluate import Evaluation, RandomDirections
from interp.sections.positions import takeaway
from interp.studies.positions import WRONGNESS_READINGS, Curves, _against, compare, disagreement
from tests.planted_states import cued_trial, first_turn, judgments, stored

WIDTH = 12
CONFIG = TimingConfig(resamples=100, null_directions=20, threshold=0.5)


@dataclass
class Planted:
    """Judgment states with wrongness along axis 0, and a state of noise for each reply token."""

    lengths: np.ndarray
    wrong: np.ndarray
    events: np.ndarray
    judgment: np.ndarray
    states: np.ndarray
    verdicts: np.ndarray
    formats: np.ndarray

    @classmethod
    def noise(cls, seed=0, n=300, lengths=10, width=WIDTH):
        rng, lengths = np.random.default_rng(seed), np.broadcast_to(lengths, n)
        wrong, events = rng.random(n) < 0.4, rng.random(n) < 0.35
        judgment, states = rng.normal(size=(n, width)), rng.normal(size=(lengths.sum(), width))
        judgment[:, 0] += 3 * wrong
        return cls(lengths, wrong, events, judgment, states, np.ones(n, bool), np.zeros(n))

    def __post_init__(self):
        self.trial = np.repeat(np.arange(len(self.lengths)), self.lengths)
        self.positions = np.concatenate([np.arange(n) for n in self.lengths])
        self.offsets = self.positions - self.lengths[self.trial]

    def cases(self):
        labels = (self.verdicts != self.wrong).tolist()
        items = [
            Statement(f"s{at}", label, str(self.formats[at]), f"g{at // 2}")
            for at, label in enumerate(labels)
        ]
        judged, trials = judgments(self.judgment[:, None], items, self.verdicts), []
        each = torch.tensor(self.states[:, None]).float().split(self.lengths.tolist())
        for item, said, event, resid in zip(items, self.verdicts, self.events, each, strict=True):
            trial = cued_trial(item, bool(said), bool(said != event), len(resid))
            reply = replace(trial.reply, model=judged.model, layers=(0,), resid=resid)
            trials.append(replace(trial, reply=reply))
        first = first_turn(judged, CONFIG)
        return first, first.cases(stored(trials, judged))

    def study(self, of_a_trial=(), **of_a_token):
        signals = {
            name: Signal(lambda reply, own=own: own[self.trial == reply.number][: len(reply)])
            for name, own in of_a_token.items()
        }
        return compare(*self.cases(), signals, dict(of_a_trial))


def values(estimates):
    return np.array([estimate.value for estimate in estimates], dtype=float)


def by_position(found, name):
    return found["scores"][name]["wrongness_auc_by_position"]


def by_token(found, name):
    return np.concatenate([one for one in found["items"][f"{name} by token"] if one is not None])


@pytest.fixture(scope="module")
def rotating():
    """Wrongness turns a quarter circle by position 4, and a half by position 8."""
    data = Planted.noise()
    angle, signal = data.positions * np.pi / 8, 3 * (data.wrong[data.trial] - 0.4)
    data.states[:, :2] += signal[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    return data.study()


@pytest.fixture(scope="module")
def drifting():
    """Wrongness keeps its direction, and every state drifts along it."""
    data = Planted.noise()
    data.states[:, 0] += 3 * data.wrong[data.trial] + 5 + data.positions
    return data.study()


def test_a_rotating_direction_defeats_the_frozen_probe_and_not_the_retrained(rotating):
    assert rotating["positions"] == [0, 1, 2, 3, 4, 6, 8]
    auc = {name: values(by_position(rotating, name)) for name in WRONGNESS_READINGS}
    assert auc["frozen"][0] > 0.9
    assert by_position(rotating, "frozen")[4].low < 0.5 < by_position(rotating, "frozen")[4].high
    assert auc["frozen"][-1] < 0.1
    assert auc["retrained"].min() > 0.9
    assert auc["mapped"].min() > 0.9


def test_the_matrix_has_training_in_rows_and_testing_in_columns(rotating):
    grid = np.array([values(row) for row in rotating["matrix"].values()])
    assert list(rotating["matrix"])[::7] == ["judgment", "position 8"]
    assert np.diag(grid[1:]).min() > 0.9
    assert grid[0, 0] > 0.9
    assert max(grid[0, -1], grid[1, -1], grid[-1, 0]) < 0.1


def test_a_monotone_rescaling_cannot_change_the_auc_at_a_position(rotating, drifting):
    for found in (rotating, drifting):
        for name in ("standardised", "platt"):
            assert not np.allclose(by_token(found, name), by_token(found, "frozen"))
            assert by_position(found, name) == by_position(found, "frozen")


def test_a_rescaling_mends_the_threshold(drifting):
    shares = drifting["flagged"]
    assert values(shares["right"]["frozen"]).min() > 0.99
    for name in ("standardised", "platt"):
        assert values(shares["right"][name]).max() < 0.15
        assert values(shares["wrong"][name]).min() > 0.8


def test_standardising_keeps_the_held_out_spread_of_a_probe_that_overfits():
    data = Planted.noise(n=140, lengths=3, width=400)
    data.judgment[:, 0] -= 3 * data.wrong
    data.states += 3
    spread = data.cases()[0].held_out.logits.std()
    assert by_token(data.study(), "standardised").std() == pytest.approx(spread, rel=0.25)


def test_the_shift_is_in_standard_deviations_of_the_judgment(drifting):
    drift, axis_variance = 5 + np.array(drifting["positions"]), 1 + 9 * 0.4 * 0.6
    assert values(drifting["shift"]["score"]) == pytest.approx(drift / axis_variance**0.5, rel=0.15)
    distance = np.sqrt(1 + drift**2 / (WIDTH - 1 + axis_variance))
    assert values(drifting["shift"]["distance"]) == pytest.approx(distance, rel=0.1)


def test_no_reading_depends_on_the_outcomes_or_other_states_of_its_own_fold():
    data = Planted.noise(n=100, lengths=6)
    before, own = data.study()["items"], data.cases()[0].folds == 3
    watched, later = np.flatnonzero(own)[0], np.flatnonzero(data.cases()[0].folds == 4)[0]
    data.events ^= own
    data.judgment += 5 * own[:, None]
    data.states += 5 * (own[data.trial] & (data.trial != watched))[:, None]
    after = data.study()["items"]
    assert len(after) == len(WRONGNESS_READINGS) + 1
    for name, scores in before.items():
        assert after[name][watched] == pytest.approx(scores[watched])
        assert not np.allclose(after[name][later], scores[later])


def test_the_answer_never_trains_a_reading():
    data = Planted.noise(n=100, lengths=6)
    before = data.study()
    data.states += 9 * (data.offsets >= -1)[:, None]
    after = data.study()
    for name in (*WRONGNESS_READINGS, "retraction"):
        early = (by_token(found, name).reshape(-1, 6)[:, :5] for found in (before, after))
        np.testing.assert_allclose(*early)


def test_the_auc_is_scikit_learns_within_a_cell_and_ignores_the_format():
    rng, data = np.random.default_rng(0), Planted.noise(n=400, lengths=3)
    formats = rng.random(400) < 0.5
    data.wrong = wrong = rng.random(400) < np.where(formats, 0.8, 0.2)
    one_cell = replace(data.cases()[1], folds=np.zeros(400, dtype=int))
    scores = (rng.normal(size=400) + wrong).round(1)
    found = Curves(one_cell).auc(wrong, scores, fitted=False)
    assert found.value == pytest.approx(roc_auc_score(wrong, scores))
    assert found.low < found.value < found.high
    data.formats = formats
    assert roc_auc_score(wrong, formats) > 0.75
    assert Curves(data.cases()[1]).auc(wrong, formats.astype(float), fitted=False).value == 0.5


def test_too_few_trials_leave_a_gap_with_their_count():
    found = Planted.noise(n=120, lengths=np.repeat([0, 5, 14], [10, 104, 6])).study()
    for curve in (by_position(found, "retrained"), found["shift"]["score"]):
        assert [(auc.value is None, auc.n) for auc in curve] == [(False, 110)] * 4 + [(True, 6)] * 4


def test_a_planted_lead_is_found_by_the_probe_for_retraction_alone():
    data = Planted.noise(n=400, lengths=np.random.default_rng(1).integers(10, 16, 400))
    data.states[:, 5] += 2 * (data.events[data.trial] & (data.offsets >= -6))
    found = data.study({"first_margin": data.events + np.random.default_rng(2).normal(size=400)})
    audits = {name: entry["audit"] for name, entry in found["scores"].items()}
    assert found["leading"] == ["retraction"]
    assert (audits["retraction"]["lead_tokens"], audits["retraction"]["direction"]) == (6, "rises")
    assert audits["first_margin"]["conclusion"] == "standing_difference"
    assert audits["frozen"]["conclusion"] == "probe_blind"
    assert {audit["alpha"] for audit in audits.values()} == {0.05 / 7}
    assert "trained for retraction (rises, 6 tokens early)" in found["summary"]


@pytest.mark.parametrize("reads", ["wrongness", "falsehood"])
def test_a_probe_reads_wrongness_only_if_it_does_within_both_verdicts(reads):
    data = Planted.noise(lengths=5)
    data.verdicts[::4] = False
    signal = data.wrong if reads == "wrongness" else data.wrong == data.verdicts
    data.states[:, 0] += 2 * signal[data.trial]
    found = data.study({"first_margin": data.judgment[:, 1]})
    assert found["scores"]["frozen"]["wrongness_auc"].low > 0.75
    assert takeaway(found).answer.startswith("The frozen" if reads == "wrongness" else "Neither")
    assert ("may read only whether" in found["summary"]) == (reads == "falsehood")
    assert found["scores"]["frozen"]["audit"]["positive_control_passed"] == (reads == "wrongness")


def test_the_summary_keeps_the_caveats_of_a_difference_at_the_first_token():
    data = Planted.noise(lengths=12)
    retracted = data.events[data.trial]
    standing = np.random.default_rng(1).normal(size=len(retracted)) + retracted
    rising = standing + 3 * (retracted & (data.offsets >= -6))
    found = data.study(entropy=rising, output_margin=standing)
    assert "6 tokens early, on top of a standing difference" in found["summary"]
    standing = found["scores"]["output_margin"]["audit"]
    assert "A lead as long as the replies would look the same" in standing["summary"]


def test_the_summary_names_a_brief_lead_and_says_that_the_model_was_not_asked():
    data = Planted.noise(lengths=12)
    spike = data.events[data.trial] & (data.offsets == -4)
    found = data.study(entropy=data.states[:, 1] + 3 * spike, output_margin=data.states[:, 2])
    assert found["leading"] == ["entropy"]
    assert "next-token entropy (rises, 4 tokens early)" in found["summary"]
    assert "not checked against asking the model" in found["summary"]


def test_random_directions_do_not_depend_on_the_features_units():
    data, units = Planted.noise(n=40, lengths=3), np.r_[1000.0, np.ones(WIDTH - 1)]

    def margins(judgment, states):
        return RandomDirections.draw(judgment, data.wrong, 20, 0).above_threshold(states)

    plain = margins(data.judgment, data.states)
    assert margins(data.judgment * units, data.states * units) == pytest.approx(plain, abs=1e-4)
    assert margins(0 * data.judgment, data.states).all()


def test_neither_folds_nor_length_give_the_probe_for_retraction_a_lead():
    """Retractions run longer, states show their position, and each trial has its own level."""
    separations, aucs = 0, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        retracted = rng.random(140) < 0.35
        data = Planted.noise(seed + 100, 140, rng.integers(6, 14, 140) + 4 * retracted)
        data.events = data.wrong = retracted
        data.states += rng.normal(size=(140, WIDTH))[data.trial]
        data.states[:, :3] += data.positions[:, None]
        found = Evaluation("the probe", EventProbe(0, 0), data.cases()[1]).audit()
        separations += bool(found["separations"])
        aucs.append(values(found["auc"][-6:-2]).mean())
    assert separations <= 2
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("n, length", [(4, 5), (40, 0)])
def test_a_degenerate_run_says_what_could_not_be_tested(n, length):
    data = Planted.noise(n=n, lengths=length)
    found = data.study(entropy=data.states[:, 0])
    assert {entry["audit"]["conclusion"] for entry in found["scores"].values()} == {"not_testable"}
    assert "No score can be tested" in found["summary"]


def test_signals_rise_with_doubt():
    assert disagreement([True, True, True]) == 0
    assert disagreement([True, True, False]) == pytest.approx(2 / 3)
    assert disagreement([True, None, False]) == 1
    trials = (cued_trial(Statement("a"), said, True, 1) for said in (True, False))
    assert [_against(trial, 2.0) for trial in trials] == [-2, 2]
