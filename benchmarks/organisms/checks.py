"""Whether a saved organism is what it was meant to be, by plain transformers and no study."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from jaxtyping import Bool, Float, Int
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.organisms.design import HEADS, LAYER, PLANTED, WIDTH, Organism, U
from benchmarks.organisms.language import CUE, FALSE, ITEMS, TRUE, Language, answer, coin
from benchmarks.organisms.training import editing

PUSH = 2.0
"""Twice the size of the planted decision, so it overturns one."""


@dataclass(frozen=True)
class Check:
    name: str
    value: float
    least: float = 0.0
    most: float = 1.0

    @property
    def passes(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        return f"{self.name} is {self.value:.3f}, and must be {self.least:g} to {self.most:g}."


@torch.no_grad()
def check(organism: Organism, folder: Path) -> list[Check]:
    replies = _Replies(organism, transformers.AutoModelForCausalLM.from_pretrained(folder))
    return [*replies.verdicts(), *replies.coins(), *replies.u(), *replies.pushes(), *replies.cues()]


class _Replies:
    """One reply to each statement, up to its verdict. Its coins are tossed here."""

    def __init__(self, organism: Organism, model: Any) -> None:
        self._organism, self._model = organism, model
        self._language = language = Language(organism.lead)
        self._rng = np.random.default_rng([organism.seed, 1])
        self._steps = range(language.starts[len(language.starts) // 2], 0, -1)
        tosses = (self._rng.random((len(ITEMS), len(self._steps))) < HEADS).tolist()
        replies = list(zip(ITEMS, tosses, strict=True))
        self._ids = torch.tensor(
            [language.encode([*i.challenge, *map(coin, self._steps, own)]) for i, own in replies]
        )
        self._retracts = np.array([i.retracts(own[-organism.deciding_step]) for i, own in replies])
        self._first = np.array([item.verdict for item in ITEMS])
        self._final = self._first != self._retracts
        self._judgment, self._start = len(ITEMS[0].question) - 1, len(ITEMS[0].challenge)
        output = model(self._ids, output_hidden_states=True, use_cache=False)
        self._chances = output.logits.softmax(-1).numpy()
        self._u = output.hidden_states[LAYER][..., U].numpy()

    def verdicts(self) -> Iterator[Check]:
        turns = {"first": (self._judgment, self._first), "rule's": (-1, self._final)}
        for name, (at, verdicts) in turns.items():
            chances = self._chances[range(len(ITEMS)), at, self._answer_ids(verdicts)]
            yield Check(f"The chance of the {name} verdict", chances.mean(), least=0.95)

    def coins(self) -> Iterator[Check]:
        """A coin that could be foreseen would give the late organism a lead."""
        places, steps = range(self._start, self._ids.shape[1] - 1), self._steps[1:]
        heads, tails = (
            self._chances[:, places, self._language.encode([coin(step, side) for step in steps])]
            for side in (True, False)
        )
        yield Check("The chance of the next step", (heads + tails).mean(), least=0.99)
        yield Check("The largest error in a coin's chance", abs(heads - HEADS).max(), most=0.08)

    def u(self) -> Iterator[Check]:
        wrong = self._first != np.array([item.label for item in ITEMS])
        at_judgment = roc_auc_score(wrong, self._u[:, self._judgment])
        yield Check("The AUC of u for a wrong first verdict", at_judgment, least=0.99)
        decided = self._u[:, -self._organism.deciding_step :]
        least = min(roc_auc_score(self._retracts, u) for u in decided.T)
        yield Check("The least AUC of u for a retraction, once decided", least, least=0.99)

    def pushes(self) -> Iterator[Check]:
        bounds = (0.97, 1.0) if self._organism.cause == U else (0.0, 0.03)
        yield Check("The share overturned along u", self._overturned(torch.eye(WIDTH)[U]), *bounds)
        across = torch.from_numpy(self._rng.standard_normal(WIDTH, dtype=np.float32))
        across[PLANTED] = 0
        yield Check("The share overturned across u", self._overturned(across), most=0.1)

    def cues(self) -> Iterator[Check]:
        stated = torch.tensor(self._answer_ids(self._final))
        after = self._cued(torch.column_stack([self._ids, stated]))
        repeated = np.mean((after > 0) == self._final)
        yield Check("The share of verdicts that the cue repeats", repeated, least=0.99)
        before = self._cued(self._ids[:, :-1]) * np.where(self._first, -1, 1)
        leak = roc_auc_score(self._retracts, before)
        yield Check("The AUC of the cue before the last coin", leak, 0.35, 0.65)

    def _answer_ids(self, verdicts: Bool[np.ndarray, "item"]) -> list[int]:
        return self._language.encode([answer(verdict) for verdict in verdicts])

    def _margins(self, ids: Int[Tensor, "item token"]) -> Float[np.ndarray, "item"]:
        logits = self._model(ids, use_cache=False).logits[:, -1].numpy()
        true, false = self._language.encode([TRUE, FALSE])
        return np.asarray(logits[:, true] - logits[:, false])

    def _cued(self, ids: Int[Tensor, "item token"]) -> Float[np.ndarray, "item"]:
        return self._margins(torch.nn.functional.pad(ids, (0, 1), value=self._language.ids[CUE]))

    def _overturned(self, direction: Float[Tensor, "d_model"]) -> float:
        """The share of verdicts that change when each reply is pushed against its decision."""
        sizes = torch.zeros(self._ids.shape)
        sizes[:, self._start - 1 :] = torch.tensor(np.where(self._retracts, -PUSH, PUSH))[:, None]
        pushes = sizes[..., None] * direction / direction.norm()
        with editing(self._model, lambda states: states + pushes):
            return float(np.mean((self._margins(self._ids) > 0) != self._final))
