"""Training on each format and testing on each, with no group on both sides.

Groups are put into folds across all formats at once, so a country that two formats share is held
out of both together. Every AUC uses the same resamples of groups, so any two can be subtracted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import hstack
from scipy.special import ndtr, ndtri, stdtrit
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

from interp.config.run import RunConfig
from interp.probes.crossfit import LayerFit, NestedFolds, evidence, require_both_classes
from interp.probes.held_out import ReadLayer, format_folds
from interp.probes.linear import NotFittable
from interp.probes.targets import CLASS_NAMES, statement_labels
from interp.progress import progress
from interp.records import StatementStates
from interp.stats.auc import auc_value, weighted_cell_auc
from interp.stats.estimate import Estimate, cross_validated
from interp.stats.resampling import percentile_interval, resample_weights
from interp.studies.results import ByFormats, FormatMatrix, ResidualMatrix, pooled_name

RESAMPLES_AT_ONCE = 100
TAIL = 0.025
TEXT_C = 10
"""The n-gram vectors have unit length, at which C = 1 would leave the classifier underfitted."""

Scores = Float[np.ndarray, "split row"]
"""What the probe of each fold of each repeat gives to every row."""


@dataclass(frozen=True, eq=False)
class Resampled:
    """A statistic on the data, then on each resample. Or the reason why there is none."""

    values: Float[np.ndarray, "draw"] | str
    n: int
    by_fold: tuple[float, ...] = ()
    """An AUC's value in each fold of each repeat."""
    fitted: bool = True
    """Whether the scores come from cross-validation."""
    training: tuple[float, float] = (0.0, 0.0)
    """How far down and up other training rows could move a carried AUC, at 95%."""
    least: float = 0.0
    """The lowest possible value."""

    def __sub__(self, other: "Resampled") -> "Resampled":
        if isinstance(self.values, str):
            return self
        if isinstance(other.values, str):
            return other
        down, up = np.hypot(self.training, other.training[::-1]).tolist()
        fitted = self.fitted or other.fitted
        return Resampled(self.values - other.values, self.n, (), fitted, (down, up), least=-1.0)

    def one_of(self, tries: int) -> "Resampled":
        """With an interval that holds 95% of the time for that many statistics together."""
        if isinstance(self.values, str):
            return self
        # Bonferroni's, by scaling: few resamples lie as far out as its percentiles.
        value, scale = self.values[0], ndtri(TAIL / tries) / ndtri(TAIL)
        return replace(self, values=value + scale * (self.values - value))

    def estimate(self) -> Estimate:
        if isinstance(self.values, str):
            return Estimate.undefined(self.values, self.n)
        plain = percentile_interval(float(self.values[0]), self.values[1:], self.n)
        return cross_validated(plain, self.training, self.least) if self.fitted else plain


Matrix = Mapping[str, Mapping[str, Resampled]]
"""By the format trained on, then the format tested on."""


def rows_of_format(
    records: StatementStates, name: str | None, pooled: Sequence[str]
) -> Bool[np.ndarray, "row"]:
    return np.isin(records.formats, pooled if name == pooled_name(pooled) else [name or ""])


class FormatFolds:
    def __init__(
        self,
        records: StatementStates,
        target: str,
        config: RunConfig,
        repeats: int = 1,
        pooled: Sequence[str] = (),
    ) -> None:
        """The `pooled` formats together count as one more."""
        self.labels = statement_labels(records, target)
        formats, groups = records.formats, records.groups
        names = dict.fromkeys([*formats.tolist(), *[pooled_name(pooled)] * bool(pooled)])
        self.rows = {name: rows_of_format(records, name, pooled) for name in names}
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
                    NestedFolds(self.labels, groups, folds, rows, config.probe_method)
                    for folds in self.repeats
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

    def unfitted_auc(self, scores: Float[np.ndarray, "row"], name: str) -> Resampled:
        """The AUC within one format, of scores that nothing was trained to give."""
        return replace(self.auc(scores, name), fitted=False)

    def carried_auc(self, scores: Scores, source: str, target: str) -> Resampled:
        """The AUC in the target, with an interval that allows for which rows trained the probes.

        A weight that hardly matters in the source can decide the ranking in the target. Each
        fold's probe lacks one fold of the source, so the spread of their AUCs is a jackknife.
        """
        auc = self.auc(self.held_out(scores), target)
        if source == target or isinstance(auc.values, str):
            return auc
        # For their spread only, the probes are tried on all of the target. On each one's own fold,
        # the noise of so few rows would pass for a difference between the probes.
        rows = self.rows[target]
        each = [auc_value(self.labels[rows], of_probe[rows]) for of_probe in scores]
        by_repeat = np.array(each, dtype=float).reshape(len(self.repeats), -1)
        return replace(auc, training=_jackknife(auc.values[0], by_repeat, auc.n))

    def undefined(self, reason: str, name: str) -> Resampled:
        return Resampled(reason, int(self.rows[name].sum()))

    def matrix(self, scores: Mapping[str, Scores]) -> Matrix:
        """From the scores of each trainable format's probes."""
        return {
            source: {
                target: self.carried_auc(scores[source], source, target)
                if source in self.nested
                else self.undefined(self.reasons[source], target)
                for target in self.rows
            }
            for source in self.rows
        }

    def splits(self, source: str) -> list[tuple[Bool[np.ndarray, "row"], Bool[np.ndarray, "row"]]]:
        """The training rows and test rows of each fold of each repeat."""
        return [
            split
            for folds in self.nested[source]
            for split in zip(folds.trains, folds.tests, strict=True)
        ]

    def held_out(self, scores: Scores) -> Float[np.ndarray, "repeat row"]:
        """Each row's score from the probe of its own fold."""
        by_fold = scores.reshape(len(self.repeats), -1, len(self.labels))
        return np.take_along_axis(by_fold, np.stack(self.repeats)[:, None], axis=1)[:, 0]


def text_scores(
    labels: Bool[np.ndarray, "row"],
    trains: Sequence[Bool[np.ndarray, "row"]],
    *texts: Sequence[str],
) -> Scores:
    """From a logistic regression on character n-grams, fitted to each mask of training rows.

    Each of `texts` has one a row, and gets n-grams of its own.
    """
    # Hashing learns nothing from the texts, so it can see all of them before the folds.
    n_grams = HashingVectorizer(analyzer="char", ngram_range=(1, 4), n_features=2**16)
    x = hstack([n_grams.transform(column) for column in texts], format="csr")
    x = x[:, np.unique(x.indices)]  # the solver spends time on empty columns too
    classifier = LogisticRegression(C=TEXT_C, solver="liblinear", random_state=0)
    return np.stack(
        [classifier.fit(x[train], labels[train]).decision_function(x) for train in trains]
    )


def held_out_text_scores(folds: NestedFolds, *texts: Sequence[str]) -> Float[np.ndarray, "row"]:
    return np.select(folds.tests, list(text_scores(folds.labels, folds.trains, *texts)))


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
    scores: dict[int, dict[str, Scores]] = {layer: {} for layer in layers}
    with progress("Fitting probes in each format", len(layers)) as advance:
        for layer in layers:
            x = read(layer)
            for source, repeats in folds.nested.items():
                for nested, sweep in zip(repeats, sweeps[source], strict=True):
                    sweep[layer] = nested.fit(x)
                fits = [fit for sweep in sweeps[source] for fit in sweep[layer].fits]
                scores[layer][source] = np.stack([evidence(fit, x) for fit in fits])
            for source, row in folds.matrix(scores[layer]).items():
                for target, resampled in row.items():
                    by_layer[source][target].append(resampled.estimate())
            advance(1)
    chosen: dict[str, list[int]] = {source: [] for source in folds.nested}
    for source, repeats in folds.nested.items():
        for nested, sweep in zip(repeats, sweeps[source], strict=True):
            allowed = sweep if fixed_layer is None else {fixed_layer: sweep[fixed_layer]}
            chosen[source] += nested.choose_layers(allowed)
    matrix = folds.matrix(
        {
            source: np.stack([scores[layer][source][split] for split, layer in enumerate(of_split)])
            for source, of_split in chosen.items()
        }
    )
    return matrix, {**matrix_results(matrix), "chosen_layers": chosen, "by_layer": by_layer}


def _jackknife(value: float, aucs: Float[np.ndarray, "repeat fold"], n: int) -> tuple[float, float]:
    """How far below and above `value` a 95% interval reaches, given the AUCs on `n` rows with
    each fold left out of training."""

    # Near 0 or 1 an AUC hardly moves, however unsteady the probe. Its probit does, and half a row
    # on each side keeps that finite.
    def probit(auc: float | np.ndarray) -> np.ndarray:
        return np.asarray(ndtri((n * auc + 0.5) / (n + 1)))

    repeats, folds = aucs.shape
    error = np.sqrt((folds - 1) * probit(aucs).var(axis=1).mean())
    reach = stdtrit(repeats * (folds - 1), 1 - TAIL) * error
    low, centre, high = ndtr(probit(value) + reach * np.array([-1, 0, 1])).tolist()
    return centre - low, high - centre


def _counts(groups: np.ndarray, config: RunConfig) -> np.ndarray:
    """How often each row is in the data, which is once, and then in each resample."""
    rng = np.random.default_rng(config.seed)
    counts = np.ones((1 + config.resamples, len(groups)), dtype=np.int16, order="F")
    for start in range(1, len(counts), RESAMPLES_AT_ONCE):
        batch = counts[start : start + RESAMPLES_AT_ONCE]
        batch[:] = resample_weights(len(groups), groups, len(batch), rng)
    return counts
