"""However a run is broken off, the same command ends with the same numbers, to rounding."""

import multiprocessing
import os
import resource
import signal

import pytest

from interp.errors import InputError
from tests.runs.passes import assert_same_to_rounding, both_turns, shards, snapshot, states_path

_unbroken = {}


@pytest.fixture
def unbroken(config, tmp_path):
    if not _unbroken:
        _unbroken.update(both_turns(config, out=tmp_path / "unbroken"))
    return _unbroken


def signal_during_second_trial_shard(config, number, monkeypatch):
    """The signal comes when that shard's states are in place and its table is being written."""
    fsync = os.fsync

    def interrupted(descriptor):
        if len(shards(config.out, "trials")) == 1 and any(config.out.rglob("*.parquet.partial")):
            os.kill(os.getpid(), number)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", interrupted)


def assert_resumes(config, unbroken, whole_trial_shards):
    tables = shards(config.out, "*")
    assert len(shards(config.out, "trials")) == whole_trial_shards
    kept = {path: entry for path, entry in snapshot(config.out).items() if path in tables}
    assert_same_to_rounding(both_turns(config), unbroken)
    assert kept.items() <= snapshot(config.out).items()
    assert len(list(config.out.glob("passes/trials/*"))) == 6


def test_an_unbroken_run_repeats_bit_for_bit(config, unbroken):
    assert both_turns(config) == unbroken


def test_a_kill(config, unbroken, monkeypatch):
    with monkeypatch.context() as patch:
        signal_during_second_trial_shard(config, signal.SIGKILL, patch)
        victim = multiprocessing.get_context("fork").Process(target=both_turns, args=(config,))
        victim.start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    assert any(config.out.rglob("*.partial"))
    assert_resumes(config, unbroken, whole_trial_shards=1)


def test_ctrl_c(config, unbroken, monkeypatch):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        signal_during_second_trial_shard(config, signal.SIGINT, patch)
        both_turns(config)
    signal.signal(signal.SIGINT, handler)
    whole = len(shards(config.out, "trials"))
    assert whole >= 2 and not any(config.out.rglob("*.partial"))  # the one in hand is finished
    assert_resumes(config, unbroken, whole_trial_shards=whole)


def test_a_disk_that_takes_no_more(config, unbroken):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (90_000, limits[1]))  # judgments fit, trials do not
    try:
        with pytest.raises(InputError, match=r"Cannot write .* run the same command again"):
            both_turns(config)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(shards(config.out, "judgments")) == 3
    assert not any(config.out.rglob("*.partial"))
    assert_resumes(config, unbroken, whole_trial_shards=0)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_damaged_shards_are_named_and_computed_again(config, unbroken, capsys):
    both_turns(config)
    judgments, trials = shards(config.out, "judgments"), shards(config.out, "trials")
    flip_a_bit(judgments[0])
    os.truncate(judgments[1], 0)
    states_path(judgments[2]).unlink()
    flip_a_bit(states_path(trials[0]))
    os.truncate(states_path(trials[2]), 100)
    assert_same_to_rounding(both_turns(config), unbroken)
    notices = capsys.readouterr().err
    assert [path for path in trials + judgments if path.name not in notices] == [trials[1]]
    assert len(list(config.out.glob("passes/*/*"))) == 12
