"""A folder belongs to one model, remembers its settings, and knows which results they gave."""

import json
import shutil
from dataclasses import asdict, dataclass, replace

import pytest
from safetensors.torch import load_file, save_file

import interp
from interp.config.run import RunConfig
from interp.data.builtin import dialogue_statements, transfer_statements
from interp.errors import InputError
from interp.run import open_run
from interp.store.files import read_manifest, read_results, read_settings
from tests.runs.passes import STATEMENTS, both_turns, shards, snapshot

FEW = STATEMENTS[:4]


@pytest.fixture
def other_model(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "other")
    weights = load_file(folder / "model.safetensors")
    doubled = {name: 2 * tensor for name, tensor in weights.items()}
    save_file(doubled, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def test_the_manifest_says_what_was_run(config, tiny):
    with open_run(replace(config, limit=10, protocol="guided", seed=3)) as run:
        statements = run.statements(dialogue_statements)
        judged = run.judgments(statements).load()
        run.trials(judged)
        run.provenance.save_results("study", {}, interp.RunConfig)
    manifest = read_manifest(config.out)
    assert (manifest.format, manifest.seed) == (1, 3)
    assert manifest.model.revision == tiny.id.revision
    assert manifest.data["dialogue_statements"].n == len(statements) == 20
    assert manifest.cuts == judged.protocol.cuts != {}
    assert "<|im_start|>" in manifest.prompts["judgment"]
    assert statements[0].text in manifest.prompts["judgment"]
    assert manifest.prompts["challenge"].endswith("Let me check.")
    assert {"torch", "transformer-lens"} <= set(manifest.libraries)
    overview = read_results(config.out)["run"]
    assert (overview["model"], overview["protocol"]) == (tiny.id.name, "guided")


def test_a_folder_asks_the_hub_for_its_own_commit(config, tiny_folder, tmp_path, monkeypatch):
    old, new = (shutil.copytree(tiny_folder, tmp_path / "hub" / (c * 40)) for c in "ab")
    commits = {None: old, old.name: old, new.name: new}
    monkeypatch.setattr(
        "interp.model.loading.source.snapshot_download", lambda _, revision, **__: commits[revision]
    )
    monkeypatch.setattr("interp.model.loading.source.file_exists", lambda *_: False)
    for limit in (2, 4):
        with open_run(replace(config, model="some/model", limit=limit)) as run:
            run.judgments(run.statements(dialogue_statements))
            assert run.subject.id.revision == old.name
        commits[None] = new


def test_settings_are_merged_across_studies_but_the_machines_are_left_out(config):
    @dataclass(frozen=True, kw_only=True)
    class OtherConfig(RunConfig):
        strength: float = 2.0

    for one in (OtherConfig(**asdict(config)), replace(config, limit=8)):
        with open_run(one) as run:
            run.begin()
    settings = read_settings(config.out)
    assert (settings["strength"], settings["limit"], settings["max_new_tokens"]) == (2.0, 8, 4)
    assert not {"out", "device", "workers", "ray_address"} & set(settings)


def test_a_command_that_fails_its_checks_changes_nothing(config):
    def fail():
        too_long = replace(config, limit=4, max_new_tokens=10**6)
        with pytest.raises(InputError), open_run(too_long) as run:
            run.check_dialogue(run.statements(dialogue_statements))

    fail()
    assert not config.out.exists()
    both_turns(config, FEW)
    before = snapshot(config.out)
    fail()
    assert snapshot(config.out) == before


def test_a_folder_is_not_bound_to_a_model_that_never_ran(config, other_model):
    with open_run(replace(config, model=str(other_model))) as run:
        run.begin()
    both_turns(config, FEW)
    assert read_settings(config.out)["model"] == config.model


def test_another_model_revision_or_dtype_is_refused_by_name(config, tiny_folder, other_model):
    both_turns(config, FEW)
    before = snapshot(config.out)
    with pytest.raises(InputError, match=f"its model is .*, not {other_model}"):
        both_turns(config, FEW, model=str(other_model))
    with pytest.raises(InputError, match="its dtype is float32, not bfloat16"):
        both_turns(config, FEW, dtype="bfloat16")
    assert snapshot(config.out) == before

    tuned = replace(config, model=str(other_model), out=config.out.with_name("tuned"))
    both_turns(tuned, FEW)
    shutil.copy(f"{tiny_folder}/model.safetensors", other_model)
    with pytest.raises(InputError, match="another: its revision is"):
        both_turns(tuned, FEW)


def test_the_model_and_the_folder_can_move(config, tiny_folder, tmp_path):
    first = both_turns(config, FEW, dtype="bfloat16")
    model = shutil.copytree(tiny_folder, tmp_path / "moved-model")
    folder = config.out.rename(tmp_path / "moved-run")
    assert both_turns(config, FEW, model=str(model), out=folder) == first
    assert len(shards(folder, "*")) == 2


def test_without_its_manifest_a_folder_still_lends_no_pass_to_another_model(config, other_model):
    first = both_turns(config, FEW)
    (config.out / "run.json").unlink()
    assert both_turns(config, FEW, model=str(other_model))["margin"] != first["margin"]


def test_a_second_writer_and_a_newer_format_are_refused(config):
    with open_run(config) as run:
        run.begin()
        with pytest.raises(InputError, match="Another process is writing"):
            both_turns(config, FEW)
    path = config.out / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="format version 2"):
        both_turns(config, FEW)


def three_studies(config):
    with open_run(config) as run:
        run.commitments(run.statements(transfer_statements))
        run.provenance.save_results("no_dialogue", {"warnings": []}, interp.RunConfig)
        run.judgments(run.statements(dialogue_statements))
        run.provenance.save_results("first_turn", {"warnings": []}, interp.RunConfig)
        run.trials(run.judgments(run.statements(dialogue_statements)).load())
        run.provenance.save_results("both_turns", {"warnings": []}, interp.RunConfig)


def out_of_date_after(config):
    """Begin another study with these settings, and give the warnings that earlier ones gain."""
    with open_run(config) as run:
        run.statements(dialogue_statements)
        run.begin()
    results = read_results(config.out)
    return {key: " ".join(one["warnings"]) for key, one in results.items() if one.get("warnings")}


def test_results_are_flagged_while_settings_that_they_used_differ(config):
    config = replace(config, limit=4)
    three_studies(config)
    flagged = out_of_date_after(replace(config, max_new_tokens=3))
    assert list(flagged) == ["both_turns"]
    assert "--max-new-tokens was 4, now 3" in flagged["both_turns"]
    assert list(out_of_date_after(replace(config, protocol="guided"))) == [
        "first_turn",
        "both_turns",
    ]
    assert len(out_of_date_after(replace(config, limit=6))) == 3
    assert len(out_of_date_after(replace(config, data=("capitals",)))) == 3
    assert out_of_date_after(config) == {}


def test_results_are_flagged_when_a_data_file_is_edited(config, tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text("statement,label\nIce is cold.,1\nIce is hot.,0\n")
    config = replace(config, data=(str(file),))
    three_studies(config)
    assert out_of_date_after(config) == {}
    file.write_text("statement,label\nIce is cold.,0\nIce is hot.,1\n")
    flagged = out_of_date_after(config)
    assert len(flagged) == 3 and "the statements have changed" in flagged["no_dialogue"]
