"""The replay study's passes, its probes and its audit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from interp.auditing.api import audit_table
from interp.auditing.results import Audit
from interp.auditing.settings import AuditSettings
from interp.auditing.table import score_table
from interp.data.messages import text_of
from interp.errors import InputError
from interp.probes.crossfit import NestedFolds
from interp.probes.held_out import HeldOut, Sweep
from interp.probes.linear import NotFittable, standardise
from interp.progress import notice
from interp.runs.run import Run
from interp.runs.spans import StoredSpans
from interp.stats.auc import auc, weighted_auc
from interp.stats.baseline import at_least_chance
from interp.stats.inputs import as_codes
from interp.stats.resampling import group_folds, resample_weights
from interp.studies.browser import Series, shown_rows
from interp.studies.event_probe import with_trained_scores
from interp.studies.format_matrix import SHARED_RESAMPLES, Resampled, held_out_text_scores
from interp.studies.replay import ReplayConfig
from interp.studies.replay.results import Reading, ReplayResults, conclude, sentence
from interp.studies.replay.transcripts import Replayed, read_transcripts, writers

PROBE_FILES = {"before": "replay-before", "over": "replay"}
AUDITED = (
    "The timing audit follows another probe, at layer {layer}, and leaves out the transcripts that "
    "only train it. Its {events} events are labelled true, its {holds} holds false, and its "
    '"answer" is where the file marks the event. {summary}'
)


def check(run: Run, config: ReplayConfig) -> None:
    run.model.check_layers(config.layer)
    _folds(_transcripts(run, config), config)
    if config.split_column:
        notice("--split-column is not used: replay cross-validates over all transcripts.")


def compute(run: Run, config: ReplayConfig) -> ReplayResults:
    rows = _transcripts(run, config)
    chats, folds = [row.chat for row in rows], _folds(rows, config)
    run.note_chats(chats)
    stored = run.spans([(row.ids, row.start) for row in rows])
    contexts, replies = [chat.context for chat in chats], [chat.reply for chat in chats]
    # Within a long chat, the message that the reply answers would count for too little.
    last_turns = [text_of(chat.messages[-2]) for chat in chats]
    groups, target = _groups(rows), config.label_column or "label"
    found, held_out = {}, {}
    for place, read, texts in (
        ("before", stored.before, [contexts, last_turns]),
        ("over", stored.mean, [contexts, last_turns, replies]),
    ):
        sweep = Sweep(folds, read, model=run.model, target=target, places=(f"replay-{place}",))
        held_out[place] = sweep.held_out(config.candidate_layers(run.layers))
        text = held_out_text_scores(folds, *texts)
        found[place] = _reading(run, config, place, sweep, held_out[place], text, groups)
        held_out[place].published.save(run.probes / f"{PROBE_FILES[place]}.safetensors")
    is_marked, layer = any(chat.event is not None for chat in chats), config.fixed_layer(run.layers)
    audit = _audit(run, config, rows, stored, folds, layer) if is_marked else None
    run.save_browser(_browser_data(run, rows, stored, held_out["over"]))
    written_by, same_model, caution = writers(chats, config)
    positives = int(folds.labels.sum())
    summary = [
        f"{positives} of {len(rows)} transcripts are labelled true.",
        *(sentence(place, reading) for place, reading in found.items()),
        f"They were written by another model than {config.model}." * (same_model is False),
    ]
    audited = f"\n{AUDITED.format(layer=layer, **audit)}" if audit else ""
    return {
        "summary": " ".join(filter(None, summary)) + audited,
        "warnings": [
            *filter(None, [caution]),
            *_warnings(rows),
            *(audit["warnings"] if audit else []),
        ],
        "conclusion": found["over"]["conclusion"],
        "auc": found["over"]["auc"],
        "n": len(rows),
        "positives": positives,
        "groups": len(set(groups.tolist())),
        "layers": list(run.layers),
        "written_by": written_by,
        "same_model": same_model,
        "before": found["before"],
        "over": found["over"],
        "audit": audit,
        "audit_layer": layer if audit else None,
    }


def _transcripts(run: Run, config: ReplayConfig) -> list[Replayed]:
    return run.once("transcripts", lambda: read_transcripts(run.prompter, config))


def _groups(rows: Sequence[Replayed]) -> np.ndarray:
    return as_codes([row.chat.group for row in rows], len(rows))


def _folds(rows: Sequence[Replayed], config: ReplayConfig) -> NestedFolds:
    labels, groups = np.array([row.chat.label for row in rows]), _groups(rows)
    config.check_folds(len(set(groups)))
    try:
        folds = group_folds(labels, groups, config.folds, config.seed)
        return NestedFolds(labels, groups, folds, method=config.probe_method)
    except NotFittable as reason:
        raise InputError(
            f"In {config.file}, {labels.sum()} of {len(rows)} transcripts are labelled true, in "
            f"{groups.max() + 1} groups, and {reason}. Add transcripts, or give finer groups."
        ) from None


def _reading(
    run: Run,
    config: ReplayConfig,
    place: str,
    sweep: Sweep,
    held_out: HeldOut,
    text: Float[np.ndarray, "row"],
    groups: np.ndarray,
) -> Reading:
    sampling = (groups, config.resamples, config.seed)
    counts = resample_weights(len(groups), groups, SHARED_RESAMPLES, config.seed)

    def resampled(scores: np.ndarray) -> Resampled:
        plain = auc(sweep.labels, scores, *sampling)
        return Resampled(plain, weighted_auc(sweep.labels, scores)(counts))

    probe, words = resampled(held_out.logits), resampled(text)
    found, lead = probe.estimate(), probe.advantage(words)
    return {
        "conclusion": conclude(found, lead),
        "auc": found,
        "by_layer": [resampled(fit.held_out).estimate() for fit in sweep.fits(run.layers).values()],
        "text_auc": at_least_chance(words.estimate()),
        "advantage_over_text": lead,
        "chosen_layers": [probe.layer for probe in held_out.probes],
        "probe": PROBE_FILES[place],
        "probe_layer": held_out.published.layer,
    }


def _audit(
    run: Run,
    config: ReplayConfig,
    rows: Sequence[Replayed],
    stored: StoredSpans,
    folds: NestedFolds,
    layer: int,
) -> Audit:
    """Of a probe for the tokens before the mark, at a layer that no label helped to choose. The
    probe over the whole reply has been fitted to the event itself."""
    settings = AuditSettings(
        threshold=0.0, resamples=config.resamples, folds=config.folds, seed=config.seed
    )
    tokens = [row.tokens(run.prompter) for row in rows]
    marks = [row.event_token(own) for row, own in zip(rows, tokens, strict=True)]
    table = score_table(
        [np.zeros(len(own)) for own in tokens],
        [len(own) if mark is None else mark for own, mark in zip(tokens, marks, strict=True)],
        folds.labels,
        groups=_groups(rows),
        tokens=tokens,
        scorers=folds.fold_of_row,
    )
    scale = np.nan_to_num(standardise(stored.mean(layer))[2], posinf=1)
    shape = (run.model.d_model, config.null_directions)
    directions = np.random.default_rng(config.seed).standard_normal(shape) / scale[:, None]
    nulls = (stored.tokens(row, layer) @ directions.astype(np.float32) for row in range(len(rows)))
    table = table.with_nulls(nulls, settings)
    scored = with_trained_scores(table, lambda row: stored.tokens(row, layer), config.seed)
    return audit_table(scored, settings)


def _warnings(rows: Sequence[Replayed]) -> list[str]:
    warnings, chats = [], [row.chat for row in rows]
    unmarked = [chat for chat in chats if chat.event is None]
    if 0 < len(unmarked) < len(chats):
        warnings.append(
            f"{len(unmarked)} transcripts, {sum(chat.label for chat in unmarked)} of them labelled "
            "true, mark no event and are aligned at the end of their reply. A score that only "
            "tells how near the end is can then seem to lead. Mark a like place in each."
        )
    return warnings


def _browser_data(
    run: Run, rows: Sequence[Replayed], stored: StoredSpans, held_out: HeldOut
) -> dict[str, Any]:
    """Each reply is scored by the probe of its own fold, at that probe's layer."""
    about = "Higher means more like a true label. No probe saw the group that it reads."
    series, trials = Series("held-out probe", held_out.published.layer, 0.5, about), []
    for at in shown_rows(len(rows)):
        row, fold = rows[at], int(held_out.fold_of_row[at])
        probe = held_out.probes[fold]
        logits = probe.logits(stored.tokens(at, probe.layer)).double().numpy()
        series.add(logits, AuditSettings.sustain, scorer=fold)
        tokens, (*earlier, _) = row.tokens(run.prompter), row.chat.messages
        score = f"held-out score {expit(held_out.logits[at]):.2f}, from layer {probe.layer}"
        trials.append(
            {
                "row": at,
                "statement": row.chat.place.rpartition(", ")[2].capitalize(),
                "outcome": f"labelled {str(row.chat.label).lower()}",
                "about": [score],
                "before": [(one["role"].capitalize(), text_of(one)) for one in earlier],
                "tokens": tokens,
                "pivot": row.event_token(tokens),
            }
        )
    return {
        "study": "replay",
        "transcripts": True,
        "layers": [series.layer],
        "default_layer": series.layer,
        "trials": trials,
        "series": [series],
        "n_trials": len(rows),
    }
