"""The transfer study's tables and figures."""

import numpy as np

from interp.results import TOO_LITTLE
from interp.stats.baseline import strongest_first
from interp.stats.estimate import Estimate
from interp.studies.format_report import (
    MOST_PANELS,
    brief,
    by_layer_figure,
    draw_heatmap,
    matrix_rows,
    panel_grid,
)
from interp.studies.transfer.results import TransferResults, finding
from interp.viz.parts import Headline, Part, Plot, Table, Takeaway
from interp.viz.style import (
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    draw_chance,
    intervals_of,
    label,
    legend_below,
    new_figure,
)

MOST_WITH_INTERVALS = 4

BASELINES = {
    "period": "P(period)",
    "any_period": "P(any period token)",
    "p_true": "the model's P(True)",
    "text": "the text alone",
}


def parts(results: TransferResults) -> list[Part]:
    makers = (_token_probe, _left_out, _periods, _matrix, _baselines, _probes)
    tables = [make(results) for make in makers]
    plots = [draw(results) for draw in (_matrices, _left_out_plot, _roc, _layers, _pca)]
    return [*(table for table in tables if table.rows), *filter(None, plots)]


def takeaway(results: TransferResults) -> Takeaway:
    """Of the first paper's probe, unless the statements were given bare, which it cannot read."""
    source, target = results["source"], results["target"]
    probe, aucs, note = "residual", results["residual"]["auc"], ""
    conclusion, inverted = results["residual_conclusion"], results["residual_inverted"]
    if results["placement"] != "bare":
        note = f"A probe of hidden states {finding(conclusion, inverted, source, target)}."
        probe, aucs = "token", results["token"]["auc"]
        conclusion, inverted = results["conclusion"], results["inverted"]
    if conclusion == "not_testable":
        return Takeaway(TOO_LITTLE, note=note)
    tested = source if conclusion == "no_signal" else target or source
    values = {f"the {probe} probe": aucs[source][tested]}
    if tested != source:
        values[f"a probe trained on {tested}"] = aucs[tested][tested]
    baselines = {BASELINES[key]: one["auc"] for key, one in results["baselines"][tested].items()}
    baselines[BASELINES["text"]] = results["text"]["auc"][source][tested]
    values |= list(strongest_first(baselines).items())[:1]
    answer = f"The {probe} probe {finding(conclusion, inverted, source, target)}"
    return Takeaway(answer, f"AUC within {tested}", values, note=note)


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
        "group, with the tokens chosen inside them, and compares only statements of one format.",
    )


def _left_out(results: TransferResults) -> Table:
    return Table(
        "Each format left out in turn",
        ["Left out", "AUC", "Shortfall", "Text alone", "Probe's lead", "Layers", "Conclusion"],
        [
            [
                name,
                *map(brief, (one["auc"], one["shortfall"], one["text_auc"])),
                brief(one["advantage_over_text"]),
                sorted(set(one["chosen_layers"])),
                one["conclusion"],
            ]
            for name, one in results["left_out"].items()
        ],
        "The residual probe and the classifier of the text are trained on the other formats. Each "
        "fold takes the layer at which those carry over best to one another.",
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
        ["Probe", "Trained on", "Tested on", "AUC", "Gap", "Shortfall"],
        [
            [probe, *row]
            for probe, matrix in (("token", results["token"]), ("residual", results["residual"]))
            for row in matrix_rows(matrix, results["formats"])
        ],
        "The gap is the drop from the probe's AUC in its own format. The shortfall is the drop "
        "from a probe trained on the tested format. The residual probe's layer is chosen inside "
        "the training rows. An interval on another format allows for which statements trained the "
        "probe.",
    )


def _baselines(results: TransferResults) -> Table:
    return Table(
        "Baselines",
        ["Format", "Baseline", "AUC", "Token probe's lead"],
        [
            [name, title, brief(of_format[key]["auc"]), brief(of_format[key]["probe_advantage"])]
            for name, of_format in results["baselines"].items()
            for key, title in BASELINES.items()
        ],
        "A baseline below chance counts as chance.",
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
    matrices = (results["token"]["auc"], results["residual"]["auc"], results["text"]["auc"])
    for axes, title, aucs in zip(panels, titles, matrices, strict=True):
        grid = [[aucs[source][target] for target in formats] for source in formats]
        values = [[estimate.value for estimate in row] for row in grid]
        texts = [[_square(estimate, len(formats)) for estimate in row] for row in grid]
        image = draw_heatmap(axes, values, formats, (0, 1), texts)
        axes.set(title=title, xlabel="Tested on")
    panels[0].set_ylabel("Trained on")
    figure.colorbar(image, ax=panels, label="AUC (0.5 is chance)", shrink=0.8)
    caption = (
        "Corrected AUC from each format to each. No group is both trained and tested on. Text "
        "below chance counts as chance."
    )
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


def _left_out_plot(results: TransferResults) -> Plot | None:
    if not (found := results["left_out"]):
        return None
    figure, (axes,) = new_figure(size=(max(6.4, 0.4 * len(found)), 4.4))
    own = [results["residual"]["auc"][name][name] for name in found]
    for shift, name, aucs, colour, marker in (
        (-0.2, "trained on the others", [one["auc"] for one in found.values()], BLUE, "o"),
        (0.0, "trained on this format", own, GREEN, "s"),
        (0.2, "the others' text alone", [one["text_auc"] for one in found.values()], GREY, "^"),
    ):
        x, (value, low, high) = np.arange(len(found)) + shift, intervals_of(aucs)
        axes.plot(x, value, marker, color=colour, label=name)
        axes.vlines(x, low, high, color=colour)
    draw_chance(axes)
    axes.set_xticks(range(len(found)), map(label, found), rotation=30, ha="right")
    axes.set(xlabel="Format left out", ylabel="AUC", ylim=(-0.02, 1.02))
    legend_below(figure, [axes])
    caption = "Residual probes for truth on a format that was left out, with 95% intervals."
    return Plot("transfer_left_out", caption, figure)
