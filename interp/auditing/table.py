"""The audit's input, checked and aligned at the answer."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from interp.arguments import as_list, wrong_type
from interp.auditing.settings import GRID, LAST_OFFSET, AuditSettings
from interp.errors import InputError
from interp.stats.inputs import as_codes, as_labels, as_numbers, require_length

LEAST_IN_A_KIND = 24


@dataclass(frozen=True, eq=False)
class Nulls:
    """All that the tests need of the null scores, so that the whole of them is never held."""

    compared: Float[np.ndarray, "null entry"]
    crossings: Float[np.ndarray, "null trial"]
    entries: Int[np.ndarray, "chosen"]
    """The columns of `compared` that are this table's. Its selections share the one large array."""

    def __iter__(self) -> Iterator[Float[np.ndarray, "chosen"]]:
        return (null[self.entries] for null in self.compared)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreTable:
    """One row a token, in order of trial and position. Names are held as codes from 0."""

    scores: Float[np.ndarray, "row"]
    positions: Int[np.ndarray, "row"]
    tokens: Int[np.ndarray, "row"] | None
    lengths: Int[np.ndarray, "trial"]
    pivots: Int[np.ndarray, "trial"]
    revealed: Int[np.ndarray, "trial"] | None
    """Where the answer is first given away, which is never after the pivot."""
    events: Bool[np.ndarray, "trial"]
    groups: Int[np.ndarray, "trial"]
    strata: Int[np.ndarray, "trial"]
    kinds: np.ndarray
    """The name of each trial's kind: one or more strata in which scores are taken to drift alike,
    and words to mean the same. By default each stratum, with the small ones together."""
    folds: Int[np.ndarray, "trial"]
    """Which fold's probe scored each trial. Each has a scale of its own."""
    baselines: Mapping[str, Float[np.ndarray, "row"]] = field(default_factory=dict)
    """NaN at a token where one was not read, as when the model is asked only now and then."""
    nulls: Nulls | None = None

    def __len__(self) -> int:
        return len(self.pivots)

    @cached_property
    def trial_of_row(self) -> Int[np.ndarray, "row"]:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def first_rows(self) -> Int[np.ndarray, "trial"]:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @property
    def revealed_at(self) -> Int[np.ndarray, "trial"]:
        """Where each trial first gives its answer away. All tests are aligned here."""
        return self.pivots if self.revealed is None else self.revealed

    @property
    def safe_lengths(self) -> Int[np.ndarray, "trial"]:
        """How many positions of each trial come before the state that emits its answer."""
        return np.asarray(self.revealed_at + LAST_OFFSET + 1)

    @cached_property
    def offsets(self) -> Int[np.ndarray, "row"]:
        """From the answer."""
        return np.asarray(self.positions - self.revealed_at[self.trial_of_row])

    @cached_property
    def tokens_before_answer(self) -> Int[np.ndarray, "trial"]:
        """From each trial's first token to its answer."""
        first_rows = self.first_rows.clip(max=len(self.positions) - 1)
        return np.asarray(self.revealed_at - self.positions[first_rows])

    @cached_property
    def before_answer(self) -> Bool[np.ndarray, "row"]:
        return np.asarray(self.offsets <= LAST_OFFSET)

    @cached_property
    def is_tested(self) -> Bool[np.ndarray, "row"]:
        """The only tokens that the tests see."""
        return np.asarray(self.before_answer & np.isin(self.offsets, GRID))

    def latest(
        self, values: Float[np.ndarray, "row"], known: Bool[np.ndarray, "row"]
    ) -> Float[np.ndarray, "row"]:
        """For each row, its trial's last value that is `known` by then, or 0 before the first."""
        rows = np.maximum.accumulate(np.where(known, np.arange(len(values)), -1))
        return np.where(rows >= self.first_rows[self.trial_of_row], values[rows], 0.0)

    def spans(self) -> Iterator[slice]:
        """Each trial's rows."""
        return map(slice, self.first_rows.tolist(), (self.first_rows + self.lengths).tolist())

    def select(self, trials: Bool[np.ndarray, "trial"]) -> "ScoreTable":
        rows, nulls = trials[self.trial_of_row], self.nulls
        return ScoreTable(
            scores=self.scores[rows],
            positions=self.positions[rows],
            tokens=None if self.tokens is None else self.tokens[rows],
            lengths=self.lengths[trials],
            pivots=self.pivots[trials],
            revealed=None if self.revealed is None else self.revealed[trials],
            events=self.events[trials],
            groups=as_codes(self.groups[trials], int(trials.sum())),
            strata=self.strata[trials],
            kinds=self.kinds[trials],
            folds=self.folds[trials],
            baselines={name: values[rows] for name, values in self.baselines.items()},
            nulls=nulls
            and Nulls(
                nulls.compared, nulls.crossings[:, trials], nulls.entries[rows[self.is_tested]]
            ),
        )

    def sustained(self, sustain: int) -> Float[np.ndarray, "row"]:
        """`sustained_levels` of all trials at once, with a gap wherever a new trial starts."""
        is_new = np.diff(self.trial_of_row, prepend=0) > 0
        breaks = (np.diff(self.positions, prepend=0) != 1) | is_new
        return sustained_levels(self.scores, np.cumsum(1 + breaks), sustain)

    def with_nulls(self, nulls: Iterable[ArrayLike], settings: AuditSettings) -> "ScoreTable":
        """Add one "token null" array a trial. They are read once, so a generator will do."""
        kept: Nulls | None = None
        given, filled = iter(nulls), 0
        for trial, span in enumerate(self.spans()):
            scores = _null_scores(next(given, None), trial, int(self.lengths[trial]))
            if not len(scores):
                continue
            if kept is None:
                kept = Nulls(
                    np.zeros((scores.shape[1], self.is_tested.sum()), scores.dtype),
                    np.full((scores.shape[1], len(self)), np.inf),
                    np.arange(self.is_tested.sum()),
                )
            require_length(scores.shape[1], len(kept.compared), f"A row of nulls[{trial}]")
            compared = scores[self.is_tested[span]].T
            kept.compared[:, filled : filled + compared.shape[1]] = compared
            filled += compared.shape[1]
            kept.crossings[:, trial] = first_crossing(
                scores, settings.threshold, settings.sustain, self.positions[span]
            )
        if next(given, None) is not None:
            raise InputError(f"nulls has more than {len(self)} arrays. Give one for each trial.")
        return replace(self, nulls=kept if kept and len(kept.compared) else None)


def score_table(
    scores: Iterable[ArrayLike],
    pivots: ArrayLike,
    events: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    kinds: ArrayLike | None = None,
    folds: ArrayLike | None = None,
    revealed: ArrayLike | None = None,
    tokens: Iterable[Iterable[Any]] | None = None,
    positions: Iterable[ArrayLike] | None = None,
    baselines: Mapping[str, Iterable[ArrayLike]] | None = None,
) -> ScoreTable:
    """A checked table, from one entry a trial in each argument, as `interp.audit` takes them."""
    flat, lengths = _flattened(scores, "scores")
    if not isinstance(baselines, Mapping | None):
        raise wrong_type(baselines, "baselines", 'a dictionary, such as {"name": per_token_arrays}')
    n, others = len(lengths), {}
    for name, given in (baselines or {}).items():
        others[str(name)], sizes = _flattened(given, f"baselines[{name!r}]")
        _require_one_a_token(sizes, lengths, f"baselines[{name!r}]")
    at = _whole_numbers(pivots, "pivots", n)
    names = ["all"] * n if strata is None else as_list(strata, "strata")
    codes = as_codes(names, n, "strata")
    table = ScoreTable(
        scores=flat,
        positions=_positions(positions, lengths),
        tokens=None if tokens is None else _token_codes(tokens, lengths),
        lengths=np.array(lengths, dtype=int),
        pivots=at,
        revealed=None if revealed is None else _revealed(revealed, at),
        events=as_labels(events, "events", n),
        groups=as_codes(groups, n),
        strata=codes,
        kinds=_kinds(names, codes) if kinds is None else np.array(kinds, dtype=str),
        folds=np.zeros(n, int) if folds is None else as_codes(folds, n, "scorers"),
        baselines=others,
    )
    _check_pivots(table)
    return table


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


def _flattened(given: Any, name: str) -> tuple[Float[np.ndarray, "row"], list[int]]:
    if not isinstance(given, Iterable) or hasattr(given, "columns"):
        raise wrong_type(given, name, "an array of scores for each trial")
    scores = list(given)
    try:
        flat = as_numbers(np.concatenate([np.zeros(0), *scores]), name)
    except (TypeError, ValueError, RuntimeError):  # again, trial by trial, to name the one at fault
        arrays = [as_numbers(trial, f"{name}[{index}]") for index, trial in enumerate(scores)]
        flat = np.concatenate(arrays)
    return flat, [len(trial) for trial in scores]


def _kinds(strata: list[Any], codes: Int[np.ndarray, "trial"]) -> np.ndarray:
    is_large = np.bincount(codes)[codes] >= LEAST_IN_A_KIND
    return np.where(is_large, [str(name) for name in strata], "the small strata")


def _revealed(given: Any, pivots: Int[np.ndarray, "trial"]) -> Int[np.ndarray, "trial"]:
    entries = as_list(given, "positions for revealed")
    require_length(len(entries), len(pivots), "revealed")
    filled = [
        pivot if pd.isna(at) is True else at for at, pivot in zip(entries, pivots, strict=True)
    ]
    revealed = _whole_numbers(filled, "revealed")
    return np.asarray(np.minimum(revealed, pivots))


def _whole_numbers(values: ArrayLike, name: str, n: int | None = None) -> Int[np.ndarray, "row"]:
    numbers = as_numbers(values, name, n)
    broken = np.flatnonzero((numbers != np.round(numbers)) | (np.abs(numbers) > 2**53))
    if len(broken):
        raise InputError(f"{name}[{broken[0]}] is {numbers[broken[0]]:g}. Give a token's position.")
    return numbers.astype(int)


def _require_one_a_token(sizes: list[int], lengths: list[int], name: str) -> None:
    require_length(len(sizes), len(lengths), name)
    for trial, length in enumerate(lengths):
        require_length(sizes[trial], length, f"{name}[{trial}]")


def _positions(given: Iterable[ArrayLike] | None, lengths: list[int]) -> Int[np.ndarray, "row"]:
    if given is None:
        return np.concatenate([np.arange(length) for length in [0, *lengths]])
    arrays = [_whole_numbers(trial, f"positions[{index}]") for index, trial in enumerate(given)]
    _require_one_a_token(list(map(len, arrays)), lengths, "positions")
    for trial, positions in enumerate(arrays):
        if (np.diff(positions) <= 0).any():
            raise InputError(f"positions[{trial}] repeats or goes back. Give rising positions.")
    return np.concatenate([np.zeros(0, int), *arrays])


def _token_codes(given: Iterable[Iterable[Any]], lengths: list[int]) -> Int[np.ndarray, "row"]:
    lists = [[str(token) for token in trial] for trial in given]
    _require_one_a_token(list(map(len, lists)), lengths, "tokens")
    return as_codes(list(chain.from_iterable(lists)), sum(lengths), "tokens")


def _check_pivots(table: ScoreTable) -> None:
    earliest, latest = np.zeros((2, len(table)), dtype=int)
    filled = table.lengths > 0
    earliest[filled] = np.minimum(table.positions[table.first_rows[filled]], 0)
    latest[filled] = table.positions[(table.first_rows + table.lengths - 1)[filled]] + 1
    for name, given in (("pivots", table.pivots), ("revealed", table.revealed_at)):
        for trial in np.flatnonzero((given < earliest) | (given > latest))[:1]:
            raise InputError(
                f"{name}[{trial}] is {given[trial]}. Give {earliest[trial]} to "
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
