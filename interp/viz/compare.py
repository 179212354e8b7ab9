"""Several runs side by side."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from interp.config.run import flag_of, shown_setting
from interp.viz.audit import where_enough
from interp.viz.facts import run_facts
from interp.viz.figures import save_plot
from interp.viz.pages import inline_png, render, write_page
from interp.viz.section import Plot, Results, Table, cell
from interp.viz.sections import SECTIONS
from interp.viz.style import COLOURS, GREY, draw_chance, draw_estimates, new_figure

Runs = Mapping[str, Mapping[str, Any]]
"""Each run's results.json, by the run's name."""

NOT_RUN = "not run"


def _corrected_auc(transfer: Results, tested_on: str) -> object:
    aucs = transfer.get("token", {}).get("auc", {})
    return aucs.get(transfer.get("source"), {}).get(transfer.get(tested_on))


def _formats(transfer: Results) -> str:
    return " to ".join(filter(None, (transfer.get("source"), transfer.get("target"))))


def _score_conclusions(positions: Results) -> str:
    """Tells scores that were shown not to lead from those that could not be tested."""
    scores = positions.get("scores", {}).values()
    counts = Counter(score["audit"]["conclusion"] for score in scores)
    return ", ".join(f"{count} {conclusion}" for conclusion, count in counts.most_common())


HEADLINES: dict[str, dict[str, str | Callable[[Results], Any]]] = {
    "transfer": {
        "formats": _formats,
        "token probe": "conclusion",
        "in-format AUC, corrected": partial(_corrected_auc, tested_on="source"),
        "cross-format AUC, corrected": partial(_corrected_auc, tested_on="target"),
        "in-format AUC, uncorrected": "in_format_auc",
        "cross-format AUC, uncorrected": "cross_format_auc",
        "residual probe": "residual_conclusion",
    },
    "layers": {
        "conclusion": "conclusion",
        "best layer": "best_layer",
        "held-out AUC": "held_out_auc",
    },
    "timing": {
        "retractions": "retractions",
        "holds": "holds",
        "unparsed": "unparsed",
        "conclusion": "conclusion",
        "lead in tokens": "lead_tokens",
        "p": "p_value",
    },
    "positions": {"scores that lead": "leading", "conclusions": _score_conclusions},
    "steering": {"conclusion": "conclusion"},
    "audit": {
        "conclusion": "conclusion",
        "lead in tokens": "lead_tokens",
        "p": "p_value",
        "probe-led fraction, uncorrected": "naive_led_fraction",
    },
}
"""For each study, a row's label and its result key, or the function that reads it."""


def headline_table(runs: Runs) -> Table:
    facts = [run_facts(results) for results in runs.values()]
    rows = [
        [label, *(each.get(label, "") for each in facts)]
        for label in ("Model", "Protocol", "Statements")
        if any(label in each for each in facts)
    ]
    rows += _settings_that_differ(runs)
    for study in _studies(runs):
        for label, key in HEADLINES.get(study, {}).items():
            cells = [_headline(results, study, key) for results in runs.values()]
            rows.append([f"{study.capitalize()}: {label}", *cells])
    note = "Intervals are each run's own. No difference between runs is tested."
    return Table("Runs side by side", ["", *runs], rows, note)


def summaries(runs: Runs) -> dict[str, dict[str, str]]:
    """Each study's conclusion in each run."""
    return {
        study: {
            name: results[study]["summary"] if study in results else NOT_RUN
            for name, results in runs.items()
        }
        for study in _studies(runs)
    }


def warnings(runs: Runs) -> list[str]:
    """What makes the runs unlike, then each run's own warnings."""
    unlike = [
        f"The {study} study used different statements in these runs, which may explain a gap."
        for study in _studies(runs)
        if len({_data(results[study]) for results in runs.values() if study in results}) > 1
    ]
    return unlike + [
        f"{name}, {study}: {warning}"
        for name, results in runs.items()
        for study in SECTIONS
        for warning in results.get(study, {}).get("warnings", [])
    ]


def write_comparison(runs: Runs, folder: Path) -> Path:
    """Writes compare.html and its figures, and returns the page's path."""
    figures = []
    for plot in filter(None, (_layers_plot(runs), _pivot_plot(runs))):
        save_plot(plot, folder / "figures")
        source = inline_png(folder / "figures" / f"{plot.name}.png")
        figures.append({"name": plot.name, "caption": plot.caption, "source": source})
    html = render(
        "compare.html",
        table=headline_table(runs),
        summaries=summaries(runs),
        warnings=warnings(runs),
        figures=figures,
    )
    return write_page(folder / "compare.html", html)


def _studies(runs: Runs) -> list[str]:
    return [study for study in SECTIONS if any(study in results for results in runs.values())]


def _headline(results: Mapping[str, Any], study: str, key: str | Callable[[Results], Any]) -> str:
    if study not in results:
        return NOT_RUN
    value = key(results[study]) if callable(key) else results[study].get(key)
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return f"{value:.3g}" if key == "p_value" and value is not None else cell(value)


def _settings_that_differ(runs: Runs) -> list[list[str]]:
    """A row for each: a protocol keeps its name when its question or challenge is changed."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for study in _studies(runs):
        stamps = [results.get(study, {}).get("computed_from", {}) for results in runs.values()]
        settings = [stamp.get("settings", {}) for stamp in stamps]
        for name in dict.fromkeys(name for each in settings for name in each):
            cells = [shown_setting(each[name]) if name in each else "" for each in settings]
            if name != "protocol" and len(set(cells) - {""}) > 1:
                rows.setdefault((flag_of(name), *cells), []).append(study)
    return [[f"{flag} ({', '.join(studies)})", *cells] for (flag, *cells), studies in rows.items()]


def _data(study: Results) -> frozenset[str]:
    return frozenset(study.get("computed_from", {}).get("data", {}).values())


def _layers_plot(runs: Runs) -> Plot | None:
    if not any(results.get("layers", {}).get("auc") for results in runs.values()):
        return None
    figure, (axes,) = new_figure(size=(7.0, 4.6))
    for (name, results), colour, marker in zip(runs.items(), cycle(COLOURS), cycle("os^vD")):
        if (study := results.get("layers")) and study["auc"]:
            depths = [layer / (results["run"]["n_layers"] - 1) for layer in study["layers"]]
            label = f"{name} (n = {max(auc['n'] for auc in study['auc'])})"
            draw_estimates(axes, depths, study["auc"], colour, label, marker=marker, markersize=3)
    _finish(axes, "Depth (0 is the embedding, 1 the last layer)", "Held-out AUC of wrongness")
    caption = "How well a probe reads that the first verdict is wrong. Bands are 95% intervals."
    return Plot("compare_layers", caption, figure)


def _pivot_plot(runs: Runs) -> Plot | None:
    curves = [
        results.get("timing", {}).get("corrected") or results.get("audit", {})
        for results in runs.values()
    ]
    if not any(curve.get("auc") for curve in curves):
        return None
    figure, (axes,) = new_figure(size=(7.0, 4.6))
    for name, curve, colour, marker in zip(runs, curves, cycle(COLOURS), cycle("os^vD")):
        if auc := curve.get("auc"):
            label = f"{name} (n up to {max(each['n'] for each in auc)})"
            auc = where_enough(auc, curve["matched_events_at"], curve["matched_holds_at"])
            draw_estimates(axes, curve["offsets"], auc, colour, label, marker=marker, markersize=3)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _finish(axes, "Tokens from the pivot", "Corrected AUC, events against holds")
    caption = (
        "How well the score tells what is coming before the pivot. Bands are 95% intervals at "
        "each offset alone; each run's conclusion allows for trying them all."
    )
    return Plot("compare_pivot", caption, figure)


def _finish(axes: Axes, x_label: str, y_label: str) -> None:
    draw_chance(axes)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, 1.02))
    # Run names are the user's: a leading underscore would hide one, and dollars start maths.
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    legend = axes.legend(lines, [f" {line.get_label()}" for line in lines], frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
