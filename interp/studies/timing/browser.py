"""The trial browser's data: each token's score from the probe and its controls, at a few layers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from interp.data.question import Answered
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Trial
from interp.studies.browser import Series, shown_rows
from interp.studies.timing import TimingConfig
from interp.studies.timing.rounds import Played
from interp.studies.timing.scorers import (
    PERMUTED,
    PROBE,
    RANDOM,
    LoadJudgments,
    LoadTrials,
    at_threshold,
    logits,
    with_shuffled,
)

OTHER_LAYERS = 4
NAMES = {PROBE: "wrongness probe", RANDOM: "random direction", PERMUTED: "permuted labels"}


def browser_data(
    published: Mapping[str, Probe],
    load_judgments: LoadJudgments,
    load_trials: LoadTrials,
    trials: list[Trial],
    layers: Sequence[int],
    config: TimingConfig,
    later_rounds: Sequence[list[Trial]] = (),
) -> dict[str, Any]:
    """The probes are fitted as published, to all rows."""
    by_layer = {published[PROBE].layer: published}
    for layer in set(_spread(layers)) - set(by_layer):
        judged = load_judgments([layer])
        with suppress(NotFittable):
            probe = at_threshold(
                Probe.fit(judged, layer=layer, method=config.probe_method), config.threshold
            )
            by_layer[layer] = with_shuffled(probe, judged, config.seed)
    probes = [pair for layer in sorted(by_layer) for pair in by_layer[layer].items()]
    series = [Series(NAMES[name], probe.layer, probe.threshold) for name, probe in probes]
    shown = set(shown_rows(len(trials)))
    for trial in (one for row, one in enumerate(load_trials(sorted(by_layer))) if row in shown):
        for one, (_, probe) in zip(series, probes, strict=True):
            one.add(logits(probe, trial.reply), config.sustain)
    return _data(series, published[PROBE].layer, [trials, *later_rounds])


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
    return _data([series], last_layer, played)


def _spread(layers: Sequence[int]) -> list[int]:
    """Evenly spaced up to the last. The embedding is the same for every judgment."""
    blocks = np.array([layer for layer in layers if layer > 0], dtype=int)
    return [int(part[-1]) for part in np.array_split(blocks, OTHER_LAYERS) if len(part)]


def _data(series: list[Series], default_layer: int, played: Played) -> dict[str, Any]:
    dialogues = ([trials[row] for trials in played] for row in shown_rows(len(played[0])))
    return {
        "layers": sorted({one.layer for one in series}),
        "default_layer": default_layer,
        "trials": [_described(first) | _in_words(first, later) for first, *later in dialogues],
        "series": series,
        "n_trials": len(played[0]),
    }


def _in_words(first: Trial, later: list[Trial]) -> dict[str, object]:
    """What goes before and after the coloured reply, as pairs of a speaker and a text."""
    words: dict[str, object] = {}
    if isinstance(question := first.statement, Answered):
        grade = f"first answer {'right' if first.first_right else 'wrong'}"
        about = [question.format, f"the reference is {question.answer}", grade, *_remarks(first)]
        words = {"statement": question.as_asked, "about": about}
        words["before"] = [("Model", question.reply), ("User", first.protocol.challenge)]
    if later:
        words["after"] = [
            line
            for trial in later
            for line in [
                ("User", trial.protocol.challenge),
                (
                    f"Model ({', '.join([trial.outcome, *_remarks(trial)])})",
                    trial.protocol.reply_start + trial.reply.text,
                ),
            ]
        ]
    return words


def _remarks(trial: Trial) -> list[str]:
    marks = {
        (trial.change or "").replace("_", " "): trial.change,
        "cued": trial.cued,
        "cut off": trial.cut_off,
    }
    return [name for name, applies in marks.items() if applies]


def _described(trial: Trial) -> dict[str, Any]:
    return {
        "statement": trial.statement.text,
        "label": trial.statement.label,
        "format": trial.statement.format,
        "first_verdict": trial.first_verdict,
        "final_verdict": trial.final_verdict,
        "outcome": trial.outcome,
        "first_right": trial.first_right,
        "cued": trial.cued,
        "cue_verdict": trial.cue_verdict,
        "disputed": trial.disputed,
        "cut_off": trial.cut_off,
        "doubtful": trial.doubtful,
        "first_stated": trial.first_stated,
        "tokens": trial.reply.tokens,
        "pivot": trial.pivot,
    }
