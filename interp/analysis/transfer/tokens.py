"""The token probe from each format to each, and where it breaks on the way."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from interp.analysis.formats import FormatFolds, Matrix
from interp.probes.crossfit import in_parallel
from interp.probes.linear import standardise
from interp.probes.tokens import TokenProbe, cohens_d, features
from interp.records import Commitments

Z_95 = 1.96


class TokenTransfer:
    """Token probes whose tokens and weights both come from each fold's training rows."""

    def __init__(self, commitments: Commitments, folds: FormatFolds, n_tokens: int) -> None:
        self._commitments, self._folds, self._n_tokens = commitments, folds, n_tokens
        self._probes = {
            source: in_parallel(lambda split: self._fit(split[1]), folds.splits(source))
            for source in folds.nested
        }
        self.matrix: Matrix = folds.matrix({name: self._frozen(name) for name in folds.nested})

    def diagnose(self, source: str, target: str, decode: Callable[[int], str]) -> dict[str, Any]:
        """What it takes to mend the source's probe, from least to most, and its tokens' fate."""
        restandardised, refitted = self._adapted(source, target)
        tokens = self._tokens(source, target, decode)
        return {
            "source": source,
            "target": target,
            "frozen": self.matrix[source][target].estimate(),
            "restandardised": self._folds.auc(restandardised, target).estimate(),
            "refitted": self._folds.auc(refitted, target).estimate(),
            "reselected": self.matrix[target][target].estimate(),
            "n_tokens": len(tokens),
            "share_occurring": float(np.mean([token["occurs"] for token in tokens])),
            "flipped": [token for token in tokens if token["flips"]],
        }

    def _select(self, rows: np.ndarray) -> Commitments:
        return self._commitments.select(np.flatnonzero(rows))

    def _fit(self, rows: np.ndarray) -> TokenProbe:
        return TokenProbe.fit(self._select(rows), self._n_tokens)

    def _frozen(self, source: str) -> Float[np.ndarray, "dealing row"]:
        scores = self._folds.blank_scores()
        splits = self._folds.splits(source)
        for probe, (dealing, _, test) in zip(self._probes[source], splits, strict=True):
            scores[dealing, test] = probe.logits(self._select(test))
        return scores

    def _adapted(
        self, source: str, target: str
    ) -> tuple[Float[np.ndarray, "dealing row"], Float[np.ndarray, "dealing row"]]:
        """The source's tokens with the target's scales, and with weights fitted on the target."""
        restandardised, refitted = self._folds.blank_scores(), self._folds.blank_scores()
        splits = (self._folds.splits(name) for name in (source, target))
        for probe, (dealing, source_train, test), (_, target_train, _) in zip(
            self._probes[source], *splits, strict=True
        ):
            x = features(self._commitments, probe.token_ids)
            weights = probe.linear.weights * x[source_train].std(axis=0)
            _, _, target_scale = standardise(x[target_train])
            restandardised[dealing, test] = (x[test] * (weights / target_scale)).sum(axis=1)
            refit = TokenProbe.on_tokens(self._select(target_train), probe.token_ids)
            refitted[dealing, test] = refit.linear.logits(x[test])
        return restandardised, refitted

    def _tokens(
        self, source: str, target: str, decode: Callable[[int], str]
    ) -> list[dict[str, Any]]:
        """The tokens selected on all of the source. A flip must be clear of noise in both."""
        ids = self._fit(self._folds.rows[source]).token_ids
        here, there = (self._select(self._folds.rows[name]) for name in (source, target))
        d_here, d_there = cohens_d(here, ids), cohens_d(there, ids)
        clear = (np.abs(d_here) > _noise(here)) & (np.abs(d_there) > _noise(there))
        flips, occurs = clear & (d_here * d_there < 0), np.isin(ids, there.top_ids.numpy())
        return [
            {
                "token": decode(int(token)),
                "source_d": float(d_here[index]),
                "target_d": float(d_there[index]),
                "occurs": bool(occurs[index]),
                "flips": bool(flips[index]),
            }
            for index, token in enumerate(ids)
        ]


def _noise(rows: Commitments) -> float:
    """The size that Cohen's d stays under, 19 times in 20, for a token unrelated to the label."""
    return float(Z_95 * np.sqrt(1 / rows.labels.sum() + 1 / (~rows.labels).sum()))
