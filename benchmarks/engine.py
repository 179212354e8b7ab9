"""Capture, generation and branching beside batched transformers, `run_with_cache` and nnsight."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import Any, Literal, get_args

import torch
import tyro
from torch import Tensor

import interp
from benchmarks.peers import Peers, Prompts, Replies
from benchmarks.race import (
    distinct_prefixes,
    few_rows_limit,
    hardware,
    now,
    operations,
    product_limit,
    race,
)
from interp.config.protocol import PROTOCOLS
from interp.data.builtin import dialogue_statements
from interp.model.engine.decoding import Decoding
from interp.model.engine.request import Request
from interp.model.hardware import DTYPES
from interp.model.subject import Subject
from interp.records import Trial

Task = Literal["capture", "unshared", "generate", "steady", "ragged", "samples", "cues"]

EVERY_FOURTH = slice(0, None, 4)


@dataclass(frozen=True)
class Settings:
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A Llama-like or Qwen-like chat model."""
    dtype: str = "auto"
    """Of both sides' weights."""
    tasks: tuple[Task, ...] = get_args(Task)
    tokens: int = 48
    """The longest reply."""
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
    def __init__(self, subject: Subject, peers: Peers, rounds: int) -> None:
        self.subject, self.peers, self._rounds = subject, peers, rounds
        self._is_exact = subject.id.compute_dtype == "float32"
        self._needed: list[tuple[Prompts, int]] = []
        """For each call of ours: the texts that it computed, and at how many tokens it read."""

    def capture(self, title: str, prompts: Callable[[int], Prompts], all_peers: bool) -> None:
        def ours(work: Prompts) -> Tensor:
            self._needed.append((work, 0))
            return self.subject.capture(work).resid

        contenders = {"interp": ours, "transformers": self.peers.capture}
        if all_peers:
            contenders["run_with_cache"] = self.peers.run_with_cache
            if find_spec("nnsight"):
                contenders["nnsight"] = self.peers.nnsight()
        self._run(title, contenders, prompts, self._same_states)

    def generate(self, count: int, tokens: int, capture: bool, samples: int = 0) -> None:
        temperature = 1.0 if samples else 0.0

        def prompts(seed: int) -> Prompts:
            return paper_prompts(self.subject, count, seed, challenged=True) * (samples or 1)

        def ours(work: Prompts) -> Replies:
            layers, seeds = None if capture else (), range(len(work))
            replies = self.subject.generate(work, tokens, layers, temperature, seeds)
            texts = [prompt + r.token_ids for prompt, r in zip(work, replies, strict=True)]
            self._needed.append((texts, sum(len(reply) + 1 for reply in replies)))
            return [(r.token_ids, r.resid if capture else torch.empty(0)) for r in replies]

        def same_last_states(replies: Replies, theirs: Replies) -> None:
            """The two draw differently, so transformers reads some of our replies instead."""
            some = zip(self._needed[-1][0][::samples], replies[::samples], strict=True)
            if pairs := [(text, states[-1]) for text, (_, states) in some if len(states)]:
                texts, states = zip(*pairs, strict=True)
                self._same_states(torch.stack(states), self.peers.capture(list(texts)))

        theirs = partial(
            self.peers.generate, max_new_tokens=tokens, capture=capture, temperature=temperature
        )
        self._run(
            f"{f'{samples} sampled replies to each of' if samples else 'Replies to'} {count} "
            f"prompts, up to {tokens} tokens{', every layer captured' if capture else ''}",
            {"interp": ours, "transformers": theirs},
            prompts,
            same_last_states if samples else self._same_replies,
        )

    def steady(self, title: str, prompts: Callable[[int], Prompts], tokens: int) -> None:
        """Steps in which no row joins or ends, beside their products with the weights alone."""
        subject, endless = self.subject, Decoding(tokens, 0.0, frozenset(), ([], []))
        parts = self.peers.model.model.layers[:6].modules()  # too large for a processor's cache
        weights = [part.weight for part in parts if isinstance(part, torch.nn.Linear)]
        rates, limits = [], []
        for seed in range(self._rounds):
            requests = dict(enumerate(map(Request, prompts(seed))))
            steps = subject.engine.stream(requests, subject.id.check_layers(None), endless)
            first, *_, last = (now() for _ in steps)
            each = operations(subject.model, [[0]], 1)
            rates.append(len(requests) * tokens * each / (last - first))
            limits.append(few_rows_limit(weights, len(requests)))
        share = median(rate / limit for rate, limit in zip(rates, limits, strict=True))
        print(
            f"\nSteady decoding of {len(requests)} rows for {tokens} tokens, after {title}\n"
            f"  {median(rates) / each:.0f} tokens a second: {median(rates) / 1e9:.0f} GFLOP/s, "
            f"{share:.0%} of the best product's {median(limits) / 1e9:.0f}",
            flush=True,
        )

    def cues(self, count: int, tokens: int) -> None:
        subject, prompter = self.subject, self.subject.prompter
        protocol = replace(PROTOCOLS["guided"], max_new_tokens=tokens)

        def trials(seed: int) -> list[Trial]:
            statements = random.Random(seed).sample(dialogue_statements(seed), count)
            return subject.challenge(subject.judge(statements, protocol, layers=[]), layers=[])

        def ours(work: list[Trial]) -> Tensor:
            return torch.cat([forced.margin for forced in subject.force(work, EVERY_FOURTH)])

        def theirs(work: list[Trial]) -> Tensor:
            texts = []
            for trial in work:
                prompt = prompter.challenge(trial.statement, trial.first_verdict, protocol)
                for length in range(len(trial.reply) + 1)[EVERY_FOURTH]:
                    prefix = trial.reply.token_ids[:length]
                    cue = prompter.cue_after(prompt, prefix, trial.statement, protocol)
                    texts.append(Request(prompt).continued(prefix, {}, cue).ids)
            self._needed.append((texts, len(texts)))
            return self.peers.margins(texts, prompter.verdict_ids(protocol.answer_words))

        self._run(
            f"The cue at every fourth token of {count} replies",
            {"interp": ours, "transformers": theirs},
            trials,
            partial(torch.testing.assert_close, atol=2e-3 if self._is_exact else 0.5, rtol=0),
        )

    def _run(
        self,
        title: str,
        contenders: Mapping[str, Callable[[Any], Any]],
        work: Callable[[int], list[Any]],
        check: Callable[[Any, Any], None],
    ) -> None:
        subject = self.subject
        limit = partial(product_limit, subject.device, DTYPES[subject.id.compute_dtype])
        race(contenders, [work(0)[:1]], check)  # warm up
        rounds, self._needed = [work(seed + 1) for seed in range(self._rounds)], []
        before, seconds = limit(), race(contenders, rounds, check)
        best = max(before, limit())
        by_size = sorted(self._needed, key=lambda one: operations(subject.model, *one))
        texts, readings = by_size[len(by_size) // 2]
        print(f"\n{title}")
        print(
            f"  {sum(map(len, texts))} tokens, {distinct_prefixes(texts)} distinct; "
            f"the product limit is {best / 1e9:.0f} GFLOP/s"
        )
        for name, taken in seconds.items():
            print(
                f"  {name:15}{taken:7.2f} s {seconds['transformers'] / taken:6.2f} x transformers"
                f"{operations(subject.model, texts, readings) / taken / best:6.0%} of the limit",
                flush=True,
            )

    def _same_states(self, ours: Tensor, theirs: Tensor) -> None:
        errors = (ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)
        # In half precision a few states stray far. A wrong computation puts most of them near 1.
        error, most = (errors.max(), 1e-4) if self._is_exact else (errors.mean(), 0.25)
        if not error <= most:
            raise AssertionError(f"The states differ by {error:.1e}.")

    def _same_replies(self, ours: Replies, theirs: Replies) -> None:
        pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a[0] == b[0]]
        if len(pairs) < len(ours):
            if self._is_exact:
                raise AssertionError(f"{len(ours) - len(pairs)} replies differ.")
            print(f"  In half precision, {len(ours) - len(pairs)} of {len(ours)} replies differ.")
        for (_, our_states), (_, their_states) in pairs:
            if our_states.numel():
                self._same_states(our_states, their_states)


def main(settings: Settings) -> None:
    subject, tokens = interp.load(settings.model, dtype=settings.dtype), settings.tokens
    bench = Bench(subject, Peers(subject, settings.batch_size), settings.rounds)
    print(f"{settings.model} in {subject.id.compute_dtype} on {hardware(subject.device)}")
    if "capture" in settings.tasks:
        prompts = partial(paper_prompts, subject, 256)
        bench.capture("Judgment capture, every layer, 256 prompts", prompts, settings.other_peers)
    if "unshared" in settings.tasks:
        prompts = partial(unshared_prompts, 64)
        bench.capture("Capture, 64 prompts that share nothing", prompts, all_peers=False)
    if "generate" in settings.tasks:
        bench.generate(32, tokens, capture=True)
    if "steady" in settings.tasks and subject.device.type == "cpu":
        prompts = partial(paper_prompts, subject, 32, challenged=True)
        bench.steady("the paper's prompts", prompts, tokens)
        bench.steady(
            "prompts of 8 tokens", lambda n: [p[:8] for p in unshared_prompts(32, n)], tokens
        )
    if "ragged" in settings.tasks:
        bench.generate(256, tokens, capture=False)
    if "samples" in settings.tasks:
        bench.generate(8, tokens, capture=True, samples=8)
    if "cues" in settings.tasks:
        bench.cues(16, tokens)


if __name__ == "__main__":
    main(tyro.cli(Settings))
