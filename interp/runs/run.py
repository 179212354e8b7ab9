"""A run folder, open for writing. Studies ask it for passes, and it computes only what it lacks."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from interp.arguments import Checked, as_float, as_instance, as_path
from interp.config.model import ModelId
from interp.config.protocol import Placement, Protocol, as_protocol
from interp.config.run import RunConfig
from interp.data.builtin import dialogue_statements
from interp.data.sources import gather
from interp.data.statement import Statement
from interp.disk import sole_writer
from interp.edits import Edit
from interp.errors import InputError
from interp.model.dialogue.answers import RULES
from interp.model.dialogue.branching import EVERY_PREFIX, At, Prefixes
from interp.model.dialogue.prompter import Prompter
from interp.model.loading.checkpoint import Checkpoint, recorded_commit
from interp.model.subject import Subject
from interp.probes.held_out import WrongnessSweep
from interp.probes.probe import Probe
from interp.progress import notice
from interp.records import Commitments, Judgments, Trial
from interp.results import to_json
from interp.runs import files
from interp.runs.branches import BranchPass, ForcedPass, StoredBranches, StoredForcedAnswers
from interp.runs.cache import PassCache
from interp.runs.passes import (
    COMMITMENTS,
    JUDGMENTS,
    CommitmentPass,
    Edits,
    EndingPass,
    JudgmentPass,
    Layers,
    Pass,
    TrialPass,
)
from interp.runs.provenance import (
    CUTS,
    DIALOGUE,
    FIRST_TURN,
    USER_DATA,
    Provenance,
    has_model_output,
)
from interp.runs.store import Place
from interp.runs.stored import Stored, StoredTrials, read_columns, read_rows

KeptLayers = Checked[int | Iterable[int] | None]


def open_run(
    path: Checked[str | Path | RunConfig] = "", *, compute: bool = False, **settings: Any
) -> "Run":
    """Open a run folder with the model, data and settings that it last used.

    Args:
        path: The folder. The older form, a `RunConfig`, implies `compute`, and its loaded trials
            are an iterator, which can be read only once.
        compute: Run the model for passes that the folder lacks, and store them. This locks the
            folder until the run is closed. Otherwise nothing is written or locked.
        **settings: Changes to the folder's settings, such as `model=` if that has moved.

    Example:
        with interp.open_run("runs/qwen") as run:
            judged = run.judgments().load(layers=[21])
            trials = run.trials().load(layers=[21])
            scores = run.probe("wrong-layer-21").score(trials)
            run.results["timing"]
    """
    path = settings.pop("config", path)  # its name in the first release
    for name in settings.keys() - ({field.name for field in fields(RunConfig)} - {"out"}):
        raise InputError(f"There is no setting {name!r}. Use those of `interp.RunConfig`.")
    if isinstance(path, RunConfig):
        return Run(replace(path, **settings), trials_as_iterator=True)
    folder = as_path(path)
    saved = files.read_settings(folder)
    if not (saved or compute):
        files.read_finished(folder)  # an audit leaves results, and no settings
    typed = files.typed_settings(RunConfig, saved, folder / files.MANIFEST)
    return Run(RunConfig(**{**typed, **settings}, out=folder), compute)


class Run:
    """An open run folder, as `open_run` returns it and as a study's `compute` is given it.

    Args:
        config: The settings, with the folder as `out`.
        computes: Whether passes that the folder lacks are computed and stored.
        study: The name under which an outside study's own settings are remembered.
        trials_as_iterator: For programs that read loaded trials a few at a time with `islice`.
    """

    def __init__(
        self,
        config: RunConfig,
        computes: bool = True,
        study: str = "",
        trials_as_iterator: bool = False,
    ) -> None:
        self.config, self.folder = config, Path(config.out)
        self.probes = self.folder / "probes"
        self._computes, self._study, self._as_iterator = computes, study, trials_as_iterator
        self._sweeps: dict[object, WrongnessSweep] = {}
        with ExitStack() as cleanup:
            if computes:
                cleanup.enter_context(sole_writer(self.folder))
                cleanup.callback(self._cache.close)
                self.model.check_layers(config.layers)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the folder's lock and any workers."""
        self._cleanup.close()

    @property
    def model(self) -> ModelId:
        return self._cache.model

    @property
    def prompter(self) -> Prompter:
        return self._cache.prompter

    @property
    def layers(self) -> tuple[int, ...]:
        """Those whose states are kept. Wherever layers are asked for, None means these."""
        return tuple(sorted(self.model.check_layers(self.config.layers)))

    @property
    def subject(self) -> Subject:
        """The model, loaded on first use."""
        return self._cache.subject

    @property
    def results(self) -> dict[str, Any]:
        """results.json: each finished study's results, by its name."""
        return files.read_results(self.folder)

    def probe(self, name: str = "wrong") -> Probe:
        """The probe saved as `name`. The layers study saves wrong, truth, verdict, and one such as
        wrong-layer-07 for each layer."""
        saved = {path.stem: path for path in sorted(self.probes.glob("*.safetensors"))}
        if name not in saved:
            raise InputError(
                f"{self.probes} has no probe {name!r}. It holds: {', '.join(saved) or 'nothing'}. "
                "`interp layers` saves a run's probes."
            )
        return Probe.load(saved[name])

    def begin(self) -> None:
        """Save the settings. A command that fails before this leaves the folder as it was."""
        if not self._computes:
            raise InputError(f"{self.folder} is open for reading. Open it with compute=True.")
        self._provenance.begin()
        self.probes.mkdir(exist_ok=True)

    def statements(
        self, default: Callable[..., list[Statement]] = dialogue_statements
    ) -> list[Statement]:
        """The statements of `--data`, or else those that `default` makes, within `--limit`."""
        statements = gather(self.config, default)
        name = USER_DATA if self.config.data else getattr(default, "__name__", "default")
        if self._provenance.note_data(name, statements) and not self._computes:
            notice(f"These statements are not those that {self.folder} last used.")
        return statements

    def check_dialogue(self, statements: Sequence[Statement]) -> None:
        """Raise InputError if the model cannot be put through both turns with `statements`."""
        for protocol in self.config.protocols():
            self.prompter.verdict_ids(protocol.answer_words)
            for statement in statements:
                self.prompter.judgment(statement, protocol)
                for verdict in (True, False):
                    self.prompter.challenge(statement, verdict, protocol)

    def check_disk(self, statements: Sequence[Statement]) -> None:
        """Raise InputError if the replies about `statements` might not fit on the disk, or in
        memory while they are made."""
        budgets = []
        for protocol in self.config.protocols():
            # The first verdicts are not known yet, so a trial stored under either one counts.
            if_true, if_false = map(self._trial_pass, self._both_verdicts(statements, protocol))
            rows = {item.row for item in self._cache.missing(if_false, self.layers)}
            if missing := [i for i in self._cache.missing(if_true, self.layers) if i.row in rows]:
                budgets.append(self._cache.budget(if_true, missing, self.layers))
        for budget in budgets:
            together = replace(budget, disk=sum(one.disk for one in budgets))
            together.check(self.folder, "The replies' states")

    def commitments(
        self,
        statements: Sequence[Statement],
        placement: Placement = "plain",
        top_k: int = 50,
        layers: KeptLayers = None,
    ) -> Stored[Commitments]:
        """`Subject.commit` on `statements`, stored, with its `placement`, `top_k` and `layers`."""
        work = CommitmentPass(tuple(statements), placement, operator.index(top_k))
        kept = self._kept(layers)
        places = self._places(work, kept)
        self._note_prompt(f"commitment ({placement})", work)
        columns: dict[str, Any] = read_columns(places, COMMITMENTS.names)
        record = Commitments(**self._without_states(statements), **columns)
        return Stored(self.model, kept, places, record)

    def judgments(
        self,
        statements: Sequence[Statement] | None = None,
        protocol: Protocol | str | None = None,
        edits: Edit | Edits | None = None,
        layers: KeptLayers = None,
    ) -> Stored[Judgments]:
        """The first turn, on the disk. `.load(layers)` gives it as `Subject.judge` would.

        Args:
            statements: Default: the run's.
            protocol: Default: the run's, with any cuts fitted to the unsteered verdicts.
            edits: One `Edit` for all statements, or one or None for each.
            layers: The layers to have states of.
        """
        statements = self.statements() if statements is None else statements
        self._provenance.note_used(FIRST_TURN)
        kept = self._kept(layers)
        if protocol is None:
            unsteered = self._calibrated_judgments(statements, kept if edits is None else ())
            if edits is None:
                return unsteered
            protocol = unsteered.record.protocol
        each = _one_a_row(edits, len(statements), "edits")
        work = JudgmentPass(tuple(statements), as_protocol(protocol), each)
        places = self._places(work, kept)
        columns: dict[str, Any] = read_columns(places, JUDGMENTS.names)
        record = Judgments(
            **self._without_states(statements), protocol=work.protocol, steered=any(each), **columns
        )
        return Stored(self.model, kept, places, record)

    def trials(
        self,
        judged: Checked[Judgments | None] = None,
        protocol: Protocol | str | None = None,
        edits: Edit | Edits | None = None,
        layers: KeptLayers = None,
        temperature: float | int = 0.0,
        seed: Any = 0,
    ) -> StoredTrials:
        """The second turn, on the disk. `.load(layers)` gives it as `Subject.challenge` would.

        Args:
            judged: Loaded judgments. Default: the run's.
            protocol: Default: the one that they were made with.
            edits: One `Edit` for all trials, or one or None for each.
            layers: The layers to have states of.
            temperature: 0 is greedy.
            seed: One for all trials or one for each, when sampling.
        """
        self._provenance.note_used(DIALOGUE)
        judged = self.judgments().record if judged is None else judged
        work = self._trial_pass(judged, protocol, edits, temperature, seed)
        kept = self._kept(layers)
        places = self._places(work, kept)
        if protocol is None or "challenge" not in self._provenance.manifest.prompts:
            self._note_prompt("challenge", work)
        endings = self._endings(work, places, kept)
        return StoredTrials(
            self.model, kept, places, work.judged, work.protocol, endings, self._as_iterator
        )

    def forced_answers(
        self,
        trials: Checked[Iterable[Trial]],
        at: At = EVERY_PREFIX,
        layers: KeptLayers = (),
        cue: Checked[str | None] = None,
        edits: Edit | Edits | None = None,
    ) -> StoredForcedAnswers:
        """`Subject.force` on `trials`, stored, with its `at`, `layers` and `cue`.

        `edits` is one `Edit` for all trials, or one or None for each.
        """
        self._provenance.note_used(DIALOGUE)
        prefixes, kept = Prefixes.of(trials, at, self.model, cue=cue), self._kept(layers)
        work = ForcedPass(prefixes, _one_a_row(edits, len(prefixes.trials), "edits"))
        return StoredForcedAnswers(self.model, kept, self._places(work, kept))

    def branches(
        self,
        trials: Checked[Iterable[Trial]],
        at: At,
        samples: Checked[int] = 1,
        temperature: Checked[float] = 1.0,
        seed: Checked[int] = 0,
        layers: KeptLayers = (),
        max_new_tokens: Checked[int | None] = None,
        edits: Edit | Edits | None = None,
    ) -> StoredBranches:
        """`Subject.branch` on `trials`, stored, with its `at`, `samples`, `temperature`, `seed`,
        `layers` and `max_new_tokens`.

        `edits` is one `Edit` for all trials, or one or None for each.
        """
        self._provenance.note_used(DIALOGUE)
        prefixes = Prefixes.of(trials, at, self.model, max_new_tokens=max_new_tokens)
        each, kept = _one_a_row(edits, len(prefixes.trials), "edits"), self._kept(layers)
        forks = prefixes.forks(samples, seed)
        work = BranchPass(prefixes, each, forks, as_float(temperature, "temperature"))
        return StoredBranches(self.model, kept, self._places(work, kept), work, self.prompter)

    def has_trials(self, judged: Judgments, layers: KeptLayers = None) -> bool:
        """Whether the trials of `judged` are all stored, with the states of `layers`."""
        return not self._cache.missing(self._trial_pass(judged), self._kept(layers))

    def wrongness_sweep(self, stored: Stored[Judgments]) -> WrongnessSweep:
        """Cross-validated wrongness probes for `stored`. Studies in one command share the fits."""
        judged, config = stored.record, self.config
        key = (judged.statements, judged.margin.numpy().tobytes(), judged.verdicts.tobytes())
        if key not in self._sweeps:
            self._sweeps[key] = WrongnessSweep(judged, stored.read, config.folds, config.seed)
        return self._sweeps[key]

    def save_results(
        self, key: str, results: Checked[Mapping[str, Any]], settings: type[RunConfig] | None = None
    ) -> dict[str, Any]:
        """Put `results` in results.json under `key`, and return them as they were written.

        They are flagged as out of date when a field of `settings`, by default any, changes.
        """
        self.begin()
        return self._provenance.save_results(key, results, settings or type(self.config))

    def save_browser(self, data: Mapping[str, Any]) -> None:
        """Write `data` for the report's trial browser."""
        self.begin()
        files.write_json(self.folder / files.BROWSER, to_json(data), indent=None)

    @cached_property
    def _cache(self) -> PassCache:
        """In a folder that has a model, its name means its commit and "auto" means its dtypes."""
        config, commit = self.config, None
        dtype, compute_dtype = config.dtype, config.compute_dtype
        owner = files.read_manifest(self.folder) if has_model_output(self.folder) else None
        if owner:
            commit = recorded_commit(config.model, owner.model.name, owner.model.revision)
        elif not self._computes:
            raise InputError(f"{self.folder} holds no model passes. Run a study in it first.")
        if owner and dtype in ("auto", owner.model.dtype):
            dtype = owner.model.dtype
            compute_dtype = owner.model.compute_dtype if compute_dtype == "auto" else compute_dtype
        checkpoint = Checkpoint.open(config.model, config.device, dtype, compute_dtype, commit)
        if owner:
            owner.check_model(checkpoint.id, self.folder)
        return PassCache(config, checkpoint, self._computes)

    @cached_property
    def _provenance(self) -> Provenance:
        return Provenance(self.config, self.model, self._study)

    def _places(self, work: Pass, layers: Layers) -> list[Place]:
        return self._cache.places(work, layers, self._begin_computing)

    def _begin_computing(self) -> None:
        self.begin()
        self._provenance.note_device(self._cache.device)

    def _endings(self, work: TrialPass, places: list[Place], layers: Layers) -> dict[int, Place]:
        rows = [row for row, place in enumerate(places) if place.shard.header.answer_rules != RULES]
        if not rows:
            return {}
        replies = [values["token_ids"] for values in read_rows([places[row] for row in rows])]
        again = EndingPass(work.select(rows), replies)
        if not self._computes and self._cache.missing(again, layers):
            notice(
                f"An older release read the final answers of {len(rows)} of these trials, by rules "
                "that misread some. To read them again, open the run with compute=True."
            )
            return {}
        return dict(zip(rows, self._places(again, layers), strict=True))

    def _calibrated_judgments(
        self, statements: Sequence[Statement], layers: Layers
    ) -> Stored[Judgments]:
        protocol = self.config.protocols()[0]
        stored = self.judgments(statements, protocol, layers=layers)
        record = stored.record.calibrated()
        self._provenance.note_used(CUTS)
        self._provenance.note_cuts(record.protocol.cuts)
        self._note_prompt("judgment", JudgmentPass(statements[:1], protocol, [None]))
        return replace(stored, record=record)

    def _both_verdicts(
        self, statements: Sequence[Statement], protocol: Protocol
    ) -> Iterator[Judgments]:
        ones, rows = torch.ones(len(statements)), self._without_states(statements)
        for margin in (ones, -ones):
            yield Judgments(**rows, protocol=protocol, margin=margin, mass=ones)

    def _trial_pass(
        self,
        judged: Checked[Judgments],
        protocol: Protocol | str | None = None,
        edits: Edit | Edits | None = None,
        temperature: float | int = 0.0,
        seed: Any = 0,
    ) -> TrialPass:
        if not as_instance(judged, Judgments, "judged").model.same_weights(self.model):
            raise InputError(
                f"These judgments are by {judged.model}, and the run folder is for {self.model}. "
                "Judge the statements with run.judgments."
            )
        return TrialPass(
            replace(judged, **self._without_states(judged.statements)),
            judged.protocol if protocol is None else as_protocol(protocol),
            _one_a_row(edits, len(judged), "edits"),
            float(temperature),
            [operator.index(one) for one in _one_a_row(seed, len(judged), "seeds")],
        )

    def _kept(self, layers: KeptLayers) -> Layers:
        return self.layers if layers is None else self.model.check_layers(layers)

    def _without_states(self, statements: Sequence[Statement]) -> dict[str, Any]:
        resid = torch.empty(len(statements), 0, self.model.d_model)
        return {"model": self.model, "statements": tuple(statements), "layers": (), "resid": resid}

    def _note_prompt(self, name: str, work: Pass) -> None:
        for ids, _ in work.inputs(self.prompter):
            self._provenance.note_prompt(name, self.prompter.decode(ids))
            return


def _one_a_row(values: Any, n_rows: int, name: str) -> list[Any]:
    each = list(values) if isinstance(values, Iterable) else [values] * n_rows
    if len(each) != n_rows:
        raise InputError(f"There are {len(each)} {name} for {n_rows} rows. Give one for each row.")
    return each
