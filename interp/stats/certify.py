"""Accepting only the answers with low scores: how often they are wrong, and a certified threshold.

The method is Learn then Test (Angelopoulos, Bates, Candès, Jordan and Lei, 2021).
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincinv

from interp.arguments import as_probability
from interp.errors import InputError
from interp.stats.estimate import Estimate
from interp.stats.inputs import as_codes, as_labels, as_numbers
from interp.stats.resampling import Statistic

ALPHA = 0.05
"""The chance that a certificate is false."""
FEWEST_TO_FORECAST = 10
"""Accepted groups. The error rate of fewer says too little about what more data would show."""
GROWTHS = [1.1**power for power in range(1, 73)]
"""The multiples of the data, up to about a thousand, that a forecast tries. It asks for a quarter
of alpha, which is about what one sequence of tests gets."""

Numbers = Float[np.ndarray, "level"]


@dataclass(frozen=True)
class Certificate:
    """What `certify` finds."""

    threshold: float | None
    """Accept scores up to and including this. None if no threshold can be certified."""
    risk: float
    coverage: float
    """The share of the given rows that it accepts."""
    rows_needed: int | None = None
    """With no threshold, about how many rows in all would give one if error rates stayed as they
    are. None if they are too high for any number."""


def certify(
    scores: ArrayLike, wrong: ArrayLike, risk: float = 0.1, groups: ArrayLike | None = None
) -> Certificate:
    """The highest threshold at which, with 95% confidence, at most `risk` of the accepted answers
    are wrong. That holds for new answers that are drawn as these were.

    Args:
        scores: A number for each answer, higher where it is likelier to be wrong. These answers
            must have had no part in fitting or choosing the score.
        wrong: True or False for each answer.
        risk: The error rate to stay under, between 0 and 1.
        groups: Answers that share one may be near copies, and together count as one.

    Example:
        accepted = new_scores <= interp.certify(scores, wrong, risk=0.1).threshold
    """
    risk, errors = as_probability(risk, "The risk"), as_labels(wrong, "wrong")
    values = as_numbers(scores, "scores", len(errors))
    if not len(values):
        raise InputError("There are no answers to certify a threshold on. Give some.")
    levels, accepted, rates, sizes = _at_each_level(values, errors, as_codes(groups, len(errors)))
    if (last := _last_certified(rates, sizes, risk)) is not None:
        return Certificate(float(levels[last]), risk, float(accepted[last] / len(values)))
    # Half an error is added, since a few answers that are all right do not mean that none is wrong.
    is_telling = sizes >= min(FEWEST_TO_FORECAST, sizes[-1])
    likely, sizes = ((rates * sizes + 0.5) / (sizes + 1))[is_telling], sizes[is_telling]
    enough = (one for one in GROWTHS if _p_values(likely, one * sizes, risk).min() <= ALPHA / 4)
    growth = next(enough, None)
    return Certificate(None, risk, 0.0, math.ceil(growth * len(values)) if growth else None)


def error_rate(wrong: Bool[np.ndarray, "row"], groups: np.ndarray) -> Estimate:
    """The share that is wrong, with the interval that goes with the tests of `certify`."""
    if not len(wrong):
        return Estimate.undefined("no answer is accepted")
    _, _, (rate,), (size,) = _at_each_level(
        np.zeros(len(wrong)), wrong, as_codes(groups, len(wrong))
    )
    count = rate * size
    low = betaincinv(count, size - count + 1, ALPHA / 2) if rate > 0 else 0.0
    high = betaincinv(count + 1, size - count, 1 - ALPHA / 2) if rate < 1 else 1.0
    return Estimate(float(rate), float(low), float(high), len(wrong))


def risk_area(scores: Float[np.ndarray, "row"], wrong: Bool[np.ndarray, "row"]) -> Statistic:
    """The area under the risk-coverage curve, as a function of each row's count. It is the mean,
    over the answers, of the error rate among those that score no higher."""
    order = np.argsort(scores)
    ends = np.searchsorted(scores[order], scores[order], side="right") - 1

    def statistic(counts: np.ndarray) -> np.ndarray:
        each = counts[:, order]
        errors, accepted = (each * wrong[order]).cumsum(1)[:, ends], each.cumsum(1)[:, ends]
        return np.asarray((each * errors / accepted.clip(min=1)).sum(1) / each.sum(1))

    return statistic


def _at_each_level(
    scores: Float[np.ndarray, "row"], wrong: Bool[np.ndarray, "row"], codes: np.ndarray
) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """Each distinct score, and of the answers up to it: their number, their error rate, and how
    many independent answers they are worth if those of a group are copies (Kish's formula)."""
    order = np.argsort(scores, kind="stable")
    by_group = np.argsort(codes[order], kind="stable")
    earlier = np.empty(len(order))  # how many rows of its own group come before each
    grouped = codes[order][by_group]
    earlier[by_group] = np.arange(len(order)) - np.searchsorted(grouped, grouped)
    ends = np.flatnonzero(np.r_[scores[order][1:] > scores[order][:-1], True])
    accepted, squares = ends + 1.0, (2 * earlier + 1).cumsum()[ends]
    rates = wrong[order].cumsum()[ends] / accepted
    return scores[order][ends], accepted, rates, accepted**2 / squares


def _p_values(rates: Numbers, sizes: Numbers, risk: float) -> Numbers:
    """The binomial probability of so few errors, if their true rate were the risk."""
    right = sizes * (1 - rates)
    return np.where(right > 0, betainc(right, sizes * rates + 1, 1 - risk), 1.0)


def _last_certified(rates: Numbers, sizes: Numbers, risk: float) -> int | None:
    """Levels are tested from the lowest up, and a test that passes hands its alpha to the next.

    One early error would end a single such sequence. So alpha is dealt out in halves, to the first
    level that is large enough to pass, to the first of twice that size, and so on (Wiens, 2003).
    """
    p_values, fewest = _p_values(rates, sizes, risk), np.log(ALPHA / 2) / np.log1p(-risk)
    starts = [
        int(np.argmax(sizes >= size))
        for size in fewest * 2.0 ** np.arange(40)
        if size <= sizes.max()
    ]
    shares = np.bincount(starts or [len(sizes) - 1], 0.5 ** np.arange(len(starts) or 1), len(sizes))
    alpha, last = 0.0, None
    for level, share in enumerate((ALPHA * shares / shares.sum()).tolist()):
        alpha += share
        alpha, last = (alpha, level) if alpha and p_values[level] <= alpha else (0.0, last)
    return last
