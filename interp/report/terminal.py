"""Findings and tables in a terminal. Findings go to standard output, warnings to standard error."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from interp.config.run import RunConfig
from interp.report.parts import Table

PAPERS_MODEL = "Qwen2.5-7B-Instruct"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPED_WIDTH = 1000


def print_facts(facts: Mapping[str, str]) -> None:
    for label, value in facts.items():
        Console(soft_wrap=True).print(Text.assemble((f"{label}: ", "bold"), _plain(value)))


def print_paragraphs(title: str, paragraphs: Iterable[str]) -> None:
    console = Console(soft_wrap=True)
    console.print(_plain(f"\n{title}", "bold"), *map(_plain, paragraphs), sep="\n")


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        Console(soft_wrap=True, stderr=True).print(_plain(f"Warning: {warning}", "yellow"))


def print_table(table: Table) -> None:
    """Print `table`, an `interp.Table`, in full."""
    console = Console()
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD)
    for heading in table.header:
        # Folded, because a number that is cut short reads as another number.
        grid.add_column(_plain(heading), overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_plain, row))
    console.print(_plain(f"\n{table.title}", "bold"), soft_wrap=True)
    console.print(grid)
    if table.note:
        console.print(_plain(table.note), soft_wrap=True)


def print_beside_papers(
    title: str, config: RunConfig, rows: Iterable[tuple[str, Any, str]], note: str = ""
) -> None:
    """Print this run's numbers beside published ones.

    Args:
        title: The table's.
        config: The run's settings, from which its column is labelled.
        rows: Each a name, this run's value, and the published one.
        note: Printed below.
    """
    prompts = getattr(config, "placement", config.protocol)
    header = ["", f"This run: {config.model}, {prompts}", f"The paper: {PAPERS_MODEL}"]
    print_table(Table(title, header, rows, note))


def _plain(text: object, style: str = "") -> Text:
    """Text that neither rich nor the terminal reads as an instruction."""
    return Text(_CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], str(text)), style)
