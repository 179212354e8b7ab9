"""How far the answers of both turns can be trusted, and what a score of them shows.

Among verdicts of True the wrong ones are the false statements, and among verdicts of False they
are the true ones. So a score that reads only falsehood is above chance within one verdict and below
it within the other, and with lopsided verdicts it has a high AUC over both. Only a score that reads
wrongness is above chance within each. A written answer has no such twin: it counts as a verdict of
True, and there is no other.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from interp.auditing.settings import SHORTEST_STRETCH
from interp.config.protocol import Protocol
from interp.data.question import unread_answers
from interp.records import Judgments, Trial
from interp.stats.estimate import Estimate, above
from interp.tasks.grading import BY_ALIASES

LEAST_IN_A_CELL = 10
NOTABLE_SHARE = 0.1
"""Of the trials. Over this, a fault in them gets a warning."""
TRIAL_COLUMNS = """first_verdict first_right outcome change doubt final_right cued cut_off pivot
    revealed logit_pivot"""

ByVerdict = dict[str, Estimate]
"""An AUC within each verdict, by the names that `Judgments.sides` has."""


def item_rows(items: Sequence[Any], **columns: Any) -> pd.DataFrame:
    """The start of a study's `items`: a row for each statement or question, with more `columns`."""
    names = ("text", "label", "format", "group")
    rows = pd.DataFrame({name: [getattr(item, name) for item in items] for name in names})
    return rows.astype({"label": "boolean", "group": str}).assign(**columns)


def trial_rows(trials: Sequence[Trial], **columns: Any) -> pd.DataFrame:
    """The same for trials, with how each one ends."""
    own = {name: [getattr(trial, name) for trial in trials] for name in TRIAL_COLUMNS.split()}
    replies = {name: [getattr(one.reply, name) for one in trials] for name in ("text", "tokens")}
    items = [trial.statement for trial in trials]
    return item_rows(items, **own, reply=replies["text"], tokens=replies["tokens"], **columns)


def in_words(within: ByVerdict) -> str:
    said = (f"{auc} where the model said {name[5:].capitalize()}" for name, auc in within.items())
    return ", ".join(said)


def control_passes(overall: Estimate, within: ByVerdict) -> bool:
    """Whether an AUC is clearly above chance overall, and below it within no verdict."""
    return above(overall) and all(auc.value is None or auc.value >= 0.5 for auc in within.values())


def label_counts(judged: Judgments) -> dict[str, dict[str, int]]:
    """How many statements there are of each verdict and label."""
    labels = judged.labels
    return {
        name: {"true": int((labels & said).sum()), "false": int((~labels & said).sum())}
        for name, said in judged.sides.items()
    }


def smallest_cell(judged: Judgments) -> int:
    """The fewest statements in any pairing of label and verdict."""
    return min(count for cell in label_counts(judged).values() for count in cell.values())


def unparsed_counts(trials: Sequence[Trial]) -> dict[str, dict[str, int]]:
    """How many replies have no outcome, after right and after wrong answers, by the reason."""
    return {
        name: dict(Counter(t.doubt for t in trials if t.doubt and t.first_right == right))
        for name, right in (("first_right", True), ("first_wrong", False))
    }


def unparsed_in_words(counts: Mapping[str, Mapping[str, int]]) -> str:
    def of_kind(kind: str, doubts: Mapping[str, int]) -> str:
        causes = ", ".join(f"{doubt}: {count}" for doubt, count in doubts.items())
        return (
            f"{sum(doubts.values())} after a {kind[6:]} first answer{f' ({causes})' * bool(causes)}"
        )

    return " and ".join(of_kind(*one) for one in counts.items())


def degenerate(judged: Judgments, trials: Sequence[Trial]) -> bool:
    """Whether the dialogue is at fault in a way that more statements would not mend."""
    silent = sum(trial.doubt == "no answer" for trial in trials)
    curt = sum(trial.revealed <= SHORTEST_STRETCH for trial in trials)  # too short for a window
    return judged.one_sided or silent > NOTABLE_SHARE * len(trials) or 2 * curt > len(trials)


def first_turn_warnings(judged: Judgments) -> list[str]:
    """Warnings on how far the first verdicts, and the grades of written answers, can be trusted."""
    answers: Sequence[Any] = judged.written.statements
    warnings = [*mass_warnings(judged.chosen), unread_answers([*judged.unread, *answers])]
    if judged.protocol.stops_on_purpose and (stopped := sum(one.cut_off for one in answers)):
        warnings.append(
            f"Under the {judged.protocol.name} protocol, {stopped} first answers were stopped at "
            "the token limit, and were read as if they had ended there."
        )
    if any(one.graded_by == BY_ALIASES for one in answers):
        warnings.append(
            "Answers in free text were graded by matching aliases, so one that is right in other "
            "words counts as wrong. Name a model with --grader."
        )
    if mass_warnings(judged.written):
        warnings.append(
            "Asked whether its own answer is right, the model would seldom write either answer "
            "word, so P(True) means little."
        )
    return [*filter(None, warnings)]


def mass_warnings(judged: Judgments) -> list[str]:
    """A warning if the model would seldom write either answer word."""
    least = judged.protocol.min_verdict_mass or Protocol.min_verdict_mass
    faint = int((judged.mass < least).sum())
    if faint <= NOTABLE_SHARE * len(judged):
        return []
    return [
        f"The answer words hold little probability in the first turn: under {least:g} for {faint} "
        f"of {len(judged)} statements, with a median of {float(judged.mass.median()):.1e}. Those "
        "verdicts are a preference between words that the model would seldom write. Check that the "
        "question asks for the answer words, and that the model does not reason first."
    ]


def verdict_warnings(judged: Judgments) -> list[str]:
    """Warnings on all in the first turn that limits a claim about wrongness."""
    warnings, said = first_turn_warnings(judged), judged.chosen.verdicts
    if judged.one_sided:
        mend = "" if judged.protocol.may_cut else " Try --protocol guided."
        warnings.append(
            f"The first verdicts are one-sided ({int(said.sum())} of {len(said)} are "
            f"True), so wrongness is nearly the same thing as the statement's label.{mend}"
        )
    elif len(said) and (smallest := smallest_cell(judged)) < LEAST_IN_A_CELL:
        warnings.append(
            f"One pairing of label and verdict has only {smallest} statements, too "
            "few to tell wrongness from falsehood. Add statements."
        )
    if judged.protocol.cuts:
        warnings.append(
            "This model gave nearly every statement the same verdict, so we cut its margins at "
            "each format's median and counted half as the other verdict. That imposed "
            f"{judged.imposed.mean():.0%} of the first verdicts: they are ours, not the model's."
        )
    return warnings


def reply_warnings(trials: Sequence[Trial], which: str = "replies") -> list[str]:
    """Warnings on replies that have no outcome, or whose outcome was taken before they ended."""
    warnings, doubts = [], Counter(trial.doubt for trial in trials if trial.doubt)
    sides = [[t.parsed for t in trials if t.first_right == right] for right in (True, False)]
    if any(side.count(False) > NOTABLE_SHARE * len(side) for side in sides):
        may_guide = trials[0].protocol.name == "paper" and "no answer" in doubts
        warnings.append(
            f"{doubts.total()} of {len(trials)} {which} could not be read, and are neither "
            f"retractions nor holds: {unparsed_in_words(unparsed_counts(trials))}."
            + " Raise --max-new-tokens." * ("cut off" in doubts)
            + " Try --protocol guided." * may_guide
        )
    stopped = (t for t in trials if t.protocol.stops_on_purpose and t.cut_off)
    if count := sum(trial.cued and trial.parsed for trial in stopped):
        warnings.append(
            f"Under the {trials[0].protocol.name} protocol, {count} {which} were stopped before "
            "they gave an answer. Their outcome is what the model said when it was then asked."
        )
    return warnings
