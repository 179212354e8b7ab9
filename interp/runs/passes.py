"""The kinds of model pass: what determines each prompt's result, and how it is computed."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from torch import Tensor

from interp.config.model import ModelId
from interp.config.protocol import Placement, Protocol
from interp.data.statement import Statement
from interp.edits import Edit
from interp.model.dialogue.answers import RULES
from interp.model.dialogue.challenge import Ending
from interp.model.dialogue.prompter import Prompter
from interp.model.subject import Subject
from interp.records import Commitments, Judgments, Trial
from interp.runs.store import Packed, pack

BYTES_A_TOKEN = 4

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
TRIALS = pa.schema(
    {
        "first_state": pa.int64(),  # then come a state for each token, and one for the answer
        "token_ids": pa.list_(pa.int32()),
        "tokens": pa.list_(pa.string()),
        "entropy": pa.list_(pa.float32()),
        "margin": pa.list_(pa.float32()),
        "prompt_margin": pa.float64(),
        "cut_off": pa.bool_(),
        "stated_verdict": pa.bool_(),
        "pivot": pa.int32(),
        "answer_margin": pa.float64(),
        "answer_mass": pa.float64(),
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
"""How a reply was read. A trial has these too; `TRIALS` is what every trial ever stored has."""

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


class Pass(ABC):
    kind: ClassVar[str]
    """The folder under `passes/`."""
    version: ClassVar[int] = 1
    """Part of every key. Raise it when the same inputs come to give another record, so that
    older shards are not reused."""

    @abstractmethod
    def inputs(self, prompter: Prompter) -> Iterator[Inputs]: ...

    @abstractmethod
    def select(self, rows: Sequence[int]) -> "Pass": ...

    @abstractmethod
    def compute(self, subject: Subject, layers: Layers) -> tuple[pa.Table, list[Tensor]]: ...

    @property
    def max_new_tokens(self) -> int:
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
class Job:
    """One shard's work. It holds no model and no path, so any machine can do it."""

    part: Pass
    keys: list[str]
    layers: Layers

    def __call__(self, subject: Subject) -> Packed:
        table, resid = self.part.compute(subject, self.layers)
        keyed = table.add_column(0, "key", pa.array(self.keys))
        return pack(keyed, resid, self.layers, subject.id)


@dataclass(frozen=True)
class CommitmentPass(Pass):
    kind: ClassVar[str] = "commitments"

    statements: Sequence[Statement]
    placement: Placement
    top_k: int

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        for statement in self.statements:
            yield prompter.commitment(statement, self.placement), {"top_k": self.top_k}

    def select(self, rows: Sequence[int]) -> "CommitmentPass":
        return replace(self, statements=[self.statements[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers) -> tuple[pa.Table, list[Tensor]]:
        record = subject.commit(
            self.statements, placement=self.placement, top_k=self.top_k, layers=layers
        )
        return statement_table(record, COMMITMENTS), [record.resid]


@dataclass(frozen=True)
class JudgmentPass(Pass):
    kind: ClassVar[str] = "judgments"

    statements: Sequence[Statement]
    protocol: Protocol
    edits: Edits

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        verdict_ids = _verdict_ids(prompter, self.protocol)
        prompt = cache(lambda statement: prompter.judgment(statement, self.protocol))
        for statement, edit in zip(self.statements, self.edits, strict=True):
            yield prompt(statement), {"verdict_ids": verdict_ids, "edit": _edit_key(edit)}

    def select(self, rows: Sequence[int]) -> "JudgmentPass":
        statements = [self.statements[row] for row in rows]
        return replace(self, statements=statements, edits=[self.edits[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers) -> tuple[pa.Table, list[Tensor]]:
        with _edited(subject, self.edits):
            record = subject.judge(self.statements, protocol=self.protocol, layers=layers)
        return statement_table(record, JUDGMENTS), [record.resid]


@dataclass(frozen=True)
class TrialPass(Pass):
    kind: ClassVar[str] = "trials"

    judged: Judgments
    protocol: Protocol
    edits: Edits
    temperature: float
    seeds: Sequence[int]

    @property
    def max_new_tokens(self) -> int:
        return self.protocol.max_new_tokens

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        protocol = self.protocol
        decoding = {
            "verdict_ids": _verdict_ids(prompter, protocol),
            "answer_words": protocol.answer_words,
            "stop_ids": sorted(prompter.stop_ids),
            "max_new_tokens": protocol.max_new_tokens,
            "temperature": self.temperature,
        }
        # Steering sends each prompt many times.
        prompt = cache(lambda statement, verdict: prompter.challenge(statement, verdict, protocol))
        cue = cache(lambda one: prompter.codec.encode(prompter.cue_text(one, protocol)))
        for statement, verdict, edit, seed in zip(
            self.judged.statements,
            self.judged.verdicts.tolist(),
            self.edits,
            self.seeds,
            strict=True,
        ):
            own = {
                "cue": cue(statement),
                "edit": _edit_key(edit),
                "seed": seed if self.temperature else None,
            }
            yield prompt(statement, verdict), decoding | own

    def select(self, rows: Sequence[int]) -> "TrialPass":
        return replace(
            self,
            judged=self.judged.select(rows),
            edits=[self.edits[row] for row in rows],
            seeds=[self.seeds[row] for row in rows],
        )

    def compute(self, subject: Subject, layers: Layers) -> tuple[pa.Table, list[Tensor]]:
        with _edited(subject, self.edits):
            trials = subject.challenge(
                self.judged,
                layers=layers,
                protocol=self.protocol,
                temperature=self.temperature,
                seed=list(self.seeds),
            )
        resid = [states.resid for trial in trials for states in (trial.reply, trial.answer)]
        return trial_table(trials), resid


@dataclass(frozen=True)
class EndingPass(Pass):
    """Stored replies that older rules read, read again from their tokens."""

    kind: ClassVar[str] = "endings"
    version: ClassVar[int] = RULES

    trials: TrialPass
    replies: Sequence[list[int]]

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        for (prompt, rest), reply in zip(self.trials.inputs(prompter), self.replies, strict=True):
            yield prompt + reply, rest | {"reply_length": len(reply)}

    def select(self, rows: Sequence[int]) -> "EndingPass":
        return EndingPass(self.trials.select(rows), [self.replies[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers) -> tuple[pa.Table, list[Tensor]]:
        trials = self.trials
        with _edited(subject, trials.edits):
            endings = subject.read_replies(trials.judged, self.replies, trials.protocol, layers)
        table = pa.Table.from_pylist([_ending(ending) for ending in endings], schema=ENDINGS)
        return table, [ending.answer.resid for ending in endings]


def _verdict_ids(prompter: Prompter, protocol: Protocol) -> list[list[int]]:
    return [sorted(map(int, ids)) for ids in prompter.verdict_ids(protocol.answer_words)]


def _edit_key(edit: Edit | None) -> str | None:
    return None if edit is None else edit.key


def _edited(subject: Subject, edits: Edits) -> AbstractContextManager[Any]:
    return subject.edit(list(edits)) if any(edits) else nullcontext()


def statement_table(record: Commitments | Judgments, schema: pa.Schema) -> pa.Table:
    return pa.table({name: getattr(record, name).tolist() for name in schema.names}, schema=schema)


def trial_table(trials: Sequence[Trial]) -> pa.Table:
    rows: list[dict[str, Any]] = []
    first_state = 0
    for trial in trials:
        reply = trial.reply
        rows.append(
            {
                "first_state": first_state,
                "token_ids": reply.token_ids,
                "tokens": reply.tokens,
                "entropy": reply.entropy.tolist(),
                "margin": reply.margin.tolist(),
                "prompt_margin": reply.prompt_margin,
                "cut_off": reply.cut_off,
                **_ending(trial),
            }
        )
        first_state += len(reply) + 1
    return pa.Table.from_pylist(rows, schema=pa.unify_schemas([TRIALS, ENDINGS]))


def _ending(read: Trial | Ending) -> dict[str, Any]:
    return {name: getattr(read, name) for name in ENDINGS.names}
