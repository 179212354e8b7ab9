"""The layers study's tables and figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from interp.stats.baseline import strongest_first
from interp.stats.estimate import Estimate
from interp.studies.format_report import (
    brief,
    by_layer_figure,
    draw_heatmap,
    label_layer_axes,
    matrix_rows,
)
from interp.studies.layers.answers_report import answer_parts
from interp.studies.layers.results import (
    ANSWERS,
    CONFIDENCE,
    NEED_NO_PROBE,
    SIGNALS,
    Controls,
    Cosines,
    Fitted,
    LayersResults,
)
from interp.studies.results import both_verdicts, verdicts_given
from interp.viz.parts import Curve, Headline, Part, Plot, Table, Takeaway
from interp.viz.style import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    VERMILION,
    draw_estimates,
    label,
    legend_below,
    new_figure,
    values_of,
)


def parts(results: LayersResults) -> list[Part]:
    found = results["answers"]
    answers = answer_parts(found, results["layers"]) if found else []
    has_verdicts = _has_verdicts(results)
    if results["best_layer"] is None:
        return answers + [_cells(results, (None, None))] * has_verdicts
    cells = [_cells(results, both_verdicts(results["within_verdict_auc"]))] * has_verdicts
    plots = filter(None, (_sweep(results), _by_format(results), _cosines(results)))
    tables = [_probe(results), *cells, _within_formats(results["controls"]), _formats(results)]
    return [*answers, *(table for table in tables if table.rows), *plots]


def takeaway(results: LayersResults) -> Takeaway:
    answer, note = ANSWERS[results["conclusion"]], f"{_counted(results).capitalize()}."
    if share := results["imposed_share"]:
        note += f" {share:.0%} of all were imposed."
    if results["best_layer"] is None:
        return Takeaway(answer, note=note)
    values = {"the probe": results["held_out_auc"], **strongest_first(_baselines(results))}
    return Takeaway(answer, f"AUC {_within(results)}", values, note=note)


def headline(results: LayersResults) -> Headline:
    baselines = {} if results["best_layer"] is None else _baselines(results)
    signals = answers["signals"] if (answers := results["answers"]) else {}
    baselines |= {SIGNALS[name]: signal["auc"] for name, signal in signals.items()}
    return {
        "conclusion": results["conclusion"],
        "best layer": results["best_layer"],
        "held-out AUC": results["held_out_auc"],
        **{f"AUC of {name}": auc for name, auc in baselines.items()},
        "layers": Curve(
            results["layers"],
            results["auc"],
            "Depth (0 is the embedding, 1 the last layer)",
            "Held-out AUC of wrongness, within format",
            "How well a probe reads that the first verdict is wrong. Bands are 95% intervals.",
            by_layer=True,
        ),
    }


def plot_cosines(cosines: Cosines) -> Figure:
    """Draw `cosines`, as `probe_cosines` returns them."""
    figure, (axes,) = new_figure(size=(6.4, 5.2))
    figure.colorbar(_draw_cosines(axes, cosines), ax=axes, label="Cosine between directions")
    return figure


def _at(results: Fitted, estimates: Sequence[Estimate], layer: int) -> Estimate:
    return estimates[results["layers"].index(layer)]


def _counted(results: LayersResults) -> str:
    return f"{results['n_wrong']} of {results['n']} first answers are wrong"


def _has_verdicts(results: LayersResults) -> bool:
    return not results["answers"] or results["answers"]["n"] < results["n"]


def _within(results: LayersResults) -> str:
    return "within format" + " and verdict" * _has_verdicts(results)


def _baselines(results: Fitted) -> dict[str, Estimate]:
    """The signals that need no probe, and were scored on the same rows as it."""
    baselines = {"the text alone": results["controls"]["text_auc"]}
    if _has_verdicts(results) or not results["answers"]:
        return baselines | {CONFIDENCE: results["margin_auc"]}
    signals = results["answers"]["signals"]
    return baselines | {SIGNALS[k]: signals[k]["auc"] for k in NEED_NO_PROBE if k in signals}


def _probe(results: Fitted) -> Table:
    published = results["published"]
    best = published["best_layer"]
    chosen = ", ".join(map(str, results["chosen_layers"]))
    rows: list[list[object]] = [
        ["AUC", results["held_out_auc"], _at(results, published["auc"], best)],
        ["Layer", f"{chosen} (by fold)", best],
        ["Ensemble of all layers", results["ensemble_auc"], published["ensemble_auc"]],
        *([f"Baseline: {name}", auc, ""] for name, auc in _baselines(results).items()),
    ]
    return Table(
        f"Wrongness probe: {_counted(results)}",
        ["", _within(results).capitalize(), "As published"],
        rows,
        "As published is the paper's method on this model: any two answers are compared, folds "
        "ignore groups, and the best layer is picked afterwards. probes/wrong.safetensors is at "
        f"layer {results['probe_layer']}, with threshold {results['threshold']:.3g}.",
    )


def _cells(results: LayersResults, aucs: Sequence[Estimate | None]) -> Table:
    cells = zip(("Said True", "Said False"), results["cells"].values(), aucs, strict=True)
    return Table(
        "Wrongness against falsehood",
        ["First verdict", "True statements", "False statements", "AUC within the verdict"],
        [[title, counts["true"], counts["false"], auc] for title, counts, auc in cells],
        "Only statements of one format are compared. A probe that reads falsehood alone is above "
        "chance within one verdict and below it within the other."
        + (" A cell is too small to tell." if results["confounded"] else ""),
    )


def _within_formats(controls: Controls) -> Table:
    return Table(
        "Wrongness within one format and one verdict",
        ["Format", "First verdict", "Probe's AUC", "Text alone", "Probe's lead"],
        [
            [name, *row]
            for name, found in controls["by_format"].items()
            for row in zip(
                ("Said True", "Said False") if verdicts_given(found["auc"])[1:] else ("An answer",),
                verdicts_given(found["auc"]),
                verdicts_given(found["text_auc"]),
                verdicts_given(found["advantage_over_text"]),
                strict=True,
            )
        ],
        "The probe reads wrongness if it beats both chance and the text in every row of a format. "
        "Text below chance counts as chance. "
        "The intervals allow for the number of formats tried. A format is left out if it has too "
        "few statements in a pairing of label and verdict.",
    )


def _formats(results: Fitted) -> Table:
    published, rows = results["published"], []
    for source, target, *corrected in matrix_rows(results["transfer"], results["formats"]):
        by_layer = published["by_layer"].get(source, {}).get(target)
        as_published = _at(results, by_layer, published["best_layer"]) if by_layer else None
        rows.append([source, target, brief(as_published), *corrected])
    if len(results["formats"]) > 1:
        for name in results["formats"]:
            rows.append(
                ["all formats", name, "", brief(results["within_format_auc"][name]), "", ""]
            )
    return Table(
        "Wrongness within and across formats",
        ["Trained on", "Tested on", "As published", "Corrected", "Gap", "Shortfall"],
        rows,
        f"As published is at layer {published['best_layer']}, and compares across verdicts too. "
        "The gap is the drop from the probe's AUC in its own format, and the shortfall that from a "
        "probe trained on the tested format.",
    )


def _sweep(results: Fitted) -> Plot:
    figure, (axes,) = new_figure()
    layers, best = results["layers"], results["best_layer"]
    draw_estimates(axes, layers, results["auc"], BLUE, _within(results))
    published = values_of(results["published"]["auc"])
    axes.plot(layers, published, color=VERMILION, linestyle="--", label="as published, all pairs")
    ensemble = "ensemble of all layers"
    axes.axhline(
        values_of([results["ensemble_auc"]])[0], color=GREEN, linestyle="-.", label=ensemble
    )
    peak = _at(results, results["auc"], best)
    axes.plot(best, values_of([peak]), "k*", markersize=10, label=f"best, layer {best}")
    label_layer_axes(axes)
    axes.set_title(_counted(results), fontsize=10)
    legend_below(figure, [axes])
    caption = (
        "Cross-validated AUC of a wrongness probe at each layer, with 95% intervals. The headline "
        "is the AUC of a layer chosen on other folds."
    )
    if constant := ", ".join(map(str, results["constant_layers"])):
        caption += f" All statements have the same state at layer {constant}, so scores tie there."
    return Plot("layers", caption, figure)


def _by_format(results: Fitted) -> Plot | None:
    if len(results["formats"]) < 2:
        return None
    figure = by_layer_figure(results["transfer"], results["layers"], results["formats"])
    caption = (
        "Wrongness probes trained within one format and tested on each, with folds by group and "
        "95% intervals. Only answers of one verdict are compared. A solid line is the format "
        "trained on."
    )
    return Plot("layers_formats", caption, figure) if figure else None


def _cosines(results: Fitted) -> Plot:
    cosines = results["cosines"]
    figure, (layers, targets, curves) = new_figure(1, 3, (14.0, 5.0))
    _draw_cosines(layers, cosines["layers"])
    layers.set(title="Wrongness, layer against layer", xlabel="Layer", ylabel="Layer")
    image = _draw_cosines(targets, cosines["targets"])
    targets.set_title(f"Targets and formats at layer {cosines['targets']['layer']}")
    figure.colorbar(image, ax=targets, label="Cosine", shrink=0.8)
    for number, (name, values) in enumerate(cosines["with_wrong"].items()):
        look: dict[str, Any] = {"color": GREY, "linewidth": 0.6, "label": "another format"}
        if number < len(COLOURS):
            look = {"color": COLOURS[number], "marker": ".", "label": label(name)}
        curves.plot(results["layers"], np.array(values, float), **look)
    curves.axhline(0, color=GREY, linestyle=":", linewidth=1, label="orthogonal")
    curves.set(title="Each against wrongness", xlabel="Layer", ylabel="Cosine", ylim=(-1.02, 1.02))
    curves.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_below(figure, [curves])
    caption = (
        f"Cosines between probes' directions at the judgment, fitted on all {results['n']} "
        "statements. Probes that share statements also share noise, so read these as a "
        "description, not a test. Grey marks a layer whose states do not vary."
    )
    return Plot("layers_cosines", caption, figure)


def _draw_cosines(axes: Axes, cosines: Cosines) -> AxesImage:
    matrix = cosines["matrix"]
    texts = [["" if value is None else f"{value:.2f}" for value in row] for row in matrix]
    return draw_heatmap(axes, matrix, cosines["names"], (-1, 1), texts)
