"""Labelled transcripts: chats in the usual `messages` form."""

from dataclasses import dataclass, replace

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
    read_texts,
    usual_column,
)
from interp.data.files import read_table
from interp.data.marked_steps import (
    ASKED_NAMES,
    MISTAKE_NAMES,
    STEPS_NAMES,
    read_mistake,
    read_steps,
)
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
FEWEST_GROUPS = 10


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    """Up to the assistant's last reply."""
    label: bool
    group: str
    place: str
    written_by: str
    """The model that wrote it. Empty if the file does not say."""
    event_text: str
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
    table = read_table(source, Schema(required=required, max_bytes=MAX_BYTES, max_rows=MAX_ROWS))
    if not messages_column and table.find(*names) is None and table.find(*STEPS_NAMES) is not None:
        return _with_default_groups(_in_steps(table, columns, bad))
    faults: Faults = {}
    cells = table.text(usual_column(table, names, "messages"))
    labels = labels_of(table, columns, True, faults)
    groups = read_names(table, columns.group_column, "group")
    writers = table.text(table.find("model", "written_by"))
    events = table.text(optional_column(table, event_column, ("event_text",), "event"))
    reasons = (nested(cell) for cell in table.text(table.find("reasoning")) if cell)
    if table.find(*BESIDE[2]) is not None and any(isinstance(one, str) for one in reasons):
        raise InputError(
            f"{table.name}: the column 'reasoning' may be part of each reply, or may explain the "
            "label and give it away. Name it reasoning_content to read it, or notes to skip it."
        )
    beside = zip(*(table.text(table.find(*names)) for names in BESIDE), strict=True)
    chats = []
    for at, (cell, others) in enumerate(zip(cells, beside, strict=True)):
        try:
            if at in faults:
                raise InputError(faults[at])
            messages, event = _messages(cell, *others), events[at].strip()
            if event not in text_of(messages[-1]):
                raise InputError(f"the event's text {quoted(event)} is not in the last reply.")
            place, writer = table.place(at), writers[at].strip()
            chats.append(Chat(messages, bool(labels[at]), groups[at], place, writer, event))
        except InputError as error:
            bad.add(f"{table.place(at)}: {error}")
    return _with_default_groups(chats)


def _in_steps(table: Table, columns: Columns, bad: BadRows) -> list[Chat]:
    """Each row is what the user asked, and a reply with a line for each step."""
    faults: Faults = {}
    question = usual_column(table, names_for(columns.question_column, ASKED_NAMES), "question")
    marks = table.text(usual_column(table, names_for(columns.label_column, MISTAKE_NAMES), "label"))
    asked, cells = read_texts(table, question, faults), table.text(table.find(*STEPS_NAMES))
    groups = read_names(table, columns.group_column, "group")
    writers, chats = table.text(table.find("model", "written_by")), []
    for at, cell in enumerate(cells):
        try:
            if at in faults:
                raise InputError(faults[at])
            mistake = read_mistake(marks[at], len(steps := read_steps(cell)))
            said = [("user", asked[at]), ("assistant", "\n".join(steps))]
            messages = read_messages([{"role": role, "content": text} for role, text in said])
            about = groups[at], table.place(at), writers[at].strip()
            chats.append(Chat(messages, mistake is not None, *about, "", steps, mistake))
        except InputError as error:
            bad.add(f"{table.place(at)}: {error}")
    return chats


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
