"""From `--grader` to a grader. A model's grades are stored as a pass."""

import re
import runpy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from inspect import getsource
from pathlib import Path
from typing import ClassVar
from zlib import crc32

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.config.run import RunConfig
from interp.data.statement import Statement
from interp.disk import absolute_if_local
from interp.errors import InputError
from interp.model.dialogue.grading import (
    AS_IT_STANDS,
    BY_ALIASES,
    Grader,
    ModelGrader,
    match_aliases,
)
from interp.runs.cache import PassCache, open_checkpoint
from interp.runs.passes import JudgmentPass
from interp.runs.stored import read_columns

_FUNCTION = re.compile(r"(.+\.py):(\w+)")
_REMEMBERED_FUNCTION = "the function "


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
    """A function goes by its name and a checksum of its source, so that a change to it shows."""
    source = b""
    if callable(setting):
        name = getattr(setting, "__name__", type(setting).__name__)
        with suppress(OSError, TypeError):
            source = getsource(setting).encode()
    elif function := _FUNCTION.fullmatch(setting or ""):
        name = function[2]
        with suppress(OSError):
            source = Path(function[1]).read_bytes()
    else:
        return setting if setting in (None, BY_ALIASES) else absolute_if_local(str(setting))
    return f"{_REMEMBERED_FUNCTION}{name} ({crc32(source):08x})"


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


def stored_grader(passes: PassCache, before_work: Callable[[], None], chosen: bool) -> ModelGrader:
    def ask(statements: list[Statement], protocol: Protocol) -> list[float]:
        work = GradePass(statements, protocol, [None] * len(statements))
        margins = read_columns(passes.places(work, (), before_work), ["margin"])["margin"]
        return list(margins.tolist())

    return ModelGrader(ask, passes.model.name, chosen)
