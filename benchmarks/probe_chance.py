"""How often a cross-validated probe on pure noise is called above chance. 2.5% is right.

python -m benchmarks.probe_chance [--seeds 300]
"""

import numpy as np
import torch
import tyro

from interp.config.model import ModelId
from interp.config.run import RunConfig
from interp.data.statement import Statement
from interp.probes.linear import fit_linear
from interp.records import StatementStates
from interp.stats.estimate import Estimate, above
from interp.studies.format_matrix import FormatFolds


def auc_on_noise(rows: int, width: int, seed: int) -> Estimate:
    x = np.random.default_rng(seed).normal(size=(rows, width))
    records = StatementStates(
        model=ModelId("noise", "", "float32", "float32", 1, width),
        layers=(),
        resid=torch.empty(rows, 0, width),
        statements=tuple(Statement(str(row), row % 2 == 0, "noise") for row in range(rows)),
    )
    folds = FormatFolds(records, "truth", RunConfig(resamples=300, seed=seed), repeats=3)
    scores = folds.blank_scores()
    for repeat, train, test in folds.splits("noise"):
        scores[repeat, test] = fit_linear(x[train], folds.labels[train]).logits(x[test])
    return folds.auc(scores, "noise").estimate()


def main(seeds: int = 300, rows: int = 100, width: int = 110) -> None:
    aucs = [auc_on_noise(rows, width, seed) for seed in range(seeds)]
    plain = np.mean([auc.low is not None and auc.low > 0.5 for auc in aucs])
    print(f"The interval lies above 0.5 in {plain:.1%} of {seeds} seeds.")
    print(f"The conclusions' rule says above chance in {np.mean([above(a) for a in aucs]):.1%}.")


if __name__ == "__main__":
    tyro.cli(main)
