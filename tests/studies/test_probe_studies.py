"""The layers and transfer studies from a model to a run folder. Their figures are tested apart."""

import pytest

import interp
from interp.config.studies import LayersConfig, TransferConfig
from interp.data.builtin import arithmetic, transfer_statements
from interp.errors import InputError
from interp.probes.probe import Probe
from interp.results import from_json
from interp.run import open_run
from tests.models import make_model
from tests.planted_states import matched_auc

SMALL = {"limit": 40, "resamples": 50, "folds": 3, "device": "cpu"}


def compute(name, config):
    return from_json(interp.Study.built_in(name).run(config))


def test_the_layers_study_saves_probes_that_the_model_can_use(tiny, tiny_folder, tmp_path):
    dialogue = {"protocol": "guided", "min_verdict_mass": 0.0, "max_new_tokens": 2}
    config = LayersConfig(model=str(tiny_folder), out=tmp_path, **dialogue, **SMALL)
    results = interp.Study.built_in("layers").run(config)
    assert len(results["auc"]) == 3
    assert results["auc"][0]["value"] == 0.5
    assert (tmp_path / "figures" / "layers.png").exists()
    saved = Probe.load(tmp_path / "probes" / "wrong.safetensors")
    assert (saved.layer, saved.threshold) == (results["best_layer"], results["threshold"])
    run = open_run(tmp_path)
    judged, items = tiny.judge(run.statements(), saved.protocol), run.items("layers")
    assert Probe.fit(judged, layer=saved.layer).direction @ saved.direction > 0.999
    for fold, layer in enumerate(results["chosen_layers"]):
        own = (items["fold"] == fold).to_numpy()
        logits = Probe.fit(judged.select(~own), layer=layer).logits(judged.select(own))
        assert items["probe"][own].tolist() == pytest.approx(logits.tolist(), abs=0.02)
    expected = matched_auc(
        judged.wrong, items["probe"], items["fold"], judged.formats, judged.verdicts
    )
    assert results["held_out_auc"]["value"] == pytest.approx(expected, abs=2e-3)


def test_too_little_data_finishes_and_leaves_no_stale_probe(tiny_folder, tmp_path):
    settings = {"model": str(tiny_folder), "out": tmp_path, **SMALL}
    compute("layers", LayersConfig(**settings, layers=(2,)))
    assert (tmp_path / "probes" / "wrong-layer-02.safetensors").exists()
    results = compute("layers", LayersConfig(**{**settings, "limit": 2}))
    assert (results["conclusion"], results["best_layer"]) == ("not_testable", None)
    assert not list((tmp_path / "probes").iterdir())


def test_a_layer_out_of_range_is_refused_before_any_pass(tiny_folder, tmp_path):
    with pytest.raises(InputError, match="Layer 3 is out of range"):
        interp.Study.built_in("layers").run(
            LayersConfig(model=str(tiny_folder), out=tmp_path, layer=3)
        )
    assert not (tmp_path / "passes").exists()


def test_the_transfer_study_reads_the_chosen_placement(tiny, tiny_folder, tmp_path):
    config = TransferConfig(
        model=str(tiny_folder), out=tmp_path, placement="assistant", split_repeats=1, **SMALL
    )
    results = compute("transfer", config)
    assert (results["in_format_auc"].n, results["cross_format_auc"].n) == (8, 40)
    assert results["baselines"]["capitals"]["p_true"]["auc"].value is not None
    with open_run(config) as run:
        true = [
            s for s in run.statements(transfer_statements) if s.label and s.format == "capitals"
        ]
    expected = tiny.commit(true, "assistant").period.mean().item()
    assert results["period"]["capitals"]["bare_true"].value == pytest.approx(expected, rel=1e-4)


def test_a_base_model_takes_a_users_file_with_its_split_and_periods(tmp_path):
    rows = [
        f"{statement.text}.,{statement.label},{'test' if row < 12 else 'train'}"
        for row, statement in enumerate(arithmetic(40))
    ]
    data = tmp_path / "sums.csv"
    data.write_text("\n".join(["statement,label,part", *rows]))
    settings = {
        "model": str(make_model(tmp_path / "base", chat_template=None)),
        "out": tmp_path / "run",
        "data": (str(data),),
        "split_column": "part",
        **SMALL,
    }
    results = compute("transfer", TransferConfig(**settings))
    assert (results["n_train"], results["in_format_auc"].n) == (28, 12)
    assert "chat template" in results["baselines"]["sums"]["p_true"]["auc"].reason
    assert any("40 of 40 statements lost a trailing period" in w for w in results["warnings"])
    with pytest.raises(InputError, match="chat template"):
        interp.Study.built_in("transfer").run(TransferConfig(**settings, placement="user"))
    with pytest.raises(InputError, match="chat template"):
        interp.Study.built_in("layers").run(LayersConfig(**settings))
