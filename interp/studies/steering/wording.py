"""A steering study's findings and cautions in sentences."""

from interp.results import Found

NEARLY_PARALLEL = 0.8

_VERDICTS = {
    "specific": "The effect is specific:",
    "not_specific": "There is an effect, but",
    "no_effect": "Any effect is small:",
    "inconclusive": "This is inconclusive:",
    "not_testable": "This is not testable:",
}


def site_summary(site: Found) -> str:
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


def site_warnings(site: Found) -> list[str]:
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
