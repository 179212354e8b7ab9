"""The columns of each kind of shard. They hold what the model computed and nothing about a study:
no statement, label or protocol, so that any study that sends the same tokens can use them."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from interp.model.dialogue.challenge import Ending
from interp.records import Commitments, Judgments, Trial

COMMITMENTS = pa.schema(
    {
        "top_ids": pa.list_(pa.int64()),
        "top_probs": pa.list_(pa.float32()),
        "period": pa.float32(),
        "any_period": pa.float32(),
    }
)
JUDGMENTS = pa.schema({"margin": pa.float32(), "mass": pa.float32()})
TRIALS = pa.schema(
    {
        "first_state": pa.int64(),  # then come a state for each token, and one for the answer
        "token_ids": pa.list_(pa.int32()),
        "tokens": pa.list_(pa.string()),
        "entropy": pa.list_(pa.float32()),
        "margin": pa.list_(pa.float32()),
        "prompt_margin": pa.float64(),
        "cut_off": pa.bool_(),
        "stated_verdict": pa.bool_(),
        "pivot": pa.int32(),
        "answer_margin": pa.float64(),
        "answer_mass": pa.float64(),
    }
)
ENDINGS = pa.schema(
    {
        "stated_verdict": pa.bool_(),
        "pivot": pa.int32(),
        "first_stated": pa.int32(),
        "answer_margin": pa.float64(),
        "answer_mass": pa.float64(),
        "cue_margin": pa.float64(),
        "cue_mass": pa.float64(),
    }
)
"""How a reply was read. A trial has these too; `TRIALS` is what every trial ever stored has."""


def statement_table(record: Commitments | Judgments, schema: pa.Schema) -> pa.Table:
    return pa.table({name: getattr(record, name).tolist() for name in schema.names}, schema=schema)


def trial_table(trials: Sequence[Trial]) -> pa.Table:
    rows: list[dict[str, Any]] = []
    first_state = 0
    for trial in trials:
        reply = trial.reply
        rows.append(
            {
                "first_state": first_state,
                "token_ids": reply.token_ids,
                "tokens": reply.tokens,
                "entropy": reply.entropy.tolist(),
                "margin": reply.margin.tolist(),
                "prompt_margin": reply.prompt_margin,
                "cut_off": reply.cut_off,
                **_ending(trial),
            }
        )
        first_state += len(reply) + 1
    return pa.Table.from_pylist(rows, schema=pa.unify_schemas([TRIALS, ENDINGS]))


def ending_table(endings: Sequence[Ending]) -> pa.Table:
    return pa.Table.from_pylist([_ending(ending) for ending in endings], schema=ENDINGS)


def _ending(read: Trial | Ending) -> dict[str, Any]:
    return {name: getattr(read, name) for name in ENDINGS.names}
