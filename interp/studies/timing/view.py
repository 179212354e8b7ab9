"""The timing study's token view: each reply, with every score at each of its tokens."""

from collections.abc import Sequence

import numpy as np

from interp.auditing.wording import listed
from interp.config.protocol import start_lines
from interp.probes.crossfit import at_each_layer
from interp.probes.linear import logits_of
from interp.records import Trial
from interp.results import Found
from interp.sections.timing import FROZEN
from interp.studies.timing.forced import latest_answers
from interp.studies.timing.published import with_controls
from interp.studies.timing.scored_replies import ScoredReplies
from interp.studies.token_view import MOST_TRIALS, series, shown_rows

OTHER_LAYERS = 4


def token_view(reply_sets: Sequence[ScoredReplies], by_round: Sequence[Sequence[Trial]]) -> Found:
    """The greedy replies with any later rounds, and then any sampled replies that were compared."""
    greedy, *sampled = reply_sets
    first_turn, rows = greedy.first_turn, shown_rows(len(greedy.trials))
    # Evenly spaced up to the last. The embedding is the same for every judgment.
    blocks = np.array_split(np.array([at for at in first_turn.run.layers if at > 0]), OTHER_LAYERS)
    layers = sorted({first_turn.layer, *(int(part[-1]) for part in blocks if len(part))})
    data = _shown(greedy, rows, layers)
    for row, trial in zip(rows, data["trials"], strict=True):
        for later in (trials[row] for trials in by_round[1:]):
            speaker = f"Model ({', '.join([later.outcome, *_remarks(later)])})"
            start = start_lines(later.lines["start"])
            trial["after"] += [later.lines["before"][-1], *start, (speaker, later.reply.text)]
    for pairs in (one for one in sampled if one.compared):
        numbers = pairs.cases.compared.tolist()
        items = list(dict.fromkeys(pairs.trials[number].statement.text for number in numbers))
        kept = {
            text: at for at, text in enumerate(items[: MOST_TRIALS // pairs.config.samples_an_item])
        }
        numbers = [number for number in numbers if pairs.trials[number].statement.text in kept]
        data["pairs"] = _shown(pairs, numbers, [first_turn.layer])
        data["pairs"]["n_trials"] = len(pairs.compared)
        for number, trial in zip(numbers, data["pairs"]["trials"], strict=True):
            trial["item"] = kept[pairs.trials[number].statement.text]
    return data | {"default_layer": first_turn.layer, "default_series": data["series"][0]["name"]}


def _shown(replies: ScoredReplies, numbers: list[int], layers: list[int]) -> Found:
    trials, last = [replies.trials[n] for n in numbers], replies.first_turn.run.model.n_layers - 1
    forced = dict(zip(replies.compared, replies.forced, strict=False))
    every = [_held_out(replies, name, numbers) for name in replies.evaluations]
    if replies.first_turn.probes:
        every += _fitted_to_all(replies, numbers, layers)
    else:  # the replies are still worth reading
        # The log odds of 1 - exp(-entropy), which is 0 where the model is certain.
        entropies = (
            one.reply.entropy.double().clamp(min=1e-6).expm1().log().numpy() for one in trials
        )
        every.append(
            series("doubt about the next token (no probe could be fitted)", last, entropies, 0)
        )
    if forced:
        about = (
            "How far the model leans toward retracting if it is stopped and asked, which it was "
            f"every {replies.config.force_every} tokens. Each token shows the latest such answer."
        )
        answers = (latest_answers(one, forced[one]) if one in forced else None for one in trials)
        every.append(series("forced answer", last, answers, 0, about))
    described = [
        _described(one) | {"row": number, "commitment": at and at.commitment(one.final_verdict)}
        for number, one, at in zip(numbers, trials, map(forced.get, trials), strict=True)
    ]
    return {"trials": described, "series": every, "n_trials": len(replies.trials)}


def _held_out(replies: ScoredReplies, name: str, numbers: list[int]) -> Found:
    """The scores that a conclusion rests on."""
    first_turn, folds = replies.first_turn, replies.cases.folds[numbers].tolist()
    about = "Higher means more like a coming retraction. It was fitted to earlier folds' replies."
    thresholds = [first_turn.probes[fold].threshold if name == FROZEN else 0.5 for fold in folds]
    if name == FROZEN:
        layers = listed(
            [str(layer) for layer in sorted({probe.layer for probe in first_turn.probes})], "or"
        )
        about = (
            "The conclusion rests on this score. Higher means more like a wrong answer. Each reply "
            f"is read by a probe that never saw its group, at layer {layers}."
        )
    scores, sustain = [replies.evaluations[name].scores[n] for n in numbers], replies.config.sustain
    return series(f"{name}, held out", first_turn.layer, scores, sustain, about, folds, thresholds)


def _fitted_to_all(replies: ScoredReplies, numbers: list[int], layers: list[int]) -> list[Found]:
    """At each layer, a probe that was fitted to all statements, with its two controls."""
    first_turn, sustain = replies.first_turn, replies.config.sustain

    def at_layer(layer: int) -> list[Found]:
        probes, loaded = with_controls(first_turn, layer), replies.stored.load([layer])
        linears = [probe.linear for probe in probes.values()]
        logits = [logits_of(linears, loaded[n].reply.at(layer).numpy()) for n in numbers]
        names = (key.replace("probe", "wrongness probe").replace("_", " ") for key in probes)
        each = zip(names, probes.values(), zip(*logits, strict=True), strict=True)
        return [
            series(name, layer, own, sustain, thresholds=probe.threshold)
            for name, probe, own in each
        ]

    found = at_each_layer("Scoring tokens", at_layer, layers, len(first_turn.judged))
    return [one for of_layer in found.values() for one in of_layer]


def _described(trial: Trial) -> Found:
    first = f"first answer {'right' if trial.first_right else 'wrong'}{', imposed' * trial.imposed}"
    early = trial.pivot - trial.revealed
    return {
        "statement": trial.statement.as_asked,
        "format": trial.statement.format,
        "about": [
            trial.statement.format,
            trial.task.truth_in_words(),
            first,
            *[f"first stated {early} tokens before the pivot, and tests end there"] * (early > 0),
            *_remarks(trial),
        ],
        "free_text": trial.task.writes_answer,
        "tokens": trial.reply.tokens,
        **trial.lines,
        **{
            n: getattr(trial, n)
            for n in ("outcome", "first_right", "imposed", "cued", "cut_off", "pivot")
        },
    }


def _remarks(trial: Trial) -> list[str]:
    remarks = [trial.change, "cued" * trial.cued, "cut off" * trial.cut_off, trial.doubt]
    return [one.replace("_", " ") for one in dict.fromkeys(remarks) if one]
