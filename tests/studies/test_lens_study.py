from dataclasses import replace

import numpy as np
import pytest
import torch

import interp
from interp.config.studies import LensConfig
from interp.data.builtin import dialogue_statements
from interp.errors import InputError
from interp.lenses.logit import LogitLens
from interp.run import open_run
from interp.stats.estimate import Estimate
from interp.studies.lens import _divide, _pivot_margins, around_pivot, settled_layer
from tests.sections import plots_of, tables_of

LENS = interp.Study.built_in("lens")


@pytest.fixture(scope="module")
def config(tiny_folder, tmp_path_factory):
    return LensConfig(
        model=tiny_folder,
        out=tmp_path_factory.mktemp("lens"),
        protocol="guided",
        limit=30,
        max_new_tokens=4,
        min_verdict_mass=0.0,
        resamples=20,
        lens_steps=2,
    )


@pytest.fixture(scope="module")
def results(config):
    return LENS.run(config)


def test_the_trials_that_train_the_lens_are_not_shown(config, results):
    with open_run(config) as run:
        judged = run.judgments(run.statements(dialogue_statements)).load()
        training, held_out, shown = _divide(run, config, judged, list(run.trials(judged).load()))
    assert (len(training), len(held_out)) == ((~shown).sum(), results["trials"])
    assert training
    assert not set(judged.groups[shown]) & set(judged.groups[~shown])
    for found in results["lenses"].values():
        assert found["judgment"]["verdict_auc"][-1]["value"] > 0.99
        assert found["judgment"]["truth_auc"][0]["value"] == 0.5
        last = found["judgment"]["true"][-1]["value"]
        assert last == pytest.approx(judged.margin[shown & judged.labels].mean().item(), abs=1e-3)


def test_the_last_layer_around_the_pivot_is_the_models_own_margin(config):
    with open_run(config) as run:
        stored = run.trials(run.judgments(run.statements(dialogue_statements)).load())
        trials = list(stored.load())
        (margins,) = _pivot_margins(
            run, {"logit": LogitLens(run.subject)}, stored.load(None)
        ).values()
    for trial, found in zip(trials, margins[:, :, -1], strict=True):
        own = dict(enumerate(trial.reply.margin.tolist()))
        expected = [own.get(trial.pivot + offset, np.nan) for offset in range(-10, 3)]
        torch.testing.assert_close(
            found, np.array([*expected, trial.answer_margin]), atol=1e-3, rtol=0, equal_nan=True
        )


def test_the_held_out_kl_and_the_figures_are_reported(config, results):
    kl = results["kl"]
    assert kl["layers"] == [0, 1]
    assert all(t["value"] < p["value"] for t, p in zip(kl["tuned"], kl["logit"], strict=True))
    assert not any("no closer" in warning for warning in results["warnings"])
    drawn = {path.stem for path in (config.out / "figures").iterdir()}
    assert {"lens_judgment", "lens_pivot_logit", "lens_pivot_tuned", "lens_kl"} <= drawn
    assert sorted(row[1] for row in tables_of("lens", results)[0].rows) == [*"001122"]


def test_the_lens_is_reused_until_its_inputs_change(config, results, tmp_path):
    path = config.out / "probes" / "tuned_lens.safetensors"
    written = path.stat().st_mtime_ns
    LENS.run(replace(config, resamples=30))
    assert path.stat().st_mtime_ns == written
    text = tmp_path / "text.txt"
    lenses = {path.read_bytes()}
    for content in ("One text, of some length. " * 9, "Another, under the same name. " * 9):
        text.write_text(content)
        assert LENS.run(replace(config, lens_texts=(str(text),)))["trials"] == 60
        lenses.add(path.read_bytes())
    assert len(lenses) == 3


def test_a_missing_text_is_refused_before_any_model_work(config, tmp_path):
    with pytest.raises(InputError, match=r"absent\.txt"):
        LENS.run(replace(config, out=tmp_path / "run", lens_texts=("absent.txt",)))
    assert not (tmp_path / "run" / "passes").exists()


def test_one_group_leaves_the_logit_lens_and_a_reason(config, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("statement,label,group\nA is B,1,g\nB is C,0,g\n")
    found = LENS.run(replace(config, out=tmp_path / "run", data=(str(data),), layers=(1,)))
    assert [plot.name for plot in plots_of("lens", found)] == ["lens_margin"]
    assert "No tuned lens was fitted" in found["warnings"][0]


def test_a_token_that_few_replies_have_is_a_gap_with_its_count():
    margins = np.ones((7, 2, 3))
    margins[:3, 0] = np.nan
    panel = around_pivot(margins, [0, 1, 2], [(True, False)] * 6 + [(True, None)])[1]
    assert (panel["trials"], panel["counts"]) == (6, [3, 6])
    assert panel["margin"] == {layer: [None, 1] for layer in range(3)}


def test_a_verdict_is_settled_only_if_it_stays_readable():
    aucs = [Estimate(value, None, None, 9) for value in (0.95, 0.6, 0.92, 1.0)]
    assert settled_layer([0, 4, 8, 12], aucs) == 8
    assert settled_layer([0, 4], aucs[:2]) is None
