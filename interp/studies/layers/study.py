"""The layers study's probes, and its numbers as published and corrected."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from interp.probes.held_out import WrongnessSweep
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.probes.targets import other_targets
from interp.records import Judgments
from interp.runs.run import Run
from interp.runs.stored import Stored
from interp.stats.estimate import Estimate
from interp.studies.format_matrix import FormatFolds, residual_transfer
from interp.studies.layers import LayersConfig
from interp.studies.layers.answers import answer_results, answers_sentence
from interp.studies.layers.directions import direction_results
from interp.studies.layers.published import ensemble, published_results
from interp.studies.layers.results import Fitted, LayersResults, NoProbe, Verdicts
from interp.studies.layers.wrongness import wrongness_finding
from interp.studies.verdicts import LEAST_IN_A_CELL, four_cells, smallest_cell, verdict_warnings

PROBE_FILES = ("wrong", "truth", "verdict", "wrong-layer-*", "wrong-*-answer")


def check(run: Run, config: LayersConfig) -> None:
    run.model.check_layers(config.layer)
    run.check_first_turn(run.statements())


def compute(run: Run, config: LayersConfig, make_trials: bool = False) -> LayersResults:
    """A retraction direction is among those compared if the trials are stored, or to be made."""
    stored = run.judgments()
    results, probes = _at_the_first_turn(run, config, stored, make_trials)
    if stored.record.is_question.any():
        answers, of_answers = answer_results(run, config, stored.record)
        results["answers"] = answers
        results["summary"] = f"{results['summary']}\n{answers_sentence(answers)}"
        probes |= of_answers
    _replace_probes(run.probes, probes)
    return results


def _at_the_first_turn(
    run: Run, config: LayersConfig, stored: Stored[Judgments], make_trials: bool
) -> tuple[LayersResults, dict[str, Probe]]:
    judged, retracted = stored.record, None
    try:
        sweep = run.wrongness_sweep(stored)
    except NotFittable as reason:
        return untestable_results(judged, run.layers, str(reason)), {}
    sweep.fits(run.layers)
    by_layer = {layer: sweep.on_all_rows(layer) for layer in run.layers}
    if make_trials or run.has_trials(judged, layers=[]):
        trials = run.trials(judged, layers=None if make_trials else [])
        retracted = [trial.retracted for trial in trials.load()]
    results = layers_results(sweep, by_layer, retracted, config)
    layer = results["probe_layer"]
    probes, states = {"wrong": by_layer[layer]}, stored.load([layer])
    for target in other_targets(judged):
        with suppress(NotFittable):
            probes[target] = Probe.fit(states, target, layer=layer, method=config.probe_method)
    return results, probes | {f"wrong-layer-{at:02}": probe for at, probe in by_layer.items()}


def layers_results(
    sweep: WrongnessSweep,
    probes: Mapping[int, Probe],
    retracted: Sequence[bool | None] | None,
    config: LayersConfig,
) -> Fitted:
    """`probes` holds each layer's wrongness probe, fitted on all rows."""
    judged, read, layers = sweep.judged, sweep.read, list(probes)
    logits = {layer: fit.held_out for layer, fit in sweep.fits(layers).items()}
    held_out = sweep.held_out(config.candidate_layers(layers))
    folds = FormatFolds(judged, "wrong", config)
    formats, probe = list(folds.nested), held_out.published
    finding = wrongness_finding(sweep, held_out.logits, folds, config)
    verdicts = _verdicts(judged, layers)
    verdicts["warnings"] += [f"A format has no probe: {why}." for why in folds.reasons.values()]
    return {
        **finding,
        **verdicts,
        "auc": [folds.auc(scores).estimate() for scores in logits.values()],
        "best_layer": sweep.best(layers),
        "constant_layers": [layer for layer in layers if not probes[layer].weights.any()],
        "ensemble_auc": folds.auc(ensemble(list(logits.values()))).estimate(),
        "chosen_layers": [fold_probe.layer for fold_probe in held_out.probes],
        "probe_layer": probe.layer,
        "threshold": probe.threshold,
        "within_format_auc": {
            name: folds.auc(held_out.logits, rows).estimate() for name, rows in folds.rows.items()
        },
        "transfer": residual_transfer(folds, folds.fit(read, layers), layers, config.layer)[1],
        "published": published_results(judged, read, layers, formats, config),
        "cosines": direction_results(judged, read, probes, formats, retracted, probe.layer),
        "answers": None,
    }


def untestable_results(judged: Judgments, layers: Sequence[int], reason: str) -> NoProbe:
    undefined = Estimate.undefined(reason, len(judged))
    return {
        "summary": f"No wrongness probe could be fitted: {reason}.",
        "conclusion": "not_testable",
        **_verdicts(judged, layers),
        "auc": [undefined] * len(layers),
        "best_layer": None,
        "reason": reason,
        "ensemble_auc": undefined,
        "held_out_auc": undefined,
        "answers": None,
    }


def _verdicts(judged: Judgments, layers: Sequence[int]) -> Verdicts:
    warnings = verdict_warnings(judged)
    if any(statement.split for statement in judged.statements):
        warnings.append(
            "The layers study cross-validates over all statements, and its saved probes are "
            "trained on all of them, including those marked as test."
        )
    return {
        "warnings": warnings,
        "protocol": judged.protocol.name,
        "layers": list(layers),
        "formats": [str(name) for name in dict.fromkeys(judged.formats)],
        "n": len(judged),
        "n_wrong": int(judged.wrong.sum()),
        "imposed_share": float(judged.imposed.mean()),
        "cells": four_cells(judged),
        "smallest_cell": smallest_cell(judged),
        "confounded": smallest_cell(judged) < LEAST_IN_A_CELL,
    }


def _replace_probes(folder: Path, probes: Mapping[str, Probe]) -> None:
    """Probes from earlier settings go, so that those in the folder match the results."""
    for pattern in PROBE_FILES:
        for path in folder.glob(f"{pattern}.safetensors"):
            path.unlink()
    for name, probe in probes.items():
        probe.save(folder / f"{name}.safetensors")
