import json

from interp.report.page import run_facts
from interp.report.parts import Table
from interp.report.terminal import print_table
from interp.reporting import print_findings
from interp.results import RULES

TYPED = "[bold]a[/red] :smile: \\[b]"


def test_findings_go_to_output_and_warnings_to_errors_as_typed(capsys, tmp_path):
    audit = {"summary": f"It led in {TYPED}.", "warnings": [f"Few in {TYPED}\x1b[2J"]}
    results = {"run": {"model": "org/[tiny]"}, "audit": audit | {"rules": RULES}}
    (tmp_path / "results.json").write_text(json.dumps(results))
    print_findings(tmp_path)
    output, errors = capsys.readouterr()
    assert "Model: org/[tiny]" in output
    assert f"It led in {TYPED}." in output
    assert errors == f"Warning: Few in {TYPED}\\x1b[2J\n"


def test_a_piped_table_keeps_each_cell_whole(capsys):
    cells = [TYPED] + [f"0.{n}00 [0.100, 0.900]" for n in range(6)]
    print_table(Table(TYPED, [TYPED] * 7, [cells], note=TYPED))
    output = capsys.readouterr().out
    assert output.count(TYPED) == 10
    assert all(cell in output for cell in cells)


def test_studies_run_under_different_protocols_are_told_apart():
    timing = {"protocol": "guided", "retractions": 1200, "holds": 1, "unparsed": 0}
    facts = run_facts({"layers": {"protocol": "paper"}, "timing": timing})
    assert facts["Protocol"] == "paper (layers); guided (timing)"
    assert facts["Trials"] == "retractions 1,200, holds 1, unparsed 0"
