"""Peak memory while loading and running a model, by default one of Qwen2.5-7B's exact shape.

That one has random weights and takes 15 GB of disk while this runs. With --long-replies, a run
folder stores replies of 1,000 tokens at every layer. To end in minutes, that model has Qwen's
states and key-value cache, but few heads, a narrow MLP and a small vocabulary. With
--long-solutions, it writes solutions of 4,000 tokens, and an answer is forced at each step.
"""

import json
import math
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import torch
import tyro
from safetensors.torch import save_file
from transformers import AutoTokenizer, Qwen2Config, Qwen2ForCausalLM

from interp.config.run import RunConfig
from interp.data.builtin import dialogue_statements
from interp.data.question import Question
from interp.model.hardware import DTYPES
from interp.model.loading.loader import load
from interp.run import Run

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN_7B = {
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    "tie_word_embeddings": False,
}
THINNED = {"intermediate_size": 128, "num_attention_heads": 4, "head_dim": 128, "vocab_size": 49152}
LONG_REPLY, LONG_SOLUTION = 1000, 4000


def write_random_qwen(folder: Path, changes: dict[str, int], tokenizer: Any = None) -> None:
    config = Qwen2Config(**QWEN_7B | changes)
    with torch.device("meta"):
        shapes = {name: p.shape for name, p in Qwen2ForCausalLM(config).named_parameters()}
    # Drawing every weight would take minutes, so each tensor is a window on one random vector.
    largest = max(map(math.prod, shapes.values()))
    noise = (0.02 * torch.randn(2**24 + 1)).bfloat16().repeat(largest // 2**24 + 2)
    files = {name: f"model-{number:03}.safetensors" for number, name in enumerate(shapes)}
    for offset, (name, shape) in enumerate(shapes.items()):
        weight = noise[offset : offset + math.prod(shape)].view(shape)
        save_file({name: weight + 1 if "norm" in name else weight}, folder / files[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    config.save_pretrained(folder)
    (tokenizer or AutoTokenizer.from_pretrained(TOKENIZER)).save_pretrained(folder)


def peak() -> int:
    """Resident memory, which counts the pages of mapped weights that have been read."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(model: str, dtype: str, prompts: int, tokens: int) -> None:
    libraries, start = psutil.Process().memory_info().rss, time.perf_counter()
    subject = load(model, dtype=dtype)
    weights = sum({p.data_ptr(): p.nbytes for p in subject.model.parameters()}.values())
    print(f"{type(subject.model).__name__}, {weights / 1e9:.2f} GB of {subject.id.dtype} weights,")
    print(f"computing in {subject.id.compute_dtype}; libraries take {libraries / 1e9:.2f} GB more")

    def report(stage: str) -> None:
        nonlocal start
        used = torch.cuda.max_memory_allocated() if subject.device.type == "cuda" else 0
        used = max(used, peak() - libraries)
        seconds, start = time.perf_counter() - start, time.perf_counter()
        print(f"  {stage:34}{seconds:6.1f} s, peak {used / 1e9:5.2f} GB, {used / weights:.2f} x")

    report("load")
    judged = subject.judge(dialogue_statements()[:prompts])
    report(f"judge {prompts}, every layer")
    subject.challenge(judged, max_new_tokens=tokens)
    report(f"challenge, {tokens} tokens and the cue")
    cfg = subject.model.cfg
    width = (cfg.n_key_value_heads or cfg.n_heads) * cfg.d_head
    cache = 2 * cfg.n_layers * width * DTYPES[subject.id.dtype].itemsize
    print(f"  key-value cache in {subject.id.dtype}: {cache / 1e3:.0f} KB a token")


def measure_long_replies(model: str, dtype: str, prompts: int) -> None:
    config = RunConfig(model=model, out=Path(model, "run"), dtype=dtype, max_new_tokens=LONG_REPLY)
    with Run(config) as run:
        judged = run.judgments(dialogue_statements()[:prompts]).record
        loaded = psutil.Process().memory_info().rss
        lengths = [len(trial.reply) for trial in run.trials(judged).load()]
    print(f"{len(lengths)} replies of {min(lengths)} to {max(lengths)} tokens, every layer stored")
    print(f"{loaded / 1e9:.2f} GB once loaded, and at most {(peak() - loaded) / 1e9:.2f} GB more")


def measure_long_solutions(model: str, dtype: str, samples: int) -> None:
    out = Path(model, "run")
    with Run(RunConfig(model=model, out=out, dtype=dtype, max_new_tokens=LONG_SOLUTION)) as run:
        question = Question("What is 17 times 23?", "391")
        run.subject.generate([question.text], 1)  # or the weights would not yet be in memory
        loaded = psutil.Process().memory_info().rss
        solutions = run.solutions([question], samples, layers=[19]).record
        run.forced_answers(solutions)
        stored = sum(path.stat().st_size for path in run.folder.glob("passes/*/*"))
        print(f"Tokens and steps: {[(len(one.tokens), len(one)) for one in solutions]}")
        print(f"With {run.model.dtypes}, {stored / 1e6:.1f} MB are stored")
    print(f"{loaded / 1e9:.2f} GB once loaded, and at most {(peak() - loaded) / 1e9:.2f} GB more")


def main(
    model: str | None = None,
    dtype: str = "bfloat16",
    prompts: int = 4,
    tokens: int = 4,
    long_replies: bool = False,
    long_solutions: bool = False,
) -> None:
    if model:
        measure(model, dtype, prompts, tokens)
        return
    with tempfile.TemporaryDirectory() as folder:
        changes = THINNED if long_replies or long_solutions else {}
        # Written by another process, so that the peak measured here is the loader's alone.
        writer = multiprocessing.get_context("spawn").Process(
            target=write_random_qwen, args=[Path(folder), changes]
        )
        writer.start()
        writer.join()
        if long_replies:
            measure_long_replies(folder, dtype, prompts)
        elif long_solutions:
            measure_long_solutions(folder, dtype, prompts)
        else:
            measure(folder, dtype, prompts, tokens)


if __name__ == "__main__":
    tyro.cli(main)
