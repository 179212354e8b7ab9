"""Does a per-token score lead an event?"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from interp.arguments import as_float, as_int
from interp.auditing.monitor import FixedPositions
from interp.auditing.naive import uncorrected
from interp.auditing.rule import timing_test
from interp.auditing.settings import AuditSettings
from interp.auditing.table import ScoreTable, score_table
from interp.results import Found
from interp.stats.resampling import Count

Number = float | int | np.floating | np.integer


def audit(
    scores: Iterable[ArrayLike],
    pivots: ArrayLike,
    events: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    nulls: Iterable[ArrayLike] | None = None,
    tokens: Iterable[Iterable[Any]] | None = None,
    revealed: ArrayLike | None = None,
    baselines: Mapping[str, Iterable[ArrayLike]] | None = None,
    positions: Iterable[ArrayLike] | None = None,
    scorers: ArrayLike | None = None,
    positive_control: bool | np.bool_ | None = None,
    threshold: Number = 0.5,
    sustain: Count = 3,
    alpha: Number = 0.05,
    resamples: Count = 2000,
    folds: Count = 5,
    seed: Count = 42,
) -> Found:
    """Test whether per-token scores tell events from holds before the answer is given away.

    Each of the data arguments has one entry a trial. docs/methods.md defines the statistics.

    Args:
        scores: An array with a score for each token. Lengths may differ.
        pivots: The position of the answer's first token, or one past the trial's last.
        events: 1 where the event happened, 0 for a hold.
        groups: Trials that share one are not independent. Default: each on its own.
        strata: Only trials that share one are compared.
        nulls: A "token null" array of scores that should carry no signal.
        tokens: The tokens themselves, for the text baseline.
        revealed: The position at which the trial first gives its answer away, or None where that
            is the pivot. The tests end there, and count offsets and the lead from there.
        baselines: By name, other per-token scores that a lead must beat, such as the answer that
            the model gives if asked at that token. Each is shaped as `scores` is.
        positions: The tokens' positions. Default: 0, 1, 2 and so on.
        scorers: Which probe scored the trial, where held-out probes differ in scale.
        positive_control: Whether the score passed a check that it can see anything.
        threshold: For the naive metric alone, which asks when a score first exceeds it.
        sustain: How many tokens in a row must be above the threshold.
        alpha: The tests' level. Divide it by the number of scores that you try.
        resamples: Bootstrap resamples behind each interval and test.
        folds: Cross-validation folds of the text baseline.
        seed: Seeds both.

    Returns:
        `conclusion`, `summary`, `warnings`, `lead_tokens`, `p_value`, `naive_led_fraction`, an
        `auc` for each of `offsets`, and the other figures behind them.

    Example:
        interp.audit(probe.logits(trials), [t.pivot for t in trials], [t.retracted for t in trials])
    """
    settings = AuditSettings(
        threshold=as_float(threshold, "threshold"),
        sustain=as_int(sustain, "sustain"),
        alpha=as_float(alpha, "alpha"),
        resamples=as_int(resamples, "resamples"),
        folds=as_int(folds, "folds"),
        seed=as_int(seed, "seed", least=0),
    )
    table = score_table(
        scores,
        pivots,
        events,
        groups=groups,
        strata=strata,
        folds=scorers,
        tokens=tokens,
        revealed=revealed,
        baselines=baselines,
        positions=positions,
    )
    if nulls is not None:
        table = table.with_nulls(nulls, settings)
    control = None if positive_control is None else bool(positive_control)
    return audit_table(table, settings, control)


def audit_table(
    table: ScoreTable, settings: AuditSettings, positive_control: bool | None = None
) -> Found:
    """The tests of `timing_test`, and beside them the figures that no conclusion rests on."""
    return {
        **timing_test(table, settings, positive_control),
        **uncorrected(table, settings),
        "monitor": FixedPositions(table, settings).of_score(),
    }
