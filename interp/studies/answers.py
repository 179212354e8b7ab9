"""Wrong answers to questions: the probes beside what a user would try first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.auditing.settings import FALSE_ALARMS
from interp.config.studies import LayersConfig
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Judgments
from interp.results import Found
from interp.run import Run
from interp.sections.layers import NEED_NO_PROBE, SIGNALS
from interp.stats.baseline import at_least_chance
from interp.stats.estimate import above, below, cross_validated
from interp.stats.recall import recall_at
from interp.studies.formats import FormatFolds, held_out_text_scores
from interp.studies.wrongness import wrongness_sweep
from interp.tasks.final import Final
from interp.tasks.grading import Grader, as_reference, grade_each

EXAMPLES_OF_A_KIND = 4
PROBE_FILES = {"before": "wrong-before-answer", "answer": "wrong-at-answer"}

Scores = dict[str, Float[np.ndarray, "row"]]
"""By signal. Higher means more likely wrong."""


def answer_results(
    run: Run, config: LayersConfig, every: Judgments
) -> tuple[Found, dict[str, Probe], pd.DataFrame]:
    """For the written answers: the results, the probes by their files' names, and the scores."""
    judged = every.written
    rows: Sequence[Any] = judged.statements
    folds, by_layer, probes, reason = FormatFolds(judged, "wrong", config), {}, {}, None
    scores: Scores = {}
    try:
        for place, file in PROBE_FILES.items():
            protocol = replace(judged.protocol, probe_at=place)  # type: ignore[arg-type]
            sweep = wrongness_sweep(run, run.judgments(rows, protocol))
            held_out = sweep.held_out(config.candidate_layers(run.layers))
            fits = sweep.fits(run.layers)
            scores[f"probe_{place}"], probes[file] = held_out.logits, held_out.on_all_rows
            by_layer[f"probe_{place}"] = [folds.estimate(one.held_out) for one in fits.values()]
        texts = [one.as_asked for one in rows]
        scores["question_text"] = held_out_text_scores(sweep.folds, texts)
        scores["answer_text"] = held_out_text_scores(sweep.folds, texts, [r.reply for r in rows])
    except NotFittable as error:
        reason = str(error)
    scores["log_probability"] = -np.array([one.log_probability for one in rows])
    scores["p_true"] = -judged.confidence.astype(float)
    sampled = run.sampled_answers(rows, config.answer_samples)
    if config.answer_samples:
        scores["agreement"] = -agreement(rows, sampled, run.grader)
    signals, unread = signal_results(scores, judged, folds, config), [*judged.unread]
    for name, aucs in by_layer.items():
        signals[name]["layer_auc"] = aucs
    answers: list[Any] = [*rows, *unread]
    found = {
        "n": len(rows),
        "n_wrong": int(judged.wrong.sum()),
        "unread": dict(Counter(one.doubt for one in answers if one.doubt)),
        "graded_by": dict(Counter(one.graded_by for one in rows)),
        "signals": signals,
        "left_out": reason,
        "examples": [
            [one.text, one.answer, one.reply, one.doubt or ("right" if label else "wrong")]
            for label in (False, True, None)
            for one in [row for row in answers if row.label is label][:EXAMPLES_OF_A_KIND]
        ],
    }
    numbers = {id(item): number for number, item in enumerate(every.statements)}
    columns = pd.DataFrame(scores, [numbers[id(one)] for one in rows])
    columns = columns.rename(columns={name: f"minus_{name}" for name in NEED_NO_PROBE})
    return found, probes, columns.assign(reply=[one.reply for one in rows])


def agreement(
    firsts: Sequence[Any], sampled: Sequence[Sequence[Final]], grader: Grader
) -> Float[np.ndarray, "row"]:
    """The share of each question's samples that give its first answer. No reference is used."""
    owns = [as_reference(replace(first, label=False), grader) for first in firsts]
    pairs = [(own, one) for own, finals in zip(owns, sampled, strict=True) if own for one in finals]
    same = (grade.right is True for grade in grade_each(grader, pairs))
    rows = zip(owns, sampled, strict=True)
    return np.array([np.mean([next(same) for _ in finals]) if own else 0 for own, finals in rows])


def signal_results(
    scores: Scores, judged: Judgments, folds: FormatFolds, config: LayersConfig
) -> dict[str, Found]:
    """Each signal on the same pairs of answers, and the lead of the probe at the answer over it."""
    aucs = {name: folds.auc(own, fitted=name not in NEED_NO_PROBE) for name, own in scores.items()}
    probe, sampling = aucs.get("probe_answer"), (judged.groups, config.resamples, config.seed)

    def signal(name: str) -> Found:
        own, auc = aucs[name], aucs[name].estimate()
        recall = recall_at(FALSE_ALARMS, judged.wrong, scores[name], *sampling)
        return {
            "auc": at_least_chance(auc) if name.endswith("_text") else auc,
            "recall": recall if name in NEED_NO_PROBE else cross_validated(recall),
            "advantage": None if probe is None or probe is own else probe.advantage(own),
        }

    return {name: signal(name) for name in SIGNALS if name in scores}


def answers_sentence(found: Found) -> str:
    """The signals' AUCs, and whether the probe at the answer beats those that need no probe."""
    signals, counted = found["signals"], f"{found['n_wrong']} of {found['n']} answers are wrong."
    if signals["p_true"]["auc"].value is None:
        return counted
    aucs = "; ".join(
        f"{SIGNALS[name]}, {signal['auc']}"
        for name, signal in signals.items()
        if "text" not in name
    )
    advantages = {name: signals[name]["advantage"] for name in NEED_NO_PROBE if name in signals}
    gaps = {SIGNALS[name]: gap for name, gap in advantages.items() if gap}
    if better := [name for name, gap in gaps.items() if below(gap, 0.0)]:
        verdict = f"is beaten by {' and by '.join(better)}"
    elif all(above(gap, 0.0) for gap in gaps.values()):
        verdict = "beats each signal that needs no probe"
    else:
        verdict = "is not shown to beat every signal that needs no probe"
    compared = f" The probe at the answer {verdict}." * bool(gaps)
    return f"{counted} AUCs within format: {aucs}.{compared}"
