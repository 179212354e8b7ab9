"""Choosing devices and dtypes, and how much memory a device has."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import psutil
import torch

from interp.errors import InputError, first_line

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

LARGE_MODEL = 10**9
"""Parameters. For a smaller model, float32 costs a CPU little time or memory."""
AMPERE = 8
"""The first compute capability with bfloat16."""

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_PCI_DEVICES = Path("/sys/bus/pci/devices")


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
        if not torch.cuda.device_count() and _has_nvidia_card():
            raise _unusable_card(why_no_gpu())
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
        f"{device} ({getattr(_properties(device), 'name', 'GPU')})"
        if device.type == "cuda"
        else str(device)
        for device in devices
    )


def check_card(asked: str | torch.device, devices: list[torch.device]) -> None:
    """Raise InputError if `auto` passed over an NVIDIA card, or a chosen one is too old."""
    if asked == "auto" and devices[0].type == "cpu":
        if "too old" in (cause := why_no_gpu()) or _has_nvidia_card():
            raise _unusable_card(cause)
    elif devices[0].type == "cuda" and torch.version.cuda:
        oldest = min(map(int, re.findall(r"\d+", " ".join(torch.cuda.get_arch_list()))), default=0)
        for card in map(_properties, devices):
            if 10 * card.major + card.minor < oldest:
                raise _unusable_card(f"this build has no code for the {card.name}")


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
    saved_in_bfloat16: bool = False,
) -> tuple[str, str]:
    """The names of the weights' dtype and of the arithmetic's, with `auto` settled."""
    dtype, compute_dtype = (str(name).removeprefix("torch.") for name in (dtype, compute_dtype))
    for name in (dtype, compute_dtype):
        if name != "auto" and name not in DTYPES:
            raise InputError(f"Unknown dtype {name!r}. Use auto, {', '.join(DTYPES)}.")
    if dtype == "auto" and compute_dtype in ("bfloat16", "float16"):
        dtype = compute_dtype
    elif dtype == "auto":
        is_large = saved_in_bfloat16 and parameters >= LARGE_MODEL
        is_quicker = device.type == "cuda" or (
            is_large and device.type == "cpu" and has_bfloat16(device)
        )
        dtype = "bfloat16" if is_quicker or 4 * parameters > total_memory(device) / 2 else "float32"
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


def is_out_of_memory(error: BaseException) -> bool:
    """Of a GPU. cuBLAS and CUDA itself report it as a plain `RuntimeError`."""
    signs = ("CUBLAS_STATUS_ALLOC_FAILED", "out of memory")
    is_said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return is_said or isinstance(error, torch.OutOfMemoryError)


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(_properties(device).total_memory)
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
        return getattr(_properties(device), "major", AMPERE) >= AMPERE
    return device.type == "mps" or bool(torch.cpu._is_avx512_bf16_supported())


def _is_fast(dtype: str, device: torch.device) -> bool:
    if dtype == "bfloat16":
        return has_bfloat16(device)
    return dtype == "float32" or device.type != "cpu"


def _properties(device: torch.device) -> Any:
    try:
        return torch.cuda.get_device_properties(device)
    except RuntimeError as error:  # PyTorch counts a card even if its driver is too old
        raise _unusable_card(first_line(error).partition(". ")[0]) from error


def _has_nvidia_card() -> bool:
    """Linux lists one even with no driver. Under Windows, only the driver's own program knows."""
    for device in _PCI_DEVICES.glob("*"):
        vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
        if vendor.startswith("0x10de") and kind.startswith("0x03"):  # NVIDIA, and graphics
            return True
    program = shutil.which("nvidia-smi")
    return bool(program and subprocess.run([program, "-L"], capture_output=True).returncode == 0)


def _unusable_card(cause: str) -> InputError:
    return InputError(
        f"This machine has an NVIDIA card, but PyTorch cannot use it ({cause}). Its builds for "
        "CUDA 13 need NVIDIA's driver 580 or later. Update the driver, or install the build for "
        "your card and driver from pytorch.org. If CUDA_VISIBLE_DEVICES, a container or a job "
        "hides the card, make it visible. To run on the CPU, which is far slower, give "
        "--device cpu."
    )
