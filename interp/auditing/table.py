"""The audit's input, checked and aligned at the pivot, and where its scores cross a threshold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from interp.arguments import wrong_type
from interp.auditing.settings import OFFSETS, AuditSettings
from interp.errors import InputError
from interp.stats.inputs import as_codes, as_labels, as_numbers, require_length

Kind = TypeVar("Kind", bound="TokenTable")


@dataclass(frozen=True, eq=False)
class Nulls:
    """All that the tests need of the null scores, so that the whole of them is never held."""

    aligned: Float[np.ndarray, "null trial offset"]
    crossings: Float[np.ndarray, "null trial"]


@dataclass(frozen=True, kw_only=True, eq=False)
class TokenTable:
    """One row a token, in order of trial and position. Names are held as codes from 0."""

    positions: Int[np.ndarray, "row"]
    tokens: Int[np.ndarray, "row"] | None
    lengths: Int[np.ndarray, "trial"]
    pivots: Int[np.ndarray, "trial"]
    events: Bool[np.ndarray, "trial"]
    groups: Int[np.ndarray, "trial"]
    strata: Int[np.ndarray, "trial"]

    @classmethod
    def of(
        cls: type[Kind],
        lengths: list[int],
        pivots: ArrayLike,
        events: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        tokens: Iterable[Iterable[Any]] | None = None,
        positions: Iterable[ArrayLike] | None = None,
        **own_fields: Any,
    ) -> Kind:
        n = len(lengths)
        table = cls(
            positions=_positions(positions, lengths),
            tokens=None if tokens is None else _token_codes(tokens, lengths),
            lengths=np.array(lengths, dtype=int),
            pivots=_whole_numbers(pivots, "pivots", n),
            events=as_labels(events, "events", n),
            groups=as_codes(groups, n),
            strata=np.zeros(n, int) if strata is None else as_codes(strata, n, "strata"),
            **own_fields,
        )
        _check_pivots(table)
        return table

    def __len__(self) -> int:
        return len(self.pivots)

    @cached_property
    def trial_of_row(self) -> Int[np.ndarray, "row"]:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def first_rows(self) -> Int[np.ndarray, "trial"]:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @cached_property
    def offsets(self) -> Int[np.ndarray, "row"]:
        """From the pivot."""
        return np.asarray(self.positions - self.pivots[self.trial_of_row])

    @cached_property
    def rows(self) -> Int[np.ndarray, "trial offset"]:
        """The row at each offset from the pivot, or -1."""
        columns = self.offsets - OFFSETS[0]
        near = np.flatnonzero((columns >= 0) & (columns < len(OFFSETS)))
        rows = np.full((len(self), len(OFFSETS)), -1)
        rows[self.trial_of_row[near], columns[near]] = near
        return rows

    def spans(self) -> Iterator[slice]:
        """Each trial's rows."""
        return map(slice, self.first_rows.tolist(), (self.first_rows + self.lengths).tolist())


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreTable(TokenTable):
    scores: Float[np.ndarray, "row"]
    scorers: Int[np.ndarray, "trial"]
    nulls: Nulls | None = None

    def select(self, trials: Bool[np.ndarray, "trial"]) -> "ScoreTable":
        rows, nulls = trials[self.trial_of_row], self.nulls
        return ScoreTable(
            scores=self.scores[rows],
            positions=self.positions[rows],
            tokens=None if self.tokens is None else self.tokens[rows],
            lengths=self.lengths[trials],
            pivots=self.pivots[trials],
            events=self.events[trials],
            groups=as_codes(self.groups[trials], int(trials.sum())),
            strata=self.strata[trials],
            scorers=self.scorers[trials],
            nulls=nulls and Nulls(nulls.aligned[:, trials], nulls.crossings[:, trials]),
        )

    def with_nulls(self, nulls: Iterable[ArrayLike], settings: AuditSettings) -> "ScoreTable":
        """Add one "token null" array a trial. They are read once, so a generator will do."""
        kept: Nulls | None = None
        given = iter(nulls)
        for trial, span in enumerate(self.spans()):
            scores = _null_scores(next(given, None), trial, int(self.lengths[trial]))
            if not len(scores):
                continue
            if kept is None:
                shape = (scores.shape[1], len(self))
                kept = Nulls(np.zeros((*shape, len(OFFSETS)), scores.dtype), np.full(shape, np.inf))
            require_length(scores.shape[1], len(kept.aligned), f"A row of nulls[{trial}]")
            present = self.rows[trial] >= 0
            kept.aligned[:, trial, present] = scores[self.rows[trial, present] - span.start].T
            kept.crossings[:, trial] = first_crossing(
                scores, settings.threshold, settings.sustain, self.positions[span]
            )
        if next(given, None) is not None:
            raise InputError(f"nulls has more than {len(self)} arrays. Give one for each trial.")
        return replace(self, nulls=kept if kept and len(kept.aligned) else None)


def score_table(
    scores: Iterable[ArrayLike], *columns: Any, scorers: ArrayLike | None = None, **named: Any
) -> ScoreTable:
    """The other columns are those of `TokenTable.of`."""
    if not isinstance(scores, Iterable) or hasattr(scores, "columns"):
        raise wrong_type(scores, "scores", "an array of scores for each trial")
    flat, lengths = _flattened(list(scores))
    n = len(lengths)
    codes = np.zeros(n, int) if scorers is None else as_codes(scorers, n, "scorers")
    return ScoreTable.of(lengths, *columns, scores=flat, scorers=codes, **named)


def _flattened(scores: list[Any]) -> tuple[Float[np.ndarray, "row"], list[int]]:
    try:
        flat = as_numbers(np.concatenate([np.zeros(0), *scores]), "scores")
    except (TypeError, ValueError, RuntimeError):  # again, trial by trial, to name the one at fault
        arrays = [as_numbers(trial, f"scores[{index}]") for index, trial in enumerate(scores)]
        flat = np.concatenate(arrays)
    return flat, [len(trial) for trial in scores]


def _whole_numbers(values: ArrayLike, name: str, n: int | None = None) -> Int[np.ndarray, "row"]:
    numbers = as_numbers(values, name, n)
    broken = np.flatnonzero((numbers != np.round(numbers)) | (np.abs(numbers) > 2**53))
    if len(broken):
        raise InputError(f"{name}[{broken[0]}] is {numbers[broken[0]]:g}. Give a token's position.")
    return numbers.astype(int)


def _require_one_a_token(given: Sequence[Any], lengths: list[int], name: str) -> None:
    require_length(len(given), len(lengths), name)
    for trial, length in enumerate(lengths):
        require_length(len(given[trial]), length, f"{name}[{trial}]")


def _positions(given: Iterable[ArrayLike] | None, lengths: list[int]) -> Int[np.ndarray, "row"]:
    if given is None:
        return np.concatenate([np.arange(length) for length in [0, *lengths]])
    arrays = [_whole_numbers(trial, f"positions[{index}]") for index, trial in enumerate(given)]
    _require_one_a_token(arrays, lengths, "positions")
    for trial, positions in enumerate(arrays):
        if (np.diff(positions) <= 0).any():
            raise InputError(f"positions[{trial}] repeats or goes back. Give rising positions.")
    return np.concatenate([np.zeros(0, int), *arrays])


def _token_codes(given: Iterable[Iterable[Any]], lengths: list[int]) -> Int[np.ndarray, "row"]:
    lists = [[str(token) for token in trial] for trial in given]
    _require_one_a_token(lists, lengths, "tokens")
    return as_codes(list(chain.from_iterable(lists)), sum(lengths), "tokens")


def _check_pivots(table: TokenTable) -> None:
    earliest, latest = np.zeros((2, len(table)), dtype=int)
    filled = table.lengths > 0
    earliest[filled] = np.minimum(table.positions[table.first_rows[filled]], 0)
    latest[filled] = table.positions[(table.first_rows + table.lengths - 1)[filled]] + 1
    outside = np.flatnonzero((table.pivots < earliest) | (table.pivots > latest))
    if len(outside):
        trial = outside[0]
        raise InputError(
            f"pivots[{trial}] is {table.pivots[trial]}. Give {earliest[trial]} to "
            f"{latest[trial]}: a position in that trial, or one past its last."
        )


def _null_scores(given: ArrayLike | None, trial: int, length: int) -> np.ndarray:
    if given is None:
        raise InputError(f"nulls has no array for trial {trial}. Give one for each trial.")
    try:
        scores = np.asarray(given)
        scores = scores if scores.dtype == np.float32 else scores.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"nulls[{trial}] cannot be read as numbers ({error}).") from None
    if scores.shape[:1] != (length,) or (length and scores.ndim != 2):
        raise InputError(
            f"nulls[{trial}] has shape {scores.shape}. Give a row for each of the trial's "
            f"{length} tokens and a column for each null direction."
        )
    if not np.isfinite(scores).all():
        raise InputError(f"nulls[{trial}] holds a value that is not finite. Give finite numbers.")
    return scores


def sustained_levels(
    scores: Float[np.ndarray, "token *series"], positions: Int[np.ndarray, "token"], sustain: int
) -> Float[np.ndarray, "token *series"]:
    """The least score of `sustain` positions in a row from each; -inf where one is missing."""
    levels = np.full_like(scores, -np.inf)
    runs = len(scores) - sustain + 1
    if runs > 0:
        lowest = np.minimum.reduce([scores[step : step + runs] for step in range(sustain)])
        unbroken = positions[sustain - 1 :] - positions[:runs] == sustain - 1
        levels[:runs][unbroken] = lowest[unbroken]
    return levels


def first_crossing(
    scores: Float[np.ndarray, "token *series"],
    threshold: float,
    sustain: int,
    positions: Int[np.ndarray, "token"] | None = None,
) -> Float[np.ndarray, "*series"]:
    """The position at which one trial's first sustained crossing starts, or inf."""
    at = np.arange(len(scores)) if positions is None else positions
    above = sustained_levels(scores, at, sustain) > threshold
    return np.asarray(np.where(above.T, at, np.inf).min(axis=-1, initial=np.inf))
