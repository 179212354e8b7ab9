"""The file of a probe or a guard: safetensors, with all but the vectors as JSON in its header."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from interp.disk import replace_file
from interp.errors import InputError

FORMAT_VERSION = 1

Header = TypeVar("Header", bound=BaseModel)


def write_file(
    path: Path, kind: str, header: BaseModel, tensors: Mapping[str, Tensor], **plain: str
) -> None:
    """`kind` says what the file holds, and is the key of its header."""
    metadata = {"format_version": str(FORMAT_VERSION), kind: header.model_dump_json()}
    write_tensors(path, tensors, metadata | plain)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """A write that fails leaves any earlier file as it was."""
    replace_file(path, save({name: v.contiguous() for name, v in tensors.items()}, metadata))


def holds(path: Path, kind: str) -> bool:
    """Whether the file can be read, and is of this kind."""
    with suppress(SafetensorError, OSError), safe_open(path, framework="pt") as file:
        return kind in (file.metadata() or {})
    return False


def read_file(
    path: Path,
    kind: str,
    header: type[Header],
    shapes: Callable[[Header], Mapping[str, tuple[int, ...]]],
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header's fields, and the tensors. `shapes` gives those that a header implies."""
    if not path.is_file():
        raise InputError(f"There is no {kind} file {path}. Look in a run's probes folder.")
    is_other = InputError(
        f"{path} is not {'an' if kind[0] == 'a' else 'a'} {kind}, or it is damaged. Give a file "
        "that its `save` or a study wrote."
    )
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if (version := metadata["format_version"]) != str(FORMAT_VERSION):
                raise InputError(
                    f"{path} has format version {version}, and this version of interp reads "
                    f"{FORMAT_VERSION}. Upgrade interp, or fit the {kind} again."
                )
            wanted = shapes(fields := header.model_validate_json(metadata[kind]))
            tensors = {name: file.get_tensor(name).clone() for name in wanted}
    except (SafetensorError, OSError, KeyError, ValidationError) as error:
        raise is_other from error
    is_whole = all(tensors[name].shape == shape for name, shape in wanted.items())
    if not (is_whole and tensors["weights"].isfinite().all()):
        raise is_other
    return dict(fields), tensors
