"""States are stored by another thread, within a bound on memory, and nothing finished is lost."""

import threading

import pytest
import safetensors.torch
import torch

from interp import background
from interp.background import in_background
from interp.config.model import ModelId
from interp.model.engine.backlog import Backlog
from interp.model.passes import Finished
from interp.store import jobs, shards
from tests.runs.passes import STATEMENTS, both_turns


def test_the_next_chore_is_made_while_one_is_being_done():
    second_is_made = threading.Event()

    def chores():
        yield 1, lambda: second_is_made.wait(10)
        second_is_made.set()
        yield 1, lambda: "second"

    assert list(in_background(chores())) == [True, "second"]


@pytest.mark.parametrize("size", [30, 500])
def test_only_so_many_bytes_wait(monkeypatch, size):
    monkeypatch.setattr(background, "MOST_BYTES_WAITING", 100)
    taken, waiting = [], []

    def chores():
        for number in range(12):
            waiting.append(size * (number - len(taken)))
            yield size, lambda number=number: threading.Event().wait(0.002) or number

    for result in in_background(chores()):
        taken.append(result)
    assert taken == list(range(12)) and max(waiting) <= 100


def test_what_was_finished_is_given_before_a_failure():
    def chores():
        yield 1, lambda: threading.Event().wait(0.01) or "kept"
        raise torch.OutOfMemoryError

    results = in_background(chores())
    assert next(results) == "kept"
    with pytest.raises(torch.OutOfMemoryError):
        next(results)


def test_nothing_is_given_after_a_chore_that_failed():
    """A reply that is read back after its last state met a full disk would be wrong."""
    all_are_made, given = threading.Event(), []

    def fails():
        all_are_made.wait(10)
        raise OSError("No space left on device")

    def chores():
        yield from [(1, lambda: "whole"), (1, fails), (1, lambda: "lacks a state")]
        all_are_made.set()
        yield 2 * background.MOST_BYTES_WAITING, lambda: "later"

    with pytest.raises(OSError, match="No space"):
        given.extend(in_background(chores()))
    assert given == ["whole"]


def test_the_thread_that_runs_the_model_moves_no_states(config, monkeypatch):
    threads = {}

    def note(owner, name):
        function = getattr(owner, name)

        def noted(*arguments):
            threads.setdefault(name, set()).add(threading.current_thread())
            return function(*arguments)

        monkeypatch.setattr(owner, name, noted)

    for place in [(Backlog, "_add"), (Backlog, "_take"), (jobs, "pack"), (shards.Store, "add")]:
        note(*place)
    both_turns(config, STATEMENTS[:8])
    assert len(threads) == 4 and threading.current_thread() not in set().union(*threads.values())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_safetensors_reads_a_shards_states(dtype):
    torch.manual_seed(0)
    resid = [torch.randn(count, 2, 6).to(getattr(torch, dtype)) for count in (3, 0, 1)]
    model = ModelId("any", "any", dtype, dtype, n_layers=12, d_model=6)
    packed = shards.pack([*"abc"], [Finished({}, one) for one in resid], (10, 2), model)
    found = safetensors.torch.load(b"".join(packed.states))
    expected = dict(zip(["layer.10", "layer.2"], torch.cat(resid).unbind(1), strict=True))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
