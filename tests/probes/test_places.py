"""A probe scores the place where it was fitted, and another only when it is moved there."""

import csv
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import interp
from interp.cli import main

STATEMENTS = interp.arithmetic(12)
QUESTIONS = [interp.Question(f"What is {n} plus 3?", str(n + 3)) for n in range(12)]
LABELS = [n % 2 == 1 for n in range(12)]
DIALOGUE, PLACEMENTS = ["before", "answer"], ["plain", "assistant", "user", "bare"]
PLACES = [*DIALOGUE, *PLACEMENTS, "reply"]


@pytest.fixture(scope="module")
def records(tiny):
    found = {place: tiny.commit(STATEMENTS, place, layers=[2]) for place in PLACEMENTS}
    for place in DIALOGUE:
        protocol = interp.Protocol(probe_at=place, max_new_tokens=3)
        found[place] = tiny.judge(QUESTIONS, protocol, layers=[2])
    return found | {"reply": tiny.challenge(tiny.judge(STATEMENTS), layers=[2], max_new_tokens=4)}


@pytest.fixture(scope="module")
def probes(records):
    return {
        place: interp.Probe.fit(record, "odd", labels=LABELS, layer=2)
        for place, record in records.items()
    }


def by_formula(probe, record):
    return (record.at(2) @ probe.weights + probe.bias).sigmoid()


@pytest.mark.parametrize(("fitted", "read"), list(product(PLACES, PLACES)))
def test_a_saved_probe_scores_its_own_place_or_is_moved(probes, records, fitted, read, tmp_path):
    probes[fitted].save(tmp_path / "probe")
    probe = interp.Probe.load(tmp_path / "probe")
    record = records[read][0].reply if read == "reply" else records[read]
    assert probe.places == (fitted,)
    assert probe.std_over(records[read]) >= 0 and len(probe.novelty(record)) == len(record)
    if fitted != read and not (read == "reply" and fitted in DIALOGUE):
        for method in (probe.score, probe.logits):
            with pytest.raises(interp.InputError, match=rf"moved_to\(places=\['{read}'\]\)"):
                method(records[read])
        probe = probe.moved_to(places=[read])
        assert fitted in probe.moved_from[0]
    torch.testing.assert_close(probe.score(record), by_formula(probe, record))


def test_mixed_rows_have_both_places_and_rows_left_out_have_none(tiny, probes):
    mixed = tiny.judge(
        [*STATEMENTS, *QUESTIONS], interp.Protocol(probe_at="answer", max_new_tokens=3), layers=[2]
    )
    assert interp.Probe.fit(mixed, "odd", labels=LABELS * 2, layer=2).places == (*DIALOGUE[:2],)
    assert interp.Probe.fit(mixed, "odd", labels=LABELS + [None] * 12, layer=2).places == (
        "before",
    )
    with pytest.raises(interp.InputError, match="moved_to"):
        probes["before"].score(mixed)


def test_a_move_to_another_layer_keeps_the_place_and_no_move_invents_one(tiny, probes):
    assert probes["bare"].moved_to(tiny, layer=1).places == ("bare",)
    with pytest.raises(interp.InputError, match="'before' or 'answer'"):
        probes["bare"].moved_to(places=["end"])


def test_watching_and_triggers_read_a_reply_and_steering_reads_nothing(tiny, probes):
    assert list(tiny.watch(probes["answer"], "Hello", 2))
    with pytest.raises(interp.InputError, match="moved_to"):
        tiny.watch(probes["bare"], "Hello", 2)
    with pytest.raises(interp.InputError, match="moved_to"):
        tiny.steer(probes["before"], strength=1.0, after=probes["bare"])
    with tiny.steer(probes["bare"], strength=1.0):
        tiny.generate(["Hello"], 2)


def test_the_score_command_reads_where_a_probe_was_fitted_or_moved_to(
    probes, records, tmp_path, capsys
):
    file = tmp_path / "new.csv"
    file.write_text("question,answer\n" + "".join(f"{q.text},{q.answer}\n" for q in QUESTIONS))
    command = ["score", str(tmp_path / "probe"), str(file)]
    probes["reply"].save(tmp_path / "probe")
    with pytest.raises(SystemExit):
        main(command)
    assert "moved_to(places=['before'])" in capsys.readouterr().err
    probes["before"].moved_to(places=["answer"]).save(tmp_path / "probe")
    main(command)
    scores = [float(row["score"]) for row in csv.DictReader(capsys.readouterr().out.splitlines())]
    expected = by_formula(probes["before"], records["answer"])
    assert scores == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("fitted", "changes", "places"),
    [
        ("answer", {}, ("answer",)),
        ("before", {}, ("before",)),
        ("bare", {"protocol": interp.Protocol()}, ("bare",)),
        ("reply", {"target": "retraction"}, ("reply",)),
        ("before", {"protocol": None}, ()),
    ],
)
def test_a_file_without_places_has_those_that_its_fields_tell(
    probes, fitted, changes, places, tmp_path
):
    replace(probes[fitted], **changes).save(tmp_path / "new")
    with safe_open(tmp_path / "new", "pt") as file:
        metadata = file.metadata()
    header = json.loads(metadata["probe"])
    del header["places"]
    save_file(
        load_file(tmp_path / "new"), tmp_path / "old", metadata | {"probe": json.dumps(header)}
    )
    assert interp.Probe.load(tmp_path / "old").places == places


def test_a_released_probe_knows_its_place():
    file = Path(__file__).parents[1] / "released/run/probes/wrong.safetensors"
    assert interp.Probe.load(file).places == ("before",)


def test_the_studies_probes_know_their_places(tiny_folder, records, tmp_path):
    shared = ["--model", tiny_folder, "--out", str(tmp_path), "--resamples", "20", "--layers", "2"]
    main(["layers", *shared, "--protocol", "guided", "--limit", "30"])
    main(["replay", str(Path(__file__).parents[2] / "docs/examples/chats.jsonl"), *shared])
    run = interp.open_run(tmp_path)
    places = [run.probe(name).places for name in ("wrong", "replay-before", "replay")]
    assert places == [("before",), ("replay-before",), ("replay-over",)]
    with pytest.raises(interp.InputError, match="moved_to"):
        run.probe("replay").score(records["before"])
