"""The score as an alarm: how many events it flags in time, with few false alarms."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from interp.auditing.crossing import sustained_levels
from interp.auditing.results import Monitor, NoThreshold, Tested
from interp.auditing.settings import FALSE_ALARMS, LAST_OFFSET, AuditSettings
from interp.auditing.table import ScoreTable
from interp.stats.estimate import Estimate
from interp.stats.resampling import mean, median


def monitor(
    table: ScoreTable, settings: AuditSettings, found: Tested | None = None
) -> Monitor | NoThreshold:
    """An alarm sounds at the last of `sustain` tokens in a row above the threshold, or below it if
    the score is `found` to be lower before events. It is in time if that token comes before the
    one that emits the answer."""
    side = found["separations"][0]["side"] if found and found["separations"] else 1
    table = replace(table, scores=side * table.scores)
    sounds_at = table.offsets + settings.sustain - 1
    levels = np.where(sounds_at <= LAST_OFFSET, levels_of(table, settings.sustain), -np.inf)
    holds = peaks_of(table, levels)[~table.events]
    # One of n + 1 holds is the next to come, so this rank bounds its chance of an alarm.
    allowed = int(FALSE_ALARMS * (len(holds) + 1)) - 1
    threshold = float(np.sort(holds)[-1 - allowed]) if allowed >= 0 else -np.inf
    if not np.isfinite(threshold):
        return {"threshold": None, "reason": "too few holds are long enough to set it"}
    early = peaks_of(table, np.where(levels > threshold, -sounds_at, -np.inf))[table.events]
    flagged, groups = np.isfinite(early), table.groups[table.events]
    return {
        "threshold": side * threshold,
        "falling": side < 0,
        "false_alarms": float((holds > threshold).mean()),
        "flagged": mean(flagged, groups, settings.resamples, settings.seed),
        "tokens_early": median(early[flagged], groups[flagged], settings.resamples, settings.seed)
        if flagged.any()
        else Estimate.undefined("none is flagged"),
    }


def levels_of(table: ScoreTable, sustain: int) -> Float[np.ndarray, "row"]:
    """`sustained_levels` of all trials at once, with a gap wherever a new trial starts."""
    breaks = (np.diff(table.positions, prepend=0) != 1) | (
        np.diff(table.trial_of_row, prepend=0) > 0
    )
    return sustained_levels(table.scores, np.cumsum(1 + breaks), sustain)


def peaks_of(table: ScoreTable, values: Float[np.ndarray, "row"]) -> Float[np.ndarray, "trial"]:
    peaks = np.full(len(table), -np.inf)
    np.maximum.at(peaks, table.trial_of_row, values)
    return peaks
