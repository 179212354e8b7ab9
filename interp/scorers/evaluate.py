"""The one test of a scorer: folds, matched trials, random directions, baselines and the audit.

The timing, positions and replay studies differ only in the replies and scorers that they give it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logit

from interp.arguments import as_ints
from interp.auditing.rule import tested
from interp.auditing.settings import LAST_OFFSET, AuditSettings
from interp.auditing.table import ScoreTable
from interp.model.stored import Lazy
from interp.probes.crossfit import LEAST_OF_A_CLASS, youden_threshold
from interp.probes.linear import NotFittable, standardise
from interp.results import Found
from interp.scorers.scorer import Reply, Scorer, Scores, checked_scores

Layers = tuple[int, ...]
Mask = Bool[np.ndarray, "trial"]
CUT_EVERYWHERE = 2
"""How many replies of each fold are also cut at other places than their answer."""


@dataclass(frozen=True, eq=False)
class RandomDirections:
    """Random readouts of one layer, whose logits have unit variance where they were drawn."""

    weights: Float[np.ndarray, "d_model direction"]
    biases: Float[np.ndarray, "direction"]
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
        return cls(weights, -centre @ weights, np.array(thresholds))

    def margins(self, states: Float[np.ndarray, "token d_model"]) -> Float[np.ndarray, "token _"]:
        """How far each direction's logit is above its threshold."""
        return np.asarray(states @ self.weights + self.biases - logit(self.thresholds), np.float32)


@dataclass(frozen=True, kw_only=True, eq=False)
class Cases:
    """Replies on which scorers are fitted and tested. A reply is known by its number."""

    read: Callable[[int, Layers], Reply]
    """Gives a reply with its states at some layers, so that all need never be in memory."""
    layers: Layers
    """Those that a scorer gets if it names none."""
    folds: Int[np.ndarray, "reply"]
    compared: Int[np.ndarray, "trial"]
    """The replies that have an outcome, and are compared. The others are only scored."""
    table: ScoreTable
    """The compared replies' outcomes, strata, tokens and baselines."""
    wrong: Mask
    """Whether each compared reply follows a wrong first answer."""
    directions: Callable[[int], RandomDirections]
    """The random directions at a layer."""
    settings: AuditSettings
    same_item: bool = False
    """Whether only replies to one item are compared."""


class Evaluation:
    """One scorer's held-out scores on some cases, and their tests.

    `scorer` is one scorer, or a list that has one, or None, for each fold.
    """

    def __init__(self, name: str, scorer: Scorer | list[Scorer | None], cases: Cases) -> None:
        self.name, self.cases = name, cases
        self.fitted: dict[int, Scorer] = {}
        """By fold. One that has too little to learn from is left out, and so are its replies."""
        self.scores: list[Scores | None] = [None] * len(cases.folds)
        """By reply."""
        self._target: str | None = None
        self._before = dict(zip(cases.compared, cases.table.answers + LAST_OFFSET + 1, strict=True))
        for fold in np.unique(cases.folds).tolist():
            if (own := scorer[fold] if isinstance(scorer, list) else deepcopy(scorer)) is not None:
                with suppress(NotFittable):
                    self._fit(own, fold)
                    self._score(own, fold)

    def layers(self, fold: int) -> Layers:
        """The layers that a fold's scorer reads."""
        return self._layers_of(self.fitted[fold])

    @cached_property
    def settings(self) -> AuditSettings:
        """Scorers for wrongness were fitted to the items that they are compared with, so their
        errors are widened. Replies to one item share a scorer, and need no such allowance."""
        is_crossed = self._target == "wrong" and not self.cases.same_item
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
    def margins(self) -> Float[np.ndarray, "row"]:
        """The same, less the `level` at which each fold's scorer fires."""
        folds = self.cases.folds[self.cases.compared].tolist()
        levels = np.array([getattr(self.fitted.get(fold), "level", 0.0) for fold in folds])
        return np.asarray(self.flat - levels[self.cases.table.trial_of_row])

    @cached_property
    def table(self) -> ScoreTable:
        """The compared replies that have scores, with their margins and their random directions."""
        cases, fitted = self.cases, self.fitted
        folds, table = cases.folds[cases.compared], replace(cases.table, scores=self.margins)
        kept, reads_states = np.isin(folds, [*fitted]), any(map(self.layers, fitted))
        # A signal that is neither fitted nor read from a layer has one scale in all folds.
        table = replace(table, folds=folds * bool(reads_states or self._target)).select(kept)
        nulls = map(self._null_scores, cases.compared[kept].tolist())
        return table.with_nulls(nulls, cases.settings) if reads_states else table

    def audit(
        self, control: bool | None = None, among: int = 1, event: str = "retraction"
    ) -> Found:
        """The timing test, as one `among` several that share a level. `control` says whether the
        scorer passed a positive control, if it had one."""
        settings = replace(self.settings, alpha=self.settings.alpha / among)
        return tested(self.table, settings, control, event)

    def _fit(self, scorer: Scorer, fold: int) -> None:
        """A scorer for the event that is tested learns from *earlier* folds only. If folds learnt
        from each other, a chance likeness between two replies would count twice."""
        cases, self._target = self.cases, getattr(scorer, "target", "retraction")
        if self._target is None:
            return
        folds, is_event = cases.folds[cases.compared], self._target != "wrong"
        is_long_enough = np.array([*self._before.values()]) > 0
        chosen = is_long_enough & (folds < fold if is_event else folds != fold)
        labels = (cases.table.events if is_event else cases.wrong)[chosen]
        if is_event and not enough(labels):
            raise NotFittable("the earlier folds have too few replies of one outcome")

        def training(number: int) -> Reply:
            return cases.read(number, self._layers_of(scorer)).up_to(self._before[number])

        scorer.fit(Lazy(training, cases.compared[chosen].tolist()), labels)

    def _score(self, scorer: Scorer, fold: int) -> None:
        for order, number in enumerate(np.flatnonzero(self.cases.folds == fold).tolist()):
            reply = self.cases.read(number, self._layers_of(scorer))
            cuts = [self._before.get(number, 0), *_spread(len(reply) * (order < CUT_EVERYWHERE))]
            self.scores[number] = checked_scores(self.name, scorer, reply, cuts)
        self.fitted[fold] = scorer

    def _null_scores(self, number: int) -> Float[np.ndarray, "token direction"]:
        """The random directions are shared out among the layers that the reply's scorer reads."""
        layers = self.layers(int(self.cases.folds[number]))
        reply = self.cases.read(number, layers)
        each = [self.cases.directions(layer).margins(reply.at(layer).numpy()) for layer in layers]
        return np.hstack([margins[:, at :: len(layers)] for at, margins in enumerate(each)])

    def _layers_of(self, scorer: Scorer) -> Layers:
        return tuple(dict.fromkeys(as_ints(getattr(scorer, "layers", self.cases.layers), "layers")))


def enough(labels: Sequence[bool] | np.ndarray) -> bool:
    """Whether a scorer can be fitted to replies with these labels."""
    return bool(min(np.sum(labels), len(labels) - np.sum(labels)) >= LEAST_OF_A_CLASS)


def _spread(length: int) -> Iterator[int]:
    """1, 2, 4, 8 and so on, up to `length`."""
    return (2**power for power in range(length.bit_length()))
