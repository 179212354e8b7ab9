import pandas as pd
import pytest

from interp.data.token_scores import read_token_scores
from interp.errors import InputError

FRAME = pd.DataFrame(
    {
        "trial": [2, 2, 10, 10],
        "position": [0, 1, 0, 1],
        "score": [0.25, -1.5, 1234.5, 1e-9],
        "pivot": [2, 2, 1, 1],
        "event": [1, 1, 0, 0],
        "stratum": ["NA", "NA", "007", "007"],
        "token": [" the", "NA", "\n", ","],
        "null_0": [0.5, 0.125, 3.0, -2.0],
        "baseline_asking": [1.5, 0.0, -0.25, 8.0],
        "revealed": [1, 1, 0, 0],
    }
)
SHUFFLED = FRAME.iloc[[3, 0, 2, 1]]
HEADER = "trial;position;score;pivot;event\n"

WRITERS = {
    "plain.csv": lambda path: SHUFFLED.to_csv(path),
    "german.csv": lambda path: SHUFFLED.rename(columns=str.upper).to_csv(
        path, sep=";", decimal=",", encoding="utf-16"
    ),
    "a.jsonl": lambda path: SHUFFLED.to_json(path, orient="records", lines=True),
    "a.parquet": lambda path: SHUFFLED.astype({"event": bool, "trial": float}).to_parquet(path),
    "a.xlsx": lambda path: SHUFFLED.to_excel(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_sorted_frame(tmp_path, name):
    WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(read_token_scores(tmp_path / name), FRAME)


@pytest.mark.parametrize(
    "cells", [("1,234.5", "-.5"), ("1.234,5", "\u22120,5"), ("1 234,5", "-,5")]
)
def test_thousands_are_read_where_the_column_leaves_no_doubt(tmp_path, cells):
    path = tmp_path / "a.csv"
    path.write_text(HEADER + f"a;0;{cells[0]};1;1\na;1;{cells[1]};1;1\n", encoding="utf-8")
    assert read_token_scores(path)["score"].tolist() == [1234.5, -0.5]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a;1;nan;1;1", "'score' holds 'nan'"),
        ("a;1;-inf;1;1", "'score' holds '-inf'"),
        ("a;1;;1;1", "'score' holds nothing"),
        ("a;1;high;1;1", "'score' holds 'high'"),
        ("a;1;1,234;1;1", "decimals or thousands"),
        ("a;0;1;1;1", "trial a repeats position 0"),
        ("a;1.5;1;1;1", "'position' holds '1.5'"),
        ("a;-1;1;1;1", "'position' holds '-1'"),
        ("a;1;1;2;1", "trial a changes its pivot from 1 to 2"),
        ("a;1;1;1;0", "trial a changes its event from 1 to 0"),
        ("b;0;1;1;2", "'event' holds '2'"),
        ("b;0;1;2;0", "trial b has its pivot at 2"),
        (";0;1;1;0", "'trial' is empty"),
    ],
)
def test_an_error_names_the_row(tmp_path, row, message):
    path = tmp_path / "a.csv"
    path.write_text(f"{HEADER}a;0;1;1;1\n{row}\n")
    with pytest.raises(InputError, match=rf"a\.csv, row 3: .*{message}"):
        read_token_scores(path)


def test_a_missing_column_and_a_bad_null_are_named():
    with pytest.raises(InputError, match="no column named 'pivot'"):
        read_token_scores(FRAME.drop(columns="pivot"))
    with pytest.raises(InputError, match="row 2: the column 'null_0'"):
        read_token_scores(FRAME.assign(null_0=[0, None, 0, 0]))


def test_an_empty_revealed_cell_means_the_pivot_and_a_changing_one_is_refused():
    found = read_token_scores(FRAME.assign(revealed=[None, None, 0, 0]))
    assert found["revealed"].tolist() == [2, 2, 0, 0]
    with pytest.raises(InputError, match="row 2: trial 2 changes its revealed from 1 to 0"):
        read_token_scores(FRAME.assign(revealed=[1, 0, 0, 0]))
