"""What the transfer study finds, and the conclusion that it supports."""

from typing import TypedDict

from interp.results import TOO_LITTLE, Results
from interp.stats.estimate import Estimate, above, below
from interp.studies.results import ByFormats, FormatMatrix, ResidualMatrix

TOLERABLE_SHORTFALL = 0.1

FINDINGS = {
    "no_signal": "shows no clear signal in {source}, so there is nothing to carry over",
    "one_format": "reads truth in {source}, and there is no other format to try it on",
    "format_specific": "is format-specific: it reads {target} worse than a probe trained there",
    "transfers": "carries over from {source} to {target}",
    "no_target_signal": "reads truth in {source}, but not clearly in {target}, even trained there",
    "partly_transfers": "reads {target} too, but these data cannot tell whether it loses more than "
    f"{TOLERABLE_SHORTFALL} of AUC there",
    "inconclusive": "may or may not carry over from {source} to {target}",
}

ANSWERS = {
    "not_testable": TOO_LITTLE,
    "no_signal": "There is no signal to carry over",
    "one_format": "There is only one kind here",
    "format_specific": "No",
    "transfers": "Yes",
    "no_target_signal": "Even retrained, it cannot read them",
    "partly_transfers": "At least in part",
    "inconclusive": "Neither shown nor ruled out",
}


class Roc(TypedDict):
    fpr: list[float]
    tpr: list[float]


class PublishedProbe(TypedDict):
    roc: dict[str, Roc]
    """By the key of its AUC."""
    n_train: int
    in_format_auc: Estimate
    cross_format_auc: Estimate
    gap: Estimate


class Published(PublishedProbe):
    within_format_auc: dict[str, Estimate]
    period: dict[str, dict[str, Estimate]]


class Token(TypedDict):
    token: str
    source_d: float
    target_d: float
    occurs: bool
    flips: bool


class Diagnosis(TypedDict):
    source: str
    target: str
    frozen: Estimate
    restandardised: Estimate
    refitted: Estimate
    reselected: Estimate
    n_tokens: int
    share_occurring: float
    flipped: list[Token]


class Baseline(TypedDict):
    auc: Estimate
    probe_advantage: Estimate


class Baselines(TypedDict):
    baselines: dict[str, dict[str, Baseline]]
    text: FormatMatrix
    advantage_over_text: dict[str, ByFormats[Estimate]]


class SavedProbe(TypedDict):
    name: str
    """Of its file in probes/, without the suffix."""
    layer: int


class Projection(TypedDict):
    layer: int
    points: list[list[float]]
    labels: list[bool]
    explained: list[float]
    """Each component's share of the variance."""


class TransferResults(Results, Published, Baselines):
    conclusion: str
    residual_conclusion: str
    inverted: bool
    residual_inverted: bool
    protocol: str
    placement: str
    source: str
    target: str | None
    formats: list[str]
    layers: list[int]
    token: FormatMatrix
    residual: ResidualMatrix
    diagnosis: list[Diagnosis]
    probes: dict[str, SavedProbe]
    pca: dict[str, Projection]


def conclude(matrix: FormatMatrix, source: str, target: str | None) -> str:
    aucs = matrix["auc"]
    if aucs[source][source].low is None:
        return "not_testable"
    if not above(aucs[source][source]):
        return "no_signal"
    if target is None:
        return "one_format"
    shortfall = matrix["shortfall"][source][target]
    if shortfall.high is None:
        return "not_testable"
    carries = above(aucs[source][target])
    if carries and below(shortfall, TOLERABLE_SHORTFALL):
        return "transfers"
    if above(aucs[target][target]) and above(shortfall, TOLERABLE_SHORTFALL if carries else 0.0):
        return "format_specific"
    if carries:
        return "partly_transfers"
    return "inconclusive" if above(aucs[target][target]) else "no_target_signal"


def inverted(matrix: FormatMatrix, source: str, target: str | None) -> bool:
    """Whether a probe that reads truth in the source reads it backwards in the target."""
    aucs = matrix["auc"][source]
    return target is not None and above(aucs[source]) and below(aucs[target])


def sentence(probe: str, matrix: FormatMatrix, source: str, target: str | None) -> str:
    aucs, conclusion = matrix["auc"], conclude(matrix, source, target)
    if conclusion == "not_testable":
        reason = aucs[source][source].reason or matrix["shortfall"][source][str(target)].reason
        return f"The {probe} probe's transfer could not be tested: {reason}."
    numbers = f"AUC {aucs[source][source]} in {source}"
    if target is not None:
        numbers += (
            f" and {aucs[source][target]} on {target}, where a probe trained there reaches "
            f"{aucs[target][target]}"
        )
    finding = FINDINGS[conclusion].format(source=source, target=target)
    found = f"The {probe} probe {finding} ({numbers})."
    if inverted(matrix, source, target):
        found += f" It is inverted on {target}: it scores false statements above true ones."
    return found


def text_warnings(baselines: Baselines, source: str, target: str | None) -> list[str]:
    """For each AUC that a conclusion rests on: does the statement's spelling do as well?"""
    pairs = [(source, source)]
    if target is not None:
        pairs += [(source, target), (target, target)]
    warnings = []
    for trained, tested in pairs:
        text = baselines["text"]["auc"][trained][tested]
        unbeaten = [
            f"the {probe} probe (advantage {advantages[trained][tested]})"
            for probe, advantages in baselines["advantage_over_text"].items()
            if not above(advantages[trained][tested], 0.0)
        ]
        if above(text) and unbeaten:
            where = f"In {tested}" if trained == tested else f"From {trained} to {tested}"
            warnings.append(
                f"{where}, the statement's text alone gives an AUC of {text}, which is not clearly "
                f"beaten by {' or '.join(unbeaten)}. A probe may read the wording, not the truth."
            )
    return warnings
