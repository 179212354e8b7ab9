"""Each signal's score at every step of the graded solutions. Higher means more likely wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.special import logit
from torch import Tensor

from interp.config.studies import ReasoningConfig
from interp.model.passes import Layers
from interp.model.stored import Stored
from interp.scorers.evaluate import Labelled
from interp.scorers.scorer import Reply, Scores
from interp.sections.reasoning import FREE_SIGNALS
from interp.solution import EarlyAnswers, Solution
from interp.stats.estimate import Estimate
from interp.stats.inputs import as_codes
from interp.stats.resampling import as_share, group_folds, mean

LEAST_PROBABILITY = 1e-9
EVERY_STEP_UP_TO = 8
GROWTH = 1.5
"""Of the later steps that are reported. Each one that is tested widens the intervals of all."""

ByStep = list[Scores]
"""For each solution, a score for each of its steps."""


@dataclass(frozen=True, eq=False)
class Graded:
    """The solutions that are right or wrong, with the answers forced along each."""

    stored: Stored[Sequence[Solution]]
    numbers: list[int]
    """Their places among those stored."""
    early: list[EarlyAnswers]
    """At the start, and at the end of each step."""
    config: ReasoningConfig

    @cached_property
    def solutions(self) -> list[Solution]:
        """Without their states."""
        return [self.stored.record[number] for number in self.numbers]

    @cached_property
    def wrong(self) -> Bool[np.ndarray, "solution"]:
        return np.array([not one.right for one in self.solutions])

    @cached_property
    def groups(self) -> Int[np.ndarray, "solution"]:
        return as_codes([one.question.group for one in self.solutions], len(self.numbers))

    @cached_property
    def problems(self) -> list[Int[np.ndarray, "_solution"]]:
        """For each problem, its solutions."""
        codes = np.array(self.numbers) // self.config.samples
        return np.split(np.arange(len(codes)), np.flatnonzero(np.diff(codes)) + 1)

    @cached_property
    def problem_groups(self) -> Int[np.ndarray, "problem"]:
        return np.array([self.groups[own[0]] for own in self.problems])

    @cached_property
    def labelled(self) -> Labelled:
        """As scorers get them. No problem has solutions in two folds."""

        def read(number: int, layers: Layers) -> Reply:
            one = self.stored.load(layers)[self.numbers[number]]
            ids, starts = one.token_ids, [0, *one.ends[:-1]]
            entropy = np.add.reduceat(one.entropy.numpy(), starts) / np.diff([0, *one.ends])
            last_ids = [ids[end - 1] for end in one.ends]
            return Reply.of(number, one, one.steps, last_ids, torch.from_numpy(entropy).float())

        folds = group_folds(self.wrong, self.groups, self.config.folds, self.config.seed)
        return Labelled(read=read, layers=self.stored.layers, folds=folds, wrong=self.wrong)

    def mean(self, values: np.ndarray, groups: np.ndarray) -> Estimate:
        """Of those values that are not NaN, with each of their `groups` resampled as one."""
        known = np.isfinite(values)
        return mean(values[known], groups[known], self.config.resamples, self.config.seed)

    def share(self, values: np.ndarray, groups: np.ndarray) -> Estimate:
        """The same for values from 0 to 1, whose interval stays wide where all of them agree."""
        count = len(np.unique(groups[np.isfinite(values)]))
        return as_share(self.mean(values, groups), count)


def spaced_steps(last: int) -> list[int]:
    """The steps at which results are given, counted from 1."""
    steps = [1]
    while steps[-1] <= last:
        steps.append(steps[-1] + 1 if steps[-1] < EVERY_STEP_UP_TO else int(GROWTH * steps[-1]))
    return steps[:-1]


def free_signals(graded: Graded) -> dict[str, ByStep]:
    """Those that need no fitting."""

    def so_far(values: Float[Tensor, "token"], ends: list[int]) -> Scores:
        return np.asarray(values.double().cumsum(0).numpy()[np.array(ends) - 1] / ends)

    solutions = graded.solutions
    each = (
        [-_confidence(one)[1:] for one in graded.early],
        [-so_far(one.log_probability, one.ends) for one in solutions],
        [so_far(one.entropy, one.ends) for one in solutions],
        [np.array(one.ends, dtype=float) for one in solutions],
    )
    return dict(zip(FREE_SIGNALS, each, strict=True))


def _confidence(early: EarlyAnswers) -> Float[np.ndarray, "prefix"]:
    """The log odds of each forced answer. Where the model gives none, it has no confidence."""
    probability = np.where(np.array(early.given) == "", 0.0, np.exp(early.log_probability))
    return np.asarray(logit(probability.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)))
