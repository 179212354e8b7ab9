"""The lens study: at which layer, and at which token, does the verdict show?"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.config.studies import LensConfig
from interp.errors import InputError
from interp.lenses.corpus import Window, within_budget
from interp.lenses.logit import LogitLens
from interp.records import Judgments, Trial
from interp.results import Found
from interp.run import Run
from interp.stats.estimate import Estimate
from interp.stats.matched import Matched
from interp.stats.resampling import group_folds, mean
from interp.studies.lens_fitting import fitted_lens, transcript, user_windows
from interp.studies.verdicts import mass_warnings, reply_warnings, trial_rows, unparsed_counts
from interp.tasks.kinds import task_of

SETTLED_AUC = 0.9
OFFSETS = range(-10, 3)
"""From the lexical pivot. The state that emits the answer follows them as one more column."""
MIN_TRIALS = 5
TRIALS_A_BATCH = 64


def check(run: Run, config: LensConfig) -> None:
    """Refuse bad settings and data before any long work."""
    run.model.check_layers(config.layer)
    statements = run.statements()
    if any(task_of(item).writes_answer for item in statements):
        raise InputError(
            "The lens study follows True against False, and --data holds open questions. Give it "
            "statements, in a folder of their own."
        )
    run.check_dialogue(statements)
    run.plan.trials(statements, config.protocols()[0])
    if config.lens_texts:
        user_windows(run, config)


def compute(run: Run, config: LensConfig) -> Found:
    """Fit a tuned lens, and read both lenses' margins at the judgment and around the pivot."""
    stored = run.judgments()
    replies = run.trials(stored.record)
    trials = list(replies.load())
    training, held_out, shown = _divide(run, config, stored.record, trials)
    lenses, kl = {"logit": LogitLens(run.subject)}, None
    if within_budget(held_out, 1, seen=training):
        lenses["tuned"], kl = fitted_lens(run, config, training, held_out)
        warnings = _fit_warnings(kl, run.model.d_model)
    else:
        shown[:] = True
        warnings = ["No tuned lens was fitted: no transcript was left to hold out from it."]
    warnings += mass_warnings(stored.record)
    judged, trials = stored.load(None).select(shown), list(compress(trials, shown))
    at_pivot = _pivot_margins(run, lenses, compress(replies.load(None), shown))
    described, items = {}, trial_rows(trials)
    for name, lens in lenses.items():
        margins = _margins(run, lens, judged.resid)
        judgment = at_judgment(margins, judged, config)
        items[f"{name} lens by layer"] = list(margins)
        described[name] = {
            "judgment": judgment,
            "settled_layer": settled_layer(run.layers, judgment["verdict_auc"]),
            "pivot": around_pivot(
                at_pivot[name], run.layers, [(t.first_verdict, t.final_verdict) for t in trials]
            ),
        }
    return {
        "protocol": judged.protocol.name,
        "layers": list(run.layers),
        "offsets": [*OFFSETS, "ans."],
        "trials": len(trials),
        "unparsed": sum(not trial.parsed for trial in trials),
        "unparsed_by": unparsed_counts(trials),
        "kl": kl,
        "lenses": described,
        "warnings": warnings + reply_warnings(trials),
        "summary": _summary(described),
        "items": items,
    }


def at_judgment(
    margins: Float[np.ndarray, "trial layer"], judged: Judgments, config: LensConfig
) -> Found:
    """By layer, the mean margins and their AUCs. An AUC ignores a layer's lean toward one word. It
    is taken within formats, which can each have a lean and a cut of their own."""
    groups, resamples, seed = judged.groups, config.resamples, config.seed
    # Equal states, as at the embedding, must tie whatever the rounding of a matrix product.
    margins = margins.astype(float).round(3)

    def means(chosen: Bool[np.ndarray, "trial"]) -> list[Estimate]:
        return [mean(layer[chosen], groups[chosen], resamples, seed) for layer in margins.T]

    def aucs(classes: Bool[np.ndarray, "trial"]) -> list[Estimate]:
        matched = Matched(classes, judged.formats, groups, config)
        return [matched.estimate(layer, fitted=False) for layer in margins.T]

    return {
        "true": means(judged.labels),
        "false": means(~judged.labels),
        "truth_auc": aucs(judged.labels),
        "verdict_auc": aucs(judged.verdicts),
    }


def around_pivot(
    margins: Float[np.ndarray, "trial column layer"],
    layers: Sequence[int],
    paths: Sequence[tuple[bool, bool | None]],
) -> list[Found]:
    """Mean margins for each path, a first and a final verdict. NaN marks a missing token.

    Pooling over first verdicts would turn a layer's lean toward one word into a difference
    between retractions and holds.
    """
    panels: list[Found] = []
    for path in [(True, True), (True, False), (False, False), (False, True)]:
        chosen = margins[np.array([taken == path for taken in paths], dtype=bool)]
        counts = np.isfinite(chosen[:, :, 0]).sum(axis=0)
        means = np.nansum(chosen, axis=0, dtype=float) / np.maximum(counts, 1)[:, None]
        shown = np.where(counts[:, None] >= MIN_TRIALS, means.round(3), np.array(None)).T.tolist()
        panels.append(
            {
                "first_verdict": path[0],
                "final_verdict": path[1],
                "trials": len(chosen),
                "counts": counts.tolist(),
                "margin": dict(zip(layers, shown, strict=True)),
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


def settled_layer(layers: Sequence[int], verdict_auc: Sequence[Estimate]) -> int | None:
    """The layer from which the margin ranks the model's own verdicts well at every later one."""
    settled = None
    for layer, estimate in zip(reversed(layers), reversed(verdict_auc), strict=True):
        if estimate.value is None or estimate.value < SETTLED_AUC:
            break
        settled = layer
    return settled


def _summary(lenses: Found) -> str:
    if (first := lenses["logit"]["judgment"]["verdict_auc"][0]).value is None:
        return f"The lenses cannot be scored on the first verdict: {first.reason}."
    return " ".join(
        f"Under the {name} lens the margin ranks the first verdicts (AUC {SETTLED_AUC} or more) "
        + ("not even at the last kept layer." if layer is None else f"from layer {layer} on.")
        for name, layer in ((name, lens["settled_layer"]) for name, lens in lenses.items())
    )


def _fit_warnings(kl: Found, width: int) -> list[str]:
    warnings, each = [], zip(kl["layers"], kl["tuned"], kl["logit"], strict=True)
    if no_better := [at for at, tuned, logit in each if (tuned.value or 0) >= (logit.value or 0)]:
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
