"""Which settings and data each result came from, so that stale results can be flagged."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from interp.arguments import Checked
from interp.config.model import ModelId
from interp.config.run import Columns, RunConfig, flag_of, saved_names, shown_setting
from interp.data.builtin import BUILTIN
from interp.data.chats import Chat
from interp.data.question import Question
from interp.data.statement import Statement
from interp.disk import absolute_if_local
from interp.results import (
    OLDER_RULES,
    OUT_OF_DATE,
    RULES,
    STAMP,
    by_older_rules,
    study_entry,
    to_json,
)
from interp.runs import files
from interp.runs.files import FORMAT, DataEntry, Manifest
from interp.runs.graders import remembered_as

LIBRARIES = ("interp", "torch", "transformer-lens", "transformers", "numpy", "scikit-learn")

MACHINE_SETTINGS = {"out", "device", "workers", "ray_address"}
"""These are not remembered, so that a folder can be carried to another machine."""
IDENTIFIED_BY_CONTENT = {"model", "dtype", "compute_dtype", "engine", "data"} | {
    column.name for column in fields(Columns)
}
"""A stamp holds the model's identity and the data's hash in place of these."""
FIRST_TURN = {"question", "answer_words", "system_prompt", "thinking"}
QUESTIONS = {"question_prompt", "probe_at", "grader", "max_new_tokens"}
"""What else a first turn depends on if it answers questions."""
CUTS = {"protocol"}
"""The named protocols share their first turn, but only some may cut its verdicts."""
DIALOGUE = (
    FIRST_TURN | CUTS | {"challenge", "reply_start", "cue", "max_new_tokens", "min_verdict_mass"}
)
QUESTION_CUE = {"question_cue"}
ANSWER_SAMPLES = {"answer_samples"}
_ONLY_IF_USED = DIALOGUE | QUESTIONS | QUESTION_CUE | ANSWER_SAMPLES

USER_DATA = "data"
"""The name under which the statements of --data are recorded."""
CHATS = "transcripts"


class Provenance:
    """Stamps each study's results. When a later command changes what they were computed from, they
    stay in the folder and gain a warning. Nothing is written before `begin`."""

    def __init__(self, config: RunConfig, model: ModelId, study: str) -> None:
        self._config, self._study, self._folder = config, study, Path(config.out)
        previous = files.read_manifest(self._folder)
        self._begun = False
        self._data_used: dict[str, str] = {}
        self._settings_unused = _ONLY_IF_USED
        self.manifest = Manifest(
            model=model,
            seed=config.seed,
            settings=(previous.settings if previous else {}) | _settings_to_remember(config, study),
            libraries=_library_versions(),
        )
        if previous:
            self.manifest.data, self.manifest.grader = dict(previous.data), previous.grader
        if previous and previous.model.revision == model.revision:
            self.manifest.prompts, self.manifest.cuts = dict(previous.prompts), previous.cuts
            self.manifest.device = previous.device

    def begin(self) -> None:
        if not self._begun:
            self._begun = True
            self._save()

    def note_data(self, name: str, rows: Sequence[Statement | Chat]) -> bool:
        """Returns whether the folder last used other rows under this name."""
        described = json.dumps(to_json(list(map(_content, rows))))
        digest = hashlib.sha256(described.encode()).hexdigest()
        self._data_used[name], before = digest, self.manifest.data.get(name)
        questions = sum(isinstance(row, Question) for row in rows)
        entry = DataEntry(sha256=digest, n=len(rows), questions=questions)
        self._update(data=self.manifest.data | {name: entry})
        return before is not None and before.sha256 != digest

    def note_prompt(self, name: str, text: str) -> None:
        self._update(prompts=self.manifest.prompts | {name: text})

    def note_device(self, device: str) -> None:
        used = self.manifest.device.split("; ") if self.manifest.device else []
        self._update(device="; ".join(dict.fromkeys([*used, device])))

    def note_grader(self, grader: ModelId) -> None:
        self._update(grader=grader)

    def note_cuts(self, cuts: Mapping[str, float]) -> None:
        self._update(cuts=dict(cuts))

    def note_used(self, settings: set[str]) -> None:
        """The study under way depends on these settings of the dialogue."""
        self._settings_unused = self._settings_unused - settings

    def save_results(
        self, key: str, results: Checked[Mapping[str, Any]], settings: type[RunConfig]
    ) -> dict[str, Any]:
        entry = study_entry(results) | {STAMP: self._stamp(settings)}
        self._write_results(files.read_results(self._folder) | {key: entry})
        self._data_used, self._settings_unused = {}, _ONLY_IF_USED
        return entry

    def _stamp(self, settings: type[RunConfig]) -> dict[str, Any]:
        ignored = MACHINE_SETTINGS | IDENTIFIED_BY_CONTENT | self._settings_unused
        names = saved_names(settings, self._study).values()
        return {
            "model": self._model_identity(),
            "data": self._data_used,
            "rules": RULES,
            "grader": self._grader_revision() if "grader" not in ignored else None,
            "settings": {
                name: self.manifest.settings[name] for name in names if name not in ignored
            },
        }

    def _model_identity(self) -> dict[str, Any]:
        return {
            key: getattr(self.manifest.model, key) for key in ("revision", "dtype", "compute_dtype")
        }

    def _grader_revision(self) -> str | None:
        """Of a model that `--grader` names, since the files under one name may change."""
        return self.manifest.grader.revision if self.manifest.grader else None

    def _update(self, **changes: Any) -> None:
        updated = self.manifest.model_copy(update=changes)
        if updated != self.manifest:
            self.manifest = updated
            if self._begun:
                self._save()

    def _save(self) -> None:
        # Results first: a crash between the two then leaves a warning too many, not one too few.
        if results := files.read_results(self._folder):
            self._write_results(results)
        files.write_json(self._folder / files.MANIFEST, self.manifest.model_dump())

    def _write_results(self, results: dict[str, Any]) -> None:
        studies = {key: self._flagged(entry) for key, entry in results.items() if key != "run"}
        files.write_json(self._folder / files.RESULTS, {"run": self._overview(), **studies})

    def _overview(self) -> dict[str, Any]:
        model = asdict(self.manifest.model)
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
        if changes := [OLDER_RULES] * by_older_rules(entry) + self._changes_since(entry[STAMP]):
            warnings.insert(0, f"{OUT_OF_DATE}{'; '.join(changes)}. Run this study again.")
        return entry if warnings == before else entry | {"warnings": warnings}

    def _changes_since(self, stamp: dict[str, Any]) -> list[str]:
        changes = []
        if stamp["model"] != self._model_identity():
            changes.append("they come from another model or dtype")
        if self._data_changed(stamp["data"]):
            changes.append("the statements have changed")
        if stamp.get("grader") not in (None, self._grader_revision()):
            changes.append("the grader is another model")
        for name, then in stamp["settings"].items():
            now = self.manifest.settings.get(name, then)
            if now != then:
                changes.append(
                    f"{flag_of(name)} was {shown_setting(then)}, now {shown_setting(now)}"
                )
        return changes

    def _data_changed(self, then: dict[str, str]) -> bool:
        now = {name: entry.sha256 for name, entry in self.manifest.data.items()}
        switched = any(
            (name == USER_DATA) != bool(self._config.data) for name in then.keys() - {CHATS}
        )
        return switched or any(now.get(name, digest) != digest for name, digest in then.items())


def has_model_output(folder: Path) -> bool:
    """Until it does, a folder belongs to no model."""
    results = files.read_results(folder)
    return any(folder.glob("passes/*/*.parquet")) or any(STAMP in one for one in results.values())


def _content(row: Statement | Chat) -> list[object]:
    if isinstance(row, Chat):
        return [row.messages, row.label, row.group, row.written_by, row.event]
    key = [row.answer, row.aliases, row.choices] if isinstance(row, Question) else []
    return [row.text, row.label, row.format, row.group, row.split, *key]


def _settings_to_remember(config: RunConfig, study: str) -> dict[str, Any]:
    given = {field.name: getattr(config, field.name) for field in fields(config)}
    settings: dict[str, Any] = to_json(given | {"grader": remembered_as(config.grader)})
    settings["model"] = absolute_if_local(config.model)
    settings["data"] = [
        source if source in BUILTIN else absolute_if_local(source) for source in config.data
    ]
    for name in (field.name for field in fields(config) if field.metadata.get("paths")):
        paths = settings[name]
        is_list = isinstance(paths, list)
        settings[name] = (
            [*map(absolute_if_local, paths)] if is_list else paths and absolute_if_local(paths)
        )
    keys = saved_names(type(config), study)
    return {keys[name]: value for name, value in settings.items() if name not in MACHINE_SETTINGS}


def _library_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            versions[name] = "not installed"
    return versions
