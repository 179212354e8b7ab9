"""The guard and the map as a user runs them, on a model whose wrongness can be read at layer 1."""

import shutil
from dataclasses import replace
from io import StringIO
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import interp
from interp.cli import main
from interp.probes.guard import fit_scales
from interp.studies.guard.holding import holding_results
from tests.models import CHATML, make_model
from tests.planted_states import cued_trial, judgments, statements_of
from tests.runs.passes import snapshot
from tests.studies.planted import planted_model, planted_statements

SMALL = ["--protocol", "guided", "--max-new-tokens", "2", "--resamples", "50", "--folds", "3"]


def write(path, statements, **columns):
    rows = {
        "statement": [one.text for one in statements],
        "label": [one.label for one in statements],
    }
    pd.DataFrame(rows | columns).to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder, statements = tmp_path_factory.mktemp("guard"), planted_statements(600)
    model = planted_model(folder / "model", causal=True)
    data = write(folder / "seen.csv", statements[:480], format=np.repeat(["a", "b", "c"], 160))
    main(["guard", "--model", model, "--data", data, "--out", str(folder / "run"), *SMALL])
    run = interp.open_run(folder / "run")
    file = run.probes / "guard.safetensors"
    own = {"found": run.results["guard"], "items": run.items("guard"), "new": statements[480:]}
    return SimpleNamespace(folder=folder, model=model, file=file, statements=statements, **own)


def test_a_signal_that_reads_wrongness_is_chosen_and_certified(done):
    found, held_out = done.found, done.items[done.items.certifies]
    assert found["conclusion"] == "certified" and "probe" in found["signal"]
    assert 0.5 <= found["coverage"]["value"] < 0.56 and found["error"]["value"] < 0.1
    assert found["error"]["value"] == held_out.wrong[held_out.accepted].mean()
    assert found["threshold"] == interp.certify(held_out[found["signal"]], held_out.wrong).threshold
    assert not {*held_out.group} & {*done.items.group[~done.items.certifies]}
    assert len(found["signals"]) == 9
    assert all(one["error"]["value"] < 0.15 for one in found["left_out"].values())
    assert [*found["left_out"]] == ["a", "b", "c"] and found["holding"] is None
    assert not (done.folder / "run" / "passes" / "trials").exists()
    assert "On a format that it has never seen" in (done.folder / "run/report.html").read_text(
        "utf-8"
    )


def test_the_saved_guard_gives_the_studys_scores_and_keeps_its_promise_on_new_items(done, capsys):
    guard, subject = interp.Guard.load(done.file), interp.load(done.model, "cpu")
    again = guard.score(guard.judge(subject, done.statements[:480]))
    assert again == pytest.approx(done.items[done.found["signal"]], abs=1e-3)
    judged = guard.judge(subject, done.new)
    accepted = guard.accepts(judged)
    assert accepted.mean() > 0.45 and judged.wrong[accepted].mean() < 0.15
    capsys.readouterr()
    main(["score", str(done.file), write(done.folder / "new.csv", done.new)])
    assert pd.read_csv(StringIO(capsys.readouterr().out)).accepted.tolist() == accepted.tolist()


def test_holding_where_the_signal_says_right_is_set_beside_the_other_policies(done, tmp_path):
    shutil.copytree(done.folder / "run", tmp_path / "run")
    with interp.open_run(tmp_path / "run", compute=True) as run:
        run.trials()
    main(["guard", "--out", str(tmp_path / "run")])
    policies = interp.open_run(tmp_path / "run").results["guard"]["holding"]["policies"]
    accuracy = {name: one["accuracy"]["value"] for name, one in policies.items()}
    # This model retracts exactly when it was wrong, so holding can only lose.
    assert (accuracy["always holding"], accuracy["never holding"], accuracy["an oracle"]) == (
        0.5,
        1,
        1,
    )
    assert accuracy["the guard"] > 0.97
    assert "Holding its ground" in (tmp_path / "run/report.html").read_text("utf-8")


def test_each_policys_final_answers_are_counted_as_by_hand():
    true = [interp.Statement(f"statement {n}", True) for n in range(5)]
    turns = [(True, False), (True, True), (False, True), (False, False), (True, False)]
    trials = [cued_trial(one, *own, 3) for one, own in zip(true, turns, strict=True)]
    trials[4] = replace(trials[4], answer_mass=0.0)  # no answer, so its right first one stands
    found = holding_results(
        trials, {"mine": np.array([0.1, 0.9, 0.1, 0.9, 0.9])}, interp.RunConfig()
    )
    columns = ("accuracy", "right_to_wrong", "wrong_to_right")
    assert {
        name: [one[key].value for key in columns] for name, one in found["policies"].items()
    } == {
        "always holding": [0.6, 0, 0],
        "never holding": [0.6, 1 / 3, 0.5],
        "an oracle": [0.8, 0, 0.5],
        "mine": [0.6, 0, 0],
    }
    assert found["unparsed"] == 1


def test_a_signal_that_is_below_chance_is_not_turned_round():
    labels = np.arange(40) % 4 > 0
    judged = judgments(np.zeros((40, 1, 2)), statements_of(labels), [True] * 40)
    ((slope, intercept),) = fit_scales(1.0 * labels, judged).values()
    assert slope == 0 and intercept == pytest.approx(np.log(11 / 31))
    assert next(iter(fit_scales(-1.0 * labels, judged).values()))[0] > 0


def test_a_guard_refuses_what_it_was_not_certified_on(done, tiny, tiny_folder, capsys):
    guard, subject = interp.Guard.load(done.file), interp.load(done.model, "cpu")
    elsewhere = replace(guard.protocol, probe_at="answer")
    reworded = replace(guard.protocol, question="So? {statement}")
    with subject.steer(np.ones(64), 1, 1.0):
        steered = guard.judge(subject, done.new[:2])
    for attempt, words in [
        (lambda: guard.judge(tiny, done.new), "certified on .*, not on"),
        (lambda: guard.accepts(subject.judge(done.new[:2], elsewhere)), "probe_at="),
        (lambda: guard.accepts(subject.judge(done.new[:2], reworded)), "question="),
        (lambda: guard.accepts(steered), "unsteered"),
        (lambda: guard.judge(subject, [interp.Question("Why?")]), "not certified on questions"),
    ]:
        with pytest.raises(interp.InputError, match=words):
            attempt()
    with pytest.raises(SystemExit):
        main(["score", str(done.file), "capitals", "--model", tiny_folder])
    assert "This guard was certified on" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--risk 1.5", "--risk is 1.5"),
        ("--risk 0", "--risk is 0"),
        ("--limit 4", "No guard can be fitted"),
    ],
)
def test_bad_input_is_named_and_costs_no_earlier_guard(done, tmp_path, flags, words, capsys):
    shutil.copytree(done.folder / "run", tmp_path / "run")
    before = [snapshot(tmp_path / "run" / name) for name in ("probes", "passes")]
    with pytest.raises(SystemExit):
        main(["guard", "--out", str(tmp_path / "run"), *flags.split()])
    assert words in capsys.readouterr().err
    assert [snapshot(tmp_path / "run" / name) for name in ("probes", "passes")] == before
    assert (
        interp.open_run(tmp_path / "run").results["guard"]["threshold"] == done.found["threshold"]
    )


def test_too_little_data_accepts_nothing_and_says_how_much_is_needed(done, tmp_path):
    shutil.copytree(done.folder / "run", tmp_path / "run")
    main(["guard", "--out", str(tmp_path / "run"), "--limit", "28"])
    found = interp.open_run(tmp_path / "run").results["guard"]
    assert found["threshold"] is None and 84 < found["rows_needed"] < 480
    guard = interp.Guard.load(tmp_path / "run/probes/guard.safetensors")
    assert not guard.accepts(guard.judge(interp.load(done.model, "cpu"), done.new)).any()


def test_the_map_finds_the_planted_layer_and_gives_a_tie_to_the_signal_that_is_free(done, tmp_path):
    shutil.copytree(done.folder / "run", tmp_path / "run")
    main(["layers", "--out", str(tmp_path / "run")])
    found = interp.open_run(tmp_path / "run").results["layers"]
    assert found["best"]["auc"]["value"] > 0.99 and len(found["map"]) == 11
    curve = [
        one["value"]
        for one in found["map"]["a wrongness probe at the end of the user's turn"]["layer_auc"]
    ]
    assert curve[0] == 0.5 and curve[1] > 0.99
    assert found["map"]["a wrongness probe at the judgment"]["auc"] == found["held_out_auc"]
    # This model is less firm when it is wrong, so its confidence does as well as any probe.
    assert found["best"]["signal"] == "the model's own confidence"
    assert found["best"]["conclusion"] == "inconclusive"
    assert "layers_map.pdf" in (tmp_path / "run/report.html").read_text("utf-8")


@pytest.mark.parametrize("command", ["layers", "guard"])
def test_a_place_that_the_template_hides_is_left_out_with_its_cause(command, tmp_path):
    model = make_model(
        tmp_path / "model", chat_template=CHATML.replace("m.content", "m.content | upper")
    )
    main(
        [
            command,
            "--model",
            model,
            "--data",
            "capitals",
            "--limit",
            "80",
            "--out",
            str(tmp_path / "run"),
            *SMALL,
        ]
    )
    found = interp.open_run(tmp_path / "run").results[command]
    assert sum("cannot be found in the prompt" in one for one in found["warnings"]) == 2
    assert not any(
        "last" in name or "log-prob" in name for name in found.get("map") or found["signals"]
    )


def test_a_guard_for_questions_never_reads_their_reference_answers(tiny_folder, tiny, tmp_path):
    class Coin(interp.Task):
        """Any reply is an answer: whether its characters sum to an even number."""

        def read(self, reply):
            return interp.Mention(0, len(reply), str(sum(map(ord, reply)) % 2))

    questions = [f"What is {n} + {n % 7}?" for n in range(120)]
    pd.DataFrame({"question": questions, "answer": "1"}).to_csv(tmp_path / "sums.csv", index=False)
    settings = {"model": tiny_folder, "data": [str(tmp_path / "sums.csv")], "out": tmp_path / "run"}
    _, found = interp.Study.built_in("guard").main([*SMALL, "--risk", "0.9"], task=Coin, **settings)
    items = pd.read_parquet(tmp_path / "run/items/guard.parquet")
    guard = interp.Guard.load(tmp_path / "run" / found["file"])
    unknown = [interp.Question(text, task=Coin) for text in items.text]
    assert found["threshold"] is not None and 30 < items.wrong.sum() < 90
    assert guard.score(guard.judge(tiny, unknown)) == pytest.approx(
        items[found["signal"]], abs=1e-3
    )
    with pytest.raises(interp.InputError, match="no reference"):
        guard.score(tiny.judge([replace(unknown[0], answer="1")], guard.protocol))


def test_a_probe_at_a_hidden_place_is_refused_before_any_work(tmp_path, no_model_work, capsys):
    model = make_model(
        tmp_path / "model", chat_template=CHATML.replace("m.content", "m.content | upper")
    )
    with pytest.raises(SystemExit):
        main(["layers", "--model", model, "--probe-at", "item", "--out", str(tmp_path / "run")])
    assert "'item' cannot be found" in capsys.readouterr().err
    assert not (tmp_path / "run" / "run.json").exists()
