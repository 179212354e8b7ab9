"""The layers study's tables and figure for answers to questions."""

from collections.abc import Sequence

from interp.studies.format_report import brief, label_layer_axes
from interp.studies.layers.results import NEED_NO_PROBE, SIGNALS, Answers
from interp.viz.parts import Part, Plot, Table
from interp.viz.style import BLUE, COLOURS, VERMILION, draw_estimates, legend_below, new_figure


def answer_parts(found: Answers, layers: Sequence[int]) -> list[Part]:
    graders = ", ".join(f"{n} by {name}" for name, n in found["graded_by"].items())
    signals = Table(
        f"Which answers are wrong? {found['n_wrong']} of {found['n']} are",
        [
            "Signal",
            "AUC",
            "Recall at 5% false alarms",
            "Lead of the probe at the answer",
        ],
        [
            [
                SIGNALS[name],
                *map(brief, (one["auc"], one["recall"], one["advantage"])),
            ]
            for name, one in found["signals"].items()
        ],
        "Only answers of one format are compared. Recall is the share of wrong answers flagged "
        "while at most 5% of right ones are. A baseline below chance counts as chance. P(True) "
        "is the model's verdict when it is asked afresh whether its answer is right. Agreement is "
        f"with {found['samples']} sampled answers. Graded: {graders}.",
    )
    examples = Table(
        "The first few answers that are wrong, right or unread",
        ["Question", "Reference", "The model's answer", "Grade"],
        found["examples"],
    )
    return [signals, examples, *([_by_layer(found, layers)] if found["by_layer"] else [])]


def _by_layer(found: Answers, layers: Sequence[int]) -> Plot:
    figure, (axes,) = new_figure(size=(8.0, 4.6))
    for (name, aucs), colour in zip(found["by_layer"].items(), (BLUE, VERMILION), strict=False):
        draw_estimates(axes, layers, aucs, colour, SIGNALS[name])
    for name, colour, line in zip(
        NEED_NO_PROBE, COLOURS[2:], ("--", "-.", (0, (5, 1))), strict=False
    ):
        if name in found["signals"] and (value := found["signals"][name]["auc"].value) is not None:
            axes.axhline(value, color=colour, linestyle=line, label=SIGNALS[name])
    label_layer_axes(axes)
    legend_below(figure, [axes])
    caption = (
        "How well a wrong answer can be told within a format, by a probe at each layer (with 95% "
        "intervals) and by the signals that need no probe."
    )
    return Plot("layers_answers", caption, figure)
