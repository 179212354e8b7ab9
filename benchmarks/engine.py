"""Capture and generation beside batched transformers, `run_with_cache` and nnsight."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

import torch
import tyro
from torch import Tensor

import interp
from benchmarks.peers import Peers, Prompts, Replies
from benchmarks.race import hardware, product_limit, race
from interp.config.protocol import PROTOCOLS
from interp.data.builtin import dialogue_statements
from interp.model.hardware import DTYPES
from interp.model.subject import Subject

Task = Literal["capture", "unshared", "generate", "ragged"]


@dataclass(frozen=True)
class Settings:
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A Llama-like or Qwen-like chat model."""
    tasks: tuple[Task, ...] = ("capture", "unshared", "generate", "ragged")
    rounds: int = 3
    batch_size: int = 32
    """The peers' batch size."""
    other_peers: bool = True
    """Also time run_with_cache, and nnsight if it is installed."""


def paper_prompts(subject: Subject, count: int, seed: int, challenged: bool = False) -> Prompts:
    statements = random.Random(seed).sample(dialogue_statements(seed), count)
    if not challenged:
        return [subject.prompter.judgment(s, PROTOCOLS["paper"]) for s in statements]
    return [subject.prompter.challenge(s, bool(s.label), PROTOCOLS["guided"]) for s in statements]


def unshared_prompts(count: int, seed: int) -> Prompts:
    rng = random.Random(seed)
    firsts = rng.sample(range(100, 20_000), count)
    return [[first, *rng.choices(range(100, 20_000), k=rng.randint(50, 70))] for first in firsts]


class Bench:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.subject = subject = interp.load(settings.model)
        self.peers = Peers(subject, settings.batch_size)
        self.tolerance = 1e-4 if subject.id.compute_dtype == "float32" else 0.1
        self.limit = product_limit(subject.device, DTYPES[subject.id.compute_dtype])
        self.block_weights = sum(p.numel() for p in subject.model.blocks.parameters())

    def capture(self, title: str, prompts: Callable[[int], Prompts], all_peers: bool) -> None:
        contenders: dict[str, Callable[[Prompts], Tensor]] = {
            "interp": lambda work: self.subject.capture(work).resid,
            "transformers": self.peers.capture,
        }
        if all_peers:
            contenders["run_with_cache"] = self.peers.run_with_cache
            if find_spec("nnsight"):
                contenders["nnsight"] = self.peers.nnsight()
        self._run(title, contenders, prompts, self._same_states, lambda: 0)

    def generate(self, title: str, count: int, tokens: int, capture: bool) -> None:
        generated: list[int] = []

        def ours(work: Prompts) -> Replies:
            replies = self.subject.generate(work, tokens, layers=None if capture else [])
            generated.append(sum(map(len, replies)))
            return [(r.token_ids, r.resid if capture else torch.empty(0)) for r in replies]

        theirs = partial(self.peers.generate, max_new_tokens=tokens, capture=capture)
        prompts = partial(paper_prompts, self.subject, count, challenged=True)
        contenders = {"interp": ours, "transformers": theirs}
        self._run(title, contenders, prompts, self._same_replies, lambda: generated[-1])

    def _run(
        self,
        title: str,
        contenders: Any,
        prompts: Callable[[int], Prompts],
        check: Callable[[Any, Any], None],
        generated: Callable[[], int],
    ) -> None:
        race(contenders, [prompts(0)[:2]], check)  # warm up
        rounds = [prompts(seed + 1) for seed in range(self.settings.rounds)]
        seconds = race(contenders, rounds, check)
        distinct = len({tuple(p[: n + 1]) for p in rounds[-1] for n in range(len(p))})
        unembedding = self.subject.model.unembed.W_U.numel()
        needed = 2 * (self.block_weights * (distinct + generated()) + unembedding * generated())
        print(f"\n{title}")
        print(
            f"  {sum(map(len, rounds[-1]))} prompt tokens, {distinct} distinct, {generated()} new"
        )
        for name, taken in seconds.items():
            print(
                f"  {name:15}{taken:7.2f} s {seconds['transformers'] / taken:6.2f} x transformers"
                f"{needed / taken / self.limit:6.0%} of the product limit",
                flush=True,
            )

    def _same_states(self, ours: Tensor, theirs: Tensor) -> None:
        errors = (ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)
        if not (errors <= self.tolerance).all():
            raise AssertionError(f"The states differ by {errors.max():.1e}.")

    def _same_replies(self, ours: Replies, theirs: Replies) -> None:
        pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a[0] == b[0]]
        if len(pairs) < len(ours):
            if self.subject.id.compute_dtype == "float32":
                raise AssertionError(f"{len(ours) - len(pairs)} replies differ.")
            print(f"  In half precision, {len(ours) - len(pairs)} of {len(ours)} replies differ.")
        for (_, our_states), (_, their_states) in pairs:
            if our_states.numel():
                self._same_states(our_states, their_states)


def main(settings: Settings) -> None:
    bench = Bench(settings)
    subject = bench.subject
    print(f"{settings.model} in {subject.id.compute_dtype} on {hardware(subject.device)}")
    print(f"Matrix-product limit: {bench.limit / 1e9:.0f} GFLOP/s")
    if "capture" in settings.tasks:
        prompts = partial(paper_prompts, subject, 256)
        bench.capture("Judgment capture, every layer, 256 prompts", prompts, settings.other_peers)
    if "unshared" in settings.tasks:
        bench.capture(
            "Capture, 64 prompts that share nothing", partial(unshared_prompts, 64), False
        )
    if "generate" in settings.tasks:
        bench.generate("Generation, every layer captured, 32 prompts, 48 tokens", 32, 48, True)
    if "ragged" in settings.tasks:
        bench.generate("Generation, 256 prompts, replies of up to 48 tokens", 256, 48, False)


if __name__ == "__main__":
    main(tyro.cli(Settings))
