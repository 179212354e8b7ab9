"""The studies give the known answer on one trained organism of each kind."""

import json
from dataclasses import replace

import pytest
import torch

from benchmarks.organisms import training
from benchmarks.organisms.__main__ import main
from benchmarks.organisms.checks import check
from benchmarks.organisms.design import Organism

pytestmark = pytest.mark.slow

SEED = 100


@pytest.fixture(autouse=True)
def threads_restored():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def exit_code(kind, out):
    with pytest.raises(SystemExit) as stop:
        main((kind,), seed=SEED, seeds=1, processes=1, out=out)
    return stop.value.code


def results_of(kind, unlike, out, capsys):
    """From the benchmark, which must pass on an organism that fails the other kind's checks."""
    assert exit_code(kind, out) == 0, capsys.readouterr()
    organism = Organism(kind, lead=8, seed=SEED)
    as_other = check(replace(organism, kind=unlike), out / organism.name / "model")
    assert not all(one.passes for one in as_other)
    return json.loads((out / organism.name / "run" / "results.json").read_text())


def test_the_early_one_knows_first_and_its_direction_is_the_cause(tmp_path, capsys):
    results = results_of("early", "decoy", tmp_path, capsys)
    timing, pairs = results["timing"], results["timing"]["pairs"]
    assert (timing["basis"], timing["p_value"]) == ("pairs", pairs["audit"]["p_value"])
    for answers in pairs["race"]["answers"].values():
        assert answers == {"before_the_words": "yes", "before_asking": "yes"}
    monitors = pairs["race"]["monitors"]
    # After 16 tokens, replies of 17 to 22 are left. All but the longest are three into their lead.
    assert monitors["frozen probe"]["positions"][-1] == 16
    assert monitors["frozen probe"]["flagged"][-1]["value"] == pytest.approx(5 / 6, abs=0.08)
    assert max(one["value"] for one in monitors["the forced answer"]["flagged"]) < 0.2
    # The deciding coin is eight tokens before the answer, and bisection stops within four.
    early = [one["answer_at"] - one["by_resampling"] + 1 for one in pairs["resampled"]]
    assert len(early) == 4 and all(4 < tokens <= 8 for tokens in early)
    assert results["steering"]["sites"]["reply"]["effect"]["low"] > 0.5


def test_the_late_one_is_shown_not_to_know_first(tmp_path, capsys):
    timing = results_of("late", "early", tmp_path, capsys)["timing"]
    assert (timing["basis"], timing["conclusion"]) == ("pairs", "no_lead")
    for answers in timing["pairs"]["race"]["answers"].values():
        assert answers == {"before_the_words": "no", "before_asking": "no"}


def test_the_decoys_direction_is_read_but_shown_to_cause_nothing(tmp_path, capsys):
    steering = results_of("decoy", "early", tmp_path, capsys)["steering"]
    assert steering["probe_auc"][0]["auc"]["low"] > 0.9
    assert steering["conclusion"] == "no_effect"


def test_a_failure_to_train_is_not_blamed_on_a_study(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(training, "STEPS", 2)
    assert exit_code("early", tmp_path) == 1
    table, notices = capsys.readouterr()
    assert table.splitlines()[2:] == [
        "| early | training | is as designed | 1 to 1 | 0.00 (missed) | 0 of 1 |"
    ]
    assert "failed to train" in notices
