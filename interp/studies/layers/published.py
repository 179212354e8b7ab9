"""The second paper's sweep: folds that ignore groups, and the best layer picked afterwards."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from interp.probes.crossfit import best_layer, evidence, fit_each, out_of_fold
from interp.probes.held_out import ReadLayer
from interp.progress import progress
from interp.records import Judgments
from interp.stats.auc import auc
from interp.stats.estimate import Estimate
from interp.stats.resampling import group_folds
from interp.studies.layers import LayersConfig
from interp.studies.layers.results import PublishedSweep
from interp.studies.results import ByFormats


def published_results(
    judged: Judgments,
    read: ReadLayer,
    layers: Sequence[int],
    formats: Sequence[str],
    config: LayersConfig,
) -> PublishedSweep:
    """`formats` are those with enough wrong and right verdicts for a probe of their own."""
    wrong = judged.wrong
    rows = {name: judged.formats == name for name in formats}
    pooled: dict[int, np.ndarray] = {}
    by_layer: ByFormats[list[Estimate]] = {s: {t: [] for t in rows} for s in rows}

    def cross_validate(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return out_of_fold(x, labels, group_folds(labels, None, config.folds, config.seed))

    def estimate(labels: np.ndarray, scores: np.ndarray) -> Estimate:
        return auc(labels, scores, None, config.resamples, config.seed)

    with progress("Sweeping layers as published", len(layers)) as advance:
        for layer in layers:
            x = read(layer)
            pooled[layer] = cross_validate(x, wrong)
            for name, own in rows.items():
                logits = cross_validate(x[own], wrong[own])
                by_layer[name][name].append(estimate(wrong[own], logits))
            for (source, target), logits in _across(x, wrong, rows).items():
                by_layer[source][target].append(estimate(wrong[rows[target]], logits))
            advance(1)
    return {
        "auc": [estimate(wrong, logits) for logits in pooled.values()],
        "best_layer": best_layer(wrong, pooled),
        "ensemble_auc": estimate(wrong, ensemble(list(pooled.values()))),
        "by_layer": by_layer,
    }


def ensemble(logits: Sequence[Float[np.ndarray, "row"]]) -> Float[np.ndarray, "row"]:
    """The mean of the layers' probabilities, which needs no choice of layer."""
    return np.asarray(expit(np.stack(logits)).mean(axis=0))


def _across(
    x: Float[np.ndarray, "row d_model"], wrong: Bool[np.ndarray, "row"], rows: dict[str, np.ndarray]
) -> dict[tuple[str, str], np.ndarray]:
    """The logits on all of each target, from a probe trained on all of each source."""
    if len(rows) < 2:
        return {}
    fits = dict(zip(rows, fit_each(x, wrong, rows.values()), strict=True))
    return {(s, t): evidence(fits[s], x[rows[t]]) for s, t in permutations(rows, 2)}
