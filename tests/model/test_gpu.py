"""The GPU path, on simulated devices."""

import gc
import weakref
from itertools import pairwise

import pytest
import torch

import interp
from interp.errors import InputError
from interp.model.engine import decoding
from interp.model.loading import conversion
from tests.models import Reference, make_model, relative_error
from tests.simulated_gpu import MEMORY, simulated_gpus

PAIR = "cuda:0,cuda:1"
PUSH = torch.linspace(-1, 1, 32)
STATEMENTS = interp.arithmetic(64)


@pytest.fixture
def gpus():
    with simulated_gpus() as simulation:
        yield simulation


def test_the_simulation_refuses_mixed_devices_and_counts_transfers(gpus):
    first, second = torch.ones(3, device="cuda"), torch.ones(3, device="cuda:1")
    for mistake in (lambda: first + second, lambda: first + torch.ones(3), first.numpy):
        with pytest.raises((RuntimeError, TypeError), match="cuda"):
            mistake()
    assert (first + second.to(first.device)).device == torch.device("cuda", 0)
    assert gpus.transfers == 0
    for transfer in (first.cpu, first.tolist, lambda: first[[0]], lambda: PUSH.to("cuda")):
        transfer()
    assert gpus.transfers == 4


@pytest.mark.parametrize("device", [PAIR, "mps"])
def test_steered_replies_are_those_of_transformers(tiny_folder, device):
    prompts = [[5, 6, 7, 8], [5, 6, 9], [5, 6, 9], [4]]
    with simulated_gpus():
        subject = interp.load(tiny_folder, device, "float32", batch_size=2)
        with subject.steer(PUSH.to(subject.device), 2, 3.0, where="all"):
            replies = subject.generate(prompts, 5, temperature=1.0, seed=range(4))
    reference = Reference(tiny_folder)
    for prompt, reply in zip(prompts, replies, strict=True):
        states, _ = reference.run(
            prompt + reply.token_ids, lambda layer, x: x + (layer == 2) * 3 * PUSH / PUSH.norm()
        )
        assert len(reply) and relative_error(reply.resid, states[len(prompt) :]) < 1e-4


@pytest.mark.parametrize("path", ["fast", pytest.param("stock", marks=pytest.mark.slow)])
def test_a_step_makes_at_most_twelve_transfers(tmp_path, monkeypatch, path):
    """With sampling, 64 strengths, a trigger, cues, and rows that finish and are replaced."""
    folder = make_model(tmp_path, num_hidden_layers=14, eos_token_id=list(range(2, 60)))
    marks, advance = [], decoding.Decoder._advance
    with simulated_gpus() as gpus:
        subject = interp.load(folder, PAIR, batch_size=48)
        judged = subject.judge(STATEMENTS, layers=[3])
        probe = interp.Probe.fit(judged, "truth", layer=3)
        if path == "stock":
            subject.model.add_hook("hook_embed", lambda value, hook: None)

        def marked(*arguments):
            marks.append(gpus.transfers)
            return advance(*arguments)

        monkeypatch.setattr(decoding.Decoder, "_advance", marked)
        protocol = interp.Protocol(cue=" So", max_new_tokens=3)
        with subject.steer(PUSH, 9, range(1, 65)), subject.steer(PUSH, 4, 2.0, after=probe):
            subject.challenge(judged, protocol=protocol, temperature=1.0)
    steps = [after - before for before, after in pairwise(marks)]
    assert len(steps) > 6 and 0 < max(steps) <= 12


def test_attention_never_uses_the_kernel_that_plans_for_each_shape(tiny_folder, gpus):
    subject = interp.load(tiny_folder, "cuda")
    subject.generate(["Hi", "Hello"], 3)
    assert gpus.cudnn_was_allowed == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_tensors_on_a_gpu_are_accepted(tiny_folder, gpus):
    labels, scores = [0, 1, 0, 1, 1, 0], [0.25, 0.75, 0.5, 0.375, 1.0, 0.0]
    sent = [torch.tensor(values, device="cuda") for values in (labels, scores, range(6))]
    assert interp.auc(*sent) == interp.auc(labels, scores)
    assert interp.auc(list(sent[0]), sent[1].bfloat16()) == interp.auc(labels, scores)

    subject, axis = interp.load(tiny_folder, PAIR, "float32"), torch.eye(32, device="cuda")[:1]
    edit = interp.Edit(layer=2, shift=2 * axis[0], read=axis, write=-axis)
    assert edit.key == interp.Edit.set_projection(axis[0], 2.0, layer=2).key
    with subject.edit(edit):
        assert float(subject.capture(["Hi"]).at(2)[0, 0]) == pytest.approx(2.0)


def test_running_out_of_memory_while_loading_is_explained_and_frees_the_model(
    tiny_folder, gpus, monkeypatch
):
    models, place = [], conversion._place

    def noted(model, devices):
        models.append(weakref.ref(model))
        place(model, devices)

    monkeypatch.setattr(conversion, "_place", noted)
    gpus.most_bytes = 1000
    with pytest.raises(InputError, match="ran out of memory while loading") as kept:
        interp.load(tiny_folder, "cuda")
    gc.collect()
    assert kept.value and models[0]() is None


@pytest.mark.slow
def test_logits_are_read_in_smaller_parts_when_memory_runs_out(tiny_folder, tiny, capsys):
    final = torch.randn(64, 32)
    expected = tiny.unembed(final), tiny.judge(STATEMENTS).margin
    with simulated_gpus() as gpus:
        reading, judging = (interp.load(tiny_folder, "cuda", "float32", batch_size=1) for _ in "ab")
        gpus.most_bytes = expected[0].nbytes // 2 - 1
        found = reading.unembed(final), judging.judge(STATEMENTS).margin
        assert capsys.readouterr().err.count("half the size") == 4
        gpus.most_bytes = 500
        with pytest.raises(InputError, match="ran out of memory"):
            reading.unembed(final)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_the_batch_does_not_follow_the_memory_that_is_free(tiny_folder, gpus, monkeypatch, passes):
    subject, prompts = interp.load(tiny_folder, "cuda"), [[5, n] for n in range(6, 70)]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (10**5, MEMORY))
    passes.clear()
    subject.generate(prompts, 1)
    assert len(passes) == 2


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("CUDA error: out of memory"),
    ],
)
def test_replies_that_were_finished_survive_running_out_of_memory(
    tiny_folder, tiny, monkeypatch, error
):
    prompts, steps, advance = [[5, n] for n in range(6, 14)], [], decoding.Decoder._advance
    expected = tiny.generate(prompts, 3)

    def fails_once(*arguments):
        steps.append(None)
        if len(steps) == 6:
            raise error
        return advance(*arguments)

    monkeypatch.setattr(decoding.Decoder, "_advance", fails_once)
    found = interp.load(tiny_folder, "cpu", batch_size=4).generate(prompts, 3)
    assert len(steps) == 6 + 2 * 4  # the last four replies are made again, two at a time
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.token_ids == theirs.token_ids
        assert relative_error(ours.resid, theirs.resid) < 1e-4
