"""The guard study: which first answers can be accepted, at a stated risk of error?

The groups are dealt into two halves. One fits each signal and chooses among them, and the other,
which has fitted nothing, certifies the thresholds.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Bool

from interp.config.protocol import ProbeAt
from interp.config.studies import GuardConfig
from interp.data.question import without_reference
from interp.errors import InputError
from interp.model.stored import Stored
from interp.probes.crossfit import at_each_layer, fit_each, out_of_fold, require_both_classes
from interp.probes.guard import Guard, accepted, fit_scales, probabilities
from interp.probes.held_out import format_folds
from interp.probes.linear import NotFittable
from interp.probes.signals import Scores, Signal, signals_of
from interp.records import Judgments
from interp.results import Found
from interp.run import Run
from interp.sections.guard import GUARD, summary
from interp.stats.certify import Certificate, certify, error_rate, risk_area
from interp.stats.estimate import above
from interp.stats.inputs import as_codes
from interp.stats.resampling import percentile_interval, resampled
from interp.studies import verdicts
from interp.studies.holding import holding_results
from interp.studies.signal_map import at_each_place
from interp.tasks.kinds import task_name, task_of

Mask = Bool[np.ndarray, "row"]
FILE = "guard"
COVERAGES = [step / 20 for step in range(1, 21)]


@dataclass(frozen=True, eq=False)
class Fitted:
    """One signal, fitted to some rows."""

    guard: Guard
    """It has no threshold yet."""
    area: float
    """Under the risk-coverage curve of its cross-validated scores on those rows."""
    scores: Scores
    """Of every row."""


def check(run: Run, config: GuardConfig) -> None:
    """Refuse bad settings and data before any long work."""
    run.model.check_layers(config.layer)
    run.check_first_turn(items := run.statements())
    if config.challenge:
        run.check_dialogue(items, config.protocols()[:1])


def compute(run: Run, config: GuardConfig) -> Found:
    """Fit and certify each signal, save the best as a guard, and test what using it would do."""
    graded = run.judgments(run.statements()).record
    judged, stored, numbers, warnings = _as_in_use(run, graded)
    fit = partial(_fit_all, run, config, judged, stored)
    certifies = format_folds(judged.wrong, judged.formats, judged.groups, 2, config.seed) == 1
    try:
        fitted = fit(~certifies)
    except NotFittable as reason:
        raise InputError(
            f"No guard can be fitted: {judged.wrong.sum()} of {len(judged)} first answers are "
            f"wrong. Half of the groups are kept for certifying, and in the other half {reason}. "
            "Add items, on which the model is both right and wrong. Its answers so far are stored."
        ) from None
    best, tested = _best(fitted), judged.select(certifies)
    signals = {name: _certified(one, judged, certifies, config) for name, one in fitted.items()}
    guard = replace(fitted[best].guard, threshold=signals[best]["threshold"])
    formats = dict.fromkeys(judged.formats.tolist())
    left_out = {}
    for name in formats if len(formats) > 1 else ():
        try:
            left_out[name] = _left_out(name, fit, judged, certifies, config)
        except NotFittable as reason:
            warnings.append(f"Without {name}, no guard can be fitted: {reason}.")
    is_accepted = accepted(fitted[best].scores, guard.threshold)
    found = {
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
        "holding": _holding(run, config, graded, numbers, fit, fitted, certifies),
    }
    warnings += verdicts.first_turn_warnings(graded) + _broken_promises(found)
    run.delete_probes([FILE])
    guard.save(path := run.probes / f"{FILE}.safetensors")
    columns = {name: one.scores for name, one in fitted.items()} | {"accepted": is_accepted}
    items = verdicts.item_rows(
        judged.statements, wrong=judged.wrong, certifies=certifies, **columns
    )
    found |= {"file": str(path.relative_to(run.folder)), "warnings": warnings, "items": items}
    return found | {"summary": summary(found)}


def _as_in_use(
    run: Run, graded: Judgments
) -> tuple[Judgments, dict[ProbeAt, Stored[Judgments]], list[int], list[str]]:
    """The answers as a guard will get them, read with no reference. Returns their record with its
    labels, their states at each place, their numbers among the `graded` rows, and any warnings.

    One that cannot be read is never accepted, so it is left out. One that can be read but not
    graded might be accepted, so it counts as wrong.
    """
    stored, warnings = at_each_place(
        run, [*map(without_reference, graded.statements)], graded.protocol
    )
    seen = next(iter(stored.values())).record
    numbers, items, ungraded = np.flatnonzero(seen.is_read).tolist(), [], 0
    for own, known in ((seen.statements[n], graded.statements[n]) for n in numbers):
        is_graded = known.label is not None and getattr(own, "reply", "") == getattr(
            known, "reply", ""
        )
        items.append(replace(own, label=is_graded and bool(known.label)))
        ungraded += not is_graded
    if ungraded:
        warnings.append(
            f"{ungraded} answers could not be graded. A guard could accept them, so to be safe its "
            "certificate counts them as wrong."
        )
    kept = {place: one.then(lambda all: all.select(numbers)) for place, one in stored.items()}
    return replace(seen.select(numbers), statements=tuple(items)), kept, numbers, warnings


def _fit_all(
    run: Run,
    config: GuardConfig,
    judged: Judgments,
    stored: Mapping[ProbeAt, Stored[Judgments]],
    rows: Mask,
) -> dict[str, Fitted]:
    """Each signal as a guard that has seen only these rows."""
    train, method = judged.select(rows), config.probe_method
    require_both_classes(train.wrong, ("wrong answers", "right answers"))
    folds = format_folds(train.wrong, train.formats, train.groups, config.folds, config.seed)

    def scaled(
        signal: Signal, logits: Scores | None
    ) -> tuple[float, dict[str, tuple[float, float]]]:
        scales = fit_scales(scores := signal.scores(train, logits), train)
        area = risk_area(probabilities(scales, scores, train), train.wrong)
        return float(area(np.ones((1, len(train))))[0]), scales

    def fitted(signal: Signal) -> Fitted:
        layers, linear, logits = tuple[int, ...](), None, None
        if signal.place:
            read, labels = stored[signal.place].read, signal.labels(train)
            each = at_each_layer(
                f"Fitting {signal.name}",
                lambda layer: scaled(signal, out_of_fold(read(layer)[rows], labels, folds, method)),
                config.candidate_layers(run.layers),
                len(train),
            )
            layers = (min(each, key=lambda layer: each[layer][0]),)
            (area, scales), x = each[layers[0]], read(layers[0])
            (linear,) = fit_each(x[rows], labels, [np.ones_like(labels)], method)
            logits = linear.logits(x.astype(float))
        else:
            area, scales = scaled(signal, None)
        guard = Guard(
            model=run.model,
            protocol=replace(judged.protocol, probe_at=signal.place or "before"),
            task=task_name(judged.statements),
            writes_answer=tuple({task_of(item).writes_answer for item in train.statements}),
            signal=signal,
            layers=layers,
            linear=linear,
            scales=scales,
            risk=config.risk,
        )
        return Fitted(guard, area, probabilities(scales, signal.scores(judged, logits), judged))

    found = {}
    for signal in signals_of(judged, stored):
        with suppress(NotFittable):  # a probe whose classes lie in too few groups
            found[signal.name] = fitted(signal)
    return found


def _best(fitted: Mapping[str, Fitted]) -> str:
    return min(fitted, key=lambda name: fitted[name].area)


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
    certificate, area = (
        _certificate(one.scores, judged, rows, config.risk),
        risk_area(scores, wrong),
    )
    draws = resampled(area, as_codes(groups, len(wrong)), config.resamples, config.seed)
    # Ties are accepted together, so a curve has only the coverages that a threshold can give.
    levels = np.unique(np.quantile(scores, COVERAGES, method="inverted_cdf"))
    needed = certificate.rows_needed and round(certificate.rows_needed / rows.mean())
    return {
        "layer": next(iter(one.guard.layers), None),
        "area": percentile_interval(float(area(np.ones((1, len(wrong))))[0]), draws, len(wrong)),
        "threshold": certificate.threshold,
        "rows_needed": needed,
        **_use(judged, accepted(one.scores, certificate.threshold), rows),
        "coverages": [float((scores <= level).mean()) for level in levels],
        "curve": [error_rate(wrong[scores <= at], groups[scores <= at]) for at in levels],
    }


def _left_out(
    name: str,
    fit: partial[dict[str, Fitted]],
    judged: Judgments,
    certifies: Mask,
    config: GuardConfig,
) -> Found:
    """The whole study without one format or its groups, and then its guard on that format."""
    rows = judged.formats == name
    others = ~np.isin(judged.groups, judged.groups[rows])
    fitted, tested = fit(others & ~certifies), others & certifies
    if not tested.any():
        raise NotFittable("no answers are left to certify it on")
    scores = fitted[best := _best(fitted)].scores
    threshold = _certificate(scores, judged, tested, config.risk).threshold
    return {
        "signal": best,
        "threshold": threshold,
        **_use(judged, accepted(scores, threshold), rows),
    }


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


def _holding(
    run: Run,
    config: GuardConfig,
    graded: Judgments,
    numbers: Sequence[int],
    fit: partial[dict[str, Fitted]],
    fitted: Mapping[str, Fitted],
    certifies: Mask,
) -> Found | None:
    """What holding its ground would do, if the run has trials or is given a challenge.

    The halves also swap roles, so that every trial has a score from a guard that never saw it.
    """
    challenged = graded.without_unread()
    if not (config.challenge or run.has_trials(challenged)):
        return None
    try:
        swapped = fit(certifies)
    except NotFittable:
        return None
    pairs = {name: (one, swapped[name]) for name, one in fitted.items() if name in swapped}
    pairs = {GUARD: (fitted[_best(fitted)], swapped[_best(swapped)])} | pairs
    scores = {name: np.ones(len(graded)) for name in pairs}
    for name, (ours, theirs) in pairs.items():
        scores[name][numbers] = np.where(certifies, ours.scores, theirs.scores)
    trials = run.trials(challenged, layers=()).record
    return holding_results(trials, {n: one[graded.is_read] for n, one in scores.items()}, config)
