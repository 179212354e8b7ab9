"""What docs/development.md promises of the package's shape."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

PACKAGE = Path(__file__).parents[1] / "interp"


def test_no_import_runs_in_a_circle():
    graph = grimp.build_graph("interp", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100  # raises on a circle


def test_no_study_tests_an_items_type():
    files = [
        file
        for name in ("studies", "sections", "scorers")
        for file in (PACKAGE / name).rglob("*.py")
    ]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    assert "Judgments" in names and not names & {"Question", "Answered", "is_question"}
