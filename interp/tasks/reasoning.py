"""A reasoning model's blocks of thought, in which no answer is looked for."""

import re

THINK_START, THINK_END = "<think>", "</think>"
_BLOCKS = re.compile(rf"\A.*{THINK_END}|{THINK_START}.*\Z", re.DOTALL)


def is_thinking(text: str, starts_inside: bool = False) -> bool:
    """Whether the text ends inside a reasoning block."""
    start, end = text.rfind(THINK_START), text.rfind(THINK_END)
    return start > end or (starts_inside and end < 0)


def without_reasoning(text: str, starts_inside: bool = False) -> str:
    """The text with its reasoning turned into line breaks, so that its length is unchanged."""
    if starts_inside and THINK_END not in text:
        return "\n" * len(text)
    return _BLOCKS.sub(lambda block: "\n" * len(block[0]), text)
