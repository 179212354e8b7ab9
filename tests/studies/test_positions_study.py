import re
import runpy
import sys
from dataclasses import replace

import numpy as np
import pytest

import interp
from interp.config.studies import PositionsConfig
from interp.errors import InputError
from interp.run import open_run
from tests.sections import plots_of, tables_of


@pytest.fixture(scope="module")
def config(tiny_folder, tmp_path_factory):
    return PositionsConfig(
        model=tiny_folder,
        out=tmp_path_factory.mktemp("positions"),
        protocol="guided",
        limit=60,
        layer=2,
        max_new_tokens=6,
        min_verdict_mass=0.0,
        resamples=20,
        null_directions=20,
        samples=2,
    )


@pytest.fixture(scope="module")
def results(config):
    return interp.Study.built_in("positions").run(config)


def test_every_score_is_audited_at_the_shared_level_and_drawn(config, results):
    assert results["tried"] == len(results["scores"]) == 11
    assert {entry["audit"]["alpha"] for entry in results["scores"].values()} == {0.05 / 11}
    frozen = results["scores"]["frozen"]
    assert frozen["adjusted_p_value"] == min(1, 11 * frozen["audit"]["p_value"])
    drawn = {path.stem for path in (config.out / "figures").iterdir()}
    assert {f"positions_{name}" for name in ("shift", "wrongness", "matrix")} <= drawn


@pytest.mark.slow
def test_the_experiment_prints_the_study_beside_the_paper(config, results, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["generation_probes", "--out", str(config.out)])
    runpy.run_module("experiments.generation_probes", run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(rf"Retractions +{results['retractions']} +145", printed)
    assert printed.count(results["summary"]) == 1


def test_the_cut_is_reported(results):
    assert any("they are ours, not the model's" in warning for warning in results["warnings"])


def test_at_the_last_layer_the_lens_margin_is_the_output_margin(results):
    lens, output = (
        [auc["value"] for auc in results["scores"][name]["wrongness_auc_by_position"]]
        for name in ("lens_margin", "output_margin")
    )
    assert None not in lens
    assert lens == pytest.approx(output, abs=0.01)


def test_sampled_replies_do_not_depend_on_their_neighbours(config, results, tmp_path):
    together = open_run(config.out).items("positions")["disagreement by token"].str[0].dropna()
    assert set(together) == {0, 1}
    rows = [*together[together == 1].index[:3], *together[together == 0].index[:3]]
    judged = open_run(config.out).judgments().load().select(np.repeat(rows, 2))
    with open_run(replace(config, out=tmp_path)) as run:
        alone = run.trials(judged, layers=[], temperature=1.0, seed=[42, 43] * 6).load()
    endings = [trial.final_verdict for trial in alone]
    assert np.not_equal(endings[::2], endings[1::2]).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize("mass", [0.0, 1.0])
def test_a_degenerate_run_finishes_and_says_why(config, tmp_path, mass):
    few = replace(config, out=tmp_path, protocol="paper", limit=2, samples=0, min_verdict_mass=mass)
    found = interp.Study.built_in("positions").run(few)
    assert not plots_of("positions", found)  # no reply reaches an answer
    assert "No score can be tested" in found["summary"]
    assert "no wrongness probe" in found["warnings"][0]
    assert any("one-sided" in warning for warning in found["warnings"])
    assert any("could not be read" in warning for warning in found["warnings"])
    assert "guided" in found["warnings"][-1]
    (tests,) = (table for table in tables_of("positions", found) if table.title == "The tests")
    assert {row[1] for row in tests.rows} == {"not_testable"}


@pytest.mark.parametrize("setting", [{"samples": 1}, {"samples": -1}, {"sample_temperature": 0.0}])
def test_settings_that_cannot_show_disagreement_are_refused(setting):
    with pytest.raises(InputError, match="--sample"):
        PositionsConfig(**setting)
