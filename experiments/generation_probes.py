"""What the retraction-timing paper left untried: reading the probe where the model generates.

python -m experiments.generation_probes --out runs/qwen
"""

from interp.cli import friendly, parse
from interp.config.positions import PositionsConfig
from interp.viz.positions import tables
from interp.viz.terminal import print_beside_papers, print_table

PAPER = PositionsConfig(protocol="paper", folds=5, resamples=2000, seed=42)


@friendly
def main() -> None:
    config = parse(PAPER)
    from interp.studies.positions import run  # After parsing, so that --help is quick.

    results = run(config)
    for table in tables(results):
        print_table(table)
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
    print_beside_papers("Probes at generated positions", config, rows, note)


if __name__ == "__main__":
    main()
