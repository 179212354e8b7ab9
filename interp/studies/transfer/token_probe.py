"""The first paper's probe, a logistic regression on a few next-token probabilities, and where it
breaks on the way from one format to another."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from interp.config.model import ModelId
from interp.errors import InputError
from interp.probes.crossfit import in_parallel, require_both_classes
from interp.probes.linear import Linear, fit_linear, standardise
from interp.probes.targets import CLASS_NAMES
from interp.records import Commitments
from interp.studies.format_matrix import FormatFolds, Matrix, Scores
from interp.studies.transfer.results import Diagnosis

LEAST_SPREAD = 1e-12
"""Keeps Cohen's d finite for a token whose probability is constant within each class."""


@dataclass(frozen=True, eq=False)
class TokenProbe:
    """Scores how likely a statement is to be true."""

    model: ModelId
    token_ids: Int[np.ndarray, "token"]
    linear: Linear

    @classmethod
    def fit(cls, train: Commitments, n_tokens: int = 50) -> "TokenProbe":
        """Select the tokens with the largest Cohen's d, and fit on their probabilities."""
        require_both_classes(train.labels, CLASS_NAMES["truth"], least=2)
        seen = np.unique(train.top_ids.numpy())
        order = np.argsort(-np.abs(cohens_d(train, seen)), kind="stable")
        return cls.on_tokens(train, seen[order[:n_tokens]])

    @classmethod
    def on_tokens(cls, train: Commitments, token_ids: Int[np.ndarray, "token"]) -> "TokenProbe":
        return cls(train.model, token_ids, fit_linear(features(train, token_ids), train.labels))

    def logits(self, commitments: Commitments) -> Float[np.ndarray, "row"]:
        if not self.model.same_weights(commitments.model):
            raise InputError(
                f"This probe was fitted on {self.model}, not on {commitments.model}. "
                "Fit one on that model."
            )
        return self.linear.logits(features(commitments, self.token_ids))


class TokenTransfer:
    """Token probes whose tokens and weights both come from each fold's training rows."""

    def __init__(self, commitments: Commitments, folds: FormatFolds, n_tokens: int) -> None:
        self._commitments, self._folds, self._n_tokens = commitments, folds, n_tokens
        self._probes = {
            source: in_parallel(lambda split: self._fit(split[0]), folds.splits(source))
            for source in folds.nested
        }
        self.matrix: Matrix = folds.matrix({name: self._frozen(name) for name in folds.nested})

    def diagnose(self, source: str, target: str) -> Diagnosis:
        """The AUC of the source's probe, with more and more of it refitted on the target."""
        (restandardised, refitted), rows = self._adapted(source, target), self._folds.rows[target]
        return {
            "source": source,
            "target": target,
            "frozen": self.matrix[source][target].estimate(),
            "restandardised": self._folds.carried_auc(restandardised, target).estimate(),
            "refitted": self._folds.auc(self._folds.held_out(refitted), rows).estimate(),
            "reselected": self.matrix[target][target].estimate(),
        }

    def _select(self, rows: np.ndarray) -> Commitments:
        return self._commitments.select(np.flatnonzero(rows))

    def _fit(self, rows: np.ndarray) -> TokenProbe:
        return TokenProbe.fit(self._select(rows), self._n_tokens)

    def _frozen(self, source: str) -> Scores:
        return np.stack([probe.logits(self._commitments) for probe in self._probes[source]])

    def _adapted(self, source: str, target: str) -> tuple[Scores, Scores]:
        """The source's tokens with the target's scales, and with weights fitted on the target."""
        restandardised, refitted = [], []
        splits = (self._folds.splits(name) for name in (source, target))
        for probe, (source_train, _), (target_train, _) in zip(
            self._probes[source], *splits, strict=True
        ):
            x = features(self._commitments, probe.token_ids)
            weights = probe.linear.weights * x[source_train].std(axis=0)
            _, _, target_scale = standardise(x[target_train])
            restandardised.append((x * (weights / target_scale)).sum(axis=1))
            refit = TokenProbe.on_tokens(self._select(target_train), probe.token_ids)
            refitted.append(refit.linear.logits(x))
        return np.stack(restandardised), np.stack(refitted)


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
