"""What the replay study finds, and that in sentences."""

from typing import Literal, TypedDict

from interp.auditing.results import Audit
from interp.results import Results
from interp.stats.estimate import Estimate, above

Conclusion = Literal["beyond_text", "not_separated", "no_signal"]

PLACES = {"before": "before the last reply", "over": "over the last reply"}
FINDINGS = {
    "beyond_text": "reads the label better than the text does",
    "not_separated": "reads the label, but is not shown to beat the text",
    "no_signal": "is not shown to read the label",
}


class Reading(TypedDict):
    """A probe at one place. Each estimate has one row a transcript."""

    conclusion: Conclusion
    auc: Estimate
    """With the layer chosen inside the folds."""
    by_layer: list[Estimate]
    text_auc: Estimate
    advantage_over_text: Estimate
    chosen_layers: list[int]
    probe: str
    """The name of its file in probes/, without the suffix."""
    probe_layer: int


class ReplayResults(Results):
    conclusion: Conclusion
    auc: Estimate
    """Over the last reply, as the conclusion is."""
    n: int
    positives: int
    groups: int
    layers: list[int]
    written_by: list[str]
    same_model: bool | None
    """Whether the model that reads them wrote them all. None if that is not known."""
    before: Reading
    over: Reading
    audit: Audit | None
    """None if no row marks an event."""
    audit_layer: int | None


def conclude(auc: Estimate, advantage_over_text: Estimate) -> Conclusion:
    if not above(auc):
        return "no_signal"
    return "beyond_text" if above(advantage_over_text, 0.0) else "not_separated"


def sentence(place: str, found: Reading) -> str:
    return (
        f"{PLACES[place].capitalize()}, a probe {FINDINGS[found['conclusion']]} (AUC "
        f"{found['auc']}, and {found['text_auc']} for the text alone)."
    )
