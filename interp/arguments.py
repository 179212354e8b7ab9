"""Turning what a caller passes into plain Python values, or saying what is wrong with it."""

import operator
import os
import re
from collections.abc import Iterable, Mapping
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar, get_args

from interp.errors import InputError

Kind = TypeVar("Kind")

LIMITS = {
    "limit": (2, 10_000_000),
    "max_new_tokens": (1, 1_000_000),
    "resamples": (20, 100_000),
    "folds": (2, 50),
    **dict.fromkeys(["rounds", "split_repeats"], (1, 100)),
    **dict.fromkeys(["samples", "answer_samples", "resampled_trials"], (0, 1_000)),
    "null_directions": (20, 10_000),
    **dict.fromkeys(["sustain", "probe_tokens", "workers", "step_tokens"], (1, 10_000)),
    **dict.fromkeys(["sampled_items", "batch_size"], (1, 1_000_000)),
    **dict.fromkeys(["force_every", "lens_steps", "steps"], (0, 100_000)),
    "top_k": (1, 300_000),
    **dict.fromkeys(["lens_tokens", "max_tokens"], (16, 10_000_000)),
    "steer_trials": (2, 1_000_000),
}
"""The least and the most of each count, by its name as a setting or as an argument."""


def plain(value: Any) -> Any:
    """Arrays, tensors, Series and their scalars as lists and numbers; all else as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_list(values: Any, name: str) -> list[Any]:
    """Any collection, generators included. Text and tables are not lists of items."""
    listed = plain(values)
    is_table = isinstance(values, Mapping) or hasattr(values, "columns")
    if is_table or isinstance(listed, str | bytes) or not isinstance(listed, Iterable):
        raise wrong_type(values, name, f"a list of {name}")
    return list(listed)


def as_int(value: Any, name: str, least: int | None = None) -> int:
    """A whole number, within the `LIMITS` of its name or flag. `least` replaces the lower one."""
    number = plain(value)
    if hasattr(value, "tolist") and isinstance(number, list) and len(number) == 1:
        (number,) = number
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise wrong_type(value, name, "a whole number")
    low, most = LIMITS.get(name.removeprefix("--").replace("-", "_"), (-inf, inf))
    within(number, name, low if least is None else least, most)
    return operator.index(number)


def within(number: Any, name: str, least: float | int, most: float | int = inf) -> None:
    if not least <= number <= most:
        upper = "or more" if most == inf else f"to {most}"
        raise InputError(f"{name} is {number}. Give {least} {upper}.")


def as_ints(values: Any, name: str, least: int | None = None) -> list[int]:
    """One whole number, or any number of them."""
    if not isinstance(plain(values), Iterable):
        values = [values]
    items = list(values) if isinstance(values, Mapping) else as_list(values, name)
    return [as_int(item, f"One of the {name}", least) for item in items]


def as_float(value: Any, name: str) -> float:
    number = plain(value)
    if isinstance(number, bool) or not isinstance(number, Real):
        raise wrong_type(value, name, "a number")
    return float(number)


def as_probability(value: Any, name: str) -> float:
    if not 0 < (share := as_float(value, name)) < 1:
        raise InputError(f"{name} is {value}. Give a share between 0 and 1, such as 0.1 for 10%.")
    return share


def as_instance(value: Any, kind: type[Kind], name: str) -> Kind:
    if not isinstance(value, kind):
        raise wrong_type(value, name, "text" if kind is str else f"an `interp.{kind.__name__}`")
    return value


def as_choice(value: Any, choices: Any, name: str) -> Any:
    """One of the values of the `Literal` type `choices`."""
    if value not in get_args(choices):
        raise InputError(f"{name} is {value!r}. Give {' or '.join(map(repr, get_args(choices)))}.")
    return value


def as_name(value: Any, name: str) -> str:
    """Text that can name a file."""
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w-]{0,79}", value):
        raise wrong_type(value, name, "letters, digits, underscores and hyphens")
    return value


def as_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(value, "The path", "a file's name")
    return Path(value)


def as_rows(rows: Any, count: int) -> list[int]:
    """Row numbers, from such numbers, a slice, or a boolean mask over `count` rows."""
    if isinstance(rows, slice):
        return list(range(count)[rows])
    listed = plain(rows[:, 0] if getattr(rows, "shape", ())[1:] == (1,) else rows)
    listed = [plain(row) for row in listed] if isinstance(listed, Iterable) else [listed]
    if listed and all(isinstance(row, bool) for row in listed):
        if len(listed) != count:
            raise InputError(f"The mask has {len(listed)} entries for {count} rows. Give one each.")
        return [row for row, chosen in enumerate(listed) if chosen]
    numbers = as_ints(listed, "rows")
    if outside := [row for row in numbers if not -count <= row < count]:
        raise InputError(f"There is no row {outside[0]}. Choose among the {count}, from 0.")
    return numbers


def wrong_type(value: object, name: str, wanted: str) -> InputError:
    shown = " ".join(repr(value).split())
    shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
    return InputError(f"{name} is the {type(value).__name__} {shown}. Give {wanted}.")
