"""From a folder's results to each study's section and figures, the report and the terminal."""

import hashlib
import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import matplotlib
from pydantic import TypeAdapter

from interp.arguments import as_instance, wrong_type
from interp.config.studies import BUILT_IN
from interp.errors import InputError
from interp.report.page import Section, run_facts, write_report_page
from interp.report.parts import Curve, Plot, Replies, Table, Takeaway, cell
from interp.report.rows import Rows
from interp.report.terminal import print_facts, print_paragraphs, print_warnings
from interp.report.views import every_result
from interp.results import OLDER_RULES, OUT_OF_DATE, STAMP, by_older_rules, from_json, to_json
from interp.store.files import REPORT, read_finished, write_json

OLDER_RELEASE = f"{OUT_OF_DATE}{OLDER_RULES}. Run this again; any stored passes are reused."

Shown = Any
"""A `Study`, or anything else with its name, title, about, report, takeaway and headline."""


def write_report(folder: Path | str, studies: Sequence[Shown] = (), redraw: bool = False) -> Path:
    """Write figures/ and report.html, and return the page's path.

    A built-in study whose results have not changed keeps its figures, unless `redraw` is set. An
    outside study is drawn if it is among `studies`, and otherwise shown as it was last drawn.
    If a study cannot be drawn, the page is written all the same, and then the error is raised.
    """
    folder, given = Path(folder), {study.name: study for study in studies}
    results = read_as_shown(folder)
    (folder / REPORT).unlink(missing_ok=True)  # so that no page is ever older than the results
    for record in folder.glob("figures/.*.json"):
        if (name := record.stem[1:]) not in results:
            _erase(folder, name)
    drawn = {name: saved_section(folder, name, results[name]) for name in results if name != "run"}
    try:
        for name, saved in drawn.items():
            if name in BUILT_IN and (redraw or not saved):
                drawn[name] = _draw(built_in(name, results[name]), results[name], folder)
            elif name in given and name not in BUILT_IN:
                drawn[name] = _draw(given[name], results[name], folder)
    finally:
        sections = {
            name: section or Section(title=name, tables=every_result(results[name]))
            for name, section in drawn.items()
        }
        page = write_report_page(folder, results, sections)
    return page


def print_findings(folder: Path, names: Collection[str] = ()) -> None:
    """The run's facts, the summaries and warnings of these studies or of all, and at last the
    answer of every study in the folder and the report's path."""
    results, answers = read_as_shown(folder), []
    chosen = {name: results[name] for name in results if name in ("run", *(names or results))}
    print_facts(run_facts(chosen))
    for name, found in results.items():
        section = _read_section(folder, name)
        if name != "run" and name in chosen:
            print_paragraphs(section.title or name, [found.get("summary", "")])
            print_warnings(found.get("warnings", []))
        if section.takeaway:
            stale = " (out of date)" * is_out_of_date(found)
            answers += [f"{section.title}{stale}", f"  {section.takeaway.sentence}"]
    if answers:
        print_paragraphs("In short", answers)
    print(f"\nReport: {folder / REPORT}")


def read_as_shown(folder: Path) -> dict[str, Any]:
    """The results in the report's order, with a warning on any that older rules gave."""
    results = in_report_order(read_finished(folder))
    for name, found in results.items():
        if name != "run" and by_older_rules(found) and not is_out_of_date(found):
            found["warnings"] = [OLDER_RELEASE, *found.get("warnings", [])]
    return results


def is_out_of_date(found: Mapping[str, Any]) -> bool:
    return any(text.startswith(OUT_OF_DATE) for text in found.get("warnings", []))


def in_report_order(by_study: Mapping[str, Any]) -> dict[str, Any]:
    return {name: by_study[name] for name in (*BUILT_IN, *by_study) if name in by_study}


def built_in(name: str, found: Mapping[str, Any]) -> Shown:
    """How a built-in study shows these results. Those of an earlier release lack much that it
    draws, so they get the general table, no answer, and no numbers to compare."""
    section = import_module(f"interp.sections.{name}")
    older: dict[str, Any] = (
        {"report": None, "takeaway": None, "headline": lambda _: {}}
        if by_older_rules(found)
        else {}
    )
    return SimpleNamespace(
        **vars(section) | older, name=name, title=section.TITLE, about=section.ABOUT
    )


def saved_section(folder: Path, name: str, found: Mapping[str, Any]) -> Section | None:
    """The section as it was last drawn, if that was from these results and its files are whole."""
    section = _read_section(folder, name)
    is_whole = all(
        file.is_file() and section.checksums.get(file.name) in (None, _checksum(file))
        for file in _figure_files(folder, section)
    )
    return section if is_whole and section.digest == _digest(name, found) else None


def section_of(study: Shown, found: Mapping[str, Any]) -> Section:
    """A study's section with its title, its answer and the values that `compare` shows."""
    section = Section(_digest(study.name, found), study.title or study.name, study.about)
    if study.takeaway:
        takeaway = study.takeaway(from_json(found))
        section.takeaway = as_instance(takeaway, Takeaway, "A study's takeaway")
    if study.headline:
        values = study.headline(from_json(found))
    else:
        values = {row.metric: row.value for row in Rows.of(found) if row.x is None}
    section.headline = {
        n: one if isinstance(one, Curve) else cell(one) for n, one in values.items()
    }
    return section


def parts_of(study: Shown, found: Mapping[str, Any]) -> list[Any]:
    """The tables, plots and replies of a study's section, less any that have nothing to show."""
    parts = (study.report or every_result)(from_json(found))
    return [part for part in parts if part is not None and getattr(part, "rows", True)]


def _draw(study: Shown, found: Mapping[str, Any], folder: Path) -> Section:
    record, earlier = _record(folder, study.name), _read_section(folder, study.name)
    section = section_of(study, found)
    for part in parts_of(study, found):
        if isinstance(part, Table):
            section.tables.append(part)
        elif isinstance(part, Replies):
            section.replies.append(part)
        elif isinstance(part, Plot):
            # An outside study cannot know what the others call their figures.
            name = part.name if study.name in BUILT_IN else f"{study.name}-{part.name}"
            if name in section.captions:
                raise InputError(f"Two plots are named {part.name!r}. Rename one.")
            replace(part, name=name).save(record.parent)
            section.captions[name] = part.caption
        else:
            raise wrong_type(part, "A part of the report", "a Table, a Plot or Replies")
    section.checksums = {file.name: _checksum(file) for file in _figure_files(folder, section)}
    write_json(record, to_json(section), indent=None)
    for file in {*_figure_files(folder, earlier)} - {*_figure_files(folder, section)}:
        file.unlink(missing_ok=True)  # last, so that a study that fails to draw loses nothing
    return section


def _erase(folder: Path, name: str) -> None:
    """Delete a section's record and figures, and nothing that a user put beside them."""
    if (section := _read_section(folder, name)).digest:
        for file in [*_figure_files(folder, section), _record(folder, name)]:
            file.unlink(missing_ok=True)


def _checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())


def _record(folder: Path, name: str) -> Path:
    return folder / "figures" / Path(f".{name}.json").name


def _read_section(folder: Path, name: str) -> Section:
    with suppress(OSError, ValueError):
        return TypeAdapter(Section).validate_python(json.loads(_record(folder, name).read_bytes()))
    return Section()


def _figure_files(folder: Path, section: Section) -> list[Path]:
    names = [Path(name).name for name in section.captions]
    return [folder / "figures" / f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")]


def _digest(name: str, found: Mapping[str, Any]) -> str:
    """Changes with the results. For a built-in study it also changes with the code that draws
    them, and with whether older rules gave them, as those are drawn in another way."""
    drawn = {key: value for key, value in found.items() if key not in ("warnings", STAMP)}
    code = _code_digest() + bytes([by_older_rules(found)]) if name in BUILT_IN else b""
    return hashlib.sha256(json.dumps(drawn).encode() + code).hexdigest()


@cache
def _code_digest() -> bytes:
    digest = hashlib.sha256(matplotlib.__version__.encode())
    for tier in ("report", "sections"):
        for source in sorted((Path(__file__).parent / tier).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()
