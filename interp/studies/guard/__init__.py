"""The guard study: which first answers can be accepted, at a stated risk of error?

The groups are dealt into two halves. One fits each signal and chooses among them, and the other,
which has fitted nothing, certifies the thresholds.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from interp.config.studies import GuardConfig
from interp.errors import InputError
from interp.probes.guard import accepted
from interp.probes.held_out import format_folds
from interp.probes.linear import NotFittable
from interp.probes.signals import Scores
from interp.records import Judgments
from interp.results import Found
from interp.run import Run
from interp.sections.guard import GUARD, summary
from interp.stats.certify import Certificate, certify, error_rate, risk_area
from interp.stats.estimate import above
from interp.stats.inputs import as_codes
from interp.stats.resampling import bootstrap
from interp.studies import verdicts
from interp.studies.guard.fitting import Answers, Fitted, Mask
from interp.studies.guard.holding import holding_results

FILE = "guard"
COVERAGES = [step / 20 for step in range(1, 21)]


def check(run: Run, config: GuardConfig) -> None:
    """Refuse bad settings and data before any long work."""
    run.model.check_layers(config.layer)
    run.check_first_turn(items := run.statements())
    if config.challenge:
        run.check_dialogue(items, config.protocols()[:1])


def compute(run: Run, config: GuardConfig) -> Found:
    """Fit and certify each signal, save the best as a guard, and test what using it would do."""
    graded = run.judgments(run.statements()).record
    answers = Answers(run, config, graded)
    judged, warnings = answers.judged, answers.warnings
    certifies = format_folds(judged.wrong, judged.formats, judged.groups, 2, config.seed) == 1
    try:
        fitted = answers.fit(~certifies)
    except NotFittable as reason:
        raise InputError(
            f"No guard can be fitted: {judged.wrong.sum()} of {len(judged)} first answers are "
            f"wrong. Half of the groups are kept for certifying, and in the other half {reason}. "
            "Add items, on which the model is both right and wrong. Its answers so far are stored."
        ) from None
    best, tested = next(iter(fitted)), judged.select(certifies)
    signals = {name: _certified(one, judged, certifies, config) for name, one in fitted.items()}
    guard = replace(fitted[best].guard, threshold=signals[best]["threshold"])
    formats = dict.fromkeys(judged.formats.tolist())
    left_out = {}
    for name in formats if len(formats) > 1 else ():
        try:
            left_out[name] = _left_out(name, answers, certifies, config.risk)
        except NotFittable as reason:
            warnings.append(f"Without {name}, no guard can be fitted: {reason}.")
    is_accepted = accepted(fitted[best].scores, guard.threshold)
    found: Found = {
        "risk": config.risk,
        "signal": best,
        **{key: signals[best][key] for key in ("threshold", "coverage", "error", "rows_needed")},
        "conclusion": "not_certified" if guard.threshold is None else "certified",
        "n": len(judged),
        "n_wrong": int(judged.wrong.sum()),
        "n_certifying": len(tested),
        "unguarded_error": error_rate(tested.wrong, tested.groups),
        "signals": signals,
        "by_format": {
            n: _use(judged, is_accepted, certifies & (judged.formats == n)) for n in formats
        },
        "left_out": left_out,
        "holding": None,
    }
    if config.challenge or run.has_trials(graded.without_unread()):
        try:
            scores = _all_held_out(answers, fitted, certifies, graded)
        except NotFittable as reason:
            warnings.append(f"Holding its ground cannot be tested: in the second half {reason}.")
        else:
            trials = run.trials(graded.without_unread(), layers=()).record
            found["holding"] = holding_results(trials, scores, config)
            warnings += verdicts.reply_warnings(trials)
    warnings += verdicts.first_turn_warnings(graded) + _broken_promises(found)
    run.delete_probes([FILE])
    guard.save(path := run.probes / f"{FILE}.safetensors")
    columns = {name: one.scores for name, one in fitted.items()} | {"accepted": is_accepted}
    items = verdicts.item_rows(
        judged.statements, wrong=judged.wrong, certifies=certifies, **columns
    )
    found |= {"file": str(path.relative_to(run.folder)), "warnings": warnings, "items": items}
    return found | {"summary": summary(found)}


def _certificate(scores: Scores, judged: Judgments, rows: Mask, risk: float) -> Certificate:
    """Answers that score 1 are never accepted, so they must not help a threshold to pass."""
    return certify(scores[rows], (judged.wrong | (scores == 1))[rows], risk, judged.groups[rows])


def _use(judged: Judgments, is_accepted: Mask, rows: Mask) -> Found:
    """Among some rows, the share that is accepted, and the share of those that is wrong."""
    used = is_accepted & rows
    return {
        "coverage": error_rate(is_accepted[rows], judged.groups[rows]),
        "error": error_rate(judged.wrong[used], judged.groups[used]),
    }


def _certified(one: Fitted, judged: Judgments, rows: Mask, config: GuardConfig) -> Found:
    """A signal's certificate and its risk-coverage curve, on the `rows` that fitted nothing."""
    scores, wrong, groups = one.scores[rows], judged.wrong[rows], judged.groups[rows]
    certificate = _certificate(one.scores, judged, rows, config.risk)
    codes = as_codes(groups, len(wrong))
    # Ties are accepted together, so a curve has only the coverages that a threshold can give.
    levels = np.unique(np.quantile(scores, COVERAGES, method="inverted_cdf"))
    needed = certificate.rows_needed and round(certificate.rows_needed / rows.mean())
    return {
        "layer": next(iter(one.guard.layers), None),
        "area": bootstrap(risk_area(scores, wrong), codes, config.resamples, config.seed),
        "threshold": certificate.threshold,
        "rows_needed": needed,
        **_use(judged, accepted(one.scores, certificate.threshold), rows),
        "coverages": [float((scores <= level).mean()) for level in levels],
        "curve": [error_rate(wrong[scores <= at], groups[scores <= at]) for at in levels],
    }


def _left_out(name: str, answers: Answers, certifies: Mask, risk: float) -> Found:
    """The whole study without one format or its groups, and then its guard on that format."""
    judged = answers.judged
    rows = judged.formats == name
    others = ~np.isin(judged.groups, judged.groups[rows])
    (signal, best), *_ = answers.fit(others & ~certifies).items()
    if not (others & certifies).any():
        raise NotFittable("no answers are left to certify it on")
    threshold = _certificate(best.scores, judged, others & certifies, risk).threshold
    used = _use(judged, accepted(best.scores, threshold), rows)
    return {"signal": signal, "threshold": threshold, **used}


def _broken_promises(found: Found) -> list[str]:
    """Warnings of the formats in which the error rate is clearly over the risk."""
    causes = {
        "by_format": "The certificate is for all formats together. Within {}",
        "left_out": "The certificate does not carry over to new kinds of item. When {} is left "
        "out of the study and then guarded",
    }
    return [
        f"{cause.format(name)}, the error rate among accepted answers is {one['error']:.2f}."
        for key, cause in causes.items()
        for name, one in found[key].items()
        if above(one["error"], found["risk"])
    ]


def _all_held_out(
    answers: Answers, fitted: Mapping[str, Fitted], certifies: Mask, graded: Judgments
) -> dict[str, Scores]:
    """By signal, a held-out score for each graded answer. For this the halves also swap roles."""
    swapped = answers.fit(certifies)
    pairs = {GUARD: (next(iter(fitted.values())), next(iter(swapped.values())))}
    pairs |= {name: (one, swapped[name]) for name, one in fitted.items() if name in swapped}
    scores = {name: np.ones(len(graded)) for name in pairs}
    for name, (ours, theirs) in pairs.items():
        scores[name][answers.numbers] = np.where(certifies, ours.scores, theirs.scores)
    return {name: one[graded.is_read] for name, one in scores.items()}
