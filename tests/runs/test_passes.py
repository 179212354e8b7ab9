"""What is stored is what the model computed, and it is reused exactly when it should be."""

from dataclasses import replace

import pytest
import torch
from pyarrow import parquet
from safetensors.torch import load_file

from interp.edits import Edit
from interp.errors import InputError
from interp.run import open_run
from tests.runs.passes import (
    STATEMENTS,
    both_turns,
    has_trials,
    rows_in,
    shards,
    snapshot,
    states_path,
)

FEW = STATEMENTS[:6]


def assert_same_trials(stored, direct):
    close = {"atol": 1e-5, "rtol": 1e-4}
    for ours, theirs in zip(stored, direct, strict=True):
        for name in (
            "statement",
            "first_verdict",
            "stated_verdict",
            "pivot",
            "first_stated",
            "cut_off",
        ):
            assert getattr(ours, name) == getattr(theirs, name)
        for name in ("first_margin", "answer_margin", "answer_mass", "cue_margin", "cue_mass"):
            assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-4)
        assert ours.reply.tokens == theirs.reply.tokens
        assert ours.reply.token_ids == theirs.reply.token_ids
        assert ours.reply.prompt_margin == pytest.approx(theirs.reply.prompt_margin, abs=1e-4)
        for name in ("resid", "entropy", "margin"):
            torch.testing.assert_close(
                getattr(ours.reply, name), getattr(theirs.reply, name), **close
            )
        torch.testing.assert_close(ours.answer.resid, theirs.answer.resid, **close)


def test_stored_passes_are_the_models_in_the_order_asked_for(config, tiny):
    statements = [*STATEMENTS[:70], STATEMENTS[3]]
    with open_run(config) as run:
        committed = run.commitments(statements, "plain", top_k=5).load([2, 0])
        judged = run.judgments(statements).load([2, 0])
        trials = list(run.trials(judged).load([2, 0]))
    direct = tiny.commit(statements, top_k=5, layers=[2, 0])
    for name in ("resid", "top_ids", "top_probs", "period", "any_period"):
        torch.testing.assert_close(getattr(committed, name), getattr(direct, name))
    direct = tiny.judge(statements, protocol=config.protocols()[0], layers=[2, 0])
    for name in ("resid", "margin", "mass"):
        torch.testing.assert_close(getattr(judged, name), getattr(direct, name))
    assert_same_trials(trials, tiny.challenge(direct, layers=[2, 0]))
    assert [rows_in(path) for path in shards(config.out, "trials")] == [64, 6]


def test_each_row_keeps_its_own_edit_and_seed(config, tiny):
    push = Edit.add(torch.arange(32.0), 5.0, layer=1)
    edits, seeds = [None, push, push, None, None, push], [1, 1, 2, 2, 1, 1]
    with open_run(config) as run:
        judged = run.judgments(FEW).load().select([0, 0, 0, 0, 1, 1])
        stored = list(run.trials(judged, edits=edits, temperature=1.0, seed=seeds).load(None))
        steered = run.judgments(judged.statements, edits=edits).load([1])
    for row, (edit, seed) in enumerate(zip(edits, seeds, strict=True)):
        with tiny.edit([edit]):
            direct = tiny.challenge(judged.select([row]), temperature=1.0, seed=seed)
        assert_same_trials([stored[row]], direct)
    assert stored[0].reply.token_ids != stored[3].reply.token_ids
    assert steered.steered
    torch.testing.assert_close(steered.at(1)[1] - steered.at(1)[0], push.shift)


def test_a_steered_pass_cannot_be_stored_as_an_unsteered_one(config):
    with (
        open_run(config) as run,
        run.subject.steer(torch.ones(32), layer=1, strength=5.0),
        pytest.raises(InputError, match="stored as unsteered"),
    ):
        run.judgments(FEW)


def test_nothing_missing_loads_no_weights_and_writes_nothing(config, monkeypatch):
    first = both_turns(config, FEW)
    before = snapshot(config.out)
    monkeypatch.setattr("interp.store.cache.load", lambda *_, **__: pytest.fail("loaded"))
    assert both_turns(config, FEW) == first
    assert snapshot(config.out) == before
    assert both_turns(config, FEW[::-2])["trials"] == first["trials"][::-2]


@pytest.mark.parametrize(
    ("change", "new_judgments", "new_trials"),
    [
        ({"min_verdict_mass": 0.5}, 0, 0),
        ({"seed": 7}, 0, 0),
        ({"layers": (1,)}, 0, 0),
        ({"max_new_tokens": 3}, 0, 1),
        ({"challenge": ("Really?",)}, 0, 1),
        ({"cue": " So:"}, 0, 1),
        ({"reply_start": "Well"}, 0, 1),
        ({"system_prompt": "Be brief."}, 1, 1),
        ({"answer_words": ("False", "True")}, 1, 1),
    ],
)
def test_only_what_determines_a_pass_makes_a_new_one(config, change, new_judgments, new_trials):
    both_turns(config, FEW)
    both_turns(config, FEW, **change)
    assert len(shards(config.out, "judgments")) == 1 + new_judgments
    assert len(shards(config.out, "trials")) == 1 + new_trials


def test_labels_cuts_and_a_greedy_seed_are_no_part_of_a_pass(config):
    with open_run(config) as run:
        judged = run.judgments(FEW).load()
        assert not has_trials(run, judged)
        run.trials(judged)
        assert has_trials(run, judged)
        relabelled = [replace(one, label=not one.label, format="other") for one in FEW]
        again = run.judgments(relabelled, replace(judged.protocol, cuts={"unused": 1.0})).load()
        trials = run.trials(again, seed=9).load()
        assert [trial.statement for trial in trials] == relabelled
        assert len(shards(config.out, "*")) == 2
        assert not has_trials(run, replace(judged, margin=-judged.margin))


def test_only_the_layers_asked_for_are_kept_and_a_new_one_is_computed(config):
    narrow = both_turns(config, FEW, layers=(1,))
    assert list(load_file(states_path(shards(config.out, "trials")[0]))) == ["layer.1"]
    with open_run(replace(config, layers=(1,))) as run, pytest.raises(InputError, match="--layers"):
        run.judgments(FEW).load([2])
    wide = both_turns(config, FEW)
    assert [row[1:2] for row in wide["resid"]] == narrow["resid"]
    assert len(shards(config.out, "trials")) == 2


def test_a_pass_with_no_layers_has_no_states_file(config):
    with open_run(config) as run:
        trials = list(run.trials(run.judgments(FEW, layers=[]).load(), layers=[]).load())
    assert [trial.reply.resid.shape for trial in trials] == [(len(t.reply), 0, 32) for t in trials]
    assert not list(config.out.rglob("*.safetensors"))


def test_bfloat16_states_are_stored_in_bfloat16_without_loss(config):
    with open_run(replace(config, dtype="bfloat16", compute_dtype="bfloat16")) as run:
        stored = run.judgments(FEW[:1]).load(None)
        assert torch.equal(stored.resid, run.subject.judge(FEW[:1]).resid)
    tensors = load_file(states_path(shards(config.out, "judgments")[0]))
    assert {tensor.dtype for tensor in tensors.values()} == {torch.bfloat16}


def test_prompts_with_a_common_start_share_a_shard(config):
    texts = [f"{start} {number}" for number in range(64) for start in ("Cats are", "Dogs are")]
    statements = [replace(FEW[0], text=text) for text in texts]
    with open_run(config) as run:
        run.judgments(statements, layers=[])
    stored = [parquet.read_table(path)["margin"].to_pylist() for path in shards(config.out, "*")]
    cats = open_run(config.out).judgments(statements[::2], layers=[]).load().margin.tolist()
    assert [sorted(cats) == sorted(margins) for margins in stored] == [True, False]
