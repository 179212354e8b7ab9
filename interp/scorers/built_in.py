"""The built-in scorers: signals that need no fitting, and probes that are adapted or trained."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, Ridge

from interp.auditing.settings import LAST_OFFSET, OFFSETS
from interp.probes.crossfit import LEAST_OF_A_CLASS
from interp.probes.linear import Linear, NotFittable, fit_linear
from interp.probes.probe import Probe
from interp.scorers.evaluate import Cases, enough
from interp.scorers.scorer import Labels, Reply, Scores

States = Float[np.ndarray, "_token d_model"]
Reading = Callable[[States], np.ndarray]
"""From states to a score for each."""
Shift = Callable[[Reply], Any]
"""From a reply to a vector that is added to each of its states."""

MOST_TRAINING_TOKENS = 4000
POSITIONS_A_BAND = 4
LEAST_SLOPE = 1e-3


@dataclass
class Signal:
    """A scorer that learns nothing, such as the next token's entropy."""

    function: Callable[[Reply], Any]
    layers: Sequence[int] = ()
    learns_to_tell = None

    def fit(self, replies: Sequence[Reply], labels: Labels) -> Self:
        return self

    def score(self, reply: Reply) -> Any:
        return self.function(reply)


class Frozen:
    """A probe that was fitted to other folds' first answers, read as it is along the reply."""

    learns_to_tell = "wrong"

    def __init__(self, probe: Probe) -> None:
        self.probe, self.layers, self._frozen = probe, [probe.layer], probe.linear.logits
        self.alarm_level = float(logit(probe.threshold))

    def fit(self, replies: Sequence[Reply], labels: Labels) -> Self:
        return self

    def score(self, reply: Reply) -> Any:
        return self._frozen(reply.at(self.probe.layer).numpy())


class EventProbe:
    """A logistic probe for the coming event, fitted to the last 24 tokens before the answer.

    States first lose their position's mean, so that it cannot learn that events run longer. Each
    training reply's `shift` is added to its states.
    """

    def __init__(self, layer: int, seed: int, shift: Shift = lambda reply: 0) -> None:
        self.layers, self._seed, self._shift = [layer], seed, shift

    def fit(self, replies: Sequence[Reply], labels: Labels) -> Self:
        lengths, window = [len(reply) for reply in replies], LAST_OFFSET - OFFSETS[0] + 1
        tokens = [(at, t) for at, n in enumerate(lengths) for t in range(max(n - window, 0), n)]
        order = np.random.default_rng(self._seed).permutation(len(tokens))[:MOST_TRAINING_TOKENS]
        owners, positions = np.array(tokens)[order].T
        sums = np.zeros((max(lengths), replies[0].model.d_model))
        states = np.empty((len(owners), sums.shape[1]), np.float32)
        for at, reply in enumerate(replies):  # one at a time, since all may not fit in memory
            own = reply.at(self.layers[0]).numpy() + self._shift(reply)
            sums[: len(own)] += own
            states[owners == at] = own[positions[owners == at]]
        counts = (np.array(lengths) > np.arange(len(sums))[:, None]).sum(axis=1)
        self._means = (sums / counts[:, None])[counts >= 2 * LEAST_OF_A_CLASS].astype(np.float32)
        self._linear = _centred_probe(states - self._mean_at(positions), labels[owners])
        return self

    def score(self, reply: Reply) -> Scores:
        states = reply.at(self.layers[0]).numpy()
        return self._linear.logits(states - self._mean_at(np.arange(len(reply))))

    def _mean_at(self, positions: np.ndarray) -> States:
        return np.asarray(self._means.take(positions, axis=0, mode="clip"))


def shift_to_one_mean(cases: Cases, layer: int) -> Shift:
    """By reply, what would give every stratum the same mean state before the answer. Only replies
    of one stratum are compared, so a probe would waste itself on what tells strata apart."""
    table, numbers = cases.table, cases.compared.tolist()
    counts = np.bincount(table.strata[table.trial_of_row], table.before_answer, len(table))
    if not counts.any():
        return lambda reply: 0
    sums = np.zeros((len(counts), cases.read(numbers[0], ()).model.d_model))
    for number, stratum, rows in zip(numbers, table.strata, table.spans(), strict=True):
        states = cases.read(number, (layer,)).at(layer).numpy()
        sums[stratum] += states[table.before_answer[rows]].sum(axis=0, dtype=float)
    shifts = sums.sum(axis=0) / counts.sum() - sums / counts.clip(min=1)[:, None]
    stratum_of = dict(zip(numbers, table.strata, strict=True))
    return lambda reply: shifts[stratum_of[reply.number]].astype(np.float32)


class ByBand(Frozen):
    """A wrongness reading that is fitted anew for each band of positions.

    `bands` has the position at which each starts, and then the end of the last. Later positions use
    the last band that had enough replies.
    """

    def __init__(self, probe: Probe, bands: Iterable[int]) -> None:
        super().__init__(probe)
        self._bands = bands
        self.readings: dict[int, Reading] = {}
        """By the position at which its band starts."""

    def fit(self, replies: Sequence[Reply], labels: Labels) -> Self:
        each = [(reply.number, reply.at(self.probe.layer).numpy()) for reply in replies]
        for start, stop in pairwise(self._bands):
            if not enough(labels[[len(states) > start for _, states in each]]):
                break
            step = -(-(stop - start) // POSITIONS_A_BAND)
            parts = [states[start:stop:step] for _, states in each]
            owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
            numbers = np.array([number for number, _ in each])[owners]
            self.readings[start] = self.reading(np.concatenate(parts), labels[owners], numbers)
        if not self.readings:
            raise NotFittable("too few replies follow a wrong answer, or a right one")
        return self

    def score(self, reply: Reply) -> Scores:
        states, bands = reply.at(self.probe.layer).numpy(), pairwise([*self.readings, len(reply)])
        return np.concatenate([self.readings[start](states[start:stop]) for start, stop in bands])

    def reading(self, states: States, wrong: Labels, numbers: np.ndarray) -> Reading:
        """One band's reading, from its training tokens with their labels and replies' numbers."""
        raise NotImplementedError

    def _z_scores(self, states: States) -> Reading:
        """The frozen probe's scores, standardised as they are on these states."""
        scores = self._frozen(states)
        centre, spread = scores.mean(), scores.std() or 1.0
        return lambda scored: np.asarray((self._frozen(scored) - centre) / spread)


class Retrained(ByBand):
    """A logistic wrongness probe for each band, fitted to generated states."""

    def reading(self, states: States, wrong: Labels, numbers: np.ndarray) -> Reading:
        return _centred_probe(states, wrong).logits


class Standardised(ByBand):
    """The frozen probe's scores, moved to the mean and spread that they have at the judgment.

    `judged` holds those scores. They must be cross-validated, like the threshold, since a probe's
    logits on its own training states are far too wide.
    """

    def __init__(self, probe: Probe, bands: Iterable[int], judged: np.ndarray) -> None:
        super().__init__(probe, bands)
        self._centre, self._spread = judged.mean(), judged.std()

    def reading(self, states: States, wrong: Labels, numbers: np.ndarray) -> Reading:
        z = self._z_scores(states)
        return lambda scored: np.asarray(self._centre + self._spread * z(scored))


class Platt(ByBand):
    """A logistic fit of wrongness to the frozen probe's score.

    Classes are balanced, so zero is the threshold and a fold's base rate stays out of its scores.
    The slope is kept positive: a negative one would be another probe, not a rescaling.
    """

    def reading(self, states: States, wrong: Labels, numbers: np.ndarray) -> Reading:
        z, self.alarm_level = self._z_scores(states), 0.0
        model = LogisticRegression(class_weight="balanced").fit(z(states)[:, None], wrong)
        slope, intercept = model.coef_[0, 0], model.intercept_[0]
        if slope < LEAST_SLOPE:
            slope, intercept = LEAST_SLOPE, 0.0
        return lambda scored: np.asarray(slope * z(scored) + intercept)


class Mapped(ByBand):
    """The frozen probe after an affine map from generated states to their judgment states.

    The map is ridge regression toward the identity. Ridge fits each output alone, so only the one
    that the probe reads is solved for. `judged` holds the probe's score at each reply's judgment.
    """

    def __init__(self, probe: Probe, bands: Iterable[int], judged: np.ndarray) -> None:
        super().__init__(probe, bands)
        self._judged = judged

    def reading(self, states: States, wrong: Labels, numbers: np.ndarray) -> Reading:
        exact = states.astype(np.float64)
        # A reply's tokens are near copies, so the penalty grows with the rows that each brings.
        penalty = exact.var(axis=0).sum() * len(numbers) / len(np.unique(numbers))
        ridge = Ridge(alpha=penalty or 1.0).fit(exact, self._judged[numbers] - self._frozen(states))
        correction = Linear(ridge.coef_, float(ridge.intercept_))
        return lambda scored: np.asarray(self._frozen(scored) + correction.logits(scored))


def _centred_probe(states: States, labels: Labels) -> Linear:
    """A logistic probe that is zero at the mean state. An intercept would carry the training
    folds' base rate, which is high just when the held-out fold's is low."""
    weights = fit_linear(states, labels).weights
    return Linear(weights, -float(states.mean(axis=0, dtype=np.float64) @ weights))
