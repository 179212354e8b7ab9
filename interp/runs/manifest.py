"""What `run.json` holds."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from interp.errors import InputError

FORMAT = 1
"""The layout of a run folder. Raise it when an older release would misread a new folder."""


class ModelEntry(BaseModel):
    name: str
    revision: str
    dtype: str
    compute_dtype: str
    n_layers: int
    d_model: int


class DataEntry(BaseModel):
    sha256: str
    n: int


class Manifest(BaseModel):
    format: int = FORMAT
    model: ModelEntry
    device: str | None = None
    """Every device that has computed passes for the folder, with "; " between them."""
    seed: int
    settings: dict[str, Any]
    """Every study's settings, as last used."""
    libraries: dict[str, str] = {}
    data: dict[str, DataEntry] = {}
    """Each set of statements, as last used."""
    prompts: dict[str, str] = {}
    """One prompt of each kind, as the model read it."""
    cuts: dict[str, float] = {}
    """For each format, the fitted margin above which the first verdict is True."""

    def check_model(self, model: ModelEntry, folder: Path) -> None:
        """Refuse other weights or other arithmetic. The same weights may go by another name."""
        ours, theirs = self.model.model_dump(), model.model_dump()
        differing = [
            name for name in ("revision", "dtype", "compute_dtype") if ours[name] != theirs[name]
        ]
        if "revision" in differing and ours["name"] != theirs["name"]:
            differing.insert(0, "name")
        if differing:
            differences = "; ".join(
                f"its {'model' if name == 'name' else name.replace('_', ' ')} is {ours[name]}, "
                f"not {theirs[name]}"
                for name in differing
            )
            raise InputError(
                f"The run folder {folder} belongs to one model, and this is another: "
                f"{differences}. Give another --out, or use the folder's model and dtype."
            )


def check_format(version: object, path: Path) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has format version {version}, which is newer than this release's {FORMAT}. "
            "Upgrade interp, or use another folder."
        )
