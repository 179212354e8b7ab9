"""How long a whole audit takes, at the second paper's size and at a multiple of it."""

import sys
import time

import numpy as np
import tyro

from benchmarks.planted import noise, step
from interp.auditing.api import audit

MOST_SECONDS = 10
MOST_GROWTH_A_MULTIPLE = 1.5
VOCABULARY = 5000


def seconds_for(times: int, null_directions: int, repeats: int) -> float:
    """The quickest of a few audits in which every check runs."""
    rng = np.random.default_rng(0)
    planted = step(rng, early=10, times=times)
    nulls = [noise(rng, 1, int(n), null_directions)[0].astype(np.float32) for n in planted.lengths]
    tokens = planted.ragged(rng.zipf(1.2, planted.grid.shape) % VOCABULARY)
    taken = []
    for _ in range(repeats):
        start = time.perf_counter()
        found = audit(**planted.inputs(), nulls=nulls, tokens=tokens)
        taken.append(time.perf_counter() - start)
    print(f"{len(nulls):>6,} trials: {min(taken):6.2f} s, {found['conclusion']}")
    return min(taken)


def main(times: int = 10, null_directions: int = 200, repeats: int = 2) -> None:
    """Exit with status 1 if the audit is too slow, or grows too fast.

    Args:
        times: The larger audit's trials, as a multiple of the paper's 657.
        null_directions: How many null scores each token has.
        repeats: How many times to run each size.
    """
    small, large = (seconds_for(size, null_directions, repeats) for size in (1, times))
    most = MOST_GROWTH_A_MULTIPLE * times
    print(f"Ratio {large / small:.1f}. Required: under {MOST_SECONDS} s, then at most {most:g}.")
    sys.exit(int(small >= MOST_SECONDS or large / small > most))


if __name__ == "__main__":
    tyro.cli(main)
