"""The second turn: from judgments to requests, and from decoded rows to rollouts and trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.edits import Edit
from interp.model.dialogue.prompter import Prompter
from interp.model.engine.decoding import Row
from interp.model.engine.engine import Engine
from interp.model.engine.next_token import NextToken
from interp.model.engine.request import Cue, Fired, Request
from interp.records import Judgments, Rollout, States, Trial
from interp.tasks.verdict import Answer, answer_in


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


def rollout(
    row: Row,
    states: Float[Tensor, "reading layer d_model"],
    prompter: Prompter,
    model: ModelId,
    layers: tuple[int, ...],
) -> Rollout:
    at_prompt, *generated = row.readings[: len(row.tokens) + 1]
    return Rollout(
        model=model,
        layers=layers,
        resid=states[1 : len(row.tokens) + 1],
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
        self._earlier = judged.rounds
        self.prompts = list(prompter.challenges(judged, protocol))
        cues = (prompter.longest_cue(statement, protocol) for statement in judged.statements)
        self.longest_cue = max(cues, default=0)

    def with_cues(self, requests: Sequence[Request]) -> list[Request]:
        return [
            replace(request, cue_for=partial(self._cue, number))
            for number, request in enumerate(requests)
        ]

    def trial(self, row: Row, states: Float[Tensor, "reading layer d_model"]) -> Trial:
        answer = self._answer(row.number, row.tokens)
        # Readings start at the last prompt token, so reading t is the one that emits token t.
        at = answer.token if answer else -1
        ending = self._ending(row.tokens, answer, states[at], row.readings[at], row.readings[-1])
        return Trial(
            statement=self._judged.statements[row.number],
            protocol=self._protocol,
            first_verdict=self._verdicts[row.number],
            first_margin=float(self._judged.margin[row.number]),
            reply=rollout(row, states, self._prompter, self._model, self.layers),
            earlier=self._earlier[row.number],
            **vars(ending),
        )

    def read(
        self, engine: Engine, requests: Sequence[Request], replies: Sequence[list[int]]
    ) -> list[Ending]:
        """Read replies that were generated earlier, by passes over their tokens."""
        answers = [self._answer(number, reply) for number, reply in enumerate(replies)]
        prefixes = []
        for number, (request, reply) in enumerate(zip(requests, replies, strict=True)):
            fired = fired_in(engine, request, reply)
            prefixes.append(request.continued(reply, fired, self._cue(number, reply)))
            if answer := answers[number]:
                prefixes.append(request.continued(reply[: answer.token], fired))
        readings = zip(*engine.readings(prefixes, self.layers, self.verdict_ids), strict=True)
        endings = []
        for reply, answer in zip(replies, answers, strict=True):
            cued = next(readings)
            state, source = next(readings) if answer else cued
            endings.append(self._ending(reply, answer, state, source, cued[1]))
        return endings

    def _cue(self, number: int, reply: list[int]) -> Cue:
        statement = self._judged.statements[number]
        return self._prompter.cue_after(self.prompts[number], reply, statement, self._protocol)

    def _answer(self, number: int, reply: list[int]) -> Answer | None:
        return answer_in(
            self._prompter.codec.pieces(reply),
            self._judged.statements[number],
            self._protocol.answer_words,
            self._prompter.opens_thinking(self._protocol),
        )

    def _ending(
        self,
        reply: list[int],
        answer: Answer | None,
        state: Float[Tensor, "layer d_model"],
        source: NextToken,
        after_cue: NextToken,
    ) -> Ending:
        return Ending(
            stated_verdict=answer.verdict if answer else None,
            pivot=answer.token if answer else len(reply),
            first_stated=answer.first_token if answer else None,
            answer=States(model=self._model, layers=self.layers, resid=state[None].clone()),
            answer_margin=source.margin,
            answer_mass=source.mass,
            cue_margin=after_cue.margin,
            cue_mass=after_cue.mass,
        )


def fired_in(engine: Engine, request: Request, reply: list[int]) -> Fired:
    """Where the triggers fire in a given reply. The first to fire changes what the others see."""
    fired: dict[Edit, int] = {}
    while waiting := {e: e.trigger for e in request.edits if e.trigger and e not in fired}:
        layers = list({trigger.layer for trigger in waiting.values()})
        (states,) = engine.read([request.continued(reply, fired)], layers, every_position=True)
        firsts = {}
        for edit, trigger in waiting.items():
            scores = states[len(request.ids) :, layers.index(trigger.layer)] @ trigger.weights
            if (above := scores > trigger.level).any():
                firsts[edit] = int(above.nonzero()[0])
        if not firsts:
            break
        fired |= {edit: at for edit, at in firsts.items() if at == min(firsts.values())}
    return fired
