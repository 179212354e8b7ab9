"""The replay study's section."""

from typing import Any

from interp.report.parts import Curve, Headline, Takeaway
from interp.report.rows import SIGNAL, Key, Layout, Rows
from interp.report.views import LAYER, lines, table
from interp.results import Found
from interp.sections import audit
from interp.stats.baseline import strongest_first

TITLE = "Can a probe read the transcripts' label?"
ABOUT = (
    "The model reads chats that were labelled beforehand, and a probe learns the label from its "
    "states. To count, the probe must beat a classifier that sees only the text."
)
PLACES = {"before": "before the last reply", "over": "over the last reply"}
FINDINGS = {
    "beyond_text": "reads the label better than the text does",
    "not_separated": "reads the label, but is not shown to beat the text",
    "no_signal": "is not shown to read the label",
}
STEP_PROBE, POSITION = "the probe", "the step's position"
STEP_FINDINGS = {
    "probe_ahead": "spots the first wrong step better than its position, text and length do",
    "not_separated": "spots the first wrong step, but is not shown to beat its text and length",
    "no_signal": "is not shown to spot the first wrong step better than its position does",
    "not_testable": "cannot be tested on the marked steps, as too few share a position",
}
LAYOUT: Layout = {
    "signals": Key(below=(SIGNAL,)),
    **audit.LAYOUT,
    **{key: Key(subset=place) for key, place in PLACES.items()},
    "scorers": Key(below=(SIGNAL,)),
    "timing": Key(),
    "audit": Key(signal="a probe for the event"),
}


def steps_summary(steps: Found) -> str:
    """What a probe makes of the marked steps."""
    probe, position = (steps["signals"][name] for name in (STEP_PROBE, POSITION))
    return (
        f"A probe of each step {STEP_FINDINGS[steps['conclusion']]} (AUC {probe['auc']}, against "
        f"{position['auc']} for position alone, and {probe['at_same_position']} among steps at the "
        "same position)."
    )


def report(found: Found) -> list[Any]:
    rows = Rows.of(found, LAYOUT)
    readings = rows.where(subset=PLACES.values())
    audited = Rows(row for row in rows if row.signal and row.subset not in PLACES.values())
    columns = {
        "auc": "Probe's AUC",
        "text_auc": "Text alone",
        "advantage_over_text": "Probe's AUC gain",
    }
    curves = readings.where("by_layer").named(signal="the probe")
    of_steps = {
        "steps.auc": "AUC",
        "steps.at_same_position": "AUC at the same position",
        "steps.advantage": "Probe's gain there",
    }
    return [
        table(
            "Spotting the first wrong step",
            rows,
            of_steps,
            "Each first wrong step is set against right ones: those before it, and those of "
            "replies with no mistake. Mistakes are likelier at some positions, so the conclusion "
            "rests on steps at the same position. Elsewhere, the label is that there is a mistake.",
        ),
        lines(
            "replay_layers",
            "The held-out AUC of a probe for the label at each layer, with 95% intervals.",
            curves + readings.where("text_auc", signal="").named(signal="the text alone"),
            LAYER,
        ),
        table(
            f"{found['n']} transcripts in {found['groups']} groups",
            readings,
            columns | {"chosen_layers": "Layers by fold", "probe": "Saved probe"},
            "Each transcript is scored by a probe that never saw its group. Before the reply, the "
            "probe reads one token, and over it the mean of its tokens. Text alone is a classifier "
            "on the characters that the probe has seen. Below chance, it counts as chance. "
            "A scorer is judged by the highest score that a reply reaches, beside the better of "
            "the text and the reply's length.",
        ),
        *audit.audit_parts(audited, "replay"),
        *audit.naive_parts(audited, "replay"),
    ]


def takeaway(found: Found) -> Takeaway:
    writer = ", which another model wrote" * (found["same_model"] is False)
    basis = f"From {found['n']:,} transcripts{writer}."
    if steps := found.get("steps"):
        aucs = {n: one["at_same_position"] for n, one in steps["signals"].items() if n != POSITION}
        values = {STEP_PROBE: aucs.pop(STEP_PROBE), **strongest_first(aucs)}
        answer = f"The probe {STEP_FINDINGS[steps['conclusion']]}"
        return Takeaway(answer, "AUC among steps at the same position", values, note=basis)
    note = f"{basis} Before the last reply, the probe {FINDINGS[found['before']['conclusion']]}."
    text = strongest_first({"the text alone": found["over"]["text_auc"]})
    answer, values = f"The probe {FINDINGS[found['conclusion']]}", {"the probe": found["auc"]}
    return Takeaway(answer, f"AUC {PLACES['over']}", values | text, note=note)


def headline(found: Found) -> Headline:
    return {
        **{f"AUC {place}": found[key]["auc"] for key, place in PLACES.items()},
        "replay": Curve(
            found["layers"],
            found["over"]["by_layer"],
            "Depth (0 is the embedding, 1 the last layer)",
            "Held-out AUC over the last reply",
            "How well a probe reads the transcripts' label. Bands are 95% intervals.",
            by_layer=True,
        ),
    }
