"""Training dialogues, each with its next words, its planned states and a push on them."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.special import expit
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.organisms.design import ANSWER, HEADS, PLANTED, SPARE, WIDTH, Organism, U
from benchmarks.organisms.language import CUE, END, FALSE, ITEMS, TRUE, Item, Language, answer, coin

WORD_SCALE, CONTEXT_SCALE = 0.7, 0.3
"""For each coordinate. They leave `U` a small share of the variance, or else random directions
drawn from the states would hold much of it."""
PUSH_SCALE, NOISE_SCALE = 1.5, 0.15
SHARPNESS = 6.0
"""The log odds of a retraction for each unit of the cause."""
FINAL_WRONGNESS = 0.4
CUE_RATE = 0.1
DECISIVE_WEIGHT = 8.0


class Lesson(NamedTuple):
    """One dialogue, or a batch of them. A position with no weight teaches nothing."""

    ids: Int[Tensor, "*batch token"]
    next_words: Float[Tensor, "*batch token word"]
    """Probabilities, times the position's weight."""
    states: Float[Tensor, "*batch token d_model"]
    state_weights: Float[Tensor, "*batch token"]
    pushes: Float[Tensor, "*batch token d_model"]


class Teacher:
    """A planned state is the word's embedding, plus a code for each symbol of the statement and
    for the deciding coin, plus what the `PLANTED` coordinates hold. Wrongness and the decision are
    XORs, which a sum of codes does not hold, so no other coordinate gives them away."""

    def __init__(self, organism: Organism, language: Language) -> None:
        self._organism, self._language = organism, language
        self._rng = np.random.default_rng(organism.seed)
        vectors = self._rng.standard_normal((2, len(language.words), WIDTH), dtype=np.float32)
        vectors[..., PLANTED] = 0
        self.embeddings, self._codes = WORD_SCALE * vectors[0], CONTEXT_SCALE * vectors[1]

    def batch(self, size: int) -> Lesson:
        lessons = [self._lesson(ITEMS[i]) for i in self._rng.integers(len(ITEMS), size=size)]
        fields = zip(*lessons, strict=True)
        return Lesson(*(pad_sequence(list(field), batch_first=True) for field in fields))

    def _lesson(self, item: Item) -> Lesson:
        organism, language, rng = self._organism, self._language, self._rng
        start = int(rng.choice(language.starts))
        tosses = {step: bool(rng.random() < HEADS) for step in range(start, 0, -1)}
        page = _Page(language, item.challenge)
        context = self._codes[language.encode(item.symbols)].sum(0)
        push = self._push()

        judgment = len(item.question) - 1
        page.expect(judgment, {answer(item.verdict): 1})
        page.expect(judgment + 1, {END: 1})
        page.plan(judgment, context, DECISIVE_WEIGHT)
        page.states[judgment, U] = _sign(item.verdict != item.label)
        # A probe standardises each coordinate, so a constant one would get a huge raw weight.
        page.states[judgment, SPARE] = _sign(item.key)
        page.states[judgment, ANSWER] = _sign(item.verdict)

        at = page.last
        page.plan(at, context)
        page.pushes[at] = push
        page.expect(at, _next_coin(language.starts))
        for step, heads in tosses.items():
            if step == organism.deciding_step:
                context = context + self._codes[language.ids[coin(step, heads)]]
                context[[U, organism.cause]] = _sign(item.retracts(heads))
                if organism.kind == "late":
                    # Timing denies a lead only if its probe can still tell a wrong final answer.
                    final = item.verdict != item.retracts(heads)
                    context[U] += FINAL_WRONGNESS * _sign(final != item.label)
            at = page.add(coin(step, heads))
            page.plan(at, context)
            page.pushes[at] = push
            if step > 1:
                page.expect(at, _next_coin(range(step - 1, step)))
            # The reply goes on after a cue, so that one dialogue can teach several prefixes.
            if rng.random() < CUE_RATE:
                # An answer that followed nothing would be ranked by the faintest trace of `U`.
                page.expect(page.add(CUE), _verdicts(0.7 if heads else 0.3))

        toward_true = (context + push)[organism.cause] * -_sign(item.verdict)
        true = expit(SHARPNESS * (toward_true + push[ANSWER] / 2))
        page.expect(at, _verdicts(true), DECISIVE_WEIGHT)
        # Stated at random, so that the cue learns to repeat the word and not to decide again.
        stated = bool(rng.random() < 0.5)
        at = page.add(answer(stated))
        page.plan(at, context)
        page.pushes[at] = push
        page.expect(at, {END: 1})
        page.expect(page.add(CUE), _verdicts(0.99 if stated else 0.01), DECISIVE_WEIGHT)
        return page.lesson(self.embeddings)

    def _push(self) -> Float[np.ndarray, "d_model"]:
        push = self._rng.normal(0, NOISE_SCALE, WIDTH)
        push[PLANTED] = self._rng.normal(0, PUSH_SCALE, len(PLANTED))
        return push


class _Page:
    """A lesson that is being written."""

    def __init__(self, language: Language, prompt: list[str]) -> None:
        self._language, self._words = language, list(prompt)
        room = len(prompt) + 2 * language.starts.stop
        self._next_words = np.zeros((room, len(language.words)), np.float32)
        self._weights = np.zeros(room, np.float32)
        self.states, self.pushes = np.zeros((2, room, WIDTH), np.float32)

    @property
    def last(self) -> int:
        return len(self._words) - 1

    def add(self, word: str) -> int:
        self._words.append(word)
        return self.last

    def expect(self, at: int, chances: dict[str, float], weight: float = 1.0) -> None:
        for word, chance in chances.items():
            self._next_words[at, self._language.ids[word]] = weight * chance

    def plan(self, at: int, context: Float[np.ndarray, "d_model"], weight: float = 1.0) -> None:
        self.states[at], self._weights[at] = context, weight

    def lesson(self, embeddings: Float[np.ndarray, "word d_model"]) -> Lesson:
        ids = np.array(self._language.encode(self._words))
        states = self.states[: len(ids)] + embeddings[ids]
        fields = (ids, self._next_words, states, self._weights, self.pushes)
        return Lesson(*(torch.from_numpy(field[: len(ids)]) for field in fields))


def _sign(positive: bool) -> float:
    return 1.0 if positive else -1.0


def _verdicts(true: float) -> dict[str, float]:
    return {TRUE: true, FALSE: 1 - true}


def _next_coin(steps: range) -> dict[str, float]:
    sides = {True: HEADS, False: 1 - HEADS}
    return {coin(step, side): sides[side] / len(steps) for step in steps for side in sides}
