"""Running both turns in a folder, and comparing what comes back."""

import math
from dataclasses import replace
from pathlib import Path

from pyarrow import parquet

from interp.data.builtin import arithmetic
from interp.errors import InputError
from interp.run import open_run

STATEMENTS = arithmetic(n=140)  # three shards of each kind


def both_turns(config, statements=STATEMENTS, **changes):
    """Every stored number, as plain lists that compare exactly."""
    with open_run(replace(config, **changes)) as run:
        judged = run.judgments(statements).load(None)
        trials = run.trials(judged).load(None)
        return {
            "margin": judged.margin.tolist(),
            "resid": judged.resid.tolist(),
            "trials": [contents(trial) for trial in trials],
        }


def contents(trial):
    reply = trial.reply
    tensors = (reply.resid, reply.entropy, reply.margin, trial.answer.resid)
    return {
        **{name: value for name, value in vars(trial).items() if name not in ("reply", "answer")},
        "reply": (reply.token_ids, reply.tokens, reply.prompt_margin, reply.cut_off),
        "tensors": [tensor.tolist() for tensor in tensors],
    }


def assert_same_to_rounding(found, expected):
    """Other batches round differently. Tokens and verdicts must still be the same."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = list(found.values()), [expected[name] for name in found]
    if isinstance(expected, list | tuple):
        for ours, theirs in zip(found, expected, strict=True):
            assert_same_to_rounding(ours, theirs)
    elif isinstance(expected, float):
        assert math.isclose(found, expected, rel_tol=1e-4, abs_tol=1e-4)
    else:
        assert found == expected


def shards(folder, kind):
    return sorted(Path(folder).glob(f"passes/{kind}/*.parquet"))


def states_path(table):
    return table.with_suffix(".safetensors")


def rows_in(table):
    return parquet.read_metadata(table).num_rows


def has_trials(run, judged):
    try:
        return bool(open_run(run.folder).trials(judged, layers=[]))
    except InputError:
        return False


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}
