"""Keeping `run.json` and `results.json` true to each other as a folder's settings change.

Each study's results are stamped with what they were computed from. When a later command changes
any of that, they stay in the folder and gain a warning.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from interp.config.model import ModelId
from interp.config.run import Columns, RunConfig, flag_of, shown_setting
from interp.data.builtin import BUILTIN
from interp.data.statement import Statement
from interp.model.dialogue.answers import RULES
from interp.runs import files
from interp.runs.disk import absolute_if_local
from interp.runs.manifest import FORMAT, DataEntry, Manifest, ModelEntry

LIBRARIES = ("interp", "torch", "transformer-lens", "transformers", "numpy", "scikit-learn")

MACHINE_SETTINGS = {"out", "device", "workers", "ray_address"}
"""These are not remembered, so that a folder can be carried to another machine."""
IDENTIFIED_BY_CONTENT = {"model", "dtype", "compute_dtype", "engine", "data"} | {
    column.name for column in fields(Columns)
}
"""A stamp holds the model's identity and the data's hash in place of these."""
FIRST_TURN = {"question", "answer_words", "system_prompt", "thinking"}
CUTS = {"protocol"}
"""The named protocols share their first turn, but only some may cut its verdicts."""
DIALOGUE = (
    FIRST_TURN | CUTS | {"challenge", "reply_start", "cue", "max_new_tokens", "min_verdict_mass"}
)

USER_DATA = "data"
"""The name under which the statements of --data are recorded."""
STAMP = "computed_from"
OUT_OF_DATE = "These results are out of date: "


class Ledger:
    """Writes nothing before `begin`."""

    def __init__(self, config: RunConfig, model: ModelId, previous: Manifest | None) -> None:
        self._config = config
        self._folder = Path(config.out)
        self._begun = False
        self._data_used: dict[str, str] = {}
        self._settings_unused = DIALOGUE
        self.manifest = Manifest(
            model=ModelEntry(**asdict(model)),
            seed=config.seed,
            settings=(previous.settings if previous else {}) | _settings_to_remember(config),
            libraries=_library_versions(),
        )
        if previous:
            self.manifest.data = dict(previous.data)
        if previous and previous.model.revision == model.revision:
            self.manifest.prompts, self.manifest.cuts = dict(previous.prompts), previous.cuts
            self.manifest.device = previous.device

    def begin(self) -> None:
        if not self._begun:
            self._begun = True
            self._save()

    def note_data(self, name: str, statements: Sequence[Statement]) -> None:
        rows = [[s.text, s.label, s.format, s.group, s.split] for s in statements]
        digest = hashlib.sha256(json.dumps(files.to_json(rows)).encode()).hexdigest()
        self._data_used[name] = digest
        self._update(data=self.manifest.data | {name: DataEntry(sha256=digest, n=len(rows))})

    def note_prompt(self, name: str, text: str) -> None:
        self._update(prompts=self.manifest.prompts | {name: text})

    def note_device(self, device: str) -> None:
        used = self.manifest.device.split("; ") if self.manifest.device else []
        self._update(device="; ".join(dict.fromkeys([*used, device])))

    def note_cuts(self, cuts: Mapping[str, float]) -> None:
        self._update(cuts=dict(cuts))

    def note_used(self, settings: set[str]) -> None:
        """The study under way depends on these settings of the dialogue."""
        self._settings_unused = self._settings_unused - settings

    def save_results(self, key: str, results: Mapping[str, Any]) -> dict[str, Any]:
        self.begin()
        entry = files.study_entry(results) | {STAMP: self._stamp(key)}
        self._write_results(files.results_so_far(self._folder) | {key: entry})
        self._data_used, self._settings_unused = {}, DIALOGUE
        return entry

    def _stamp(self, study: str) -> dict[str, Any]:
        ignored = MACHINE_SETTINGS | IDENTIFIED_BY_CONTENT | self._settings_unused
        names = [field.name for field in fields(_config_class(self._config, study))]
        return {
            "model": self._model_identity(),
            "data": self._data_used,
            "answer_rules": RULES,
            "settings": {
                name: self.manifest.settings[name] for name in names if name not in ignored
            },
        }

    def _model_identity(self) -> dict[str, Any]:
        return self.manifest.model.model_dump(include={"revision", "dtype", "compute_dtype"})

    def _update(self, **changes: Any) -> None:
        updated = self.manifest.model_copy(update=changes)
        if updated != self.manifest:
            self.manifest = updated
            if self._begun:
                self._save()

    def _save(self) -> None:
        # Results first: a crash between the two then leaves a warning too many, not one too few.
        if results := files.results_so_far(self._folder):
            self._write_results(results)
        files.write_json(self._folder / files.MANIFEST, self.manifest.model_dump())

    def _write_results(self, results: dict[str, Any]) -> None:
        studies = {key: self._flagged(entry) for key, entry in results.items() if key != "run"}
        files.write_json(self._folder / files.RESULTS, {"run": self._overview(), **studies})

    def _overview(self) -> dict[str, Any]:
        model = self.manifest.model.model_dump()
        return {
            "format": FORMAT,
            "model": model.pop("name"),
            **model,
            "protocol": self._config.protocol,
            **self.manifest.model_dump(
                include={"device", "seed", "libraries", "data", "prompts", "cuts"}
            ),
        }

    def _flagged(self, entry: dict[str, Any]) -> dict[str, Any]:
        if STAMP not in entry:
            return entry
        before = entry.get("warnings", [])
        warnings = [text for text in before if not text.startswith(OUT_OF_DATE)]
        if changes := self._changes_since(entry[STAMP]):
            warnings.insert(0, f"{OUT_OF_DATE}{'; '.join(changes)}. Run this study again.")
        return entry if warnings == before else entry | {"warnings": warnings}

    def _changes_since(self, stamp: dict[str, Any]) -> list[str]:
        changes = []
        if stamp["model"] != self._model_identity():
            changes.append("they come from another model or dtype")
        if self._data_changed(stamp["data"]):
            changes.append("the statements have changed")
        if "cue" in stamp["settings"] and stamp.get("answer_rules") != RULES:
            changes.append("final answers are now read by other rules")
        for name, then in stamp["settings"].items():
            now = self.manifest.settings.get(name, then)
            if now != then:
                changes.append(
                    f"{flag_of(name)} was {shown_setting(then)}, now {shown_setting(now)}"
                )
        return changes

    def _data_changed(self, then: dict[str, str]) -> bool:
        now = {name: entry.sha256 for name, entry in self.manifest.data.items()}
        switched = any((name == USER_DATA) != bool(self._config.data) for name in then)
        return switched or any(now.get(name, digest) != digest for name, digest in then.items())


def has_model_output(folder: Path) -> bool:
    """Until it does, a folder belongs to no model."""
    results = files.results_so_far(folder)
    return any(folder.glob("passes/*/*.parquet")) or any(STAMP in one for one in results.values())


def _config_class(config: RunConfig, study: str) -> type[RunConfig]:
    """The study's own settings, where one config serves several studies."""
    for parent in type(config).__mro__:
        if parent.__name__.lower() == f"{study}config":
            return parent
    return type(config)


def _settings_to_remember(config: RunConfig) -> dict[str, Any]:
    settings: dict[str, Any] = files.to_json(config)
    settings["model"] = absolute_if_local(config.model)
    settings["data"] = [
        source if source in BUILTIN else absolute_if_local(source) for source in config.data
    ]
    if "lens_texts" in settings:
        settings["lens_texts"] = [absolute_if_local(path) for path in settings["lens_texts"]]
    return {name: value for name, value in settings.items() if name not in MACHINE_SETTINGS}


def _library_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            versions[name] = "not installed"
    return versions
