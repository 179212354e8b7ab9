"""Do storage and analysis keep up when solutions are ten times as long?

    python -m benchmarks.long_solutions

Each length runs the reasoning study in its own process, on synthetic solutions whose states are as
wide as Qwen2.5-7B's. Only a tokenizer is downloaded.
"""

import json
import tempfile
import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.memory import THINNED, write_random_qwen
from benchmarks.scale import compare_sizes, peak_megabytes
from interp.config.model import ModelId
from interp.config.studies import ReasoningConfig
from interp.model.computer import Results
from interp.model.passes import Finished, Layers, Pass, PassRow
from interp.model.prompter import Prompter
from interp.run import open_run
from interp.study import Study
from interp.tasks.reasoning import step_ends

SHORTER, PROBLEMS, SAMPLES, TOKENS_A_STEP = 400, 40, 4, 20
MOST_GROWTH = {"passes on disk (MB)": 12, "analysis (s)": 12}


@dataclass
class SyntheticSolver:
    """Half of its solutions answer 2 and not 1, and that shows in their states."""

    model: ModelId
    prompter: Prompter
    pace: Any = None

    def compute(self, work: Pass, layers: Layers) -> Results:
        for number, row in enumerate(work.rows):
            rng = np.random.default_rng(zlib.crc32(json.dumps([row.ids, row.inputs]).encode()))
            yield number, getattr(self, work.kind)(row, layers, rng)

    def solutions(self, row: PassRow, layers: Layers, rng: np.random.Generator) -> Finished:
        codec, answer = self.prompter.codec, int(rng.integers(1, 3))
        words = rng.choice([" and", " then", " so", " more", " less"], row.protocol.max_new_tokens)
        words[TOKENS_A_STEP - 1 :: TOKENS_A_STEP] = "."
        ids = codec.continuation("".join(words[:-TOKENS_A_STEP]) + f"\nFinal answer: {answer}")
        ends, noise = step_ends(tokens := codec.pieces(ids)), rng.random(len(ids))
        resid = torch.randn(len(ends), len(layers), self.model.d_model)
        resid[len(ends) // 2 :, :, :16] += answer
        text = {"text": "".join(tokens), "token_ids": ids, "tokens": tokens, "ends": ends}
        numbers = {"entropy": noise.tolist(), "log_probability": (-noise).tolist()}
        return Finished(text | numbers | {"cut_off": False}, resid)

    def early_answers(self, row: PassRow, layers: Layers, rng: np.random.Generator) -> Finished:
        answers = rng.integers(1, 4, len(row.inputs["prefixes"]))
        logs = (-rng.random((len(answers), 2))).tolist()
        columns = {"tokens": [[str(one), "}"] for one in answers], "log_probabilities": logs}
        return Finished(columns, torch.empty(0, 0, self.model.d_model))


def measure(length: int) -> dict[str, float]:
    study = Study.built_in("reasoning")
    assert study.compute
    with tempfile.TemporaryDirectory() as model, tempfile.TemporaryDirectory() as scratch:
        write_random_qwen(Path(model), THINNED | {"num_hidden_layers": 1})
        data, out = Path(scratch, "problems.csv"), Path(scratch, "run")
        data.write_text("question,answer\n" + "".join(f"Sum {n}?,1\n" for n in range(PROBLEMS)))
        config = ReasoningConfig(
            model=model, out=out, data=(str(data),), samples=SAMPLES, max_new_tokens=length
        )
        with open_run(config) as run:
            computer = SyntheticSolver(run.model, run.prompter)
            subject = SimpleNamespace(id=run.model, is_edited=False, computer=computer)
            with patch("interp.store.cache.load", return_value=subject):
                study.compute(run, config)
        start = time.perf_counter()
        with open_run(config) as run:  # again, so that only finding and reading the passes counts
            study.compute(run, config)
        seconds = time.perf_counter() - start
        stored = sum(path.stat().st_size for path in out.glob("passes/*/*"))
    found = {"passes on disk (MB)": stored / 1e6, "analysis (s)": seconds}
    return found | {"peak memory (MB)": peak_megabytes()}


if __name__ == "__main__":
    compare_sizes("tokens", measure, SHORTER, MOST_GROWTH)
