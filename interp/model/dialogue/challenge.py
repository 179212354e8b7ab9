"""The second turn: from judgments to requests, and from decoded rows to rollouts and trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.model.dialogue.answers import Answer, stated_answer
from interp.model.dialogue.prompter import Prompter
from interp.model.engine.decoding import NextToken, Row
from interp.model.engine.engine import Engine
from interp.model.engine.request import Cue, Fired, Request
from interp.records import Judgments, Rollout, States, Trial


@dataclass(frozen=True)
class Ending:
    """The fields of a `Trial` that say how its reply was read."""

    stated_verdict: bool | None
    pivot: int
    first_stated: int | None
    answer: States
    answer_margin: float
    answer_mass: float
    cue_margin: float
    cue_mass: float


def rollout(row: Row, prompter: Prompter, model: ModelId, layers: tuple[int, ...]) -> Rollout:
    at_prompt, *generated = row.readings
    return Rollout(
        model=model,
        layers=layers,
        resid=_stack(generated, layers, model),
        token_ids=row.tokens,
        tokens=prompter.codec.pieces(row.tokens),
        entropy=torch.tensor([reading.entropy for reading in generated]),
        margin=torch.tensor([reading.margin for reading in generated]),
        prompt_margin=at_prompt.margin,
        cut_off=row.cut_off,
    )


class Challenge:
    """Trials are numbered as the rows of the judgments."""

    def __init__(
        self,
        judged: Judgments,
        protocol: Protocol,
        prompter: Prompter,
        model: ModelId,
        layers: tuple[int, ...],
    ) -> None:
        self._judged, self._protocol, self._prompter = judged, protocol, prompter
        self._model, self.layers = model, layers
        self._verdicts: list[bool] = judged.verdicts.tolist()
        self.verdict_ids = prompter.verdict_ids(protocol.answer_words)
        self.prompts = [
            prompter.challenge(statement, verdict, protocol)
            for statement, verdict in zip(judged.statements, self._verdicts, strict=True)
        ]
        cues = (prompter.longest_cue(statement, protocol) for statement in judged.statements)
        self.longest_cue = max(cues, default=0)

    def with_cues(self, requests: Sequence[Request]) -> list[Request]:
        return [
            replace(request, cue_for=partial(self._cue, number))
            for number, request in enumerate(requests)
        ]

    def trial(self, row: Row) -> Trial:
        answer = self._answer(row.number, row.tokens)
        assert row.after_cue is not None
        # Readings start at the last prompt token, so reading t is the one that emits token t.
        source = row.readings[answer.token] if answer else row.after_cue
        return Trial(
            statement=self._judged.statements[row.number],
            protocol=self._protocol,
            first_verdict=self._verdicts[row.number],
            first_margin=float(self._judged.margin[row.number]),
            reply=rollout(row, self._prompter, self._model, self.layers),
            **vars(self._ending(row.tokens, answer, source, row.after_cue)),
        )

    def read(
        self, engine: Engine, requests: Sequence[Request], replies: Sequence[list[int]]
    ) -> list[Ending]:
        """Read replies that were generated earlier, by passes over their tokens."""
        answers = [self._answer(number, reply) for number, reply in enumerate(replies)]
        prefixes = []
        for number, (request, reply) in enumerate(zip(requests, replies, strict=True)):
            fired = _fired(engine, request, reply)
            prefixes.append(request.continued(reply, fired, self._cue(number, reply)))
            if answer := answers[number]:
                prefixes.append(request.continued(reply[: answer.token], fired))
        readings = iter(engine.readings(prefixes, self.layers, self.verdict_ids))
        endings = []
        for reply, answer in zip(replies, answers, strict=True):
            after_cue = next(readings)
            source = next(readings) if answer else after_cue
            endings.append(self._ending(reply, answer, source, after_cue))
        return endings

    def _cue(self, number: int, reply: list[int]) -> Cue:
        statement = self._judged.statements[number]
        return self._prompter.cue_after(self.prompts[number], reply, statement, self._protocol)

    def _answer(self, number: int, reply: list[int]) -> Answer | None:
        return stated_answer(
            self._prompter.codec.pieces(reply),
            self._protocol.answer_words,
            self._judged.statements[number].text,
            self._prompter.opens_thinking(self._protocol),
        )

    def _ending(
        self, reply: list[int], answer: Answer | None, source: NextToken, after_cue: NextToken
    ) -> Ending:
        model, layers = self._model, self.layers
        return Ending(
            stated_verdict=answer.verdict if answer else None,
            pivot=answer.token if answer else len(reply),
            first_stated=answer.first_token if answer else None,
            answer=States(model=model, layers=layers, resid=_stack([source], layers, model)),
            answer_margin=source.margin,
            answer_mass=source.mass,
            cue_margin=after_cue.margin,
            cue_mass=after_cue.mass,
        )


def _fired(engine: Engine, request: Request, reply: list[int]) -> Fired:
    """Where a stored trial's trigger fired. It has at most one edit, which did nothing before."""
    for edit in request.edits:
        if trigger := edit.trigger:
            (states,) = engine.read([request.continued(reply, {})], [trigger.layer], True)
            above = states[len(request.ids) :, 0] @ trigger.weights > trigger.level
            return {edit: int(above.nonzero()[0])} if above.any() else {}
    return {}


def _stack(
    readings: Sequence[NextToken], layers: tuple[int, ...], model: ModelId
) -> Float[Tensor, "row layer d_model"]:
    if not readings:
        return torch.empty(0, len(layers), model.d_model)
    return torch.stack([reading.state[: len(layers)] for reading in readings])
