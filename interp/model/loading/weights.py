"""Reading a checkpoint's weights into a transformers model, without a second copy in memory."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from interp.errors import InputError
from interp.model.hardware import DTYPES
from interp.model.loading.adapter import merge
from interp.model.loading.checkpoint import Checkpoint


def read_model(checkpoint: Checkpoint, **options: Any) -> Any:
    name, dtype = checkpoint.base.name, DTYPES[checkpoint.id.dtype]
    checkpoint.base.with_weights()
    paths = checkpoint.base.weight_files()
    try:
        tensors = {k: v for path in paths for k, v in _read(path, dtype).items()}
    except (KeyError, OSError, SafetensorError, ValueError) as error:
        raise InputError(f"Cannot read the weights of {name} ({error}). Fetch it again.") from error
    model, report = checkpoint.architecture.from_pretrained(
        None,
        config=checkpoint.config,
        state_dict=tensors,
        dtype=dtype,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # reported below, by name
        **options,
    )
    # transformers fills these with random numbers and carries on.
    if absent := [*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])]:
        raise InputError(
            f"The weights of {name} do not match its config.json: {min(absent)} is missing or "
            "has another shape. Fetch or save it again."
        )
    return merge(model, checkpoint.adapter, checkpoint) if checkpoint.adapter else model


def _read(path: Path, dtype: torch.dtype) -> dict[str, Tensor]:
    """Map tensors that are used as they are. Read the others, since a mapped file that has been
    converted would stay in memory beside its copy."""
    tensors = {}
    with safe_open(path, "pt") as mapped, safe_open(path, "pt", backend="pread") as unmapped:
        for name in mapped.keys():  # noqa: SIM118 - not a dict
            tensor = mapped.get_tensor(name)
            converts = tensor.is_floating_point() and tensor.dtype != dtype
            tensors[name] = unmapped.get_tensor(name).to(dtype) if converts else tensor
    return tensors
