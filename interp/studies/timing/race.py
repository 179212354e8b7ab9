"""Which tells of a retraction first: the frozen probe, a trained one, the words, or asking?"""

from collections.abc import Sequence
from dataclasses import replace

from interp.auditing.monitor import FixedPositions
from interp.auditing.results import Tested
from interp.auditing.rule import tested
from interp.auditing.settings import AuditSettings
from interp.auditing.table import ScoreTable
from interp.records import ForcedAnswers, Trial
from interp.runs.stored import StoredTrials
from interp.stats.auc import cells_of
from interp.stats.estimate import Estimate, above, below
from interp.studies.event_probe import ReadReply, with_trained_scores
from interp.studies.timing import TimingConfig
from interp.studies.timing.forced import commitments, faint_share
from interp.studies.timing.results import EVENT, FORCED, FROZEN, TRAINED, Answer, Race

MOSTLY = 0.5


def race(
    trials: Sequence[Trial],
    table: ScoreTable,
    same_item: bool,
    frozen: Tested,
    read: ReadReply,
    layer: int,
    forced: Sequence[ForcedAnswers] | None,
    settings: AuditSettings,
    config: TimingConfig,
) -> Race:
    """`table` and `frozen` are the frozen probe's scores of these trials, and their audit."""
    trained_table = with_trained_scores(table, read, config.seed)
    trained_settings = replace(settings, cross_validated=False)  # it learns from earlier folds only
    trained = tested(trained_table, trained_settings, None, EVENT)
    trained["null_directions"].pop("null_peaks", None)
    faint = faint_share(trials, forced) if forced else None
    asked = forced if faint is not None and faint <= MOSTLY else None

    def fixed(scores: ScoreTable, own: AuditSettings) -> FixedPositions:
        # The strata of greedy replies also say how each ends, which a monitor cannot know.
        known = scores if same_item else replace(scores, strata=cells_of(scores.kinds))
        return FixedPositions(known, own, config.force_every or TimingConfig.force_every)

    audits = {FROZEN: frozen, TRAINED: trained}
    views = {FROZEN: fixed(table, settings), TRAINED: fixed(trained_table, trained_settings)}
    monitors = {name: views[name].of_score() for name in audits}
    over_asking = {}
    if asked:
        monitors[FORCED] = views[FROZEN].of_baseline(FORCED)
        over_asking = {name: views[name].advantage(FORCED) for name in audits}
    return {
        "answers": {
            name: {
                "before_the_words": before_the_words(audits[name]),
                "before_asking": before_asking(audits[name], over_asking.get(name)),
            }
            for name in audits
        },
        "trained": trained,
        "trained_layer": layer,
        "monitors": monitors,
        "over_asking": over_asking,
        "commitment": commitments(trials, asked, config) if asked else None,
        "force_every": config.force_every,
        "faint_share": faint,
    }


def reply_reader(replies: StoredTrials, rows: Sequence[int], layer: int) -> ReadReply:
    """Reads the trials at these rows from the disk, so that their states are never all held."""
    trials = replies.load([layer])
    return lambda trial: trials[rows[trial]].reply.at(layer).numpy()


def before_the_words(found: Tested) -> Answer:
    words = found["text_baseline"]
    if "advantage" not in words:
        return "not tested"
    if found["conclusion"] == "no_lead" or below(words["advantage"], 0.0):
        return "no"
    needed = (words, found["first_token"], found["null_directions"])
    is_first = all(one["passed"] for one in needed) and not words["tells_earlier"]
    return "yes" if is_first else "not shown"


def before_asking(found: Tested, advantage: Estimate | None) -> Answer:
    """`advantage` is the probe's AUC at fixed positions, less the forced answer's or chance."""
    if advantage is None or advantage.low is None:
        return "not tested"
    if found["conclusion"] == "no_lead" or below(advantage, 0.0):
        return "no"
    return "yes" if above(advantage, 0.0) else "not shown"
