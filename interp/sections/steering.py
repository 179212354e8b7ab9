"""The steering study's section."""

from dataclasses import replace
from typing import Any

from interp.report.parts import Headline, Replies, Table, Takeaway
from interp.report.rows import METRIC, SIGNAL, SUBSET, Key, Layout, Rows
from interp.report.tokens import TokenView, show_tokens
from interp.report.views import dots, table
from interp.results import TOO_LITTLE, Found

TITLE = "Does pushing along the probe change the answer?"
ABOUT = (
    "What a probe can read, the model need not use. So we steer along the direction, both ways, "
    "and compare the effect with that of other pushes of the same size."
)
ANSWERS = {
    "specific": "changes the {} more than any control",
    "not_specific": "changes the {}, not clearly more than controls",
    "no_effect": "changes the {} little or not at all",
    "inconclusive": "may or may not change the {}",
}
PAIRED = ("extremes", "gap")
LAYOUT: Layout = {
    "sites": Key(below=(Key(signal="the tested direction"),)),
    "right_answers": Key(subset="right first answers"),
    "by_stratum": Key("effect", below=(SUBSET,)),
    "controls": Key("effect", below=(SIGNAL,)),
    "cosines": Key("cosine", below=(SIGNAL,)),
    "gaps": Key("gap", below=(Key(signal="{key}", x="signs"),)),
    "skipped": Key("skipped", below=(SIGNAL,)),
    "positive_controls": Key("positive", below=(SIGNAL, METRIC)),
    "randoms": Key("effect", "a random direction", x="number"),
    "extremes": Key("extremes", x="number"),
    "doses": Key("dose", subset="layer {layer}", x="strength"),
    "probe_auc": Key("probe", x="layer"),
    "examples": None,
}


def report(found: Found) -> list[Any]:
    site = found["sites"]["reply"]
    # The two estimates of a pair go side by side, so each needs a metric of its own.
    rows = Rows(
        row._replace(metric=f"{row.metric}.{row.x}", x=None) if row.metric in PAIRED else row
        for row in Rows.of(found, LAYOUT)
    )
    tested = "" if site["outcome"] == "outcome" else "wrong first answers"
    of_push = Rows(
        row._replace(signal="", subset=row.subset or tested)
        for row in rows.where(signal="the tested direction")
    )
    outcomes = {"unsteered": "Unsteered", "minus": "Pushed against", "plus": "Pushed along"}
    effects = {f"{name}.mean": one for name, one in outcomes.items()} | {"effect": "Change"}
    readable = {f"{name}.readable": one for name, one in outcomes.items()}
    readable |= {"extremes.0": "Change, others lowest", "extremes.1": "Change, others highest"}
    controls = {"cosine": "Cosine with the tested one", "effect": "Change"}
    controls |= {"gap.0": "Tested less this", "gap.1": "Tested less its reverse"}
    positive = {"positive.effect": "Own effect", "positive.damaged": "Damages the replies"}
    examples = [
        (one["statement"], sum(map(_view, one["replies"]), TokenView(())))
        for one in found["examples"]
    ]
    return [
        dots(
            "steering_controls",
            "The tested push beside its controls, all at one norm and with 95% intervals.",
            rows.where("effect", subset=""),
            f"Change in the {site['outcome']}",
            chance=0.0,
        ),
        table(
            "The push against its opposite",
            of_push,
            effects,
            "The means are of the replies that can be read. A change is the difference of such "
            "means, averaged over strata.",
        ),
        table(
            "How many replies can be read",
            of_push,
            readable,
            "The push helps to decide which those are. So the change is found again with the "
            "others counted as the lowest outcome, such as a hold, and then as the highest.",
        ),
        table(
            "Controls",
            rows.where(signal=[*site.get("controls", ())]),
            controls,
            "Each has the tested push's norm. The tested push must beat it with either sign.",
        ),
        table(
            "Positive controls",
            rows,
            positive | {"positive.moved": "Passes"},
            "Its own effect is on what it should move, which in the dialogue is the share of final "
            "verdicts that are True. It passes if that effect is clearly more than negligible and "
            "it does no damage, which means that at least two thirds as many replies can be read "
            "as without steering.",
        ),
        table(
            "The pushes tried",
            rows.named(signal=""),
            {"dose.effect": "Change", "dose.damaged": "Damaged"},
            "These trials chose the push, and are not among those that tested it.",
            x="Strength in SD",
        ),
        table(
            "How well the probes read",
            rows,
            {"probe.auc": "AUC"},
            "For a wrong first answer, within format and verdict, on held-out trials.",
            x="Layer",
        ),
        Table("Trials in each set", [*found["sets"]], [[*found["sets"].values()]]),
        Replies(
            "Steered replies beside unsteered ones",
            examples,
            "These are picked by their outcome: the first trials that the push changed, and then "
            "the first that it did not. They do not show how often that happens. The colour is the "
            "direction's score at each token, with the push itself taken out.",
        ),
    ]


def takeaway(found: Found) -> Takeaway:
    site = found["sites"]["reply"]
    if site["conclusion"] == "not_testable":
        return Takeaway(TOO_LITTLE, note=f"That is because {site['reason']}.")
    verb = ANSWERS[site["conclusion"]].format(
        "outcome" if site["outcome"] == "outcome" else "answer"
    )
    values = {f"the {site['direction']} direction": site["effect"]}
    if controls := [*site["controls"].items(), *(("random", one) for one in site["randoms"])]:
        name, effect = max(controls, key=lambda control: abs(control[1].value or 0))
        values[f"the strongest control ({name})"] = effect
    push = f"{site['strength']:+g} and by {-site['strength']:+g} SD"
    readable = " and ".join(f"{site[sign]['readable']:,}" for sign in ("plus", "minus"))
    note = (
        f"From {site['effect'].n:,} test trials, each pushed by {push}, which left {readable} "
        f"replies that can be read. {site['reason'][0].upper()}{site['reason'][1:]}."
    )
    if right := site["right_answers"]:
        note += f" On right answers the change is {right['effect']:.2f}."
    answer = f"At layer {site['layer']}, the push {verb}"
    return Takeaway(answer, f"change in the {site['outcome']}", values, chance=0.0, note=note)


def headline(found: Found) -> Headline:
    site = found.get("sites", {}).get("reply", {})
    return {name: site[name] for name in ("layer", "strength", "effect") if name in site}


def _view(reply: Found) -> TokenView:
    marks = {"pivot": reply["pivot"], "label": reply["label"], "shown_as": "standardised"}
    view = show_tokens(reply["tokens"], reply["logits"], **marks)
    return replace(view, texts=tuple(replace(text, **reply["dialogue"]) for text in view.texts))
