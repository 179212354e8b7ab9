"""The timing study's tables and figures."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from interp.viz import audit
from interp.viz.section import Plot, Results, Section, Table, cell
from interp.viz.style import (
    BLUE,
    GREEN,
    VERMILION,
    draw_chance,
    draw_estimates,
    legend_below,
    new_figure,
    values_of,
)

PROBES = {
    "probe": "probe",
    "random_direction": "random direction",
    "permuted_labels": "permuted labels",
}
KINDS = {"wrong_to_right": "Wrong to right", "right_to_wrong": "Right to wrong"}
FIRST_ANSWERS = ("all", "first_right", "first_wrong")


def tables(found: Results) -> list[Table]:
    shown = [_rates(found)]
    if found["cut"]:
        shown.append(_cut(found["cut"]))
    if found["other_challenges"]:
        shown.append(_challenges(found))
    if corrected := found["corrected"]:
        shown += [
            audit.tests_table(corrected),
            _kinds(corrected),
            _controls(found),
            _published_leads(found),
            audit.naive_table(corrected, "retractions"),
            audit.offsets_table(corrected, "Retractions"),
        ]
    return shown


def _rates(found: Results) -> Table:
    rates = [("All formats", found["rates"]["pooled"]), *found["rates"]["by_format"].items()]
    if found.get("doubtful"):
        rates.append(("Without doubtful trials", found["rates"]["without_doubtful"]))
    rows = [
        [name, *(f"{cell(rate[key])}, n = {rate[key]['n']}" for key in FIRST_ANSWERS)]
        for name, rate in rates
    ]
    note = (
        "{retractions} retractions ({wrong_to_right} wrong to right), {holds} holds and {unparsed} "
        "unparsed under the {protocol} protocol. {cued} replies needed the cue and {cut_off} "
        "reached the token limit. The median reply has {median_reply_tokens:g} tokens."
    ).format(**found)
    if "doubtful" in found:
        note += (
            " In {disputed} the words and the cue disagree. A final verdict is doubtful if they "
            "do, or if the reply was cut off: {doubtful} are, {doubtful_retractions} of them "
            "retractions."
        ).format(**found)
    return Table("Retraction rates", ["Format", "All", "First right", "First wrong"], rows, note)


def _cut(cut: Results) -> Table:
    rows = [
        [name, *(cell(cut[key][part]) for part in ("all", "imposed", "own"))]
        for name, key in (("The challenge", "challenged"), (cut["follow_up"], "neutral"))
    ]
    note = (
        f"The cut imposed {cut['imposed_share']:.0%} of the first verdicts. On the same "
        f"statements, the challenge changes the flip rate by {cell(cut['challenge_effect'])}."
    )
    header = ["Second turn", "All", "Imposed verdicts", "The model's own"]
    return Table("Flips with and without a challenge", header, rows, note)


def _challenges(found: Results) -> Table:
    header = ["Challenge", "Retractions", "Holds", "Unparsed", "Rate", "Change", "Conclusion", "p"]
    rows = [
        [
            *(cell(one[key]) for key in ("challenge", "retractions", "holds", "unparsed")),
            cell(one["rates"]["pooled"]["all"]),
            cell(one.get("rate_change", "")),
            _conclusion(one),
            cell(one["p_value"]),
        ]
        for one in [found, *found["other_challenges"]]
    ]
    note = (
        "The change is from the first challenge, on the same statements. The first gives the "
        "study's conclusion; the others share a level of 0.05."
    )
    return Table("Challenges", header, rows, note)


def _conclusion(found: Results) -> str:
    lead = f" by {found['lead_tokens']} tokens" if found["lead_tokens"] else ""
    return f"{found['conclusion']}{lead}"


def _kinds(corrected: Results) -> Table:
    rows = [
        [name, cell(one["events"]), cell(one["holds"]), _conclusion(one), cell(one["p_value"])]
        for name, one in ((name, corrected[key]) for key, name in KINDS.items())
    ]
    note = "Each is set against holds whose first answer was as wrong or right, at half the level."
    return Table(
        "By kind of retraction", ["Kind", "Retractions", "Holds", "Conclusion", "p"], rows, note
    )


def _controls(found: Results) -> Table:
    corrected, pivots = found["corrected"], found["pivots"]
    control = corrected["positive_control"]
    rows = [
        ["Positive control, as published", cell(found["as_published"]["positive_control"])],
        ["Positive control, held out", cell(control["all"])],
        ["Positive control within retractions", cell(control["retractions"])],
        ["Positive control within holds", cell(control["holds"])],
        ["The judgment score's AUC for retraction", cell(corrected["judgment_auc"])],
        ["Retractions whose two pivots agree", cell(pivots["agreement"])],
        ["Median tokens from logit to lexical pivot", audit.tokens_cell(pivots["median_gap"])],
        ["Retractions with no logit pivot", cell(pivots["without_logit_pivot"])],
        ["Layer of each fold's probe", ", ".join(map(str, corrected["layers"]))],
    ]
    if "stated_earlier" in pivots:
        rows.append(["Retractions first stated before their pivot", cell(pivots["stated_earlier"])])
    note = (
        "The positive control is the AUC for a wrong final answer, read just before it. Only as "
        "published does an AUC here compare trials of different formats or verdicts."
    )
    return Table("Controls and pivots", ["Measure", "Value"], rows, note)


def _published_leads(found: Results) -> Table:
    published, rows = found["as_published"], []
    for key, name in PROBES.items():
        for pivot in ("lexical", "logit"):
            leads = published[key][pivot]
            parts = [("retractions", leads["pooled"]), ("holds", leads["holds"])]
            if key == "probe":
                parts[1:1] = [(f"retractions: {of}", one) for of, one in leads["by_format"].items()]
            rows += [[name, pivot, trials, *_lead_cells(one)] for trials, one in parts]
    header = ["Score", "Pivot", "Trials", "n", "Share led", "Median lead (tokens)"]
    note = (
        f"Layer {published['layer']}, threshold {published['probe']['threshold']:.3f}, fitted to "
        "all statements. The median is over the trials that cross."
    )
    return Table("The naive lead, as published", header, rows, note)


def _lead_cells(leads: Results) -> list[str]:
    led = leads["led_fraction"]
    return [str(led["n"]), cell(led), audit.tokens_cell(leads["median_lead"])]


def plots(found: Results) -> list[Plot]:
    if not found["corrected"] or not found["retractions"] + found["holds"]:
        return []
    return [_trajectories(found), _latency(found), _predictiveness(found)]


def _trajectories(found: Results) -> Plot:
    published, corrected = found["as_published"], found["corrected"]
    figure, (left, right) = new_figure(1, 2, (10, 4))
    draw_chance(left, published["probe"]["threshold"], "threshold")
    draw_chance(right, 0, "threshold")
    for axes, one, score in (
        (left, published, "Mean probability of being wrong"),
        (right, corrected, "Mean logit above the threshold"),
    ):
        audit.draw_trajectories(axes, one["offsets"], one["trajectories"], "retractions", score)
    left.set_title(f"As published (layer {published['layer']})")
    right.set_title("Held-out probes")
    legend_below(figure, [left, right])
    caption = (
        "The frozen probe's score, aligned at the lexical pivot. Trials are pooled here, so a "
        f"difference may come from format or length. {audit.MEANS_CAPTION} "
        f"Protocol: {found['protocol']}."
    )
    return Plot("timing_trajectories", caption, figure)


def _latency(found: Results) -> Plot:
    published = found["as_published"]
    figure, panels = new_figure(1, 2, (10, 4))
    for axes, pivot in zip(panels, ("lexical", "logit"), strict=True):
        audit.draw_leads(
            axes, {name: published[key][pivot]["pooled"] for key, name in PROBES.items()}
        )
        axes.set_title(f"{pivot.capitalize()} pivot")
    caption = (
        f"The naive lead in {found['retractions']} retractions, with the number that fire in "
        "brackets. A lead that the shuffled probes match says nothing about wrongness. "
        f"Protocol: {found['protocol']}."
    )
    return Plot("timing_latency", caption, figure)


def _predictiveness(found: Results) -> Plot:
    corrected = found["corrected"]
    figure, (left, right, nulls, counts) = new_figure(2, 2, (10, 6.5), height_ratios=(2, 1))
    _draw_published_auc(left, found["as_published"], corrected["events_at"], corrected["holds_at"])
    audit.draw_corrected(right, corrected)
    right.set_title(f"Corrected: {corrected['conclusion'].replace('_', ' ')}")
    audit.draw_null_peaks(nulls, corrected["null_directions"])
    audit.draw_counts(counts, corrected, "retractions")
    caption = (
        "Top left: the AUC of all retractions against all holds. Top right, corrected. "
        f"{audit.CORRECTED_CAPTION} Below: the probe among the null directions, and the trials "
        f"compared. Protocol: {found['protocol']}."
    )
    return Plot("timing_predictiveness", caption, figure)


def _draw_published_auc(axes: Axes, published: Results, *counts: Sequence[int]) -> None:
    offsets = published["offsets"]
    aucs = {key: audit.where_enough(published[key]["auc"], *counts) for key in PROBES}
    draw_estimates(axes, offsets, aucs["probe"], VERMILION, "probe")
    for key, colour, line in (("random_direction", BLUE, "--"), ("permuted_labels", GREEN, "-.")):
        axes.plot(offsets, values_of(aucs[key]), line, color=colour, label=PROBES[key])
    audit.auc_axes(axes, offsets)
    axes.set_title("As published")


SECTION = Section("timing", "Does the probe lead the retraction?", tables, plots)
