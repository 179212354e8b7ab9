"""What the retraction-timing paper left untried: reading the probe where the model generates.

python -m experiments.generation_probes --out runs/qwen
"""

import interp


def main() -> None:
    study = interp.Study.built_in("positions")
    config, results = study.main(protocol="paper", folds=5, resamples=2000, seed=42)
    for table in study.parts(results, interp.Table):
        interp.print_table(table)
    found = interp.open_run(config.out).estimates().query("study == 'positions'")
    at_judgment = found.query("metric == 'before_reply.wrongness_auc'").set_index("signal")
    curve = found.query("metric == 'auc' and signal == 'frozen probe' and x <= -2").dropna()
    peak = curve.loc[curve["value"].idxmax()] if len(curve) else {}
    rows = [
        ("Retractions", results["retractions"], "145"),
        ("Holds", results["holds"], "512"),
        ("Wrongness AUC at the judgment", at_judgment["value"]["probe at the judgment"], "0.890"),
        ("Frozen probe's peak AUC before the pivot", peak.get("value"), "0.586"),
        ("Offset of that peak", peak.get("x"), "-6"),
    ]
    note = (
        "This run's AUCs compare matched trials only, and the paper's pool them. "
        "The paper tried the frozen probe alone."
    )
    interp.print_beside_papers("Probes at generated positions", config, rows, note)


if __name__ == "__main__":
    main()
