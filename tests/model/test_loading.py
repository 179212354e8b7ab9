"""Loading, refusing, and leaving the model as it was found."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import interp
from interp.errors import InputError
from interp.model import hardware
from interp.model.loading import needs, source
from interp.model.loading.checkpoint import Checkpoint
from tests.models import chat, make_model, make_tokenizer, relative_error

PROMPTS = ["The capital of France is", "Hi", "The capital of Peru"]


@pytest.fixture
def copy(tiny_folder, tmp_path):
    return Path(shutil.copytree(tiny_folder, tmp_path / "copy"))


def test_a_folder_is_known_by_its_content(tiny, copy):
    assert Checkpoint.open(copy).id.same_weights(tiny.id)
    (copy / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert not Checkpoint.open(copy).id.same_weights(tiny.id)


def test_sampling_defaults_in_the_generation_config_are_ignored(copy, tiny):
    transformers.GenerationConfig(
        do_sample=True, temperature=5.0, repetition_penalty=9.0
    ).save_pretrained(copy)
    ours, plain = (s.generate(PROMPTS, max_new_tokens=12) for s in (interp.load(copy), tiny))
    assert [reply.token_ids for reply in ours] == [reply.token_ids for reply in plain]


def test_sampled_tokens_follow_the_models_distribution(tiny):
    replies = tiny.generate(["Hi"] * 2000, 1, layers=[], temperature=0.5, seed=list(range(2000)))
    top = (tiny.logits(["Hi"])[0] / 0.5).softmax(0).max(0)
    share = sum(reply.token_ids == [top.indices] for reply in replies) / 2000
    assert share == pytest.approx(float(top.values), abs=0.03)


def test_a_users_hook_sees_each_prompts_last_token_last(tiny):
    seen = []
    hook = ("blocks.1.hook_resid_post", lambda resid, hook: seen.append(resid[:, -1].clone()))
    with tiny.model.hooks([hook]):
        captured = tiny.capture(PROMPTS, layers=[0, 2])
    (last,) = seen
    assert torch.cdist(captured.at(2), last).min(dim=1).values.max() < 1e-3


def test_a_handed_model_is_left_as_it_was(tiny_folder):
    model = interp.load(tiny_folder, "cpu").model

    def state():
        parts = [(sorted(vars(part)), len(part._forward_hooks)) for part in model.modules()]
        weights = [(p.requires_grad, p.data_ptr(), p.sum().item()) for p in model.parameters()]
        return parts, weights, repr(model.cfg), repr(model.tokenizer)

    before, subject = state(), interp.Subject(model)
    with subject.steer(torch.ones(32), layer=1, strength=2):
        subject.challenge(subject.judge(interp.arithmetic(4)), max_new_tokens=3)
    assert state() == before
    ids = subject.prompter.encode(chat("Hi"))
    cache = model.run_with_cache(torch.tensor([ids]))[1]
    assert relative_error(subject.capture([ids]).at(1)[0], cache["resid_post", 0][0, -1]) < 1e-4


@pytest.mark.slow
def test_batches_halve_when_memory_runs_out(tiny_folder):
    subject, most_rows = interp.load(tiny_folder, "cpu"), 2
    expected = [reply.token_ids for reply in subject.generate(PROMPTS * 3, max_new_tokens=4)]

    def small_gpu(value, hook):
        if len(value) > most_rows:
            raise torch.OutOfMemoryError

    subject.model.add_hook("hook_embed", small_gpu)
    assert [r.token_ids for r in subject.generate(PROMPTS * 3, max_new_tokens=4)] == expected
    most_rows = 0
    with pytest.raises(InputError, match="single prompt"):
        subject.capture(PROMPTS)


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_read(copy, monkeypatch):
    (copy / "model.safetensors").unlink()
    transformers.Qwen2Config(
        hidden_size=3584,
        intermediate_size=18944,
        num_hidden_layers=28,
        num_attention_heads=28,
        num_key_value_heads=4,
        vocab_size=152064,
    ).save_pretrained(copy)
    for module in (hardware, needs):
        monkeypatch.setattr(module, "total_memory", lambda device: 24 * 10**9)
    assert Checkpoint.open(copy, "cpu").id.dtype == "bfloat16"
    with pytest.raises(InputError, match=r"7\.6 billion.*35\.0 GB.*--dtype bfloat16"):
        interp.load(copy, "cpu", dtype="float32")
    monkeypatch.setattr(needs, "total_memory", lambda device: 8 * 10**9)
    with pytest.raises(InputError, match=r"up to 3\.5 billion"):
        interp.load(copy, "cpu")


def test_missing_weights_are_not_filled_at_random(copy):
    weights = load_file(copy / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file({k: v.clone() for k, v in weights.items()}, copy / "model.safetensors")
    with pytest.raises(InputError, match=r"layers\.1\.mlp\.up_proj"):
        interp.load(copy)


def test_pickles_and_remote_code_are_refused(copy):
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="no safetensors"):
        interp.load(copy)
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="remote code"):
        interp.load(copy)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.capture(PROMPTS, layers=[3]), "Layer 3 is out of range"),
        (lambda s: s.capture(PROMPTS, layers=[-1]), "Layer -1 is out of range"),
        (lambda s: s.capture(["x y " * 300]), "holds 512"),
        (lambda s: s.generate(["Hi"], max_new_tokens=600), "lower --max-new-tokens"),
        (lambda s: s.capture([""]), "empty"),
        (lambda s: s.capture("Hi"), "list of one or more"),
        (lambda s: s.capture([[10**6]]), "token id"),
        (lambda s: interp.load(s.id.name + "/absent"), "not a folder"),
        (lambda s: interp.load(s.id.name, device="tpu"), "Unknown device"),
        (lambda s: interp.load(s.id.name, device="cuda:99"), "GPUs here"),
        (lambda s: interp.load(s.id.name, dtype="int8"), "Unknown dtype"),
    ],
)
def test_bad_input_names_its_cause(tiny, call, message):
    with pytest.raises(InputError, match=message):
        call(tiny)


def test_a_base_model_takes_strings_but_no_dialogue(tmp_path):
    subject = interp.load(make_model(tmp_path, chat_template=None))
    assert len(subject.commit(interp.capitals(4))) == 4
    with pytest.raises(InputError, match="no chat template"):
        subject.judge(interp.capitals(4))


def test_a_base_model_is_known_even_if_it_ships_a_chat_template(tmp_path):
    """As Qwen2.5-7B does. Only its chat version stops at the end of a turn."""
    tokenizer = make_tokenizer()
    tokenizer.eos_token = "<|endoftext|>"
    base = interp.load(make_model(tmp_path / "base", tokenizer=tokenizer))
    assert len(base.commit(interp.capitals(4))) == 4 and len(base.capture([chat("Hi")])) == 1
    with pytest.raises(InputError, match=r"is a base model.*-Instruct"):
        base.judge(interp.capitals(4))
    stops = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])
    tuned = interp.load(make_model(tmp_path / "tuned", tokenizer=tokenizer, eos_token_id=stops))
    assert len(tuned.judge(interp.capitals(4))) == 4


def test_an_unchanged_folder_is_hashed_once_and_any_change_is_seen(copy, monkeypatch, tmp_path):
    hashed, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda f, n: hashed.append(f) or digest(f, n))

    def revision_and_whether_hashed():
        hashed.clear()
        return Checkpoint.open(copy).id.revision, bool(hashed)

    monkeypatch.setattr(source, "COARSEST_TIMESTAMP_SECONDS", 3600)
    first, _ = revision_and_whether_hashed()
    assert revision_and_whether_hashed() == (first, True)  # the files are too fresh to trust
    monkeypatch.setattr(source, "COARSEST_TIMESTAMP_SECONDS", 0)
    revision_and_whether_hashed()
    assert revision_and_whether_hashed() == (first, False)
    source._hash_record(copy).write_text("[")
    assert revision_and_whether_hashed() == (first, True)

    weights = copy / "model.safetensors"
    before, content = weights.stat(), weights.read_bytes()
    weights.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    second, _ = revision_and_whether_hashed()
    assert second != first

    (tmp_path / "file").touch()  # no cache can be made under it
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "file")
    assert revision_and_whether_hashed() == (second, True)
