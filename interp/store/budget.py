"""Before a pass starts: the disk and memory that it needs, and how much of it is done at once.

No clock is read, so the same command batches the same prompts together, and rounds the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path
from statistics import mean

import torch

from interp.background import MOST_BYTES_WAITING
from interp.model.engine.backlog import MOST_BYTES_IN_MEMORY
from interp.model.engine.decoding import Pace
from interp.model.engine.engine import BYTES_A_LOGIT, MOST_ROWS, MOST_TOKENS_ON_A_CPU
from interp.model.hardware import DTYPES, free_memory
from interp.model.loading.checkpoint import Checkpoint
from interp.model.loading.needs import Files, Need
from interp.model.passes import USUAL_CUE, Layers, Pass, PassRow

SECONDS_A_KILL_MAY_COST = 60
SECONDS_A_SHARD = 10
SECONDS_OF_PROMPTS_A_STEP = 20
CPU_FLOPS = 1e11
GPU_FLOPS = 2e13
FEWEST_ROWS = 8  # decoding waits on memory, so a smaller batch would take no less time
MOST_ROWS_ON_A_CPU = 80  # a larger batch gains little speed there, for much more memory
MOST_ROWS_READ = 1024

MOST_BYTES_A_SHARD = 2**27
HOST_BYTES = 37 * 10**8
"""Above the weights. A pass takes more only if a single reply would."""
COPIES_OF_A_SHARD = 2
"""One that is being filled, and one that is being written."""
WIDTHS_A_TOKEN = 32
"""A token's activations within a block, in widths of the residual stream."""
TABLE_BYTES_A_STATE = 64
USUAL_REPLY = 96
USUAL_SOLUTION = {"off": 200, "on": 1500}
"""In tokens, by whether the model thinks."""
USUAL_STEP = 20
USUAL_SHARE_OF_THE_LIMIT = 3 / 8


@dataclass(frozen=True)
class Budget:
    """What a pass will take, as estimated from the size of the model and of the prompts."""

    rows: int
    """Replies decoded at once, or prompts read in one call."""
    journalled_rows: int | None
    """Replies decoded at once if their progress is kept on the disk. None if it need not be."""
    prompt_tokens: float
    """Computed for each row, apart from those that it shares."""
    tokens_a_second: float
    disk: int
    """In bytes, if replies are of a likely length."""
    memory: int
    """In bytes, even if every reply runs to the token limit."""
    free_memory: int

    @classmethod
    def of(cls, work: Pass, layers: Layers, checkpoint: Checkpoint, on_cpu: bool) -> "Budget":
        items = sorted(row.ids for row in work.rows)
        model, itemsize = checkpoint.id, DTYPES[checkpoint.id.compute_dtype].itemsize
        state, reply = len(layers) * model.d_model * itemsize, _likely_length(work.most_new_tokens)
        tokens = reply if work.generates else mean(len(row.reply) for row in work.rows)
        disk = int(len(items) * min(work.most_states, tokens + 2) * (state + TABLE_BYTES_A_STATE))
        stored = work.most_states * state
        memory = COPIES_OF_A_SHARD * max(stored, min(MOST_BYTES_A_SHARD, len(items) * stored))
        memory += min(2 * MOST_BYTES_WAITING, len(items) * stored)
        cache = a_row = weights = 0
        if on_cpu:  # otherwise the GPU holds all these
            weights = checkpoint.parameters * DTYPES[model.dtype].itemsize
            memory += MOST_TOKENS_ON_A_CPU * WIDTHS_A_TOKEN * model.d_model * itemsize
            length = max(map(len, items)) + work.most_new_tokens
            cache = length * checkpoint.cache_width * itemsize
            a_row = cache + BYTES_A_LOGIT * checkpoint.config.get_text_config().vocab_size
        free = free_memory(torch.device("cpu"), weights)

        speed = (CPU_FLOPS if on_cpu else GPU_FLOPS) / (2 * checkpoint.parameters)
        at_stake = SECONDS_A_KILL_MAY_COST * speed
        prompt_tokens = _distinct_tokens(items) / len(items)
        rows = int(at_stake / (prompt_tokens + work.most_new_tokens))
        if not work.generates:
            rows = max(min(rows, MOST_ROWS_READ, MOST_BYTES_A_SHARD // max(stored, 1)), 1)
            return cls(rows, None, prompt_tokens, speed, disk, memory, free)

        memory += min(MOST_BYTES_IN_MEMORY, len(items) * stored)
        most = min(MOST_ROWS, len(items))
        if on_cpu:
            # Where even one reply passes the bound, a smaller batch would only be slower.
            within_bound = max((HOST_BYTES - memory) // a_row, 0) or FEWEST_ROWS
            most = max(min(most, MOST_ROWS_ON_A_CPU, within_bound, (free - memory) // a_row), 1)
        is_journalled = on_cpu and rows < most
        rows = largest = min(max(rows, FEWEST_ROWS), most)
        if is_journalled:  # a row then loses at most its cue, and on average under half of that
            largest = max(rows, min(int(at_stake / (USUAL_CUE / 2)), most))
        held = largest * reply * state // 2  # on average, an unfinished reply is half written
        disk += held * (held > MOST_BYTES_IN_MEMORY) + (held + largest * cache // 2) * is_journalled
        journalled = largest if is_journalled else None
        return cls(rows, journalled, prompt_tokens, speed, disk, memory + largest * a_row, free)

    def pace(self, scratch: Path, journal: Sequence[Path]) -> Pace:
        joining = SECONDS_OF_PROMPTS_A_STEP * self.tokens_a_second / self.prompt_tokens
        kept = journal if self.journalled_rows else ()
        return Pace(self.rows, scratch, kept, self.journalled_rows, max(int(joining), 1))

    def fills_a_shard(self, rows: int, states: int) -> bool:
        return rows * self.prompt_tokens + states >= SECONDS_A_SHARD * self.tokens_a_second


def needs_of(budgets: Sequence[Budget], folder: Path) -> tuple[Files, Need]:
    """The disk and the main memory of passes that run one after another."""
    fewer = "Keep fewer layers with --layers, lower --max-new-tokens"
    mend = f"{fewer} or --limit, or give --out a larger disk."
    states = Files("states", sum(budget.disk for budget in budgets), folder, mend)
    largest = max(budgets, key=lambda budget: budget.memory)
    mend = f"{fewer}, or close other programs."
    return states, Need("The passes", largest.memory, "main memory", largest.free_memory, mend)


def cost_of_solutions(rows: Sequence[PassRow], budget: Budget) -> str:
    """In words, what it takes to write these solutions and to force an answer at each step."""
    limit, step = rows[0].protocol.max_new_tokens, rows[0].inputs["step_tokens"] or USUAL_STEP
    likely = min(USUAL_SOLUTION[rows[0].protocol.thinking], limit)

    def cost(length: int) -> str:
        tokens = len(rows) * 2 * (budget.prompt_tokens + length + length / step * USUAL_CUE / 2)
        minutes = tokens / budget.tokens_a_second / 60
        time = f"{minutes / 60:,.1f} hours" if minutes > 90 else f"{math.ceil(minutes)} min"
        return f"{float(f'{tokens:.2g}'):,.0f} tokens, or roughly {time}"

    return (
        f"{len(rows):,} solutions will be written, and then read again to force an answer at each "
        f"step. At {likely:,} tokens each, that will cost about {cost(likely)} here. If all run to "
        f"the limit of {limit:,}, it is {cost(limit)}. --limit and --samples make it less."
    )


def _likely_length(limit: int) -> int:
    """Of a reply, in tokens. Whoever raises the limit expects longer ones."""
    return min(limit, max(USUAL_REPLY, int(USUAL_SHARE_OF_THE_LIMIT * limit)))


def _distinct_tokens(prompts: Sequence[list[int]]) -> int:
    """The engine computes the start that a prompt shares with its sorted neighbour only once."""
    shared = [commonprefix(pair) for pair in pairwise(prompts)]  # noqa: RUF071 - not paths
    return sum(map(len, prompts)) - sum(map(len, shared))
