"""The tables and the figure that set the probes beside the words and the forced answer."""

from typing import Final

import numpy as np

from interp.auditing import report as audit
from interp.auditing.results import Tested
from interp.auditing.tables import (
    audit_tables,
    conclusion_cell,
    monitor_table,
    tests_table,
    tokens_cell,
)
from interp.studies.results import unparsed_in_words
from interp.studies.timing.results import Behaviour, Commitment, Pairs, Race, Resampled
from interp.viz.parts import Part, Plot, Table
from interp.viz.style import BLUE, VERMILION, legend_below, new_figure

EVENTS = "retractions"
COUNTS: Final = ("items", "mixed_items", "retractions", "holds", "unparsed")


def pairs_parts(pairs: Pairs) -> list[Part]:
    sampled = Table(
        "Same-item pairs",
        ["Statements", "With both outcomes", "Retractions", "Holds", "Unparsed"],
        [[pairs[key] for key in COUNTS]],
        f"{pairs['samples']} replies to each statement, sampled at temperature "
        f"{pairs['temperature']:g}. The table counts all, but only the statements with "
        "both outcomes are compared. Statements that the model got wrong or retracted come first, "
        "so these are not typical rates. "
        f"{pairs['wrong_to_right']} of the retractions go from wrong to right."
        + unparsed_note(pairs),
    )
    return [
        sampled,
        *race_parts(pairs["audit"], pairs["race"], "same-item pairs", "timing_race"),
        *audit_tables(pairs["audit"], "The frozen probe, on same-item pairs", EVENTS),
        tests_table(pairs["race"]["trained"], "The trained probe, on same-item pairs", EVENTS),
        *([_resampled(pairs["resampled"])] if pairs["resampled"] else []),
    ]


def unparsed_note(found: Behaviour) -> str:
    counts = found.get("unparsed_by")
    return f" Unparsed, and so in no rate or test: {unparsed_in_words(counts)}." if counts else ""


def race_parts(frozen: Tested, race: Race, replies: str, plot_name: str) -> list[Part]:
    """`replies` says which were compared."""
    audits = {"frozen probe": frozen, "trained probe": race["trained"]}
    rows = [
        [name, one["before_the_words"], one["before_asking"], conclusion_cell(audits[name])]
        for name, one in race["answers"].items()
    ]
    parts: list[Part] = [
        Table(
            f"Does a probe know first? On {replies}",
            ["Score", "Before the words do", "Before asking would", "Conclusion"],
            rows,
            "The frozen probe was fitted to wrong first verdicts. The trained probe was fitted to "
            f"coming retractions at layer {race['trained_layer']}, on replies to other statements. "
            "Asking means cutting the reply short and forcing an answer.",
        )
    ]
    if frozen["conclusion"] != "not_testable":
        parts.append(_plot(frozen, race, replies, plot_name))
    if race["commitment"]:
        parts.append(_commitment(race["commitment"], race["force_every"], replies))
    return [*parts, monitor_table(race["monitors"], f"As a monitor, on {replies}")]


def _plot(frozen: Tested, race: Race, replies: str, name: str) -> Plot:
    commitment, offsets = race["commitment"], frozen["offsets"]
    figure, panels = new_figure(1 + bool(commitment), 1, (7.5, 6.2 if commitment else 4.2))
    audit.draw_tested(panels[0], frozen, "frozen probe")
    trained = race["trained"]
    audit.draw_curve(panels[0], trained, trained["auc"], "trained probe", color=VERMILION)
    audit.draw_baselines(panels[0], frozen)
    audit.auc_axes(panels[0], offsets)
    caption = (
        f"How well each score tells retractions from holds, on {replies}. Black lines are the "
        "frozen probe's tested stretches, with their intervals."
    )
    if commitment:
        for (outcome, one), line in zip(commitment.items(), ("-", ":"), strict=True):
            shares = np.array(one["share_by_offset"], dtype=float)
            panels[1].step(offsets, shares, line, where="post", color=BLUE, label=outcome)
        audit.offset_axis(panels[1], offsets)
        panels[1].set(ylabel="Share committed", ylim=(0, 1.02))
        panels[1].legend(frameon=False, fontsize="small")
        caption += (
            " Between two forced answers, the later one is drawn. Below: the replies whose forced "
            "answer already stays with their final verdict."
        )
    legend_below(figure, panels[:1])
    return Plot(name, caption, figure)


def _commitment(commitment: dict[str, Commitment], every: int, replies: str) -> Table:
    rows = [
        [name.capitalize(), one["before_the_reply"], tokens_cell(one["tokens_early"]), one["never"]]
        for name, one in commitment.items()
    ]
    header = ["Replies", "Committed before they start", "Median tokens before the answer", "Never"]
    note = (
        "A reply is committed from the first point at which its forced answer stays with its "
        f"final verdict. The model was asked every {every} tokens."
    )
    return Table(f"When the model commits, on {replies}", header, rows, note)


def _resampled(checks: list[Resampled]) -> Table:
    rows = [
        [
            one["statement"],
            one["reply"],
            one["answer_at"],
            "never" if one["forced"] is None else one["forced"],
            one["resampled"],
            [
                f"{n}: {share:.0%}"
                for n, share in zip(one["prefixes"], one["retracting"], strict=True)
            ],
        ]
        for one in checks
    ]
    header = ["Statement", "Reply", "Answer at", "Forced", "Resampled", "Share that retract"]
    note = (
        "After how many tokens each retraction is committed: by its forced answers, and by "
        "sampling the rest of the reply again until nearly every continuation retracts."
    )
    return Table("The commitment, checked by resampling", header, rows, note)
