"""A site's results in sentences."""

from collections.abc import Mapping
from typing import Any

from interp.analysis.answer_checks import NOTABLE_SHARE
from interp.analysis.steering.conclusion import FEWEST_TRIALS, PARSED_PERCENT
from interp.analysis.steering.sets import Sets

FEWEST_IN_A_STRATUM = 5
NEARLY_PARALLEL = 0.8

_VERDICTS = {
    "specific": "The effect is specific",
    "not_specific": "The effect is not specific",
    "no_effect": "There is no effect",
    "inconclusive": "This is inconclusive",
    "not_testable": "This is not testable",
}


def site_summary(site: Mapping[str, Any]) -> str:
    return (
        f"Steering {site['place']} by {site['strength']:+g} standard deviations along the "
        f"{site['direction']} direction at layer {site['layer']} changed the "
        f"{site['outcomes'][0]} by {site['effect']} over {site['effect'].n} test trials. "
        f"{_VERDICTS[site['conclusion']]}: {site['reason']}."
    )


def site_warnings(site: Mapping[str, Any]) -> list[str]:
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


def cap_warnings(available: Sets, used: Sets, mend: str) -> list[str]:
    if len(used.test) == len(available.test):
        return []
    return [
        f"Only {len(used.test)} of the {len(available.test)} test trials were steered. "
        f"For narrower intervals, {mend}."
    ]
