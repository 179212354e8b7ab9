"""The text baseline: what the words so far say of the event, and of the score."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.linear_model import Ridge

from interp.auditing.matching import Entries, Matching, centred
from interp.auditing.settings import AuditSettings
from interp.stats.resampling import group_folds

RECENT_TOKENS = 4
RIDGE_PENALTY = 30.0
TELLING_Z = 6
# A token seen long ago recurs in all of its trial's entries, which would let it overfit.
WEIGHT_OF_THE_PAST = 0.5


def text_baseline(
    matching: Matching, tokens: Int[np.ndarray, "row"], scores: Entries, settings: AuditSettings
) -> list[Entries] | None:
    """Out-of-fold predictions of the event and of the score, from the tokens up to and including
    each entry's. None with one group.

    The second is the part of the score that the words explain. Without it, a score that reads one
    word more cleanly than the event model does would seem to beat the text.
    """
    table = matching.table
    folds = group_folds(table.events, table.groups, settings.folds, settings.seed)[matching.trials]
    if len(np.unique(folds)) < 2:
        return None
    bags, features = _features(matching, tokens)
    return [
        _out_of_fold(bags, features, target, folds, table.groups[matching.trials])
        for target in (matching.event_excess, centred(scores, matching.cells))
    ]


def _out_of_fold(
    bags: sparse.csr_matrix,
    features: sparse.csr_matrix,
    target: Entries,
    folds: Int[np.ndarray, "entry"],
    groups: Int[np.ndarray, "entry"],
) -> Entries:
    predicted = np.zeros(len(target))
    for fold in np.unique(folds):
        train = folds != fold
        known = bags[train]
        weights = _relevance(known, features, target[train], groups[train]).astype(np.float32)
        weighted = features @ sparse.diags(weights)
        model = Ridge(alpha=RIDGE_PENALTY, solver="lsqr", tol=1e-3, max_iter=30, copy_X=False)
        model.fit(known @ weighted, target[train])
        predicted[~train] = bags[~train] @ (weighted @ model.coef_) + model.intercept_
    return predicted


def _relevance(
    bags: sparse.csr_matrix,
    features: sparse.csr_matrix,
    target: Entries,
    groups: Int[np.ndarray, "entry"],
) -> Float[np.ndarray, "feature"]:
    """From 0 to 1, by each feature's own z over groups. Without it, thousands of idle tokens
    drown the few that tell, and the baseline is too easy to beat."""
    parts = _bag(groups, np.arange(len(target)), target, int(groups.max()) + 1, len(target))
    parts = parts @ bags @ features
    total, spread = (np.asarray(sums.sum(axis=0)).ravel() for sums in (parts, parts.power(2)))
    return np.asarray(np.minimum(total**2 / spread.clip(min=1e-12) / TELLING_Z**2, 1))


def _features(
    matching: Matching, tokens: Int[np.ndarray, "row"]
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """The bags, and the map from their columns to features. Their product is too large to keep.

    Each token counts once for all trials and once for the entry's kind, since "False" tells of a
    retraction after one first verdict and of a hold after the other.
    """
    shared = _bags(matching, tokens)
    each_token = sparse.identity(shared.shape[1], np.float32, "csr")
    if not matching.kinds.any():
        return shared, each_token
    columns, token_of_column = np.empty_like(shared.indices), list[int]()
    for kind in np.unique(matching.kinds):
        of_kind = np.repeat(matching.kinds == kind, np.diff(shared.indptr))
        used = np.unique(shared.indices[of_kind])
        columns[of_kind] = len(token_of_column) + np.searchsorted(used, shared.indices[of_kind])
        token_of_column += used.tolist()
    each_column = sparse.identity(len(token_of_column), np.float32, "csr")
    return (
        sparse.csr_matrix((shared.data, columns, shared.indptr)),
        sparse.hstack([each_token[token_of_column], each_column], format="csr"),
    )


def _bags(matching: Matching, tokens: Int[np.ndarray, "row"]) -> sparse.csr_matrix:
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
