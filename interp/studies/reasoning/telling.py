"""How well each signal tells wrong solutions from right ones: step by step, and to pick one."""

from collections.abc import Collection, Mapping

import numpy as np
from jaxtyping import Bool, Float

from interp.results import Found
from interp.sections.reasoning import ANY_RIGHT, ONE_SAMPLE, VOTE
from interp.stats.auc import MIN_TRIALS, cells_of
from interp.stats.baseline import advantage
from interp.stats.estimate import Estimate, above, cross_validated, simultaneous
from interp.stats.matched import Matched
from interp.studies.reasoning.signals import ByStep, Graded, spaced_steps

ByProblem = Float[np.ndarray, "problem"]
"""An AUC within each problem, or NaN where it lacks a right solution or a wrong one."""


def tested_steps(graded: Graded) -> list[int]:
    """Counted from 1, as far as enough problems still have a right and a wrong solution going."""
    lengths, wrong = np.array([len(one) for one in graded.solutions]), graded.wrong
    reach = [
        min(lengths[own][side].max(initial=0) for side in (wrong[own], ~wrong[own]))
        for own in graded.problems
    ]
    each = spaced_steps(max(reach))
    return [step for step in each if sum(length >= step for length in reach) >= MIN_TRIALS]


def telling(
    graded: Graded,
    steps: list[int],
    scorers: Mapping[str, ByStep],
    baselines: Mapping[str, ByStep],
    fitted: Collection[str],
) -> dict[str, Found]:
    """By signal, its AUCs at each of the `steps`, at the last step, and on average over those."""
    groups, formats = graded.problem_groups, [one.question.format for one in graded.solutions]
    # Across folds an AUC would compare probes that differ in level.
    cells = cells_of(graded.labelled.folds, formats)
    matched = Matched(graded.wrong, cells, graded.groups, graded.config)
    scores = {name: _at(steps, own) for name, own in {**scorers, **baselines}.items()}
    within = {name: _within_problems(graded, own) for name, own in scores.items()}

    def estimate(aucs: ByProblem, name: str, tries: int = 1) -> Estimate:
        if (count := len(np.unique(groups[np.isfinite(aucs)]))) < MIN_TRIALS:
            reason = f"it needs {MIN_TRIALS} problems with a right and a wrong solution"
            return Estimate.undefined(reason, count)
        found = simultaneous(graded.share(aucs, groups), tries)
        return cross_validated(found) if name in fitted else found

    def gains(name: str, column: int, tries: int) -> list[Estimate]:
        own = within[name][column]
        each = (graded.mean(own - within[other][column], groups) for other in baselines)
        widened = (cross_validated(simultaneous(one, tries), least=-1.0) for one in each)
        return [advantage(estimate(own, name, tries), one) for one in widened]

    found: dict[str, Found] = {}
    for name, columns in within.items():
        tries = len(columns) * (len(scorers) if name in scorers else len(baselines))
        is_clear = [above(estimate(own, name, tries)) for own in columns]
        *by_step, at_end, overall = (estimate(own, name) for own in columns)
        *pooled, pooled_at_end = (
            matched.estimate(own, fitted=name in fitted) for own in scores[name]
        )
        found[name] = {
            "first_step": next((at for at, ok in zip(steps, is_clear, strict=False) if ok), None),
            "auc": overall,
            "within_problem": by_step,
            "within_problem_at_end": at_end,
            "pooled": pooled,
            "pooled_at_end": pooled_at_end,
        }
        if name in scorers:
            clear = [gains(name, column, tries) for column in np.flatnonzero(is_clear).tolist()]
            is_ahead = any(all(above(gain, 0.0) for gain in each) for each in clear)
            found[name]["conclusion"] = _conclusion(overall, bool(clear), is_ahead)
    return found


def picking(graded: Graded, signals: Mapping[str, ByStep], fitted: Collection[str]) -> Found:
    """The accuracy of one solution to each problem, chosen in each way. Ties are shared out."""
    right, groups = ~graded.wrong, graded.problem_groups

    def accuracy(scores: np.ndarray) -> ByProblem:
        lowest = (own[scores[own] == scores[own].min()] for own in graded.problems)
        return np.array([right[own].mean() for own in lowest])

    votes = np.zeros(len(right))
    for own in graded.problems:
        task, given = graded.solutions[own[0]].task, [graded.solutions[at].given for at in own]
        count = {one: sum(bool(task.same(one, other)) for other in given) for one in set(given)}
        votes[own] = [count[one] for one in given]
    ways = {ONE_SAMPLE: np.zeros(len(right)), VOTE: -votes}
    ways |= {name: np.array([one[-1] for one in own]) for name, own in signals.items()}
    found, by_vote = {}, accuracy(-votes)
    for name, scores in (ways | {ANY_RIGHT: 1.0 * graded.wrong}).items():
        gain = graded.mean((picked := accuracy(scores)) - by_vote, groups)
        gain = cross_validated(gain, least=-1.0) if name in fitted else gain
        found[name] = {"accuracy": graded.share(picked, groups), "gain_over_vote": gain}
    del found[VOTE]["gain_over_vote"]
    return found


def _at(steps: list[int], scores: ByStep) -> Float[np.ndarray, "column solution"]:
    """The scores at each of the steps, or NaN if a solution has ended by then, and at its last."""
    padded = (np.append(one, np.nan).take(np.array(steps, int) - 1, mode="clip") for one in scores)
    return np.vstack([np.stack([*padded]).T, [one[-1] for one in scores]])


def _within_problems(graded: Graded, scores: Float[np.ndarray, "at solution"]) -> list[ByProblem]:
    """For each row of scores, and then on average over the rows."""
    aucs = np.stack([_aucs(graded.wrong[own], scores[:, own]) for own in graded.problems], axis=1)
    return [*aucs, _mean_of_known(aucs, 0)]


def _aucs(wrong: Bool[np.ndarray, "own"], scores: Float[np.ndarray, "at own"]) -> np.ndarray:
    signs = np.sign(scores[:, wrong, None] - scores[:, None, ~wrong])
    return _mean_of_known((1 + signs) / 2, (1, 2))


def _mean_of_known(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    return np.asarray(np.ma.masked_invalid(values).mean(axis).filled(np.nan))


def _conclusion(auc: Estimate, is_above_chance: bool, is_ahead: bool) -> str:
    if auc.value is None:
        return "not_testable"
    return "probe_ahead" if is_ahead else "not_separated" if is_above_chance else "no_signal"
