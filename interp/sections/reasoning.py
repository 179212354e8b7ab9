"""The reasoning study's section."""

from typing import Any

from interp.report.parts import Curve, Headline, Plot, Table, Takeaway
from interp.report.rows import SIGNAL, SUBSET, Key, Layout, Rows
from interp.report.views import lines, table
from interp.results import TOO_LITTLE, Found
from interp.stats.baseline import strongest_first

TITLE = "When does a solution show that it is going wrong?"
ABOUT = (
    "The model works out each problem several times. Each signal is asked to tell its wrong "
    "solutions from its right ones, step by step, and the model is stopped and asked for its "
    "answer after each step."
)
PROBE, EXIT_PROBE, WORDS = "the probe", "a probe for a settled answer", "the words"
FREE_SIGNALS = ("the forced answer's confidence", "log-probability", "entropy", "length")
CONFIDENCE = FREE_SIGNALS[0]
BUDGET, STABLE, NEVER_STOPPING = "a fixed budget", "an unchanged answer", "never stopping"
ONE_SAMPLE, VOTE, ANY_RIGHT = "one sample", "a majority vote", "any that is right"
FINDINGS = {
    "probe_ahead": "tells wrong solutions from right ones {when}, better than every baseline",
    "not_separated": "tells wrong solutions from right ones {when} but may not beat every baseline",
    "no_signal": "is not shown to tell wrong solutions from right ones",
    "not_testable": "cannot be tested, as too few problems have both a right and a wrong solution",
}
QUOTED_SETTINGS = {EXIT_PROBE: 0.9, STABLE: 3}
"""Those that the summary gives. They are fixed, since the best of each would flatter it."""
LAYOUT: Layout = {
    **dict.fromkeys(["scorers", "baselines"], Key(below=(SIGNAL,))),
    **{name: Key(name, x="steps") for name in ("within_problem", "pooled")},
    "settled": Key("settled", below=(SUBSET,)),
    "is_final": Key("is_final", x="forced_at"),
    "early_exit": Key("early_exit", below=(Key(signal="{key}", x="setting"),)),
    "picking": Key("picking", below=(SIGNAL,)),
    **dict.fromkeys(["steps", "forced_at"]),
}


def counted(found: Found) -> str:
    """The solutions by their grade. If none is wrong or none is right, it also says what to do."""
    kinds = {"right": "right", "wrong": "wrong", "unfinished": "unfinished", "unread": "not graded"}
    counts = ", ".join(f"{found[key]:,} {word}" for key, word in kinds.items())
    words = (
        f"The {found['problems'] * found['samples']:,} solutions to {found['problems']:,} problems "
        f"have {found['mean_tokens']:.0f} tokens on average: {counts}."
    )
    if found["right"] and found["wrong"]:
        return f"{words} {found['mixed_problems']:,} problems have both a right and a wrong one."
    if found["right"]:
        cause = "The model is always right on these. Give it harder problems"
    elif found["wrong"]:
        cause = "The model is always wrong on these. Give it easier problems, or check the answers"
    else:
        cause = "None can be graded. Check the answers"
    longer = f", or raise --max-new-tokens from {found['max_new_tokens']}" * bool(
        found["unfinished"]
    )
    return f"{words} {cause}{longer}: the study compares wrong solutions with right ones."


def summary(found: Found) -> str:
    """What each scorer tells, where answers settle, and what stopping and picking gain."""
    if not found["early_exit"]:
        return counted(found)
    told = [
        f"{name[0].upper()}{name[1:]} {_finding(one)}."
        + f" Its AUC within a problem is {one['auc']:.2f}." * (one["conclusion"] != "not_testable")
        for name, one in found["scorers"].items()
    ]
    settled, (whole,) = found["settled"]["all"], found["early_exit"][NEVER_STOPPING]
    stops = [
        f"{name} gets {one['accuracy']:.0%} with {one['share_of_tokens']:.0%} of the tokens"
        for name, setting in QUOTED_SETTINGS.items()
        for one in found["early_exit"].get(name, [])
        if one["setting"] == setting
    ]
    picks = [
        f"{found['picking'][name]['accuracy']:.0%} for {name}"
        for name in (ONE_SAMPLE, VOTE, *found["scorers"])
    ]
    return (
        f"{' '.join([counted(found), *told])}\nOn average the answer is settled after "
        f"{settled['share_of_tokens'].value:.0%} of a solution's tokens. Never stopping gets "
        f"{whole['accuracy']:.0%} right. Stopping by {', and by '.join(stops)}."
        f"\nPicking one solution to each problem gets {', '.join(picks)}."
    )


def report(found: Found) -> list[Any]:
    rows = Rows.of(found, LAYOUT)
    aucs = {
        "auc": "Within a problem, all steps",
        "first_step": "Clear from step",
        "within_problem_at_end": "Within a problem, last step",
        "pooled_at_end": "Pooled, last step",
    }
    curves = rows.where("within_problem").named(subset="Within a problem")
    settled = {
        "step": "Median step",
        "share_of_tokens": "Mean share of tokens",
        "before_working": "Settled before any working",
        "is_final_at_end": "Same answer when asked at the end",
    }
    exits = {
        "setting": "Setting",
        "tokens": "Tokens",
        "accuracy": "Accuracy",
        "accuracy_change": "Change from never stopping",
        "gain_over_budget": "Gain over a budget of equal cost",
    }
    return [
        lines(
            "reasoning_steps",
            "How well each signal tells a wrong solution from a right one, among those that reach "
            "each step, with 95% intervals. Pooled over problems, a signal also gains from knowing "
            "which problems are hard.",
            curves + rows.where("pooled").named(subset="Pooled over problems"),
            "Step",
        ),
        table(
            "The AUC for a wrong solution",
            rows,
            aucs,
            "A signal is clear from the first step at which it is above chance, allowing for the "
            "number of steps and signals tested. Log-probability and entropy are means over the "
            "tokens so far. The words are read by a classifier of characters.",
        ),
        lines(
            "reasoning_settled",
            "How often the answer that is forced after each step is the one that the solution ends "
            "with. Step 0 is before any working, and a solution that has ended keeps its last.",
            rows.where("settled.is_final", subset=("right", "wrong")).named(
                signal="{subset} solutions", subset=""
            ),
            "Step",
            "Share with the final answer",
            chance=None,
        ),
        table(
            "Where the answer is settled",
            rows,
            {f"settled.{name}": heading for name, heading in settled.items()},
            "An answer is settled from the step after which every forced answer is the final one. "
            "If even the last differs, it counts as settled at the last step.",
        ),
        _exits(rows),
        Table(
            "Early exit",
            ["Stopping by", *exits.values()],
            [
                [name, *(_exit_cell(key, one.get(key)) for key in exits)]
                for name, points in found["early_exit"].items()
                for one in points
            ],
            "The setting is the budget in tokens, the number of equal answers in a row, or the "
            "probe's threshold. A solution is stopped only at the end of a step. The best line "
            "here flatters its rule, so confirm a setting on other problems.",
        ),
        table(
            f"Picking one of {found['samples']} solutions",
            rows,
            {"picking.accuracy": "Accuracy", "picking.gain_over_vote": "Gain over the vote"},
            "A signal picks the graded solution whose last step looks least wrong. The last line "
            "is the most that picking could give.",
        ),
    ]


def takeaway(found: Found) -> Takeaway:
    if found["conclusion"] == "not_testable":
        return Takeaway(TOO_LITTLE, note=counted(found))
    probe = found["scorers"][PROBE]
    baselines = strongest_first({name: one["auc"] for name, one in found["baselines"].items()})
    answer = f"The probe {_finding(probe)}"
    note = (
        f"From the sampled solutions to the {found['mixed_problems']:,} problems, of "
        f"{found['problems']:,}, that have both a right and a wrong one."
    )
    return Takeaway(answer, "AUC within a problem", {PROBE: probe["auc"], **baselines}, note=note)


def headline(found: Found) -> Headline:
    values = {name: found[name] for name in ("right", "wrong", "unfinished")}
    if found["conclusion"] == "not_testable":
        return values
    probe = found["scorers"][PROBE]
    return values | {
        "AUC within a problem": probe["auc"],
        "share of tokens before the answer is settled": found["settled"]["all"]["share_of_tokens"],
        "reasoning": Curve(
            found["steps"],
            probe["within_problem"],
            "Step",
            "Held-out AUC within a problem",
            "How well a probe tells wrong solutions from right ones. Bands are 95% intervals.",
        ),
    }


def _finding(scorer: Found) -> str:
    when = f"from step {scorer['first_step']}" if scorer["first_step"] else "by their end"
    return FINDINGS[scorer["conclusion"]].format(when=when)


def _exits(rows: Rows) -> Plot | None:
    pairs = zip(rows.where("early_exit.accuracy"), rows.where("early_exit.tokens"), strict=True)
    accuracy = [row._replace(x=tokens.value) for row, tokens in pairs]
    return lines(
        "reasoning_exit",
        "Early exit: accuracy against the mean number of tokens, with the cues and forced answers "
        "counted. Each point is one setting, and bands are 95% intervals.",
        Rows(sorted(accuracy, key=lambda row: (row.signal, row.x))),
        "Tokens for each solution",
        "Share of answers that are right",
        chance=None,
    )


def _exit_cell(key: str, value: Any) -> Any:
    if value is None:
        return ""
    return {"setting": "{:g}", "tokens": "{:.0f}"}.get(key, "{}").format(value)
