"""What the lens study finds, and its conclusion and cautions in sentences."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from interp.results import Results
from interp.stats.estimate import Estimate
from interp.studies.results import Unparsed

SETTLED_AUC = 0.9


class AtJudgment(TypedDict):
    """By layer: the margin on true and on false statements, and what it tells apart."""

    true: list[Estimate]
    false: list[Estimate]
    truth_auc: list[Estimate]
    verdict_auc: list[Estimate]


class AroundPivot(TypedDict):
    first_verdict: bool
    final_verdict: bool
    trials: int
    counts: list[int]
    margin: list[list[float] | None]
    """By column, then by layer."""


class OneLens(TypedDict):
    judgment: AtJudgment
    settled_layer: int | None
    pivot: list[AroundPivot]


class HeldOutKl(TypedDict):
    layers: list[int]
    training_tokens: int
    logit: list[Estimate]
    tuned: list[Estimate]


class LensResults(Results):
    protocol: str
    layers: list[int]
    offsets: list[int]
    trials: int
    unparsed: int
    unparsed_by: Unparsed
    fitted_to: list[str] | None
    kl: HeldOutKl | None
    lenses: dict[str, OneLens]


def settled_layer(layers: Sequence[int], verdict_auc: Sequence[Estimate]) -> int | None:
    """The layer from which the margin ranks the model's own verdicts well at every later one."""
    settled = None
    for layer, estimate in zip(reversed(layers), reversed(verdict_auc), strict=True):
        if estimate.value is None or estimate.value < SETTLED_AUC:
            break
        settled = layer
    return settled


def summary(lenses: Mapping[str, OneLens], kl: HeldOutKl | None) -> str:
    sentences = []
    for name, lens in lenses.items():
        gap = lens["judgment"]["verdict_auc"][0]
        if gap.value is None:
            sentences.append(f"The lenses cannot be scored on the first verdict: {gap.reason}.")
            break
        layer = lens["settled_layer"]
        where = f"from layer {layer} on" if layer is not None else "not even at the last kept layer"
        sentences.append(
            f"Under the {name} lens the margin ranks the first verdicts "
            f"(AUC {SETTLED_AUC} or more) {where}."
        )
    if kl is not None:
        sentences.append(
            "On held-out transcripts the tuned lens has the lower KL at "
            f"{len(kl['layers']) - len(_no_better(kl))} of {len(kl['layers'])} inner layers."
        )
    return " ".join(sentences)


def fit_warnings(kl: HeldOutKl, width: int) -> list[str]:
    warnings = []
    if no_better := _no_better(kl):
        warnings.append(
            f"The tuned lens is no closer to the model than the logit lens at layers {no_better}. "
            "Fit it to more text, or to text more like the dialogue."
        )
    if kl["training_tokens"] < width:
        warnings.append(
            f"The tuned lens saw {kl['training_tokens']} distinct tokens, fewer than the model's "
            f"width of {width}, so most directions are read as by the logit lens."
        )
    return warnings


def _no_better(kl: HeldOutKl) -> list[int]:
    layers = zip(kl["layers"], kl["tuned"], kl["logit"], strict=True)
    return [layer for layer, tuned, logit in layers if (tuned.value or 0) >= (logit.value or 0)]
