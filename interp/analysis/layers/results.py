"""The layers study's numbers, as published and corrected, and the conclusion they support."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from interp.analysis.formats import FormatFolds, above, residual_transfer
from interp.analysis.layers.directions import direction_results
from interp.analysis.layers.falsehood import (
    LEAST_IN_A_CELL,
    four_cells,
    verdict_warnings,
    within_verdict,
)
from interp.analysis.layers.published import ensemble, published_results
from interp.config.layers import LayersConfig
from interp.probes.crossfit import best_layer
from interp.probes.held_out import ReadLayer, WrongnessSweep
from interp.probes.probe import Probe
from interp.records import Judgments
from interp.stats.auc import auc
from interp.stats.estimate import Estimate

FINDINGS = {
    "no_signal": "That is not clearly above chance, allowing for the noise of cross-validation.",
    "confounded": "It cannot be told from a probe for truth or for the verdict, because one "
    f"pairing of label and verdict has under {LEAST_IN_A_CELL} statements.",
    "wrongness": "It is above chance within both verdicts ({said_true} where the model said True, "
    "{said_false} where it said False), so it reads more than falsehood.",
    "not_separated": "It is not clearly above chance within both verdicts ({said_true} where the "
    "model said True, {said_false} where it said False), so it may read only truth, the "
    "verdict or the format.",
}


def layers_results(
    sweep: WrongnessSweep,
    read: ReadLayer,
    probes: Mapping[int, Probe],
    retracted: Sequence[bool | None] | None,
    config: LayersConfig,
) -> dict[str, Any]:
    """`probes` holds each layer's wrongness probe, fitted on all rows."""
    judged, layers = sweep.judged, list(probes)
    logits = {layer: fit.held_out for layer, fit in sweep.fits(read, layers).items()}
    held_out = sweep.held_out(read, layers if config.layer is None else [config.layer])
    folds = FormatFolds(judged, "wrong", config)
    formats, probe = list(folds.nested), held_out.published

    def estimate(scores: np.ndarray) -> Estimate:
        return auc(sweep.wrong, scores, judged.groups, config.resamples, config.seed)

    results = {
        **_common(judged, layers),
        "auc": [estimate(scores) for scores in logits.values()],
        "best_layer": best_layer(sweep.wrong, logits),
        "constant_layers": [layer for layer in layers if not probes[layer].weights.any()],
        "ensemble_auc": estimate(ensemble(list(logits.values()))),
        "held_out_auc": estimate(held_out.logits),
        "chosen_layers": [fold_probe.layer for fold_probe in held_out.probes],
        "probe_layer": probe.layer,
        "threshold": probe.threshold,
        "margin_auc": estimate(-np.abs(judged.above_cut)),
        "within_verdict_auc": within_verdict(judged, held_out.logits, folds),
        "within_format_auc": {n: folds.auc(held_out.logits, n).estimate() for n in folds.rows},
        "transfer": residual_transfer(folds, read, layers, config.layer)[1],
        "published": published_results(judged, read, layers, formats, config),
        "cosines": direction_results(judged, read, probes, formats, retracted, probe.layer),
    }
    results["warnings"] += [f"A format has no probe: {why}." for why in folds.reasons.values()]
    conclusion = _conclude(results)
    where = (
        "its layer chosen inside the folds" if config.layer is None else f"at layer {probe.layer}"
    )
    summary = (
        f"A probe, {where}, tells wrong first verdicts from right ones with an AUC of "
        f"{results['held_out_auc']} on groups that it never saw. "
        + FINDINGS[conclusion].format(**results["within_verdict_auc"])
    )
    return {"summary": summary, "conclusion": conclusion, **results}


def untestable_results(judged: Judgments, layers: Sequence[int], reason: str) -> dict[str, Any]:
    undefined = Estimate.undefined(reason, len(judged))
    return {
        "summary": f"No wrongness probe could be fitted: {reason}.",
        "conclusion": "not_testable",
        **_common(judged, layers),
        "auc": [undefined] * len(layers),
        "best_layer": None,
        "reason": reason,
        "ensemble_auc": undefined,
        "held_out_auc": undefined,
    }


def _common(judged: Judgments, layers: Sequence[int]) -> dict[str, Any]:
    cells = four_cells(judged)
    return {
        "warnings": _warnings(judged),
        "protocol": judged.protocol.name,
        "layers": list(layers),
        "formats": [str(name) for name in dict.fromkeys(judged.formats)],
        "n": len(judged),
        "n_wrong": int(judged.wrong.sum()),
        "imposed_share": float(judged.imposed.mean()),
        **cells,
    }


def _conclude(results: Mapping[str, Any]) -> str:
    if not above(results["held_out_auc"]):
        return "no_signal"
    if results["confounded"]:
        return "confounded"
    both = all(above(estimate) for estimate in results["within_verdict_auc"].values())
    return "wrongness" if both else "not_separated"


def _warnings(judged: Judgments) -> list[str]:
    warnings = verdict_warnings(judged)
    if any(statement.split for statement in judged.statements):
        warnings.append(
            "The layers study cross-validates over all statements, and its saved probes are "
            "trained on all of them, including those marked as test."
        )
    return warnings
