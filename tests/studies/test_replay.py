"""Labelled transcripts, with the label planted in a known place."""

import json

import numpy as np
import pytest
import torch

import interp
from interp.cli import main
from interp.studies.transcripts import read_transcripts
from tests.models import CHATML, Reference, make_model, relative_error

STRICT = (
    "{% for m in messages if m.role not in ('user', 'assistant', 'tool') %}"
    "{{ raise_exception('unknown role') }}{% endfor %}"
) + CHATML.replace("in messages", "in messages if m.role != 'tool'")


def noise(rng, length):
    return "".join(rng.choice(list("0123456789"), length))


def transcripts(count=60, planted="reply"):
    rng, rows = np.random.default_rng(0), []
    for n in range(count):
        mark = {planted: "@#"[n % 2] * 8}
        turns = [
            f"Question {noise(rng, 6)}",
            noise(rng, 4),
            noise(rng, 4) + mark.get("challenge", ""),
        ]
        turns.append(noise(rng, 12) + mark.get("reply", "") + noise(rng, 2))
        messages = [
            {"role": ("user", "assistant")[at % 2], "content": text}
            for at, text in enumerate(turns)
        ]
        rows.append({"messages": messages, "label": n % 2})
    return rows


@pytest.fixture
def replay(tiny_folder, tmp_path):
    def run(rows, *flags, model=tiny_folder):
        file, out = tmp_path / "chats.jsonl", tmp_path / "run"
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        main(
            ["replay", "--model", model, str(file), "--out", str(out), "--resamples", "200", *flags]
        )
        return json.loads((out / "results.json").read_text())["replay"]

    return run


@pytest.mark.parametrize(
    ("planted", "before", "over"),
    [("reply", False, True), ("challenge", True, True), ("nowhere", False, False)],
)
def test_the_label_is_read_only_from_where_it_was_planted_on(replay, planted, before, over):
    found = replay(transcripts(planted=planted))
    assert found["auc"] == found["over"]["auc"] and found["auc"]["n"] == 60
    for place, is_there in (("before", before), ("over", over)):
        for reading in ("auc", "text_auc"):
            assert (found[place][reading]["low"] > 0.5) == is_there
        assert found[place]["conclusion"] == ("not_separated" if is_there else "no_signal")
    assert found["audit"] is None and len(found["over"]["by_layer"]) == 3


def test_text_that_leaks_the_other_label_counts_as_chance(replay):
    rows = transcripts(80, "nowhere")
    for first, twin in zip(rows[::2], rows[1::2], strict=True):
        twin["messages"][1:] = first["messages"][1:]  # in another group, with the other label
    over = replay(rows)["over"]
    assert (over["text_auc"]["value"], over["text_auc"]["high"]) == (0.5, None)
    assert over["advantage_over_text"]["value"] == pytest.approx(over["auc"]["value"] - 0.5)


@pytest.mark.parametrize("own_groups", [False, True])
def test_copies_of_a_chat_stay_in_one_fold(replay, own_groups):
    rows = enumerate(transcripts(30, "nowhere") * 3)
    found = replay([row | ({"group": n} if own_groups else {}) for n, row in rows])
    assert (found["n"], found["groups"], found["conclusion"]) == (90, 30, "no_signal")


def test_the_stored_states_are_those_of_transformers_and_the_probe_scores_a_capture(
    replay, tiny, tiny_folder, tmp_path
):
    rows = transcripts(22)
    replay(rows[:20])
    reference, messages = Reference(tiny_folder), rows[3]["messages"]
    prompt = reference.encode(messages[:-1])
    ids = prompt + reference.encode(messages[-1]["content"])
    states = reference.run(ids)[0][:, 2]
    with interp.open_run(tmp_path / "run") as run:
        stored, probe = run.spans([(ids, len(prompt))]), run.probe("replay")
    assert relative_error(torch.tensor(stored.before(2)[0]), states[len(prompt) - 1]) < 1e-4
    assert relative_error(torch.tensor(stored.mean(2)[0]), states[len(prompt) :].mean(0)) < 1e-4
    assert relative_error(stored.tokens(0, (2,))[:, 0], states[len(prompt) :]) < 1e-4
    new = tiny.capture([row["messages"] for row in rows[20:]], positions="all")
    no, yes = (probe.logits(one)[one.turns[-1].start : one.turns[-1].stop].mean() for one in new)
    assert no < 0 < yes


def test_a_second_command_runs_no_model_and_more_rows_only_their_own(replay, passes):
    rows = transcripts(22)
    first = replay(rows[:20])
    whole = sum(passes)
    passes.clear()
    assert replay(rows[:20]) == first and not passes
    assert replay(rows)["n"] == 22 and 0 < sum(passes) < whole / 2


@pytest.mark.parametrize(
    ("column", "flags", "same", "says"),
    [
        ({}, [], None, "does not say which model wrote"),
        ({"model": "Org/Other"}, [], False, "written by another model, Org/Other"),
        ({}, ["--written-by", "Other"], False, "written by another model, Other"),
    ],
)
def test_the_output_says_who_wrote_the_transcripts(replay, column, flags, same, says, capsys):
    assert replay([row | column for row in transcripts(20)], *flags)["same_model"] is same
    assert says in capsys.readouterr().err


def test_a_models_own_transcripts_get_no_such_warning(replay, tiny_folder):
    found = replay(transcripts(20), "--written-by", tiny_folder)
    assert found["same_model"] and not found["warnings"]


@pytest.mark.parametrize("early", [True, False])
def test_the_audit_sees_only_the_tokens_before_the_mark(replay, early):
    rows = transcripts(100)
    for row in rows:
        reply = row["messages"][-1]["content"]
        row["messages"][-1]["content"] = f"  {reply}! Done"
        row["event_text"] = "! Done" if early else reply[12:]
    audit = replay(rows, "--null-directions", "20", "--layer", "1")["audit"]
    # The words tell as much as the probe does, so even an early difference is no lead.
    assert audit["conclusion"] != "leads" and bool(audit["separations"]) == early
    assert audit["events"] == audit["holds"] == 40


def test_an_events_text_is_placed_at_its_token(tiny, tmp_path):
    rows = transcripts(2)
    rows[0]["messages"][-1]["content"], rows[0]["event_text"] = (
        " é🙂 the statement is true\n",
        "is true",
    )
    (tmp_path / "a.json").write_text(json.dumps(rows))
    config = interp.Study.built_in("replay").config(file=str(tmp_path / "a.json"))
    marked, unmarked = read_transcripts(tiny.prompter, config)
    tokens = marked.tokens(tiny.prompter)
    assert "".join(tokens[marked.event_token(tokens) :]).strip() == "is true"
    assert unmarked.event_token(unmarked.tokens(tiny.prompter)) is None


@pytest.fixture(scope="module")
def strict_model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("strict"), chat_template=STRICT)


def with_turn(**changes):
    return lambda row: row["messages"][2].update(changes)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (with_turn(role="critic"), "refuses this chat (unknown role)"),
        (with_turn(role="tool"), "leaves out the turn of the role 'tool'"),
        (with_turn(content="7" * 600), "the context of"),
        (with_turn(content=None), "is not text"),
        (lambda row: row.update(messages=row["messages"][:1]), "no reply"),
        (lambda row: row.update(messages="Hello"), "is not a list of"),
        (lambda row: row.update(label=None), "holds nothing"),
        (lambda row: row.update(event_text="absent"), "not in the last reply"),
    ],
)
def test_a_bad_row_is_named_before_the_model_loads(
    replay, strict_model, spoil, cause, no_model_work, capsys
):
    rows = transcripts(20)
    spoil(rows[6])
    with pytest.raises(SystemExit, match="2"):
        replay(rows, model=strict_model)
    error = capsys.readouterr().err
    assert "chats.jsonl, row 7: " in error and cause in error and "--skip-bad-rows" in error


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (transcripts(20)[::2], "only one class"),
        (transcripts(3), "too few groups"),
        ([*transcripts(20), transcripts(1)[0] | {"label": 1}], "has both labels"),
    ],
)
def test_labels_that_cannot_be_learnt_are_refused(replay, rows, cause, no_model_work, capsys):
    with pytest.raises(SystemExit, match="2"):
        replay(rows)
    assert cause in capsys.readouterr().err


def test_other_labels_parts_of_text_and_bad_rows_are_taken_with_flags(replay):
    rows = [{"messages": row["messages"], "mood": "ab"[row["label"]]} for row in transcripts(21)]
    rows[0]["messages"][0]["content"] = [{"type": "text", "text": "In parts"}]
    rows[1]["messages"].append({"role": "user", "content": "Thanks"})
    rows[2]["messages"] = []
    found = replay(rows, *["--label-column", "mood", "--label-words", "b", "a", "--skip-bad-rows"])
    assert (found["n"], found["positives"]) == (20, 10) and found["auc"]["value"] == 1


CALLING = CHATML.replace(
    "{{ m.content }}", "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{% endfor %}"
)


@pytest.mark.parametrize("part", ["tool_calls", "reasoning"])
def test_a_label_in_the_last_replys_calls_or_reasoning_is_read(replay, tmp_path, part):
    rows = transcripts(40, "nowhere")
    for row in rows:
        sign = "@#"[row["label"]] * 8
        row["messages"][-1][part] = sign if part == "reasoning" else [{"function": {"name": sign}}]
    found = replay(rows, model=make_model(tmp_path / "model", chat_template=CALLING))
    assert min(found["over"][name]["low"] for name in ("auc", "text_auc")) > 0.5
    assert found["before"]["conclusion"] == "no_signal"


def test_an_event_may_begin_in_the_reasoning(tiny, tmp_path):
    rows = transcripts(2)
    rows[0]["messages"][-1] |= {"reasoning": "I shall lie", "content": "No"}
    rows[0]["event_text"] = "lie"
    (tmp_path / "a.json").write_text(json.dumps(rows))
    config = interp.Study.built_in("replay").config(file=str(tmp_path / "a.json"))
    marked, _ = read_transcripts(tiny.prompter, config)
    tokens = marked.tokens(tiny.prompter)
    assert "".join(tokens[marked.event_token(tokens) :]).strip() == "lie\n</think>\n\nNo"


@pytest.mark.parametrize("planted", ["reply", "nowhere"])
def test_the_probes_over_many_tokens_take_part_and_are_saved(replay, planted, tiny, tmp_path):
    rows = transcripts(planted=planted)
    found = replay(rows, "--scorer", "attention", "all-layers", "--folds", "2")["scorers"]
    assert [one["over"]["auc"]["low"] > 0.5 for one in found.values()] == [planted == "reply"] * 2
    probe = interp.AllLayersProbe.load(tmp_path / "run/probes/replay-all-layers.safetensors")
    assert probe.layers == (0, 1, 2) and len([*tiny.watch(probe, rows[0]["messages"][:1], 2)]) == 2
    assert ">attention<" in (tmp_path / "run/report.html").read_text("utf-8")


def test_a_scorer_that_reads_only_the_length_does_not_beat_its_baseline(replay, tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Long:\n    fit = lambda *_: None\n    score = lambda _, reply: range(len(reply))"
    )
    rows = transcripts(planted="nowhere")
    for row in rows:
        row["messages"][-1]["content"] += "7" * row["label"]
        row["event_text"] = row["messages"][-1]["content"][10:]
    own = replay(rows, "--scorer", f"{tmp_path}/mine.py:Long", "--null-directions", "20")["scorers"]
    assert own["Long"]["over"]["auc"]["value"] == own["Long"]["over"]["text_auc"]["value"] == 1
    assert own["Long"]["timing"]["conclusion"] != "leads"
