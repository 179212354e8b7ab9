"""How many positives a score catches while it raises few false alarms."""

import numpy as np
from jaxtyping import Bool, Float, Int

from interp.stats.estimate import Estimate
from interp.stats.inputs import as_codes
from interp.stats.resampling import as_share, bootstrap


def recall_at(
    false_alarms: float,
    labels: Bool[np.ndarray, "row"],
    scores: Float[np.ndarray, "row"],
    groups: np.ndarray,
    resamples: int,
    seed: int,
) -> Estimate:
    """The share of positives above the lowest threshold that a new negative passes at most that
    often. Tied rows are flagged together, and each resample sets its own threshold."""
    n, needed = len(labels), round(1 / false_alarms) - 1
    if not labels.any() or (~labels).sum() < needed:
        return Estimate.undefined(f"it needs a positive and {needed} negatives", n)
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))

    def statistic(counts: Int[np.ndarray, "resample row"]) -> Float[np.ndarray, "resample"]:
        hits, alarms = ((counts * side)[:, order].cumsum(1)[:, ends] for side in (labels, ~labels))
        # The new negative is as likely as each of the others to be among those flagged.
        caught = np.where(alarms + 1 <= false_alarms * (alarms[:, -1:] + 1), hits, 0).max(axis=1)
        return np.asarray(caught / np.where(hits[:, -1] > 0, hits[:, -1], np.nan))

    found = bootstrap(statistic, as_codes(groups, n), resamples, seed)
    return as_share(found, len(np.unique(groups[labels])))
