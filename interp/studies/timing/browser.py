"""The trial browser's data: each token's score from the probe and its controls, at a few layers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from interp.auditing.crossing import first_crossing
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Trial
from interp.studies.timing import TimingConfig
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

MOST_TRIALS = 1000
OTHER_LAYERS = 4
NAMES = {PROBE: "wrongness probe", RANDOM: "random direction", PERMUTED: "permuted labels"}


@dataclass
class Series:
    name: str
    layer: int
    threshold: float
    scores: list[list[float]] = field(default_factory=list)
    crossings: list[int | None] = field(default_factory=list)

    def add(self, trial_logits: Float[np.ndarray, "token"], sustain: int) -> None:
        crossing = first_crossing(trial_logits, float(logit(self.threshold)), sustain)
        self.scores.append(expit(trial_logits).round(3).tolist())
        self.crossings.append(int(crossing) if np.isfinite(crossing) else None)


def browser_data(
    published: Mapping[str, Probe],
    load_judgments: LoadJudgments,
    load_trials: LoadTrials,
    trials: Sequence[Trial],
    layers: Sequence[int],
    config: TimingConfig,
) -> dict[str, Any]:
    """The probes are fitted as published, to all rows."""
    by_layer = {published[PROBE].layer: published}
    for layer in set(_spread(layers)) - set(by_layer):
        judged = load_judgments([layer])
        with suppress(NotFittable):
            probe = at_threshold(Probe.fit(judged, layer=layer), config.threshold)
            by_layer[layer] = with_shuffled(probe, judged, config.seed)
    probes = [pair for layer in sorted(by_layer) for pair in by_layer[layer].items()]
    series = [Series(NAMES[name], probe.layer, probe.threshold) for name, probe in probes]
    for trial in _shown(load_trials(sorted(by_layer)), len(trials)):
        for one, (_, probe) in zip(series, probes, strict=True):
            one.add(logits(probe, trial.reply), config.sustain)
    return _data(series, published[PROBE].layer, trials)


def browser_data_without_probe(
    trials: Sequence[Trial], last_layer: int, config: TimingConfig
) -> dict[str, Any]:
    """The replies are still worth reading, so they are coloured by the model's own leaning."""
    series = Series("True against False (no probe could be fitted)", last_layer, 0.5)
    for trial in _shown(trials, len(trials)):
        series.add(trial.reply.margin.double().numpy(), config.sustain)
    return _data([series], last_layer, trials)


def _spread(layers: Sequence[int]) -> list[int]:
    """Evenly spaced up to the last. The embedding is the same for every judgment."""
    blocks = np.array([layer for layer in layers if layer > 0], dtype=int)
    return [int(part[-1]) for part in np.array_split(blocks, OTHER_LAYERS) if len(part)]


def _shown(trials: Iterable[Trial], n_trials: int) -> Iterator[Trial]:
    count = min(n_trials, MOST_TRIALS)
    rows = {step * n_trials // count for step in range(count)}
    return (trial for row, trial in enumerate(trials) if row in rows)


def _data(series: list[Series], default_layer: int, trials: Sequence[Trial]) -> dict[str, Any]:
    return {
        "layers": sorted({one.layer for one in series}),
        "default_layer": default_layer,
        "trials": [_described(trial) for trial in _shown(trials, len(trials))],
        "series": series,
        "n_trials": len(trials),
    }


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
