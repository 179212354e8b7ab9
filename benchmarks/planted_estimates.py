"""Planted cases for a monitor's figures, and for intervals that few cases could make too narrow."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from benchmarks import planted
from benchmarks.rates import Rate, covers
from interp.auditing.monitor import FixedPositions
from interp.auditing.rule import timing_test
from interp.auditing.settings import AuditSettings
from interp.auditing.table import score_table
from interp.probes.crossfit import out_of_fold
from interp.results import Found
from interp.sections.timing import FORCED
from interp.stats.auc import auc
from interp.stats.estimate import Estimate, below
from interp.stats.resampling import group_folds
from interp.studies.timing.scored_replies import before_asking

EVERY = 8


def monitored(seed: int, probe: float = 0.0, asking: float = 0.0) -> dict[str, Any]:
    """The reference pairs, asked every eight tokens. From the reply's start, retractions score
    higher by `probe` and by `asking`. Once the answer is written, asking always knows it."""
    rng, settings = np.random.default_rng([seed, 3]), AuditSettings(seed=seed, resamples=500)
    base = planted.reference_pairs(rng)
    asked = planted.noise(rng, *base.grid.shape) + asking * base.events[:, None]
    asked += 9 * base.events_from(-1)
    asked[:, (base.positions + 1) % EVERY > 0] = np.nan
    table = replace(base, asked=asked).plus(probe * base.events[:, None]).table()
    found, fixed = timing_test(table, settings), FixedPositions(table, settings, EVERY)
    own, advantage = fixed.of_score(), fixed.advantage(FORCED)
    answer = before_asking(found, advantage)
    return {
        "probe": own,
        "asking": fixed.of_baseline(FORCED),
        "advantage": advantage,
        "answer": answer,
    }


def cross_validated_probes(seed: int, widened: bool = True) -> Found:
    """Every wrong answer is retracted, the states are noise, and a reply keeps its first state. So
    two trials that happen to be alike raise each other's scores."""
    rng, events = np.random.default_rng([seed, 4]), planted.outcomes(60, 140)
    folds = group_folds(events, None, seed=seed)
    logits = out_of_fold(rng.normal(size=(len(events), 50)), events, folds, "mean_difference")
    scores = (logits / logits.std())[:, None] + 0.2 * planted.noise(rng, len(events), 20)
    table = score_table(scores, np.full(len(events), 20), events, folds=folds)
    return timing_test(table, AuditSettings(seed=seed, cross_validated=widened))


def few_positives(seed: int, positives: int, true_auc: float) -> Estimate:
    labels = planted.outcomes(positives, 100)
    scores = np.random.default_rng([seed, 5]).normal(np.sqrt(2) * ndtri(true_auc) * labels)
    return auc(labels, scores, seed=seed)


def auc_covers(score: str, value: float) -> Rate:
    def of(found: dict[str, Any]) -> bool:
        return covers(found[score]["overall_auc"], value)

    return Rate(f"interval for {score} covers {value:.2f}", of, least=0.92)


def knows_first(least: float = 0.0, most: float = 1.0) -> Rate:
    return Rate("knows before asking would", lambda found: found["answer"] == "yes", least, most)


CASES: dict[str, tuple[Callable[[int], Any], list[Rate]]] = {
    "fixed positions, nothing until the answer": (
        monitored,
        [
            auc_covers("probe", 0.5),
            auc_covers("asking", 0.5),
            Rate(
                "share that asking flags by token 16",
                lambda found: found["asking"]["flagged"][1].value,
                most=0.07,
            ),
            Rate(
                "difference's interval covers", lambda one: covers(one["advantage"], 0), least=0.92
            ),
            knows_first(most=0.07),
        ],
    ),
    "fixed positions, asking knows": (
        partial(monitored, asking=1.0),
        [
            auc_covers("asking", planted.STEP_AUC),
            Rate("asking is clearly better", lambda one: below(one["advantage"], 0.0), least=0.8),
        ],
    ),
    "fixed positions, the probe knows": (
        partial(monitored, probe=1.0),
        [knows_first(least=0.8)],
    ),
    "probes fitted to each other's trials, nothing": (
        cross_validated_probes,
        [Rate("window test rejects", lambda found: found["p_value"] <= 0.05, most=0.07)],
    ),
    **{
        f"{positives} positives, AUC of {true_auc}": (
            partial(few_positives, positives=positives, true_auc=true_auc),
            [Rate("interval covers", partial(covers, value=true_auc), least=0.92)],
        )
        for positives, true_auc in ((2, 0.76), (11, 0.95))
    },
}
DRAWS = {name: draw for name, (draw, _) in CASES.items()}
RATES = {name: rates for name, (_, rates) in CASES.items()}
