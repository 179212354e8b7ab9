"""The disk and memory that a model needs, as they are known before its weights are downloaded."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import constants
from rich.filesize import decimal

from interp.errors import InputError
from interp.model.hardware import DTYPES, free_memory, total_memory
from interp.model.loading.checkpoint import Checkpoint

ROOM_TO_RUN = 1.15
"""Memory that a model needs to load and run small batches, as a multiple of its weights."""


@dataclass(frozen=True)
class Need:
    """So many bytes of a `resource`, beside the bytes that are `available`."""

    what: str
    size: int
    resource: str
    available: int
    mend: str

    def __str__(self) -> str:
        return (
            f"{self.what} will need about {decimal(self.size)} of "
            f"{self.resource}, and {decimal(max(self.available, 0))} is available."
        )


@dataclass(frozen=True)
class Files:
    """What is about to be written to a folder."""

    what: str
    size: int
    folder: Path
    mend: str


def check_needs(needs: Iterable[Need]) -> None:
    for need in needs:
        if need.size > need.available:
            raise InputError(f"{need} {need.mend}")


def memory_need(*checkpoints: Checkpoint) -> Need:
    """Of the weights of models that share their devices, with room to run."""
    devices = checkpoints[0].devices
    # Blocks are spread evenly, so the GPU with least to spare sets the limit.
    spare = [free_memory(d, 0) if d.type == "cuda" else total_memory(d) for d in devices]
    available = min(spare) * len(devices)
    most = available / ROOM_TO_RUN / torch.bfloat16.itemsize
    mend = (
        "It would fit with --dtype bfloat16."
        if sum(one.parameters for one in checkpoints) <= most
        else f"There is room for up to {most / 1e9:.1f} billion parameters in bfloat16. "
        "Choose a smaller model, or use more GPUs with --device cuda:0,cuda:1."
    )
    names = (
        f"{one.id.name} ({_counted(one.parameters)} parameters in {one.id.dtype})"
        for one in checkpoints
    )
    size = sum(one.parameters * DTYPES[one.id.dtype].itemsize for one in checkpoints)
    resource = f"memory on {', '.join(map(str, devices))}"
    return Need(" and ".join(names), int(size * ROOM_TO_RUN), resource, available, mend)


def download(checkpoint: Checkpoint) -> Files:
    """The weights that the hub's cache lacks, which may be none."""
    base = checkpoint.base
    size = base.bytes_to_download(checkpoint.parameters * checkpoint.saved_dtype.itemsize)
    mend = "To download to another disk, set HF_HOME."
    return Files(f"download of {base.name}", size, Path(constants.HF_HUB_CACHE), mend)


def disk_needs(files: Sequence[Files]) -> list[Need]:
    """One for each disk that they go to."""
    by_disk: dict[int, list[Files]] = {}
    for one in files:
        if one.size:
            by_disk.setdefault(one.folder.stat().st_dev, []).append(one)
    return [
        Need(
            "The " + " and the ".join(_named(one, with_size=len(each) > 1) for one in each),
            sum(one.size for one in each),
            f"disk at {each[0].folder}",
            shutil.disk_usage(each[0].folder).free,
            " ".join(dict.fromkeys(one.mend for one in each)),
        )
        for each in by_disk.values()
    ]


def _counted(parameters: int) -> str:
    billions = parameters / 1e9
    return f"{billions:.1f} billion" if billions >= 1 else f"{1000 * billions:.3g} million"


def _named(files: Files, with_size: bool) -> str:
    return f"{files.what} ({decimal(files.size)})" if with_size else files.what
