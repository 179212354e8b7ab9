"""The data of the report's token view, which the timing and replay studies both fill."""

from collections.abc import Iterable

import numpy as np
from scipy.special import expit, logit

from interp.auditing.table import first_crossing
from interp.results import Found

MOST_TRIALS = 1000


def series(
    name: str,
    layer: int,
    logits: Iterable[np.ndarray | None],
    sustain: int,
    about: str | None = None,
    folds: Iterable[int] | None = None,
    thresholds: Iterable[float] | float = 0.5,
) -> Found:
    """One score at each token of each trial that is shown, or None for a trial that lacks it.

    A crossing is marked at `sustain` tokens in a row above the threshold, and never if that is 0.
    `about` takes the place of the layer. Each of the `folds` has a scale of its own.
    """
    each = list(logits)
    levels = np.broadcast_to(
        thresholds if isinstance(thresholds, float) else [*thresholds], len(each)
    )
    crossings = [
        np.inf if one is None or not sustain else float(first_crossing(one, logit(level), sustain))
        for one, level in zip(each, levels, strict=True)
    ]
    return {
        "name": name,
        "layer": layer,
        "threshold": float(np.median(levels)),
        "about": about,
        "scores": [None if one is None else expit(one).round(3) for one in each],
        "logits": [None if one is None else one.round(2) for one in each],
        "crossings": [int(at) if np.isfinite(at) else None for at in crossings],
        # The saved format's name for which fold's scorer read each trial.
        "scorers": [0] * len(each) if folds is None else list(folds),
    }


def shown_rows(n_trials: int) -> list[int]:
    """The trials that the view holds: all, or as many as it can, evenly spaced."""
    count = min(n_trials, MOST_TRIALS)
    return [step * n_trials // count for step in range(count)]
