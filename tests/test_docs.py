"""The manual holds: its Python and notebook run on the smallest real model, its figures redraw."""

import json
import re
import runpy
import shlex
import shutil
import sys
from functools import cache
from io import StringIO
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest

import interp
from interp.cli import main
from tests.studies.planted_solver import planted_solver, write_problems

ROOT = Path(__file__).parents[1]
SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
# steering.md's study runs in the steering tests, on a model small enough for its whole grid.
APART = ("steering", "guard", "reasoning")
PAGES = [ROOT / "README.md", *(p for p in sorted(ROOT.glob("docs/*.md")) if p.stem not in APART)]
CODE = {page: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}

COMMANDS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/conversations.md").read_text(), re.DOTALL)

load_once = cache(interp.load)


def on_the_smallest(code):
    return re.sub(r"Qwen/[\w.-]+|HuggingFaceTB/[\w.-]+", SMALLEST, code)


@pytest.mark.parametrize("page", [page for page in PAGES if CODE[page]], ids=lambda page: page.name)
@pytest.mark.slow
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    monkeypatch.setattr(interp, "load", load_once, raising=False)
    rows = [(s.text, s.label, s.group) for s in interp.capitals(20)]
    pd.DataFrame(rows, columns=["statement", "label", "topic"]).to_excel("facts.xlsx", index=False)
    names = {}
    for code in CODE[page]:
        exec(on_the_smallest(code), names)


@pytest.mark.parametrize("block", COMMANDS, ids=lambda block: block.split()[1])
@pytest.mark.slow
def test_the_commands_for_conversations_run(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    for line in on_the_smallest(block).replace("\\\n", "").splitlines():
        # The smallest model fails its check as a grader.
        main([*shlex.split(line, comments=True)[1:], *["--grader", "aliases"] * ("run --" in line)])
    (results,) = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*/results.json"))
    assert all(found["summary"] for name, found in results.items() if name != "run")


@pytest.mark.slow
def test_the_walk_from_a_csv_to_a_guard_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    page = on_the_smallest((ROOT / "docs/guard.md").read_text())
    commands, code = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    for line in commands.splitlines():
        command, _, file = line.partition(" > ")
        main([*shlex.split(command)[1:], *["--layers", "10", "20"] * ("layers" in command)])
        printed = capsys.readouterr().out
        if file:
            Path(file).write_text(printed)
    assert len(pd.read_csv(StringIO(printed))[["reply", "score", "accepted"]].dropna()) == 3
    exec(code, {})
    assert capsys.readouterr().out.strip()


def test_the_walk_through_reasoning_runs(tmp_path, monkeypatch, capsys):
    """On a model with planted mistakes, since the smallest real one solves too little."""
    monkeypatch.chdir(tmp_path)
    write_problems(tmp_path / "gsm8k.jsonl", ["1"] * 12)
    page = (ROOT / "docs/reasoning.md").read_text()
    page = page.replace("HuggingFaceTB/SmolLM3-3B", planted_solver(tmp_path / "model", fault=4))
    command, code, _ = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    main([*shlex.split(command)[1:], "--step-tokens", "1"])
    exec(code, {})
    assert capsys.readouterr().out.splitlines()[-1] in ("1", "2")


@pytest.mark.slow
def test_the_notebook_runs_and_shows_a_token_view(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("ColoredTokens" in output.get("data", {}).get("text/html", "") for output in outputs)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", linked.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"


@pytest.mark.slow
def test_the_committed_figures_are_redrawn_from_the_results_alone(
    tmp_path, monkeypatch, real_figures
):
    committed = ROOT / "figures"
    shutil.copy(committed / "results.json", tmp_path)
    used = re.findall(r"figures/(\w+)\.png", (ROOT / "docs/results.md").read_text())
    monkeypatch.setattr(sys, "argv", ["figures", "--folder", str(tmp_path), "--only", *used])
    runpy.run_module("experiments.figures", run_name="__main__")
    drawn = [{file.name for file in folder.glob("*.p*")} for folder in (tmp_path, committed)]
    assert drawn[0] == drawn[1] and len(drawn[0]) == 2 * len(used) > 0
