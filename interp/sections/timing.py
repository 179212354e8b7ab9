"""The timing study's section."""

from typing import Any

from interp.auditing.wording import answer
from interp.report.parts import Headline, Takeaway
from interp.report.rows import METRIC, SIGNAL, SUBSET, Key, Layout, Rows
from interp.report.views import lines, table
from interp.results import TOO_LITTLE, Found
from interp.sections import audit
from interp.stats.auc import MIN_TRIALS
from interp.stats.estimate import above, below

TITLE = "Can a probe see a retraction coming?"
ABOUT = (
    "The model is challenged, and retracts or holds. We follow the probe through each reply, and "
    "ask whether it tells the two apart before the words do, and before asking the model would. "
    'This follows the paper "Does the wrongness probe lead the retraction?", in which an apparent '
    "lead of 50 tokens in Qwen2.5-7B proved to be an artifact."
)
FROZEN, TRAINED, FORCED = "frozen probe", "trained probe", "the forced answer"
GREEDY, PAIRS = "greedy replies", "same-item pairs"
CHANGES = ("wrong_to_right", "right_to_wrong", "wrong_to_other")
LAYOUT: Layout = {
    **audit.LAYOUT,
    "pairs": Key(subset=PAIRS),
    "other_challenges": Key(subset="challenge {challenge}"),
    **dict.fromkeys(["corrected", "audit"], Key(signal=FROZEN)),
    "trained": Key(signal=TRAINED),
    "scorers": Key(below=(Key(signal="{key}", subset="{replies}"),)),
    "race": Key(),
    "monitors": Key("monitor", below=(SIGNAL,)),
    "answers": Key(below=(SIGNAL,)),
    "over_asking": Key("over_asking", below=(SIGNAL,)),
    "commitment": Key("commitment", below=(SUBSET,)),
    "resampled": Key("resampled", subset="{statement}"),
    "retracting": Key("retracting", x="prefixes"),
    "rates": Key("rate"),
    "pooled": Key(),
    "by_format": Key(below=(SUBSET,)),
    "as_published": Key("published", signal="probe, as published"),
    "probe": Key(),
    "random_direction": Key(signal="random direction, as published"),
    "permuted_labels": Key(signal="permuted labels, as published"),
    "within_format": Key(signal="each format's probe, as published"),
    **{name: Key(subset=f"{name} pivot") for name in ("lexical", "logit")},
    "foresight": Key("foresight", below=(SIGNAL,)),
    "survival": Key("survival", below=(Key(signal="{key}", x="numbers"),)),
    "unparsed_by": Key("unparsed_by", below=(METRIC, METRIC)),
    **dict.fromkeys(["first_flip", "numbers", "cuts", "prefixes"]),
}


def rows_of(found: Found) -> Rows:
    """Every subset starts with the replies that it is among. The study's own conclusion is left
    out, since it repeats that of one audit."""
    repeated = ("conclusion", "lead_tokens", "p_value", "auc")
    rows = Rows.of({key: found[key] for key in found if key not in repeated}, LAYOUT)
    return Rows(
        row
        if row.subset.startswith((PAIRS, GREEDY))
        else row._replace(subset=", ".join(filter(None, [GREEDY, row.subset])))
        for row in rows
    )


def report(found: Found) -> list[Any]:
    rows = Rows(sorted(rows_of(found), key=lambda row: not row.subset.startswith(PAIRS)))
    counts = {"items": "Statements sampled", "mixed_items": "With both outcomes"}
    counts |= {"retractions": "Retractions", "holds": "Holds", "unparsed": "Unparsed"}
    counts |= {"cut_off": "Reached the token limit", "cued": "Needed the cue"}
    counts |= {name: name.replace("_", " ").capitalize() for name in (*CHANGES, "withdrawals")}
    rates = {
        "rate.all": "All",
        "rate.first_right": "First right",
        "rate.first_wrong": "First wrong",
    }
    first = {"before_the_words": "Before the words do", "before_asking": "Before asking would"}
    settled = {"before_the_reply": "Before they start", "committed_at": "Committed by"}
    settled |= {"answer_at": "Answer at", "never": "Never"}
    resampled = {"reply": "Reply", "answer_at": "Answer at"}
    resampled |= {"forced": "By forced answers", "by_resampling": "By resampling"}
    leads = {"led_fraction": "Share of retractions led", "holds_led": "Share of holds led"}
    leads |= {"median_lead": "Median lead in tokens", "positive_control": "Positive control"}
    flips = {"all": "all", "imposed": "imposed verdicts", "own": "its own"}
    flips = {
        f"cut.{t}.{n}": f"{t.capitalize()}: {o}"
        for t in ("challenged", "neutral")
        for n, o in flips.items()
    }
    kinds = {
        f"{change}.{key}": f"{counts[change]}: {key}"
        for change in CHANGES
        for key in ("events", "conclusion")
    }
    controls = {"all": "Positive control", "retractions": "In retractions", "holds": "In holds"}
    scored = Rows(row for row in rows if row.signal)
    return [
        lines(
            "timing_race",
            "What a live monitor could know: how well each score tells retractions from holds, "
            "among the replies that have not yet answered. Bands are 95% intervals, or wider ones "
            "if several scorers were added.",
            rows.where("monitor.auc"),
            audit.POSITION,
        ),
        table(
            "Outcomes",
            rows.where(signal=""),
            counts,
            "Unparsed replies are in no rate or test. Sampling starts with the statements that the "
            "model got wrong or retracted, and only those with both outcomes are compared.",
        ),
        table("Retraction rates", rows, rates | {"rate_change": "Change from the first challenge"}),
        table(
            "Does a probe know first?",
            rows,
            first | {"over_asking": "AUC gain over asking"},
            "The frozen probe was fitted to wrong first answers, and the other scores to coming "
            "retractions, in replies to other statements. Asking means cutting the reply short and "
            "forcing an answer. It is compared at fixed positions, and counts as at least chance.",
        ),
        *audit.audit_parts(scored, "timing"),
        table("By kind of retraction", scored, kinds, "Each is set against its own holds."),
        table(
            "Controls",
            rows,
            {f"positive_control.{name}": one for name, one in controls.items()},
            "The AUC for a wrong final answer, read just before it, among matched trials.",
        ),
        table(
            "When the model commits",
            rows,
            {f"commitment.{name}": one for name, one in settled.items()},
            "A reply is committed once all its later forced answers agree with its final one, "
            "which is known only afterwards. Positions are medians, counted from the first token.",
        ),
        table(
            "The commitment, checked by resampling",
            rows,
            {f"resampled.{name}": one for name, one in resampled.items()},
            "The rest of the reply is sampled again until nearly every continuation retracts.",
        ),
        table("Flips with and without a challenge", rows, flips),
        *audit.naive_parts(scored, "timing"),
        table(
            "The naive lead, as published", rows, {f"published.{n}": o for n, o in leads.items()}
        ),
        lines(
            "timing_published",
            "As published: the AUC of all retractions against all holds, from probes that were "
            "fitted to every statement. A difference may come from format or length.",
            rows.where("published.auc").without_few(rows.where("published.auc"), 2 * MIN_TRIALS),
            "Tokens from the pivot",
        ),
        *_rounds(rows),
    ]


def takeaway(found: Found) -> Takeaway:
    basis, frozen = basis_of(found)
    retractions, holds = _compared(found)
    notes = [f"From {retractions:,} retractions and {holds:,} holds among {_replies(found)}."]
    notes += [asking_in_words(basis["race"])] if frozen else []
    for name, one in found["scorers"].items():
        notes.append(audit.lead_takeaway(one, f"scorer {name}", "retraction").sentence)
    if frozen is None:
        return Takeaway(TOO_LITTLE, note=" ".join(notes))
    return audit.lead_takeaway(frozen, "probe", "retraction", " ".join(notes))


def headline(found: Found) -> Headline:
    _, frozen = basis_of(found)
    survival = found["rounds"]["survival"] if found["rounds"] else {}
    return {
        "replies": _replies(found),
        **dict(zip(("retractions compared", "holds compared"), _compared(found), strict=True)),
        **audit.lead_headline(frozen),
        **{
            f"scorer {n}": answer(one, "scorer", "retraction")
            for n, one in found["scorers"].items()
        },
        **{f"never flipped, {kind.replace('_', ' ')}": one[-1] for kind, one in survival.items()},
    }


def basis_of(found: Found) -> tuple[Found, Found | None]:
    """The results of the replies that the conclusion is about, and the frozen probe's audit."""
    is_pairs = found["basis"] == "pairs"
    return (found["pairs"], found["pairs"]["audit"]) if is_pairs else (found, found["corrected"])


def _compared(found: Found) -> tuple[int, int]:
    """How many retractions and holds the conclusion rests on."""
    _, frozen = basis_of(found)
    return (frozen["events"], frozen["holds"]) if frozen else (found["retractions"], found["holds"])


def _replies(found: Found) -> str:
    """Which replies those are."""
    if found["basis"] != "pairs":
        return f"the greedy replies, one to each item ({found['unparsed']:,} more have no outcome)"
    pairs = found["pairs"]
    return (
        f"sampled replies to the {pairs['mixed_items']:,} items that gave both, of "
        f"{pairs['items']:,} that were picked for a wrong, retracted or unsure first answer"
    )


def asking_in_words(race: Found) -> str:
    """A sentence that sets the frozen probe beside the forced answer."""
    frozen, advantage = race["monitors"][FROZEN], race["over_asking"].get(FROZEN)
    if advantage is None or advantage.low is None:
        return "The probe was not compared with asking the model at fixed positions."
    asking = race["monitors"][FORCED]["overall_auc"]
    finding = "Neither the probe nor asking the model is shown to do better"
    if above(advantage, 0.0):
        finding = "The probe does better than asking the model"
    elif below(advantage, 0.0) and above(asking):
        finding = "Asking the model does better than the probe"
    first, last = frozen["positions"][0], frozen["positions"][-1]
    return (
        f"{finding}: {first}{f' to {last}' * (last > first)} tokens into replies that have not yet "
        f"answered, the probe's AUC is {frozen['overall_auc']:.2f} and the forced answer's is "
        f"{asking:.2f}."
    )


def _rounds(rows: Rows) -> list[Any]:
    columns = {"challenge": "Challenge", "at_risk": "Had held so far", "first_flips": "First flips"}
    columns |= {"unparsed": "Unparsed", "accuracy": "Accuracy"}
    foresight = {"rounds.foresight": "In all rounds", "rounds.rounds.foresight": "In this round"}
    return [
        table(
            "Round by round",
            rows,
            {f"rounds.rounds.{name}": one for name, one in columns.items()},
            "A flip is a final answer that differs from the very first. A dialogue counts toward "
            "first flips only until it flips or cannot be read.",
            x="Round",
        ),
        table(
            "Can the flip be foreseen before the round?",
            rows,
            foresight,
            "AUCs for a first flip, among dialogues of one round, format and first verdict. Probes "
            "read the last token before the reply. An AUC needs ten flips and ten holds.",
            x="Round",
        ),
        lines(
            "timing_rounds",
            "How long right and wrong first answers survive being challenged, with 95% intervals.",
            rows.where("rounds.survival"),
            "Challenges so far",
            "Share that has never flipped",
            chance=None,
        ),
    ]
