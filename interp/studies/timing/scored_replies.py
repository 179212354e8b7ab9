"""Every scorer on one set of replies, beside the reply's words and beside asking the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from interp.auditing.evidence import Evidence
from interp.auditing.monitor import FixedPositions
from interp.auditing.naive import uncorrected
from interp.auditing.rule import timing_test
from interp.auditing.settings import LAST_OFFSET
from interp.auditing.table import ScoreTable
from interp.config.studies import TimingConfig
from interp.model.stored import Stored
from interp.probes.crossfit import on_each_core
from interp.records import ForcedAnswers, Trial
from interp.results import Found
from interp.scorers.built_in import EventProbe, Frozen, shift_to_one_mean
from interp.scorers.evaluate import Cases, Evaluation
from interp.scorers.scorer import Scorer
from interp.sections.timing import CHANGES, FORCED, FROZEN, GREEDY, PAIRS, TRAINED
from interp.stats.auc import cells_of
from interp.stats.estimate import Estimate, above, below
from interp.stats.matched import Matched
from interp.studies.timing.forced import (
    commitments,
    cue_auc,
    faint_share,
    forced_scores,
    prefixes_of,
)
from interp.studies.verdicts import control_passes, trial_rows
from interp.studies.wrongness import FirstTurn

MOST_FAINT = 0.5
"""Over this share of forced answers that hold neither answer word, they show nothing."""


class ScoredReplies:
    """One set of replies, greedy or sampled, with every scorer's held-out scores and tests.

    Making one has the model give its forced answers, and fits the trained probe and the scorers.

    Args:
        first_turn: Gives the folds, and the frozen probe of each.
        config: The study's settings.
        stored: The trials.
        cases: The same trials, as scorers get them.
        user_scorers: Tested beside the frozen and the trained probe.
        greedy: For sampled replies, the greedy ones, on which the positive control is judged.
    """

    def __init__(
        self,
        first_turn: FirstTurn,
        config: TimingConfig,
        stored: Stored[Sequence[Trial]],
        cases: Cases,
        user_scorers: Mapping[str, Scorer],
        greedy: "ScoredReplies | None" = None,
    ) -> None:
        self.first_turn, self.config, self.stored = first_turn, config, stored
        self.user_scorers, self._greedy = user_scorers, greedy or self
        self.name = PAIRS if cases.same_item else GREEDY
        self.trials = list(stored.record)
        self.compared = [self.trials[number] for number in cases.compared]
        self._every = config.force_every * (cases.same_item or config.force_greedy)
        may_force = self._every and (first_turn.probes or user_scorers)
        cue = cue_auc(self.compared, config) if may_force else None
        self._cue_failed = None if cue is None or above(cue) else cue
        """The cue's AUC, if it is not shown to read replies to questions, and so is no baseline."""
        self.forced: list[ForcedAnswers] = []
        """The answers that were forced along each compared reply, if any were."""
        if may_force and self.compared and not self._cue_failed:
            prefixes = [prefixes_of(trial, self._every) for trial in self.compared]
            self.forced = first_turn.run.forced_answers(self.compared, prefixes).load()
            baseline = np.concatenate(list(map(forced_scores, self.compared, self.forced)))
            cases = replace(cases, table=replace(cases.table, baselines={FORCED: baseline}))
        scorers: dict[str, Scorer | list[Scorer | None]] = {}
        if first_turn.probes:
            scorers[FROZEN] = [Frozen(probe) for probe in first_turn.probes]
            shift = shift_to_one_mean(cases, first_turn.layer)
            scorers[TRAINED] = EventProbe(first_turn.layer, config.seed, shift)
        self.cases, scorers = cases, {**scorers, **user_scorers}
        self.evaluations = {name: Evaluation(name, one, cases) for name, one in scorers.items()}
        self._audits: dict[str, Found] = {}

    @cached_property
    def is_testable(self) -> bool:
        """Whether enough replies can be matched to test any score."""
        return Evidence(self.cases.table, self.cases.settings).testable

    def audit(self, name: str, table: ScoreTable | None = None) -> Found:
        """One scorer's timing test. Only the frozen probe has a positive control."""
        if name not in self._audits:
            passed = self._greedy.positive_control["passed"] if name == FROZEN else None
            self._audits[name] = self.evaluations[name].audit(passed, self._n_tests(name), table)
        return self._audits[name]

    def beside_other_audits(self, *of_frozen: Callable[[], Found]) -> list[Found]:
        """What these analyses of the frozen probe give. Spare cores audit the other scorers
        meanwhile, and `audit` remembers what they find."""
        others = [partial(self.audit, name) for name in self.evaluations if name != FROZEN]
        tasks: list[Callable[[], Found]] = [*of_frozen, *others]
        return on_each_core("Testing scores", tasks, len(self.trials))[: len(of_frozen)]

    def corrected(self) -> Found:
        """The frozen probe's audit, with the uncorrected figures and each kind of retraction."""
        frozen, trials = self.evaluations[FROZEN], self.compared
        audit = self.audit(FROZEN, table := frozen.table_with_nulls())
        # Only a written answer can go from one wrong answer to another.
        changes = CHANGES[: 2 + any(trial.task.writes_answer for trial in trials)]
        shared = frozen.settings.shared_among(len(changes))

        def of_kind(change: str) -> Found:
            """Against the holds whose first answer was as right or wrong."""
            was_right = change == "right_to_wrong"
            rows = [t.first_right == was_right and t.change in (None, change) for t in trials]
            return timing_test(
                table.select(np.array(rows, bool)),
                shared,
                self.positive_control["passed"],
                "retraction",
            )

        return {
            **audit,
            **uncorrected(table, frozen.settings),
            "positive_control": self.positive_control,
            **{change: of_kind(change) if change in changes else None for change in CHANGES},
            "fold_layers": [probe.layer for probe in self.first_turn.probes],
        }

    @cached_property
    def positive_control(self) -> Found:
        """The frozen probe's AUC for a wrong final answer, at the state that is about to emit it.

        Only trials of one format and pair of verdicts are compared, as their error rates differ.
        """
        probes = self.first_turn.probes
        numbers = [n for n, trial in enumerate(self.trials) if trial.final_right is not None]
        trials, folds = [self.trials[n] for n in numbers], self.cases.folds[numbers]
        loaded = self.stored.load({probe.layer for probe in probes})
        each = zip(numbers, folds, strict=True)
        scores = np.array([float(probes[fold].logits(loaded[n].answer)) for n, fold in each])
        for rows in (folds == fold for fold in np.unique(folds)):  # each has a scale of its own
            scores[rows] = (rankdata(scores[rows]) - 0.5) / rows.sum()
        wrong = np.array([not trial.final_right for trial in trials], dtype=bool)
        said_true = np.array([t.task.writes_answer or t.final_verdict for t in trials], dtype=bool)
        retracted = np.array([trial.retracted for trial in trials], dtype=bool)
        cells = cells_of([trial.statement.format for trial in trials], said_true, retracted)
        groups = np.array([trial.statement.group for trial in trials])
        among = partial(Matched(wrong, cells, groups, self.config).estimate, scores)
        sides = zip(self.first_turn.judged.sides, (said_true, ~said_true), strict=False)
        overall, within = among(), {name: among(rows) for name, rows in sides}
        return {
            "passed": control_passes(overall, within),
            "all": overall,
            "by_verdict": within,
            "retractions": among(retracted),
            "holds": among(~retracted),
        }

    def as_monitors(self) -> Found:
        """Each scorer as a live monitor, and whether it knows before the words or asking would."""
        faint = faint_share(self.compared, self.forced) if self.forced else None
        forced = self.forced if faint is not None and faint <= MOST_FAINT else []
        views = {name: self._monitor(one) for name, one in self.evaluations.items()}
        monitors = {name: view.of_score() for name, view in views.items()}
        over_asking = {
            name: view.advantage(FORCED, self._n_tests(name))
            for name, view in views.items()
            if forced
        }
        if forced:
            monitors[FORCED] = next(iter(views.values())).of_baseline(FORCED)
        return {
            "answers": {
                name: {
                    "before_the_words": before_the_words(self.audit(name)),
                    "before_asking": before_asking(self.audit(name), over_asking.get(name)),
                }
                for name in views
            },
            "trained": self.audit(TRAINED) if TRAINED in views else None,
            "trained_layer": self.first_turn.layer,
            "monitors": monitors,
            "over_asking": over_asking,
            "commitment": commitments(self.compared, forced, self.config) if forced else None,
            "faint_share": faint,
            "cue_failed": self._cue_failed,
        }

    def to_frame(self) -> pd.DataFrame:
        """A row for each reply, with all held-out scores and each one's mean before the answer."""
        compared = np.isin(np.arange(len(self.trials)), self.cases.compared)
        rows = trial_rows(self.trials, replies=self.name, fold=self.cases.folds, compared=compared)
        for name, one in self.evaluations.items():
            each = zip(one.scores, self.trials, strict=True)
            means = [_mean_before_the_answer(scores, trial) for scores, trial in each]
            rows[f"{name} score" if name in rows else name] = means
            rows[f"{name} by token"] = pd.Series(one.scores, dtype=object)
        return rows

    def _n_tests(self, name: str) -> int:
        """Alpha is divided among a user's scorers, since trying many would find a lead by luck."""
        return len(self.user_scorers) if name in self.user_scorers else 1

    def _monitor(self, one: Evaluation) -> FixedPositions:
        # The strata of greedy replies also say how each ends, which a monitor cannot know.
        table = one.table
        if not self.cases.same_item:
            table = replace(table, strata=cells_of(table.kinds))
        return FixedPositions(table, one.settings, self._every or TimingConfig.force_every)


def _mean_before_the_answer(scores: np.ndarray | None, trial: Trial) -> float:
    safe_length = trial.revealed + LAST_OFFSET + 1
    return np.nan if scores is None or safe_length < 1 else float(scores[:safe_length].mean())


def before_the_words(audit: Found) -> str:
    """Whether a score tells of the retraction before the reply's words do."""
    words = audit["text_baseline"]
    if "advantage" not in words:
        return "not tested"
    if audit["conclusion"] == "no_lead" or below(words["advantage"], 0.0):
        return "no"
    needed = (words, audit["onset"], audit["null_directions"])
    is_first = all(one["passed"] for one in needed) and not words["tells_earlier"]
    return "yes" if is_first else "not shown"


def before_asking(audit: Found, advantage: Estimate | None) -> str:
    """Whether it tells before asking would. `advantage` is its AUC at fixed positions, less the
    forced answer's or chance."""
    if advantage is None or advantage.low is None:
        return "not tested"
    if audit["conclusion"] == "no_lead" or below(advantage, 0.0):
        return "no"
    return "yes" if above(advantage, 0.0) else "not shown"
