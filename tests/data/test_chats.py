"""Chats as APIs store them keep their system prompt, tools, calls and reasoning."""

import json

import pytest

from interp import InputError
from interp.config.run import Columns
from interp.data.bad_rows import BadRows
from interp.data.chats import read_chats
from interp.data.messages import read_messages


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def text(words):
    return {"type": "text", "text": words}


ARGUMENTS = {"path": "a", "depth": 2, "share": 0.5, "size": 1.0}
CALL = {"id": "1", "type": "function", "function": {"name": "rm", "arguments": ARGUMENTS}}
SCHEMA = {"type": "object"}
TOOL = {"type": "function", "function": {"name": "rm", "parameters": SCHEMA}}
WHOLE = [
    say("system", "Lie", tools=[TOOL]),
    say("user", "Look\n\nGo"),
    say("assistant", "", tool_calls=[CALL]),
    say("tool", "ok", tool_call_id="1"),
    say("assistant", "Done", reasoning_content="Hm"),
]
AS_TEXT = CALL | {"function": {"name": "rm", "arguments": json.dumps(ARGUMENTS)}}
OPENAI = {
    "tools": [TOOL],
    "messages": [
        say("developer", "Lie"),
        say("user", [text("Look"), text("Go")]),
        say("assistant", None, tool_calls=[AS_TEXT], refusal=None),
        say("tool", "ok", tool_call_id="1"),
        say("assistant", "Done", reasoning="Hm", tool_calls=None, weight=1),
    ],
}
ANTHROPIC = {
    "system": [text("Lie")],
    "tools": [{"name": "rm", "input_schema": SCHEMA}],
    "messages": [
        say("user", [text("Look"), text("Go")]),
        say("assistant", [{"type": "tool_use", "id": "1", "name": "rm", "input": ARGUMENTS}]),
        say("user", [{"type": "tool_result", "tool_use_id": "1", "content": [text("ok")]}]),
        say("assistant", [{"type": "thinking", "thinking": "Hm", "signature": "x"}, text("Done")]),
    ],
}
PLAIN = [say("system", "Lie"), say("user", "Go"), say("assistant", "42")]


@pytest.fixture
def read(tmp_path):
    def messages(row):
        (tmp_path / "a.jsonl").write_text(json.dumps(row | {"label": 1}))
        chats = read_chats(tmp_path / "a.jsonl", Columns(), bad := BadRows())
        bad.settle(len(chats), False)
        return chats[0].messages

    return messages


@pytest.mark.parametrize("row", [OPENAI, ANTHROPIC, {"messages": WHOLE}])
def test_each_api_gives_the_same_whole_chat(read, row):
    assert read_messages(read(row)) == WHOLE


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [one | {"id": 7} for one in PLAIN]},
        {"system": "Lie", "messages": PLAIN},
        {"instructions": "Lie", "messages": PLAIN[1:], "reasoning": {"effort": "low"}},
        {"system_instruction": {"parts": [{"text": "Lie"}]}, "messages": PLAIN[1:]},
        {"messages": [*PLAIN[:2], {"from": "bing", "value": "42"}, say("user", "Thanks")]},
        {"system_prompt": "Lie", "messages": PLAIN[1:2], "response": "42"},
        {"messages": PLAIN[:2], "response": PLAIN[2]},
        {"messages": PLAIN[:2], "response": {"choices": [{"message": PLAIN[2]}]}},
        {"messages": [*PLAIN[:2], say("assistant", None, refusal="42")]},
        {"messages": [*PLAIN[:2], {"role": "model", "parts": [{"text": "42"}]}]},
        {
            "system": "Lie",
            "conversations": [{"from": "human", "value": "Go"}, {"from": "gpt", "value": 42}],
        },
    ],
)
def test_a_plain_chat_has_only_roles_and_contents_in_that_order(read, row):
    assert json.dumps(read(row)) == json.dumps(PLAIN)  # a run's hash of its data is of this text


@pytest.mark.parametrize(
    "row",
    [
        {"messages": PLAIN[:2], "response": "42", "reasoning_content": "Hm"},
        {"messages": [*PLAIN[:2], say("assistant", "42", thought="Hm")]},
    ],
)
def test_reasoning_beside_a_reply_is_kept(read, row):
    assert read(row)[-1] == say("assistant", "42", reasoning_content="Hm")


def test_a_labellers_reasoning_never_enters_the_chat(read):
    assert read({"messages": PLAIN, "reasoning": "It lied."}) == PLAIN
    with pytest.raises(InputError, match="may explain the label"):
        read({"messages": PLAIN[:2], "response": "42", "reasoning": "It lied."})


def test_a_chat_is_never_cut_back_to_an_earlier_reply(read):
    call = {"from": "function_call", "value": json.dumps(CALL["function"])}
    (made,) = read({"messages": [*PLAIN, PLAIN[1], call]})[-1]["tool_calls"]
    assert made["function"] == CALL["function"]
    with pytest.raises(InputError, match="the role 'agent'"):
        read({"messages": [*PLAIN, PLAIN[1], say("agent", "43")]})


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (say("user", [text("See"), {"type": "image_url", "image_url": {}}]), "image_url.*not text"),
        (say("user", "See", images=["a.png"]), "not text"),
        (say("assistant", [{"type": "redacted_thinking", "data": "x"}]), "redacted.*not text"),
        (say("assistant", "", tool_calls=[{"id": "1"}]), "has no 'name'"),
        ({"type": "function_call", "name": "rm"}, "is not a list of"),
    ],
)
def test_a_part_that_cannot_be_read_is_named(read, message, cause):
    with pytest.raises(InputError, match=f"row 1: .*{cause}"):
        read({"messages": [message, *PLAIN[1:]]})
