"""The second paper's timing analysis: does the wrongness probe lead the retraction?

    python -m experiments.retraction_timing --out runs/qwen

This is the paper's method. A probe for each format is fitted to the first verdicts and followed
through the reply. It leads if it crosses its threshold before the pivot, and a random direction
shows how little that means. The timing study, which runs first and stores the passes, has the
corrected test.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import interp

PAPERS = {
    "Retractions": "145",
    "Holds": "512",
    "Retraction rate, capitals": "0.20",
    "Retraction rate, arithmetic": "0.2458",
    "Layer": "21",
    "Pivots that agree": "all",
    "Probe-led fraction": "1.00",
    "Median lead": "50 [43, 61]",
    "Median lead, arithmetic": "78 [69, 90]",
    "Median lead, capitals": "32 [30, 35]",
    "Probe-led fraction, lexical pivot": "0.81",
    "Median lead, lexical pivot": "34",
    "Median lead, random direction": "49",
    "AUC at -6": "0.586",
    "AUC at -6, random direction": "0.570",
    "AUC at the pivot": "0.495",
    "Positive control": "0.917 [0.864, 0.958]",
}
NOTE = (
    "Leads are to the logit pivot unless said. The paper reports that its two pivots agree on "
    "every trial, yet gives a lead of 50 tokens for one and 34 for the other."
)


def random_direction(probe: interp.Probe, judged: interp.Judgments, seed: int) -> interp.Probe:
    """A probe along a random direction, which fires on as many first verdicts as `probe` does."""
    states = judged.at(probe.layer)
    weights = torch.randn(states.shape[1], generator=torch.Generator().manual_seed(seed))
    weights = weights / states.std(0).clamp(min=1e-6)
    share = (probe.score(judged) > probe.threshold).float().mean()
    level = torch.quantile(states @ weights, 1 - share)
    return replace(probe, weights=weights, bias=-float(level), threshold=0.5)


def timing(
    trials: Sequence[interp.Trial], probes: dict[str, interp.Probe], pivot: str, sustain: int
) -> dict[str, Any]:
    """The naive lead and the AUC by offset, with each trial read by the probe of its format."""
    trials = [t for t in trials if t.statement.format in probes and getattr(t, pivot) is not None]
    own = [probes[trial.statement.format] for trial in trials]
    margins = [
        probe.logits(trial).double() - torch.tensor(probe.threshold).double().logit()
        for probe, trial in zip(own, trials, strict=True)
    ]
    pivots, events = [getattr(t, pivot) for t in trials], [bool(t.retracted) for t in trials]
    found = interp.audit(margins, pivots, events, threshold=0.0, sustain=sustain)
    return {**found["naive"], "auc": dict(zip(found["offsets"], found["pooled_auc"], strict=True))}


def method(run: interp.Run, layer: int, sustain: int) -> dict[str, Any]:
    """The paper's numbers, by the names in `PAPERS`."""
    judged = run.judgments().load([layer])
    trials = [trial for trial in run.trials().load([layer]) if trial.parsed]
    retractions = [trial for trial in trials if trial.retracted]
    found: dict[str, Any] = {"Layer": layer, "Retractions": len(retractions)}
    found["Holds"] = len(trials) - len(retractions)
    if retractions:
        found["Pivots that agree"] = np.mean([one.logit_pivot == one.pivot for one in retractions])
    probes, randoms = {}, {}
    for name in dict.fromkeys(judged.formats.tolist()):
        rows = judged.select(judged.formats == name)
        outcomes = [bool(trial.retracted) for trial in trials if trial.statement.format == name]
        found[f"Retraction rate, {name}"] = np.mean(outcomes) if outcomes else None
        if min(rows.wrong.sum(), (~rows.wrong).sum()) >= 5:
            probes[name] = interp.Probe.fit(rows, "wrong", layer=layer)
            randoms[name] = random_direction(probes[name], rows, run.config.seed)
            alone = timing(trials, {name: probes[name]}, "logit_pivot", sustain)
            found[f"Median lead, {name}"] = alone["median_lead"]
    ours, lexical = (timing(trials, probes, pivot, sustain) for pivot in ("logit_pivot", "pivot"))
    control = timing(trials, randoms, "logit_pivot", sustain)
    pooled = interp.Probe.fit(judged, "wrong", layer=layer)
    answered = [trial for trial in trials if trial.final_right is not None]
    at_answer = [float(pooled.logits(trial.answer)) for trial in answered]
    return found | {
        "Probe-led fraction": ours["led_fraction"],
        "Median lead": ours["median_lead"],
        "Probe-led fraction, lexical pivot": lexical["led_fraction"],
        "Median lead, lexical pivot": lexical["median_lead"],
        "Median lead, random direction": control["median_lead"],
        "AUC at -6": ours["auc"][-6],
        "AUC at -6, random direction": control["auc"][-6],
        "AUC at the pivot": ours["auc"][0],
        "Positive control": interp.auc([not one.final_right for one in answered], at_answer),
    }


def main() -> None:
    study = interp.Study.built_in("timing")
    config, results = study.main(protocol="paper", seed=42, folds=5, resamples=2000)
    found = {"Retractions": results["retractions"], "Holds": results["holds"]}
    if published := results["as_published"]:
        with interp.open_run(config) as run:
            found = method(run, published["layer"], config.sustain)
    rows = [(name, found.get(name), paper) for name, paper in PAPERS.items()]
    interp.print_beside_papers("Retraction timing, as published", config, rows, NOTE)


if __name__ == "__main__":
    main()
