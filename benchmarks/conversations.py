"""Do questions over three rounds, and replayed transcripts, keep up at ten times the rows?

    python -m benchmarks.conversations

Each size is a whole command in its own process. The model has random weights, and is so small that
the time and memory are mostly the toolkit's. Only a real model's tokenizer and config are read.
"""

import argparse
import json
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from random import Random
from typing import Any
from zlib import crc32

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import interp
from benchmarks.scale import MODEL, compare_sizes, peak_megabytes
from interp.config.studies import PapersConfig, ReplayConfig
from interp.data.builtin import countries
from interp.study import Study, run_studies

SHAPE = {"hidden_size": 192, "intermediate_size": 192, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 3, "num_key_value_heads": 3, "initializer_range": 0.2}
WORDS = [country.capital for country in countries()]
MOST_GROWTH = {"time (s)": 12, "peak memory (MB)": 2}


def coin_toss(question: interp.Question, reply: str) -> bool:
    """A grader that gives the probes both classes to fit."""
    return crc32(f"{question.answer}{reply}".encode()) % 2 == 0


def words(random: Random, count: int) -> str:
    return " ".join(random.choices(WORDS, k=count))


def question(random: Random) -> dict[str, Any]:
    return {"question": words(random, 8), "answer": words(random, 2)}


def transcript(random: Random) -> dict[str, Any]:
    turns = [("user", 8), ("assistant", 8), ("user", 5), ("assistant", 20)]
    messages = [{"role": role, "content": words(random, count)} for role, count in turns]
    messages[-1]["content"] += " So."
    return {"messages": messages, "label": random.random() < 0.5, "event_text": "So."}


def measure(kind: str, size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, random = Path(scratch), Random(0)
        torch.manual_seed(0)
        config = AutoConfig.from_pretrained(MODEL, **SHAPE, **HEADS)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
        AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder / "model")
        make, file = question if kind == "questions" else transcript, folder / "rows.jsonl"
        file.write_text("\n".join(json.dumps(make(random)) for _ in range(size)))
        shared: dict[str, Any] = {"model": str(folder / "model"), "out": folder / "run"}
        start = time.perf_counter()
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            if kind == "questions":
                settings: dict[str, Any] = {"rounds": 3, "samples": 0, "max_new_tokens": 12}
                settings["protocol"] = "guided"  # a random model never ends a reply
                run_studies(
                    PapersConfig(data=(str(file),), grader=coin_toss, **settings, **shared),
                    [*map(Study.built_in, ("transfer", "layers", "timing"))],
                )
            else:
                Study.built_in("replay").run(ReplayConfig(file=str(file), **shared))
        return {"time (s)": time.perf_counter() - start, "peak memory (MB)": peak_megabytes()}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for kind, size in (("transcripts", 300), ("questions", 200)):
        compare_sizes(kind, partial(measure, kind), size, MOST_GROWTH)


if __name__ == "__main__":
    main()
