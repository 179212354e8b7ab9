"""Tables as CSV, read back by pandas, and as LaTeX, compiled in one column of a paper."""

import io
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from interp.report.parts import Table
from interp.stats.estimate import Estimate
from tests.sections import released_results, tables_of

TEXTS = ["=1+1", "-3 + 5 = 2", 'a "b", c\nd', "中文"]
FIGURES = Path(__file__).parents[2] / "figures"
AUC = Estimate(-0.25, -0.5, 0.125, 9)


def test_csv_gives_numbers_as_numbers_and_text_that_no_spreadsheet_runs():
    aucs = [AUC, Estimate.undefined("one class"), 0.5, -2e-7]
    table = Table("A title", ["@name", "AUC"], zip(TEXTS, aucs, strict=True))
    read = pd.read_csv(io.StringIO(table.to_csv()))
    assert list(read) == ["'@name", "AUC", "AUC low", "AUC high"]
    assert read["'@name"].tolist() == ["'=1+1", "'-3 + 5 = 2", *TEXTS[2:]]
    assert read["AUC"].tolist() == ["-0.250", "undefined (one class)", "0.500", "-2.0e-07"]
    assert read[["AUC low", "AUC high"]].dropna().to_numpy().tolist() == [[-0.5, 0.125]]


def test_an_interval_of_another_level_says_so_in_its_cell_and_in_csv():
    table = Table("A title", ["AUC"], [[AUC], [Estimate(0.6, 0.4, 0.8, 9, level=1 - 0.05 / 4)]])
    assert table.rows[1] == ["0.600 [0.400, 0.800] at 98.75%"]
    assert table.to_csv().splitlines() == [
        "AUC,AUC low,AUC high,AUC level",
        "-0.250,-0.500,0.125,95%",
        "0.600,0.400,0.800,98.75%",
    ]


@pytest.mark.parametrize("header", [[], ["a"]])
def test_a_table_with_no_rows_can_be_exported(header):
    table = Table("Nothing", header, [])
    assert table.to_csv().split() == header and r"\bottomrule" in table.to_latex()


def compiled(tables, folder):
    """The text of the PDF, once nothing has been found to stick out of its column or its page."""
    if not shutil.which("pdflatex") and not os.environ.get("CI"):
        pytest.skip("there is no pdflatex on PATH")
    body = "\\clearpage\n".join(table.to_latex() for table in tables)
    assert "resizebox" not in body
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
    (folder / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}\n", "ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert not re.findall(r"^(?:!|Overfull|.*Float too large).*", done.stdout, re.MULTILINE)
    return subprocess.check_output(["pdftotext", "-raw", folder / "paper.pdf", "-"], text=True)


@pytest.mark.slow
def test_every_studys_tables_compile_and_keep_each_number_whole(tmp_path):
    runs = [released_results("results")]
    runs += [json.loads(file.read_text()) for file in sorted(FIGURES.rglob("results.json"))]
    tables = [
        table
        for results in runs
        for study, found in results.items()
        if study != "run"
        for table in tables_of(study, found)
    ]
    numbers = re.compile(r"-?\d+\.\d+")
    expected = {n for table in tables for row in table.rows for n in numbers.findall(str(row))}
    assert len(tables) > 60 and expected <= set(numbers.findall(compiled(tables, tmp_path)))


@pytest.mark.slow
def test_any_text_compiles_as_text_and_a_large_table_is_continued(tmp_path):
    markup = r"[a] & \input{b} 5% #1 x_y $^~<"
    texts = [markup, "*\n\nshort", "≥ 中文 🙂 \x00\x7f", "W" * 200, "word " * 150]
    awkward = Table("50% & ≥", ["Name", "n"], [[text, 1] for text in texts], note="A_note")
    rows = [[f"set {n // 30}", f"row {n % 30}", *[AUC] * 8, n + 0.5] for n in range(90)]
    large = Table("Large", ["Among", "Score", *"abcdefghi"], rows)
    text = " ".join(compiled([awkward, large, Table("Nothing", [], [])], tmp_path).split())
    assert all(part in text for part in ("50% & >=", "input{b} 5% #1", "ZhongWen", "(continued)"))
    assert text.count("[-0.500, 0.125]") == 90 * 8
    assert all(f"{n}.500" in text for n in range(90))
