"""Training on each format and testing on each, with no group on both sides.

Groups are put into folds across all formats at once, so a country that two formats share is held
out of both together. Every AUC compares only rows that `matched_cells` puts together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import hstack
from scipy.special import ndtr, ndtri, stdtrit
from sklearn.linear_model import LogisticRegression

from interp.config.run import RunConfig
from interp.probes.crossfit import (
    LayerFit,
    NestedFolds,
    at_each_layer,
    fit_nested,
    require_both_classes,
)
from interp.probes.held_out import ReadLayer, format_folds, matched_cells
from interp.probes.linear import NotFittable
from interp.probes.targets import CLASS_NAMES, statement_labels
from interp.records import StatementStates
from interp.results import Found
from interp.scorers.steps import N_GRAMS, TEXT_C
from interp.stats.auc import auc_value
from interp.stats.estimate import TAIL, Estimate
from interp.stats.matched import Matched, Resampled

Scores = Float[np.ndarray, "split row"]
"""What the probe of each fold of each repeat gives to every row."""
Sweeps = dict[str, list[dict[int, LayerFit]]]
"""By the format trained on, the repeat and the layer."""


Matrix = Mapping[str, Mapping[str, Resampled]]
"""By the format trained on, then the format tested on."""


def pooled_name(formats: Sequence[str]) -> str:
    """The name under which several formats count as one."""
    return " + ".join(dict.fromkeys(formats))


def rows_of_format(
    records: StatementStates, name: str | None, pooled: Sequence[str]
) -> Bool[np.ndarray, "row"]:
    return np.isin(records.formats, pooled if name == pooled_name(pooled) else [name or ""])


class FormatFolds(Matched):
    """Folds that all formats share, and AUCs that compare only matched rows."""

    def __init__(
        self,
        records: StatementStates,
        target: str,
        config: RunConfig,
        repeats: int = 1,
        pooled: Sequence[str] = (),
    ) -> None:
        """The `pooled` formats together count as one more."""
        labels, formats, groups = statement_labels(records, target), records.formats, records.groups
        names = dict.fromkeys([*formats.tolist(), *[pooled_name(pooled)] * bool(pooled)])
        self.rows = {name: rows_of_format(records, name, pooled) for name in names}
        self.repeats = [
            format_folds(labels, formats, groups, config.folds, config.seed + repeat)
            for repeat in range(repeats)
        ]
        by_repeat = np.stack([matched_cells(records, folds) for folds in self.repeats])
        super().__init__(labels, by_repeat, groups, config)
        self._kinds = matched_cells(records, np.zeros(len(groups), dtype=int))
        self.nested: dict[str, list[NestedFolds]] = {}
        """For each format that can be trained on, its folds in each repeat."""
        self.reasons: dict[str, str] = {}
        """For each other format, why it can be neither trained nor tested on."""
        for name, rows in self.rows.items():
            try:
                require_both_classes(labels[rows], CLASS_NAMES[target])
                self.nested[name] = [
                    NestedFolds(labels, groups, folds, rows, config.probe_method, cells)
                    for folds, cells in zip(self.repeats, self.cells, strict=True)
                ]
            except NotFittable as reason:
                self.reasons[name] = f"in {name}, {reason}"

    def carried_auc(self, scores: Scores, target: str) -> Resampled:
        """The AUC in the target, with an interval that allows for which rows trained the probes.

        A weight that hardly matters in the source can decide the ranking in the target. Each
        fold's probe lacks one fold of the source, so the spread of their AUCs is a jackknife.
        """
        rows = self.rows[target]
        auc = self.auc(self.held_out(scores), rows)
        if auc.plain.value is None:
            return auc
        # For their spread only, the probes are tried on all of the target. On each one's own fold,
        # the noise of so few rows would pass for a difference between the probes.
        each = [auc_value(self.labels[rows], own[rows], self._kinds[rows]) for own in scores]
        by_repeat = np.array(each, dtype=float).reshape(len(self.repeats), -1)
        return replace(auc, training=_jackknife(auc.plain.value, by_repeat, auc.plain.n))

    def undefined(self, reason: str, name: str) -> Resampled:
        return Resampled(Estimate.undefined(reason, int(self.rows[name].sum())))

    def matrix(self, scores: Mapping[str, Scores]) -> Matrix:
        """From the scores of each trainable format's probes."""

        def auc(source: str, target: str) -> Resampled:
            if reason := self.reasons.get(source) or self.reasons.get(target):
                return self.undefined(reason, target)
            if source == target:
                return self.auc(self.held_out(scores[source]), self.rows[target])
            return self.carried_auc(scores[source], target)

        return {source: {one: auc(source, one) for one in self.rows} for source in self.rows}

    def fit(self, read: ReadLayer, layers: Sequence[int]) -> Sweeps:
        """Residual probes for each trainable format, at each layer."""

        def fit_all(layer: int) -> dict[str, list[LayerFit]]:
            x = read(layer)
            return {name: fit_nested(repeats, x) for name, repeats in self.nested.items()}

        fits = at_each_layer("Fitting probes in each format", fit_all, layers, len(self.labels))
        return {
            source: [{at: fits[at][source][n] for at in layers} for n in range(len(self.repeats))]
            for source in self.nested
        }

    def matrix_of(self, fit: Callable[[list[Bool[np.ndarray, "row"]]], Scores]) -> Matrix:
        """Of the probes that `fit` makes. From masks of training rows, it gives their scores."""
        return self.matrix({source: fit(self.trains(source)) for source in self.nested})

    def trains(self, source: str) -> list[Bool[np.ndarray, "row"]]:
        """The training rows of each fold of each repeat."""
        return [train for folds in self.nested[source] for train in folds.trains]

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
    x = hstack([N_GRAMS.transform(column) for column in texts], format="csr")
    x = x[:, np.unique(x.indices)]  # the solver spends time on empty columns too
    classifier = LogisticRegression(C=TEXT_C, solver="liblinear", random_state=0)
    return np.stack(
        [classifier.fit(x[train], labels[train]).decision_function(x) for train in trains]
    )


def held_out_text_scores(folds: NestedFolds, *texts: Sequence[str]) -> Float[np.ndarray, "row"]:
    return np.select(folds.tests, list(text_scores(folds.labels, folds.trains, *texts)))


def matrix_results(matrix: Matrix) -> Found:
    """Each AUC, its `gap` from the source's own, and its `shortfall` from the target's own."""
    results: Found = {"auc": {}, "gap": {}, "shortfall": {}}
    for source, row in matrix.items():
        others = [target for target in row if target != source]
        results["auc"][source] = {target: row[target].estimate() for target in row}
        results["gap"][source] = {t: (row[source] - row[t]).estimate() for t in others}
        results["shortfall"][source] = {t: (matrix[t][t] - row[t]).estimate() for t in others}
    return results


def residual_transfer(
    folds: FormatFolds, sweeps: Sweeps, layers: Sequence[int], fixed_layer: int | None = None
) -> tuple[Matrix, Found]:
    """The matrix with the layer chosen inside the source's training rows, and the results, which
    also give it at each layer."""

    def matrix_at(layer: int) -> Matrix:
        return folds.matrix(
            {
                source: np.concatenate([sweep[layer].logits for sweep in repeats])
                for source, repeats in sweeps.items()
            }
        )

    each = at_each_layer("Testing them on each format", matrix_at, layers, len(folds.labels))
    by_layer = {
        source: {to: [one[source][to].estimate() for one in each.values()] for to in folds.rows}
        for source in folds.rows
    }
    chosen: dict[str, list[int]] = {source: [] for source in sweeps}
    logits: dict[str, list[np.ndarray]] = {source: [] for source in sweeps}
    for source, repeats in folds.nested.items():
        for nested, sweep in zip(repeats, sweeps[source], strict=True):
            allowed = sweep if fixed_layer is None else {fixed_layer: sweep[fixed_layer]}
            for fold, layer in enumerate(nested.choose_layers(allowed)):
                chosen[source].append(layer)
                logits[source].append(sweep[layer].logits[fold])
    matrix = folds.matrix({source: np.stack(own) for source, own in logits.items()})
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
