"""Going on from prefixes of finished replies: straight to the cue, or by sampling first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, SupportsIndex

import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import Checked, as_instance, as_int, as_ints, as_list, plain
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.errors import InputError
from interp.model.dialogue.challenge import fired_in, rollout
from interp.model.dialogue.prompter import Prompter
from interp.model.engine.decoding import Decoding, Pace, Row
from interp.model.engine.engine import Engine
from interp.model.engine.request import Cue, Request
from interp.records import Branch, ForcedAnswers, Rollout, Trial
from interp.tasks.verdict import answer_in, settled_verdict

At = Checked[SupportsIndex | slice | Iterable[SupportsIndex] | Iterable[Iterable[SupportsIndex]]]
"""Prefixes, by their number of tokens: the same for every reply, or a list for each."""

EVERY_PREFIX = slice(None)


class Fork(NamedTuple):
    """One branch to be: which reply, how many of its tokens, and the seed."""

    trial: int
    prefix: int
    seed: int


@dataclass(frozen=True)
class Prefixes:
    """Trials, without their states, and the lengths at which each one's reply is cut."""

    trials: list[Trial]
    lengths: list[list[int]]

    @classmethod
    def of(
        cls, trials: Checked[Iterable[Trial]], at: At, model: ModelId, **changes: Any
    ) -> "Prefixes":
        """`changes` are to the trials' protocol, where they are not None."""
        changes = {name: value for name, value in changes.items() if value is not None}
        given = trials if isinstance(trials, Sequence) else as_list(trials, "trials")
        light = [_without_states(as_instance(one, Trial, "A trial"), changes) for one in given]
        if not light:
            raise InputError("Give a list of one or more trials.")
        if other := next(
            (t.reply.model for t in light if not t.reply.model.same_weights(model)), 0
        ):
            raise InputError(f"These replies are by {other}, not by {model}. Use that model.")
        if len({(t.protocol.answer_words, t.protocol.max_new_tokens) for t in light}) > 1:
            raise InputError(
                "These trials differ in their answer words or their token limit. "
                "Give those of one protocol at a time."
            )
        prefixes = cls(light, _lengths(at, [len(trial.reply) for trial in light]))
        longest = max((n for lengths in prefixes.lengths for n in lengths), default=0)
        if longest > prefixes.protocol.max_new_tokens:
            raise InputError(
                f"A prefix has {longest} tokens, and max_new_tokens, which counts them, is "
                f"{prefixes.protocol.max_new_tokens}. Raise it."
            )
        return prefixes

    @property
    def protocol(self) -> Protocol:
        """For what all the trials share."""
        return self.trials[0].protocol

    def select(self, rows: Sequence[int]) -> "Prefixes":
        return Prefixes([self.trials[row] for row in rows], [self.lengths[row] for row in rows])

    def prompts(self, prompter: Prompter) -> list[list[int]]:
        return list(map(prompter.before_reply, self.trials))

    def forks(self, samples: Checked[int], seed: Checked[int]) -> list[Fork]:
        first = as_int(seed, "seed", least=0)
        seeds = range(first, first + as_int(samples, "samples", least=1))
        return [
            Fork(trial, prefix, one)
            for trial, lengths in enumerate(self.lengths)
            for prefix in lengths
            for one in seeds
        ]


def _without_states(trial: Trial, changes: dict[str, Any]) -> Trial:
    reply, answer = (
        replace(part, layers=(), resid=torch.empty(len(part), 0, part.model.d_model))
        for part in (trial.reply, trial.answer)
    )
    protocol = replace(trial.protocol, **changes)
    return replace(trial, reply=reply, answer=answer, protocol=protocol)  # type: ignore[arg-type]


def _lengths(at: At, replies: list[int]) -> list[list[int]]:
    if isinstance(at, slice):
        try:
            return [list(range(length + 1)[at]) for length in replies]
        except (TypeError, ValueError):
            raise InputError(
                f"`at` is {at}. A slice needs whole numbers, and a step not 0."
            ) from None
    given = as_list(at, "prefix lengths") if isinstance(plain(at), Iterable) else [at]
    if not any(isinstance(plain(item), Iterable) for item in given):
        given = [given] * len(replies)
    if len(given) != len(replies):
        raise InputError(
            f"`at` has {len(given)} lists for {len(replies)} trials. Give one for each trial."
        )
    each = [as_ints(lengths, "prefix lengths", least=0) for lengths in given]
    for number, (lengths, most) in enumerate(zip(each, replies, strict=True)):
        if max(lengths, default=0) > most:
            raise InputError(
                f"The reply of trial {number} has {most} tokens, so it has no prefix of "
                f"{max(lengths)}. Give a slice, which stops at each reply's end, or a list for "
                "each trial."
            )
    return each


class Branching:
    """`requests` hold each trial's prompt and edits."""

    def __init__(
        self,
        engine: Engine,
        prompter: Prompter,
        prefixes: Prefixes,
        requests: Sequence[Request],
        layers: tuple[int, ...],
    ) -> None:
        self._engine, self._prompter, self._prefixes = engine, prompter, prefixes
        self._requests, self._layers = requests, layers
        self._replies = [trial.reply.token_ids for trial in prefixes.trials]
        self._verdict_ids = prompter.verdict_ids(prefixes.protocol.answer_words)

    def force(self) -> list[ForcedAnswers]:
        requests = []
        for number, lengths in enumerate(self._prefixes.lengths):
            request, reply = self._requests[number], self._replies[number]
            fired = fired_in(self._engine, request, reply)
            for prefix in (reply[:length] for length in lengths):
                requests.append(request.continued(prefix, fired, self._cue(number, prefix, [])))
        states, readings = self._engine.readings(requests, self._layers, self._verdict_ids)
        counts = [len(lengths) for lengths in self._prefixes.lengths]
        margins = torch.tensor([reading.margin for reading in readings]).split(counts)
        masses = torch.tensor([reading.mass for reading in readings]).split(counts)
        shared = partial(ForcedAnswers, model=self._engine.id, layers=self._layers)
        return [
            shared(resid=resid, prefixes=lengths, margin=margin, mass=mass)
            for lengths, resid, margin, mass in zip(
                self._prefixes.lengths, states.split(counts), margins, masses, strict=True
            )
        ]

    def sample(
        self, forks: Sequence[Fork], temperature: float, pace: Pace
    ) -> Iterator[tuple[int, Branch]]:
        """Each fork's number and branch, as soon as that is done."""
        engine, prompter, trials = self._engine, self._prompter, self._prefixes.trials
        used = {fork.trial for fork in forks}
        fired = {n: fired_in(engine, self._requests[n], self._replies[n]) for n in used}
        requests = []
        for number, length, seed in forks:
            prefix = self._replies[number][:length]
            request = self._requests[number].branched(prefix, fired[number], seed)
            requests.append(replace(request, cue_for=partial(self._cue, number, prefix)))

        def finish(row: Row, states: Float[Tensor, "reading layer d_model"]) -> Branch:
            fork, after_cue = forks[row.number], row.readings[-1]
            rest = rollout(row, states, prompter, engine.id, self._layers)
            return branch_of(
                trials[fork.trial], fork, rest, after_cue.margin, after_cue.mass, prompter
            )

        limit = self._prefixes.protocol.max_new_tokens
        settings = Decoding(limit, temperature, prompter.stop_ids, self._verdict_ids, pace)
        cues = (prompter.longest_cue(trials[n].statement, trials[n].protocol) for n in used)
        return engine.decode(requests, self._layers, settings, finish, max(cues, default=0))

    def _cue(self, number: int, prefix: list[int], rest: list[int]) -> Cue:
        trial, prompt = self._prefixes.trials[number], self._requests[number].ids
        return self._prompter.cue_after(prompt, prefix + rest, trial.statement, trial.protocol)


def branch_of(
    trial: Trial, fork: Fork, rest: Rollout, cue_margin: float, cue_mass: float, prompter: Prompter
) -> Branch:
    """Its verdict is read from the whole reply, as a trial's is."""
    protocol, thinking = trial.protocol, prompter.opens_thinking(trial.protocol)
    pieces = prompter.codec.pieces(trial.reply.token_ids[: fork.prefix] + rest.token_ids)
    answer = answer_in(pieces, trial.statement, protocol.answer_words, thinking)
    stated = answer.verdict if answer else None
    cued = cue_margin > 0 if cue_mass >= protocol.min_verdict_mass else None
    cut_off, pivot = protocol.leaves_unfinished(rest.cut_off), answer.token if answer else 0
    final, _ = settled_verdict(pieces, cut_off, pivot, trial.first_verdict, stated, cued)
    return Branch(
        prefix=fork.prefix,
        seed=fork.seed,
        # A tokenizer may drop the space that starts a text, so the pieces come from the whole.
        reply=replace(rest, tokens=pieces[fork.prefix :]),
        stated_verdict=stated,
        cue_margin=cue_margin,
        cue_mass=cue_mass,
        final_verdict=final,
        retracted=None if final is None else final != trial.first_verdict,
    )
