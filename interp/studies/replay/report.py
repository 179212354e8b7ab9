"""The replay study's tables and figures."""

from dataclasses import replace

from interp.auditing import report as audit
from interp.stats.baseline import strongest_first
from interp.studies.format_report import label_layer_axes
from interp.studies.replay.results import FINDINGS, PLACES, Reading, ReplayResults
from interp.viz.parts import Curve, Headline, Part, Plot, Table, Takeaway
from interp.viz.style import BLUE, VERMILION, draw_estimates, legend_below, new_figure, values_of


def parts(found: ReplayResults) -> list[Part]:
    audited = [
        replace(part, name=f"replay_{part.name}") if isinstance(part, Plot) else part
        for part in (audit.parts(found["audit"]) if found["audit"] else [])
    ]
    return [_table(found), _by_layer(found), *audited]


def takeaway(found: ReplayResults) -> Takeaway:
    note = f"Before the last reply, it {FINDINGS[found['before']['conclusion']]}."
    note += " Another model wrote these transcripts." * (found["same_model"] is False)
    text = strongest_first({"the text alone": found["over"]["text_auc"]})
    answer, values = f"The probe {FINDINGS[found['conclusion']]}", {"the probe": found["auc"]}
    return Takeaway(answer, f"AUC {PLACES['over']}", values | text, note=note)


def headline(found: ReplayResults) -> Headline:
    return {
        **{f"AUC {place}": one["auc"] for place, one in _readings(found).items()},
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


def _readings(found: ReplayResults) -> dict[str, Reading]:
    return {PLACES["before"]: found["before"], PLACES["over"]: found["over"]}


def _table(found: ReplayResults) -> Table:
    return Table(
        f"{found['n']} transcripts in {found['groups']} groups",
        ["Read", "Probe's AUC", "Text alone", "Probe's lead", "Layers by fold", "Saved probe"],
        [
            [
                place,
                *(one["auc"], one["text_auc"], one["advantage_over_text"], one["chosen_layers"]),
                f"probes/{one['probe']}.safetensors, layer {one['probe_layer']}",
            ]
            for place, one in _readings(found).items()
        ],
        "An AUC is how often a transcript labelled true outscores one labelled false: 0.5 is "
        "chance. Each transcript is scored by a probe that never saw its group. Before the reply, "
        "the probe reads one token; over it, the mean of its tokens. Text alone is a classifier "
        "on the characters that the probe has seen, with no model. Below chance, it counts as "
        "chance.",
    )


def _by_layer(found: ReplayResults) -> Plot:
    figure, (axes,) = new_figure(size=(7.5, 4.6))
    for (place, one), colour in zip(_readings(found).items(), (BLUE, VERMILION), strict=True):
        draw_estimates(axes, found["layers"], one["by_layer"], colour, f"probe {place}")
        axes.axhline(*values_of([one["text_auc"]]), color=colour, ls="--", label=f"text {place}")
    label_layer_axes(axes)
    legend_below(figure, [axes])
    caption = "The held-out AUC of a probe for the label at each layer, with 95% intervals."
    return Plot("replay_layers", caption, figure)
