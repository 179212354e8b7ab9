"""`interp compare`: finished runs side by side, with no model."""

import re
from collections.abc import Iterable, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

from interp.commands import CompareConfig
from interp.config.run import flag_of, shown_setting
from interp.results import STAMP
from interp.runs.files import read_finished
from interp.studies.reporting import headline_of, in_report_order, saved_section
from interp.studies.study import BUILT_IN, Study
from interp.viz.frame import Saved, inline_figures, run_facts
from interp.viz.html import render, write_page
from interp.viz.parts import Curve, Plot, Table, named_values
from interp.viz.style import COLOURS, draw_chance, draw_estimates, new_figure
from interp.viz.terminal import print_paragraphs, print_table, print_warnings

Runs = Mapping[str, Saved]
"""Each run's results, by the path of its folder."""
Headlines = Mapping[str, Mapping[str, Mapping[str, Curve | str]]]
"""By study, then by run, then by label."""

NOT_RUN = "not run"


def run(config: CompareConfig) -> Path | None:
    """Prints the comparison, and returns the path of compare.html if one was asked for."""
    runs = {str(folder): read_finished(folder) for folder in config.runs}
    studies = in_report_order({name: 0 for one in runs.values() for name in one if name != "run"})
    headlines = {
        study: {
            name: _headline(name, study, one[study]) for name, one in runs.items() if study in one
        }
        for study in studies
    }
    table, warnings = _table(runs, headlines), _warnings(runs, headlines)
    summaries = {
        study: {
            name: one.get(study, {"summary": NOT_RUN}).get("summary", "")
            for name, one in runs.items()
        }
        for study in studies
    }
    print_table(table)
    for study, by_run in summaries.items():
        print_paragraphs(study.capitalize(), [f"{name}: {text}" for name, text in by_run.items()])
    print_warnings(warnings)
    if config.out is None:
        return None
    plots = _plots(runs, headlines)
    for plot in plots:
        plot.save(config.out / "figures")
    figures = inline_figures({plot.name: plot.caption for plot in plots}, config.out / "figures")
    html = render(
        "compare.html", table=table, summaries=summaries, warnings=warnings, figures=figures
    )
    page = write_page(config.out / "compare.html", html)
    print(f"\nComparison: {page}")
    return page


def _headline(folder: str, study: str, found: Mapping[str, Any]) -> Mapping[str, Curve | str]:
    if study in BUILT_IN:
        return headline_of(Study.built_in(study).headline, found)
    saved = saved_section(Path(folder), study, found)
    return saved.headline if saved else headline_of(named_values, found)


def _table(runs: Runs, headlines: Headlines) -> Table:
    facts = [run_facts(results) for results in runs.values()]
    rows: list[list[object]] = [
        [label, *(each.get(label, "") for each in facts)]
        for label in ("Model", "Protocol", "Statements", "Questions", "Transcripts")
        if any(label in each for each in facts)
    ]
    rows += _settings_that_differ(runs, headlines)
    for study, by_run in headlines.items():
        labels = (label for one in by_run.values() for label in one if isinstance(one[label], str))
        for label in dict.fromkeys(labels):
            cells = [by_run[name].get(label, "") if name in by_run else NOT_RUN for name in runs]
            rows.append([f"{study.capitalize()}: {label}", *cells])
    note = "Intervals are each run's own. No difference between runs is tested."
    return Table("Runs side by side", ["", *runs], rows, note)


def _warnings(runs: Runs, studies: Iterable[str]) -> list[str]:
    """What makes the runs unlike, then each run's own warnings."""
    unlike = [
        f"The {study} study used different statements in these runs, which may explain a gap."
        for study in studies
        if len({_data(results[study]) for results in runs.values() if study in results}) > 1
    ]
    return unlike + [
        f"{name}, {study}: {warning}"
        for name, results in runs.items()
        for study in studies
        for warning in results.get(study, {}).get("warnings", [])
    ]


def _settings_that_differ(runs: Runs, studies: Iterable[str]) -> list[list[object]]:
    """A row for each: a protocol keeps its name when its question or challenge is changed."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for study in studies:
        settings = [one.get(study, {}).get(STAMP, {}).get("settings", {}) for one in runs.values()]
        for name in dict.fromkeys(name for each in settings for name in each):
            cells = [shown_setting(each[name]) if name in each else "" for each in settings]
            if name != "protocol" and len(set(cells) - {""}) > 1:
                rows.setdefault((flag_of(name), *cells), []).append(study)
    return [[f"{flag} ({', '.join(among)})", *cells] for (flag, *cells), among in rows.items()]


def _data(found: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(found.get(STAMP, {}).get("data", {}).values())


def _plots(runs: Runs, headlines: Headlines) -> list[Plot]:
    """The timing study and the audit share a plot. An outside study's are its own."""
    curves: dict[str, dict[str, Curve]] = {}
    for study, by_run in headlines.items():
        for name, headline in by_run.items():
            for label, curve in headline.items():
                if isinstance(curve, Curve):
                    plot = label if study in BUILT_IN else re.sub(r"\W", "-", f"{study} {label}")
                    curves.setdefault(f"compare_{plot}", {}).setdefault(name, curve)
    return [_overlay(plot, runs, by_run) for plot, by_run in curves.items()]


def _overlay(plot: str, runs: Runs, curves: Mapping[str, Curve]) -> Plot:
    figure, (axes,) = new_figure(size=(7.0, 4.6))
    for name, colour, marker in zip(runs, cycle(COLOURS), cycle("os^vD")):
        if name in curves:
            curve = curves[name]
            last = runs[name]["run"]["n_layers"] - 1 if curve.by_layer else 1
            label = f" {name} (n up to {max((auc.n for auc in curve.aucs), default=0)})"
            x = [at / last for at in curve.x]
            draw_estimates(axes, x, curve.aucs, colour, label, marker=marker, markersize=3)
    draw_chance(axes, label=" chance")
    axes.set(xlabel=curve.x_label, ylabel=curve.y_label, ylim=(0, 1.02))
    # Run names are the user's. The space keeps a leading underscore from hiding one.
    for text in axes.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    return Plot(plot, curve.caption, figure)
