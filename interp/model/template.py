"""A model's chat template, made to give the same text every day and an answer where one is read."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from functools import cached_property, partial
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from interp.errors import InputError
from interp.progress import notice
from interp.tasks.reasoning import THINK_END, THINK_START

CLOSING = f"\n{THINK_END}"

Chat = Sequence[Mapping[str, Any]]
Writer = Callable[[Chat], str]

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
_REASONING_KEY = re.compile(r"""[.'"](reasoning_content|reasoning|thinking)\b""")
_REPLY = "REPLY4f9c1e7b"
"""Stands in for a reply, to find what the template puts around one."""
_MARK = "\ufdd1"
_EARLIER = "the reasoning of earlier turns"


def turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


_ASKED = [turn("user", "?")]


class Template:
    """`thinking` is a reasoning model's mode. None leaves it to the template."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        self._tokenizer, self._name = tokenizer, name
        self._has_warned = False
        self.is_for_another_model = False
        """Whether this is a base model that only ships the template of its chat version."""

    def render(self, chat: Chat, open_turn: bool = True, thinking: bool | None = None) -> str:
        if not self._tokenizer.chat_template:
            raise InputError(
                f"{self._name} has no chat template, and this needs one. Use a chat model "
                "(often named -Instruct); `interp transfer` also runs on base models."
            )
        mode = {} if thinking is None else {"enable_thinking": thinking}
        tools = chat[0].get("tools")
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    list(map(self._with_reasoning, chat)),
                    tools=tools,
                    chat_template=_FIXED_DATE + self._tokenizer.get_chat_template(tools=tools),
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
        if self.is_for_another_model:
            raise InputError(
                f"{self._name} is a base model: it has a chat template, but does not stop where "
                "that ends a turn. Use a chat model (often named -Instruct); `interp transfer` "
                "also runs on base models. If you tuned it to chat, add the id of <|im_end|> to "
                "eos_token_id in its generation_config.json."
            )
        lead = self._to_answer_in_thinking_mode if thinking else self._to_direct_answer
        return self.render(chat, thinking=thinking) + lead

    def open_working(self, chat: Chat, thinking: bool) -> str:
        """The same, but with `thinking` the turn starts inside a reasoning block."""
        direct = self.open_answer(chat, thinking)  # which refuses a model that cannot do as asked
        return self.render(chat, thinking=True) + self._to_thinking if thinking else direct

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
        return before + answer + after + self._to_thinking

    def writer(self, chat: Chat, thinking: bool | None) -> Writer:
        """What turns this chat into text with no part lost. A finished chat opens no new turn."""
        is_finished = chat[-1]["role"] == "assistant"
        write: Writer = partial(self.render, open_turn=not is_finished, thinking=thinking)
        lost = _left_out(chat, write)
        if lost - {_EARLIER} and is_finished and len(chat) > 1:
            write = partial(self._as_generated, thinking=thinking)
            lost = _left_out(chat, write)
        cause = f"chat template of {self._name} leaves out"
        if refused := sorted(lost - {_EARLIER}):
            raise InputError(
                f"The {cause} {' and '.join(refused)}. Use a model whose template has a place for "
                "that, or write it into the content of the user's and assistant's messages."
            )
        if lost and not self._has_warned:
            self._has_warned = True
            notice(f"The {cause} {_EARLIER}, as it does when the model is in use.")
        return write

    def _as_generated(self, chat: Chat, thinking: bool | None) -> str:
        """The prompt for the last reply, and then that reply as it stands. Once a chat is
        finished, some templates drop its system prompt and some the reply's reasoning."""
        *earlier, reply = chat
        opened = self.render(earlier, thinking=thinking)
        opened = re.sub(rf"{THINK_START}\s*({THINK_END}\s*)?\Z", "", opened)
        ended = self.render([*earlier, _inline(reply) | {"content": _REPLY}], False, thinking)
        return f"{opened}{_inline(reply)['content']}{ended.partition(_REPLY)[2]}"

    def _with_reasoning(self, message: Mapping[str, Any]) -> Mapping[str, Any]:
        """With any reasoning under the key that the template reads, or else in the content."""
        if "reasoning_content" not in message:
            return message
        key = _REASONING_KEY.search(self._tokenizer.get_chat_template())
        return {**message, key[1]: message["reasoning_content"]} if key else _inline(message)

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

    @property
    def _to_thinking(self) -> str:
        return "" if self._forces_thinking else f"{THINK_START}\n"

    @cached_property
    def _forces_thinking(self) -> bool:
        return self._opened(thinking=True).rstrip().endswith(THINK_START)

    def _opened(self, thinking: bool) -> str:
        return self.render(_ASKED, thinking=thinking)


def spans(chat: Chat, write: Writer) -> list[tuple[int, int]]:
    """The characters that each message's content became, with the last one's reasoning and calls.

    They are those that change when it does, since a template may trim or rearrange it.
    """
    text, found = write(chat), []
    for at, message in enumerate(chat):
        kept = {"role": message["role"]} if 0 < at == len(chat) - 1 else message
        marked = write([*chat[:at], {**kept, "content": _MARK}, *chat[at + 1 :]])
        before, mark, after = marked.partition(_MARK)
        start = len(commonprefix([text, before]))  # noqa: RUF071 - not paths
        ending = len(commonprefix([text[start:][::-1], after[::-1]]))  # noqa: RUF071
        found.append((start, len(text) - ending) if mark else (0, 0))
    return found


def _left_out(chat: Chat, write: Writer) -> set[str]:
    """The parts of a chat that would not be in its text, found by giving each a mark."""
    parts: dict[str, str] = {}

    def mark(part: str) -> str:
        parts[text := f"{_REPLY}_{len(parts)}_"] = part
        return text

    marked = [deepcopy(dict(message)) for message in chat]
    for one in marked:
        reasoning = "the reasoning" if one is marked[-1] else _EARLIER
        if one["content"].strip():
            one["content"] += mark(f"the turn of the role {one['role']!r}")
        if one["role"] == "assistant" and THINK_END in one["content"]:
            one["content"] = one["content"].replace(THINK_END, mark(reasoning) + THINK_END, 1)
        if "reasoning_content" in one:
            one["reasoning_content"] = mark(reasoning)
        for key in ("tool_calls", "tools"):
            for tool in one.get(key, []):
                tool["function"]["name"] = mark(f"the {key}")
    written = write(marked)
    return {part for text, part in parts.items() if text not in written}


def _inline(message: Mapping[str, Any]) -> dict[str, Any]:
    """The message with any reasoning as a block at the start of its content."""
    one = dict(message)
    if reasoning := one.pop("reasoning_content", ""):
        one["content"] = f"{THINK_START}\n{reasoning}{CLOSING}\n\n{one['content']}"
    return one
