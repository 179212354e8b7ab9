"""Probes with the user's own target and estimator, against scikit-learn's own outputs."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeRegressor

import interp
from tests.models import chat

RNG = np.random.default_rng(0)
LABELS = RNG.random(120) < 0.4
STATES = (RNG.normal(size=(120, 32)) * RNG.uniform(0.1, 9, 32) + 5).astype(np.float32)
STATES[:, 3] += 9 * LABELS
STATES[:, 4] = 1
NEW = STATES[:20] + RNG.normal(size=(20, 32)).astype(np.float32)


def fit(subject, method, target="mentions a colour"):
    return interp.Probe.fit_states(
        STATES, LABELS, model=subject, layer=1, target=target, method=method
    )


@pytest.fixture(scope="module")
def trials(tiny):
    return tiny.challenge(tiny.judge(interp.arithmetic(8)), protocol="guided", max_new_tokens=4)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearSVC(random_state=0),
        SVC(kernel="linear"),
        LinearDiscriminantAnalysis(),
        make_pipeline(StandardScaler(), PCA(8, random_state=0), LogisticRegression(C=0.1)),
    ],
    ids=repr,
)
def test_the_logits_are_the_estimators_own(tiny, estimator):
    probe = fit(tiny, estimator)
    assert not hasattr(estimator, "classes_")
    expected = estimator.fit(STATES, LABELS).decision_function(NEW)
    np.testing.assert_allclose(probe.logits(NEW), expected, atol=1e-3)


def test_a_regressors_boundary_is_halfway_between_the_labels(tiny):
    expected = Ridge().fit(STATES, LABELS).predict(NEW) - 0.5
    np.testing.assert_allclose(fit(tiny, Ridge()).logits(NEW), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (SVC(), "no score that is linear"),
        (RandomForestClassifier(3), "no score that is linear"),
        (DecisionTreeRegressor(), "no score that is linear"),
        (make_pipeline(Normalizer(), LinearSVC()), "no score that is linear"),
        (LinearSVC(C=-1), "LinearSVC cannot be fitted"),
        (LinearSVC, r"such as LinearSVC\(\)"),
    ],
    ids=repr,
)
def test_a_method_that_gives_no_direction_is_refused(tiny, method, message):
    with pytest.raises(interp.InputError, match=message):
        fit(tiny, method)


def test_it_saves_watches_and_steers_like_any_other(tiny, tmp_path):
    fit(tiny, LinearSVC()).save(tmp_path / "own.safetensors")
    probe = interp.Probe.load(tmp_path / "own.safetensors")
    assert (probe.target, probe.method, probe.model) == ("mentions a colour", "LinearSVC", tiny.id)
    prompt = chat("The capital")
    (reply,) = tiny.generate([prompt], 3)
    watched = [score for _, score in tiny.watch(probe, prompt, 3)]
    assert watched == pytest.approx(probe.score(reply).tolist(), abs=1e-4)
    before = probe.logits(tiny.capture([prompt]))
    with tiny.steer(probe, strength=2.0):
        rise = probe.logits(tiny.capture([prompt])) - before
    assert rise.item() == pytest.approx(2 * probe.weights.norm().item(), rel=1e-3)


def test_a_steering_study_fits_its_controls_beside_such_a_probe(tiny):
    judged = tiny.judge(interp.arithmetic(20), "guided").calibrated()
    probe = interp.Probe.fit(judged, "odd", layer=1, labels=[0, 1] * 10, method=LinearSVC())
    grid = interp.SteeringGrid(strengths=[1], trials=2, resamples=20)
    prompts = [f"Say {number}" for number in range(8)]
    found = interp.steering_study(
        tiny, probe, prompts, lambda *_: 1, fitted_on=judged, max_new_tokens=1, grid=grid
    )
    assert {"truth", "verdict"} <= found["sites"]["reply"]["gaps"].keys()


def test_records_take_labels_of_their_own_and_none_leaves_one_out(tiny, trials):
    judged, labels = tiny.judge(interp.arithmetic(8)), [1, 0, None, 1, 0, 0, 1, None]
    rows = [row for row, label in enumerate(labels) if label is not None]
    for records, states in (
        (judged, [judged.at(1)[[row]] for row in rows]),
        (trials, [trials[row].reply.at(1)[: trials[row].pivot] for row in rows]),
    ):
        each = np.repeat([labels[row] for row in rows], [len(one) for one in states])
        expected = interp.Probe.fit_states(torch.cat(states), each, model=tiny.id, layer=1)
        probe = interp.Probe.fit(records, "mine", layer=1, labels=labels)
        torch.testing.assert_close(probe.weights, expected.weights)
        with pytest.raises(interp.InputError, match="labels has 2 entries where 8"):
            interp.Probe.fit(records, "mine", layer=1, labels=[0, 1])


def test_a_trial_is_scored_at_each_token_of_its_reply(tiny, trials):
    probe = fit(tiny, "lda")
    for read in (probe.score, probe.logits, probe.novelty):
        expected = [read(trial.reply.at(1)) for trial in trials]
        torch.testing.assert_close(read(trials), expected)
        torch.testing.assert_close(read(trials[2]), expected[2])
    assert probe.score([]) == []
