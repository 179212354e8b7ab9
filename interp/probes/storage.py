"""The file of a probe or a guard: safetensors, with all but the vectors as JSON in its header."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from interp.config.model import ModelId
from interp.config.protocol import Place, Placement, Protocol
from interp.disk import replace_file
from interp.errors import InputError

FORMAT_VERSION = 1

Header = TypeVar("Header", bound=BaseModel)


class _Header(BaseModel):
    model: ModelId
    layer: int
    target: str
    method: str
    bias: FiniteFloat
    threshold: float = Field(ge=0, le=1)
    mean: FiniteFloat
    std: FiniteFloat
    protocol: Protocol | None
    moved_from: tuple[str, ...]
    placement: Placement | None = None
    places: tuple[Place, ...] = ()
    task: str = ""
    novelty_limit: float = Field(gt=0)


def write_probe(path: Path, fields: Mapping[str, Any]) -> None:
    usual = fields["training_range"]
    header = _Header.model_validate({**fields, "novelty_limit": usual.limit})
    vectors = {"weights": fields["weights"], "centre": usual.centre, "scale": usual.scale}
    # Repeated in plain form for whoever opens the file with another tool.
    named = {"model": header.model.name, "revision": header.model.revision}
    write_file(
        path, "probe", header, vectors, **named, layer=str(header.layer), target=header.target
    )


def read_probe(path: Path) -> dict[str, Any]:
    """The arguments of `Probe`, with those of its `training_range` as a tuple."""
    names = ("weights", "centre", "scale")
    fields, vectors = read_file(
        path, "probe", _Header, lambda own: dict.fromkeys(names, (own.model.d_model,))
    )
    weights, centre, scale = (vectors[name].float() for name in names)
    fields["model"].check_layers([fields["layer"]])
    if placement := fields.pop("placement"):  # files without `places` name only this one
        fields["places"] = fields["places"] or (placement,)
    usual = (centre, scale, fields.pop("novelty_limit"))
    return {**fields, "weights": weights, "training_range": usual}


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
