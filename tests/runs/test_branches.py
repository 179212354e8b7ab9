"""Forced answers and branches are stored, reused and resumed like other passes."""

from dataclasses import replace

import pytest
import torch

from interp.edits import Edit
from interp.errors import InputError
from interp.run import open_run
from interp.store.shards import Store
from tests.runs.passes import STATEMENTS, assert_same_to_rounding, rows_in, shards, snapshot

EDITS = [None, Edit.add(torch.arange(32.0), 5.0, layer=1), None]
AT = [[0, 2], [1, 4], []]


def contents(value):
    if isinstance(value, list):
        return list(map(contents, value))
    if hasattr(value, "__dataclass_fields__"):
        return {name: contents(field) for name, field in vars(value).items() if name != "model"}
    return value.tolist() if isinstance(value, torch.Tensor) else value


def both(run, trials):
    forced = run.forced_answers(trials, AT, layers=None, edits=EDITS).load([2, 0])
    branches = run.branches(trials, AT, 3, seed=2, layers=None, edits=EDITS).load([2, 0])
    return contents([forced, branches])


@pytest.fixture
def trials(config):
    with open_run(config) as run:
        return list(run.trials(run.judgments(STATEMENTS[:3]).load()).load())


@pytest.fixture
def direct(tiny, trials):
    with tiny.edit(EDITS):
        forced = tiny.force(trials, AT, layers=[2, 0])
        return contents([forced, tiny.branch(trials, AT, 3, seed=2, layers=[2, 0])])


def test_they_are_the_models_and_read_back_with_no_model(config, trials, direct, request):
    with open_run(config.out) as run, pytest.raises(InputError, match="compute=True"):
        both(run, trials)
    with open_run(config) as run:
        assert_same_to_rounding(both(run, trials), direct)
    before = snapshot(config.out)
    request.getfixturevalue("no_model_work")
    with open_run(config.out) as run:
        assert_same_to_rounding(both(run, trials), direct)
    assert snapshot(config.out) == before


def test_a_broken_off_pass_goes_on(config, trials, direct, monkeypatch):
    monkeypatch.setattr("interp.store.jobs.MOST_ROWS_A_SHARD", 5)
    add = Store.add

    def interrupted(store, packed):
        add(store, packed)
        if store.folder.name == "branches":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, open_run(config) as run, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "add", interrupted)
        both(run, trials)
    with open_run(config) as run:
        assert_same_to_rounding(both(run, trials), direct)
    assert [rows_in(path) for path in shards(config.out, "branches")] == [5, 5, 2]


def test_only_what_determines_them_makes_new_ones(config, trials):
    relabelled = [replace(t, statement=replace(t.statement, format="other")) for t in trials]
    with open_run(config) as run:

        def added(ask, *arguments, **settings):
            before = sum(rows_in(path) for path in shards(config.out, "*"))
            ask(*arguments, **settings)
            return sum(rows_in(path) for path in shards(config.out, "*")) - before

        assert added(run.forced_answers, trials, [1, 2]) == 3
        assert added(run.forced_answers, relabelled, [1, 2]) == 0
        for change in ({"at": [0, 2]}, {"cue": " So"}, {"edits": EDITS[1]}):
            assert added(run.forced_answers, trials, **{"at": [1, 2], **change}) == 3
        assert added(run.branches, trials, 1, samples=2) == 6
        assert added(run.branches, relabelled, 1, samples=3) == 3
        for change in ({"at": 2}, {"temperature": 0.5}, {"max_new_tokens": 3}, {"edits": EDITS[1]}):
            assert added(run.branches, trials, **{"at": 1, **change}) == 3
