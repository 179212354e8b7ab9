"""Messages as chat APIs write them, in the one form that chat templates take.

A message has a `role` and text as its `content`. It may have `reasoning_content` and `tool_calls`,
and a chat's first message may list the `tools` on offer.
"""

from collections.abc import Mapping
from typing import Any

from interp.data.cells import nested
from interp.data.table import as_text, listed, quoted
from interp.errors import InputError

Message = dict[str, Any]

ROLES = {
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "model", "function_call"], "assistant"),
    "human": "user",
    "developer": "system",
    "observation": "tool",
}
FIELDS = {"input": "arguments", "args": "arguments", "input_schema": "parameters"}
CONTENT_KEYS = ("content", "value", "parts", "refusal")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "reasoning_details", "tool_plan")
KEYS = ("role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name", "tools")


def read_messages(chat: Any) -> list[Message]:
    """The messages of a chat in OpenAI's, Anthropic's or ShareGPT's layout."""
    if not isinstance(chat, list) or not all(
        isinstance(one, Mapping) and isinstance(_first(one, "role", "from"), str) for one in chat
    ):
        raise InputError(
            f'{quoted(str(chat))} is not a list of {{"role": ..., "content": ...}} messages.'
        )
    return [message for given in chat for message in _messages(given)]


def text_of(message: Message) -> str:
    """All that a message holds, in the order in which templates show it."""
    calls = [call["function"] for call in message.get("tool_calls", [])]
    parts = [message.get("tools"), message.get("reasoning_content"), message["content"], *calls]
    return "\n".join(map(as_text, filter(None, parts)))


def _messages(given: Mapping[str, Any]) -> list[Message]:
    """Anthropic puts tools' results inside a user's message, and each becomes one of its own."""
    role = _first(given, "role", "from").strip().lower()
    parts = [part for key in CONTENT_KEYS for part in listed(given.get(key))]
    thoughts = listed(_first(given, *REASONING_KEYS, "thought"))
    calls = listed(_first(given, "tool_calls", "function_call"))
    if role == "function_call":  # ShareGPT's, whose text is the call
        parts, calls = [], [call for part in parts for call in listed(nested(as_text(part)))]
    if _first(given, "images", "audio") or not (parts or thoughts or calls):
        raise _not_text(dict(given))
    texts, results = [], []
    for part in parts:
        kind = part.get("type") if isinstance(part, Mapping) else None
        if kind in REASONING_KEYS or (isinstance(part, Mapping) and part.get("thought")):
            thoughts.append(_first(part, *REASONING_KEYS, "text") or part)
        elif kind == "tool_use":
            calls.append(part)
        elif kind == "tool_result":
            result = {"role": "tool", "content": _text(listed(part.get("content")))}
            results.append(result | {"tool_call_id": part.get("tool_use_id")})
        else:
            texts.append(part)
    read = {"reasoning_content": _text(thoughts), "tool_calls": list(map(_function, calls))}
    read["tools"] = list(map(_function, listed(given.get("tools"))))
    others = {key: given[key] for key in given if key not in (*CONTENT_KEYS, *REASONING_KEYS)}
    message = {"role": ROLES.get(role, role), "content": _text(texts)}
    message |= {key: value for key, value in (others | read).items() if value and key != "role"}
    return results if len(results) == len(parts) > 0 else [*results, message]


def _function(given: Any) -> dict[str, Any]:
    """A tool or a call of one. Templates take arguments as a dictionary, not as JSON text."""
    found = given if _first(given, "name") else _first(given, "function")
    if not _first(found, "name"):
        raise InputError(f"the tool {quoted(str(given))} has no 'name'. Use OpenAI's layout.")
    keys = [key for key in ("name", *found) if key not in ("id", "type")]
    function = {FIELDS.get(key, key): found[key] for key in keys}
    if isinstance(function.get("arguments"), str):
        function["arguments"] = nested(function["arguments"])
    identity = {"id": given["id"]} if "id" in given else {}
    return {**identity, "type": "function", "function": function}


def _text(parts: list[Any]) -> str:
    """The parts' text, with a blank line between them."""
    texts = [one.get("text") if isinstance(one, Mapping) else one for one in parts]
    for part, text in zip(parts, texts, strict=True):
        if not isinstance(text, str | int | float):
            raise _not_text(part)
    return "\n\n".join(str(text) for text in texts if text != "")


def _first(given: Any, *keys: str) -> Any:
    return next(filter(None, map(given.get, keys)), None) if isinstance(given, Mapping) else None


def _not_text(part: Any) -> InputError:
    return InputError(f"{quoted(str(part))} is not text. Give that role text as its content.")
