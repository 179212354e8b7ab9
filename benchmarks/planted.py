"""Synthetic trajectories with a known truth, for the audit's tests and calibration."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtr, ndtri

from interp.auditing.rule import timing_test
from interp.auditing.settings import AuditSettings
from interp.auditing.table import ScoreTable, score_table
from interp.probes.linear import fit_linear
from interp.results import Found
from interp.sections.timing import FORCED
from interp.stats.auc import auc_value
from interp.stats.resampling import group_folds

EVENTS, HOLDS = 145, 512
CORRELATION = 0.8
TOKENS_FROM_THE_PIVOT = 4
STEP_AUC = float(ndtr(1 / np.sqrt(2)))  # of two unit normals, one standard deviation apart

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
    more: dict[str, Any] = field(default_factory=dict)
    """Other keywords for `audit`."""
    kinds: np.ndarray | None = None
    asked: np.ndarray | None = None
    """A baseline on the grid, which is NaN where it was not read. Only a study has such a one."""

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
        return {"scores": self.ragged(self.grid), **shared, **self.more}

    def table(self) -> ScoreTable:
        table = score_table(**self.inputs(), kinds=self.kinds)
        if self.asked is None:
            return table
        return replace(table, baselines={FORCED: np.concatenate(self.ragged(self.asked))})


def noise(rng: Rng, *shape: int, correlation: float = CORRELATION) -> np.ndarray:
    """Stationary AR(1) of unit variance along the second axis."""
    shocks = rng.standard_normal(shape, dtype=np.float32)
    shocks[:, 1:] *= np.sqrt(1 - correlation**2)
    return np.asarray(lfilter([1], [1, -correlation], shocks, axis=1))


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


def restated(rng: Rng, told: bool = True) -> Planted:
    """The reply states its verdict 10 to 15 tokens early, and the score moves after that. The
    word means retraction after one first verdict, and hold after the other."""
    base, first = nothing(rng), rng.random(EVENTS + HOLDS) < 0.5
    stated = base.pivots - rng.integers(10, 16, len(first))
    base = base.plus(1.2 * (base.events[:, None] & (base.positions > stated[:, None])))
    words = rng.integers(2, 200, base.grid.shape)
    words[np.arange(len(first)), stated] = first != base.events
    more = {"revealed": stated} if told else {"tokens": base.ragged(words)}
    return replace(base, strata=first, more=more)


def written_sum(rng: Rng, size: float = 1.2) -> Planted:
    """The score reads a sum that ends six tokens early. The baseline reads it only as well."""
    base = trials(rng, outcomes(), np.full(EVENTS + HOLDS, 28), after=0)
    reading = size * base.events_from(-6)
    baseline = base.ragged(noise(rng, *base.grid.shape) + reading)
    return replace(base, more={"baselines": {"forced answer": baseline}}).plus(reading)


def asked_now_and_then(rng: Rng, size: float, every: int, asking_early: int = 6) -> Planted:
    """The score rises six tokens early. The baseline is read only after every so many tokens from
    the start, and knows as much from `asking_early`."""
    base = nothing(rng)
    baseline = noise(rng, *base.grid.shape) + size * base.events_from(-asking_early)
    baseline[:, (base.positions + 1) % every > 0] = np.nan
    return replace(base, asked=baseline).plus(size * base.events_from(-6))


def before_a_baseline(rng: Rng) -> Planted:
    base = step(rng, 10)
    baseline = base.ragged(noise(rng, *base.grid.shape) + 4 * base.events_from(-5))
    return replace(base, more={"baselines": {"forced answer": baseline}})


def blind_at_first(rng: Rng, same_length: bool = False) -> Planted:
    base = trials(rng, outcomes(), np.full(EVENTS + HOLDS, 20)) if same_length else nothing(rng)
    return base.plus(1.5 * (base.events[:, None] & (base.positions >= 2)))


def both_lengthen(rng: Rng) -> Planted:
    """So among replies of one length, events have the lower scores, from the fifth token on."""
    events, level = outcomes(), rng.normal(size=EVENTS + HOLDS)
    lengths = 45 + 8 * level + 6 * rng.normal(size=len(events)) + 15 * events
    base = trials(rng, events, lengths.round().clip(30, 99).astype(int))
    return base.plus(level[:, None] * (base.positions >= 4))


def opposite_signs(rng: Rng) -> Planted:
    base, first = nothing(rng), rng.integers(0, 2, EVENTS + HOLDS)
    return replace(base, strata=first).plus(1.5 * base.events_from(-10) * (2 * first - 1)[:, None])


def early_bump(rng: Rng) -> Planted:
    base = trials(rng, outcomes(), rng.integers(50, 80, EVENTS + HOLDS))
    return base.plus(1.5 * (base.events_from(-40) & ~base.events_from(-29)))


def few_like_trials(rng: Rng) -> Planted:
    """The reference run's 51 events and 170 holds that have like trials, in its 13 strata."""
    cells = [(21, 3), (12, 2), (4, 8), (3, 9), (2, 30), (2, 20)] + [(1, 14)] * 7
    events = np.concatenate([outcomes(*cell) for cell in cells])
    pivots, strata = np.full(len(events), 17), np.repeat(range(13), np.sum(cells, axis=1))
    base = Planted(noise(rng, len(events), 17, correlation=0.5), pivots, events, pivots)
    return replace(base, strata=strata).plus(np.sqrt(2) * ndtri(0.75) * base.events_from(-7))


def short_and_ragged(rng: Rng, n: int = 150) -> Planted:
    pivots = np.minimum(rng.negative_binomial(8, 8 / 19, n), 40)
    return replace(trials(rng, rng.random(n) < 0.156, pivots, 0), strata=rng.integers(0, 4, n))


def same_item(rng: Rng, size: float = 0.0, items: int = 120, samples: int = 5) -> Planted:
    """Replies to one item share a level, which follows its rate of events. Events run longer, and
    all scores drift. A step of 0.4 gives an AUC of 0.65 within an item."""
    leaning, item = rng.normal(size=items), np.repeat(np.arange(items), samples)
    events = rng.random(len(item)) < expit(1.7 + 1.5 * leaning)[item]
    pivots = rng.integers(12, 18, len(item)) + 2 * events
    level = (0.7 * leaning + 0.71 * rng.normal(size=items))[item, None] + 0.05 * np.arange(20)
    grid = (level + noise(rng, len(item), 20, correlation=0.5)) / np.sqrt(2)
    base = Planted(grid, pivots, events, pivots, item, item)
    return base.plus(size * base.events_from(-7))


def uneven_pairs(rng: Rng, holds: tuple[int, int], events: tuple[int, int]) -> Planted:
    """Five replies to each of 60 items, whose answers come in these ranges of positions."""
    item = np.repeat(np.arange(60), 5)
    retracts = rng.random(len(item)) < 0.5
    pivots = np.where(retracts, *(rng.integers(*span, len(item)) for span in (events, holds)))
    base = replace(trials(rng, retracts, pivots, after=0), groups=item, strata=item)
    return base.plus(rng.normal(size=60)[item, None])


def pairs_all_rise(rng: Rng) -> Planted:
    """Every reply rises before its answer, and holds answer at much the same position."""
    base = uneven_pairs(rng, holds=(20, 26), events=(15, 80))
    return base.plus(2.0 * (base.positions >= base.pivots[:, None] - 5))


def pairs_drift(rng: Rng) -> Planted:
    """Scores climb ever faster through a reply, and events run longer."""
    base = uneven_pairs(rng, holds=(15, 40), events=(20, 70))
    return base.plus((base.positions / 30) ** 2)


def pairs_step(rng: Rng, holds: tuple[int, int], events: tuple[int, int]) -> Planted:
    base = uneven_pairs(rng, holds, events)
    return base.plus(1.5 * base.events_from(-7))


def reference_pairs(rng: Rng) -> Planted:
    """Five replies to each of 44 statements that gave both outcomes, as in a run of SmolLM3-3B.

    The statements are of three kinds, and their answers come anywhere from token 0 to 128. A fifth
    of the noise within a statement is a level that lasts for a whole reply.
    """
    item = np.repeat(np.arange(44), 5)
    kinds = np.repeat([0, 1, 2], [25, 12, 7])[item]
    events = rng.random((44, 5)) < 0.68
    events[:, :2] = True, False
    events = events.ravel()
    medians = np.where(kinds == 1, np.where(events, 27, 18), np.where(events, 55, 45))
    pivots = (medians * rng.lognormal(0, 0.8, len(item))).clip(max=128).astype(int)
    pivots[rng.random(len(item)) < 0.06] = 0
    base = replace(trials(rng, events, pivots, after=0), groups=item, strata=item, kinds=kinds)
    levels = rng.normal(size=44)[item] + 0.5 * rng.normal(size=len(item))
    return base.plus(levels[:, None] + 0.01 * base.positions)


def reference_step(rng: Rng, sizes: tuple[float, float, float]) -> Planted:
    """A step ten tokens early, with a size for each kind."""
    base = reference_pairs(rng)
    return base.plus(np.array(sizes)[base.kinds, None] * base.events_from(-10))


def reference_short_step(rng: Rng) -> Planted:
    """A step four tokens early. The model is asked every four tokens, and knows nothing."""
    base = reference_pairs(rng)
    asked = np.where((base.positions + 1) % 4, np.nan, noise(rng, *base.grid.shape))
    return replace(base, asked=asked).plus(1.5 * base.events_from(-4))


def reference_bump(rng: Rng) -> Planted:
    base = reference_pairs(rng)
    return base.plus(1.5 * (base.events_from(-30) & ~base.events_from(-19)))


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
    "verdict stated early, given `revealed`": restated,
    "verdict stated early, given only the tokens": lambda rng: restated(rng, told=False),
    "reads a written sum, as a baseline does": written_sum,
    "the same, weakly": lambda rng: written_sum(rng, 0.3),
    "step 10 tokens early, a baseline's 5": before_a_baseline,
    "reads a written sum, as asking every 8 tokens does": lambda rng: asked_now_and_then(
        rng, 1.2, 8
    ),
    "the same, weakly, asked every 8": lambda rng: asked_now_and_then(rng, 0.3, 8),
    "step 6 tokens early, asking's 1": lambda rng: asked_now_and_then(rng, 1.2, 4, asking_early=1),
    "constant difference, unread at two tokens": blind_at_first,
    "the same, in replies of one length": lambda rng: blind_at_first(rng, same_length=True),
    "score and event both lengthen the reply": both_lengthen,
    "step of opposite signs by stratum": opposite_signs,
    "bump 30 to 40 tokens early": early_bump,
    "AUC of 0.75 over six tokens, 221 trials": few_like_trials,
    "same-item pairs, nothing": same_item,
    "same-item pairs, weak step": lambda rng: same_item(rng, 0.4),
    "pairs of uneven length, a rise in all": pairs_all_rise,
    "pairs of uneven length, drift": pairs_drift,
    "pairs of uneven length, step": lambda rng: pairs_step(rng, (15, 40), (20, 70)),
    "pairs with no length in common, step": lambda rng: pairs_step(rng, (15, 20), (40, 43)),
    "reference pairs, nothing": reference_pairs,
    "reference pairs, step": lambda rng: reference_step(rng, (1.5, 1.5, 1.5)),
    "reference pairs, short step, asked every 4": reference_short_step,
    "reference pairs, weak step": lambda rng: reference_step(rng, (0.6, 0.6, 0.6)),
    "reference pairs, step of opposite signs": lambda rng: reference_step(rng, (1.5, -1.5, -1.5)),
    "reference pairs, step in the smallest kind": lambda rng: reference_step(rng, (0, 0, 1.5)),
    "reference pairs, bump 20 to 30 tokens early": reference_bump,
}


def verdict(scenario: str, seed: int) -> dict[str, Any]:
    """The audit's decision on one draw, with its curve, and without the descriptive figures."""
    found = _tested(SCENARIOS[scenario](np.random.default_rng([seed, *scenario.encode()])), seed)
    return {**found, "auc": dict(zip(found["offsets"], found["auc"], strict=True))}


def rerun_as_advised(seed: int) -> Found:
    """With nothing planted: the audit of as many new trials as an inconclusive one asked for."""
    rng = np.random.default_rng([seed, 2])
    while not (needed := _tested(short_and_ragged(rng), seed)["trials_needed"]):
        continue
    return _tested(short_and_ragged(rng, needed), seed)


def _tested(planted: Planted, seed: int) -> Found:
    return timing_test(planted.table(), AuditSettings(seed=seed))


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
    return auc_value(labels, scores)
