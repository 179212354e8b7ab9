"""The replay study: can a probe read a label from transcripts that were written elsewhere?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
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
from interp.records import States
from interp.results import Found
from interp.run import Run
from interp.scorers.built_in import EventProbe
from interp.scorers.evaluate import Cases, Evaluation, HeldOutScores, Labelled, RandomDirections
from interp.scorers.scorer import Reply, Scorer
from interp.sections.replay import FINDINGS, PLACES, steps_summary
from interp.stats.estimate import Estimate, above
from interp.stats.inputs import as_codes
from interp.stats.matched import Matched, Resampled
from interp.stats.resampling import group_folds
from interp.store.provenance import CHATS
from interp.studies.formats import held_out_text_scores
from interp.studies.marked_steps import MarkedSteps
from interp.studies.token_view import series, shown_rows
from interp.studies.transcripts import Replayed, read_transcripts, writers
from interp.studies.wrongness import audit_settings, given_scorers

PROBE_FILES = {"before": "replay-before", "over": "replay"}
AUDITED = (
    "The timing audit follows another probe, at layer {layer}, and leaves out the transcripts that "
    "only train it. Its {events} events are labelled true, its {holds} holds false, and its "
    '"answer" is where the file marks the event. {summary}'
)


def check(run: Run, config: ReplayConfig) -> None:
    """Refuse bad settings and transcripts before any long work."""
    run.model.check_layers(config.layer)
    given_scorers(run, config)
    _marked_steps(rows := _transcripts(run, config), _folds(rows, config))
    run.plan.spans([row.span for row in rows])
    if config.split_column:
        notice("--split-column is not used: replay cross-validates over all transcripts.")


def compute(run: Run, config: ReplayConfig) -> Found:
    """Cross-validate probes for the label before and over each last reply, and audit any marks."""
    rows = _transcripts(run, config)
    chats, folds, groups = [row.chat for row in rows], _folds(rows, config), _groups(rows)
    run.provenance.note_data(CHATS, chats)
    run.provenance.used.add("thinking")
    stored = run.spans([row.span for row in rows])
    # Within a long chat, the message that the reply answers would count for too little.
    texts = [[chat.context for chat in chats], [text_of(chat.messages[-2]) for chat in chats]]
    replies, target = [chat.reply for chat in chats], config.label_column or "label"
    items = pd.DataFrame(
        {"reply": replies, "label": folds.labels, "group": groups, "fold": folds.fold_of_row}
    )
    found: Found = {}
    auc_of = Matched(folds.labels, np.zeros(len(rows)), groups, config, fewest=1).auc
    for place, read, seen in (
        ("before", stored.before, texts),
        ("over", stored.mean, [*texts, replies]),
    ):
        sweep = Sweep(folds, read, model=run.model, target=target, places=(f"replay-{place}",))
        held_out = sweep.held_out(config.candidate_layers(run.layers))
        held_out.on_all_rows.save(run.probes / f"{PROBE_FILES[place]}.safetensors")
        items[place], text = held_out.logits, held_out_text_scores(folds, *seen)
        found[place] = _reading(auc_of(held_out.logits), auc_of(text)) | {
            "by_layer": [
                auc_of(fit.held_out).estimate() for fit in sweep.fits(run.layers).values()
            ],
            "chosen_layers": [probe.layer for probe in held_out.probes],
            "probe_layer": held_out.on_all_rows.layer,
            "probe": PROBE_FILES[place],
        }
    steps = None
    if marked := _marked_steps(rows, folds):
        steps, of_steps = marked.test(run, config, stored)
        held_out = replace(held_out, probes=of_steps.probes, on_all_rows=of_steps.on_all_rows)
    run.save_token_view("replay", _token_view(run, rows, stored, held_out))
    layer, unmarked = config.fixed_layer(run.layers), [one for one in chats if one.event is None]
    cases, is_marked = _cases(run, config, rows, stored, folds), len(unmarked) < len(chats)
    # No label has helped to choose this probe's layer.
    audit = _audit("the probe", EventProbe(layer, config.seed), cases) if is_marked else None
    scorers, given = dict[str, Found](), given_scorers(run, config)
    # A longer reply reaches a higher score by chance, so length is a baseline too.
    words = max(
        auc_of(text), auc_of(1.0 * cases.table.lengths), key=lambda one: one.plain.value or 0
    )
    for name, scorer in given.items():
        items[f"{name} score"] = highest = _over_replies(name, scorer, cases, run)
        timing = _audit(name, scorer, cases, len(given)) if is_marked else None
        scorers[name] = {"over": _reading(auc_of(highest), words), "timing": timing}
    written_by, same_model, caution = writers(chats, config)
    summary = [
        f"{folds.labels.sum()} of {len(rows)} transcripts "
        + ("have a wrong step, which is their label." if steps else "are labelled true."),
        *(
            f"{PLACES[place].capitalize()}, a probe {FINDINGS[one['conclusion']]} "
            f"(AUC {one['auc']}, and {one['text_auc']} for the text alone)."
            for place, one in found.items()
        ),
        *(
            f"The scorer {name} {FINDINGS[one['over']['conclusion']]} (AUC {one['over']['auc']})."
            for name, one in scorers.items()
        ),
        *([steps_summary(steps)] if steps else []),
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
        "scorers": scorers,
        **({"steps": steps} if steps else {}),
        "audit": audit,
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


def _marked_steps(rows: Sequence[Replayed], folds: NestedFolds) -> MarkedSteps | None:
    return MarkedSteps([row.chat for row in rows], folds, _groups(rows)) if rows[0].ends else None


def _reading(probe: Resampled, words: Resampled) -> Found:
    """A probe's AUC beside that of the text classifier."""
    found = probe.beside_text(words)
    return {"conclusion": conclude(found["auc"], found["advantage_over_text"]), **found}


def _cases(
    run: Run, config: ReplayConfig, rows: Sequence[Replayed], stored: Spans, folds: NestedFolds
) -> Cases:
    """The last replies as scorers get them. One with no mark has its "answer" at its end."""
    tokens, labels = [row.tokens(run.prompter) for row in rows], folds.labels
    marks = [row.event_token(own) for row, own in zip(rows, tokens, strict=True)]
    pivots = [len(own) if mark is None else mark for own, mark in zip(tokens, marks, strict=True)]
    blank = [np.zeros(len(own)) for own in tokens]

    def read(number: int, layers: Layers) -> Reply:
        states = States(model=run.model, layers=layers, resid=stored.tokens(number, layers))
        return Reply.of(number, states, tokens[number], rows[number].token_ids)

    count, seed = config.null_directions, config.seed
    return Cases(
        read=read,
        layers=run.layers,
        folds=as_codes(folds.fold_of_row, len(rows)),
        compared=np.arange(len(rows)),
        table=score_table(blank, pivots, labels, groups=_groups(rows), tokens=tokens),
        wrong=labels,
        directions=cache(lambda at: RandomDirections.draw(stored.mean(at), labels, count, seed)),
        settings=audit_settings(config),
    )


def _audit(name: str, scorer: Scorer, cases: Cases, n_tests: int = 1) -> Found:
    """The timing test of a scorer that learns from the tokens before the mark. One that was fitted
    to the whole reply would not do, as it has seen the event itself."""
    scored = Evaluation(name, scorer, cases)
    return audit_table(scored.table_with_nulls(), scored.settings.shared_among(n_tests))


def _over_replies(name: str, scorer: Scorer, cases: Cases, run: Run) -> np.ndarray:
    """The highest score that each reply reaches, from a copy fitted to the other folds' whole
    replies. A pooling probe is also fitted to all of them, and saved."""
    whole = Labelled(read=cases.read, layers=cases.layers, folds=cases.folds, wrong=cases.wrong)
    held_out = HeldOutScores(name, scorer, whole)
    highest = np.array([one.max() for one in held_out.of_every_reply()])
    held_out.save(run.probes, "replay")
    return highest


def _token_view(run: Run, rows: Sequence[Replayed], stored: Spans, held_out: HeldOut) -> Found:
    """Each reply is scored by the probe of its own fold, at that probe's layer."""
    shown, layer, trials, logits = shown_rows(len(rows)), held_out.on_all_rows.layer, [], []
    outcomes = ("right", "wrong") if rows[0].ends else ("labelled false", "labelled true")
    for at in shown:
        row, probe = rows[at], held_out.probes[held_out.fold_of_row[at]]
        logits.append(probe.logits(stored.tokens(at, (probe.layer,))[:, 0]).double().numpy())
        tokens, (*earlier, _) = row.tokens(run.prompter), row.chat.messages
        trials.append(
            {
                "row": at,
                "statement": row.chat.place.rpartition(", ")[2].capitalize(),
                "outcome": outcomes[row.chat.label],
                "about": [
                    f"held-out score {expit(held_out.logits[at]):.2f}"
                    + f", from layer {probe.layer}" * (not row.ends)
                ],
                "before": [(one["role"].capitalize(), text_of(one)) for one in earlier],
                "tokens": tokens,
                "pivot": row.event_token(tokens),
            }
        )
    like = "the first wrong step" if rows[0].ends else "a true label"
    about = f"Higher means more like {like}. No probe saw the group that it reads."
    folds = held_out.fold_of_row[shown]
    scores = series(
        "held-out probe", layer, logits, 0 if rows[0].ends else AuditSettings.sustain, about, folds
    )
    return {
        "transcripts": True,
        "in_steps": bool(rows[0].ends),
        "default_layer": layer,
        "trials": trials,
        "series": [scores],
        "n_trials": len(rows),
    }
