"""`interp.open_run` on a path."""

import shutil

import pytest
import torch

import interp
from interp.cli import main

SETTINGS = {"limit": 6, "protocol": "guided", "max_new_tokens": 3, "seed": 7, "cue": " So it is"}


@pytest.fixture(scope="module")
def made(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("open") / "run"
    with interp.open_run(folder, compute=True, model=tiny_folder, layers=(1, 2), **SETTINGS) as run:
        judged, trials = run.judgments().load(None), list(run.trials().load(None))
        interp.Probe.fit(judged, "truth", layer=1).save(run.probes / "mine.safetensors")
        run.provenance.save_results(
            "count", {"summary": "Twelve.", "n": len(trials)}, interp.RunConfig
        )
    return folder, judged, trials


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "moved")


def test_a_folder_gives_what_was_stored_under_its_own_settings(made, folder, no_model_work):
    _, judged, trials = made
    run = interp.open_run(str(folder))
    assert {name: getattr(run.config, name) for name in SETTINGS} == SETTINGS
    assert torch.equal(run.judgments().load(layers=[2]).at(2), judged.at(2))
    opened = run.trials().load(layers=[1])
    expected = run.probe("mine").score(trials)
    for _ in range(2):
        torch.testing.assert_close(run.probe("mine").score(opened), expected)
    assert opened[-1].statement == trials[-1].statement
    assert [trial.reply.text for trial in opened[2:5]] == [t.reply.text for t in trials[2:5]]
    assert (len(opened), run.results["count"]["n"]) == (12, 12)


def test_what_is_missing_is_computed_only_when_asked_for(folder):
    new = interp.capitals(2)
    with interp.open_run(folder) as run:
        for ask in (lambda: run.judgments(new), lambda: run.trials(temperature=1.0)):
            with pytest.raises(interp.InputError, match=r"lacks \d+ .* compute=True"):
                ask()
        with pytest.raises(interp.InputError, match="open for reading"):
            run.save_token_view("more", {})
        with pytest.raises(interp.InputError, match=r"no probe 'wrong'\. It holds: mine"):
            run.probe()
    with interp.open_run(folder, compute=True) as run:
        margin = run.judgments(new).load().margin
    assert torch.equal(interp.open_run(folder).judgments(new).load().margin, margin)


def test_reading_neither_waits_for_a_writer_nor_removes_anything(folder, capsys):
    with interp.open_run(folder, compute=True):
        unfinished = folder / "passes" / "judgments" / "000009-abc.safetensors"
        unfinished.touch()
        (damaged,) = folder.glob("passes/trials/*.parquet")
        damaged.write_bytes(b"")
        run = interp.open_run(folder)
        assert len(run.judgments()) == 12
        with pytest.raises(interp.InputError, match="lacks 12 trials"):
            run.trials()
    assert unfinished.exists() and damaged.exists()
    assert "is damaged" in capsys.readouterr().err


def test_results_and_probes_need_no_model_and_a_moved_one_can_be_named(folder, tiny_folder):
    manifest = folder / "run.json"
    manifest.write_text(manifest.read_text().replace(tiny_folder, str(folder / "gone")))
    run = interp.open_run(folder)
    assert run.probe("mine").layer == 1 and "count" in run.results
    with pytest.raises(interp.InputError, match="gone"):
        run.judgments()
    assert len(interp.open_run(folder, model=tiny_folder).trials()) == 12


def test_other_statements_than_the_folders_are_pointed_out(folder, capsys):
    interp.open_run(folder).statements()
    assert capsys.readouterr().err == ""
    interp.open_run(folder, limit=4).statements()
    assert "not those that" in capsys.readouterr().err


def test_a_folder_with_no_run_or_no_model_is_named_and_not_made(tmp_path):
    with pytest.raises(interp.InputError, match=r"no results\.json in .*typo"):
        interp.open_run(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    scores = tmp_path / "scores.csv"
    scores.write_text("trial,position,score,pivot,event\n0,0,1,1,1\n1,0,0,1,0\n")
    main(["audit", str(scores), "--out", str(tmp_path)])
    assert interp.open_run(tmp_path).results["audit"]["events"] == 1
    with pytest.raises(interp.InputError, match="holds no model passes"):
        interp.open_run(tmp_path).judgments()
    with pytest.raises(interp.InputError, match="no setting 'modle'"):
        interp.open_run(tmp_path, modle="x")
