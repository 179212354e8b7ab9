"""The second paper's layer sweep: a wrongness probe on each layer of the first verdict's state.

    python -m experiments.layer_sweep --model HuggingFaceTB/SmolLM2-360M-Instruct --protocol guided

This is the paper's method: any two answers are compared, folds ignore groups, and the best layer is
picked afterwards. The layers study, which runs first and stores the passes, has the controls.
"""

import numpy as np
from scipy.special import expit
from sklearn.model_selection import StratifiedKFold

import interp


def held_out_logits(judged: interp.Judgments, layer: int, folds: int, seed: int) -> np.ndarray:
    """Each verdict's score for being wrong, from a probe that was fitted to the other folds."""
    logits = np.zeros(len(judged))
    splitter = StratifiedKFold(folds, shuffle=True, random_state=seed)
    for train, test in splitter.split(logits, judged.wrong):
        probe = interp.Probe.fit(judged.select(train), "wrong", layer=layer)
        # Where no state varies, a probe knows only its own fold's share of wrong answers.
        logits[test] = probe.logits(judged.select(test)).numpy() * bool(probe.weights.any())
    return logits


def main() -> None:
    study = interp.Study.built_in("layers")
    config, results = study.main(protocol="paper", folds=5, resamples=2000, seed=42)
    if results["best_layer"] is None:
        return
    with interp.open_run(config) as run:
        stored, layers = run.judgments(), run.layers
        logits = {
            at: held_out_logits(stored.load([at]), at, config.folds, config.seed) for at in layers
        }
    wrong = stored.load().wrong
    aucs = {layer: interp.auc(wrong, own) for layer, own in logits.items()}
    best = max(aucs, key=lambda layer: aucs[layer].value or 0)
    ensemble = expit(np.stack([*logits.values()])).mean(axis=0)
    rows = [
        ("Best layer", f"{best} of {len(layers)}", "21 of 29"),
        ("AUC there", aucs[best], "0.890"),
        ("Ensemble of all layers", interp.auc(wrong, ensemble), "0.844"),
        ("AUC within format and verdict, held out", results["held_out_auc"], "not reported"),
    ]
    interp.print_beside_papers("Layer sweep", config, rows)


if __name__ == "__main__":
    main()
