"""A run folder, open for writing. Studies ask it for passes, and it computes only what it lacks."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from interp.arguments import Checked
from interp.config.protocol import Placement, Protocol, as_protocol
from interp.config.run import RunConfig
from interp.data.sources import gather
from interp.data.statement import Statement
from interp.edits import Edit
from interp.errors import InputError
from interp.model.dialogue.answers import RULES
from interp.model.loading.checkpoint import Checkpoint, recorded_commit
from interp.model.subject import Subject
from interp.records import Commitments, Judgments
from interp.runs import files, plan, tables
from interp.runs.disk import sole_writer
from interp.runs.ledger import CUTS, DIALOGUE, FIRST_TURN, USER_DATA, Ledger, has_model_output
from interp.runs.manifest import Manifest, ModelEntry
from interp.runs.passes import (
    CommitmentPass,
    Edits,
    EndingPass,
    JudgmentPass,
    Layers,
    Pass,
    TrialPass,
)
from interp.runs.store import Place
from interp.runs.stored import Stored, StoredTrials, read_columns, read_replies
from interp.runs.supply import Supply


@contextmanager
def open_run(config: RunConfig) -> Iterator["Run"]:
    """Lock the folder and check that it is this model's. No weights are loaded yet."""
    folder = Path(config.out)
    with sole_writer(folder):
        previous = files.read_manifest(folder)
        owner = previous if has_model_output(folder) else None
        checkpoint = _open_checkpoint(config, owner)
        if owner:
            owner.check_model(ModelEntry(**asdict(checkpoint.id)), folder)
        with closing(Supply(config, checkpoint)) as supply:
            yield Run(config, supply, Ledger(config, checkpoint.id, previous))


def _open_checkpoint(config: RunConfig, owner: Manifest | None) -> Checkpoint:
    """In a folder that has a model, its name means its commit and "auto" means its dtypes."""
    dtype, compute_dtype = config.dtype, config.compute_dtype
    if owner and dtype in ("auto", owner.model.dtype):
        dtype = owner.model.dtype
        compute_dtype = owner.model.compute_dtype if compute_dtype == "auto" else compute_dtype
    commit = (
        recorded_commit(config.model, owner.model.name, owner.model.revision) if owner else None
    )
    return Checkpoint.open(config.model, config.device, dtype, compute_dtype, commit)


class Run:
    """Made by `open_run`. Wherever layers are asked for, None means `run.layers`."""

    def __init__(self, config: RunConfig, supply: Supply, ledger: Ledger) -> None:
        self.config = config
        self.folder = Path(config.out)
        self.probes = self.folder / "probes"
        self.model = supply.model
        self.prompter = supply.prompter
        self.layers = tuple(sorted(self.model.check_layers(config.layers)))
        self._supply = supply
        self._ledger = ledger

    @property
    def subject(self) -> Subject:
        """The model, loaded on first use."""
        return self._supply.subject

    def begin(self) -> None:
        """Save the settings. A command that fails before this leaves the folder as it was."""
        self._ledger.begin()
        self.probes.mkdir(exist_ok=True)

    def statements(self, default: Callable[..., list[Statement]]) -> list[Statement]:
        """The statements of `--data`, or else `default(seed)`, within `--limit`."""
        statements = gather(self.config, default)
        name = USER_DATA if self.config.data else getattr(default, "__name__", "default")
        self._ledger.note_data(name, statements)
        return statements

    def check_dialogue(self, statements: Sequence[Statement]) -> None:
        """Raise InputError if the model cannot be put through both turns with these."""
        for protocol in self.config.protocols():
            self.prompter.verdict_ids(protocol.answer_words)
            for statement in statements:
                self.prompter.judgment(statement, protocol)
                for verdict in (True, False):
                    self.prompter.challenge(statement, verdict, protocol)

    def check_disk(self, statements: Sequence[Statement]) -> None:
        """Raise InputError, before the first turn, if the second might not fit on the disk."""
        needed = 0
        for protocol in self.config.protocols():
            # The first verdicts are not known yet, so a trial stored under either one counts.
            if_true, if_false = (
                {item.row for item in self._supply.missing(self._trial_pass(judged), self.layers)}
                for judged in self._both_verdicts(statements, protocol)
            )
            n_missing = len(if_true & if_false)
            needed += plan.most_bytes(n_missing, protocol.max_new_tokens, self.layers, self.model)
        plan.check_room(self.folder, "The replies' states", needed)

    def commitments(
        self,
        statements: Sequence[Statement],
        placement: Placement = "plain",
        top_k: int = 50,
        layers: Checked[int | Iterable[int] | None] = None,
    ) -> Stored[Commitments]:
        work = CommitmentPass(tuple(statements), placement, operator.index(top_k))
        kept = self._kept(layers)
        places = self._supply.places(work, kept, self._begin_computing)
        self._note_prompt(f"commitment ({placement})", work)
        columns: dict[str, Any] = read_columns(places, tables.COMMITMENTS.names)
        record = Commitments(**self._without_states(statements), **columns)
        return Stored(self.model, kept, places, record)

    def judgments(
        self,
        statements: Sequence[Statement],
        protocol: Protocol | str | None = None,
        edits: Edit | Edits | None = None,
        layers: Checked[int | Iterable[int] | None] = None,
    ) -> Stored[Judgments]:
        """With no protocol, the config's is used, with cuts fitted on the unsteered verdicts."""
        self._ledger.note_used(FIRST_TURN)
        kept = self._kept(layers)
        if protocol is None:
            unsteered = self._calibrated_judgments(statements, kept if edits is None else ())
            if edits is None:
                return unsteered
            protocol = unsteered.record.protocol
        each = _one_a_row(edits, len(statements), "edits")
        work = JudgmentPass(tuple(statements), as_protocol(protocol), each)
        places = self._supply.places(work, kept, self._begin_computing)
        columns: dict[str, Any] = read_columns(places, tables.JUDGMENTS.names)
        record = Judgments(
            **self._without_states(statements), protocol=work.protocol, steered=any(each), **columns
        )
        return Stored(self.model, kept, places, record)

    def trials(
        self,
        judged: Judgments,
        protocol: Protocol | str | None = None,
        edits: Edit | Edits | None = None,
        layers: Checked[int | Iterable[int] | None] = None,
        temperature: float | int = 0.0,
        seed: Any = 0,
    ) -> StoredTrials:
        """The second turn. `edits` and `seed` are one for all rows or one for each."""
        self._ledger.note_used(DIALOGUE)
        work, kept = (
            self._trial_pass(judged, protocol, edits, temperature, seed),
            self._kept(layers),
        )
        places = self._supply.places(work, kept, self._begin_computing)
        if protocol is None or "challenge" not in self._ledger.manifest.prompts:
            self._note_prompt("challenge", work)
        endings = self._endings(work, places, kept)
        return StoredTrials(self.model, kept, places, work.judged, work.protocol, endings)

    def has_trials(
        self, judged: Judgments, layers: Checked[int | Iterable[int] | None] = None
    ) -> bool:
        """Whether `trials(judged)` would generate nothing."""
        return not self._supply.missing(self._trial_pass(judged), self._kept(layers))

    def save_results(self, key: str, results: Mapping[str, Any]) -> dict[str, Any]:
        """Put one study's results in `results.json`, and return them as they were written."""
        return self._ledger.save_results(key, results)

    def save_browser(self, data: Mapping[str, Any]) -> None:
        files.write_json(self.folder / files.BROWSER, files.to_json(data), indent=None)

    def _begin_computing(self) -> None:
        self.begin()
        self._ledger.note_device(self._supply.device)

    def _endings(self, work: TrialPass, places: list[Place], layers: Layers) -> dict[int, Place]:
        rows = [row for row, place in enumerate(places) if place.shard.header.answer_rules != RULES]
        if not rows:
            return {}
        again = EndingPass(work.select(rows), read_replies([places[row] for row in rows]))
        found = self._supply.places(again, layers, self._begin_computing)
        return dict(zip(rows, found, strict=True))

    def _calibrated_judgments(
        self, statements: Sequence[Statement], layers: Layers
    ) -> Stored[Judgments]:
        protocol = self.config.protocols()[0]
        stored = self.judgments(statements, protocol, layers=layers)
        record = stored.record.calibrated()
        self._ledger.note_used(CUTS)
        self._ledger.note_cuts(record.protocol.cuts)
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
        judged: Judgments,
        protocol: Protocol | str | None = None,
        edits: Edit | Edits | None = None,
        temperature: float | int = 0.0,
        seed: Any = 0,
    ) -> TrialPass:
        if not judged.model.same_weights(self.model):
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

    def _kept(self, layers: Checked[int | Iterable[int] | None]) -> Layers:
        return self.layers if layers is None else self.model.check_layers(layers)

    def _without_states(self, statements: Sequence[Statement]) -> dict[str, Any]:
        resid = torch.empty(len(statements), 0, self.model.d_model)
        return {"model": self.model, "statements": tuple(statements), "layers": (), "resid": resid}

    def _note_prompt(self, name: str, work: Pass) -> None:
        for ids, _ in work.inputs(self.prompter):
            self._ledger.note_prompt(name, self.prompter.decode(ids))
            return


def _one_a_row(values: Any, n_rows: int, name: str) -> list[Any]:
    each = list(values) if isinstance(values, Iterable) else [values] * n_rows
    if len(each) != n_rows:
        raise InputError(f"There are {len(each)} {name} for {n_rows} rows. Give one for each row.")
    return each
