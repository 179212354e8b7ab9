"""A stand-in for a model that makes passes of the right shape from noise, at almost no cost.

Wrongness is planted in its states, so that the studies take the paths that real results take.
"""

import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from interp.config.model import ModelId
from interp.data.statement import Statement
from interp.model.computer import Results
from interp.model.passes import Finished, Layers, Pass, PassRow
from interp.model.prompter import Prompter

SHORTEST_REPLY, LONGEST_REPLY = 20, 60
VOCABULARY = 500
WRONG_SHARE = 0.3
FACTORS = 200


@dataclass
class SyntheticComputer:
    """It knows each prompt's statement from `statements`, and so whether that is true."""

    model: ModelId
    statements: dict[tuple[int, ...], Statement]
    seconds: list[float]
    """Spent making states, which is the model's time and not the store's."""
    lengths: tuple[int, int]
    """Of the shortest reply and the longest."""
    pace: Any = None

    def compute(self, work: Pass, layers: Layers) -> Results:
        for number, row in enumerate(work.rows):
            columns, signal = getattr(self, work.kind)(row)
            start = time.perf_counter()
            factors = torch.randn(len(signal), len(layers), FACTORS)
            factors[..., :16] += torch.tensor(signal).float()[:, None, None] / 2
            resid = factors @ _mixing(self.model.d_model)
            resid += torch.randn_like(resid).mul_(0.3)
            self.seconds.append(time.perf_counter() - start)
            yield number, Finished(columns, resid)

    def commitments(self, row: PassRow) -> tuple[dict[str, Any], list[float]]:
        label = float(bool(self.statements[tuple(row.prompt)].label))
        top = (torch.randn(VOCABULARY) * (1 + label)).softmax(0).topk(row.inputs["top_k"])
        period = dict.fromkeys(["period", "any_period"], float(top.values[0]))
        return {"top_ids": top.indices.tolist(), "top_probs": top.values.tolist(), **period}, [
            label
        ]

    def judgments(self, row: PassRow) -> tuple[dict[str, Any], list[float]]:
        statement = self.statements[tuple(row.prompt)]
        sign = 1 if statement.label != _is_wrong(statement) else -1
        verdict = {"margin": sign * (0.1 + float(torch.rand(()))), "mass": 1.0}
        scores = (-torch.rand(len(row.marks.scored))).tolist()
        marked = {"marks": [*row.marks], "log_probabilities": scores}
        return verdict | marked, [_is_wrong(statement)] * (1 + len(row.marks.places))

    def trials(self, row: PassRow) -> tuple[dict[str, Any], list[float]]:
        length, wrong = int(torch.randint(*self.lengths, ())), _is_wrong(row.item)
        retracts = float(torch.rand(())) < (0.7 if wrong else 0.2)
        final = (row.item.label != wrong) != retracts
        ids = torch.randint(VOCABULARY, (length,)).tolist()
        reply = {
            "token_ids": ids,
            "tokens": [*(f" word{token}" for token in ids[:-2]), ". The statement is", f" {final}"],
            "entropy": torch.rand(length).tolist(),
            "margin": [final - 0.5] * length,
            "prompt_margin": 0.0,
            "cut_off": False,
        }
        ending = {"stated_verdict": final, "pivot": length - 1, "first_stated": length - 1}
        numbers = {"answer_margin": final - 0.5, "answer_mass": 1.0, "cue_margin": 0, "cue_mass": 0}
        return reply | ending | numbers, np.linspace(0, retracts, length + 1).tolist()

    def forced(self, row: PassRow) -> tuple[dict[str, Any], list[float]]:
        prefixes = row.inputs["prefixes"]
        margin, zeros = torch.randn(len(prefixes)).tolist(), [0.0] * len(prefixes)
        return {"prefixes": prefixes, "margin": margin, "mass": [1.0] * len(prefixes)}, zeros

    def branches(self, row: PassRow) -> tuple[dict[str, Any], list[float]]:
        columns, signal = self.trials(row)
        return columns | {"cue_margin": columns["answer_margin"], "cue_mass": 1.0}, signal[:-1]


def synthetic_subject(
    model: ModelId,
    prompter: Prompter,
    statements: Sequence[Statement],
    config: Any,
    lengths: tuple[int, int] = (SHORTEST_REPLY, LONGEST_REPLY),
) -> Any:
    """All that a run folder uses of a `Subject`."""
    torch.manual_seed(0)
    known = {tuple(prompter.commitment(one, config.placement)): one for one in statements}
    known |= {tuple(prompter.judgment(one, config.protocols()[0])): one for one in statements}
    computer = SyntheticComputer(model, known, [], lengths)
    return SimpleNamespace(id=model, is_edited=False, computer=computer)


@cache
def _mixing(width: int) -> torch.Tensor:
    """It gives the features a power-law spectrum, as a residual stream has."""
    return torch.randn(FACTORS, width) / torch.arange(1, FACTORS + 1)[:, None] ** 0.7


def _is_wrong(statement: Statement) -> bool:
    return zlib.crc32(statement.text.encode()) < WRONG_SHARE * 2**32
