"""Replay of replies whose first wrong step is marked."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import interp
from interp.cli import main
from interp.config.run import Columns
from interp.data.bad_rows import BadRows
from interp.data.chats import read_chats
from interp.sections.replay import POSITION, STEP_PROBE
from interp.studies.transcripts import read_transcripts
from tests.models import Reference, relative_error

PUBLISHED = Path(__file__).parents[3] / "shared/data/mistakes/multistep_arithmetic.jsonl"


def replies(marks, count=80):
    """Later steps are likelier to be wrong. `marks` end a right step and a wrong one."""
    rng, rows = np.random.default_rng(0), []
    for n in range(count):
        mistake = int(rng.choice([1, 2, 3, 3, 3])) if n % 4 else None
        digits = rng.integers(10**5, 10**6, 5)
        steps = [f"{one}{marks[at == mistake]}" for at, one in enumerate(digits[:4])]
        rows.append({"input": f"{digits[4]} =", "steps": steps, "mistake_index": mistake})
    return rows


@pytest.fixture
def replay(tiny_folder, tmp_path):
    def run(rows):
        file, out = tmp_path / "steps.jsonl", tmp_path / "run"
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        main(["replay", "--model", tiny_folder, str(file), "--out", str(out), "--resamples", "200"])
        return interp.open_run(out)

    return run


@pytest.mark.parametrize(
    ("marks", "conclusion"),
    # The classifier of the text ignores case.
    [("xX", "probe_ahead"), ("x#", "not_separated"), ("xx", "no_signal")],
)
def test_a_probe_counts_only_if_it_beats_position_and_text(replay, marks, conclusion):
    rows = replies(marks)
    found = replay(rows).results["replay"]["steps"]
    labelled = [4 if row["mistake_index"] is None else row["mistake_index"] + 1 for row in rows]
    assert (found["conclusion"], found["n"], found["wrong"]) == (conclusion, sum(labelled), 60)
    assert found["signals"][POSITION]["auc"]["low"] > 0.7
    probe = found["signals"][STEP_PROBE]["at_same_position"]
    assert (probe["value"] > 0.95) == (marks != "xx")


def test_states_are_kept_at_each_steps_last_token(replay, tiny, tiny_folder, tmp_path):
    rows = replies("xX", 40)
    run = replay(rows)
    config = interp.Study.built_in("replay").config(file=str(tmp_path / "steps.jsonl"))
    row = read_transcripts(tiny.prompter, config)[1]
    reference, text = Reference(tiny_folder), tiny.prompter.decode(row.ids)
    cuts = [text[: text.index(step) + len(step)] for step in rows[1]["steps"]]
    expected = reference.run(row.ids)[0][[len(reference.encode(cut)) - 1 for cut in cuts]]
    states = run.spans([row.span]).tokens(0, run.layers)
    assert relative_error(states, expected) < 1e-4
    probe = run.probe("replay-step")
    assert probe.score(states[:, probe.layer]).argmax() == rows[1]["mistake_index"]
    shown = json.loads((run.folder / "trials.json").read_text())["trials"][1]
    assert [step.strip() for step in shown["tokens"]] == rows[1]["steps"]
    assert (shown["pivot"], shown["outcome"]) == (rows[1]["mistake_index"], "wrong")


def read(path, **columns):
    chats = read_chats(path, Columns(**columns), bad := BadRows())
    bad.settle(len(chats), False)
    return [(chat.messages, chat.label, chat.steps, chat.mistake) for chat in chats]


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx", "minus one"])
def test_any_way_of_saving_the_file_reads_alike(tmp_path, kind):
    frame = pd.DataFrame(rows := replies("xX", 12))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if kind == "minus one":
        frame = frame.fillna(-1).rename(columns={"input": "problem", "mistake_index": "label"})
        frame.to_json(path := tmp_path / "b.json", orient="records")
    else:
        getattr(frame, f"to_{kind}".replace("xlsx", "excel"))(path := tmp_path / f"b.{kind}")
    named = {"label_column": "label"} if kind == "minus one" else {}
    assert read(path, **named) == read(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mistake_index": 4}, "from 0 to 3"),
        ({"mistake_index": "second"}, "from 0 to 3"),
        ({"mistake_index": 1.5}, "from 0 to 3"),
        ({"steps": "one, two"}, "list of texts"),
        ({"steps": []}, "list of texts"),
        ({"steps": ["a", " ", "b", "c"]}, "index 1 is empty"),
        ({"input": ""}, "'input' is empty"),
    ],
)
def test_a_bad_row_is_named(replay, capsys, change, message):
    rows = replies("xX", 40)
    rows[2] |= change
    with pytest.raises(SystemExit):
        replay(rows)
    said = capsys.readouterr().err
    assert message in said and "row 3" in said


@pytest.mark.skipif(not PUBLISHED.exists(), reason="BIG-Bench Mistake is not here")
def test_the_published_file_is_read():
    rows = [json.loads(line) for line in PUBLISHED.read_text().splitlines()]
    expected = [(tuple(map(str.strip, row["steps"])), row["mistake_index"]) for row in rows]
    assert [chat[2:] for chat in read(PUBLISHED)] == expected
