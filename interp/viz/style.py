"""The look that all figures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from anyascii import anyascii
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from interp.stats.estimate import Estimate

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
LONGEST_LABEL = 32


def label(text: str) -> str:
    """A user's words as a figure can show them: short, never a formula or a hidden legend entry,
    and in Latin letters where the font lacks their own."""
    font = get_font(findfont(FontProperties()))
    shown = "".join(one if font.get_char_index(ord(one)) else anyascii(one) for one in text)
    if len(shown) > LONGEST_LABEL:  # like names often differ only at their ends
        shown = f"{shown[: LONGEST_LABEL // 2]}…{shown[1 - LONGEST_LABEL // 2 :]}"
    return " " * shown.startswith("_") + shown.replace("$", r"\$")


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


def values_of(estimates: Iterable[Estimate]) -> Float[np.ndarray, "estimate"]:
    return np.array([estimate.value for estimate in estimates], dtype=float)


def intervals_of(estimates: Iterable[Estimate]) -> Float[np.ndarray, "3 estimate"]:
    """The values, the low ends and the high ends. Undefined is NaN, which is drawn as a gap."""
    return np.array([(one.value, one.low, one.high) for one in estimates], float).reshape(-1, 3).T


def legend_below(figure: Figure, panels: Sequence[Axes]) -> None:
    """One legend for all panels, clear of their lines, in as many columns as fit."""
    handles = {
        name: handle
        for axes in panels
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    inches = 0.7 + 0.075 * max(map(len, handles), default=0)
    columns = max(1, min(4, int(figure.get_figwidth() / inches)))
    look: dict[str, Any] = {"ncols": columns, "frameon": False, "fontsize": 9}
    figure.legend(handles.values(), handles, loc="outside lower center", **look)


def draw_estimates(
    axes: Axes,
    x: Sequence[float | int],
    estimates: Sequence[Estimate],
    colour: str,
    label: str,
    **line: Any,
) -> None:
    """A line with its interval as a band. An undefined estimate leaves a gap."""
    value, low, high = intervals_of(estimates)
    axes.plot(x, value, color=colour, label=label, **{"marker": ".", **line})
    axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)


def draw_chance(axes: Axes, level: float | int = 0.5, label: str = "chance") -> None:
    axes.axhline(level, color=GREY, linestyle=":", linewidth=1, label=label)
