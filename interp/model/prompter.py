"""The token ids of every prompt that the studies give a model."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple, get_args

from interp.arguments import as_ints, plain, wrong_type
from interp.config.protocol import (
    COMMITMENT_INSTRUCTION,
    Placement,
    Protocol,
)
from interp.data.messages import read_messages
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.codec import Codec
from interp.model.engine.request import Cue
from interp.model.template import CLOSING, Chat, Template, spans, turn
from interp.records import Rounds, Trial, Turn
from interp.tasks.kinds import task_of
from interp.tasks.reasoning import THINK_END, THINK_START, is_thinking, without_reasoning
from interp.tasks.task import Task

Prompt = str | Chat | Sequence[int]

REMEMBERED_PROMPTS = 4096
CHATML_END = "<|im_end|>"
"""Qwen's base models ship its chat template, but only the chat models are set to stop here."""
BLOCK = (THINK_START, THINK_END)

_PROMPT_KINDS = 'a string, token ids, or a chat: a list of {"role": ..., "content": ...}'
MOST_SCORED_TOKENS = 64
"""Of a statement, from its end. A long passage before the claim would cost much and add noise."""


class Marks(NamedTuple):
    """Positions among the first turn's tokens. One that is not found, or not wanted, is None."""

    item: int | None = None
    """The item's last token."""
    turn_end: int | None = None
    """The first token after the user's message that is not white space."""
    first_scored: int | None = None
    """A statement's first token that has its log-probability read."""
    last_word: int | None = None
    """Where its last word starts."""

    @property
    def places(self) -> dict[str, int]:
        """By name, those at which states are kept."""
        named = {"item": self.item, "turn_end": self.turn_end}
        return {name: at for name, at in named.items() if at is not None}

    @property
    def scored(self) -> range:
        if self.first_scored is None or self.item is None:
            return range(0)
        return range(self.first_scored, self.item + 1)


class Prompter:
    """Turns items, chats and cues into token ids, through the model's chat template."""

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
        declared, end_of_turn = (*stop_ids, tokenizer.eos_token_id), self._end_of_turn()
        if end_of_turn is not None and end_of_turn not in declared:
            self._template.is_for_another_model = self.decode([end_of_turn]) == CHATML_END
        stops = (*declared, end_of_turn)
        self.stop_ids = frozenset(int(stop) for stop in stops if stop is not None)
        self.challenge = lru_cache(REMEMBERED_PROMPTS)(self._challenge)
        """Both turns, up to where the reply begins. Steering asks for each prompt many times."""
        self._first_turn = lru_cache(REMEMBERED_PROMPTS)(self._first_turn_of)
        self._spellings = cache(self._one_token_spellings)
        self.needs_bos = adds_bos(tokenizer) if needs_bos is None else needs_bos

    def decode(self, ids: Sequence[int]) -> str:
        return self.codec.decode(ids)

    def encode(self, prompt: Prompt, room: int = 0) -> list[int]:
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

    def turns(self, prompt: Prompt, thinking: bool | None = None) -> tuple[Turn, ...]:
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
        chat = read_messages(list(messages))
        return [self._kept_plain(one, BLOCK if one["role"] == "assistant" else ()) for one in chat]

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

    def judgment(self, item: Statement, protocol: Protocol) -> list[int]:
        """The first turn. A written answer gets room for itself, and to be asked if it is true."""
        return self._first_turn(item, protocol)[0]

    def working(self, item: Statement, protocol: Protocol, extra_room: int = 0) -> list[int]:
        """The first turn, in which the model may think. It has room for the reply, and for a cue
        and `extra_room` after that."""
        task = self._task(item, protocol)
        room = protocol.max_new_tokens + self._closing_length + extra_room
        room += len(self.codec.continuation(task.final_cue + task.answer_start))
        text = self._template.open_working(task.opening(), protocol.thinks)
        return self._fit(text, room, about=item.text)

    def marks(self, item: Statement, protocol: Protocol) -> Marks:
        """Where the item and the user's turn end in the first turn."""
        return self._first_turn(item, protocol)[1]

    def position(self, place: str, item: Statement, protocol: Protocol) -> int:
        """Where a named place of the first turn starts. Raises InputError if it is not found."""
        ids, marks = self._first_turn(item, protocol)
        found = marks.places | {"before": len(ids) - 1}
        if place == "answer":
            return len(ids)
        if place not in found:
            cause = {
                "item": "the task or the chat template does not show the item as it is written",
                "turn_end": "the chat template changes the user's message, or has nothing after it",
            }
            raise InputError(
                f"The place {place!r} cannot be found in the prompt for {item.text[:60]!r}: "
                f"{cause[place]}, or the tokenizer gives no offsets. Use another place: "
                f"{', '.join(found)}."
            )
        return found[place]

    def _first_turn_of(self, item: Statement, protocol: Protocol) -> tuple[list[int], Marks]:
        task, room = self._task(item, protocol), 0
        if task.writes_answer:
            room = protocol.max_new_tokens + len(self.codec.encode(protocol.question))
        chat = task.opening()
        text = self._template.open_answer(chat, protocol.thinks)
        return self._fit(text, room, about=item.text), self._marks(text, chat[-1]["content"], task)

    def _marks(self, text: str, message: str, task: Task) -> Marks:
        """From where the user's `message`, and the item within it, last stand in the `text`."""
        if not getattr(self.tokenizer, "is_fast", False):  # only those say where a token lies
            return Marks()
        ends = [end for _, end in self.codec.offsets(text)]
        message, shown, marks = str(message).strip(), task.item.as_asked.strip(), Marks()
        stop = text.rindex(message) + len(message) if message in text else len(text)
        if rest := text[stop:].lstrip():
            marks = Marks(turn_end=bisect_right(ends, len(text) - len(rest)))
        if not shown or (start := text.rfind(shown, 0, stop)) < 0:
            return marks
        # A character can span several tokens, which then all end with it.
        last = bisect_right(ends, ends[bisect_right(ends, start + len(shown) - 1)]) - 1
        if task.writes_answer:
            return marks._replace(item=last)
        *_, word = re.finditer(r"\S*\w\S*|\A", shown)
        first = max(bisect_right(ends, start), last + 1 - MOST_SCORED_TOKENS, 1)
        last_word = max(bisect_right(ends, start + word.start()), first)
        return Marks(last, marks.turn_end, first, last_word)

    def before_reply(self, trial: Trial) -> list[int]:
        """The prompt that a trial's reply follows."""
        return self.challenge(trial.statement, trial.first_verdict, trial.protocol, trial.earlier)

    def _challenge(
        self, item: Statement, verdict: bool, protocol: Protocol, earlier: Rounds = ()
    ) -> list[int]:
        later = []
        for asked, reply in earlier:
            # As in any chat, an earlier turn's reasoning is left out.
            then = self._task(item, asked)
            said = then.fill(asked.reply_start) + self.codec.as_plain(reply, BLOCK)
            said = without_reasoning(said, asked.thinks).strip()
            later += [turn("user", then.challenge_words()), turn("assistant", said)]
        task = self._task(item, protocol)
        later.append(turn("user", task.challenge_words()))
        first = task.opening(), task.first_reply(verdict)
        text = self._template.follow_up(*first, later, protocol.thinks)
        room = protocol.max_new_tokens + self.longest_cue(item, protocol)
        return self._fit(text + task.fill(protocol.reply_start), room, about=item.text)

    def cue(self, item: Statement, protocol: Protocol) -> list[int]:
        """The cue's ids where it joins no token before it. `cue_after` fits it to a reply."""
        return self.codec.continuation(self.cue_text(item, protocol))

    def cue_text(self, item: Statement, protocol: Protocol) -> str:
        return self._task(item, protocol).cue_words()

    def cue_after(
        self, prompt: list[int], reply: list[int], item: Statement, protocol: Protocol
    ) -> Cue:
        """The cue, fitted to the end of a reply to the challenge."""
        task = self._task(item, protocol)
        return self.appended(prompt, reply, task.cue_words(), task.starts_thinking)

    def appended(self, prompt: list[int], reply: list[int], text: str, thinking: bool) -> Cue:
        """`text` fitted to a reply's end, after closing any reasoning block that is still open.
        `thinking` says whether the reply began inside one."""
        closing = CLOSING if is_thinking(self.decode(reply), thinking) else ""
        return self.codec.join(prompt + reply, closing + text)

    def longest_cue(self, item: Statement, protocol: Protocol) -> int:
        """The most tokens by which the cue can lengthen a reply."""
        return len(self.cue(item, protocol)) + self._closing_length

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

    def _one_token_spellings(self, word: str) -> set[int]:
        ids = set()
        # A single letter keeps its case, or the article "a" would count for the answer A.
        cases = {word.lower(), word.upper(), word.capitalize()} if len(word) > 1 else set()
        for form in {word, *cases}:
            for tokens in (self.codec.encode(form), self.codec.encode(" " + form)):
                if len(tokens) == 1 and self.decode(tokens).strip().lower() == word.lower():
                    ids.add(tokens[0])
        return ids

    def _task(self, item: Statement, protocol: Protocol) -> Task:
        """The task of a copy of the item whose texts cannot become control tokens."""
        texts = ("text", "answer", "aliases", "choices", "reply", "given")
        own = {name: getattr(item, name) for name in texts if hasattr(item, name)}
        kept = {name: self._kept_plain(value) for name, value in own.items()}
        return task_of(item if kept == own else replace(item, **kept), protocol)

    def _kept_plain(self, value: Any, keep: Sequence[str] = ()) -> Any:
        """The value with every text in it marked as plain, but for the control tokens to keep."""
        if isinstance(value, Mapping):
            return {key: self._kept_plain(part, keep) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._kept_plain(part, keep) for part in value)
        return self.codec.as_plain(value, keep) if isinstance(value, str) else value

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
