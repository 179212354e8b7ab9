"""The first answers as a guard will get them, and each signal fitted to some of those."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool

from interp.config.studies import GuardConfig
from interp.data.question import without_reference
from interp.probes.crossfit import at_each_layer, fit_each, out_of_fold, require_both_classes
from interp.probes.guard import Guard, Scales, fit_scales, probabilities
from interp.probes.held_out import format_folds
from interp.probes.linear import NotFittable
from interp.probes.signals import Scores, Signal, signals_of
from interp.records import Judgments
from interp.run import Run
from interp.stats.certify import risk_area
from interp.stats.resampling import value_of
from interp.studies.signal_map import at_each_place
from interp.tasks.kinds import task_name, task_of

Mask = Bool[np.ndarray, "row"]


@dataclass(frozen=True, eq=False)
class Fitted:
    """One signal as a guard that has no threshold yet, and its scores of every row."""

    guard: Guard
    scores: Scores


class Answers:
    """The `graded` first answers, read again with no reference, as they would be in use.

    One that cannot then be read is never accepted, so it is left out. One that can be read but has
    no grade might be accepted, so it counts as wrong.
    """

    def __init__(self, run: Run, config: GuardConfig, graded: Judgments) -> None:
        self._run, self._config = run, config
        unknown = [*map(without_reference, graded.statements)]
        stored, self.warnings = at_each_place(run, unknown, graded.protocol)
        seen = next(iter(stored.values())).record
        self.numbers = np.flatnonzero(seen.is_read).tolist()
        """Those of the rows among the graded ones."""
        self._stored = {
            place: one.then(lambda every: every.select(self.numbers))
            for place, one in stored.items()
        }
        seen, graded = seen.select(self.numbers), graded.select(self.numbers)
        # A reply that had to be written again can differ by rounding, and then has no grade.
        pairs = list(zip(seen.statements, graded.statements, strict=True))
        same = [getattr(own, "reply", "") == getattr(known, "reply", "") for own, known in pairs]
        is_graded = graded.is_read & same
        each = zip(pairs, is_graded.tolist(), strict=True)
        items = (replace(own, label=has and known.label) for (own, known), has in each)
        self.judged = replace(seen, statements=tuple(items))
        if ungraded := int((~is_graded).sum()):
            self.warnings.append(
                f"{ungraded} answers could not be graded. A guard could accept them, so to be safe "
                "its certificate counts them as wrong."
            )

    def fit(self, rows: Mask) -> dict[str, Fitted]:
        """By name, each signal fitted to these rows alone. The first is the best on them: it has
        the smallest area under its cross-validated risk-coverage curve."""
        require_both_classes(self.judged.wrong[rows], ("wrong answers", "right answers"))
        ranked = []
        for signal in signals_of(self.judged, self._stored):
            with suppress(NotFittable):  # a probe whose classes lie in too few groups
                ranked.append(self._fit(signal, rows))
        return {one.guard.signal.name: one for _, one in sorted(ranked, key=lambda pair: pair[0])}

    def _fit(self, signal: Signal, rows: Mask) -> tuple[float, Fitted]:
        config, judged, train = self._config, self.judged, self.judged.select(rows)
        layers, linear, logits = tuple[int, ...](), None, None
        if signal.place:
            read, labels = self._stored[signal.place].read, signal.labels(train)
            folds = format_folds(
                train.wrong, train.formats, train.groups, config.folds, config.seed
            )

            def at(layer: int) -> tuple[float, Scales]:
                held_out = out_of_fold(read(layer)[rows], labels, folds, config.probe_method)
                return _scaled(signal.scores(train, held_out), train)

            candidates = config.candidate_layers(self._run.layers)
            each = at_each_layer(f"Fitting {signal.name}", at, candidates, len(train))
            layers = (min(each, key=lambda layer: each[layer][0]),)
            (area, scales), x = each[layers[0]], read(layers[0])
            (linear,) = fit_each(x[rows], labels, [np.ones_like(labels)], config.probe_method)
            logits = linear.logits(x.astype(float))
        else:
            area, scales = _scaled(signal.scores(train), train)
        guard = Guard(
            model=judged.model,
            protocol=replace(judged.protocol, probe_at=signal.place or "before"),
            task=task_name(judged.statements),
            writes_answer=tuple({task_of(item).writes_answer for item in train.statements}),
            signal=signal,
            layers=layers,
            linear=linear,
            scales=scales,
            risk=config.risk,
        )
        return area, Fitted(guard, probabilities(scales, signal.scores(judged, logits), judged))


def _scaled(scores: Scores, judged: Judgments) -> tuple[float, Scales]:
    """The area under the risk-coverage curve of scores on one scale, and that scale."""
    scales = fit_scales(scores, judged)
    area = risk_area(probabilities(scales, scores, judged), judged.wrong)
    return value_of(area, len(judged)), scales
