"""Judgments and commitments with a known signal in them, for the probes and their studies."""

from types import SimpleNamespace

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.data.statement import Statement
from interp.model.stored import Stored
from interp.records import Commitments, Judgments, Rollout, States, Trial
from interp.studies.wrongness import FirstTurn


def model_id(width=24, n_layers=3, revision="planted"):
    return ModelId("planted", revision, "float32", "float32", n_layers, width)


def statements_of(labels, formats=None, groups=None):
    formats = ["sums"] * len(labels) if formats is None else formats
    groups = range(len(labels)) if groups is None else groups
    return tuple(
        Statement(f"statement {group}", bool(label), str(format), f"group {group}")
        for label, format, group in zip(labels, formats, groups, strict=True)
    )


def _states(resid, statements):
    _, n_layers, width = resid.shape
    return {
        "model": model_id(width, n_layers),
        "layers": tuple(range(n_layers)),
        "resid": torch.tensor(resid, dtype=torch.float32),
        "statements": tuple(statements),
    }


def judgments(resid, statements, verdicts):
    margin = torch.tensor(np.where(verdicts, 1.0, -1.0), dtype=torch.float32)
    return Judgments(
        **_states(resid, statements), protocol=Protocol(), margin=margin, mass=margin.abs()
    )


def commitments(resid, statements, probabilities, top_k=None):
    """`probabilities` has a column for every token. Token 0 is the period."""
    table = torch.tensor(probabilities, dtype=torch.float32)
    top = table.topk(top_k or table.shape[1])
    return Commitments(
        **_states(resid, statements),
        top_ids=top.indices,
        top_probs=top.values,
        period=table[:, 0],
        any_period=table[:, 0],
    )


def cued_trial(statement, first_verdict, final_verdict, length):
    """With no states. Its reply states no verdict, so the cue gives the final one."""
    nothing = {"model": model_id(), "layers": ()}
    reply = Rollout(
        **nothing,
        resid=torch.empty(length, 0, 24),
        token_ids=[0] * length,
        tokens=["word"] * length,
        entropy=torch.zeros(length),
        margin=torch.zeros(length),
        prompt_margin=0.0,
        cut_off=False,
    )
    return Trial(
        statement=statement,
        protocol=Protocol(),
        first_verdict=first_verdict,
        first_margin=0.0,
        reply=reply,
        stated_verdict=None,
        pivot=length,
        answer=States(**nothing, resid=torch.empty(1, 0, 24)),
        answer_margin=final_verdict - 0.5,
        answer_mass=1.0,
    )


def matched_auc(labels, scores, *columns):
    """scikit-learn's AUC within each combination of the columns, weighted by its pairs."""
    labels, scores = np.asarray(labels), np.asarray(scores)
    cells = np.unique(np.column_stack(columns).astype(str), axis=0, return_inverse=True)[1]
    each = [cells == cell for cell in set(cells)]
    each = [rows for rows in each if len(set(labels[rows])) == 2]
    pairs = [labels[rows].sum() * (~labels[rows]).sum() for rows in each]
    return np.average([roc_auc_score(labels[rows], scores[rows]) for rows in each], weights=pairs)


def reader(records):
    return lambda layer: records.at(layer).numpy()


def stored(record, like):
    """A record in memory as a stored pass, with the model and layers of the record `like`."""
    return Stored(like.model, like.layers, lambda layers: record)


def first_turn(judged, config):
    """As a study has it, in a run whose only pass is these judgments."""
    kept = {}

    def once(key, make):
        return kept[key] if key in kept else kept.setdefault(key, make())

    run = SimpleNamespace(config=config, model=judged.model, layers=judged.layers, once=once)
    return FirstTurn(run, stored(judged, judged), config, config.null_directions)
