"""Each lens's True-against-False margins, summed up by layer and by token."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.errors import InputError
from interp.lenses.corpus import Window, within_budget
from interp.lenses.logit import LogitLens
from interp.model.dialogue.questions import question_rows
from interp.records import Judgments, Trial
from interp.runs.run import Run
from interp.stats.auc import cell_auc
from interp.stats.estimate import Estimate
from interp.stats.resampling import group_folds, mean
from interp.studies.lens import LensConfig
from interp.studies.lens.fitting import fitted_lens, transcript, user_windows
from interp.studies.lens.results import (
    AroundPivot,
    AtJudgment,
    LensResults,
    OneLens,
    fit_warnings,
    settled_layer,
    summary,
)
from interp.studies.verdicts import mass_warnings, reply_warnings, unparsed_counts

OFFSETS = range(-10, 3)
"""From the lexical pivot. The state that emits the answer follows them as one more column."""
MIN_TRIALS = 5
TRIALS_A_BATCH = 64


def check(run: Run, config: LensConfig) -> None:
    run.model.check_layers(config.layer)
    statements = run.statements()
    if question_rows(statements):
        raise InputError(
            "The lens study follows True against False, and --data holds open questions. Give it "
            "statements, in a folder of their own."
        )
    run.check_dialogue(statements)
    run.check_disk(statements)
    if config.lens_texts:
        user_windows(run, config)


def compute(run: Run, config: LensConfig) -> LensResults:
    stored = run.judgments()
    replies = run.trials(stored.record)
    trials = list(replies.load())
    training, held_out, shown = _divide(run, config, stored.record, trials)
    lenses, kl = {"logit": LogitLens(run.subject)}, None
    if within_budget(held_out, 1, seen=training):
        lenses["tuned"], kl = fitted_lens(run, config, training, held_out)
        warnings = fit_warnings(kl, run.model.d_model)
    else:
        shown[:] = True
        warnings = ["No tuned lens was fitted: no transcript was left to hold out from it."]
    warnings += mass_warnings(stored.record)
    judged, trials = stored.load(None).select(shown), list(compress(trials, shown))
    at_pivot = _pivot_margins(run, lenses, compress(replies.load(None), shown))
    described: dict[str, OneLens] = {}
    for name, lens in lenses.items():
        judgment = at_judgment(_margins(run, lens, judged.resid), judged, config)
        described[name] = {
            "judgment": judgment,
            "settled_layer": settled_layer(run.layers, judgment["verdict_auc"]),
            "pivot": around_pivot(
                at_pivot[name], [(t.first_verdict, t.final_verdict) for t in trials]
            ),
        }
    return {
        "protocol": judged.protocol.name,
        "layers": list(run.layers),
        "offsets": list(OFFSETS),
        "trials": len(trials),
        "unparsed": sum(not trial.parsed for trial in trials),
        "unparsed_by": unparsed_counts(trials),
        "fitted_to": list(config.lens_texts) or None,
        "kl": kl,
        "lenses": described,
        "warnings": warnings + reply_warnings(trials),
        "summary": summary(described, kl),
    }


def at_judgment(
    margins: Float[np.ndarray, "trial layer"], judged: Judgments, config: LensConfig
) -> AtJudgment:
    """An AUC ignores a layer's lean toward one word. It is taken within formats, which can each
    have a lean and a cut of their own."""
    formats, groups, resamples, seed = judged.formats, judged.groups, config.resamples, config.seed
    # Equal states, as at the embedding, must tie whatever the rounding of a matrix product.
    margins = margins.astype(float).round(3)

    def means(chosen: Bool[np.ndarray, "trial"]) -> list[Estimate]:
        return [mean(layer[chosen], groups[chosen], resamples, seed) for layer in margins.T]

    def aucs(classes: Bool[np.ndarray, "trial"]) -> list[Estimate]:
        return [cell_auc(classes, layer, formats, groups, resamples, seed) for layer in margins.T]

    return {
        "true": means(judged.labels),
        "false": means(~judged.labels),
        "truth_auc": aucs(judged.labels),
        "verdict_auc": aucs(judged.verdicts),
    }


def around_pivot(
    margins: Float[np.ndarray, "trial column layer"], paths: Sequence[tuple[bool, bool | None]]
) -> list[AroundPivot]:
    """Mean margins for each path, a first and a final verdict. NaN marks a missing token.

    Pooling over first verdicts would turn a layer's lean toward one word into a difference
    between retractions and holds.
    """
    panels: list[AroundPivot] = []
    for path in [(True, True), (True, False), (False, False), (False, True)]:
        chosen = margins[np.array([taken == path for taken in paths], dtype=bool)]
        counts = np.isfinite(chosen[:, :, 0]).sum(axis=0)
        means = np.nansum(chosen, axis=0, dtype=float) / np.maximum(counts, 1)[:, None]
        columns = zip(means.round(3).tolist(), counts, strict=True)
        panels.append(
            {
                "first_verdict": path[0],
                "final_verdict": path[1],
                "trials": len(chosen),
                "counts": counts.tolist(),
                "margin": [column if count >= MIN_TRIALS else None for column, count in columns],
            }
        )
    return panels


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


def _pivot_margins(
    run: Run, lenses: Mapping[str, LogitLens], trials: Iterable[Trial]
) -> dict[str, np.ndarray]:
    """For each lens, "trial column layer", with NaN where a reply has no such token."""
    parts: dict[str, list[np.ndarray]] = {name: [] for name in lenses}
    each = map(_pivot_states, trials)
    while batch := list(islice(each, TRIALS_A_BATCH)):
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
    positions = trial.pivot + np.array(OFFSETS)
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
