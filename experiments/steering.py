"""The follow-up that both papers leave open: does the wrongness direction cause anything?

python -m experiments.steering --out runs/qwen
"""

import interp


def main() -> None:
    study = interp.Study.built_in("steering")
    config, results = study.main(protocol="paper", folds=5, resamples=2000, seed=42)
    for table in study.parts(results, interp.Table):
        interp.print_table(table)
    reply = results["sites"]["reply"]
    aucs = {entry["layer"]: entry["auc"] for entry in results.get("probe_auc", [])}
    right = reply.get("right_answers") or {}
    rows = [
        ("The probe's layer", reply.get("layer"), "21"),
        ("Its wrongness AUC", aucs.get(reply.get("layer")), "0.890"),
        ("Change in the retraction rate of wrong answers", reply.get("effect"), "not tried"),
        ("Change in that of right answers", right.get("effect"), "not tried"),
    ]
    note = (
        "A change is a push against its opposite. This run's layer is the one that steered best, "
        "and its AUC compares trials of one format and first verdict. The retraction-timing "
        "paper's layer is the one that read best, and its AUC pools all trials."
    )
    interp.print_beside_papers("Steering", config, rows, note)


if __name__ == "__main__":
    main()
