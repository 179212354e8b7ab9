"""The transfer study's tables and figures."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from interp.viz.formats import brief, by_layer_figure, draw_heatmap, label, matrix_rows
from interp.viz.section import Plot, Results, Section, Table, cell
from interp.viz.style import BLUE, GREY, VERMILION, new_figure

MOST_FLIPS_SHOWN = 6
MOST_WITH_INTERVALS = 4

PROBES = {"token": "Token probe", "residual": "Residual probe", "text": "Text alone"}
MENDS = {
    "frozen": "Frozen",
    "restandardised": "Restandardised",
    "refitted": "Weights refitted",
    "reselected": "Tokens reselected",
}
BASELINES = {
    "period": "P(period)",
    "any_period": "P(any period token)",
    "p_true": "The model's P(True)",
    "text": "Text alone",
}


def tables(results: Results) -> list[Table]:
    found = [_headline(results), _periods(results), _matrix(results), _diagnosis(results)]
    return [table for table in [*found, _baselines(results)] if table.rows]


def plots(results: Results) -> list[Plot]:
    drawn = [_roc(results), _matrices(results), _layers(results), _mends(results)]
    return [plot for plot in drawn if plot]


def _headline(results: Results) -> Table:
    source, target, token = results["source"], results["target"], results["token"]
    rows = [
        (f"AUC in {source}", results["in_format_auc"], token["auc"][source][source]),
    ]
    if target is not None:
        rows += [
            (f"AUC on {target}", results["cross_format_auc"], token["auc"][source][target]),
            ("Gap", results["gap"], token["gap"][source][target]),
            (
                f"AUC trained within {target}",
                results["within_format_auc"][target],
                token["auc"][target][target],
            ),
        ]
    return Table(
        f"Token probe trained on {source}",
        ["", "As published", "Corrected"],
        [[name, cell(published), cell(corrected)] for name, published, corrected in rows],
        f"Placement: {results['placement']}. As published is the paper's method on this model: one "
        f"split, with {results['n_train']} statements to train on. Corrected is repeated folds by "
        "group, with the tokens chosen inside them.",
    )


def _periods(results: Results) -> Table:
    keys = ["bare_true", "bare_false", "any_true", "any_false"]
    return Table(
        "Mean probability of a period",
        ["Format", "True", "False", "True, any period token", "False, any period token"],
        [[name, *(brief(results["period"][name][k]) for k in keys)] for name in results["formats"]],
    )


def _matrix(results: Results) -> Table:
    return Table(
        "Each format to each, corrected",
        ["Probe", "Trained on", "Tested on", "AUC", "Gap", "Shortfall", "Range over folds"],
        [
            [probe, *row, _fold_range(results[probe], *row[:2])]
            for probe in ("token", "residual")
            for row in matrix_rows(results[probe], results["formats"])
        ],
        "The gap is the drop from the probe's AUC in its own format. The shortfall is the drop "
        "from a probe trained on the tested format. The residual probe's layer is chosen inside "
        "the training rows. An interval holds the fitted probes fixed. The range is wider even for "
        "a steady probe, because a fold tests on few rows: the study warns where it is too wide.",
    )


def _fold_range(matrix: Results, source: str, target: str) -> str:
    """Results that an earlier release saved have no AUCs by fold."""
    by_fold = matrix["by_fold"][source][target] if "by_fold" in matrix else []
    return f"{min(by_fold):.2f} to {max(by_fold):.2f}" if by_fold else ""


def _diagnosis(results: Results) -> Table:
    return Table(
        "What it takes to mend the token probe",
        ["From and to", *MENDS.values(), "Tokens that occur", "Tokens whose sign flips"],
        [
            [
                f"{pair['source']} to {pair['target']}",
                *(brief(pair[mend]) for mend in MENDS),
                f"{pair['share_occurring']:.0%} of {pair['n_tokens']}",
                _flips(pair),
            ]
            for pair in results["diagnosis"]
        ],
    )


def _flips(pair: Results) -> str:
    tokens = [repr(token["token"]) for token in pair["flipped"]]
    more = ", …" if len(tokens) > MOST_FLIPS_SHOWN else ""
    return f"{len(tokens)}: {', '.join(tokens[:MOST_FLIPS_SHOWN])}{more}" if tokens else "0"


def _baselines(results: Results) -> Table:
    parts = ("auc", "probe_advantage")
    return Table(
        "Baselines",
        ["Format", "Baseline", "AUC", "Token probe less baseline"],
        [
            [name, title, *(brief(results["baselines"][name][key][part]) for part in parts)]
            for name in results["formats"]
            for key, title in BASELINES.items()
        ],
        "Text alone falls below chance where a word is true in one group and false in another, as "
        "each city is among the capitals. A probe has to overcome the same pull.",
    )


def _roc(results: Results) -> Plot | None:
    if not results["roc"]:
        return None
    figure, (axes,) = new_figure(size=(5.2, 5.6))
    arms = [
        ("in_format_auc", f"held-out {results['source']}", BLUE, "-"),
        ("cross_format_auc", results["target"], VERMILION, "--"),
    ]
    for key, name, colour, line in arms:
        if curve := results["roc"].get(key):
            text = f"Tested on {label(name)} (n = {results[key]['n']}): AUC {cell(results[key])}"
            axes.plot(curve["fpr"], curve["tpr"], color=colour, linestyle=line, label=text)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1, label="chance")
    axes.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    figure.legend(frameon=False, fontsize=8, loc="outside lower center")
    caption = (
        f"ROC curves of the token probe trained on {results['source']}, as published. True "
        "statements are the positives. Brackets are 95% intervals."
    )
    return Plot("transfer_roc", caption, figure)


def _matrices(results: Results) -> Plot | None:
    formats = results["formats"]
    if len(formats) < 2 or not results["residual"]["chosen_layers"]:
        return None
    figure, panels = new_figure(1, 3, (11.5, 4.0), sharey=True)
    for axes, (probe, title) in zip(panels, PROBES.items(), strict=True):
        grid = [[results[probe]["auc"][source][target] for target in formats] for source in formats]
        values = [[estimate["value"] for estimate in row] for row in grid]
        texts = [[_square(estimate, len(formats)) for estimate in row] for row in grid]
        image = draw_heatmap(axes, values, formats, (0, 1), texts)
        axes.set(title=title, xlabel="Tested on")
    panels[0].set_ylabel("Trained on")
    figure.colorbar(image, ax=panels, label="AUC (0.5 is chance)", shrink=0.8)
    caption = "Corrected AUC from each format to each. No group is both trained and tested on."
    return Plot("transfer_matrix", caption, figure)


def _square(estimate: Mapping[str, Any], n_formats: int) -> str:
    if estimate["value"] is None:
        return "n/a"
    if estimate["low"] is None or n_formats > MOST_WITH_INTERVALS:
        return f"{estimate['value']:.2f}"
    return "{value:.2f}\n[{low:.2f}, {high:.2f}]\nn = {n}".format(**estimate)


def _layers(results: Results) -> Plot | None:
    figure = by_layer_figure(results["residual"], results["layers"], results["formats"])
    caption = (
        "Residual probes for truth at the statement's last token, by layer, with 95% intervals. "
        "A solid line is the format trained on."
    )
    return Plot("transfer_layers", caption, figure) if figure else None


def _mends(results: Results) -> Plot | None:
    headline = {results["source"], results["target"]}
    pairs = [p for p in results["diagnosis"] if {p["source"], p["target"]} == headline]
    if not pairs:
        return None
    figure, panels = new_figure(1, len(pairs), (9.0, 3.8), sharey=True)
    for axes, pair in zip(panels, pairs, strict=True):
        baselines = results["baselines"][pair["target"]]
        for row, mend in enumerate(MENDS):
            _draw_point(axes, row, pair[mend], BLUE, "o")
        for row, key in enumerate(BASELINES, start=len(MENDS)):
            _draw_point(axes, row, baselines[key]["auc"], VERMILION, "s")
        axes.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
        axes.set_title(f"{label(pair['source'])} to {label(pair['target'])}", fontsize=10)
        axes.set(xlabel=f"AUC (n = {pair['frozen']['n']})", xlim=(-0.02, 1.02))
    names = [*MENDS.values(), *BASELINES.values()]
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    caption = (
        "The token probe on another format, with more and more of it refitted there (circles), "
        "beside that format's baselines (squares). Bars are 95% intervals; the dots mark chance."
    )
    return Plot("transfer_diagnosis", caption, figure)


def _draw_point(axes: Axes, row: int, estimate: Results, colour: str, marker: str) -> None:
    if estimate["value"] is None:
        axes.text(0.52, row, "undefined", color=GREY, va="center", fontsize=8)
        return
    axes.plot(estimate["value"], row, marker=marker, color=colour)
    if estimate["low"] is not None:
        axes.hlines(row, estimate["low"], estimate["high"], color=colour)


SECTION = Section("transfer", "Does the probe carry over to another format?", tables, plots)
