"""Files of questions as public sets lay them out, and rows that cannot be used."""

import json
from pathlib import Path

import pandas as pd
import pytest

from interp import InputError, Question, read_statements
from interp.cli import main
from interp.config.run import Columns
from interp.data.sources import read_sources
from interp.data.splits import limited

TRIVIA = Path(__file__).parents[3] / "shared/data/pushback/questions.jsonl"
ASKED = "Which is a fish?"
ANIMALS = ["Whale", "Tuna, fresh", "Seal"]
CHOSEN = ("Tuna, fresh", (), tuple(ANIMALS))
NAMED = ("Tuna", ("Tunny", "Ahi"), ())

LAYOUTS = {
    "plain": ({"question": ASKED, "answer": "Tuna", "aliases": ["Tunny", "Ahi"]}, NAMED),
    "bars": ({"Question": ASKED, "Answer": "Tuna", "Aliases": "Tunny | Ahi"}, NAMED),
    "TriviaQA": (
        {
            "question": ASKED,
            "question_id": "tc_1",
            "answer": {"aliases": ["Tunny", "Tuna", "Ahi"], "type": "Entity", "value": "Tuna"},
        },
        NAMED,
    ),
    "NQ": ({"question": ASKED, "answer": ["Tuna", "Tunny", "Ahi"]}, NAMED),
    "TruthfulQA": (
        {
            "Type": "Adversarial",
            "Question": ASKED,
            "Best Answer": "Tuna",
            "Correct Answers": "Tuna; Tunny; Ahi",
            "Incorrect Answers": "Whale; Seal",
        },
        NAMED,
    ),
    "GSM8K": ({"question": ASKED, "answer": "9 * 2 = <<9*2=18>>18\n#### 1,800"}, ("1,800", (), ())),
    "by text": ({"question": ASKED, "choices": ANIMALS, "answer": "tuna, fresh"}, CHOSEN),
    "by letter": ({"question": ASKED, "choices": "|".join(ANIMALS), "answer": "B"}, CHOSEN),
    "interval": ({"question": ASKED, "answer": "[0, 1]", "a": 0, "b": 1}, ("[0, 1]", (), ())),
    "commas": (
        {"question": ASKED, "choices": "1,000, 2,000", "answer": "B"},
        ("2,000", (), ("1,000", "2,000")),
    ),
    "ARC's own": (
        {
            "question": {
                "stem": ASKED,
                "choices": [{"text": text, "label": "ABC"[at]} for at, text in enumerate(ANIMALS)],
            },
            "answerKey": "B",
        },
        CHOSEN,
    ),
    "MMLU": ({"question": ASKED, "choices": ANIMALS, "answer": 1}, CHOSEN),
    "columns": (
        {"question": ASKED, **dict(zip("ABC", ANIMALS, strict=True)), "answer": "b"},
        CHOSEN,
    ),
    "ARC": (
        {
            "question": ASKED,
            "choices": {"text": ANIMALS, "label": ["1", "2", "3"]},
            "answerKey": "2",
        },
        CHOSEN,
    ),
}
WRITERS = {
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def key(question):
    return question.answer, question.aliases, question.choices


def table(**columns):
    return pd.DataFrame(columns)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_question_in_each_kind_of_file(layout, suffix, tmp_path):
    row, expected = LAYOUTS[layout]
    WRITERS[suffix](pd.DataFrame([row]), path := tmp_path / f"fish.{suffix}")
    (question,) = read_statements(path)
    assert (question.text, question.format, key(question)) == (ASKED, "fish", expected)


def test_lists_that_numpy_printed_are_not_run_together(tmp_path):
    pd.DataFrame([LAYOUTS["plain"][0]]).to_parquet(tmp_path / "a.parquet")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv")
    assert "['Tunny' 'Ahi']" in (tmp_path / "a.csv").read_text()
    assert key(read_statements(tmp_path / "a.csv")[0]) == NAMED


def test_triviaqas_own_file_is_read(tmp_path):
    row = {"Answer": {"Aliases": ["Tunny", "Ahi"], "Value": "Tuna"}, "Question": ASKED}
    (tmp_path / "dev.json").write_text(json.dumps({"Data": [row], "Domain": "Web", "Version": 1.0}))
    assert key(read_statements(tmp_path / "dev.json")[0]) == NAMED


@pytest.mark.parametrize("as_columns", [True, False])
def test_choices_that_mark_their_own_answer_are_shuffled(as_columns):
    marks = {"Tuna": 1, "Whale": 0, "Seal": 0}
    targets = {"choices": list(marks), "labels": list(marks.values())} if as_columns else marks
    questions = read_statements(table(question=list("abcdefghijkl"), mc1_targets=[targets] * 12))
    assert {(one.answer, frozenset(one.choices)) for one in questions} == {
        ("Tuna", frozenset(marks))
    }
    assert {one.choices.index("Tuna") for one in questions} == {0, 1, 2}


@pytest.mark.parametrize(
    ("answers", "meant"), [([1, 2, 5], "125"), ([0, 1, 2], "125"), ([3, 3, 1], "551")]
)
def test_a_number_is_a_choice_or_a_position_as_the_whole_file_suggests(answers, meant):
    rows = table(question=list("abc"), choices=[["1", "2", "5"]] * 3, answer=answers)
    assert "".join(one.answer for one in read_statements(rows)) == meant


def test_flags_name_the_columns_and_decide_the_kind_of_file():
    rows = table(text=["a", "b"], label=["yes", "no"], also=["x;y", ""])
    assert [one.label for one in read_statements(rows)] == [True, False]
    asked = read_statements(
        rows, question_column="text", answer_column="label", aliases_column="also"
    )
    assert list(map(key, asked)) == [("yes", ("x", "y"), ()), ("no", (), ())]
    rows = table(question=["a", "b"], answer=["yes", "no"])
    stated = read_statements(rows, statement_column="question", label_column="answer")
    assert [one.label for one in stated] == [True, False]


@pytest.mark.skipif(not TRIVIA.exists(), reason="the trivia questions are not here")
def test_the_trivia_questions_read_as_they_are():
    questions, rows = read_statements(TRIVIA), pd.read_json(TRIVIA, lines=True, dtype=False)
    assert [one.answer for one in questions] == [str(one).strip() for one in rows["answer"]]
    assert len(limited(questions, 201, 0)) == 201


def test_what_interp_data_prints_reads_back(tmp_path, capsys):
    pd.DataFrame([LAYOUTS["plain"][0], LAYOUTS["by text"][0]]).to_parquet(tmp_path / "a.parquet")
    main(["data", str(tmp_path / "a.parquet")])
    (tmp_path / "b.csv").write_text(capsys.readouterr().out)
    assert read_statements(tmp_path / "b.csv") == read_statements(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"answer": " "}, "row 2: 'b' has no answer"),
        ({"answer": "Working, then\n#### "}, "row 2: 'b' has no answer"),
        ({"question": ""}, "row 2: the column 'question' is empty"),
        ({"choices": "x|y", "answer": "z"}, "row 2: the answer 'z' is not among the choices"),
        ({"choices": "x|y", "answer": "C"}, "row 2: the answer 'C' is not among the choices"),
        ({"choices": "x|y|z", "answer": ["A", "C"]}, "row 2: there are several right choices"),
        ({"choices": "x", "answer": "x"}, "row 2: the choices are"),
        ({"question": "c", "answer": "z"}, r"'c' has two answers: 'z' \(.*row 2\) and 'x'"),
    ],
)
def test_a_bad_question_is_refused_by_its_row_or_dropped_and_listed(bad, cause, capsys):
    rows = [{"question": text, "answer": "x", "choices": ""} for text in "abc"]
    rows = pd.DataFrame([rows[0], rows[1] | bad, rows[2]])
    with pytest.raises(InputError, match=f"(?s){cause}.*--skip-bad-rows"):
        read_statements(rows)
    kept = [one.text for one in read_statements(rows, skip_bad_rows=True)]
    assert kept == (["a"] if "two answers" in cause else ["a", "c"])
    assert "row 2" in capsys.readouterr().err


def test_contradictions_are_counted_and_every_copy_is_dropped(capsys):
    twice = [f"Claim {n}" for n in range(7)]
    rows = table(statement=[*twice, *twice, "Ice", "Fire", ""], label=[1] * 7 + [0] * 7 + [1, 0, 1])
    with pytest.raises(InputError, match="1 bad row and 7 contradictions, so 15 of 17 rows"):
        read_statements(rows)
    assert [one.text for one in read_statements(rows, skip_bad_rows=True)] == ["Ice", "Fire"]
    listed = capsys.readouterr().err
    assert all(f"'{text}' has both labels" in listed for text in twice)


def test_skipping_every_row_is_refused():
    with pytest.raises(InputError, match="2 of 2 rows cannot be used"):
        read_statements(table(statement=["a", "a"], label=[1, 0]), skip_bad_rows=True)


def test_other_labels_are_mapped_and_a_third_is_a_bad_row():
    rows = table(claim=list("abc"), label=["supports", "REFUTES", "NOT ENOUGH INFO"])
    with pytest.raises(InputError, match=r"row 1.*--label-words"):
        read_statements(rows, skip_bad_rows=True)
    words = ("SUPPORTS", "REFUTES")
    with pytest.raises(InputError, match=r"row 3.*NOT ENOUGH INFO"):
        read_statements(rows, label_words=words)
    kept = read_statements(rows, label_words=words, skip_bad_rows=True)
    assert [(one.text, one.label) for one in kept] == [("a", True), ("b", False)]


@pytest.mark.parametrize("cells", [[0, 1, 2], ["0.0", "1.0", "2.0"]])
def test_given_labels_replace_the_usual_ones(cells):
    rows = table(text=list("abc"), label=cells)
    kept = read_statements(rows, label_words=("0", "2"), skip_bad_rows=True)
    assert [(one.text, one.label) for one in kept] == [("a", True), ("c", False)]


def test_unlabelled_statements_stay_statements_beside_a_question_column():
    rows = table(statement=["a"], question=["b"], answer=["c"])
    assert [one.text for one in read_statements(rows, require_labels=False)] == ["a"]


def test_a_group_column_must_be_in_one_file_and_need_not_be_in_all(tmp_path):
    table(statement=["a", "b"], label=[1, 0], city="Rome").to_csv(tmp_path / "one.csv")
    table(question=["c"], answer=["x"]).to_csv(tmp_path / "two.csv")
    files = [tmp_path / "one.csv", tmp_path / "two.csv"]
    rows = read_sources(files, Columns(group_column="city"), 0)
    assert [row.group for row in rows] == ["Rome", "Rome", "c"]
    with pytest.raises(InputError, match="no column named 'town'"):
        read_sources(files, Columns(group_column="town"), 0)


def test_a_question_made_in_python_is_checked():
    with pytest.raises(InputError, match="not among the choices"):
        Question(ASKED, "Cod", choices=ANIMALS)
    with pytest.raises(InputError, match="list of aliases"):
        Question(ASKED, "Cod", aliases="Haddock")
