"""The text baseline: what the words so far say of the event, and whether the score adds to it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.optimize import nnls
from sklearn.linear_model import Ridge

from interp.auditing.matching import Entries, Matching, centred
from interp.auditing.settings import AuditSettings
from interp.stats.resampling import group_folds

RECENT_TOKENS = 4
RIDGE_PENALTY = 30.0
TELLING_Z = 6
# A token seen long ago recurs in all of its trial's entries, which would let it overfit.
WEIGHT_OF_THE_PAST = 0.5


@dataclass(frozen=True, eq=False)
class TextBaseline:
    """Out-of-fold predictions from the tokens up to and including each entry's."""

    event: Entries
    score: Entries
    """The part of the score that the words explain. Without it, a score that reads one word
    more cleanly than the event model does would seem to add to the text."""


def text_baseline(
    matching: Matching, scores: Entries, settings: AuditSettings
) -> TextBaseline | None:
    """None without tokens, or with one group."""
    table = matching.table
    folds = group_folds(table.events, table.groups, settings.folds, settings.seed)[matching.trials]
    if table.tokens is None or len(np.unique(folds)) < 2:
        return None
    features = _features(matching, table.tokens)
    event, score = (
        _out_of_fold(features, target, folds, table.groups[matching.trials])
        for target in (matching.event_excess, centred(scores, matching.cells))
    )
    return TextBaseline(event, score)


def best_blend(matching: Matching, predictors: list[np.ndarray]) -> Entries:
    """At each offset, the non-negative mix of predictors that best tells events from holds."""
    columns = np.column_stack([centred(values, matching.cells) for values in predictors])
    blend = np.zeros(len(columns))
    for offset in np.unique(matching.columns):
        here = matching.columns == offset
        blend[here] = columns[here] @ nnls(columns[here], matching.event_excess[here])[0]
    return np.asarray(np.tanh(blend))


def _out_of_fold(
    features: sparse.csr_matrix,
    target: Entries,
    folds: Int[np.ndarray, "entry"],
    groups: Int[np.ndarray, "entry"],
) -> Entries:
    predicted = np.zeros(len(target))
    for fold in np.unique(folds):
        train = folds != fold
        known = features[train]
        weights = _relevance(known, target[train], groups[train]).astype(np.float32)
        known.data *= weights[known.indices]
        model = Ridge(alpha=RIDGE_PENALTY, solver="lsqr", tol=1e-3, max_iter=30, copy_X=False)
        model.fit(known, target[train])
        predicted[~train] = features[~train] @ (weights * model.coef_) + model.intercept_
    return predicted


def _relevance(
    features: sparse.csr_matrix, target: Entries, groups: Int[np.ndarray, "entry"]
) -> Float[np.ndarray, "feature"]:
    """From 0 to 1, by each feature's own z over groups. Without it, thousands of idle tokens
    drown the few that tell, and the baseline is too easy to beat."""
    parts = _bag(groups, np.arange(len(target)), target, int(groups.max()) + 1, len(target))
    parts = parts @ features
    total, spread = (np.asarray(sums.sum(axis=0)).ravel() for sums in (parts, parts.power(2)))
    return np.asarray(np.minimum(total**2 / spread.clip(min=1e-12) / TELLING_Z**2, 1))


def _features(matching: Matching, tokens: Int[np.ndarray, "row"]) -> sparse.csr_matrix:
    """Three bags of tokens an entry: its own, the last few, and all so far."""
    first_rows = matching.table.first_rows[matching.trials]
    recent = [np.maximum(matching.rows - back, first_rows) for back in range(RECENT_TOKENS)]
    entries, size = np.arange(len(first_rows)), int(tokens.max()) + 1
    bags = [_bag(entries, tokens[rows], np.ones(len(rows)), len(rows), size) for rows in recent]
    past = WEIGHT_OF_THE_PAST * _seen_so_far(matching, tokens, size)
    return sparse.hstack([bags[0], sum(bags[1:], bags[0]).sign(), past], format="csr")


def _seen_so_far(
    matching: Matching, tokens: Int[np.ndarray, "row"], size: int
) -> sparse.csr_matrix:
    table, trials = matching.table, matching.table.trial_of_row
    debuts = np.unique(trials * size + tokens, return_index=True)[1]
    # Counted from 1, since a sparse matrix drops zeros.
    place = (np.arange(len(trials)) - table.first_rows[trials] + 1).astype(np.float32)
    seen = _bag(trials[debuts], tokens[debuts], place[debuts], len(table), size)[matching.trials]
    seen.data[:] = seen.data <= np.repeat(place[matching.rows], np.diff(seen.indptr))
    seen.eliminate_zeros()
    return seen


def _bag(
    rows: Int[np.ndarray, "item"],
    tokens: Int[np.ndarray, "item"],
    values: Float[np.ndarray, "item"],
    n_rows: int,
    size: int,
) -> sparse.csr_matrix:
    return sparse.csr_matrix((values, (rows, tokens)), shape=(n_rows, size), dtype=np.float32)
