"""The two rules that are fixed in advance: which push to test, and what its result means."""

from collections.abc import Mapping, Sequence
from typing import Literal

from interp.stats.estimate import Estimate

Conclusion = Literal["specific", "not_specific", "no_effect", "inconclusive", "not_testable"]

FEWEST_TRIALS = 20
NEGLIGIBLE = 0.05
PARSED_PERCENT = 95
ROUNDING = 1e-9


def is_damaged(parsed: int, parsed_unsteered: int) -> bool:
    return 100 * parsed < PARSED_PERCENT * parsed_unsteered


def choose(strengths: Sequence[float], effects: Sequence[Estimate], damaged: Sequence[bool]) -> int:
    """Which candidate to test: the undamaged one with the largest effect, of either sign.

    A tie goes to the weakest push. But where nothing moved it goes to the strongest, whose null
    result says the most. If every candidate is damaged, it is the weakest. Among pushes of one
    size it is the first.
    """
    sizes = {
        index: round(abs(effect.value or 0.0), 9)
        for index, effect in enumerate(effects)
        if not damaged[index]
    }
    largest = max(sizes.values(), default=None)
    tied = [index for index, size in sizes.items() if size == largest] or range(len(effects))
    pick = max if largest == 0 else min
    return pick(tied, key=lambda index: abs(strengths[index]))


def conclude(
    effect: Estimate,
    randoms: Sequence[Estimate],
    gaps: Mapping[str, Sequence[Estimate]],
    *,
    parsed_unsteered: int,
    damaged: bool,
) -> tuple[Conclusion, str]:
    """The conclusion, and the reason for it as a clause.

    `gaps` holds, for each named control and each of its signs, the paired difference of the tested
    direction from it. A control whose effect is undefined has not been beaten.
    """
    trials = parsed_unsteered if damaged else effect.n
    if trials < FEWEST_TRIALS:
        return "not_testable", f"the rule needs {FEWEST_TRIALS} test trials that parse"
    if damaged:
        return "inconclusive", f"under {PARSED_PERCENT}% as many replies parse as without steering"
    if effect.value is None or effect.low is None or effect.high is None:
        return "inconclusive", str(effect.reason)
    side = _side(effect)
    if side == 0:
        if max(-effect.low, effect.high) <= NEGLIGIBLE:
            return "no_effect", f"the interval lies within ±{NEGLIGIBLE}"
        return "inconclusive", f"the interval includes zero but is not within ±{NEGLIGIBLE}"

    rivals = [name for name, signs in gaps.items() if any(_side(gap) != side for gap in signs)]
    size = abs(effect.value) - ROUNDING
    if matched := sum(other.value is None or abs(other.value) >= size for other in randoms):
        rivals.append(f"{matched} of {len(randoms)} random directions")
    if rivals:
        return "not_specific", f"it does not beat these controls: {', '.join(rivals)}"
    beaten = ", ".join([f"all {len(randoms)} random directions", *gaps])
    return "specific", f"it beats these controls: {beaten}"


def _side(estimate: Estimate) -> int:
    """1 or -1 for an interval wholly above or below zero, and otherwise 0."""
    if estimate.low is None or estimate.high is None:
        return 0
    return int(estimate.low > ROUNDING) - int(estimate.high < -ROUNDING)
