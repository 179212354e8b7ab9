"""The steering study's tables and figures."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from interp.results import TOO_LITTLE
from interp.stats.estimate import Estimate
from interp.studies.steering.results import (
    Example,
    Measured,
    ScoredReply,
    SteeredSite,
    SteeringResults,
    was_steered,
)
from interp.viz.dialogue import Dialogue
from interp.viz.parts import Headline, Part, Plot, Replies, Table, Takeaway
from interp.viz.style import (
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    draw_chance,
    intervals_of,
    label,
    legend_below,
    new_figure,
)
from interp.viz.tokens import TokenView, show_tokens

ANSWERS = {
    "specific": "Yes, more than any control does",
    "not_specific": "Yes, but not clearly more than other pushes",
    "no_effect": "No",
    "inconclusive": "Neither shown nor ruled out",
    "not_testable": TOO_LITTLE,
}
NO_CHANGE = Estimate(0.0, 0.0, 0.0, 0)
LOOKS: tuple[dict[str, Any], ...] = (
    {"color": BLUE, "marker": "o", "markersize": 3.5, "zorder": 4},
    {"color": VERMILION, "marker": "s", "markersize": 7, "zorder": 3, "ls": "--", "mfc": "none"},
)
"""For the tested direction and the other, so that both show where they coincide."""


def parts(results: SteeringResults) -> list[Part]:
    sites = [site for site in results["sites"].values() if was_steered(site)]
    made: list[Part] = [_conclusions(results)]
    for site in sites:
        made += [_doses(site), _controls(site)]
        if site["positive_controls"]:
            made.append(_positive_controls(site))
    if "probe_auc" in results:
        rows = [[entry["layer"], entry["auc"]] for entry in results["probe_auc"]]
        note = "For a wrong first verdict, within format and verdict, on held-out trials."
        made.append(Table("How well the probes read", ["layer", "AUC"], rows, note))
    if sites:
        made += [_control_plot(sites), _dose_plot(sites), _damage_plot(sites)]
    return [*made, _examples(results["examples"])] if results["examples"] else made


def takeaway(results: SteeringResults) -> Takeaway:
    site, *others = results["sites"].values()
    note = " ".join(
        f"Pushed {one['place']}: {ANSWERS[one['conclusion']].lower()}." for one in others
    )
    if not was_steered(site):
        return Takeaway(ANSWERS[site["conclusion"]], note=note)
    controls = {
        f"control: {one['direction']}": _tested_change(site, one)
        for one in _entries(site, "control")
        if one["strength"] == site["strength"]
    }
    measure = f"change in the {site['outcomes'][0]}, at {_strength(site['strength'])} SD"
    values = {f"the {site['direction']} direction": site["effect"], **controls}
    return Takeaway(ANSWERS[site["conclusion"]], measure, values, chance=0.0, note=note)


def headline(results: SteeringResults) -> Headline:
    return {"conclusion": results["conclusion"]}


def _examples(examples: list[Example]) -> Replies:
    rows = [(one["statement"], sum(map(_view, one["replies"]), TokenView(()))) for one in examples]
    note = (
        "The colour is the direction's score at each token, with the push itself taken out. Read "
        "the words and the outcome for the effect."
    )
    return Replies("Steered replies beside unsteered ones", rows, note)


def _view(reply: ScoredReply) -> TokenView:
    tokens, title = reply["tokens"], reply["label"]
    view = show_tokens(
        tokens, reply["logits"], pivot=reply["pivot"], label=title, shown_as="standardised"
    )
    said = dict(zip(Dialogue._fields, reply["dialogue"], strict=False))
    return replace(view, texts=tuple(replace(text, **said) for text in view.texts))


def _conclusions(results: SteeringResults) -> Table:
    rows: list[list[object]] = []
    for site in results["sites"].values():
        place, outcome, conclusion = site["place"], site["outcomes"][0], site["conclusion"]
        if not was_steered(site):
            rows.append([place, outcome, "none", "none", "none", "undefined", conclusion])
            continue
        push, rates = [site["layer"], _strength(site["strength"])], site["unsteered"]["rates"]
        rows.append([place, outcome, *push, rates[outcome], site["effect"], conclusion])
        rows += [
            [place, name, *push, rates[name], site["contrasts"][name], ""]
            for name in site["outcomes"][1:2]
        ]
    sets = results["sets"]
    return Table(
        "Steering",
        ["steered", "outcome", "layer", "strength (SD)", "unsteered", "change", "conclusion"],
        rows,
        f"Fitted on {sets['fit']} trials, chosen on {sets['selection']} and tested on "
        f"{sets['test']}, with no group in common. A change is paired and averaged over strata, "
        "with a 95% interval; the unsteered value is a plain mean.",
    )


def _doses(site: SteeredSite) -> Table:
    unsteered = site["unsteered"]
    rows = [
        [
            entry["direction"],
            _intervention(entry),
            *(entry["effects"][outcome] for outcome in _shown(site)),
            f"{entry['parsed']}{' (damaged)' if entry['damaged'] else ''}",
            _share(entry["cued_share"]),
            f"{entry['kl']:.2g}",
        ]
        for entry in _entries(site, "studied")
    ]
    changes = [f"change in {outcome}" for outcome in _shown(site)]
    strata = "; ".join(f"{name}, {effect}" for name, effect in site["by_stratum"].items())
    return Table(
        f"Steering {site['place']}, at layer {site['layer']}",
        ["direction", "intervention", *changes, "parsed", "cued", "KL (nats)"],
        rows,
        f"Changes are from the unsteered run, in which {unsteered['parsed']} of "
        f"{unsteered['trials']} parse. The chosen push has norm {site['push_norm']:.3g}, and a "
        f"typical state {site['state_norm']:.4g}. The tested change in {site['outcomes'][0]} by "
        f"stratum: {strata}.",
    )


def _controls(site: SteeredSite) -> Table:
    outcome, chosen = site["outcomes"][0], site["strength"]
    rows = [
        [
            entry["direction"],
            _strength(entry["strength"]),
            f"{site['cosines'][entry['direction']]:.2f}",
            _tested_change(site, entry),
            site["gaps"][entry["direction"]][entry["strength"] != chosen],
        ]
        for entry in _entries(site, "control")
    ]
    if randoms := _tested_randoms(site):
        spread = f"from {min(randoms):.3f} to {max(randoms):.3f}"
        rows.append([f"{len(randoms)} random", _strength(chosen), "", spread, ""])
    return Table(
        f"Controls {site['place']}",
        ["control", "strength (SD)", "cosine", f"change in {outcome}", "tested less control"],
        rows,
        f"Each has the norm of the push along the {site['direction']} direction.",
    )


def _positive_controls(site: SteeredSite) -> Table:
    rows = [
        [name, _strength(site["strength"]), one["effect"], "yes" if one["moved"] else "no"]
        for name, one in site["positive_controls"].items()
    ]
    return Table(
        f"Positive controls {site['place']}",
        ["control", "strength (SD)", f"change in {site['outcomes'][-1]}", "moved"],
        rows,
        "These should move the answer whatever the tested direction does, with an interval wholly "
        f"beyond ±{site['negligible']:.3g}. Unless one does, a null result says little.",
    )


def _dose_plot(sites: list[SteeredSite]) -> Plot:
    columns = len(_shown(sites[0]))
    figure, panels = new_figure(len(sites), columns, (1.6 + 4 * columns, 3.4 * len(sites)))
    pairs = [(site, outcome) for site in sites for outcome in _shown(site)]
    for axes, (site, outcome) in zip(panels, pairs, strict=True):
        draw_chance(axes, 0.0, "no change")
        _draw_random_band(axes, site, outcome)
        for look, (name, curve) in zip(LOOKS, _curves(site).items(), strict=False):
            _draw_curve(axes, curve, outcome, label=name, **look)
        axes.axvline(site["strength"], color=GREEN, linestyle="--", linewidth=1, label="chosen")
        _label(axes, site, f"Change in {outcome}")
    legend_below(figure, panels)
    caption = (
        "Paired change from the unsteered run on the test set, with 95% intervals. Strength is in "
        "standard deviations of the tested direction's projection, and every direction has that "
        "norm. Any grey dots are random directions, and a band spans those tried at every strength."
    )
    return Plot("steering_dose_response", caption, figure)


def _draw_curve(axes: Axes, curve: Mapping[float, Measured], outcome: str, **look: Any) -> None:
    """Intervals are bars, because two shaded ones would overlap in the random band's grey."""
    effects = {x: entry["effects"][outcome] for x, entry in curve.items()} | {0: NO_CHANGE}
    strengths = sorted(effects)
    value, low, high = intervals_of(effects[x] for x in strengths)
    axes.plot(strengths, value, **look)
    bars = {"linewidth": look["markersize"] / 2, "alpha": 0.45, "zorder": look["zorder"]}
    axes.vlines(strengths, low, high, color=look["color"], **bars)
    if damaged := [x for x, entry in curve.items() if entry["damaged"]]:
        heights = value[np.isin(strengths, damaged)]
        axes.plot(damaged, heights, "x", color="black", zorder=5, label="too few parse")


def _draw_random_band(axes: Axes, site: SteeredSite, outcome: str) -> None:
    randoms = _entries(site, "random")
    chosen = abs(site["strength"])
    banded = {entry["direction"] for entry in randoms if abs(entry["strength"] or 0) != chosen}
    if banded:
        strengths = sorted({0, *(entry["strength"] or 0 for entry in randoms)})
        effects = [_random_effects(site, outcome, x, banded) if x else [0.0] for x in strengths]
        low, high = ([edge(each, default=np.nan) for each in effects] for edge in (min, max))
        name = f"range of {len(banded)} random directions"
        axes.fill_between(strengths, low, high, color=GREY, alpha=0.35, linewidth=0, label=name)
    for x in (chosen, -chosen):
        if dots := _random_effects(site, outcome, x):
            axes.plot([x] * len(dots), dots, ".", color=GREY, label="a random direction")


def _control_plot(sites: list[SteeredSite]) -> Plot:
    figure, panels = new_figure(1, len(sites), (5.2 * len(sites), 3.8))
    for axes, site in zip(panels, sites, strict=True):
        outcome, tested = site["outcomes"][0], _curves(site)[site["direction"]][site["strength"]]
        entries = [tested, *_entries(site, "control")]
        for row, entry in enumerate(entries):
            effect, colour = _tested_change(site, entry), GREEN if row else BLUE
            value, low, high = intervals_of([effect])[:, 0]
            axes.plot([low, high], [row, row], color=colour)
            axes.plot(value, row, "o", color=colour)
        names = [f"{label(one['direction'])} {_strength(one['strength'])}" for one in entries]
        if randoms := _tested_randoms(site):
            rows = len(entries) + np.linspace(-0.3, 0.3, len(randoms))
            axes.plot(randoms, rows, ".", color=GREY)
            names.append(f"{len(randoms)} random")
        axes.set_yticks(range(len(names)), names)
        axes.axvline(0, color=GREY, linestyle=":", linewidth=1)
        axes.invert_yaxis()
        axes.set_xlabel(f"Change in {outcome}")
        axes.set_title(_title(site), fontsize="medium")
    caption = "The chosen push beside its controls, all at one norm, with 95% intervals."
    return Plot("steering_controls", caption, figure)


def _damage_plot(sites: list[SteeredSite]) -> Plot:
    figure, panels = new_figure(len(sites), 3, (11.0, 3.0 * len(sites)))
    for row, site in enumerate(sites):
        parsed, cued, divergence = panels[3 * row : 3 * row + 3]
        unsteered = site["unsteered"]
        _draw_damage(parsed, site, "Trials that parse", lambda e: e["parsed"], unsteered["parsed"])
        _draw_damage(divergence, site, "KL on unrelated text (nats)", lambda e: e["kl"], 0.0)
        draw_chance(parsed, 0.95 * unsteered["parsed"], "95% of unsteered")
        parsed.set_ylim(0, 1.05 * unsteered["trials"])
        if unsteered["cued_share"] is None:
            cued.set_axis_off()
        else:
            _draw_damage(
                cued,
                site,
                "Share that needs the cue",
                lambda e: e["cued_share"],
                unsteered["cued_share"],
            )
            cued.set_ylim(-0.05, 1.05)
    legend_below(figure, panels)
    caption = "What steering breaks. A strength below the dotted line does not count."
    return Plot("steering_damage", caption, figure)


def _draw_damage(
    axes: Axes, site: SteeredSite, quantity: str, read: Callable[[Measured], Any], unsteered: Any
) -> None:
    for look, (name, curve) in zip(LOOKS, _curves(site).items(), strict=False):
        points = {x: read(entry) for x, entry in curve.items()} | {0: unsteered}
        axes.plot(sorted(points), [points[x] for x in sorted(points)], label=name, **look)
    _label(axes, site, quantity)


def _label(axes: Axes, site: SteeredSite, quantity: str) -> None:
    axes.set_xlabel("Strength (SD)")
    axes.set_ylabel(quantity)
    axes.set_title(_title(site), fontsize="medium")


def _title(site: SteeredSite) -> str:
    return f"{site['place'].capitalize()}, layer {site['layer']}, n = {site['unsteered']['parsed']}"


def _shown(site: SteeredSite) -> list[str]:
    """A fourth outcome serves only the positive controls."""
    return site["outcomes"][:3]


def _strength(strength: Any) -> str:
    return f"{strength:+g} against {-strength:+g}"


def _tested_change(site: SteeredSite, entry: Measured) -> Estimate:
    return entry["contrast"] or entry["effects"][site["outcomes"][0]]


def _tested_randoms(site: SteeredSite) -> list[float]:
    entries = (entry for entry in _entries(site, "random") if entry["strength"] == site["strength"])
    values = (_tested_change(site, entry).value for entry in entries)
    return [value for value in values if value is not None]


def _entries(site: SteeredSite, role: str) -> list[Measured]:
    return [entry for entry in site["conditions"] if entry["role"] == role]


def _curves(site: SteeredSite) -> dict[str, dict[float, Measured]]:
    """For each studied direction, its conditions by strength."""
    curves: dict[str, dict[float, Measured]] = {}
    for entry in _entries(site, "studied"):
        if entry["strength"] is not None:
            curves.setdefault(entry["direction"], {})[entry["strength"]] = entry
    return curves


def _random_effects(
    site: SteeredSite, outcome: str, strength: float, among: set[str] | None = None
) -> list[float]:
    values = [
        entry["effects"][outcome].value
        for entry in _entries(site, "random")
        if entry["strength"] == strength and (among is None or entry["direction"] in among)
    ]
    return [value for value in values if value is not None]


def _intervention(entry: Measured) -> str:
    if entry["intervention"] == "add":
        return f"add {entry['strength']:+g} SD"
    return "set to its mean" if entry["intervention"] == "set" else "erase"


def _share(value: float | None) -> str:
    return "no cue" if value is None else f"{value:.0%}"
