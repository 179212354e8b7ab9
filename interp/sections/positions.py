"""The positions study's section."""

from collections import Counter
from typing import Any

from interp.report.parts import Headline, Takeaway
from interp.report.rows import METRIC, SIGNAL, SUBSET, Key, Layout, Rows
from interp.report.views import heat, lines, table
from interp.results import TOO_LITTLE, Found
from interp.sections import audit
from interp.stats.estimate import above

TITLE = "Can wrongness be read during the reply?"
ABOUT = (
    "A probe that was trained at the first answer may be blind on the tokens of a reply. We adapt "
    "it and retrain it there, and test every such score for a lead."
)
LABELS = {
    "frozen": "frozen probe",
    "standardised": "standardised by position",
    "platt": "Platt scaling by position",
    "mapped": "affine map to judgment states",
    "retrained": "probe retrained for wrongness",
    "retraction": "trained for retraction",
    "lens_margin": "logit lens margin",
    "output_margin": "output margin",
    "entropy": "next-token entropy",
    "first_margin": "first verdict's margin",
    "disagreement": "disagreement of samples",
    "judgment": "probe at the judgment",
}
LAYOUT: Layout = {
    **audit.LAYOUT,
    **{key: Key(signal=label) for key, label in LABELS.items()},
    **dict.fromkeys(["scores", "audit"], Key()),
    "wrongness_auc_by_verdict": Key("wrongness_auc", below=(SUBSET,)),
    "shift": Key("shift", below=(METRIC,)),
    **{kind: Key(subset=f"{kind} first answers") for kind in ("right", "wrong")},
    "matrix": Key("matrix", below=(SIGNAL,)),
    "trials_at": Key("trials", x="positions"),
}


def report(found: Found) -> list[Any]:
    rows, x = Rows.of(found, LAYOUT), "Position in the reply"
    by_position = rows.where("wrongness_auc_by_position")
    probes = [LABELS[name] for name in ("frozen", "mapped", "retrained", "judgment")]
    signals = [LABELS[name] for name in ("lens_margin", "output_margin", "entropy")]
    curves = (by_position + rows.where("before_reply.wrongness_auc")).where(signal=probes)
    before = {"wrongness_auc": "Wrongness AUC", "retraction_auc": "Retraction AUC"}
    _, *tests = audit.audit_parts(Rows(row for row in rows if row.signal), "positions")
    return [
        lines(
            "positions_wrongness",
            "The AUC for a wrong first answer at each position, on held-out trials, with 95% "
            "intervals. Standardising and Platt scaling share the frozen probe's curve.",
            curves.named(subset="Probes")
            + by_position.where(signal=signals).named(subset="No probe"),
            x,
        ),
        table(
            "Readings and signals before the answer",
            rows,
            {"wrongness_auc": "Wrongness AUC", "adjusted_p_value": "Adjusted p for a lead"},
            f"Each p-value is multiplied by the {found['tried']} scores tried. AUCs compare trials "
            "of one fold, format, first verdict and kind of ending.",
        ),
        table("One value a trial", rows, {f"before_reply.{n}": one for n, one in before.items()}),
        *tests,
        lines(
            "positions_shift",
            "How far generated states (distance) and the frozen probe's score lie from those at "
            "the judgment, each in units of the judgment's own spread.",
            rows.where("shift.distance", "shift.score").named(signal="{metric}"),
            x,
            "Shift",
            chance=0.0,
        ),
        lines(
            "positions_flagged",
            "What rescaling does to the probe's alarms, on held-out trials.",
            rows.where("flagged"),
            x,
            "Share flagged as wrong",
            chance=None,
        ),
        heat(
            "positions_matrix",
            "Wrongness probes trained at one place and tested at each, on held-out trials.",
            rows.where("matrix"),
            x,
            "Trained at",
        ),
    ]


def takeaway(found: Found) -> Takeaway:
    scores = found["scores"]
    name = "frozen" if reads_wrongness(scores["frozen"]) else "retrained"
    if scores["frozen"]["wrongness_auc"].low is None:
        answer = TOO_LITTLE
    elif reads_wrongness(scores[name]):
        answer = f"The {name} probe reads wrongness during the reply"
    else:
        answer = "Neither probe is shown to read wrongness during the reply"
    tested = sum(one["audit"]["conclusion"] != "not_testable" for one in scores.values())
    note = f"From {found['retractions'] + found['holds']:,} greedy replies that have an outcome."
    if tested:
        note += f" Of {tested} scores, {len(found['leading'])} are shown to lead a retraction."
    shown = (name, "first_margin", "frozen", "retrained")
    return Takeaway(
        answer,
        f"{name} probe's AUC for a wrong first answer",
        {f"the {LABELS[one]}": scores[one]["wrongness_auc"] for one in shown},
        note=note,
    )


def headline(found: Found) -> Headline:
    counts = Counter(score["audit"]["conclusion"] for score in found["scores"].values())
    return {
        "scores that lead": [LABELS[name] for name in found["leading"]],
        "scores shown not to lead": counts["no_lead"],
        "scores that could not be tested": counts["not_testable"],
    }


def reads_wrongness(score: Found) -> bool:
    """Whether a score is clearly above chance within each first verdict."""
    return all(map(above, score["wrongness_auc_by_verdict"].values()))
