"""Which settings and data each result came from, so that stale results can be flagged."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from interp.config.model import ModelId
from interp.config.run import Columns, RunConfig, flag_of, saved_names, shown_setting
from interp.config.user_code import is_code, remembered_as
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
    to_json,
)
from interp.store import files
from interp.store.files import FORMAT, DataEntry, Manifest
from interp.tasks.grading import BY_ALIASES

LIBRARIES = ("interp", "torch", "transformer-lens", "transformers", "numpy", "scikit-learn")

NOT_REMEMBERED = {"out", "device", "workers", "ray_address", "scorer"}
"""A folder can be carried to another machine, and it never runs code by itself."""
IDENTIFIED_BY_CONTENT = {"model", "dtype", "compute_dtype", "engine", "data"} | {
    column.name for column in fields(Columns)
}
"""A stamp holds the model's identity and the data's hash in place of these."""

# The settings that each part of the dialogue depends on. A study depends on the parts that it used.
FIRST_TURN = {"question", "answer_words", "system_prompt", "thinking", "task", "probe_at"}
WRITTEN_ANSWERS = {"question_prompt", "grader", "max_new_tokens"}
SOLUTIONS = WRITTEN_ANSWERS | {"system_prompt", "thinking", "task"}
SECOND_TURN = FIRST_TURN | {"protocol", "challenge", "reply_start", "cue", "max_new_tokens"}
SECOND_TURN |= {"min_verdict_mass"}
_ONLY_IF_USED = SECOND_TURN | WRITTEN_ANSWERS | {"question_cue", "answer_samples"}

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
        self.used: set[str] = set()
        """The settings of the dialogue that the study under way depends on."""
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
        self.update(data=self.manifest.data | {name: entry})
        return before is not None and before.sha256 != digest

    def update(self, **changes: Any) -> None:
        """Change these fields of run.json."""
        updated = self.manifest.model_copy(update=changes)
        if updated != self.manifest:
            self.manifest = updated
            if self._begun:
                self._save()

    def save_results(
        self, key: str, results: Mapping[str, Any], settings: type[RunConfig]
    ) -> dict[str, Any]:
        """Save one study's results with a stamp of what they came from, and return them."""
        entry = files.save_items(self._folder, key, results) | {STAMP: self._stamp(settings)}
        self._write_results(files.read_results(self._folder) | {key: entry})
        self._data_used, self.used = {}, set()
        return entry

    def _stamp(self, settings: type[RunConfig]) -> dict[str, Any]:
        ignored = NOT_REMEMBERED | IDENTIFIED_BY_CONTENT | (_ONLY_IF_USED - self.used)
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
        marks = [row.steps, row.mistake] if row.steps else []
        return [row.messages, row.label, row.group, row.written_by, row.event, *marks]
    key = [row.answer, row.aliases, row.choices] if isinstance(row, Question) else []
    task = [row.task.__name__] if row.task else []
    return [row.text, row.label, row.format, row.group, row.split, *key, *task]


def _settings_to_remember(config: RunConfig, study: str) -> dict[str, Any]:
    """By their keys in run.json, in a form that holds in another working directory."""
    paths = {"model", "data", "grader"} | {f.name for f in fields(config) if "paths" in f.metadata}

    def remembered(name: str, value: Any) -> Any:
        if name in ("grader", "task") and is_code(value):
            return remembered_as(value, "function" if name == "grader" else "class")
        if name in paths and isinstance(value, list | tuple):
            return [remembered(name, one) for one in value]
        is_path = name in paths and value and value not in (*BUILTIN, BY_ALIASES)
        return absolute_if_local(value) if is_path else to_json(value)

    keys = saved_names(type(config), study).items()
    return {key: remembered(n, getattr(config, n)) for n, key in keys if n not in NOT_REMEMBERED}


def _library_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            versions[name] = "not installed"
    return versions
