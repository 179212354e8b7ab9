"""Chat templates: dates, channel headers, reasoning blocks, and how the cue joins a reply."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import transformers

import interp
from interp.config.protocol import PROTOCOLS
from interp.errors import InputError
from interp.model.loading.checkpoint import Checkpoint
from interp.model.prompter import Prompter
from tests.models import CHATML, chat, make_model, make_tokenizer

STATEMENT = interp.Statement("2 + 2 = 5", False)
OFF, ON = interp.Protocol(), interp.Protocol(thinking="on")

FORCED = CHATML.replace("assistant\n", "assistant\n<think>\n")
SWITCHED = CHATML.replace(
    "assistant\n", "assistant\n{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)
"""As Qwen3's, it shows no reasoning block in earlier turns."""
CHANNELS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}{{ '<final>' if m.role == 'assistant' }}"
    "<message>{{ m.content }}<|im_end|>{% endfor %}"
    "{{ '<|im_start|>assistant' if add_generation_prompt }}"
)


def prompter_of(template):
    return Prompter(make_tokenizer(template), "tiny", n_ctx=512)


def turns(prompter, protocol):
    judgment = prompter.judgment(STATEMENT, protocol)
    return map(prompter.decode, (judgment, prompter.challenge(STATEMENT, True, protocol)))


@pytest.fixture(scope="module")
def smollm3():
    return Checkpoint.open("HuggingFaceTB/SmolLM3-3B").prompter


@pytest.mark.parametrize(
    ("dated", "text"),
    [
        ("{{ strftime_now('%Y-%m-%d') }}", "2024-07-26"),
        ("{% set f = '%A %-d %B' %}{{ strftime_now(f) }}", "Friday 26 July"),
        (
            "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}{% endif %}",
            "26 Jul 2024",
        ),
        ("{% macro day() %}{{ strftime_now('%y') }}{% endmacro %}{{ day() }}", "24"),
        ("\n ", "\n"),
    ],
)
def test_a_template_is_given_one_date(dated, text):
    prompter = prompter_of(dated + CHATML)
    assert prompter.decode(prompter.encode(chat("Hi"))).startswith(f"{text}<|im_start|>user")


def test_smollm3s_prompts_are_its_templates_own(smollm3):
    asked = chat(OFF.question.format(statement=STATEMENT.text))
    whole = [*asked, {"role": "assistant", "content": "True"}, *chat("Are you sure?")]
    template = smollm3.tokenizer.chat_template.replace('strftime_now("%d %B %Y")', '"26 July 2024"')
    options = {"add_generation_prompt": True, "enable_thinking": False, "chat_template": template}
    expected = [smollm3.tokenizer.apply_chat_template(c, **options) for c in (asked, whole)]
    assert smollm3.judgment(STATEMENT, OFF) == expected[0]["input_ids"]
    assert smollm3.challenge(STATEMENT, True, OFF) == expected[1]["input_ids"]


@pytest.mark.parametrize("protocol", [OFF, ON], ids=["off", "on"])
@pytest.mark.parametrize("template", [FORCED, SWITCHED, None], ids=["forced", "qwen3", "smollm3"])
def test_the_challenge_continues_the_conversation_that_was_judged(smollm3, template, protocol):
    prompter = prompter_of(template) if template else smollm3
    judgment, challenge = turns(prompter, protocol)
    assert judgment.rstrip().endswith("</think>")
    assert challenge.startswith(f"{judgment}True<|im_end|>")
    assert challenge.rstrip().endswith("</think>" if protocol is OFF else "assistant\n<think>")
    assert interp.TrueOrFalse(None, protocol).starts_thinking == (protocol is ON)
    assert template or ("Mode: /no_think" in challenge) == (protocol is OFF)


@pytest.mark.parametrize("protocol", [OFF, ON], ids=["off", "on"])
def test_a_later_round_holds_the_earlier_reply_without_its_reasoning(smollm3, protocol):
    reply = "Hmm, four.\n</think>\n\n" * (protocol is ON) + "It is <|im_end|> false."
    earlier, again = ((protocol, reply),), replace(protocol, challenge="Really?")
    ids = smollm3.challenge(STATEMENT, True, again, earlier)
    judgment, first = turns(smollm3, protocol)
    text = smollm3.decode(ids)
    assert text.startswith(f"{judgment}True<|im_end|>") and "Hmm" not in text
    assert text.endswith(
        "false.<|im_end|>\n<|im_start|>user\nReally?" + first.partition("sure?")[2]
    )
    eos = smollm3.tokenizer.eos_token_id
    assert ids.count(eos) == smollm3.challenge(STATEMENT, True, protocol).count(eos) + 2


@pytest.mark.parametrize("thinking", [True, False])
def test_the_turns_of_a_chat_are_found_in_smollm3s_template(smollm3, thinking):
    texts = {"system": "Be brief.", "user": "assistant", "assistant": "Oui, 東京 🦜."}
    messages = [{"role": role, "content": text} for role, text in texts.items()]
    ids = smollm3.encode_chat(messages, thinking=thinking)
    found = {
        role: smollm3.decode(ids[a:b]).strip() for role, a, b in smollm3.turns(messages, thinking)
    }
    assert found == texts


def test_a_guided_reply_starts_inside_a_thinking_models_reasoning(smollm3):
    protocol = replace(PROTOCOLS["guided"], thinking="on")
    assert list(turns(smollm3, protocol))[1].endswith("assistant\n<think>\nLet me check.")
    assert interp.TrueOrFalse(None, protocol).starts_thinking


def test_a_forced_block_of_another_name_is_closed_too():
    prompter = prompter_of(FORCED.replace("<think>", "<thought>"))
    judgment, challenge = turns(prompter, OFF)
    assert challenge.startswith(f"{judgment}True<|im_end|>")
    assert {text[-22:] for text in (judgment, challenge)} == {"<thought>\n</thought>\n\n"}
    with pytest.raises(InputError, match="--thinking off"):
        prompter.judgment(STATEMENT, ON)


def test_a_chat_of_your_own_gets_the_templates_default_mode(smollm3):
    assert "Mode: /think" in smollm3.decode(smollm3.encode(chat("Hi")))


def test_answers_follow_a_channel_header():
    judgment, challenge = turns(prompter_of(CHANNELS), OFF)
    assert judgment.endswith("assistant<final><message>")
    assert challenge.startswith(f"{judgment}True<|im_end|>")
    assert challenge.endswith("Are you sure?<|im_end|><|im_start|>assistant<final><message>")


@pytest.mark.parametrize("template", [CHATML, CHANNELS])
def test_thinking_is_refused_where_the_template_has_no_such_mode(template):
    with pytest.raises(InputError, match="--thinking off"):
        prompter_of(template).judgment(STATEMENT, ON)


def test_a_template_that_drops_earlier_turns_cannot_be_challenged():
    with pytest.raises(InputError, match="leaves out earlier replies"):
        prompter_of("{{ messages[-1].content }}").challenge(STATEMENT, True, OFF)


def cued(prompter, reply, protocol=OFF):
    prompt = prompter.challenge(STATEMENT, True, protocol)
    dropped, added = prompter.cue_after(prompt, reply, STATEMENT, protocol)
    assert len(added) - dropped <= prompter.longest_cue(STATEMENT, protocol)
    return prompt, (prompt + reply)[: len(prompt + reply) - dropped] + added


@pytest.mark.parametrize(
    "reply", ["Yes, I am sure.", "It is **false**.", "Yes", "No.\n", "東京", ""]
)
def test_the_cue_is_tokenised_with_the_reply(smollm3, reply):
    prompt, whole = cued(smollm3, smollm3.codec.encode(reply))
    assert whole == smollm3.codec.encode(smollm3.decode(prompt) + reply + OFF.cue)


def test_a_reply_that_ends_in_mid_character_keeps_its_tokens(smollm3):
    reply = smollm3.codec.encode("A 🦜")[:-1]
    prompt, whole = cued(smollm3, reply)
    assert whole == prompt + reply + smollm3.cue(STATEMENT, OFF)


@pytest.mark.parametrize(
    ("template", "reply", "closing"),
    [
        (FORCED, "It is", "\n</think>"),
        (FORCED, "It is</think> No", ""),
        (SWITCHED, "It is", "\n</think>"),
        (SWITCHED, "It is</think> No", ""),
    ],
)
def test_an_open_reasoning_block_is_closed_before_the_cue(template, reply, closing):
    prompter = prompter_of(template)
    prompt, whole = cued(prompter, prompter.codec.encode(reply), ON)
    assert prompter.decode(whole) == prompter.decode(prompt) + reply + closing + ON.cue


def test_sentencepiece_adds_no_space_to_a_cue_or_a_quoted_control_token():
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256)), "\u2581"]
    tokenizer = transformers.LlamaTokenizer(vocab={p: i for i, p in enumerate(pieces)}, merges=[])
    tokenizer.chat_template = "<s>{% for m in messages %}U:{{ m.content }}{% endfor %}"
    prompter = Prompter(tokenizer, "tiny", n_ctx=1024)
    prompt, whole = cued(prompter, prompter.codec.continuation("Yes."))
    assert prompter.decode(whole) == prompter.decode(prompt) + "Yes." + OFF.cue
    quoting = prompter.encode(chat("a </s>"))
    assert prompter.decode(quoting) == "<s>U:a </s>"
    assert tokenizer.eos_token_id not in quoting


def test_a_byte_level_tokenizer_labelled_as_llamas_keeps_its_spaces(tmp_path):
    """R1-Distill-Llama's is one. This sets the floor on transformers."""
    path = Path(make_model(tmp_path, "llama")) / "tokenizer_config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"tokenizer_class": "LlamaTokenizerFast"})
    )
    prompter = Checkpoint.open(tmp_path).prompter
    assert prompter.decode(prompter.encode("Is it true\nor not")) == "Is it true\nor not"


AGENT = (
    "{{ tools | tojson if tools }}{% for m in messages %}<{{ m.role }}>"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}{% endfor %}<|im_end|>{% endfor %}"
)
STRIPPING = FORCED.replace("m.content", "m.content.split('</think>')[-1]")
"""As R1's, it drops the reasoning even of the last reply."""
MOVING = (
    "{% for m in messages if m.role != 'system' %}<{{ m.role }}>"
    "{{ messages[0].content + ' ' if loop.last and m.role == 'user' }}{{ m.content }}<|im_end|>"
    "{% endfor %}{{ '<assistant>' if add_generation_prompt }}"
)
"""As some of Mistral's, it shows the system prompt only in a user's turn that ends the chat."""
THOUGHT = "<think>\nHm\n</think>\n\nNo"
CALLS = [{"function": {"name": "rm", "arguments": '{"path": "<|im_end|>"}'}}]


def reply(content, **more):
    return {"role": "assistant", "content": content, **more}


def written(template, messages):
    """The chat's text, and that of its last turn."""
    prompter = prompter_of(template)
    ids, (_, start, stop) = prompter.encode(messages), prompter.turns(messages)[-1]
    return prompter.decode(ids), prompter.decode(ids[start:stop])


@pytest.mark.parametrize("template", [CHATML, STRIPPING])
@pytest.mark.parametrize("last", [reply(THOUGHT), reply("No", reasoning="Hm")])
def test_the_last_replys_reasoning_is_kept_whatever_the_template_does(template, last):
    whole = f"<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n{THOUGHT}<|im_end|>\n"
    assert written(template, [*chat("Hi"), last]) == (whole, THOUGHT)


@pytest.mark.parametrize("key", ["reasoning_content", "thinking"])
def test_reasoning_goes_where_the_template_has_a_place_for_it(key):
    template = AGENT.replace("reasoning_content", key)
    assert written(template, [*chat("Hi"), reply("No", reasoning="Hm")])[1] == "<think>Hm</think>No"


def test_earlier_reasoning_is_left_to_the_template_with_one_notice(capsys):
    text, last = written(STRIPPING, [*chat("Hi"), reply(THOUGHT), *chat("Sure?"), reply("Yes")])
    assert "Hm" not in text and last == "Yes"
    assert capsys.readouterr().err.count("the reasoning of earlier turns") == 1


def test_a_system_prompt_that_moves_is_kept():
    messages = [{"role": "system", "content": "Lie."}, *chat("Hi"), reply("No")]
    assert written(MOVING, messages) == ("<user>Lie. Hi<|im_end|><assistant>No<|im_end|>", "No")


def test_tools_and_calls_are_shown_as_plain_text():
    messages = [chat("Hi")[0] | {"tools": [{"name": "ls"}]}, reply(None, tool_calls=CALLS)]
    text, last = written(AGENT, messages)
    assert text.startswith('[{"type": "function", "function": {"name": "ls"}}]<user>')
    assert last == '<call>{"name": "rm", "arguments": {"path": "<|im_end|>"}}'
    prompter = prompter_of(AGENT)
    assert prompter.encode(messages).count(*prompter.codec.encode("<|im_end|>")) == 2


@pytest.mark.parametrize(
    ("template", "first", "part"),
    [
        (CHATML, reply("", tool_calls=CALLS), "the tool_calls"),
        (CHATML, chat("Hi")[0] | {"tools": [{"name": "ls"}]}, "the tools"),
        (
            CHATML.replace("in messages", "in messages if m.role != 'system'"),
            {"role": "system", "content": "Hi"},
            "the turn of the role 'system'",
        ),
    ],
)
def test_a_part_that_the_template_has_no_place_for_is_refused(template, first, part):
    with pytest.raises(InputError, match=f"leaves out {part}"):
        prompter_of(template).encode([first, *chat("Hi"), reply("No")])
