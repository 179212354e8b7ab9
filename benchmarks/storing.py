"""What keeping every layer's states costs at Qwen2.5-7B's shape, beside plainly writing the bytes.

The model has Qwen's 29 states of 3,584 numbers but next to no weights, so that it hides little. The
cost is the processor time of replies that keep every layer, less that of the same keeping none.
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
import tyro

from benchmarks.gpu import train_tokenizer
from benchmarks.memory import write_random_qwen
from interp.config.run import RunConfig
from interp.data.builtin import dialogue_statements
from interp.run import Run

HOLLOW = {"intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8}


def seconds(work: Callable[[], object]) -> np.ndarray:
    """Processor time: of the whole process, and of the thread that runs the model."""
    before = np.array([time.process_time(), time.thread_time()])
    work()
    return np.asarray([time.process_time(), time.thread_time()] - before)


def write_plainly(path: Path, states: int, size: int) -> None:
    state = os.urandom(size)
    with path.open("wb") as file:
        for _ in range(states):
            file.write(state)
        os.fsync(file.fileno())


def one_round(model: Path, replies: int, tokens: int) -> np.ndarray:
    """Seconds a token: to keep its states, the decoding thread's part of that, and to write."""
    with tempfile.TemporaryDirectory(dir=model) as folder:
        settings = {"device": "cpu", "dtype": "bfloat16", "compute_dtype": "bfloat16"}
        config = RunConfig(model=str(model), out=Path(folder), max_new_tokens=tokens, **settings)  # type: ignore[arg-type]
        with Run(config) as run:
            judged = run.judgments(dialogue_statements()[:replies], layers=[]).record
            run.trials(judged.select([0]), layers=[], temperature=1.0)  # warm up
            without = seconds(lambda: run.trials(judged, layers=[]))
            states = sum(len(trial.reply) + 1 for trial in run.trials(judged, layers=[]).record)
            # The file stays, since a virtual machine is quicker with memory that was just freed.
            size = 2 * run.model.n_layers * run.model.d_model
            plain, _ = seconds(lambda: write_plainly(Path(folder, "plain"), states, size))
            keeping = seconds(lambda: run.trials(judged))
    return np.asarray(np.r_[keeping - without, plain] / states)


def main(replies: int = 160, tokens: int = 64, rounds: int = 3) -> None:
    torch.set_num_threads(1)  # or its idle threads would spin, and count as processor time
    with tempfile.TemporaryDirectory() as model:
        tokenizer = train_tokenizer()
        write_random_qwen(Path(model), HOLLOW | {"vocab_size": len(tokenizer)}, tokenizer)
        found = [one_round(Path(model), replies, tokens) for _ in range(rounds)]
    keeping, decoding, plain = np.median(found, axis=0) * 1000
    print(
        f"Keeping a token's states takes {keeping:.2f} ms, {decoding:.2f} of them on the decoding "
        f"thread. Writing its bytes takes {plain:.2f} ms.\n"
        f"That is {median(one[0] / one[2] for one in found):.1f} times as long."
    )


if __name__ == "__main__":
    tyro.cli(main)
