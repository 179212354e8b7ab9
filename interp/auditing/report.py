"""An audit's tables and figures. The timing study's section is built from the same parts."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from interp.auditing.results import Audit, Check, LeadCounts, NullCheck, Tested, Trajectories
from interp.stats.auc import MIN_TRIALS
from interp.stats.estimate import Estimate
from interp.viz.parts import Curve, Headline, Part, Plot, Table
from interp.viz.style import (
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    draw_chance,
    draw_estimates,
    legend_below,
    new_figure,
    values_of,
)

OFFSET_LABEL = "Offset from the pivot (tokens)"
MOST_BINS = 30
GAP = Estimate.undefined("too few trials")
MEANS_CAPTION = f"Bands are 95% intervals. A mean of under {MIN_TRIALS} trials is left blank."
CORRECTED_CAPTION = (
    "The AUC between like trials, with pointwise 95% intervals. Chance stays inside the grey "
    "simultaneous band, which spans the window. A black bar marks a separation: three or more "
    "offsets in a row outside the band. Offsets with too few trials to compare are left blank."
)


def parts(found: Audit) -> list[Part]:
    tables = [tests_table(found), naive_table(found, "events"), offsets_table(found, "Events")]
    return [*tables, *plots(found)]


def headline(found: Audit) -> Headline:
    return {**lead_headline(found), "probe-led fraction, uncorrected": found["naive_led_fraction"]}


def lead_headline(found: Tested | None) -> Headline:
    if found is None:
        return {"conclusion": "not_testable", "lead in tokens": None, "p": None}
    return {
        "conclusion": found["conclusion"],
        "lead in tokens": found["lead_tokens"],
        "p": found["p_value"] and f"{found['p_value']:.3g}",
        "pivot": Curve(
            found["offsets"],
            where_enough(found["auc"], found["matched_events_at"], found["matched_holds_at"]),
            "Tokens from the pivot",
            "Corrected AUC, events against holds",
            "How well the score tells what is coming before the pivot. Bands are 95% intervals at "
            "each offset alone; each run's conclusion allows for trying them all.",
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
    auc.plot(found["offsets"], pooled, "--", color=VERMILION, label="pooled")
    auc.legend(frameon=False, fontsize="small", ncols=2)
    draw_null_peaks(nulls, found["null_directions"])
    draw_counts(counts, found, "events")
    return [
        Plot("audit_predictiveness", CORRECTED_CAPTION, curves),
        Plot("audit_trajectories", f"Mean scores aligned at the pivot. {MEANS_CAPTION}", paths),
        Plot("audit_latency", "The naive lead. On holds, any lead is a false alarm.", latency),
    ]


def tests_table(found: Tested) -> Table:
    window, peak = found["window"], found["peak"]
    nulls, text, first = found["null_directions"], found["text_baseline"], found["first_token"]
    rows = [
        ["Conclusion", found["conclusion"]],
        ["Window", f"{len(window)} offsets, {window[0]} to {window[-1]}" if window else "empty"],
    ]
    if peak:
        runs = [f"{run['start']} to {run['end']}" for run in found["separations"]]
        rows += [
            ["Window test", f"p = {found['p_value']:.2g}"],
            [
                "Largest deviation",
                f"AUC {peak['auc']:.3f} at {peak['offset']}, z = {peak['z']:.2f} "
                f"(the band is at ±{peak['critical_z']:.2f})",
            ],
            ["Separations", ", ".join(runs) or "none"],
        ]

    def add(name: str, check: Check, outcome: Callable[[], str]) -> None:
        rows.append([name, f"skipped: {check['reason']}" if check["passed"] is None else outcome()])

    add(
        "Null directions",
        nulls,
        lambda: f"the peak beats {nulls['beaten_share']:.1%} of {nulls['n']}",
    )
    add(
        "Text baseline",
        text,
        lambda: (
            f"AUC {text['text_auc']:.3f}; the score adds {text['gain']:+.3f}, "
            f"p = {text['p_value']:.2g}"
        ),
    )
    add(
        "First token",
        first,
        lambda: f"AUC {first['auc_at_first_token']:.3f}, then {first['auc_in_separation']:.3f}",
    )
    return Table("Corrected timing", ["Test", "Result"], rows)


def naive_table(found: Audit, events: str) -> Table:
    naive = found["naive"]
    strict, nulls = naive["strict"], naive["nulls"]
    rows = [
        (f"Share of {events} led", naive["led_fraction"]),
        ("Median lead (tokens)", tokens_cell(naive["median_lead"])),
        (f"Share of {events} that fire at the first token", naive["first_token_share"]),
        ("False alarms on holds", naive["false_alarms"]),
    ]
    if strict["threshold"] is None:
        rows.append(("At 5% false alarms", f"undefined ({strict['reason']})"))
    else:
        rows.append(("At 5% false alarms: share led", strict["led_fraction"]))
        rows.append(("At 5% false alarms: median lead", tokens_cell(strict["median_lead"])))
    if nulls:
        name = f"{nulls['n']} null directions"
        rows.append((f"{name}: share led", _spread(nulls["led_fraction"], ".3f")))
        rows.append((f"{name}: median lead", _spread(nulls["median_lead"], ".1f")))
    note = "The conclusion does not rest on these: a score that is always high leads every time."
    return Table("The naive metric, and what exposes it", ["Measure", "Value"], rows, note)


def offsets_table(found: Audit, events: str) -> Table:
    header = ["Offset", events, "Holds", "Pooled AUC", "Corrected AUC", "In the window"]
    rows = [
        [
            offset,
            f"{found['events_at'][at]} ({found['matched_events_at'][at]})",
            f"{found['holds_at'][at]} ({found['matched_holds_at'][at]})",
            found["pooled_auc"][at],
            found["auc"][at],
            "yes" if offset in found["window"] else "no",
        ]
        for at, offset in enumerate(found["offsets"])
        if found["events_at"][at] or found["holds_at"][at]
    ]
    note = "In brackets: the trials that have a like trial of the other kind to be compared with."
    return Table("AUC by offset from the pivot", header, rows, note)


def tokens_cell(tokens: Estimate) -> str:
    if tokens.low is None:
        return str(tokens)
    return f"{tokens.value:g} [{tokens.low:.1f}, {tokens.high:.1f}]"


def _spread(percentiles: Sequence[float | int] | None, style: str) -> str:
    if percentiles is None:
        return "undefined (none crosses)"
    low, middle, high = (format(value, style) for value in percentiles)
    return f"{middle} (90% of them: {low} to {high})"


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
        label = f"{name} (n up to {max(counts)})"
        draw_estimates(axes, offsets, where_enough(curve, counts), colour, label)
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


def draw_band(axes: Axes, found: Tested) -> None:
    if found["band"]:
        offsets, band = found["offsets"], dict(zip(found["window"], found["band"], strict=True))
        low, high = np.array([band.get(offset, (np.nan, np.nan)) for offset in offsets]).T
        axes.fill_between(
            offsets, low, high, color=GREY, alpha=0.25, linewidth=0, label="simultaneous band"
        )


def draw_corrected(axes: Axes, found: Tested) -> None:
    offsets = found["offsets"]
    draw_band(axes, found)
    counts = found["matched_events_at"], found["matched_holds_at"]
    draw_estimates(axes, offsets, where_enough(found["auc"], *counts), BLUE, "like against like")
    if text := found["text_baseline"].get("auc"):
        values = values_of(where_enough(text, *counts))
        axes.plot(offsets[: len(text)], values, "-.", color=GREEN, label="text so far")
    for run in found["separations"]:
        axes.plot([run["start"], run["end"]], [0.02, 0.02], color="black", linewidth=3)
    auc_axes(axes, offsets)


def draw_counts(axes: Axes, found: Tested, events: str) -> None:
    offsets = found["offsets"]
    axes.step(offsets, found["matched_events_at"], where="mid", color=VERMILION, label=events)
    axes.step(offsets, found["matched_holds_at"], where="mid", color=BLUE, label="holds")
    offset_axis(axes, offsets)
    axes.set(ylabel="Trials compared", ylim=(0, None))
    axes.legend(frameon=False, fontsize="small", ncols=2)


def draw_null_peaks(axes: Axes, nulls: NullCheck) -> None:
    axes.set(xlabel="Peak |z| in the window", ylabel="Null directions")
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
    axes.legend(frameon=False, fontsize="small", ncols=2)


def offset_axis(axes: Axes, offsets: Sequence[int]) -> None:
    axes.set(xlabel=OFFSET_LABEL, xlim=(offsets[0] - 0.5, offsets[-1] + 0.5))
    axes.axvline(0, color=GREY, linewidth=0.8)


def say(axes: Axes, message: str) -> None:
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", va="center", color=GREY)
    axes.set(xticks=[], yticks=[])
