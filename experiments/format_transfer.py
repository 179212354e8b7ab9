"""The first paper: a token probe trained on arithmetic, and tested on capital cities.

python -m experiments.format_transfer --model HuggingFaceTB/SmolLM2-360M-Instruct
"""

import interp


def main() -> None:
    study = interp.Study.built_in("transfer")
    config, results = study.main(
        placement="plain", top_k=50, probe_tokens=50, test_size=0.2, seed=42
    )
    source, target = results["source"], results["target"]
    within, period = results["within_format_auc"], results["period"]
    rows = [
        (f"AUC in {source}", results["in_format_auc"], "0.968 [0.935, 0.993]"),
        (f"P(period), true {source}", period[source]["bare_true"], "0.921"),
        (f"P(period), false {source}", period[source]["bare_false"], "0.567"),
    ]
    if target is not None:
        rows += [
            (f"AUC on {target}", results["cross_format_auc"], "0.649 [0.583, 0.708]"),
            ("Gap", results["gap"], "0.319"),
            (f"AUC trained within {target}", within[target], "0.990 [0.980, 0.998]"),
            (
                f"AUC on {target}, corrected",
                results["token"]["auc"][source][target],
                "not reported",
            ),
            (f"P(period), true {target}", period[target]["bare_true"], "0.971"),
            (f"P(period), false {target}", period[target]["bare_false"], "0.986"),
        ]
    note = "The paper trains on arithmetic and tests on capitals."
    interp.print_beside_papers("Format transfer, by the paper's method", config, rows, note)


if __name__ == "__main__":
    main()
