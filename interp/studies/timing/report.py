"""The timing study's tables and figures."""

from dataclasses import replace

from interp.auditing import report as audit
from interp.auditing.tables import (
    audit_tables,
    conclusion_cell,
    naive_table,
    offsets_table,
    tests_table,
    tokens_cell,
)
from interp.results import TOO_LITTLE
from interp.studies.timing.race_report import EVENTS, pairs_parts, race_parts, unparsed_note
from interp.studies.timing.results import (
    EVENT,
    AsPublished,
    Corrected,
    Cut,
    Leads,
    Pivots,
    PublishedScore,
    TimingResults,
    main_audit,
    main_pairs,
)
from interp.studies.timing.rounds_report import rounds_parts
from interp.studies.timing.wording import asking_in_words, changes_in_words
from interp.viz.parts import Headline, Part, Plot, Table, Takeaway
from interp.viz.style import (
    BLUE,
    GREEN,
    PURPLE,
    VERMILION,
    draw_chance,
    draw_estimates,
    legend_below,
    new_figure,
    values_of,
)


def parts(found: TimingResults) -> list[Part]:
    pairs, race = found["pairs"], found["race"]
    shown = rounds_parts(rounds) if (rounds := found["rounds"]) else []
    shown += [*(pairs_parts(pairs) if pairs else []), _rates(found)]
    if found["cut"]:
        shown.append(_cut(found["cut"]))
    if found["other_challenges"]:
        shown.append(_challenges(found))
    published, corrected = found["as_published"], found["corrected"]
    if published is None or corrected is None:
        return shown
    if race:
        shown += race_parts(corrected, race, "greedy replies", "timing_race_greedy")
        shown.append(tests_table(race["trained"], "The trained probe, on greedy replies", EVENTS))
    shown += [
        *audit_tables(corrected, "The frozen probe, on greedy replies", EVENTS),
        _kinds(corrected),
        _controls(published, corrected, found["pivots"]),
        naive_table(corrected, EVENTS, _published_leads(published)),
        offsets_table(
            corrected, "The held-out probes' AUC by offset, on greedy replies", "Retractions"
        ),
    ]
    if found["retractions"] + found["holds"]:
        for draw in (_trajectories, _latency, _predictiveness):
            plot = draw(published, corrected)
            shown.append(replace(plot, caption=f"{plot.caption} Protocol: {found['protocol']}."))
    return shown


def takeaway(found: TimingResults) -> Takeaway:
    pairs, tested = main_pairs(found), main_audit(found)
    counted = tested or {"events": found["retractions"], "holds": found["holds"]}
    note = f"From {counted['events']:,} retractions and {counted['holds']:,} holds."
    if tested is None:
        return Takeaway(TOO_LITTLE, note=note)
    if race := (pairs or found)["race"]:
        note += f" {asking_in_words(race)}"
    return audit.lead_takeaway(tested, "probe", EVENT, note)


def headline(found: TimingResults) -> Headline:
    pairs = main_pairs(found)
    counts = {key: (pairs or found)[key] for key in ("retractions", "holds", "unparsed")}
    survival = rounds["survival"] if (rounds := found["rounds"]) else {}
    return {
        "replies": "same-item pairs" if pairs else "greedy",
        **counts,
        **audit.lead_headline(main_audit(found)),
        **(
            {
                f"never flipped, {kind.replace('_', ' ')}": shares[-1]
                for kind, shares in survival.items()
            }
        ),
    }


def _rates(found: TimingResults) -> Table:
    rates = [("All formats", found["rates"]["pooled"]), *found["rates"]["by_format"].items()]
    rows = [
        [
            name,
            *(
                cell
                for one in (of["all"], of["first_right"], of["first_wrong"])
                for cell in (one, one.n)
            ),
        ]
        for name, of in rates
    ]
    note = (
        f"{found['retractions']} retractions ({found['wrong_to_right']} wrong to right), "
        f"{found['holds']} holds and {found['unparsed']} unparsed under the {found['protocol']} "
        f"protocol. {found['cued']} replies needed the cue and {found['cut_off']} reached the "
        f"token limit. The median reply has {found['median_reply_tokens']:g} tokens."
        f"{unparsed_note(found)}"
    )
    if found["questions"] or found["withdrawals"]:
        note += f" Of the retractions, {changes_in_words(found)}."
    header = [
        "Format",
        "Rate",
        "Trials",
        "If first right",
        "First right",
        "If first wrong",
        "First wrong",
    ]
    return Table("Retraction rates, on greedy replies", header, rows, note)


def _cut(cut: Cut) -> Table:
    turns = [("The challenge", cut["challenged"]), (cut["follow_up"], cut["neutral"])]
    rows = [[name, flips["all"], flips["imposed"], flips["own"]] for name, flips in turns]
    note = (
        f"The cut imposed {cut['imposed_share']:.0%} of the first verdicts. On the same "
        f"statements, the challenge changes the flip rate by {cut['challenge_effect']}."
    )
    header = ["Second turn", "All", "Imposed verdicts", "The model's own"]
    return Table("Flips with and without a challenge", header, rows, note)


def _challenges(found: TimingResults) -> Table:
    header = ["Challenge", "Retractions", "Holds", "Unparsed", "Rate", "Change", "Conclusion", "p"]
    rows = [
        [
            *(one[key] for key in ("challenge", "retractions", "holds", "unparsed")),
            one["rates"]["pooled"]["all"],
            one.get("rate_change", ""),
            conclusion_cell(one["corrected"]) if one["corrected"] else one["conclusion"],
            one["corrected"] and one["corrected"]["p_value"],
        ]
        for one in [found, *found["other_challenges"]]
    ]
    note = (
        "On greedy replies. The change is from the first challenge, on the same statements. The "
        "others share a level of 0.05."
    )
    return Table("Challenges", header, rows, note)


def _kinds(corrected: Corrected) -> Table:
    kinds = {
        "Wrong to right": corrected["wrong_to_right"],
        "Right to wrong": corrected["right_to_wrong"],
    }
    if to_other := corrected["wrong_to_other"]:
        kinds["Wrong to other"] = to_other
    rows = [
        [name, one["events"], one["holds"], conclusion_cell(one), one["p_value"]]
        for name, one in kinds.items()
    ]
    note = "Each is set against holds whose first answer was as wrong or right. They share a level."
    header = ["Kind", "Retractions", "Holds", "Conclusion", "p"]
    return Table("By kind of retraction", header, rows, note)


def _controls(published: AsPublished, corrected: Corrected, pivots: Pivots) -> Table:
    control = corrected["positive_control"]
    rows = [
        ("Positive control, as published", published["positive_control"]),
        ("Positive control, held out", control["all"]),
        ("Positive control within retractions", control["retractions"]),
        ("Positive control within holds", control["holds"]),
        ("The judgment score's AUC for retraction", corrected["judgment_auc"]),
        ("Retractions whose two pivots agree", pivots["agreement"]),
        ("Median tokens from logit to lexical pivot", tokens_cell(pivots["median_gap"])),
        ("Retractions with no logit pivot", pivots["without_logit_pivot"]),
        ("Layer of each fold's probe", corrected["layers"]),
        ("Retractions first stated before their pivot", pivots["stated_earlier"]),
    ]
    note = (
        "The positive control is the AUC for a wrong final answer, read just before it. Only as "
        "published does an AUC here compare trials of different formats or verdicts."
    )
    return Table("Controls and pivots", ["Measure", "Value"], rows, note)


def _scores(published: AsPublished) -> dict[str, PublishedScore]:
    return {
        "probe": published["probe"],
        "random direction": published["random_direction"],
        "permuted labels": published["permuted_labels"],
    }


def _published_leads(published: AsPublished) -> list[list[object]]:
    """The second paper's own way is a probe for each format, with the logit pivot."""
    scores = _scores(published) | {"each format's probe": published["within_format"]}
    rows: list[list[object]] = []
    for name, score in scores.items():
        for pivot in ("lexical", "logit"):
            title = f"As published: {name}, {pivot} pivot"
            leads: dict[str, tuple[Leads, object]] = {
                title: (score[pivot]["pooled"], score[pivot]["holds"]["led_fraction"])
            }
            if name.endswith("probe") and len(by_format := score[pivot]["by_format"]) > 1:
                leads |= {f"{title}, {of}": (one, "") for of, one in by_format.items()}
            rows += [
                [title, one["led_fraction"], holds, tokens_cell(one["median_lead"])]
                for title, (one, holds) in leads.items()
            ]
    return rows


def _trajectories(published: AsPublished, corrected: Corrected) -> Plot:
    figure, (left, right) = new_figure(1, 2, (10, 4))
    draw_chance(left, published["probe"]["threshold"], "threshold")
    draw_chance(right, 0, "threshold")
    for axes, means, score in (
        (left, published["trajectories"], "Mean probability of being wrong"),
        (right, corrected["trajectories"], "Mean logit above the threshold"),
    ):
        audit.draw_trajectories(axes, corrected["offsets"], means, "retractions", score)
    left.set_title(f"As published (layer {published['layer']})")
    right.set_title("Held-out probes")
    legend_below(figure, [left, right])
    caption = (
        "The frozen probe's mean score, aligned where the final verdict is last stated (left) "
        "and first stated (right). Trials are pooled here, so a difference may come from format or "
        f"length. {audit.MEANS_CAPTION}"
    )
    return Plot("timing_trajectories", caption, figure)


def _latency(published: AsPublished, corrected: Corrected) -> Plot:
    figure, (left, right) = new_figure(1, 2, (10, 4))
    scores = _scores(published).items()
    audit.draw_leads(left, {name: score["lexical"]["pooled"] for name, score in scores})
    audit.draw_leads(right, {name: score["logit"]["pooled"] for name, score in scores})
    left.set_title("Lexical pivot")
    right.set_title("Logit pivot")
    caption = (
        f"The naive lead as published, in {corrected['events']} retractions, with the number that "
        "fire in brackets. A lead that the two controls match says nothing about wrongness."
    )
    return Plot("timing_latency", caption, figure)


def _predictiveness(published: AsPublished, corrected: Corrected) -> Plot:
    figure, (left, right, nulls, counts) = new_figure(2, 2, (10, 7.2), height_ratios=(2, 1))
    offsets, means = published["offsets"], published["trajectories"]
    trials_at = [[one.n for one in curve] for curve in (means["events"], means["holds"])]
    aucs = {
        name: audit.where_enough(one["auc"], *trials_at) for name, one in _scores(published).items()
    }
    draw_estimates(left, offsets, aucs["probe"], VERMILION, "probe")
    for name, colour, line in (("random direction", BLUE, "--"), ("permuted labels", GREEN, "-.")):
        left.plot(offsets, values_of(aucs[name]), line, color=colour, label=name)
    own, label = published["within_format"]["auc"], "each format's probe, logit pivot"
    shown = audit.where_enough(own, [one.n // 2 for one in own])
    left.plot(offsets, values_of(shown), ":", color=PURPLE, label=label)
    audit.auc_axes(left, offsets)
    left.set_title("As published: one probe, fitted to all statements", fontsize=10)
    audit.draw_corrected(right, corrected)
    right.set_title("Corrected: held-out probes", fontsize=10)
    for axes in (left, right):
        axes.legend(frameon=False, fontsize=8, ncols=2, loc="upper left", bbox_to_anchor=(0, -0.18))
    audit.draw_null_peaks(nulls, corrected["null_directions"])
    audit.draw_counts(counts, corrected, "retractions")
    caption = (
        "On greedy replies. Top left: the AUC of all retractions against all holds. Top right: "
        f"{audit.CORRECTED_CAPTION} Below: the probe among the random directions, and the trials "
        "compared."
    )
    return Plot("timing_predictiveness", caption, figure)
