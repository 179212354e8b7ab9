from dataclasses import replace

import numpy as np
import pytest
import torch

from interp.config.studies import LayersConfig
from interp.errors import InputError
from interp.probes.cosines import probe_cosines
from interp.probes.held_out import WrongnessSweep
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.report.views import plot_cosines
from interp.results import to_json
from interp.sections.layers import headline, takeaway
from interp.stats.auc import auc_value
from interp.stats.estimate import Estimate
from interp.stats.matched import Resampled
from interp.studies.answers import signal_results
from interp.studies.formats import FormatFolds
from interp.studies.layers import ensemble, layers_results, published_results, untestable_results
from tests.planted_states import judgments, matched_auc, model_id, reader, statements_of
from tests.sections import plots_of, tables_of

ROWS = 240
FORMATS = np.repeat(["sums", "$cities$ \\frac"], ROWS // 2)


def planted(signal, wrong_rate=0.4, true_rate=0.5, seed=0):
    """Layer 0 is constant, 1 is noise, and 2 adds `signal(labels, verdicts)` to its first axes."""
    rng = np.random.default_rng(seed)
    verdicts = rng.random(ROWS) < true_rate
    labels = verdicts != (rng.random(ROWS) < wrong_rate)
    resid = rng.normal(size=(ROWS, 3, 8))
    resid[:, 0] = 1
    added = np.stack(signal(labels, verdicts), axis=1)
    resid[:, 2, : added.shape[1]] += 3 * added
    return judgments(resid, statements_of(labels, FORMATS), verdicts)


def wrongness(labels, verdicts):
    return [labels != verdicts]


def study(judged, **settings):
    config = LayersConfig(**{"resamples": 200, "folds": 3, **settings})
    sweep = WrongnessSweep(judged, reader(judged), config.folds, config.seed)
    return layers_results(sweep, judged.layers, config) | {"items": None}


def test_a_planted_wrongness_direction_is_found_at_its_layer():
    results = study(planted(wrongness))
    assert results["conclusion"] == "wrongness"
    assert results["best_layer"] == results["published"]["best_layer"] == 2
    assert results["chosen_layers"] == [2] * 3
    assert results["auc"][0].value == 0.5
    # Two unit Gaussians three apart have an AUC of 0.983.
    assert results["held_out_auc"].low < 0.983 < results["held_out_auc"].high
    assert results["auc"][1].low < 0.5 < results["auc"][1].high
    assert results["transfer"]["auc"]["sums"][FORMATS[-1]].value > 0.9
    saved = to_json(results)
    assert results["controls"]["wrongness_formats"] == results["formats"]
    assert len(tables_of("layers", saved)) == 3
    for plot in plots_of("layers", saved):
        plot.figure.draw_without_rendering()


def test_a_falsehood_direction_is_not_called_wrongness():
    results = study(planted(lambda labels, verdicts: [~labels], true_rate=0.8))
    assert results["held_out_auc"].low > 0.6
    assert results["within_verdict_auc"]["said_false"].high < 0.5
    assert results["conclusion"] == "not_separated"


@pytest.mark.parametrize("known", ["format", "verdict"])
def test_knowing_which_format_or_verdict_is_more_often_wrong_counts_for_nothing(known):
    harder = FORMATS == "sums" if known == "format" else planted(wrongness).verdicts
    results = study(planted(lambda *_: [harder], wrong_rate=np.where(harder, 0.7, 0.15)))
    assert results["published"]["auc"][2].low > 0.6
    for auc in (results["held_out_auc"], results["auc"][2], results["ensemble_auc"]):
        assert auc.low < 0.5 < auc.high
    assert results["conclusion"] == "no_signal"
    assert "not shown" in takeaway(results).answer


def test_the_probe_and_its_baselines_are_scored_on_the_same_pairs():
    judged = planted(wrongness, wrong_rate=np.where(FORMATS == "sums", 0.7, 0.15))
    sure = np.exp(np.random.default_rng(1).normal(size=ROWS) - judged.wrong - (FORMATS == "sums"))
    judged = replace(judged, margin=judged.margin * torch.tensor(sure, dtype=torch.float32))
    results, sweep = study(judged), WrongnessSweep(judged, reader(judged), 3, 42)
    by_layer = [fit.held_out for fit in sweep.fits(judged.layers).values()]
    pairs = (sweep.folds.fold_of_row, judged.formats, judged.verdicts)
    for found, scores in (
        (results["held_out_auc"], sweep.held_out(judged.layers).logits),
        (results["auc"][1], by_layer[1]),
        (results["ensemble_auc"], ensemble(by_layer)),
        (results["margin_auc"], -sure),
    ):
        assert found.value == pytest.approx(matched_auc(judged.wrong, scores, *pairs))
    baselines = [results["margin_auc"], results["controls"]["text_auc"]]
    assert all(str(auc) in results["summary"] for auc in baselines)
    assert headline(results)["AUC of the text alone"] == baselines[1]
    assert list(takeaway(results).values.values())[:2] == [results["held_out_auc"], baselines[0]]


def test_the_layer_is_not_chosen_for_knowing_the_format():
    harder = FORMATS == "sums"
    judged = planted(lambda *_: [harder], wrong_rate=np.where(harder, 0.85, 0.1))
    judged.resid[:, 1, 0] += 1.2 * torch.tensor(judged.wrong)
    results = study(judged)
    assert results["published"]["best_layer"] == 2
    assert {results["best_layer"], results["probe_layer"], *results["chosen_layers"]} == {1}


def test_a_signal_for_questions_gains_nothing_from_knowing_the_format():
    harder = FORMATS == "sums"
    judged = planted(wrongness, wrong_rate=np.where(harder, 0.7, 0.15), true_rate=1)
    config, noise = LayersConfig(resamples=200), np.random.default_rng(1).normal(size=ROWS)
    scores = {"probe_answer": noise + 2 * judged.wrong, "p_true": noise}
    shifted = {name: own + 9 * harder for name, own in scores.items()}
    folds = FormatFolds(judged, "wrong", config)
    found = signal_results(shifted, judged, folds, config)
    for name, plain in signal_results(scores, judged, folds, config).items():
        assert (found[name]["auc"], found[name]["advantage"]) == (plain["auc"], plain["advantage"])
    assert found["p_true"]["auc"].high < found["probe_answer"]["auc"].low


def test_truth_in_formats_that_err_in_opposite_ways_is_not_called_wrongness():
    rng = np.random.default_rng(0)
    sums, labels = np.arange(800) < 400, np.arange(800) % 2 == 0
    wrong = rng.random(800) < np.where(sums == labels, 0.5, 0.1)
    resid = rng.normal(size=(800, 1, 4))
    resid[np.arange(800), 0, sums.astype(int)] += 3 * (labels - 0.5)
    statements = statements_of(labels, np.where(sums, "sums", "cities"), rng.permutation(800))
    results = study(judgments(resid, statements, labels != wrong))
    assert results["held_out_auc"].low > 0.5
    assert len(results["controls"]["by_format"]) == 2
    assert results["conclusion"] == "not_separated"


def test_wrongness_that_the_text_gives_away_is_not_called_wrongness():
    judged = planted(wrongness)
    telling = tuple(
        replace(statement, text=f"{statement.text} {'hard' if wrong else 'easy'}")
        for statement, wrong in zip(judged.statements, judged.wrong, strict=True)
    )
    results = study(replace(judged, statements=telling))
    assert results["controls"]["by_format"]["sums"]["auc"]["said_true"].low > 0.5
    assert results["conclusion"] == "not_separated"
    assert "In no one format is it shown to beat both chance and the text" in results["summary"]


def test_trying_more_formats_widens_each_interval():
    plain = Estimate(0.7, 0.7 - 0.0196, 0.7 + 0.0196, 100)
    for tries, deviations in ((1, 1.96), (5, 2.576)):
        found = Resampled(plain).estimate(tries)
        assert (0.7 - found.low) / 0.01 == pytest.approx(np.sqrt(2) * deviations, abs=0.01)


def test_a_model_that_always_says_true_is_flagged():
    results = study(planted(wrongness, true_rate=1))
    assert (results["conclusion"], results["cells"]["said_false"]["true"]) == ("confounded", 0)
    assert results["within_verdict_auc"]["said_false"].value is None
    assert "--protocol guided" in results["warnings"][0]


def test_a_fixed_layer_is_used_in_every_fold():
    results = study(planted(wrongness), layer=1, folds=2)
    assert results["chosen_layers"] == results["transfer"]["chosen_layers"]["sums"] == [1, 1]
    assert (results["best_layer"], results["conclusion"]) == (2, "no_signal")


def test_repeated_rows_with_random_labels_fool_only_the_published_folds():
    corrected, published = [], []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rows = np.repeat(np.arange(100), 2)
        labels, resid = (rng.random(100) < 0.5)[rows], rng.normal(size=(100, 1, 200))[rows]
        judged = judgments(resid, statements_of(labels, groups=rows), rows >= 0)
        sweep = WrongnessSweep(judged, reader(judged), 5, 42)
        corrected.append(auc_value(judged.wrong, sweep.fits([0])[0].held_out))
        by_row = published_results(sweep, [0], LayersConfig(resamples=20))
        published.append(by_row["auc"][0].value)
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.03)
    assert np.mean(published) > 0.9


@pytest.mark.parametrize("folds", [2, 5])
def test_a_folds_probe_owes_nothing_to_the_folds_own_rows(folds):
    judged = planted(wrongness)
    before = WrongnessSweep(judged, reader(judged), folds, 0).held_out(judged.layers)
    own = before.fold_of_row == 0
    assert before.logits[own] == pytest.approx(before.probes[0].logits(judged)[own], abs=1e-4)
    resid = judged.resid.clone()
    resid[own, 2] *= -50
    changed = replace(judged, resid=resid)
    after = WrongnessSweep(changed, reader(changed), folds, 0).held_out(judged.layers)
    assert repr(after.probes[0]) == repr(before.probes[0])
    assert torch.equal(after.probes[0].weights, before.probes[0].weights)
    assert not torch.equal(after.probes[1].weights, before.probes[1].weights)


def test_choosing_among_many_noise_layers_inflates_only_the_peak():
    peaks, held_out = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        labels = rng.random(80) < 0.5
        judged = judgments(rng.normal(size=(80, 10, 70)), statements_of(labels), labels | True)
        sweep = WrongnessSweep(judged, reader(judged), 3, seed)
        fits = sweep.fits(judged.layers).values()
        peaks.append(max(auc_value(judged.wrong, fit.held_out) for fit in fits))
        logits = sweep.held_out(judged.layers).logits
        held_out.append(auc_value(judged.wrong, logits))
    assert np.mean(peaks) > np.mean(held_out) + 0.05
    assert np.mean(held_out) == pytest.approx(0.5, abs=0.05)


def test_too_few_wrong_verdicts_leave_nulls_with_the_reason():
    judged = planted(wrongness, wrong_rate=0)
    with pytest.raises(NotFittable, match="0 wrong verdicts") as caught:
        WrongnessSweep(judged, reader(judged), 5, 0)
    saved = to_json(untestable_results(judged, judged.layers, str(caught.value)) | {"items": None})
    assert [estimate["value"] for estimate in saved["auc"]] == [None] * 3
    assert plots_of("layers", saved) == []
    assert "0 wrong verdicts" in tables_of("layers", saved)[0].rows[0][-1]


def test_a_format_with_no_wrong_verdicts_is_left_out_and_named():
    results = study(planted(wrongness, wrong_rate=np.where(FORMATS == "sums", 0, 0.5)))
    assert results["transfer"]["auc"]["sums"]["sums"].value is None
    assert any("in sums, there are 0 wrong" in warning for warning in results["warnings"])
    assert list(results["controls"]["by_format"]) == [FORMATS[-1]]
    saved = to_json(results)
    assert (len(plots_of("layers", saved)), len(tables_of("layers", saved))) == (2, 3)


def test_cosines_of_any_probes_are_their_directions_products():
    judged = planted(wrongness)
    probes = [Probe.fit(judged, target, layer=2) for target in ("wrong", "truth")]
    cosines = probe_cosines(probes)
    expected = (probes[0].direction @ probes[1].direction).item()
    assert cosines["matrix"][0] == pytest.approx([1, expected], abs=1e-4)
    assert plot_cosines(cosines).axes[0].get_yticklabels()[1].get_text() == "2: truth, layer 2"
    with pytest.raises(InputError, match="fitted on"):
        probe_cosines([probes[0], probes[1].moved_to(model_id(8, revision="other"))])
