"""The first paper's probe, a logistic regression on a few next-token probabilities."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from interp.probes.crossfit import require_both_classes
from interp.probes.linear import Linear, fit_linear
from interp.probes.targets import CLASS_NAMES
from interp.records import Commitments
from interp.studies.formats import FormatFolds, Matrix

LEAST_SPREAD = 1e-12
"""Keeps Cohen's d finite for a token whose probability is constant within each class."""


@dataclass(frozen=True, eq=False)
class TokenProbe:
    """Scores how likely a statement is to be true."""

    token_ids: Int[np.ndarray, "token"]
    linear: Linear

    @classmethod
    def fit(cls, train: Commitments, n_tokens: int = 50) -> "TokenProbe":
        """Select the tokens with the largest Cohen's d, and fit on their probabilities."""
        require_both_classes(train.labels, CLASS_NAMES["truth"], least=2)
        seen = np.unique(train.top_ids.numpy())
        order = np.argsort(-np.abs(cohens_d(train, seen)), kind="stable")
        token_ids = seen[order[:n_tokens]]
        return cls(token_ids, fit_linear(features(train, token_ids), train.labels))

    def logits(self, commitments: Commitments) -> Float[np.ndarray, "row"]:
        return self.linear.logits(features(commitments, self.token_ids))


def token_matrix(commitments: Commitments, folds: FormatFolds, n_tokens: int) -> Matrix:
    """Of token probes whose tokens and weights both come from each fold's training rows."""

    def logits(train: np.ndarray) -> Float[np.ndarray, "row"]:
        return TokenProbe.fit(commitments.select(train), n_tokens).logits(commitments)

    return folds.matrix_of(lambda trains: np.stack([*map(logits, trains)]))


def features(
    commitments: Commitments, token_ids: Int[np.ndarray, "token"]
) -> Float[np.ndarray, "row token"]:
    """Each token's probability, or zero where it is not among a statement's most probable."""
    return np.asarray(_table(commitments, token_ids).toarray())


def cohens_d(
    commitments: Commitments, token_ids: Int[np.ndarray, "token"]
) -> Float[np.ndarray, "token"]:
    """Mean probability after true statements less that after false, in pooled deviations."""
    table, labels = _table(commitments, token_ids), commitments.labels
    means, squares = [], np.zeros(len(token_ids))
    for rows in (table[labels], table[~labels]):
        means.append(rows.sum(axis=0) / rows.shape[0])
        squares += rows.power(2).sum(axis=0) - rows.shape[0] * means[-1] ** 2
    spread = np.sqrt(np.maximum(squares, 0) / (len(labels) - 2))
    return np.asarray((means[0] - means[1]) / np.maximum(spread, LEAST_SPREAD))


def _table(commitments: Commitments, token_ids: Int[np.ndarray, "token"]) -> csr_array:
    ids, probabilities = commitments.top_ids.numpy(), commitments.top_probs.double().numpy()
    rows = np.indices(ids.shape)[0]
    shape = (len(ids), max(ids.max(initial=0), token_ids.max()) + 1)
    return csr_array((probabilities.ravel(), (rows.ravel(), ids.ravel())), shape)[:, token_ids]
