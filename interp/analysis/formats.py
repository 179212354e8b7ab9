"""Training on each format and testing on each, with no group on both sides.

Groups are dealt into folds across all formats at once, so a country that two formats share is held
out of both together. Every AUC uses the same resamples of groups, so any two can be subtracted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from interp.config.run import RunConfig
from interp.probes.crossfit import LayerFit, NestedFolds, require_both_classes
from interp.probes.held_out import ReadLayer, format_folds
from interp.probes.linear import NotFittable
from interp.probes.targets import CLASS_NAMES, statement_labels
from interp.progress import progress
from interp.records import StatementStates
from interp.stats.auc import weighted_auc
from interp.stats.bootstrap import percentile_interval, resample_weights
from interp.stats.estimate import Estimate

RESAMPLES_AT_ONCE = 100
CLEAR = 1.4142
"""Conclusions stretch an interval by the root of 2. In cross-validation, each of two rows helps to
score the other, which doubles the variance of noise in a way that resampling scores cannot see."""


@dataclass(frozen=True, eq=False)
class Resampled:
    """A statistic on the data, then on each resample. Or the reason why there is none."""

    values: Float[np.ndarray, "draw"] | str
    n: int
    by_fold: tuple[float, ...] = ()
    """An AUC's value in each fold of each dealing. No resample fits the folds' probes again."""

    def __sub__(self, other: "Resampled") -> "Resampled":
        if isinstance(self.values, str):
            return self
        if isinstance(other.values, str):
            return other
        return Resampled(self.values - other.values, self.n)

    def estimate(self) -> Estimate:
        if isinstance(self.values, str):
            return Estimate.undefined(self.values, self.n)
        return percentile_interval(float(self.values[0]), self.values[1:], self.n)


Matrix = Mapping[str, Mapping[str, Resampled]]
"""By the format trained on, then the format tested on."""


class FormatFolds:
    def __init__(
        self, records: StatementStates, target: str, config: RunConfig, repeats: int = 1
    ) -> None:
        self.labels = statement_labels(records, target)
        formats, groups = records.formats, records.groups
        self.rows = {str(name): formats == name for name in dict.fromkeys(formats)}
        self.dealings = [
            format_folds(self.labels, formats, groups, config.folds, config.seed + repeat)
            for repeat in range(repeats)
        ]
        self.nested: dict[str, list[NestedFolds]] = {}
        """For each format that can be trained on, its folds in each dealing."""
        self.reasons: dict[str, str] = {}
        """For each other format, why it can be neither trained nor tested on."""
        for name, rows in self.rows.items():
            try:
                require_both_classes(self.labels[rows], CLASS_NAMES[target])
                self.nested[name] = [
                    NestedFolds(self.labels, groups, dealing, rows) for dealing in self.dealings
                ]
            except NotFittable as reason:
                self.reasons[name] = f"in {name}, {reason}"
        self._counts = _counts(groups, config)

    def auc(self, scores: np.ndarray, name: str) -> Resampled:
        """The AUC within one format, of scores by row or by dealing and row."""
        if name in self.reasons:
            return self.undefined(self.reasons[name], name)
        return self.auc_within(scores, [self.rows[name]])

    def auc_within(self, scores: np.ndarray, cells: Sequence[Bool[np.ndarray, "row"]]) -> Resampled:
        """The AUC over pairs of rows that share a cell and a fold.

        Away from their own format, the folds' probes differ widely in level, and pooling their
        scores would understate what each can do.
        """
        won, pairs = np.zeros((2, len(self._counts)))
        by_fold = []
        by_dealing = np.broadcast_to(scores, (len(self.dealings), len(self.labels)))
        for dealing, dealt_scores in zip(self.dealings, by_dealing, strict=True):
            for cell, fold in product(cells, np.unique(dealing)):
                rows = cell & (dealing == fold)
                labels, counts = self.labels[rows], self._counts[:, rows]
                fold_pairs = counts[:, labels].sum(axis=1) * counts[:, ~labels].sum(axis=1)
                aucs = np.nan_to_num(weighted_auc(labels, dealt_scores[rows])(counts))
                won += fold_pairs * aucs
                pairs += fold_pairs
                if fold_pairs[0]:
                    by_fold.append(float(aucs[0]))
        n = int(np.sum(cells))
        if not pairs[0]:
            return Resampled("no fold holds both classes", n)
        return Resampled(won / np.where(pairs > 0, pairs, np.nan), n, tuple(by_fold))

    def undefined(self, reason: str, name: str) -> Resampled:
        return Resampled(reason, int(self.rows[name].sum()))

    def matrix(self, scores: Mapping[str, Float[np.ndarray, "dealing row"]]) -> Matrix:
        """From the held-out scores that each trainable format's probes give to all rows."""
        return {
            source: {
                target: self.auc(scores[source], target)
                if source in self.nested
                else self.undefined(self.reasons[source], target)
                for target in self.rows
            }
            for source in self.rows
        }

    def splits(
        self, source: str
    ) -> list[tuple[int, Bool[np.ndarray, "row"], Bool[np.ndarray, "row"]]]:
        """Each dealing's number, with the training rows and test rows of each of its folds."""
        return [
            (dealing, train, test)
            for dealing, folds in enumerate(self.nested[source])
            for train, test in zip(folds.trains, folds.tests, strict=True)
        ]

    def blank_scores(self) -> Float[np.ndarray, "dealing row"]:
        return np.zeros((len(self.dealings), len(self.labels)))


def matrix_results(matrix: Matrix) -> dict[str, Any]:
    """The AUCs, with each one's drop from the source's own AUC and from the target's."""
    results: dict[str, Any] = {"auc": {}, "by_fold": {}, "gap": {}, "shortfall": {}}
    for source, row in matrix.items():
        others = [target for target in row if target != source]
        results["auc"][source] = {target: row[target].estimate() for target in row}
        results["by_fold"][source] = {target: list(row[target].by_fold) for target in row}
        results["gap"][source] = {t: (row[source] - row[t]).estimate() for t in others}
        results["shortfall"][source] = {t: (matrix[t][t] - row[t]).estimate() for t in others}
    return results


def residual_transfer(
    folds: FormatFolds, read: ReadLayer, layers: Sequence[int], fixed_layer: int | None = None
) -> tuple[Matrix, dict[str, Any]]:
    """The matrix with the layer chosen inside the source's training rows, and the results, which
    also give it at each layer."""
    sweeps: dict[str, list[dict[int, LayerFit]]] = {
        source: [{} for _ in folds.dealings] for source in folds.nested
    }
    by_layer: dict[str, dict[str, list[Estimate]]] = {
        source: {target: [] for target in folds.rows} for source in folds.rows
    }
    with progress("Fitting probes in each format", len(layers)) as advance:
        for layer in layers:
            x, scores = read(layer), {}
            for source, dealings in folds.nested.items():
                for nested, sweep in zip(dealings, sweeps[source], strict=True):
                    sweep[layer] = nested.fit(x)
                scores[source] = np.stack([sweep[layer].held_out for sweep in sweeps[source]])
            for source, row in folds.matrix(scores).items():
                for target, resampled in row.items():
                    by_layer[source][target].append(resampled.estimate())
            advance(1)
    chosen: dict[str, list[int]] = {source: [] for source in folds.nested}
    scores = {source: folds.blank_scores() for source in folds.nested}
    for source, dealings in folds.nested.items():
        for dealing, (nested, sweep) in enumerate(zip(dealings, sweeps[source], strict=True)):
            allowed = sweep if fixed_layer is None else {fixed_layer: sweep[fixed_layer]}
            layer_of_fold = nested.choose_layers(allowed)
            scores[source][dealing] = nested.logits_at(sweep, layer_of_fold)
            chosen[source] += layer_of_fold
    matrix = folds.matrix(scores)
    return matrix, {**matrix_results(matrix), "chosen_layers": chosen, "by_layer": by_layer}


def above(estimate: Estimate, level: float = 0.5) -> bool:
    """Whether a cross-validated statistic is clearly above the level, by default chance."""
    if estimate.value is None or estimate.low is None:
        return False
    return estimate.value - CLEAR * (estimate.value - estimate.low) > level


def below(estimate: Estimate, level: float) -> bool:
    if estimate.value is None or estimate.high is None:
        return False
    return estimate.value + CLEAR * (estimate.high - estimate.value) < level


def _counts(groups: np.ndarray, config: RunConfig) -> np.ndarray:
    """How often each row is in the data, which is once, and then in each resample."""
    rng = np.random.default_rng(config.seed)
    counts = np.ones((1 + config.resamples, len(groups)), dtype=np.int16, order="F")
    for start in range(1, len(counts), RESAMPLES_AT_ONCE):
        batch = counts[start : start + RESAMPLES_AT_ONCE]
        batch[:] = resample_weights(len(groups), groups, len(batch), rng)
    return counts
