"""Before anything is steered: which rows serve for what, whether they suffice, and the cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from interp.config.studies import TRIALS_NEEDED, SteeringGrid
from interp.progress import notice
from interp.studies.steering.directions import RANDOM_DIRECTIONS, Directions
from interp.studies.steering.rule import NEGLIGIBLE

EXAMPLES_OF_A_KIND = 2


@dataclass(frozen=True)
class Sets:
    """The rows that serve for each purpose."""

    spread: list[int]
    """Right and wrong answers alike, whose unsteered states give a strength its unit."""
    selection: list[int]
    """For choosing the layer and strength."""
    test: list[int]
    right: list[int]
    """Right first answers from the test set's groups. They get only the tested push."""

    def names(self, count: int) -> list[str | None]:
        """The set that each of so many rows is in, leaving aside `spread`."""
        named = {row: name for name, rows in vars(self).items() if name != "spread" for row in rows}
        return [named.get(row) for row in range(count)]

    def capped(self, strata: np.ndarray, grid: SteeringGrid) -> "Sets":
        third = grid.trials and math.ceil(grid.trials / 3)
        return Sets(
            balanced_subset(self.spread, strata, third, grid.seed),
            balanced_subset(self.selection, strata, third, grid.seed),
            balanced_subset(self.test, strata, grid.trials, grid.seed),
            balanced_subset(self.right, strata, third, grid.seed),
        )


def balanced_subset(rows: list[int], strata: np.ndarray, most: int | None, seed: int) -> list[int]:
    """Rows from each stratum in turn, since each counts equally. A larger cap adds to a smaller."""
    shuffled = np.random.default_rng(seed).permutation(np.array(rows, dtype=int))
    turn = np.zeros(len(rows), dtype=int)
    for stratum in np.unique(strata[shuffled]):
        inside = strata[shuffled] == stratum
        turn[inside] = np.arange(inside.sum())
    return sorted(shuffled[np.argsort(turn, kind="stable")][:most].tolist())


def announce_shortfall(
    available: Sets, used: Sets, strata: np.ndarray, *, trials: str, data: str, raise_cap: str
) -> list[str]:
    """Say so if the test set is smaller than the study needs, and return that as a warning.

    `trials` names the test trials, `data` what a user can give more of, and `raise_cap` says how
    to use the trials that were passed over.
    """
    if not used.test or _balanced_size(strata[used.test]) >= TRIALS_NEEDED:
        return []
    has, needs = f"{len(used.test)} {trials}", str(TRIALS_NEEDED)
    names, counts = np.unique(strata[used.test], return_counts=True)
    each = TRIALS_NEEDED / len(names)
    if len(names) > 1:
        has += f" ({'; '.join(f'{name}: {n}' for name, n in zip(names, counts, strict=True))})"
        needs += f", or {math.ceil(each)} of each kind"
    mends = [raise_cap] if len(used.test) < len(available.test) else []
    if _balanced_size(strata[available.test]) < TRIALS_NEEDED:
        rarest = np.unique(strata[available.test], return_counts=True)[1].min()
        mends.append(f"give about {math.ceil(each / rarest)} times as many {data}")
    warning = (
        f"The steering test has {has}. To find a change of {2 * NEGLIGIBLE}, or to show that there "
        f"is none, it can need {needs}. For that many, {' and '.join(mends)}."
    )
    notice(warning)
    return [warning]


def announce_cost(sets: Sets, layers: Sequence[Directions], grid: SteeringGrid) -> None:
    """Say how many replies the study can come to, at most."""
    positive = max(len(at.positive) for at in layers)
    pushes = sum(len(sizes) * len(layers) + positive for sizes in grid.rounds)
    selection = len(sets.spread) + len(sets.selection) * (1 + 2 * pushes)
    test = len(sets.test) * (3 + 2 * max(len(at.controls) for at in layers))
    examples = 3 * min(len(sets.test), 2 * EXAMPLES_OF_A_KIND)
    notice(
        f"Steering will write at most {selection:,} replies to choose a push, and "
        f"{test + 3 * len(sets.right) + examples:,} to test it. If it beats the named controls, "
        f"random directions take up to {2 * RANDOM_DIRECTIONS * len(sets.test):,} more."
    )


def _balanced_size(strata: np.ndarray) -> int:
    """How many trials, divided evenly among the strata, would give as narrow an interval."""
    counts = np.unique(strata, return_counts=True)[1]
    return round(len(counts) ** 2 / float((1 / counts).sum()))
