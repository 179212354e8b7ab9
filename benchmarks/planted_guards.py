"""How often a certified threshold breaks its promise, on scores whose true error rates are known.

python -m benchmarks.planted_guards
"""

from typing import Any

import numpy as np
from scipy.stats import norm

import interp

RISK = 0.1
SEEDS = 1000
JITTER = 0.1
"""The deviation of near copies' scores from each other's."""
CASES: dict[str, dict[str, Any]] = {
    "independent answers": {"separation": 2.5, "wrong_share": 0.38},
    "ten near copies of each": {"separation": 2.5, "wrong_share": 0.38, "copies": 10},
    "unequal groups of near copies": {"separation": 2.5, "wrong_share": 0.38, "copies": None},
    "a weak signal": {"separation": 1.2, "wrong_share": 0.3},
    "no signal, and 10.5% errors": {"separation": 0.0, "wrong_share": 0.105},
}


def planted_guard(
    seed: int, separation: float, wrong_share: float, copies: int | None = 1, grouped: bool = True
) -> tuple[bool, float]:
    """Whether the promise is broken, and the share of all new answers that would be accepted.

    There are 600 groups. Scores are Gaussian, and higher by `separation` for wrong answers. With
    `copies` None, a group has five on average.
    """
    rng = np.random.default_rng(seed)
    wrong = rng.random(600) < wrong_share
    groups = np.repeat(np.arange(600), copies or rng.geometric(0.2, 600))
    scores = (rng.normal(size=600) + separation * wrong)[groups] + rng.normal(
        0, JITTER, len(groups)
    )
    threshold = interp.certify(scores, wrong[groups], RISK, groups if grouped else None).threshold
    if threshold is None:
        return False, 0.0
    below = norm.cdf(threshold, [separation, 0], np.hypot(1, JITTER))
    errors, right = below * [wrong_share, 1 - wrong_share]
    return bool(errors / (errors + right) > RISK), float(errors + right)


if __name__ == "__main__":
    rows = []
    for name, case in CASES.items():
        broken, coverage = np.mean([planted_guard(seed, **case) for seed in range(SEEDS)], axis=0)
        rows.append([name, f"{broken:.1%}", f"{coverage:.0%}"])
    interp.print_table(interp.Table(f"{SEEDS} seeds", ["Case", "Promise broken", "Accepted"], rows))
