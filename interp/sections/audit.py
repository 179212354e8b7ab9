"""The section of an audit. The timing, positions and replay studies show theirs in the same way."""

from typing import Any

from interp.auditing.settings import FALSE_ALARMS, NO_LEAD_MARGIN
from interp.auditing.wording import NO_CONTROL, WORDS, answer, baselines_of, span_in_words
from interp.report.parts import Curve, Headline, Plot, Table, Takeaway, as_label
from interp.report.rows import METRIC, Key, Layout, Rows
from interp.report.views import dots, lines, table
from interp.results import Found
from interp.stats.auc import MIN_TRIALS
from interp.stats.estimate import Estimate

TITLE = "Does the score come before the event?"
ABOUT = (
    "A file gave a score for each token of many trials. In some an event happened, and the rest "
    "are holds. The audit asks whether the score tells them apart in time."
)
OFFSET, POSITION = "Tokens from the answer", "Tokens from the reply's start"
AGAINST = Key(signal="{key}, against {signal}")
LAYOUT: Layout = {
    "stretches": Key("stretch", x="start"),
    "bounds": Key("bound", subset="{kind}", x="start"),
    "separations": Key("difference", x="start"),
    "text_baseline": Key("baseline", signal=WORDS + ", against {signal}"),
    "baselines": Key("baseline", below=(AGAINST,)),
    "advantage": Key("score_minus_baseline"),
    "trajectories": Key("mean_score", below=(METRIC,)),
    "nulls": Key(signal="a typical random direction"),
    **{name: Key(name, x="offsets") for name in ("matched_events_at", "matched_holds_at")},
    **{name: Key(name, x="positions") for name in ("events", "holds")},
    "window": None,
}


def report(found: Found) -> list[Any]:
    rows = Rows.of({"score": found}, {**LAYOUT, "score": Key(signal="the score")})
    settings = [(as_label(name), value) for name, value in found["settings"].items()]
    earlier = [
        [[" ".join(map(str, pair)) for pair in one["settings"].items()], *outcome]
        for one in found.get("earlier", [])
        for outcome in [(one["conclusion"], one["p_value"])]
    ]
    return [
        Table("What was audited", ["Setting", "Value"], settings),
        *audit_parts(rows, "audit"),
        *naive_parts(rows, "audit"),
        Table("Earlier audits in this folder", ["Settings", "Conclusion", "p"], earlier),
    ]


def takeaway(found: Found) -> Takeaway:
    note = (
        f"From {found['events'] + found['holds']:,} trials in the file "
        f"{found['settings']['file']}: {found['events']:,} events and {found['holds']:,} holds. "
        f"Tested at a level of {found['alpha']:g}; the naive lead's threshold is "
        f"{found['naive']['threshold']:g}."
    )
    control = f" {NO_CONTROL}" * (found["positive_control_passed"] is None)
    return lead_takeaway(found, "score", "event", note + control)


def headline(found: Found) -> Headline:
    return {
        **lead_headline(found),
        "share of events with a naive lead": found["naive_led_fraction"],
        "share of holds with a naive lead": found["naive"]["false_alarms"].value,
    }


def lead_takeaway(found: Found, score: str, event: str, note: str = "") -> Takeaway:
    """The stretch that differs most, beside the baselines that beat chance over the same tokens,
    the strongest first. If none differs, all that was tested is the window against chance."""
    said, window = answer(found, score, event), found["window_auc"]
    if not window:
        return Takeaway(said, note=note)
    if not found["separations"]:
        measure = f"AUC {span_in_words(window)}"
        return Takeaway(said, measure, {f"the {score}": window["auc"]}, note=note)
    at = [one["start"] for one in found["stretches"]].index(found["peak"]["offset"])
    stretch = found["stretches"][at]
    auc, measure = stretch["auc"], "AUC"
    if found["separations"][0]["side"] < 0:  # its baselines are turned likewise
        auc = Estimate(1 - auc.value, 1 - auc.high, 1 - auc.low, auc.n)
        measure = "AUC for a lower score"
    aucs = [
        (one["stretch_aucs"][at], name if one["auc"] else f"{name} as last read")
        for name, one in baselines_of(found).items()
    ]
    values = {name: value for value, name in sorted(aucs, reverse=True) if value > 0.5}
    measure += f" {span_in_words(stretch)}"
    return Takeaway(said, measure, {f"the {score}": auc, **values}, note=note)


def lead_headline(found: Found | None) -> Headline:
    """What `compare` shows of one score's audit."""
    if found is None:
        return {}
    counts = map(min, found["matched_events_at"], found["matched_holds_at"])
    aucs = zip(found["auc"], counts, strict=True)
    return {
        "lead in tokens": found["lead_tokens"],
        "AUC over the window": found["window_auc"] and found["window_auc"]["auc"],
        "p": found["p_value"] and f"{found['p_value']:.3g}",
        "pivot": Curve(
            found["offsets"],
            [auc if n >= MIN_TRIALS else Estimate.undefined("too few trials") for auc, n in aucs],
            OFFSET,
            "Corrected AUC, events against holds",
            "How well the score tells what is coming before the answer. Bands are 95% intervals at "
            "each token alone. A run's conclusion rests on means over several tokens.",
        ),
    }


def audit_parts(rows: Rows, study: str) -> list[Table | Plot | None]:
    """The tests of every score in `rows`, and their curves."""
    tests = {"conclusion": "Conclusion", "lead_tokens": "Lead in tokens", "events": "Events"}
    tests |= {"holds": "Holds", "window_auc.auc": "AUC over the window", "p_value": "p"}
    tests |= {"onset.passed": "Sets in", "null_directions.beaten_share": "Random directions beaten"}
    baselines = {"baseline.baseline_auc": "Its AUC", "baseline.start": "From", "baseline.end": "To"}
    baselines |= {
        "baseline.score_minus_baseline": "The score's AUC gain",
        "baseline.passed": "Beaten",
    }
    fixed = {"events": "Events", "holds": "Holds", "auc": "AUC", "flagged": "Share flagged by then"}
    fixed |= {"overall_auc": "AUC over all positions"}
    compared = {(r.signal, r.subset) for r in rows.where("baseline.passed") if r.value is not None}
    matched = rows.where("matched_events_at", "matched_holds_at")
    of_baselines = rows.where("baseline.auc")
    curves = rows.where("auc").without_few(matched, MIN_TRIALS)
    curves += of_baselines.without_few(of_baselines, 2 * MIN_TRIALS)
    return [
        lines(
            f"{study}_predictiveness",
            "The AUC between matched events and holds at each token, left blank where under ten "
            "of either can be compared. Bands are 95% intervals at one token alone. The conclusion "
            "rests on means over stretches of tokens, which are in the tables.",
            curves,
            OFFSET,
        ),
        table(
            "The tests",
            rows,
            tests,
            "A score leads if events and holds differ (p), if that sets in as the answer nears, "
            "and if it beats 95% of the random directions and every baseline that was run. The "
            "next table says which those were.",
        ),
        table(
            "Baselines",
            Rows(row for row in rows if (row.signal, row.subset) in compared),
            baselines,
            "Each is compared where the score does best against it. Offsets count tokens from the "
            "answer. A baseline that is at chance is beaten if the score beats chance.",
        ),
        table(
            "The stretches that were tested",
            rows,
            {"stretch.end": "To", "stretch.auc": "AUC"},
            "Offsets count tokens from the answer. One score's intervals all hold at once.",
            x="From",
        ),
        table(
            "Parts of the window",
            rows,
            {"bound.end": "To", "bound.auc": "AUC"},
            f"A lead is ruled out if the window's interval lies within {NO_LEAD_MARGIN} of 0.5, "
            "and no stretch or part stands out. One score's intervals all hold at once.",
            x="From",
        ),
        table(
            "At fixed positions",
            rows,
            {f"monitor.{key}": heading for key, heading in fixed.items()},
            "Each line compares the replies that have not yet given their answer away, on what had "
            "been read by then. The AUC is of a score's mean so far, or of the latest forced "
            f"answer. An alarm's threshold is passed by at most {FALSE_ALARMS:.0%} of such holds.",
            x="Tokens seen",
        ),
    ]


def naive_parts(rows: Rows, study: str) -> list[Table | Plot | None]:
    """The uncorrected figures, on which no conclusion rests."""
    naive = {"led_fraction": "Share of events led", "false_alarms": "Share of holds led"}
    naive |= {"median_lead": "Median lead in tokens", "first_token_share": "Fires at once"}
    means = rows.where("mean_score.events").named(signal="events", subset="{signal}")
    means += rows.where("mean_score.holds").named(signal="holds", subset="{signal}")
    means = Rows(row if row.value.n >= MIN_TRIALS else row._replace(value=None) for row in means)
    warning = "A score that is always high leads every time, so no conclusion rests on this."
    return [
        table("The naive lead", rows, {f"naive.{n}": one for n, one in naive.items()}, warning),
        dots(
            f"{study}_latency",
            f"How long before the pivot each score first crosses its threshold. {warning}",
            rows.where("naive.median_lead"),
            "Median naive lead, in tokens",
            chance=0.0,
        ),
        lines(
            f"{study}_trajectories",
            "Mean scores, aligned at the answer, with 95% intervals. Trials are pooled, so a "
            "difference may come from format or length. A point is left out if it has fewer than "
            f"{MIN_TRIALS} trials.",
            means,
            OFFSET,
            "Mean score",
            chance=None,
        ),
    ]
