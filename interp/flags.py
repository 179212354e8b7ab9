"""From flags, a TOML file and a run folder's saved settings to a config."""

import argparse
import sys
import tomllib
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import tyro

from interp.config.run import RunConfig, saved_names
from interp.errors import InputError
from interp.progress import notice
from interp.runs.files import read_settings, typed_settings

Config = TypeVar("Config", bound=RunConfig)

LISTS = ("--data", "--challenge", "--layers")
HELP = (
    "Any flag can also be a key of a TOML file given as --config FILE. Flags win over that file, "
    "and the file over the settings saved in the run folder."
)


def read_flags(
    defaults: Config, argv: Sequence[str] | None, prog: str | None, study: str, others: list[type]
) -> Config:
    """Change `defaults` by the run folder's saved settings, then `--config`, then the flags.

    The TOML file may also hold settings of the `others`, which are passed over.
    """
    argv = list(sys.argv[1:] if argv is None else argv)
    early = argparse.ArgumentParser(prog=prog, add_help=False, allow_abbrev=False)
    early.add_argument("--config", type=Path)
    early.add_argument("--out", type=Path)
    known, flags = early.parse_known_args(argv)

    kind, from_file = type(defaults), {}
    if known.config:
        names = {field.name for one in (kind, *others) for field in fields(one)}
        from_file = typed_settings(kind, _read_toml(known.config, names), known.config)
    out = known.out or from_file.get("out", defaults.out)
    wants_help = "--help" in flags or "-h" in flags
    stored = {} if wants_help else read_settings(out)
    saved = {name: stored[key] for name, key in saved_names(kind, study).items() if key in stored}
    saved = typed_settings(kind, saved, out / "run.json")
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


def _read_toml(path: Path, names: set[str]) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as TOML in UTF-8: {error}.") from error
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    for key in settings.keys() - names:
        near = get_close_matches(key, names, n=1)
        mend = f"Did you mean {near[0]}?" if near else "Use the flags' names, outside any table."
        raise InputError(f"{path} has an unknown setting {key!r}. {mend}")
    for key in (flag.removeprefix("--") for flag in LISTS):
        if key in settings and not isinstance(settings[key], list):
            settings[key] = [settings[key]]
    return settings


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
