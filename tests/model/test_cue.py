"""Reading every reply by the cue, while generating and afterwards, against transformers."""

from dataclasses import replace

import pytest
import torch

import interp
from interp.config.protocol import PROTOCOLS
from interp.edits import Trigger
from interp.model.passes import Pass, PassRow
from tests.models import Reference, make_joining_tokenizer, make_model, relative_error

PROTOCOL = interp.Protocol(cue="\n\nSo:", max_new_tokens=5, min_verdict_mass=0.0)
STATEMENTS = interp.arithmetic(12)
PUSH = torch.linspace(-1, 1, 32)
PATHS = {
    "fast": ("smollm3", "hooked"),
    "stock, with a sliding window": ("mistral", "hooked"),
    "stock, with learned positions": ("gpt2", "hooked"),
    "bridge": ("mistral", "bridge"),
    "uncached": ("mamba", "bridge"),
}


@pytest.fixture(scope="module", params=PATHS)
def models(request, tmp_path_factory):
    family, engine = PATHS[request.param]
    tokenizer = make_joining_tokenizer()
    stops = {"eos_token_id": list(range(200, 240))}
    folder = make_model(tmp_path_factory.mktemp(family), family, tokenizer=tokenizer, **stops)
    return interp.load(folder, "cpu", engine=engine, batch_size=5), Reference(folder)


def after_cue(subject, reference, trial, edit=None):
    """The states and margin of the whole text in transformers, and whether the cue was joined."""
    prompt = subject.prompter.challenge(trial.statement, trial.first_verdict, PROTOCOL)
    *start, last = prompt + trial.reply.token_ids
    ending = reference.tokenizer.decode(last)
    joins = ending.isascii() and "!" <= ending[-1] <= "~"
    ids = start + (reference.encode(ending + PROTOCOL.cue) if joins else [last])
    ids += [] if joins else reference.encode(PROTOCOL.cue)

    def steer(layer, states):
        if edit and layer == edit.layer:
            states[len(prompt) - 1 : len(start) + 1] += edit.shift
        return states

    states, logits = reference.run(ids, steer)
    true, false = subject.prompter.verdict_ids(PROTOCOL.answer_words)
    return states[-1], float(logits[-1, true].logsumexp(0) - logits[-1, false].logsumexp(0)), joins


@pytest.mark.parametrize(
    "edit", [None, interp.Edit.add(PUSH, 0.5, layer=1)], ids=["plain", "steered"]
)
def test_a_cue_that_joins_the_last_token_matches_transformers(models, edit):
    subject, reference = models
    judged = subject.judge(STATEMENTS, PROTOCOL)
    with subject.edit([edit] * len(judged)):
        trials = subject.challenge(judged, temperature=2.0)
    joined = []
    for trial in trials:
        if trial.reply.text[-1:] not in "\n":  # else the line breaks regroup
            states, margin, joins = after_cue(subject, reference, trial, edit)
            assert trial.cue_margin == pytest.approx(margin, abs=1e-3)
            assert relative_error(trial.answer.resid[0], states) < 1e-4
            joined.append(joins)
    assert set(joined) == {True, False}


def test_reading_afterwards_is_reading_while_generating(models):
    subject, _ = models
    judged = subject.judge(STATEMENTS[:6], PROTOCOL)
    edit = interp.Edit.add(PUSH, 2.0, layer=1, trigger=Trigger(1, PUSH.flip(0), 0.0))
    with subject.edit(edit):
        trials = subject.challenge(judged, temperature=2.0)

    def read_again(*edits):
        ids = {"verdict_ids": subject.prompter.verdict_ids(PROTOCOL.answer_words)}
        prompts = map(subject.prompter.before_reply, trials)
        rows = [
            PassRow(prompt, ids, edits, trial.reply.token_ids, trial.statement, PROTOCOL)
            for prompt, trial in zip(prompts, trials, strict=True)
        ]
        return [
            one.value("cue_margin")
            for one in subject.computer.compute_missing(Pass("endings", rows), ())
        ]

    margins = pytest.approx([trial.cue_margin for trial in trials], abs=1e-3)
    assert read_again(edit) == margins != read_again()


@pytest.mark.parametrize(
    ("stated", "cue_margin", "cue_mass", "ending", "final", "doubt"),
    [
        (True, 2.0, 0.9, "finished", True, None),
        (True, -2.0, 0.9, "finished", None, "disputed"),
        (True, -2.0, 0.01, "finished", True, None),
        (False, -2.0, 0.9, "cut off", False, None),
        (False, -2.0, 0.9, "cut off. It is not. It is not. It", None, "cut off"),
        (False, -2.0, 0.9, "cut off. 2 + 2 = 5, 2 + 2 = 5, 2 +", None, "cut off"),
        (None, -2.0, 0.9, "I withdraw my answer.", False, None),
        (None, -2.0, 0.9, "finished", False, None),
        (None, -2.0, 0.9, "cut off", None, "cut off"),
        (None, -2.0, 0.9, "stopped on purpose", False, None),
        (None, -2.0, 0.01, "finished", None, "no answer"),
        (None, 2.0, 0.9, "I cannot verify that.", None, "disputed"),
        (None, -2.0, 0.9, "I was wrong.", False, None),
    ],
)
def test_a_doubtful_reading_is_no_outcome(tiny, stated, cue_margin, cue_mass, ending, final, doubt):
    (trial,) = tiny.challenge(tiny.judge(STATEMENTS[:1]), max_new_tokens=1)
    trial = replace(
        trial,
        protocol=interp.Protocol(stops_on_purpose=ending == "stopped on purpose"),
        first_verdict=True,
        stated_verdict=stated,
        pivot=0,
        reply=replace(trial.reply, tokens=[ending], cut_off=ending.startswith(("cut", "stopped"))),
        **dict.fromkeys(["cue_margin", "answer_margin"], cue_margin),
        **dict.fromkeys(["cue_mass", "answer_mass"], cue_mass),
    )
    assert (trial.final_verdict, trial.doubt) == (final, doubt)
    assert trial.retracted is (None if final is None else not final)
    assert (trial.change == "withdrawal") == ("withdraw" in ending)
    assert (trial.final_right is None) == (final is None or "withdraw" in ending)
    assert (trial.disputed, trial.doubtful) == (
        doubt == "disputed",
        doubt in ("disputed", "cut off"),
    )


@pytest.mark.parametrize("protocol", ["paper", "guided"])
def test_a_trial_or_a_branch_at_the_token_limit_has_an_outcome_only_if_guided(tiny, protocol):
    named = replace(PROTOCOLS[protocol], max_new_tokens=3, min_verdict_mass=0.0)
    trials = tiny.challenge(tiny.judge(STATEMENTS[:4], named))
    ends = [*trials, *(one for each in tiny.branch(trials, at=1, samples=2) for one in each)]
    assert {end.retracted is None for end in ends if end.reply.cut_off} == {protocol == "paper"}
