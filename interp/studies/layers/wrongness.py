"""Whether a probe reads that the verdict is wrong, or only something that goes with that.

Truth passes for wrongness within one verdict, and within both where one format errs by accepting
and another by rejecting. Wording passes for it where some wordings are harder. So the probe must
beat chance and the statement's text, within both verdicts of one format.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from interp.data.question import Answered
from interp.probes.held_out import WrongnessSweep
from interp.records import Judgments
from interp.stats.auc import auc
from interp.stats.estimate import Estimate, above, cross_validated
from interp.studies.format_matrix import FormatFolds, Resampled, held_out_text_scores
from interp.studies.layers import LayersConfig
from interp.studies.layers.results import Controls, Finding, WithinFormat
from interp.studies.results import ByVerdict, in_words, verdicts_given
from interp.studies.verdicts import LEAST_IN_A_CELL, by_verdict, smallest_cell


def wrongness_finding(
    sweep: WrongnessSweep,
    logits: Float[np.ndarray, "row"],
    folds: FormatFolds,
    config: LayersConfig,
) -> Finding:
    """What the probe's held-out `logits` show, beside the format and the text alone."""
    judged, wrong = sweep.judged, sweep.wrong
    text, questions = (
        held_out_text_scores(sweep.folds, _texts_seen(judged)),
        bool(judged.is_question.all()),
    )
    error_rates = [wrong[rows].mean() for rows in folds.rows.values()]

    def estimate(scores: np.ndarray) -> Estimate:
        return auc(wrong, scores, judged.groups, config.resamples, config.seed)

    def among(said: np.ndarray) -> Estimate:
        # Formats are kept apart too, or a probe could score by knowing which is the harder.
        return folds.auc_within(logits, [rows & said for rows in folds.rows.values()]).estimate()

    by_format = _by_format(logits, text, judged, folds)
    controls: Controls = {
        "format_auc": estimate(np.select(list(folds.rows.values()), error_rates)),
        "text_auc": cross_validated(estimate(text)),
        "by_format": by_format,
        "wrongness_formats": [name for name, found in by_format.items() if _passes(found)],
    }
    held_out_auc = cross_validated(estimate(logits))
    conclusion, reason = _conclude(held_out_auc, controls, smallest_cell(judged), questions)
    wrong_ones, its = ("answers", "") if questions else ("first verdicts", "statement's ")
    place = {"before": " before the answer", "answer": " at the answer"}[judged.protocol.probe_at]
    where = "" if config.layer is None else f" at layer {config.layer}"
    formats = f", and its format alone {controls['format_auc']}" * (len(folds.rows) > 1)
    return {
        "summary": f"A probe{place * questions}{where} tells wrong {wrong_ones} from right ones "
        f"with an AUC of {held_out_auc}, on groups that it never saw. The {its}text alone gives "
        f"{controls['text_auc']}{formats}. {reason}",
        "conclusion": conclusion,
        "held_out_auc": held_out_auc,
        "within_verdict_auc": by_verdict(among, judged.verdicts, questions),
        "controls": controls,
    }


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
        def each(statistic: Callable[[list[np.ndarray]], Resampled]) -> ByVerdict:
            return by_verdict(
                lambda said: statistic([rows & said]).one_of(len(tested)).estimate(),
                judged.verdicts,
                bool(judged.is_question[rows].all()),
            )

        return {
            "auc": each(lambda cell: folds.auc_within(logits, cell)),
            "text_auc": each(lambda cell: folds.auc_within(text, cell)),
            "advantage_over_text": each(
                lambda cell: folds.auc_within(logits, cell) - folds.auc_within(text, cell)
            ),
        }

    return {name: within(rows) for name, rows in tested.items()}


def _beats_chance(found: WithinFormat) -> bool:
    return all(map(above, verdicts_given(found["auc"])))


def _passes(found: WithinFormat) -> bool:
    advantages = verdicts_given(found["advantage_over_text"])
    return _beats_chance(found) and all(above(advantage, 0) for advantage in advantages)


def _conclude(
    held_out_auc: Estimate, controls: Controls, smallest: int, questions: bool
) -> tuple[str, str]:
    """The conclusion, and the sentence that explains it."""
    by_format = controls["by_format"]

    def has_verdicts(name: str) -> bool:
        return len(verdicts_given(by_format[name]["auc"])) == 2

    if not above(held_out_auc):
        return "no_signal", "The probe is not clearly above chance."
    if passed := controls["wrongness_formats"]:
        both = all(map(has_verdicts, passed))
        return "wrongness", (
            f"In {' and in '.join(passed)} the probe beats both chance and the text"
            f"{' within both verdicts' * both}, so it reads more than "
            f"{'falsehood or ' * both}wording."
        )
    if smallest < LEAST_IN_A_CELL and not questions:
        return "confounded", (
            "The probe cannot be told from one for truth or for the verdict, because one pairing "
            f"of label and verdict has under {LEAST_IN_A_CELL} statements."
        )
    if matched := [name for name, found in by_format.items() if _beats_chance(found)]:
        both = has_verdicts(matched[0])
        return "not_separated", (
            f"In {matched[0]} the probe is above chance{' within both verdicts' * both}, but does "
            f"not clearly beat the text{' in both' * both} (its advantage is "
            f"{in_words(by_format[matched[0]]['advantage_over_text'])}), so it may read only which "
            "wordings are hard."
        )
    if questions:
        return "not_separated", (
            f"In no format with {LEAST_IN_A_CELL} right and {LEAST_IN_A_CELL} wrong answers is the "
            "probe clearly above chance, so it may read only the format."
        )
    lack = (
        "In no format is the probe clearly above chance within both verdicts"
        if by_format
        else f"No format has {LEAST_IN_A_CELL} statements in each pairing of label and verdict"
    )
    return "not_separated", f"{lack}, so the probe may read only truth, the verdict or the format."
