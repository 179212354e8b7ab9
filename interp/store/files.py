"""The run folder's JSON files. Reading and writing them needs no model and no torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError

from interp.arguments import LIMITS
from interp.config.model import ModelId
from interp.disk import sole_writer, write_atomically
from interp.errors import InputError
from interp.progress import notice
from interp.results import RULES, study_entry

FORMAT = 1
"""The layout of a run folder. Raise it when an older release would misread a new folder."""

MANIFEST = "run.json"
RESULTS = "results.json"
TOKEN_VIEW = "trials.json"
ITEMS = "items"
REPORT = "report.html"

_MENDS = {
    MANIFEST: "Delete it and give the first command again with all its flags",
    RESULTS: "Delete it and run the studies again",
    TOKEN_VIEW: "Delete it and run `interp timing` or `interp replay` again",
}


class DataEntry(BaseModel):
    sha256: str
    n: int
    questions: int = 0
    """How many of the rows are."""


class Manifest(BaseModel):
    """What run.json holds."""

    format: int = FORMAT
    model: ModelId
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
    grader: ModelId | None = None
    """The model that `--grader` last named."""

    def check_model(self, model: ModelId, folder: Path) -> None:
        """Refuse other weights or other arithmetic. The same weights may go by another name."""
        ours, theirs = vars(self.model), vars(model)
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


def read_manifest(folder: Path | str) -> Manifest | None:
    """None if the folder has no `run.json`."""
    path = Path(folder) / MANIFEST
    content = _read_json(path)
    if content is None:
        return None
    check_format(content.get("format"), path)
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def read_settings(folder: Path | str) -> dict[str, Any]:
    """The settings last used in the folder, from which flags left out are filled."""
    manifest = read_manifest(folder)
    settings = manifest.settings if manifest else {}
    for key, value in list(settings.items()):  # earlier releases saved counts of any size
        limits = LIMITS.get(key.removeprefix("timing."))
        if limits and isinstance(value, int) and value > limits[1]:
            notice(f"{MANIFEST} has {key} = {settings.pop(key)}, over its limit. It is not used.")
    return settings


def typed_settings(kind: type, settings: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Those of the settings that this kind of config takes, converted to their fields' types."""
    hints, typed = get_type_hints(kind), {}
    for name in filter(hints.__contains__, settings):
        try:
            typed[name] = TypeAdapter(hints[name]).validate_python(settings[name])
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(f"{source} has {name} = {settings[name]!r}. {cause}.") from error
    return typed


def read_finished(folder: Path | str) -> dict[str, Any]:
    """The results of a folder in which at least one study has finished."""
    results = read_results(folder)
    if not results:
        raise InputError(
            f"There is no {RESULTS} in {folder}. Give the folder that a study wrote with --out."
        )
    if results.keys() == {"run"}:
        raise InputError(f"No study has finished in {folder}. Run one with --out {folder}.")
    return results


def read_results(folder: Path | str) -> dict[str, Any]:
    """Empty if there are none yet."""
    read_manifest(folder)  # refuses a newer format
    path = Path(folder) / RESULTS
    results = _read_json(path) or {}
    for key, entry in results.items():
        if not isinstance(entry, dict):
            raise _damaged(path, f"{key} is not an object")
    check_format(results.get("run", {}).get("format"), path)
    return results


def read_token_view(folder: Path | str) -> dict[str, Any] | None:
    """The token view's data, if the timing or replay study has run."""
    return _read_json(Path(folder) / TOKEN_VIEW)


def write_results(folder: Path | str, key: str, results: Mapping[str, Any]) -> dict[str, Any]:
    """Add results that rest on no stored pass, and return them as they were written."""
    with sole_writer(Path(folder)):
        others = read_results(folder)
        entry = save_items(Path(folder), key, results) | {"rules": RULES}
        write_json(Path(folder, RESULTS), others | {key: entry})
    return entry


def save_items(folder: Path, key: str, results: Mapping[str, Any]) -> dict[str, Any]:
    """Save a study's DataFrame of `items`, if it has one, and return the rest as strict JSON."""
    path = folder / ITEMS / f"{key}.parquet"
    items: Any = results.get(ITEMS) if isinstance(results, Mapping) else None
    if not hasattr(items, "to_parquet"):
        entry = study_entry(results)
        path.unlink(missing_ok=True)
        return entry
    entry = study_entry({name: value for name, value in results.items() if name != ITEMS})
    write_atomically(path, items.to_parquet())
    return entry


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    write_atomically(path, json.dumps(content, indent=indent, allow_nan=False).encode() + b"\n")


def check_format(version: object, path: Path) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has format version {version}, which is newer than this release's {FORMAT}. "
            "Upgrade interp, or use another folder."
        )


def _read_json(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except ValueError as error:
        raise _damaged(path, str(error)) from error
    if not isinstance(content, dict):
        raise _damaged(path, "it is not a JSON object")
    return content


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is damaged ({cause}). {_MENDS[path.name]}; the stored model passes are reused."
    )
