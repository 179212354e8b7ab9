"""Asking a model for its final answer to a question, after a reply whose words are not plain."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from interp.config.protocol import Protocol
from interp.data.question import Answered, Question
from interp.model.dialogue.challenge import fired_in
from interp.model.dialogue.prompter import Prompter
from interp.model.engine.decoding import Decoding, Pace
from interp.model.engine.engine import Engine
from interp.model.engine.request import Cue, Edits, Request
from interp.records import Rounds
from interp.tasks.final import Final, Reading
from interp.tasks.reasoning import without_reasoning

LONGEST_ANSWER = 24
"""In tokens."""


class Said(NamedTuple):
    """A model's reply to a question, or to a challenge if the question is `Answered`."""

    question: Question
    protocol: Protocol
    token_ids: list[int]
    text: str
    cut_off: bool = False
    earlier: Rounds = ()

    @classmethod
    def of(cls, question: Question, text: str, prompter: Prompter) -> "Said":
        """For a reply that was written elsewhere."""
        ids = prompter.codec.encode(prompter.codec.as_plain(text))
        return cls(question, Protocol(max_new_tokens=1), ids, text)


class Cued(NamedTuple):
    prompt: list[int]
    reply: list[int]
    cue: Cue


@dataclass(frozen=True)
class FinalAnswers:
    """Reads replies. Given cued replies by their rows, `ask` returns what the model writes next."""

    prompter: Prompter
    ask: Callable[[dict[int, Cued]], Sequence[str | None]]

    def of(self, replies: Mapping[int, Said]) -> dict[int, Final]:
        readings = {row: self._reading(said) for row, said in replies.items()}
        each = ((row, self._cued(replies[row], one)) for row, one in readings.items())
        asked = {row: cued for row, cued in each if cued}
        written = dict(zip(asked, self.ask(asked) if asked else (), strict=True))
        return {row: reading.final(written.get(row)) for row, reading in readings.items()}

    def _reading(self, said: Said) -> Reading:
        cut_off = said.protocol.leaves_unfinished(said.cut_off)
        if not isinstance(said.question, Answered):
            return Reading(said.question, without_reasoning(said.text), None, cut_off)
        text = without_reasoning(said.text, self.prompter.opens_thinking(said.protocol))
        return Reading(said.question, text, said.question.given, cut_off)

    def _cued(self, said: Said, reading: Reading) -> Cued | None:
        if not reading.needs_cue:
            return None
        question, protocol, reply = said.question, said.protocol, said.token_ids
        if isinstance(question, Answered):
            prompt = self.prompter.challenge(question, True, protocol, said.earlier)
        else:
            prompt = self.prompter.judgment(question, protocol)
            protocol = Protocol()  # a first answer starts outside any reasoning block
        asking = replace(protocol, question_cue=reading.task.cue)
        cue = self.prompter.cue_after(prompt, reply, question, asking)
        fits = len(prompt) + len(reply) + len(cue[1]) + LONGEST_ANSWER <= self.prompter.n_ctx
        return Cued(prompt, reply, cue) if fits else None


def written_after(
    engine: Engine, prompter: Prompter, cued: Sequence[Cued], edits: Sequence[Edits], pace: Pace
) -> Iterator[tuple[int, str]]:
    """What the model writes after each cue, greedily. Its `edits` reach each prompt and reply as
    they did when that was generated."""
    whole = []
    for (prompt, reply, cue), own in zip(cued, edits, strict=True):
        start = Request(prompt, own)
        lasting = tuple(edit for edit in own if edit.where == "all")
        whole.append(
            replace(start.continued(reply, fired_in(engine, start, reply), cue), edits=lasting)
        )
    settings = Decoding(LONGEST_ANSWER, 0.0, prompter.stop_ids, ([], []), pace)
    return engine.decode(whole, (), settings, lambda row, _: prompter.decode(row.tokens))
