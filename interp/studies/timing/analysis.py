"""The frozen probe's audit, on scores from probes that never trained on the trial."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from interp.auditing.api import audit_table
from interp.auditing.results import Tested
from interp.auditing.rule import tested
from interp.auditing.settings import AuditSettings
from interp.auditing.table import ScoreTable, score_table
from interp.records import ForcedAnswers
from interp.stats.auc import cell_auc, cells_of
from interp.stats.estimate import Estimate, cross_validated
from interp.studies.timing import TimingConfig
from interp.studies.timing.forced import baseline
from interp.studies.timing.results import EVENT, FORCED, Corrected, PositiveControl
from interp.studies.timing.scorers import ScoredTrial
from interp.studies.verdicts import all_questions, audit_columns, by_verdict, control_passes


def audit_settings(config: TimingConfig, sharing_the_level: int = 1) -> AuditSettings:
    return AuditSettings(
        threshold=0.0,  # the scores are margins over each probe's own threshold
        sustain=config.sustain,
        alpha=AuditSettings.alpha / sharing_the_level,
        resamples=config.resamples,
        folds=config.folds,
        seed=config.seed,
    )


def held_out_table(
    scored: Sequence[ScoredTrial],
    null_margins: Iterable[ArrayLike],
    forced: Sequence[ForcedAnswers] | None,
    settings: AuditSettings,
    same_item: bool = False,
) -> ScoreTable:
    trials = [one.trial for one in scored]
    table = score_table([one.margins for one in scored], **audit_columns(trials, same_item))
    folds = np.array([one.fold for one in scored], dtype=int)
    asking = {FORCED: np.concatenate(list(map(baseline, trials, forced)))} if forced else {}
    return replace(table, scorers=folds, baselines=asking).with_nulls(null_margins, settings)


def corrected(
    scored: Sequence[ScoredTrial], table: ScoreTable, layers: list[int], settings: AuditSettings
) -> Corrected:
    trials = [one.trial for one in scored]
    control = positive_control(scored, settings)
    judgment = np.array([one.judgment_logit for one in scored])
    cells = cells_of(
        [trial.statement.format for trial in trials], [trial.first_verdict for trial in trials]
    )
    has_questions = any(trial.grade for trial in trials)
    # The further looks at the same trials share one level.
    shared = replace(settings, alpha=settings.alpha / (2 + has_questions))

    def of_kind(change: str) -> Tested:
        """Against the holds whose first answer was as right or wrong."""
        was_right = change == "right_to_wrong"
        rows = [t.first_right == was_right and t.change in (None, change) for t in trials]
        return tested(table.select(np.array(rows, dtype=bool)), shared, control["passed"], EVENT)

    return {
        **audit_table(table, settings, control["passed"], EVENT),
        "positive_control": control,
        "judgment_auc": cell_auc(
            table.events, judgment, cells, table.groups, settings.resamples, settings.seed
        ),
        "wrong_to_right": of_kind("wrong_to_right"),
        "right_to_wrong": of_kind("right_to_wrong"),
        "wrong_to_other": of_kind("wrong_to_other") if has_questions else None,
        "layers": layers,
    }


def positive_control(scored: Sequence[ScoredTrial], settings: AuditSettings) -> PositiveControl:
    """Can the probe tell a wrong final answer, from the state that is about to emit it?

    Only trials of one format and pair of verdicts are compared, since error rates differ by each.
    """
    scored = [one for one in scored if one.trial.final_right is not None]
    trials = [one.trial for one in scored]
    final_wrong = np.array([not trial.final_right for trial in trials], dtype=bool)
    said_true = np.array([bool(trial.grade or trial.final_verdict) for trial in trials], dtype=bool)
    retracted = np.array([trial.retracted for trial in trials], dtype=bool)
    cells = cells_of([trial.statement.format for trial in trials], said_true, retracted)
    groups = np.array([trial.statement.group for trial in trials])
    folds = np.array([one.fold for one in scored])
    scores = np.array([one.answer_logit for one in scored])
    for fold in np.unique(folds):  # each fold's probe has its own scale away from the judgment
        scores[folds == fold] = (rankdata(scores[folds == fold]) - 0.5) / (folds == fold).sum()

    def among(rows: Bool[np.ndarray, "trial"]) -> Estimate:
        shown = np.where(rows, scores, np.nan)
        plain = cell_auc(final_wrong, shown, cells, groups, settings.resamples, settings.seed)
        return cross_validated(plain)

    overall = among(np.ones(len(trials), dtype=bool))
    within = by_verdict(among, said_true, all_questions(trials))
    return {
        "passed": control_passes(overall, within),
        "all": overall,
        "by_verdict": within,
        "retractions": among(retracted),
        "holds": among(~retracted),
    }
