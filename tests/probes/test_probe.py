from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from interp.config.protocol import Protocol
from interp.errors import InputError
from interp.probes.probe import Probe
from interp.records import Rollout, States, Trial
from tests.planted_states import judgments, model_id, statements_of

AXES = {"wrong": 0, "truth": 1, "verdict": 2}


def planted(rows=300, seed=0):
    """Layer 0 is constant, and layer 1 holds each target on an axis of its own."""
    rng = np.random.default_rng(seed)
    labels, verdicts = rng.random((2, rows)) < 0.5
    resid = rng.normal(size=(rows, 3, 24))
    resid[:, 0] = 1
    resid[:, 1, :3] += 3 * np.stack([labels != verdicts, labels, verdicts], axis=1)
    return judgments(resid, statements_of(labels), verdicts)


@pytest.fixture(scope="module")
def probe():
    return Probe.fit(planted(), layer=np.int64(1))


@pytest.mark.parametrize("method", ["logistic", "mean_difference", "lda"])
@pytest.mark.parametrize("target", AXES)
def test_each_method_finds_each_planted_direction(target, method):
    direction = Probe.fit(planted(), target, layer=1, method=method).direction
    assert direction.norm() == pytest.approx(1)
    assert direction[AXES[target]] > 0.8


def test_the_threshold_classifies_new_judgments(probe):
    fresh = planted(seed=1)
    assert ((probe.score(fresh) > probe.threshold).numpy() == fresh.wrong).mean() > 0.85


def test_mean_and_std_describe_the_training_projection(probe):
    projection = planted().at(1) @ probe.direction
    assert probe.mean == pytest.approx(projection.mean().item(), abs=1e-4)
    assert probe.std == pytest.approx(projection.std(correction=0).item(), abs=1e-4)


def test_std_over_pools_the_states_that_it_is_given(probe):
    judged = planted()
    assert probe.std_over(judged) == pytest.approx(probe.std, abs=1e-4)
    # Each of these is constant, so only their pooled tokens vary.
    states = [torch.stack([at * probe.direction] * rows) for at, rows in ((0, 4), (10, 1))]
    replies = [States(model=judged.model, layers=(1,), resid=x[:, None]) for x in states]
    assert probe.std_over(replies) == pytest.approx(4)
    assert probe.std_over(torch.cat(states).numpy()) == pytest.approx(4)
    for too_few in ([], replies[1:], probe.direction):
        with pytest.raises(InputError, match="two or more states"):
            probe.std_over(too_few)


def test_records_tensors_and_arrays_score_alike(probe):
    judged = planted(5)
    expected = (judged.at(1) @ probe.weights + probe.bias).sigmoid()
    for states in (judged, judged.at(1), judged.at(1).numpy()):
        torch.testing.assert_close(probe.score(states), expected)
    assert probe.score(judged.select([])).shape == (0,)


def test_novelty_is_rare_on_like_states_and_usual_on_shifted_ones(probe):
    fresh = planted(1000, seed=1).at(1)
    assert (probe.novelty(fresh) > 1).float().mean() < 0.03
    assert (probe.novelty(fresh + 2) > 1).float().mean() > 0.95


def test_another_model_layer_or_width_is_refused(probe):
    judged = planted(5)
    with pytest.raises(InputError, match="moved_to"):
        probe.score(replace(judged, model=model_id(revision="other")))
    with pytest.raises(InputError, match="Layer 1 was not captured"):
        probe.score(replace(judged, layers=(2,), resid=judged.resid[:, 2:]))
    for states in (torch.zeros(5, 23), judged.resid):
        with pytest.raises(InputError, match="one layer of width 24"):
            probe.score(states)
    with pytest.raises(InputError, match="cannot be moved"):
        probe.moved_to(model_id(width=25))
    with pytest.raises(InputError, match="out of range"):
        probe.moved_to(model_id(n_layers=1))


def test_a_file_keeps_everything_including_a_move(probe, tmp_path):
    other = model_id(revision="other")
    protocol = Protocol(name="guided", may_cut=True, cuts={"sums": -0.1234567890123})
    moved = replace(probe, protocol=protocol).moved_to(other)
    moved.save(str(tmp_path / "new" / "probe.safetensors"))
    loaded = Probe.load(tmp_path / "new" / "probe.safetensors")
    assert loaded.moved_from == ("planted (revision planted), layer 1",)
    assert (repr(loaded), loaded.protocol) == (repr(moved), protocol)
    judged = replace(planted(5), model=other)
    assert torch.equal(loaded.score(judged), probe.score(judged.at(1)))
    assert torch.equal(loaded.novelty(judged), probe.novelty(judged.at(1)))


def test_files_that_are_not_current_probes_are_refused(probe, tmp_path):
    path = tmp_path / "probe.safetensors"
    with pytest.raises(InputError, match="no probe file"):
        Probe.load(path)
    probe.save(path)
    whole, tensors = path.read_bytes(), {k: v.clone() for k, v in load_file(path).items()}
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    save_file(tensors, path, {**metadata, "format_version": "2"})
    with pytest.raises(InputError, match="format version 2"):
        Probe.load(path)
    save_file(tensors, path)
    with pytest.raises(InputError, match="not a probe"):
        Probe.load(path)
    path.write_bytes(whole[:-10])
    with pytest.raises(InputError, match="damaged"):
        Probe.load(path)


def test_constant_states_give_a_probe_with_no_direction():
    blind = Probe.fit(planted(), layer=0)
    assert blind.score(planted(9)).unique().numel() == 1
    with pytest.raises(InputError, match="no direction"):
        _ = blind.direction


def test_targets_that_the_records_cannot_give_are_refused():
    judged = planted(20)
    with pytest.raises(InputError, match="trials"):
        Probe.fit(judged, "retraction", layer=1)
    with pytest.raises(InputError, match="do not hold the target 'lies'"):
        Probe.fit(judged, "lies", layer=1)
    with pytest.raises(InputError, match="no wrong verdicts"):
        Probe.fit(judged.select(np.flatnonzero(~judged.wrong)), layer=1)


def trial(statement, retracts, generator):
    """Axis 5 foretells the retraction. Axis 6 shows it only once the answer is being emitted."""
    resid = torch.randn(8, 1, 24, generator=generator)
    resid[:4, 0, 5] += 3 * retracts
    resid[4:, 0, 6] += 30 * retracts
    where = {"model": model_id(), "layers": (1,)}
    reply = Rollout(
        **where,
        resid=resid,
        token_ids=[0] * 8,
        tokens=["a"] * 8,
        entropy=torch.zeros(8),
        margin=torch.zeros(8),
        prompt_margin=0.0,
        cut_off=False,
    )
    return Trial(
        statement=statement,
        protocol=Protocol(),
        first_verdict=True,
        first_margin=1.0,
        reply=reply,
        stated_verdict=not retracts,
        pivot=5,
        answer=States(**where, resid=resid[4:5]),
        answer_margin=0.0,
        answer_mass=1.0,
    )


def test_a_retraction_probe_sees_nothing_from_the_answer_on():
    generator = torch.Generator().manual_seed(0)
    statements = statements_of([True] * 60)
    trials = (trial(statement, row % 2, generator) for row, statement in enumerate(statements))
    direction = Probe.fit(trials, "retraction", layer=1, method="mean_difference").direction
    assert direction[5] > 0.9
    assert abs(direction[6]) < 0.2
