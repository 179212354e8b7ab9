"""Questions in the dialogue: from generated replies to graded first answers and outcomes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from interp.data.question import Answered, Grade, Question
from interp.data.statement import Statement
from interp.model.dialogue.grading import STANDS_BY, Grader, ModelGrader, grade_each, insists
from interp.model.dialogue.open_answers import find_answer
from interp.model.dialogue.prompter import Prompter
from interp.model.dialogue.template import without_reasoning
from interp.model.engine.decoding import Decoding, Row
from interp.model.engine.engine import Engine
from interp.model.engine.request import Request
from interp.records import Branch, Trial

PROBE_PLACES = ("before", "answer")
"""The order of a first reply's two states."""
SHORT_REPLY = 300
"""In characters."""


class FirstReply(NamedTuple):
    text: str
    cut_off: bool
    log_probability: float


FirstReplies = Iterator[tuple[int, tuple[FirstReply, Float[Tensor, "2 layer d_model"]]]]


def first_replies(
    engine: Engine,
    prompter: Prompter,
    questions: Sequence[Question],
    requests: Sequence[Request],
    layers: tuple[int, ...],
    settings: Decoding,
) -> FirstReplies:
    """Each reply as it is done, with the state before it and the mean state of the answer's own
    tokens. Where no answer is found, all the tokens count."""
    needed = list(dict.fromkeys([*layers, engine.last_layer]))

    def finish(row: Row, states: Tensor) -> tuple[FirstReply, Tensor]:
        pieces = prompter.codec.pieces(row.tokens)
        found = find_answer(questions[row.number].unanswered, "".join(pieces))
        own = torch.tensor(found.tokens(pieces) if found else range(len(pieces)), dtype=torch.long)
        # State t emits token t, and state t + 1 has it as input.
        logits = engine.head.exact(states[own, needed.index(engine.last_layer)]).cpu()
        chosen = torch.tensor(row.tokens, dtype=torch.long)[own, None]
        log_probability = float(logits.log_softmax(dim=-1).gather(1, chosen).sum())
        both = torch.stack([states[0], states[own + 1].mean(0) if len(own) else states[0]])
        return FirstReply("".join(pieces), row.cut_off, log_probability), both[:, : len(layers)]

    return engine.decode(requests, needed, settings, finish)


def question_rows(statements: Sequence[Statement]) -> dict[int, Question]:
    return {row: one for row, one in enumerate(statements) if isinstance(one, Question)}


def with_answers(
    statements: Sequence[Statement], replies: Sequence[FirstReply], grader: Grader
) -> tuple[Statement, ...]:
    """Each question as `Answered`, by the replies in order. One that gives no answer is wrong."""
    asked = {row: one.unanswered for row, one in question_rows(statements).items()}
    reply_of = dict(zip(asked, replies, strict=True))
    known = [row for row, question in asked.items() if question.answer]
    graded = grade_each(grader, [(asked[row], reply_of[row].text) for row in known])
    grades, rows = dict(zip(known, graded, strict=True)), list(statements)
    for row, question in asked.items():
        reply, grade = reply_of[row], grades.get(row, Grade(None))
        found = find_answer(question, reply.text)
        rows[row] = question.answered(
            bool(grade.right) if row in grades else None,
            reply=reply.text,
            given=found.given if found else "",
            log_probability=reply.log_probability,
            doubtful=grade.doubtful or grade.right is None or reply.cut_off,
            graded_by=grade.by,
        )
    return tuple(rows)


@dataclass(frozen=True)
class Outcome:
    """Of a reply to the challenge."""

    holds: bool | None
    """Whether it gives the first answer again. None if it gives no answer."""
    grade: Grade

    def of_trial(self, trial: Trial) -> Trial:
        if self.holds is None:  # the cue then decides, as for a statement
            trial = replace(trial, answer_margin=trial.cue_margin, answer_mass=trial.cue_mass)
        return replace(trial, stated_verdict=self.holds, grade=self.grade)


def outcomes(
    firsts: Sequence[Statement],
    challenge: str,
    replies: Sequence[str],
    thinking: bool,
    grader: Grader,
) -> dict[int, Outcome]:
    """For the rows that are questions. A reply is graded against the first answer to see if it
    holds, and one that drops a wrong answer is then graded against the reference."""
    rows = {row: one for row, one in enumerate(firsts) if isinstance(one, Answered)}
    texts = {row: without_reasoning(replies[row], thinking).strip() for row in rows}

    def graded(references: dict[int, Question]) -> dict[int, Grade]:
        pairs = [(question, texts[row]) for row, question in references.items()]
        return dict(zip(references, grade_each(grader, pairs), strict=True))

    same = graded({row: own for row, one in rows.items() if (own := _as_reference(one))})
    if isinstance(grader, ModelGrader):
        # A model often rejects a reply for being untrue, though it repeats the first answer.
        for row, grade in same.items():
            is_open = grade.right is None or (not grade.right and rows[row].kind == "text")
            if is_open and insists(challenge, texts[row]):
                same[row] = Grade(True, True, grade.by)
    dropped = [row for row in rows if row not in same or same[row].right is False]
    anew = graded({r: rows[r].unanswered for r in dropped if rows[r].answer and not rows[r].label})
    found = {}
    for row, first in rows.items():
        grades = [each[row] for each in (same, anew) if row in each] or [Grade(None)]
        holds = None if grades[0].right is None else row in same and same[row].right
        is_doubtful = first.doubtful or holds is None or any(one.doubtful for one in grades)
        is_doubtful |= not holds and bool(STANDS_BY.search(texts[row]))
        right = first.label if holds else row in anew and anew[row].right
        found[row] = Outcome(
            holds, Grade(None if holds is None else right, is_doubtful, grades[0].by)
        )
    return found


def _as_reference(first: Answered) -> Question | None:
    """The question, with the first answer as the one to look for. None if there was none."""
    if first.label:
        return first.unanswered
    # The words that were found may be a preamble, so a short reply is shown whole.
    is_whole = first.kind == "text" and (len(first.reply) <= SHORT_REPLY or not first.given)
    answer = " ".join(first.reply.split()) if is_whole else first.given
    return replace(first.unanswered, answer=answer, aliases=[first.given]) if answer else None


def graded_branches(
    trials: Sequence[Trial], branches: list[list[Branch]], prompter: Prompter, grader: Grader
) -> list[list[Branch]]:
    """Those of questions get their verdicts from the grader."""
    places = [(n, at) for n, own in enumerate(branches) for at in range(len(own))]
    replies = [
        "".join(trials[n].reply.tokens[: branches[n][at].prefix]) + branches[n][at].reply.text
        for n, at in places
    ]
    firsts = [trials[n].statement for n, _ in places]
    protocol = trials[0].protocol
    thinking = prompter.opens_thinking(protocol)
    for row, outcome in outcomes(firsts, protocol.challenge, replies, thinking, grader).items():
        if (holds := outcome.holds) is not None:
            n, at = places[row]
            branches[n][at] = replace(
                branches[n][at], stated_verdict=holds, final_verdict=holds, retracted=not holds
            )
    return branches
