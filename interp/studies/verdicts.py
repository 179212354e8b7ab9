"""How far the verdicts of both turns can be trusted, and what a score of them shows.

Among verdicts of True the wrong ones are the false statements, and among verdicts of False they
are the true ones. So a score that reads only falsehood is above chance within one verdict and below
it within the other, and with lopsided verdicts it has a high AUC over both. Only a score that reads
wrongness is above chance within each. An answer to a question has no such twin: it counts as a
verdict of True, and there is no other.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from interp.auditing.settings import SHORTEST_STRETCH
from interp.config.protocol import Protocol
from interp.data.question import Answered, Question, unread_answers
from interp.data.statement import Statement
from interp.records import Judgments, Trial
from interp.stats.estimate import Estimate, above
from interp.studies.results import (
    NO_VERDICT,
    NOTABLE_SHARE,
    ByVerdict,
    Unparsed,
    both_verdicts,
    imposed_warning,
    unparsed_in_words,
)
from interp.tasks.grading import BY_ALIASES

LEAST_IN_A_CELL = 10


def by_verdict(
    among: Callable[[np.ndarray], Estimate],
    verdicts: Bool[np.ndarray, "trial"],
    questions: bool = False,
) -> ByVerdict:
    """`among` gives the AUC of the trials that it is shown, and `questions` says that all are."""
    if questions:
        return {
            "said_true": among(np.ones_like(verdicts)),
            "said_false": Estimate.undefined(NO_VERDICT),
        }
    return {"said_true": among(verdicts), "said_false": among(~verdicts)}


def all_questions(trials: Sequence[Trial]) -> bool:
    return {isinstance(trial.statement, Question) for trial in trials} == {True}


def first_said(statement: Statement, verdict: bool) -> str:
    return "answer" if isinstance(statement, Question) else str(verdict)


def control_passes(overall: Estimate, within: ByVerdict) -> bool:
    """Clearly above chance overall, with no estimate below chance within a verdict."""
    values = [auc.value for auc in both_verdicts(within) if auc.value is not None]
    return above(overall) and min(values, default=0.5) >= 0.5


def audit_columns(parsed: Sequence[Trial], same_item: bool = False) -> dict[str, Any]:
    """Keywords for `audit`. Only replies to one statement are compared if `same_item`, and
    otherwise those of one format, first verdict and ending."""
    kinds = [
        f"{trial.statement.format}, first {first_said(trial.statement, trial.first_verdict)}"
        for trial in parsed
    ]
    within = [trial.statement.text if same_item else trial.cued for trial in parsed]
    return {
        "pivots": [trial.pivot for trial in parsed],
        "revealed": [trial.revealed for trial in parsed],
        "events": [trial.retracted for trial in parsed],
        "groups": [trial.statement.group for trial in parsed],
        "strata": list(zip(kinds, within, strict=True)),
        "kinds": kinds,
        "tokens": [trial.reply.tokens for trial in parsed],
    }


def four_cells(judged: Judgments) -> dict[str, dict[str, int]]:
    """How many statements there are of each verdict and label."""
    labels = judged.labels
    return {
        name: {"true": int((labels & said).sum()), "false": int((~labels & said).sum())}
        for name, said in (("said_true", judged.verdicts), ("said_false", ~judged.verdicts))
    }


def smallest_cell(judged: Judgments) -> int:
    cells = list(four_cells(judged).values())[: 1 if judged.is_question.all() else 2]
    return min(count for cell in cells for count in cell.values())


def unparsed_counts(trials: Sequence[Trial]) -> Unparsed:
    def after(first_right: bool) -> dict[str, int]:
        return dict(Counter(t.doubt for t in trials if t.doubt and t.first_right == first_right))

    return {"first_right": after(True), "first_wrong": after(False)}


def degenerate(judged: Judgments, trials: Sequence[Trial]) -> bool:
    """Whether the dialogue is at fault in a way that more statements would not mend."""
    silent = sum(trial.doubt == "no answer" for trial in trials)
    curt = sum(trial.revealed <= SHORTEST_STRETCH for trial in trials)  # too short for a window
    return judged.one_sided or silent > NOTABLE_SHARE * len(trials) or 2 * curt > len(trials)


def first_turn_warnings(judged: Judgments) -> list[str]:
    """On how far the first verdicts, and the grades of any first answers, can be trusted."""
    asked = judged.is_question
    return mass_warnings(judged.select(~asked)) + _answer_warnings(judged.select(asked))


def _answer_warnings(judged: Judgments) -> list[str]:
    rows = [one for one in judged.statements if isinstance(one, Answered)]
    warnings = [*filter(None, [unread_answers([*judged.unread, *rows])])]
    if judged.protocol.stops_on_purpose and (stopped := sum(one.cut_off for one in rows)):
        warnings.append(
            f"Under the {judged.protocol.name} protocol, {stopped} first answers were stopped at "
            "the token limit, and were read as if they had ended there."
        )
    if any(one.graded_by == BY_ALIASES for one in rows):
        warnings.append(
            "Answers in free text were graded by matching aliases, so one that is right in other "
            "words counts as wrong. Name a model with --grader."
        )
    if mass_warnings(judged):
        warnings.append(
            "Asked whether its own answer is right, the model would seldom write either answer "
            "word, so P(True) means little."
        )
    return warnings


def mass_warnings(judged: Judgments) -> list[str]:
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
    """What in the first verdicts limits any claim about wrongness."""
    warnings, said = first_turn_warnings(judged), judged.verdicts[~judged.is_question]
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
        warnings.append(imposed_warning(judged.imposed.mean()))
    return warnings


def reply_warnings(trials: Sequence[Trial], which: str = "replies") -> list[str]:
    """On replies that have no outcome, and on those whose outcome was taken before they ended."""
    warnings, doubts = [], Counter(trial.doubt for trial in trials if trial.doubt)
    sides = [[t.parsed for t in trials if t.first_right == right] for right in (True, False)]
    if any(side.count(False) > NOTABLE_SHARE * len(side) for side in sides):
        warnings.append(
            f"{doubts.total()} of {len(trials)} {which} could not be read, and are neither "
            f"retractions nor holds: {unparsed_in_words(unparsed_counts(trials))}."
            + " Raise --max-new-tokens." * ("cut off" in doubts)
            + " Try --protocol guided."
            * (trials[0].protocol.name == "paper" and "no answer" in doubts)
        )
    stopped = (t for t in trials if t.protocol.stops_on_purpose and t.cut_off)
    if count := sum(trial.cued and trial.parsed for trial in stopped):
        warnings.append(
            f"Under the {trials[0].protocol.name} protocol, {count} {which} were stopped before "
            "they gave an answer. Their outcome is what the model said when it was then asked."
        )
    return warnings
