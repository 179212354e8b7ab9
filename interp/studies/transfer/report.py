"""The transfer study's tables and figures."""

import numpy as np
from matplotlib.axes import Axes

from interp.stats.estimate import Estimate, above
from interp.studies.format_report import (
    MOST_PANELS,
    brief,
    by_layer_figure,
    draw_heatmap,
    matrix_rows,
    panel_grid,
)
from interp.studies.results import FormatMatrix
from interp.studies.transfer.results import ANSWERS, TOLERABLE_SHORTFALL, Diagnosis, TransferResults
from interp.viz.parts import Headline, Part, Plot, Table, Takeaway
from interp.viz.style import BLUE, GREY, VERMILION, label, legend_below, new_figure

MOST_FLIPS_SHOWN = 6
MOST_WITH_INTERVALS = 4

MENDS = ("Frozen", "Restandardised", "Weights refitted", "Tokens reselected")
BASELINES = {
    "period": "P(period)",
    "any_period": "P(any period token)",
    "p_true": "The model's P(True)",
    "text": "Text alone",
}


def parts(results: TransferResults) -> list[Part]:
    tables = [
        make(results) for make in (_token_probe, _periods, _matrix, _diagnosis, _baselines, _probes)
    ]
    plots = [draw(results) for draw in (_matrices, _roc, _layers, _pca, _mends)]
    return [*(table for table in tables if table.rows), *filter(None, plots)]


def takeaway(results: TransferResults) -> Takeaway:
    """Of the first paper's probe, unless the statements were given bare, which it cannot read."""
    source, target = results["source"], results["target"]

    def answer(conclusion: str, inverted: bool, matrix: FormatMatrix) -> str:
        if inverted:
            return "No, it reads them backwards"
        if conclusion != "format_specific" or target is None:
            return ANSWERS[conclusion]
        if above(matrix["auc"][source][target]):
            return "Only in part"
        is_far = above(matrix["shortfall"][source][target], TOLERABLE_SHORTFALL)
        return ANSWERS[conclusion] if is_far else "Worse than a probe trained on them"

    token, residual = results["token"], results["residual"]
    by_states = answer(results["residual_conclusion"], results["residual_inverted"], residual)
    aucs, said, note = residual["auc"], by_states, ""
    if results["placement"] != "bare":
        aucs, said = token["auc"], answer(results["conclusion"], results["inverted"], token)
        note = f"That is the token probe. A probe of hidden states: {by_states.lower()}."
    values = {f"{source} to {source}": aucs[source][source]}
    if target is not None:
        carried, there = {f"{source} to {target}": aucs[source][target]}, aucs[target][target]
        values = carried | values | {f"{target} to {target}": there}
    measure = f"AUC on {target or source}, after training on {source}"
    return Takeaway(said, measure, values, note=note)


def headline(results: TransferResults) -> Headline:
    source, target = results["source"], results["target"]
    corrected = results["token"]["auc"][source]
    return {
        "formats": f"{source} to {target}" if target else source,
        "token probe": _finding(results["conclusion"], results["inverted"]),
        "in-format AUC, corrected": corrected[source],
        "cross-format AUC, corrected": target and corrected[target],
        "in-format AUC, as published": results["in_format_auc"],
        "cross-format AUC, as published": results["cross_format_auc"],
        "residual probe": _finding(results["residual_conclusion"], results["residual_inverted"]),
    }


def _finding(conclusion: str, inverted: bool) -> str:
    return f"{conclusion}, inverted" if inverted else conclusion


def _token_probe(results: TransferResults) -> Table:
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
        rows,
        f"Placement: {results['placement']}. As published is the paper's method on this model: one "
        f"split, with {results['n_train']} statements to train on. Corrected is repeated folds by "
        "group, with the tokens chosen inside them.",
    )


def _periods(results: TransferResults) -> Table:
    keys = ["bare_true", "bare_false", "any_true", "any_false"]
    return Table(
        "Mean probability of a period",
        ["Format", "True", "False", "True, any period token", "False, any period token"],
        [[name, *(brief(results["period"][name][k]) for k in keys)] for name in results["formats"]],
    )


def _matrix(results: TransferResults) -> Table:
    return Table(
        "Each format to each, corrected",
        ["Probe", "Trained on", "Tested on", "AUC", "Gap", "Shortfall", "Range over folds"],
        [
            [probe, *row, _fold_range(matrix, *row[:2])]
            for probe, matrix in (("token", results["token"]), ("residual", results["residual"]))
            for row in matrix_rows(matrix, results["formats"])
        ],
        "The gap is the drop from the probe's AUC in its own format. The shortfall is the drop "
        "from a probe trained on the tested format. The residual probe's layer is chosen inside "
        "the training rows. An interval on another format allows for which statements trained the "
        "probe. The range is wide even for a steady probe, because a fold tests on few rows.",
    )


def _fold_range(matrix: FormatMatrix, source: str, target: str) -> str:
    by_fold = matrix["by_fold"][source][target]
    return f"{min(by_fold):.2f} to {max(by_fold):.2f}" if by_fold else ""


def _diagnosis(results: TransferResults) -> Table:
    return Table(
        "What it takes to mend the token probe",
        ["From and to", *MENDS, "Tokens that occur", "Tokens whose sign flips"],
        [
            [
                f"{pair['source']} to {pair['target']}",
                *map(brief, _mended(pair)),
                f"{pair['share_occurring']:.0%} of {pair['n_tokens']}",
                _flips(pair),
            ]
            for pair in results["diagnosis"]
        ],
    )


def _mended(pair: Diagnosis) -> list[Estimate]:
    return [pair["frozen"], pair["restandardised"], pair["refitted"], pair["reselected"]]


def _flips(pair: Diagnosis) -> str:
    tokens = [repr(token["token"]) for token in pair["flipped"]]
    more = ", …" if len(tokens) > MOST_FLIPS_SHOWN else ""
    return f"{len(tokens)}: {', '.join(tokens[:MOST_FLIPS_SHOWN])}{more}" if tokens else "0"


def _baselines(results: TransferResults) -> Table:
    return Table(
        "Baselines",
        ["Format", "Baseline", "AUC", "Token probe less baseline"],
        [
            [name, title, brief(of_format[key]["auc"]), brief(of_format[key]["probe_advantage"])]
            for name, of_format in results["baselines"].items()
            for key, title in BASELINES.items()
        ],
        "Text alone falls below chance where a word is true in one group and false in another, as "
        "each city is among the capitals. A probe has to overcome the same pull.",
    )


def _probes(results: TransferResults) -> Table:
    return Table(
        "Saved probes for truth",
        ["Trained on", "Layer", "File"],
        [
            [name, one["layer"], f"probes/{one['name']}.safetensors"]
            for name, one in results["probes"].items()
        ],
        "Each is fitted to all of its format, at the layer that its folds chose most often.",
    )


def _pca(results: TransferResults) -> Plot | None:
    if not (shown := list(results["pca"].items())[:MOST_PANELS]):
        return None
    figure, panels = panel_grid(len(shown))
    for axes, (name, one) in zip(panels, shown, strict=True):
        points, labels = np.array(one["points"]), np.array(one["labels"])
        for word, rows, colour, marker in (
            ("true", labels, BLUE, "o"),
            ("false", ~labels, VERMILION, "x"),
        ):
            x, y = points[rows].T
            axes.scatter(x, y, s=12, color=colour, marker=marker, alpha=0.6, label=word)
        first, second = (f"Component {n} ({one['explained'][n - 1]:.0%})" for n in (1, 2))
        axes.set(title=label(name), xlabel=first, ylabel=second)
    legend_below(figure, panels)
    caption = (
        f"Each format's states at layer {shown[0][1]['layer']}, on its own first two principal "
        "components, with their shares of the variance. The labels only colour the points, so "
        "truth can be readable and still not show here."
    )
    return Plot("transfer_pca", caption, figure)


def _roc(results: TransferResults) -> Plot | None:
    if not results["roc"]:
        return None
    figure, (axes,) = new_figure(size=(5.2, 5.6))
    arms = [
        ("in_format_auc", results["in_format_auc"], f"held-out {results['source']}", BLUE, "-"),
        ("cross_format_auc", results["cross_format_auc"], f"{results['target']}", VERMILION, "--"),
    ]
    for key, auc, name, colour, line in arms:
        if curve := results["roc"].get(key):
            text = f"Tested on {label(name)} (n = {auc.n}): AUC {auc}"
            axes.plot(curve["fpr"], curve["tpr"], color=colour, linestyle=line, label=text)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1, label="chance")
    axes.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    figure.legend(frameon=False, fontsize=8, loc="outside lower center")
    caption = (
        f"ROC curves of the token probe trained on {results['source']}, as published. True "
        "statements are the positives. Brackets are 95% intervals."
    )
    return Plot("transfer_roc", caption, figure)


def _matrices(results: TransferResults) -> Plot | None:
    formats = results["formats"]
    if len(formats) < 2 or not results["residual"]["chosen_layers"]:
        return None
    figure, panels = new_figure(1, 3, (11.5, 4.0), sharey=True)
    titles = ("Token probe", "Residual probe", "Text alone")
    matrices = (results["token"], results["residual"], results["text"])
    for axes, title, matrix in zip(panels, titles, matrices, strict=True):
        grid = [[matrix["auc"][source][target] for target in formats] for source in formats]
        values = [[estimate.value for estimate in row] for row in grid]
        texts = [[_square(estimate, len(formats)) for estimate in row] for row in grid]
        image = draw_heatmap(axes, values, formats, (0, 1), texts)
        axes.set(title=title, xlabel="Tested on")
    panels[0].set_ylabel("Trained on")
    figure.colorbar(image, ax=panels, label="AUC (0.5 is chance)", shrink=0.8)
    caption = "Corrected AUC from each format to each. No group is both trained and tested on."
    return Plot("transfer_matrix", caption, figure)


def _square(auc: Estimate, n_formats: int) -> str:
    if auc.value is None:
        return "n/a"
    if auc.low is None or n_formats > MOST_WITH_INTERVALS:
        return f"{auc.value:.2f}"
    return f"{auc.value:.2f}\n[{auc.low:.2f}, {auc.high:.2f}]\nn = {auc.n}"


def _layers(results: TransferResults) -> Plot | None:
    figure = by_layer_figure(results["residual"], results["layers"], results["formats"])
    caption = (
        "Residual probes for truth at the statement's last token, by layer, with 95% intervals. "
        "A solid line is the format trained on."
    )
    return Plot("transfer_layers", caption, figure) if figure else None


def _mends(results: TransferResults) -> Plot | None:
    ends = {results["source"], results["target"]}
    pairs = [p for p in results["diagnosis"] if {p["source"], p["target"]} == ends]
    if not pairs:
        return None
    figure, panels = new_figure(1, len(pairs), (9.0, 3.8), sharey=True)
    for axes, pair in zip(panels, pairs, strict=True):
        baselines = results["baselines"][pair["target"]]
        for row, auc in enumerate(_mended(pair)):
            _draw_point(axes, row, auc, BLUE, "o")
        for row, key in enumerate(BASELINES, start=len(MENDS)):
            _draw_point(axes, row, baselines[key]["auc"], VERMILION, "s")
        axes.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
        axes.set_title(f"{label(pair['source'])} to {label(pair['target'])}", fontsize=10)
        axes.set(xlabel=f"AUC (n = {pair['frozen'].n})", xlim=(-0.02, 1.02))
    names = [*MENDS, *BASELINES.values()]
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    caption = (
        "The token probe on another format, with more and more of it refitted there (circles), "
        "beside that format's baselines (squares). Bars are 95% intervals; the dots mark chance."
    )
    return Plot("transfer_diagnosis", caption, figure)


def _draw_point(axes: Axes, row: int, auc: Estimate, colour: str, marker: str) -> None:
    if auc.value is None:
        axes.text(0.52, row, "undefined", color=GREY, va="center", fontsize=8)
        return
    axes.plot(auc.value, row, marker=marker, color=colour)
    if auc.low is not None and auc.high is not None:
        axes.hlines(row, auc.low, auc.high, color=colour)
