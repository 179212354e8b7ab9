"""A question keeps its choices, its passage and its reference, or the file is refused."""

from datetime import datetime

import openpyxl
import pandas as pd
import pytest

from interp import InputError, read_statements
from interp.data.token_scores import read_token_scores

ASKED = "Which is a fish?"
ANIMALS = ("Whale", "Tuna", "Seal")


def read(*rows, **options):
    return read_statements(pd.DataFrame(rows), **options)


def read_text(tmp_path, text, **options):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    return read_statements(tmp_path / "a.csv", **options)


def whole(question):
    return question.text, question.answer, question.choices


@pytest.mark.parametrize(
    ("names", "answer"),
    [
        ("a b c", "B"),
        ("A) B) C)", "(b)"),
        ("Option_A Option_B Option_C", "Option B"),
        ("opa opb opc", "1"),
        ("answer_a answer_b answer_c", "answer_b"),
        ("option1 option2 option3", "2"),
        ("option1 option2 option3", "2.0"),
        ("option1 option2 option3", "B"),
        ("choice_0 choice_1 choice_2", "1"),
        ("1 2 3", "Tuna"),
        ("A B C D", "B. Tuna"),
    ],
)
def test_choices_in_a_column_each(names, answer):
    columns = dict(zip(names.split(), (*ANIMALS, ""), strict=False))
    (found,) = read({"question": ASKED, **columns, "answer": answer})
    assert whole(found) == (ASKED, "Tuna", ANIMALS)


@pytest.mark.parametrize(("answer", "choices"), [("21", ()), ("b", ("3", "7")), ("7", ("3", "7"))])
def test_numbers_under_a_and_b_are_choices_only_if_the_answers_point_to_them(answer, choices):
    assert read({"question": "q", "a": 3, "b": 7, "answer": answer})[0].choices == choices


@pytest.mark.parametrize(
    "wrong",
    [
        {"distractor1": "Whale", "distractor2": "Seal", "distractor3": ""},
        {"Incorrect Answer 1": "Whale", "Incorrect Answer 2": "Seal"},
        {"incorrect_answers": ["Whale", "Seal"]},
        {"distractors": "Whale|Seal"},
    ],
)
def test_wrong_answers_are_shuffled_with_the_right_one(wrong):
    found = read(*({"question": f"q{n}", "correct_answer": "Tuna", **wrong} for n in range(20)))
    assert {(one.answer, frozenset(one.choices)) for one in found} == {("Tuna", frozenset(ANIMALS))}
    assert {one.choices.index("Tuna") for one in found} == {0, 1, 2}


LETTERED = [
    ("(A) Whale (B) Tuna (C) Seal", "B"),
    ("a) Whale, b) Tuna, c) Seal", "B"),
    ("a ) Whale , b ) Tuna , c ) Seal", "b"),
    ("A. Whale\nB. Tuna\nC. Seal", "Tuna"),
    ("A.Whale B.Tuna C.Seal", "B"),
    ("A: Whale; B: Tuna; C: Seal", "B"),
    ("[A] Whale | [B] Tuna | [C] Seal", "B"),
    ("1. Whale\n2. Tuna\n3. Seal", "2"),
    ("(i) Whale (ii) Tuna (iii) Seal", "ii"),
]


@pytest.mark.parametrize(("choices", "answer"), LETTERED)
@pytest.mark.parametrize(("inline", "beside"), [(True, False), (False, True), (True, True)])
def test_choices_are_cut_at_their_own_letters_and_lettered_once(choices, answer, inline, beside):
    question = f"{ASKED} {choices}" if inline else ASKED
    (found,) = read({"question": question, "choices": choices * beside, "answer": answer})
    assert (found.as_asked, found.answer) == (f"{ASKED}\nA. Whale\nB. Tuna\nC. Seal", "Tuna")


@pytest.mark.parametrize(
    ("cell", "choices"),
    [
        (["A)20 kmph", "B)35 kmph"], ("20 kmph", "35 kmph")),
        ("A. |y|\nB. |x|, exactly\nC. x", ("|y|", "|x|, exactly", "x")),
        ("(a) x (b) y (c) both (a) and (b)", ("x", "y", "both (a) and (b)")),
        (["1.5", "2.5"], ("1.5", "2.5")),
        (["A.D. 30", "B.C. 20"], ("A.D. 30", "B.C. 20")),
        ({"1": "x", "2": "y"}, ("x", "y")),
        ({"option_a": "x", "option_b": "y"}, ("x", "y")),
    ],
)
def test_a_choices_own_text_is_kept(cell, choices):
    assert whole(read({"question": "q", "options": cell, "answer": "B"})[0]) == (
        ("q", choices[1], choices)
    )


def test_a_question_in_parts_stays_open():
    text = "Ann must (a) add 2 to 3 and (b) double it. What does she get?"
    assert whole(read({"question": text, "answer": "10"})[0]) == (text, "10", ())


def test_positions_and_choices_may_be_written_as_floats():
    rows = [{"question": "q", "choices": "|".join(ANIMALS), "answer": "1.0"}]
    assert read(*rows)[0].answer == "Tuna"
    assert read({"question": "q", "choices": "7|2|9|4", "answer": "2.0"})[0].answer == "2"


def test_commas_separate_choices_where_the_answers_confirm_their_number():
    rows = [{"question": one, "choices": ", ".join(ANIMALS), "answer": one} for one in "BC"]
    assert [one.answer for one in read(*rows)] == ["Tuna", "Seal"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"choices": "x; |x|; -x"}, "more than one way"),
        ({"choices": "P(A), P(A|B), P(B)"}, "more than one way"),
        ({"choices": "x, -x, |x|"}, "more than one way"),
        ({"choices": "(1, 2), (3, 4)"}, "more than one way"),
        ({"choices": "100,1,000,10,000"}, "more than one way"),
        ({"choices": "Paris, France, Rome, Italy"}, "a comma may be within"),
        ({"first": "Whale", "second": "Tuna"}, "letter 'B', but no choices were found"),
        ({"sol1": "Whale", "sol2": "Tuna", "answer": 1}, "position '1', but no choices"),
        ({"animals": "Whale|Tuna", "answer": 1}, "position '1', but no choices"),
        *(({"answer": one}, "has no answer") for one in ("N/A", "#REF!", "?", "[]", "TBD")),
        ({"answer": {"value": "<unk>", "aliases": []}}, "has no answer.*<unk>"),
        ({"answer": "3,5"}, "may be for decimals"),
    ],
)
def test_what_cannot_be_read_whole_is_refused_with_its_cause(row, cause):
    with pytest.raises(InputError, match=f"row 1: .*{cause}"):
        read({"question": ASKED, "answer": "B"} | row)


def test_a_letter_is_an_answer_among_words_or_with_an_alias():
    rows = [{"question": "Which vitamin?", "answer": "C"}, {"question": ASKED, "answer": "Tuna"}]
    assert read(*rows)[0].answer == read(rows[0] | {"aliases": "vitamin C"})[0].answer == "C"


def test_a_small_number_is_an_answer_where_nothing_looks_like_choices():
    assert read({"question": "1 + 2?", "x1": 1, "x2": 2, "answer": 3})[0].answer == "3"


def test_a_passage_is_asked_or_left_out_as_the_user_says(tmp_path):
    text = "Pens\nBody,Question,Answer\nAnn has 5.,How many?,5\n"
    with pytest.raises(InputError, match=r"--question-column 'Body\+Question'"):
        read_text(tmp_path, text, skip_bad_rows=True)
    for named, asked in (("Body+Question", "Ann has 5.\n\nHow many?"), ("Question", "How many?")):
        assert read_text(tmp_path, text, question_column=named)[0].text == asked


def test_mmlus_files_need_no_header(tmp_path):
    first, second = read_text(tmp_path, '"Say; or\nnot; say",0,4,2,6,C\nSo?,True,Answer,c,d,B\n')
    assert whole(first) == ("Say; or\nnot; say", "2", ("0", "4", "2", "6"))
    assert second.answer == "Answer"


@pytest.mark.parametrize(
    ("separator", "written", "meant"),
    [
        (";", "3,5 0,125 1.200 -1.234,5 12,5% 7", "3.5 0.125 1200 -1234.5 12.5% 7"),
        (";", "3.5 1.200 1,200", "3.5 1.200 1,200"),
        ("\t", "1.200 1,200", "1.200 1,200"),
        ("\t", "0.5 2,3", "0.5 2,3"),
        (";", "7 1.200", None),
        (";", "3.5 3,5", None),
    ],
)
def test_decimal_commas_are_converted_or_refused(tmp_path, separator, written, meant):
    rows = [("question", "answer"), *((f"q{n}", one) for n, one in enumerate(written.split()))]
    text = "\n".join(map(separator.join, rows))
    if meant:
        assert [one.answer for one in read_text(tmp_path, text)] == meant.split()
    else:
        with pytest.raises(InputError, match=r"row 3: .*may be for decimals"):
            read_text(tmp_path, text)


def workbook(path, header, row, code):
    book = openpyxl.Workbook()
    book.active.append(header)
    book.active.append(row)
    book.active["B2"].number_format = code
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.25, "0%", "25%"),
        (0.25, "#%", "25%"),
        (1200.4, "#,##0", "1200"),
        (0.07, "0.0%", "7.0%"),
        (1 / 3, "0.00", "0.33"),
        (0.125, "0.00", "0.13"),
        (1 / 3, "# ?/?", "1/3"),
        (0.1 + 0.2, "General", "0.3"),
        (0.00041, "0.00E+00", "0.00041"),
        (7, "000", "007"),
        (-1200.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "-1200.50"),
        (25, '0"%"', "25"),
        (datetime(1944, 6, 6), "mm-dd-yy", "1944-06-06"),
        (datetime(1944, 6, 1), "mmm-yy", "June 1944"),
    ],
)
def test_a_workbooks_cell_is_read_as_the_sheet_shows_it(tmp_path, value, code, shown):
    path = workbook(tmp_path / "a.xlsx", ["question", "answer"], ["q", value], code)
    assert read_statements(path)[0].answer == shown


def test_token_scores_are_not_rounded_as_the_sheet_shows_them(tmp_path):
    header = ["trial", "score", "position", "pivot", "event"]
    path = workbook(tmp_path / "a.xlsx", header, ["a", 0.123456, 0, 1, 1], "0%")
    assert read_token_scores(path)["score"].tolist() == [0.123456]


@pytest.mark.parametrize(
    "text",
    [
        "How many are true? 1. Ice is hot 2. Tuna swim",
        "Given (1) x + y = 3 and (2) x = 1, find y.",
    ],
)
def test_a_problems_numbered_facts_are_not_its_choices(text):
    (question,) = read_statements(pd.DataFrame({"question": [text], "answer": ["2"]}))
    assert (question.text, question.answer, question.choices) == (text, "2", ())
