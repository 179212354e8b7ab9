"""The lens study's tables and figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from interp.studies.lens.results import AroundPivot, HeldOutKl, LensResults
from interp.viz.parts import Headline, Part, Plot, Table, Takeaway
from interp.viz.style import (
    BLUE,
    GREEN,
    ORANGE,
    PURPLE,
    VERMILION,
    draw_chance,
    draw_estimates,
    new_figure,
)

MARGIN = "log P(True) - log P(False)"
TABLE_ROWS = 12


def parts(results: LensResults) -> list[Part]:
    kl, pivots = results["kl"], [_pivot(results, name) for name in results["lenses"]]
    fit = [_kl(kl, bool(results["fitted_to"]))] if kl and kl["layers"] else []
    return [_table(results), _judgment(results), *pivots, *fit]


def takeaway(results: LensResults) -> Takeaway:
    lenses = results["lenses"]
    settled = {
        name: at for name, lens in lenses.items() if (at := lens["settled_layer"]) is not None
    }
    if not settled:
        return Takeaway("No lens is shown to read the verdict")
    first = min(settled, key=settled.__getitem__)
    row = results["layers"].index(settled[first])
    aucs = {
        f"the {name} lens": lenses[name]["judgment"]["verdict_auc"][row]
        for name in (first, *lenses)
    }
    answer = f"The {first} lens reads the verdict by layer {settled[first]}"
    return Takeaway(answer, "AUC for the model's verdict there", aucs)


def headline(results: LensResults) -> Headline:
    lenses = results["lenses"].items()
    return {f"{name} lens, settled from layer": lens["settled_layer"] for name, lens in lenses}


def _table(results: LensResults) -> Table:
    layers, kl = results["layers"], results["kl"]
    columns = {
        f"{name}: verdict AUC": dict(zip(layers, lens["judgment"]["verdict_auc"], strict=True))
        for name, lens in results["lenses"].items()
    }
    if kl:
        for name in ("logit", "tuned"):
            columns[f"{name}: KL"] = dict(zip(kl["layers"], kl[name], strict=True))
    step = -(-len(layers) // TABLE_ROWS)
    rows = [
        [layer, *(column.get(layer, "") for column in columns.values())]
        for layer in layers[::-step][::-1]
    ]
    note = f"{results['trials']} trials, none of which trained the tuned lens. KL is in nats."
    return Table("Lenses at the judgment", ["layer", *columns], rows, note)


def _judgment(results: LensResults) -> Plot:
    layers, lenses = results["layers"], results["lenses"]
    figure, axes = new_figure(2, len(lenses), (4.6 * len(lenses), 6.2), sharex=True, sharey="row")
    for column, (name, lens) in enumerate(lenses.items()):
        top, bottom, judgment = axes[column], axes[len(lenses) + column], lens["judgment"]
        for key, colour, marker in (("true", BLUE, "."), ("false", VERMILION, "x")):
            margins = judgment["true"] if key == "true" else judgment["false"]
            label = f"{key} statements (n = {margins[0].n})"
            draw_estimates(top, layers, margins, colour, label, marker=marker, markersize=4)
        draw_chance(top, 0, "no preference")
        draw_estimates(bottom, layers, judgment["verdict_auc"], PURPLE, "the model's verdict")
        draw_estimates(bottom, layers, judgment["truth_auc"], GREEN, "the truth", linestyle="--")
        draw_chance(bottom)
        top.set(title=f"{name.capitalize()} lens")
        bottom.set(xlabel="Layer", ylim=(0, 1.02))
        bottom.xaxis.set_major_locator(MaxNLocator(integer=True))
    for panel, label in ((axes[0], MARGIN), (axes[len(lenses)], "AUC within formats")):
        panel.set(ylabel=label)
        panel.legend(frameon=False, fontsize=8)
    caption = (
        "The True-against-False margin at the first verdict, by layer, with 95% intervals over "
        f"groups ({results['trials']} trials). A lean to one word moves the margin, not the AUC."
    )
    return Plot("lens_judgment", caption, figure)


def _pivot(results: LensResults, name: str) -> Plot:
    panels, layers = results["lenses"][name]["pivot"], results["layers"]
    grids = [
        np.array([column or [np.nan] * len(layers) for column in panel["margin"]]).T
        for panel in panels
    ]
    sizes = np.abs(np.array(grids))
    limit = float(np.nanpercentile(sizes, 98)) if np.isfinite(sizes).any() else 1.0
    figure, axes = new_figure(2, 2, (9.6, 7.2), sharey=True)
    for panel, grid, where in zip(panels, grids, axes, strict=True):
        image = _heat_map(where, panel, grid, results["offsets"], limit or 1.0)
    step = -(-len(layers) // 9)
    for where in axes[::2]:
        where.set_yticks(range(0, len(layers), step), map(str, layers[::step]))
        where.set(ylabel="Layer")
    for where in axes[2:]:
        where.set(xlabel="Tokens from the pivot (trials below)")
    figure.colorbar(image, ax=axes, label=f"{MARGIN}, {name} lens", extend="both", shrink=0.7)
    caption = (
        f"The {name} lens's mean margin around the final answer, for each pair of first and final "
        'verdicts. "ans." is the state that emits the answer, after the cue if one was needed. '
        f"Grey marks too few trials. {results['unparsed']} unparsed trials are left out."
    )
    return Plot(f"lens_pivot_{name}", caption, figure)


def _heat_map(
    axes: Axes, panel: AroundPivot, grid: np.ndarray, offsets: Sequence[int], limit: float
) -> AxesImage:
    colours = colormaps["RdBu"].with_extremes(bad="#CCCCCC")
    image = axes.imshow(grid, colours, vmin=-limit, vmax=limit, origin="lower", aspect="auto")
    ticks = [
        f"{at}\n{count}" for at, count in zip([*offsets, "ans."], panel["counts"], strict=True)
    ]
    axes.set_xticks(range(len(ticks)), ticks, fontsize=7)
    axes.axvline(offsets.index(0) - 0.5, color="black", linewidth=0.8, linestyle="--")
    axes.axvline(len(offsets) - 0.5, color="white", linewidth=3)
    first, final = panel["first_verdict"], panel["final_verdict"]
    kind = "Holds" if first == final else "Retractions"
    axes.set_title(f"{kind}: {first} to {final} (n = {panel['trials']})", fontsize=10)
    return image


def _kl(kl: HeldOutKl, fitted_to_texts: bool) -> Plot:
    figure, (axes,) = new_figure()
    draw_estimates(axes, kl["layers"], kl["logit"], ORANGE, "logit lens", linestyle="--")
    draw_estimates(axes, kl["layers"], kl["tuned"], BLUE, "tuned lens")
    axes.set(xlabel="Layer", ylabel="KL from the model's distribution (nats)", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    source = "the given texts" if fitted_to_texts else "other groups' transcripts"
    caption = (
        f"Each lens's KL at {kl['tuned'][0].n} tokens of held-out transcripts, with 95% "
        f"intervals over transcripts. The tuned lens saw {kl['training_tokens']} distinct tokens "
        f"of {source}."
    )
    return Plot("lens_kl", caption, figure)
