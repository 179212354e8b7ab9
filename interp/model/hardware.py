"""Choosing devices and dtypes, and whether a model fits."""

from pathlib import Path

import psutil
import torch

from interp.errors import InputError, first_line

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

ROOM_TO_RUN = 1.15
"""Memory that a model needs to load and run small batches, as a multiple of its weights."""

AMPERE = 8
"""The first compute capability with bfloat16."""

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def choose_devices(device: str | torch.device) -> list[torch.device]:
    """`auto` never means MPS, on which TransformerLens warns of silently wrong results."""
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        devices = [torch.device(part.strip()) for part in name.split(",")]
    except RuntimeError:
        devices = []
    kinds = {device.type for device in devices}
    if kinds != {"cuda"} and (len(devices) != 1 or not kinds <= {"cpu", "mps"}):
        raise InputError(f"Unknown device {name!r}. Use auto, cpu, mps, cuda:0 or cuda:0,cuda:1.")
    if kinds == {"mps"} and not torch.backends.mps.is_available():
        raise InputError("This machine has no mps device. Use --device cpu.")
    if kinds != {"cuda"}:
        return devices
    numbers = [device.index or 0 for device in devices]
    if max(numbers) >= torch.cuda.device_count():
        raise InputError(
            f"Cannot use {name}: PyTorch sees {torch.cuda.device_count()} GPUs here. "
            "Name one that it sees, or use --device cpu."
        )
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        raise InputError(
            f"HookedTransformer needs consecutive GPUs, not {name}. "
            "Renumber them with CUDA_VISIBLE_DEVICES."
        )
    return [torch.device("cuda", number) for number in numbers]


def describe_devices(devices: list[torch.device]) -> str:
    return ", ".join(
        f"{device} ({getattr(torch.cuda.get_device_properties(device), 'name', 'GPU')})"
        if device.type == "cuda"
        else str(device)
        for device in devices
    )


def why_no_gpu() -> str:
    """Why `auto` came to mean the CPU."""
    if torch.backends.mps.is_available():
        return "Apple's GPU is used only with --device mps"
    if not torch.backends.cuda.is_built():
        return "this build of PyTorch has no CUDA"
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        return first_line(error).partition(". ")[0]
    return "PyTorch sees none"


def choose_dtypes(
    dtype: str | torch.dtype,
    compute_dtype: str | torch.dtype,
    device: torch.device,
    parameters: int,
) -> tuple[str, str]:
    """The names of the weights' dtype and of the arithmetic's, with `auto` settled."""
    dtype, compute_dtype = (str(name).removeprefix("torch.") for name in (dtype, compute_dtype))
    for name in (dtype, compute_dtype):
        if name != "auto" and name not in DTYPES:
            raise InputError(f"Unknown dtype {name!r}. Use auto, {', '.join(DTYPES)}.")
    if dtype == "auto" and compute_dtype in ("bfloat16", "float16"):
        dtype = compute_dtype
    elif dtype == "auto":
        small = 4 * parameters <= total_memory(device) / 2
        dtype = "float32" if small and device.type != "cuda" else "bfloat16"
    if compute_dtype == "auto":
        compute_dtype = dtype if _is_fast(dtype, device) else "float32"
    if compute_dtype not in (dtype, "float32"):
        raise InputError(
            f"Cannot compute in {compute_dtype} on {dtype} weights. "
            "Make the compute dtype float32, or the same as the weights'."
        )
    return dtype, compute_dtype


def refuse_float16_qwen(architecture: str, compute_dtype: str) -> None:
    if compute_dtype == "float16" and "qwen" in architecture.lower():
        raise InputError("Qwen models overflow in float16. Use bfloat16 or float32.")


def check_fits(name: str, parameters: int, dtype: str, devices: list[torch.device]) -> None:
    # Blocks are spread evenly, so the GPU with least to spare sets the limit.
    spare = [free_memory(d, 0) if d.type == "cuda" else total_memory(d) for d in devices]
    have = min(spare) * len(devices)
    need = parameters * DTYPES[dtype].itemsize * ROOM_TO_RUN
    if need <= have:
        return
    most = have / ROOM_TO_RUN / torch.bfloat16.itemsize
    mend = (
        "It would fit with --dtype bfloat16."
        if parameters <= most
        else f"A model of up to {most / 1e9:.1f} billion parameters would fit in bfloat16; "
        "or spread this one over more GPUs with --device cuda:0,cuda:1."
    )
    raise InputError(
        f"{name} has {parameters / 1e9:.1f} billion parameters and needs about "
        f"{need / 1e9:.1f} GB in {dtype}, but {', '.join(map(str, devices))} has "
        f"{have / 1e9:.1f} GB for it. {mend}"
    )


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    total = int(psutil.virtual_memory().total)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def free_memory(device: torch.device, weight_bytes: int) -> int:
    if device.type == "cuda":
        held_unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + held_unused
    # The system counts weights mapped from their file as available.
    return min(int(psutil.virtual_memory().available), total_memory(device) - weight_bytes)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Without them, float32 arithmetic is quicker."""
    if device.type == "cuda":
        return getattr(torch.cuda.get_device_properties(device), "major", AMPERE) >= AMPERE
    return device.type == "mps" or bool(torch.cpu._is_avx512_bf16_supported())


def _is_fast(dtype: str, device: torch.device) -> bool:
    if dtype == "bfloat16":
        return has_bfloat16(device)
    return dtype == "float32" or device.type != "cpu"
