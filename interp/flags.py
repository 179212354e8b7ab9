"""From flags, a TOML file and a run folder's saved settings to a config."""

import re
import sys
import tomllib
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, fields
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from docstring_parser import parse_from_object

from interp.config.run import RunConfig, flag_of, saved_names
from interp.config.studies import BUILT_IN
from interp.errors import InputError
from interp.progress import notice
from interp.store.files import read_settings, typed_settings

Config = TypeVar("Config")
MAIN = "model data out limit protocol challenge max_new_tokens rounds samples scorer layers device"
"""The settings that most people need, which `--help` lists first."""
ADDING_UP = ("data", "challenge", "layers", "scorer")
"""The flags that add to their values when they are repeated. Of any other, the last one counts."""
TOML_HELP = (
    "A TOML file, whose keys are the names of flags. Flags win over that file, and the file over "
    "the settings saved in the run folder."
)


def read_config(
    kind: type[Config],
    argv: Sequence[str] | None,
    prog: str | None = None,
    study: str = "",
    **defaults: Any,
) -> Config:
    """The config that these flags give. A study's `defaults` give way to the settings saved in
    its run folder, those to the `--config` file, and that to the flags."""
    parser, hints = _parser(kind, prog, defaults), get_type_hints(kind)
    for name in defaults.keys() - hints.keys():
        raise InputError(f"There is no setting {name!r}. Use those of {kind.__name__}.")
    flags = vars(parser.parse_args(_respelled(sys.argv[1:] if argv is None else argv, hints)))
    path = flags.pop("config", None)
    for name, value in flags.items():
        if value in ("None", ["None"], ["None"] * 2) and NoneType in get_args(hints[name]):
            flags[name] = None
    given = typed_settings(kind, flags, "The command")
    if not issubclass(kind, RunConfig):
        return kind(**given)
    given = (typed_settings(kind, _read_toml(path, kind), path) if path else {}) | given
    out = Path(given.get("out", defaults.get("out", kind.out)))
    stored = read_settings(out)
    saved = {name: stored[key] for name, key in saved_names(kind, study).items() if key in stored}
    saved = typed_settings(kind, saved, out / "run.json")
    if saved.get("layers") == ():  # no study can use it, but older folders may hold it
        del saved["layers"]
    # Code is saved only by its name, so code that a caller gives comes first.
    saved = {n: one for n, one in saved.items() if not (callable(defaults.get(n)) and one)}
    config = kind(**defaults | saved | given)
    usual = {field.name: field.default for field in fields(kind)} | defaults
    if used := [f"{n}={v}" for n, v in saved.items() if getattr(config, n) == v != usual[n]]:
        notice(f"Settings as in {out / 'run.json'}: {', '.join(used)}")
    return config


def _respelled(argv: Sequence[str], hints: Mapping[str, Any]) -> list[str]:
    """Flags may have underscores, and one None clears a flag that takes two words."""
    words: list[str] = []
    for word in map(str, argv):
        name, equals, value = word.partition("=")
        before = hints.get(words[-1].removeprefix("--").replace("-", "_")) if words else None
        if name.startswith("--") and " " not in name:
            word = name.replace("_", "-") + equals + value
        words += [word] * (2 if word == "None" and before == tuple[str, str] | None else 1)
    return words


def _parser(kind: Any, prog: str | None, defaults: Mapping[str, Any]) -> ArgumentParser:
    """A flag for each field. The main ones come first, and the rest by the class that has them."""
    parser = ArgumentParser(prog, usage="%(prog)s [ARGUMENTS]", allow_abbrev=False)
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # its own takes -1e-3 for a flag
    own, hints = {one.name: one for one in fields(kind)}, get_type_hints(kind)
    groups, is_study = cache(parser.add_argument_group), issubclass(kind, RunConfig)
    main = [name for name in MAIN.split() if name in own and is_study]
    helps: dict[str, str | None] = {}
    group_of: dict[str, str] = {}
    for parent in reversed(kind.__mro__[:-1]):
        described = parse_from_object(parent)
        helps |= {one.arg_name: one.description for one in described.params}
        title = (described.short_description or "Other settings").removesuffix(".")
        group_of |= dict.fromkeys(vars(parent).get("__annotations__", ()), title)
    for name in [*main, *sorted(own.keys() - {*main}, key=[*own].index)]:
        group = groups("Main settings" if name in main else group_of[name])
        default = defaults.get(name, own[name].default)
        about = helps.get(name) or ""
        if default not in (MISSING, None, (), False):
            about += f" Default: {str(default).removesuffix('.')}."
        names, options = _argument(own[name], hints[name])
        group.add_argument(names, help=about.replace("%", "%%"), **options)
    if is_study:
        groups("Settings from a file").add_argument(
            "--config", type=Path, metavar="FILE", help=TOML_HELP
        )
    return parser


def _argument(field: Field[Any], hint: Any) -> tuple[str, dict[str, Any]]:
    """A field's name on the command line, and how its words are collected."""
    kind = get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint
    is_list, is_required = get_origin(kind) in (tuple, list), field.default is field.default_factory
    options: dict[str, Any] = {"default": SUPPRESS}
    if is_required:
        return field.name, {"nargs": "+" if is_list else None}
    if "positional" in field.metadata:
        return field.name, options | {"nargs": "?"}
    if kind is bool:
        options["action"] = BooleanOptionalAction
    elif is_list:
        options |= {"nargs": 2 if kind == tuple[str, str] else "*", "metavar": "VALUE"}
        options["action"] = "extend" if field.name in ADDING_UP else "store"
    else:
        is_choice = get_origin(kind) is Literal
        options["metavar"] = "|".join(map(str, get_args(kind))) if is_choice else "VALUE"
    return flag_of(field.name), options


def _read_toml(path: Path, kind: type[RunConfig]) -> dict[str, Any]:
    """One file may hold the settings of every built-in study. Those of others are passed over."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as TOML in UTF-8: {error}.") from error
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    names = {field.name for one in (kind, *BUILT_IN.values()) for field in fields(one)}
    for key in settings.keys() - names:
        near = get_close_matches(key, names, n=1)
        mend = f"Did you mean {near[0]}?" if near else "Use the flags' names, outside any table."
        raise InputError(f"{path} has an unknown setting {key!r}. {mend}")
    for key in settings.keys() & {*ADDING_UP}:
        settings[key] = settings[key] if isinstance(settings[key], list) else [settings[key]]
    return settings
