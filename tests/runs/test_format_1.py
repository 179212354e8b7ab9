"""A folder written in format 1 opens in every later release, without its model.

Never write the folder again to make these pass: mend the reader.
"""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from interp.config.studies import LayersConfig
from interp.lenses.tuned import TunedLens
from interp.probes.probe import Probe
from interp.reporting import write_report
from interp.store.files import read_manifest, read_results, read_settings
from interp.store.shards import Store

COMMITMENT = "fd105eef0e283875beb09ff5804c3318"
JUDGMENT = "b77d2dbf2ebfa388ff6fff4253b1047f"
TRIAL = "c4619daf061bdcb9d65b3ee90810ced3"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "run")


def find(folder, kind, key):
    return Store(folder / "passes" / kind).find([key], (2,))[0]


def test_its_settings_results_and_report(folder):
    assert read_manifest(folder).format == 1
    assert LayersConfig.__dataclass_fields__.keys() >= read_settings(folder).keys()
    assert read_results(folder)["layers"]["best_layer"] == 2
    assert "0.436" in write_report(folder).read_text()


def test_its_commitments(folder):
    assert find(folder, "commitments", COMMITMENT).value("top_ids") == [360, 362, 58]


def test_its_probe_scores_its_judgments(folder):
    shard, row, _ = place = find(folder, "judgments", JUDGMENT)
    assert place.value("margin") == pytest.approx(0.8898616)
    probe = Probe.load(folder / "probes" / "wrong.safetensors")
    assert probe.model.revision == read_manifest(folder).model.revision
    score = probe.score(shard.states([probe.layer], row, row + 1)[:, 0])
    assert score.item() == pytest.approx(0.320768, abs=1e-5)


def test_its_trials(folder):
    shard, _, first = place = find(folder, "trials", TRIAL)
    assert (place.value("tokens"), first, place.value("pivot")) == (["ap", "[", " foll"], 4, 3)
    assert shard.states([2], 1, 2)[0, 0, :2].tolist() == pytest.approx([0.2435087, 3.3407087])


def test_a_lens_laid_out_as_the_manual_says(tiny, tmp_path):
    weight, bias, resid = torch.randn(32, 32), torch.randn(32), torch.randn(3, 32)
    metadata = {"kind": "tuned_lens", "format_version": "1", "model": "tiny"}
    path = tmp_path / "lens.safetensors"
    save_file({"1.weight": weight, "1.bias": bias}, path, metadata | {"revision": tiny.id.revision})
    translated = TunedLens.load(path, tiny).translate(resid, 1)
    torch.testing.assert_close(translated, resid + resid @ weight + bias)
