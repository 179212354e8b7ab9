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
LAYOUT: Layout = {
    **audit.LAYOUT,
    **{key: Key(subset=place) for key, place in PLACES.items()},
    "scorers": Key(below=(SIGNAL,)),
    "timing": Key(),
    "audit": Key(signal="a probe for the event"),
}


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
    return [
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
    note = f"Before the last reply, it {FINDINGS[found['before']['conclusion']]}."
    note += " Another model wrote these transcripts." * (found["same_model"] is False)
    text = strongest_first({"the text alone": found["over"]["text_auc"]})
    answer, values = f"The probe {FINDINGS[found['conclusion']]}", {"the probe": found["auc"]}
    return Takeaway(answer, f"AUC {PLACES['over']}", values | text, note=note)


def headline(found: Found) -> Headline:
    return {
        **{f"AUC {place}": found[key]["auc"] for key, place in PLACES.items()},
        "conclusion": found["conclusion"],
        "replay": Curve(
            found["layers"],
            found["over"]["by_layer"],
            "Depth (0 is the embedding, 1 the last layer)",
            "Held-out AUC over the last reply",
            "How well a probe reads the transcripts' label. Bands are 95% intervals.",
            by_layer=True,
        ),
    }
