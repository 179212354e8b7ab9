"""The steering primitive and the live monitor, against a plain hook on transformers."""

from dataclasses import replace

import pytest
import torch
from concept_erasure import LeaceEraser

import interp
from interp.errors import InputError
from tests.models import Reference, chat, relative_error

PROMPTS = [chat("2 + 2 = 4"), chat("2 + 2 = 4"), "The capital", "The capital of France is"]
DIRECTION = torch.randn(32, generator=torch.Generator().manual_seed(1))
UNIT = DIRECTION / DIRECTION.norm()
GUIDED = interp.Protocol(cue=" So it is", max_new_tokens=5, min_verdict_mass=0.0)


@pytest.fixture(scope="module")
def reference(tiny_folder):
    return Reference(tiny_folder)


@pytest.fixture(scope="module", params=["fast", "stock", "bridge"])
def subject(request, tiny_folder):
    subject = interp.load(
        tiny_folder, "cpu", engine="bridge" if request.param == "bridge" else "hooked"
    )
    if request.param == "stock":
        subject.model.add_hook("hook_embed", lambda value, hook: None)
    return subject


@pytest.fixture(scope="module")
def probe(tiny):
    return interp.Probe.fit(tiny.judge(interp.arithmetic(40)), target="truth", layer=1)


def plain_hook(layer, positions, change):
    def edit(at, states):
        if at == layer:
            states[positions] = change(states[positions])
        return states

    return edit


def assert_steered(subject, reference, prompt, reply, edit):
    ids = reference.encode(prompt)
    assert reply.token_ids == reference.greedy(ids, 6, subject.prompter.stop_ids, edit=edit)
    states = reference.run(ids + reply.token_ids, edit)[0]
    assert relative_error(reply.resid, states[len(ids) :]) < 1e-4


@pytest.mark.parametrize("layer", [0, 1, 2])
@pytest.mark.parametrize("where", ["reply", "prompt", "all"])
def test_each_prompt_is_steered_as_by_a_plain_hook(subject, reference, where, layer):
    strengths = [9.0, -9.0, 0.0, 4.0]
    with subject.steer(DIRECTION, layer=layer, strength=strengths, where=where):
        replies = subject.generate(PROMPTS, max_new_tokens=6)
        captured = subject.capture(PROMPTS).resid
    for prompt, strength, reply, last in zip(PROMPTS, strengths, replies, captured, strict=True):
        ids = reference.encode(prompt)
        span = {"reply": slice(len(ids) - 1, None), "prompt": slice(len(ids)), "all": slice(None)}
        edit = plain_hook(layer, span[where], lambda x, s=strength: x + s * UNIT)
        assert_steered(subject, reference, prompt, reply, edit)
        assert relative_error(last, reference.run(ids, edit)[0][-1]) < 1e-4
    assert replies[0].token_ids != replies[1].token_ids


def test_strength_zero_is_no_steering(subject):
    with subject.steer(DIRECTION, layer=1, strength=0):
        steered = subject.generate(PROMPTS, max_new_tokens=6)
    for ours, plain in zip(steered, subject.generate(PROMPTS, max_new_tokens=6), strict=True):
        assert torch.equal(ours.resid, plain.resid)


@pytest.mark.parametrize("where", ["reply", "all"])
def test_the_cue_is_steered_only_under_all(subject, reference, where):
    statement = interp.Statement("2 + 2 = 4", True)
    judged = subject.judge([statement], GUIDED)
    with subject.steer(DIRECTION, layer=1, strength=5, where=where):
        (trial,) = subject.challenge(judged)
    ids = subject.prompter.challenge(statement, trial.first_verdict, GUIDED)
    span = slice(len(ids) - 1, len(ids) + len(trial.reply)) if where == "reply" else slice(None)
    whole = ids + trial.reply.token_ids + reference.encode(GUIDED.cue)
    states = reference.run(whole, plain_hook(1, span, lambda x: x + 5 * UNIT))[0]
    assert trial.cued
    assert relative_error(trial.answer.resid[0], states[-1]) < 1e-4


def test_contexts_nest_in_order(subject, reference):
    with subject.steer(DIRECTION, 1, 50), subject.steer(DIRECTION, 1, projection=3):
        with subject.steer(-DIRECTION, 2, 2):
            (reply,) = subject.generate(PROMPTS[2:3], max_new_tokens=6)
        outer = subject.capture(PROMPTS).at(1)
    span = slice(len(reference.encode(PROMPTS[2])) - 1, None)
    first = plain_hook(1, span, lambda x: x + (3 - x @ UNIT)[:, None] * UNIT)
    second = plain_hook(2, span, lambda x: x - 2 * UNIT)
    assert_steered(subject, reference, PROMPTS[2], reply, lambda at, x: second(at, first(at, x)))
    torch.testing.assert_close(outer @ UNIT, torch.full((4,), 3.0), atol=1e-4, rtol=0)


def test_erasure_is_concept_erasures_own(subject, reference):
    states = subject.judge(interp.arithmetic(80))
    eraser = LeaceEraser.fit(states.at(1), torch.tensor(states.labels).float())
    with subject.erase(eraser, layer=1, where="all"):
        (reply,) = subject.generate(PROMPTS[:1], max_new_tokens=6)
    assert_steered(subject, reference, PROMPTS[0], reply, plain_hook(1, slice(None), eraser))


def test_a_window_steers_only_its_tokens(subject, reference):
    with subject.steer(DIRECTION, 1, 9, window=(2, 4)):
        (reply,) = subject.generate(PROMPTS[:1], max_new_tokens=6)
    start = len(reference.encode(PROMPTS[0]))
    edit = plain_hook(1, slice(start + 2, start + 4), lambda x: x + 9 * UNIT)
    assert_steered(subject, reference, PROMPTS[0], reply, edit)


def test_a_trigger_steers_from_the_token_after_the_crossing(subject, reference, probe):
    (plain,) = subject.generate(PROMPTS[:1], max_new_tokens=6)
    # Scale the probe so that its scores do not saturate, and cross at their peak alone.
    probe = replace(probe, weights=probe.weights / probe.logits(plain).abs().max(), bias=0.0)
    scores = probe.score(plain)[:5]
    probe = replace(probe, threshold=float(scores.topk(2).values.mean()))
    with subject.steer(DIRECTION, 0, 9, after=probe):
        (reply,) = subject.generate(PROMPTS[:1], max_new_tokens=6)
    start = len(reference.encode(PROMPTS[0])) + int(scores.argmax()) + 1
    edit = plain_hook(0, slice(start, None), lambda x: x + 9 * UNIT)
    assert_steered(subject, reference, PROMPTS[0], reply, edit)


@pytest.mark.parametrize("compute_dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("engine", ["hooked", "bridge"])
def test_a_float32_vector_steers_a_bfloat16_model(tiny_folder, engine, compute_dtype):
    subject = interp.load(tiny_folder, "cpu", "bfloat16", compute_dtype, engine)
    with subject.steer(DIRECTION, 1, 8):
        steered = subject.capture(PROMPTS).at(1)
    shift = steered - subject.capture(PROMPTS).at(1)
    assert relative_error(shift, 8 * UNIT.expand(4, -1)) < 0.02


def test_no_hook_outlives_an_exception(subject):
    def hooks():
        return sum(len(part._forward_hooks) for part in subject.model.modules())

    plain, before = subject.capture(PROMPTS).resid, hooks()
    overflow = [subject.steer(DIRECTION, 1, 3e38) for _ in range(2)]
    with pytest.raises(InputError, match="not finite"), overflow[0], overflow[1]:
        subject.generate(PROMPTS, max_new_tokens=3)
    assert hooks() == before
    assert torch.equal(subject.capture(PROMPTS).resid, plain)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(32), 1, 1), "zero"),
        ((DIRECTION * torch.nan, 1, 1), "not finite"),
        ((torch.ones(31), 1, 1), "width 31"),
        ((DIRECTION, 3, 1), "out of range"),
        ((DIRECTION, None, 1), "no layer"),
        ((DIRECTION, 1, float("inf")), "finite"),
        ((DIRECTION, 1), "either strength"),
    ],
)
def test_a_bad_direction_is_refused_at_once(tiny, arguments, message):
    with pytest.raises(InputError, match=message):
        tiny.steer(*arguments)


def test_another_models_probe_is_refused(tiny, probe):
    foreign = replace(probe, model=replace(probe.model, name="other", revision="0"))
    with pytest.raises(InputError, match="other"):
        tiny.steer(foreign, strength=1)
    with pytest.raises(InputError, match="other"):
        tiny.watch(foreign, "Hi")
    with pytest.raises(InputError, match="2 strengths"), tiny.steer(probe, strength=[1, 2]):
        tiny.capture(PROMPTS)


def test_watch_gives_the_rollouts_tokens_and_scores_and_can_be_left(subject, probe):
    (reply,) = subject.generate(PROMPTS[:1], max_new_tokens=8)
    tokens, scores = zip(*subject.watch(probe, PROMPTS[0], max_new_tokens=8), strict=True)
    assert list(tokens) == reply.tokens
    torch.testing.assert_close(torch.tensor(scores), probe.score(reply).float(), atol=1e-4, rtol=0)

    passes = []
    counter = subject.model.blocks[0].register_forward_pre_hook(lambda *_: passes.append(1))
    next(subject.watch(probe, PROMPTS[0], max_new_tokens=8))
    counter.remove()
    assert len(passes) == 2  # the prompt and one token


def test_the_tokens_given_out_are_those_that_the_dialogue_uses(subject, probe):
    judged = subject.judge(interp.arithmetic(2), GUIDED)
    trial = subject.challenge(judged)[1]

    def states(tokens):
        return subject.model.run_with_cache(tokens)[1][probe.hook_name][0]

    asked = subject.judgment_tokens(trial.statement, GUIDED)
    assert relative_error(states(asked)[-1], judged.at(1)[1]) < 1e-4
    prompt = subject.challenge_tokens(trial.statement, judged.verdicts[1], GUIDED)
    whole = subject.trial_tokens(trial)
    assert whole[0].tolist() == prompt[0].tolist() + trial.reply.token_ids
    assert relative_error(states(whole)[prompt.shape[1] :], trial.reply.at(1)) < 1e-4


def test_a_direct_call_is_told_that_it_is_not_steered(subject, probe, capsys):
    tokens = subject.judgment_tokens(interp.Statement("2 + 2 = 5"))
    unsteered, was_fast = subject.model(tokens), subject.engine.is_fast
    with subject.steer(probe, strength=5.0, where="all"):
        steered = subject.logits(tokens)
        subject.generate(tokens, 2)
        assert subject.engine.is_fast == was_fast
        assert "direct calls" not in capsys.readouterr().err
        torch.testing.assert_close(subject.model.run_with_cache(tokens)[0], unsteered)
        subject.model(tokens)
    assert capsys.readouterr().err.count("does not reach direct calls") == 1

    edit = interp.Edit.add(probe.direction, 5.0, layer=probe.layer)
    hooks = [(probe.hook_name, lambda resid, hook: edit(resid))]
    by_hook = subject.model.run_with_hooks(tokens, fwd_hooks=hooks)
    assert relative_error(by_hook[:, -1], steered) < 1e-4
    assert "direct calls" not in capsys.readouterr().err
