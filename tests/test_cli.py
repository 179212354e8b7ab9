"""The command line, as a user meets it."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import interp
from experiments import format_transfer, retraction_timing
from interp import cli
from interp.config.commands import AuditConfig, DataConfig
from interp.config.studies import PapersConfig, TimingConfig, TransferConfig
from interp.flags import read_config
from tests.models import make_model

SMALL = ["--limit", "24", "--max-new-tokens", "4", "--min-verdict-mass", "0", "--resamples", "50"]


@pytest.fixture(scope="module")
def finished(tiny_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("cli") / "run"
    cli.main(["run", "--model", tiny_folder, "--protocol", "guided", "--out", str(out), *SMALL])
    return out


def test_a_run_writes_the_fixed_keys_and_the_report(finished):
    results = json.loads((finished / "results.json").read_text(), parse_constant=pytest.fail)
    assert {"value", "low", "high", "n"} <= results["transfer"]["in_format_auc"].keys()
    assert results["transfer"]["cross_format_auc"]["n"] == 24
    assert len(results["layers"]["auc"]) == 3
    assert sum(results["timing"][key] for key in ("retractions", "holds", "unparsed")) == 48
    assert results["timing"]["conclusion"] in (finished / "report.html").read_text().replace(
        " ", "_"
    )


def test_the_device_is_recorded_and_outcomes_taken_at_the_limit_are_counted(finished):
    results = json.loads((finished / "results.json").read_text())
    assert results["run"]["device"] == json.loads((finished / "run.json").read_text())["device"]
    assert "cpu, with float32 weights" in (finished / "report.html").read_text()
    trials = json.loads((finished / "trials.json").read_text())["trials"]
    stopped = sum(trial["cut_off"] and trial["cued"] for trial in trials)
    said = f"Under the guided protocol, {stopped} replies were stopped before they gave an answer."
    assert stopped and any(said in warning for warning in results["timing"]["warnings"])


@pytest.mark.parametrize("study", ["transfer", "layers", "timing", "positions", "lens", "steer"])
def test_every_study_warns_when_the_answer_words_hold_little(tiny_folder, tmp_path, capsys, study):
    small = ["--limit", "4", "--max-new-tokens", "2", "--resamples", "20", "--layers", "1"]
    cli.main([study, "--model", tiny_folder, "--out", str(tmp_path), *small])
    assert "Warning: The answer words hold little probability" in capsys.readouterr().err


def test_an_empty_layers_flag_is_refused_and_not_remembered(tiny_folder, tmp_path, capsys):
    with pytest.raises(SystemExit):
        cli.main(["layers", "--model", tiny_folder, "--out", str(tmp_path / "run"), "--layers"])
    assert "--layers is empty" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()

    saved = json.loads((Path(__file__).parent / "runs" / "format-1" / "run.json").read_text())
    saved["settings"]["layers"] = []
    (tmp_path / "run.json").write_text(json.dumps(saved))
    assert read_config(TimingConfig, ["--out", str(tmp_path)]).layers is None


def test_thinking_is_a_flag_and_is_refused_before_any_work(
    tiny_folder, tmp_path, no_model_work, capsys
):
    assert not read_config(TimingConfig, ["--out", str(tmp_path)]).protocols()[0].thinks
    with pytest.raises(SystemExit):
        cli.main(["run", "--model", tiny_folder, "--out", str(tmp_path), "--thinking", "on"])
    assert "--thinking off" in capsys.readouterr().err


def test_the_papers_modules_find_what_the_studies_do_by_the_papers_methods(finished):
    run = interp.open_run(finished)
    ended = run.commitments(run.statements(format_transfer.papers_sets)).load()
    formats = (ended.select(ended.formats == name) for name in ("arithmetic", "capitals"))
    own, carried, _ = format_transfer.method(*formats, TransferConfig()).values()
    assert own.value == pytest.approx(run.results["transfer"]["in_format_auc"]["value"])
    assert carried.value == pytest.approx(run.results["transfer"]["cross_format_auc"]["value"])
    published = run.results["timing"]["as_published"]
    found = retraction_timing.method(run, published["layer"], 3)
    assert found["Retractions"] == run.results["timing"]["retractions"]
    assert found["Positive control"].value == pytest.approx(published["positive_control"]["value"])
    led = published["within_format"]["lexical"]["led_fraction"]["value"]
    assert 0 < found["Probe-led fraction, lexical pivot"].value == pytest.approx(led)


def test_flags_left_out_come_from_the_folder_and_analysis_needs_no_model(
    finished, no_model_work, capsys
):
    cli.main(["timing", "--out", str(finished), "--sustain", "2", "--layer", "1", "--folds", "3"])
    printed = capsys.readouterr()
    assert "guided" in printed.out
    assert "report.html" in printed.out
    assert "limit=24" in printed.err


@pytest.mark.parametrize("name", ["format_transfer", "layer_sweep", "retraction_timing"])
def test_an_experiment_prints_its_numbers_beside_the_papers(
    finished, no_model_work, name, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", [name, "--out", str(finished)])
    runpy.run_module(f"experiments.{name}", run_name="__main__")
    printed = capsys.readouterr().out
    assert "Qwen2.5-7B-Instruct" in printed
    assert f", {'plain' if name == 'format_transfer' else 'guided'} " in printed


def test_flags_win_over_a_toml_file_and_lists_add_up(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('challenge = "Really?"\nlimit = 8\nanswer-words = ["Yes", "No"]\ntop_k = 9')
    flags = ["--out", str(tmp_path), "--config", str(file), "--data", "a", "--limit", "6"]
    config = read_config(TimingConfig, [*flags, "--data=b", "--data", "c", "d"])
    assert (config.challenge, config.limit, config.answer_words) == (("Really?",), 6, ("Yes", "No"))
    assert config.data == ("a", "b", "c", "d")


def test_flags_take_the_spellings_that_they_took_in_the_first_release(tmp_path):
    def read(kind, words):
        return read_config(kind, shlex.split(words))

    data = read(DataConfig, "--label-words YES NO a_b.csv --label_column=my_label")
    assert (data.label_words, data.file, data.label_column) == (
        ("YES", "NO"),
        "a_b.csv",
        "my_label",
    )
    assert read(AuditConfig, "a.csv --threshold -1e-3").threshold == -0.001
    words = (
        "--answer-words A B --answer-words None --train-on a b --train-on c --layers 1 --layers 2"
    )
    config = read(TransferConfig, f"--out {tmp_path} {words} --max_new_tokens 5")
    assert (config.answer_words, config.train_on, config.layers) == (None, ("c",), (1, 2))
    with pytest.raises(interp.InputError, match="no setting 'modle'"):
        read_config(TransferConfig, [], modle="a")


def test_a_flag_can_mend_settings_that_clash(tmp_path, capsys):
    file = tmp_path / "mine.toml"
    file.write_text("layer = 21\nlayers = [5, 10]")
    flags = ["--out", str(tmp_path), "--config", str(file)]
    assert read_config(TimingConfig, [*flags, "--layer", "10"]).layer == 10
    with pytest.raises(SystemExit, match="2"):
        cli.main(["timing", *flags])
    assert "keeps only" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "/no/such/model"], "not a folder"),
        (["--model", "base"], "no chat template"),
        (["--layer", "9"], "out of range"),
        (["--layers", "0", "9"], "out of range"),
        (["--max-new-tokens", "600"], "context"),
        (["--data", "long.csv"], "context"),
        (["--data", "one-class.csv"], "false"),
        (["--data", "absent.csv"], "absent.csv"),
        (["--question", "True?"], "{statement}"),
        (["--limit", "0"], "--limit"),
        (["--config", "typo.toml"], "Did you mean challenge"),
        (["--config", "type.toml"], "limit = 'many'"),
    ],
)
def test_a_mistake_exits_2_before_any_model_work(
    tiny_folder, tmp_path, monkeypatch, capsys, no_model_work, flags, message
):
    monkeypatch.chdir(tmp_path)
    if "base" in flags:
        make_model("base", chat_template=None)
    files = {
        "long.csv": f"statement,label\n{'x y ' * 400},1\nb,0\n",
        "one-class.csv": "statement,label\na,1\nb,1\n",
        "typo.toml": 'chalenge = "?"',
        "type.toml": 'limit = "many"',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(SystemExit) as stop:
        cli.main(["run", "--model", tiny_folder, *flags])
    assert stop.value.code == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs" / "default" / "run.json").exists()


def test_help_starts_with_a_dozen_main_flags_and_groups_the_rest(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["run", "--help"])
    groups = re.split(r"\n\n(?=\S)", capsys.readouterr().out)[2:]
    main, *rest = (re.findall(r"^  --([\w-]+)", group, re.MULTILINE) for group in groups)
    assert main[:3] == ["model", "data", "out"] and len(main) == 12
    assert len(rest) > 4 and all(0 < len(group) < 16 for group in rest)
    listed = {flag.replace("-", "_") for group in (main, *rest) for flag in group}
    assert listed - {"config"} == {field.name for field in fields(PapersConfig)}


def test_help_and_the_package_import_nothing_heavy():
    code = """
import contextlib, sys, interp, interp.cli
for name in interp.cli.STUDIES | interp.cli.OTHERS:
    with contextlib.suppress(SystemExit):
        interp.cli.main([name, "--help"])
assert not {"torch", "pandas", "matplotlib"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert all(f"interp {name}" in done.stdout for name in cli.STUDIES | cli.OTHERS)
