"""The passes that questions need: first answers, and what it takes to read a reply."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import pyarrow as pa

from interp.config.protocol import ProbeAt, Protocol
from interp.data.question import Question
from interp.model.dialogue.final_answers import LONGEST_ANSWER, Cued, FinalAnswers, Said
from interp.model.dialogue.prompter import Prompter
from interp.model.dialogue.questions import PROBE_PLACES, FirstReply, OwnTokens, question_rows
from interp.model.engine.decoding import Pace
from interp.model.subject import Subject
from interp.runs.cache import PassCache
from interp.runs.passes import (
    Edits,
    EndingPass,
    Finished,
    Inputs,
    Layers,
    Pass,
    TrialPass,
    edit_key,
    edited,
    reading_inputs,
)
from interp.runs.store import Place
from interp.runs.stored import read_column, read_rows
from interp.tasks.verdict import RULES, answer_in


@dataclass(frozen=True)
class AnswerPass(Pass):
    kind: ClassVar[str] = "answers"
    schema: ClassVar[pa.Schema] = pa.schema(
        {
            "text": pa.string(),
            "token_ids": pa.list_(pa.int32()),
            "cut_off": pa.bool_(),
            "own": pa.list_(pa.int32()),
            "log_probability": pa.float64(),
        }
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


@dataclass(frozen=True)
class OwnTokensPass(Pass):
    """Stored first answers, read again at the tokens that turned out to spell them."""

    kind: ClassVar[str] = "own_tokens"
    schema: ClassVar[pa.Schema] = pa.schema({"log_probability": pa.float64()})

    prompts: list[list[int]]
    replies: Sequence[OwnTokens]
    edits: Edits

    @property
    def most_new_tokens(self) -> int:
        return max(len(own) for _, own in self.replies)

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        for prompt, (ids, own), edit in zip(self.prompts, self.replies, self.edits, strict=True):
            rest = {"prompt_length": len(prompt), "own": own, "edit": edit_key(edit)}
            yield prompt + ids[: own[-1] + 1], rest

    def select(self, rows: Sequence[int]) -> "OwnTokensPass":
        return OwnTokensPass(*([column[row] for row in rows] for column in vars(self).values()))

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        with edited(subject, self.edits):
            each = subject.read_answers(self.prompts, self.replies, layers)
        for row, (mean, log_probability) in enumerate(each):
            yield Finished(row, {"log_probability": log_probability}, [mean[None]])


@dataclass(frozen=True)
class FinalAnswerPass(Pass):
    """What the model writes when it is asked for its final answer."""

    kind: ClassVar[str] = "final_answers"
    schema: ClassVar[pa.Schema] = pa.schema({"text": pa.string()})
    generates: ClassVar[bool] = True

    cued: Sequence[Cued]
    edits: Edits

    @property
    def most_new_tokens(self) -> int:
        return LONGEST_ANSWER

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        decoding = {"stop_ids": sorted(prompter.stop_ids), "max_new_tokens": LONGEST_ANSWER}
        for (prompt, reply, cue), edit in zip(self.cued, self.edits, strict=True):
            rest = {"prompt_length": len(prompt), "cue": cue, "edit": edit_key(edit)}
            yield prompt + reply, decoding | rest

    def select(self, rows: Sequence[int]) -> "FinalAnswerPass":
        return FinalAnswerPass([self.cued[row] for row in rows], [self.edits[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        with edited(subject, self.edits):
            texts = subject.each_final_answer(self.cued, pace)
        return (Finished(row, {"text": text}, []) for row, text in texts)


def stored_final_answers(
    passes: PassCache, edits: Edits, before_work: Callable[[], None]
) -> FinalAnswers:
    """`edits` has one for each row."""

    def ask(cued: dict[int, Cued]) -> list[str | None]:
        work = FinalAnswerPass([*cued.values()], [edits[row] for row in cued])
        return read_column(passes.readings(work, (), before_work), "text", None)

    return FinalAnswers(passes.prompter, ask)


def read_replies(places: Sequence[Place], prompter: Prompter) -> list[FirstReply]:
    """The first format kept only a reply's text, and not which tokens were taken as its own."""
    rows = read_rows(places)
    for row in rows:
        if "token_ids" not in row:
            row |= {"token_ids": prompter.codec.continuation(row["text"]), "own": []}
    return [FirstReply(*(row[name] for name in FirstReply._fields)) for row in rows]


def said_to_challenge(work: TrialPass, places: Sequence[Place]) -> dict[int, Said]:
    """By row, the stored replies that are about questions."""
    asked, earlier, said = question_rows(work.judged.statements), work.judged.rounds, {}
    replies = read_rows([places[row] for row in asked], ["token_ids", "tokens", "cut_off"])
    for (row, question), one in zip(asked.items(), replies, strict=True):
        reply = one["token_ids"], "".join(one["tokens"]), one["cut_off"]
        said[row] = Said(question, work.protocol, *reply, earlier[row])
    return said


def read_by_older_rules(
    work: TrialPass, places: Sequence[Place], prompter: Prompter
) -> tuple[list[int], EndingPass]:
    """The rows whose answer today's rules may place elsewhere, and the pass that reads them."""
    rows, replies, pivots = [], [], []
    words, thinking = work.protocol.answer_words, prompter.opens_thinking(work.protocol)
    for row, then in enumerate(read_rows(places, ["token_ids", "tokens", "pivot"])):
        pivot, statement = None, work.judged.statements[row]
        if isinstance(statement, Question):
            answer = answer_in(then["tokens"], statement, words, thinking)
            pivot = answer.token if answer else len(then["tokens"])
        if places[row].shard.header.answer_rules != RULES or pivot not in (None, then["pivot"]):
            rows.append(row)
            replies.append(then["token_ids"])
            pivots.append(pivot)
    return rows, EndingPass(work.select(rows), replies, pivots)


def state_of(place: Place, probe_at: ProbeAt) -> Place:
    """Where one of a stored answer's states is among its shard's."""
    return Place(place.shard, len(PROBE_PLACES) * place.row + PROBE_PLACES.index(probe_at))
