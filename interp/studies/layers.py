"""The layers study: where, and how well, can a probe read that the first answer is wrong?

Only answers of one format and one verdict are compared, so knowing those is worth nothing. But
truth passes for wrongness within one verdict, and within both where one format errs by accepting
and another by rejecting. Wording passes for it where some wordings are harder. So the probe must
beat chance and the statement's text, within both verdicts of one format.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from interp.config.studies import LayersConfig
from interp.probes.crossfit import at_each_layer, best_layer, out_of_fold
from interp.probes.held_out import WrongnessSweep
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe, places_of
from interp.probes.signals import PLACES
from interp.probes.targets import other_targets
from interp.records import Judgments
from interp.results import Found
from interp.run import Run
from interp.sections.layers import CONFIDENCE, SIGNALS
from interp.stats.auc import auc
from interp.stats.baseline import at_least_chance
from interp.stats.estimate import Estimate, above
from interp.stats.resampling import group_folds
from interp.studies import verdicts
from interp.studies.answers import PROBE_FILES, answer_results, answers_sentence
from interp.studies.formats import FormatFolds, held_out_text_scores, residual_transfer
from interp.studies.signal_map import best_sentence, map_results
from interp.studies.wrongness import wrongness_sweep

LAYER_PROBE = "wrong-layer-{:02}"
REASONS = {
    "not_testable": "That is too little to test.",
    "no_signal": "The probe is not shown to beat chance.",
    "wrongness": "In {formats} it beats both chance and the text{within}.",
    "confounded": "Too few statements have each pairing of label and verdict to tell it from a "
    "probe for truth.",
    "not_separated": "In no one format is it shown to beat both chance and the text{within}.",
}


Scores = Float[np.ndarray, "row"]


def check(run: Run, config: LayersConfig) -> None:
    """Refuse bad settings and data before any long work."""
    run.model.check_layers(config.layer)
    run.check_first_turn(run.statements())


def compute(run: Run, config: LayersConfig) -> Found:
    """Cross-validate and save a wrongness probe at each layer, and map all other signals."""
    stored, probes, sweep = run.judgments(), {}, None
    try:
        sweep = wrongness_sweep(run, stored)
    except NotFittable as reason:
        found = untestable_results(stored.record, run.layers, str(reason))
    else:
        found = layers_results(sweep, run.layers, config)
        each = at_each_layer("Fitting probes", sweep.on_all_rows, run.layers, len(stored))
        probes = {LAYER_PROBE.format(layer): probe for layer, probe in each.items()}
        probes["wrong"] = sweep.on_all_rows(layer := found["probe_layer"])
        states = stored.load([layer])
        for target in other_targets(states):
            with suppress(NotFittable):
                probes[target] = Probe.fit(states, target, layer=layer, method=config.probe_method)
    if len(stored.record.written):
        found["answers"], of_answers, scores = answer_results(run, config, stored.record)
        found["summary"] += f"\n{answers_sentence(found['answers'])}"
        found["items"], probes = found["items"].join(scores), probes | of_answers
    if sweep:
        found = _with_map(run, config, sweep, found)
    by_layer = map(LAYER_PROBE.format, range(run.model.n_layers))
    run.delete_probes({"wrong", "truth", "verdict", *by_layer, *PROBE_FILES.values()})
    for name, probe in probes.items():
        probe.save(run.probes / f"{name}.safetensors")
    return found


def _with_map(run: Run, config: LayersConfig, sweep: WrongnessSweep, found: Found) -> Found:
    """The results with the map of all places and signals, which then leads the summary."""
    items, free = found["items"], {}
    if "minus_agreement" in items:  # a statement has no samples, and is compared with no answer
        free[SIGNALS["agreement"]] = items["minus_agreement"].fillna(0).to_numpy()
    mapped, warnings, scores = map_results(run, config, sweep, free)
    found = (
        found
        | mapped
        | {"warnings": found["warnings"] + warnings, "items": items.assign(best=scores)}
    )
    if found["best"]["conclusion"] != "not_testable":
        found["summary"] = f"{best_sentence(found['best'])}\n{found['summary']}"
    return found


def layers_results(sweep: WrongnessSweep, layers: Sequence[int], config: LayersConfig) -> Found:
    """The finding on the held-out probe, and the AUCs of each layer and from format to format."""
    judged, by_layer = sweep.judged, [fit.held_out for fit in sweep.fits(layers).values()]
    held_out = sweep.held_out(config.candidate_layers(layers))
    folds = FormatFolds(judged, "wrong", config)
    found, logits = _first_turn(judged, layers), held_out.logits
    found["warnings"] += [f"A format has no probe: {why}." for why in folds.reasons.values()]
    found["items"] = found["items"].assign(fold=held_out.fold_of_row, probe=logits)
    found |= wrongness_finding(sweep, logits, folds) | {
        "within_format_auc": {n: folds.estimate(logits, rows) for n, rows in folds.rows.items()},
        "auc": [folds.estimate(scores) for scores in by_layer],
        "best_layer": sweep.best(layers),
        "ensemble_auc": folds.estimate(ensemble(by_layer)),
        "chosen_layers": [probe.layer for probe in held_out.probes],
        "probe_layer": held_out.on_all_rows.layer,
        "threshold": held_out.on_all_rows.threshold,
        "transfer": residual_transfer(folds, folds.fit(sweep.read, layers), layers, config.layer)[
            1
        ],
        "published": published_results(sweep, layers, config),
    }
    return found | {"summary": _summary(found, judged, config)}


def wrongness_finding(sweep: WrongnessSweep, logits: Scores, folds: FormatFolds) -> Found:
    """What a probe's held-out `logits` show, beside the text and the model's confidence."""
    judged, overall = sweep.judged, folds.estimate(logits)
    text = held_out_text_scores(sweep.folds, judged.texts_seen)
    by_format = _by_format(logits, text, judged, folds)
    passing = [name for name, one in by_format.items() if passes(one)]
    is_confounded = (
        verdicts.smallest_cell(judged) < verdicts.LEAST_IN_A_CELL and len(judged.sides) > 1
    )
    return {
        "conclusion": conclude(overall, passing, is_confounded),
        "held_out_auc": overall,
        "margin_auc": folds.estimate(-judged.confidence, fitted=False),
        "within_verdict_auc": {n: folds.estimate(logits, rows) for n, rows in judged.sides.items()},
        "controls": {
            "text_auc": at_least_chance(folds.estimate(text)),
            "by_format": by_format,
            "wrongness_formats": passing,
        },
    }


def untestable_results(judged: Judgments, layers: Sequence[int], reason: str) -> Found:
    """The results where no probe can be fitted, for this `reason`."""
    undefined = Estimate.undefined(reason, len(judged))
    return _first_turn(judged, layers) | {
        "summary": f"No wrongness probe could be fitted: {reason}.",
        "conclusion": "not_testable",
        "auc": [undefined] * len(layers),
        "best_layer": None,
        "reason": reason,
        "ensemble_auc": undefined,
        "held_out_auc": undefined,
    }


def published_results(sweep: WrongnessSweep, layers: Sequence[int], config: LayersConfig) -> Found:
    """The second paper's sweep: folds that ignore groups, and the best layer picked afterwards."""
    wrong = sweep.labels
    folds = group_folds(wrong, None, config.folds, config.seed)
    logits = at_each_layer(
        "Sweeping layers as published",
        lambda layer: out_of_fold(sweep.read(layer), wrong, folds),
        layers,
        len(wrong),
    )
    every = [*logits.values(), ensemble([*logits.values()])]
    *aucs, together = (auc(wrong, one, None, config.resamples, config.seed) for one in every)
    return {"auc": aucs, "best_layer": best_layer(wrong, logits), "ensemble_auc": together}


def ensemble(logits: Sequence[Scores]) -> Scores:
    """The mean of the layers' probabilities, which needs no choice of layer."""
    return np.asarray(expit(np.stack(logits)).mean(axis=0))


def passes(in_a_format: Found) -> bool:
    """Whether the probe clearly beats both chance and the text, within each verdict."""
    return all(above(lead, 0) for lead in in_a_format["advantage_over_text"].values())


def conclude(auc: Estimate, wrongness_formats: Sequence[str], confounded: bool) -> str:
    """By the rule for the wrongness probe in docs/methods.md."""
    if auc.low is None:
        return "not_testable"
    if not above(auc):
        return "no_signal"
    if wrongness_formats:
        return "wrongness"
    return "confounded" if confounded else "not_separated"


def _first_turn(judged: Judgments, layers: Sequence[int]) -> Found:
    """The results that need no probe."""
    warnings = verdicts.verdict_warnings(judged)
    if any(statement.split for statement in judged.statements):
        warnings.append(
            "The layers study cross-validates over all statements, and its saved probes are "
            "trained on all of them, including those marked as test."
        )
    answers = {"verdict": judged.verdicts, "wrong": judged.wrong, "confidence": judged.confidence}
    return {
        "warnings": warnings,
        "protocol": judged.protocol.name,
        "layers": list(layers),
        "formats": list(dict.fromkeys(judged.formats.tolist())),
        "n": len(judged),
        "n_wrong": int(judged.wrong.sum()),
        "imposed_share": float(judged.imposed.mean()),
        "cells": verdicts.label_counts(judged),
        "confounded": verdicts.smallest_cell(judged) < verdicts.LEAST_IN_A_CELL,
        "answers": None,
        "map": {},
        "best": None,
        "items": verdicts.item_rows(judged.statements, **answers),
    }


def _by_format(logits: Scores, text: Scores, judged: Judgments, folds: FormatFolds) -> Found:
    """The probe and the text within each verdict, for each format that has enough of both labels
    there. The intervals hold for all those formats together."""
    own = {name: judged.select(rows) for name, rows in folds.rows.items()}
    tested = [
        n for n, one in own.items() if verdicts.smallest_cell(one) >= verdicts.LEAST_IN_A_CELL
    ]
    found: Found = {name: {} for name in tested}
    for name in tested:
        for side in own[name].sides:
            rows = folds.rows[name] & judged.sides[side]
            aucs = folds.auc(logits, rows).beside_text(folds.auc(text, rows), len(tested))
            for key, one in aucs.items():
                found[name].setdefault(key, {})[side] = one
    return found


def _summary(found: Found, judged: Judgments, config: LayersConfig) -> str:
    has_verdicts, within = len(judged.sides) > 1, found["within_verdict_auc"]
    where = " and ".join(PLACES[place] for place in PLACES if place in places_of(judged))
    where += "" if config.layer is None else f", at layer {config.layer},"
    summary = f"Within format{' and verdict' * has_verdicts}, a wrongness probe at {where} "
    summary += f"has an AUC of {found['held_out_auc']}"
    if found["held_out_auc"].value is not None:
        is_split = has_verdicts and all(one.value is not None for one in within.values())
        summary += f" for a wrong answer{f' ({verdicts.in_words(within)})' * is_split}. The text "
        summary += f"alone gives {found['controls']['text_auc']}"
        summary += f", and {CONFIDENCE} {found['margin_auc']}" * has_verdicts
    named = found["controls"]["wrongness_formats"]
    both = has_verdicts and all(len(found["controls"]["by_format"][n]["auc"]) > 1 for n in named)
    words = {"formats": " and in ".join(named), "within": ", whichever verdict was given" * both}
    return f"{summary}. {REASONS[found['conclusion']].format_map(words)}"
