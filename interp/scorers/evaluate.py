"""The one test of a scorer: folds, matched trials, random directions, baselines and the audit.

The timing, positions and replay studies differ only in the replies and scorers that they give it.
The reasoning study takes its held-out scores, and compares those step by step.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logit

from interp.auditing.rule import timing_test
from interp.auditing.settings import AuditSettings
from interp.auditing.table import ScoreTable
from interp.model.passes import Layers
from interp.model.stored import Lazy
from interp.probes.crossfit import LEAST_OF_A_CLASS, youden_threshold
from interp.probes.linear import NotFittable, standardise
from interp.probes.pooling import PoolingProbe
from interp.results import Found
from interp.scorers.scorer import Reply, Scorer, Scores, causal_scores, layers_of
from interp.scorers.steps import StepProbe

Mask = Bool[np.ndarray, "trial"]
Replies = TypeVar("Replies", bound="Labelled")


@dataclass(frozen=True, eq=False)
class RandomDirections:
    """Random readouts of one layer, whose logits have unit variance where they were drawn."""

    weights: Float[np.ndarray, "d_model direction"]
    centre: Float[np.ndarray, "d_model"]
    """The state at which every logit is zero."""
    thresholds: Float[np.ndarray, "direction"]
    """Probabilities, chosen as a probe's is."""

    @classmethod
    def draw(
        cls, states: Float[np.ndarray, "row d_model"], labels: Mask, count: int, seed: int
    ) -> "RandomDirections":
        """Gaussian among the standardised states, since in raw ones a few large features would make
        all alike. Each is turned so that rows labelled true score higher, as a probe's do."""
        standard, centre, scale = standardise(states)
        draws = np.random.default_rng(seed).standard_normal((count, len(scale))).T
        draws *= np.where(labels @ standard @ draws < 0, -1, 1)
        projected = standard @ draws.astype(standard.dtype)
        spread = np.where(projected.any(axis=0), projected.std(axis=0), 1)
        # What is constant here, as the embedding is at the judgment, can still vary in a reply.
        weights = draws / (scale if np.isfinite(scale).any() else np.ones(1))[:, None] / spread
        thresholds = [youden_threshold(labels, logits) for logits in (projected / spread).T]
        return cls(weights, centre, np.array(thresholds))

    def above_threshold(
        self, states: Float[np.ndarray, "token d_model"]
    ) -> Float[np.ndarray, "token _"]:
        """How far each direction's logit is above its threshold."""
        centre, weights, levels = self._in_float32
        return np.asarray((states - centre) @ weights - levels, np.float32)

    @cached_property
    def _in_float32(self) -> tuple[np.ndarray, ...]:
        """That is twice as quick, and exact enough once the states are centred."""
        centre = self.centre.astype(np.float32)
        levels = logit(self.thresholds) + (self.centre - centre) @ self.weights
        return centre, self.weights.astype(np.float32), levels


@dataclass(frozen=True, kw_only=True, eq=False)
class Labelled:
    """Replies on which scorers are fitted. Each is known by its index among them all."""

    read: Callable[[int, Layers], Reply]
    """Gives a reply with its states at some layers, so that all need never be in memory."""
    layers: Layers
    """Those that a scorer gets if it names none."""
    folds: Int[np.ndarray, "reply"]
    wrong: Mask
    """The label of each."""

    def training(self, fold: int, learns: str) -> tuple[list[int], Mask]:
        """The replies that a fold's scorer is fitted to, and their labels."""
        chosen = self.folds != fold
        return np.flatnonzero(chosen).tolist(), self.wrong[chosen]

    def safe_length(self, number: int) -> int | None:
        """How many of a reply's tokens cannot give its label away. None if that is all of them."""
        return None


@dataclass(frozen=True, kw_only=True, eq=False)
class Cases(Labelled):
    """Replies that have an event to be timed.

    Every reply is scored. Only the `compared` ones enter a test. They are the trials of `table`, in
    the same order, and `wrong` says whether each of those follows a wrong first answer.
    """

    compared: Int[np.ndarray, "trial"]
    """The indices of the replies that have an outcome, and can be matched with others."""
    table: ScoreTable
    """The compared replies' outcomes, strata, tokens and baselines. Its scores are placeholders."""
    directions: Callable[[int], RandomDirections]
    """The random directions at a layer."""
    settings: AuditSettings
    same_item: bool = False
    """Whether only replies to one item are compared."""

    @property
    def compared_folds(self) -> Int[np.ndarray, "trial"]:
        return np.asarray(self.folds[self.compared])

    def training(self, fold: int, learns: str) -> tuple[list[int], Mask]:
        """A scorer for the event that is tested learns from *earlier* folds only. If folds learnt
        from each other, a chance likeness between two replies would count twice."""
        folds, learns_events = self.compared_folds, learns != "wrong"
        is_long_enough = self.table.safe_lengths > 0
        chosen = is_long_enough & (folds < fold if learns_events else folds != fold)
        labels = (self.table.events if learns_events else self.wrong)[chosen]
        if learns_events and not enough(labels):
            raise NotFittable(f"it needs {LEAST_OF_A_CLASS} replies of each outcome to learn from")
        return self.compared[chosen].tolist(), labels

    def safe_length(self, number: int) -> int | None:
        return self._safe_lengths.get(number)

    @cached_property
    def _safe_lengths(self) -> dict[int, int]:
        return dict(zip(self.compared.tolist(), self.table.safe_lengths.tolist(), strict=True))


class HeldOutScores(Generic[Replies]):
    """One scorer's scores on some replies, each from a copy that was fitted to other folds.

    `scorer` is one scorer, or a list that has one, or None, for each fold.
    """

    def __init__(self, name: str, scorer: Scorer | list[Scorer | None], cases: Replies) -> None:
        self.name, self.cases = name, cases
        self.fitted: dict[int, Scorer] = {}
        """By fold. One that has too little to learn from is left out, and so are its replies."""
        self.scores: list[Scores | None] = [None] * len(cases.folds)
        """By reply."""
        self.unfitted = "it has no probe"
        """Why the last fold that was left out could not be fitted."""
        self._learns: str | None = None
        for fold in np.unique(cases.folds).tolist():
            of_fold = scorer[fold] if isinstance(scorer, list) else deepcopy(scorer)
            try:
                if of_fold is not None:
                    self._fit(of_fold, fold)
                    self._score(of_fold, fold)
            except NotFittable as reason:
                self.unfitted = str(reason).removesuffix(".")

    def of_every_reply(self) -> list[Scores]:
        """The scores. Raises NotFittable if some fold has none."""
        if len(scores := [one for one in self.scores if one is not None]) < len(self.scores):
            raise NotFittable(f"{self.name} cannot be fitted: {self.unfitted}")
        return scores

    def layers(self, fold: int) -> Layers:
        """The layers that a fold's scorer reads."""
        return layers_of(self.fitted[fold], self.cases.layers)

    def save(self, folder: Path, prefix: str) -> None:
        """If the scorer is one of our probes, fit it to every fold and write it as PREFIX-NAME."""
        scorer = next(iter(self.fitted.values()), None)
        if isinstance(scorer, PoolingProbe | StepProbe):
            self._fit(whole := deepcopy(scorer), len(self.cases.folds))
            whole.save(folder / f"{prefix}-{whole.name}.safetensors")

    def _fit(self, scorer: Scorer, fold: int) -> None:
        cases, self._learns = self.cases, getattr(scorer, "learns_to_tell", "retraction")
        if self._learns is None:
            return
        layers, (numbers, labels) = (
            layers_of(scorer, cases.layers),
            cases.training(fold, self._learns),
        )
        scorer.fit(
            Lazy(lambda n: cases.read(n, layers).up_to(cases.safe_length(n)), numbers), labels
        )

    def _score(self, scorer: Scorer, fold: int) -> None:
        cases, layers = self.cases, layers_of(scorer, self.cases.layers)
        numbers = np.flatnonzero(cases.folds == fold).tolist()
        replies = ((cases.read(n, layers), cases.safe_length(n) or 0) for n in numbers)
        for number, scores in zip(numbers, causal_scores(self.name, scorer, replies), strict=True):
            self.scores[number] = scores
        self.fitted[fold] = scorer


class Evaluation(HeldOutScores[Cases]):
    """Held-out scores, and the tests of their timing."""

    @cached_property
    def settings(self) -> AuditSettings:
        """Scorers for wrongness were fitted to the items that they are compared with, so their
        errors are widened. Replies to one item share a scorer, and need no such allowance."""
        is_crossed = self._learns == "wrong" and not self.cases.same_item
        return replace(self.cases.settings, cross_validated=is_crossed)

    @cached_property
    def flat(self) -> Float[np.ndarray, "row"]:
        """The scores at each row of the cases' table, or NaN."""
        each = zip(self.cases.compared, self.cases.table.lengths, strict=True)
        parts = (
            np.full(n, np.nan) if self.scores[at] is None else self.scores[at] for at, n in each
        )
        return np.concatenate([np.zeros(0), *parts])

    @property
    def above_threshold(self) -> Float[np.ndarray, "row"]:
        """The same, less the `alarm_level` of each fold's scorer."""
        folds = self.cases.compared_folds.tolist()
        levels = np.array([getattr(self.fitted.get(fold), "alarm_level", 0.0) for fold in folds])
        return np.asarray(self.flat - levels[self.cases.table.trial_of_row])

    @property
    def table(self) -> ScoreTable:
        """The compared replies that have scores, with those scores."""
        folds = self.cases.compared_folds
        # A signal that is neither fitted nor read from a layer has one scale in all folds.
        scales = folds * bool(self._reads_states or self._learns)
        table = replace(self.cases.table, scores=self.above_threshold, folds=scales)
        return table.select(np.isin(folds, [*self.fitted]))

    def table_with_nulls(self) -> ScoreTable:
        """The same, with the random directions' scores. They are too large to keep for each."""
        scored = (n for n in self.cases.compared.tolist() if self.cases.folds[n] in self.fitted)
        nulls = map(self._null_scores, scored)
        return self.table.with_nulls(nulls, self.settings) if self._reads_states else self.table

    def audit(
        self,
        positive_control: bool | None = None,
        n_tests: int = 1,
        table: ScoreTable | None = None,
    ) -> Found:
        """The timing test, with alpha divided among `n_tests`. `positive_control` says whether the
        scorer passed one, if it had one. `table` is `table_with_nulls`, if the caller has it."""
        table = self.table_with_nulls() if table is None else table
        found = timing_test(
            table, self.settings.shared_among(n_tests), positive_control, "retraction"
        )
        unfitted = f"Timing cannot be tested, as no fold could be scored: {self.unfitted}."
        return found if self.fitted else found | {"summary": unfitted}

    @property
    def _reads_states(self) -> bool:
        return any(map(self.layers, self.fitted))

    def _null_scores(self, number: int) -> Float[np.ndarray, "token direction"]:
        """The random directions are shared out among the layers that the reply's scorer reads."""
        layers = self.layers(int(self.cases.folds[number]))
        reply = self.cases.read(number, layers)
        each = [self.cases.directions(at).above_threshold(reply.at(at).numpy()) for at in layers]
        return np.hstack([scores[:, at :: len(layers)] for at, scores in enumerate(each)])


def enough(labels: Sequence[bool] | np.ndarray) -> bool:
    """Whether a scorer can be fitted to replies with these labels."""
    return bool(min(np.sum(labels), len(labels) - np.sum(labels)) >= LEAST_OF_A_CLASS)
