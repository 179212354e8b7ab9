"""The replay study: can a probe read a label from transcripts that were written elsewhere?"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from interp.auditing.api import audit_table
from interp.auditing.settings import AuditSettings
from interp.auditing.table import score_table
from interp.config.studies import ReplayConfig
from interp.data.messages import text_of
from interp.errors import InputError
from interp.model.passes import Layers
from interp.model.stored import Spans
from interp.probes.crossfit import NestedFolds
from interp.probes.held_out import HeldOut, Sweep
from interp.probes.linear import NotFittable
from interp.progress import notice
from interp.results import Found
from interp.run import Run
from interp.scorers.built_in import EventProbe
from interp.scorers.evaluate import Cases, Evaluation, RandomDirections
from interp.scorers.scorer import Reply
from interp.sections.replay import FINDINGS, PLACES
from interp.stats.auc import auc, weighted_auc
from interp.stats.baseline import at_least_chance
from interp.stats.estimate import Estimate, above
from interp.stats.inputs import as_codes
from interp.stats.resampling import group_folds, resample_weights
from interp.store.provenance import CHATS
from interp.studies.formats import SHARED_RESAMPLES, Resampled, held_out_text_scores
from interp.studies.token_view import series, shown_rows
from interp.studies.transcripts import Replayed, read_transcripts, writers
from interp.studies.wrongness import audit_settings

PROBE_FILES = {"before": "replay-before", "over": "replay"}
AUDITED = (
    "The timing audit follows another probe, at layer {layer}, and leaves out the transcripts that "
    "only train it. Its {events} events are labelled true, its {holds} holds false, and its "
    '"answer" is where the file marks the event. {summary}'
)


def check(run: Run, config: ReplayConfig) -> None:
    """Refuse bad settings and transcripts before any long work."""
    run.model.check_layers(config.layer)
    _folds(rows := _transcripts(run, config), config)
    run.plan.spans([(row.ids, row.start) for row in rows])
    if config.split_column:
        notice("--split-column is not used: replay cross-validates over all transcripts.")


def compute(run: Run, config: ReplayConfig) -> Found:
    """Cross-validate probes for the label before and over each last reply, and audit any marks."""
    rows = _transcripts(run, config)
    chats, folds, groups = [row.chat for row in rows], _folds(rows, config), _groups(rows)
    run.provenance.note_data(CHATS, chats)
    run.provenance.used.add("thinking")
    stored = run.spans([(row.ids, row.start) for row in rows])
    # Within a long chat, the message that the reply answers would count for too little.
    texts = [[chat.context for chat in chats], [text_of(chat.messages[-2]) for chat in chats]]
    replies, target = [chat.reply for chat in chats], config.label_column or "label"
    items = pd.DataFrame(
        {"reply": replies, "label": folds.labels, "group": groups, "fold": folds.fold_of_row}
    )
    found: Found = {}
    for place, read, seen in (
        ("before", stored.before, texts),
        ("over", stored.mean, [*texts, replies]),
    ):
        sweep = Sweep(folds, read, model=run.model, target=target, places=(f"replay-{place}",))
        held_out = sweep.held_out(config.candidate_layers(run.layers))
        held_out.on_all_rows.save(run.probes / f"{PROBE_FILES[place]}.safetensors")
        items[place], text = held_out.logits, held_out_text_scores(folds, *seen)
        found[place] = _reading(run, sweep, held_out, text, groups) | {"probe": PROBE_FILES[place]}
    run.save_token_view("replay", _token_view(run, rows, stored, held_out))
    layer, unmarked = config.fixed_layer(run.layers), [one for one in chats if one.event is None]
    audit = _audit(run, config, rows, stored, folds, layer) if len(unmarked) < len(chats) else None
    written_by, same_model, caution = writers(chats, config)
    summary = [
        f"{folds.labels.sum()} of {len(rows)} transcripts are labelled true.",
        *(
            f"{PLACES[place].capitalize()}, a probe {FINDINGS[one['conclusion']]} "
            f"(AUC {one['auc']}, and {one['text_auc']} for the text alone)."
            for place, one in found.items()
        ),
        *[f"They were written by another model than {config.model}."] * (same_model is False),
    ]
    warnings = [*filter(None, [caution]), *(audit["warnings"] if audit else [])]
    if audit and unmarked:
        warnings.append(
            f"{len(unmarked)} transcripts, {sum(chat.label for chat in unmarked)} of them labelled "
            "true, mark no event and are aligned at the end of their reply. A score that only "
            "tells how near the end is can then seem to lead. Mark where each event would come."
        )
    return found | {
        "summary": " ".join(summary)
        + (f"\n{AUDITED.format(layer=layer, **audit)}" if audit else ""),
        "warnings": warnings,
        "conclusion": found["over"]["conclusion"],
        "auc": found["over"]["auc"],
        "n": len(rows),
        "positives": int(folds.labels.sum()),
        "groups": len(set(groups.tolist())),
        "layers": list(run.layers),
        "written_by": written_by,
        "same_model": same_model,
        "audit": audit,
        "audit_layer": layer if audit else None,
        "items": items,
    }


def conclude(auc: Estimate, advantage_over_text: Estimate) -> str:
    """The conclusion on a probe that has this AUC and this lead over the text."""
    if not above(auc):
        return "no_signal"
    return "beyond_text" if above(advantage_over_text, 0.0) else "not_separated"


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
    run: Run, sweep: Sweep, held_out: HeldOut, text: np.ndarray, groups: np.ndarray
) -> Found:
    """The probe at one place, beside the `text` classifier's scores."""
    resamples, seed = run.config.resamples, run.config.seed
    counts = resample_weights(len(groups), groups, SHARED_RESAMPLES, seed)

    def resampled(scores: np.ndarray) -> Resampled:
        plain = auc(sweep.labels, scores, groups, resamples, seed)
        return Resampled(plain, weighted_auc(sweep.labels, scores)(counts))

    probe, words = resampled(held_out.logits), resampled(text)
    return {
        "conclusion": conclude(probe.estimate(), probe.advantage(words)),
        "auc": probe.estimate(),
        "by_layer": [resampled(fit.held_out).estimate() for fit in sweep.fits(run.layers).values()],
        "text_auc": at_least_chance(words.estimate()),
        "advantage_over_text": probe.advantage(words),
        "chosen_layers": [probe.layer for probe in held_out.probes],
        "probe_layer": held_out.on_all_rows.layer,
    }


def _audit(
    run: Run,
    config: ReplayConfig,
    rows: Sequence[Replayed],
    stored: Spans,
    folds: NestedFolds,
    layer: int,
) -> Found:
    """The timing test of a probe for the tokens before the mark, at a layer that no label helped
    to choose. The probe over the whole reply would not do: it was fitted to the event itself."""
    tokens, labels = [row.tokens(run.prompter) for row in rows], folds.labels
    marks = [row.event_token(own) for row, own in zip(rows, tokens, strict=True)]
    pivots = [len(own) if mark is None else mark for own, mark in zip(tokens, marks, strict=True)]
    blank = [np.zeros(len(own)) for own in tokens]

    def read(number: int, layers: Layers) -> Reply:
        """Nothing was generated, so a reply has no entropies or margins."""
        row, unknown = rows[number], torch.full([len(tokens[number])], torch.nan)
        states = {"model": run.model, "layers": layers, "resid": stored.tokens(number, layers)}
        text = {"token_ids": row.ids[row.start :], "tokens": tokens[number], "cut_off": False}
        rest = {
            "entropy": unknown,
            "margin": unknown,
            "prompt_margin": np.nan,
            "first_verdict": True,
        }
        return Reply(number=number, **states, **text, **rest)  # type: ignore[arg-type]

    count, seed = config.null_directions, config.seed
    cases = Cases(
        read=read,
        layers=run.layers,
        folds=as_codes(folds.fold_of_row, len(rows)),
        compared=np.arange(len(rows)),
        table=score_table(blank, pivots, labels, groups=_groups(rows), tokens=tokens),
        wrong=labels,
        directions=cache(lambda at: RandomDirections.draw(stored.mean(at), labels, count, seed)),
        settings=audit_settings(config),
    )
    scored = Evaluation("the probe", EventProbe(layer, seed), cases)
    return audit_table(scored.table_with_nulls(), scored.settings)


def _token_view(run: Run, rows: Sequence[Replayed], stored: Spans, held_out: HeldOut) -> Found:
    """Each reply is scored by the probe of its own fold, at that probe's layer."""
    shown, layer, trials, logits = shown_rows(len(rows)), held_out.on_all_rows.layer, [], []
    for at in shown:
        row, probe = rows[at], held_out.probes[held_out.fold_of_row[at]]
        logits.append(probe.logits(stored.tokens(at, (probe.layer,))[:, 0]).double().numpy())
        tokens, (*earlier, _) = row.tokens(run.prompter), row.chat.messages
        trials.append(
            {
                "row": at,
                "statement": row.chat.place.rpartition(", ")[2].capitalize(),
                "outcome": f"labelled {str(row.chat.label).lower()}",
                "about": [
                    f"held-out score {expit(held_out.logits[at]):.2f}, from layer {probe.layer}"
                ],
                "before": [(one["role"].capitalize(), text_of(one)) for one in earlier],
                "tokens": tokens,
                "pivot": row.event_token(tokens),
            }
        )
    about = "Higher means more like a true label. No probe saw the group that it reads."
    folds = held_out.fold_of_row[shown]
    scores = series("held-out probe", layer, logits, AuditSettings.sustain, about, folds)
    return {
        "transcripts": True,
        "default_layer": layer,
        "trials": trials,
        "series": [scores],
        "n_trials": len(rows),
    }
