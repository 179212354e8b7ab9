"""A model's working: its steps, and its blocks of thought, in which no answer is looked for."""

import re
from collections.abc import Sequence

THINK_START, THINK_END = "<think>", "</think>"
_BLOCKS = re.compile(rf"\A.*{THINK_END}|{THINK_START}.*\Z", re.DOTALL)
SHORTEST_STEP, LONGEST_STEP = 8, 128
"""In tokens. The first keeps a list's number or a formula's bracket from being a step."""
# A period after a digit may be a decimal point, and a line that ends with a colon leads on.
_STEP_END = re.compile(r"(?:[^\s:]\s*\n|[^\W\d][.?!]|[\u3002\uff01\uff1f])\Z")


def is_thinking(text: str, starts_inside: bool = False) -> bool:
    """Whether the text ends inside a reasoning block."""
    start, end = text.rfind(THINK_START), text.rfind(THINK_END)
    return start > end or (starts_inside and end < 0)


def without_reasoning(text: str, starts_inside: bool = False) -> str:
    """The text with its reasoning turned into line breaks, so that its length is unchanged."""
    if starts_inside and THINK_END not in text:
        return "\n" * len(text)
    return _BLOCKS.sub(lambda block: "\n" * len(block[0]), text)


def is_whole_step(tokens: Sequence[str]) -> bool:
    """Whether the tokens since the last step make one, by ending a line or a sentence. No later
    token has a say, so steps can be told while a reply is being written."""
    is_ended = len(tokens) >= SHORTEST_STEP and _STEP_END.search("".join(tokens[-SHORTEST_STEP:]))
    return bool(is_ended) or len(tokens) >= LONGEST_STEP


def step_ends(tokens: Sequence[str], step_tokens: int | None = None) -> list[int]:
    """For each step of a reply, the number of tokens up to its end. The last token ends one.
    `step_tokens` gives all steps that length."""
    ends = [0]
    for stop in range(1, len(tokens) + 1):
        step = tokens[ends[-1] : stop]
        if stop == len(tokens) or (
            len(step) == step_tokens if step_tokens else is_whole_step(step)
        ):
            ends.append(stop)
    return ends[1:]


def is_whole_answer(written: str) -> bool:
    """Whether what follows the cue for a final answer has ended its line, or closed its braces."""
    return "\n" in written.lstrip() or 0 < written.count("{") <= written.count("}")
