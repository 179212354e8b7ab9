"""Devices and dtypes: what is chosen, what is said, and what is never done."""

import runpy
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
from tests.models import SHAPE, make_model, make_tokenizer

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")


def test_the_device_and_dtypes_are_said(tiny_folder, capsys):
    interp.load(tiny_folder, torch.device("cpu"), torch.bfloat16, torch.float32)
    said = capsys.readouterr().err
    assert "on cpu, with bfloat16 weights and float32 arithmetic" in said
    assert "No GPU" not in said


def test_falling_back_to_the_cpu_is_said_with_its_cause(tiny_folder, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    interp.load(tiny_folder)
    assert "has no CUDA), so the model runs on the CPU" in capsys.readouterr().err


@pytest.fixture(params=["old driver", "no driver", "a build without CUDA"])
def unusable_card(request, monkeypatch, tmp_path, has_nvidia_card):
    def too_old(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old. Please update it.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(hardware, "_has_nvidia_card", has_nvidia_card)
    monkeypatch.setattr(hardware, "_PCI_DEVICES", tmp_path / "pci")
    if request.param == "old driver":
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "init", too_old)
        monkeypatch.setattr(torch.cuda, "get_device_properties", too_old)
    elif request.param == "no driver":
        (card := tmp_path / "pci" / "0000:00:04.0").mkdir(parents=True)
        (card / "vendor").write_text("0x10de\n")
        (card / "class").write_text("0x030200\n")
    else:
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4'")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))


def test_a_card_that_cannot_be_used_stops_all_but_the_cpu(tiny_folder, tmp_path, unusable_card):
    mend = r"NVIDIA card.*driver 580.*--device cpu"
    for device in ("auto", "cuda"):
        with pytest.raises(InputError, match=mend):
            interp.load(tiny_folder, device)
    settings = {"model": tiny_folder, "out": tmp_path / "run", "limit": 10, "resamples": 20}
    layers = interp.Study.built_in("layers")
    with pytest.raises(InputError, match=mend):
        layers.run(layers.config(**settings))
    assert not (tmp_path / "run").exists()
    on_the_cpu = layers.run(layers.config(**settings, device="cpu"))
    assert layers.run(layers.config(**settings))["n"] == on_the_cpu["n"]  # it needs no model now


def test_a_card_that_is_older_than_the_build_is_refused(monkeypatch):
    card = SimpleNamespace(major=7, minor=0, name="V100")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    with pytest.raises(InputError, match="no code for the V100"):
        hardware.check_card("auto", [CUDA])
    card.minor = 5
    hardware.check_card("auto", [CUDA])


def test_bfloat16_is_asked_of_the_chosen_card(monkeypatch):
    cards = [SimpleNamespace(major=7), SimpleNamespace(major=9)]
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: cards[device.index])
    chosen = [hardware.choose_dtypes("auto", "auto", torch.device("cuda", n), 1) for n in (0, 1)]
    assert chosen == [("bfloat16", "float32"), ("bfloat16", "bfloat16")]


@pytest.mark.parametrize(
    ("saved", "layers", "has_bfloat16", "dtype"),
    [
        ("bfloat16", 15, True, "bfloat16"),
        ("bfloat16", 14, True, "float32"),
        ("bfloat16", 15, False, "float32"),
        ("float32", 15, True, "float32"),
        ("float16", 15, True, "float32"),
    ],
)
def test_a_cpu_keeps_a_large_bfloat16_checkpoint(
    tmp_path, monkeypatch, saved, layers, has_bfloat16, dtype
):
    """Fifteen of these layers make just over a billion parameters."""
    make_tokenizer().save_pretrained(tmp_path)
    shape = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 512}
    transformers.LlamaConfig(**shape, num_hidden_layers=layers, dtype=saved).save_pretrained(
        tmp_path
    )
    monkeypatch.setattr(hardware, "total_memory", lambda device: 64 * 10**9)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    model = Checkpoint.open(tmp_path, "cpu").id
    assert (model.dtype, model.compute_dtype) == (dtype, dtype)


def test_a_folder_and_probe_from_float32_keep_working_where_auto_is_bfloat16(tmp_path, monkeypatch):
    model = make_model(tmp_path / "model", change=lambda model, _: model.bfloat16())
    config = interp.RunConfig(model=model, out=tmp_path / "run", device="cpu", limit=20)
    with interp.open_run(config) as run:
        judged = run.judgments().load(None)
    interp.Probe.fit(judged, "truth", layer=2).save(tmp_path / "probe.safetensors")
    monkeypatch.setattr(hardware, "LARGE_MODEL", 1)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    subject, probe = interp.load(model, "cpu"), interp.Probe.load(tmp_path / "probe.safetensors")
    assert (judged.model.dtype, subject.id.dtype) == ("float32", "bfloat16")
    assert (probe.score(subject.judge(judged.statements)) - probe.score(judged)).abs().mean() < 0.1
    monkeypatch.setattr("interp.store.cache.load", None)
    with interp.open_run(config) as run:
        assert torch.equal(run.judgments().load(None).resid, judged.resid)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="an older PyTorch")
def test_a_model_loads_with_tf32_turned_on(tiny_folder):
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert len(interp.load(tiny_folder, "cpu").capture(["Hi"])) == 1
    finally:
        matmul.fp32_precision = before


def test_transformer_lens_4_is_refused_with_the_mend(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "4.5.0")
    with pytest.raises(InputError, match=r"4\.5\.0 .*pip install .*<4"):
        runpy.run_path(interp.model.__file__)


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
