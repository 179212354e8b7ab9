"""Scorers of a solution's steps: a probe of the states, and a classifier of the words."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

from interp.probes.crossfit import fit_each, require_both_classes
from interp.probes.probe import Probe
from interp.scorers.scorer import Labels, Reply, Scores

MOST_TRAINING_STEPS = 10_000
SOLUTIONS = ("wrong solutions to learn from", "right ones")
TEXT_C = 10
"""The n-gram vectors have unit length, at which C = 1 would leave the classifier underfitted."""
N_GRAMS = HashingVectorizer(analyzer="char", ngram_range=(1, 4), n_features=2**16)
"""Hashing learns nothing from the texts, so it can see all of them before the folds."""


class StepProbe:
    """A linear probe of the state at each step's end.

    It learns each solution's label, or else `targets`: by a reply's number, a label for each step.
    """

    def __init__(
        self, layer: int, target: str, method: str, targets: Sequence[np.ndarray] | None = None
    ) -> None:
        self.layers, self.name, self._method, self._targets = [layer], target, method, targets

    def fit(self, replies: Sequence[Reply], labels: Labels) -> Self:
        states, targets = [], []
        for reply, label in zip(replies, labels, strict=True):
            steps = _training_steps(reply, len(replies))
            states.append(reply.at(self.layers[0]).numpy()[steps])
            own = self._targets[reply.number] if self._targets else np.full(len(reply), label)
            targets.append(own[steps])
        if not self._targets:
            require_both_classes(labels, SOLUTIONS)
        x, y = np.concatenate(states or [[]]), np.concatenate(targets or [[]]).astype(bool)
        require_both_classes(y, (f"steps that are {self.name}", "others"))
        (linear,) = fit_each(x, y, [np.ones_like(y)], self._method)
        described = {"layer": self.layers[0], "target": self.name, "method": self._method}
        described |= {"model": replies[0].model, "places": ("reply",)}
        self.probe = Probe.from_linear(linear, x, threshold=0.5, **described)
        return self

    def score(self, reply: Reply) -> Scores:
        return self.probe.linear.logits(reply.at(self.layers[0]).numpy())

    def save(self, path: Path) -> None:
        self.probe.save(path)


class Words:
    """A logistic regression on the character n-grams of a step, and on their mean over the question
    and the steps so far. `questions` has the text of each reply's, by its number."""

    layers = ()

    def __init__(self, questions: Sequence[str]) -> None:
        self._questions = questions

    def fit(self, replies: Sequence[Reply], labels: Labels) -> Self:
        require_both_classes(labels, SOLUTIONS)
        rows = []
        for reply in replies:
            texts, steps = self._n_grams(reply), 1 + _training_steps(reply, len(replies))[:, None]
            so_far = sparse.csr_matrix((np.arange(len(reply) + 1) <= steps) / (steps + 1))
            rows.append(sparse.hstack([texts[steps[:, 0]], so_far @ texts]))
        y = np.repeat(labels, [one.shape[0] for one in rows])
        classifier = LogisticRegression(C=TEXT_C, solver="liblinear", random_state=0)
        self._weights = classifier.fit(sparse.vstack(rows, "csr"), y).coef_.reshape(2, -1).T
        return self

    def score(self, reply: Reply) -> Scores:
        own, as_context = (self._n_grams(reply) @ self._weights).T
        return np.asarray(own + as_context.cumsum() / np.arange(1, len(reply) + 2))[1:]

    def _n_grams(self, reply: Reply) -> Any:
        return N_GRAMS.transform([self._questions[reply.number], *reply.tokens])


def _training_steps(reply: Reply, among: int) -> np.ndarray:
    """Evenly spaced, with the last. Long solutions then cost no more to learn from than others."""
    count = min(len(reply), max(MOST_TRAINING_STEPS // among, 2))
    return np.linspace(len(reply) - 1, 0, count).round().astype(int)
