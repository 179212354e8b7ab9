"""Before a pass starts: the disk and memory that it needs, and how much of it is done at once.

No clock is read, so the same command batches the same prompts together, and rounds the same way.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path

import torch
from rich.filesize import decimal

from interp.errors import InputError
from interp.model.engine.backlog import MOST_BYTES_IN_MEMORY
from interp.model.engine.engine import BYTES_A_LOGIT, MOST_ROWS, MOST_TOKENS_ON_A_CPU
from interp.model.hardware import DTYPES, free_memory
from interp.model.loading.checkpoint import Checkpoint
from interp.progress import notice
from interp.runs.passes import BYTES_A_TOKEN, Item, Layers, Pass

SECONDS_A_KILL_MAY_COST = 60
SECONDS_A_SHARD = 10
CPU_FLOPS = 1e11
GPU_FLOPS = 2e13

EFFICIENT_ROWS = 16
"""With fewer replies at once, a step spends much of its time waiting for the weights."""
FEWEST_ROWS = 8
MOST_ROWS_READ = 1024

MOST_BYTES_A_SHARD = 2**28
HOST_BYTES = 35 * 10**8
"""Above the weights. Only very long prompts or replies make a pass take more."""
COPIES_OF_A_SHARD = 4
"""In float32, by layer, and twice while safetensors turns it into bytes."""
TABLE_BYTES_A_STATE = 64
WORTH_A_NOTICE_BYTES = 10**6


@dataclass(frozen=True)
class Budget:
    rows: int
    """Replies decoded at once, or prompts read in one call."""
    prompt_tokens: float
    """Computed for each row, apart from those that it shares."""
    shard_tokens: float
    """A shard is written once it holds this much work."""
    disk: int
    memory: int
    """Both in bytes, if every reply runs to the token limit."""
    free_memory: int

    @classmethod
    def of(
        cls, work: Pass, items: Sequence[Item], layers: Layers, checkpoint: Checkpoint, on_cpu: bool
    ) -> "Budget":
        model, config = checkpoint.id, checkpoint.config.get_text_config()
        itemsize = DTYPES[model.compute_dtype].itemsize
        values = work.most_states * len(layers) * model.d_model
        stored, loaded = values * itemsize, values * 4
        tokens_a_second = (CPU_FLOPS if on_cpu else GPU_FLOPS) / (2 * checkpoint.parameters)
        prompt_tokens = _distinct_tokens(items) / len(items)
        rows = int(
            SECONDS_A_KILL_MAY_COST * tokens_a_second / (prompt_tokens + work.most_new_tokens)
        )

        memory = COPIES_OF_A_SHARD * max(loaded, min(MOST_BYTES_A_SHARD, len(items) * loaded))
        a_row = 0
        if on_cpu:  # a GPU holds the activations, the logits and the key-value cache itself
            memory += MOST_TOKENS_ON_A_CPU * (24 + 2 * len(layers)) * model.d_model * itemsize
        weights = checkpoint.parameters * DTYPES[model.dtype].itemsize if on_cpu else 0
        free = free_memory(torch.device("cpu"), weights)
        if work.generates:
            memory += min(MOST_BYTES_IN_MEMORY, min(len(items), MOST_ROWS) * stored)
            rows = min(max(rows, EFFICIENT_ROWS), MOST_ROWS)
            if on_cpu:
                length = max(item.n_tokens for item in items) + work.most_new_tokens
                a_row = (
                    length * checkpoint.cache_width * itemsize + BYTES_A_LOGIT * config.vocab_size
                )
                rows = min(rows, max((HOST_BYTES - memory) // a_row, FEWEST_ROWS))
                rows = min(rows, (free - memory) // a_row)
        else:
            rows = min(rows, MOST_ROWS_READ, MOST_BYTES_A_SHARD // max(loaded, 1))
        rows = max(min(rows, len(items)), 1)

        unfinished = rows * stored if work.generates and rows * stored > MOST_BYTES_IN_MEMORY else 0
        return cls(
            rows=rows,
            prompt_tokens=prompt_tokens,
            shard_tokens=SECONDS_A_SHARD * tokens_a_second,
            disk=len(items) * (stored + work.most_states * TABLE_BYTES_A_STATE) + unfinished,
            memory=memory + rows * a_row,
            free_memory=free,
        )

    def check(self, folder: Path, what: str) -> None:
        if self.disk > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"{what} need up to {decimal(self.disk)} of disk, and {folder} has {decimal(free)} "
                "free. Keep fewer layers with --layers, lower --max-new-tokens or --limit, "
                "or give --out a larger disk."
            )
        if self.memory > self.free_memory:
            raise InputError(
                f"{what} need up to {decimal(self.memory)} of memory besides the weights, and "
                f"{decimal(max(self.free_memory, 0))} is free. Keep fewer layers with --layers, "
                "lower --max-new-tokens, or close other programs."
            )

    def announce(self, folder: Path, what: str) -> None:
        if self.disk >= WORTH_A_NOTICE_BYTES:
            notice(
                f"{what} need up to {decimal(self.disk)} of disk "
                f"({decimal(shutil.disk_usage(folder).free)} is free) and {decimal(self.memory)} "
                f"of memory besides the weights ({decimal(self.free_memory)} is free)."
            )


def _distinct_tokens(items: Sequence[Item]) -> int:
    """The engine computes the start that a prompt shares with its neighbour only once."""
    prompts = sorted(item.prompt for item in items)
    shared = [commonprefix(pair) for pair in pairwise(prompts)]  # noqa: RUF071 - not paths
    return sum(item.n_tokens for item in items) - sum(len(s) // BYTES_A_TOKEN for s in shared)
