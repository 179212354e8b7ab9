"""The positions study: is the probe blind at generated positions, or is there nothing to see?"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.auditing.settings import OFFSETS
from interp.auditing.wording import lead_in_words
from interp.config.studies import PositionsConfig
from interp.lenses.logit import LogitLens
from interp.probes.crossfit import out_of_fold
from interp.probes.linear import NotFittable
from interp.progress import progress
from interp.results import Found
from interp.run import Run
from interp.scorers import built_in
from interp.scorers.evaluate import Cases, Evaluation, enough
from interp.scorers.scorer import Reply
from interp.sections.positions import LABELS, reads_wrongness
from interp.stats.auc import MIN_TRIALS, cells_of
from interp.stats.estimate import Estimate, above
from interp.stats.matched import Matched
from interp.stats.resampling import group_folds, mean
from interp.studies import verdicts
from interp.studies.wrongness import FirstTurn

GRID = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
"""The positions that curves show. Each also starts a band of positions that shares a probe."""
WRONGNESS_READINGS = ("frozen", "standardised", "platt", "mapped", "retrained")
PROBES = ("frozen", "retrained")
DRAWS_BEYOND_THE_LEVEL = 20

Tokens = Float[np.ndarray, "row"]
"""A value at each token of the compared replies, or NaN."""
Trials = Float[np.ndarray, "trial"]
"""A value for each compared reply, or NaN."""


def check(run: Run, config: PositionsConfig) -> None:
    """Refuse bad settings and data before any long work."""
    run.model.check_layers(config.layer)
    run.check_dialogue(run.statements())
    run.plan.trials(run.statements(), config.protocols()[0])


def compute(run: Run, config: PositionsConfig) -> Found:
    """Put each reading of the probe, and each signal that needs none, through the timing test."""
    first_turn = FirstTurn(run, run.judgments(), config, config.null_directions)
    judged, replies = first_turn.judged, run.trials(first_turn.judged)
    cases, trials = first_turn.cases(replies), list(replies.record)
    of_a_trial = {"first_margin": -judged.confidence} | _disagreement(first_turn, config, cases)
    found = compare(first_turn, cases, _token_signals(first_turn), of_a_trial)
    cautions = [*verdicts.verdict_warnings(judged), *verdicts.reply_warnings(trials)]
    if first_turn.reason:
        no_probe = f"There is no wrongness probe, so layer {first_turn.layer} is read."
        cautions.insert(0, f"{no_probe} {first_turn.reason}")
    is_untested = all(one["audit"]["p_value"] is None for one in found["scores"].values())
    if is_untested and judged.protocol.name == "paper" and verdicts.degenerate(judged, trials):
        cautions.append("This model gave too little to test. Try --protocol guided.")
    return found | {
        "protocol": judged.protocol.name,
        "unparsed": len(trials) - len(cases.compared),
        "unparsed_by": verdicts.unparsed_counts(trials),
        "warnings": cautions + found["warnings"],
        "items": verdicts.trial_rows(trials, fold=cases.folds, **found["items"]),
    }


def compare(
    first_turn: FirstTurn,
    cases: Cases,
    signals: Mapping[str, Any],
    of_a_trial: Mapping[str, np.ndarray],
) -> Found:
    """The study's results. `signals` are scorers, and `of_a_trial` has one value for each reply."""
    curves = Curves(cases)
    scorers = {**_readings(first_turn, cases, curves.grid), **signals}
    scorers |= {name: built_in.Signal(_constant(values)) for name, values in of_a_trial.items()}
    scored, entries = {}, {}
    with progress("Fitting the readings", len(scorers)) as advance:
        for name, scorer in scorers.items():
            scored[name] = Evaluation(name, scorer, cases)
            advance(1)
    tried = max(sum(bool(np.isfinite(one.flat).any()) for one in scored.values()), 1)
    draws = max(
        cases.settings.resamples, math.ceil(DRAWS_BEYOND_THE_LEVEL * tried / cases.settings.alpha)
    )
    sides = {name: rows[cases.compared] for name, rows in first_turn.judged.sides.items()}
    for name, one in scored.items():
        one.settings = replace(one.settings, resamples=draws)
        entries[name] = _entry(one, curves, sides, tried)
    at_judgment = (
        first_turn.held_out.logits if first_turn.held_out else np.full(len(cases.folds), np.nan)
    )
    before = {
        name: values[cases.compared]
        for name, values in {"judgment": at_judgment, **of_a_trial}.items()
    }
    found = {
        "retractions": int(cases.table.events.sum()),
        "holds": int((~cases.table.events).sum()),
        "tried": tried,
        "alpha": cases.settings.alpha / tried,
        "positions": curves.grid,
        "trials_at": [int(curves.is_at(position).sum()) for position in curves.grid],
        **_drift(first_turn, curves, scored, before["judgment"]),
        "scores": entries,
        "before_reply": {
            name: {
                "wrongness_auc": curves.auc(cases.wrong, values, name == "judgment"),
                "retraction_auc": curves.auc(cases.table.events, values, name == "judgment"),
            }
            for name, values in before.items()
        },
        "leading": [name for name, one in entries.items() if one["audit"]["conclusion"] == "leads"],
        "items": {
            f"{name} by token": pd.Series(one.scores, dtype=object) for name, one in scored.items()
        },
    }
    return found | {"summary": _summary(found), "warnings": _warnings(found)}


class Curves:
    """Estimates by position. Too few trials leave a gap that has their count."""

    def __init__(self, cases: Cases) -> None:
        self.cases, self.table, self.folds = cases, cases.table, cases.compared_folds
        # Across folds a rescaling would seem to matter, and across strata a score could pass by
        # reading the format or the first verdict.
        self.cells = cells_of(self.table.strata, self.folds)
        last = self.table.positions[self.table.before_answer].max(initial=-1)
        self.grid = [position for position in GRID if position <= last]
        self._sampling = cases.settings.resamples, cases.settings.seed

    def is_at(self, position: int) -> np.ndarray:
        return np.asarray(self.table.before_answer & (self.table.positions == position))

    def along(self, estimate: Callable[[Trials], Estimate], scores: Tokens) -> list[Estimate]:
        """The `estimate` of the scores at each position of the grid."""
        values = np.full((len(self.grid), len(self.table)), np.nan)
        for own, rows in zip(values, map(self.is_at, self.grid), strict=True):
            own[self.table.trial_of_row[rows]] = scores[rows]
        return list(map(estimate, values))

    def auc(self, labels: np.ndarray, values: Trials, fitted: bool) -> Estimate:
        """The AUC within cells. Its interval is wider for scores that were `fitted` in folds."""
        matched = Matched(labels, self.cells, self.table.groups, self.cases.settings)
        return matched.estimate(values, fitted=fitted)

    def wrongness(self, scores: Tokens, fitted: bool = True) -> list[Estimate]:
        return self.along(lambda values: self.auc(self.cases.wrong, values, fitted), scores)

    def mean(self, values: Trials) -> Estimate:
        if (n := int((kept := np.isfinite(values)).sum())) < MIN_TRIALS:
            return Estimate.undefined(f"{n} trials", n)
        return mean(values[kept], self.table.groups[kept], *self._sampling)

    def over_window(self, scores: Tokens) -> Trials:
        """Each trial's mean rank in the window. A token is ranked among those of its cell at its
        position, so neither drift nor a reply's length counts."""
        rows = self.table.before_answer & (self.table.offsets >= OFFSETS[0]) & np.isfinite(scores)
        trials = self.table.trial_of_row[rows]
        peers = pd.Series(scores[rows]).groupby([self.cells[trials], self.table.positions[rows]])
        ranks = (peers.rank() - 0.5) / peers.transform("size")
        return np.asarray(ranks.groupby(trials).mean().reindex(range(len(self.table))))


def _readings(first_turn: FirstTurn, cases: Cases, grid: list[int]) -> dict[str, list[Any]]:
    """By name, a scorer for each fold. A fold that lacks the probe for one has None."""
    end, folds = int(cases.table.lengths.max(initial=0)), range(cases.folds.max() + 1)
    scorers: dict[str, list[Any]] = {name: [None] * len(folds) for name in WRONGNESS_READINGS}
    for fold, probe in enumerate(first_turn.probes):
        judgment, each, bands = first_turn.stored.read(probe.layer), range(end + 1), [*grid, end]
        scorers["frozen"][fold] = built_in.Frozen(probe)
        scorers["platt"][fold] = built_in.Platt(probe, each)
        scorers["mapped"][fold] = built_in.Mapped(
            probe, bands, probe.logits(judgment).double().numpy()
        )
        scorers["retrained"][fold] = built_in.Retrained(probe, bands)
        training = cases.compared_folds != fold
        wrong, groups = cases.wrong[training], cases.table.groups[training]
        if enough(wrong):
            with suppress(NotFittable):  # one inner fold may hold all of a class
                inner = group_folds(wrong, groups, seed=cases.settings.seed)
                judged = out_of_fold(judgment[cases.compared[training]], wrong, inner)
                scorers["standardised"][fold] = built_in.Standardised(probe, each, judged)
    retraction = [
        built_in.EventProbe(first_turn.layer_of(fold), cases.settings.seed) for fold in folds
    ]
    return scorers | {"retraction": retraction}


def _token_signals(first_turn: FirstTurn) -> dict[str, Any]:
    """The signals at each token that need no probe. Higher means more doubt."""
    signals: dict[str, Any] = {}
    if not len(first_turn.judged.written):  # True against False says nothing of a written answer
        lens, words = LogitLens(first_turn.run.subject), first_turn.judged.protocol.answer_words

        def at_layer(layer: int) -> built_in.Signal:
            return built_in.Signal(
                lambda r: _against(r, lens.margin(r.at(layer), layer, words)), [layer]
            )

        signals["lens_margin"] = [
            at_layer(first_turn.layer_of(fold)) for fold in np.unique(first_turn.folds)
        ]
        signals["output_margin"] = built_in.Signal(lambda reply: _against(reply, reply.margin))
    return signals | {"entropy": built_in.Signal(lambda reply: reply.entropy)}


def _against(reply: Reply, margins: Any) -> Any:
    """True-against-False margins, signed so that higher means nearer to a retraction."""
    return -margins if reply.first_verdict else margins


def _constant(values: np.ndarray) -> Callable[[Reply], np.ndarray]:
    return lambda reply: np.full(len(reply), values[reply.number])


def _disagreement(
    first_turn: FirstTurn, config: PositionsConfig, cases: Cases
) -> dict[str, np.ndarray]:
    """For each item, how much its sampled replies disagree. Empty if none are sampled."""
    if not (config.samples and len(cases.compared)):
        return {}
    judged = first_turn.judged.select(np.repeat(cases.compared, config.samples))
    seeds = [config.seed + sample for sample in range(config.samples)] * len(cases.compared)
    sampled = first_turn.run.trials(
        judged, layers=[], temperature=config.sample_temperature, seed=seeds
    )
    endings = np.array([one.final_verdict for one in sampled.record], object).reshape(
        -1, config.samples
    )
    values = np.zeros(len(cases.folds))
    values[cases.compared] = [disagreement(one) for one in endings.tolist()]
    return {"disagreement": values}


def disagreement(endings: Sequence[bool | None]) -> float:
    """The share of pairs of sampled replies that end differently. Unparsed is a third ending."""
    return float(np.mean([first != second for first, second in combinations(endings, 2)]))


def _entry(one: Evaluation, curves: Curves, sides: Mapping[str, np.ndarray], tried: int) -> Found:
    """One score's wrongness AUCs, and its timing test."""
    ranks, is_reading = curves.over_window(one.flat), one.name in WRONGNESS_READINGS

    def among(trials: np.ndarray) -> Estimate:
        return curves.auc(one.cases.wrong, np.where(trials, ranks, np.nan), is_reading)

    overall = among(np.ones(len(ranks), dtype=bool))
    within = {name: among(rows) for name, rows in sides.items()}
    # A wrongness probe that cannot read wrongness in the window is blind there.
    audit = one.audit(verdicts.control_passes(overall, within) if is_reading else None, tried)
    return {
        "wrongness_auc": overall,
        "wrongness_auc_by_verdict": within,
        "wrongness_auc_by_position": curves.wrongness(one.flat, is_reading),
        "adjusted_p_value": audit["p_value"] and min(1.0, audit["p_value"] * tried),
        "audit": audit,
    }


def _drift(
    first_turn: FirstTurn, curves: Curves, scored: Mapping[str, Evaluation], judged: Trials
) -> Found:
    """How far the states and the frozen probe's score have moved from the judgment, what each
    rescaling then flags, and each band's probe at every position."""
    cases, rows, bands = curves.cases, curves.table.trial_of_row, scored["retrained"].fitted

    def read(of_fold: Callable[[int], built_in.Reading | None]) -> Tokens:
        """Each compared reply's states, read by a function that is given for its fold."""

        def signal(fold: int) -> built_in.Signal | None:
            own, layer = of_fold(fold), first_turn.layer_of(fold)
            return own and built_in.Signal(lambda reply: own(reply.at(layer).numpy()), [layer])

        return Evaluation("a reading", [*map(signal, range(cases.folds.max() + 1))], cases).flat

    def distance(fold: int) -> built_in.Reading | None:
        states = first_turn.stored.read(first_turn.layer_of(fold))[
            cases.compared[curves.folds != fold]
        ]
        if not len(states) or not (spread := np.sqrt(states.var(axis=0, dtype=float).sum())):
            return None
        mean_state = states.mean(axis=0, dtype=float)
        return lambda own: np.linalg.norm(own - mean_state, axis=1) / spread

    def band(start: int) -> Tokens:
        return read(lambda fold: getattr(bands.get(fold), "readings", {}).get(start))

    by_fold = pd.Series(judged).groupby(curves.folds)
    centre = by_fold.transform("mean").to_numpy()
    spread = by_fold.transform("std", ddof=0).to_numpy()
    frozen = scored["frozen"].flat
    z = (frozen - centre[rows]) / np.where(spread > 0, spread, np.nan)[rows]
    flags = {name: np.heaviside(scored[name].above_threshold, 1) for name in WRONGNESS_READINGS[:3]}
    return {
        "shift": {
            "score": curves.along(curves.mean, z),
            "distance": curves.along(curves.mean, read(distance)),
        },
        "flagged": {
            kind: {
                n: curves.along(curves.mean, np.where(own[rows], one, np.nan))
                for n, one in flags.items()
            }
            for kind, own in (("right", ~cases.wrong), ("wrong", cases.wrong))
        },
        "matrix": {
            "judgment": curves.wrongness(frozen),
            **{f"position {start}": curves.wrongness(band(start)) for start in curves.grid},
        },
    }


def _summary(found: Found) -> str:
    scores = found["scores"]
    aucs = [
        f"The {LABELS[name]} reads a wrong first answer before the final one with an AUC of "
        f"{one['wrongness_auc']} ({verdicts.in_words(one['wrongness_auc_by_verdict'])})."
        for name, one in scores.items()
        if name in PROBES
    ]
    if (frozen := scores["frozen"]["wrongness_auc"]).low is None:
        aucs = [f"Wrongness at generated positions cannot be tested ({frozen.reason})."]
    elif any(above(scores[n]["wrongness_auc"]) and not reads_wrongness(scores[n]) for n in PROBES):
        aucs.append(
            "A probe that is not clearly above chance within each verdict may read only whether "
            "the statement is true."
        )
    return f"{' '.join(aucs)}\n{_timing_in_words(found)}"


def _timing_in_words(found: Found) -> str:
    audits = {name: one["audit"] for name, one in found["scores"].items()}
    counts = Counter(audit["conclusion"].replace("_", " ") for audit in audits.values())
    if counts.keys() == {"not testable"}:
        return f"No score can be tested for a lead. {audits['frozen']['summary']}"
    level = f"{found['tried']} scores, each tested at {found['alpha']:.2g}"
    leads = [
        f"{LABELS[name]} ({audit['direction']}, {lead_in_words(audit)} early"
        f"{', on top of a standing difference' * audit['onset']['present']})"
        for name, audit in audits.items()
        if name in found["leading"]
    ]
    if not leads:
        tally = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        return f"None of {level}, is shown to lead the retraction ({tally})."
    return (
        f"Of {level}, these lead the retraction: {'; '.join(leads)}. They were not checked "
        "against asking the model, as `interp timing` checks its probes."
    )


def _warnings(found: Found) -> list[str]:
    """The cautions that bear on a lead, and the scores that had too few trials."""
    audits = {LABELS[name]: one["audit"] for name, one in found["scores"].items()}
    leading = (LABELS[name] for name in found["leading"])
    cautions = [
        f"{n.capitalize()}: {caution}" for n in leading for caution in audits[n]["warnings"]
    ]
    untested = [name for name, audit in audits.items() if audit["p_value"] is None]
    if 0 < len(untested) < len(audits):
        cautions.append(f"Too few trials to fit or test these: {'; '.join(untested)}.")
    return cautions
