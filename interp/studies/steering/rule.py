"""The steering study's rule, fixed in advance: which push is tested, and what is concluded.

An effect is the paired difference in the outcome between a push and its opposite, among replies
that can be read. Every claim needs an interval to lie wholly on one side of a line, so a wider
interval can only take a claim away.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from interp.stats.estimate import Estimate, above, below

Conclusion = Literal["specific", "not_specific", "no_effect", "inconclusive", "not_testable"]

FEWEST_TRIALS = 20
NEGLIGIBLE = 0.1
NEARLY_THE_LARGEST = 0.8
ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What the test set shows of one push."""

    effect: Estimate
    extremes: list[Estimate]
    """The effect if unreadable replies count as the lowest outcome, and if as the highest. The
    push helps to decide which replies can be read, so every claim must hold either way."""
    gaps: dict[str, list[Estimate]]
    """For each named control and each of its signs, the tested effect less the control's."""
    randoms: list[Estimate]
    positive: list[Estimate]
    """The effects of the positive controls that left the replies undamaged."""
    parts: dict[str, Estimate]
    """By name, the effects that the average could hide: each stratum's, and right answers'."""
    readable: int
    """How many of the unsteered replies could be read."""
    damaged: bool
    reads: bool
    """False for a probe that was not shown to read wrongness."""


def is_damaged(readable: int, readable_unsteered: int) -> bool:
    # Any push rewords replies, and so changes by chance how many of them finish.
    return 3 * readable < 2 * readable_unsteered


def moves(effect: Estimate) -> bool:
    """Whether the interval lies wholly beyond what is negligible."""
    return _side(effect, NEGLIGIBLE) != 0


def size_of(effect: Estimate) -> float:
    """The estimate's distance from zero, rounded so that rounding errors cannot break a tie."""
    return round(abs(effect.value or 0.0), 9)


def choose(strengths: Sequence[float], effects: Sequence[Estimate]) -> int:
    """The weakest push whose effect is nearly the largest. A tie goes to the first."""
    # At a strength that saturates the outcome, random directions would tie with the tested one.
    sizes = list(map(size_of, effects))
    nearly = [at for at, size in enumerate(sizes) if size >= NEARLY_THE_LARGEST * max(sizes)]
    return min(nearly, key=lambda at: (strengths[at], -sizes[at]))


def conclude(found: Evidence) -> tuple[Conclusion, str]:
    """The conclusion, and the reason for it as a clause."""
    if found.readable < FEWEST_TRIALS:
        return "not_testable", f"the rule needs {FEWEST_TRIALS} test replies that can be read"
    if found.damaged:
        return "inconclusive", "under two thirds as many replies can be read as without steering"
    return _of_an_effect(found) if moves(found.effect) else _of_no_effect(found)


def _of_an_effect(found: Evidence) -> tuple[Conclusion, str]:
    side = _side(found.effect)
    if any(_side(extreme) != side for extreme in found.extremes):
        return "inconclusive", "the push may only change which replies can be read"
    level = [name for name, gaps in found.gaps.items() if any(_side(gap) != side for gap in gaps)]
    if any(size_of(other) >= size_of(found.effect) for other in found.randoms):
        level.append("a random direction")
    if level:
        return "not_specific", f"it is not shown to beat these controls: {', '.join(level)}"
    beaten = ", ".join([f"all {len(found.randoms)} random directions", *found.gaps])
    return "specific", f"it beats these controls: {beaten}"


def _of_no_effect(found: Evidence) -> tuple[Conclusion, str]:
    if not (above(found.effect, -NEGLIGIBLE) and below(found.effect, NEGLIGIBLE)):
        between = f"the interval lies neither wholly within ±{NEGLIGIBLE} nor wholly beyond"
        return "inconclusive", found.effect.reason or between
    within = f"the interval lies within ±{NEGLIGIBLE}"
    if not any(map(moves, found.positive)):
        return "inconclusive", f"{within}, but no positive control is shown to move the outcome"
    if not found.reads:
        return "inconclusive", f"{within}, but the probe is not shown to read wrongness"
    if any(size_of(extreme) > NEGLIGIBLE for extreme in found.extremes):
        return "inconclusive", f"{within}, but the push may change which replies can be read"
    if large := [name for name, part in found.parts.items() if size_of(part) > NEGLIGIBLE]:
        kinds = ", ".join(large)
        return "inconclusive", f"{within}, but the change is larger in a kind of trial ({kinds})"
    return "no_effect", f"{within}, and a positive control moved the outcome"


def _side(estimate: Estimate, beyond: float = ROUNDING) -> int:
    """1 or -1 for an interval wholly above `beyond` or below its negative, and otherwise 0."""
    return int(above(estimate, beyond)) - int(below(estimate, -beyond))
