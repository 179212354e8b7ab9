"""Probes that let every row be scored by a probe that never trained on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from interp.probes.crossfit import (
    LayerFit,
    NestedFolds,
    at_each_layer,
    best_layer,
    fit_each,
    fit_nested,
    require_both_classes,
    youden_threshold,
)
from interp.probes.linear import Linear
from interp.probes.probe import Probe, places_of
from interp.probes.targets import CLASS_NAMES
from interp.records import Judgments, StatementStates
from interp.stats.auc import cells_of
from interp.stats.resampling import group_folds
from interp.tasks.kinds import task_name

ReadLayer = Callable[[int], np.ndarray]
"""From a layer to its states, "row d_model", so that only one layer need be in memory."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A probe for each fold, which can score that fold's rows without having seen them."""

    fold_of_row: Int[np.ndarray, "row"]
    probes: list[Probe]
    """One a fold. Its weights, layer and threshold come from the other folds alone."""
    logits: Float[np.ndarray, "row"]
    """Each row's logit from its own fold's probe."""
    on_all_rows: Probe
    """Fitted to all rows. Its layer and threshold come from out-of-fold scores."""


class Sweep:
    """Cross-validated probes for any labels, each layer fitted once, when it is first needed.

    `described` gives the fields of a `Probe` that say what it is for, such as its model and target.
    """

    def __init__(self, folds: NestedFolds, read: ReadLayer, **described: Any) -> None:
        self.folds, self.labels, self.read, self._described = folds, folds.labels, read, described
        self._fits: dict[int, LayerFit] = {}

    def fits(self, layers: Sequence[int]) -> dict[int, LayerFit]:
        if missing := [layer for layer in layers if layer not in self._fits]:
            self._fits |= at_each_layer("Fitting probes", self._fit, missing, len(self.labels))
        return {layer: self._fits[layer] for layer in layers}

    def held_out(self, layers: Sequence[int]) -> HeldOut:
        """Probes whose layers are chosen among those given."""
        sweep = self.fits(layers)
        chosen = self.folds.choose_layers(sweep)
        probes = []
        for fold, (layer, train) in enumerate(zip(chosen, self.folds.trains, strict=True)):
            threshold = youden_threshold(self.labels[train], sweep[layer].inner[fold, train])
            probes.append(
                self._probe(sweep[layer].fits[fold], self.read(layer)[train], layer, threshold)
            )
        logits = np.select(self.folds.tests, [sweep[layer].held_out for layer in chosen])
        return HeldOut(self.folds.fold_of_row, probes, logits, self.on_all_rows(self.best(layers)))

    def best(self, layers: Sequence[int]) -> int:
        """The layer whose held-out scores are best, over all folds."""
        logits = {layer: fit.held_out for layer, fit in self.fits(layers).items()}
        return best_layer(self.labels, logits, self.folds.cells)

    def on_all_rows(self, layer: int) -> Probe:
        threshold = youden_threshold(self.labels, self.fits([layer])[layer].held_out)
        x = self.read(layer)
        (linear,) = fit_each(x, self.labels, [np.ones(len(x), dtype=bool)], self.folds.method)
        return self._probe(linear, x, layer, threshold)

    def _fit(self, layer: int) -> LayerFit:
        return fit_nested([self.folds], self.read(layer))[0]

    def _probe(
        self, linear: Linear, x: Float[np.ndarray, "row d_model"], layer: int, threshold: float
    ) -> Probe:
        fields = {"layer": layer, "method": self.folds.method, "threshold": threshold}
        return Probe.from_linear(linear, x, **fields, **self._described)


class WrongnessSweep(Sweep):
    """The sweep whose labels say which first answers are wrong."""

    def __init__(
        self, judged: Judgments, read: ReadLayer, folds: int, seed: int, method: str = "logistic"
    ) -> None:
        self.judged, wrong = judged, judged.wrong
        require_both_classes(wrong, CLASS_NAMES["wrong"])
        fold_of_row = format_folds(wrong, judged.formats, judged.groups, folds, seed)
        cells = matched_cells(judged, fold_of_row)
        nested = NestedFolds(wrong, judged.groups, fold_of_row, method=method, cells=cells)
        source = {"model": judged.model, "protocol": judged.protocol, "places": places_of(judged)}
        super().__init__(nested, read, target="wrong", task=task_name(judged.statements), **source)


def matched_cells(
    records: StatementStates, fold_of_row: Int[np.ndarray, "row"]
) -> Int[np.ndarray, "row"]:
    """A number that rows share if an AUC may compare them: they have one fold, one format and, if
    they were judged, one verdict.

    Across formats or verdicts, a score could win by knowing which is more often wrong. Across
    folds, it would compare probes that differ in level.
    """
    verdicts = [records.verdicts] if isinstance(records, Judgments) else []
    return cells_of(fold_of_row, records.formats, *verdicts)


def format_folds(
    labels: Bool[np.ndarray, "row"], formats: np.ndarray, groups: np.ndarray, folds: int, seed: int
) -> Int[np.ndarray, "row"]:
    """Folds by group that spread each class of each format evenly."""
    return group_folds(2 * np.unique(formats, return_inverse=True)[1] + labels, groups, folds, seed)
