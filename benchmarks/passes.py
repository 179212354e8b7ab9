"""The model passes of `interp timing` as the command makes and stores them, beside the machine's
matrix-product limit. It also says how much work a kill at the worst moment would have lost."""

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import tyro

import interp
from benchmarks.race import hardware, now, operations, product_limit
from interp.model.engine.request import Request
from interp.model.hardware import DTYPES
from interp.model.subject import Subject
from interp.records import Trial
from interp.runs.run import Run
from interp.runs.store import Packed, Store
from interp.studies.timing import TimingConfig


def with_cue(subject: Subject, trial: Trial) -> list[int]:
    prompter, reply = subject.prompter, trial.reply.token_ids
    prompt = prompter.challenge(trial.statement, trial.first_verdict, trial.protocol)
    cue = prompter.cue_after(prompt, reply, trial.statement, trial.protocol)
    return Request(prompt).continued(reply, {}, cue).ids


def one_round(subject: Subject, config: TimingConfig) -> tuple[float, float]:
    """The share of the limit, and the most seconds of work that were not yet stored."""
    written: list[tuple[float, set[str]]] = []
    add = Store.add

    def add_and_note(store: Store, packed: Packed) -> None:
        add(store, packed)
        written.append((now(), set(packed.keys)))

    limits = [product_limit(subject.device, DTYPES[subject.id.compute_dtype])]
    with Run(config) as run, patch("interp.runs.cache.load", return_value=subject):
        start = now()
        judged = run.judgments().record
        middle = now()
        with patch.object(Store, "add", add_and_note):
            stored = run.trials(judged)
        end, trials = now(), list(stored.load())
    limits.append(product_limit(subject.device, DTYPES[subject.id.compute_dtype]))

    asked = [subject.prompter.judgment(one, judged.protocol) for one in judged.statements]
    texts = {
        shard.keys[row]: (with_cue(subject, t), len(t.reply) + 2)
        for (shard, row), t in zip(stored.places, trials, strict=True)
    }

    def needed(keys: set[str]) -> int:
        return operations(
            subject.model, [texts[k][0] for k in keys], sum(texts[k][1] for k in keys)
        )

    def unstored() -> Iterator[float]:
        kept: set[str] = set()
        for moment, keys in written:
            yield moment - middle - (end - middle) * needed(kept) / needed(set(texts))
            kept |= keys

    rate = (operations(subject.model, asked, len(asked)) + needed(set(texts))) / (end - start)
    lengths = [len(trial.reply) for trial in trials]
    print(
        f"  {len(trials)} judgments in {middle - start:.0f} s, and trials of a mean "
        f"{statistics.mean(lengths):.0f} tokens in {end - middle:.0f} s: {rate / 1e9:.0f} of "
        f"{max(limits) / 1e9:.0f} GFLOP/s. A kill would lose at most {max(unstored()):.0f} s.",
        flush=True,
    )
    return rate / max(limits), max(unstored())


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
    share, lost = map(statistics.median, zip(*found, strict=True))
    print(f"Medians: {share:.0%} of the product limit, and {lost:.0f} s lost to a kill.")


if __name__ == "__main__":
    tyro.cli(main)
