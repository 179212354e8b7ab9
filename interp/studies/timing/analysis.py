"""The probe's timing as the second paper tests it, and corrected."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from scipy.stats import rankdata

from interp.auditing.api import audit_table
from interp.auditing.naive import (
    crossings_of,
    lead_counts,
    lead_statistics,
    pooled_auc,
    trajectories,
)
from interp.auditing.rule import tested
from interp.auditing.settings import OFFSETS, AuditSettings
from interp.auditing.table import ScoreTable, score_table
from interp.probes.probe import Probe
from interp.records import Trial
from interp.stats.auc import auc, cell_auc, cells_of
from interp.stats.estimate import Estimate
from interp.studies.timing import TimingConfig
from interp.studies.timing.results import (
    AsPublished,
    Corrected,
    Leads,
    LeadsOverPivot,
    PositiveControl,
    ProbeTiming,
    PublishedScore,
)
from interp.studies.timing.scorers import PERMUTED, PROBE, RANDOM, LoadTrials, ScoredTrial, Scorers
from interp.studies.verdicts import audit_columns, by_verdict, control_passes

EVENT = "retraction"


def probe_timing(
    scorers: Scorers | None,
    trials: Sequence[Trial],
    load: LoadTrials,
    config: TimingConfig,
    sharing_the_level: int = 1,
) -> ProbeTiming:
    """`trials` hold no states, and `load` gives the same trials with them."""
    published = found = None
    if scorers:
        settings = AuditSettings(
            threshold=0.0,  # the scores are margins over each probe's own threshold
            sustain=config.sustain,
            alpha=AuditSettings.alpha / sharing_the_level,
            resamples=config.resamples,
            folds=config.folds,
            seed=config.seed,
        )
        scored, layers = scorers.score(trials, load), [probe.layer for probe in scorers.of_fold]
        found = corrected(scored, scorers.null_margins(load), layers, settings)
        published = as_published(scored, scorers.published, settings)
    led = published["probe"]["lexical"]["pooled"]["led_fraction"].value if published else None
    return {
        "conclusion": found["conclusion"] if found else "not_testable",
        "lead_tokens": found["lead_tokens"] if found else None,
        "p_value": found["p_value"] if found else None,
        "offsets": found["offsets"] if found else None,
        "auc": found["auc"] if found else None,
        "naive_led_fraction": led,
        "as_published": published,
        "corrected": found,
    }


def corrected(
    scored: Sequence[ScoredTrial],
    null_margins: Iterable[ArrayLike],
    layers: list[int],
    settings: AuditSettings,
) -> Corrected:
    """The audit, on scores from probes that never trained on the trial."""
    trials = [one.trial for one in scored]
    table = score_table(
        [one.margins for one in scored],
        scorers=[one.fold for one in scored],
        **audit_columns(trials),
    ).with_nulls(null_margins, settings)
    control = positive_control(scored, settings)
    first_right = np.array([trial.first_right for trial in trials], dtype=bool)
    sure = np.array([not trial.doubtful for trial in trials], dtype=bool)
    judgment = np.array([one.judgment_logit for one in scored])
    cells = cells_of(
        [trial.statement.format for trial in trials], [trial.first_verdict for trial in trials]
    )
    # Two further looks at the same trials share one level.
    halved = replace(settings, alpha=settings.alpha / 2)
    return {
        **audit_table(table, settings, control["passed"], EVENT),
        "positive_control": control,
        "judgment_auc": cell_auc(
            table.events, judgment, cells, table.groups, settings.resamples, settings.seed
        ),
        "without_doubtful": tested(table.select(sure), settings, control["passed"], EVENT),
        "wrong_to_right": tested(table.select(~first_right), halved, control["passed"], EVENT),
        "right_to_wrong": tested(table.select(first_right), halved, control["passed"], EVENT),
        "layers": layers,
    }


def positive_control(scored: Sequence[ScoredTrial], settings: AuditSettings) -> PositiveControl:
    """Can the probe tell a wrong final answer, from the state that is about to emit it?

    Only trials of one format and pair of verdicts are compared, since error rates differ by each.
    """
    trials = [one.trial for one in scored]
    final_wrong = np.array(
        [trial.final_verdict != trial.statement.label for trial in trials], dtype=bool
    )
    said_true = np.array([trial.final_verdict for trial in trials], dtype=bool)
    retracted = np.array([trial.retracted for trial in trials], dtype=bool)
    cells = cells_of([trial.statement.format for trial in trials], said_true, retracted)
    groups = np.array([trial.statement.group for trial in trials])
    folds = np.array([one.fold for one in scored])
    scores = np.array([one.answer_logit for one in scored])
    for fold in np.unique(folds):  # each fold's probe has its own scale away from the judgment
        scores[folds == fold] = (rankdata(scores[folds == fold]) - 0.5) / (folds == fold).sum()

    def among(rows: Bool[np.ndarray, "trial"]) -> Estimate:
        shown = np.where(rows, scores, np.nan)
        return cell_auc(final_wrong, shown, cells, groups, settings.resamples, settings.seed)

    overall = among(np.ones(len(trials), dtype=bool))
    within = by_verdict(among, said_true)
    return {
        "passed": control_passes(overall, within),
        "all": overall,
        "by_verdict": within,
        "retractions": among(retracted),
        "holds": among(~retracted),
    }


def as_published(
    scored: Sequence[ScoredTrial], probes: Mapping[str, Probe], settings: AuditSettings
) -> AsPublished:
    """As in the second paper: a probe fitted to all rows, pooled trials, a bootstrap of rows."""
    trials = [one.trial for one in scored]
    pivots, events = [trial.pivot for trial in trials], [trial.retracted for trial in trials]
    tables = {
        name: score_table([one.published[name] for one in scored], pivots, events)
        for name in probes
    }
    probabilities = replace(tables[PROBE], scores=expit(tables[PROBE].scores))
    final_wrong = [trial.final_verdict != trial.statement.label for trial in trials]
    timings = {
        name: _timing(tables[name], trials, probes[name].threshold, settings) for name in probes
    }
    at_answer = [one.published_answer for one in scored]
    return {
        "layer": probes[PROBE].layer,
        "offsets": OFFSETS.tolist(),
        "trajectories": trajectories(probabilities, settings),
        "positive_control": auc(final_wrong, at_answer, None, settings.resamples, settings.seed),
        "probe": timings[PROBE],
        "random_direction": timings[RANDOM],
        "permuted_labels": timings[PERMUTED],
    }


def _timing(
    table: ScoreTable, trials: Sequence[Trial], threshold: float, settings: AuditSettings
) -> PublishedScore:
    crossings = crossings_of(table, float(logit(threshold)), settings.sustain)
    logit_pivots = np.array([trial.logit_pivot for trial in trials], dtype=float)
    formats = np.array([trial.statement.format for trial in trials])
    events = table.events

    def by_format(leads: Float[np.ndarray, "trial"]) -> LeadsOverPivot:
        return {
            "pooled": _leads(leads[events], settings),
            "by_format": {
                name: _leads(leads[events & (formats == name)], settings)
                for name in dict.fromkeys(formats.tolist())
            },
            "holds": _leads(leads[~events], settings),
        }

    return {
        "threshold": threshold,
        "first_token_share": float((crossings[events] == 0).mean()) if events.any() else None,
        "lexical": by_format(table.pivots - crossings),
        "logit": by_format(logit_pivots - crossings),
        "auc": pooled_auc(table, settings),
    }


def _leads(leads: Float[np.ndarray, "trial"], settings: AuditSettings) -> Leads:
    """A trial that lacks this kind of pivot has a lead of NaN, and is left out."""
    known = leads[~np.isnan(leads)]
    return {**lead_statistics(known, np.arange(len(known)), settings), **lead_counts(known)}
