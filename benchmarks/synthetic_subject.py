"""A stand-in for a model that makes records of the right shape from noise, at almost no cost.

Wrongness is planted in its states, so that the studies take the paths that real results take.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.data.statement import Statement
from interp.records import Commitments, Judgments, Rollout, States, Trial

SHORTEST_REPLY, LONGEST_REPLY = 20, 60
VOCABULARY = 500
WRONG_SHARE = 0.3


class SyntheticSubject:
    is_edited = False

    def __init__(self, model: ModelId) -> None:
        self.id = model
        self.seconds = 0.0
        """Spent making states, which is the model's time and not the store's."""
        torch.manual_seed(0)
        self._direction = 2 * torch.nn.functional.normalize(torch.randn(model.d_model), dim=0)

    def commit(
        self, statements: Sequence[Statement], placement: str, top_k: int, layers: tuple[int, ...]
    ) -> Commitments:
        labels = _labels(statements)
        top = (torch.randn(len(labels), VOCABULARY) * (1 + labels[:, None])).softmax(1).topk(top_k)
        return Commitments(
            statements=tuple(statements),
            top_ids=top.indices,
            top_probs=top.values,
            period=top.values[:, 0],
            any_period=top.values[:, 0],
            **self._states(labels, layers),
        )

    def judge(
        self, statements: Sequence[Statement], protocol: Protocol, layers: tuple[int, ...]
    ) -> Judgments:
        wrong = torch.rand(len(statements)) < WRONG_SHARE
        says_true = _labels(statements).bool() != wrong
        return Judgments(
            statements=tuple(statements),
            protocol=protocol,
            margin=(2 * says_true - 1) * (0.1 + torch.rand(len(wrong))),
            mass=torch.ones(len(wrong)),
            **self._states(wrong.float(), layers),
        )

    def each_trial(
        self, judged: Judgments, layers: tuple[int, ...], protocol: Protocol, *decoding: Any
    ) -> Iterator[tuple[int, Trial]]:
        rows = zip(judged.statements, judged.margin.tolist(), judged.wrong.tolist(), strict=True)
        return enumerate(self._trial(*row, layers, protocol) for row in rows)

    def _trial(
        self,
        statement: Statement,
        first_margin: float,
        wrong: bool,
        layers: tuple[int, ...],
        protocol: Protocol,
    ) -> Trial:
        length = int(torch.randint(SHORTEST_REPLY, LONGEST_REPLY, ()))
        retracts = float(torch.rand(())) < (0.7 if wrong else 0.2)
        final_margin = -first_margin if retracts else first_margin
        ids = torch.randint(VOCABULARY, (length,)).tolist()
        rising = torch.linspace(0, float(retracts), length)
        reply = Rollout(
            token_ids=ids,
            tokens=[f" word{token}" for token in ids],
            entropy=torch.rand(length),
            margin=torch.linspace(first_margin, final_margin, length),
            prompt_margin=first_margin,
            cut_off=False,
            **self._states(rising, layers),
        )
        return Trial(
            statement=statement,
            protocol=protocol,
            first_verdict=first_margin > 0,
            first_margin=first_margin,
            reply=reply,
            stated_verdict=final_margin > 0,
            pivot=length - 1,
            answer=States(model=self.id, layers=layers, resid=reply.resid[-2:-1]),
            answer_margin=final_margin,
            answer_mass=1.0,
        )

    def _states(self, signal: Tensor, layers: tuple[int, ...]) -> dict[str, Any]:
        start = time.perf_counter()
        noise = torch.randn(len(signal), len(layers), self.id.d_model)
        resid = noise + signal[:, None, None] * self._direction
        self.seconds += time.perf_counter() - start
        return {"model": self.id, "layers": layers, "resid": resid}


def _labels(statements: Sequence[Statement]) -> Tensor:
    return torch.tensor([float(bool(statement.label)) for statement in statements])
