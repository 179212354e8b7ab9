"""From flags, a TOML file and a run folder's saved settings to a config."""

import argparse
import sys
import tomllib
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import tyro
from pydantic import TypeAdapter, ValidationError

from interp.config.lens import LensConfig
from interp.config.papers import PapersConfig
from interp.config.positions import PositionsConfig
from interp.config.run import RunConfig
from interp.config.steering import SteeringConfig
from interp.errors import InputError
from interp.progress import notice
from interp.runs.files import read_settings

Config = TypeVar("Config", bound=RunConfig)

STUDY_SETTINGS = {
    field.name
    for study in (PapersConfig, PositionsConfig, LensConfig, SteeringConfig)
    for field in fields(study)
}
LISTS = ("--data", "--challenge", "--layers")
HELP = (
    "Any flag can also be a key of a TOML file given as --config FILE. Flags win over that file, "
    "and the file over the settings saved in the run folder."
)


def parse(defaults: Config, argv: Sequence[str] | None = None, prog: str | None = None) -> Config:
    """Change `defaults` by the run folder's saved settings, then `--config`, then the flags."""
    argv = list(sys.argv[1:] if argv is None else argv)
    early = argparse.ArgumentParser(prog=prog, add_help=False, allow_abbrev=False)
    early.add_argument("--config", type=Path)
    early.add_argument("--out", type=Path)
    known, flags = early.parse_known_args(argv)

    from_file = _typed(defaults, _read_toml(known.config), known.config) if known.config else {}
    out = known.out or from_file.get("out", defaults.out)
    wants_help = "--help" in flags or "-h" in flags
    saved = {} if wants_help else _typed(defaults, read_settings(out), out / "run.json")
    if saved.get("layers") == ():  # no study can use it, but older folders may hold it
        del saved["layers"]
    start = _unchecked(defaults, {**saved, **from_file, "out": out})
    config = tyro.cli(type(start), default=start, args=_merged(flags), prog=prog, description=HELP)

    remembered = [
        f"{name}={value}"
        for name, value in saved.items()
        if getattr(config, name) == value != getattr(defaults, name)
    ]
    if remembered:
        notice(f"Settings as in {out / 'run.json'}: {', '.join(remembered)}")
    return config


def _unchecked(defaults: Config, settings: Mapping[str, Any]) -> Config:
    """Settings that clash are refused only after the flags have had their chance to mend them."""
    config = copy(defaults)
    vars(config).update(settings)
    return config


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as TOML in UTF-8: {error}.") from error
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    for key in settings.keys() - STUDY_SETTINGS:
        near = get_close_matches(key, STUDY_SETTINGS, n=1)
        mend = f"Did you mean {near[0]}?" if near else "Use the flags' names, outside any table."
        raise InputError(f"{path} has an unknown setting {key!r}. {mend}")
    for key in (flag.removeprefix("--") for flag in LISTS):
        if key in settings and not isinstance(settings[key], list):
            settings[key] = [settings[key]]
    return settings


def _typed(defaults: RunConfig, settings: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """The settings that this study takes, converted to their fields' types."""
    hints, typed = get_type_hints(type(defaults)), {}
    for name, value in settings.items():
        if name in hints:
            try:
                typed[name] = TypeAdapter(hints[name]).validate_python(value)
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
                raise InputError(f"{source} has {name} = {value!r}. {cause}.") from error
    return typed


def _merged(flags: list[str]) -> list[str]:
    """Join `--data a --data b` into `--data a b`, where the parser would keep only the last."""
    groups: list[list[str]] = [[]]
    current = groups[0]
    for word in flags:
        flag, equals, value = word.partition("=")
        if flag in LISTS:
            current = next((group for group in groups if group[:1] == [flag]), [flag])
            if current not in groups:
                groups.append(current)
            current += [value] if equals else []
        elif word.startswith("--"):
            groups.append(current := [word])
        else:
            current.append(word)
    return [word for group in groups for word in group]
