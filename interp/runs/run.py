"""A run folder, open for writing. Studies ask it for passes, and it computes only what it lacks."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import cache, cached_property
from itertools import compress, repeat
from pathlib import Path
from typing import Any, TypeVar

import torch

from interp.arguments import Checked, as_float, as_instance, as_path
from interp.config.model import ModelId
from interp.config.protocol import Placement, Protocol, as_protocol
from interp.config.run import RunConfig
from interp.data.builtin import dialogue_statements
from interp.data.chats import Chat
from interp.data.question import Question, claim_of, unread_answers
from interp.data.sources import gather
from interp.data.statement import Statement
from interp.disk import sole_writer
from interp.edits import Edit
from interp.errors import InputError, naming
from interp.model.dialogue.branching import EVERY_PREFIX, At, Prefixes
from interp.model.dialogue.final_answers import FinalAnswers, Said
from interp.model.dialogue.prompter import Prompter
from interp.model.dialogue.questions import (
    FirstReply,
    first_answers,
    later_answers,
    question_rows,
    said_in,
)
from interp.model.subject import Subject
from interp.probes.held_out import WrongnessSweep
from interp.probes.probe import Probe
from interp.progress import notice
from interp.records import Commitments, Judgments, Trial
from interp.results import to_json
from interp.runs import files
from interp.runs.answers import (
    AnswerPass,
    OwnTokensPass,
    read_by_older_rules,
    read_replies,
    said_to_challenge,
    state_of,
    stored_final_answers,
)
from interp.runs.branches import BranchPass, ForcedPass, StoredBranches, StoredForcedAnswers
from interp.runs.cache import PassCache, open_checkpoint
from interp.runs.graders import grader_passes, own_grader, stored_grader
from interp.runs.passes import (
    COMMITMENTS,
    JUDGMENTS,
    CommitmentPass,
    Edits,
    JudgmentPass,
    Layers,
    Pass,
    TrialPass,
)
from interp.runs.provenance import (
    ANSWER_SAMPLES,
    CHATS,
    CUTS,
    DIALOGUE,
    FIRST_TURN,
    QUESTION_CUE,
    QUESTIONS,
    USER_DATA,
    Provenance,
    has_model_output,
)
from interp.runs.spans import Span, SpanPass, StoredSpans
from interp.runs.store import Place
from interp.runs.stored import (
    Stored,
    StoredPass,
    StoredTrials,
    read_column,
    read_columns,
)
from interp.tasks.final import Final, Outcome
from interp.tasks.grading import Grader, check_grader, is_built_in

Made = TypeVar("Made")
KeptLayers = Checked[int | Iterable[int] | None]


def open_run(
    path: Checked[str | Path | RunConfig] = "", *, compute: bool = False, **settings: Any
) -> "Run":
    """Open a run folder with the model, data and settings that it last used.

    Args:
        path: The folder, or a `RunConfig`, which implies `compute`.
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
    for name in settings.keys() - ({field.name for field in fields(RunConfig)} - {"out"}):
        raise InputError(f"There is no setting {name!r}. Use those of `interp.RunConfig`.")
    if isinstance(path, RunConfig):
        return Run(replace(path, **settings))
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
    """

    def __init__(self, config: RunConfig, computes: bool = True, study: str = "") -> None:
        self.config, self.folder = config, Path(config.out)
        self.probes = self.folder / "probes"
        self._computes, self._study = computes, study
        self._remembered: dict[object, Any] = {}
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

    @cached_property
    def grader(self) -> Grader:
        """What `--grader` names, or else the run's own model. A model's grades are stored."""
        if function := own_grader(self.config.grader):
            # Studies ask for a grade several times, and a user's function may be slow.
            return function if is_built_in(function) else cache(function)
        if self.config.grader in (None, self.config.model):
            return stored_grader(self._cache)
        passes = grader_passes(self.config, self._provenance.manifest.grader, self._computes)
        self._provenance.note_grader(passes.model)
        return stored_grader(passes)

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

    def once(self, key: object, make: Callable[[], Made]) -> Made:
        """What `make` returns, kept under `key` while the run is open."""
        if key not in self._remembered:
            self._remembered[key] = make()
        made: Made = self._remembered[key]
        return made

    def statements(
        self, default: Callable[..., list[Statement]] = dialogue_statements
    ) -> list[Statement]:
        """The rows of `--data`, or else those that `default` makes, within `--limit`."""
        key = USER_DATA if self.config.data else default
        statements = list(self.once(key, lambda: gather(self.config, default)))
        if self._computes:
            self.config.check_folds(len({statement.group for statement in statements}))
        name = USER_DATA if self.config.data else getattr(default, "__name__", "default")
        if self._provenance.note_data(name, statements) and not self._computes:
            notice(f"These statements are not those that {self.folder} last used.")
        return statements

    def note_chats(self, chats: Sequence[Chat]) -> None:
        """Record that the study under way reads `chats`, so that its results can go stale."""
        self._provenance.note_data(CHATS, chats)
        self._provenance.note_used({"thinking"})

    def check_first_turn(self, statements: Sequence[Statement]) -> None:
        """Raise InputError if the model cannot be asked about `statements`."""
        protocol = self.config.protocols()[0]
        self.prompter.verdict_ids(protocol.answer_words)
        for statement in statements:
            with naming(getattr(statement, "place", "")):
                self.prompter.judgment(statement, protocol)
        if asked := question_rows(statements):
            check_grader(self.grader, asked.values())

    def check_dialogue(
        self, statements: Sequence[Statement], rounds: Sequence[Protocol] = ()
    ) -> None:
        """Raise InputError if the model cannot be put through both turns with `statements`, or
        through the challenges of `rounds` one after another."""
        for *before, last in [rounds] if rounds else [[one] for one in self.config.protocols()]:
            earlier = tuple((protocol, "") for protocol in before)
            for statement in statements:
                unwritten = 1 + len(before) + isinstance(statement, Question)
                roomy = replace(last, max_new_tokens=unwritten * last.max_new_tokens)
                with naming(getattr(statement, "place", "")):
                    for verdict in (True, False):
                        self.prompter.challenge(statement, verdict, roomy, earlier)
        self.check_first_turn(statements)  # last, since it may load a grader

    def check_disk(self, statements: Sequence[Statement]) -> None:
        """Raise InputError if the replies about `statements` might not fit on the disk, or in
        memory while they are made."""
        # A question's prompt is not known until it is answered, and is checked then.
        statements, budgets = [one for one in statements if not isinstance(one, Question)], []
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
        """`Subject.commit` on `statements`, stored, with its `placement`, `top_k` and `layers`.

        A question is answered first, and is left out if its answer cannot be read.
        """
        if asked := {row: q for row, q in question_rows(statements).items() if type(q) is Question}:
            stored = self.judgments([*asked.values()], self.config.protocols()[0])
            self._note_unread(stored.record.statements, len(statements))
            answered = dict(zip(asked, stored.record.statements, strict=True))
            unread = set(compress(asked, ~stored.record.is_read))
            statements = [
                answered.get(n, one) for n, one in enumerate(statements) if n not in unread
            ]
        statements = list(map(claim_of, statements))
        work = CommitmentPass(tuple(statements), placement, operator.index(top_k))
        kept = self._kept(layers)
        places = self._places(work, kept)
        self._note_prompt(f"commitment ({placement})", work)
        columns: dict[str, Any] = read_columns(places, COMMITMENTS.names)
        record = Commitments(**self._without_states(statements), placement=placement, **columns)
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
            statements: Default: the run's, less any questions whose answers cannot be read. Those
                are the record's `unread`.
            protocol: Default: the run's, with any cuts fitted to the unsteered verdicts.
            edits: One `Edit` for all statements, or one or None for each.
            layers: The layers to have states of.
        """
        if statements is None:
            stored = self.judgments(self.statements(), protocol, edits, layers)
            self._note_unread(stored.record.statements, len(stored))
            return stored.without_unread()
        self._provenance.note_used(FIRST_TURN)
        kept = self._kept(layers)
        if protocol is None:
            unsteered = self._calibrated_judgments(statements, kept if edits is None else ())
            if edits is None:
                return unsteered
            protocol = unsteered.record.protocol
        each = _one_a_row(edits, len(statements), "edits")
        protocol = as_protocol(protocol)
        rows, answer_states = self._answered(statements, protocol, each, kept)
        work = JudgmentPass(tuple(map(claim_of, rows)), protocol, each)
        # What is claimed of a question depends on how its answer was read.
        are_answers = len(answer_states) == len(rows)
        places = (self._readings if are_answers else self._places)(work, kept)
        columns: dict[str, Any] = {
            name: torch.tensor(read_column(places, name, torch.nan)) for name in JUDGMENTS.names
        }
        record = Judgments(
            **self._without_states(rows), protocol=protocol, steered=any(each), **columns
        )
        states = [answer_states.get(row, place) for row, place in enumerate(places)]
        return Stored(self.model, kept, [*filter(None, states)], record)

    def sampled_answers(self, questions: Sequence[Question], samples: int) -> list[list[Final]]:
        """For each of `questions`, that many `samples` of a first answer, at temperature 1."""
        self._provenance.note_used(ANSWER_SAMPLES)
        repeated = [question for question in questions for _ in range(samples)]
        seeds = [self.config.seed + sample for _ in questions for sample in range(samples)]
        protocol, edits = self.config.protocols()[0], [None] * len(seeds)
        places = self._places(AnswerPass(repeated, protocol, edits, seeds, 1.0), ())
        said = map(FirstReply.said, read_replies(places, self.prompter), repeated, repeat(protocol))
        finals = iter(self._final_answers(edits).of(dict(enumerate(said))).values())
        return [[next(finals) for _ in range(samples)] for _ in questions]

    def spans(self, spans: Sequence[Span], layers: KeptLayers = None) -> StoredSpans:
        """The states of `layers` before and within `spans`: each a list of token ids, and how many
        of them come before the span."""
        kept = self._kept(layers)
        return StoredSpans(StoredPass(self.model, kept, self._places(SpanPass(spans), kept)))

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
            judged: Loaded judgments. Default: the run's. For another round, `judged.after(trials)`.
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
        is_first = protocol is None and not work.judged.earlier
        if is_first or "challenge" not in self._provenance.manifest.prompts:
            self._note_prompt("challenge", work)
        rows, again = read_by_older_rules(work, places, self.prompter)
        read = zip(rows, self._readings(again, kept) if rows else (), strict=True)
        endings = {row: place for row, place in read if place}
        outcomes = self._outcomes(said_to_challenge(work, places), work.edits)
        return StoredTrials(self.model, kept, places, work.judged, work.protocol, endings, outcomes)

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
        stored = StoredBranches(self.model, kept, self._places(work, kept), work, self.prompter, {})
        if not question_rows([trial.statement for trial in prefixes.trials]):
            return stored
        said = said_in([prefixes.trials[fork.trial] for fork in forks], stored.each(()))
        return replace(stored, outcomes=self._outcomes(said, [each[fork.trial] for fork in forks]))

    def has_trials(self, judged: Judgments, layers: KeptLayers = None) -> bool:
        """Whether the trials of `judged` are all stored, with the states of `layers`."""
        return not self._cache.missing(self._trial_pass(judged), self._kept(layers))

    def wrongness_sweep(self, stored: Stored[Judgments]) -> WrongnessSweep:
        """Cross-validated wrongness probes for `stored`. Studies in one command share the fits."""
        judged, config = stored.record, self.config
        answers = judged.margin.numpy().tobytes(), judged.verdicts.tobytes()
        key = (judged.statements, *answers, judged.protocol.probe_at)
        settings = config.folds, config.seed, config.probe_method
        return self.once(key, lambda: WrongnessSweep(judged, stored.read, *settings))

    def save_results(
        self, key: str, results: Checked[Mapping[str, Any]], settings: type[RunConfig] | None = None
    ) -> dict[str, Any]:
        """Put `results` in results.json under `key`, and return them as they were written.

        They are flagged as out of date when a field of `settings`, by default any, changes.
        """
        self.begin()
        return self._provenance.save_results(key, results, settings or type(self.config))

    def save_browser(self, data: Mapping[str, Any]) -> None:
        """Write `data` for the report's token view, which shows it while its study has results."""
        self.begin()
        owned = {"study": self._study, **to_json(data)}
        files.write_json(self.folder / files.BROWSER, owned, indent=None)

    @cached_property
    def _cache(self) -> PassCache:
        owner = files.read_manifest(self.folder) if has_model_output(self.folder) else None
        if not (owner or self._computes):
            raise InputError(f"{self.folder} holds no model passes. Run a study in it first.")
        checkpoint = open_checkpoint(self.config, owner.model if owner else None)
        if owner:
            owner.check_model(checkpoint.id, self.folder)
        return PassCache(self.config, checkpoint, self._computes)

    @cached_property
    def _provenance(self) -> Provenance:
        return Provenance(self.config, self.model, self._study)

    def _places(self, work: Pass, layers: Layers) -> list[Place]:
        return self._cache.places(work, layers, self._begin_computing)

    def _readings(self, work: Pass, layers: Layers) -> Sequence[Place | None]:
        return self._cache.readings(work, layers, self._begin_computing)

    def _begin_computing(self) -> None:
        self.begin()
        self._provenance.note_device(self._cache.device)

    def _note_unread(self, rows: Sequence[Statement], among: int) -> None:
        """Say how many answers in `rows` cannot be read. Raise if that is all `among` rows."""
        unread = unread_answers(rows)
        if self._computes and among == sum(getattr(row, "doubtful", False) for row in rows):
            raise InputError(f"No question can be studied. {unread}")
        if unread:
            self.once(unread, lambda: notice(unread))

    def _answered(
        self, statements: Sequence[Statement], protocol: Protocol, edits: Edits, layers: Layers
    ) -> tuple[Sequence[Statement], dict[int, Place]]:
        """The rows with their questions answered, and where the state of each of those is."""
        if not (asked := question_rows(statements)):
            return statements, {}
        self._provenance.note_used(QUESTIONS)
        check_grader(self.grader, asked.values())
        work = AnswerPass(
            [*asked.values()], protocol, [edits[row] for row in asked], [0] * len(asked)
        )
        places = self._places(work, layers)
        states = {
            row: state_of(at, protocol.probe_at) for row, at in zip(asked, places, strict=True)
        }
        replies, final_answers = read_replies(places, self.prompter), self._final_answers(edits)
        answered, moved = first_answers(asked, replies, protocol, final_answers, self.grader)
        prompts = [self.prompter.judgment(asked[row], protocol) for row in moved]
        again = OwnTokensPass(prompts, [*moved.values()], [edits[row] for row in moved])
        read = self._readings(again, layers)
        for row, place, value in zip(
            moved, read, read_column(read, "log_probability", None), strict=True
        ):
            if place:
                answered[row] = replace(answered[row], log_probability=value)
                states[row] = place if protocol.probe_at == "answer" else states[row]
        return [answered.get(row, one) for row, one in enumerate(statements)], states

    def _outcomes(self, said: dict[int, Said], edits: Edits) -> dict[int, Outcome]:
        if not said:
            return {}
        self._provenance.note_used(QUESTION_CUE)
        return later_answers(said, self._final_answers(edits), self.grader)

    def _final_answers(self, edits: Edits) -> FinalAnswers:
        return stored_final_answers(self._cache, edits, self._begin_computing)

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
