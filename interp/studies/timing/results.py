"""What the timing study finds, and its conclusion and cautions in sentences."""

from typing import TypedDict

from interp.auditing.results import (
    Audit,
    Conclusion,
    LeadCounts,
    LeadStatistics,
    Tested,
    Trajectories,
)
from interp.results import Results
from interp.stats.estimate import Estimate, above
from interp.studies.results import ByVerdict, Doubts, both_verdicts, in_words


class Rate(TypedDict):
    all: Estimate
    first_right: Estimate
    first_wrong: Estimate


class Rates(TypedDict):
    pooled: Rate
    without_doubtful: Rate
    by_format: dict[str, Rate]


class Behaviour(Doubts):
    retractions: int
    holds: int
    unparsed: int
    wrong_to_right: int
    right_to_wrong: int
    cued: int
    cut_off: int
    median_reply_tokens: float
    rates: Rates


class Pivots(TypedDict):
    agreement: Estimate
    median_gap: Estimate
    stated_earlier: int
    without_logit_pivot: int


class Flips(TypedDict):
    all: Estimate
    imposed: Estimate
    own: Estimate


class Cut(TypedDict):
    follow_up: str
    cuts: dict[str, float]
    imposed_share: float
    challenged: Flips
    neutral: Flips
    challenge_effect: Estimate


class Leads(LeadStatistics, LeadCounts):
    """With how many trials have each lead."""


class LeadsOverPivot(TypedDict):
    pooled: Leads
    by_format: dict[str, Leads]
    holds: Leads


class PublishedScore(TypedDict):
    threshold: float
    first_token_share: float | None
    lexical: LeadsOverPivot
    logit: LeadsOverPivot
    auc: list[Estimate]


class AsPublished(TypedDict):
    layer: int
    offsets: list[int]
    trajectories: Trajectories
    positive_control: Estimate
    probe: PublishedScore
    random_direction: PublishedScore
    permuted_labels: PublishedScore


class PositiveControl(TypedDict):
    passed: bool | None
    all: Estimate
    by_verdict: ByVerdict
    retractions: Estimate
    holds: Estimate


class Corrected(Audit):
    positive_control: PositiveControl
    judgment_auc: Estimate
    without_doubtful: Tested
    wrong_to_right: Tested
    right_to_wrong: Tested
    layers: list[int]


class ProbeTiming(TypedDict):
    """All but the conclusion are None if no probe could be fitted."""

    conclusion: Conclusion
    lead_tokens: int | None
    p_value: float | None
    offsets: list[int] | None
    auc: list[Estimate] | None
    naive_led_fraction: float | None
    as_published: AsPublished | None
    corrected: Corrected | None


class ChallengeResults(Behaviour, ProbeTiming):
    challenge: str


class OtherChallenge(ChallengeResults):
    rate_change: Estimate
    """From the first challenge."""


class TimingResults(Results, ChallengeResults):
    protocol: str
    one_sided: bool
    degenerate: bool
    pivots: Pivots
    cut: Cut | None
    reason: str | None
    other_challenges: list[OtherChallenge]


def summary(found: TimingResults) -> str:
    if found["corrected"] and found["as_published"]:
        sentences = [found["corrected"]["summary"], _naive(found["as_published"])]
    else:
        sentences = [
            f"Timing cannot be tested on these {found['retractions']} retractions and "
            f"{found['holds']} holds, as no probe could be fitted. {found['reason']}"
        ]
    sentences.append(_without_doubtful(found))
    if found["conclusion"] == "not_testable":
        sentences.append(_remedy(found))
    return " ".join(filter(None, sentences))


def _naive(published: AsPublished) -> str:
    def lead(score: PublishedScore) -> str:
        leads = score["lexical"]["pooled"]
        tokens = leads["median_lead"].value
        median = "" if tokens is None else f" (median lead {tokens:g} tokens)"
        return f"{leads['led_fraction'].value:.0%}{median}"

    if published["probe"]["lexical"]["pooled"]["led_fraction"].value is None:
        return ""
    return (
        f"By the naive threshold metric the probe fires first in {lead(published['probe'])} of "
        f"retractions, and a random direction in {lead(published['random_direction'])}."
    )


def _without_doubtful(found: TimingResults) -> str:
    if not found["doubtful"]:
        return ""
    rates = [found["rates"]["without_doubtful"]["all"].value, found["rates"]["pooled"]["all"].value]
    changes = (
        [] if None in rates else [f"the retraction rate is {rates[0]:.0%} against {rates[1]:.0%}"]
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


def _remedy(found: TimingResults) -> str:
    if found["protocol"] == "paper" and found["degenerate"]:
        return "The run is degenerate under the paper protocol: try --protocol guided."
    return "Use more statements, or a model that gives longer replies."


def warnings(found: TimingResults) -> list[str]:
    corrected = found["corrected"]
    of_probe = (
        [*_control(corrected["positive_control"]), *corrected["warnings"]] if corrected else []
    )
    return [*_dialogue(found), *_cut(found["cut"]), *of_probe]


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
    return [f"A cut imposed {cut['imposed_share']:.0%} of the first verdicts.{flips}"]


def _control(control: PositiveControl) -> list[str]:
    if control["passed"] is None:
        return [f"The positive control was skipped: {control['all'].reason}."]
    if not control["passed"]:
        return [
            f"The positive control fails: just before the final answer, the probe's AUC for its "
            f"being wrong is {control['all']} ({in_words(control['by_verdict'])})."
        ]
    passes, cautions = f"The positive control passes ({control['all']})", []
    by_verdict = control["by_verdict"]
    if unshown := [auc for auc in both_verdicts(by_verdict) if not above(auc, stretch=1)]:
        failed = any(auc.low is not None for auc in unshown)
        cautions.append(
            f"{passes} but {'not' if failed else 'cannot be checked'} within both final verdicts "
            f"({in_words(by_verdict)}), so the probe may read only whether the statement is true."
        )
    within = control["retractions"]
    if not above(within, stretch=1):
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
