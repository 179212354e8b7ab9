"""Tables and plots of AUCs from each format to each, which two studies share."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from interp.stats.estimate import Estimate
from interp.studies.results import FormatMatrix, ResidualMatrix
from interp.viz.style import (
    COLOURS,
    GREY,
    draw_chance,
    draw_estimates,
    label,
    legend_below,
    new_figure,
    values_of,
)

MOST_PANELS = 9
MOST_LABELS = 12


def brief(estimate: Estimate | None) -> str:
    """A cell of a wide table, which has no room for the reason why it is undefined."""
    if estimate is None:
        return ""
    return "undefined" if estimate.value is None else str(estimate)


def matrix_rows(matrix: FormatMatrix, formats: Sequence[str]) -> list[list[str]]:
    """Source, target, AUC, gap and shortfall."""
    columns = (matrix["auc"], matrix["gap"], matrix["shortfall"])
    return [
        [source, target, *(brief(column[source].get(target)) for column in columns)]
        for source, target in product(formats, formats)
    ]


def draw_heatmap(
    axes: Axes,
    values: Sequence[Sequence[Any]],
    names: Sequence[str],
    limits: tuple[int, int],
    texts: Sequence[Sequence[str]] = (),
) -> AxesImage:
    """A square matrix on a diverging scale. An undefined value is grey."""
    grid = np.array(values, dtype=float)
    # With a fixed aspect, the layout can push slanted labels off the page.
    image = axes.imshow(grid, cmap="RdBu", vmin=limits[0], vmax=limits[1], aspect="auto")
    axes.set_facecolor("#BBBBBB")
    ticks = range(0, len(names), -(-len(names) // MOST_LABELS))
    shown = [label(names[tick]) for tick in ticks]
    slanted = max(map(len, shown)) > 3
    angle = slanted * (30 if len(shown) < 6 else 60)
    axes.set_xticks(ticks, shown, rotation=angle, ha="right" if slanted else "center")
    axes.set_yticks(ticks, shown)
    for row, line in enumerate(texts if len(names) <= MOST_LABELS else ()):
        for column, text in enumerate(line):
            dark = abs(grid[row, column] - np.mean(limits)) > 0.3 * np.ptp(limits)
            colour, size = "white" if dark else "black", min(9, 40 / len(names))
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    return image


def label_layer_axes(axes: Axes) -> None:
    draw_chance(axes)
    axes.set(xlabel="Layer (0 is the embedding)", ylabel="AUC", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def panel_grid(count: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure, panels = new_figure(rows, columns, (max(4.4 * columns, 6.4), 3.4 * rows + 0.6))
    for unused in panels[count:]:
        unused.set_visible(False)
    return figure, panels[:count]


def by_layer_figure(
    matrix: ResidualMatrix, layers: Sequence[int], formats: Sequence[str]
) -> Figure | None:
    """A panel for each format trained on, and a line for each format tested on. Where those are
    too many to tell apart, all but the panel's own are grey."""
    sources = [name for name in formats if name in matrix["chosen_layers"]][:MOST_PANELS]
    if not sources:
        return None
    figure, panels = panel_grid(len(sources))
    for axes, source in zip(panels, sources, strict=True):
        for number, target in enumerate(formats):
            aucs, line = matrix["by_layer"][source][target], "-" if target == source else "--"
            if len(formats) <= len(COLOURS):
                name = f"tested on {label(target)} (n = {aucs[0].n})"
                # The legend is for all panels, so it shows the colour and not a panel's line.
                axes.plot([], [], "s", color=COLOURS[number], label=name)
                draw_estimates(axes, layers, aucs, COLOURS[number], "", linestyle=line)
            elif target == source:
                draw_estimates(axes, layers, aucs, COLOURS[0], "tested on the same", zorder=3)
            else:
                axes.plot(layers, values_of(aucs), line, color=GREY, lw=0.6, label="on another")
        label_layer_axes(axes)
        axes.set_title(f"Trained on {label(source)}", fontsize=10)
    if len(matrix["chosen_layers"]) > len(sources):
        figure.suptitle(f"The first {len(sources)} of {len(matrix['chosen_layers'])} formats")
    legend_below(figure, panels)
    return figure
