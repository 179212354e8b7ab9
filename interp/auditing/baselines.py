"""What a score must beat to lead: random directions, the reply's words, and any other baseline."""

import numpy as np

from interp.auditing.evidence import Difference, last_stretches
from interp.auditing.matching import Entries, Wins, as_auc
from interp.auditing.settings import LAST_OFFSET, NULLS_TO_BEAT
from interp.auditing.text import text_baseline
from interp.results import Found
from interp.stats.estimate import CROSS_VALIDATED, Estimate
from interp.stats.window import Deviations

TELLS_AT_Z = 1.5
"""A baseline under this is no better than chance, and the score need only beat that. The bar is
low, so that a baseline as good as a weak score still has to be beaten."""


def against_nulls(difference: Difference) -> Found:
    """Is the score's largest |z| over the stretches above the null directions' own?"""
    evidence = difference.evidence
    nulls, matching = evidence.table.nulls, evidence.matching
    if nulls is None:
        return {"passed": None, "reason": "no null directions were given"}
    peaks = [
        _peak(matching.deviations(matching.wins(matching.detrended(null)), difference.weights))
        for null in nulls
    ]
    peak = _peak(matching.deviations(matching.wins(evidence.scores), difference.weights))
    beaten = sum(peak > other for other in peaks)
    return {
        "passed": beaten / len(peaks) >= NULLS_TO_BEAT,
        "peak": peak,
        "rank": len(peaks) - beaten + 1,
        "beaten_share": beaten / len(peaks),
        "n": len(peaks),
    }


def against_text(difference: Difference) -> Found:
    evidence = difference.evidence
    if (tokens := evidence.table.tokens) is None:
        return {"passed": None, "reason": "no tokens were given"}
    text = text_baseline(evidence.matching, tokens, evidence.scores, evidence.settings)
    if text is None:
        return {"passed": None, "reason": "it needs two or more groups"}
    of_event, of_score = text
    readings = [np.tanh(of_event), np.tanh(difference.side * of_score)]
    curve = evidence.matching.curve(readings[0])[:LAST_OFFSET]
    return _against(difference, evidence.wins, readings, curve, CROSS_VALIDATED)


def against_baselines(difference: Difference) -> dict[str, Found]:
    """A baseline may tell of the event by rising or by falling, or by one in some kinds of trial
    and the other in the rest, as a margin for True does.

    The score counts only where the baseline was read, and both keep their last values in between.
    Otherwise a score could lead merely by being read more often.
    """
    evidence, checks = difference.evidence, {}
    table, matching, in_lead = evidence.table, evidence.matching, evidence.at(difference.offsets)
    for name, scores in table.baselines.items():
        is_read = np.isfinite(scores)
        own = matching.detrended(table.latest(table.scores, is_read)[matching.rows])
        values = matching.detrended(table.latest(scores, is_read)[matching.rows], by_fold=False)
        falls = np.bincount(matching.kinds, in_lead * matching.wins(values).parts) < 0
        readings = [values, -values, np.where(falls[matching.kinds], -values, values)]
        curve = matching.curve(values)[:LAST_OFFSET] if is_read.all() else []
        own_wins = matching.wins(own, evidence.settings.widening)
        checks[name] = _against(difference, own_wins, readings, curve)
    return checks


def _against(
    difference: Difference,
    own_wins: Wins,
    readings: list[Entries],
    curve: list[Estimate],
    widening: float = 1.0,
) -> Found:
    """Is the score's AUC above each reading's over the first 3, 6, 12 ... tokens of its lead?

    The first tokens count alone too, since a baseline that catches up has still been led.
    The result is that of the reading that is hardest to beat. `tells` says that it is above chance,
    and `tells_earlier` that it is so before the score is. `widening` is for a claim of the latter,
    and never makes a baseline easier to beat.
    """
    evidence, matching = difference.evidence, difference.evidence.matching
    stretches = last_stretches(difference.offsets[::-1])
    weights = evidence.means(stretches)
    side = difference.side or np.sign(evidence.deviations(weights).values[-1]) or 1
    own = matching.deviations(own_wins, side * weights)
    beats_chance = 1 in evidence.test(own).sides
    checks: list[Found] = []
    for values in readings:
        wins = matching.wins(values)
        baseline = matching.deviations(wins, weights)
        gain = own - baseline
        test, best = evidence.test(gain), int(gain.z.argmax())
        value, reach = float(gain.values[best]), test.critical * float(gain.errors[best])
        trials = len(matching.compared_trials(evidence.at(stretches[best])))
        tells = bool(baseline.z.max() > TELLS_AT_Z)
        checks.append(
            {
                "passed": bool(test.sides[best] > 0) if tells else beats_chance,
                "tells": tells,
                "tells_earlier": _tells_before(difference, matching.wins(values, widening)),
                "start": int(stretches[best].min()),
                "end": int(stretches[best].max()),
                "baseline_auc": as_auc(baseline.values[best]),
                "advantage": evidence.interval(value, reach, trials),
                "p_value": test.p_value,
                "auc": curve,
                "stretch_aucs": [
                    *map(as_auc, matching.deviations(wins, difference.weights).values)
                ],
            }
        )
    hardest = max(checks, key=lambda one: (not one["passed"], one["tells"], one["baseline_auc"]))
    if not difference.side:
        del hardest["stretch_aucs"]  # no reading had to be beaten, and the hardest would flatter it
        return hardest | {"passed": None, "reason": "there is no difference to explain"}
    return hardest


def _tells_before(difference: Difference, wins: Wins) -> bool:
    evidence = difference.evidence
    earlier = evidence.window[evidence.window < difference.offsets[0]]
    if not len(earlier):
        return False
    found = evidence.matching.deviations(wins, evidence.means(last_stretches(earlier)))
    return 1 in evidence.test(found).sides


def _peak(deviations: Deviations) -> float:
    """Over the permutation error. The groups' own grows with the signal, and levels strong ones."""
    errors = np.linalg.norm(deviations.shuffled, axis=0)
    return float(np.abs(deviations.values / np.where(errors > 0, errors, np.inf)).max())
