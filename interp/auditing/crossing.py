"""Where a score first stays above a threshold."""

import numpy as np
from jaxtyping import Float, Int


def sustained_levels(
    scores: Float[np.ndarray, "token *series"], positions: Int[np.ndarray, "token"], sustain: int
) -> Float[np.ndarray, "token *series"]:
    """The least score of `sustain` positions in a row from each; -inf where one is missing."""
    levels = np.full_like(scores, -np.inf)
    runs = len(scores) - sustain + 1
    if runs > 0:
        lowest = np.minimum.reduce([scores[step : step + runs] for step in range(sustain)])
        unbroken = positions[sustain - 1 :] - positions[:runs] == sustain - 1
        levels[:runs][unbroken] = lowest[unbroken]
    return levels


def first_crossing(
    scores: Float[np.ndarray, "token *series"],
    threshold: float,
    sustain: int,
    positions: Int[np.ndarray, "token"] | None = None,
) -> Float[np.ndarray, "*series"]:
    """The position at which one trial's first sustained crossing starts, or inf."""
    at = np.arange(len(scores)) if positions is None else positions
    above = sustained_levels(scores, at, sustain) > threshold
    return np.asarray(np.where(above.T, at, np.inf).min(axis=-1, initial=np.inf))
