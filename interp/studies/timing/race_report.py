"""The tables and the figure that set the probes beside the words and the forced answer."""

from typing import Final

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
from interp.studies.timing.results import (
    FORCED,
    FROZEN,
    TRAINED,
    Behaviour,
    Commitment,
    Pairs,
    Race,
    Resampled,
)
from interp.viz.parts import Part, Plot, Table
from interp.viz.style import (
    BLUE,
    ORANGE,
    VERMILION,
    draw_chance,
    draw_estimates,
    legend_below,
    new_figure,
)

EVENTS = "retractions"
COUNTS: Final = ("items", "mixed_items", "retractions", "holds", "unparsed")
LOOKS = {FROZEN: (BLUE, "o"), TRAINED: (VERMILION, "s"), FORCED: (ORANGE, "^")}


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
    return f" Unparsed, and so in no rate or test: {unparsed_in_words(found['unparsed_by'])}."


def race_parts(frozen: Tested, race: Race, replies: str, plot_name: str) -> list[Part]:
    """`replies` says which were compared."""
    audits = {FROZEN: frozen, TRAINED: race["trained"]}
    rows = [
        [
            name,
            one["before_the_words"],
            one["before_asking"],
            race["over_asking"].get(name, ""),
            conclusion_cell(audits[name]),
        ]
        for name, one in race["answers"].items()
    ]
    parts: list[Part] = [
        Table(
            f"Does a probe know first? On {replies}",
            [
                "Score",
                "Before the words do",
                "Before asking would",
                "Lead over asking",
                "Conclusion",
            ],
            rows,
            "The frozen probe was fitted to wrong first verdicts. The trained probe was fitted to "
            f"coming retractions at layer {race['trained_layer']}, on replies to other statements. "
            "Asking means cutting the reply short and forcing an answer. It is compared with a "
            "probe at fixed positions from the reply's start, and below chance counts as chance.",
        ),
        monitor_table(race["monitors"], f"At fixed positions, on {replies}", EVENTS),
    ]
    if frozen["conclusion"] != "not_testable":
        parts.append(_plot(frozen, race, replies, plot_name))
    if race["commitment"]:
        parts.append(_commitment(race["commitment"], race["force_every"], replies))
    return parts


def _plot(frozen: Tested, race: Race, replies: str, name: str) -> Plot:
    figure, (left, right) = new_figure(1, 2, (10, 4.4))
    for score, one in race["monitors"].items():
        colour, marker = LOOKS[score]
        draw_estimates(left, one["positions"], one["auc"], colour, score, marker=marker)
    draw_chance(left)
    left.set(xlabel="Tokens from the reply's start", ylabel="AUC against holds", ylim=(0, 1.02))
    left.locator_params("x", integer=True)
    audit.draw_tested(right, frozen, FROZEN)
    audit.draw_curve(right, race["trained"], race["trained"]["auc"], TRAINED, color=VERMILION)
    audit.draw_baselines(right, frozen)
    audit.auc_axes(right, frozen["offsets"])
    legend_below(figure, [left, right])
    caption = (
        f"How well each score tells retractions from holds, on {replies}. Left: what a live "
        "monitor could know, among the replies that have not yet answered. Right: lined up at the "
        "answer, where black lines are the frozen probe's tested stretches, with their intervals."
    )
    return Plot(name, caption, figure)


def _commitment(commitment: dict[str, Commitment], every: int, replies: str) -> Table:
    rows = [
        [
            name.capitalize(),
            one["before_the_reply"],
            tokens_cell(one["committed_at"]),
            tokens_cell(one["answer_at"]),
            one["never"],
        ]
        for name, one in commitment.items()
    ]
    header = ["Replies", "Committed before they start", "Committed by", "Answer at", "Never"]
    note = (
        f"The model was asked every {every} tokens. A reply is committed by the first of those "
        "times from which its forced answer stays with its final verdict, which is known only "
        "afterwards. Positions are medians, in tokens from the reply's start."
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
