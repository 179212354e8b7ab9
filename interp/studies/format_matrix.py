"""Training on each format and testing on each, with no group on both sides.

Groups are put into folds across all formats at once, so a country that two formats share is held
out of both together. Every AUC uses the same resamples of groups, so any two can be subtracted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from jaxtyping import Bool, Float

from interp.config.run import RunConfig
from interp.probes.crossfit import LayerFit, NestedFolds, require_both_classes
from interp.probes.held_out import ReadLayer, format_folds
from interp.probes.linear import NotFittable
from interp.probes.targets import CLASS_NAMES, statement_labels
from interp.progress import progress
from interp.records import StatementStates
from interp.stats.auc import auc_value, weighted_cell_auc
from interp.stats.estimate import Estimate
from interp.stats.resampling import percentile_interval, resample_weights
from interp.studies.results import ByFormats, FormatMatrix, ResidualMatrix

RESAMPLES_AT_ONCE = 100


@dataclass(frozen=True, eq=False)
class Resampled:
    """A statistic on the data, then on each resample. Or the reason why there is none."""

    values: Float[np.ndarray, "draw"] | str
    n: int
    by_fold: tuple[float, ...] = ()
    """An AUC's value in each fold of each repeat. No resample fits the folds' probes again."""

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
        self.repeats = [
            format_folds(self.labels, formats, groups, config.folds, config.seed + repeat)
            for repeat in range(repeats)
        ]
        self.nested: dict[str, list[NestedFolds]] = {}
        """For each format that can be trained on, its folds in each repeat."""
        self.reasons: dict[str, str] = {}
        """For each other format, why it can be neither trained nor tested on."""
        for name, rows in self.rows.items():
            try:
                require_both_classes(self.labels[rows], CLASS_NAMES[target])
                self.nested[name] = [
                    NestedFolds(self.labels, groups, folds, rows) for folds in self.repeats
                ]
            except NotFittable as reason:
                self.reasons[name] = f"in {name}, {reason}"
        self._counts = _counts(groups, config)

    def auc(self, scores: np.ndarray, name: str) -> Resampled:
        """The AUC within one format, of scores by row or by repeat and row."""
        if name in self.reasons:
            return self.undefined(self.reasons[name], name)
        return self.auc_within(scores, [self.rows[name]])

    def auc_within(self, scores: np.ndarray, cells: Sequence[Bool[np.ndarray, "row"]]) -> Resampled:
        """The AUC over pairs of rows that share a cell and a fold.

        Away from their own format, the folds' probes differ widely in level, and pooling their
        scores would understate what each can do.
        """
        by_repeat = np.broadcast_to(scores, (len(self.repeats), len(self.labels)))
        parts = [
            (cell & (fold_of_row == fold), of_repeat)
            for fold_of_row, of_repeat in zip(self.repeats, by_repeat, strict=True)
            for cell, fold in product(cells, np.unique(fold_of_row))
        ]
        each = (auc_value(self.labels[rows], values[rows]) for rows, values in parts)
        by_fold, n = tuple(value for value in each if value is not None), int(np.sum(cells))
        if not by_fold:
            return Resampled("no fold holds both classes", n)
        return Resampled(weighted_cell_auc(self.labels, parts)(self._counts), n, by_fold)

    def undefined(self, reason: str, name: str) -> Resampled:
        return Resampled(reason, int(self.rows[name].sum()))

    def matrix(self, scores: Mapping[str, Float[np.ndarray, "repeat row"]]) -> Matrix:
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
        """Each repeat's number, with the training rows and test rows of each of its folds."""
        return [
            (repeat, train, test)
            for repeat, folds in enumerate(self.nested[source])
            for train, test in zip(folds.trains, folds.tests, strict=True)
        ]

    def blank_scores(self) -> Float[np.ndarray, "repeat row"]:
        return np.zeros((len(self.repeats), len(self.labels)))


def matrix_results(matrix: Matrix) -> FormatMatrix:
    results: FormatMatrix = {"auc": {}, "by_fold": {}, "gap": {}, "shortfall": {}}
    for source, row in matrix.items():
        others = [target for target in row if target != source]
        results["auc"][source] = {target: row[target].estimate() for target in row}
        results["by_fold"][source] = {target: list(row[target].by_fold) for target in row}
        results["gap"][source] = {t: (row[source] - row[t]).estimate() for t in others}
        results["shortfall"][source] = {t: (matrix[t][t] - row[t]).estimate() for t in others}
    return results


def residual_transfer(
    folds: FormatFolds, read: ReadLayer, layers: Sequence[int], fixed_layer: int | None = None
) -> tuple[Matrix, ResidualMatrix]:
    """The matrix with the layer chosen inside the source's training rows, and the results, which
    also give it at each layer."""
    sweeps: dict[str, list[dict[int, LayerFit]]] = {
        source: [{} for _ in folds.repeats] for source in folds.nested
    }
    by_layer: ByFormats[list[Estimate]] = {
        source: {target: [] for target in folds.rows} for source in folds.rows
    }
    with progress("Fitting probes in each format", len(layers)) as advance:
        for layer in layers:
            x, scores = read(layer), {}
            for source, repeats in folds.nested.items():
                for nested, sweep in zip(repeats, sweeps[source], strict=True):
                    sweep[layer] = nested.fit(x)
                scores[source] = np.stack([sweep[layer].held_out for sweep in sweeps[source]])
            for source, row in folds.matrix(scores).items():
                for target, resampled in row.items():
                    by_layer[source][target].append(resampled.estimate())
            advance(1)
    chosen: dict[str, list[int]] = {source: [] for source in folds.nested}
    scores = {source: folds.blank_scores() for source in folds.nested}
    for source, repeats in folds.nested.items():
        for repeat, (nested, sweep) in enumerate(zip(repeats, sweeps[source], strict=True)):
            allowed = sweep if fixed_layer is None else {fixed_layer: sweep[fixed_layer]}
            layer_of_fold = nested.choose_layers(allowed)
            scores[source][repeat] = nested.logits_at(sweep, layer_of_fold)
            chosen[source] += layer_of_fold
    matrix = folds.matrix(scores)
    return matrix, {**matrix_results(matrix), "chosen_layers": chosen, "by_layer": by_layer}


def _counts(groups: np.ndarray, config: RunConfig) -> np.ndarray:
    """How often each row is in the data, which is once, and then in each resample."""
    rng = np.random.default_rng(config.seed)
    counts = np.ones((1 + config.resamples, len(groups)), dtype=np.int16, order="F")
    for start in range(1, len(counts), RESAMPLES_AT_ONCE):
        batch = counts[start : start + RESAMPLES_AT_ONCE]
        batch[:] = resample_weights(len(groups), groups, len(batch), rng)
    return counts
