"""The map, on states and log-probabilities with a known signal at a known place."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import norm

from interp.config.studies import LayersConfig
from interp.model.stored import Stored
from interp.studies.signal_map import map_results
from interp.studies.wrongness import wrongness_sweep
from tests.planted_states import judgments, statements_of

ROWS, LAYERS = 400, (0, 1, 2, 3)
TRUTH_PROBE, LAST_WORD = "a truth probe at the item's last token", "the last word's log-probability"


def mapped(in_states, in_last_word, seed=0, **settings):
    """Truth moves layer 2 of the item's last token, and the last word's log-probability, by so
    many deviations. The verdicts are coin flips."""
    rng = np.random.default_rng(seed)
    labels, verdicts = rng.random((2, ROWS)) < 0.5
    numbers = {
        "log_probability": torch.tensor(rng.normal(size=ROWS)),
        "last_word_log_probability": torch.tensor(rng.normal(size=ROWS) + in_last_word * labels),
    }
    stored = {}
    for place in ("item", "turn_end", "before", "answer"):
        resid = rng.normal(size=(ROWS, len(LAYERS), 6))
        resid[:, 2, 0] += in_states * labels * (place == "item")
        one = replace(judgments(resid, statements_of(labels), verdicts), **numbers)
        one = replace(one, protocol=replace(one.protocol, probe_at=place))
        stored[place] = Stored(one.model, LAYERS, lambda _, one=one: one)
    run = SimpleNamespace(
        config=LayersConfig(resamples=100, folds=4, **settings),
        layers=LAYERS,
        prompter=SimpleNamespace(position=lambda *_: 0),
        judgments=lambda _, protocol: stored[protocol.probe_at],
        once=lambda _, make: make(),
    )
    return map_results(run, run.config, wrongness_sweep(run, stored["before"]), {})[0]


def test_truth_at_one_place_tells_wrong_verdicts_that_no_wrongness_probe_can():
    found = mapped(in_states=3, in_last_word=0)
    best, expected = found["best"], norm.cdf(3 / 2**0.5)
    assert (best["signal"], best["layer"], best["conclusion"]) == (TRUTH_PROBE, 2, "probe_ahead")
    assert best["auc"].low < expected < best["auc"].high
    above = {
        (name, layer)
        for name, one in found["map"].items()
        for layer, auc in enumerate(one["layer_auc"])
        if auc.value > 0.7
    }
    assert above == {(TRUTH_PROBE, 2)}


@pytest.mark.parametrize(("in_states", "conclusion"), [(1, "probe_behind"), (3, "inconclusive")])
def test_a_probe_does_not_get_the_credit_for_what_a_log_probability_tells(in_states, conclusion):
    best = mapped(in_states, in_last_word=3)["best"]
    assert (best["free"]["signal"], best["conclusion"]) == (LAST_WORD, conclusion)
    assert in_states == 3 or best["signal"] == LAST_WORD


def test_the_best_of_many_signals_that_read_nothing_is_at_chance():
    found = [mapped(0, 0, seed) for seed in range(8)]
    picked_afterwards = [
        max(auc.value for one in own["map"].values() for auc in one["layer_auc"]) for own in found
    ]
    assert np.mean(picked_afterwards) > 0.555
    assert abs(np.mean([one["best"]["auc"].value for one in found]) - 0.5) < 0.03
    # A 95% interval lies above chance once in forty, so twice in eight would be a surprise.
    assert sum(one["best"]["conclusion"] != "no_signal" for one in found) <= 1


def test_a_fixed_layer_is_the_only_one_that_is_chosen():
    assert mapped(3, 0, layer=1)["best"]["probe"]["layer"] == 1
