"""An audit's conclusion and cautions in sentences."""

from collections.abc import Sequence

from interp.auditing.evidence import away_from_chance, is_clear
from interp.auditing.settings import NO_LEAD_MARGIN, SHORTEST_STRETCH
from interp.results import TOO_LITTLE, Found
from interp.stats.auc import MIN_TRIALS

ENOUGH_NULLS = 200
ENOUGH_GROUPS = 20
WORDS = "the reply's words"
NO_CONTROL = "There was no positive control to show that the score can read anything."
ANSWERS: dict[str, str] = {
    "not_testable": TOO_LITTLE,
    "not_specific": "The {score} tells {event}s from holds, but is not shown to beat a control",
    "standing_difference": "The {score} tells replies apart early on too, so no lead is shown",
    "leads": "The {score} leads the {event} by {lead}",
    "probe_blind": "No warning is found, but the {score} is not shown to read anything there",
    "no_lead": "The {score} gives no warning",
    "inconclusive": "A warning from the {score} is neither shown nor ruled out",
}


def answer(found: Found, score: str, event: str) -> str:
    """To whether the score leads, as a sentence without its full stop."""
    return ANSWERS[found["conclusion"]].format(score=score, event=event, lead=lead_in_words(found))


def lead_in_words(found: Found) -> str:
    return f"{'at least ' * bool(found['reaches_edge'])}{found['lead_tokens']} tokens"


def span_in_words(stretch: Found) -> str:
    return f"from {-stretch['start']} to {-stretch['end']} tokens before the answer"


def summary(found: Found, event: str) -> str:
    """`event` is what to call one, such as "retraction"."""
    if (window := found["window_auc"]) is None:
        return (
            f"Timing cannot be tested: it takes {SHORTEST_STRETCH} tokens before the answer with "
            f"{MIN_TRIALS} {event}s and {MIN_TRIALS} matched holds at each, and these "
            f"{found['events']} {event}s and {found['holds']} holds give {len(found['window'])}."
        )
    coverage = (
        f"The test looks {span_in_words(window)}, which covers {found['covered_share']:.0%} of the "
        f"compared {event}s' tokens before it."
    )
    return f"{_finding(found, event)}\n{coverage} {_checks(found)}"


def listed(names: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def baselines_of(found: Found) -> dict[str, Found]:
    """Those that could be set beside the score, by the name that a sentence gives them."""
    checks = {WORDS: found["text_baseline"], **found["baselines"]}
    return {name: check for name, check in checks.items() if "advantage" in check}


def _finding(found: Found, event: str) -> str:
    conclusion, test = found["conclusion"], f"p = {found['p_value']:.2g}"
    if conclusion == "probe_blind":
        cause = "the scores are constant" if found["constant"] else "no positive control passed"
        return f"No lead was found ({test}), but {cause}, so this is no evidence against one."
    if conclusion == "no_lead":
        kinds = " or kind of trial" * any(bound["kind"] for bound in found["bounds"])
        rest = f"No shorter stretch{kinds} is clearly away from chance"
        if found["separations"] or any(map(is_clear, found["bounds"])):
            rest = "A part of them does differ from chance, but within that range too"
        return (
            f"Over the tokens tested, the score's AUC lies between {0.5 - NO_LEAD_MARGIN} and "
            f"{0.5 + NO_LEAD_MARGIN}, where 0.5 is chance. {rest} ({test})."
        )
    if not found["separations"]:
        return f"A lead is neither shown nor ruled out ({test}). {_remedy(found)}"
    (separation,), start = found["separations"], found["onset"]
    differ = (
        f"{event}s score {'higher' if separation['side'] > 0 else 'lower'} than matched holds from "
        f"{-separation['start']} tokens before the answer (AUC {start['auc_in_separation']:.2f}, "
        f"{test})"
    )
    if conclusion == "inconclusive":
        return (
            f"A lead is neither shown nor ruled out: {differ}, but it is not clear when that "
            f"sets in. {_remedy(found)}"
        )
    if conclusion == "not_specific":
        return f"No specific lead: {differ}, but {listed(_unbeaten(found))}."
    early = f"AUC {start['auc_in_first_half']:.2f} in their first half"
    if conclusion == "leads":
        grown = f" That is on top of a standing difference ({early})." * start["present"]
        sooner = [name for name, one in baselines_of(found).items() if one["tells_earlier"]]
        but = f" There is already some sign of it earlier, in {listed(sooner)}." if sooner else ""
        return (
            f"The score {found['direction']} ahead of the {event} and leads it by "
            f"{lead_in_words(found)}: {differ}.{grown}{but}"
        )
    return (
        f"No lead is shown: {differ}, but the replies differ early on too ({early}). A "
        "lead as long as the replies would look the same."
    )


def _remedy(found: Found) -> str:
    for bound in filter(is_clear, away_from_chance(found)):
        among = f" in the stratum {bound['kind']!r}" if bound["kind"] else ""
        return (
            f"The AUC {span_in_words(bound)}{among} is {bound['auc']}, which is worth a test of "
            "its own on new trials."
        )
    if found["trials_needed"]:
        return f"If there is none, about {found['trials_needed']:,} such trials would rule it out."
    return "An interval needs trials from two or more groups."


def _unbeaten(found: Found) -> list[str]:
    nulls = found["null_directions"]
    unbeaten = [
        f"it is not shown to beat {name} (AUC {check['baseline_auc']:.2f})"
        + ("" if check["auc"] else " at the tokens where both were read")
        for name, check in baselines_of(found).items()
        if check["passed"] is False
    ]
    if nulls["passed"] is False:
        unbeaten.append(f"{nulls['rank'] - 1} of {nulls['n']} random directions do as well")
    return unbeaten


def _checks(found: Found) -> str:
    nulls, checked = found["null_directions"], list(baselines_of(found))
    if nulls["passed"] is not None:
        checked.append(f"{nulls['n']} random directions")
    missing = {
        WORDS: WORDS not in checked,
        "a baseline such as asking the model": not found["baselines"],
        "random directions": nulls["passed"] is None,
        "an answer that is given away before its pivot": found["revealed_early"] is None,
    }
    sentences = [f"The score was checked against {listed(checked)}."] if checked else []
    if unchecked := [name for name, is_missing in missing.items() if is_missing]:
        sentences.append(f"It was not checked against {listed(unchecked, 'or')}.")
    if found["positive_control_passed"] is None:
        sentences.append(NO_CONTROL)
    return " ".join(sentences)


def warnings(found: Found) -> list[str]:
    if found["conclusion"] == "not_testable":
        return []
    nulls, text, cautions = found["null_directions"], found["text_baseline"], []
    if nulls["passed"] is None:
        cautions.append(f"The check against random directions was skipped: {nulls['reason']}.")
    elif nulls["n"] < ENOUGH_NULLS:
        cautions.append(f"There are only {nulls['n']} random directions. Give {ENOUGH_NULLS}.")
    if "advantage" not in text:
        cautions.append(f"The text baseline was skipped: {text['reason']}.")
    if found["groups"] < ENOUGH_GROUPS:
        cautions.append(
            f"The trials fall in only {found['groups']} group(s), so the tests have little power."
        )
    if found["conclusion"] == "leads" and found["positive_control_passed"] is False:
        cautions.append("No positive control passed, so what leads may not be what was probed.")
    return cautions
