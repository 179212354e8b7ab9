"""A run folder that the first release wrote.

Never write the folder again to make these pass: mend the reader.
"""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import interp
from interp.cli import main
from interp.config.studies import BUILT_IN
from interp.model.computer import Computer
from interp.report.views import every_result
from interp.reporting import write_report
from interp.results import from_json
from tests.sections import released_results

HERE = Path(__file__).parent


@pytest.fixture
def folder(copy_of):
    return copy_of("run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_opens_whole_with_no_model_and_no_change(folder, no_model_work, capsys):
    before = contents(folder)
    with interp.open_run(folder) as run:
        judged, trials = run.judgments().load(layers=[2]), run.trials().load(layers=[2])
        assert judged.wrong.sum() == run.results["layers"]["n_wrong"]
        assert sum(trial.retracted for trial in trials) == run.results["timing"]["retractions"] == 9
        shown = json.loads((folder / "trials.json").read_text())
        series = next(one for one in shown["series"] if one["layer"] == 2)
        scores = run.probe("wrong-layer-02").score(trials)
    for ours, theirs in zip(scores, series["scores"], strict=True):
        assert ours.tolist() == pytest.approx(theirs, abs=2e-3)
    assert "lacks 24 endings" in capsys.readouterr().err
    assert contents(folder) == before


def test_its_studies_run_again_with_no_judgment_or_reply_computed(folder, monkeypatch):
    for name in ("judgments", "commitments", "trials"):
        monkeypatch.setattr(Computer, name, lambda *_, **__: pytest.fail("computed again"))
    stored, then = contents(folder / "passes"), interp.open_run(folder).results
    main(["run", "--out", str(folder)])
    now = interp.open_run(folder).results
    for now_auc, then_auc in zip(
        *(one["layers"]["published"]["auc"] for one in (now, then)), strict=True
    ):
        assert now_auc["value"] == pytest.approx(then_auc["value"])
    assert contents(folder / "passes").items() >= stored.items()


def test_its_report_and_comparison_need_no_torch(folder):
    shutil.copytree(folder, "other")
    code = """
import sys, interp.cli
interp.cli.main(["compare", "run", "other"])
interp.cli.main(["report", "other"])
for name in interp.config.studies.BUILT_IN:
    __import__(f"interp.sections.{name}")
assert "torch" not in sys.modules
"""
    environment = os.environ | {"PYTHONPATH": str(HERE.parents[1])}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=environment)
    assert done.returncode == 0, done.stderr
    main(["report", str(folder)])
    page = (folder / "report.html").read_text("utf-8")
    assert "9 retractions" in page and "an earlier release computed them" in page
    assert "Token view" not in page


@pytest.mark.parametrize(
    "study", [name for name in BUILT_IN if name not in ("replay", "guard", "reasoning")]
)
def test_its_results_are_shown_in_the_general_table(study, tmp_path):
    audit = released_results("results")["audit"]
    del audit["stretches"], audit["rules"]
    found = (released_results("first_reference") | {"audit": audit})[study]
    (tmp_path / "results.json").write_text(json.dumps({study: found}))
    page = html.unescape(write_report(tmp_path).read_text("utf-8"))
    assert "Out of date." in page and page.count("<table") == 1 and "<img" not in page
    (table,) = every_result(from_json(found))
    cells = [cell for row in table.rows for cell in row]
    text = re.sub("<[^>]*>", "", page)
    for words in (*found["summary"].splitlines(), *found["warnings"], *cells):
        assert words in page or words in text
