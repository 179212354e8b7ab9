"""The kinds of model pass: what determines each prompt's result, and how it is computed."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from itertools import starmap
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float
from torch import Tensor

from interp.arguments import plain
from interp.config.model import ModelId
from interp.config.protocol import Placement, Protocol
from interp.data.question import Question
from interp.data.statement import Statement
from interp.edits import Edit
from interp.model.dialogue.challenge import Ending
from interp.model.dialogue.prompter import Prompter
from interp.model.engine.decoding import Pace
from interp.model.subject import Subject
from interp.records import Commitments, Judgments, Rollout, Trial
from interp.tasks.verdict import RULES

BYTES_A_TOKEN = 4
USUAL_CUE = 16
"""Tokens, for estimates."""

# A shard's columns hold no statement, label or protocol, so that any study that sends the same
# tokens can use them.
COMMITMENTS = pa.schema(
    {
        "top_ids": pa.list_(pa.int64()),
        "top_probs": pa.list_(pa.float32()),
        "period": pa.float32(),
        "any_period": pa.float32(),
    }
)
JUDGMENTS = pa.schema({"margin": pa.float32(), "mass": pa.float32()})
REPLY = pa.schema(
    {
        "first_state": pa.int64(),  # then come a state for each token
        "token_ids": pa.list_(pa.int32()),
        "tokens": pa.list_(pa.string()),
        "entropy": pa.list_(pa.float32()),
        "margin": pa.list_(pa.float32()),
        "prompt_margin": pa.float64(),
        "cut_off": pa.bool_(),
    }
)
ENDINGS = pa.schema(
    {
        "stated_verdict": pa.bool_(),
        "pivot": pa.int32(),
        "first_stated": pa.int32(),
        "answer_margin": pa.float64(),
        "answer_mass": pa.float64(),
        "cue_margin": pa.float64(),
        "cue_mass": pa.float64(),
    }
)
"""How a reply was read. A trial has all of these, or if it is old only those in `TRIALS`."""
TRIALS = pa.schema(
    [*REPLY, *map(ENDINGS.field, ("stated_verdict", "pivot", "answer_margin", "answer_mass"))]
)

Layers = tuple[int, ...]
Edits = Sequence[Edit | None]
Inputs = tuple[list[int], dict[str, Any]]
"""A prompt's token ids, and whatever else determines its result."""


class Item(NamedTuple):
    """One row of a pass. Items sort so that prompts with a common start are neighbours."""

    prompt: bytes
    key: str
    n_tokens: int
    row: int


class Finished(NamedTuple):
    """What is stored for one row of a pass."""

    row: int
    columns: dict[str, Any]
    states: list[Float[Tensor, "_state layer d_model"]]

    @property
    def n_states(self) -> int:
        return sum(map(len, self.states))

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.states)


class Pass(ABC):
    kind: ClassVar[str]
    """The folder under `passes/`."""
    schema: ClassVar[pa.Schema]
    generates: ClassVar[bool] = False
    version: ClassVar[int] = 1
    """Part of every key. Raise it when the same inputs come to give another record, so that
    older shards are not reused."""

    @abstractmethod
    def inputs(self, prompter: Prompter) -> Iterator[Inputs]: ...

    @abstractmethod
    def select(self, rows: Sequence[int]) -> "Pass": ...

    @abstractmethod
    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        """Each row as soon as it is done, in any order."""

    @property
    def most_states(self) -> int:
        """Stored for a row."""
        return 1

    @property
    def most_new_tokens(self) -> int:
        """Computed for a row after its prompt."""
        return 0

    def items(self, prompter: Prompter, model: ModelId) -> list[Item]:
        common = [self.kind, self.version, model.revision, model.dtype, model.compute_dtype]
        items = []
        for row, (ids, rest) in enumerate(self.inputs(prompter)):
            described = json.dumps([common, ids, rest], sort_keys=True).encode()
            key = hashlib.sha256(described).hexdigest()[:32]
            items.append(
                Item(np.array(ids, dtype=f">u{BYTES_A_TOKEN}").tobytes(), key, len(ids), row)
            )
        return items


@dataclass(frozen=True)
class CommitmentPass(Pass):
    kind: ClassVar[str] = "commitments"
    schema: ClassVar[pa.Schema] = COMMITMENTS

    statements: Sequence[Statement]
    placement: Placement
    top_k: int

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        for statement in self.statements:
            yield prompter.commitment(statement, self.placement), {"top_k": self.top_k}

    def select(self, rows: Sequence[int]) -> "CommitmentPass":
        return replace(self, statements=[self.statements[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        record = subject.commit(
            self.statements, placement=self.placement, top_k=self.top_k, layers=layers
        )
        return _statement_rows(record, COMMITMENTS)


@dataclass(frozen=True)
class JudgmentPass(Pass):
    kind: ClassVar[str] = "judgments"
    schema: ClassVar[pa.Schema] = JUDGMENTS

    statements: Sequence[Statement]
    protocol: Protocol
    edits: Edits

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        verdict_ids = _verdict_ids(prompter, self.protocol)
        prompt = cache(lambda statement: prompter.judgment(statement, self.protocol))
        for statement, edit in zip(self.statements, self.edits, strict=True):
            yield prompt(statement), {"verdict_ids": verdict_ids, "edit": edit_key(edit)}

    def select(self, rows: Sequence[int]) -> "JudgmentPass":
        statements = [self.statements[row] for row in rows]
        return replace(self, statements=statements, edits=[self.edits[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        with edited(subject, self.edits):
            record = subject.judge(self.statements, protocol=self.protocol, layers=layers)
        return _statement_rows(record, JUDGMENTS)


@dataclass(frozen=True)
class TrialPass(Pass):
    kind: ClassVar[str] = "trials"
    schema: ClassVar[pa.Schema] = pa.unify_schemas([TRIALS, ENDINGS])
    generates: ClassVar[bool] = True

    judged: Judgments
    protocol: Protocol
    edits: Edits
    temperature: float
    seeds: Sequence[int]

    @property
    def most_states(self) -> int:
        return self.protocol.max_new_tokens + 1  # the last is the answer's

    @property
    def most_new_tokens(self) -> int:
        return self.protocol.max_new_tokens + USUAL_CUE

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        protocol = self.protocol
        decoding = {
            "answer_words": protocol.answer_words,
            "stop_ids": sorted(prompter.stop_ids),
            "max_new_tokens": protocol.max_new_tokens,
            "temperature": self.temperature,
        }
        cue = cache(lambda one: cue_inputs(prompter, one, protocol) | reading_inputs(one))
        for statement, prompt, edit, seed in zip(
            self.judged.statements,
            prompter.challenges(self.judged, protocol),
            self.edits,
            self.seeds,
            strict=True,
        ):
            own = {
                **cue(statement),
                "edit": edit_key(edit),
                "seed": seed if self.temperature else None,
            }
            yield prompt, decoding | own

    def select(self, rows: Sequence[int]) -> "TrialPass":
        return replace(
            self,
            judged=self.judged.select(rows),
            edits=[self.edits[row] for row in rows],
            seeds=[self.seeds[row] for row in rows],
        )

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        def finished(row: int, trial: Trial) -> Finished:
            columns = reply_columns(trial.reply) | _ending(trial)
            return Finished(row, columns, [trial.reply.resid, trial.answer.resid])

        with edited(subject, self.edits):
            trials = subject.each_trial(
                self.judged, layers, self.protocol, self.temperature, list(self.seeds), pace
            )
        return starmap(finished, trials)


@dataclass(frozen=True)
class EndingPass(Pass):
    """Stored replies that older rules read, read again from their tokens."""

    kind: ClassVar[str] = "endings"
    schema: ClassVar[pa.Schema] = ENDINGS
    version: ClassVar[int] = RULES

    trials: TrialPass
    replies: Sequence[list[int]]
    pivots: Sequence[int | None]
    """For questions, where today's rules find the answer. `RULES` covers statements."""

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        rows = zip(self.trials.inputs(prompter), self.replies, self.pivots, strict=True)
        for (prompt, rest), reply, pivot in rows:
            found = {} if pivot is None else {"pivot": pivot}
            yield prompt + reply, rest | found | {"reply_length": len(reply)}

    def select(self, rows: Sequence[int]) -> "EndingPass":
        replies, pivots = [self.replies[row] for row in rows], [self.pivots[row] for row in rows]
        return EndingPass(self.trials.select(rows), replies, pivots)

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        trials = self.trials
        with edited(subject, trials.edits):
            endings = subject.read_replies(trials.judged, self.replies, trials.protocol, layers)
        return (Finished(row, _ending(one), [one.answer.resid]) for row, one in enumerate(endings))


def cue_inputs(prompter: Prompter, statement: Statement, protocol: Protocol) -> dict[str, Any]:
    cue = prompter.codec.encode(prompter.cue_text(statement, protocol))
    return {"cue": cue, "verdict_ids": _verdict_ids(prompter, protocol)}


def reading_inputs(statement: Statement) -> dict[str, Any]:
    """Part of the key of a reply to a question. It stays as it is when the rules for reading
    change, since a stored reply is then read again."""
    return {"reading": [1, statement.kind]} if isinstance(statement, Question) else {}


def _verdict_ids(prompter: Prompter, protocol: Protocol) -> list[list[int]]:
    return [sorted(map(int, ids)) for ids in prompter.verdict_ids(protocol.answer_words)]


def edit_key(edit: Edit | None) -> str | None:
    return None if edit is None else edit.key


def edited(subject: Subject, edits: Edits) -> AbstractContextManager[Any]:
    return subject.edit(list(edits)) if any(edits) else nullcontext()


def _statement_rows(record: Commitments | Judgments, schema: pa.Schema) -> Iterator[Finished]:
    columns = {name: getattr(record, name).tolist() for name in schema.names}
    for row, state in enumerate(record.resid.split(1)):
        yield Finished(row, {name: values[row] for name, values in columns.items()}, [state])


def reply_columns(reply: Rollout) -> dict[str, Any]:
    return {name: plain(getattr(reply, name)) for name in REPLY.names if name != "first_state"}


def _ending(read: Trial | Ending) -> dict[str, Any]:
    return {name: getattr(read, name) for name in ENDINGS.names}
