"""The time of `interp run` at Qwen2.5-7B's width and the papers' size, with every pass stored.

The passes are synthetic, with replies of 100 tokens on average, and take 16 GB of disk. Each round
is a new process that fits every probe anew. `--beside` names another checkout to time in turn.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

import tyro
from transformers import Qwen2Config

from benchmarks.gpu import train_tokenizer
from benchmarks.memory import QWEN_7B
from benchmarks.synthetic_subject import synthetic_subject
from interp.config.studies import PapersConfig
from interp.data.builtin import dialogue_statements, transfer_statements
from interp.run import Run
from interp.study import Study, run_studies

REPLY_LENGTHS = (40, 160)


def store_passes(folder: Path) -> None:
    """Write a model with no weights, and a run folder with all that `interp run` asks of it."""
    train_tokenizer().save_pretrained(folder / "model")
    Qwen2Config(**QWEN_7B).save_pretrained(folder / "model")
    dtypes = {"dtype": "bfloat16", "compute_dtype": "bfloat16"}
    config = PapersConfig(model=str(folder / "model"), out=folder / "run", device="cpu", **dtypes)  # type: ignore[arg-type]
    with Run(config) as run:
        statements = run.statements(transfer_statements) + run.statements(dialogue_statements)
        subject = synthetic_subject(run.model, run.prompter, statements, config, REPLY_LENGTHS)
    with patch("interp.store.cache.load", return_value=subject):
        run_studies(config, [Study.built_in(name) for name in ("transfer", "layers", "timing")])


def seconds(checkout: Path, run: Path) -> tuple[float, float]:
    """The command's wall-clock and processor time."""
    shutil.rmtree(run / "fits", ignore_errors=True)
    before, start = sum(os.times()[2:4]), time.perf_counter()
    command = [sys.executable, "-m", "interp", "run", "--out", str(run)]
    subprocess.run(command, cwd=checkout, check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - before


def main(beside: Path | None = None, rounds: int = 3, folder: Path | None = None) -> None:
    """`folder` keeps the passes for another time. Default: a temporary one."""
    checkouts = [Path(__file__).parents[1], *filter(None, [beside])]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (folder or Path(scratch)).absolute()
        if not (folder / "run" / "results.json").exists():
            store_passes(folder)
        found = [[seconds(one, folder / "run") for one in checkouts] for _ in range(rounds)]
    for checkout, times in zip(checkouts, zip(*found, strict=True), strict=True):
        wall, processor = map(median, zip(*times, strict=True))
        print(f"{checkout}: {wall:.0f} s, and {processor:.0f} s of processor time")


if __name__ == "__main__":
    tyro.cli(main)
