"""Forced answers and branches against each prefix run alone, and the work that they share."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import interp
from interp.errors import InputError
from tests.models import Reference, make_joining_tokenizer, make_model, relative_error

PROTOCOL = interp.Protocol(
    cue="\n\nSo:", max_new_tokens=7, min_verdict_mass=0.0, stops_on_purpose=True
)
STATEMENTS = interp.arithmetic(4)[:2]
PUSH = torch.nn.functional.normalize(torch.linspace(-1, 2, 32), dim=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("joining"), tokenizer=make_joining_tokenizer())


@pytest.fixture(scope="module")
def reference(folder):
    return Reference(folder)


@pytest.fixture(scope="module", params=["fast", "stock", "bridge"])
def subject(request, folder):
    engine = "bridge" if request.param == "bridge" else "hooked"
    subject = interp.load(folder, "cpu", engine=engine, batch_size=5)
    if request.param == "stock":
        subject.model.add_hook("hook_embed", lambda value, hook: None)
    return subject


@pytest.fixture(scope="module")
def trials(folder):
    subject = interp.load(folder, "cpu")
    return subject.challenge(subject.judge(STATEMENTS, PROTOCOL), temperature=1.0)


def prompt_of(subject, trial):
    return subject.challenge_tokens(trial.statement, trial.first_verdict, PROTOCOL)[0].tolist()


def after_cue(subject, reference, trial, reply, **options):
    """The last state and the margin, from transformers."""
    ids = prompt_of(subject, trial) + reply
    dropped, added = subject.prompter.codec.join(ids, PROTOCOL.cue)
    states, logits = reference.run(ids[: len(ids) - dropped] + added, **options)
    true, false = subject.prompter.verdict_ids(PROTOCOL.answer_words)
    return states[-1], float(logits[-1, true].logsumexp(0) - logits[-1, false].logsumexp(0))


def distinct(texts):
    return len({tuple(text[: n + 1]) for text in texts for n in range(len(text))})


def test_forced_answers_are_those_of_each_prefix_alone(subject, reference, trials):
    for trial, forced in zip(trials, subject.force(trials, layers=None), strict=True):
        assert forced.prefixes == list(range(8))
        for length, state, margin in zip(forced.prefixes, forced.resid, forced.margin, strict=True):
            expected = after_cue(subject, reference, trial, trial.reply.token_ids[:length])
            assert relative_error(state, expected[0]) < 1e-4
            assert float(margin) == pytest.approx(expected[1], abs=1e-3)
        assert float(forced.margin[-1]) == pytest.approx(trial.cue_margin, abs=1e-3)
        assert float(forced.mass[-1]) == pytest.approx(trial.cue_mass, rel=1e-3)


def test_branches_are_those_of_each_prefix_alone(subject, reference, trials):
    found = subject.branch(trials, [0, 3, 7], samples=2, seed=4, layers=None)
    for trial, branches in zip(trials, found, strict=True):
        assert [(b.prefix, b.seed) for b in branches] == [(n, s) for n in (0, 3, 7) for s in (4, 5)]
        assert branches[2].reply.token_ids != branches[3].reply.token_ids
        for branch in branches:
            prefix, rest = trial.reply.token_ids[: branch.prefix], branch.reply.token_ids
            ids = prompt_of(subject, trial) + prefix
            (alone,) = subject.generate([ids], 7, temperature=1.0, seed=branch.seed)
            assert rest == alone.token_ids[: 7 - branch.prefix]
            states = reference.run(ids + rest)[0][len(ids) :]
            assert relative_error(branch.reply.resid, states) < 1e-4
            margin = after_cue(subject, reference, trial, prefix + rest)[1]
            assert branch.cue_margin == pytest.approx(margin, abs=1e-3)
            assert branch.retracted == ((margin > 0) != trial.first_verdict)


def test_steering_counts_from_the_start_of_the_reply(subject, reference):
    """Two triggers, the second of which the first one's push sets off, and a window."""
    judged = subject.judge(STATEMENTS[:1], PROTOCOL)
    always, pushed = (interp.edits.Trigger(1, PUSH, level) for level in (-1e9, 6.0))
    edits = [
        interp.Edit.add(PUSH, 12.0, layer=1, window=(2, 4), trigger=always),
        interp.Edit.add(PUSH, -9.0, layer=2, trigger=pushed),
    ]
    with subject.edit(edits[0]), subject.edit(edits[1]):
        (trial,) = subject.challenge(judged)
        (forced,) = subject.force([trial])
        (branches,) = subject.branch([trial], slice(None), temperature=0, layers=None)
    start = len(prompt_of(subject, trial))
    assert (trial.reply.at(1) @ PUSH > 6).nonzero()[0] == 2
    for length, branch in enumerate(branches):
        assert branch.reply.token_ids == trial.reply.token_ids[length:]
        assert relative_error(branch.reply.resid, trial.reply.resid[length:]) < 1e-4
        assert branch.cue_margin == pytest.approx(trial.cue_margin, abs=1e-3)

        def edit(layer, states, length=length):
            first, last, strength = {1: (2, 4, 12), 2: (3, 7, -9)}.get(layer, (0, 0, 0))
            states[start + first : start + min(last, length)] += strength * PUSH
            return states

        margin = after_cue(subject, reference, trial, trial.reply.token_ids[:length], edit=edit)[1]
        assert float(forced.margin[length]) == pytest.approx(margin, abs=1e-3)


def test_a_verdict_in_the_prefix_counts_for_the_branch(tiny):
    (trial,) = tiny.challenge(tiny.judge(STATEMENTS[:1], PROTOCOL))
    ids = tiny.prompter.codec.encode("So the statement is false.")
    numbers = dict.fromkeys(["entropy", "margin"], torch.zeros(len(ids)))
    reply = replace(trial.reply, token_ids=ids, resid=torch.zeros(len(ids), 3, 32), **numbers)
    said = replace(trial, reply=reply, first_verdict=True)
    ((branch,),) = tiny.branch([said], len(ids), max_new_tokens=len(ids))
    assert (len(branch.reply), branch.stated_verdict) == (0, False)
    assert branch.retracted is (None if branch.cue_margin > 0 else True)  # disputed by the cue


@pytest.mark.parametrize("batch_size", [1, 3, None])
def test_each_prompt_and_prefix_is_computed_once(folder, trials, batch_size, passes, monkeypatch):
    monkeypatch.setattr("interp.model.engine.engine.MOST_TOKENS_ON_A_CPU", 16)  # many passes
    subject = interp.load(folder, "cpu", batch_size=batch_size)
    prompts = [prompt_of(subject, trial) for trial in trials] + [[5, 6, 7], [5, 6], [9]]

    passes.clear()
    subject.capture(prompts * 2)
    assert sum(passes) == distinct(prompts)

    passes.clear()
    replies = subject.generate(prompts * 8, 3, [], temperature=1.0, seed=range(40))
    assert sum(passes) == distinct(prompts) + sum(map(len, replies))

    passes.clear()
    subject.force(trials, slice(0, None, 2))
    cued = []
    for trial, prompt in zip(trials, prompts, strict=False):
        for ids in (prompt + trial.reply.token_ids[:length] for length in (0, 2, 4, 6)):
            dropped, added = subject.prompter.codec.join(ids, PROTOCOL.cue)
            cued.append(ids[: len(ids) - dropped] + added)
    assert sum(passes) == distinct(cued)


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        (3, [[3], [3]]),
        (np.array([4, 1]), [[4, 1], [4, 1]]),
        (slice(-2, 100), [[6, 7], [6, 7]]),
        ([[2], []], [[2], []]),
        (torch.tensor([[1], [5]]), [[1], [5]]),
        ([], [[], []]),
    ],
)
def test_the_ways_to_name_prefixes(folder, trials, at, expected):
    subject = interp.load(folder, "cpu")
    assert [forced.prefixes for forced in subject.force(iter(trials), at)] == expected
    assert [[b.prefix for b in each] for each in subject.branch(trials, at)] == expected


def test_another_cue(folder, trials):
    subject = interp.load(folder, "cpu")
    judged = subject.judge(STATEMENTS, replace(PROTOCOL, cue=" Well:"))
    expected = [trial.cue_margin for trial in subject.challenge(judged, temperature=1.0)]
    found = [float(forced.margin) for forced in subject.force(trials, 7, cue=" Well:")]
    assert found == pytest.approx(expected, abs=1e-3)


def test_mistakes_are_named(folder, trials, tiny):
    subject = interp.load(folder, "cpu")
    mixed = [trials[0], replace(trials[1], protocol=replace(PROTOCOL, max_new_tokens=9))]
    for cause, mistake in {
        "has 7 tokens, so it has no prefix of 8": lambda: subject.force(trials, 8),
        "is -1": lambda: subject.force(trials, -1),
        "whole number": lambda: subject.force(trials, 0.5),
        "A slice": lambda: subject.force(trials, slice(0, 4, 0)),
        "3 lists for 2 replies": lambda: subject.force(trials, [[1], [2], [3]]),
        "one or more trials": lambda: subject.force([]),
        "list of trials": lambda: subject.force(trials[0]),
        "interp.Trial": lambda: subject.force([trials[0].reply]),
        "one protocol": lambda: subject.force(mixed),
        "These replies are by": lambda: tiny.force(trials),
        "cannot be empty": lambda: subject.force(trials, cue=" "),
        "samples is 0": lambda: subject.branch(trials, 1, samples=0),
        "temperature is -1": lambda: subject.branch(trials, 1, temperature=-1),
        "which counts them, is 3": lambda: subject.branch(trials, 4, max_new_tokens=3),
        "context": lambda: subject.branch(trials, 4, max_new_tokens=600),
    }.items():
        with pytest.raises(InputError, match=cause):
            mistake()
