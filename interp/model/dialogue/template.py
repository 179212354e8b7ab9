"""A model's chat template, made to give the same text every day and an answer where one is read."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from interp.errors import InputError

THINK_START, THINK_END = "<think>", "</think>"
CLOSING = f"\n{THINK_END}"
_BLOCKS = re.compile(rf"\A.*{THINK_END}|{THINK_START}.*\Z", re.DOTALL)

Chat = Sequence[Mapping[str, str]]

TEMPLATE_DATE = datetime(2024, 7, 26)
"""Some templates insert today's date, which would make each day's prompts and results differ."""

_DATE_FIELDS = {f"%{code}": TEMPLATE_DATE.strftime(f"%{code}") for code in "aAbBdDFHIjmMpSTyYzZ"}
_DATE_FIELDS |= {"%e": "26", "%-d": "26", "%-m": "7"}
# transformers lets no Python function into a template, so a macro shadows its `strftime_now`.
_FIXED_DATE = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace({code!r}, {text!r})" for code, text in _DATE_FIELDS.items())
    + " }}{% endmacro %}\n"
)
_OPENING_TAG = re.compile(r"\s*([<\[])([\w:]+[>\]])\s*")
_REPLY = "REPLY4f9c1e7b"
"""Stands in for a reply, to find what the template puts around one."""
_MARK = "\ufdd1"


def turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


_ASKED = [turn("user", "?")]


class Template:
    """`thinking` is a reasoning model's mode. None leaves it to the template."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        self._tokenizer, self._name = tokenizer, name

    def render(self, chat: Chat, open_turn: bool = True, thinking: bool | None = None) -> str:
        if not self._tokenizer.chat_template:
            raise InputError(
                f"{self._name} has no chat template, and this needs one. Use a chat model "
                "(often named -Instruct); `interp transfer` also runs on base models."
            )
        mode = {} if thinking is None else {"enable_thinking": thinking}
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    list(chat),
                    chat_template=_FIXED_DATE + self._tokenizer.get_chat_template(),
                    tokenize=False,
                    add_generation_prompt=open_turn,
                    **mode,
                )
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(
                f"The chat template of {self._name} refuses this chat ({error}). "
                "Change the roles, or leave out the system prompt."
            ) from error

    def open_answer(self, chat: Chat, thinking: bool = False) -> str:
        """The chat, with a turn opened so far that its next token is the answer itself."""
        lead = self._to_answer_in_thinking_mode if thinking else self._to_direct_answer
        return self.render(chat, thinking=thinking) + lead

    def follow_up(self, chat: Chat, answer: str, later: Chat, thinking: bool) -> str:
        """The chat as `open_answer` gave it, that answer, the later messages and an open turn.

        With `thinking`, that turn starts inside a reasoning block.
        """
        asked = self.open_answer(chat, thinking)
        whole = [*chat, turn("assistant", _REPLY), *later]
        before, _, after = self.render(whole, thinking=thinking).partition(_REPLY)
        if not after:
            raise InputError(
                f"The chat template of {self._name} leaves out earlier replies, so the model "
                "cannot be challenged. Use a model whose template takes several turns."
            )
        # Templates drop an earlier turn's reasoning block, but the answer was given after one.
        if asked.startswith(before) or asked.rstrip().endswith(THINK_END):
            before = asked
        if not thinking:
            return before + answer + after + self._to_direct_answer
        # Left to open its own block, a model copies the first turn's empty one and does not think.
        return before + answer + after + ("" if self._forces_thinking else f"{THINK_START}\n")

    def spans(self, chat: Chat, open_turn: bool, thinking: bool | None) -> list[tuple[int, int]]:
        """The characters of the rendered chat that each message's content became.

        They are those that change when it does, since a template may trim or rearrange it.
        """
        text, spans = self.render(chat, open_turn, thinking), []
        for at, message in enumerate(chat):
            marked = [*chat[:at], {**message, "content": _MARK}, *chat[at + 1 :]]
            before, found, after = self.render(marked, open_turn, thinking).partition(_MARK)
            start = len(commonprefix([text, before]))  # noqa: RUF071 - not paths
            ending = len(commonprefix([text[start:][::-1], after[::-1]]))  # noqa: RUF071
            spans.append((start, len(text) - ending) if found else (0, 0))
        return spans

    def after_reply(self) -> str:
        """What the template puts after a chat's last reply."""
        return self.render([*_ASKED, turn("assistant", _REPLY)], False).partition(_REPLY)[2]

    @cached_property
    def _to_direct_answer(self) -> str:
        """What the model would have to write in a new turn before its answer."""
        opened = self._opened(thinking=False)
        if opened.rstrip().endswith(THINK_START):
            return f"{THINK_END}\n\n"
        try:
            whole = self.render([*_ASKED, turn("assistant", _REPLY), *_ASKED], thinking=False)
        except InputError:
            return ""
        # An earlier turn shows what stands before an answer once any reasoning is over.
        before, found, _ = whole.partition(_REPLY)
        if found and before.startswith(opened) and before[len(opened) :].strip():
            return before[len(opened) :]
        tag = _OPENING_TAG.fullmatch(opened.removeprefix(before))
        return f"{tag[1]}/{tag[2]}\n\n" if tag else ""

    @cached_property
    def _to_answer_in_thinking_mode(self) -> str:
        """An empty reasoning block, as the template spells one."""
        if self._forces_thinking:
            return f"{THINK_END}\n\n"
        direct = self.open_answer(_ASKED)
        knows_blocks = THINK_END in direct or THINK_END in self._tokenizer.get_added_vocab()
        if not knows_blocks or self._opened(thinking=True) == self._opened(thinking=False):
            raise InputError(
                f"The chat template of {self._name} has no mode in which it reasons between "
                f"{THINK_START} and {THINK_END}. Use --thinking off."
            )
        empty = re.search(rf"{THINK_START}\s*{THINK_END}\s*$", direct)
        return empty[0] if empty else f"{THINK_START}\n\n{THINK_END}\n\n"

    @cached_property
    def _forces_thinking(self) -> bool:
        return self._opened(thinking=True).rstrip().endswith(THINK_START)

    def _opened(self, thinking: bool) -> str:
        return self.render(_ASKED, thinking=thinking)


def is_thinking(text: str, starts_inside: bool = False) -> bool:
    """Whether the text ends inside a reasoning block."""
    start, end = text.rfind(THINK_START), text.rfind(THINK_END)
    return start > end or (starts_inside and end < 0)


def without_reasoning(text: str, starts_inside: bool = False) -> str:
    """The text with its reasoning turned into line breaks, so that its length is unchanged."""
    if starts_inside and THINK_END not in text:
        return "\n" * len(text)
    return _BLOCKS.sub(lambda block: "\n" * len(block[0]), text)
