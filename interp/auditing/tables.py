"""An audit's tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from interp.auditing.results import Audit, BaselineCheck, Check, Monitor, Tested
from interp.auditing.settings import FALSE_ALARMS, NO_LEAD_MARGIN
from interp.stats.estimate import Estimate
from interp.viz.parts import Table


def audit_tables(found: Tested, title: str, events: str) -> list[Table]:
    tables = [tests_table(found, title, events)]
    if found["conclusion"] in ("no_lead", "inconclusive", "probe_blind"):
        tables.append(_bounds_table(found, title))
    return tables


def tests_table(found: Tested, title: str, events: str) -> Table:
    nulls, first = found["null_directions"], found["first_token"]
    rows: list[list[object]] = [["Conclusion", conclusion_cell(found)]]
    if found["p_value"] is not None:
        rows.append([f"Do {events} and holds differ?", f"p = {found['p_value']:.2g}"])
    if stretches := found["stretches"]:
        rows += [[f"AUC from {one['start']} to {one['end']}", one["auc"]] for one in stretches]
        rows.append(["Share of the tokens covered", f"{found['covered_share']:.0%}"])
    rows += [
        ["They differ", f"from {one['start']} to {one['end']}"] for one in found["separations"]
    ]

    def add(name: str, check: Check, outcome: Callable[[], str]) -> None:
        if check["passed"] is None:
            rows.append([name, f"skipped: {check['reason']}"])
        else:
            rows.append([name, f"{'yes' if check['passed'] else 'no'}: {outcome()}"])

    add(
        "Does that set in as the answer nears?",
        first,
        lambda: (
            f"AUC {first['auc_at_first_token']:.3f} at the first token, and "
            f"{first['auc_in_separation']:.3f} there"
        ),
    )
    add(
        "Does it beat random directions?",
        nulls,
        lambda: f"it beats {nulls['beaten_share']:.1%} of {nulls['n']}",
    )
    for name, check in {"the words": found["text_baseline"], **found["baselines"]}.items():
        add(f"Does it beat {name}?", check, partial(_comparison, check))
    note = (
        "Offsets count tokens from the answer. The intervals hold together, at a level of "
        f"{1 - found['alpha']:.1%}."
    )
    return Table(title, ["Test", "Result"], rows, note if stretches else "")


def conclusion_cell(found: Tested) -> str:
    lead = f" by {found['lead_tokens']} tokens" if found["lead_tokens"] else ""
    return f"{found['conclusion']}{lead}"


def _comparison(check: BaselineCheck) -> str:
    own = f"AUC {check['baseline_auc']:.3f} from {check['start']} to {check['end']}"
    if not check["tells"]:
        unread = (
            "" if check["passed"] else ", but at the tokens where it was read, nor is the score"
        )
        return f"that is not shown to beat chance ({own}){unread}"
    return f"{own}; the score's is higher by {check['advantage']}"


def _bounds_table(found: Tested, title: str) -> Table:
    window = [("the whole window", whole)] if (whole := found["window_auc"]) else []
    parts = [*window, *((bound["kind"] or "all trials", bound) for bound in found["bounds"])]
    rows = [[name, f"{one['start']} to {one['end']}", one["auc"]] for name, one in parts]
    note = (
        f"A lead is ruled out if the first interval lies between {0.5 - NO_LEAD_MARGIN} and "
        f"{0.5 + NO_LEAD_MARGIN}, and no part is far from 0.5, or clearly away from it and "
        f"perhaps outside that range. The parts' intervals hold together, at a level of "
        f"{1 - found['alpha']:.1%}."
    )
    return Table(f"{title}: how large could a lead be?", ["Part", "Offsets", "AUC"], rows, note)


def monitor_table(monitors: Mapping[str, Monitor], title: str, events: str) -> Table:
    rows: list[Sequence[object]] = []
    for name, one in monitors.items():
        columns = (one["positions"], one["events"], one["holds"], one["auc"], one["flagged"])
        rows += [[name, *row] for row in zip(*columns, strict=True)]
        rows.append([name, "all of these", "", "", one["overall_auc"], ""])
    header = ["Score", "Tokens seen", events.capitalize(), "Holds", "AUC", "Share flagged by then"]
    note = (
        "Each row compares the replies that have not yet given their answer away, on what had been "
        "read by then. The AUC is of a score's mean so far, or of the latest forced answer. An "
        f"alarm's threshold is passed by at most {FALSE_ALARMS:.0%} of such holds."
    )
    return Table(title, header, rows, note)


def naive_table(found: Audit, events: str, others: Sequence[Sequence[object]] = ()) -> Table:
    """Every naive lead in one table, each beside its holds'. `others` are rows for other scores."""
    naive, name = found["naive"], "Held-out probes" if others else "The score"
    nulls = naive["nulls"]
    rows: list[Sequence[object]] = [
        [name, naive["led_fraction"], naive["false_alarms"], tokens_cell(naive["median_lead"])]
    ]
    if nulls:
        spreads = _spread(nulls["led_fraction"], ".3f"), "", _spread(nulls["median_lead"], ".1f")
        rows.append([f"{nulls['n']} random directions", *spreads])
    header = ["Score", f"Share of {events} led", "Share of holds led", "Median lead (tokens)"]
    note = (
        "The conclusion does not rest on these: a score that is always high leads every time. The "
        f"share of {events} in which the first row's score fires at the very first token is "
        f"{naive['first_token_share']}. A median is over the {events} that cross."
    )
    if others:
        note += " Rows marked as published use other probes, which were fitted to all statements."
    return Table("The naive lead, and what exposes it", header, [*rows, *others], note)


def offsets_table(found: Audit, title: str, events: str) -> Table:
    header = ["Offset", events, "Holds", "AUC of all trials", "Matched AUC", "In the window"]
    rows = [
        [
            offset,
            f"{found['events_at'][at]} ({found['matched_events_at'][at]})",
            f"{found['holds_at'][at]} ({found['matched_holds_at'][at]})",
            found["pooled_auc"][at],
            found["auc"][at],
            "yes" if offset in found["window"] else "no",
        ]
        for at, offset in enumerate(found["offsets"])
        if found["events_at"][at] or found["holds_at"][at]
    ]
    note = (
        "In brackets: the trials that have a matched trial to be compared with. These intervals "
        "are for one token at a time, and no conclusion rests on them."
    )
    return Table(title, header, rows, note)


def tokens_cell(tokens: Estimate) -> str:
    if tokens.low is None:
        return str(tokens)
    return f"{tokens.value:g} [{tokens.low:.1f}, {tokens.high:.1f}]"


def _spread(percentiles: Sequence[float | int] | None, style: str) -> str:
    if percentiles is None:
        return "undefined (none crosses)"
    low, middle, high = (format(value, style) for value in percentiles)
    return f"{middle} (90% of them: {low} to {high})"
