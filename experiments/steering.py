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
    rate = reply["unsteered"]["rates"]["retraction rate"] if "unsteered" in reply else None
    rows = [
        ("The probe's layer", reply.get("layer"), "21"),
        ("Its wrongness AUC", aucs.get(reply.get("layer")), "0.890"),
        ("Unsteered retraction rate", rate, "0.221 (145 of 657)"),
        ("Change under steering", reply.get("contrasts", {}).get("retraction rate"), "not tried"),
        ("Change in the final margin", reply.get("effect"), "not tried"),
    ]
    note = (
        "A change is a push against its opposite. "
        "This run's layer is the one that steered best, and its rate is on test trials balanced "
        "over first verdicts. Its AUC compares trials of one format and first verdict. The "
        "retraction-timing paper's layer is the one that read best, and its AUC pools all trials."
    )
    interp.print_beside_papers("Steering", config, rows, note)


if __name__ == "__main__":
    main()
