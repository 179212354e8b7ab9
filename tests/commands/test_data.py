import csv
import io
import subprocess
import sys

from interp.commands.data import run
from interp.config.commands import DataConfig
from interp.data.reader import read_statements

CONTENT = 'claim,true\n-3 + 5 = 2,yes\n"=SUM(1,2) is 4",no\n\'tis 007,no\n@café,yes\n'


def test_the_output_reads_back_exactly(tmp_path, capsys):
    (tmp_path / "facts.csv").write_text(CONTENT, encoding="utf-8")
    statements = run(DataConfig(file=str(tmp_path / "facts.csv")))
    out, err = capsys.readouterr()
    assert out.startswith("statement,label,format,group\n-3 + 5 = 2,1,facts,-3 + 5 = 2\n")
    assert "--spreadsheet" in err
    (tmp_path / "again.csv").write_text(out, encoding="utf-8")
    assert read_statements(tmp_path / "again.csv") == statements


def test_for_a_spreadsheet_no_text_is_a_formula(tmp_path, capsys):
    (tmp_path / "facts.csv").write_text(CONTENT, encoding="utf-8")
    run(DataConfig(file=str(tmp_path / "facts.csv"), spreadsheet=True))
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    expected = ["'-3 + 5 = 2", "'=SUM(1,2) is 4", "'tis 007", "'@café"]
    assert [row["statement"] for row in rows] == [row["group"] for row in rows] == expected


def test_a_csv_needs_no_heavy_import_and_no_unicode_locale(tmp_path):
    (tmp_path / "facts.csv").write_text(CONTENT, encoding="utf-8")
    script = (
        "import sys; from interp.commands.data import DataConfig, run;"
        "sys.stdout.reconfigure(encoding='ascii'); run(DataConfig(file=sys.argv[1]));"
        "assert not {'torch', 'pandas', 'sklearn'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "facts.csv"], capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert "@café" in done.stdout.decode()
