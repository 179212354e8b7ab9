"""The judgments and greedy replies of `interp timing` as the command makes and stores them, beside
the machine's matrix-product limit."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import tyro

import interp
from benchmarks.race import hardware, now, operations, product_limit
from interp.config.studies import TimingConfig
from interp.model.engine.request import Request
from interp.model.hardware import DTYPES
from interp.model.subject import Subject
from interp.records import Trial
from interp.run import Run


def with_cue(subject: Subject, trial: Trial) -> list[int]:
    prompter, reply = subject.prompter, trial.reply.token_ids
    prompt = prompter.challenge(trial.statement, trial.first_verdict, trial.protocol)
    cue = prompter.cue_after(prompt, reply, trial.statement, trial.protocol)
    return Request(prompt).continued(reply, {}, cue).ids


def one_round(subject: Subject, config: TimingConfig) -> float:
    """The share of the limit."""
    limits = [product_limit(subject.device, DTYPES[subject.id.compute_dtype])]
    with Run(config) as run, patch("interp.store.cache.load", return_value=subject):
        start = now()
        judged = run.judgments().record
        middle, stored = now(), run.trials(judged)
        end, trials = now(), list(stored.load())
    limits.append(product_limit(subject.device, DTYPES[subject.id.compute_dtype]))

    asked = [subject.prompter.judgment(one, judged.protocol) for one in judged.statements]
    texts = [with_cue(subject, trial) for trial in trials]
    readings = sum(len(trial.reply) + 2 for trial in trials)  # with the prompt's and the cue's
    needed = operations(subject.model, asked, len(asked)) + operations(
        subject.model, texts, readings
    )
    rate = needed / (end - start)
    lengths = [len(trial.reply) for trial in trials]
    print(
        f"  {len(trials)} judgments in {middle - start:.0f} s, and trials of a mean "
        f"{statistics.mean(lengths):.0f} tokens in {end - middle:.0f} s: {rate / 1e9:.0f} of "
        f"{max(limits) / 1e9:.0f} GFLOP/s",
        flush=True,
    )
    return rate / max(limits)


def main(
    model: str = "HuggingFaceTB/SmolLM3-3B",
    dtype: str = "bfloat16",
    limit: int | None = 40,
    max_new_tokens: int = 64,
    rounds: int = 3,
) -> None:
    subject = interp.load(model, dtype=dtype)
    print(f"{model} in {dtype} and {subject.id.compute_dtype} on {hardware(subject.device)}")
    config = TimingConfig(model=model, dtype=dtype, limit=limit, max_new_tokens=max_new_tokens)
    found = []
    for seed in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            found.append(one_round(subject, replace(config, out=Path(folder), seed=seed)))
    print(f"The median is {statistics.median(found):.0%} of the product limit.")


if __name__ == "__main__":
    tyro.cli(main)
