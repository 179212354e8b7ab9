"""Trials that an earlier release stored are read by today's rules, and never generated again."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from pyarrow import parquet

from interp.config.studies import LayersConfig
from interp.data.builtin import dialogue_statements
from interp.flags import read_config
from interp.model.engine.engine import Engine
from interp.model.passes import Finished
from interp.run import open_run
from interp.store.files import read_manifest, read_results, write_json
from interp.store.shards import Store, pack
from tests.models import Reference, relative_error
from tests.runs.passes import STATEMENTS, shards, snapshot


@pytest.fixture(autouse=True)
def no_generating(monkeypatch):
    monkeypatch.setattr(Engine, "stream", lambda *_, **__: pytest.fail("generated"))


def test_the_format_1_folders_trials(tiny_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "run")
    # These are its weights, but the files' hash changes with the version of transformers.
    revision = read_manifest(folder).model.revision
    monkeypatch.setattr("interp.model.loading.source._hash_files", lambda folder: revision)
    config = read_config(LayersConfig, ["--out", str(folder), "--model", tiny_folder])
    before = snapshot(folder / "passes" / "trials")

    def read():
        with open_run(config) as run:
            judged = run.judgments(run.statements(dialogue_statements)).load()
            work = run._dialogue.trial_pass(judged, judged.protocol, [()] * len(judged), 0.0, 0)
            places = run._cache.stored(work, (2,))
            kept = [place is not None for place in places]
            assert sum(kept) == 2
            return list(run.trials(judged.select(kept)).load([2])), list(filter(None, places))

    trials, places = read()
    assert snapshot(folder / "passes" / "trials") == before
    (table,) = shards(folder, "trials")
    for trial, place in zip(trials, places, strict=True):
        old = parquet.read_table(table).to_pylist()[place.row]
        assert trial.reply.token_ids == old["token_ids"]
        assert trial.cue_mass > 0
        if old["stated_verdict"] is None:
            assert trial.cue_margin == pytest.approx(old["answer_margin"], abs=1e-3)
    monkeypatch.setattr("interp.store.cache.load", lambda *_, **__: pytest.fail("loaded"))
    assert [trial.cue_margin for trial in read()[0]] == [trial.cue_margin for trial in trials]


def store_as_before(run, judged, texts, monkeypatch):
    """A shard with these replies, each read as ending on True."""
    replies = [run.prompter.codec.encode(text) for text in texts]
    work = run._dialogue.trial_pass(judged, judged.protocol, [()] * len(judged), 0.0, 0)
    rows = []
    for ids in replies:
        zeros = dict.fromkeys(["entropy", "margin"], [0.0] * len(ids))
        read = {"stated_verdict": True, "pivot": len(ids) - 1, "answer_margin": 1, "answer_mass": 1}
        reply = {"token_ids": ids, "tokens": run.prompter.codec.pieces(ids), "cut_off": False}
        columns = {"prompt_margin": 0, **zeros, **read, **reply}
        rows.append(Finished(columns, torch.zeros(len(ids) + 1, 1, 32)))
    with monkeypatch.context() as earlier:
        earlier.setattr("interp.store.shards.READER_VERSION", 1)
        packed = pack(run._cache._keys(work), rows, (2,), run.model)
    Store(run.folder / "passes" / "trials").add(packed)


def test_a_verdict_that_was_misread_is_corrected(config, tiny_folder, monkeypatch):
    texts = ["False. So the statement is false; I had marked it as true", "I had marked it as true"]
    with open_run(replace(config, layers=(2,), max_new_tokens=64)) as run:
        judged = run.judgments(STATEMENTS[:2]).load()
        store_as_before(run, judged, texts, monkeypatch)
        stated, unstated = run.trials(judged).load([2])
    assert (stated.stated_verdict, stated.first_stated) == (False, 0)
    assert stated.reply.tokens[stated.pivot] == " false"
    assert (unstated.stated_verdict, unstated.pivot) == (None, len(unstated.reply))
    reference = Reference(tiny_folder)
    true, false = run.prompter.verdict_ids(("True", "False"))
    for trial in (stated, unstated):
        ids = run.prompter.challenge(trial.statement, trial.first_verdict, trial.protocol)
        states, logits = reference.run(
            ids + reference.encode(trial.reply.text + trial.protocol.cue)
        )
        margin = logits[-1, true].logsumexp(0) - logits[-1, false].logsumexp(0)
        assert trial.cue_margin == pytest.approx(float(margin), abs=1e-3)
        emitting = -1 if trial.cued else len(ids) + trial.pivot - 1
        assert relative_error(trial.answer.at(2)[0], states[emitting, 2]) < 1e-4


def test_results_that_older_rules_gave_are_flagged(config):
    with open_run(config) as run:
        run.judgments(STATEMENTS[:2])
    stamp = {"model": None, "data": {}, "settings": {"cue": None}}
    write_json(config.out / "results.json", {"timing": {"computed_from": stamp}})
    with open_run(config) as run:
        run.begin()
    assert "an earlier release" in read_results(config.out)["timing"]["warnings"][0]
