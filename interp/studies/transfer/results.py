"""What the transfer study finds, and the conclusion that it supports."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import Literal, TypedDict

from interp.results import Results
from interp.stats.baseline import CHANCE
from interp.stats.estimate import Estimate, above, below
from interp.studies.results import ByFormats, FormatMatrix, ResidualMatrix

TOLERABLE_SHORTFALL = 0.1

ANSWERS = {
    "not_testable": "could not be tested",
    "no_signal": "is not shown to read truth in {source}",
    "one_format": "reads truth in {source}, the only format",
    "transfers": "carries over from {source} to {target}",
    "format_specific": "does not fully carry over from {source} to {target}",
    "inconclusive": "may or may not carry over from {source} to {target}",
}
"""By conclusion, what is said of a probe."""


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


class Baseline(TypedDict):
    auc: Estimate
    probe_advantage: Estimate


class Baselines(TypedDict):
    baselines: dict[str, dict[str, Baseline]]
    text: dict[Literal["auc"], ByFormats[Estimate]]
    advantage_over_text: dict[str, ByFormats[Estimate]]


class LeftOut(TypedDict):
    """A residual probe on one format, with its weights and layer from the other formats alone."""

    conclusion: str
    auc: Estimate
    shortfall: Estimate
    """The drop from a probe trained on this format."""
    text_auc: Estimate
    advantage_over_text: Estimate
    chosen_layers: list[int]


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
    left_out: dict[str, LeftOut]
    """Empty with under three formats."""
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
    return carries(aucs[source][target], aucs[target][target], matrix["shortfall"][source][target])


def carries(carried: Estimate, own: Estimate, shortfall: Estimate) -> str:
    """The conclusion on a `carried` probe, whose AUC falls short of the target's `own` probe's."""
    if shortfall.high is None:
        return "not_testable"
    if above(carried) and below(shortfall, TOLERABLE_SHORTFALL):
        return "transfers"
    if above(own) and above(shortfall, TOLERABLE_SHORTFALL):
        return "format_specific"
    return "inconclusive"


def inverted(matrix: FormatMatrix, source: str, target: str | None) -> bool:
    """Whether a probe that reads truth in the source reads it backwards in the target."""
    aucs = matrix["auc"][source]
    return target is not None and above(aucs[source]) and below(aucs[target])


def finding(conclusion: str, is_inverted: bool, source: str, target: str | None) -> str:
    """The conclusion in words, to follow the probe's name."""
    words = "reads {target} backwards after training on {source}"
    return (words if is_inverted else ANSWERS[conclusion]).format(source=source, target=target)


def sentence(probe: str, matrix: FormatMatrix, source: str, target: str | None) -> str:
    aucs, pair = matrix["auc"], (source, target)
    numbers = f"{aucs[source][source]} in {source}"
    if target is not None and aucs[source][source].value is not None:
        numbers += f" and {aucs[source][target]} on {target}"
        if aucs[target][target].value is not None:
            numbers += f", where a probe trained there reaches {aucs[target][target]}"
    said = finding(conclude(matrix, *pair), inverted(matrix, *pair), *pair)
    return f"The {probe} probe's AUC is {numbers}. It {said}."


def left_out_sentence(left_out: Mapping[str, LeftOut]) -> str:
    """Empty if no format could be left out."""
    aucs = {name: one["auc"] for name, one in left_out.items() if one["auc"].value is not None}
    if not aucs:
        return ""
    worst, best = (pick(aucs, key=lambda name: aucs[name].value or 0) for pick in (min, max))
    counts = Counter(one["conclusion"] for one in left_out.values())
    return (
        "With each format left out in turn, a residual probe trained on the others has AUCs from "
        f"{aucs[worst]} on {worst} to {aucs[best]} on {best}. Of {len(left_out)} formats, it is "
        f"shown to carry over to {counts['transfers']}, and to fall short on "
        f"{counts['format_specific']}."
    )


def text_warning(where: str, text: Estimate, leads: Mapping[str, Estimate]) -> list[str]:
    """If the text is above chance, a warning that names the probes not shown to lead it.

    The text is judged by its value, or a wider interval would make the warning go.
    """
    unbeaten = [f"the {probe} probe" for probe, lead in leads.items() if not above(lead, 0.0)]
    if (text.value or 0) <= CHANCE or not unbeaten:
        return []
    return [
        f"{where}, the statement's text alone gives an AUC of {text}, which is not shown to be "
        f"beaten by {' or '.join(unbeaten)}."
    ]


def text_warnings(
    baselines: Baselines, left_out: Mapping[str, LeftOut], source: str, target: str | None
) -> list[str]:
    """For each AUC that a conclusion rests on: does the statement's spelling do as well?"""
    warnings = []
    for trained, tested in combinations_with_replacement(filter(None, (source, target)), 2):
        leads = {k: one[trained][tested] for k, one in baselines["advantage_over_text"].items()}
        where = f"In {tested}" if trained == tested else f"From {trained} to {tested}"
        warnings += text_warning(where, baselines["text"]["auc"][trained][tested], leads)
    for name, one in left_out.items():
        leads = {"residual": one["advantage_over_text"]}
        warnings += text_warning(f"With {name} left out", one["text_auc"], leads)
    return warnings
