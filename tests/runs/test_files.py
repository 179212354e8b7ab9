import json
import subprocess
import sys

import numpy as np
import pytest

from interp.disk import sole_writer
from interp.errors import InputError
from interp.results import RULES
from interp.stats.estimate import Estimate
from interp.store.files import (
    read_finished,
    read_results,
    read_settings,
    read_token_view,
    write_results,
)


def test_results_are_merged_as_plain_json(tmp_path):
    write_results(tmp_path, "one", {"auc": Estimate(0.75, 0.5, 1.0, 8), "n": np.int64(3)})
    written = write_results(tmp_path, "two", {"rates": np.array([0.5]), "led": np.bool_(True)})
    assert written == {"rates": [0.5], "led": True, "rules": RULES}
    assert read_results(tmp_path) == {
        "one": {"auc": {"value": 0.75, "low": 0.5, "high": 1.0, "n": 8}, "n": 3, "rules": RULES},
        "two": written,
    }


def test_a_number_that_is_not_finite_becomes_null_and_is_named(tmp_path):
    write_results(tmp_path, "study", {"lead": {"all": [1.0, np.nan]}, "warnings": ["Earlier."]})
    text = (tmp_path / "results.json").read_text()
    study = json.loads(text, parse_constant=pytest.fail)["study"]
    assert study["lead"] == {"all": [1.0, None]}
    assert study["warnings"][0] == "Earlier." and "lead.all" in study["warnings"][1]


def test_a_folder_with_nothing_in_it(tmp_path):
    assert read_settings(tmp_path) == {}
    assert read_token_view(tmp_path) is None
    with pytest.raises(InputError, match=r"no results\.json"):
        read_finished(tmp_path)


@pytest.mark.parametrize("content", ['{"format": 1, "mod', "[]", '{"format": 1}', ""])
def test_a_damaged_manifest_is_named(tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        read_settings(tmp_path)


def test_a_newer_format_is_neither_read_nor_written(tmp_path):
    write_results(tmp_path, "audit", {})
    (tmp_path / "run.json").write_text('{"format": 2}')
    for use in (read_settings, read_results, lambda folder: write_results(folder, "audit", {})):
        with pytest.raises(InputError, match="format version 2"):
            use(tmp_path)


def test_a_file_is_not_a_run_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="as a run folder"):
        write_results(tmp_path / "file", "audit", {})


def test_a_second_process_is_refused_and_needs_no_torch(tmp_path):
    script = (
        "import sys; from interp.store.files import write_results\n"
        "assert 'torch' not in sys.modules\n"
        "write_results(sys.argv[1], 'audit', {})"
    )
    with sole_writer(tmp_path):
        second = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True)
    assert b"Another process is writing" in second.stderr
    assert not (tmp_path / "results.json").exists()
