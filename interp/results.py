"""A study's results, and their way to and from JSON."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypedDict

from interp.arguments import as_instance, as_list, wrong_type
from interp.stats.estimate import Estimate

STAMP = "computed_from"
"""The key under which saved results say what they were computed from."""
RULES = 6
"""Saved with results. Raise it when answers are read, or conclusions drawn, by other rules."""
OUT_OF_DATE = "These results are out of date: "
OLDER_RULES = "an earlier release computed them, by rules that have since been corrected"
TOO_LITTLE = "Too little to test"
"""Every study's answer where its conclusion is `not_testable`."""

Found = dict[str, Any]
"""Some of a built-in study's results. The manual lists their keys."""


class Results(TypedDict):
    """What every study finds. Extend it with a study's own keys, and mypy checks them."""

    summary: str
    warnings: list[str]


def study_entry(results: Mapping[str, Any]) -> dict[str, Any]:
    """One study's results as strict JSON, with a warning for numbers that had to become null."""
    if not isinstance(results, Mapping):
        raise wrong_type(results, "What the study found", "a dictionary, with a summary")
    as_instance(results.get("summary", ""), str, "The summary")
    for warning in as_list(results.get("warnings", []), "warnings"):
        as_instance(warning, str, "A warning")
    not_finite: list[str] = []
    entry: dict[str, Any] = _plain(results, "", not_finite)
    if not_finite:
        places = ", ".join(dict.fromkeys(place.lstrip(".") for place in not_finite))
        warning = f"These results were not finite, so they are given as null: {places}."
        entry["warnings"] = [*entry.get("warnings", []), warning]
    return entry


def by_older_rules(results: Mapping[str, Any]) -> bool:
    """Whether an earlier release computed them. Those that rest on no stored pass have no stamp."""
    return bool(results.get(STAMP, results).get("rules") != RULES)


def to_json(value: Any) -> Any:
    """Estimates, dataclasses, arrays and paths as plain JSON values. NaN becomes None."""
    return _plain(value, "", [])


def from_json(value: Any) -> Any:
    """Saved results with their estimates restored."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() - {"reason", "level"} == {"value", "low", "high", "n"}:
        return Estimate(**value)
    return {key: from_json(item) for key, item in value.items()}


def _plain(value: Any, place: str, not_finite: list[str]) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        not_finite.append(place)
        return None
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, list | tuple | range):
        return [
            item if type(item) is float and math.isfinite(item) else _plain(item, place, not_finite)
            for item in value
        ]
    if isinstance(value, Estimate):
        value = value.to_json()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item, f"{place}.{key}", not_finite) for key, item in value.items()}
    raise wrong_type(
        value, f"The result {place.lstrip('.')}", "numbers, text, arrays, lists or dicts"
    )
