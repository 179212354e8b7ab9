"""A run: a folder, its settings and its results. Its passes are computed only if it lacks them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from interp.arguments import as_instance, as_path
from interp.config.model import ModelId
from interp.config.protocol import Placement, Protocol, as_protocol
from interp.config.run import RunConfig
from interp.config.user_code import is_code, user_code
from interp.data.builtin import dialogue_statements
from interp.data.question import Question, unread_answers
from interp.data.sources import gather
from interp.data.statement import Statement
from interp.disk import absolute_if_local, sole_writer
from interp.edits import Edit
from interp.errors import InputError, naming
from interp.model.dialogue import Dialogue, Replies
from interp.model.first_answers import Each
from interp.model.grader import ModelGrader
from interp.model.passes import Layers
from interp.model.prefixes import At, seeds_from
from interp.model.prompter import Prompter
from interp.model.stored import Span, Spans, Stored, Wanted
from interp.model.subject import Subject
from interp.probes.probe import Probe
from interp.progress import notice
from interp.records import Commitments, Judgments, Trial
from interp.results import OLDER_RULES, OUT_OF_DATE, by_older_rules, to_json
from interp.sections import estimates_of
from interp.solution import Solution
from interp.store import files
from interp.store.cache import PassCache, open_checkpoint
from interp.store.plan import Plan, as_answered
from interp.store.provenance import (
    FIRST_TURN,
    SECOND_TURN,
    SOLUTIONS,
    USER_DATA,
    WRITTEN_ANSWERS,
    Provenance,
    has_model_output,
)
from interp.tasks.final import Final
from interp.tasks.grading import BY_ALIASES, Grader, check_grader, match_aliases
from interp.tasks.kinds import with_task

Made = TypeVar("Made")
GivenEdits = Edit | Sequence[Edit | None] | None
"""One edit for all rows, or an edit or None for each."""


def open_run(path: str | Path | RunConfig = "", *, compute: bool = False, **settings: Any) -> "Run":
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
        setting = self.config.grader
        if is_code(setting):
            # Studies ask for a grade several times, and a user's function may be slow.
            own: Grader = user_code(setting, "grader")
            return own if own is match_aliases or isinstance(own, ModelGrader) else cache(own)
        if setting == BY_ALIASES:
            return match_aliases
        if passes := self._graders_cache:
            self.provenance.update(grader=passes.model)
        return ModelGrader(passes or self._cache)

    @property
    def results(self) -> dict[str, Any]:
        """results.json: each finished study's results, by its name."""
        return files.read_results(self.folder)

    def estimates(self) -> pd.DataFrame:
        """Every number that the studies found, with the columns study, metric, signal, subset, x,
        value, low, high and n. The report's tables and figures are drawn from these rows."""
        results = {name: found for name, found in self.results.items() if name != "run"}
        for name, found in results.items():
            _say_if_out_of_date(name, found)
        return estimates_of(results)

    def items(self, study: str) -> pd.DataFrame:
        """A row for each item or trial of a `study`, with its held-out scores and its outcomes."""
        results = self.results
        if study == "run" or study not in results:
            raise InputError(f"{self.folder} has no results of a study {study!r}. Run it first.")
        if not (path := self.folder / files.ITEMS / f"{study}.parquet").is_file():
            raise InputError(
                f"The {study} study saved no items in {self.folder}. Run it again: its passes are "
                "reused. A study of your own returns them as a DataFrame under the key `items`."
            )
        _say_if_out_of_date(study, results[study])
        return pd.read_parquet(path)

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

    def delete_probes(self, names: Collection[str]) -> None:
        """Delete the saved probes with these `names`. A study does so with its own before it saves
        new ones, so that none is left from other settings."""
        self.begin()
        for path in self.probes.glob("*.safetensors"):
            if path.stem in names:
                path.unlink()

    def begin(self) -> None:
        """Save the settings. A command that fails before this leaves the folder as it was."""
        if not self._computes:
            raise InputError(f"{self.folder} is open for reading. Open it with compute=True.")
        self.provenance.begin()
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
        config = self.config
        items = list(self.once(key, lambda: with_task(gather(config, default), config.task)))
        if self._computes:
            config.check_folds(len({item.group for item in items}))
        name = USER_DATA if config.data else getattr(default, "__name__", "default")
        if self.provenance.note_data(name, items) and not self._computes:
            notice(f"These statements are not those that {self.folder} last used.")
        return items

    def check_first_turn(self, statements: Sequence[Statement]) -> None:
        """Raise InputError if the model cannot be asked about `statements`."""
        protocol = self.config.protocols()[0]
        self.prompter.verdict_ids(protocol.answer_words)
        for item in statements:
            with naming(getattr(item, "place", "")):
                self.prompter.position(protocol.probe_at, item, protocol)
        self.plan.first_turn(statements)

    def check_dialogue(
        self, statements: Sequence[Statement], rounds: Sequence[Protocol] = ()
    ) -> None:
        """Raise InputError if the model cannot be put through both turns with `statements`, or
        through the challenges of `rounds` one after another."""
        for *before, last in [rounds] if rounds else [[one] for one in self.config.protocols()]:
            earlier = tuple((protocol, "") for protocol in before)
            for item in statements:
                unwritten = 1 + len(before) + isinstance(item, Question)
                roomy = replace(last, max_new_tokens=unwritten * last.max_new_tokens)
                with naming(getattr(item, "place", "")):
                    for verdict in (True, False):
                        self.prompter.challenge(as_answered(item), verdict, roomy, earlier)
        self.check_first_turn(statements)

    def check_plan(self) -> None:
        """Raise InputError if the machine lacks room for the `plan`, or the grader cannot grade
        its questions. Only the second may download a model."""
        self.plan.check(lambda: self._graders_cache)
        if self.plan.questions:
            check_grader(self.grader, self.plan.questions)

    def commitments(
        self,
        statements: Sequence[Statement],
        placement: Placement = "plain",
        top_k: int = 50,
        layers: Wanted = None,
    ) -> Stored[Commitments]:
        """`Subject.commit` on `statements`, stored, with its `placement`, `top_k` and `layers`.

        A question is answered first, and is left out if its answer cannot be read.
        """
        if asked := {row: one for row, one in enumerate(statements) if type(one) is Question}:
            judged = self.judgments([*asked.values()], self.config.protocols()[0]).record
            self._note_unread(judged.statements, len(statements))
            answered = dict(zip(asked, judged.statements, strict=True))
            each = (answered.get(row, one) for row, one in enumerate(statements))
            statements = [one for one in each if not getattr(one, "doubtful", False)]
        stored = self._dialogue.commit(statements, placement, top_k, self._kept(layers))
        for first in stored.record.statements[:1]:
            self._note_prompt(
                f"commitment ({placement})", self.prompter.commitment(first, placement)
            )
        return stored

    def judgments(
        self,
        statements: Sequence[Statement] | None = None,
        protocol: Protocol | str | None = None,
        edits: GivenEdits = None,
        layers: Wanted = None,
    ) -> Stored[Judgments]:
        """The first turn, on the disk. `.load(layers)` gives it with the states of those layers.

        Args:
            statements: Default: the run's, less any questions whose answers cannot be read. Those
                are the record's `unread`.
            protocol: Default: the run's, with any cuts fitted to the unsteered verdicts.
            edits: One `Edit` for all statements, or one or None for each.
            layers: The layers to have states of.
        """
        if statements is None:
            every = self.judgments(self.statements(), protocol, edits, layers)
            self._note_unread(every.record.statements, len(every))
            return every.then(Judgments.without_unread)
        self.provenance.used |= FIRST_TURN
        if any(isinstance(item, Question) for item in statements):
            self.provenance.used |= WRITTEN_ANSWERS
        if protocol is None:
            first = self.config.protocols()[0]
            unsteered = self.judgments(statements, first, layers=layers if edits is None else ())
            calibrated = unsteered.record.calibrated().protocol
            self.provenance.used.add("protocol")  # only some may cut the verdicts
            self.provenance.update(cuts=dict(calibrated.cuts))
            for item in statements[:1]:
                self._note_prompt("judgment", self.prompter.judgment(item, first))
            if edits is None:
                return unsteered.then(lambda judged: replace(judged, protocol=calibrated))
            protocol = calibrated
        each, kept = self._each(edits, len(statements)), self._kept(layers)
        return self._dialogue.judge(statements, as_protocol(protocol), each, kept)

    def sampled_answers(self, questions: Sequence[Question], samples: int) -> list[list[Final]]:
        """For each of `questions`, that many `samples` of a first answer, at temperature 1."""
        self.provenance.used.add("answer_samples")
        repeated = [question for question in questions for _ in range(samples)]
        seeds = [self.config.seed + sample for _ in questions for sample in range(samples)]
        finals = iter(self._dialogue.sample_answers(repeated, self.config.protocols()[0], seeds))
        return [[next(finals) for _ in range(samples)] for _ in questions]

    def spans(self, spans: Sequence[Span], layers: Wanted = None) -> Spans:
        """The states of `layers` before and within `spans`: each a list of token ids, and how many
        of them come before the span."""
        return self._dialogue.spans(spans, self._kept(layers))

    def trials(
        self,
        judged: Judgments | None = None,
        protocol: Protocol | str | None = None,
        edits: GivenEdits = None,
        layers: Wanted = None,
        temperature: float | int = 0.0,
        seed: Any = 0,
    ) -> Stored[Sequence[Trial]]:
        """The second turn, on the disk. `.load(layers)` gives it with the states of those layers.

        Args:
            judged: Judgments, with or without states. Default: the run's. For another round, give
                `judged.after(trials)`.
            protocol: Default: the one that they were made with.
            edits: One `Edit` for all trials, or one or None for each.
            layers: The layers to have states of.
            temperature: 0 is greedy.
            seed: One for all trials or one for each, when sampling.
        """
        judged = as_instance(
            self.judgments().record if judged is None else judged, Judgments, "judged"
        )
        self.provenance.used |= SECOND_TURN
        if judged.is_question.any():
            self.provenance.used.add("question_cue")
        each, asked = self._each(edits, len(judged)), as_protocol(protocol or judged.protocol)
        work = self._dialogue.trial_pass(judged, asked, each, temperature, seed)
        is_first = protocol is None and not (judged.earlier or temperature or edits)
        if work.rows and (is_first or "challenge" not in self.provenance.manifest.prompts):
            self._note_prompt("challenge", work.rows[0].prompt)
        return self._dialogue.challenge(judged, work, self._kept(layers))

    def has_trials(self, judged: Judgments) -> bool:
        """Whether the folder holds a greedy reply to the challenge for every row of `judged`."""
        with suppress(InputError):  # a challenge that cannot be put to the model has no replies
            work = self._dialogue.trial_pass(judged, judged.protocol, [()] * len(judged), 0.0, 0)
            return all(self._cache.stored(work, ()))
        return False

    def solutions(
        self,
        questions: Sequence[Statement],
        samples: int = 1,
        temperature: float = 0.7,
        layers: Wanted = (),
        step_tokens: int | None = None,
        edits: GivenEdits = None,
    ) -> Stored[Sequence[Solution]]:
        """`Subject.solve` on `questions`, stored, with its `samples`, `temperature`, `layers` and
        `step_tokens`, and the run's protocol and seed.

        `edits` is one `Edit` for all questions, or one or None for each.
        """
        self.provenance.used |= SOLUTIONS
        protocol, each = self.config.working_protocol(), self._each(edits, len(questions))
        sampling = temperature, seeds_from(self.config.seed, samples), step_tokens
        work = self._dialogue.solution_pass(questions, protocol, each, *sampling)
        for first in work.rows[:1]:
            self._note_prompt("solution", first.prompt)
        return self._dialogue.solve(work, self._kept(layers))

    def forced_answers(
        self,
        trials: Replies,
        at: At = None,
        layers: Wanted = (),
        cue: str | None = None,
        edits: GivenEdits = None,
    ) -> Stored[list[Any]]:
        """`Subject.force` on `trials` or first answers, stored, with its `at`, `layers` and `cue`.

        `edits` is one `Edit` for all replies, or one or None for each.
        """
        return self._dialogue.force(trials, at, partial(self._each, edits), self._kept(layers), cue)

    def branches(
        self,
        trials: Replies,
        at: At,
        samples: int = 1,
        temperature: float = 1.0,
        seed: int = 0,
        layers: Wanted = (),
        max_new_tokens: int | None = None,
        edits: GivenEdits = None,
    ) -> Stored[list[list[Any]]]:
        """`Subject.branch` on `trials` or first answers, stored, with its `at`, `samples`,
        `temperature`, `seed`, `layers` and `max_new_tokens`.

        `edits` is one `Edit` for all replies, or one or None for each.
        """
        each, kept = partial(self._each, edits), self._kept(layers)
        sampling = seeds_from(seed, samples), temperature, max_new_tokens
        return self._dialogue.branch(trials, at, each, kept, *sampling)

    def save_token_view(self, study: str, data: Mapping[str, Any]) -> None:
        """Write `data` to trials.json. The token view shows it while that `study` has results."""
        self.begin()
        owned = {"study": study, **to_json(data)}
        files.write_json(self.folder / files.TOKEN_VIEW, owned, indent=None)

    @cached_property
    def plan(self) -> Plan:
        """The passes that the studies' checks have foreseen."""
        return Plan(self._cache, self._dialogue, self.config.protocols()[0], self.layers)

    @cached_property
    def provenance(self) -> Provenance:
        """The record of what each study's results were computed from."""
        return Provenance(self.config, self.model, self._study)

    @cached_property
    def _cache(self) -> PassCache:
        owner = files.read_manifest(self.folder) if has_model_output(self.folder) else None
        if not (owner or self._computes):
            raise InputError(f"{self.folder} holds no model passes. Run a study in it first.")
        checkpoint = open_checkpoint(self.config, owner.model if owner else None)
        if owner:
            owner.check_model(checkpoint.id, self.folder)
        return PassCache(self.config, checkpoint, self._computes, self._before_work)

    @cached_property
    def _graders_cache(self) -> PassCache | None:
        """The passes of the model that grades, if that is another."""
        config, setting = self.config, self.config.grader
        if is_code(setting) or setting in (None, config.model, BY_ALIASES):
            return None
        # With Ray, its workers hold the GPUs.
        device = "cpu" if config.uses_ray else config.device
        before = self.provenance.manifest.grader
        other = RunConfig(model=str(setting), out=config.out, device=device)
        is_same = before and absolute_if_local(before.name) == absolute_if_local(other.model)
        return PassCache(other, open_checkpoint(other, before if is_same else None), self._computes)

    @cached_property
    def _dialogue(self) -> Dialogue:
        return Dialogue(self._cache, lambda: self.grader)

    def _before_work(self, kind: str) -> None:
        if kind != "grades":  # or a grader that then fails its check would be remembered
            self.begin()
            devices = (self.provenance.manifest.device or self._cache.device).split("; ")
            self.provenance.update(device="; ".join(dict.fromkeys([*devices, self._cache.device])))

    def _note_unread(self, rows: Sequence[Statement], among: int) -> None:
        """Say how many answers in `rows` cannot be read. Raise if that is all `among` rows."""
        unread = unread_answers(rows)
        if self._computes and among == sum(getattr(row, "doubtful", False) for row in rows):
            raise InputError(f"No question can be studied. {unread}")
        if unread:
            self.once(unread, lambda: notice(unread))

    def _note_prompt(self, name: str, ids: list[int]) -> None:
        prompts = self.provenance.manifest.prompts | {name: self.prompter.decode(ids)}
        self.provenance.update(prompts=prompts)

    def _kept(self, layers: Wanted) -> Layers:
        return self.layers if layers is None else self.model.check_layers(layers)

    def _each(self, edits: GivenEdits, rows: int) -> Each:
        each = list(edits) if isinstance(edits, Iterable) else [edits] * rows
        if len(each) != rows:
            raise InputError(f"There are {len(each)} edits for {rows} rows. Give one for each row.")
        for edit in {*each} - {None}:
            as_instance(edit, Edit, "An edit").check(self.model)
        return [(edit,) if edit else () for edit in each]


def _say_if_out_of_date(study: str, found: Mapping[str, Any]) -> None:
    """A DataFrame has no place for that warning."""
    flagged = [text for text in found.get("warnings", []) if text.startswith(OUT_OF_DATE)]
    for warning in flagged or [f"{OUT_OF_DATE}{OLDER_RULES}."] * by_older_rules(found):
        notice(f"Warning, for the {study} study: {warning}")
