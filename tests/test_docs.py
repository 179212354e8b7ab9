"""The manual holds: its commands, Python and notebook run on the smallest real model."""

import re
import runpy
import shlex
import shutil
import sys
from functools import cache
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
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The README's commands are make's, and the results' take hours. Reasoning has a test of its own.
BLOCKS = {
    page: re.findall(
        rf"```({'python' if page.stem in ('README', 'results') else 'python|sh'})\n(.*?)```",
        page.read_text(),
        re.DOTALL,
    )
    for page in MANUAL
    if page.stem != "reasoning"
}
# The smallest model fails its check as a grader.
SMALLER = "--layers 8 20 --resamples 50 --grader aliases --max-new-tokens 12"
SMALLER_BY_COMMAND = {
    "run": "--limit 6 --samples 0 --force-every 0 --answer-samples 0",
    "layers": "--limit 80",
    "guard": "--limit 80",
    "timing": "--limit 60 --samples 0 --force-every 0 --null-directions 20",
    "steer": "--limit 60 --steer-trials 4",
    "positions": "--protocol guided --limit 12 --samples 0 --null-directions 20",
    "lens": "--lens-tokens 64 --lens-steps 0",
    "replay": "",
}

load_once = cache(interp.load)


def on_the_smallest(code):
    code = code.replace("arithmetic(80)", "arithmetic(8)")
    return re.sub(r"Qwen/[\w.-]+|HuggingFaceTB/[\w.-]+", SMALLEST, code)


def run_command(line, monkeypatch, capsys):
    """Returns what it printed."""
    command, _, file = line.partition(" > ")
    program, name, *flags = shlex.split(command)
    if program == "python":
        monkeypatch.setattr(sys, "argv", flags)
        runpy.run_module(flags[0], run_name="__main__")
    else:
        smaller = f"{SMALLER} {SMALLER_BY_COMMAND[name]}" if name in SMALLER_BY_COMMAND else ""
        main([name, *flags, *smaller.split()])
    printed = capsys.readouterr().out
    if file:
        Path(file).write_text(printed)
    return printed


@pytest.mark.parametrize("page", [page for page in BLOCKS if BLOCKS[page]], ids=lambda p: p.name)
@pytest.mark.slow
def test_a_pages_commands_and_python_run_in_order(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    monkeypatch.setattr(interp, "load", load_once, raising=False)
    names = {}
    for language, block in BLOCKS[page]:
        code = on_the_smallest(block)
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                assert run_command(line, monkeypatch, capsys)
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(code, names)


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 16_000


def test_the_walk_through_reasoning_runs(tmp_path, monkeypatch, capsys):
    """On a model with planted mistakes, since the smallest real one solves too little."""
    monkeypatch.chdir(tmp_path)
    write_problems(tmp_path / "gsm8k.jsonl", ["1"] * 12)
    page = (ROOT / "docs/reasoning.md").read_text()
    page = page.replace("HuggingFaceTB/SmolLM3-3B", planted_solver(tmp_path / "model", fault=4))
    command, code = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    main([*shlex.split(command)[1:], "--step-tokens", "1"])
    exec(code, {})
    assert capsys.readouterr().out.splitlines()[-1] in ("1", "2")


@pytest.mark.slow
def test_the_notebook_shows_a_token_view_and_ends_in_steering(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tour.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = on_the_smallest(cell.source)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("ColoredTokens" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert "Steering" in notebook.cells[-1].outputs[-1]["text"]


def test_links_between_pages_lead_somewhere():
    for page in [*MANUAL, ROOT / "CHANGELOG.md"]:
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
    drawn = [{file.name for file in folder.glob("*.png")} for folder in (tmp_path, committed)]
    assert drawn[0] == drawn[1] and len(drawn[0]) == len(used) > 0


def test_every_interval_in_the_results_is_the_reference_runs():
    saved = [
        interp.open_run(file.parent).estimates() for file in ROOT.glob("figures/**/results.json")
    ]
    known = {
        "{} [{}, {}]".format(*(format(scale * number, style) for number in row))
        for row in pd.concat(saved)[["value", "low", "high"]].dropna().to_numpy()
        for scale, style in ((1, ".2f"), (1, ".3f"), (1, ".0%"), (100, ".1f"))
    }
    text = (ROOT / "docs/results.md").read_text().replace(" points [", " [")
    given = re.findall(r"-?[\d.]+%? \[-?[\d.]+%?, -?[\d.]+%?\]", text)
    assert len(given) > 30 and [one for one in given if one not in known] == []
