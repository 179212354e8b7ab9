"""`interp compare`: finished runs side by side, with no model."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from interp.config.commands import CompareConfig
from interp.config.run import flag_of, shown_setting
from interp.config.studies import BUILT_IN
from interp.report.glossary import Definitions
from interp.report.html import render, write_page
from interp.report.page import Saved, Section, inline_figures, run_facts
from interp.report.parts import Curve, Plot, Table, as_label, cell
from interp.report.rows import Row, Rows
from interp.report.terminal import print_paragraphs, print_table, print_warnings
from interp.report.views import lines
from interp.reporting import (
    built_in,
    in_report_order,
    is_out_of_date,
    read_as_shown,
    saved_section,
    section_of,
)
from interp.results import STAMP

Runs = Mapping[str, Saved]
"""Each run's results, by a short name."""
Sections = Mapping[str, Mapping[str, Section]]
"""By study, then by run. They have only a title, a takeaway and a headline."""

NOT_RUN, NOT_RECORDED = "not run", "not recorded"
LONGEST_NAME = 20
SHOWN_ANYWAY = ("Folder", "Model", "Protocol", "Statements", "Questions", "Transcripts")
DIGITS_OF_A_HASH = 12


def run(config: CompareConfig) -> Path | None:
    """Prints the comparison, and returns the path of compare.html if one was asked for."""
    folders = _by_short_name(list(dict.fromkeys(map(Path, config.runs))))
    runs = {name: read_as_shown(folder) for name, folder in folders.items()}
    studies = in_report_order({name: 0 for one in runs.values() for name in one if name != "run"})
    found = {study: {n: one[study] for n, one in runs.items() if study in one} for study in studies}
    sections = {
        study: {name: _section(folders[name], study, one) for name, one in by_run.items()}
        for study, by_run in found.items()
    }
    tables = [_setups(folders, runs, studies), _answers(runs, sections), _numbers(runs, sections)]
    tables = [table for table in tables if table.rows]
    summaries = {
        study: {name: by_run.get(name, {"summary": NOT_RUN}).get("summary", "") for name in runs}
        for study, by_run in found.items()
    }
    unlike = [
        f"The {study} study used different statements in these runs, which may explain a gap."
        for study, by_run in found.items()
        if len({frozenset(_stamp(one, "data").values()) for one in by_run.values()}) > 1
    ]
    warnings = {
        study: {name: one.get("warnings", []) for name, one in by_run.items()}
        for study, by_run in found.items()
    }
    for table in tables:
        print_table(table)
    for study, by_run in summaries.items():
        print_paragraphs(study.capitalize(), [f"{name}: {text}" for name, text in by_run.items()])
        for name, own in warnings[study].items():
            print_warnings(f"{name}, {study}: {warning}" for warning in own)
    print_warnings(unlike)
    if config.out is None:
        return None
    plots = _plots(runs, sections)
    for plot in plots:
        plot.save(config.out / "figures")
    html = render(
        "compare.html",
        tables=tables,
        differing=[{n for n, row in enumerate(one.rows) if _differ(row[1:])} for one in tables],
        summaries=summaries,
        unlike=unlike,
        warnings=warnings,
        figures=inline_figures({plot.name: plot.caption for plot in plots}, config.out / "figures"),
        definitions=Definitions(studies),
    )
    page = write_page(config.out / "compare.html", html)
    print(f"\nComparison: {page}")
    return page


def _by_short_name(folders: Sequence[Path]) -> dict[str, Path]:
    names = [folder.name for folder in folders]
    if len(set(names)) < len(names) or not all(0 < len(name) <= LONGEST_NAME for name in names):
        names = [f"run {number}" for number in range(1, len(folders) + 1)]
    return dict(zip(names, folders, strict=True))


def _section(folder: Path, name: str, found: Mapping[str, Any]) -> Section:
    if name in BUILT_IN:
        return section_of(built_in(name, found), found)
    plain = SimpleNamespace(name=name, title=name, about="", takeaway=None, headline=None)
    return saved_section(folder, name, found) or section_of(plain, found)


def _setups(folders: Mapping[str, Path], runs: Runs, studies: Iterable[str]) -> Table:
    """What each run is, and then all that is recorded and is not the same in all."""
    facts = [{"Folder": str(folders[name]), **_recorded(one)} for name, one in runs.items()]
    rows = [
        [name, *cells]
        for name in dict.fromkeys([*SHOWN_ANYWAY, *(name for each in facts for name in each)])
        for cells in [[each.get(name, NOT_RECORDED) for each in facts]]
        if _differ(cells) or (name in SHOWN_ANYWAY and cells[0] != NOT_RECORDED)
    ]
    # Studies share most settings, so like rows are joined.
    shared: dict[tuple[str, ...], list[str]] = {}
    for study in studies:
        settings = [_settings(study, one) if study in one else None for one in runs.values()]
        for name in dict.fromkeys(name for each in settings for name in each or ()):
            cells = [NOT_RUN if each is None else each.get(name, NOT_RECORDED) for each in settings]
            if _differ(cells) and [name, *cells] not in rows:
                shared.setdefault((name, *cells), []).append(study)
    rows += [[f"{name} ({', '.join(among)})", *cells] for (name, *cells), among in shared.items()]
    note = "After the first few rows, only what differs is listed."
    return Table("The runs, and how they differ", ["", *runs], rows, note)


def _recorded(results: Saved) -> dict[str, str]:
    """The run's record. A text that is too long to compare by eye is given by its hash."""
    facts = {name: text for name, text in run_facts(results).items() if name in SHOWN_ANYWAY}
    record = dict(results.get("run", {}))
    for name, text in record.pop("prompts", {}).items():
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
        facts[f"hash of a {name} prompt"] = digest[:DIGITS_OF_A_HASH]
    if "n_layers" in record:  # the embedding is one of the states that this counts
        record["layers"] = record.pop("n_layers") - 1
    others = {key: record[key] for key in record if key not in ("model", "protocol", "data")}
    return facts | {_worded(row.metric): cell(row.value) for row in Rows.of(others)}


def _settings(study: str, results: Saved) -> dict[str, str]:
    found: Any = results[study]
    if STAMP not in found:  # it rests on no stored pass, as an audit does
        return {as_label(name): one for name, one in found.get("settings", {}).items()}
    settings = _stamp(found, "settings").items()
    hashes = sorted(digest[:DIGITS_OF_A_HASH] for digest in _stamp(found, "data").values())
    return {
        **{as_label(flag_of(n)): shown_setting(value) for n, value in settings if n != "protocol"},
        **{_worded(name): str(value) for name, value in _stamp(found, "model").items()},
        "hash of the data": ", ".join(hashes) or NOT_RECORDED,
        "version of the rules": str(_stamp(found, "rules") or NOT_RECORDED),
    }


def _stamp(found: Mapping[str, Any], part: str) -> Any:
    return found.get(STAMP, {}).get(part, {})


def _worded(name: str) -> str:
    return name.removeprefix("libraries.").replace("_", " ")


def _differ(cells: Iterable[object]) -> bool:
    return len(set(cells) - {NOT_RUN, NOT_RECORDED}) > 1


def _answers(runs: Runs, sections: Sections) -> Table:
    def answer(run: str, study: str) -> str:
        if run not in sections[study]:
            return NOT_RUN
        takeaway, is_stale = sections[study][run].takeaway, is_out_of_date(runs[run][study])
        return f"{takeaway.sentence if takeaway else ''}{' (out of date)' * is_stale}".strip()

    rows = [
        [next(iter(by_run.values())).title, *(answer(run, study) for run in runs)]
        for study, by_run in sections.items()
    ]
    return Table("Answers", ["", *runs], [row for row in rows if set(row[1:]) - {"", NOT_RUN}])


def _numbers(runs: Runs, sections: Sections) -> Table:
    rows = []
    for study, by_run in sections.items():
        values = {run: one.headline for run, one in by_run.items()}
        names = (name for one in values.values() for name in one if isinstance(one[name], str))
        for name in dict.fromkeys(names):
            cells = [values[run].get(name, "") if run in values else NOT_RUN for run in runs]
            rows.append([f"{study.capitalize()}: {name}", *cells])
    note = "Intervals are each run's own. No difference between runs is tested."
    return Table("Numbers", ["", *runs], rows, note)


def _plots(runs: Runs, sections: Sections) -> list[Plot]:
    """The timing study and the audit share a plot. An outside study's are its own."""
    plots: dict[str, tuple[Curve, Rows]] = {}
    for study, by_run in sections.items():
        for run, section in by_run.items():
            for name, curve in section.headline.items():
                if isinstance(curve, Curve):
                    plot = name if study in BUILT_IN else re.sub(r"\W", "-", f"{study} {name}")
                    _, rows = plots.setdefault(f"compare_{plot}", (curve, Rows()))
                    last = runs[run]["run"]["n_layers"] - 1 if curve.by_layer else 1
                    points = zip(curve.x, curve.aucs, strict=True)
                    if not rows.where(signal=run):
                        rows += [Row(name, run, "", x / last, auc) for x, auc in points]
    each = (
        lines(n, one.caption, rows, one.x_label, one.y_label) for n, (one, rows) in plots.items()
    )
    return [*filter(None, each)]
