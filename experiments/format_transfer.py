"""The first paper: a token probe trained on arithmetic, and tested on capital cities.

    python -m experiments.format_transfer --model HuggingFaceTB/SmolLM2-360M-Instruct

Told to end a statement with a period, a model is less willing to after a false one. The probe reads
that from the next token's probabilities. This is the paper's method with no controls. The transfer
study, which runs first and stores the passes, has those.
"""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import interp


def papers_sets(seed: int) -> list[interp.Statement]:
    return interp.arithmetic(600, seed) + interp.capitals(300, seed=seed)


def probabilities(ended: Any, tokens: np.ndarray) -> np.ndarray:
    """Each token's probability after each statement, or zero where it is not a likely one."""
    is_there = ended.top_ids.numpy()[:, :, None] == tokens
    return np.asarray((is_there * ended.top_probs.numpy()[:, :, None]).sum(axis=1), dtype=float)


def telling_tokens(ended: Any, count: int) -> np.ndarray:
    """The tokens whose probability differs most between true and false statements, by Cohen's d."""
    seen = np.unique(ended.top_ids.numpy())
    sizes = []
    for some in np.array_split(seen, len(seen) // 256 + 1):
        table = probabilities(ended, some)
        true, false = table[ended.labels], table[~ended.labels]
        variance = (len(true) * true.var(0) + len(false) * false.var(0)) / (len(table) - 2)
        sizes.append(abs(true.mean(0) - false.mean(0)) / np.sqrt(variance).clip(min=1e-12))
    return np.asarray(seen[np.argsort(-np.concatenate(sizes), kind="stable")[:count]])


def classifier() -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=10_000, tol=1e-8))


def method(source: Any, target: Any, config: Any) -> dict[str, interp.Estimate]:
    """The probe's AUCs, from what the model would write after the statements of two formats."""
    train, test = train_test_split(
        np.arange(len(source)),
        test_size=config.test_size,
        stratify=source.labels,
        random_state=config.seed,
    )
    training = source.select(train)
    tokens = telling_tokens(training, config.probe_tokens)
    probe = classifier().fit(probabilities(training, tokens), training.labels)

    def auc(ended: Any) -> interp.Estimate:
        return interp.auc(ended.labels, probe.decision_function(probabilities(ended, tokens)))

    # The paper chooses this probe's tokens on all of the target, before its folds.
    own = probabilities(target, telling_tokens(target, config.probe_tokens))
    folds = StratifiedKFold(config.folds, shuffle=True, random_state=config.seed)
    within = cross_val_predict(
        classifier(), own, target.labels, cv=folds, method="decision_function"
    )
    return {
        "in the source": auc(source.select(test)),
        "carried to the target": auc(target),
        "trained within the target": interp.auc(target.labels, within),
    }


def main() -> None:
    study = interp.Study.built_in("transfer")
    config, results = study.main(
        placement="plain", top_k=50, probe_tokens=50, test_size=0.2, seed=42
    )
    names = results["source"], results["target"]
    if results["conclusion"] == "not_testable" or None in names or config.train_on:
        print("The paper's table needs one source and one target, with enough statements in each.")
        return
    with interp.open_run(config) as run:
        statements = run.statements(papers_sets)
        ended = run.commitments(statements, config.placement, config.top_k).load()
    source, target = (ended.select(ended.formats == name) for name in names)
    published = ["0.968 [0.935, 0.993]", "0.649 [0.583, 0.708]", "0.990 [0.980, 0.998]"]
    aucs = zip(method(source, target, config).items(), published, strict=True)
    rows: list[tuple[str, Any, str]] = [(f"AUC {name}", auc, paper) for (name, auc), paper in aucs]
    for own, means in ((source, ("0.921", "0.567")), (target, ("0.971", "0.986"))):
        for label, paper in zip((True, False), means, strict=True):
            name = f"P(period), {str(label).lower()} {own.formats[0]}"
            rows.append((name, float(own.period[own.labels == label].mean()), paper))
    note = (
        f"This run goes from {names[0]} to {names[1]}, and the paper from arithmetic to capitals."
    )
    interp.print_beside_papers("Format transfer, by the paper's method", config, rows, note)


if __name__ == "__main__":
    main()
