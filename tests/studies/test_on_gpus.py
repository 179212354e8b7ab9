"""Every study, and the GPU benchmark, on a simulated pair of GPUs."""

import gzip
import json
import re

import pytest

from benchmarks import gpu
from interp.cli import main
from tests.released.pinned import EXPECTED, HERE, SHARED, compute, differences
from tests.simulated_gpu import simulated_gpus

PAIR = "--device cuda:0,cuda:1"


@pytest.mark.slow
def test_every_study_gives_the_results_of_a_cpu(tmp_path):
    with simulated_gpus() as gpus:
        found = compute(tmp_path, f"{PAIR} --dtype float32")
    assert gpus.transfers
    assert not differences(json.loads(gzip.decompress(EXPECTED.read_bytes())), found)


@pytest.mark.slow
def test_the_timing_study_runs_in_bfloat16(tmp_path):
    with simulated_gpus():
        main(
            [
                *f"timing {SHARED} {PAIR}".split(),
                "--model",
                str(HERE / "model"),
                "--out",
                str(tmp_path),
            ]
        )
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest["model"]["compute_dtype"] == "bfloat16"
    assert "cuda:1 (simulated)" in manifest["device"]


@pytest.mark.slow
def test_the_gpu_benchmark_runs_at_a_small_size(tmp_path, monkeypatch, capsys):
    small = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    small |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 2048}
    monkeypatch.setattr(gpu, "QWEN_7B", gpu.QWEN_7B | small)
    monkeypatch.setattr("benchmarks.engine.product_limit", lambda *_: 1e11)
    with simulated_gpus():
        gpu.main(limit=6, max_new_tokens=6, rounds=1, folder=tmp_path)
    printed = capsys.readouterr().out
    assert len(re.findall(r"(?m)^  transformers .* 1.00 x transformers", printed)) == 3
    assert "All of `interp run`" in printed
