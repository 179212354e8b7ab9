"""The positions study: is the probe blind at generated positions, or is there nothing to see?"""

from collections.abc import Iterable
from itertools import compress
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.special import logit
from torch import Tensor

from interp.analysis.answer_checks import doubt_counts, reply_warnings
from interp.analysis.audit.settings import Settings
from interp.analysis.layers.falsehood import verdict_warnings
from interp.analysis.positions.comparison import compare
from interp.analysis.positions.cross_fit import FrozenProbe, HeldOutScores
from interp.analysis.positions.layout import Layout
from interp.analysis.positions.readings import Fold, Scores
from interp.analysis.positions.signals import against_first_verdict, disagreement
from interp.analysis.timing.behaviour import degenerate
from interp.analysis.trial_table import TrialFacts
from interp.config.positions import PositionsConfig
from interp.data.builtin import dialogue_statements
from interp.lenses.logit import LogitLens
from interp.probes.linear import Linear, NotFittable
from interp.probes.probe import Probe
from interp.progress import progress
from interp.records import Judgments
from interp.runs.run import Run
from interp.runs.stored import Stored, StoredTrials
from interp.stats.folds import group_folds
from interp.studies.conduct import conduct
from interp.studies.layers import held_out_probes


def run(config: PositionsConfig) -> dict[str, Any]:
    return conduct(config, {"positions": (check, compute)})["positions"]


def check(run: Run) -> None:
    layer = cast(PositionsConfig, run.config).layer
    run.model.check_layers(None if layer is None else [layer])
    statements = run.statements(dialogue_statements)
    run.check_dialogue(statements)
    run.check_disk(statements)


def compute(run: Run) -> dict[str, Any]:
    config = cast(PositionsConfig, run.config)
    stored = run.judgments(run.statements(dialogue_statements))
    judged = stored.load()
    stored_trials = run.trials(judged)
    all_trials = list(stored_trials.load())
    parsed = np.array([trial.final_verdict is not None for trial in all_trials])
    trials = list(compress(all_trials, parsed))
    folds, probes, warnings = _folds_and_probes(run, config, stored)
    layers = [probe.layer if probe else _fallback_layer(run, config) for probe in probes]
    facts = [TrialFacts.of(trial) for trial in all_trials]
    layout = Layout(facts=list(compress(facts, parsed)), folds=folds[parsed])
    held_out = HeldOutScores(layout, config.null_directions, config.seed)
    lens_margin = np.full(len(layout.trial), np.nan)
    with progress("Fitting the readings", len(probes)) as advance:
        for number, (probe, layer) in enumerate(zip(probes, layers, strict=True)):
            judgment, states = _states(stored, stored_trials, parsed, layer)
            fold = Fold(layout=layout, number=number, judgment=judgment, states=states)
            held_out.add(fold, _frozen(probe) if probe else None)
            lens_margin[fold.held_out_rows] = _lens_margin(run, states[fold.held_out_rows], layer)
            advance(1)
    said_true = judged.verdicts[parsed][layout.trial]
    token_signals = {
        "lens_margin": against_first_verdict(lens_margin, said_true),
        "output_margin": against_first_verdict(_rows(t.reply.margin for t in trials), said_true),
        "entropy": _rows(trial.reply.entropy for trial in trials),
    }
    settings = Settings(resamples=config.resamples, folds=config.folds, seed=config.seed)
    trial_signals = _trial_signals(run, config, judged.select(np.flatnonzero(parsed)))
    results = compare(held_out, token_signals, trial_signals, settings)
    unparsed = int((~parsed).sum())
    warnings += verdict_warnings(judged)
    warnings += reply_warnings(facts, judged.protocol.name)
    return results | {
        "protocol": judged.protocol.name,
        "unparsed": unparsed,
        **doubt_counts(facts),
        "fold_layers": layers,
        "samples": config.samples,
        "warnings": warnings + results["warnings"] + _protocol_advice(judged, facts, results),
    }


def _folds_and_probes(
    run: Run, config: PositionsConfig, stored: Stored[Judgments]
) -> tuple[Int[np.ndarray, "trial"], list[Probe | None], list[str]]:
    """Each trial's fold, each fold's frozen probe if one can be fitted, and any warning."""
    try:
        held_out = held_out_probes(run, stored)
    except NotFittable as error:
        judged = stored.load()
        folds = group_folds(judged.verdicts, judged.groups, config.folds, config.seed)
        warning = (
            f"There is no wrongness probe, so the other readings use layer "
            f"{_fallback_layer(run, config)}. {error}"
        )
        return folds, [None] * (folds.max() + 1), [warning]
    return held_out.fold_of_row, list(held_out.probes), []


def _fallback_layer(run: Run, config: PositionsConfig) -> int:
    return run.layers[2 * len(run.layers) // 3] if config.layer is None else config.layer


def _frozen(probe: Probe) -> FrozenProbe:
    linear = Linear(probe.weights.double().numpy(), probe.bias)
    return FrozenProbe(linear, float(logit(probe.threshold)))


def _states(
    stored: Stored[Judgments], trials: StoredTrials, parsed: Bool[np.ndarray, "all"], layer: int
) -> tuple[Float[np.ndarray, "trial d_model"], Float[np.ndarray, "row d_model"]]:
    """The parsed trials' judgment states and reply states at one layer."""
    replies = [trial.reply.at(layer) for trial in compress(trials.load([layer]), parsed)]
    states = torch.cat([torch.empty(0, stored.model.d_model), *replies])
    return stored.load([layer]).at(layer).numpy()[parsed], states.numpy()


def _lens_margin(
    run: Run, states: Float[np.ndarray, "row d_model"], layer: int
) -> Float[np.ndarray, "row"]:
    words = run.config.protocols()[0].answer_words
    return LogitLens(run.subject).margin(torch.from_numpy(states), layer, words).numpy()


def _rows(replies: Iterable[Tensor]) -> Scores:
    return torch.cat([torch.empty(0), *replies]).double().numpy()


def _trial_signals(run: Run, config: PositionsConfig, judged: Judgments) -> dict[str, np.ndarray]:
    """One value a trial, higher where the model is less sure."""
    signals = {"first_margin": -np.abs(judged.above_cut)}
    if config.samples and len(judged):
        rows = np.repeat(np.arange(len(judged)), config.samples)
        seeds = [config.seed + sample for sample in range(config.samples)] * len(judged)
        sampled = run.trials(
            judged.select(rows), layers=[], temperature=config.sample_temperature, seed=seeds
        )
        endings = np.array([trial.final_verdict for trial in sampled.load()], dtype=object)
        by_trial = endings.reshape(len(judged), config.samples).tolist()
        signals["disagreement"] = np.array([disagreement(verdicts) for verdicts in by_trial])
    return signals


def _protocol_advice(
    judged: Judgments, facts: list[TrialFacts], results: dict[str, Any]
) -> list[str]:
    testable = any(entry["audit"]["p_value"] is not None for entry in results["scores"].values())
    if testable or judged.protocol.name != "paper" or not degenerate(judged, facts):
        return []
    return ["Under the paper protocol this model gave too little to test. Try --protocol guided."]
