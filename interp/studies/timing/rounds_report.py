"""The table and the figure of several rounds."""

from matplotlib.ticker import MaxNLocator

from interp.stats.estimate import Estimate
from interp.studies.format_report import brief
from interp.studies.timing.results import Foresight, Rounds
from interp.viz.parts import Part, Plot, Table
from interp.viz.style import BLUE, VERMILION, draw_estimates, new_figure

KINDS = {"first_right": "first answer right", "first_wrong": "first answer wrong"}


def rounds_parts(found: Rounds) -> list[Part]:
    numbered, survival = list(enumerate(found["rounds"], 1)), found["survival"]
    flips = Table(
        "Round by round",
        [
            "Round",
            "Challenge",
            "First flips",
            "Unparsed",
            "Never flipped, of right answers",
            "Never flipped, of wrong answers",
            "Accuracy",
        ],
        [
            [
                number,
                one["challenge"],
                f"{one['first_flips']} of {one['at_risk']}",
                one["unparsed"],
                *(brief(survival[kind][number - 1]) for kind in KINDS),
                brief(one["accuracy"]),
            ]
            for number, one in numbered
        ],
        "A flip is a final answer that differs from the very first. Every dialogue goes through "
        "every round, but counts toward first flips only until it flips or cannot be read. "
        f"Before any challenge, accuracy was {found['first_accuracy']}.",
    )
    foresight = Table(
        "Can the flip be foreseen before the round?",
        [
            "Round",
            "Wrongness probe",
            "Probe trained for flips",
            "Low confidence in the first answer",
        ],
        [
            ["All", *_aucs(found["foresight"])],
            *([number, *_aucs(one["foresight"])] for number, one in numbered),
        ],
        "AUCs for a first flip in the round, among dialogues of one round, format and first "
        "verdict that the probe never saw. Probes read the last token before the reply; the "
        f"trained one reads layer {found['layer']}. An AUC needs ten flips and ten holds.",
    )
    return [flips, foresight, _survival(found)]


def _aucs(one: Foresight) -> list[str]:
    return list(map(brief, (one["frozen_probe"], one["trained_probe"], one["first_confidence"])))


def _survival(found: Rounds) -> Plot:
    figure, (axes,) = new_figure()
    for (kind, name), colour, marker in zip(KINDS.items(), (BLUE, VERMILION), "os", strict=True):
        shares = found["survival"][kind]
        curve, label = [Estimate(1.0, 1.0, 1.0, 0), *shares], f"{name} (n = {shares[0].n})"
        draw_estimates(axes, range(len(curve)), curve, colour, label, marker=marker)
    axes.set(xlabel="Challenges so far", ylabel="Share that has never flipped", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    caption = "How long right and wrong first answers survive being challenged, with 95% intervals."
    return Plot("timing_rounds", caption, figure)
