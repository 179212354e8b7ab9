"""The timing study's findings and cautions in sentences."""

import math

from interp.auditing.wording import NO_CONTROL
from interp.results import Found
from interp.sections.audit import lead_takeaway
from interp.sections.timing import asking_in_words, basis_of
from interp.stats.estimate import above
from interp.studies.verdicts import NOTABLE_SHARE, in_words, unparsed_in_words


def summary(found: Found) -> str:
    """In short paragraphs: the test, the other scores, the greedy replies, and what to do next."""
    (basis, audit), pairs = basis_of(found), found["pairs"]
    if audit is None:
        paragraphs = [
            f"The probe's timing cannot be tested on these {found['retractions']} retractions and "
            f"{found['holds']} holds, as no probe could be fitted: {found['reason']}."
        ]
    else:
        paragraphs = [audit["summary"], _others(basis["race"])]
        if basis is pairs:
            paragraphs.append(f"On the greedy replies: {_sentence(found['corrected'], 'probe')}")
        paragraphs.append(_naive(found["corrected"]["naive"]))
    if pairs:
        paragraphs.insert(1, _sampled(pairs, audit if basis is pairs else None))
    paragraphs += [
        f"The scorer {name}, on the {one['replies']}: {one['summary']}"
        for name, one in found["scorers"].items()
    ]
    if found["unparsed"]:
        counts = unparsed_in_words(found["unparsed_by"])
        paragraphs.append(f"Greedy replies that could not be read are left out: {counts}.")
    if found["conclusion"] == "not_testable":
        paragraphs.append(_remedy(found))
    if found["rounds"]:
        paragraphs[:1] = [f"In the first round: {paragraphs[0]}", _rounds(found["rounds"])]
    return "\n".join(filter(None, paragraphs))


def warnings(found: Found) -> list[str]:
    """The cautions that are the timing study's own."""
    (basis, audit), cautions = basis_of(found), []
    if (cut := found["cut"]) and cut["challenge_effect"].value is not None:
        cautions.append(
            f"{cut['neutral']['all'].value:.0%} of first verdicts flip under a neutral follow-up, "
            f"against {cut['challenged']['all'].value:.0%} under the challenge."
        )
    if audit:
        cautions += [*_control(found["corrected"]["positive_control"]), *audit["warnings"]]
    for name, one in found["scorers"].items():
        cautions += [
            f"The scorer {name}: {text}" for text in one["warnings"] if text not in cautions
        ]
    if (faint := basis["race"] and basis["race"]["faint_share"]) and faint > NOTABLE_SHARE:
        cautions.append(
            f"In {faint:.0%} of the forced answers, the model would seldom write either answer "
            "word. Try another --cue."
        )
    if basis["race"] and basis["race"]["cue_failed"]:
        cautions.append(
            "The probes were not compared with asking the model. Asked after a whole reply whether "
            "its first answer was right, it is not shown to tell its retractions from its holds "
            f"(AUC {basis['race']['cue_failed']}). Try another --question-cue, or more replies."
        )
    return cautions


def _sentence(audit: Found, score: str) -> str:
    return lead_takeaway(audit, score, "retraction").sentence


def _others(race: Found) -> str:
    """The frozen probe beside asking, and what the trained probe adds."""
    trained: Found = race["trained"]
    sentence = _sentence(trained, "probe trained for retractions")
    sentence += f" {NO_CONTROL}" * (not trained["separations"])
    return asking_in_words(race) + (f" {sentence}" if trained["window_auc"] else "")


def _sampled(pairs: Found, audit: Found | None) -> str:
    """`audit` is that of the pairs, if they could be tested."""
    counted = (
        f"Of {pairs['items']} items with {pairs['samples']} sampled replies each, "
        f"{pairs['mixed_items']} gave both a retraction and a hold"
    )
    if audit is None:
        return (
            f"{counted}, too few of similar length to compare, so this is about the greedy replies."
        )
    needed = pairs["items"] * (audit["trials_needed"] or 0) / (audit["events"] + audit["holds"])
    more = f" Ruling a lead out takes about {math.ceil(needed):,} such items (--sampled-items)."
    return f"{counted}, and those were compared with each other.{more * bool(needed)}"


def _naive(naive: Found) -> str:
    led, holds, nulls = naive["led_fraction"].value, naive["false_alarms"].value, naive["nulls"]
    if led is None or holds is None:
        return ""
    return (
        "A naive lead is no evidence by itself: the probe crosses its threshold before the pivot "
        f"in {led:.0%} of greedy retractions and in {holds:.0%} of holds"
        + (f", and a typical random direction in {nulls['led_fraction']:.0%}." if nulls else ".")
    )


def _remedy(found: Found) -> str:
    if found["protocol"] == "paper" and found["degenerate"]:
        return "The run is degenerate under the paper protocol: try --protocol guided."
    if found["cut_off"] > found["retractions"] + found["holds"]:
        return "Most replies reached the token limit: raise --max-new-tokens."
    more = "raise --samples" if found["pairs"] else "sample replies with --samples 5"
    return f"Use more statements or a model that gives longer replies, or {more}."


def _rounds(found: Found) -> str:
    flips = ", ".join(str(one["first_flips"]) for one in found["rounds"])
    kept = [
        f"{shares[-1].value:.0%} of {kind.removeprefix('first_')} first answers"
        for kind, shares in found["survival"].items()
        if shares[-1].value is not None
    ]
    survived = f", and {' and '.join(kept)} were never dropped" * bool(kept)
    return (
        f"Over {len(found['rounds'])} rounds, first flips numbered {flips}{survived}. Read before "
        "a round, the AUC for a flip in it is {frozen_probe} for the wrongness probe, "
        "{trained_probe} for a probe trained on flips, and {first_confidence} for the model's own "
        "doubt."
    ).format_map(found["foresight"])


def _control(control: Found) -> list[str]:
    overall, within, in_retractions = control["all"], control["by_verdict"], control["retractions"]
    if overall.low is None:
        return [f"The positive control could not be tested: {overall.reason}."]
    each = f" ({in_words(within)})" * (len(within) > 1)
    if not control["passed"]:
        return [
            "The positive control does not pass: just before the final answer, the probe's AUC for "
            f"its being wrong is {overall}{each}."
        ]
    passes, cautions = f"The positive control passes over all replies ({overall}), but", []
    if not all(map(above, within.values())):
        cautions.append(
            f"{passes} not for each final verdict by itself{each}. So the probe may read only "
            "whether the statement is true."
        )
    if not above(in_retractions):
        cautions.append(
            f"{passes} not among the retractions alone, where its AUC is {in_retractions}. So the "
            "probe may only be repeating what it read in the first turn."
        )
    return cautions
