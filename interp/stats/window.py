"""One test for many correlated statistics, by a multiplier bootstrap over groups."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from interp.stats.resampling import Count, Seed

SIGNS_A_BATCH = 2**20
DRAWS_IN_THE_TAIL = 10
ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Deviations:
    """Statistics that are zero under the null hypothesis, with what each group adds to them."""

    values: Float[np.ndarray, "column"]
    parts: Float[np.ndarray, "group column"]
    shuffled: Float[np.ndarray, "trial column"]
    """The signed size that each trial's part would have if the labels were permuted."""

    @property
    def errors(self) -> Float[np.ndarray, "column"]:
        """Never under the permutation error. When a rare feature happens to fire in no event, the
        observed parts miss most of the variance, just as the statistic is furthest from zero."""
        return np.asarray(np.maximum(_norms(self.parts), _norms(self.shuffled)))

    @property
    def z(self) -> Float[np.ndarray, "column"]:
        return np.asarray(self.values / _nonzero(self.errors))

    def __sub__(self, other: "Deviations") -> "Deviations":
        return Deviations(
            self.values - other.values, self.parts - other.parts, self.shuffled - other.shuffled
        )


@dataclass(frozen=True, eq=False)
class WindowTest:
    p_value: float
    critical: float
    """The |z| that chance exceeds anywhere in the window with probability alpha."""
    sides: np.ndarray
    """For each column: 1 above the simultaneous band, -1 below it, 0 inside."""


def window_test(
    deviations: Deviations, alpha: float = 0.05, resamples: Count = 2000, seed: Seed = 42
) -> WindowTest:
    """Compare the largest |z| with its values when each group's part is given a random sign.

    The parts are not centred on the estimate. That imposes the null hypothesis, and holds the
    level with few events or groups, where centred parts give too small an error.
    """
    draws = max(int(resamples), math.ceil(DRAWS_IN_THE_TAIL / alpha))
    peaks = _peaks_by_chance(deviations.parts / _nonzero(_norms(deviations.parts)), draws, seed)
    critical = float(np.sort(peaks)[-math.floor(alpha * (draws + 1))])
    size = np.abs(deviations.z) - ROUNDING
    return WindowTest(
        p_value=(1 + int((peaks >= size.max()).sum())) / (draws + 1),
        critical=critical,
        sides=np.where(size > critical, np.sign(deviations.values), 0).astype(int),
    )


def _peaks_by_chance(
    parts: Float[np.ndarray, "group column"], draws: int, seed: Seed
) -> Float[np.ndarray, "draw"]:
    rng = np.random.default_rng(seed)
    single = parts.astype(np.float32)
    batch = max(1, SIGNS_A_BATCH // len(parts))
    peaks = []
    for done in range(0, draws, batch):
        shape = (min(batch, draws - done), math.ceil(len(parts) / 8))
        plus = np.unpackbits(rng.integers(0, 256, shape, dtype=np.uint8), axis=1, count=len(parts))
        sums = 2 * (plus.astype(np.float32) @ single) - single.sum(axis=0)
        peaks.append(np.abs(sums).max(axis=1))
    return np.concatenate(peaks)


def _norms(parts: Float[np.ndarray, "part column"]) -> Float[np.ndarray, "column"]:
    return np.asarray(np.linalg.norm(parts, axis=0))


def _nonzero(errors: Float[np.ndarray, "column"]) -> Float[np.ndarray, "column"]:
    """A column in which every comparison ties has no error, and a z of zero."""
    return np.where(errors > 0, errors, np.inf)
