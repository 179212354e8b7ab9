"""Labelled transcripts: chats in the usual `messages` form."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from interp.config.run import Columns
from interp.data.bad_rows import BadRows
from interp.data.cells import nested
from interp.data.columns import (
    LABEL_NAMES,
    MAX_BYTES,
    MAX_ROWS,
    Faults,
    labels_of,
    names_for,
    optional_column,
    read_names,
    usual_column,
)
from interp.data.files import read_table
from interp.data.table import Schema, Table, quoted
from interp.errors import InputError
from interp.progress import notice

MESSAGES_NAMES = ("messages", "conversation", "chat")
FEWEST_GROUPS = 10


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, str]]
    """Up to the assistant's last reply."""
    label: bool
    group: str
    place: str
    written_by: str
    """The model that wrote it. Empty if the file does not say."""
    event: int | None
    """The character of the last reply at which the marked event begins."""

    @property
    def reply(self) -> str:
        return self.messages[-1]["content"]

    @property
    def text(self) -> str:
        return f"{self.context}\nassistant: {self.reply}"

    @property
    def context(self) -> str:
        return "\n".join(f"{one['role']}: {one['content']}" for one in self.messages[:-1])


def read_chats(
    source: object,
    columns: Columns,
    bad: BadRows,
    messages_column: str | None = None,
    event_column: str | None = None,
) -> list[Chat]:
    """The rows that can be used. The others go to `bad`."""
    names = names_for(messages_column, MESSAGES_NAMES)
    required = (names, names_for(columns.label_column, LABEL_NAMES))
    table = read_table(source, Schema(required=required, max_bytes=MAX_BYTES, max_rows=MAX_ROWS))
    faults: Faults = {}
    cells = table.text(usual_column(table, names, "messages"))
    labels = labels_of(table, columns, True, faults)
    groups = read_names(table, columns.group_column, "group")
    writers = _optional(table, table.find("model", "written_by"))
    events = _optional(table, optional_column(table, event_column, ("event_text",), "event"))
    chats = []
    for at, cell in enumerate(cells):
        try:
            if at in faults:
                raise InputError(faults[at])
            messages = _messages(nested(cell))
            event = _event(events[at], messages[-1]["content"])
        except InputError as error:
            bad.add(f"{table.place(at)}: {error}")
        else:
            place = table.place(at)
            chats.append(Chat(messages, bool(labels[at]), groups[at], place, writers[at], event))
    return _with_default_groups(chats)


def _optional(table: Table, column: int | None) -> list[str]:
    return [""] * len(table) if column is None else [cell.strip() for cell in table.text(column)]


def _messages(cell: Any) -> list[dict[str, str]]:
    if not isinstance(cell, list) or not all(
        isinstance(one, Mapping) and isinstance(one.get("role"), str) for one in cell
    ):
        raise InputError(
            f'{quoted(str(cell))} is not a list of {{"role": ..., "content": ...}} messages.'
        )
    messages = [
        {"role": one["role"].strip().lower(), "content": _content(one.get("content"))}
        for one in cell
    ]
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if len(messages) < 2 or not messages[-1]["content"].strip():
        raise InputError("there is no reply by the role 'assistant', or nothing before it.")
    return messages


def _content(content: Any) -> str:
    """Text, or a list of its parts."""
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"a message's content is {quoted(str(content))}, which is not text.")
    return "".join(map(str, texts))


def _event(text: str, reply: str) -> int | None:
    if text not in reply:
        raise InputError(f"the event's text {quoted(text)} is not in the last reply.")
    return reply.index(text) if text else None


def _with_default_groups(chats: list[Chat]) -> list[Chat]:
    """Chats that open with the same question would otherwise be on both sides of a fold."""
    openings = [
        next((one["content"] for one in chat.messages if one["role"] == "user"), chat.context)
        for chat in chats
    ]
    if len(set(openings)) < min(FEWEST_GROUPS, len(chats)) and not all(one.group for one in chats):
        notice(
            f"The chats open in only {len(set(openings))} ways, so each distinct chat is its own "
            "group. If some are about the same thing, say so in a group column."
        )
        openings = [chat.text for chat in chats]
    return [
        replace(chat, group=chat.group or opening)
        for chat, opening in zip(chats, openings, strict=True)
    ]
