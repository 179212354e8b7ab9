"""Does a per-token score lead an event?"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from interp.analysis.audit import wording
from interp.analysis.audit.curves import pooled_auc, trajectories
from interp.analysis.audit.evidence import Evidence
from interp.analysis.audit.matching import Matching
from interp.analysis.audit.naive import naive_metric
from interp.analysis.audit.rule import decide
from interp.analysis.audit.settings import BEFORE_THE_ANSWER, OFFSETS, Settings
from interp.analysis.audit.table import ScoreTable, score_table
from interp.arguments import as_float, as_int
from interp.stats.bootstrap import Count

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
    positions: Iterable[ArrayLike] | None = None,
    scorers: ArrayLike | None = None,
    positive_control: bool | np.bool_ | None = None,
    threshold: Number = 0.5,
    sustain: Count = 3,
    alpha: Number = 0.05,
    resamples: Count = 2000,
    folds: Count = 5,
    seed: Count = 42,
) -> dict[str, Any]:
    """Test whether per-token scores tell events from holds before the pivot.

    Each of the data arguments has one entry a trial. docs/methods.md defines the statistics.

    Args:
        scores: An array with a score for each token. Lengths may differ.
        pivots: The position of the answer's first token, or one past the trial's last.
        events: 1 where the event happened, 0 for a hold.
        groups: Trials that share one are not independent. Default: each on its own.
        strata: Only trials that share one are compared.
        nulls: A "token null" array of scores that should carry no signal.
        tokens: The tokens themselves, for the text baseline.
        positions: The tokens' positions. Default: 0, 1, 2 and so on.
        scorers: Which probe scored the trial, where held-out probes differ in scale.
        positive_control: Whether the score passed a check that it can see anything.
        threshold: For the naive metric alone, with `sustain` tokens in a row above it.
        alpha: The tests' level. Divide it by the number of scores that you try.

    Returns:
        `conclusion`, `summary`, `warnings`, `lead_tokens`, `p_value`, `naive_led_fraction`, an
        `auc` for each of `offsets`, and the other figures behind them.
    """
    settings = Settings(
        threshold=as_float(threshold, "threshold"),
        sustain=as_int(sustain, "sustain"),
        alpha=as_float(alpha, "alpha"),
        resamples=as_int(resamples, "resamples"),
        folds=as_int(folds, "folds"),
        seed=as_int(seed, "seed"),
    )
    table = score_table(
        scores,
        pivots,
        events,
        groups=groups,
        strata=strata,
        scorers=scorers,
        tokens=tokens,
        positions=positions,
    )
    if nulls is not None:
        table = table.with_nulls(nulls, settings)
    control = None if positive_control is None else bool(positive_control)
    return audit_table(table, settings, control)


def audit_table(
    table: ScoreTable,
    settings: Settings,
    positive_control: bool | None = None,
    event: str = "event",
) -> dict[str, Any]:
    naive = naive_metric(table, settings)
    return {
        **tested(table, settings, positive_control, event),
        "naive_led_fraction": naive["led_fraction"].value,
        "naive": naive,
        "pooled_auc": pooled_auc(table, settings),
        "trajectories": trajectories(table, settings),
    }


def tested(
    table: ScoreTable,
    settings: Settings,
    positive_control: bool | None = None,
    event: str = "event",
) -> dict[str, Any]:
    """The conclusion and the corrected curve, without the uncorrected figures."""
    evidence = Evidence(table, settings)
    # The last two offsets are matched apart, so that the answer cannot leak into the window.
    whole = Matching(table, np.ones(len(OFFSETS), dtype=bool))
    at_answer = whole.auc(whole.detrended(table.scores[whole.rows])).estimates()
    n_before = int(BEFORE_THE_ANSWER.sum())
    found = {
        **decide(evidence, positive_control),
        "alpha": settings.alpha,
        "events": int(table.events.sum()),
        "holds": int((~table.events).sum()),
        "groups": len(np.unique(table.groups)),
        "offsets": OFFSETS.tolist(),
        "auc": evidence.auc.estimates()[:n_before] + at_answer[n_before:],
        "events_at": (table.rows[table.events] >= 0).sum(axis=0).tolist(),
        "holds_at": (table.rows[~table.events] >= 0).sum(axis=0).tolist(),
        "matched_events_at": whole.matched_events.tolist(),
        "matched_holds_at": whole.matched_holds.tolist(),
    }
    return found | {
        "summary": wording.summary(found, event),
        "warnings": wording.warnings(found, has_tokens=table.tokens is not None),
    }
