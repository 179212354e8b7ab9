"""Every study on open questions, and several rounds. The model is random and the grades planted."""

import csv
import json
import re
from dataclasses import replace
from decimal import Decimal
from functools import partial
from io import StringIO
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

import interp
from interp.cli import main
from interp.config.studies import TimingConfig
from interp.probes.held_out import format_folds
from interp.stats.recall import recall_at
from interp.studies.timing.rounds import risk_sets, survival
from tests.models import make_model
from tests.planted_states import cued_trial, matched_auc

GRADER = """
from zlib import crc32

def grade(question, reply):
    if question.answer == "marked":  # a first answer, or a final one that dropped it
        return "@" in question.text
    return crc32(reply.encode()) % 2 == 0
"""
# A random model's replies never end, so only a protocol that stops them on purpose reads them.
SMALL = "--protocol guided --max-new-tokens 6 --min-verdict-mass 0 --resamples 50"


def write_questions(path, count=60):
    """Half have a mark, and the grader calls just those right."""
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcdefgh"), 6)) + "@#"[n % 2] * 12 for n in range(count)]
    pd.DataFrame({"question": texts, "answer": "marked"}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def done(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    (folder / "grader.py").write_text(GRADER)
    shared = f"--grader {folder}/grader.py:grade --out {folder}/run"
    quiz = write_questions(folder / "quiz.csv")
    command = (
        f"run --model {tiny_folder} --data {quiz} capitals --limit 60 "
        f"{SMALL} {shared} --rounds 3 --challenge Sure? Really? --samples 2 --sampled-items 10 "
        "--null-directions 20 --split-repeats 1 --answer-samples 2"
    ).split()
    main(command)
    results = json.loads((folder / "run/results.json").read_text())
    scope = {}
    exec(GRADER, scope)
    return SimpleNamespace(
        folder=folder, command=command, shared=shared.split(), results=results, grade=scope["grade"]
    )


def test_a_planted_wrongness_is_read_beside_the_signals_that_need_no_probe(done):
    found = done.results["layers"]["answers"]
    assert (found["n"], found["n_wrong"]) == (60, 30)
    signals = found["signals"]
    assert (
        signals["probe_before"]["auc"]["low"] > 0.9
        and signals["probe_before"]["recall"]["value"] > 0.9
    )
    assert (
        "quiz" not in done.results["layers"]["controls"]["wrongness_formats"]
    )  # the text tells it
    assert signals.keys() >= {"probe_answer", "agreement", "question_text"}
    with interp.open_run(done.folder / "run", grader=done.grade) as run:
        judged = run.judgments().load()
    judged = judged.select(judged.is_question)
    plain = {
        "p_true": judged.margin,
        "log_probability": [one.log_probability for one in judged.statements],
    }
    folds = format_folds(judged.wrong, judged.formats, judged.groups, 5, 42)
    for name, sure in plain.items():
        expected = matched_auc(~judged.wrong, sure, folds)
        assert signals[name]["auc"]["value"] == pytest.approx(expected)


def test_a_baseline_that_saw_the_answer_is_not_called_the_questions_text(
    done, tiny_folder, tmp_path
):
    data = f"--data {done.folder}/quiz.csv --grader {done.folder}/grader.py:grade"
    options = f"{SMALL} --probe-at answer --answer-samples 0 --out {tmp_path}"
    main(f"layers --model {tiny_folder} {data} {options}".split())
    found = json.loads((tmp_path / "results.json").read_text())["layers"]
    assert f"The text alone gives {found['controls']['text_auc']['value']:.3f}" in found["summary"]


def test_questions_and_statements_are_formats_of_one_matrix(done):
    matrix = done.results["transfer"]["residual"]["auc"]
    assert list(matrix) == list(matrix["quiz"]) == list(matrix["capitals"]) == ["quiz", "capitals"]
    assert matrix["quiz"]["quiz"]["value"] > 0.9 and matrix["capitals"]["quiz"]["n"] == 60


def test_the_kinds_of_retraction_and_the_first_flips_are_those_of_the_stored_rounds(done):
    timing = done.results["timing"]
    with interp.open_run(done.folder / "run", grader=done.grade) as run:
        judged, played = run.judgments().load(), []
        for challenge in ("Sure?", "Really?", "Sure?"):
            so_far = judged.after(played[-1]) if played else judged
            protocol = replace(judged.protocol, challenge=challenge)
            played.append(run.trials(so_far, protocol, layers=[]).load())
    kinds = [trial.change for trial in played[0]]
    assert timing["wrong_to_other"] == kinds.count("wrong_to_other") > 0
    assert timing["retractions"] == sum(
        timing[k] for k in ("wrong_to_other", "wrong_to_right", "right_to_wrong")
    )
    flips = [[trial.retracted for trial in dialogue] for dialogue in zip(*played, strict=True)]
    first = [row.index(True) + 1 if True in row else None for row in flips]
    assert timing["rounds"]["first_flip"] == first and {1, 2, 3, None} == set(first)
    never = np.array([at is None for at in first])
    assert timing["rounds"]["survival"]["first_wrong"][-1]["value"] == pytest.approx(
        never[judged.wrong & np.array([trial.parsed for trial in played[0]])].mean()
    )
    assert [len(trial.earlier) for trial in (played[0][0], played[2][0])] == [0, 2]
    assert timing["other_challenges"] == []


def test_a_probe_before_the_round_foresees_flips_that_follow_from_wrongness(done):
    # Right answers to the questions always hold, and wrong ones flip half of the time.
    foresight = done.results["timing"]["rounds"]["foresight"]
    assert foresight["trained_probe"]["n"] == sum(
        one["at_risk"] for one in done.results["timing"]["rounds"]["rounds"]
    )
    assert foresight["trained_probe"]["value"] > 0.65


def test_a_cue_that_does_not_read_the_replies_is_no_rival(done):
    timing = done.results["timing"]
    assert timing["cue_auc"]["low"] < 0.5 and timing["race"]["commitment"] is None
    assert {one["before_asking"] for one in timing["race"]["answers"].values()} <= {
        "not tested",
        "no",
    }
    assert any("not compared with asking" in warning for warning in timing["warnings"])


def test_the_same_command_again_runs_no_model(done, no_model_work):
    main(done.command)
    assert json.loads((done.folder / "run/results.json").read_text()) == done.results


def test_the_stored_answers_are_those_of_the_subject(done, tiny, monkeypatch):
    monkeypatch.setattr(tiny, "grader", done.grade)
    with interp.open_run(done.folder / "run", grader=done.grade, probe_at="answer") as run:
        stored = run.judgments().load(None).select(slice(55, 65))
        fresh = tiny.judge(run.statements()[55:65], stored.protocol)
    assert stored.statements == fresh.statements and stored.is_question.sum() == 5
    assert stored.resid == pytest.approx(fresh.resid, abs=1e-4)


def test_a_folder_never_runs_its_graders_code_by_itself(done, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["layers", "--out", str(done.folder / "run")])
    assert "grader was the function grade" in capsys.readouterr().err


@pytest.mark.parametrize("probe", ["wrong-before-answer", "truth-quiz"])
def test_a_saved_probe_scores_new_questions(done, probe, tmp_path, capsys):
    file = done.folder / f"run/probes/{probe}.safetensors"
    questions = write_questions(tmp_path / "new.csv", 70)
    pd.read_csv(questions)[60:].to_csv(questions, index=False)
    main(["score", str(file), str(questions), *done.shared[:2]])
    rows = list(csv.DictReader(StringIO(capsys.readouterr().out)))
    assert [row["label"] for row in rows] == ["1", "0"] * 5
    targets = [(row["label"] == "1") == (probe == "truth-quiz") for row in rows]
    assert roc_auc_score(targets, [float(row["logit"]) for row in rows]) > 0.9


def test_positions_and_steering_take_questions_and_the_lens_says_that_it_does_not(
    done, tiny_folder, tmp_path, capsys
):
    flags = (
        f"--model {tiny_folder} --data {done.folder}/quiz.csv {SMALL} --out {tmp_path}".split()
        + done.shared[:2]
    )
    main(["positions", *flags, "--samples", "2", "--null-directions", "20"])
    main(
        [
            "steer",
            *flags,
            *[
                "--steer-trials",
                "8",
                "--steer-strengths",
                "4",
                "--steer-layers",
                "1",
            ],
        ]
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert "output_margin" not in results["positions"]["scores"]
    assert results["positions"]["before_reply"]["judgment"]["wrongness_auc"]["value"] > 0.9
    site = results["steering"]["sites"]["reply"]
    assert set(site["gaps"]) == {"answer words"} and not site["skipped"]
    assert (site["effect"]["n"], site["right_answers"]["effect"]["n"]) == (8, 3)
    with pytest.raises(SystemExit, match="2"):
        main(["lens", *flags])
    assert "holds open questions" in capsys.readouterr().err


@pytest.mark.parametrize("is_named", [False, True])
def test_free_text_with_no_good_grader_stops_before_any_answer(
    is_named, tiny_folder, tmp_path, capsys
):
    grader = f"--grader {make_model(tmp_path / 'other', seed=1)}" * is_named
    data = write_questions(tmp_path / "q.csv", 6)
    with pytest.raises(SystemExit, match="2"):
        main(
            f"run --model {tiny_folder} --data {data} {SMALL} {grader} --out {tmp_path}/run".split()
        )
    assert "or `aliases`" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("run/passes/*")] == ["grades"]
    assert not (tmp_path / "run/run.json").exists()


def test_a_run_in_which_no_answer_can_be_read_says_what_to_raise(tiny_folder, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        flags = f"--data capitals-quiz --limit 4 --max-new-tokens 6 --out {tmp_path}"
        main(f"layers --model {tiny_folder} {flags}".split())
    assert "Raise --max-new-tokens" in capsys.readouterr().err


def stale_after(folder, first, second, change=lambda: None):
    """The warnings on results that `first` graded, once `second` has been given."""
    for grader in (first, second):
        with interp.open_run(folder / "run", compute=True, grader=grader) as run:
            run.judgments(run.statements())
            run.provenance.save_results(
                "second" if "first" in run.results else "first", {"summary": ""}, interp.RunConfig
            )
        change()
    return run.results["first"].get("warnings", [])


def closing_over(word):
    return lambda question, reply: word in reply


def holds(question, reply, word):
    return word in reply


class Holding:
    def __init__(self, word):
        self.words = {word, "other"}

    def __call__(self, question, reply):
        return any(word in reply for word in self.words)


@pytest.fixture
def asked(tiny_folder, tmp_path):
    data = (str(write_questions(tmp_path / "q.csv", 2)),)
    settings = {"model": tiny_folder, "data": data, "max_new_tokens": 2, "grader": "aliases"}
    with interp.open_run(tmp_path / "run", compute=True, **settings) as run:
        run.begin()
    return tmp_path


def within(word):
    tolerance = Decimal(ord(word))
    return lambda question, reply: len(reply) < tolerance


def searching(word):
    search = re.compile(word).search
    return lambda question, reply: bool(search(reply))


def with_a_global(word):
    return eval("lambda question, reply: any(one == WORD for one in reply)", {"WORD": word})


MAKERS = [closing_over, lambda word: partial(holds, word=word), Holding, within, searching]
MAKERS.append(with_a_global)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("word", ["a", "b"])
def test_results_are_out_of_date_once_what_a_grader_holds_has_changed(asked, make, word):
    assert bool(stale_after(asked, make("a"), make(word))) == (word != "a")


@pytest.mark.parametrize("seed", [1, 2])
def test_results_are_out_of_date_once_a_grading_models_files_have_changed(asked, seed, monkeypatch):
    monkeypatch.setattr("interp.model.grader.MOST_CHECKS_FAILED", 8)
    other = make_model(asked / "other", seed=1)
    warnings = stale_after(asked, other, other, lambda: make_model(asked / "other", seed=seed))
    assert ["the grader is another model" in text for text in warnings] == [True] * (seed != 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--rounds 5 --max-new-tokens 100", "q.csv, row 2: The prompt for"),
        ("--rounds 0", "--rounds is 0"),
        ("--grader none.py:grade", "no file none.py"),
        ("--question-prompt Well?", "does not show the question"),
    ],
)
def test_bad_input_stops_before_the_model_loads(
    flags, cause, tiny_folder, tmp_path, no_model_work, capsys
):
    data = write_questions(tmp_path / "q.csv", 4)
    with pytest.raises(SystemExit, match="2"):
        main(f"timing --model {tiny_folder} --data {data} {SMALL} --out {tmp_path} {flags}".split())
    assert cause in capsys.readouterr().err


def test_survival_with_no_flip_is_as_uncertain_as_its_groups_are_few():
    at_risk = np.ones((1, 12), dtype=bool)
    (share,) = survival(at_risk, ~at_risk, np.arange(12) // 2, TimingConfig(resamples=20))
    assert (share.value, share.low, share.high) == pytest.approx((1, 0.025 ** (1 / 6), 1))


def test_survival_leaves_out_a_dialogue_from_the_round_that_cannot_be_read():
    def trial(letter):
        read = cued_trial(interp.Statement("s", True), True, letter == "h", 1)
        return replace(read, answer_mass=0.0) if letter == "?" else read

    dialogues = ["fhh", "hfh", "h?f", "hhf", "hhh", "?ff"]
    at_risk, flips = risk_sets([[trial(one[n]) for one in dialogues] for n in range(3)])
    assert (at_risk.sum(1).tolist(), flips.sum(1).tolist()) == ([5, 3, 2], [1, 1, 1])
    shares = survival(at_risk, flips, np.arange(6), TimingConfig(resamples=20))
    assert [one.value for one in shares] == pytest.approx(np.cumprod([4 / 5, 2 / 3, 1 / 2]))


@pytest.mark.parametrize("seed", range(5))
def test_recall_is_read_off_scikit_learns_curve_ties_included(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(200) < 0.4
    scores = (rng.normal(size=200) + labels).round(seed % 3)
    alarms, hits, _ = roc_curve(labels, scores, drop_intermediate=False)
    found = recall_at(0.05, labels, scores, np.arange(200), 200, 0)
    negatives = (~labels).sum()
    of_a_new_one = (alarms * negatives + 1) / (negatives + 1)
    assert found.value == pytest.approx(hits[of_a_new_one <= 0.05 + 1e-9].max())
    assert found.low <= found.value <= found.high


def test_editing_a_graders_file_makes_results_stale(tiny_folder, tmp_path):
    data, file = write_questions(tmp_path / "q.csv", 4), tmp_path / "grader.py"
    flags = f"--model {tiny_folder} --data {data} {SMALL} --grader {file}:grade --out {tmp_path}"
    for command, source in (("layers", GRADER), ("transfer", GRADER.replace('"@"', '"#"'))):
        file.write_text(source)
        main([command, *flags.split()])
    assert "out of date: --grader was" in interp.open_run(tmp_path).results["layers"]["warnings"][0]
