"""A model that is slow on its CPU keeps a large batch, and goes on in mid-reply after a kill."""

import os
from dataclasses import replace

import pytest
import torch

from interp.edits import Edit, Trigger
from interp.model.engine.fast.runner import FastRunner
from interp.run import open_run
from tests.runs.passes import STATEMENTS, assert_same_to_rounding, contents, shards

PUSH = torch.linspace(-1, 1, 32)
EDIT = Edit.add(PUSH, 6.0, layer=2, trigger=Trigger(1, PUSH, 0.0))
TOKENS_A_MINUTE = 240


@pytest.fixture
def config(config, tiny, monkeypatch):
    parameters = sum(p.numel() for name, p in tiny.model.named_parameters() if "W_" in name)
    monkeypatch.setattr("interp.store.budget.CPU_FLOPS", 2 * parameters * TOKENS_A_MINUTE / 60)
    return replace(config, max_new_tokens=24, cue=" So")


def trials(config, passes, layers=None, hooked=False):
    with open_run(config) as run:
        judged = run.judgments(STATEMENTS[:36]).load()
        if hooked:
            run.subject.model.add_hook("hook_embed", lambda value, hook: None)
        passes.clear()
        stored = run.trials(judged, edits=EDIT, layers=layers, temperature=1.0)
        return [contents(trial) for trial in stored.load(None)]


def killed_after(steps, config, passes, monkeypatch):
    """The tokens that were computed."""
    step = FastRunner.step

    def dying(runner, tokens, *rest):
        if len(passes) >= steps and len(tokens) > 2:  # the check at loading has two rows
            raise KeyboardInterrupt
        return step(runner, tokens, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FastRunner, "step", dying)
        trials(config, passes)
    return sum(passes)


@pytest.fixture
def unbroken(config, tiny, passes):
    with open_run(config) as run:
        judged = run.judgments(STATEMENTS[:36]).load()
    passes.clear()
    with tiny.edit(EDIT):
        return list(map(contents, tiny.challenge(judged, temperature=1.0))), sum(passes)


@pytest.mark.parametrize("steps", [24, 36])
def test_a_kill_loses_about_a_minute(config, unbroken, passes, monkeypatch, steps):
    expected, tokens = unbroken
    before = killed_after(steps, config, passes, monkeypatch)
    assert len(list((config.out / "unfinished").iterdir())) > 16
    assert before > 4 * TOKENS_A_MINUTE
    assert_same_to_rounding(trials(config, passes), expected)
    assert before + sum(passes) - tokens < TOKENS_A_MINUTE
    assert not (config.out / "unfinished").exists()
    assert len(shards(config.out, "trials")) > 10


@pytest.mark.parametrize("other", [{"temperature": 0.0}, {"temperature": 1.0, "layers": [1]}])
def test_another_pass_leaves_a_killed_commands_replies(config, passes, monkeypatch, other):
    def journal():
        return {path.name: path.read_bytes() for path in (config.out / "unfinished").iterdir()}

    killed_after(24, config, passes, monkeypatch)
    before = journal()
    with open_run(config) as run:
        run.trials(run.judgments(STATEMENTS[:36]).load(), edits=EDIT, **other)
    assert journal() == before and len(before) > 16


def test_what_is_damaged_is_computed_again(config, unbroken, passes, monkeypatch):
    killed_after(24, config, passes, monkeypatch)
    torn, flipped, zeroed, emptied, *_ = sorted((config.out / "unfinished").iterdir())
    os.truncate(torn, torn.stat().st_size - 5)
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    zeroed.write_bytes(bytes(1000))
    os.truncate(emptied, 0)
    killed_after(3, config, passes, monkeypatch)  # new entries now follow the damage
    assert_same_to_rounding(trials(config, passes), unbroken[0])


@pytest.mark.slow
def test_a_journal_of_other_layers_is_not_used(config, passes, monkeypatch, tmp_path):
    expected = trials(replace(config, out=tmp_path / "unbroken"), passes, layers=[2, 0])
    killed_after(24, config, passes, monkeypatch)
    assert_same_to_rounding(trials(config, passes, layers=[2, 0]), expected)


@pytest.mark.slow
def test_the_stock_path_has_no_journal_and_so_a_small_batch(config, unbroken, passes):
    assert_same_to_rounding(trials(config, passes, hooked=True), unbroken[0])
    assert sorted(passes)[len(passes) // 2] in range(5, 9)
