"""Which tells of a retraction first: the frozen probe, a trained one, the words, or asking?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from interp.auditing.monitor import monitor
from interp.auditing.results import BaselineCheck, Tested
from interp.auditing.rule import tested
from interp.auditing.settings import AuditSettings
from interp.auditing.table import ScoreTable, score_table
from interp.records import ForcedAnswers, Trial
from interp.runs.stored import StoredTrials
from interp.stats.estimate import below
from interp.studies.event_probe import ReadReply, with_trained_scores
from interp.studies.timing import TimingConfig
from interp.studies.timing.forced import commitments, faint_share, toward_retraction
from interp.studies.timing.results import EVENT, FORCED, Answer, Answers, Race
from interp.studies.timing.scorers import ScoredTrial

MOSTLY = 0.5


def race(
    scored: Sequence[ScoredTrial],
    table: ScoreTable,
    frozen: Tested,
    read: ReadReply,
    layer: int,
    forced: Sequence[ForcedAnswers] | None,
    settings: AuditSettings,
    config: TimingConfig,
) -> Race:
    """`table` and `frozen` are the frozen probe's scores of these trials, and their audit."""
    trials = [one.trial for one in scored]
    trained_table = with_trained_scores(table, read, config.seed)
    trained = tested(trained_table, settings, None, EVENT)
    trained["null_directions"].pop("null_peaks", None)
    monitors = {
        "frozen probe": monitor(table, settings, frozen),
        "trained probe": monitor(trained_table, settings, trained),
        "reply length": monitor(replace(table, scores=table.positions.astype(float)), settings),
    }
    if forced:
        monitors[FORCED] = monitor(_forced_table(trials, forced), replace(settings, sustain=1))
    faint = faint_share(trials, forced) if forced else None
    was_asked = faint is not None and faint <= MOSTLY
    return {
        "answers": {
            "frozen probe": answers(frozen, was_asked),
            "trained probe": answers(trained, was_asked),
        },
        "trained": trained,
        "trained_layer": layer,
        "monitors": monitors,
        "commitment": commitments(trials, forced, config) if forced else None,
        "force_every": config.force_every,
        "faint_share": faint,
    }


def reply_reader(replies: StoredTrials, rows: Sequence[int], layer: int) -> ReadReply:
    """Reads the trials at these rows from the disk, so that their states are never all held."""
    trials = replies.load([layer])
    return lambda trial: trials[rows[trial]].reply.at(layer).numpy()


def answers(found: Tested, was_asked: bool) -> Answers:
    def against(check: BaselineCheck | None) -> Answer:
        if found["conclusion"] == "no_lead":
            return "no"
        if check is None or "advantage" not in check:
            return "not tested"
        if below(check["advantage"], 0.0):
            return "no"
        needed = (check, found["first_token"], found["null_directions"])
        is_first = all(one["passed"] for one in needed) and not check["tells_earlier"]
        return "yes" if is_first else "not shown"

    return {
        "before_the_words": against(found["text_baseline"]),
        "before_asking": against(found["baselines"].get(FORCED) if was_asked else None),
    }


def is_settled(found: Answers) -> bool:
    """Whether more replies are unlikely to change if this score leads."""
    given = {found["before_the_words"], found["before_asking"]}
    return "no" in given or given - {"not tested"} == {"yes"}


def _forced_table(trials: Sequence[Trial], forced: Sequence[ForcedAnswers]) -> ScoreTable:
    """With a row for each time that the model was asked, at the last token that it had seen."""
    return score_table(
        list(map(toward_retraction, trials, forced)),
        [trial.revealed for trial in trials],
        [trial.retracted for trial in trials],
        groups=[trial.statement.group for trial in trials],
        positions=[np.array(one.prefixes) - 1 for one in forced],
    )
