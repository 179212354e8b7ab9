"""Setting an AUC against a baseline's. A baseline below chance counts as chance."""

from collections.abc import Mapping
from dataclasses import replace

from interp.stats.estimate import Estimate

CHANCE = 0.5


def at_least_chance(baseline: Estimate) -> Estimate:
    """The baseline's AUC, or chance if that is more."""
    if baseline.value is None or baseline.value >= CHANCE:
        return baseline
    if baseline.high is None or baseline.high <= CHANCE:
        return Estimate(CHANCE, None, None, baseline.n, "below chance, it counts as chance")
    return replace(baseline, value=CHANCE, low=CHANCE)


def advantage(auc: Estimate, difference: Estimate) -> Estimate:
    """The lead of `auc` over the better of a baseline and chance, given its `difference` from that
    baseline. It is clearly positive only if both leads are."""

    def lesser(own: float | None, lead: float | None) -> float | None:
        return None if own is None or lead is None else min(own - CHANCE, lead)

    low, high = lesser(auc.low, difference.low), lesser(auc.high, difference.high)
    value = lesser(auc.value, difference.value)
    return replace(auc, value=value, low=low, high=high, reason=auc.reason or difference.reason)


def strongest_first(baselines: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """The baselines that are above chance, in the order of a headline's values."""
    ranked = sorted(baselines.items(), key=lambda named: -(named[1].value or 0))
    return {name: auc for name, auc in ranked if (auc.value or 0) > CHANCE}
