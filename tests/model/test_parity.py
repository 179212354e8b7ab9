"""States and replies against plain transformers, one unpadded prompt at a time."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from interp.errors import InputError
from interp.model.engine.decoding import Row
from interp.model.engine.fast.block import can_fuse
from interp.model.engine.head import Head
from interp.model.engine.request import Request
from interp.model.loading.loader import load
from interp.model.subject import Subject
from tests.models import FAMILIES, Reference, chat, make_model, relative_error

TEXTS = ["2 + 2 = 4", "The capital of France is Paris, I think", "The capital of France", "Hi"]
STRINGS = [*TEXTS, TEXTS[0], "x"]
PROMPTS = [*map(chat, TEXTS), *STRINGS]


def assert_matches(subject, reference, prompts, count=8):
    captured = subject.capture(prompts)
    transcripts = subject.capture(prompts, positions="all")
    logits = subject.logits(prompts)
    replies = subject.generate(prompts, max_new_tokens=count)
    for i, (prompt, reply) in enumerate(zip(prompts, replies, strict=True)):
        ids = reference.encode(prompt)
        states, expected = reference.run(ids + reply.token_ids)
        last = len(ids) - 1
        assert transcripts[i].token_ids == ids
        assert relative_error(transcripts[i].resid, states[: len(ids)]) < 1e-4
        assert relative_error(captured.resid[i], states[last]) < 1e-4
        assert relative_error(logits[i], expected[last]) < 1e-4
        assert relative_error(reply.resid, states[len(ids) :]) < 1e-4
        *chosen, following = expected[last:].argmax(dim=-1).tolist()
        assert reply.token_ids == chosen
        assert reply.cut_off == (following not in subject.prompter.stop_ids)
        assert len(reply) == count or not reply.cut_off
        entropy = torch.distributions.Categorical(logits=expected[last:]).entropy()
        torch.testing.assert_close(reply.entropy, entropy[1:], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("engine", ["hooked", "bridge"])
@pytest.mark.parametrize("family", FAMILIES)
def test_small_models_match_on_both_engines(tmp_path, family, engine):
    folder = make_model(tmp_path, family)
    assert_matches(load(folder, device="cpu", engine=engine), Reference(folder), PROMPTS)


LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 128,
}
LONG = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [1.0, 4.0, 16.0, 32.0],
    "original_max_position_embeddings": 16,
}


@pytest.mark.parametrize(
    ("family", "settings", "kind", "fast"),
    [
        ("qwen2", {}, "HookedTransformer", True),
        ("smollm3", {}, "HookedTransformer", True),
        ("qwen3", {}, "HookedTransformer", True),
        ("gemma2", {}, "HookedTransformer", False),
        ("mistral", {"sliding_window": None}, "HookedTransformer", True),
        ("llama", {"rope_parameters": LLAMA3, "num_key_value_heads": 4}, "HookedTransformer", True),
        (
            "qwen2",
            {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
            "HookedTransformer",
            False,
        ),
        ("llama", {"attention_bias": True, "mlp_bias": True}, "TransformerBridge", False),
        (
            "qwen2",
            {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
            "TransformerBridge",
            False,
        ),
        ("qwen2", {"rope_parameters": YARN}, "TransformerBridge", False),
        ("mamba", {}, "TransformerBridge", False),
        ("phi3", {}, "TransformerBridge", False),
        ("granite", {"logits_scaling": 4.0}, "TransformerBridge", False),
    ],
)
def test_the_engine_is_chosen_from_the_config(tmp_path, family, settings, kind, fast):
    folder = make_model(tmp_path / "my-llama-gemma", family, **settings)
    subject = load(folder, device="cpu")
    assert (type(subject.model).__name__, can_fuse(subject.model)) == (kind, fast)
    assert_matches(subject, Reference(folder), PROMPTS)


def test_smollm3_matches_on_the_stock_path_and_in_direct_calls(tmp_path):
    folder = make_model(tmp_path, "smollm3")
    subject, reference = load(folder, device="cpu"), Reference(folder)
    assert_matches(Subject(deepcopy(subject.model)), reference, PROMPTS)
    subject.model.add_hook("hook_embed", lambda value, hook: None)
    assert not can_fuse(subject.model)
    assert_matches(subject, reference, PROMPTS)
    subject.model.set_use_attn_result(True)
    logits, cache = subject.model.run_with_cache(torch.tensor([ids := list(range(20, 40))]))
    assert relative_error(logits[0].detach(), reference.run(ids)[1]) < 1e-4
    assert all(f"blocks.{block}.attn.hook_result" in cache for block in range(4))


def test_longrope_matches_on_both_sides_of_its_switch(tmp_path):
    folder = make_model(tmp_path, "phi3", rope_parameters=LONG, original_max_position_embeddings=16)
    subject, reference = load(folder, device="cpu"), Reference(folder)
    prompts = [list(range(20, 31)), list(range(20, 42))]
    logits, replies = subject.logits(prompts), subject.generate(prompts, 12)
    for ids, ours, reply in zip(prompts, logits, replies, strict=True):
        assert relative_error(ours, reference.run(ids)[1][-1]) < 1e-4
        assert reply.token_ids == reference.greedy(ids, 12, subject.prompter.stop_ids)
        assert relative_error(reply.resid[-1], reference.run(ids + reply.token_ids)[0][-1]) < 1e-4


EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
ON_THE_BRIDGE = {
    **{family: {} for family in ("phi", "olmo", "olmo2")},
    "gpt_neox": {"num_key_value_heads": 4},  # it has no grouped attention
    **{family: {"head_dim": 8, "sliding_window": 5} for family in ("gemma3_text", "olmo3")},
    "gpt_oss": {"head_dim": 8, "sliding_window": 5, **EXPERTS},
    "mixtral": EXPERTS,
    "qwen3_moe": {"moe_intermediate_size": 16, **EXPERTS},
    "mamba2": {"num_heads": 8, "head_dim": 8, "n_groups": 1, "chunk_size": 8},
}


@pytest.mark.parametrize("family", ON_THE_BRIDGE)
def test_other_architectures_match_in_batches(tmp_path, family):
    folder = make_model(tmp_path, family, **ON_THE_BRIDGE[family])
    subject = load(folder, device="cpu")
    assert subject.engine.longest_batched > 0
    assert_matches(subject, Reference(folder), STRINGS[:3], count=3)


UNFAMILIAR = {
    "cohere": {},
    "helium": {"head_dim": 8},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 16, "do_layer_norm_before": False},
    "qwen3_5_text": {
        "head_dim": 16,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
}


@pytest.mark.parametrize("family", UNFAMILIAR)
def test_an_unfamiliar_architecture_is_right_or_refused(tmp_path, family):
    folder = make_model(tmp_path, family, **UNFAMILIAR[family])
    try:
        subject = load(folder, device="cpu")
    except InputError as error:
        assert "another" in str(error)
    else:
        assert_matches(subject, Reference(folder), PROMPTS)


def test_a_slight_fault_does_not_hide_in_half_precision(tmp_path, monkeypatch):
    folder = make_model(tmp_path, "granite", logits_scaling=1.05)
    load(folder, "cpu", "bfloat16", "bfloat16")
    start = Head.__init__

    def without_scaling(head, *arguments):
        start(head, *arguments)
        head._scale = 1

    monkeypatch.setattr(Head, "__init__", without_scaling)
    with pytest.raises(InputError, match=r"off by 5\.0%"):
        load(folder, "cpu", "bfloat16", "bfloat16")


def test_a_slight_fault_in_bfloat16_is_refused_on_the_fast_path(tmp_path, monkeypatch):
    folder, call = make_model(tmp_path, initializer_range=0.05), Head.__call__
    load(folder, "cpu", "bfloat16", "bfloat16")
    monkeypatch.setattr(Head, "__call__", lambda *arguments: 1.05 * call(*arguments))
    with pytest.raises(InputError, match=r"off by [45]\.\d%"):
        load(folder, "cpu", "bfloat16", "bfloat16")


def test_experts_that_cannot_mix_dtypes_are_refused_and_the_mends_work(tmp_path):
    folder = make_model(tmp_path, "mixtral", num_local_experts=4)
    with pytest.raises(InputError, match="--compute-dtype bfloat16, or --dtype float32"):
        load(folder, "cpu", "bfloat16", "float32")
    half, full = load(folder, "cpu", "bfloat16", "bfloat16"), load(folder, "cpu", "float32")
    assert relative_error(half.logits(["Hi"]), full.logits(["Hi"])) < 0.1


def test_a_wrong_conversion_is_refused_and_the_mend_works(tmp_path, monkeypatch):
    folder = make_model(tmp_path, "smollm3")
    monkeypatch.setattr("interp.model.engine.fast.block.unrotated", None)  # every block now rotates
    with pytest.raises(InputError, match=r"logits are off by .* --engine bridge"):
        load(folder, device="cpu")
    assert_matches(load(folder, device="cpu", engine="bridge"), Reference(folder), PROMPTS[:2])


@pytest.mark.parametrize(
    ("name", "prompts"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", PROMPTS[1:6]), ("openai-community/gpt2", STRINGS)],
)
@pytest.mark.slow
def test_real_models_match(name, prompts):
    assert_matches(load(name, device="cpu"), Reference(name), prompts, count=6)


@pytest.fixture(scope="module")
def stops_often(tmp_path_factory):
    stop_ids = list(range(2, 60))
    return make_model(tmp_path_factory.mktemp("stops"), eos_token_id=stop_ids)


@pytest.fixture(scope="module", params=["fast", "stock", "bridge"])
def by_batch_size(request, stops_often):
    engine = "bridge" if request.param == "bridge" else "hooked"
    subjects = {n: load(stops_often, "cpu", engine=engine, batch_size=n) for n in (1, 2, 5, None)}
    if request.param == "stock":
        for subject in subjects.values():
            subject.model.add_hook("hook_embed", lambda value, hook: None)
    return subjects


@settings(max_examples=8)
@given(
    prompts=st.lists(st.text("ab .", min_size=1, max_size=90), min_size=2, max_size=9),
    batch_size=st.sampled_from([2, 5, None]),
    temperature=st.sampled_from([0.0, 1.0]),
)
def test_results_do_not_depend_on_batch_order_or_neighbours(
    by_batch_size, prompts, batch_size, temperature
):
    options = {"max_new_tokens": 7, "temperature": temperature, "seed": 3}
    together = by_batch_size[batch_size].generate(prompts, **options)
    captured = by_batch_size[batch_size].capture(prompts).resid
    for prompt, reply, state in zip(prompts, together, captured, strict=True):
        (alone,) = by_batch_size[1].generate([prompt], **options)
        assert reply.token_ids == alone.token_ids
        assert relative_error(reply.resid, alone.resid) < 1e-4
        assert relative_error(state, by_batch_size[1].capture([prompt]).resid[0]) < 1e-4


def test_rows_that_finish_early_stop_at_any_stop_id(by_batch_size, stops_often):
    prompts = [f"{n} apples and {n * 7} pears" for n in range(14)]
    assert_matches(by_batch_size[5], Reference(stops_often), prompts)
    lengths = {len(reply) for reply in by_batch_size[5].generate(prompts, max_new_tokens=8)}
    assert len(lengths) > 3


@pytest.mark.parametrize(
    ("seed", "entropy"), [(0, [0]), (3, [3]), (2**32 - 1, [2**32 - 1]), (2**40 + 5, [5, 2**8])]
)
def test_a_draw_is_seeded_by_a_flat_array_as_numpy_2_5_demands(seed, entropy, monkeypatch):
    given, make = [], np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda words: make(given.append(words) or words))
    drawn = Row(0, Request([7, 8, 9], seed=seed), tokens=[1, 2]).draw()
    assert given[0].tolist() == [*entropy, 2, 7, 8, 9]
    assert drawn == make([seed, 2, 7, 8, 9]).random()
