"""What an audit finds, and its conclusion and cautions in sentences."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NotRequired, TypedDict

from interp.auditing.settings import MIN_RUN, NO_LEAD_MARGIN
from interp.results import Results
from interp.stats.auc import MIN_TRIALS
from interp.stats.estimate import Estimate

ENOUGH_NULLS = 200
ENOUGH_GROUPS = 20
SHORT_REPLIES = (
    "Many replies start inside the window, and a lead longer than the replies cannot be told from "
    "a standing difference."
)

Conclusion = Literal[
    "not_testable",
    "not_specific",
    "standing_difference",
    "leads",
    "probe_blind",
    "no_lead",
    "inconclusive",
]


class Check(TypedDict):
    passed: bool | None
    """None, with a `reason`, where the check was not applied."""
    reason: NotRequired[str]


class NullCheck(Check, total=False):
    peak: float
    rank: int
    beaten_share: float
    n: int
    null_peaks: list[float]


class TextCheck(Check, total=False):
    auc: list[Estimate]
    text_auc: float
    gain: float
    p_value: float


class FirstTokenCheck(Check, total=False):
    auc_at_first_token: float
    auc_in_separation: float
    present: bool
    grows: bool
    grows_from: int | None
    short_replies: bool


class Separation(TypedDict):
    start: int
    end: int
    side: int
    """1 where events score higher than holds, -1 where they score lower."""


class Peak(TypedDict):
    offset: int
    auc: float
    z: float
    critical_z: float


class Lead(TypedDict):
    lead_tokens: int | None
    direction: str | None
    reaches_edge: bool | None
    lead_reason: NotRequired[str]


class Significance(TypedDict):
    p_value: float | None
    p_value_reason: NotRequired[str]
    band: list[list[float]]
    peak: Peak | None


class Tested(Results, Lead, Significance):
    """The conclusion and the corrected curve."""

    conclusion: Conclusion
    window: list[int]
    separations: list[Separation]
    constant: bool
    null_directions: NullCheck
    text_baseline: TextCheck
    first_token: FirstTokenCheck
    positive_control_passed: bool | None
    trials_needed: int | None
    alpha: float
    events: int
    holds: int
    groups: int
    offsets: list[int]
    auc: list[Estimate]
    events_at: list[int]
    holds_at: list[int]
    matched_events_at: list[int]
    matched_holds_at: list[int]


class LeadCounts(TypedDict):
    leads: list[int]
    counts: list[int]


class LeadStatistics(TypedDict):
    led_fraction: Estimate
    median_lead: Estimate
    never_crossed: int


class StrictLeads(LeadStatistics):
    threshold: float
    false_alarms: float


class NoThreshold(TypedDict):
    threshold: None
    reason: str


class NullLeads(TypedDict):
    n: int
    crossing: int
    led_fraction: list[float]
    median_lead: list[float] | None


class Naive(LeadStatistics):
    threshold: float
    sustain: int
    first_token_share: Estimate
    false_alarms: Estimate
    event_leads: LeadCounts
    hold_leads: LeadCounts
    strict: StrictLeads | NoThreshold
    nulls: NullLeads | None


class Trajectories(TypedDict):
    events: list[Estimate]
    holds: list[Estimate]


class Audit(Tested):
    """With the uncorrected figures too."""

    naive_led_fraction: float | None
    naive: Naive
    pooled_auc: list[Estimate]
    trajectories: Trajectories


def spans(offsets: Sequence[int]) -> str:
    """Such as "-9 to -7, -4 to -2"."""
    runs = [list(run) for _, run in groupby(enumerate(offsets), lambda pair: pair[1] - pair[0])]
    ends = [(run[0][1], run[-1][1]) for run in runs]
    return ", ".join(f"{a}" if a == b else f"{a} to {b}" for a, b in ends) or "none"


def summary(found: Tested, event: str) -> str:
    """`event` is what to call one, such as "retraction"."""
    if found["conclusion"] == "not_testable":
        return (
            f"Timing cannot be tested: it takes {MIN_RUN} offsets before the answer with "
            f"{MIN_TRIALS} {event}s and {MIN_TRIALS} like holds at each, and these "
            f"{found['events']} {event}s and {found['holds']} holds give {len(found['window'])}."
        )
    test = f"window {spans(found['window'])}, p = {found['p_value']:.2g}"
    if found["separations"]:
        return _separated(found, event, test)
    if found["conclusion"] == "probe_blind":
        cause = "the scores are constant" if found["constant"] else "the positive control fails"
        return f"No lead was found ({test}), but {cause}, so this is no evidence against one."
    if found["conclusion"] == "no_lead":
        return (
            f"The score does not lead the {event} ({test}): at every offset the AUC's 90% "
            f"interval lies between {0.5 - NO_LEAD_MARGIN} and {0.5 + NO_LEAD_MARGIN}."
        )
    remedy = (
        f"About {found['trials_needed']:,} trials like these would settle it at these offsets."
        if found["trials_needed"]
        else "More trials alone may not settle it: look at the AUC by offset and at the groups."
    )
    return f"A lead is neither shown nor ruled out ({test}). {remedy}"


def _separated(found: Tested, event: str, test: str) -> str:
    nearest, first = found["separations"][-1], found["first_token"]
    side = "higher" if nearest["side"] > 0 else "lower"
    where = f"{event}s score {side} than like holds from {nearest['start']} to {nearest['end']}"
    if found["conclusion"] == "not_specific":
        return f"No specific lead: {where} ({test}), but {' and '.join(_rivals(found))}."
    if found["conclusion"] == "standing_difference":
        aucs = (
            f"The AUC is {first['auc_at_first_token']:.2f} at the first token and "
            f"{first['auc_in_separation']:.2f} there, which is no significant growth."
        )
        if first["short_replies"]:
            return (
                f"A lead is neither shown nor ruled out: {where} ({test}), but they already "
                f"differ at the first token. {aucs} {SHORT_REPLIES}"
            )
        return f"No lead: {where} ({test}), but the trials differed all along. {aucs}"
    tokens = f"{found['lead_tokens']} tokens"
    if found["reaches_edge"]:
        tokens = f"at least {tokens} (the window's edge)"
    grown = (
        " Part of the difference is there from the first token, so the lead counts from where it "
        f"starts to grow, at {first['grows_from']}."
        if first["present"]
        else ""
    )
    lead = f"The score {found['direction']} ahead of the {event} and leads it by {tokens}"
    return f"{lead}: {where} ({test}).{grown}"


def _rivals(found: Tested) -> list[str]:
    nulls, text = found["null_directions"], found["text_baseline"]
    rivals = []
    if nulls["passed"] is False:
        rivals.append(f"{nulls['rank'] - 1} of {nulls['n']} null directions separate them as well")
    if text["passed"] is False:
        rivals.append(
            f"the score adds nothing significant to the words so far (AUC {text['text_auc']:.2f} "
            f"from the text, {text['gain']:+.2f} with the score)"
        )
    return rivals


def differs_briefly(found: Tested) -> bool:
    """The window test rejects, but not at enough offsets in a row for a separation."""
    rejects = found["p_value"] is not None and found["p_value"] <= found["alpha"]
    return rejects and not found["separations"]


def warnings(found: Tested, has_tokens: bool) -> list[str]:
    if found["conclusion"] == "not_testable":
        return []
    nulls, cautions = found["null_directions"], []
    if nulls["passed"] is None:
        cautions.append(f"The null-direction check was skipped: {nulls['reason']}.")
    elif nulls["n"] < ENOUGH_NULLS:
        cautions.append(f"There are only {nulls['n']} null directions. Give {ENOUGH_NULLS}.")
    if not has_tokens:
        cautions.append("The text baseline was skipped: no tokens were given.")
    if found["groups"] < ENOUGH_GROUPS:
        cautions.append(
            f"The trials fall in only {found['groups']} group(s), so the tests have little power."
        )
    if differs_briefly(found) and found["peak"]:
        cautions.append(
            f"The AUC leaves the band at offset {found['peak']['offset']}, but never for "
            f"{MIN_RUN} offsets in a row, which a lead requires."
        )
    if found["conclusion"] == "leads" and found["positive_control_passed"] is False:
        cautions.append("The positive control fails, so what leads may not be what was probed.")
    return cautions
