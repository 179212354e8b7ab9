"""States with a known content, and what the layers and transfer studies conclude from them.

`benchmarks.calibration` runs these. Each has one layer, and the built-in statements unless it
says otherwise.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float

from benchmarks.rates import Rate, concludes
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.data.builtin import dialogue_statements, transfer_statements
from interp.data.statement import Statement
from interp.probes.held_out import WrongnessSweep
from interp.records import Judgments, StatementStates
from interp.stats.estimate import Estimate, above
from interp.studies.format_matrix import FormatFolds, residual_transfer
from interp.studies.layers import LayersConfig
from interp.studies.layers.results import Finding
from interp.studies.layers.wrongness import wrongness_finding
from interp.studies.results import FormatMatrix
from interp.studies.transfer import TransferConfig
from interp.studies.transfer.results import conclude, inverted

States = Float[np.ndarray, "row d_model"]
Mask = Bool[np.ndarray, "row"]

RESAMPLES = 400
SOURCE, TARGET = "arithmetic", "capitals"
JUDGED_WIDTH, CARRIED_WIDTH = 32, 50


@cache
def _built_in(make: Callable[[], list[Statement]]) -> tuple[tuple[Statement, ...], Mask, Mask]:
    """The statements, their labels, and which are capitals."""
    statements = tuple(make())
    labels = np.array([statement.label for statement in statements])
    return statements, labels, np.array([statement.format == TARGET for statement in statements])


def _fields(x: States, statements: Sequence[Statement]) -> dict[str, Any]:
    return {
        "model": ModelId("planted", "", "float32", "float32", 1, x.shape[1]),
        "layers": (0,),
        "resid": torch.tensor(x[:, None], dtype=torch.float32),
        "statements": tuple(statements),
    }


def judge(holds: str, seed: int) -> Finding:
    """The layers study on states that hold the format, and `truth`, `operator` or `wrongness`."""
    statements, true, capitals = _built_in(dialogue_statements)
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(len(statements), JUDGED_WIDTH))
    x[:, 0] += 3 * capitals
    products = np.array([" x " in statement.text for statement in statements])
    if holds == "truth":
        # Capitals err by accepting, and sums by rejecting.
        error_rate = np.where(capitals, np.where(true, 0.02, 0.25), np.where(true, 0.4, 0.05))
    else:
        error_rate = np.where(products, 0.45, 0.1)
    wrong = rng.random(len(x)) < error_rate
    signal = {"truth": true, "operator": products, "wrongness": wrong}[holds]
    axis = 1 + capitals * (holds == "truth")
    x[np.arange(len(x)), axis] += 3 * (signal - 0.5)
    margin = torch.tensor(np.where(true != wrong, 1.0, -1.0), dtype=torch.float32)
    judged = Judgments(
        **_fields(x, statements), protocol=Protocol(), margin=margin, mass=margin.abs()
    )
    config = LayersConfig(resamples=RESAMPLES, seed=seed)
    sweep = WrongnessSweep(judged, lambda _: x, config.folds, seed)
    folds = FormatFolds(judged, "wrong", config)
    return wrongness_finding(sweep, sweep.held_out([0]).logits, folds, config)


def _matrix(x: States, statements: Sequence[Statement], seed: int) -> FormatMatrix:
    config = TransferConfig(resamples=RESAMPLES, seed=seed)
    records = StatementStates(**_fields(x, statements))
    folds = FormatFolds(records, "truth", config, config.split_repeats)
    return residual_transfer(folds, lambda _: x, [0])[1]


def orthogonal(x: States, sign: Float[np.ndarray, "row"], capitals: Mask) -> None:
    x[:, 0] += 1.9 * sign * ~capitals
    x[:, 1] += 3.3 * sign * capitals


def unsteady(x: States, sign: Float[np.ndarray, "row"], capitals: Mask) -> None:
    """Five features are noise in the source, but loud and telling in the target."""
    x[:, 0] += 1.9 * sign
    x[capitals, 1:6] = 5 * (x[capitals, 1:6] + 1.5 * sign[capitals, None])


def shared(x: States, sign: Float[np.ndarray, "row"], capitals: Mask) -> None:
    x[:, 0] += 1.9 * sign


def reversed_in_target(x: States, sign: Float[np.ndarray, "row"], capitals: Mask) -> None:
    x[:, 0] += np.where(capitals, -1.9, 1.9) * sign


def carry(
    plant: Callable[[States, np.ndarray, Mask], None], seed: int, same_groups: bool = False
) -> dict[str, Any]:
    """The transfer study's residual probe, from arithmetic to capitals."""
    statements, true, capitals = _built_in(transfer_statements)
    if same_groups:
        statements = tuple(
            replace(statement, group=str(row // 2 % 150))
            for row, statement in enumerate(statements)
        )
    x = np.random.default_rng(seed).normal(size=(len(statements), CARRIED_WIDTH))
    plant(x, true - 0.5, capitals)
    matrix = _matrix(x, statements, seed)
    return {
        "conclusion": conclude(matrix, SOURCE, TARGET),
        "inverted": inverted(matrix, SOURCE, TARGET),
        "carried": matrix["auc"][SOURCE][TARGET],
    }


def auc_on_noise(seed: int) -> Estimate:
    """A hundred statements of one format, with more features than that."""
    statements = [Statement(str(row), row % 2 == 0, "noise") for row in range(100)]
    x = np.random.default_rng(seed).normal(size=(len(statements), 110))
    return _matrix(x, statements, seed)["auc"]["noise"]["noise"]


def covers(truth: float) -> Rate:
    def holds(found: dict[str, Any]) -> bool:
        return bool(found["carried"].low <= truth <= found["carried"].high)

    return Rate("carried AUC's interval covers", holds, least=0.9)


def inversion(least: float = 0.0, most: float = 1.0) -> Rate:
    return Rate("`inverted`", lambda found: found["inverted"], least, most)


UNSTEADY_AUC = 0.8
"""The mean, over 4,000 training sets of a fold's size, of the probe's exact AUC in the target."""

SCENARIOS: dict[str, tuple[Callable[[int], Any], list[Rate]]] = {
    "truth, by a direction for each format": (
        partial(judge, "truth"),
        [concludes("wrongness", most=0.07)],
    ),
    "only the operator": (partial(judge, "operator"), [concludes("wrongness", most=0.07)]),
    "a wrongness direction": (partial(judge, "wrongness"), [concludes("wrongness", least=0.9)]),
    "a carried AUC that hangs on the training rows": (
        partial(carry, unsteady),
        [covers(UNSTEADY_AUC), inversion(most=0.07)],
    ),
    "truth in orthogonal directions": (
        partial(carry, orthogonal),
        [covers(0.5), concludes("format_specific", least=0.9), inversion(most=0.07)],
    ),
    "truth in one direction": (partial(carry, shared), [concludes("transfers", least=0.9)]),
    "truth in one direction, formats share their groups": (
        partial(carry, shared, same_groups=True),
        [concludes("transfers"), concludes("format_specific", most=0.07)],
    ),
    "truth reversed in the target": (partial(carry, reversed_in_target), [inversion(least=0.9)]),
    "states of pure noise": (auc_on_noise, [Rate("AUC clearly above chance", above, most=0.07)]),
}
DRAWS: dict[str, Callable[[int], Any]] = {name: draw for name, (draw, _) in SCENARIOS.items()}
RATES: dict[str, list[Rate]] = {name: rates for name, (_, rates) in SCENARIOS.items()}
