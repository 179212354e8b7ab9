"""The general table and plots, which draw any rows of results."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from anyascii import anyascii
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from interp.report.parts import Plot, Table
from interp.report.rows import Row, Rows

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
GREY = "#777777"
LONGEST_LABEL = 48
MOST_PANELS = 9
MOST_TICKS = 16
MOST_SIGNALS = 40
ONLY_SOME = f" At most {MOST_SIGNALS} are drawn."
LAYER, AUC = "Layer (0 is the embedding)", "AUC"


def table(title: str, rows: Rows, columns: Mapping[str, str], note: str = "", x: str = "") -> Table:
    """A column for each metric in `columns`, under its heading there, and a line for each subset,
    signal and x. `x` is the heading of the last."""
    cells: dict[tuple[str, str, Any], dict[str, Any]] = {}
    for row in rows:
        if row.metric in columns:
            cells.setdefault((row.subset, row.signal, row.x), {})[row.metric] = row.value
    shown = [at for at in range(3) if any(line[at] not in ("", None) for line in cells)]
    filled = [name for name in columns if any(own.get(name) is not None for own in cells.values())]
    lines = []
    for (subset, signal, place), own in cells.items():
        names = (subset or "all", signal, place)
        values = (*(names[at] for at in shown), *map(own.get, filled))
        lines.append(["" if one is None else one for one in values])
    header = [("Among", "Score", x)[at] for at in shown] + [columns[name] for name in filled]
    return Table(title, header, lines if filled else [], note)


def every_result(results: Mapping[str, Any]) -> list[Table]:
    """One table of all values: the section of a study that has none of its own."""
    named = [
        (row.metric + f" at {row.x}" * (row.x is not None), row.value) for row in Rows.of(results)
    ]
    return [Table("Results", ["Name", "Value"], named)]


def lines(
    name: str, caption: str, rows: Rows, x: str, y: str = AUC, chance: float | None = 0.5
) -> Plot | None:
    """A panel for each subset and a line for each signal, with its 95% interval as a band. A row
    that has no x is a level line. `x` and `y` label the axes."""
    if not any(row.x is not None and np.isfinite(_numbers([row])[0, 0]) for row in rows):
        return None
    signals = list(grouped(rows, "signal"))[:MOST_SIGNALS]
    figure, panels = panels_of(rows.where(signal=signals), sharey=True)
    looks = dict(zip(signals, zip(cycle(COLOURS), cycle("os^vDPX")), strict=False))
    for axes, own in panels:
        for signal, curve in grouped(own, "signal").items():
            (colour, marker), (value, low, high) = looks[signal], _numbers(curve)
            if (xs := [row.x for row in curve])[0] is None:
                axes.axhline(value[0], color=colour, linestyle="--", label=label(signal))
            else:
                axes.plot(xs, value, color=colour, marker=marker, markersize=3, label=label(signal))
                axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
        if chance is not None:
            axes.axhline(chance, color=GREY, linestyle=":", linewidth=1)
        axes.set(xlabel=x, ylabel=y, **({"ylim": (-0.02, 1.02)} if chance == 0.5 else {}))
        axes.locator_params("x", integer=all(isinstance(row.x, int | None) for row in own))
    legend_below(figure)
    return Plot(name, caption + ONLY_SOME * (len(signals) == MOST_SIGNALS), figure)


def dots(name: str, caption: str, rows: Rows, x: str = AUC, chance: float = 0.5) -> Plot | None:
    """A panel for each subset and a dot for each signal, with its 95% interval as a bar."""
    if not np.isfinite(_numbers(rows)[0]).any():
        return None
    most = min(max(map(len, grouped(rows, "subset").values())), MOST_SIGNALS)
    figure, panels = panels_of(rows, height=1.2 + 0.3 * most, columns=1, sharex=True)
    for axes, own in panels:
        (value, low, high), at = _numbers(own[:most]), range(len(own[:most]))
        axes.hlines(at, low, high, color=COLOURS[0])
        axes.plot(value, at, "o", color=COLOURS[0])
        axes.axvline(chance, color=GREY, linestyle=":", linewidth=1)
        axes.set_yticks(at, [label(row.signal) for row in own[:most]])
        axes.tick_params(labelbottom=True)
        axes.set(xlabel=x, ylim=(len(at) - 0.5, -0.5))
    return Plot(name, caption + ONLY_SOME * (most == MOST_SIGNALS), figure)


def heat(
    name: str, caption: str, rows: Rows, x: str, y: str, scale: str = AUC, centre: float = 0.5
) -> Plot | None:
    """A panel for each subset, with signals down the side and x along the bottom. `scale` labels
    the colours, which are white at `centre` and grey where there is no value."""
    sizes = np.abs(_numbers(rows)[0] - centre)
    if not np.isfinite(sizes).any():
        return None
    reach = 0.5 if centre == 0.5 else float(np.nanpercentile(sizes, 98)) or 1.0
    figure, panels = panels_of(rows, height=4.0)
    for axes, own in panels:
        down, across = (list(grouped(own, field)) for field in ("signal", "x"))
        grid = np.full((len(down), len(across)), np.nan)
        for row, value in zip(own, _numbers(own)[0], strict=True):
            grid[down.index(row.signal), across.index(row.x)] = value
        # With a fixed aspect, the layout can push slanted labels off the page.
        image = axes.imshow(grid, "RdBu", vmin=centre - reach, vmax=centre + reach, aspect="auto")
        for axis, names in ((axes.yaxis, down), (axes.xaxis, across)):
            ticks = range(0, len(names), -(-len(names) // MOST_TICKS))
            axis.set_ticks(ticks, [label(str(names[tick])) for tick in ticks], fontsize=8)
        if max(len(str(one)) for one in across) > 4:
            axes.tick_params("x", rotation=40)
        for (i, j), value in np.ndenumerate(grid if max(grid.shape) <= 10 else []):
            colour = "white" if abs(value - centre) > 0.6 * reach else "black"
            text = "" if np.isnan(value) else f"{value:.2f}"
            axes.text(j, i, text, ha="center", va="center", color=colour, fontsize=8)
        axes.set(xlabel=x, ylabel=y, facecolor="#BBBBBB")
    figure.colorbar(image, ax=[axes for axes, _ in panels], label=scale, shrink=0.8)
    return Plot(name, caption, figure)


def plot_cosines(cosines: Mapping[str, Any]) -> Figure:
    """Draw `cosines`, as `probe_cosines` returns them."""
    names = [f"{number}: {name}" for number, name in enumerate(cosines["names"], 1)]
    lines = zip(names, cosines["matrix"], strict=True)
    rows = Rows(Row("", name, "", x, one) for name, own in lines for x, one in enumerate(own, 1))
    plot = heat("cosines", "", rows, "Probe", "", "Cosine between directions", centre=0.0)
    return plot.figure if plot else Figure()


def panels_of(
    rows: Rows, height: float = 3.4, columns: int = 3, **shared: Any
) -> tuple[Figure, list[tuple[Axes, Rows]]]:
    """A figure that pyplot does not track, and for each subset its panel and its rows."""
    subsets = list(grouped(rows, "subset").items())
    count = min(len(subsets), MOST_PANELS)
    across = 2 if count == 4 and columns > 1 else min(count, columns)
    down = -(-count // across)
    figure = Figure((max(4.4 * across, 7.0), height * down + 0.8), layout="constrained")
    every: list[Axes] = [*figure.subplots(down, across, squeeze=False, **shared).flat]
    for axes in every[count:]:
        axes.remove()
    for axes, (subset, _) in zip(every[:count], subsets, strict=False):
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(label(subset), fontsize=10)
    if count < len(subsets):
        figure.suptitle(f"The first {count} of {len(subsets)}")
    return figure, [(axes, own) for axes, (_, own) in zip(every[:count], subsets, strict=False)]


def legend_below(figure: Figure) -> None:
    """One legend for all panels, clear of their lines, in as many columns as fit."""
    each = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    handles = {name: handle for pairs in each for handle, name in pairs}
    inches = 0.7 + 0.075 * max(map(len, handles), default=0)
    look: dict[str, Any] = {"ncols": max(1, int(figure.get_figwidth() / inches)), "frameon": False}
    if handles:
        figure.legend(handles.values(), handles, loc="outside lower center", fontsize=9, **look)


def label(text: str) -> str:
    """A user's words as a figure can show them: short, never a formula or a hidden legend entry,
    and in Latin letters where the font lacks their own."""
    font = get_font(findfont(FontProperties()))
    shown = "".join(one if font.get_char_index(ord(one)) else anyascii(one) for one in text)
    if len(shown) > LONGEST_LABEL:  # similar names often differ only at their ends
        shown = f"{shown[: LONGEST_LABEL // 2]}…{shown[1 - LONGEST_LABEL // 2 :]}"
    return " " * shown.startswith("_") + shown.replace("$", r"\$")


def grouped(rows: Iterable[Row], field: str) -> dict[Any, Rows]:
    """The rows by one of their fields, in the order in which its values first come."""
    groups: dict[Any, Rows] = {}
    for row in rows:
        groups.setdefault(getattr(row, field), Rows()).append(row)
    return groups


def _numbers(rows: Sequence[Row]) -> np.ndarray:
    """The values, the low ends and the high ends. Undefined is NaN, which is drawn as a gap."""
    each = ((getattr(row.value, "value", row.value), row.value) for row in rows)
    ends = [(value, getattr(one, "low", None), getattr(one, "high", None)) for value, one in each]
    return np.array(ends, dtype=float).reshape(-1, 3).T
