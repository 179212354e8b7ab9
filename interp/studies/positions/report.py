"""The positions study's tables and figures."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from interp.auditing.report import OFFSET_LABEL, draw_tested
from interp.results import TOO_LITTLE
from interp.stats.estimate import Estimate
from interp.studies.positions.results import PositionsResults, ScoreResults, reads_wrongness
from interp.viz.parts import Headline, Part, Plot, Table, Takeaway
from interp.viz.style import BLUE, COLOURS, GREY, draw_chance, draw_estimates, new_figure, values_of

RESCALINGS: Final = ("frozen", "standardised", "platt")
PROBES = {"frozen": "o", "mapped": "s", "retrained": "^"}
SIGNALS = {"lens_margin": "o", "output_margin": "s", "entropy": "^"}
AUDITS_A_ROW = 4


def parts(results: PositionsResults) -> list[Part]:
    plots = (_wrongness, _shift, _matrix, _audits) if results["positions"] else ()
    return [*_tables(results), *(draw(results) for draw in plots)]


def takeaway(results: PositionsResults) -> Takeaway:
    scores = results["scores"]
    name = "frozen" if reads_wrongness(scores["frozen"]) else "retrained"
    if scores["frozen"]["wrongness_auc"].low is None:
        answer = TOO_LITTLE
    elif reads_wrongness(scores[name]):
        answer = f"The {name} probe reads wrongness during the reply"
    else:
        answer = "Neither probe is shown to read wrongness during the reply"
    tested = sum(one["audit"]["conclusion"] != "not_testable" for one in scores.values())
    shown = [scores[one] for one in (name, "first_margin", "frozen", "retrained") if one in scores]
    return Takeaway(
        answer,
        f"{name} probe's AUC for a wrong first answer",
        {f"the {one['label']}": one["wrongness_auc"] for one in shown},
        note=f"{len(results['leading'])} of {tested} scores are shown to lead." if tested else "",
    )


def headline(results: PositionsResults) -> Headline:
    # The tally tells scores that were shown not to lead from those that could not be tested.
    counts = Counter(score["audit"]["conclusion"] for score in results["scores"].values())
    tally = [f"{count} {conclusion}" for conclusion, count in counts.most_common()]
    return {"scores that lead": results["leading"], "conclusions": tally}


def _tables(results: PositionsResults) -> list[Table]:
    scores = results["scores"]
    audits = Table(
        "Readings and signals before the answer",
        ["score", "wrongness AUC", "retractions / holds", "adjusted p", "conclusion"],
        [_audit_row(entry) for entry in scores.values()],
        f"Each p-value is multiplied by the {results['tried']} scores tried. The probe for "
        "retraction scores only folds that have earlier ones to train on. "
        f"{results['unparsed']} unparsed trials are left out.",
    )
    labels = {name: entry["label"] for name, entry in scores.items()}
    before = Table(
        "One value a trial",
        ["score", "wrongness AUC", "retraction AUC"],
        [
            [labels.get(name, "probe at the judgment"), *aucs.values()]
            for name, aucs in results["before_reply"].items()
        ],
        "AUCs compare trials of one fold, format, first verdict and kind of ending.",
    )
    return [audits, before]


def _audit_row(entry: ScoreResults) -> list[object]:
    audit = entry["audit"]
    by = "by at least" if audit["reaches_edge"] else "by"
    lead = f" {by} {audit['lead_tokens']} ({audit['direction']})" if audit["lead_tokens"] else ""
    return [
        entry["label"],
        entry["wrongness_auc"],
        f"{audit['events']} / {audit['holds']}",
        entry["adjusted_p_value"],
        audit["conclusion"] + lead,
    ]


def _curve(axes: Axes, estimates: Sequence[Estimate], colour: str, label: str, **line: Any) -> None:
    draw_estimates(axes, range(len(estimates)), estimates, colour, label, markersize=4, **line)


def _label_positions(
    axes: Axes, results: PositionsResults, counts: Sequence[int] | None = None
) -> None:
    pairs = zip(results["positions"], counts or results["trials_at"], strict=True)
    ticks = [f"{position}\n{count}" for position, count in pairs]
    axes.set_xticks(range(len(ticks)), ticks, fontsize=7)
    axes.set(xlabel="Position in the reply (trials below)", xlim=(-0.5, len(ticks) - 0.5))


def _legend_above(axes: Axes) -> None:
    axes.legend(frameon=False, fontsize=8, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))


def _shift(results: PositionsResults) -> Plot:
    figure, (distance, score, *shares) = new_figure(2, 2, (9.6, 6.6))
    _curve(distance, results["shift"]["distance"], BLUE, "generated states")
    draw_chance(distance, 1, "judgment states")
    distance.set(ylabel="Distance from the mean judgment\nstate, in their own spread")
    _curve(score, results["shift"]["score"], BLUE, "generated states")
    draw_chance(score, 0, "judgment states")
    score.set(ylabel="Frozen probe's logit, in standard\ndeviations of the judgment's")
    for axes in (distance, score):
        _label_positions(axes, results)
    for axes, (kind, flagged) in zip(shares, results["flagged"].items(), strict=True):
        rescaled = {name: flagged[name] for name in RESCALINGS}
        for name, colour, marker in zip(rescaled, COLOURS, "os^", strict=False):
            _curve(axes, rescaled[name], colour, results["scores"][name]["label"], marker=marker)
        if flagged["judgment"].value is not None:
            draw_chance(axes, flagged["judgment"].value, "at the judgment")
        axes.set(ylabel=f"Share of {kind} first answers\nflagged as wrong", ylim=(-0.03, 1.03))
        _label_positions(axes, results, [estimate.n for estimate in flagged["frozen"]])
    for axes in (distance, shares[0]):
        _legend_above(axes)
    caption = (
        "The shift from the judgment to generated positions, and what rescaling does to the "
        "probe's alarms. Held-out trials, 95% intervals over groups. A gap has too few trials."
    )
    return Plot("positions_shift", caption, figure)


def _wrongness(results: PositionsResults) -> Plot:
    figure, panels = new_figure(1, 2, (9.6, 4.0), sharey=True)
    for axes, markers, colours in zip(
        panels, (PROBES, SIGNALS), (COLOURS[:3], COLOURS[3:]), strict=True
    ):
        for (name, marker), colour in zip(markers.items(), colours, strict=True):
            if entry := results["scores"].get(name):
                _curve(
                    axes, entry["wrongness_auc_by_position"], colour, entry["label"], marker=marker
                )
        draw_chance(axes)
        _label_positions(axes, results)
    judgment = results["before_reply"]["judgment"]["wrongness_auc"].value
    if judgment is not None:
        panels[0].axhline(
            judgment, color=GREY, linestyle="--", linewidth=1, label="at the judgment"
        )
    panels[0].set(ylabel="AUC for a wrong first answer", ylim=(0, 1.02))
    for axes in panels:
        _legend_above(axes)
    caption = (
        "Wrongness by position on held-out trials, with 95% intervals over groups. Standardising "
        "and Platt scaling share the frozen probe's curve. A gap has too few trials."
    )
    return Plot("positions_wrongness", caption, figure)


def _matrix(results: PositionsResults) -> Plot:
    matrix = results["matrix"]
    values = np.array([values_of(row) for row in matrix["auc"]])
    side = max(4.0, 0.45 * len(values) + 1)
    figure, (axes,) = new_figure(size=(side + 1.4, side))
    colours = colormaps["RdBu"].with_extremes(bad="#CCCCCC")
    image = axes.imshow(values, colours, vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        text = f"n={matrix['auc'][row][column].n}" if np.isnan(value) else f"{value:.2f}"
        colour = "white" if abs(value - 0.5) > 0.3 else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    axes.set_yticks(range(len(values)), map(str, matrix["trained_at"]), fontsize=8)
    axes.set(ylabel="Trained at (first position of the band)")
    _label_positions(axes, results)
    figure.colorbar(image, label="AUC for a wrong first answer (chance 0.5)")
    caption = (
        "Wrongness probes trained at one place and tested at each position, on held-out trials. "
        "Grey cells have too few trials to train or test on, and show how many were scored."
    )
    return Plot("positions_matrix", caption, figure)


def _audits(results: PositionsResults) -> Plot:
    entries = list(results["scores"].values())
    rows = -(-len(entries) // AUDITS_A_ROW)
    figure, panels = new_figure(rows, AUDITS_A_ROW, (11.0, 2.6 * rows), sharey=True)
    first = min((offset for entry in entries for offset in entry["audit"]["window"]), default=-5)
    for entry, axes in zip(entries, panels, strict=False):
        _draw_audit(axes, entry)
        axes.set(xlim=(first - 1, -1.5), ylim=(0, 1))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in panels[len(entries) :]:
        axes.set_visible(False)
    figure.supxlabel(OFFSET_LABEL, fontsize=10)
    figure.supylabel("AUC, retractions against matched holds", fontsize=10)
    caption = (
        "Each score's audit. Blue: the AUC at each token. Black: its mean over each stretch that "
        f"was tested, with the test's interval at {results['alpha']:.2g}, which allows for "
        f"{results['tried']} scores."
    )
    return Plot("positions_audits", caption, figure)


def _draw_audit(axes: Axes, entry: ScoreResults) -> None:
    audit = entry["audit"]
    if audit["stretches"]:
        draw_tested(axes, audit, entry["label"])
    draw_chance(axes)
    counts = f"{audit['events']} against {audit['holds']}"
    axes.set_title(f"{entry['label']}\n{audit['conclusion']}, {counts}", fontsize=9)
