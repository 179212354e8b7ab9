"""The map: how well each place and layer of the first turn tells that an answer is wrong."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from interp.config.protocol import ProbeAt, Protocol
from interp.config.studies import LayersConfig
from interp.data.question import unanswered
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.stored import Stored
from interp.probes.crossfit import LayerFit, NestedFolds, best_layer
from interp.probes.held_out import Sweep, WrongnessSweep
from interp.probes.linear import NotFittable
from interp.probes.signals import PLACES, Scores, Signal, signals_of
from interp.records import Judgments
from interp.results import Found
from interp.run import Run
from interp.stats.auc import auc_value
from interp.stats.baseline import at_least_chance
from interp.stats.estimate import Estimate, above, below
from interp.stats.matched import Resampled
from interp.studies.formats import FormatFolds, text_scores
from interp.studies.wrongness import wrongness_sweep

TEXTS = {
    "the text alone, for wrongness": Signal("wrong"),
    "the text alone, for truth": Signal("truth"),
}


@dataclass(frozen=True, eq=False)
class Candidate:
    """One signal's scores for a wrong answer, at the layer that each fold has chosen for it."""

    held_out: Float[np.ndarray, "row"]
    inner: Float[np.ndarray, "fold row"]
    """For each fold, scores of the other rows that owe nothing to it. Choices are made on these."""
    is_fitted: bool = True
    by_layer: Sequence[Scores] = ()
    """For a probe, its held-out scores at each layer."""
    layer: int | None = None
    """The best of those over all folds."""


def at_each_place(
    run: Run, items: Sequence[Statement], protocol: Protocol
) -> tuple[dict[ProbeAt, Stored[Judgments]], list[str]]:
    """The judgments at each place that every prompt has, and a warning for each other place."""
    stored, warnings = {}, []
    for place in PLACES:
        try:
            for item in items:
                run.prompter.position(place, unanswered(item), protocol)
        except InputError as cause:
            warnings.append(f"One place is left out. {cause}")
        else:
            stored[place] = run.judgments(items, replace(protocol, probe_at=place))
    if not len(stored["answer"].record.written):
        del stored["answer"]
    return stored, warnings


def map_results(
    run: Run, config: LayersConfig, sweep: WrongnessSweep, free: Mapping[str, Scores]
) -> tuple[Found, list[str], Scores]:
    """The results `map` and `best`, any warnings, and the best signal's held-out scores.

    `sweep` gives the judgments and their folds, and `free` any further signals that need no probe.
    """
    stored, warnings = at_each_place(run, sweep.judged.statements, sweep.judged.protocol)
    # Only the first place's record is sure to have log-probabilities, if the run is an old one.
    judged, folds = next(iter(stored.values())).record, sweep.folds
    signals, candidates = signals_of(judged, stored), {}
    unfitted = {one.name: one.scores(judged) for one in signals if not one.place} | {**free}
    for name, scores in unfitted.items():
        candidates[name] = Candidate(scores, np.tile(scores, (len(folds.tests), 1)), False)
    for name, signal in TEXTS.items():
        with suppress(NotFittable):
            if signal.reads in {one.reads for one in signals}:
                candidates[name] = _text(signal, judged, folds)
    for signal in signals:
        with suppress(NotFittable):
            if signal.place:
                fits = _sweep(run, signal, stored[signal.place], folds).fits(run.layers)
                candidates[signal.name] = _probe(signal, judged, fits, folds, config)
    found, scores = compare(candidates, folds, FormatFolds(judged, "wrong", config))
    return found, warnings, scores


def compare(
    candidates: Mapping[str, Candidate], folds: NestedFolds, formats: FormatFolds
) -> tuple[Found, Scores]:
    """Each signal's AUCs, the best probe beside the best other signal, and the best's scores."""

    def merit(scores: Scores, rows: Any = slice(None)) -> float:
        return auc_value(folds.labels[rows], scores[rows], folds.cells[rows])

    def best_of(names: Sequence[str]) -> tuple[Found, Resampled]:
        """Each fold uses the signal that is best on the other folds. A tie goes to the first."""
        chosen = [
            max(names, key=lambda name: merit(candidates[name].inner[fold], train))
            for fold, train in enumerate(folds.trains)
        ]
        auc = formats.auc(np.select(folds.tests, [candidates[name].held_out for name in chosen]))
        signal = max(
            chosen, key=lambda name: (chosen.count(name), merit(candidates[name].held_out))
        )
        about = {"signal": signal, "layer": candidates[signal].layer, "chosen": chosen}
        return about | {"auc": auc.estimate()}, auc

    def described(name: str, one: Candidate) -> Found:
        def auc(scores: Scores, rows: Any = None) -> Estimate:
            estimate = formats.estimate(scores, rows, one.is_fitted)
            return at_least_chance(estimate) if name in TEXTS else estimate

        return {
            "auc": auc(one.held_out),
            "format_auc": {name: auc(one.held_out, rows) for name, rows in formats.rows.items()},
            "layer_auc": [*map(auc, one.by_layer)],
            "layer": one.layer,
        }

    probes = [name for name, one in candidates.items() if one.by_layer]
    (best, overall), (probe, of_probe) = best_of([*candidates]), best_of(probes)
    free, of_free = best_of([name for name in candidates if name not in probes])
    lead = of_probe.advantage(of_free)
    best |= {"probe": probe, "free": free, "advantage": lead}
    best["conclusion"] = conclude(best["auc"], lead)
    each = {name: described(name, one) for name, one in candidates.items()}
    return {"map": each, "best": best}, np.asarray(overall.scores)


def conclude(auc: Estimate, advantage: Estimate) -> str:
    """From the best signal's AUC, and the best probe's lead over the best other signal."""
    if auc.low is None:
        return "not_testable"
    if not above(auc):
        return "no_signal"
    if above(advantage, 0.0):
        return "probe_ahead"
    return "probe_behind" if below(advantage, 0.0) else "inconclusive"


def best_sentence(best: Found) -> str:
    """What the best signal is, and how the best probe compares with the best of the others."""

    def named(one: Found) -> str:
        return str(one["signal"]) + ("" if one["layer"] is None else f", layer {one['layer']}")

    return (
        f"The best probe is {named(best['probe'])}, with an AUC of {best['probe']['auc']}. The "
        f"best signal that needs no probe is {named(best['free'])}, with {best['free']['auc']}. "
        f"The probe's AUC gain is {best['advantage']}."
    )


def _for_target(signal: Signal, judged: Judgments, folds: NestedFolds) -> NestedFolds:
    """The same folds, for the labels that this signal learns."""
    return NestedFolds(signal.labels(judged), judged.groups, folds.fold_of_row, method=folds.method)


def _sweep(run: Run, signal: Signal, stored: Stored[Judgments], folds: NestedFolds) -> Sweep:
    if signal.reads == "wrong":
        return wrongness_sweep(run, stored)
    return Sweep(_for_target(signal, stored.record, folds), stored.read)


def _probe(
    signal: Signal,
    judged: Judgments,
    fits: Mapping[int, LayerFit],
    folds: NestedFolds,
    config: LayersConfig,
) -> Candidate:
    """Its layers are chosen by how well they tell a wrong answer, whatever it was trained on."""
    against = {
        layer: replace(
            fit,
            held_out=signal.scores(judged, fit.held_out),
            inner=signal.scores(judged, fit.inner),
        )
        for layer, fit in fits.items()
    }
    allowed = {layer: against[layer] for layer in config.candidate_layers([*fits])}
    chosen = [allowed[layer] for layer in folds.choose_layers(allowed)]
    held_out = {layer: fit.held_out for layer, fit in allowed.items()}
    return Candidate(
        np.select(folds.tests, [fit.held_out for fit in chosen]),
        np.stack([fit.inner[fold] for fold, fit in enumerate(chosen)]),
        by_layer=[fit.held_out for fit in against.values()],
        layer=best_layer(folds.labels, held_out, folds.cells),
    )


def _text(signal: Signal, judged: Judgments, folds: NestedFolds) -> Candidate:
    """A classifier of all the text that any probe has seen."""
    own = _for_target(signal, judged, folds)
    texts = replace(judged, protocol=replace(judged.protocol, probe_at="answer")).texts_seen
    masks = {mask.tobytes(): mask for mask in own.masks}
    logits = dict(zip(masks, text_scores(own.labels, [*masks.values()], texts), strict=True))
    _, held_out, inner = own.arrange(logits)
    return Candidate(signal.scores(judged, held_out), signal.scores(judged, inner))
