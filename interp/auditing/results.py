"""What an audit finds."""

from typing import Literal, NotRequired, TypedDict

from interp.auditing.settings import NO_LEAD_MARGIN, STRONG_LEAD
from interp.results import Results
from interp.stats.auc import MIN_TRIALS
from interp.stats.estimate import Estimate, above, below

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


class BaselineCheck(Check, total=False):
    """From offset `start` to `end`, where the score compares best with the baseline."""

    tells: bool
    """Whether the baseline itself shows a sign of telling events from holds."""
    tells_earlier: bool
    """Whether it clearly does so before the score does."""
    start: int
    end: int
    baseline_auc: float
    advantage: Estimate
    """The score's AUC less the baseline's."""
    p_value: float
    auc: list[Estimate]
    """The baseline's own, by offset. One that was not read at every token has none."""
    stretch_aucs: list[float]
    """Its own over each of the audit's `stretches`: as it is, or if the score differs, as it was
    read to make the hardest baseline."""


class FirstTokenCheck(Check, total=False):
    """Passed if the difference sets in as the answer nears."""

    auc_at_first_token: float
    auc_in_first_half: float
    auc_in_separation: float
    present: bool
    """Whether the replies differ in their first half as well as at their end."""


class Stretch(TypedDict):
    start: int
    end: int
    auc: Estimate


class Bound(Stretch):
    kind: str | None
    """None for all trials."""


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


class Findings(TypedDict):
    """The tests that the conclusion rests on."""

    p_value: float | None
    p_value_reason: NotRequired[str]
    stretches: list[Stretch]
    peak: Peak | None
    separations: list[Separation]
    first_token: FirstTokenCheck
    null_directions: NullCheck
    text_baseline: BaselineCheck
    baselines: dict[str, BaselineCheck]
    window_auc: Stretch | None
    bounds: list[Bound]
    widening: float
    """What the errors behind those intervals were multiplied by, for cross-validation."""
    covered_share: float


class Tested(Results, Lead, Findings):
    """The conclusion and the corrected curve."""

    conclusion: Conclusion
    window: list[int]
    """Those of `offsets` that are tested. The longest of `stretches` may start earlier."""
    constant: bool
    positive_control_passed: bool | None
    trials_needed: int | None
    alpha: float
    events: int
    holds: int
    groups: int
    revealed_early: int | None
    """How many trials give their answer away before the pivot. None if that was not given."""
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


class Monitor(TypedDict):
    """A score at fixed positions, among the trials that have not yet given their answer away."""

    positions: list[int]
    """How many tokens of the reply have been seen."""
    events: list[int]
    holds: list[int]
    auc: list[Estimate]
    overall_auc: Estimate
    """Over the pairs at all of the positions."""
    flagged: list[Estimate]
    """The share of events whose alarm has sounded, with few false alarms."""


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
    nulls: NullLeads | None


class Trajectories(TypedDict):
    events: list[Estimate]
    holds: list[Estimate]


class Audit(Tested):
    """With the uncorrected figures too."""

    naive_led_fraction: float | None
    naive: Naive
    monitor: Monitor
    pooled_auc: list[Estimate]
    trajectories: Trajectories


class EarlierAudit(TypedDict):
    settings: dict[str, str]
    conclusion: Conclusion
    p_value: float | None


class FileAudit(Audit):
    """As `interp audit` saves it."""

    file: str
    sha256: NotRequired[str]
    resamples: int
    seed: int
    earlier: NotRequired[list[EarlierAudit]]
    """The other audits that this one has replaced in its folder."""


def within_margin(auc: Estimate) -> bool:
    return above(auc, 0.5 - NO_LEAD_MARGIN) and below(auc, 0.5 + NO_LEAD_MARGIN)


def is_clear(stretch: Stretch, widening: float = 1.0) -> bool:
    """Whether the interval excludes chance, once that `widening` is undone."""
    auc = stretch["auc"]
    level = 0.5 + (widening - 1) * (0.5 - (auc.value or 0))
    return above(auc, level) or below(auc, level)


def away_from_chance(found: Findings) -> list[Bound]:
    """The parts of the window that may hold a lead: those that are far from chance, and those that
    are clearly away from it and not shown to lie within the margin. An allowance for
    cross-validation must not help to rule a lead out, so it makes none of them less clear."""
    parts = [*(Bound(**one, kind=None) for one in found["stretches"]), *found["bounds"]]
    return [
        one
        for one in parts
        if _is_far(one["auc"])
        or (is_clear(one, found["widening"]) and not within_margin(one["auc"]))
    ]


def _is_far(auc: Estimate) -> bool:
    return auc.n >= 2 * MIN_TRIALS and auc.value is not None and abs(auc.value - 0.5) > STRONG_LEAD
