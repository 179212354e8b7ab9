"""The reasoning study, on a model whose solutions go wrong at a known step."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import interp
from interp.cli import main
from interp.model.computer import Computer
from interp.sections.reasoning import (
    ANY_RIGHT,
    BUDGET,
    EXIT_PROBE,
    NEVER_STOPPING,
    ONE_SAMPLE,
    PROBE,
    STABLE,
    VOTE,
    WORDS,
)
from interp.studies.reasoning.exits import Exits, _right_at_cost
from tests.studies.planted_solver import STEPS, planted_solver, write_problems

FAULT, PROBLEMS, SAMPLES = 4, 40, 4
SCORER = """
class Capitals:
    layers = [1]

    def fit(self, replies, labels):
        assert {len(reply) for reply in replies} == {10} and len(replies) == len(labels)
        return self

    def score(self, reply):
        assert reply.layers == (1,) and len(reply.entropy) == len(reply.token_ids) == len(reply)
        return [float("J" in reply.tokens[: step + 1]) for step in range(len(reply))]
"""


def flags(folder, model, answers, *more):
    data = write_problems(folder / "problems.jsonl", answers)
    named = {"model": model, "data": data, "out": folder / "run", "samples": SAMPLES}
    named |= {"step-tokens": 1, "max-new-tokens": 20, "resamples": 200}
    return ["reasoning", *(x for n, one in named.items() for x in (f"--{n}", str(one))), *more]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reasoning")
    model = planted_solver(folder / "model", FAULT)
    (folder / "mine.py").write_text(SCORER)
    command = flags(folder, model, ["1"] * PROBLEMS, "--scorer", f"{folder}/mine.py:Capitals")
    main(command)
    with interp.open_run(folder / "run") as run:
        found, items = run.results["reasoning"], run.items("reasoning")
        yield SimpleNamespace(model=model, command=command, run=run, found=found, items=items)


def test_a_known_step_is_found(planted):
    found, items = planted.found, planted.items
    assert (found["right"], found["wrong"]) == (items.right.sum(), (~items.right).sum())
    assert list(~items.right) == ["J" in text for text in items.solution]
    assert found["steps"] == [*range(1, 9)]
    assert f"from right ones from step {FAULT}" in found["summary"]
    for scorer in found["scorers"].values():
        assert scorer["first_step"] == FAULT
        assert scorer["within_problem"][FAULT - 1]["value"] > 0.95
    # Case is lost on the classifier of characters, which sees only the answer itself.
    words = found["baselines"][WORDS]
    assert words["first_step"] is None and words["within_problem_at_end"]["value"] == 1


def test_the_aucs_are_scikit_learns(planted):
    items, found = planted.items, planted.found["scorers"][PROBE]
    items = items.assign(score=[own[1] for own in items[f"{PROBE} scores"]], wrong=~items.right)
    mixed = [own for _, own in items.groupby("question") if own.wrong.nunique() == 2]
    within = np.mean([roc_auc_score(own.wrong, own.score.round(9)) for own in mixed])
    assert found["within_problem"][1]["value"] == pytest.approx(within, abs=0.03)  # near ties
    assert found["within_problem"][1]["n"] == len(mixed) == planted.found["mixed_problems"]
    folds = [own for _, own in items.groupby("fold")]
    pairs = [own.wrong.sum() * (~own.wrong).sum() for own in folds]
    pooled = np.average([roc_auc_score(own.wrong, own.score) for own in folds], weights=pairs)
    assert found["pooled"][1]["value"] == pytest.approx(pooled)
    assert items.groupby("question").fold.nunique().max() == 1


def test_wrong_answers_settle_at_that_step_and_right_ones_at_the_start(planted):
    settled = planted.found["settled"]
    assert (settled["wrong"]["step"]["value"], settled["right"]["step"]["value"]) == (FAULT, 0)
    assert settled["wrong"]["share_of_tokens"]["value"] == pytest.approx(FAULT / STEPS)
    assert [one["value"] for one in settled["wrong"]["is_final"]] == [0] * FAULT + [1] * 5


def test_early_exit_pays_for_every_forced_answer(planted):
    exits, right = planted.found["early_exit"], planted.items.right.mean()
    cost = len(planted.run.prompter.codec.continuation("\n\nFinal answer: \\boxed{")) + 2

    def point(rule, setting):
        (one,) = (one for one in exits[rule] if one["setting"] == setting)
        return pytest.approx((one["accuracy"]["value"], one["tokens"]))

    assert point(NEVER_STOPPING, None) == (right, STEPS)
    assert point(BUDGET, 2) == (1, 2 + cost)  # before anything has gone wrong
    assert point(BUDGET, 6) == (right, 6 + cost)
    assert point(BUDGET, 20) == (right, STEPS)
    assert point(STABLE, 3) == (1, 3 + 3 * cost)
    stops = right * 4 + (1 - right) * (FAULT + 3)
    assert point(STABLE, 4) == (right, stops * (1 + cost))
    assert point(STABLE, 10) == (right, STEPS + (STEPS - 1) * cost)
    scores = planted.items[f"{EXIT_PROBE} scores"]
    stops = np.array([1 + np.argmax(np.append(own, 99) > np.log(9)) for own in scores])
    assert np.median(stops) == FAULT
    tokens = np.where(stops < STEPS, stops + cost, STEPS).mean()
    assert point(EXIT_PROBE, 0.9) == ((planted.items.right | (stops < FAULT)).mean(), tokens)


def test_a_rule_is_set_against_the_mixture_of_budgets_that_costs_as_much():
    each = [([0, 0], 10), ([1, 0], 30), ([0, 0], 60), ([1, 1], 50)]
    budgets = [Exits(np.array(right, float), np.full(2, cost)) for right, cost in each]
    assert _right_at_cost(budgets, 15).tolist() == [0.25, 0]
    assert _right_at_cost(budgets, 40).tolist() == [1, 0.5]
    assert _right_at_cost(budgets, 70).tolist() == [1, 1]


def test_picking(planted):
    shares = planted.items.groupby("question").right.mean().astype(float)
    picked = {name: one["accuracy"]["value"] for name, one in planted.found["picking"].items()}
    assert picked[ONE_SAMPLE] == picked["length"] == pytest.approx(shares.mean())
    assert picked[VOTE] == pytest.approx(((1 + np.sign(shares - 0.5)) / 2).mean())
    assert picked[PROBE] == picked["Capitals"] == picked[ANY_RIGHT] == (shares > 0).mean()


def test_only_the_scorers_layers_are_kept_and_nothing_is_computed_twice(planted, monkeypatch):
    solutions = planted.run.solutions(
        planted.run.statements(), SAMPLES, layers=[1, 2], step_tokens=1
    )
    assert solutions.load(None)[0].resid.shape[:2] == (STEPS, 2)
    with pytest.raises(interp.InputError, match="lacks"):
        planted.run.solutions(planted.run.statements(), SAMPLES, layers=[0], step_tokens=1)
    monkeypatch.setattr(Computer, "compute", lambda *_: pytest.fail("computed again"))
    main(planted.command)
    assert planted.run.results["reasoning"] == planted.found


def test_the_saved_probe_stops_a_watched_solution_where_it_goes_wrong(planted):
    subject, probe = interp.load(planted.model), planted.run.probe("reasoning-wrong")
    question, answers = planted.run.statements()[0], []
    for seed in range(6):
        watch = subject.watch(probe, question, max_new_tokens=20, temperature=1, seed=seed)
        tokens, scores = zip(*(next(watch) for _ in range(FAULT + 1)), strict=True)
        answers.append(watch.force())
        assert answers[-1] == "12"["J" in tokens] == "12"[scores[-1] > 0.5]
        assert not list(watch)
    assert set(answers) == {"1", "2"}


def test_the_token_view_has_each_problems_solutions_in_steps(planted):
    view = json.loads((planted.run.folder / "trials.json").read_text())
    first = [one for one in view["trials"] if one["item"] == 0]
    assert len(first) == SAMPLES and {one["outcome"] for one in first} == {"right", "wrong"}
    assert {len(one) for series in view["series"] for one in series["logits"]} == {STEPS}
    assert {one["commitment"] for one in first if one["outcome"] == "wrong"} == {FAULT - 1}
    rows = planted.run.estimates().query("metric == 'within_problem' and signal == @PROBE")
    assert list(rows.x) == planted.found["steps"]


def test_a_model_with_no_such_step_gives_nothing(tmp_path, capsys):
    main(flags(tmp_path, planted_solver(tmp_path / "model"), ["1", "2"] * (PROBLEMS // 2)))
    found = interp.open_run(tmp_path / "run").results["reasoning"]
    assert found["conclusion"] == "no_signal" and found["mixed_problems"] > 25
    signals = found["scorers"] | found["baselines"]
    assert {one["first_step"] for one in signals.values()} == {None}
    said = capsys.readouterr().err
    assert said.index("160 solutions will be written") < said.index("Running the reasoning")


@pytest.mark.parametrize(
    ("answer", "more", "counts", "message"),
    [
        ("3", [], (0, 72, 0), "always wrong"),
        ("1", ["--task", "{folder}/task.py:Lenient"], (72, 0, 0), "always right"),
        # The answer has been written by then, but the solution has not ended.
        ("1", ["--max-new-tokens", "9"], (0, 0, 72), "raise --max-new-tokens from 9"),
    ],
)
def test_one_sided_data_are_reported_early_and_no_answer_is_forced(
    planted, tmp_path, capsys, answer, more, counts, message
):
    (tmp_path / "task.py").write_text(
        "import interp\nclass Lenient(interp.Task):\n"
        "    def read(self, reply): return interp.Mention(0, 1, '1') if reply else None\n"
    )
    more = [one.format(folder=tmp_path) for one in more]
    main(flags(tmp_path, planted.model, [answer] * 18, *more))
    found = interp.open_run(tmp_path / "run").results["reasoning"]
    assert (found["right"], found["wrong"], found["unfinished"]) == counts
    assert found["conclusion"] == "not_testable" and message in found["summary"]
    (early,) = (line for line in capsys.readouterr().err.splitlines() if "So far" in line)
    assert "16 problems" in early and message in early
    assert not list(tmp_path.glob("run/passes/early_answers/*"))


def test_a_few_problems_give_counts_and_exits_but_no_test(planted, tmp_path):
    main(flags(tmp_path, planted.model, ["1"] * 2))
    found = interp.open_run(tmp_path / "run").results["reasoning"]
    assert found["conclusion"] == "not_testable" and found["scorers"] == {}
    assert set(found["early_exit"]) >= {BUDGET, STABLE}
    assert found["settled"]["wrong"]["forced_at"] == [*range(9)]
    assert "the probe cannot be fitted" in found["warnings"][0]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--data", "capitals"], "is a statement"),
        (["--samples", "1"], "Give 2 to"),
        (["--thinking", "on"], "no mode in which it reasons"),
        (["--max-new-tokens", "2000"], "lower --max-new-tokens"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(planted, tmp_path, capsys, more, message):
    with pytest.raises(SystemExit) as error:
        main(flags(tmp_path, planted.model, ["1"] * 6, *more))
    said = capsys.readouterr().err + str(error.value)
    assert message in said and "Loaded" not in said


def test_questions_must_be_given(planted, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["reasoning", "--model", planted.model, "--out", str(tmp_path)])
    assert "Give --data a file of questions" in capsys.readouterr().err
