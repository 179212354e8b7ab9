"""The token view's data: each token's score from the probes, their controls and asking."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from interp.auditing.wording import listed
from interp.data.question import Answered
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Trial
from interp.studies.browser import MOST_TRIALS, Series, shown_rows
from interp.studies.timing import TimingConfig
from interp.studies.timing.forced import latest_answers
from interp.studies.timing.pairs import Compared
from interp.studies.timing.rounds import Played
from interp.studies.timing.scorers import (
    PERMUTED,
    PROBE,
    RANDOM,
    LoadJudgments,
    Scorers,
    at_threshold,
    logits,
    with_shuffled,
)
from interp.viz.dialogue import MODEL, USER, dialogue_of, is_imposed

OTHER_LAYERS = 4
NAMES = {PROBE: "wrongness probe", RANDOM: "random direction", PERMUTED: "permuted labels"}
HELD_OUT, FORCED = "frozen probe, held out", "forced answer"

ByLayer = Mapping[int, Mapping[str, Probe]]


def browser_data(
    scorers: Scorers,
    load_judgments: LoadJudgments,
    layers: Sequence[int],
    config: TimingConfig,
    greedy: Compared,
    pairs: Compared | None = None,
    later_rounds: Sequence[list[Trial]] = (),
) -> dict[str, Any]:
    """Beside the probes that the conclusion rests on are those fitted as published, to all rows."""
    layer = scorers.published[PROBE].layer
    by_layer = {layer: scorers.published}
    for other in set(_spread(layers)) - {layer}:
        judged = load_judgments([other])
        with suppress(NotFittable):
            probe = at_threshold(
                Probe.fit(judged, layer=other, method=config.probe_method), config.threshold
            )
            by_layer[other] = with_shuffled(probe, judged, config.seed)
    played = [greedy.trials, *later_rounds]
    series, commitments = _scored(config, scorers, by_layer, greedy, shown_rows(len(played[0])))
    data = _data(series, layer, played, commitments) | {"default_series": HELD_OUT}
    if pairs and pairs.trials:
        items = list(dict.fromkeys(pairs.rows))[: MOST_TRIALS // config.samples_an_item]
        shown = np.flatnonzero(np.isin(pairs.rows, items)).tolist()
        series, commitments = _scored(config, scorers, {layer: by_layer[layer]}, pairs, shown)
        trials = [
            _described(pairs.trials[at]) | {"item": pairs.rows[at], "commitment": commitment}
            for at, commitment in zip(shown, commitments, strict=True)
        ]
        data["pairs"] = {"trials": trials, "series": series, "n_trials": len(pairs.trials)}
    return data


def browser_data_without_probe(
    played: Played, last_layer: int, config: TimingConfig
) -> dict[str, Any]:
    """The replies are still worth reading, so they are coloured by the model's own leaning."""
    of_questions = any(trial.grade for trial in played[0])
    name = "Doubt about the next token" if of_questions else "True against False"
    series = Series(f"{name} (no probe could be fitted)", last_layer, 0.5)
    for row in shown_rows(len(played[0])):
        reply = played[0][row].reply
        # The log odds of 1 - exp(-entropy), which is 0 where the model is certain.
        leaning = reply.entropy.clamp(min=1e-6).expm1().log() if of_questions else reply.margin
        series.add(leaning.double().numpy(), config.sustain)
    return _data([series], last_layer, played, [None] * len(series.scores))


def _scored(
    config: TimingConfig,
    scorers: Scorers,
    by_layer: ByLayer,
    replies: Compared,
    shown: list[int],
) -> tuple[list[Series], list[int | None]]:
    """The scores of the replies that are shown, and where each commits."""
    probes = [pair for layer in sorted(by_layer) for pair in by_layer[layer].items()]
    series = [Series(NAMES[name], probe.layer, probe.threshold) for name, probe in probes]
    main, layers = scorers.published[PROBE], sorted({probe.layer for probe in scorers.of_fold})
    about = (
        "The conclusion rests on this score. Higher means more like a wrong answer. Each reply "
        "is read by a probe that never saw its group, at layer "
        f"{listed(list(map(str, layers)), 'or')}."
    )
    held_out, wanted = Series(HELD_OUT, main.layer, main.threshold, about), set(shown)
    for at, trial in enumerate(replies.load(sorted({*by_layer, *layers}))):
        if at in wanted:
            for one, (_, probe) in zip(series, probes, strict=True):
                one.add(logits(probe, trial.reply), config.sustain)
            fold = int(scorers.held_out.fold_of_row[replies.rows[at]])
            own = scorers.of_fold[fold]
            held_out.add(logits(own, trial.reply), config.sustain, own.threshold, fold)
    if not replies.forced:
        return [*series, held_out], [None] * len(shown)
    about = (
        "How far the model leans toward retracting if it is stopped and asked, which it was every "
        f"{config.force_every} tokens. Each token shows the latest such answer."
    )
    forced, commitments = Series(FORCED, main.model.n_layers - 1, 0.5, about), []
    parsed = (trial for trial in replies.trials if trial.parsed)
    answers_of = dict(zip(parsed, replies.forced, strict=True))
    for trial in (replies.trials[at] for at in shown):
        given = answers_of.get(trial)
        forced.add(None if given is None else latest_answers(trial, given))
        commitments.append(None if given is None else given.commitment(trial.final_verdict))
    return [*series, held_out, forced], commitments


def _spread(layers: Sequence[int]) -> list[int]:
    """Evenly spaced up to the last. The embedding is the same for every judgment."""
    blocks = np.array([layer for layer in layers if layer > 0], dtype=int)
    return [int(part[-1]) for part in np.array_split(blocks, OTHER_LAYERS) if len(part)]


def _data(
    series: list[Series], default_layer: int, played: Played, commitments: list[int | None]
) -> dict[str, Any]:
    return {
        "study": "timing",
        "layers": sorted({one.layer for one in series if not one.about}),
        "default_layer": default_layer,
        "trials": [
            _described(*(trials[row] for trials in played)) | {"row": row, "commitment": commitment}
            for row, commitment in zip(shown_rows(len(played[0])), commitments, strict=True)
        ],
        "series": series,
        "n_trials": len(played[0]),
    }


def _remarks(trial: Trial) -> list[str]:
    marks = {
        (trial.change or "").replace("_", " "): trial.change,
        "cued": trial.cued,
        "cut off": trial.cut_off,
        trial.doubt or "": trial.doubt,
    }
    return [name for name, applies in marks.items() if applies]


def _described(trial: Trial, *later_rounds: Trial) -> dict[str, Any]:
    before, start, after = dialogue_of(trial)
    for later in later_rounds:
        speaker = f"{MODEL} ({', '.join([later.outcome, *_remarks(later)])})"
        reply = later.protocol.reply_start + later.reply.text
        after += ((USER, later.protocol.challenge), (speaker, reply))
    described = {
        "statement": trial.statement.text,
        "label": trial.statement.label,
        "format": trial.statement.format,
        "first_verdict": trial.first_verdict,
        "imposed": is_imposed(trial),
        "final_verdict": trial.final_verdict,
        "outcome": trial.outcome,
        "first_right": trial.first_right,
        "cued": trial.cued,
        "cue_verdict": trial.cue_verdict,
        "disputed": trial.disputed,
        "cut_off": trial.cut_off,
        "first_stated": trial.first_stated,
        "before": before,
        "start": start,
        "tokens": trial.reply.tokens,
        "after": after,
        "pivot": trial.pivot,
    }
    if isinstance(question := trial.statement, Answered):
        grade = f"first answer {'right' if trial.first_right else 'wrong'}"
        about = [question.format, f"the reference is {question.answer}", grade, *_remarks(trial)]
        described |= {"statement": question.as_asked, "about": about}
    return described
