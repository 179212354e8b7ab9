"""Devices and dtypes: what is chosen, what is said, and what is never done."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers

import interp
from interp.errors import InputError
from interp.model import hardware
from interp.model.loading import conversion
from interp.model.loading.checkpoint import Checkpoint
from tests.models import SHAPE, make_tokenizer

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")


def test_the_device_and_dtypes_are_said(tiny_folder, capsys):
    interp.load(tiny_folder, torch.device("cpu"), torch.bfloat16, torch.float32)
    said = capsys.readouterr().err
    assert "on cpu, with bfloat16 weights and float32 arithmetic" in said
    assert "No GPU" not in said


def test_falling_back_to_the_cpu_is_said_with_its_cause(tiny_folder, capsys, monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old. Please update it.")

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", too_old)
    interp.load(tiny_folder)
    assert "(The NVIDIA driver on your system is too old), so the model runs on the CPU" in (
        capsys.readouterr().err
    )


def test_mps_is_used_only_if_asked_for(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert hardware.choose_devices("auto") == [CPU]
    assert "--device mps" in hardware.why_no_gpu()
    assert hardware.choose_devices("mps") == [torch.device("mps")]


def test_auto_means_a_gpu_and_several_must_be_consecutive(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert hardware.choose_devices("auto") == [CUDA]
    assert [device.index for device in hardware.choose_devices("cuda:1,cuda:2")] == [1, 2]
    with pytest.raises(InputError, match="consecutive"):
        hardware.choose_devices("cuda:0,cuda:2")


def test_blocks_are_spread_over_the_gpus(tiny_folder, monkeypatch):
    model, sent = interp.load(tiny_folder, "cpu").model, {}
    monkeypatch.setattr(
        torch.nn.Module, "to", lambda part, device: sent.update({part: device.index})
    )
    conversion._place(model, [torch.device("cuda", 1), torch.device("cuda", 2)])
    assert [sent[part] for part in (model.embed, *model.blocks, model.unembed)] == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("device", "parameters", "has_bfloat16", "dtypes"),
    [
        (CUDA, 100, True, ("bfloat16", "bfloat16")),
        (CUDA, 100, False, ("bfloat16", "float32")),
        (CPU, 100, True, ("float32", "float32")),
        (CPU, 101, True, ("bfloat16", "bfloat16")),
        (CPU, 101, False, ("bfloat16", "float32")),
    ],
)
def test_what_auto_dtypes_mean(monkeypatch, device, parameters, has_bfloat16, dtypes):
    monkeypatch.setattr(hardware, "total_memory", lambda device: 800)
    card = SimpleNamespace(major=8 if has_bfloat16 else 7)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    assert hardware.choose_dtypes("auto", "auto", device, parameters) == dtypes


@pytest.mark.slow
def test_a_hub_model_is_known_by_its_commit():
    commit = Checkpoint.open(SMALLEST).id.revision
    assert len(bytes.fromhex(commit)) == 20
    assert Checkpoint.open(SMALLEST, revision=commit).id.revision == commit


LOAD_WITHOUT_PROCESSES = """
import sys

STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn")
attempts = []

def intercept(event, arguments):
    if event.startswith(STARTS):
        attempts.append(arguments[:2])
        raise OSError("intercepted")

sys.modules["torchvision"] = None
from interp import load

sys.addaudithook(intercept)
for folder in sys.argv[1:]:
    load(folder).generate(["Hi"], 2)
assert not attempts, attempts
"""


@pytest.mark.slow
def test_loading_starts_no_process_even_for_a_multimodal_model(tiny_folder, tmp_path):
    tokenizer = make_tokenizer()
    text = {**SHAPE, "head_dim": 8, "vocab_size": len(tokenizer)}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    subprocess.run(
        [sys.executable, "-c", LOAD_WITHOUT_PROCESSES, tiny_folder, tmp_path], check=True
    )
