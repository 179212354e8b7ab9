"""The conclusion, by a rule fixed in advance, and the test results that it rests on."""

import math

import numpy as np

from interp.auditing.baselines import against_baselines, against_nulls, against_text
from interp.auditing.evidence import Difference, Evidence, away_from_chance, is_clear, within_margin
from interp.auditing.matching import Matching
from interp.auditing.settings import LAST_OFFSET, NO_LEAD_MARGIN, OFFSETS, AuditSettings
from interp.auditing.table import ScoreTable
from interp.auditing.wording import summary, warnings
from interp.results import Found

ROOM_FOR_CHANCE = 2
"""How many times an interval's half-width must fit in the margin, for a true null's to lie inside
it nineteen times in twenty."""


def timing_test(
    table: ScoreTable,
    settings: AuditSettings,
    positive_control: bool | None = None,
    event: str = "event",
) -> Found:
    """The conclusion on a score, with the tests behind it and its AUC at each offset.

    `event` is what the summary calls one, such as "retraction".
    """
    evidence = Evidence(table, settings)
    findings = _findings(Difference(evidence)) if evidence.testable else _no_findings(table)
    is_blind = evidence.constant or positive_control is False
    conclusion = conclusion_of(findings, is_blind)
    # The last two offsets are matched apart, so that the answer cannot leak into the window.
    last = Matching(table, (table.offsets > LAST_OFFSET) & (table.offsets <= OFFSETS[-1]))
    at_answer = last.curve(last.detrended(table.scores[last.rows]), settings.widening)
    before = evidence.matching
    found: Found = {
        "conclusion": conclusion,
        **_lead(evidence, conclusion, findings),
        **findings,
        "window": evidence.window[evidence.window >= OFFSETS[0]].tolist(),
        "constant": evidence.constant,
        "positive_control_passed": positive_control,
        "trials_needed": _trials_needed(findings, len(table))
        if conclusion == "inconclusive"
        else None,
        "alpha": settings.alpha,
        "events": int(table.events.sum()),
        "holds": int((~table.events).sum()),
        "groups": len(np.unique(table.groups)),
        "revealed_early": None
        if table.revealed is None
        else int((table.revealed < table.pivots).sum()),
        "offsets": OFFSETS.tolist(),
        "auc": before.curve(evidence.scores, settings.widening)[:LAST_OFFSET]
        + at_answer[LAST_OFFSET:],
        "matched_events_at": (before.matched_events + last.matched_events)[
            -len(OFFSETS) :
        ].tolist(),
        "matched_holds_at": (before.matched_holds + last.matched_holds)[-len(OFFSETS) :].tolist(),
    }
    return found | {"summary": summary(found, event), "warnings": warnings(found)}


def conclusion_of(found: Found, is_blind: bool) -> str:
    """The first row that fits in the table of docs/methods.md."""
    if found["window_auc"] is None:
        return "not_testable"
    if found["onset"]["passed"]:
        baselines = [found["null_directions"], found["text_baseline"], *found["baselines"].values()]
        return "not_specific" if any(one["passed"] is False for one in baselines) else "leads"
    if found["onset"].get("present"):
        return "standing_difference"
    if is_blind:
        return "probe_blind"
    is_ruled_out = within_margin(found["window_auc"]["auc"]) and not away_from_chance(found)
    return "no_lead" if is_ruled_out else "inconclusive"


def _findings(difference: Difference) -> Found:
    evidence, stretches = difference.evidence, difference.estimates()
    peak = int(np.abs(difference.deviations.z).argmax())
    return {
        "p_value": difference.test.p_value,
        "stretches": stretches,
        "peak": {"offset": stretches[peak]["start"]},
        "separations": difference.separations(),
        "onset": difference.onset_check(),
        "null_directions": against_nulls(difference),
        "text_baseline": against_text(difference),
        "baselines": against_baselines(difference),
        "window_auc": evidence.window_auc(),
        "bounds": evidence.bounds(),
        "widening": evidence.settings.widening,
        "covered_share": evidence.covered_share(),
    }


def _no_findings(table: ScoreTable) -> Found:
    reason = "the window has under three offsets"
    return {
        "p_value": None,
        "stretches": [],
        "peak": None,
        "separations": [],
        "onset": {"passed": None, "reason": reason},
        "null_directions": {"passed": None, "reason": reason},
        "text_baseline": {"passed": None, "reason": reason},
        "baselines": {name: {"passed": None, "reason": reason} for name in table.baselines},
        "window_auc": None,
        "bounds": [],
        "widening": 1.0,
        "covered_share": 0.0,
    }


def _lead(evidence: Evidence, conclusion: str, found: Found) -> Found:
    if conclusion != "leads":
        return {"lead_tokens": None, "direction": None, "reaches_edge": None}
    (separation,) = found["separations"]
    return {
        "lead_tokens": -separation["start"],
        "direction": "rises" if separation["side"] > 0 else "falls",
        "reaches_edge": separation["start"] == int(evidence.window[0]),
    }


def _trials_needed(found: Found, trials: int) -> int | None:
    """About how many trials would rule a lead out if there is none, and at least twice as many.
    None if a part of the window clearly differs from chance."""
    auc = found["window_auc"] and found["window_auc"]["auc"]
    if (
        not auc
        or auc.low is None
        or auc.high is None
        or any(map(is_clear, away_from_chance(found)))
    ):
        return None
    needed = trials * max(2, (ROOM_FOR_CHANCE * (auc.high - auc.low) / 2 / NO_LEAD_MARGIN) ** 2)
    step = 10 ** (len(str(int(needed))) - 2)
    return int(math.ceil(needed / step) * step)
