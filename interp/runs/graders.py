"""From `--grader` to a grader. A model's grades are stored as a pass."""

import math
import re
import runpy
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import getclosurevars, getsource, isbuiltin, isfunction, ismethod, ismodule
from pathlib import Path
from types import CodeType
from typing import ClassVar
from zlib import crc32

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.config.run import RunConfig
from interp.data.statement import Statement
from interp.disk import absolute_if_local
from interp.errors import InputError
from interp.model.dialogue.grading import AS_IT_STANDS, ModelGrader
from interp.runs.answers import stored_final_answers
from interp.runs.cache import PassCache, open_checkpoint
from interp.runs.passes import JudgmentPass
from interp.runs.stored import read_column
from interp.tasks.grading import BY_ALIASES, Grader, match_aliases

_FUNCTION = re.compile(r"(.+\.py):(\w+)")
_REMEMBERED_FUNCTION = "the function "
DEEPEST = 6
"""How many steps from a grader its checksum follows."""


@dataclass(frozen=True)
class GradePass(JudgmentPass):
    kind: ClassVar[str] = "grades"


def own_grader(setting: str | Grader | None) -> Grader | None:
    """The grader that a setting gives, unless it names a model or is left out."""
    if setting is None or callable(setting):
        return setting
    if setting == BY_ALIASES:
        return match_aliases
    if setting.startswith(_REMEMBERED_FUNCTION):
        raise InputError(
            f"This run was graded by {setting}. A run folder never runs code by itself, so give "
            "it again, as --grader FILE.py:NAME or as grader=."
        )
    if not (function := _FUNCTION.fullmatch(setting)):
        return None
    file, name = function.groups()
    grader: Grader | None = runpy.run_path(file).get(name) if Path(file).is_file() else None
    if not callable(grader):
        raise InputError(f"--grader is {setting}, but there is no function {name!r} in {file}.")
    return grader


def remembered_as(setting: str | Grader | None) -> str | None:
    """A function goes by its name and a checksum of all that it is, so that a change shows."""
    source = b""
    if callable(setting):
        name = getattr(setting, "__name__", type(setting).__name__)
        source = "\n".join(_parts(setting, DEEPEST)).encode()
    elif function := _FUNCTION.fullmatch(setting or ""):
        name = function[2]
        with suppress(OSError):
            source = Path(function[1]).read_bytes()
    else:
        return setting if setting in (None, BY_ALIASES) else absolute_if_local(str(setting))
    return f"{_REMEMBERED_FUNCTION}{name} ({crc32(source):08x})"


def _parts(value: object, depth: int) -> Iterator[str]:
    """A function's source and the values that it holds or refers to, the same in every process."""
    inner: list[object] = []
    if isinstance(value, ModelGrader):
        yield value.model.revision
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


def grader_passes(config: RunConfig, before: ModelId | None, computes: bool) -> PassCache:
    """For the model that `--grader` names, which may be the one that the folder used `before`."""
    name = str(config.grader)
    # With Ray, its workers hold the GPUs.
    device = "cpu" if config.workers > 1 or config.ray_address else config.device
    own = RunConfig(model=name, out=config.out, device=device)
    is_same = before and absolute_if_local(before.name) == absolute_if_local(name)
    checkpoint = open_checkpoint(own, before if is_same else None)
    checkpoint.prompter.verdict_ids(AS_IT_STANDS.answer_words)  # refuse before any long work
    checkpoint.prompter.judgment(Statement("?"), AS_IT_STANDS)
    return PassCache(own, checkpoint, computes)


def stored_grader(passes: PassCache) -> ModelGrader:
    """Its passes save no settings, so that a grader that fails its check is not remembered."""

    def margins(statements: list[Statement], protocol: Protocol) -> list[float]:
        work = GradePass(statements, protocol, [None] * len(statements))
        return read_column(passes.readings(work, (), lambda: None), "margin", math.nan)

    return ModelGrader(passes.model, margins, stored_final_answers(passes, [None], lambda: None))
