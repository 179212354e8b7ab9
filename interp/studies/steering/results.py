"""What a steering study finds, and its findings in sentences."""

from typing import Any, NotRequired, TypedDict, TypeGuard

from interp.results import Results
from interp.stats.estimate import Estimate
from interp.studies.steering.rule import Conclusion

NEARLY_PARALLEL = 0.8

_VERDICTS = {
    "specific": "The effect is specific:",
    "not_specific": "There is an effect, but",
    "no_effect": "Any effect is small:",
    "inconclusive": "This is inconclusive:",
    "not_testable": "This is not testable:",
}


class Summary(TypedDict):
    """A set of replies under one condition."""

    trials: int
    readable: int
    mean: float | None
    """Of the replies that can be read."""


class Answers(TypedDict):
    """A set of trials without steering, under the push, and under its opposite."""

    unsteered: Summary
    plus: Summary
    minus: Summary
    effect: Estimate


class PositiveControl(TypedDict):
    effect: Estimate
    damaged: bool
    moved: bool


class Dose(TypedDict):
    """A push against its opposite, on the selection set."""

    layer: int
    strength: float
    effect: Estimate
    damaged: bool


class SiteResults(Results):
    outcome: str
    conclusion: Conclusion
    reason: str


class SteeredSite(SiteResults, Answers):
    direction: str
    layer: int
    strength: float
    push_norm: float
    state_norm: float
    negligible: float
    extremes: list[Estimate]
    by_stratum: dict[str, Estimate]
    right_answers: Answers | None
    controls: dict[str, Estimate]
    cosines: dict[str, float]
    skipped: dict[str, str]
    gaps: dict[str, list[Estimate]]
    positive_controls: dict[str, PositiveControl]
    randoms: list[Estimate]
    doses: list[Dose]


class ScoredReply(TypedDict):
    label: str
    tokens: list[str]
    scores: list[float]
    logits: list[float]
    """Of the states with the push taken out again."""
    pivot: int | None
    dialogue: list[Any]
    """What came before the reply, its forced start, and what came after it."""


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
    """The one site is "reply"."""
    examples: list[Example]
    probe_auc: NotRequired[list[ProbeAuc]]


def was_steered(site: SiteResults) -> TypeGuard[SteeredSite]:
    return "effect" in site


def study_results(site: SiteResults, protocol: str, sets: dict[str, int]) -> SteeringResults:
    return {
        "conclusion": site["conclusion"],
        "summary": site["summary"],
        "protocol": protocol,
        "sets": sets,
        "sites": {"reply": site},
        "examples": [],
        "warnings": list(site["warnings"]),
    }


def untestable(outcome: str, reason: str) -> SiteResults:
    return {
        "outcome": outcome,
        "conclusion": "not_testable",
        "reason": reason,
        "summary": f"Steering could not be tested, because {reason}.",
        "warnings": [],
    }


def site_summary(site: SteeredSite) -> str:
    strength, effect = site["strength"], site["effect"]
    lines = [
        f"Steering by {strength:+g} against {-strength:+g} standard deviations along the "
        f"{site['direction']} direction at layer {site['layer']} changed the {site['outcome']} by "
        f"{effect} over {effect.n} test trials. {_VERDICTS[site['conclusion']]} {site['reason']}."
    ]
    if right := site["right_answers"]:
        lines.append(f"On {right['effect'].n} right answers the change is {right['effect']}.")
    if any(site[sign]["readable"] < effect.n for sign in ("plus", "minus")):
        lines.append(
            f"{site['plus']['readable']} test replies can be read under the push, and "
            f"{site['minus']['readable']} under its opposite. The change is among those."
        )
    return "\n".join(lines)


def site_warnings(site: SteeredSite) -> list[str]:
    warnings = [f"The {name} control was left out: {why}." for name, why in site["skipped"].items()]
    warnings += [
        f"The {name} control is nearly the tested direction (cosine {cosine:.2f}), so these data "
        "can hardly tell them apart."
        for name, cosine in site["cosines"].items()
        if abs(cosine) > NEARLY_PARALLEL
    ]
    if all(dose["damaged"] for dose in site["doses"]):
        warnings.append(
            "Every strength left too few selection replies that can be read, so the weakest was "
            "tested. Try smaller strengths."
        )
    elif site["conclusion"] == "no_effect":
        warnings += [
            f"At layer {dose['layer']}, {dose['strength']:g} standard deviations left too few "
            "replies that can be read. The null result says nothing of that push."
            for dose in site["doses"]
            if dose["damaged"]
        ]
    return warnings
