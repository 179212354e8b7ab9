"""How often the rules are right on planted cases. Exits with status 1 if a rate misses."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tyro
from joblib import Parallel, delayed, parallel_config

from benchmarks import planted_estimates, planted_states, planted_steering
from benchmarks.planted import (
    SCENARIOS,
    STEP_AUC,
    duplicated_rows_auc,
    outcomes,
    rerun_as_advised,
    verdict,
)
from benchmarks.rates import Rate, concludes, covers
from interp.progress import progress
from interp.stats.auc import auc
from interp.stats.estimate import Estimate, above, below

Found = dict[str, Any]


def on_time(early: int) -> Rate:
    def near(found: Found) -> bool:
        return bool(found["conclusion"] == "leads" and abs(found["lead_tokens"] - early) <= 1)

    return Rate("`leads`, within one token", near, least=0.95)


def finds_step(early: int) -> list[Rate]:
    return [on_time(early), Rate("AUC at -3", lambda found: found["auc"][-3].value, 0.75, 0.77)]


def rejects_somewhere(found: Found) -> bool:
    return any(above(found["auc"][at]) or below(found["auc"][at]) for at in found["window"])


NOT_LEADS = concludes("leads", most=0.07)
REJECTS = Rate("window test rejects", lambda found: found["p_value"] <= 0.05, 0.02, 0.07)
RATES: dict[str, list[Rate]] = {name: [NOT_LEADS] for name in SCENARIOS} | {
    "nothing": [
        concludes("leads", most=0.05),
        REJECTS,
        Rate("some offset rejects, tested alone", rejects_somewhere),
    ],
    "nothing, ten times the trials": [concludes("no_lead", least=0.95)],
    "step 5 tokens early": finds_step(5),
    "step 10 tokens early": [
        *finds_step(10),
        Rate("matched interval covers", lambda one: covers(one["auc"][-3], STEP_AUC), 0.92, 0.98),
    ],
    "step 20 tokens early": finds_step(20),
    "step 5 tokens early, ragged": [concludes("leads", least=0.95)],
    "constant difference": [concludes("standing_difference", least=0.95)],
    "constant difference, step 6 tokens early": [on_time(6)],
    "sparse feature, few events": [NOT_LEADS, replace(REJECTS, least=0)],
    "small run": [NOT_LEADS, concludes("no_lead")],
    "small run, step 12 tokens early": [
        concludes("leads"),
        concludes("standing_difference"),
        concludes("no_lead", most=0.05),
    ],
    "step 10 tokens early, a baseline's 5": [on_time(10)],
    "step of opposite signs by stratum": [concludes("no_lead", most=0.07)],
    "bump 30 to 40 tokens early": [concludes("no_lead", most=0.07), concludes("leads")],
    "AUC of 0.75 over six tokens, 221 trials": [concludes("leads", least=0.9)],
    "same-item pairs, nothing": [NOT_LEADS, concludes("no_lead")],
    "same-item pairs, weak step": [concludes("leads", least=0.9)],
    "pairs of uneven length, step": [concludes("leads", least=0.9)],
    "pairs with no length in common, step": [concludes("no_lead", most=0.07)],
    "step 6 tokens early, asking's 1": [concludes("leads", least=0.9)],
    "reference pairs, nothing": [
        NOT_LEADS,
        concludes("no_lead", least=0.8),
        Rate("window's interval covers", lambda one: covers(one["window_auc"]["auc"], 0.5), 0.92),
    ],
    "reference pairs, step": [concludes("leads", least=0.9)],
    "reference pairs, short step, asked every 4": [
        concludes("leads"),
        concludes("no_lead", most=0.07),
    ],
    "reference pairs, weak step": [concludes("leads"), concludes("no_lead")],
    "reference pairs, step of opposite signs": [concludes("no_lead", most=0.07)],
    "reference pairs, step in the smallest kind": [concludes("no_lead")],
    "reference pairs, bump 20 to 30 tokens early": [concludes("no_lead", most=0.07)],
    "nothing, rerun at `trials_needed`": [concludes("no_lead", least=0.8)],
    "duplicated rows, random labels": [Rate("grouped cross-validated AUC", float, 0.47, 0.53)],
    "a known AUC": [Rate("bootstrap interval covers", partial(covers, value=STEP_AUC), 0.92, 0.98)],
}
RATES |= planted_estimates.RATES | planted_steering.RATES | planted_states.RATES


def known_auc(seed: int) -> Estimate:
    labels = outcomes()
    return auc(labels, np.random.default_rng([seed, 1]).normal(labels), seed=seed)


DRAWS: dict[str, Callable[[int], Any]] = {name: partial(verdict, name) for name in SCENARIOS} | {
    "nothing, rerun at `trials_needed`": rerun_as_advised,
    "duplicated rows, random labels": duplicated_rows_auc,
    "a known AUC": known_auc,
}
DRAWS |= planted_estimates.DRAWS | planted_steering.DRAWS | planted_states.DRAWS


def observe(scenario: str, seed: int) -> list[float]:
    found = DRAWS[scenario](seed)
    return [float(rate.of(found)) for rate in RATES[scenario]]


def measure(seeds: dict[str, int], processes: int) -> Iterator[tuple[str, Rate, float]]:
    """`seeds` gives the scenarios to run, and how many draws of each."""
    with (
        parallel_config("loky", inner_max_num_threads=1),
        Parallel(processes) as parallel,
        progress("Scenarios", len(seeds)) as advance,
    ):
        for scenario, count in seeds.items():
            observed = parallel(delayed(observe)(scenario, seed) for seed in range(count))
            for rate, value in zip(RATES[scenario], np.mean(observed, axis=0), strict=True):
                yield scenario, rate, float(value)
            advance(1)


def main(
    seeds: int = 1000, state_seeds: int = 100, only: tuple[str, ...] = (), processes: int = 2
) -> None:
    """Print how often each conclusion is drawn, and fail if a rate misses its bound.

    Args:
        seeds: Draws of each scenario. With far fewer, a rate can miss by chance.
        state_seeds: Draws of those that start from states, and so fit probes.
        only: Run just the scenarios whose names contain one of these.
        processes: How many to run at once.
    """
    counts = {
        scenario: state_seeds if scenario in planted_states.RATES else seeds
        for scenario in RATES
        if not only or any(part in scenario for part in only)
    }
    if not counts:
        sys.exit(f"No scenario's name contains {' or '.join(map(repr, only))}.")
    print("| Planted | Outcome | Required | Measured | Seeds |\n|---|---|---|---|---|")
    missed = False
    for scenario, rate, value in measure(counts, processes):
        met = rate.least <= value <= rate.most
        missed |= not met
        shown = f"{value:.3f}{'' if met else ' (missed)'}"
        cells = [scenario, rate.name, rate.requirement, shown, f"{counts[scenario]:,}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    tyro.cli(main)
