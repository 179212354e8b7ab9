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
from scipy.special import ndtr

from benchmarks.rates import Rate, concludes
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.config.studies import LayersConfig, TransferConfig
from interp.data.builtin import dialogue_statements, transfer_statements
from interp.data.statement import Statement
from interp.probes.held_out import WrongnessSweep
from interp.probes.linear import fit_linear
from interp.records import Judgments, StatementStates
from interp.results import Found
from interp.stats.estimate import Estimate, above, below
from interp.studies.formats import FormatFolds, residual_transfer, text_scores
from interp.studies.layers import wrongness_finding
from interp.studies.transfer.left_out import left_out_results
from interp.studies.transfer.rule import conclude, inverted

States = Float[np.ndarray, "row d_model"]
Mask = Bool[np.ndarray, "row"]

RESAMPLES = 400
SOURCE, TARGET = "arithmetic", "capitals"
JUDGED_WIDTH, CARRIED_WIDTH = 32, 50
REFERENCE_ERRORS = {(SOURCE, True): 81, (SOURCE, False): 25, (TARGET, True): 10, (TARGET, False): 1}
"""How many statements of each format and label the reference run gets wrong in float32."""
TOPICS = {"large": 300, "middling": 120, "small": 60, "another small": 60}
TOPIC_WIDTH, SHARED_LAYER, SHARED_SIGNAL = 12, 1, 1.9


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


def judge(holds: str, seed: int) -> Found:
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
    return _finding(x, wrong, seed)


def _reference_errors(rng: np.random.Generator) -> Mask:
    _, true, capitals = _built_in(dialogue_statements)
    wrong = np.zeros_like(true)
    for (name, label), count in REFERENCE_ERRORS.items():
        rows = np.flatnonzero((capitals == (name == TARGET)) & (true == label))
        wrong[rng.choice(rows, count, replace=False)] = True
    return wrong


def judge_as_reference(holds: str, seed: int) -> Found:
    """The layers study with the reference run's errors. The states hold the format and the
    verdict, and `nothing` more, `truth` or `wrongness`."""
    _, true, capitals = _built_in(dialogue_statements)
    rng = np.random.default_rng(seed)
    wrong, x = _reference_errors(rng), rng.normal(size=(len(true), JUDGED_WIDTH))
    signal = {"nothing": np.zeros_like(true), "truth": true, "wrongness": wrong}[holds]
    x[:, :3] += 3 * np.column_stack([capitals, true != wrong, signal])
    return _finding(x, wrong, seed)


def _finding(x: States, wrong: Mask, seed: int) -> Found:
    statements, true, _ = _built_in(dialogue_statements)
    margin = torch.tensor(np.where(true != wrong, 1.0, -1.0), dtype=torch.float32)
    judged = Judgments(
        **_fields(x, statements), protocol=Protocol(), margin=margin, mass=margin.abs()
    )
    config = LayersConfig(resamples=RESAMPLES, seed=seed)
    sweep = WrongnessSweep(judged, lambda _: x, config.folds, seed)
    folds = FormatFolds(judged, "wrong", config)
    return wrongness_finding(sweep, sweep.held_out([0]).logits, folds)


def _folds(records: StatementStates, seed: int) -> FormatFolds:
    config = TransferConfig(resamples=RESAMPLES, seed=seed)
    return FormatFolds(records, "truth", config, config.split_repeats)


def _matrix(x: States, statements: Sequence[Statement], seed: int) -> Found:
    folds = _folds(StatementStates(**_fields(x, statements)), seed)
    return residual_transfer(folds, folds.fit(lambda _: x, [0]), [0])[1]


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
    return _carried(_matrix(x, statements, seed))


def carry_from_few(skewed: bool, seed: int) -> dict[str, Any]:
    """One direction in both formats, learnt from 60 statements. Or, if `skewed`, with classes of
    the sizes that the reference run's errors have."""
    rng = np.random.default_rng(seed)
    if skewed:
        labels, capitals = _reference_errors(rng), _built_in(dialogue_statements)[2]
    else:
        labels, capitals = np.arange(360) % 2 == 0, np.arange(360) >= 60
    statements = [
        Statement(str(row), bool(label), TARGET if capitals[row] else SOURCE)
        for row, label in enumerate(labels)
    ]
    x = rng.normal(size=(len(labels), TOPIC_WIDTH))
    x[:, 0] += 1.4 * labels
    return _carried(_matrix(x, statements, seed))


def _carried(matrix: Found) -> dict[str, Any]:
    return {
        "conclusion": conclude(matrix, SOURCE, TARGET),
        "inverted": inverted(matrix, SOURCE, TARGET),
        "carried": matrix["auc"][SOURCE][TARGET],
    }


def auc_on_noise(seed: int) -> Estimate:
    """A hundred statements of one format, with more features than that."""
    statements = [Statement(str(row), row % 2 == 0, "noise") for row in range(100)]
    x = np.random.default_rng(seed).normal(size=(len(statements), 110))
    auc: Estimate = _matrix(x, statements, seed)["auc"]["noise"]["noise"]
    return auc


def beside_leaking_text(signal: float, seed: int) -> dict[str, Estimate]:
    """A probe of the capitals, where each held-out city was trained on with the other label."""
    statements = [one for one in _built_in(transfer_statements)[0] if one.format == TARGET]
    x = np.random.default_rng(seed).normal(size=(len(statements), 1))
    x[:, 0] += signal * np.array([one.label for one in statements])
    folds = _folds(StatementStates(**_fields(x, statements)), seed)
    probe = residual_transfer(folds, folds.fit(lambda _: x, [0]), [0])[0][TARGET][TARGET]
    trains = folds.trains(TARGET)
    scores = text_scores(folds.labels, trains, [one.text for one in statements])
    text = folds.auc(folds.held_out(scores))
    return {"text": text.estimate(), "advantage": probe.advantage(text)}


def leave_out(seed: int) -> Found:
    """What a probe of the other topics makes of a small one. Layer 0 is noise, the next holds truth
    in one direction, and the last holds it more clearly, in a direction for each topic."""
    topics = np.repeat(np.arange(len(TOPICS)), list(TOPICS.values()))
    labels, names = np.arange(len(topics)) % 2 == 0, list(TOPICS)
    statements = [Statement(str(row), row % 2 == 0, names[at]) for row, at in enumerate(topics)]
    x = np.random.default_rng(seed).normal(size=(3, len(labels), TOPIC_WIDTH))
    x[SHARED_LAYER, :, 0] += SHARED_SIGNAL * labels
    x[-1, np.arange(len(labels)), topics] += 3.3 * labels
    records = StatementStates(**_fields(x[0], statements))
    folds = _folds(records, seed)
    sweeps = folds.fit(x.__getitem__, range(len(x)))
    own = residual_transfer(folds, sweeps, [])[0]
    return left_out_results(records, folds, sweeps, x.__getitem__, own)["small"]


@cache
def left_out_auc() -> float:
    """The mean, over training sets of a fold's size, of a probe's exact AUC at the shared layer."""
    labels = np.arange((sum(TOPICS.values()) - TOPICS["small"]) * 4 // 5) % 2 == 0
    x = np.random.default_rng(0).normal(size=(200, len(labels), TOPIC_WIDTH))
    x[:, :, 0] += SHARED_SIGNAL * labels
    weights = np.array([fit_linear(one, labels).weights for one in x])
    cosines = weights[:, 0] / np.linalg.norm(weights, axis=1)
    return float(ndtr(SHARED_SIGNAL * cosines / np.sqrt(2)).mean())


def _contains(estimate: Estimate, truth: float) -> bool:
    return estimate.low is not None and not above(estimate, truth) and not below(estimate, truth)


def covers(truth: float) -> Rate:
    return Rate("carried AUC's interval covers", lambda one: _contains(one["carried"], truth), 0.9)


def inversion(least: float = 0.0, most: float = 1.0) -> Rate:
    return Rate("`inverted`", lambda found: found["inverted"], least, most)


UNSTEADY_AUC = 0.8
"""The mean, over 4,000 training sets of a fold's size, of the probe's exact AUC in the target."""
LEAD = float(ndtr(SHARED_SIGNAL / np.sqrt(2))) - 0.5
"""By how much the planted feature's AUC exceeds chance."""

SCENARIOS: dict[str, tuple[Callable[[int], Any], list[Rate]]] = {
    "truth, by a direction for each format": (
        partial(judge, "truth"),
        [concludes("wrongness", most=0.07)],
    ),
    "only the operator": (partial(judge, "operator"), [concludes("wrongness", most=0.07)]),
    "a wrongness direction": (partial(judge, "wrongness"), [concludes("wrongness", least=0.9)]),
    "reference errors, only format and verdict": (
        partial(judge_as_reference, "nothing"),
        [
            concludes("no_signal", least=0.93),
            Rate(
                "headline interval covers chance",
                lambda one: _contains(one["held_out_auc"], 0.5),
                0.9,
            ),
        ],
    ),
    "reference errors, and truth": (
        partial(judge_as_reference, "truth"),
        [concludes("wrongness", most=0.07)],
    ),
    "reference errors, and wrongness": (
        partial(judge_as_reference, "wrongness"),
        [concludes("wrongness", least=0.9)],
    ),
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
    "one noisy direction, 60 statements to train on": (
        partial(carry_from_few, False),
        [concludes("format_specific", most=0.07), concludes("inconclusive")],
    ),
    "one noisy direction, classes as skewed as the reference errors": (
        partial(carry_from_few, True),
        [concludes("format_specific", most=0.07), concludes("inconclusive")],
    ),
    "text that leaks the other label, a probe of noise": (
        partial(beside_leaking_text, 0.0),
        [
            Rate("the text's own AUC", lambda one: one["text"].value, most=0.3),
            Rate("probe clearly beats the text", lambda one: above(one["advantage"], 0), most=0.07),
        ],
    ),
    "text that leaks the other label, a probe of truth": (
        partial(beside_leaking_text, SHARED_SIGNAL),
        [Rate("advantage's interval covers", lambda one: _contains(one["advantage"], LEAD), 0.9)],
    ),
    "a format left out, one layer shared and a better one not": (
        leave_out,
        [
            Rate(
                "every fold finds the layer",
                lambda one: {*one["chosen_layers"]} == {SHARED_LAYER},
                0.9,
            ),
            Rate(
                "left-out AUC's interval covers",
                lambda one: _contains(one["auc"], left_out_auc()),
                0.9,
            ),
        ],
    ),
    "states of pure noise": (auc_on_noise, [Rate("AUC clearly above chance", above, most=0.07)]),
}
DRAWS: dict[str, Callable[[int], Any]] = {name: draw for name, (draw, _) in SCENARIOS.items()}
RATES: dict[str, list[Rate]] = {name: rates for name, (_, rates) in SCENARIOS.items()}
