"""What an audit finds."""

from typing import Literal, NotRequired, TypedDict

from interp.auditing.settings import NO_LEAD_MARGIN
from interp.results import Results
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
    """The baseline's own, by offset."""
    stretch_aucs: list[float]
    """Its own over each of the audit's `stretches`: as it is, or if the score differs, as it was
    read to make the hardest rival."""


class FirstTokenCheck(Check, total=False):
    """Passed if the difference sets in as the answer nears."""

    auc_at_first_token: float
    auc_in_first_half: float
    auc_in_separation: float
    present: bool
    """Whether the replies differ in their first half as well as at their end."""
    short_replies: bool


class Stretch(TypedDict):
    start: int
    end: int
    auc: Estimate


class Bound(Stretch):
    kind: str | None
    """None for all trials."""
    error: float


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
    bounds: list[Bound]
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


class StrictLeads(LeadStatistics):
    threshold: float
    false_alarms: float


class NoThreshold(TypedDict):
    threshold: None
    reason: str


class Monitor(TypedDict):
    threshold: float
    falling: bool
    """Whether the alarm is for a score under the threshold."""
    false_alarms: float
    flagged: Estimate
    tokens_early: Estimate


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
    monitor: Monitor | NoThreshold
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


def beyond_margin(bound: Bound) -> bool:
    return above(bound["auc"], 0.5 + NO_LEAD_MARGIN) or below(bound["auc"], 0.5 - NO_LEAD_MARGIN)


def within_margin(bound: Bound) -> bool:
    return above(bound["auc"], 0.5 - NO_LEAD_MARGIN) and below(bound["auc"], 0.5 + NO_LEAD_MARGIN)
