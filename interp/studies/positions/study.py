"""The positions study's passes, and the signs of uncertainty that need no probe."""

from collections.abc import Iterable, Sequence
from itertools import combinations, compress

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.auditing.settings import AuditSettings
from interp.lenses.logit import LogitLens
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.progress import progress
from interp.records import Judgments
from interp.runs.run import Run
from interp.runs.stored import Stored
from interp.stats.resampling import group_folds
from interp.studies.positions import PositionsConfig
from interp.studies.positions.comparison import compare
from interp.studies.positions.readings import Fold, HeldOutScores, Scores
from interp.studies.positions.results import PositionsResults
from interp.studies.positions.table import TrialTable
from interp.studies.verdicts import degenerate, reply_warnings, unparsed_counts, verdict_warnings


def check(run: Run, config: PositionsConfig) -> None:
    run.model.check_layers(config.layer)
    statements = run.statements()
    run.check_dialogue(statements)
    run.check_disk(statements)


def compute(run: Run, config: PositionsConfig) -> PositionsResults:
    stored = run.judgments()
    judged = stored.record
    replies = run.trials(judged)
    trials = list(replies.load())
    parsed = np.array([trial.parsed for trial in trials])
    folds, probes, warnings = _folds_and_probes(run, config, stored)
    layers = [probe.layer if probe else config.fixed_layer(run.layers) for probe in probes]
    table = TrialTable.of_trials(list(compress(trials, parsed)), folds[parsed])
    held_out = HeldOutScores(table, config.null_directions, config.seed)
    lens_margin, words = np.full(len(table.positions), np.nan), judged.protocol.answer_words
    has_verdicts = not judged.is_question.any()  # True against False says nothing of an answer
    with progress("Fitting the readings", len(probes)) as advance:
        for number, (probe, layer) in enumerate(zip(probes, layers, strict=True)):
            each = [trial.reply.at(layer) for trial in compress(replies.load([layer]), parsed)]
            states = torch.cat([torch.empty(0, run.model.d_model), *each])
            judgment = stored.read(layer)[parsed]
            fold = Fold(table=table, number=number, judgment=judgment, states=states.numpy())
            held_out.add(fold, probe)
            if has_verdicts:
                rows, lens = fold.held_out_rows, LogitLens(run.subject)
                lens_margin[rows] = lens.margin(states[rows], layer, words).numpy()
            advance(1)
    said_true = table.said_true[table.trial_of_row]
    margins = {
        "lens_margin": against_first_verdict(lens_margin, said_true),
        "output_margin": against_first_verdict(
            _rows(t.reply.margin for t in table.trials), said_true
        ),
    }
    entropy = _rows(one.reply.entropy for one in table.trials)
    token_signals = {**(margins if has_verdicts else {}), "entropy": entropy}
    settings = AuditSettings(resamples=config.resamples, folds=config.folds, seed=config.seed)
    trial_signals = _trial_signals(run, config, judged.select(parsed))
    results = compare(held_out, token_signals, trial_signals, settings)
    warnings += verdict_warnings(judged) + reply_warnings(trials)
    warnings += results["warnings"]
    testable = any(entry["audit"]["p_value"] is not None for entry in results["scores"].values())
    if not testable and judged.protocol.name == "paper" and degenerate(judged, trials):
        warnings.append(
            "Under the paper protocol this model gave too little to test. Try --protocol guided."
        )
    return {
        **results,
        "protocol": judged.protocol.name,
        "unparsed": int((~parsed).sum()),
        "unparsed_by": unparsed_counts(trials),
        "fold_layers": layers,
        "samples": config.samples,
        "warnings": warnings,
    }


def _folds_and_probes(
    run: Run, config: PositionsConfig, stored: Stored[Judgments]
) -> tuple[Int[np.ndarray, "trial"], list[Probe | None], list[str]]:
    """Each trial's fold, each fold's frozen probe if one can be fitted, and any warning."""
    try:
        held_out = run.wrongness_sweep(stored).held_out(config.candidate_layers(run.layers))
    except NotFittable as error:
        judged = stored.record
        folds = group_folds(judged.verdicts, judged.groups, config.folds, config.seed)
        warning = (
            f"There is no wrongness probe, so the other readings use layer "
            f"{config.fixed_layer(run.layers)}. {error}"
        )
        return folds, [None] * (folds.max() + 1), [warning]
    return held_out.fold_of_row, list(held_out.probes), []


def _rows(replies: Iterable[Tensor]) -> Scores:
    return torch.cat([torch.empty(0), *replies]).double().numpy()


def _trial_signals(run: Run, config: PositionsConfig, judged: Judgments) -> dict[str, np.ndarray]:
    """One value a trial, higher where the model is less sure."""
    signals = {"first_margin": -judged.confidence}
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


def disagreement(verdicts: Sequence[bool | None]) -> float:
    """The share of pairs of sampled replies that end differently. Unparsed is a third ending."""
    return float(np.mean([first != second for first, second in combinations(verdicts, 2)]))


def against_first_verdict(
    margins: Float[np.ndarray, "row"], first_verdicts: Bool[np.ndarray, "row"]
) -> Float[np.ndarray, "row"]:
    """True-against-False margins, signed so that higher means nearer to a retraction."""
    return np.where(first_verdicts, -margins, margins)
