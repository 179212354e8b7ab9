"""A user's own grader, task or scorer: how FILE.py:NAME is loaded, and how a run remembers it."""

import re
import runpy
import sys
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from inspect import getclosurevars, getsource, isbuiltin, isfunction, ismethod, ismodule
from pathlib import Path
from types import CodeType
from typing import Any
from zlib import crc32

from interp.errors import InputError

_IN_A_FILE = re.compile(r"(.+\.py):(\w+)")
_REMEMBERED = re.compile(r"the (function|class) .+ \(\w{8}\)")
DEEPEST = 6
"""How many steps from a function its checksum follows."""


def is_code(setting: object) -> bool:
    """Whether a setting gives code, and not a name such as a model's."""
    if isinstance(setting, str):
        return bool(_IN_A_FILE.fullmatch(setting) or _REMEMBERED.fullmatch(setting))
    return setting is not None


def user_code(setting: Any, flag: str) -> Any:
    """What FILE.py:NAME names. An object that was given in Python stays as it is."""
    if not isinstance(setting, str):
        return setting
    if _REMEMBERED.fullmatch(setting):
        raise InputError(
            f"This run's {flag} was {setting}. A run folder never runs code by itself, so give it "
            f"again, as --{flag} FILE.py:NAME or as {flag}=. --{flag} None drops it."
        )
    if not (named := _IN_A_FILE.fullmatch(setting)):
        raise InputError(f"--{flag} is {setting!r}. Give FILE.py:NAME.")
    file, name = named.groups()
    if not Path(file).is_file():
        raise InputError(f"--{flag} is {setting}, but there is no file {file}.")
    if (folder := str(Path(file).absolute().parent)) not in sys.path:
        sys.path.append(folder)  # so that it can import the modules beside it, as a script can
    if (found := runpy.run_path(file).get(name)) is None:
        raise InputError(f"--{flag} is {setting}, but there is no {name!r} in {file}.")
    return found


def remembered_as(setting: Any, kind: str) -> str:
    """Code goes by its name and a checksum, so that a change to it shows. Modules that it imports
    are not covered. `kind` is "function" or "class"."""
    if not isinstance(setting, str):
        name = getattr(setting, "__name__", type(setting).__name__)
        source = "\n".join(_parts(setting, DEEPEST)).encode()
    elif named := _IN_A_FILE.fullmatch(setting):
        name, source = named[2], Path(named[1]).read_bytes() if Path(named[1]).is_file() else b""
    else:
        return setting
    return f"the {kind} {name} ({crc32(source):08x})"


def _parts(value: object, depth: int) -> Iterator[str]:
    """A function's source and the values that it holds or refers to, the same in every process."""
    inner: list[object] = []
    if hasattr(value, "fingerprint"):  # a model that grades
        yield value.fingerprint
    elif hasattr(value, "tolist") and not isinstance(value, type):
        inner = [value.tolist()]
    elif isinstance(value, Set):
        yield from sorted("\n".join(_parts(one, depth - 1)) for one in value)
    elif isinstance(value, Mapping | list | tuple):
        inner = [*value.items()] if isinstance(value, Mapping) else [*value]
    elif isinstance(value, partial):
        inner = [value.func, value.args, value.keywords]
    elif ismethod(value) or isbuiltin(value):
        inner = [getattr(value, "__func__", value.__name__), value.__self__]
    elif isfunction(value):
        with suppress(ValueError):  # a variable that is not yet bound
            inner = [dict(sorted(getclosurevars(value).nonlocals.items()))]
        code, known = value.__code__, value.__globals__
        inner += [{name: known[name] for name in sorted({*_names_in(code)} & known.keys())}]
        inner += [
            code.co_code,
            code.co_names,
            code.co_consts,
            value.__defaults__,
            value.__kwdefaults__,
        ]
    elif isinstance(value, type):
        inner = [
            vars(one) for one in value.__mro__[:-1] if not one.__module__.startswith("interp.")
        ]
    elif not hasattr(value, "__dict__"):
        yield repr(value).partition(" at 0x")[0]  # an address differs in each process
    elif not ismodule(value):
        inner = [vars(value)]
    with suppress(OSError, TypeError):
        yield getsource(value if isfunction(value) else type(value))
    for one in inner if depth else ():
        yield from _parts(one, depth - 1)


def _names_in(code: CodeType) -> Iterator[str]:
    """Those that it uses, also within its comprehensions and inner functions."""
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()
