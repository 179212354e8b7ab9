"""The steering study's tables and figure."""

from dataclasses import replace

import numpy as np

from interp.results import TOO_LITTLE
from interp.stats.estimate import Estimate
from interp.studies.steering.results import (
    Answers,
    Example,
    ScoredReply,
    SteeredSite,
    SteeringResults,
    Summary,
    was_steered,
)
from interp.studies.steering.rule import size_of
from interp.viz.dialogue import Dialogue
from interp.viz.parts import Headline, Part, Plot, Replies, Table, Takeaway, cell
from interp.viz.style import BLUE, GREEN, GREY, intervals_of, label, new_figure, values_of
from interp.viz.tokens import TokenView, show_tokens

ANSWERS = {
    "specific": "{push} changes the {changed} more than any control",
    "not_specific": "{push} changes the {changed}, not clearly more than controls",
    "no_effect": "{push} changes the {changed} little or not at all",
    "inconclusive": "{push} may or may not change the {changed}",
}


def parts(results: SteeringResults) -> list[Part]:
    site = results["sites"]["reply"]
    made: list[Part] = []
    if was_steered(site):
        made += [_effects(site), _plot(site), _controls(site), _doses(site)]
    if "probe_auc" in results:
        rows = [[entry["layer"], entry["auc"]] for entry in results["probe_auc"]]
        note = "For a wrong first answer, within format and verdict, on held-out trials."
        made.append(Table("How well the probes read", ["layer", "AUC"], rows, note))
    made.append(Table("Trials in each set", list(results["sets"]), [[*results["sets"].values()]]))
    return [*made, _examples(results["examples"])] if results["examples"] else made


def takeaway(results: SteeringResults) -> Takeaway:
    site = results["sites"]["reply"]
    if not was_steered(site) or site["conclusion"] == "not_testable":
        return Takeaway(TOO_LITTLE)
    changed = "outcome" if site["outcome"] == "outcome" else "answer"
    answer = ANSWERS[site["conclusion"]].format(
        push=f"At layer {site['layer']}, the push", changed=changed
    )
    values = {f"the {site['direction']} direction": site["effect"]}
    controls = [*site["controls"].items(), *(("random", one) for one in site["randoms"])]
    if controls:
        name, effect = max(controls, key=lambda control: size_of(control[1]))
        values[f"the strongest control ({name})"] = effect
    note = f"The push is {_push(site)}, and {site['reason']}."
    if right := site["right_answers"]:
        note += f" On right answers the change is {right['effect']:.2f}."
    return Takeaway(answer, f"change in the {site['outcome']}", values, chance=0.0, note=note)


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


def _effects(site: SteeredSite) -> Table:
    def shown(replies: Summary) -> str:
        return f"{cell(replies['mean'])} of {replies['readable']}"

    def row(name: str, found: Answers) -> list[object]:
        means = map(shown, (found["unsteered"], found["minus"], found["plus"]))
        return [name, found["effect"].n, *means, found["effect"]]

    right, strength = site["right_answers"], site["strength"]
    rows = (
        [row("wrong answers", site), row("right answers", right)] if right else [row("all", site)]
    )
    strata = "; ".join(f"{name}, {effect}" for name, effect in site["by_stratum"].items())
    lowest, highest = site["extremes"]
    return Table(
        f"Steering along the {site['direction']} direction, {_push(site)}",
        ["trials", "n", "unsteered", f"{-strength:+g} SD", f"{strength:+g} SD", "change"],
        rows,
        "The means are of the replies that can be read. A change is the difference of such means, "
        "averaged over strata. The first row's change is "
        f"{lowest} if the other replies count as the lowest outcome, and {highest} if as the "
        f"highest. By stratum it is: {strata}. The push has norm {site['push_norm']:.3g}, and a "
        f"typical state {site['state_norm']:.4g}.",
    )


def _controls(site: SteeredSite) -> Table:
    rows = []
    for name, effect in site["controls"].items():
        row = [name, f"{site['cosines'][name]:.2f}", effect, *site["gaps"][name]]
        if own := site["positive_controls"].get(name):
            verdict = "moved" if own["moved"] else "damaged" if own["damaged"] else "not shown"
            rows.append([*row, own["effect"], verdict])
        else:
            rows.append([*row, "", ""])
    gaps = ["tested less control", "tested less its reverse"]
    return Table(
        "Controls",
        ["control", "cosine", "change", *gaps, "own effect", "as a positive control"],
        rows,
        f"Each has the tested push's norm, and the change is in the {site['outcome']}. A positive "
        "control's own effect is on what it should move, which in the dialogue is the share of "
        f"final verdicts that are True. Its interval must lie beyond ±{site['negligible']}.",
    )


def _doses(site: SteeredSite) -> Table:
    rows = [
        [dose["layer"], f"{dose['strength']:g}", dose["effect"], "yes" if dose["damaged"] else "no"]
        for dose in site["doses"]
    ]
    note = "These trials chose the push, and are not among those that tested it."
    return Table("The pushes tried", ["layer", "strength (SD)", "change", "damaged"], rows, note)


def _plot(site: SteeredSite) -> Plot:
    rows: list[tuple[str, Estimate, str]] = [(site["direction"], site["effect"], BLUE)]
    rows += [(label(name), effect, GREEN) for name, effect in site["controls"].items()]
    figure, (axes,) = new_figure(size=(6.4, 1.8 + 0.35 * len(rows)))
    axes.axvspan(-site["negligible"], site["negligible"], color=GREY, alpha=0.15, linewidth=0)
    axes.axvline(0, color=GREY, linestyle=":", linewidth=1)
    for at, (_, effect, colour) in enumerate(rows):
        value, low, high = intervals_of([effect])[:, 0]
        axes.plot([low, high], [at, at], color=colour)
        axes.plot(value, at, "o", color=colour)
    names = [name for name, _, _ in rows]
    if randoms := site["randoms"]:
        heights = len(rows) + np.linspace(-0.3, 0.3, len(randoms))
        axes.plot(values_of(randoms), heights, ".", color=GREY)
        names.append(f"{len(randoms)} random")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_xlabel(f"Change in the {site['outcome']}")
    axes.set_title(f"{_push(site)}, n = {site['effect'].n}", fontsize="medium")
    caption = (
        "The tested push, in blue, beside its controls, all at one norm and with 95% intervals. "
        "A change inside the grey band counts as negligible."
    )
    return Plot("steering_controls", caption, figure)


def _push(site: SteeredSite) -> str:
    return f"{site['strength']:+g} against {-site['strength']:+g} SD at layer {site['layer']}"
