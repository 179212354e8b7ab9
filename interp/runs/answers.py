"""First answers to questions as a pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import pyarrow as pa

from interp.config.protocol import ProbeAt, Protocol
from interp.data.question import Question
from interp.model.dialogue.prompter import Prompter
from interp.model.dialogue.questions import PROBE_PLACES, FirstReply
from interp.model.engine.decoding import Pace
from interp.model.subject import Subject
from interp.runs.passes import (
    Edits,
    Finished,
    Inputs,
    Layers,
    Pass,
    edit_key,
    edited,
    reading_inputs,
)
from interp.runs.store import Place
from interp.runs.stored import read_rows


@dataclass(frozen=True)
class AnswerPass(Pass):
    kind: ClassVar[str] = "answers"
    schema: ClassVar[pa.Schema] = pa.schema(
        {"text": pa.string(), "cut_off": pa.bool_(), "log_probability": pa.float64()}
    )
    generates: ClassVar[bool] = True

    questions: Sequence[Question]
    protocol: Protocol
    edits: Edits
    seeds: Sequence[int]
    temperature: float = 0.0

    @property
    def most_states(self) -> int:
        return len(PROBE_PLACES)

    @property
    def most_new_tokens(self) -> int:
        return self.protocol.max_new_tokens

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        decoding = {
            "stop_ids": sorted(prompter.stop_ids),
            "max_new_tokens": self.protocol.max_new_tokens,
            "temperature": self.temperature,
        }
        prompt = cache(lambda question: prompter.judgment(question, self.protocol))
        for question, edit, seed in zip(self.questions, self.edits, self.seeds, strict=True):
            own = {"edit": edit_key(edit), "seed": seed if self.temperature else None}
            yield prompt(question), decoding | own | reading_inputs(question)

    def select(self, rows: Sequence[int]) -> "AnswerPass":
        return replace(
            self,
            questions=[self.questions[row] for row in rows],
            edits=[self.edits[row] for row in rows],
            seeds=[self.seeds[row] for row in rows],
        )

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        with edited(subject, self.edits):
            replies = subject.each_answer(
                self.questions, layers, self.protocol, self.temperature, list(self.seeds), pace
            )
        return (Finished(row, reply._asdict(), [states]) for row, (reply, states) in replies)


def read_replies(places: Sequence[Place]) -> list[FirstReply]:
    return [FirstReply(*(row[name] for name in FirstReply._fields)) for row in read_rows(places)]


def state_of(place: Place, probe_at: ProbeAt) -> Place:
    """Where one of a stored answer's states is among its shard's."""
    return Place(place.shard, len(PROBE_PLACES) * place.row + PROBE_PLACES.index(probe_at))
