"""The lens study's section."""

from typing import Any

from interp.report.parts import Headline, Takeaway
from interp.report.rows import Key, Layout, Rows
from interp.report.views import LAYER, heat, lines, table
from interp.results import Found

TITLE = "At which layer does the verdict form?"
ABOUT = "Two lenses read the margin from each layer. These figures describe, and test nothing."
MARGIN = "log P(True) - log P(False)"
LAYOUT: Layout = {
    "lenses": Key(below=(Key(signal="{key} lens"),)),
    "layers": None,
    "judgment": Key(),
    **{
        label: Key("margin", subset=f"{label} statements", x="layers")
        for label in ("true", "false")
    },
    **{name: Key(name, x="layers") for name in ("verdict_auc", "truth_auc")},
    "pivot": Key("pivot", subset="{first_verdict} to {final_verdict}"),
    "margin": Key("margin", below=(Key(subset="layer {key}", x="offsets"),)),
    "counts": Key("trials_at", x="offsets"),
    **{name: Key(signal=f"{name} lens") for name in ("logit", "tuned")},
}


def report(found: Found) -> list[Any]:
    rows = Rows.of(found, LAYOUT)
    aucs = rows.where("verdict_auc").named(subset="The model's verdict")
    aucs += rows.where("truth_auc").named(subset="The truth")
    columns = {
        "verdict_auc": "AUC for the verdict",
        "truth_auc": "For the truth",
        "kl": "KL in nats",
    }
    around = Rows(
        row._replace(metric=row.signal, signal=layer, subset=path)
        for row in rows.where("pivot.margin")
        for path, layer in [row.subset.split(", layer ")]
    )
    note = f"{found['trials']} trials, none of which trained the tuned lens."
    return [
        lines("lens_judgment", f"What the margin tells, within formats. {note}", aucs, LAYER),
        table("Lenses at the judgment", rows, columns, note, x="Layer"),
        lines(
            "lens_margin",
            "The mean margin at the first verdict. A lean to one word moves it, but not the AUC.",
            rows.where("margin"),
            LAYER,
            MARGIN,
            chance=0.0,
        ),
        *(
            heat(
                f"lens_pivot_{name}",
                f"The {name} lens's mean margin around the final answer, for each first and final "
                "verdict. The last column is the state that emits the "
                "answer, after the cue if one was needed. Grey marks too few trials.",
                around.where(f"{name} lens"),
                "Tokens from the pivot",
                "Layer",
                MARGIN,
                centre=0.0,
            )
            for name in found["lenses"]
        ),
        lines(
            "lens_kl",
            "Each lens's KL from the model's own distribution, on transcripts that are new to it.",
            rows.where("kl"),
            LAYER,
            "KL in nats",
            chance=None,
        ),
    ]


def takeaway(found: Found) -> Takeaway:
    lenses = found["lenses"]
    settled = {
        n: one["settled_layer"] for n, one in lenses.items() if one["settled_layer"] is not None
    }
    note = f"From the first verdicts of {found['trials']:,} trials."
    if not settled:
        return Takeaway("No lens is shown to read the verdict", note=note)
    first = min(settled, key=settled.__getitem__)
    row = found["layers"].index(settled[first])
    aucs = {f"the {n} lens": lenses[n]["judgment"]["verdict_auc"][row] for n in (first, *lenses)}
    answer = f"The {first} lens reads the verdict by layer {settled[first]}"
    return Takeaway(answer, "AUC for the model's verdict there", aucs, note=note)


def headline(found: Found) -> Headline:
    lenses = found["lenses"].items()
    return {f"{name} lens, settled from layer": lens["settled_layer"] for name, lens in lenses}
