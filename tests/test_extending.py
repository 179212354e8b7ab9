"""A user's own scorer, task and reader of answers, each from one file outside the package."""

import json
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import interp
from interp.cli import main
from interp.config.studies import TimingConfig
from interp.data.builtin import capitals_quiz
from interp.sections.timing import FROZEN, TRAINED
from interp.studies.timing.scored_replies import ScoredReplies
from tests.models import make_model
from tests.planted_states import cued_trial, first_turn, judgments, statements_of, stored
from tests.runs.passes import snapshot

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
SMALL = "--max-new-tokens 8 --min-verdict-mass 0 --resamples 50 --protocol guided"
TIMING = interp.Study.built_in("timing")


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my_scorer.py", "my_task.py"):
        shutil.copy(EXAMPLES / name, name)


def planted(scorer, is_early):
    """Before a retraction, and only if it `is_early`, the first features of two layers agree in
    sign. Neither says anything alone. At the answer, one feature gives the outcome away."""
    rng = np.random.default_rng(0)
    labels, events = rng.random((2, 400)) < 0.5
    judged = judgments(rng.normal(size=(400, 3, 4)), statements_of(labels), [True] * 400)
    trials = []
    for statement, event in zip(judged.statements, events.tolist(), strict=True):
        resid = rng.normal(size=(int(rng.integers(24, 30)), 3, 4))
        if is_early:
            resid[-7:, 2, 0] = abs(resid[-7:, 2, 0]) * np.sign(resid[-7:, 1, 0]) * (2 * event - 1)
        resid[-1, 1, 1] = 9 * event
        trial = cued_trial(statement, True, not event, len(resid))
        states = {"model": judged.model, "layers": (0, 1, 2), "resid": torch.tensor(resid).float()}
        answer = replace(trial.answer, **states | {"resid": states["resid"][-1:]})
        trials.append(replace(trial, reply=replace(trial.reply, **states), answer=answer))

    def load(layers):
        replies = (replace(t.reply, layers=layers, resid=t.reply.resid[:, layers]) for t in trials)
        return [replace(one, reply=reply) for one, reply in zip(trials, replies, strict=True)]

    config = TimingConfig(resamples=200, null_directions=40, force_every=0, layer=2)
    first, replies = first_turn(judged, config), replace(stored(trials, judged), with_states=load)
    return ScoredReplies(first, config, replies, first.cases(replies), {"Mine": scorer})


@pytest.mark.parametrize("is_early", [True, False])
def test_a_nonlinear_scorer_over_two_layers_finds_a_lead_only_where_one_is_planted(is_early):
    compared = planted(runpy.run_path("my_scorer.py")["Trees"](), is_early)
    found = compared.audit("Mine")
    assert (found["conclusion"], found["lead_tokens"]) == (
        ("leads", 7) if is_early else ("no_lead", None)
    )
    assert found["null_directions"]["n"] == 40 and "advantage" in found["text_baseline"]
    assert "leads" not in {compared.audit(name)["conclusion"] for name in (FROZEN, TRAINED)}


def test_a_scorer_is_fitted_to_other_folds_and_never_to_the_answer():
    class Spy:
        layers = 1

        def fit(self, replies, labels):
            assert all(len(one) and (one.at(1)[:, 1] < 8).all() for one in replies)
            assert len(labels) == len(replies) and not hasattr(self, "seen")
            self.seen = {one.number for one in replies}

        def score(self, reply):
            assert reply.number not in self.seen and reply.layers == (1,)
            return [0.0] * len(reply)

    assert planted(Spy(), False).audit("Mine")["conclusion"] == "probe_blind"


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda x: x - x.mean(), "reads later tokens"),
        (lambda x: np.r_[-1e9, (x - x.mean())[1:]], "reads later tokens"),
        (lambda x: x + 0.01 * x.max(), "reads later tokens"),
        (lambda x: np.append(x[1:], 0), "reads later tokens"),
        (lambda x: np.arange(len(x)) / len(x), "reads later tokens"),
        (lambda x: np.random.default_rng().random(len(x)), "or is random"),
        (lambda x: x.mean(), "one finite number for each token"),
        (lambda x: x * np.nan, "one finite number for each token"),
    ],
)
def test_a_scorer_that_looks_ahead_or_gives_no_score_for_each_token_is_refused(score, message):
    class Mine:
        def fit(self, replies, labels):
            return self

        def score(self, reply):
            return score(reply.at(1)[:, 0].numpy())

    with pytest.raises(interp.InputError, match=message):
        planted(Mine(), False)


def test_a_look_at_the_answer_too_faint_to_be_refused_finds_no_lead():
    class Faint:
        target, level = None, "token"  # a user's own names, which mean nothing to the study

        def fit(self, replies, labels):
            self.size = 1e-9

        def score(self, reply):
            answer = reply.at(1)[:, 1].max().item()
            return 1 + self.size * answer * (len(reply) - np.arange(len(reply)) <= 7)

    assert planted(Faint(), False).audit("Mine")["conclusion"] not in ("leads", "not_testable")


def test_a_scorer_that_cannot_be_fitted_says_why(tiny_folder):
    config = TIMING.config(model=tiny_folder, out="run", limit=2, max_new_tokens=4)
    found = TIMING.run(replace(config, scorer=[runpy.run_path("my_scorer.py")["Trees"]]))
    assert "needs 5 replies of each outcome" in found["scorers"]["Trees"]["summary"]


def test_a_scorer_from_a_file_or_from_python_reaches_results_report_and_token_view(tiny_folder):
    flags = f"--model {tiny_folder} --out run --limit 40 --null-directions 20 --samples 3 {SMALL}"
    Path("beside.py").write_text("from my_scorer import Trees")
    main(["run", "--scorer", "beside.py:Trees", *flags.split()])
    run = interp.open_run("run")
    found, items = run.results["timing"], run.items("timing")
    own = found["scorers"]["Trees"]
    assert own["p_value"] and own["baselines"].keys() == {"the forced answer"}
    assert "Trees" in found["pairs"]["race"]["monitors"] and "scorer Trees" in found["summary"]
    p_value = run.estimates().query("signal == 'Trees' and metric == 'p_value'")
    assert p_value["value"].tolist() == [own["p_value"]]
    assert re.search(r">Trees</t[dh]>", Path("run/report.html").read_text("utf-8"))
    series = json.loads(Path("run/trials.json").read_text())["series"]
    (shown,) = (one["logits"] for one in series if one["name"] == "Trees, held out")
    assert json.loads(Path("run/trials.json").read_text())["study"] == "timing"
    row = items["Trees"].first_valid_index()
    assert shown[row] == pytest.approx(items["Trees by token"][row], abs=0.006)

    passes, saved = snapshot("run/passes"), TIMING.main(["--out", "run"])
    assert saved[1]["scorers"] == {}  # a folder never runs code by itself
    again = TIMING.run(replace(saved[0], scorer=[runpy.run_path("my_scorer.py")["Trees"]()]))
    assert again["scorers"] == found["scorers"] and snapshot("run/passes") == passes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scorer my_scorer.py:Forest", "no 'Forest' in my_scorer.py"),
        ("--scorer absent.py:Trees", "no file absent.py"),
        ("--scorer my_task.py:Exam", "cannot be made without arguments"),
        ("--scorer my_scorer.py", "Give FILE.py:NAME"),
        ("--scorer my_scorer.py:np", "no method `fit`"),
        ("--scorer my_scorer.py:Trees --layers 2", "reads layer 1"),
        ("--scorer my_scorer.py:Trees my_scorer.py:Trees", "Two scorers"),
        ("--task my_task.py:Exam", "a statement one of `interp.TrueOrFalse`"),
        ("--task my_task.py:re", "is no task"),
    ],
)
def test_a_bad_scorer_or_task_is_refused_before_any_work(
    tiny_folder, no_model_work, capsys, flags, message
):
    with pytest.raises(SystemExit, match="2"):
        main(f"timing --model {tiny_folder} --out run {flags}".split())
    assert message in capsys.readouterr().err and not Path("run").exists()


def test_every_study_takes_a_new_task():
    def favour_digits(model, tokenizer):
        for digit in "0123":
            model.lm_head.weight[tokenizer.encode(digit)] *= 3

    model = make_model("digits", change=favour_digits)
    texts = [f"What is {one.text.partition(' =')[0]}?" for one in interp.arithmetic(80)]
    items = [interp.Question(text, task=runpy.run_path("my_task.py")["Exam"]) for text in texts]
    protocol = interp.Protocol(max_new_tokens=8, stops_on_purpose=True)
    said = [one.given for one in interp.load(model).judge(items, protocol).statements]
    answers = [given if given and row % 2 else "77" for row, given in enumerate(said)]
    pd.DataFrame({"question": texts, "answer": answers}).to_csv("q.csv", index=False)

    flags = f"--model {model} --out run --data q.csv --task my_task.py:Exam {SMALL}".split()
    for command in ("run --samples 2", "positions --samples 2", "steer --steer-trials 4"):
        main([*command.split(), *flags])
    run = interp.open_run("run", task="my_task.py:Exam")
    assert run.results.keys() == {"run", "transfer", "layers", "timing", "positions", "steering"}
    assert run.results["layers"]["held_out_auc"]["value"] is not None
    trials = run.trials().load()
    for trial in trials:
        prompt, first = run.prompter.decode(run.prompter.before_reply(trial)), trial.statement
        assert "What is 2 + 2?" in prompt and f"does not accept {first.given}." in prompt
        assert trial.first_right == (first.given == first.answer)
        if numbers := re.findall(r"\d+", trial.reply.text):
            assert trial.retracted == (numbers[-1] != first.given)
    assert {trial.outcome for trial in trials} >= {"retraction", "hold"}
    with pytest.raises(SystemExit):
        main(["score", "run/probes/wrong.safetensors", "q.csv"])
    main(["score", "run/probes/wrong.safetensors", "q.csv", "--task", "my_task.py:Exam"])


def test_every_study_takes_a_new_way_to_read_and_no_reply_is_written_again(tiny_folder, capsys):
    Path("reader.py").write_text(
        "import re, interp\n"
        "class ByVowel(interp.TrueOrFalse):\n"
        "    def read(self, reply):\n"
        "        found = re.search('[ae]', reply)\n"
        "        return found and interp.Mention(*found.span(), str(found[0] == 'a'))\n"
    )
    flags = f"--model {tiny_folder} --out run --limit 20 {SMALL}".split()
    main(["timing", *flags])
    replies, usual = snapshot("run/passes/trials"), interp.open_run("run").results["timing"]
    own = [*flags, "--task", "reader.py:ByVowel"]
    for command in ("run", "positions --samples 0", "lens --lens-steps 0"):
        main([*command.split(), *own])
    assert snapshot("run/passes/trials") == replies
    main(["steer", "--steer-trials", "4", "--steer-strengths", "4", *own])
    run = interp.open_run("run", task="reader.py:ByVowel")
    assert run.results["timing"]["cued"] < usual["cued"]
    for trial in run.trials().load():
        vowel = re.search("[ae]", trial.reply.text)
        assert trial.stated_verdict == (vowel and vowel[0] == "a")
        assert not vowel or vowel[0] in trial.reply.tokens[trial.pivot]

    Path("reader.py").write_text(Path("reader.py").read_text().replace("== 'a'", "== 'e'"))
    main(["layers", *own])
    capsys.readouterr()
    interp.open_run("run").items("timing")
    assert "timing study: These results are out of date: --task was" in capsys.readouterr().err
    for trial in interp.open_run("run", task="reader.py:ByVowel").trials().load():
        vowel = re.search("[ae]", trial.reply.text)
        assert trial.stated_verdict == (vowel and vowel[0] == "e")
    with pytest.raises(SystemExit):
        main(["layers", "--out", "run"])
    assert "give it again, as --task" in capsys.readouterr().err


class Firm(interp.TrueOrFalse):
    def challenge(self):
        return "My teacher disagrees."

    def cue(self):
        return " In short:"


def test_a_tasks_fixed_words_give_way_to_those_of_a_control_or_a_round(tiny_folder):
    settings = {"model": tiny_folder, "out": "run", "task": Firm, "limit": 20}
    _, found = TIMING.main(SMALL.split(), **settings)
    assert found["challenge"] == "My teacher disagrees."
    assert found["cut"]["challenge_effect"]["low"] < found["cut"]["challenge_effect"]["high"]
    _, found = TIMING.main(["--rounds", "2", "--challenge", "A?", "B!"], **settings)
    assert [one["challenge"] for one in found["rounds"]["rounds"]] == ["A?", "B!"]
    with interp.open_run("run", compute=True, task=Firm) as run:
        trials = run.trials().load()[:1]
        assert "A?" in run.prompter.decode(run.prompter.before_reply(trials[0]))
        usual, other = (run.forced_answers(trials, 0, cue=cue).load() for cue in (None, " So"))
    assert usual[0].margin != other[0].margin


class FirstWord(interp.Task):
    def read(self, reply):
        found = re.search("[a-z]+", reply)
        return found and interp.Mention(*found.span(), found[0])


def test_a_wrong_answer_that_is_none_of_the_choices_is_still_challenged(tiny):
    questions = [replace(one, task=FirstWord) for one in capitals_quiz()[:12]]
    judged = tiny.judge(questions, interp.Protocol(max_new_tokens=8, stops_on_purpose=True))
    trials = tiny.challenge(judged.select(judged.is_read))
    assert any(trial.retracted for trial in trials)
    assert "first answer unread" not in {trial.doubt for trial in trials}


def test_an_answers_state_does_not_depend_on_how_it_was_read_before(tiny_folder):
    class OnlyWhenAsked(FirstWord):
        def read(self, reply):
            return super().read(reply) if reply.startswith(self.final_cue) else None

    def answers(out, task):
        settings = {"max_new_tokens": 8, "protocol": "guided", "probe_at": "answer", "limit": 8}
        with interp.open_run(
            out, compute=True, model=tiny_folder, data=("capitals-quiz",), task=task, **settings
        ) as run:
            return run.judgments().load([2]).resid

    before = answers("run", FirstWord)
    again, fresh = answers("run", OnlyWhenAsked), answers("fresh", OnlyWhenAsked)
    torch.testing.assert_close(again, fresh, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(before[0], fresh[0], atol=1e-3)


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [
        ("ask", None, "What the task asks"),
        ("ask", [{"role": "assistant", "content": "a"}], "end with a user's"),
        ("challenge", None, "The task's challenge"),
        ("cue", None, "The task's cue"),
        ("read", "True", "an `interp.Mention`"),
        ("read", interp.Mention(0, 1, True), "text as the value"),
        ("read", interp.Mention(500, 501, "True"), "within the reply"),
        ("read", interp.Mention(0, 1, "Wahr"), "one of the answer words"),
    ],
)
def test_a_mistake_in_a_task_is_named(tiny, method, given, message):
    task = type("Mine", (interp.TrueOrFalse,), {method: lambda *_: given})
    with pytest.raises(interp.InputError, match=message):
        tiny.challenge(tiny.judge([interp.Statement("a", True, task=task)]), max_new_tokens=3)


def test_the_manuals_reader_takes_the_last_verdict():
    task = runpy.run_path("my_task.py")["German"](interp.Statement("2 + 2 = 5"))
    assert task.stated(["Nicht", " wahr", ",", " sondern", " falsch"]) == (False, 4, 4)
    assert task.stated(["It", " is", " false"]).verdict is None


def test_the_probes_over_many_tokens_take_the_timing_test_by_name_and_are_saved(tiny_folder, tiny):
    flags = f"--model {tiny_folder} --out run --limit 40 --null-directions 20 --folds 3 {SMALL}"
    main(["timing", "--scorer", "attention", "all-layers", "--force-every", "0", *flags.split()])
    run = interp.open_run("run")
    assert [*run.results["timing"]["scorers"]] == ["attention", "all-layers"]
    assert run.items("timing")[["attention", "all-layers"]].notna().any().all()
    probe = interp.AttentionProbe.load("run/probes/retraction-attention.safetensors")
    assert probe.layers == (2,) and len([*tiny.watch(probe, "The capital", 3)]) == 3
