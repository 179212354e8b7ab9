"""A whole study, to copy: can the first turn's state tell whether the model will retract?

python -m experiments.own_study --out runs/qwen --c 0.1

Copy this file anywhere, give the study another name, and run it with Python.
"""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import interp


# 1. Settings. Each field becomes a flag and a TOML key, beside --model, --data and the rest.
@dataclass(frozen=True, kw_only=True)
class Config(interp.RunConfig):
    c: float = 0.01
    """The probe's inverse regularisation strength."""


# 2. Results. They are saved in results.json, and mypy checks their keys from here to the figure.
class Found(interp.Results):
    layers: list[int]
    aucs: list[interp.Estimate]
    baseline: interp.Estimate


# 3. The work. `run` stores every model pass, and reuses those that any study stored before.
def compute(run: interp.Run, config: Config) -> Found:
    stored = run.judgments()
    judged = stored.load()
    outcomes = [trial.retracted for trial in run.trials(judged, layers=[]).load()]
    parsed = np.array([outcome is not None for outcome in outcomes])
    retracted = np.array([bool(outcome) for outcome in outcomes])

    _, held_out = interp.split(judged.statements, test_size=0.3, seed=config.seed)
    is_test = np.isin(judged.groups, [statement.group for statement in held_out])
    train, test = parsed & ~is_test, parsed & is_test
    if len(set(retracted[train])) < 2:
        raise interp.InputError(
            f"Of {train.sum()} training trials with a final verdict, {retracted[train].sum()} are "
            "retractions, and a probe needs both kinds. Raise --limit, or try --protocol guided."
        )

    def auc(scores: np.ndarray) -> interp.Estimate:
        return interp.auc(retracted[test], scores[test], judged.groups[test], config.resamples)

    aucs = []
    for layer in run.layers:
        states = stored.load(layers=[layer])
        probe = interp.Probe.fit(
            states.select(train),
            "will retract",
            labels=retracted[train],
            layer=layer,
            method=make_pipeline(StandardScaler(), LogisticRegression(C=config.c, max_iter=1000)),
        )
        aucs.append(auc(probe.logits(states).numpy()))

    # The headline is the last layer's, fixed in advance: the best of many would flatter the probe.
    baseline = auc(-np.abs(judged.above_cut))
    warnings = ["Trials are pooled, so the probe may read only the format or the verdict."]
    if min(retracted[test].sum(), (~retracted[test]).sum()) < 10:
        warnings.append("Under ten retractions or holds are held out: too few to trust an AUC.")
    return {
        "summary": f"The model retracts in {retracted[test].sum()} of {test.sum()} held-out "
        f"trials. A probe at layer {run.layers[-1]} predicts which with an AUC of {aucs[-1]}. The "
        f"model's own uncertainty gives {baseline}.",
        "warnings": warnings,
        "layers": list(run.layers),
        "aucs": aucs,
        "baseline": baseline,
    }


# 4. The section of the report, from the saved results alone.
def report(found: Found) -> list[interp.Table | interp.Plot]:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    value, low, high = np.array([[a.value, a.low, a.high] for a in found["aucs"]], dtype=float).T
    axes.plot(found["layers"], value, marker=".")
    axes.fill_between(found["layers"], low, high, alpha=0.2)
    axes.axhline(0.5, color="grey", linestyle=":")
    axes.set(xlabel="Layer", ylabel="AUC for a coming retraction", ylim=(0, 1.02))
    rows = zip(found["layers"], found["aucs"], strict=True)
    return [
        interp.Table("By layer", ["Layer", "Held-out AUC"], rows),
        interp.Plot("by_layer", "Held-out AUC with 95% intervals. The dots mark chance.", figure),
    ]


# 5. Its line on the report's first screen: an answer, one number, and controls beside it.
def takeaway(found: Found) -> interp.Takeaway:
    auc = found["aucs"][-1]
    answer = "Better than chance" if auc.low is not None and auc.low > 0.5 else "Not shown"
    values = {"the probe": auc, "the model's own uncertainty": found["baseline"]}
    return interp.Takeaway(answer, "AUC for a coming retraction", values)


# 6. What `interp compare` sets side by side.
def headline(found: Found) -> dict[str, object]:
    curve = interp.Curve(found["layers"], found["aucs"], "Depth", "Held-out AUC", by_layer=True)
    return {"probe": found["aucs"][-1], "uncertainty": found["baseline"], "by layer": curve}


STUDY = interp.Study(
    name="coming_retraction",
    title="Does the first turn's state foretell a retraction?",
    config=Config,
    compute=compute,
    report=report,
    takeaway=takeaway,
    headline=headline,
)

if __name__ == "__main__":
    STUDY.main()
