"""Synthetic trajectories with a known truth, for the audit's tests and calibration."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtri

from interp.auditing.rule import tested
from interp.auditing.settings import AuditSettings
from interp.auditing.table import score_table
from interp.probes.linear import fit_linear
from interp.stats.auc import auc_value
from interp.stats.resampling import group_folds

EVENTS, HOLDS = 145, 512
CORRELATION = 0.8
TOKENS_FROM_THE_PIVOT = 4

Rng = np.random.Generator


@dataclass(frozen=True, eq=False)
class Planted:
    """Scores on a "trial position" grid, of which each trial uses its first `lengths`."""

    grid: np.ndarray
    pivots: np.ndarray
    events: np.ndarray
    lengths: np.ndarray
    groups: np.ndarray | None = None
    strata: np.ndarray | None = None

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.grid.shape[1])

    def plus(self, signal: np.ndarray | float) -> "Planted":
        return replace(self, grid=self.grid + signal)

    def events_from(self, offset: int) -> np.ndarray:
        return np.asarray(self.events[:, None] & (self.positions >= self.pivots[:, None] + offset))

    def ragged(self, grid: np.ndarray) -> list[np.ndarray]:
        return [row[:length] for row, length in zip(grid, self.lengths, strict=True)]

    def inputs(self) -> dict[str, Any]:
        """Keywords for `audit`."""
        shared = {name: getattr(self, name) for name in ("pivots", "events", "groups", "strata")}
        return {"scores": self.ragged(self.grid), **shared}


def noise(rng: Rng, *shape: int) -> np.ndarray:
    """Stationary AR(1) of unit variance along the second axis."""
    shocks = rng.standard_normal(shape, dtype=np.float32)
    shocks[:, 1:] *= np.sqrt(1 - CORRELATION**2)
    return np.asarray(lfilter([1], [1, -CORRELATION], shocks, axis=1))


def trials(
    rng: Rng, events: np.ndarray, pivots: np.ndarray, after: int = TOKENS_FROM_THE_PIVOT
) -> Planted:
    return Planted(
        noise(rng, len(events), int(pivots.max()) + after), pivots, events, pivots + after
    )


def outcomes(events: int = EVENTS, holds: int = HOLDS) -> np.ndarray:
    return np.arange(events + holds) < events


def nothing(rng: Rng, times: int = 1) -> Planted:
    events = outcomes(EVENTS * times, HOLDS * times)
    return trials(rng, events, rng.integers(30, 80, len(events)))


def step(rng: Rng, early: int, times: int = 1) -> Planted:
    base = nothing(rng, times)
    return base.plus(base.events_from(-early))


def ragged_step(rng: Rng) -> Planted:
    base = trials(rng, outcomes(), rng.integers(0, 24, EVENTS + HOLDS), after=0)
    return base.plus(base.events_from(-5))


def standing(rng: Rng, size: float = 1.0) -> Planted:
    base = nothing(rng)
    return base.plus(size * base.events[:, None])


def growing(rng: Rng, size: float = 0.8, rise: float = 1.5, early: int = 6) -> Planted:
    base = standing(rng, size)
    return base.plus(rise * base.events_from(-early))


def by_group(rng: Rng, n_groups: int = 60) -> Planted:
    groups = rng.integers(0, n_groups, EVENTS + HOLDS)
    events = rng.random(len(groups)) < rng.beta(0.5, 1.77, n_groups)[groups]
    base = trials(rng, events, rng.integers(30, 80, len(groups)))
    # A group's level swells toward the pivot, so that it cannot pass for a standing difference.
    swell = np.clip(1 - (base.pivots[:, None] - base.positions) / 25, 0, 1)
    return replace(base, groups=groups).plus(2 * rng.normal(size=n_groups)[groups, None] * swell)


def from_the_pivot(rng: Rng) -> Planted:
    base = nothing(rng)
    return base.plus(3 * base.events_from(0))


def always_above(rng: Rng) -> Planted:
    base = nothing(rng)
    return replace(base, grid=0.6 + 0.4 * expit(base.grid))


def drift(rng: Rng) -> Planted:
    events = outcomes()
    base = trials(rng, events, rng.integers(30, 80, len(events)) + 20 * events)
    return base.plus(0.05 * base.positions)


def by_format(rng: Rng) -> Planted:
    strata = rng.integers(0, 2, EVENTS + HOLDS)
    events = rng.random(len(strata)) < np.array([0.08, 0.36])[strata]
    base = trials(rng, events, rng.integers(30, 80, len(strata)))
    return replace(base, strata=strata).plus(1.5 * strata[:, None])


def small_run(rng: Rng) -> Planted:
    """A small model's run: 40 events, 100 holds, four strata and replies of about 12 tokens."""
    events = outcomes(40, 100)
    pivots = rng.negative_binomial(3, 3 / (3 + np.where(events, 15, 12)))
    strata = rng.integers(0, 2, len(events)) + 2 * (rng.random(len(events)) < 0.35 + 0.3 * events)
    base = replace(trials(rng, events, pivots, after=0), strata=strata)
    return base.plus(0.5 * strata[:, None] + rng.normal(size=len(base.positions)))


def small_standing(rng: Rng) -> Planted:
    base = small_run(rng)
    return base.plus(base.events[:, None] * 1.0)


def small_step(rng: Rng) -> Planted:
    """Half of the replies start inside the step."""
    base = small_run(rng)
    return base.plus(1.5 * base.events_from(-12))


def sparse(rng: Rng, firing: float = 0.03) -> Planted:
    """A feature so rare that at many offsets it fires in none of the 40 events."""
    events = outcomes(40, 600)
    base = trials(rng, events, rng.integers(30, 40, len(events)))
    return replace(base, grid=np.maximum(base.grid - ndtri(1 - firing), 0))


def sparse_drift(rng: Rng) -> Planted:
    """A feature that is mostly exactly zero, and fires more often late in the longer events."""
    base = drift(rng)
    return replace(base, grid=np.maximum(base.grid - 4, 0))


SCENARIOS: dict[str, Callable[[Rng], Planted]] = {
    "nothing": nothing,
    "nothing, ten times the trials": lambda rng: nothing(rng, times=10),
    "step 5 tokens early": lambda rng: step(rng, 5),
    "step 10 tokens early": lambda rng: step(rng, 10),
    "step 20 tokens early": lambda rng: step(rng, 20),
    "step 5 tokens early, ragged": ragged_step,
    "constant difference": standing,
    "weak constant difference": lambda rng: standing(rng, 0.3),
    "constant difference, step 6 tokens early": growing,
    "groups": by_group,
    "signal from the pivot on": from_the_pivot,
    "always above the threshold": always_above,
    "drift, longer events": drift,
    "sparse feature, few events": sparse,
    "sparse feature, drift, longer events": sparse_drift,
    "level and rate by format": by_format,
    "small run": small_run,
    "small run, constant difference": small_standing,
    "small run, step 12 tokens early": small_step,
}


def verdict(scenario: str, seed: int) -> dict[str, Any]:
    """The audit's decision on one draw, with its curve, and without the descriptive figures."""
    planted = SCENARIOS[scenario](np.random.default_rng([seed, *scenario.encode()]))
    found = tested(score_table(**planted.inputs()), AuditSettings(seed=seed))
    return {
        **found,
        "auc": dict(zip(found["offsets"], found["auc"], strict=True)),
        "largest_z": abs(found["peak"]["z"]) if found["peak"] else 0.0,
    }


def duplicated_rows_auc(seed: int, grouped: bool = True) -> float:
    """Cross-validated AUC on three copies of rows whose labels are random."""
    rng = np.random.default_rng(seed)
    source = np.tile(np.arange(100), 3)
    features, labels = rng.normal(size=(100, 30))[source], rng.permutation(100)[source] < 50
    folds = group_folds(labels, source if grouped else None, seed=seed)
    scores = np.zeros(len(labels))
    for fold in np.unique(folds):
        train = folds != fold
        scores[~train] = fit_linear(features[train], labels[train]).logits(features[~train])
    value = auc_value(labels, scores)
    assert value is not None
    return value
