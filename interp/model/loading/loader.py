"""Loading a model by name or from a folder."""

import os
import traceback
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import torch
from rich.filesize import decimal

from interp.arguments import as_instance, as_int, wrong_type
from interp.config.model import DEFAULT_MODEL, EngineName, ModelId
from interp.errors import InputError, first_line
from interp.model.engine.precision import compute_precision
from interp.model.hardware import check_card, describe_devices, is_out_of_memory, why_no_gpu
from interp.model.loading.bridge import architecture_for_bridge, reading_options, to_bridge
from interp.model.loading.checkpoint import Checkpoint
from interp.model.loading.conversion import to_hooked, unmapped_setting
from interp.model.loading.needs import check_needs, disk_needs, download, memory_need
from interp.model.loading.parity import Reference, check_parity
from interp.model.loading.weights import read_model
from interp.model.subject import Subject
from interp.progress import notice


def load(
    name: str | Path = DEFAULT_MODEL,
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "auto",
    compute_dtype: str | torch.dtype = "auto",
    engine: str = "auto",
    batch_size: int | None = None,
    revision: str | None = None,
) -> Subject:
    """Load a model as a `Subject`. One whose logits are not those of transformers is refused.

    Args:
        name: A Hugging Face name, a model folder, or a PEFT adapter, which is merged into its base.
        device: auto (CUDA, or else the CPU), cpu, mps, cuda:1, or several as cuda:0,cuda:1.
        dtype: Of the weights: auto, float32, bfloat16 or float16.
        compute_dtype: Of the arithmetic. float32 suits a CPU with no bfloat16 instructions.
        engine: auto, hooked (HookedTransformer) or bridge (TransformerBridge).
        batch_size: The most prompts in a batch. Default: as many as the memory holds.
        revision: A commit, branch or tag on the hub.

    Example:
        subject = interp.load("HuggingFaceTB/SmolLM2-360M-Instruct")
    """
    if not isinstance(name, str | os.PathLike):
        raise wrong_type(name, "The model", "its name or its folder")
    batch_size = None if batch_size is None else as_int(batch_size, "batch_size", least=1)
    revision = None if revision is None else as_instance(revision, str, "revision")
    checkpoint = Checkpoint.open(os.fspath(name), device, dtype, compute_dtype, revision)
    hooked = _uses_hooked(checkpoint, engine)
    check_card(device, checkpoint.devices)
    if device == "auto" and checkpoint.devices[0].type == "cpu":
        notice(f"No GPU is in use ({why_no_gpu()}), so the model runs on the CPU.")
    weights, place = download(checkpoint), describe_devices(checkpoint.devices)
    check_needs([memory := memory_need(checkpoint), *disk_needs([weights])])
    if weights.size:
        notice(
            f"Downloading {decimal(weights.size)} of weights, to run on {place} with "
            f"{checkpoint.id.dtypes}, in about {decimal(memory.size)} of memory."
        )
    try:
        subject = _build(checkpoint, hooked, batch_size)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        traceback.clear_frames(error.__traceback__)  # or a notebook would keep the model on the GPU
        raise InputError(
            f"The GPU ran out of memory while loading {name} in {checkpoint.id.dtype}. Close other "
            "programs that use it, choose a smaller model or dtype, or spread the model with "
            "--device cuda:0,cuda:1."
        ) from None
    notice(
        f"Loaded {name} on {place}, with {subject.id.dtypes}, as a {type(subject.model).__name__}"
        f"{' on the fast path' if subject.engine.is_fast else ''}."
    )
    return subject


def _build(checkpoint: Checkpoint, hooked: bool, batch_size: int | None) -> Subject:
    mend = _mend(checkpoint, hooked)
    try:
        source = read_model(checkpoint, **({} if hooked else reading_options(checkpoint)))
        reference = Reference.of(source, checkpoint.id, checkpoint.prompter)
        model = (to_hooked if hooked else to_bridge)(checkpoint, source)
        _keep_precise(model, checkpoint.id)
        subject = Subject(model, batch_size=batch_size, checkpoint=checkpoint)
    except Exception as error:  # an unfamiliar architecture can fail in any way
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        if "dtype" in str(error) and checkpoint.id.dtype != checkpoint.id.compute_dtype:
            mend = f"Use --compute-dtype {checkpoint.id.dtype}, or --dtype float32."
        raise InputError(
            f"TransformerLens cannot run {checkpoint.id.name} ({first_line(error)}). {mend}"
        ) from error
    check_parity(subject.engine, reference, mend)
    return subject


def _mend(checkpoint: Checkpoint, hooked: bool) -> str:
    if checkpoint.devices[0].type == "mps":
        return "Use --device cpu."
    if hooked:
        return "Use --engine bridge."
    if not unmapped_setting(checkpoint.config):
        return "Use --engine hooked."
    return "Choose a model of another architecture."


def _uses_hooked(checkpoint: Checkpoint, engine: str) -> bool:
    if engine not in get_args(EngineName):
        raise InputError(f"Unknown engine {engine!r}. Use auto, hooked or bridge.")
    lacking = unmapped_setting(checkpoint.config)
    if lacking:
        architecture_for_bridge(checkpoint)  # refuses before the weights are downloaded
    if lacking and engine == "hooked":
        raise InputError(
            f"{checkpoint.id.name} has {lacking}, which HookedTransformer is not set up for here. "
            "Use --engine bridge."
        )
    if lacking and engine == "auto":
        notice(f"{checkpoint.id.name} has {lacking}, so it runs on TransformerBridge.")
    return not lacking and engine != "bridge"


def _keep_precise(model: Any, model_id: ModelId) -> None:
    """Give the user's own calls of the model the arithmetic that ours have."""
    if model_id.dtype == "float32":
        return
    forward = model.forward

    @wraps(forward)
    def precise_forward(*args: Any, **kwargs: Any) -> Any:
        with compute_precision(model_id):
            return forward(*args, **kwargs)

    model.forward = precise_forward
