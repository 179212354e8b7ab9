"""Every scorer on one set of replies, beside the reply's words and beside asking the model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from interp.auditing.evidence import Evidence
from interp.auditing.monitor import FixedPositions
from interp.auditing.naive import uncorrected
from interp.auditing.rule import tested
from interp.config.studies import TimingConfig
from interp.model.stored import Stored
from interp.records import Trial
from interp.results import Found
from interp.scorers.built_in import EventProbe, Frozen, shifts_to_one_mean
from interp.scorers.evaluate import Cases, Evaluation
from interp.scorers.scorer import Scorer
from interp.sections.timing import CHANGES, FORCED, FROZEN, GREEDY, PAIRS, TRAINED
from interp.stats.auc import cell_auc, cells_of
from interp.stats.estimate import Estimate, above, below, cross_validated
from interp.studies.timing.forced import ask, asked_scores, commitments, cue_auc, faint_share
from interp.studies.verdicts import control_passes, trial_rows
from interp.studies.wrongness import FirstTurn

MOSTLY = 0.5


class Comparison:
    """The frozen probe, a trained probe and a user's `own` scorers, evaluated on the same cases.

    `control` says whether the frozen probe passed its positive control on the greedy replies. It is
    left out for those replies themselves.
    """

    def __init__(
        self,
        first: FirstTurn,
        config: TimingConfig,
        replies: Stored[Sequence[Trial]],
        cases: Cases,
        own: Mapping[str, Scorer],
        control: bool | None = None,
    ) -> None:
        self.first, self.config, self.replies, self._own = first, config, replies, own
        self.name, self._control = PAIRS if cases.same_item else GREEDY, control
        self.trials = list(replies.record)
        self.compared = [self.trials[number] for number in cases.compared]
        may_ask = (first.probes or own) and (cases.same_item or config.force_greedy)
        cue = cue_auc(self.compared, config) if may_ask and config.force_every else None
        self._cue_failed = None if cue is None or above(cue) else cue
        """The cue's AUC, if it is not shown to read replies to questions, and so is no baseline."""
        every = config.force_every if may_ask and not self._cue_failed else 0
        self.forced = ask(first.run, self.compared, every)
        """The answers that were forced along each compared reply, if any were."""
        if self.forced:
            asking = np.concatenate(list(map(asked_scores, self.compared, self.forced)))
            cases = replace(cases, table=replace(cases.table, baselines={FORCED: asking}))
        scorers: dict[str, Scorer | list[Scorer | None]] = {}
        if first.probes:
            scorers[FROZEN] = [Frozen(probe) for probe in first.probes]
            shifts = shifts_to_one_mean(cases, first.layer)
            scorers[TRAINED] = EventProbe(first.layer, config.seed, shifts)
        self.cases = cases
        self.evaluations = {n: Evaluation(n, one, cases) for n, one in {**scorers, **own}.items()}
        self._audits: dict[str, Found] = {}

    @cached_property
    def is_testable(self) -> bool:
        """Whether enough replies can be matched to test any score."""
        return Evidence(self.cases.table, self.cases.settings).testable

    def audit(self, name: str) -> Found:
        """One scorer's timing test. A user's scorers share a level among themselves."""
        if name not in self._audits:
            control = self.control if name == FROZEN else None
            among = len(self._own) if name in self._own else 1
            self._audits[name] = self.evaluations[name].audit(control, among)
        return self._audits[name]

    @property
    def control(self) -> bool | None:
        if self._control is None and self.first.probes:
            return bool(self.positive_control["passed"])
        return self._control

    def corrected(self) -> Found:
        """The frozen probe's audit, with the uncorrected figures and each kind of retraction."""
        frozen, trials = self.evaluations[FROZEN], self.compared
        # Only a written answer can go from one wrong answer to another.
        changes = CHANGES[: 2 + any(trial.grade for trial in trials)]
        shared = replace(frozen.settings, alpha=frozen.settings.alpha / len(changes))

        def of_kind(change: str) -> Found:
            """Against the holds whose first answer was as right or wrong."""
            was_right = change == "right_to_wrong"
            rows = [t.first_right == was_right and t.change in (None, change) for t in trials]
            return tested(
                frozen.table.select(np.array(rows, bool)), shared, self.control, "retraction"
            )

        return {
            **self.audit(FROZEN),
            **uncorrected(frozen.table, frozen.settings),
            "positive_control": self.positive_control,
            **{change: of_kind(change) if change in changes else None for change in CHANGES},
            "fold_layers": [probe.layer for probe in self.first.probes],
        }

    @cached_property
    def positive_control(self) -> Found:
        """The frozen probe's AUC for a wrong final answer, at the state that is about to emit it.

        Only trials of one format and pair of verdicts are compared, as their error rates differ.
        """
        probes, config = self.first.probes, self.config
        numbers = [n for n, trial in enumerate(self.trials) if trial.final_right is not None]
        trials, folds = [self.trials[n] for n in numbers], self.cases.folds[numbers]
        loaded = self.replies.load({probe.layer for probe in probes})
        each = zip(numbers, folds, strict=True)
        scores = np.array([float(probes[fold].logits(loaded[n].answer)) for n, fold in each])
        for rows in (folds == fold for fold in np.unique(folds)):  # each has a scale of its own
            scores[rows] = (rankdata(scores[rows]) - 0.5) / rows.sum()
        wrong = np.array([not trial.final_right for trial in trials], dtype=bool)
        said_true = np.array([bool(t.grade or t.final_verdict) for t in trials], dtype=bool)
        retracted = np.array([trial.retracted for trial in trials], dtype=bool)
        cells = cells_of([trial.statement.format for trial in trials], said_true, retracted)
        groups = np.array([trial.statement.group for trial in trials])

        def among(rows: np.ndarray) -> Estimate:
            shown = np.where(rows, scores, np.nan)
            return cross_validated(
                cell_auc(wrong, shown, cells, groups, config.resamples, config.seed)
            )

        sides = zip(self.first.judged.sides, (said_true, ~said_true), strict=False)
        overall, within = among(np.ones_like(wrong)), {name: among(rows) for name, rows in sides}
        return {
            "passed": control_passes(overall, within),
            "all": overall,
            "by_verdict": within,
            "retractions": among(retracted),
            "holds": among(~retracted),
        }

    def against_asking(self) -> Found:
        """Each scorer as a live monitor, and whether it knows before the words or asking would."""
        faint = faint_share(self.compared, self.forced) if self.forced else None
        asked = self.forced if faint is not None and faint <= MOSTLY else None
        views = {name: self._monitor(one) for name, one in self.evaluations.items()}
        monitors = {name: view.of_score() for name, view in views.items()}
        over_asking = {name: view.advantage(FORCED) for name, view in views.items() if asked}
        if asked:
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
            "trained_layer": self.first.layer,
            "monitors": monitors,
            "over_asking": over_asking,
            "commitment": commitments(self.compared, asked, self.config) if asked else None,
            "faint_share": faint,
            "cue_failed": self._cue_failed,
        }

    def items(self) -> pd.DataFrame:
        """A row for each reply, with all held-out scores and each one's mean before the answer."""
        rows = trial_rows(self.trials, replies=self.name, fold=self.cases.folds)
        for name, one in self.evaluations.items():
            each = zip(one.scores, self.trials, strict=True)
            early = [None if own is None else own[: max(t.revealed - 1, 0)] for own, t in each]
            rows[name] = [np.nan if own is None or not len(own) else own.mean() for own in early]
            rows[f"{name} by token"] = pd.Series(one.scores, dtype=object)
        return rows

    def _monitor(self, one: Evaluation) -> FixedPositions:
        # The strata of greedy replies also say how each ends, which a monitor cannot know.
        table = (
            one.table
            if self.cases.same_item
            else replace(one.table, strata=cells_of(one.table.kinds))
        )
        every = self.config.force_every * (self.cases.same_item or self.config.force_greedy)
        return FixedPositions(table, one.settings, every or TimingConfig.force_every)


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
