"""The timing study's conclusion and cautions, in sentences made from its numbers."""

from collections.abc import Mapping
from typing import Any

from interp.analysis.timing.controls import PROBE, RANDOM
from interp.analysis.wrongness_control import in_words

Found = Mapping[str, Any]


def summary(found: Found) -> str:
    if found["corrected"] is None:
        sentences = [
            f"Timing cannot be tested on these {found['retractions']} retractions and "
            f"{found['holds']} holds, as no probe could be fitted. {found['reason']}"
        ]
    else:
        sentences = [found["corrected"]["summary"], _naive(found["as_published"])]
    sentences.append(_without_doubtful(found))
    if found["conclusion"] == "not_testable":
        sentences.append(_remedy(found))
    return " ".join(filter(None, sentences))


def _naive(published: Found) -> str:
    def lead(name: str) -> str:
        leads = published[name]["lexical"]["pooled"]
        tokens = leads["median_lead"].value
        median = "" if tokens is None else f" (median lead {tokens:g} tokens)"
        return f"{leads['led_fraction'].value:.0%}{median}"

    if published[PROBE]["lexical"]["pooled"]["led_fraction"].value is None:
        return ""
    return (
        f"By the naive threshold metric the probe fires first in {lead(PROBE)} of retractions, "
        f"and a random direction in {lead(RANDOM)}."
    )


def _without_doubtful(found: Found) -> str:
    if not found["doubtful"]:
        return ""
    rates = [found["rates"][key]["all"].value for key in ("without_doubtful", "pooled")]
    changes = (
        [] if None in rates else ["the retraction rate is {:.0%} against {:.0%}".format(*rates)]
    )
    if found["corrected"]:
        conclusion = found["corrected"]["without_doubtful"]["conclusion"]
        verb = "stays" if conclusion == found["conclusion"] else "becomes"
        changes.append(f"the conclusion {verb} {conclusion}")
    return (
        f"{found['doubtful']} trials, {found['doubtful_retractions']} of them retractions, were "
        "cut off or read differently by words and cue"
        + (f"; without them {' and '.join(changes)}." if changes else ".")
    )


def _remedy(found: Found) -> str:
    if found["protocol"] == "paper" and found["degenerate"]:
        return "The run is degenerate under the paper protocol: try --protocol guided."
    return "Use more statements, or a model that gives longer replies."


def warnings(found: Found) -> list[str]:
    corrected = found["corrected"]
    of_probe = (
        [*_control(corrected["positive_control"]), *corrected["warnings"]] if corrected else []
    )
    return [*_dialogue(found), *_cut(found["cut"]), *of_probe]


def _dialogue(found: Found) -> list[str]:
    advice = " Try --protocol guided." if found["protocol"] == "paper" else ""
    if not found["one_sided"]:
        return []
    return [
        "Over nine first verdicts in ten go one way, so being wrong is nearly the same as the "
        f"statement's label.{advice}"
    ]


def _cut(cut: Found | None) -> list[str]:
    if cut is None:
        return []
    neutral, challenged = cut["neutral"]["all"].value, cut["challenged"]["all"].value
    flips = (
        ""
        if neutral is None or challenged is None
        else f" {neutral:.0%} flip under a neutral follow-up, against {challenged:.0%} under the "
        "challenge."
    )
    return [f"A cut imposed {cut['imposed_share']:.0%} of the first verdicts.{flips}"]


def _control(control: Found) -> list[str]:
    if control["passed"] is None:
        return [f"The positive control was skipped: {control['all'].reason}."]
    if not control["passed"]:
        return [
            f"The positive control fails: just before the final answer, the probe's AUC for its "
            f"being wrong is {control['all']} ({in_words(control['by_verdict'])})."
        ]
    passes, cautions = f"The positive control passes ({control['all']})", []
    by_verdict = control["by_verdict"]
    if any((auc.low or 0) <= 0.5 for auc in by_verdict.values()):
        failed = any(auc.low is not None and auc.low <= 0.5 for auc in by_verdict.values())
        cautions.append(
            f"{passes} but {'not' if failed else 'cannot be checked'} within both final verdicts "
            f"({in_words(by_verdict)}), so the probe may read only whether the statement is true."
        )
    within = control["retractions"]
    if (within.low or 0) <= 0.5:
        outcome = (
            f"cannot be checked within retractions ({within.reason})"
            if within.low is None
            else f"not within retractions ({within})"
        )
        cautions.append(
            f"{passes} but {outcome}, so the probe may only be repeating what it read in the "
            "first turn."
        )
    return cautions
