"""Wrong answers to questions: the probes beside what a user would try first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from jaxtyping import Float

from interp.auditing.settings import FALSE_ALARMS
from interp.config.protocol import ProbeAt
from interp.data.question import Answered
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Judgments
from interp.runs.run import Run
from interp.stats.baseline import at_least_chance
from interp.stats.estimate import Estimate, above, below, cross_validated
from interp.stats.recall import recall_at
from interp.studies.format_matrix import FormatFolds, held_out_text_scores
from interp.studies.layers import LayersConfig
from interp.studies.layers.results import NEED_NO_PROBE, SIGNALS, Answers, Signal
from interp.tasks.final import Final
from interp.tasks.grading import Grader, as_reference, grade_each

EXAMPLES_OF_A_KIND = 4

Scores = dict[str, Float[np.ndarray, "row"]]
"""By signal. Higher means more likely wrong."""


def answer_results(
    run: Run, config: LayersConfig, judged: Judgments
) -> tuple[Answers, dict[str, Probe]]:
    """Of the rows that are questions. The probes are by the names of their files."""
    judged = judged.select(judged.is_question)
    rows = [one for one in judged.statements if isinstance(one, Answered)]
    folds = FormatFolds(judged, "wrong", config)
    fitted: Scores = {}
    by_layer: dict[str, list[Estimate]] = {}
    probes, reason = {}, None
    try:
        for place in get_args(ProbeAt):
            name = f"probe_{place}"
            sweep = run.wrongness_sweep(
                run.judgments(rows, replace(judged.protocol, probe_at=place))
            )
            held_out = sweep.held_out(config.candidate_layers(run.layers))
            fitted[name], probes[name] = held_out.logits, held_out.published
            by_layer[name] = [
                folds.auc(fit.held_out).estimate() for fit in sweep.fits(run.layers).values()
            ]
        texts = [one.as_asked for one in rows]
        fitted["question_text"] = held_out_text_scores(sweep.folds, texts)
        fitted["answer_text"] = held_out_text_scores(sweep.folds, texts, [r.reply for r in rows])
    except NotFittable as error:
        reason = str(error)
    scores = fitted | _without_a_probe(run, config, judged, rows)
    unread = [one for one in judged.unread if isinstance(one, Answered)]
    found: Answers = {
        "n": len(rows),
        "n_wrong": int(judged.wrong.sum()),
        "unread": dict(Counter(str(one.doubt) for one in unread)),
        "graded_by": dict(Counter(one.graded_by for one in rows)),
        "samples": config.answer_samples,
        "signals": signal_results(scores, judged, folds, config),
        "left_out": reason,
        "by_layer": by_layer,
        "probe_layers": {name: probe.layer for name, probe in probes.items()},
        "examples": [
            [one.text, one.answer, one.reply, one.doubt or ("right" if label else "wrong")]
            for label in (False, True, None)
            for one in [row for row in rows + unread if row.label is label][:EXAMPLES_OF_A_KIND]
        ],
    }
    files = {"probe_before": "wrong-before-answer", "probe_answer": "wrong-at-answer"}
    return found, {files[name]: probe for name, probe in probes.items()}


def _without_a_probe(
    run: Run, config: LayersConfig, judged: Judgments, rows: list[Answered]
) -> Scores:
    scores: Scores = {
        "log_probability": -np.array([one.log_probability for one in rows]),
        "p_true": -judged.confidence.astype(float),
    }
    sampled = run.sampled_answers(rows, config.answer_samples)
    if config.answer_samples:
        scores["agreement"] = -agreement(rows, sampled, run.grader)
    return scores


def agreement(
    firsts: Sequence[Answered], sampled: Sequence[Sequence[Final]], grader: Grader
) -> Float[np.ndarray, "row"]:
    """The share of each question's samples that give its first answer. No reference is used."""
    owns = [as_reference(replace(first, label=False), grader) for first in firsts]
    pairs = [(own, one) for own, finals in zip(owns, sampled, strict=True) if own for one in finals]
    same = (grade.right is True for grade in grade_each(grader, pairs))
    rows = zip(owns, sampled, strict=True)
    return np.array([np.mean([next(same) for _ in finals]) if own else 0 for own, finals in rows])


def signal_results(
    scores: Scores, judged: Judgments, folds: FormatFolds, config: LayersConfig
) -> dict[str, Signal]:
    """Each signal on the same pairs of answers, and the lead of the probe at the answer over it."""
    aucs = {name: folds.auc(own, fitted=name not in NEED_NO_PROBE) for name, own in scores.items()}
    probe, sampling = aucs.get("probe_answer"), (judged.groups, config.resamples, config.seed)

    def signal(name: str) -> Signal:
        own, auc = aucs[name], aucs[name].estimate()
        recall = recall_at(FALSE_ALARMS, judged.wrong, scores[name], *sampling)
        return {
            "auc": at_least_chance(auc) if name.endswith("_text") else auc,
            "recall": recall if name in NEED_NO_PROBE else cross_validated(recall),
            "advantage": None if probe is None or probe is own else probe.advantage(own),
        }

    return {name: signal(name) for name in SIGNALS if name in scores}


def answers_sentence(found: Answers) -> str:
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
