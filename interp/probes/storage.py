"""A probe's file: safetensors, with everything but the vectors as JSON in its header."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from interp.config.model import ModelId
from interp.config.protocol import Place, Placement, Protocol
from interp.disk import replace_file
from interp.errors import InputError

FORMAT_VERSION = 1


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
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "probe": header.model_dump_json(),
        # Repeated in plain form for whoever opens the file with another tool.
        "model": header.model.name,
        "revision": header.model.revision,
        "layer": str(header.layer),
        "target": header.target,
    }
    write_tensors(path, vectors, metadata)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """A write that fails leaves any earlier file as it was."""
    replace_file(path, save({name: v.contiguous() for name, v in tensors.items()}, metadata))


def read_probe(path: Path) -> dict[str, Any]:
    """The arguments of `Probe`, with those of its `training_range` as a tuple."""
    if not path.is_file():
        raise InputError(f"There is no probe file {path}. Look in a run's probes folder.")
    not_a_probe = InputError(
        f"{path} is not a probe, or it is damaged. Give a file written by `Probe.save` or by "
        "the layers study."
    )
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if (version := metadata["format_version"]) != str(FORMAT_VERSION):
                raise InputError(
                    f"{path} has format version {version}, and this version of interp reads "
                    f"{FORMAT_VERSION}. Upgrade interp, or fit the probe again."
                )
            fields = dict(_Header.model_validate_json(metadata["probe"]))
            vectors = [file.get_tensor(n).float().clone() for n in ("weights", "centre", "scale")]
    except (SafetensorError, OSError, KeyError, ValidationError) as error:
        raise not_a_probe from error
    weights, centre, scale = vectors
    model = fields["model"]
    if any(v.shape != (model.d_model,) for v in vectors) or not weights.isfinite().all():
        raise not_a_probe
    model.check_layers([fields["layer"]])
    if placement := fields.pop("placement"):  # files without `places` name only this one
        fields["places"] = fields["places"] or (placement,)
    usual = (centre, scale, fields.pop("novelty_limit"))
    return {**fields, "weights": weights, "training_range": usual}
