"""The lens study: at which layer, and at which token, does the verdict show?"""

from collections.abc import Iterator, Mapping
from itertools import compress, islice
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.analysis import lens as analysis
from interp.analysis.answer_checks import doubt_counts, mass_warnings, reply_warnings
from interp.analysis.trial_table import TrialFacts
from interp.config.lens import LensConfig
from interp.data.builtin import dialogue_statements
from interp.lenses.corpus import Window, within_budget
from interp.lenses.logit import LogitLens
from interp.records import Judgments, Trial
from interp.runs.run import Run
from interp.stats.folds import group_folds
from interp.studies.conduct import conduct
from interp.studies.lens_fit import fitted_lens, transcript, user_windows

TRIALS_A_BATCH = 64


def run(config: LensConfig) -> dict[str, Any]:
    return conduct(config, {"lens": (check, compute)})["lens"]


def check(run: Run) -> None:
    config = cast(LensConfig, run.config)
    statements = run.statements(dialogue_statements)
    run.check_dialogue(statements)
    run.check_disk(statements)
    if config.lens_texts:
        user_windows(run, config)


def compute(run: Run) -> dict[str, Any]:
    config = cast(LensConfig, run.config)
    stored = run.judgments(run.statements(dialogue_statements))
    judged = stored.load()
    stored_trials = run.trials(judged)
    trials = list(stored_trials.load())
    training, held_out, shown = _divide(run, config, judged, trials)
    lenses, kl, warnings = {"logit": LogitLens(run.subject)}, None, []
    if within_budget(held_out, 1, seen=training):
        lenses["tuned"], kl = fitted_lens(run, config, training, held_out)
        warnings += _fit_warnings(kl, run.model.d_model)
    else:
        shown[:] = True
        warnings.append("No tuned lens was fitted: no transcript was left to hold out from it.")
    warnings += mass_warnings(judged)
    judged, trials = stored.load(None).select(np.flatnonzero(shown)), list(compress(trials, shown))
    at_pivot = _pivot_margins(run, lenses, compress(stored_trials.load(None), shown))
    facts = [TrialFacts.of(trial) for trial in trials]
    results = {
        "protocol": judged.protocol.name,
        "layers": list(run.layers),
        "offsets": list(analysis.OFFSETS),
        "trials": len(trials),
        "unparsed": sum(trial.final_verdict is None for trial in trials),
        **doubt_counts(facts),
        "fitted_to": list(config.lens_texts) or None,
        "kl": kl,
        "lenses": {
            name: _describe(run, lens, judged, trials, at_pivot[name])
            for name, lens in lenses.items()
        },
        "warnings": warnings + reply_warnings(facts, judged.protocol.name),
    }
    return results | {"summary": analysis.summary(results)}


def _divide(
    run: Run, config: LensConfig, judged: Judgments, trials: list[Trial]
) -> tuple[list[Window], list[Window], Bool[np.ndarray, "trial"]]:
    """The lens's training windows, the transcripts that it never sees, and which trials they are.

    A translator can memorise the final margin of a state that it was fitted to, so trials that
    train the lens are not shown.
    """
    rng = np.random.default_rng(config.seed)
    order = rng.permutation(len(trials))
    if config.lens_texts:
        shown = np.ones(len(trials), dtype=bool)
        windows = user_windows(run, config)
        training = [windows[index] for index in rng.permutation(len(windows))]
    else:
        shown = group_folds(judged.verdicts, judged.groups, 3, config.seed) != 0
        training = [transcript(run, trials[row]) for row in order if not shown[row]]
    return training, [transcript(run, trials[row]) for row in order if shown[row]], shown


def _describe(
    run: Run,
    lens: LogitLens,
    judged: Judgments,
    trials: list[Trial],
    at_pivot: Float[np.ndarray, "trial column layer"],
) -> dict[str, Any]:
    config = run.config
    margins = _margins(run, lens, judged.resid)
    judgment = analysis.at_judgment(margins, judged, config.resamples, config.seed)
    finals = [trial.final_verdict for trial in trials]
    return {
        "judgment": judgment,
        "settled_layer": analysis.settled_layer(run.layers, judgment["verdict_auc"]),
        "pivot": analysis.around_pivot(at_pivot, judged.verdicts.tolist(), finals),
    }


def _pivot_margins(
    run: Run, lenses: Mapping[str, LogitLens], trials: Iterator[Trial]
) -> dict[str, np.ndarray]:
    """For each lens, "trial column layer", with NaN where a reply has no such token."""
    parts: dict[str, list[np.ndarray]] = {name: [] for name in lenses}
    while batch := [_pivot_states(trial) for trial in islice(trials, TRIALS_A_BATCH)]:
        present = np.stack([columns for columns, _ in batch])
        resid = torch.cat([states for _, states in batch])
        for name, lens in lenses.items():
            margins = np.full((*present.shape, len(run.layers)), np.nan)
            margins[present] = _margins(run, lens, resid)
            parts[name].append(margins)
    return {name: np.concatenate(margins) for name, margins in parts.items()}


def _pivot_states(
    trial: Trial,
) -> tuple[Bool[np.ndarray, "column"], Float[Tensor, "present layer d_model"]]:
    positions = trial.pivot + np.array(analysis.OFFSETS)
    present = (positions >= 0) & (positions < len(trial.reply))
    states = torch.cat([trial.reply.resid[positions[present].tolist()], trial.answer.resid])
    return np.append(present, True), states


def _margins(
    run: Run, lens: LogitLens, resid: Float[Tensor, "row layer d_model"]
) -> Float[np.ndarray, "row layer"]:
    words = run.config.protocols()[0].answer_words
    by_layer = [
        lens.margin(resid[:, index].to(run.subject.device), layer, words)
        for index, layer in enumerate(run.layers)
    ]
    return torch.stack(by_layer, dim=1).cpu().numpy()


def _fit_warnings(kl: dict[str, Any], width: int) -> list[str]:
    layers = zip(kl["layers"], kl["tuned"], kl["logit"], strict=True)
    no_better = [layer for layer, tuned, logit in layers if tuned.value >= logit.value]
    warnings = []
    if no_better:
        warnings.append(
            f"The tuned lens is no closer to the model than the logit lens at layers {no_better}. "
            "Fit it to more text, or to text more like the dialogue."
        )
    if kl["training_tokens"] < width:
        warnings.append(
            f"The tuned lens saw {kl['training_tokens']} distinct tokens, fewer than the model's "
            f"width of {width}, so most directions are read as by the logit lens."
        )
    return warnings
