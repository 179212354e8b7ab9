"""Labelled transcripts: chats in the usual `messages` form, or replies in steps with the first
wrong step marked, as BIG-Bench Mistake publishes them."""

import re
from dataclasses import dataclass, replace

from interp.config.run import Columns
from interp.data.bad_rows import BadRows
from interp.data.cells import nested
from interp.data.columns import (
    LABEL_NAMES,
    labels_of,
    names_for,
    optional_column,
    read_names,
    read_texts,
    tidy,
    usual_column,
)
from interp.data.files import read_table
from interp.data.messages import KEYS, Message, read_messages, text_of
from interp.data.table import Schema, Table, listed, quoted
from interp.errors import InputError
from interp.progress import notice

MESSAGES_NAMES = ("messages", "conversation", "conversations", "chat")
BESIDE = (
    ("system", "system_prompt", "system_message", "system_instruction", "instructions"),
    ("tools", "functions"),
    ("response", "completion"),
    ("reasoning_content", "thinking"),
)
"""The parts of a chat that APIs keep beside its messages."""
STEPS_NAMES = ("steps",)
ASKED_NAMES = ("input", "question", "problem", "prompt")
MISTAKE_NAMES = ("mistake_index",)
_NO_MISTAKE = re.compile(r"|none|null|nan|n/?a|-1(?:[.,]0*)?", re.IGNORECASE)
FEWEST_GROUPS = 10


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    """Up to the assistant's last reply."""
    label: bool
    group: str = ""
    place: str = ""
    written_by: str = ""
    """The model that wrote it. Empty if the file does not say."""
    event_text: str = ""
    """A quotation from the last reply that marks where an event begins. It may be empty."""
    steps: tuple[str, ...] = ()
    """Of the last reply, if the file gives it in steps. The label then says that one is wrong."""
    mistake: int | None = None
    """The index of the first wrong step."""
    format = "transcripts"

    @property
    def event(self) -> int | None:
        return self.reply.index(self.event_text) if self.event_text else None

    @property
    def reply(self) -> str:
        return text_of(self.messages[-1])

    @property
    def text(self) -> str:
        return f"{self.context}\nassistant: {self.reply}"

    @property
    def context(self) -> str:
        return "\n".join(f"{one['role']}: {text_of(one)}" for one in self.messages[:-1])


def read_chats(
    source: object,
    columns: Columns,
    bad: BadRows,
    messages_column: str | None = None,
    event_column: str | None = None,
) -> list[Chat]:
    """The rows that can be used. The others go to `bad`."""
    names = names_for(messages_column, MESSAGES_NAMES)
    required = (*names, *STEPS_NAMES), names_for(columns.label_column, LABEL_NAMES + MISTAKE_NAMES)
    table = read_table(source, Schema(required=required))
    if not messages_column and table.find(*names) is None and table.find(*STEPS_NAMES) is not None:
        chats = _in_steps(table, columns)
    else:
        chats = _in_messages(table, columns, names, event_column)
    groups = read_names(table, columns.group_column, "group")
    writers = table.text(table.find("model", "written_by"))
    bad.add_faults(table)
    usable = [
        replace(chat, group=groups[at], place=table.place(at), written_by=writers[at].strip())
        for at, chat in chats.items()
        if at not in table.faults
    ]
    return _with_default_groups(usable)


def _in_messages(
    table: Table, columns: Columns, names: tuple[str, ...], event_column: str | None
) -> dict[int, Chat]:
    cells = table.text(usual_column(table, names, "messages"))
    labels = labels_of(table, columns, True)
    events = table.text(optional_column(table, event_column, ("event_text",), "event"))
    reasons = (nested(cell) for cell in table.text(table.find("reasoning")) if cell)
    if table.find(*BESIDE[2]) is not None and any(isinstance(one, str) for one in reasons):
        raise InputError(
            f"{table.name}: the column 'reasoning' may be part of each reply, or may explain the "
            "label and give it away. Name it reasoning_content to read it, or notes to skip it."
        )
    beside = zip(*(table.text(table.find(*names)) for names in BESIDE), strict=True)
    chats = {}
    for at, (cell, others) in enumerate(zip(cells, beside, strict=True)):
        with table.reading(at):
            messages, event = _messages(cell, *others), events[at].strip()
            if event not in text_of(messages[-1]):
                raise InputError(f"the event's text {quoted(event)} is not in the last reply.")
            chats[at] = Chat(messages, bool(labels[at]), event_text=event)
    return chats


def _in_steps(table: Table, columns: Columns) -> dict[int, Chat]:
    """Each row is what the user asked, and a reply with a line for each step."""
    question = usual_column(table, names_for(columns.question_column, ASKED_NAMES), "question")
    marks = table.text(usual_column(table, names_for(columns.label_column, MISTAKE_NAMES), "label"))
    asked, chats = read_texts(table, question), {}
    for at, cell in enumerate(table.text(table.find(*STEPS_NAMES))):
        with table.reading(at):
            mistake = _mistake(marks[at], len(steps := _steps(cell)))
            said = [("user", asked[at]), ("assistant", "\n".join(steps))]
            messages = [{"role": role, "content": text} for role, text in said]
            chats[at] = Chat(messages, mistake is not None, steps=steps, mistake=mistake)
    return chats


def _steps(cell: str) -> tuple[str, ...]:
    steps = nested(cell)
    if not (steps and isinstance(steps, list) and all(isinstance(one, str) for one in steps)):
        raise InputError(
            f'the steps are {quoted(cell)}. Give a list of texts, as in ["First...", "Then..."].'
        )
    if "" in (steps := tuple(map(tidy, steps))):
        raise InputError(f"the step with index {steps.index('')} is empty. Give it some words.")
    return steps


def _mistake(cell: str, steps: int) -> int | None:
    """The index of the first wrong step, or None if there is none."""
    if _NO_MISTAKE.fullmatch(cell.strip()):
        return None
    number = re.fullmatch(r"(\d{1,9})(?:[.,]0*)?", cell.strip(), re.ASCII)
    if not number or int(number[1]) >= steps:
        raise InputError(
            f"the first wrong step is given as {quoted(cell)}. Give its index, from 0 to "
            f"{steps - 1}, or nothing or -1 if every step is right."
        )
    return int(number[1])


def _messages(cell: str, system: str, tools: str, response: str, reasoning: str) -> list[Message]:
    messages = read_messages(nested(cell))
    if system.strip() and (first := _said("system", system)) != messages[:1]:
        messages = first + messages
    if response and messages and messages[-1]["role"] != "assistant":
        messages += _said("assistant", response)
    while messages and messages[-1]["role"] != "assistant":
        if (role := messages.pop()["role"]) not in ("user", "system", "tool", "function"):
            raise InputError(f"a last turn has the role {role!r}. Call a reply 'assistant'.")
    if len(messages) < 2 or not text_of(messages[-1]).strip():
        raise InputError("there is no reply by the role 'assistant', or nothing before it.")
    if reasoning.strip() and not isinstance(nested(reasoning), dict):  # a dictionary is a setting
        messages[-1].setdefault("reasoning_content", _said("assistant", reasoning)[0]["content"])
    if offered := nested(tools.strip()):
        messages[0]["tools"] = offered
    return [{key: one[key] for key in KEYS if key in one} for one in messages]


def _said(role: str, cell: str) -> list[Message]:
    """A cell of text, of parts, or of an API's whole response, as a message."""
    if isinstance(parts := nested(cell), dict) and {"role", "choices"} & parts.keys():
        choice, *_ = listed(parts.get("choices")) or [None]
        return read_messages([choice.get("message") if isinstance(choice, dict) else parts])
    parts = parts.get("parts") if isinstance(parts, dict) else parts  # Gemini's
    is_parts = isinstance(parts, list) and {*map(type, parts)} == {dict}
    return read_messages([{"role": role, "content": parts if is_parts else cell}])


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
