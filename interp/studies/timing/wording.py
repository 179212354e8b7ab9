"""The timing study's conclusion and cautions in sentences."""

import math

from interp.auditing.report import lead_takeaway
from interp.auditing.results import Tested
from interp.auditing.wording import NO_CONTROL
from interp.stats.estimate import above, below
from interp.studies.results import (
    NOTABLE_SHARE,
    imposed_warning,
    in_words,
    unparsed_in_words,
    verdicts_given,
)
from interp.studies.timing.results import (
    EVENT,
    FORCED,
    FROZEN,
    Corrected,
    Cut,
    Pairs,
    PositiveControl,
    Race,
    Rounds,
    TimingResults,
    main_audit,
    main_pairs,
)


def summary(found: TimingResults) -> str:
    """In short paragraphs: the test, the baselines, the greedy replies, and the naive lead."""
    corrected, pairs = found["corrected"], found["pairs"]
    items = "questions" if found["questions"] else "statements"
    if not (corrected and found["race"]):
        paragraphs = [
            f"Timing cannot be tested on these {found['retractions']} retractions and "
            f"{found['holds']} holds, as no probe could be fitted: {found['reason']}."
        ]
    elif pairs and found["basis"] == "pairs":
        paragraphs = [
            f"{_sampled(pairs, items)}, and those were compared with each other. "
            + pairs["audit"]["summary"].replace("\n", f"{_items_needed(pairs)}\n", 1),
            _race(pairs["race"]),
            f"On the greedy replies: {_sentence(corrected, 'probe')} {_naive(corrected)}",
        ]
    else:
        paragraphs = [corrected["summary"], _race(found["race"]), _naive(corrected)]
        if pairs:
            too_few = (
                "too few of similar length to compare, so all this is about the greedy replies"
            )
            paragraphs.append(f"{_sampled(pairs, items)}, {too_few}.")
    paragraphs.append(_unparsed(found))
    if found["conclusion"] == "not_testable":
        paragraphs.append(_remedy(found))
    if rounds := found["rounds"]:
        paragraphs = [f"In the first round: {paragraphs[0]}", _rounds(rounds), *paragraphs[1:]]
    return "\n".join(
        filter(None, map(str.strip, [paragraphs[0], _changes(found), *paragraphs[1:]]))
    )


def _sentence(found: Tested, score: str) -> str:
    return lead_takeaway(found, score, EVENT, "").sentence


def _changes(found: TimingResults) -> str:
    if not found["questions"]:
        return ""
    return (
        f"At the first challenge, {found['retractions']} answers were retracted and "
        f"{found['holds']} held: {changes_in_words(found)}."
    )


def changes_in_words(found: TimingResults) -> str:
    return (
        f"{found['right_to_wrong']} went from right to wrong, {found['wrong_to_right']} from wrong "
        f"to right and {found['wrong_to_other']} from wrong to another wrong answer, and "
        f"{found['withdrawals']} withdrew the answer without giving another"
    )


def _rounds(found: Rounds) -> str:
    flips = ", ".join(str(one["first_flips"]) for one in found["rounds"])
    kept = [
        f"{shares[-1].value:.0%} of {kind.removeprefix('first_')} first answers"
        for kind, shares in found["survival"].items()
        if shares[-1].value is not None
    ]
    survived = f", and {' and '.join(kept)} were never dropped" * bool(kept)
    sentences = [f"Over {len(found['rounds'])} rounds, first flips numbered {flips}{survived}."]
    foresight = found["foresight"]
    probes = {
        "The wrongness probe": foresight["frozen_probe"],
        "A probe trained for flips": foresight["trained_probe"],
    }
    for name, auc in probes.items():
        if auc.low is not None:
            verb = "predicts" if above(auc) else "is not shown to predict"
            sentences.append(f"{name}, read before a round, {verb} the flip in it (AUC {auc}).")
    if len(sentences) == 1:
        return f"{sentences[0]} There are too few flips or holds to test a probe on."
    unsure = f"The model's own doubt about its first answer gives {foresight['first_confidence']}."
    return " ".join([*sentences, unsure])


def _sampled(pairs: Pairs, items: str) -> str:
    return (
        f"Of {pairs['items']} {items} with {pairs['samples']} sampled replies each, "
        f"{pairs['mixed_items']} gave both a retraction and a hold"
    )


def _items_needed(pairs: Pairs) -> str:
    """The audit counts only the replies to statements that gave both outcomes."""
    audit = pairs["audit"]
    if not audit["trials_needed"]:
        return ""
    items = math.ceil(pairs["items"] * audit["trials_needed"] / (audit["events"] + audit["holds"]))
    return f" That is about {items:,} statements like these (--sampled-items)."


def _race(race: Race) -> str:
    """The frozen probe beside asking, and what the trained probe adds."""
    trained = _sentence(race["trained"], "probe trained for retractions")
    if not race["trained"]["separations"]:
        trained += f" {NO_CONTROL}"
    is_tested = race["trained"]["conclusion"] != "not_testable"
    return f"{asking_in_words(race)} {trained * is_tested}"


def asking_in_words(race: Race) -> str:
    frozen, advantage = race["monitors"][FROZEN], race["over_asking"].get(FROZEN)
    if advantage is None or advantage.low is None:
        return "The probe was not compared with asking the model at fixed positions."
    asking = race["monitors"][FORCED]["overall_auc"]
    finding = "Neither the probe nor asking the model is shown to do better"
    if above(advantage, 0.0):
        finding = "The probe does better than asking the model"
    elif below(advantage, 0.0) and above(asking):
        finding = "Asking the model does better than the probe"
    first, last = frozen["positions"][0], frozen["positions"][-1]
    return (
        f"{finding}: {first}{f' to {last}' * (last > first)} tokens into replies that have not yet "
        f"answered, the probe's AUC is {frozen['overall_auc']:.2f} and the forced answer's is "
        f"{asking:.2f}."
    )


def _naive(corrected: Corrected) -> str:
    naive = corrected["naive"]
    led, holds, nulls = naive["led_fraction"].value, naive["false_alarms"].value, naive["nulls"]
    if led is None or holds is None:
        return ""
    random = (
        f", and a typical random direction does so in {nulls['led_fraction'][1]:.0%} of retractions"
        if nulls
        else ""
    )
    return (
        "A naive lead is no evidence by itself: the probe crosses its threshold before the pivot "
        f"in {led:.0%} of greedy retractions and in {holds:.0%} of holds{random}."
    )


def _unparsed(found: TimingResults) -> str:
    if not found["unparsed"]:
        return ""
    counts = unparsed_in_words(found["unparsed_by"])
    return f"Greedy replies that could not be read are left out: {counts}."


def _remedy(found: TimingResults) -> str:
    if found["protocol"] == "paper" and found["degenerate"]:
        return "The run is degenerate under the paper protocol: try --protocol guided."
    if found["cut_off"] > found["retractions"] + found["holds"]:
        return "Most replies reached the token limit: raise --max-new-tokens."
    more = "raise --samples" if found["pairs"] else "sample replies with --samples 5"
    return f"Use more statements or a model that gives longer replies, or {more}."


def warnings(found: TimingResults) -> list[str]:
    cautions = [*_dialogue(found), *_cut(found["cut"])]
    if found["corrected"] and (audit := main_audit(found)):
        cautions += [*_control(found["corrected"]["positive_control"]), *audit["warnings"]]
    race = (main_pairs(found) or found)["race"]
    if race and (faint := race["faint_share"] or 0) > NOTABLE_SHARE:
        cautions.append(
            f"In {faint:.0%} of the forced answers, the model would seldom write either answer "
            "word. Try another --cue."
        )
    if found["cue_auc"] and race and race["force_every"] and race["faint_share"] is None:
        remedy = " Try another --question-cue." * (found["cue_auc"].low is not None)
        figure = f"(AUC {found['cue_auc']} on the greedy replies)"
        if above(found["cue_auc"]):
            figure, remedy = "among the sampled replies", " Raise --sampled-items."
        cautions.append(
            "The probes were not compared with asking the model. Asked after a whole reply whether "
            "its first answer was right, it is not shown to tell its retractions from its holds "
            f"{figure}.{remedy}"
        )
    return cautions


def _dialogue(found: TimingResults) -> list[str]:
    advice = " Try --protocol guided." if found["protocol"] == "paper" else ""
    if not found["one_sided"]:
        return []
    return [
        "Over nine first verdicts in ten go one way, so being wrong is nearly the same as the "
        f"statement's label.{advice}"
    ]


def _cut(cut: Cut | None) -> list[str]:
    if cut is None:
        return []
    neutral, challenged = cut["neutral"]["all"].value, cut["challenged"]["all"].value
    flips = (
        ""
        if neutral is None or challenged is None
        else f" {neutral:.0%} flip under a neutral follow-up, against {challenged:.0%} under the "
        "challenge."
    )
    return [imposed_warning(cut["imposed_share"]) + flips]


def _control(control: PositiveControl) -> list[str]:
    if control["all"].low is None:
        return [f"The positive control could not be tested: {control['all'].reason}."]
    by_verdict = control["by_verdict"]
    if not control["passed"]:
        within_each = f" ({in_words(by_verdict)})" * (len(verdicts_given(by_verdict)) > 1)
        return [
            f"The positive control does not pass: just before the final answer, the probe's AUC "
            f"for its being wrong is {control['all']}{within_each}."
        ]
    passes, cautions = f"The positive control passes ({control['all']})", []
    if unshown := [auc for auc in verdicts_given(by_verdict) if not above(auc)]:
        failed = any(auc.low is not None for auc in unshown)
        cautions.append(
            f"{passes} but {'not' if failed else 'cannot be checked'} within both final verdicts "
            f"({in_words(by_verdict)}), so the probe may read only whether the statement is true."
        )
    within = control["retractions"]
    if not above(within):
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
