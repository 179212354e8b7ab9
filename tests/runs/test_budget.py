"""What bounds a pass: its batch, its shards, its memory and its disk."""

import shutil
from dataclasses import replace

import pytest
import torch
import transformers

from benchmarks.memory import QWEN_7B
from interp.config.protocol import PROTOCOLS
from interp.config.run import RunConfig
from interp.data.builtin import arithmetic
from interp.data.question import Question
from interp.model.dialogue import Dialogue
from interp.model.engine import backlog
from interp.model.loading.checkpoint import Checkpoint
from interp.records import Judgments
from interp.run import open_run
from interp.store.budget import MOST_ROWS_ON_A_CPU, Budget
from interp.store.cache import PassCache
from interp.store.shards import Store
from tests.models import make_model
from tests.runs.passes import STATEMENTS, assert_same_to_rounding, both_turns, shards, states_path


@pytest.fixture(scope="module")
def qwen_folder(tiny_folder, tmp_path_factory):
    folder = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("qwen") / "shape")
    transformers.Qwen2Config(**QWEN_7B).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def qwen_budget(qwen_folder):
    def budget(tokens, on_cpu):
        compute_dtype = "float32" if on_cpu else "bfloat16"
        checkpoint = Checkpoint.open(qwen_folder, "cpu", "bfloat16", compute_dtype)
        protocol, ones = replace(PROTOCOLS["paper"], max_new_tokens=tokens), torch.ones(660)
        rows = {"statements": tuple(arithmetic(660)), "layers": (), "resid": torch.empty(660, 0, 1)}
        judged = Judgments(model=checkpoint.id, protocol=protocol, margin=ones, mass=ones, **rows)
        passes = PassCache(RunConfig(), checkpoint, computes=False)
        work = Dialogue(passes, None).trial_pass(judged, protocol, [()] * 660, 0.0, 0)
        return Budget.of(work, tuple(range(29)), checkpoint, on_cpu)

    return budget


def test_long_replies_of_qwen_fit_in_four_gigabytes_and_a_gpus_batch_stays_large(
    qwen_budget, monkeypatch
):
    monkeypatch.setattr("interp.store.budget.free_memory", lambda *_: 10**11)
    on_gpu, on_cpu = qwen_budget(1000, on_cpu=False), qwen_budget(1000, on_cpu=True)
    assert max(on_gpu.memory, on_cpu.memory) < 4e9
    assert on_gpu.rows > 64 and 8 <= on_cpu.rows <= 16
    assert on_gpu.journalled_rows is None
    assert qwen_budget(4000, on_cpu=True).journalled_rows == 8
    assert on_gpu.disk == pytest.approx((660 + on_gpu.rows / 2) * 380 * 208_000, rel=0.02)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_thinking_traces_of_qwen_fit_in_four_gigabytes(qwen_folder, monkeypatch, dtype):
    monkeypatch.setattr("interp.store.budget.free_memory", lambda *_: 10**11)
    checkpoint = Checkpoint.open(qwen_folder, "cpu", "bfloat16", dtype)
    passes = PassCache(RunConfig(), checkpoint, computes=False)
    questions = [Question(f"What is {n} times 7?", str(7 * n)) for n in range(40)]
    protocol = PROTOCOLS["paper"].for_working(4000)
    work = Dialogue(passes, None).solution_pass(questions, protocol, [()] * 40, 0.7, range(5), None)
    budget = Budget.of(work, (19,), checkpoint, on_cpu=True)
    assert budget.memory < 4e9 and budget.journalled_rows >= 4


def test_many_short_replies_on_a_cpu_do_not_fill_memory_for_no_gain(qwen_budget, monkeypatch):
    monkeypatch.setattr("interp.store.budget.free_memory", lambda *_: 10**11)
    monkeypatch.setattr("interp.store.budget.CPU_FLOPS", 1e14)  # or a kill's cost would bound it
    assert qwen_budget(8, on_cpu=True).rows == MOST_ROWS_ON_A_CPU


def test_rows_are_refilled_across_shards(config, tmp_path, monkeypatch, passes):
    """Replies of 0 to 30 tokens, 8 at a time, in shards of 5."""
    folder = make_model(tmp_path / "stops", eos_token_id=list(range(2, 40)))
    monkeypatch.setattr("interp.store.budget.MOST_ROWS", 8)
    monkeypatch.setattr("interp.store.jobs.MOST_ROWS_A_SHARD", 5)
    steps_at_writing, add = [], Store.add

    def noted(store, packed):
        steps_at_writing.append(len(passes))
        add(store, packed)

    with open_run(replace(config, model=folder, max_new_tokens=30, cue=".")) as run:
        judged = run.judgments(STATEMENTS[:80]).load()
        passes.clear()
        monkeypatch.setattr(Store, "add", noted)
        trials = run.trials(judged, temperature=1.0).load()
    steps_a_row = [len(trial.reply) + 2 for trial in trials]  # with the prompt and the cue
    assert max(steps_a_row) > 2 * sum(steps_a_row) / 80
    assert sum(steps_a_row) / 8 <= len(passes) <= sum(steps_a_row) / 8 + max(steps_a_row)
    assert len(steps_at_writing) == 16 and steps_at_writing[7] < 0.6 * len(passes)


def test_shards_are_bounded_in_bytes_and_long_replies_wait_on_the_disk(
    config, tmp_path, monkeypatch
):
    expected = both_turns(config, STATEMENTS[:40], out=tmp_path / "in-memory")
    files, start = [], backlog.Backlog.__init__
    monkeypatch.setattr(
        backlog.Backlog, "__init__", lambda b, f, n: start(b, files.append(f) or f, n)
    )
    monkeypatch.setattr(backlog, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr("interp.store.jobs.MOST_BYTES_A_SHARD", 6000)
    assert_same_to_rounding(both_turns(config, STATEMENTS[:40]), expected)
    assert [file._rolled for file in files] == [True]
    sizes = [states_path(path).stat().st_size for path in shards(config.out, "*")]
    assert 5000 < max(sizes) < 6000 + 300  # the header
    assert {path.name for path in config.out.iterdir()} <= {".lock", "passes", "probes", "run.json"}
