"""Half precision: where it would give a plausible wrong state."""

import pytest
import torch

from interp.data.builtin import capitals
from interp.errors import InputError
from interp.model.loading.loader import load
from interp.model.subject import Subject
from tests.models import Reference, make_model, relative_error

PROMPTS = ["The capital of France is Paris, and 12 + 30 = 42", "Is this true? 7 x 8 = 54"]


def add_qwen_biases(model, tokenizer):
    """Qwen's keys and queries have biases in the hundreds, on slowly rotating dimensions."""
    for block in model.model.layers:
        for projection in (block.self_attn.q_proj, block.self_attn.k_proj):
            projection.bias.view(-1, 16)[:, 7] = 128
            projection.weight.view(-1, 16, 64)[:, 7] = 0
    model.bfloat16()


def open_path(folder, path, **options):
    subject = load(folder, "cpu", engine="bridge" if path == "bridge" else "hooked", **options)
    if path == "stock":
        subject.model.add_hook("hook_embed", lambda value, hook: None)
    return subject


def mean_error(states, exact):
    return float(((states - exact).norm(dim=-1) / exact.norm(dim=-1)).mean())


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    rope = {"rope_type": "default", "rope_theta": 1e6}
    folder = tmp_path_factory.mktemp("biased")
    return make_model(folder, change=add_qwen_biases, hidden_size=64, rope_parameters=rope)


@pytest.mark.parametrize("path", ["fast", "stock", "bridge"])
def test_bfloat16_is_as_accurate_as_in_transformers(biased, path):
    subject = open_path(biased, path, compute_dtype="bfloat16")
    exact = Reference(biased)
    fused, eager = (Reference(biased, torch.bfloat16, kind) for kind in ("sdpa", "eager"))
    prompts = subject.capture(PROMPTS, positions="all")
    for prompt, reply in zip(prompts, subject.generate(PROMPTS, max_new_tokens=12), strict=True):
        ids = prompt.token_ids + reply.token_ids
        truth = exact.run(ids)[0]
        allowed = 2 * mean_error(fused.run(ids)[0], truth)
        assert mean_error(torch.cat([prompt.resid, reply.resid]), truth) <= allowed
        assert mean_error(eager.run(ids)[0], truth) > allowed  # half-precision scores do fail


@pytest.mark.parametrize(
    ("family", "path"),
    [("qwen2", "fast"), ("qwen2", "stock"), ("qwen2", "bridge"), ("gemma2", "stock"), ("gpt2", "")],
)
def test_bfloat16_weights_with_float32_arithmetic_are_exact(tmp_path, monkeypatch, family, path):
    monkeypatch.setattr("interp.model.engine.product.CPU_TILE", 500)
    folder = make_model(tmp_path, family, change=lambda model, _: model.bfloat16())
    subject = open_path(folder, path, dtype="bfloat16", compute_dtype="float32")
    assert subject.model.unembed.W_U.dtype == torch.bfloat16
    reference = Reference(folder)
    ids = reference.encode(PROMPTS[0])
    reply = subject.generate(PROMPTS, max_new_tokens=5)[0]
    states, logits = reference.run(ids + reply.token_ids)
    assert relative_error(reply.resid, states[len(ids) :]) < 1e-4
    assert relative_error(subject.model(torch.tensor([ids]))[0].detach(), logits[: len(ids)]) < 1e-4


def test_margins_are_not_rounded_to_bfloat16(tmp_path):
    def confident(model, tokenizer):
        model.lm_head.weight.mul_(30)
        model.bfloat16()

    folder = make_model(tmp_path, change=confident)
    subject, reference = load(folder, "cpu", compute_dtype="bfloat16"), Reference(folder).model
    true, false = subject.prompter.verdict_ids(("True", "False"))
    judged = subject.judge(capitals(8))
    for record in (judged, subject.challenge(judged, max_new_tokens=6)[0].reply):
        logits = reference.lm_head(reference.model.norm(record.resid[:, -1])).detach()
        margin = logits[:, true].logsumexp(1) - logits[:, false].logsumexp(1)
        assert len(margin) > 1
        assert record.margin.tolist() == pytest.approx(margin.tolist(), abs=1e-3)


def test_float16_is_refused_for_qwen(tiny_folder):
    with pytest.raises(InputError, match="overflow in float16"):
        load(tiny_folder, "cpu", dtype="float16", compute_dtype="float16")


@pytest.mark.parametrize("path", ["fast", "stock"])
def test_an_overflow_is_an_error_and_not_a_state(tmp_path, path):
    def huge(model, tokenizer):
        model.model.layers[0].mlp.down_proj.weight.mul_(3e4)

    subject = open_path(make_model(tmp_path, "llama", change=huge), path, compute_dtype="float16")
    with pytest.raises(InputError, match="not finite"):
        subject.capture(PROMPTS)


def test_a_processed_model_is_refused_unless_meant(tiny_folder):
    model = load(tiny_folder, "cpu").model
    Subject(model)
    model.embed.W_E.data -= model.embed.W_E.mean(dim=1, keepdim=True)
    with pytest.raises(InputError, match="folded or centred"):
        Subject(model)
    assert len(Subject(model, allow_processed=True).capture(PROMPTS)) == 2


def test_a_folded_model_is_refused(tiny_folder):
    model = load(tiny_folder, "cpu").model
    model.process_weights_(center_writing_weights=False)
    with pytest.raises(InputError, match="folded or centred"):
        Subject(model)
