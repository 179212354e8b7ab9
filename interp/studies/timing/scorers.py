"""The probes that score a reply, and controls that carry no information about wrongness."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logit

from interp.probes.crossfit import require_both_classes, youden_threshold
from interp.probes.held_out import HeldOut
from interp.probes.linear import Linear, NotFittable, standardise
from interp.probes.probe import Probe
from interp.probes.targets import CLASS_NAMES
from interp.records import Judgments, States, Trial
from interp.studies.timing import TimingConfig

PROBE, RANDOM, PERMUTED = "probe", "random_direction", "permuted_labels"

LoadJudgments = Callable[[Iterable[int]], Judgments]
LoadTrials = Callable[[Iterable[int]], Iterable[Trial]]
"""From layers to every trial with those layers' states."""


@dataclass(frozen=True, eq=False)
class NullDirections:
    """Random readouts of one layer, whose logits have unit variance at the judgment."""

    weights: Float[np.ndarray, "d_model null"]
    biases: Float[np.ndarray, "null"]
    thresholds: Float[np.ndarray, "null"]
    """Probabilities."""

    @classmethod
    def along(
        cls,
        draws: Float[np.ndarray, "d_model null"],
        states: Float[np.ndarray, "row d_model"],
        wrong: Bool[np.ndarray, "row"],
    ) -> "NullDirections":
        """`draws` are directions among standardised states, where the probe was fitted too."""
        standard, centre, scale = standardise(states)
        projected = standard @ draws.astype(standard.dtype)
        spread = np.where(projected.any(axis=0), projected.std(axis=0), 1)
        weights = draws / scale[:, None] / spread
        thresholds = [youden_threshold(wrong, logits) for logits in (projected / spread).T]
        return cls(weights, -centre @ weights, np.array(thresholds))

    def margins(
        self, states: Float[np.ndarray, "token d_model"]
    ) -> Float[np.ndarray, "token null"]:
        """How far each logit is above its threshold."""
        margins = states @ self.weights + self.biases - logit(self.thresholds)
        return np.asarray(margins, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class ScoredTrial:
    """One parsed trial. A margin is a held-out probe's logit less that of its threshold."""

    trial: Trial
    """Without its states, so that only a few numbers a token are kept."""
    fold: int
    published: dict[str, Float[np.ndarray, "_token"]]
    """The logits of the as-published probe and its controls."""
    published_answer: float
    margins: Float[np.ndarray, "_token"]
    answer_logit: float
    judgment_logit: float
    format_margins: Float[np.ndarray, "_token"] | None = None
    """From the probe of the trial's own format, if that has one."""


@dataclass(frozen=True, eq=False)
class Scorers:
    """Everything that scores a reply. All of it is fitted on the first turn, then frozen."""

    held_out: HeldOut
    published: dict[str, Probe]
    of_format: dict[str, Probe]
    of_fold: list[Probe]
    nulls_at: dict[int, NullDirections]

    @classmethod
    def fit(cls, held_out: HeldOut, load: LoadJudgments, config: TimingConfig) -> "Scorers":
        probe = at_threshold(held_out.published, config.threshold)
        judged = load([probe.layer])
        draws = draw_directions(judged, probe.layer, config.null_directions, config.seed)
        nulls_at = {
            layer: NullDirections.along(draws, load([layer]).at(layer).numpy(), judged.wrong)
            for layer in {fold.layer for fold in held_out.probes}
        }
        of_fold = [at_threshold(fold, config.threshold) for fold in held_out.probes]
        of_format = {}
        for name in dict.fromkeys(judged.formats.tolist()):
            with suppress(NotFittable):
                rows = judged.select(judged.formats == name)
                require_both_classes(rows.wrong, CLASS_NAMES["wrong"])
                own = Probe.fit(rows, layer=probe.layer, method=probe.method)
                of_format[name] = at_threshold(own, config.threshold)
        published = with_shuffled(probe, judged, config.seed)
        return cls(held_out, published, of_format, of_fold, nulls_at)

    @property
    def layers(self) -> list[int]:
        return sorted({self.published[PROBE].layer, *self.nulls_at})

    def score(
        self, bare: Sequence[Trial], load: LoadTrials, rows: Sequence[int] | None = None
    ) -> list[ScoredTrial]:
        """`rows` gives each trial's judgment. By default they are in the same order."""
        return [
            self._scored(rows[n] if rows else n, trial, bare[n])
            for n, trial in _parsed(load(self.layers))
        ]

    def null_margins(
        self, load: LoadTrials, rows: Sequence[int] | None = None
    ) -> Iterator[Float[np.ndarray, "_token null"]]:
        """For each parsed trial, at the layer that its own probe reads."""
        for n, trial in _parsed(load(sorted(self.nulls_at))):
            layer = self.of_fold[self.held_out.fold_of_row[rows[n] if rows else n]].layer
            yield self.nulls_at[layer].margins(trial.reply.at(layer).numpy())

    def _scored(self, row: int, trial: Trial, bare: Trial) -> ScoredTrial:
        fold = int(self.held_out.fold_of_row[row])
        probe, own = self.of_fold[fold], self.of_format.get(trial.statement.format)
        return ScoredTrial(
            trial=bare,
            fold=fold,
            published={name: logits(one, trial.reply) for name, one in self.published.items()},
            published_answer=float(self.published[PROBE].logits(trial.answer)),
            margins=logits(probe, trial.reply) - logit(probe.threshold),
            answer_logit=float(probe.logits(trial.answer)),
            judgment_logit=float(self.held_out.logits[row]),
            format_margins=logits(own, trial.reply) - logit(own.threshold) if own else None,
        )


def draw_directions(
    judged: Judgments, layer: int, count: int, seed: int
) -> Float[np.ndarray, "d_model null"]:
    """Gaussian directions, each turned so that wrong verdicts score higher, as the probe's do."""
    standard, _, _ = standardise(judged.at(layer).numpy())
    draws = np.random.default_rng(seed).standard_normal((count, standard.shape[1])).T
    return np.asarray(draws * np.where(standard[judged.wrong].mean(axis=0) @ draws < 0, -1, 1))


def with_shuffled(probe: Probe, judged: Judgments, seed: int) -> dict[str, Probe]:
    """The probe and its two shuffled controls. `judged` must hold the probe's layer."""
    states, wrong = judged.at(probe.layer).numpy(), judged.wrong
    null = NullDirections.along(draw_directions(judged, probe.layer, 1, seed), states, wrong)
    random = Probe.from_linear(
        Linear(null.weights[:, 0], float(null.biases[0])),
        states,
        model=probe.model,
        layer=probe.layer,
        target=probe.target,
        method="random",
        threshold=float(null.thresholds[0]),
    )
    permuted = Probe.fit_states(
        states,
        np.random.default_rng(seed).permutation(wrong),
        model=probe.model,
        layer=probe.layer,
        method=probe.method,
        groups=judged.groups,
    )
    return {PROBE: probe, RANDOM: random, PERMUTED: permuted}


def at_threshold(probe: Probe, threshold: float | None) -> Probe:
    return probe if threshold is None else replace(probe, threshold=threshold)


def logits(probe: Probe, states: States) -> Float[np.ndarray, "token"]:
    # A copy, since thousands of small arrays that each keep a tensor alive fragment the heap.
    return np.array(probe.logits(states).numpy(), dtype=float)


def _parsed(trials: Iterable[Trial]) -> Iterator[tuple[int, Trial]]:
    return ((row, trial) for row, trial in enumerate(trials) if trial.parsed)
