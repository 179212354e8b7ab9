"""Replies in steps, with the first wrong step marked, as BIG-Bench Mistake publishes them."""

import re

from interp.data.cells import nested
from interp.data.columns import tidy
from interp.data.table import quoted
from interp.errors import InputError

STEPS_NAMES = ("steps",)
ASKED_NAMES = ("input", "question", "problem", "prompt")
MISTAKE_NAMES = ("mistake_index",)
_NO_MISTAKE = re.compile(r"|none|null|nan|n/?a|-1(?:[.,]0*)?", re.IGNORECASE)


def read_steps(cell: str) -> tuple[str, ...]:
    steps = nested(cell)
    if not (steps and isinstance(steps, list) and all(isinstance(one, str) for one in steps)):
        raise InputError(
            f'the steps are {quoted(cell)}. Give a list of texts, as in ["First...", "Then..."].'
        )
    if "" in (steps := tuple(map(tidy, steps))):
        raise InputError(f"the step with index {steps.index('')} is empty. Give it some words.")
    return steps


def read_mistake(cell: str, steps: int) -> int | None:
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
