"""An audit's section and its figures. The timing study's is built from the same parts."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from interp.auditing.results import Audit, FileAudit, LeadCounts, NullCheck, Tested, Trajectories
from interp.auditing.tables import audit_tables, monitor_table, naive_table, offsets_table
from interp.auditing.wording import NO_CONTROL, WORDS, answer, baselines_of, span_in_words
from interp.stats.auc import MIN_TRIALS
from interp.stats.estimate import Estimate
from interp.viz.parts import Curve, Headline, Part, Plot, Table, Takeaway
from interp.viz.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    draw_chance,
    draw_estimates,
    intervals_of,
    label,
    legend_below,
    new_figure,
    values_of,
)

OFFSET_LABEL = "Tokens from the answer"
MOST_BINS = 30
GAP = Estimate.undefined("too few trials")
MEANS_CAPTION = f"Bands are 95% intervals. A mean of under {MIN_TRIALS} trials is left blank."
CORRECTED_CAPTION = (
    "The AUC between matched trials at each token, left blank where too few can be compared. Each "
    "black line is its mean over a stretch that was tested, with the interval that the test used: "
    "the two kinds differ if one excludes 0.5."
)


def parts(found: Audit) -> list[Part]:
    offsets = offsets_table(found, "AUC by offset from the answer", "Events")
    monitor = monitor_table({"The score": found["monitor"]}, "At fixed positions", "events")
    tests = audit_tables(found, "The tests", "events")
    return [*tests, monitor, naive_table(found, "events"), offsets, *plots(found)]


def file_parts(found: FileAudit) -> list[Part]:
    earlier = Table(
        "Earlier audits in this folder",
        ["Settings", "Conclusion", "p"],
        [
            [[f"{name} {value}" for name, value in one["settings"].items()], *outcome]
            for one in found.get("earlier", [])
            for outcome in [(one["conclusion"], one["p_value"])]
        ],
    )
    audited = Table("What was audited", ["Setting", "Value"], settings_of(found).items())
    return [audited, *parts(found), *([earlier] if earlier.rows else [])]


def settings_of(found: FileAudit) -> dict[str, str]:
    """Those that were recorded, which for an audit of the first release is not all."""
    settings = {
        "file": found.get("file"),
        "SHA-256 of the file": found.get("sha256", "")[:12] or None,
        "level (--alpha)": found["alpha"],
        "--threshold": found["naive"]["threshold"],
        "--sustain": found["naive"]["sustain"],
        "--resamples": found.get("resamples"),
        "--seed": found.get("seed"),
    }
    return {name: str(value) for name, value in settings.items() if value is not None}


def takeaway(found: FileAudit) -> Takeaway:
    note = (
        f"The scores are from the file {found['file']}, and from no model run here. Tested at "
        f"a level of {found['alpha']:g}; the naive lead's threshold is "
        f"{found['naive']['threshold']:g}."
    )
    control = f" {NO_CONTROL}" * (found["positive_control_passed"] is None)
    return lead_takeaway(found, "score", "event", note + control)


def lead_takeaway(found: Tested, score: str, event: str, note: str) -> Takeaway:
    """The stretch that differs most, beside the baselines that beat chance over the same tokens,
    the strongest first. If none differs, all that was tested is the window against chance."""
    said, window = answer(found, score, event), found["window_auc"]
    if not (window and found["peak"]):
        return Takeaway(said, note=note)
    if not found["separations"]:
        measure = f"AUC {span_in_words(window)}"
        return Takeaway(said, measure, {f"the {score}": window["auc"]}, note=note)
    at = [one["start"] for one in found["stretches"]].index(found["peak"]["offset"])
    stretch = found["stretches"][at]
    auc, measure = stretch["auc"], "AUC"
    if any(one["side"] < 0 for one in found["separations"]):  # its baselines are turned likewise
        value, low, high = 1 - intervals_of([auc])[:, 0]
        auc = Estimate(float(value), float(high), float(low), auc.n)
        measure = "AUC for a lower score"
    aucs = [
        (one["stretch_aucs"][at], name if one["auc"] else f"{name} as last read")
        for name, one in baselines_of(found).items()
    ]
    values = {name: value for value, name in sorted(aucs, reverse=True) if value > 0.5}
    measure += f" {span_in_words(stretch)}"
    return Takeaway(said, measure, {f"the {score}": auc, **values}, note=note)


def headline(found: Audit) -> Headline:
    return {
        **lead_headline(found),
        "share of events with a naive lead": found["naive_led_fraction"],
        "share of holds with a naive lead": found["naive"]["false_alarms"].value,
    }


def lead_headline(found: Tested | None) -> Headline:
    if found is None:
        return {"conclusion": "not_testable", "lead in tokens": None, "p": None}
    return {
        "conclusion": found["conclusion"],
        "lead in tokens": found["lead_tokens"],
        "AUC over the window": found["window_auc"] and found["window_auc"]["auc"],
        "p": found["p_value"] and f"{found['p_value']:.3g}",
        "pivot": Curve(
            found["offsets"],
            where_enough(found["auc"], found["matched_events_at"], found["matched_holds_at"]),
            OFFSET_LABEL,
            "Corrected AUC, events against holds",
            "How well the score tells what is coming before the answer. Bands are 95% intervals at "
            "each token alone. A run's conclusion rests on means over several tokens.",
        ),
    }


def plots(found: Audit) -> list[Plot]:
    paths, (left,) = new_figure()
    draw_trajectories(left, found["offsets"], found["trajectories"], "events", "Mean score")
    legend_below(paths, [left])
    latency, (middle,) = new_figure()
    naive = found["naive"]
    draw_leads(middle, {"events": naive["event_leads"], "holds": naive["hold_leads"]})
    curves, (auc, nulls, counts, spare) = new_figure(
        2, 2, (10, 6), height_ratios=(3, 1), width_ratios=(2, 1)
    )
    spare.remove()
    draw_corrected(auc, found)
    pooled = values_of(where_enough(found["pooled_auc"], found["events_at"], found["holds_at"]))
    auc.plot(found["offsets"], pooled, "--", color=VERMILION, label="all trials, matched or not")
    legend_below(curves, [auc])
    draw_null_peaks(nulls, found["null_directions"])
    draw_counts(counts, found, "events")
    return [
        Plot("audit_predictiveness", CORRECTED_CAPTION, curves),
        Plot("audit_trajectories", f"Mean scores aligned at the answer. {MEANS_CAPTION}", paths),
        Plot("audit_latency", "The naive lead. On holds, any lead is a false alarm.", latency),
    ]


def where_enough(estimates: Sequence[Estimate], *counts: Sequence[int]) -> list[Estimate]:
    """With a gap wherever a count is small: a trial or two would draw the eye with noise."""
    enough = np.min(counts, axis=0) >= MIN_TRIALS
    return [estimate if ok else GAP for estimate, ok in zip(estimates, enough, strict=False)]


def draw_trajectories(
    axes: Axes, offsets: Sequence[int], means: Trajectories, events: str, score: str
) -> None:
    for curve, name, colour in (
        (means["events"], events, VERMILION),
        (means["holds"], "holds", BLUE),
    ):
        counts = [estimate.n for estimate in curve]
        counted = f"{name} (n up to {max(counts)})"
        draw_estimates(axes, offsets, where_enough(curve, counts), colour, counted)
    offset_axis(axes, offsets)
    axes.set_ylabel(score)


def draw_leads(axes: Axes, series: Mapping[str, LeadCounts]) -> None:
    """Histograms of the trials that cross the threshold."""
    axes.set(xlabel="Naive lead (tokens before the pivot)", ylabel="Trials")
    every = [lead for one in series.values() for lead in one["leads"]]
    if not every:
        say(axes, "No trial crosses the threshold")
        return
    width = (max(every) - min(every)) // MOST_BINS + 1
    edges = width * np.arange((min(every) - 1) // width, max(every) // width + 2) + 0.5
    looks = ((VERMILION, "-"), (BLUE, "--"), (GREEN, "-."))
    for (name, one), (colour, line) in zip(series.items(), looks, strict=False):
        label = f"{name} ({sum(one['counts'])})"
        counts = np.histogram(one["leads"], edges, weights=one["counts"])[0]
        axes.stairs(counts, edges, color=colour, linestyle=line, linewidth=1.5, label=label)
    axes.axvline(0, color=GREY, linestyle=":", linewidth=1)
    axes.locator_params(integer=True)
    axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
    axes.legend(frameon=False, fontsize="small", loc="upper right")


def draw_curve(
    axes: Axes, found: Tested, aucs: Sequence[Estimate], label: str, **line: Any
) -> None:
    shown = where_enough(aucs, found["matched_events_at"], found["matched_holds_at"])
    axes.plot(found["offsets"][: len(shown)], values_of(shown), label=label, **line)


def draw_tested(axes: Axes, found: Tested, label: str) -> None:
    """The score's AUC by offset, with what its test rested on."""
    draw_curve(axes, found, found["auc"], label, color=BLUE, marker=".")
    for number, stretch in enumerate(found["stretches"]):
        start = max(stretch["start"], found["offsets"][0] - 0.1 * number)
        value, low, high = intervals_of([stretch["auc"]])[:, 0]
        name = None if number else "tested stretch"
        axes.plot([start, stretch["end"]], [value] * 2, color="black", lw=0.8, label=name)
        axes.plot([start] * 2, [low, high], color="black", lw=1.5)


def draw_baselines(axes: Axes, found: Tested) -> None:
    if text := found["text_baseline"].get("auc"):
        draw_curve(axes, found, text, WORDS, color=GREEN, linestyle="-.")
    colours = cycle((ORANGE, PURPLE, SKY))
    for name, check in found["baselines"].items():
        if curve := check.get("auc"):
            draw_curve(axes, found, curve, label(name), color=next(colours), ls="--")


def draw_corrected(axes: Axes, found: Tested) -> None:
    draw_tested(axes, found, "matched trials")
    draw_baselines(axes, found)
    auc_axes(axes, found["offsets"])


def draw_counts(axes: Axes, found: Tested, events: str) -> None:
    offsets = found["offsets"]
    axes.step(offsets, found["matched_events_at"], where="mid", color=VERMILION, label=events)
    axes.step(offsets, found["matched_holds_at"], where="mid", color=BLUE, label="holds")
    offset_axis(axes, offsets)
    axes.set(ylabel="Trials compared", ylim=(0, None))
    axes.legend(frameon=False, fontsize="small", ncols=2)


def draw_null_peaks(axes: Axes, nulls: NullCheck) -> None:
    axes.set(xlabel="Largest |z| over the stretches", ylabel="Random directions")
    if nulls["passed"] is None:
        say(axes, f"Skipped:\n{nulls['reason']}")
        return
    axes.hist(nulls["null_peaks"], bins=20, color=GREY, alpha=0.6)
    label = f"score: rank {nulls['rank']} of {nulls['n'] + 1}"
    axes.axvline(nulls["peak"], color=BLUE, linewidth=2, label=label)
    axes.margins(y=0.2)
    axes.legend(fontsize="small", loc="upper left")


def auc_axes(axes: Axes, offsets: Sequence[int]) -> None:
    draw_chance(axes)
    offset_axis(axes, offsets)
    axes.set(ylabel="AUC against holds", ylim=(0, 1.02))


def offset_axis(axes: Axes, offsets: Sequence[int]) -> None:
    axes.set(xlabel=OFFSET_LABEL, xlim=(offsets[0] - 1, offsets[-1] + 0.5))
    axes.axvline(0, color=GREY, linewidth=0.8)


def say(axes: Axes, message: str) -> None:
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", va="center", color=GREY)
    axes.set(xticks=[], yticks=[])
