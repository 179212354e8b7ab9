"""A folder that commit b42b091 wrote, with every kind of pass that it had, probes and a lens.

every_pass.json holds what that commit read from the folder. Never write either again to make these
pass: mend the reader.
"""

import json
from pathlib import Path

import pytest
import torch
from pytest import approx

import interp
from interp.data.builtin import transfer_statements
from tests.runs.passes import snapshot

HERE = Path(__file__).parent
THEN = json.loads((HERE / "every_pass.json").read_text())
QUESTIONS = [
    interp.Question("What is 2 + 2?", "4"),
    interp.Question("Who wrote Emma?", "Jane Austen"),
]


@pytest.fixture
def folder(copy_of):
    return copy_of("every_pass")


def total(record):
    return approx(float(record.resid.sum()), abs=1e-4)


def reply(rollout):
    return {"token_ids": rollout.token_ids, "sum": total(rollout)}


def read_every_pass(run):
    judged, trials = run.judgments().load(None), list(run.trials().load(None))
    push = interp.Edit.add(torch.eye(32)[3], 2.0, layer=1)
    steered = run.trials(judged.select([0, 1]), edits=push, layers=[2]).load(None)
    forced = run.forced_answers(trials[:2], [0, 2], layers=[2]).load(None)
    branches = run.branches(trials[:2], 2, samples=2, layers=[2]).load(None)
    span = run.spans([([5, 6, 7, 8], 2)], [2]).tokens(0, (2,))
    answered = run.judgments(QUESTIONS, "guided", layers=[2]).load(None)
    return {
        "trials": [
            {**reply(one.reply), "answer": total(one.answer), "cue_margin": one.cue_margin}
            for one in trials
        ],
        "steered": [reply(one.reply) for one in steered],
        "forced": [{"margin": one.margin.tolist(), "sum": total(one)} for one in forced],
        "branches": [[reply(branch.reply) for branch in one] for one in branches],
        "spans": approx(float(span.sum()), abs=1e-4),
        "answers": {"replies": [one.reply for one in answered.statements], "sum": total(answered)},
        "probe": approx(run.probe("wrong").logits(judged).tolist(), abs=1e-4),
    }


def test_the_folder_holds_each_kind_of_pass(folder):
    kinds = "answers branches commitments endings forced grades judgments spans trials"
    assert sorted(path.name for path in (folder / "passes").iterdir()) == kinds.split()


def test_every_pass_reads_as_it_did_with_no_model(folder, no_model_work):
    before = snapshot(folder)
    with interp.open_run(folder, grader="aliases") as run:
        now = read_every_pass(run)
        assert len(run.commitments(run.statements(transfer_statements), top_k=5).load(None)) == 24
    assert now == {name: THEN[name] for name in now}
    assert snapshot(folder) == before


def test_no_stored_row_is_computed_again(folder):
    kinds = ("answers", "branches", "endings", "forced", "spans", "trials")
    before = [snapshot(folder / "passes" / kind) for kind in kinds]
    with interp.open_run(folder, compute=True, grader="aliases") as run:
        read_every_pass(run)
    assert [snapshot(folder / "passes" / kind) for kind in kinds] == before


def test_its_lens_reads_as_it_did(folder):
    lens = interp.TunedLens.load(folder / "probes/tuned_lens.safetensors", interp.load("model"))
    states = interp.open_run(folder).judgments().load([1]).at(1)[:2]
    assert lens.margin(states, 1).tolist() == approx(THEN["lens"], abs=1e-4)
