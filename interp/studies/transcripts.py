"""A file's transcripts as a model's tokens, with each one's last reply marked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PurePath

from interp.config.studies import ReplayConfig
from interp.data.bad_rows import BadRows
from interp.data.chats import Chat, read_chats
from interp.data.messages import Message
from interp.data.repeats import Placed, reconcile
from interp.data.splits import limited
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.prompter import Prompter
from interp.model.stored import Span
from interp.tasks.reasoning import THINK_END
from interp.tasks.task import token_at


@dataclass(frozen=True)
class Replayed:
    """A chat, and its tokens."""

    chat: Chat
    ids: list[int]
    """Up to the end of the last reply."""
    start: int
    """Of that reply."""
    ends: tuple[int, ...] = ()
    """For each of the reply's steps, if it has any, its number of tokens up to that step's end."""

    @property
    def span(self) -> Span:
        return (self.ids, self.start, self.ends) if self.ends else (self.ids, self.start)

    @property
    def token_ids(self) -> list[int]:
        """Those of the reply at which states are kept."""
        return [self.ids[self.start + end - 1] for end in self.ends] or self.ids[self.start :]

    def tokens(self, prompter: Prompter) -> list[str]:
        """The text of each of the reply's tokens, or of each of its steps."""
        pieces = prompter.codec.pieces(self.ids[self.start - 1 :])[1:]
        return ["".join(pieces[a:b]) for a, b in pairwise([0, *self.ends])] or pieces

    def event_token(self, tokens: list[str]) -> int | None:
        """The first token of the event's text, or the first wrong step."""
        if not self.chat.event_text:
            return self.chat.mistake
        at = "".join(tokens).find(self.chat.event_text)
        if at < 0:
            raise InputError(
                "the model's tokens spell the event's text otherwise. Quote other words."
            )
        return token_at(at, tokens)


def read_transcripts(prompter: Prompter, config: ReplayConfig) -> list[Replayed]:
    if config.file is None:
        raise InputError("Give a file of transcripts: interp replay FILE.")
    bad, rows = BadRows(), []
    chats = read_chats(config.file, config, bad, config.messages_column, config.event_column)
    # With thinking off, a template would put an empty block before a reply's own reasoning.
    thinking = config.thinking == "on" or any(_reasons(chat.messages[-1]) for chat in chats)
    for chat in limited(chats, config.limit or len(chats), config.seed, range(len(chats))):
        try:
            rows.append(_replayed(chat, prompter, thinking))
        except InputError as error:
            bad.add(f"{chat.place}: {error}")
    rows = _reconciled(rows, bad, config.skip_bad_rows)
    if len({row.chat.label for row in rows}) < 2:
        raise InputError(
            f"Every transcript in {config.file}, from {rows[0].chat.place.rpartition(', ')[2]} on, "
            f"is labelled {str(rows[0].chat.label).lower()}: there is only one class. Give both."
        )
    return rows


def _reasons(message: Message) -> bool:
    return "reasoning_content" in message or THINK_END in message["content"]


def _reconciled(rows: list[Replayed], bad: BadRows, skip_bad_rows: bool) -> list[Replayed]:
    """As with statements, copies of a chat must agree, and share a group."""
    chats = [row.chat for row in rows]
    placed = [Placed(Statement(one.text, one.label, group=one.group), one.place) for one in chats]
    groups = {one.text: one.group for one in reconcile(placed, bad, skip_bad_rows)}
    return [
        replace(row, chat=replace(row.chat, group=groups[row.chat.text]))
        for row in rows
        if row.chat.text in groups
    ]


def _replayed(chat: Chat, prompter: Prompter, thinking: bool) -> Replayed:
    ids = prompter.encode_chat(chat.messages, thinking=thinking)
    _, start, stop = prompter.turns(chat.messages, thinking)[-1]
    row = Replayed(chat, ids[:stop], start)
    row.event_token([prompter.decode(ids[start:stop])])
    return replace(row, ends=_step_ends(chat.steps, row.tokens(prompter))) if chat.steps else row


def _step_ends(steps: Sequence[str], tokens: list[str]) -> tuple[int, ...]:
    text, stop, ends = "".join(tokens), 0, []
    for step in steps:
        if (start := text.find(step, stop)) < 0:
            raise InputError(f"the model's chat template or tokens change the step {step[:60]!r}.")
        stop = start + len(step)
        ends.append(token_at(stop - 1, tokens) + 1)
    return tuple(ends)


def writers(chats: Sequence[Chat], config: ReplayConfig) -> tuple[list[str], bool | None, str]:
    """Who wrote the chats, whether that is the model that reads them, and a caution if not."""
    names = [chat.written_by or config.written_by or "" for chat in chats]
    known = [name for name in dict.fromkeys(names) if name]
    meaning = (
        f"The states are those of {config.model} as it reads, so they show what it makes of the "
        "text, and not what the writer knew."
    )
    if others := [name for name in known if _short(name) != _short(config.model)]:
        count = sum(name in others for name in names)
        written = f"{count} of {len(names)} transcripts were written by another model"
        return known, False, f"{written}, {' or '.join(others[:3])}. {meaning}"
    if all(names):
        return known, True, ""
    unknown = (
        "The file does not say which model wrote the transcripts: give a model column or "
        f"--written-by. If it was another model than {config.model}, the states show what this one "
        "makes of the text, and not what the writer knew."
    )
    return known, None, unknown


def _short(name: str) -> str:
    """A hub name and a folder of the same name count as one model."""
    return PurePath(name).name.casefold()
