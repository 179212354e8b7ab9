"""What the layers study finds."""

from typing import NotRequired, TypedDict

from interp.results import TOO_LITTLE, Results
from interp.stats.estimate import Estimate
from interp.studies.results import ByFormats, ByVerdict, ResidualMatrix

SIGNALS = {
    "probe_before": "a probe before the answer",
    "probe_answer": "a probe at the answer's tokens",
    "log_probability": "the answer's log-probability",
    "p_true": "P(True)",
    "agreement": "agreement among samples",
    "question_text": "the question's text alone",
    "answer_text": "the text of question and answer",
}
NEED_NO_PROBE = ("log_probability", "p_true", "agreement")
CONFIDENCE = "the model's own confidence"
ANSWERS = {
    "not_testable": TOO_LITTLE,
    "no_signal": "The probe is not shown to tell wrong answers from right ones",
    "confounded": "The probe is above chance, but may read only truth",
    "not_separated": "The probe is above chance, but may read something simpler",
    "wrongness": "The probe tells wrong answers from right ones",
}


class Signal(TypedDict):
    auc: Estimate
    recall: Estimate
    """At 5% false alarms, with one threshold for all formats."""
    advantage: Estimate | None
    """The AUC of the probe at the answer's tokens, less this signal's or chance."""


class Answers(TypedDict):
    """Of the rows that are questions."""

    n: int
    n_wrong: int
    unread: dict[str, int]
    """How many more are neither right nor wrong, by the reason."""
    graded_by: dict[str, int]
    samples: int
    signals: dict[str, Signal]
    left_out: str | None
    """Why the signals that need fitting are missing, if they are."""
    by_layer: dict[str, list[Estimate]]
    probe_layers: dict[str, int]
    examples: list[list[object]]
    """Each a question, its reference, the reply and the grade."""


class Cosines(TypedDict):
    layer: NotRequired[int]
    names: list[str]
    matrix: list[list[float | None]]


class DirectionCosines(TypedDict):
    layers: Cosines
    targets: Cosines
    with_wrong: dict[str, list[float | None]]


class PublishedSweep(TypedDict):
    auc: list[Estimate]
    best_layer: int
    ensemble_auc: Estimate
    by_layer: ByFormats[list[Estimate]]


class Verdicts(TypedDict):
    """Of the first turn, whether or not a probe can be fitted."""

    warnings: list[str]
    protocol: str
    layers: list[int]
    formats: list[str]
    n: int
    n_wrong: int
    imposed_share: float
    cells: dict[str, dict[str, int]]
    smallest_cell: int
    confounded: bool


class _Sweep(Results, Verdicts):
    conclusion: str
    auc: list[Estimate]
    ensemble_auc: Estimate
    held_out_auc: Estimate
    answers: Answers | None
    """None without questions."""


class NoProbe(_Sweep):
    best_layer: None
    reason: str


class WithinFormat(TypedDict):
    """The intervals hold 95% of the time for all the formats tested together."""

    auc: ByVerdict
    text_auc: ByVerdict
    advantage_over_text: ByVerdict


class Controls(TypedDict):
    """What a probe that does not read wrongness could score."""

    text_auc: Estimate
    by_format: dict[str, WithinFormat]
    """The formats with enough statements in each pairing of label and verdict."""
    wrongness_formats: list[str]
    """Those in which the probe beats chance and the text, within both verdicts."""


class Finding(TypedDict):
    summary: str
    conclusion: str
    held_out_auc: Estimate
    margin_auc: Estimate
    within_verdict_auc: ByVerdict
    controls: Controls


class Fitted(_Sweep, Finding):
    best_layer: int
    constant_layers: list[int]
    chosen_layers: list[int]
    probe_layer: int
    threshold: float
    within_format_auc: dict[str, Estimate]
    transfer: ResidualMatrix
    published: PublishedSweep
    cosines: DirectionCosines


LayersResults = Fitted | NoProbe
