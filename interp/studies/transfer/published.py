"""The first paper's analysis: one split of the source format, and one probe."""

import numpy as np
from jaxtyping import Int
from sklearn.metrics import roc_curve
from sklearn.model_selection import train_test_split

from interp.config.studies import TransferConfig
from interp.data.splits import split
from interp.probes.crossfit import out_of_fold
from interp.probes.linear import NotFittable
from interp.records import Commitments
from interp.results import Found
from interp.stats.auc import auc, auc_difference
from interp.stats.estimate import Estimate
from interp.stats.resampling import group_folds, mean
from interp.studies.formats import rows_of_format
from interp.studies.transfer.token_probe import TokenProbe, features

PAPERS_SETS = {"arithmetic", "capitals"}
ONE_FORMAT = "the data hold one format"


def published_results(
    commitments: Commitments, source: str, target: str | None, config: TransferConfig
) -> Found:
    """The paper's probe in and across formats, a probe within each, and P(period)."""
    formats = {
        name: commitments.select(rows_of_format(commitments, name, config.train_on))
        for name in dict.fromkeys([*commitments.formats.tolist(), source])
    }
    return {
        **_probe(commitments, source, target, config),
        "within_format_auc": {name: _within(rows, config) for name, rows in formats.items()},
        "period": {name: _period(rows, config) for name, rows in formats.items()},
    }


def split_source(
    commitments: Commitments, source: str, config: TransferConfig
) -> tuple[Int[np.ndarray, "train"], Int[np.ndarray, "test"]]:
    """The user's split if there is one. Otherwise the paper's, unless it could divide a group."""
    statements = commitments.statements
    rows = np.flatnonzero(rows_of_format(commitments, source, config.train_on))
    units = _units(commitments.select(rows), config)
    if units is None and not any(statement.split for statement in statements):
        try:
            train, test = train_test_split(
                rows,
                test_size=config.test_size,
                stratify=commitments.labels[rows],
                random_state=config.seed % 2**32,
            )
        except ValueError as error:
            raise NotFittable(f"{len(rows)} statements are too few to split") from error
        return train, test
    _, held_out = split(statements, config.test_size, config.seed)
    in_test = np.isin(commitments.groups[rows], [statement.group for statement in held_out])
    return rows[~in_test], rows[in_test]


def _units(commitments: Commitments, config: TransferConfig) -> np.ndarray | None:
    """The groups to split and resample by. None means rows, as the paper has it for its sets."""
    groups = commitments.groups
    return None if set(config.data) <= PAPERS_SETS or len(set(groups)) == len(groups) else groups


def _probe(
    commitments: Commitments, source: str, target: str | None, config: TransferConfig
) -> Found:
    try:
        train, test = split_source(commitments, source, config)
        probe = TokenProbe.fit(commitments.select(train), config.probe_tokens)
    except NotFittable as reason:
        no = Estimate.undefined(f"in the training split of {source}, {reason}")
        return {"in_format_auc": no, "cross_format_auc": no, "gap": no, "roc": {}, "n_train": 0}
    unseen = ~np.isin(commitments.groups, commitments.groups[train])
    inside = commitments.select(test)
    across = commitments.select(np.flatnonzero((commitments.formats == target) & unseen))
    rng = np.random.default_rng(config.seed)
    curves: dict[str, Found] = {}

    def score(key: str, rows: Commitments, reason_if_empty: str) -> Estimate:
        if not len(rows):
            return Estimate.undefined(reason_if_empty)
        logits = probe.logits(rows)
        estimate = auc(rows.labels, logits, _units(rows, config), config.resamples, rng)
        if estimate.value is not None:
            false_alarms, hits, _ = roc_curve(rows.labels, logits)
            curves[key] = {"fpr": false_alarms.round(6).tolist(), "tpr": hits.round(6).tolist()}
        return estimate

    own = score("in_format_auc", inside, f"the split leaves no {source} statements for testing")
    all_seen = f"every group of {target} was trained on" if target else ONE_FORMAT
    carried = score("cross_format_auc", across, all_seen)
    gap = own if len(across) else carried
    if len(inside) and len(across):
        first, other = (
            (one.labels, probe.logits(one), _units(one, config)) for one in (inside, across)
        )
        gap = auc_difference(first, other, config.resamples, rng)
    return {
        "roc": curves,
        "n_train": len(train),
        "in_format_auc": own,
        "cross_format_auc": carried,
        "gap": gap,
    }


def _within(rows: Commitments, config: TransferConfig) -> Estimate:
    """Cross-validated, but with the tokens chosen on all rows: a leak that the paper admits."""
    labels, units = rows.labels, _units(rows, config)
    try:
        x = features(rows, TokenProbe.fit(rows, config.probe_tokens).token_ids)
        logits = out_of_fold(x, labels, group_folds(labels, units, config.folds, config.seed))
    except NotFittable:
        return Estimate.undefined("one class has too few statements for folds", len(rows))
    return auc(labels, logits, units, config.resamples, config.seed)


def _period(rows: Commitments, config: TransferConfig) -> dict[str, Estimate]:
    labels, groups = rows.labels, rows.groups
    return {
        f"{kind}_{name}": mean(values.numpy()[side], groups[side], config.resamples, config.seed)
        for kind, values in (("bare", rows.period), ("any", rows.any_period))
        for name, side in (("true", labels), ("false", ~labels))
    }
