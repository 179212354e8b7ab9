"""Where a solution's answer is settled, and what stopping early would gain and lose."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logit

from interp.results import Found
from interp.sections.reasoning import BUDGET, EXIT_PROBE, NEVER_STOPPING, STABLE
from interp.solution import EarlyAnswers, Solution
from interp.stats.resampling import median
from interp.studies.reasoning.signals import ByStep, Graded, spaced_steps

THRESHOLDS = (0.5, 0.9, 0.99, 0.999, 0.9999)
IN_A_ROW = (2, 3, 4, 6, 10)
BUDGETS = (0, 0.2, 0.4, 0.6, 0.8, 1, 1.25, 1.5, 2)
"""As multiples of the mean length of a solution."""


class Exits(NamedTuple):
    """What each solution comes to under one rule for stopping."""

    right: Float[np.ndarray, "solution"]
    tokens: Float[np.ndarray, "solution"]


def settled_step(early: EarlyAnswers) -> int:
    """The step from which the forced answer stays the final one, where 0 is before any working. An
    answer that no forcing draws out is settled by the last step."""
    return len(early.prefixes) - 1 if early.settled is None else early.prefixes.index(early.settled)


def settling(graded: Graded) -> Found:
    """Among all solutions, the right and the wrong. One that has ended keeps its last answer."""
    early, config = graded.early, graded.config
    steps = [0, *spaced_steps(max(map(len, graded.solutions)))]
    at = np.array([settled_step(one) for one in early])
    shares = np.array(
        [one.prefixes[n] / one.prefixes[-1] for one, n in zip(early, at, strict=True)]
    )
    is_final = np.stack([np.take(one.is_final, [*steps, 10**9], mode="clip") for one in early])
    found = {}
    for name, rows in {"all": at >= 0, "right": ~graded.wrong, "wrong": graded.wrong}.items():
        groups = graded.groups[rows]
        *by_step, at_end = (graded.share(own, groups) for own in is_final[rows].T)
        found[name] = {
            "step": median(at[rows], groups, config.resamples, config.seed),
            "share_of_tokens": graded.share(shares[rows], groups),
            "before_working": graded.share(at[rows] == 0, groups),
            "forced_at": steps,
            "is_final": by_step,
            "is_final_at_end": at_end,
        }
    return found


def early_exit(graded: Graded, settled_logits: ByStep | None) -> Found:
    """By rule for stopping, its accuracy and its tokens at each of its settings."""
    pairs = list(zip(graded.solutions, graded.early, strict=True))
    whole = _exits(pairs, (len(one) for one in graded.solutions))
    budgets = sorted({round(share * whole.tokens.mean()) for share in BUDGETS})
    rules: dict[str, dict[float, Exits]] = {
        BUDGET: {
            most: _exits(pairs, (bisect_left(one.prefixes, most) for one in graded.early))
            for most in budgets
        },
        STABLE: {
            count: _exits(pairs, (_stable_at(*pair, count) for pair in pairs), asks_each_step=True)
            for count in IN_A_ROW
        },
    }
    if settled_logits:
        rules[EXIT_PROBE] = {
            level: _exits(pairs, (1 + _first(own > logit(level)) for own in settled_logits))
            for level in THRESHOLDS
        }
    fixed = [*rules[BUDGET].values(), whole]

    def point(rule: str, setting: float | None, own: Exits) -> Found:
        found = {
            "setting": setting,
            "tokens": float(own.tokens.mean()),
            "share_of_tokens": float(own.tokens.mean() / whole.tokens.mean()),
            "accuracy": graded.share(own.right, graded.groups),
        }
        if rule != NEVER_STOPPING:
            found["accuracy_change"] = graded.mean(own.right - whole.right, graded.groups)
        if rule not in (NEVER_STOPPING, BUDGET):
            gain = own.right - _right_at_cost(fixed, own.tokens.mean())
            found["gain_over_budget"] = graded.mean(gain, graded.groups)
        return found

    each = {name: [point(name, *one) for one in own.items()] for name, own in rules.items()}
    return {NEVER_STOPPING: [point(NEVER_STOPPING, None, whole)], **each}


def _exits(
    pairs: list[tuple[Solution, EarlyAnswers]], stops: Iterable[int], asks_each_step: bool = False
) -> Exits:
    """Each solution is stopped after so many steps, unless it has ended by then. Every forced
    answer is paid for, and one that cannot be graded counts as wrong."""
    each = []
    for (solution, early), stop in zip(pairs, stops, strict=True):
        asked = sum(early.cost[1 : min(stop, len(solution))]) if asks_each_step else 0
        if stop < len(solution):
            each.append((bool(early.right[stop]), early.prefixes[stop] + early.cost[stop] + asked))
        else:
            each.append((bool(solution.right), early.prefixes[-1] + asked))
    return Exits(*np.array(each, dtype=float).T)


def _stable_at(solution: Solution, early: EarlyAnswers, count: int) -> int:
    """The first step that makes `count` in a row with the same forced answer."""
    streak, before = 0, ""
    for step, given in enumerate(early.given[1:], 1):
        is_same = given and before and solution.task.same(given, before)
        streak, before = streak + 1 if is_same else 1, given
        if streak == count:
            return step
    return len(solution)


def _first(marks: np.ndarray) -> int:
    return int(np.append(marks, True).argmax())


def _right_at_cost(budgets: list[Exits], tokens: float) -> Float[np.ndarray, "solution"]:
    """Under the mixture of two neighbouring budgets that spends so many `tokens` on average. No
    budget is taken that costs more than the last, which never stops."""
    spent = np.array([one.tokens.mean() for one in budgets])
    usable = np.flatnonzero(np.append(spent[:-1] < spent[-1], True))
    usable = usable[np.argsort(spent[usable], kind="stable")]
    weights = [np.interp(tokens, spent[usable], one) for one in np.eye(len(usable))]
    return np.asarray(weights @ np.stack([budgets[at].right for at in usable]))
