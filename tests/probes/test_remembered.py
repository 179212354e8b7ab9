"""Fits that are made together, or found in a run folder, are those of each training set alone."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from interp.probes import crossfit, remembered
from interp.probes.crossfit import fit_each

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 80)).astype(np.float32)
LABELS = X[:, 0] + RNG.normal(size=60) > 0
MASKS = [RNG.random(60) < share for share in (0.3, 0.6, 1.0)]


def logits(x=X, labels=LABELS, masks=MASKS):
    return np.array([fit.logits(X[:, : x.shape[1]]) for fit in fit_each(x, labels, masks)])


@pytest.mark.parametrize("width", [80, 30])
def test_training_sets_of_unequal_size_match_scikit_learn(width):
    for mask, found in zip(MASKS, logits(X[:, :width]), strict=True):
        peer = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9, max_iter=5000))
        peer.fit(X[mask, :width].astype(float), LABELS[mask])
        np.testing.assert_allclose(found, peer.decision_function(X[:, :width]), atol=2e-3)


def test_only_the_same_arrays_and_solver_find_a_fit_and_only_a_whole_one(tmp_path, monkeypatch):
    expected, fitted, fit = logits(), [], crossfit.fit_logistic_batch
    monkeypatch.setattr(crossfit, "fit_logistic_batch", lambda *a: fitted.append(None) or fit(*a))
    with remembered.remembering_fits(tmp_path):
        assert (logits() == expected).all() and (logits() == expected).all()
        assert len(fitted) == 1
        (path,) = tmp_path.iterdir()
        for damaged in (path.read_bytes()[:-8], path.read_bytes()[:-8] + bytes(8), b""):
            path.write_bytes(damaged)
            assert (logits() == expected).all()
        assert len(fitted) == 4
        logits(x=np.nextafter(X, np.float32(9)))
        logits(labels=~LABELS)
        logits(masks=MASKS[::-1])
        monkeypatch.setattr(remembered, "_solver_source", lambda: b"changed")
        logits()
        assert len(fitted) == 8
    logits(x=2 * X)
    assert len(list(tmp_path.iterdir())) == 5
