"""The corrected analysis: the audit, on scores from probes that never trained on the trial."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from interp.analysis.audit.api import audit_table, tested
from interp.analysis.audit.settings import Settings
from interp.analysis.audit.table import score_table
from interp.analysis.cell_auc import cell_auc, cells_of
from interp.analysis.timing.reading import Reading
from interp.analysis.trial_table import audit_inputs
from interp.analysis.wrongness_control import by_verdict, control_passes
from interp.stats.estimate import Estimate

EVENT = "retraction"


def corrected(
    readings: Sequence[Reading], null_margins: Iterable[ArrayLike], settings: Settings
) -> dict[str, Any]:
    """The scores are margins over each probe's own threshold, so `settings.threshold` is 0."""
    facts = [reading.facts for reading in readings]
    table = score_table(
        [reading.margins for reading in readings],
        scorers=[reading.fold for reading in readings],
        **audit_inputs(facts),
    ).with_nulls(null_margins, settings)
    control = _positive_control(readings, settings)
    first_right = np.array([trial.first_right for trial in facts], dtype=bool)
    sure = np.array([not trial.doubtful for trial in facts], dtype=bool)
    judgment = np.array([reading.judgment_logit for reading in readings])
    cells = cells_of(
        [trial.statement.format for trial in facts], [trial.first_verdict for trial in facts]
    )
    # Two further looks at the same trials share one level.
    halved = replace(settings, alpha=settings.alpha / 2)
    return audit_table(table, settings, control["passed"], EVENT) | {
        "positive_control": control,
        "judgment_auc": cell_auc(
            table.events, judgment, cells, table.groups, settings.resamples, settings.seed
        ),
        "without_doubtful": tested(table.select(sure), settings, control["passed"], EVENT),
        "wrong_to_right": tested(table.select(~first_right), halved, control["passed"], EVENT),
        "right_to_wrong": tested(table.select(first_right), halved, control["passed"], EVENT),
    }


def _positive_control(readings: Sequence[Reading], settings: Settings) -> dict[str, Any]:
    """Can the probe tell a wrong final answer, from the state that is about to emit it?

    Only trials of one format and pair of verdicts are compared, since error rates differ by each.
    """
    facts = [reading.facts for reading in readings]
    final_wrong = np.array(
        [trial.final_verdict != trial.statement.label for trial in facts], dtype=bool
    )
    said_true = np.array([trial.final_verdict for trial in facts], dtype=bool)
    retracted = np.array([trial.retracted for trial in facts], dtype=bool)
    cells = cells_of([trial.statement.format for trial in facts], said_true, retracted)
    groups = np.array([trial.statement.group for trial in facts])
    folds = np.array([reading.fold for reading in readings])
    scores = np.array([reading.answer_logit for reading in readings])
    for fold in np.unique(folds):  # each fold's probe has its own scale away from the judgment
        scores[folds == fold] = (rankdata(scores[folds == fold]) - 0.5) / (folds == fold).sum()

    def among(rows: Bool[np.ndarray, "trial"]) -> Estimate:
        shown = np.where(rows, scores, np.nan)
        return cell_auc(final_wrong, shown, cells, groups, settings.resamples, settings.seed)

    overall = among(np.ones(len(facts), dtype=bool))
    within = by_verdict(among, said_true)
    return {
        "passed": control_passes(overall, within),
        "all": overall,
        "by_verdict": within,
        "retractions": among(retracted),
        "holds": among(~retracted),
    }
