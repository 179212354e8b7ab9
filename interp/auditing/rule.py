"""The conclusion, by a rule fixed in advance, and the test results that it rests on."""

import math

import numpy as np

from interp.auditing.evidence import Evidence
from interp.auditing.matching import Matching
from interp.auditing.results import (
    Check,
    Conclusion,
    FirstTokenCheck,
    Lead,
    Significance,
    Tested,
    summary,
    warnings,
)
from interp.auditing.settings import BEFORE_THE_ANSWER, NO_LEAD_MARGIN, OFFSETS, AuditSettings
from interp.auditing.table import ScoreTable

# Room in the margin for a 90% interval (1.65) around the window's largest chance deviation (2.5).
ERRORS_IN_THE_MARGIN = 4.15


def tested(
    table: ScoreTable,
    settings: AuditSettings,
    positive_control: bool | None = None,
    event: str = "event",
) -> Tested:
    """`event` is what the summary calls one, such as "retraction"."""
    evidence = Evidence(table, settings)
    nulls, text = evidence.against_nulls(), evidence.against_text()
    first_token = evidence.against_first_token()
    conclusion = _conclusion(evidence, nulls, text, first_token, positive_control)
    # The last two offsets are matched apart, so that the answer cannot leak into the window.
    whole = Matching(table, np.ones(len(OFFSETS), dtype=bool))
    at_answer = whole.auc(whole.detrended(table.scores[whole.rows])).estimates()
    n_before = int(BEFORE_THE_ANSWER.sum())
    found: Tested = {
        "conclusion": conclusion,
        **_lead(evidence, conclusion, first_token),
        "window": OFFSETS[evidence.window].tolist(),
        "separations": evidence.separations,
        "constant": evidence.constant,
        **_significance(evidence),
        "null_directions": nulls,
        "text_baseline": text,
        "first_token": first_token,
        "positive_control_passed": positive_control,
        "trials_needed": _trials_needed(evidence) if conclusion == "inconclusive" else None,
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
        "summary": "",
        "warnings": [],
    }
    has_tokens = table.tokens is not None
    return found | {"summary": summary(found, event), "warnings": warnings(found, has_tokens)}


def _conclusion(
    evidence: Evidence, nulls: Check, text: Check, first_token: Check, positive_control: bool | None
) -> Conclusion:
    if not evidence.testable:
        return "not_testable"
    if evidence.separations:
        if False in (nulls["passed"], text["passed"]):
            return "not_specific"
        return "leads" if first_token["passed"] else "standing_difference"
    if evidence.constant or positive_control is False:
        return "probe_blind"
    bounds = evidence.auc.interval(0.9)[:, evidence.window]
    return "no_lead" if (np.abs(bounds - 0.5) < NO_LEAD_MARGIN).all() else "inconclusive"


def _lead(evidence: Evidence, conclusion: Conclusion, first_token: FirstTokenCheck) -> Lead:
    if conclusion != "leads":
        reason = f"the conclusion is {conclusion}"
        return {"lead_tokens": None, "direction": None, "reaches_edge": None, "lead_reason": reason}
    nearest = evidence.separations[-1]
    # What was there from the first token is no lead: only its growth is.
    start = (first_token["present"] and first_token["grows_from"]) or nearest["start"]
    return {
        "lead_tokens": -start,
        "direction": "rises" if nearest["side"] > 0 else "falls",
        "reaches_edge": start - 1 not in OFFSETS[evidence.window].tolist(),
    }


def _significance(evidence: Evidence) -> Significance:
    if evidence.test is None:
        reason = "the window has under three offsets"
        return {"p_value": None, "p_value_reason": reason, "band": [], "peak": None}
    deviations = evidence.deviations.select(evidence.window)
    peak = int(np.abs(deviations.z).argmax())
    reach = (evidence.test.critical * deviations.errors).clip(max=0.5)
    return {
        "p_value": evidence.test.p_value,
        "band": [[0.5 - half, 0.5 + half] for half in reach.tolist()],
        "peak": {
            "offset": int(OFFSETS[evidence.window][peak]),
            "auc": 0.5 + float(deviations.values[peak]),
            "z": float(deviations.z[peak]),
            "critical_z": evidence.test.critical,
        },
    }


def _trials_needed(evidence: Evidence) -> int | None:
    """About how many trials would narrow this window's intervals enough. None if they are."""
    error = evidence.deviations.errors[evidence.window].max()
    factor = (ERRORS_IN_THE_MARGIN * error / NO_LEAD_MARGIN) ** 2
    if factor <= 1:
        return None
    needed = factor * len(evidence.table)
    step = 10 ** (len(str(int(needed))) - 2)
    return int(math.ceil(needed / step) * step)
