"""What a steering study finds, and its findings in sentences."""

from typing import Any, NotRequired, TypedDict, TypeGuard

from interp.results import Results
from interp.stats.estimate import Estimate
from interp.studies.steering.rule import (
    FEWEST_TRIALS,
    NEGLIGIBLE_DEVIATIONS,
    PARSED_PERCENT,
    Conclusion,
)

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


class Unsteered(Parsing):
    trials: int
    rates: dict[str, float]


class Change(Parsing):
    effects: dict[str, Estimate]
    damaged: bool


class Candidate(Change):
    layer: int
    strength: float


class PositiveControl(TypedDict):
    effect: Estimate
    moved: bool


class Dose(TypedDict):
    """A push against its opposite, on the selection set."""

    layer: int
    strength: float
    effect: Estimate
    moved: bool
    damaged: bool
    positive_controls: dict[str, PositiveControl]
    """Tried only where the choice hung on them."""


class Measured(Change):
    """One condition on the test set."""

    role: str
    direction: str
    intervention: str
    strength: float | None
    kl: float
    contrast: Estimate | None
    """At the chosen strength: the tested outcome against that under the opposite push."""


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
    selection: list[Candidate]
    conditions: list[Measured]
    contrasts: dict[str, Estimate]
    negligible: float
    positive_controls: dict[str, PositiveControl]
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
    examples: list[Example]
    probe_auc: NotRequired[list[ProbeAuc]]


def was_steered(site: SiteResults) -> TypeGuard[SteeredSite]:
    return "conditions" in site


def site_summary(site: SteeredSite, is_margin: bool) -> str:
    outcomes, strength = site["outcomes"], site["strength"]
    beside = "".join(f", and the {name} by {site['contrasts'][name]}" for name in outcomes[1:2])
    unit = f" ({NEGLIGIBLE_DEVIATIONS} standard deviations of the unsteered margin)"
    controls = "; ".join(
        f"{name} {'moved' if control['moved'] else 'did not move'} it, {control['effect']}"
        for name, control in site["positive_controls"].items()
    )
    return (
        f"Steering {site['place']} by {strength:+g} against {-strength:+g} standard deviations "
        f"along the {site['direction']} direction at layer {site['layer']} changed the "
        f"{outcomes[0]} by {site['effect']} over {site['effect'].n} test trials{beside}. "
        f"{_VERDICTS[site['conclusion']]}: {site['reason']}.\n"
        f"A change within ±{site['negligible']:.3g}{unit if is_margin else ''} counts as none. "
        f"Positive controls, on the {outcomes[-1]}: {controls or 'there were none'}."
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
    if all(dose["damaged"] for dose in site["doses"]):
        clauses.append(
            f"every strength left under {PARSED_PERCENT}% as many selection replies parsed, so "
            "the weakest was tested. Try smaller strengths"
        )
    return [f"Steering {site['place']}, {clause}." for clause in clauses]
