"""What the retraction-timing paper left untried: reading the probe where the model generates.

python -m experiments.generation_probes --out runs/qwen
"""

import interp


def main() -> None:
    study = interp.Study.built_in("positions")
    config, results = study.main(protocol="paper", folds=5, resamples=2000, seed=42)
    for table in study.parts(results, interp.Table):
        interp.print_table(table)
    peak = results["scores"]["frozen"]["audit"]["peak"]
    at_judgment = results["before_reply"]["judgment"]["wrongness_auc"]
    rows = [
        ("Retractions", results["retractions"], "145"),
        ("Holds", results["holds"], "512"),
        ("Wrongness AUC at the judgment", at_judgment, "0.890"),
        ("Frozen probe's peak AUC before the pivot", peak and peak["auc"], "0.586"),
        ("Offset of that peak", peak and peak["offset"], "-6"),
    ]
    note = (
        "This run's AUCs compare like trials only, and the paper's pool them. "
        "The paper tried the frozen probe alone."
    )
    interp.print_beside_papers("Probes at generated positions", config, rows, note)


if __name__ == "__main__":
    main()
