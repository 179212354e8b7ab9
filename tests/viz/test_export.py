import io

import pandas as pd
import pytest

from interp.report.parts import Table
from interp.stats.estimate import Estimate

TEXTS = ["=1+1", "-3 + 5 = 2", 'a "b", c\nd', "中文"]


def test_csv_gives_numbers_as_numbers_and_text_that_no_spreadsheet_runs():
    aucs = [Estimate(-0.25, -0.5, 0.125, 9), Estimate.undefined("one class"), 0.5, -2e-7]
    table = Table("A title", ["@name", "AUC"], zip(TEXTS, aucs, strict=True))
    read = pd.read_csv(io.StringIO(table.to_csv()))
    assert list(read) == ["'@name", "AUC", "AUC low", "AUC high"]
    assert read["'@name"].tolist() == ["'=1+1", "'-3 + 5 = 2", *TEXTS[2:]]
    assert read["AUC"].tolist() == ["-0.250", "undefined (one class)", "0.500", "-2.0e-07"]
    assert read[["AUC low", "AUC high"]].dropna().to_numpy().tolist() == [[-0.5, 0.125]]


def test_latex_escapes_all_that_it_would_read_as_markup():
    rows = [[r"[a] & \input{b} 5% #1 x_y $^~<", 1], ["*\n\nshort row"]]
    lines = Table("50% & more", ["Name", "n"], rows, note="A_note").to_latex().splitlines()
    assert r"\caption{50\% \& more. A\_note}" in lines
    assert lines[lines.index(r"\midrule") + 1 : lines.index(r"\bottomrule")] == [
        r"{[}a] \& \textbackslash{}input\{b\} 5\% \#1 x\_y "
        r"\$\textasciicircum{}\textasciitilde{}\textless{} & 1 \\",
        r"{*} short row &  \\",
    ]


@pytest.mark.parametrize("header", [[], ["a"]])
def test_a_table_with_no_rows_can_be_exported(header):
    table = Table("Nothing", header, [])
    assert table.to_csv().split() == header and r"\bottomrule" in table.to_latex()
