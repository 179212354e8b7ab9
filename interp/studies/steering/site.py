"""A place to steer at, what its rows give under each condition, and the changes between those."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.edits import Edit
from interp.stats.estimate import Estimate
from interp.stats.resampling import percentile_interval, resampled
from interp.studies.steering import SteeringGrid
from interp.studies.steering.results import Change, PositiveControl, Unsteered
from interp.studies.steering.rule import (
    NEGLIGIBLE_DEVIATIONS,
    NEGLIGIBLE_OUTCOME,
    control_moves,
    is_damaged,
)

Activations = tuple[Float[Tensor, "state d_model"], Float[Tensor, "state"]]
"""Unsteered states, and for each the value of the concept that LEACE is to erase."""


@dataclass(frozen=True)
class Response:
    """One row under one condition."""

    outcomes: tuple[float, ...] | None
    """None if the reply could not be parsed."""
    cued: bool | None = None
    """None where there is no cue."""


@dataclass(frozen=True, eq=False)
class Responses:
    """A set of rows under one condition."""

    outcomes: Float[np.ndarray, "row outcome"]
    """NaN in a row that could not be parsed."""
    cued_share: float | None

    @classmethod
    def of(cls, responses: Sequence[Response], n_outcomes: int) -> "Responses":
        rows = [response.outcomes or (np.nan,) * n_outcomes for response in responses]
        cued = [response.cued for response in responses if response.cued is not None]
        return cls(
            np.array(rows, dtype=float).reshape(len(rows), n_outcomes),
            sum(cued) / len(cued) if cued else None,
        )

    @property
    def main(self) -> Float[np.ndarray, "row"]:
        """The outcome that the conclusion is about."""
        return self.outcomes[:, 0]

    @property
    def is_parsed(self) -> Bool[np.ndarray, "row"]:
        return np.asarray(~np.isnan(self.main))

    @property
    def parsed(self) -> int:
        return int(self.is_parsed.sum())


Pair = tuple[Responses, Responses]
"""Under a push, and under its opposite."""


class Site(ABC):
    """The study knows prompts only as row numbers, and models only by this."""

    place: str
    """Completes "Steering ...", as "through the reply" does."""
    outcomes: tuple[str, ...]
    """What is measured. The conclusion is about the first, the second is reported beside it, and
    a positive control should move the last. One outcome can be all of these."""
    is_margin: bool
    """Whether the first outcome is a margin, which has no scale but its own spread."""
    groups: np.ndarray
    strata: np.ndarray
    """Effects are averaged over these, each counting equally."""

    @abstractmethod
    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> Iterable[Response]:
        """One response for each row, under its edit. A row can come many times."""

    @abstractmethod
    def activations(self, rows: list[int], layers: list[int]) -> Iterator[Activations]:
        """For each layer, at the positions that an edit would reach."""

    def read(self, rows: list[int], edits: Sequence[Edit | None]) -> list[Responses]:
        """Every row under each edit. A row's edits are adjacent, to share its unsteered part."""
        repeated = [row for row in rows for _ in edits]
        responses = list(self.respond(repeated, list(edits) * len(rows)))
        return [
            Responses.of(responses[index :: len(edits)], len(self.outcomes))
            for index in range(len(edits))
        ]


@dataclass(frozen=True, eq=False)
class Baseline:
    """A set of rows without steering, against which each condition is measured."""

    responses: Responses
    outcome_names: Sequence[str]
    is_margin: bool
    groups: np.ndarray
    strata: np.ndarray
    grid: SteeringGrid

    @property
    def negligible(self) -> float:
        """The largest effect that counts as none."""
        if not self.is_margin:
            return NEGLIGIBLE_OUTCOME
        return NEGLIGIBLE_DEVIATIONS * float(np.nanstd(self.responses.main))

    def describe(self) -> Unsteered:
        """The rates are plain means of the rows that parse."""
        parsed = self.responses.outcomes[self.responses.is_parsed]
        means = parsed.mean(axis=0).tolist()
        return {
            "trials": len(self.groups),
            "parsed": self.responses.parsed,
            "cued_share": self.responses.cued_share,
            "rates": dict(zip(self.outcome_names, means, strict=True)),
        }

    def compare(self, steered: Responses) -> Change:
        return {
            "effects": {
                name: self._change(self.responses.outcomes[:, index], steered.outcomes[:, index])
                for index, name in enumerate(self.outcome_names)
            },
            "parsed": steered.parsed,
            "damaged": is_damaged(steered.parsed, self.responses.parsed),
            "cued_share": steered.cued_share,
        }

    def contrast(self, plus: Responses, minus: Responses, outcome: int = 0) -> Estimate:
        """How far an outcome under a push lies above that under its opposite, trial by trial."""
        return self._change(minus.outcomes[:, outcome], plus.outcomes[:, outcome])

    def positive_control(self, plus: Responses, minus: Responses) -> PositiveControl:
        effect = self.contrast(plus, minus, outcome=-1)
        return {"effect": effect, "moved": control_moves(effect, self.negligible)}

    def gaps(self, tested: Pair, control: Pair) -> list[Estimate]:
        """The tested contrast less the control's, and less that of the control reversed."""
        ours, theirs = (plus.main - minus.main for plus, minus in (tested, control))
        return [self._change(sign * theirs, ours) for sign in (1, -1)]

    def by_stratum(self, plus: Responses, minus: Responses) -> dict[str, Estimate]:
        return {
            str(stratum): self._change(
                np.where(self.strata == stratum, minus.main, np.nan), plus.main
            )
            for stratum in np.unique(self.strata)
        }

    def _change(
        self, before: Float[np.ndarray, "row"], after: Float[np.ndarray, "row"]
    ) -> Estimate:
        grid = self.grid
        return paired_change(before, after, self.groups, self.strata, grid.resamples, grid.seed)


def paired_change(
    before: Float[np.ndarray, "trial"],
    after: Float[np.ndarray, "trial"],
    groups: np.ndarray,
    strata: np.ndarray,
    resamples: int,
    seed: int,
) -> Estimate:
    """The mean of `after - before` within each stratum, averaged over strata.

    A push towards one answer flips the trials of one first verdict and holds those of the other,
    so a pooled mean would depend on which is commoner. A trial that is NaN on either side is left
    out.
    """
    paired = ~np.isnan(after - before)
    n = int(paired.sum())
    if n == 0:
        return Estimate.undefined("no trial parses in both conditions")
    changes = (after - before)[paired]
    group = np.unique(groups[paired], return_inverse=True)[1]
    stratum = np.unique(strata[paired], return_inverse=True)[1]
    members = np.eye(stratum.max() + 1)[stratum]
    value = float(_stratified_mean(changes, members, np.ones((1, n), dtype=int))[0])
    if group.max() == 0:
        return Estimate(value, None, None, n, "an interval needs two or more groups")

    # A plain bootstrap is certain of zero when nothing changed, and too sure of a few changes.
    # So it also draws from one imagined group that rose and one that fell, each of average size
    # and shared among the strata. For yes-or-no outcomes this is close to McNemar's exact test.
    # They move as far as any trial did or, if none moved, across the range of the outcome.
    span = float(np.abs(changes).max() or np.ptp(before[paired])) or 1.0
    shared = np.full((2, members.shape[1]), n / (group.max() + 1) / members.shape[1])
    statistic = partial(_stratified_mean, np.r_[changes, span, -span], np.r_[members, shared])
    codes = np.r_[group, group.max() + 1, group.max() + 2]
    draws = resampled(statistic, codes, resamples, seed)
    return percentile_interval(value, draws, n)


def _stratified_mean(
    changes: Float[np.ndarray, "trial"],
    members: Float[np.ndarray, "trial stratum"],
    counts: Int[np.ndarray, "resample trial"],
) -> Float[np.ndarray, "resample"]:
    with np.errstate(invalid="ignore"):
        means = (counts * changes) @ members / (counts @ members)
    return np.asarray(means.mean(axis=1))
