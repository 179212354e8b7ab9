"""The one check before a command, and what happens if the disk runs low all the same."""

import re
import shutil
from dataclasses import replace

import pytest
import torch
import transformers

import interp
from benchmarks.memory import QWEN_7B
from interp.cli import main
from interp.errors import InputError
from interp.model.loading import source
from interp.run import open_run
from tests.models import make_model, make_tokenizer
from tests.runs.passes import STATEMENTS, assert_same_to_rounding, both_turns, shards
from tests.simulated_gpu import simulated_gpus

QWEN = "Qwen/Qwen2.5-7B-Instruct"
OPEN_QUESTIONS = "question,answer\nWho wrote Emma?,Austen\nWho is Zeus?,A god"
UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}


class Downloading(BaseException):
    pass


@pytest.fixture
def qwen_on_the_hub(tmp_path, monkeypatch):
    """Its small files are served, and asking for its weights raises `Downloading`."""
    snapshot = tmp_path / "hub" / ("a" * 40)
    make_tokenizer().save_pretrained(snapshot)
    transformers.Qwen2Config(**QWEN_7B, dtype="bfloat16").save_pretrained(snapshot)

    def download(name, patterns, revision=None):
        if patterns == source.WEIGHT_FILES:
            raise Downloading
        return snapshot

    monkeypatch.setattr(source, "_download", download)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with simulated_gpus():
        yield snapshot


def set_free_disk(monkeypatch, free):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=free()))


def disk_said(text):
    ((size, unit),) = re.findall(r"^  The .* about ([\d.]+) (\w+) of disk", text, re.MULTILINE)
    return float(size) * UNITS[unit]


def test_the_readmes_command_is_let_through_with_35_gb(
    qwen_on_the_hub, tmp_path, monkeypatch, capsys
):
    set_free_disk(monkeypatch, lambda: 35 * 10**9)
    with pytest.raises(Downloading):
        main(["run", "--model", QWEN, "--out", str(tmp_path / "run")])
    said = capsys.readouterr().err
    assert f"{QWEN} will run on cuda:0 (simulated), with bfloat16 weights and bfloat16" in said
    assert "17.5 GB of memory on cuda:0" in said and f"download of {QWEN} (15.2 GB)" in said
    assert 30e9 < disk_said(said) < 35e9


def test_with_less_it_is_refused_before_the_download(
    qwen_on_the_hub, tmp_path, monkeypatch, capsys
):
    set_free_disk(monkeypatch, lambda: 25 * 10**9)
    command = ["run", "--model", QWEN, "--out", str(tmp_path / "run")]
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert re.search(r"Error: .*25\.0 GB is available.*--layers.*HF_HOME", capsys.readouterr().err)
    assert not (tmp_path / "run").exists()
    with pytest.raises(Downloading):
        main([*command, "--layers", "14", "21", "28"])
    (qwen_on_the_hub / "model.safetensors").touch()  # once it is there, 25 GB is enough
    with pytest.raises(Downloading):
        main(command)


def test_a_graders_weights_count_too(qwen_on_the_hub, tiny_folder, tmp_path, monkeypatch, capsys):
    set_free_disk(monkeypatch, lambda: 10 * 10**9)
    (tmp_path / "open.csv").write_text(OPEN_QUESTIONS)
    flags = ["--data", str(tmp_path / "open.csv"), "--max-new-tokens", "8", "--grader", QWEN]
    with pytest.raises(SystemExit, match="2"):
        main(["layers", "--model", tiny_folder, "--out", str(tmp_path / "run"), *flags])
    assert disk_said(capsys.readouterr().err) == 15.2e9


def test_a_model_and_its_grader_must_fit_in_memory_together(
    qwen_on_the_hub, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("interp.model.loading.needs.free_memory", lambda *_: 24 * 10**9)
    set_free_disk(monkeypatch, lambda: 10**11)
    (data := tmp_path / "open.csv").write_text(OPEN_QUESTIONS)
    flags = ["--data", str(data), "--grader", "Qwen/another-7B", "--out", str(tmp_path / "run")]
    with pytest.raises(SystemExit, match="2"):
        main(["layers", "--model", QWEN, *flags])
    assert re.search(r"Error: .*another-7B.*35\.0 GB of memory on cuda", capsys.readouterr().err)


def test_loading_from_python_checks_the_download(qwen_on_the_hub, monkeypatch, capsys):
    with pytest.raises(Downloading), monkeypatch.context() as patch:
        set_free_disk(patch, lambda: 16 * 10**9)
        interp.load(QWEN)
    assert "Downloading 15.2 GB of weights, to run on cuda:0" in capsys.readouterr().err
    set_free_disk(monkeypatch, lambda: 15 * 10**9)
    with pytest.raises(InputError, match=r"15\.2 GB of disk.*HF_HOME"):
        interp.load(QWEN)


def test_the_estimate_is_close_to_what_is_written_and_is_not_repeated(tmp_path, capsys):
    def never_stop(model, tokenizer):
        model.lm_head.weight[tokenizer.eos_token_id] = 0

    model = make_model(tmp_path / "model", change=never_stop)
    command = ["timing", "--model", model, "--out", str(tmp_path / "run"), "--device", "cpu"]
    command += ["--limit", "32", "--max-new-tokens", "24", "--resamples", "20", "--samples", "0"]
    main(command := [*command, "--force-every", "0"])
    written = sum(path.stat().st_size for path in tmp_path.glob("run/passes/*/*"))
    assert 0.8 < written / disk_said(capsys.readouterr().err) <= 1
    main(command)
    assert "will need" not in capsys.readouterr().err


@pytest.mark.parametrize("lacking", ["disk", "main memory"])
def test_a_pass_with_too_little_room_is_refused_before_the_model_loads(
    config, monkeypatch, lacking
):
    both_turns(config, STATEMENTS[:6])
    if lacking == "disk":
        set_free_disk(monkeypatch, lambda: 1000)
    else:
        monkeypatch.setattr("interp.store.budget.free_memory", lambda *_: 1000)
    monkeypatch.setattr("interp.store.cache.load", lambda *_, **__: pytest.fail("loaded"))
    with open_run(config) as run:
        run.trials(run.judgments(STATEMENTS[:6]).record)
        with pytest.raises(InputError, match=rf"about .* of {lacking}.* 1\.0 kB.*--layers"):
            run.judgments(STATEMENTS)


def test_replies_that_outgrow_the_disk_stop_cleanly_and_resume(config, tmp_path, monkeypatch):
    config = replace(config, max_new_tokens=16)
    unbroken = both_turns(config, out=tmp_path / "unbroken")
    size = sum(path.stat().st_size for path in (tmp_path / "unbroken").glob("passes/*/*"))

    def free():
        return size - sum(path.stat().st_size for path in config.out.glob("passes/*/*"))

    with (
        monkeypatch.context() as patch,
        pytest.raises(InputError, match=r"nearly full.*same command"),
    ):
        patch.setattr("interp.store.budget._likely_length", lambda limit: 1)
        set_free_disk(patch, free)
        both_turns(config)
    kept = shards(config.out, "trials")
    assert kept and free() > 0 and not any(config.out.rglob("*.partial"))
    assert_same_to_rounding(both_turns(config), unbroken)
    assert {*kept} < {*shards(config.out, "trials")}
