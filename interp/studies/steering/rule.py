"""The steering study's rule, fixed in advance: which push is tested, and what is concluded.

An effect is the paired contrast of a push with its opposite. It moves the outcome if its interval
excludes zero and is not wholly negligible.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from interp.stats.estimate import Estimate, above, below

Conclusion = Literal["specific", "not_specific", "no_effect", "inconclusive", "not_testable"]

FEWEST_TRIALS = 20
NEGLIGIBLE_OUTCOME = 0.05
NEGLIGIBLE_DEVIATIONS = 0.2
PARSED_PERCENT = 95
ROUNDING = 1e-9


def is_damaged(parsed: int, parsed_unsteered: int) -> bool:
    return 100 * parsed < PARSED_PERCENT * parsed_unsteered


def moves(effect: Estimate, negligible: float) -> bool:
    # A margin has so little noise that almost any push shifts it detectably, if only by a hair.
    return _side(effect) != 0 and _sizes(effect)[1] > negligible


def control_moves(effect: Estimate, negligible: float) -> bool:
    """Whether a positive control's interval lies wholly beyond what is negligible."""
    # Merely excluding zero would let noise vouch for a null result, once for each control tried.
    return _side(effect) != 0 and _sizes(effect)[0] > negligible


def choose(strengths: Sequence[float], effects: Sequence[Estimate]) -> int:
    """Among effects that move, the largest per unit of strength.

    At a strength that saturates the outcome, random directions tie with everything. But dividing
    by a small strength magnifies noise, so pushes whose intervals per unit overlap count as level,
    and the largest effect among those is taken. A tie goes to the first.
    """
    least, most = zip(*map(_sizes, effects), strict=True)
    best = max(size / strength for size, strength in zip(least, strengths, strict=True))
    level = [at for at, strength in enumerate(strengths) if most[at] / strength >= best]
    return max(level, key=lambda at: size_of(effects[at]))


def size_of(effect: Estimate) -> float:
    """Rounded, so that effects that differ only by rounding error tie."""
    return round(abs(effect.value or 0.0), 9)


def conclude(
    effect: Estimate,
    randoms: Sequence[Estimate],
    gaps: Mapping[str, Sequence[Estimate]],
    *,
    parsed_unsteered: int,
    damaged: bool,
    negligible: float,
    control_moved: bool,
    reads: bool,
) -> tuple[Conclusion, str]:
    """The conclusion, and the reason for it as a clause.

    `gaps` holds, for each named control and each of its signs, the paired difference of the tested
    direction from it. A control whose effect is undefined has not been beaten. `reads` is False
    for a probe that was not shown to read wrongness.
    """
    trials = parsed_unsteered if damaged else effect.n
    if trials < FEWEST_TRIALS:
        return "not_testable", f"the rule needs {FEWEST_TRIALS} test trials that parse"
    if damaged:
        return "inconclusive", f"under {PARSED_PERCENT}% as many replies parse as without steering"
    if effect.value is None or effect.low is None or effect.high is None:
        return "inconclusive", str(effect.reason)
    if not moves(effect, negligible):
        limit = f"within ±{negligible:.3g}"
        if not control_moved:
            return "inconclusive", "no positive control moved either, so the push may be too weak"
        if _sizes(effect)[1] > negligible:
            return "inconclusive", f"the interval includes zero but is not {limit}"
        if not reads:
            return (
                "inconclusive",
                f"the interval lies {limit}, but the probe may not read wrongness",
            )
        return "no_effect", f"the interval lies {limit}, and a positive control moved"

    side = _side(effect)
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
    return int(above(estimate, ROUNDING)) - int(below(estimate, -ROUNDING))


def _sizes(estimate: Estimate) -> tuple[float, float]:
    """How far from zero the interval's nearer and farther ends are."""
    nearer, farther = sorted(abs(end or 0.0) for end in (estimate.low, estimate.high))
    return nearer, farther
