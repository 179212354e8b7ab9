"""A PEFT adapter gives peft's own logits, or is refused."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig

import interp
from interp.errors import InputError
from interp.model.loading.checkpoint import Checkpoint
from tests.models import Reference, make_model, make_tokenizer, relative_error

IDS = list(range(20, 31))


def save_adapter(model, folder, targets, size=0.1, **options):
    """Returns peft's logits."""
    torch.manual_seed(0)
    adapted = get_peft_model(model, LoraConfig(r=4, target_modules=targets, **options)).eval()
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight += size * torch.randn_like(weight)
        adapted.save_pretrained(folder)
        return adapted(torch.tensor([IDS])).logits[0, -1]


def test_an_adapter_loads_merged(tiny, tiny_folder, tmp_path):
    expected = save_adapter(Reference(tiny_folder).model, tmp_path, ["q_proj", "down_proj"])
    subject = interp.load(tmp_path, "cpu")
    assert relative_error(subject.logits([IDS])[0], expected) < 1e-4
    assert relative_error(tiny.logits([IDS])[0], expected) > 0.01
    assert not subject.id.same_weights(tiny.id)
    assert Checkpoint.open(tiny_folder).id == tiny.id  # merging wrote nothing to the base's file


def test_an_adapter_can_make_a_base_model_a_chat_model(tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.eos_token = "<|endoftext|>"
    base, adapter = make_model(tmp_path / "base", tokenizer=tokenizer), tmp_path / "adapter"
    save_adapter(Reference(base).model, adapter, ["q_proj"])
    with pytest.raises(InputError, match="is a base model"):
        interp.load(adapter, "cpu").judge(interp.capitals(4))
    end_of_turn = tokenizer.convert_tokens_to_ids("<|im_end|>")
    GenerationConfig(eos_token_id=end_of_turn).save_pretrained(adapter)
    assert len(interp.load(adapter, "cpu").judge(interp.capitals(4))) == 4


def test_a_library_that_peft_cannot_use_is_named(tiny_folder, tmp_path, monkeypatch):
    def fails(*_, **__):
        raise ImportError("Found an incompatible version of torchao.")

    save_adapter(Reference(tiny_folder).model, tmp_path, ["q_proj"])
    monkeypatch.setattr("peft.PeftModel.from_pretrained", fails)
    with pytest.raises(InputError, match=r"torchao.*peft>=0\.22"):
        interp.load(tmp_path, "cpu")


@pytest.mark.parametrize("engine", ["hooked", "bridge"])
@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (["lm_head"], {}),
        (["embed_tokens"], {}),
        (["embed_tokens", "lm_head"], {}),
        (["q_proj"], {"modules_to_save": ["embed_tokens"]}),
        (["q_proj"], {"use_dora": True}),
    ],
)
def test_an_adapter_on_tied_weights(tmp_path, targets, options, engine):
    base = Reference(make_model(tmp_path / "base", tie_word_embeddings=True)).model
    expected = save_adapter(base, tmp_path / "adapter", targets, **options)
    ours = interp.load(tmp_path / "adapter", "cpu", engine=engine).logits([IDS])[0]
    assert relative_error(ours, expected) < 1e-4


@pytest.mark.parametrize("change", [-2, 9])
def test_an_adapter_with_a_resized_vocabulary(tiny_folder, tmp_path, change):
    reference = Reference(tiny_folder)
    reference.tokenizer.add_tokens(["<one>", "<two>"])
    reference.tokenizer.save_pretrained(tmp_path)
    size = reference.model.config.vocab_size + change
    reference.model.resize_token_embeddings(size, mean_resizing=False)
    expected = save_adapter(reference.model, tmp_path, ["q_proj"])
    subject = interp.load(tmp_path, "cpu")
    assert relative_error(subject.logits([IDS])[0], expected) < 1e-4
    assert subject.capture(["<two>"], positions="all")[0].tokens == ["<two>"]


@pytest.mark.parametrize("renamed", ["model.model.", "layers.1."])
def test_tensors_that_match_nothing_are_refused(tiny_folder, tmp_path, renamed):
    save_adapter(Reference(tiny_folder).model, tmp_path, ["q_proj"])
    path = tmp_path / "adapter_model.safetensors"
    save_file({k.replace(renamed, "other."): v.clone() for k, v in load_file(path).items()}, path)
    with pytest.raises(InputError, match="do not match its base"):
        interp.load(tmp_path, "cpu")


def test_an_update_that_bfloat16_would_round_away_is_refused(tmp_path):
    folder = make_model(tmp_path / "base", change=lambda model, _: model.bfloat16())
    expected = save_adapter(Reference(folder).model, tmp_path / "slight", ["v_proj"], size=1e-3)
    with pytest.raises(InputError, match="--dtype float32"):
        interp.load(tmp_path / "slight", "cpu", dtype="bfloat16")
    ours = interp.load(tmp_path / "slight", "cpu", dtype="float32").logits([IDS])[0]
    assert relative_error(ours, expected) < 1e-5

    expected = save_adapter(Reference(folder).model, tmp_path / "large", ["v_proj"])
    large = interp.load(tmp_path / "large", "cpu", dtype="bfloat16", compute_dtype="float32")
    assert relative_error(large.logits([IDS])[0], expected) < 0.02
