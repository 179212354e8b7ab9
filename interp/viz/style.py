"""The look that all figures share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
GREY = "#777777"


def new_figure(
    rows: int = 1,
    columns: int = 1,
    size: tuple[float | int, float | int] = (6.4, 4.0),
    **subplots: Any,
) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot does not track, with its axes in reading order."""
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **subplots).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def values_of(
    estimates: Sequence[Mapping[str, Any]], part: str = "value"
) -> Float[np.ndarray, "estimate"]:
    """NaN where undefined, which matplotlib leaves as a gap."""
    return np.array([estimate[part] for estimate in estimates], dtype=float)


def legend_below(figure: Figure, panels: Sequence[Axes]) -> None:
    """One legend for all panels, clear of their lines."""
    handles = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)


def draw_estimates(
    axes: Axes,
    x: Sequence[float | int],
    estimates: Sequence[Mapping[str, Any]],
    colour: str,
    label: str,
    **line: Any,
) -> None:
    """A line with its interval as a band. An undefined estimate leaves a gap."""
    value, low, high = (values_of(estimates, part) for part in ("value", "low", "high"))
    axes.plot(x, value, color=colour, label=label, **{"marker": ".", **line})
    axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)


def draw_chance(axes: Axes, level: float | int = 0.5, label: str = "chance") -> None:
    axes.axhline(level, color=GREY, linestyle=":", linewidth=1, label=label)
