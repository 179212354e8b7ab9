"""`interp score`: a saved probe or guard on new statements or questions."""

from collections.abc import Callable, Sequence
from functools import partial

from interp.commands.data import print_csv
from interp.config.commands import ScoreConfig
from interp.config.model import ModelId
from interp.config.protocol import Placement, Protocol
from interp.config.user_code import is_code, user_code
from interp.data.question import Answered, Question
from interp.data.sources import read_sources
from interp.data.statement import Statement
from interp.errors import InputError, naming
from interp.model.loading.checkpoint import Checkpoint, recorded_commit
from interp.model.loading.loader import load
from interp.model.prompter import Prompter
from interp.model.subject import Subject
from interp.probes.guard import Guard
from interp.probes.probe import USUAL_SHARE, Probe
from interp.probes.storage import holds
from interp.probes.targets import statement_labels
from interp.progress import notice
from interp.records import Commitments, Judgments
from interp.stats.auc import auc
from interp.stats.certify import error_rate
from interp.studies.verdicts import first_turn_warnings
from interp.tasks.grading import BY_ALIASES, match_aliases
from interp.tasks.kinds import task_name, with_task

Scored = tuple[list[dict[str, object]], list[str]]
"""The rows to print, and what to say about them."""

UNUSUAL_SHARE_TO_WARN = 0.1
"""Ten times what the training states give, so that a stray row does not raise the warning."""
NOVELTY_TO_WARN = 2.0
"""A row this far out raises it alone."""


def run(config: ScoreConfig) -> list[dict[str, object]]:
    statements = read_sources([config.file], config, config.seed, require_labels=False)
    score = _with_guard if holds(config.probe, "guard") else _with_probe
    rows, messages = score(config, with_task(statements, config.task))
    print_csv(rows, spreadsheet=config.spreadsheet)
    for message in messages:
        notice(message)
    return rows


def _with_probe(config: ScoreConfig, statements: list[Statement]) -> Scored:
    probe = Probe.load(config.probe)
    # No task has a part in the prompts of a probe that has a placement.
    if task_name(statements) != probe.task and not probe.placement:
        mend = f"Give --task FILE.py:{probe.task}" if probe.task else "Leave out --task"
        raise InputError(
            f"This probe was fitted under {probe.task or 'the built-in task'}, and its scores "
            f"would mean nothing in another dialogue. {mend}."
        )
    if probe.protocol is None and probe.placement is None:
        notice("Warning: this probe records no protocol, so the paper protocol was used.")
    protocol = probe.protocol or Protocol()
    checkpoint, load_model = _open(config, probe.model)
    probe.check(checkpoint.id)
    grader = user_code(config.grader, "grader") if is_code(config.grader) else None
    grader = match_aliases if config.grader == BY_ALIASES else grader
    _check_prompts(checkpoint.prompter, statements, protocol, probe.placement)
    subject = load_model()
    if config.grader and any(isinstance(item, Question) for item in statements):
        subject.grader = grader or load(config.grader, config.device).as_grader()
    judged = _read(subject, probe, statements, protocol)
    messages = [_meaning(probe, judged), *_performance(probe, judged), *_doubts(probe, judged)]
    scores = probe.score(judged).tolist()
    columns = {
        "score": scores,
        "logit": probe.logits(judged).tolist(),
        "flagged": [score >= probe.threshold for score in scores],
        "novelty": probe.novelty(judged).tolist(),
    }
    return _rows(judged, columns | _answers(judged)), messages


def _with_guard(config: ScoreConfig, statements: list[Statement]) -> Scored:
    guard = Guard.load(config.probe)
    checkpoint, load_model = _open(config, guard.model)
    guard.check(checkpoint.id, statements)
    _check_prompts(checkpoint.prompter, statements, guard.protocol)
    judged = guard.judge(load_model(), statements)
    accepted = guard.accepts(judged)
    replies = {name: cells for name, cells in _answers(judged).items() if name == "reply"}
    columns = {"score": guard.score(judged).tolist(), "accepted": accepted.tolist()}
    rows = _rows(judged, replies | columns)
    promise = (
        "No threshold could be certified for this guard, so it accepts nothing."
        if guard.threshold is None
        else f"It accepts {accepted.sum()} of {len(rows)} answers. On items like those that it was "
        f"certified on, at most {100 * guard.risk:g}% of accepted answers are wrong."
    )
    messages = [
        f"The score is the probability of a wrong answer, from {guard.signal.name}. {promise}"
    ]
    known = judged.select(accepted & [item.label is not None for item in judged.statements])
    if len(known):
        errors = error_rate(known.wrong, known.groups)
        messages.append(
            f"The error rate of the {len(known)} accepted rows with labels is {errors}."
        )
    return rows, messages


def _open(config: ScoreConfig, model: ModelId) -> tuple[Checkpoint, Callable[[], Subject]]:
    """The files of the model that a probe or guard records, and a function that loads them."""
    name, dtype = config.model or model.name, config.dtype or model.dtype
    # A recorded compute dtype may not suit other weights.
    compute_dtype = config.compute_dtype or ("auto" if config.dtype else model.compute_dtype)
    commit = recorded_commit(name, model.name, model.revision)
    settings = name, config.device, dtype, compute_dtype
    load_model = partial(load, *settings, config.engine, revision=commit)
    return Checkpoint.open(*settings, commit), load_model


def _check_prompts(
    prompter: Prompter,
    statements: list[Statement],
    protocol: Protocol,
    placement: Placement | None = None,
) -> None:
    """Refuse any that cannot be put to the model, before its weights load."""
    for statement in statements:
        with naming(getattr(statement, "place", "")):
            if placement and not isinstance(statement, Question):
                prompter.commitment(statement, placement)
            else:
                prompter.judgment(statement, protocol)


def _read(
    subject: Subject, probe: Probe, statements: list[Statement], protocol: Protocol
) -> Judgments | Commitments:
    """At the place where the probe was fitted."""
    if probe.placement is None:
        return subject.judge(statements, protocol, layers=[probe.layer])
    if asked := {row: one for row, one in enumerate(statements) if isinstance(one, Question)}:
        answered = iter(subject.judge(asked.values(), protocol, layers=[]).statements)
        statements = [next(answered) if row in asked else one for row, one in enumerate(statements)]
    return subject.commit(statements, probe.placement, top_k=0, layers=[probe.layer])


def _rows(
    judged: Judgments | Commitments, columns: dict[str, Sequence[object]]
) -> list[dict[str, object]]:
    """Each item as it was read, its verdict if it has one, and its cell in each of `columns`."""
    verdicts = judged.verdicts.tolist() if isinstance(judged, Judgments) else [None] * len(judged)
    return [
        {
            "statement": item.text,
            "label": item.label,
            "format": item.format,
            "group": item.group,
            "verdict": None if isinstance(item, Answered) else verdicts[at],
            **{name: cells[at] for name, cells in columns.items()},
        }
        for at, item in enumerate(judged.statements)
    ]


def _answers(judged: Judgments | Commitments) -> dict[str, Sequence[object]]:
    """The columns that questions add. A statement's cells in them are empty."""
    items = [one if isinstance(one, Answered) else None for one in judged.statements]
    columns: dict[str, Sequence[object]] = {
        "reply": [one and one.reply for one in items],
        "answer": [one and one.answer for one in items],
        "doubtful": [one.doubtful if one and one.answer else None for one in items],
    }
    return columns if any(items) else {}


def _meaning(probe: Probe, judged: Judgments | Commitments) -> str:
    how = f"with the placement {probe.placement}"
    if isinstance(judged, Judgments):
        how = f"under the {judged.protocol.name} protocol"
    return (
        f"The score is the probability of the target {probe.target!r}, read from layer "
        f"{probe.layer} of {probe.model.name} {how}. "
        f"A row is flagged from {probe.threshold:.3g}."
    )


def _performance(probe: Probe, judged: Judgments | Commitments) -> list[str]:
    known = judged.select(i for i, row in enumerate(judged.statements) if row.label is not None)
    if not len(known) or probe.target not in ("wrong", "truth"):
        return []
    targets = statement_labels(known, probe.target)
    estimate = auc(targets, probe.logits(known).numpy(), groups=known.groups)
    return [f"AUC on the {len(known)} labelled rows, including any that it trained on: {estimate}."]


def _doubts(probe: Probe, judged: Judgments | Commitments) -> list[str]:
    warnings, cuts = [], {}
    if isinstance(judged, Judgments):
        warnings, cuts = first_turn_warnings(judged), judged.protocol.cuts
    doubts = [f"Warning: {warning}" for warning in warnings]
    is_unread = (isinstance(one, Answered) and not one.answer for one in judged.statements)
    if probe.protocol and probe.protocol.probe_at == "answer" and any(is_unread):
        doubts.append(
            "Warning: without a reference, a reply with no choices is read as text. If the answers "
            "are numbers, the probe may be reading other tokens than those that it was fitted to."
        )
    novelty = probe.novelty(judged).numpy()
    for name in dict.fromkeys(judged.formats.tolist()):
        of_format = novelty[judged.formats == name]
        unusual = of_format > 1
        if unusual.mean() > UNUSUAL_SHARE_TO_WARN or of_format.max() > NOVELTY_TO_WARN:
            doubts.append(
                f"Warning: the activations of {unusual.sum()} of {len(unusual)} statements in "
                f"{name!r} are unlike the probe's training set (novelty above 1, where "
                f"{1 - USUAL_SHARE:.0%} would be usual). Check the probe on labelled material of "
                "this kind before trusting these scores."
            )
        if cuts and name not in cuts and not judged.is_question[judged.formats == name].all():
            doubts.append(
                f"Warning: the probe was fitted on verdicts cut at each format's median, and has "
                f"no cut for {name!r}, so those verdicts are the model's own. If the material is "
                f"{' or '.join(cuts)}, say so in a format column."
            )
    return doubts
