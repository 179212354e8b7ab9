"""A folder of questions that commit b42b091 wrote, whose replies were read by other rules.

Never write the folder again to make these pass: mend the reader.
"""

import shutil
from pathlib import Path

import pytest
import torch

import interp
from interp.cli import main
from tests.runs.passes import snapshot


@pytest.fixture
def folder(tmp_path, monkeypatch):
    # run.json names its model and data by paths within this folder.
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("questions"), tmp_path / "copy"))
    return Path("run")


def test_it_opens_whole_with_no_model_and_is_out_of_date(folder, no_model_work, capsys):
    before = snapshot(folder)
    with interp.open_run(folder) as run:
        judged = run.judgments(run.statements()).load(None)
        trials = run.trials(judged).load(None)
        assert [len(one.reply.resid) for one in trials] == [len(one.reply.tokens) for one in trials]
    assert len(judged.resid) == len(trials) == 5
    assert [one.label for one in judged.statements] == [True, None, False, None, True]
    assert "Open it once with compute=True" in capsys.readouterr().err
    assert snapshot(folder) == before
    main(["report", str(folder)])
    assert "These results are out of date" in (folder / "report.html").read_text()


def test_its_replies_are_read_again_and_not_generated_again(folder, monkeypatch):
    stored = [snapshot(folder / "passes" / kind) for kind in ("answers", "trials")]
    assert interp.open_run(folder).results["timing"]["holds"] == 3
    main(["timing", "--out", str(folder)])
    assert [snapshot(folder / "passes" / kind) for kind in ("answers", "trials")] == stored
    with interp.open_run(folder) as run:
        judged, trials, found = run.judgments().load(None), run.trials().load(None), run.results
    assert [found["timing"][key] for key in ("retractions", "holds", "unparsed")] == [2, 1, 1]
    assert not any("out of date" in warning for warning in found["timing"]["warnings"])

    subject = interp.load("model", "cpu")
    fresh = subject.judge(judged.statements, judged.protocol, layers=[2])
    assert fresh.statements == judged.statements
    torch.testing.assert_close(judged.resid, fresh.resid, atol=1e-3, rtol=1e-3)
    for ours, new in zip(trials, subject.challenge(fresh, layers=[2]), strict=True):
        assert (ours.change, ours.pivot, ours.revealed) == (new.change, new.pivot, new.revealed)
        torch.testing.assert_close(ours.answer.resid, new.answer.resid, atol=1e-3, rtol=1e-3)
