"""What a steering study finds, the two rules fixed in advance, and its findings in sentences."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict, TypeGuard

from interp.results import Results
from interp.stats.estimate import Estimate
from interp.studies.results import NOTABLE_SHARE

Conclusion = Literal["specific", "not_specific", "no_effect", "inconclusive", "not_testable"]

FEWEST_TRIALS = 20
NEGLIGIBLE = 0.05
PARSED_PERCENT = 95
ROUNDING = 1e-9
FEWEST_IN_A_STRATUM = 5
NEARLY_PARALLEL = 0.8

_VERDICTS = {
    "specific": "The effect is specific",
    "not_specific": "The effect is not specific",
    "no_effect": "There is no effect",
    "inconclusive": "This is inconclusive",
    "not_testable": "This is not testable",
}


class Parsing(TypedDict):
    parsed: int
    cued_share: float | None
    doubtful: int


class Unsteered(Parsing):
    trials: int
    rates: dict[str, float]


class Change(Parsing):
    effects: dict[str, Estimate]
    damaged: bool


class Candidate(Change):
    layer: int
    strength: float


class Measured(Change):
    """One condition on the test set."""

    role: str
    direction: str
    intervention: str
    strength: float | None
    kl: float


class SiteResults(Results):
    place: str
    outcomes: list[str]
    conclusion: Conclusion
    reason: str


class SteeredSite(SiteResults):
    direction: str
    layer: int
    strength: float
    push_norm: float
    state_norm: float
    stds: dict[str, float]
    cosines: dict[str, float]
    skipped: dict[str, str]
    effect: Estimate
    by_stratum: dict[str, Estimate]
    gaps: dict[str, list[Estimate]]
    unsteered: Unsteered
    doubtful: int
    selection: list[Candidate]
    conditions: list[Measured]


class ScoredReply(TypedDict):
    label: str
    tokens: list[str]
    scores: list[float]


class Example(TypedDict):
    statement: str
    replies: list[ScoredReply]


class ProbeAuc(TypedDict):
    layer: int
    auc: Estimate


class SteeringResults(Results):
    conclusion: Conclusion
    protocol: str
    sets: dict[str, int]
    sites: dict[str, SiteResults]
    examples: list[Example]
    probe_auc: NotRequired[list[ProbeAuc]]


def was_steered(site: SiteResults) -> TypeGuard[SteeredSite]:
    return "conditions" in site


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


def site_summary(site: SteeredSite) -> str:
    return (
        f"Steering {site['place']} by {site['strength']:+g} standard deviations along the "
        f"{site['direction']} direction at layer {site['layer']} changed the "
        f"{site['outcomes'][0]} by {site['effect']} over {site['effect'].n} test trials. "
        f"{_VERDICTS[site['conclusion']]}: {site['reason']}."
    )


def site_warnings(site: SteeredSite) -> list[str]:
    clauses = [
        f"the {name} direction was left out: {reason}" for name, reason in site["skipped"].items()
    ]
    clauses += [
        f"the {name} control is nearly the tested direction (cosine {site['cosines'][name]:.2f}), "
        "so these data can hardly tell them apart"
        for name in site["gaps"]
        if abs(site["cosines"][name]) > NEARLY_PARALLEL
    ]
    if site["effect"].n >= FEWEST_TRIALS:
        clauses += [
            f"the stratum {name!r} has only {effect.n} test trials, so the average is unsteady"
            for name, effect in site["by_stratum"].items()
            if effect.n < FEWEST_IN_A_STRATUM
        ]
    unsteered = site["unsteered"]
    if max(site["doubtful"], unsteered["doubtful"]) > NOTABLE_SHARE * unsteered["trials"]:
        clauses.append(
            f"{site['doubtful']} steered and {unsteered['doubtful']} unsteered final verdicts of "
            f"{unsteered['trials']} are doubtful: the reply was cut off, or its words and the cue "
            "disagree"
        )
    if all(entry["damaged"] for entry in site["selection"]):
        clauses.append(
            f"every strength left under {PARSED_PERCENT}% as many selection replies parsed, so "
            "the weakest was tested. Try smaller strengths"
        )
    return [f"Steering {site['place']}, {clause}." for clause in clauses]
