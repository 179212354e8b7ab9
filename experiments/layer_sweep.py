"""The second paper's layer sweep: a wrongness probe on each layer of the first verdict's state.

python -m experiments.layer_sweep --model HuggingFaceTB/SmolLM2-360M-Instruct --protocol guided
"""

import interp


def main() -> None:
    study = interp.Study.built_in("layers")
    config, results = study.main(protocol="paper", folds=5, resamples=2000, seed=42)
    if results["best_layer"] is not None:
        published = results["published"]
        best = published["best_layer"]
        rows = [
            ("Best layer", f"{best} of {len(results['layers'])}", "21 of 29"),
            ("AUC there", published["auc"][results["layers"].index(best)], "0.890"),
            ("Ensemble of all layers", published["ensemble_auc"], "0.844"),
            ("AUC within format and verdict", results["held_out_auc"], "not reported"),
            ("The text alone, likewise", results["controls"]["text_auc"], "not reported"),
            ("The model's confidence, likewise", results["margin_auc"], "not reported"),
        ]
        interp.print_beside_papers("Layer sweep", config, rows)


if __name__ == "__main__":
    main()
