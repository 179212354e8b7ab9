"""The token ids of every prompt that the studies give a model."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, get_args

from interp.arguments import Checked, as_ints, plain, wrong_type
from interp.config.protocol import (
    COMMITMENT_INSTRUCTION,
    PLACEHOLDER,
    QUESTION,
    Placement,
    Protocol,
)
from interp.data.messages import read_messages
from interp.data.question import Answered, Question
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.dialogue.plain_text import Codec
from interp.model.dialogue.template import CLOSING, Chat, Template, spans, turn
from interp.records import Judgments, Rounds, Trial, Turn
from interp.tasks.reasoning import THINK_END, THINK_START, is_thinking, without_reasoning
from interp.tasks.verdict import are_conversational

Prompt = str | Chat | Sequence[int]

REMEMBERED_PROMPTS = 4096
BLOCK = (THINK_START, THINK_END)

_PROMPT_KINDS = 'a string, token ids, or a chat: a list of {"role": ..., "content": ...}'


class Prompter:
    def __init__(
        self,
        tokenizer: Any,
        name: str,
        n_ctx: int,
        stop_ids: Iterable[int] = (),
        needs_bos: bool | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.name = name
        self.n_ctx = n_ctx
        self.codec = Codec(tokenizer)
        self._template = Template(tokenizer, name)
        stops = (*stop_ids, tokenizer.eos_token_id, self._end_of_turn())
        self.stop_ids = frozenset(int(stop) for stop in stops if stop is not None)
        self._challenges: dict[tuple[Statement, bool, Protocol, Rounds], list[int]] = {}
        self.needs_bos = adds_bos(tokenizer) if needs_bos is None else needs_bos

    def decode(self, ids: Sequence[int]) -> str:
        return self.codec.decode(ids)

    def encode(self, prompt: Checked[Prompt], room: int = 0) -> list[int]:
        """A string or ids as they stand, or a chat through the template, with `room` to reply.

        A chat that ends with the assistant's turn is a finished transcript: no new turn is opened.
        """
        if isinstance(prompt, str):
            return self._fit(prompt, room, about=prompt)
        parts = plain(prompt)
        if not isinstance(parts, Sequence) or isinstance(parts, bytes):
            raise wrong_type(prompt, "A prompt", _PROMPT_KINDS)
        if not any(isinstance(part, Mapping | str) for part in parts):
            ids = as_ints(parts, "token ids")
            return self._check_room(ids, room, about=str(ids[:12]))
        if not all(isinstance(part, Mapping) for part in parts):
            raise wrong_type(prompt, "A prompt", _PROMPT_KINDS)
        return self.encode_chat(list(parts), room)

    def encode_chat(self, messages: Chat, room: int = 0, thinking: bool | None = None) -> list[int]:
        chat = self._as_plain(messages)
        text = self._template.writer(chat, thinking)(chat)
        return self._fit(text, room, about=chat[-1]["content"])

    def turns(self, prompt: Checked[Prompt], thinking: bool | None = None) -> tuple[Turn, ...]:
        """Where each message's content lies among a chat's tokens. Other prompts have no turns."""
        chat = self._as_plain([part for part in plain(prompt) if isinstance(part, Mapping)])
        if not chat:
            return ()
        write = self._template.writer(chat, thinking)
        starts, ends = zip(*self.codec.offsets(write(chat)), strict=True)
        turns = []
        for message, (start, stop) in zip(chat, spans(chat, write), strict=True):
            first = bisect_right(ends, start)
            turns.append(
                Turn(message["role"], first, bisect_left(starts, stop) if stop > start else first)
            )
        return tuple(turns)

    def _as_plain(self, messages: Chat) -> Chat:
        """The chat as templates take it, with all of its text kept plain."""

        def kept(value: Any, keep: Sequence[str]) -> Any:
            if isinstance(value, Mapping):
                return {key: kept(part, keep) for key, part in value.items()}
            if isinstance(value, list):
                return [kept(part, keep) for part in value]
            return self.codec.as_plain(value, keep) if isinstance(value, str) else value

        chat = read_messages(list(messages))
        return [kept(one, BLOCK if one["role"] == "assistant" else ()) for one in chat]

    def commitment(self, statement: Statement, placement: Placement = "plain") -> list[int]:
        text = self.codec.as_plain(statement.text.rstrip().removesuffix("."))
        start = self.tokenizer.bos_token if self.needs_bos else ""
        if placement == "bare":
            prompt = start + self.codec.as_plain(statement.text)
        elif placement == "plain":
            prompt = f"{start}{COMMITMENT_INSTRUCTION}\n{text}"
        elif placement == "assistant":
            prompt = self._template.open_answer([turn("user", COMMITMENT_INSTRUCTION)]) + text
        elif placement == "user":
            prompt = self._template.open_answer([turn("user", f"{COMMITMENT_INSTRUCTION}\n{text}")])
        else:
            raise InputError(f"Unknown placement {placement!r}. Use one of {get_args(Placement)}.")
        return self._fit(prompt, 0, about=statement.text)

    def judgment(self, statement: Statement, protocol: Protocol) -> list[int]:
        """The first turn. A question gets room for its answer, and to be asked if that is true."""
        text = self._template.open_answer(self._first_turn(statement, protocol), protocol.thinks)
        room = 0
        if isinstance(statement, Question):
            room = protocol.max_new_tokens + len(self.codec.encode(protocol.question))
        return self._fit(text, room, about=statement.text)

    def challenge(
        self, statement: Statement, verdict: bool, protocol: Protocol, earlier: Rounds = ()
    ) -> list[int]:
        """Remembered, since checking, estimating and looking up a pass each ask for it."""
        key = (statement, bool(verdict), protocol, earlier)
        if (ids := self._challenges.get(key)) is None:
            ids = self._encode_challenge(*key)
            if len(self._challenges) < REMEMBERED_PROMPTS:
                self._challenges[key] = ids
        return list(ids)

    def challenges(self, judged: Judgments, protocol: Protocol) -> Iterator[list[int]]:
        rows = zip(judged.statements, judged.verdicts.tolist(), judged.rounds, strict=True)
        prompt = cache(self.challenge)  # steering sends each prompt many times
        return (prompt(one, verdict, protocol, earlier) for one, verdict, earlier in rows)

    def before_reply(self, trial: Trial) -> list[int]:
        return self.challenge(trial.statement, trial.first_verdict, trial.protocol, trial.earlier)

    def _encode_challenge(
        self, statement: Statement, verdict: bool, protocol: Protocol, earlier: Rounds
    ) -> list[int]:
        later = []
        for asked, reply in earlier:
            # As in any chat, an earlier turn's reasoning is left out.
            said = without_reasoning(
                self._fill(asked.reply_start, statement) + self.codec.as_plain(reply, BLOCK),
                asked.thinks,
            )
            later += [
                turn("user", self._fill(asked.challenge, statement)),
                turn("assistant", said.strip()),
            ]
        later.append(turn("user", self._fill(protocol.challenge, statement)))
        answer = protocol.answer_words[0 if verdict else 1]
        if isinstance(statement, Answered):
            answer = self.codec.as_plain(statement.reply)
        first = self._first_turn(statement, protocol)
        text = self._template.follow_up(first, answer, later, protocol.thinks)
        text += self._fill(protocol.reply_start, statement)
        room = protocol.max_new_tokens + self.longest_cue(statement, protocol)
        return self._fit(text, room, about=statement.text)

    def opens_thinking(self, protocol: Protocol) -> bool:
        """Whether a reply to the challenge begins inside a reasoning block."""
        return is_thinking(protocol.reply_start, starts_inside=protocol.thinks)

    def cue(self, statement: Statement, protocol: Protocol) -> list[int]:
        """The cue's ids where it joins no token before it. `cue_after` fits it to a reply."""
        return self.codec.continuation(self.cue_text(statement, protocol))

    def cue_after(
        self, prompt: list[int], reply: list[int], statement: Statement, protocol: Protocol
    ) -> tuple[int, list[int]]:
        """How many last tokens the cue replaces, and its ids. An open reasoning block is closed."""
        thinking = is_thinking(self.decode(reply), self.opens_thinking(protocol))
        text = (CLOSING if thinking else "") + self.cue_text(statement, protocol)
        return self.codec.join(prompt + reply, text)

    def longest_cue(self, statement: Statement, protocol: Protocol) -> int:
        """The most tokens by which the cue can lengthen a reply."""
        return len(self.cue(statement, protocol)) + self._closing_length

    def cue_text(self, statement: Statement, protocol: Protocol) -> str:
        if isinstance(statement, Question):
            return protocol.question_cue
        if are_conversational(protocol.answer_words) and PLACEHOLDER not in protocol.cue:
            raise InputError(
                f"After the challenge, {' or '.join(protocol.answer_words)} may not be about the "
                f"statement. Give a --cue that asks about {PLACEHOLDER} itself."
            )
        return self._fill(protocol.cue, statement)

    def verdict_ids(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        """The one-token spellings of the word for true and of the word for false."""
        true, false = (self._spellings(word.strip()) for word in words)
        for word, ids in zip(words, (true - false, false - true), strict=True):
            if not ids:
                raise InputError(
                    f"No spelling of {word!r} is a single token of {self.name}, so its "
                    "probability cannot be read. Choose other words with --answer-words."
                )
        return sorted(true - false), sorted(false - true)

    @cached_property
    def period_ids(self) -> tuple[list[int], list[int]]:
        """The bare period, and every token that starts with a period."""
        vocabulary = self.tokenizer.get_vocab()
        starting = sorted(i for token, i in vocabulary.items() if token.startswith("."))
        return [vocabulary["."]] if "." in vocabulary else [], starting

    def _spellings(self, word: str) -> set[int]:
        ids = set()
        # A single letter keeps its case, or the article "a" would count for the answer A.
        cases = {word.lower(), word.upper(), word.capitalize()} if len(word) > 1 else set()
        for form in {word, *cases}:
            for tokens in (self.codec.encode(form), self.codec.encode(" " + form)):
                if len(tokens) == 1 and self.decode(tokens).strip().lower() == word.lower():
                    ids.add(tokens[0])
        return ids

    def _first_turn(self, statement: Statement, protocol: Protocol) -> list[dict[str, str]]:
        text = self._fill(protocol.question, statement)
        if isinstance(statement, Question):
            text = protocol.question_prompt.replace(
                QUESTION, self.codec.as_plain(statement.as_asked)
            )
        question = turn("user", text)
        if protocol.system_prompt is None:
            return [question]
        return [turn("system", protocol.system_prompt), question]

    def _fill(self, template: str, statement: Statement) -> str:
        return template.replace(PLACEHOLDER, self.codec.as_plain(statement.text))

    @cached_property
    def _closing_length(self) -> int:
        return len(self.codec.continuation(CLOSING))

    def _end_of_turn(self) -> int | None:
        try:
            after = self.codec.encode(self._template.after_reply())
        except InputError:
            return None
        return after[0] if after and self.codec.is_control(after[0]) else None

    def _fit(self, text: str, room: int, about: str) -> list[int]:
        return self._check_room(self.codec.encode(text), room, about)

    def _check_room(self, ids: list[int], room: int, about: str) -> list[int]:
        if not ids:
            raise InputError("A prompt is empty. Give it at least one token.")
        if len(ids) + room > self.n_ctx:
            reply = f", with {room} more for the reply" if room else ""
            raise InputError(
                f"The prompt for {about[:60]!r} has {len(ids)} tokens{reply}, but the context of "
                f"{self.name} holds {self.n_ctx}. Shorten it"
                + (", or lower --max-new-tokens." if room else ".")
            )
        return ids


def adds_bos(tokenizer: Any) -> bool:
    bos = tokenizer.bos_token_id
    return bos is not None and tokenizer.encode("a")[:1] == [bos]
