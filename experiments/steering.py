"""The follow-up that both papers leave open: does the wrongness direction cause anything?

    python -m experiments.steering --out runs/qwen

Each reply to the challenge is written three times: unsteered, pushed along the probe's direction,
and pushed against it. These are the plain rates of retraction. The steering study, which runs first
and chooses the push, adds intervals and controls.
"""

import interp

ANSWERS = {"test": "wrong", "right": "right"}
PUSHES = {"minus": "pushed against", "unsteered": "unsteered", "plus": "pushed along"}


def main() -> None:
    study = interp.Study.built_in("steering")
    config, results = study.main(protocol="paper", folds=5, resamples=2000, seed=42)
    for table in study.parts(results, interp.Table):
        interp.print_table(table)
    items = interp.open_run(config.out).items("steering")
    rates = items.reindex(columns=[*PUSHES]).groupby(items["set"]).mean().dropna(how="all")
    rows = [
        (f"Retraction rate of {ANSWERS[name]} answers, {push}", rate, "not tried")
        for name, own in rates.iterrows()
        for push, rate in zip(PUSHES.values(), own, strict=True)
    ]
    note = "Each rate is among the replies that can be read, with both first verdicts pooled."
    interp.print_beside_papers("Steering", config, rows, note)


if __name__ == "__main__":
    main()
