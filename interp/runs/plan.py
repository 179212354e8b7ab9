"""Before the model runs: how the work is cut into shards, and whether the disk can hold it."""

import shutil
from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path

from rich.filesize import decimal

from interp.config.model import ModelId
from interp.errors import InputError
from interp.progress import notice
from interp.runs.passes import BYTES_A_TOKEN, Item, Job, Layers, Pass
from interp.runs.shards import storage_dtype

MOST_PROMPTS = 64
FEWEST_PROMPTS = 8  # decoding waits on memory, so a smaller batch would take no less time
SECONDS_A_SHARD = 60
USUAL_REPLY = 32
CPU_FLOPS = 1e11
GPU_FLOPS = 2e13
TABLE_BYTES_A_STATE = 64
WORTH_A_NOTICE_BYTES = 10**6


def shard_size(work: Pass, items: Sequence[Item], model: ModelId, on_cpu: bool) -> int:
    """Prompts to a shard: about a minute's work, judged from the model's size.

    No clock is read. A resumed run then batches the same prompts together as an unbroken one,
    and so rounds the same way.
    """
    flops_a_token = 24 * model.d_model**2 * (model.n_layers - 1)
    tokens_a_prompt = _distinct_tokens(items) / len(items) + min(work.max_new_tokens, USUAL_REPLY)
    budget = SECONDS_A_SHARD * (CPU_FLOPS if on_cpu else GPU_FLOPS)
    return max(FEWEST_PROMPTS, min(MOST_PROMPTS, int(budget / flops_a_token / tokens_a_prompt)))


def _distinct_tokens(items: Sequence[Item]) -> int:
    """The engine computes the start that a prompt shares with its neighbour only once."""
    prompts = sorted(item.prompt for item in items)
    shared = [commonprefix(pair) for pair in pairwise(prompts)]  # noqa: RUF071 - not paths
    return sum(item.n_tokens for item in items) - sum(len(s) // BYTES_A_TOKEN for s in shared)


def plan_jobs(work: Pass, missing: Sequence[Item], layers: Layers, size: int) -> list[Job]:
    """Similar prompts go together, because the engine computes a shared start once."""
    ordered = sorted(missing)
    chunks = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    return [
        Job(work.select([item.row for item in chunk]), [item.key for item in chunk], layers)
        for chunk in chunks
    ]


def most_bytes(n_prompts: int, max_new_tokens: int, layers: Layers, model: ModelId) -> int:
    """The disk that a pass needs if every reply runs to the token limit."""
    state = len(layers) * model.d_model * storage_dtype(model).itemsize + TABLE_BYTES_A_STATE
    return n_prompts * (1 + max_new_tokens) * state


def check_room(folder: Path, what: str, needed: int) -> int:
    """Return the free bytes on the folder's disk, if they are enough."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{what} need up to {decimal(needed)} of disk, and {folder} has {decimal(free)} free. "
            "Keep fewer layers with --layers, lower --max-new-tokens or --limit, "
            "or give --out a larger disk."
        )
    return free


def announce_disk(folder: Path, what: str, needed: int) -> None:
    free = check_room(folder, what, needed)
    if needed >= WORTH_A_NOTICE_BYTES:
        notice(f"{what} need up to {decimal(needed)} of disk; {decimal(free)} is free.")
