"""Whether a probe reads that the verdict is wrong, or only something that goes with that.

Only answers of one format and one verdict are compared, so knowing those is worth nothing. But
truth passes for wrongness within one verdict, and within both where one format errs by accepting
and another by rejecting. Wording passes for it where some wordings are harder. So the probe must
beat chance and the statement's text, within both verdicts of one format.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from interp.data.question import Answered
from interp.probes.held_out import WrongnessSweep
from interp.records import Judgments
from interp.stats.baseline import at_least_chance
from interp.stats.estimate import Estimate, above
from interp.studies.format_matrix import FormatFolds, held_out_text_scores
from interp.studies.layers import LayersConfig
from interp.studies.layers.results import CONFIDENCE, Controls, Finding, WithinFormat
from interp.studies.results import ByVerdict, both_verdicts, in_words, verdicts_given
from interp.studies.verdicts import LEAST_IN_A_CELL, by_verdict, smallest_cell

REASONS = {
    "not_testable": "That is too little to test.",
    "no_signal": "The probe is not shown to beat chance.",
    "wrongness": "In {formats} it beats both chance and the text{within}.",
    "confounded": "Too few statements have each pairing of label and verdict to tell it from a "
    "probe for truth.",
    "not_separated": "In no one format is it shown to beat both chance and the text{within}.",
}


def wrongness_finding(
    sweep: WrongnessSweep,
    logits: Float[np.ndarray, "row"],
    folds: FormatFolds,
    config: LayersConfig,
) -> Finding:
    """What the probe's held-out `logits` show, beside the text and the model's confidence."""
    judged, questions = sweep.judged, bool(sweep.judged.is_question.all())
    text = held_out_text_scores(sweep.folds, _texts_seen(judged))
    by_format = _by_format(logits, text, judged, folds)
    controls: Controls = {
        "text_auc": at_least_chance(folds.auc(text).estimate()),
        "by_format": by_format,
        "wrongness_formats": [name for name, found in by_format.items() if passes(found)],
    }
    auc = folds.auc(logits).estimate()
    margin_auc = folds.auc(-judged.confidence, fitted=False).estimate()
    within = by_verdict(lambda said: folds.auc(logits, said).estimate(), judged.verdicts, questions)
    confounded = smallest_cell(judged) < LEAST_IN_A_CELL and not questions
    conclusion = conclude(auc, controls["wrongness_formats"], confounded)
    place = {"before": " before the answer", "answer": " at the answer"}[judged.protocol.probe_at]
    where = place * questions + ("" if config.layer is None else f" at layer {config.layer}")
    each = f" ({in_words(within)})" * all(one.value is not None for one in both_verdicts(within))
    summary = f"Within format{' and verdict' * (not questions)}, a probe{where} has an AUC of {auc}"
    if auc.value is not None:
        summary += f" for a wrong answer{each}. The text alone gives {controls['text_auc']}"
        summary += f", and {CONFIDENCE} {margin_auc}" * (not questions)
    named = controls["wrongness_formats"]
    reason = REASONS[conclusion].format(
        formats=" and in ".join(named),
        within=", whichever verdict was given"
        * (not questions and not judged.is_question[np.isin(judged.formats, named)].any()),
    )
    return {
        "summary": f"{summary}. {reason}",
        "conclusion": conclusion,
        "held_out_auc": auc,
        "margin_auc": margin_auc,
        "within_verdict_auc": within,
        "controls": controls,
    }


def passes(found: WithinFormat) -> bool:
    """Whether the probe clearly beats both chance and the text, within each verdict."""
    return all(above(lead, 0) for lead in verdicts_given(found["advantage_over_text"]))


def conclude(auc: Estimate, wrongness_formats: Sequence[str], confounded: bool) -> str:
    if auc.low is None:
        return "not_testable"
    if not above(auc):
        return "no_signal"
    if wrongness_formats:
        return "wrongness"
    return "confounded" if confounded else "not_separated"


def _texts_seen(judged: Judgments) -> list[str]:
    """All the text that each row's state comes after."""
    sees_reply = judged.protocol.probe_at == "answer"
    return [
        one.as_asked + f"\n{one.reply}" * sees_reply if isinstance(one, Answered) else one.text
        for one in judged.statements
    ]


def _by_format(
    logits: Float[np.ndarray, "row"],
    text: Float[np.ndarray, "row"],
    judged: Judgments,
    folds: FormatFolds,
) -> dict[str, WithinFormat]:
    tested = {
        name: rows
        for name, rows in folds.rows.items()
        if smallest_cell(judged.select(rows)) >= LEAST_IN_A_CELL
    }

    def within(rows: Bool[np.ndarray, "row"]) -> WithinFormat:
        def each(statistic: Callable[[np.ndarray], Estimate]) -> ByVerdict:
            questions = bool(judged.is_question[rows].all())
            return by_verdict(lambda said: statistic(rows & said), judged.verdicts, questions)

        tries = len(tested)
        return {
            "auc": each(lambda cell: folds.auc(logits, cell).estimate(tries)),
            "text_auc": each(lambda cell: at_least_chance(folds.auc(text, cell).estimate(tries))),
            "advantage_over_text": each(
                lambda cell: folds.auc(logits, cell).advantage(folds.auc(text, cell), tries)
            ),
        }

    return {name: within(rows) for name, rows in tested.items()}
