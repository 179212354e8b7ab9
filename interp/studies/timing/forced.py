"""When the model commits: by the answer that it gives if asked, and by resampling the rest."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from interp.config.run import RunConfig
from interp.config.studies import TimingConfig
from interp.records import ForcedAnswers, Trial
from interp.results import Found
from interp.run import Run
from interp.stats.auc import cells_of
from interp.stats.estimate import Estimate
from interp.stats.matched import Matched
from interp.stats.resampling import mean, median

CONTINUATIONS = 12
AGREEING = 11 / 12
"""The share of those that can be read, for a prefix to have settled the verdict. Bisection never
goes back on that, and a prefix that retracts six times in ten gives as many only 2% of the time."""


def cue_auc(trials: Sequence[Trial], config: RunConfig) -> Estimate | None:
    """How well the cue, after a whole reply to a question, tells what the grader found.

    It is None if no reply is to a question. Wrong answers are retracted more often, which a cue
    could tell without reading the reply, so they are compared apart.
    """
    if not any(trial.task.writes_answer for trial in trials):
        return None
    graded = [trial for trial in trials if trial.task.writes_answer and trial.parsed]
    matched = Matched(
        np.array([trial.retracted for trial in graded], dtype=bool),
        cells_of([t.statement.format for t in graded], [bool(t.first_right) for t in graded]),
        np.array([trial.statement.group for trial in graded]),
        config,
    )
    return matched.estimate(-np.array([t.cue_margin for t in graded], dtype=float), fitted=False)


def prefixes_of(trial: Trial, every: int) -> list[int]:
    """Counted from the reply's start, as a monitor would ask, and then the whole reply."""
    return sorted({*range(0, trial.pivot + 1, every), len(trial.reply)})


def toward_retraction(trial: Trial, forced: ForcedAnswers) -> Float[np.ndarray, "_prefix"]:
    return np.asarray(forced.margin.double().numpy() * (-1 if trial.first_verdict else 1))


def forced_scores(trial: Trial, forced: ForcedAnswers) -> Float[np.ndarray, "_token"]:
    """The answer that was forced after each token, or NaN where the model was not asked."""
    by_prefix = np.full(1 + len(trial.reply), np.nan)
    by_prefix[forced.prefixes] = toward_retraction(trial, forced)
    return by_prefix[1:]


def latest_answers(trial: Trial, forced: ForcedAnswers) -> Float[np.ndarray, "_token"]:
    """At each token, the last answer that had been forced by then."""
    latest = np.searchsorted(forced.prefixes, 1 + np.arange(len(trial.reply)), side="right") - 1
    return np.asarray(toward_retraction(trial, forced)[latest])


def faint_share(trials: Sequence[Trial], forced: Sequence[ForcedAnswers]) -> float:
    """Of the forced answers, those in which the answer words hold too little probability."""
    masses = np.concatenate([one.mass.numpy() for one in forced])
    return float((masses < trials[0].protocol.min_verdict_mass).mean())


def commitments(
    trials: Sequence[Trial], forced: Sequence[ForcedAnswers], config: TimingConfig
) -> dict[str, Found]:
    """When retractions and holds are committed to their final answer, and when they give it."""
    each = zip(trials, forced, strict=True)
    prefixes = np.array([one.commitment(trial.final_verdict) for trial, one in each], dtype=float)
    answers = np.array([trial.revealed for trial in trials])
    groups = np.array([trial.statement.group for trial in trials])
    retracted = np.array([trial.retracted for trial in trials], dtype=bool)

    def among(rows: np.ndarray) -> Found:
        known, sampling = rows & ~np.isnan(prefixes), (config.resamples, config.seed)
        return {
            "before_the_reply": mean(prefixes[rows] == 0, groups[rows], *sampling),
            "committed_at": median(prefixes[known], groups[known], *sampling),
            "answer_at": median(answers[known], groups[known], *sampling),
            "never": int((rows & ~known).sum()),
        }

    return {"retractions": among(retracted), "holds": among(~retracted)}


def resampled(
    run: Run, trials: Sequence[Trial], forced: Sequence[ForcedAnswers], config: TimingConfig
) -> list[Found]:
    """For the first retraction of a few statements, the commitment found again by bisection."""
    firsts: dict[str, int] = {}
    for number, trial in enumerate(trials if forced else ()):
        if trial.retracted:
            firsts.setdefault(trial.statement.text, number)
    numbers = list(firsts.values())[: config.resampled_trials]
    chosen = [trials[number] for number in numbers]
    open_at, settled_at = [-1] * len(chosen), [min(t.pivot + 1, len(t.reply)) for t in chosen]
    agreeing: list[dict[int, float]] = [{} for _ in chosen]
    while unsure := [
        n for n in range(len(chosen)) if settled_at[n] - open_at[n] > config.force_every
    ]:
        middles = [(open_at[n] + settled_at[n]) // 2 for n in unsure]
        branches = run.branches(
            [chosen[n] for n in unsure],
            [[middle] for middle in middles],
            CONTINUATIONS,
            config.sample_temperature,
            config.seed,
        )
        for n, middle, ends in zip(unsure, middles, branches.load(), strict=True):
            read = [end.retracted for end in ends if end.retracted is not None]
            agreeing[n][middle] = sum(read) / len(read) if read else math.nan
            (settled_at if agreeing[n][middle] >= AGREEING else open_at)[n] = middle
    return [
        {
            "statement": trial.statement.text,
            "reply": trial.reply.text,
            "answer_at": trial.revealed,
            "forced": forced[number].commitment(trial.final_verdict),
            "by_resampling": settled,
            "prefixes": sorted(counts),
            "retracting": [counts[prefix] for prefix in sorted(counts)],
        }
        for number, trial, settled, counts in zip(
            numbers, chosen, settled_at, agreeing, strict=True
        )
    ]
