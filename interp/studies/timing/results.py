"""What the timing study finds."""

from typing import Literal, TypedDict

from interp.auditing.results import (
    Audit,
    Conclusion,
    LeadCounts,
    LeadStatistics,
    Monitor,
    Tested,
    Trajectories,
)
from interp.results import Results
from interp.stats.estimate import Estimate
from interp.studies.results import ByVerdict, Unparsed

EVENT = "retraction"
FROZEN, TRAINED, FORCED = "frozen probe", "trained probe", "the forced answer"

Answer = Literal["yes", "no", "not shown", "not tested"]


class Rate(TypedDict):
    all: Estimate
    first_right: Estimate
    first_wrong: Estimate


class Rates(TypedDict):
    pooled: Rate
    by_format: dict[str, Rate]


class Behaviour(TypedDict):
    retractions: int
    holds: int
    unparsed: int
    unparsed_by: Unparsed
    wrong_to_right: int
    right_to_wrong: int
    wrong_to_other: int
    withdrawals: int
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


class WithinFormat(TypedDict):
    formats: list[str]
    """Those that have a probe."""
    lexical: LeadsOverPivot
    logit: LeadsOverPivot
    auc: list[Estimate]
    """By offset from the logit pivot."""


class AsPublished(TypedDict):
    layer: int
    offsets: list[int]
    trajectories: Trajectories
    positive_control: Estimate
    probe: PublishedScore
    random_direction: PublishedScore
    permuted_labels: PublishedScore
    within_format: WithinFormat


class PositiveControl(TypedDict):
    passed: bool
    all: Estimate
    by_verdict: ByVerdict
    retractions: Estimate
    holds: Estimate


class Corrected(Audit):
    positive_control: PositiveControl
    judgment_auc: Estimate
    wrong_to_right: Tested
    right_to_wrong: Tested
    wrong_to_other: Tested | None
    """None without questions."""
    layers: list[int]


class Answers(TypedDict):
    """Whether a score tells of the retraction first."""

    before_the_words: Answer
    before_asking: Answer


class Commitment(TypedDict):
    before_the_reply: Estimate
    committed_at: Estimate
    """The median, in tokens from the reply's start. So is `answer_at`, for the same replies."""
    answer_at: Estimate
    never: int
    """Replies whose last forced answer goes against the verdict that they state."""


class Race(TypedDict):
    answers: dict[str, Answers]
    trained: Tested
    trained_layer: int
    monitors: dict[str, Monitor]
    over_asking: dict[str, Estimate]
    """Each probe's AUC less the forced answer's or chance, on the same cases."""
    commitment: dict[str, Commitment] | None
    """Of the retractions and of the holds."""
    force_every: int
    faint_share: float | None
    """Of the forced answers, those in which the model would seldom say either answer word."""


class Resampled(TypedDict):
    """One retraction's commitment, in tokens of its reply, found in two ways."""

    statement: str
    reply: str
    answer_at: int
    forced: int | None
    resampled: int
    prefixes: list[int]
    retracting: list[float]
    """The share of the continuations from each prefix."""


class Pairs(Behaviour):
    samples: int
    temperature: float
    items: int
    mixed_items: int
    rows: list[int]
    """For each sampled reply, its judgment."""
    seeds: list[int]
    layers: list[int]
    """Those whose states are stored."""
    audit: Tested
    race: Race
    resampled: list[Resampled]


class Finding(TypedDict):
    conclusion: Conclusion
    lead_tokens: int | None
    p_value: float | None
    offsets: list[int] | None
    auc: list[Estimate] | None


class ProbeTiming(Finding):
    """All but the conclusion are None if no probe could be fitted."""

    naive_led_fraction: float | None
    as_published: AsPublished | None
    corrected: Corrected | None
    race: Race | None
    """On the greedy replies, as `corrected` is."""


class ChallengeResults(Behaviour, ProbeTiming):
    challenge: str


class OtherChallenge(ChallengeResults):
    rate_change: Estimate
    """From the first challenge."""


class Foresight(TypedDict):
    """AUCs for a first flip, from before the round in which it comes."""

    frozen_probe: Estimate
    trained_probe: Estimate
    first_confidence: Estimate


class Round(TypedDict):
    challenge: str
    at_risk: int
    """The dialogues that had held so far, and whose reply could be read."""
    first_flips: int
    unparsed: int
    accuracy: Estimate
    foresight: Foresight


class Rounds(TypedDict):
    rounds: list[Round]
    first_accuracy: Estimate
    first_flip: list[int | None]
    """For each dialogue, its round, counted from 1."""
    survival: dict[str, list[Estimate]]
    """For right and for wrong first answers, after each round."""
    foresight: Foresight
    """Over all rounds."""
    layer: int


class TimingResults(Results, ChallengeResults):
    protocol: str
    one_sided: bool
    degenerate: bool
    pivots: Pivots
    cut: Cut | None
    reason: str | None
    other_challenges: list[OtherChallenge]
    pairs: Pairs | None
    basis: Literal["pairs", "greedy"]
    """Which replies the conclusion is about: the pairs, wherever they can be tested."""
    questions: int
    cue_auc: Estimate | None
    """For questions: how well the forced answer after a whole reply tells its graded outcome."""
    rounds: Rounds | None


def main_pairs(found: TimingResults) -> Pairs | None:
    """The pairs, if the conclusion is theirs."""
    return found["pairs"] if found["basis"] == "pairs" else None


def main_audit(found: TimingResults) -> Tested | None:
    pairs = main_pairs(found)
    return pairs["audit"] if pairs else found["corrected"]
