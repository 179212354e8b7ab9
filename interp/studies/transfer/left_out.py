"""Each format left out in turn, and read by a probe whose weights and layer come from the rest."""

from itertools import permutations

import numpy as np
from jaxtyping import Float

from interp.probes.crossfit import evidence, fit_each
from interp.probes.held_out import ReadLayer
from interp.records import StatementStates
from interp.results import Found
from interp.stats.auc import auc_value
from interp.studies.formats import FormatFolds, Matrix, Sweeps, text_scores
from interp.studies.transfer.rule import carries

LEAST_FORMATS = 3
"""One to leave out, and two between which to choose the layer."""


def left_out_results(
    records: StatementStates, folds: FormatFolds, sweeps: Sweeps, read: ReadLayer, matrix: Matrix
) -> dict[str, Found]:
    """`sweeps` holds each format's own probes, and `matrix` their AUCs.

    Each fold of the format left out is read by a probe that owes nothing to that fold in any
    format, so a group that formats share is held out too.
    """
    names = [name for name in sweeps if name in records.formats]
    if len(names) < LEAST_FORMATS:
        return {}
    layers, method = list(sweeps[names[0]][0]), folds.nested[names[0]][0].method
    among = {pair: _inner_transfer(folds, sweeps, *pair) for pair in permutations(names, 2)}
    texts, found = [statement.text for statement in records.statements], dict[str, Found]()
    for name in names:
        merit = np.mean([aucs for pair, aucs in among.items() if name not in pair], axis=0)
        chosen = np.take(layers, merit.argmax(axis=1))
        others = np.isin(records.formats, names) & ~folds.rows[name]
        trains = np.stack([others & ~test for one in folds.nested[name] for test in one.tests])
        scores = np.zeros(trains.shape)
        for layer in set(chosen.tolist()):
            x = read(layer)
            fits = fit_each(x, folds.labels, trains[chosen == layer], method)
            scores[chosen == layer] = evidence(fits, x)
        auc, own = folds.carried_auc(scores, name), matrix[name][name]
        text = folds.carried_auc(text_scores(folds.labels, list(trains), texts), name)
        shortfall = (own - auc).estimate()
        found[name] = {
            "conclusion": carries(auc.estimate(), own.estimate(), shortfall),
            **auc.beside_text(text),
            "shortfall": shortfall,
            "chosen_layers": chosen.tolist(),
        }
    return found


def _inner_transfer(
    folds: FormatFolds, sweeps: Sweeps, source: str, target: str
) -> Float[np.ndarray, "split layer"]:
    """The AUC from source to target, cross-validated within the rows outside each fold."""
    aucs = []
    for nested, sweep in zip(folds.nested[target], sweeps[source], strict=True):
        for fold, rows in enumerate(nested.trains):
            labels, cells = folds.labels[rows], nested.cells[rows]
            inner = (fit.inner[fold, rows] for fit in sweep.values())
            aucs.append([auc_value(labels, logits, cells) for logits in inner])
    return np.array(aucs)
