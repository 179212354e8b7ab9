"""Questions in the dialogue: from generated replies to graded first answers and outcomes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from interp.config.protocol import Protocol
from interp.data.question import Answered, Grade, Question
from interp.data.statement import Statement
from interp.model.dialogue.branching import Fork
from interp.model.dialogue.challenge import fired_in
from interp.model.dialogue.final_answers import FinalAnswers, Said
from interp.model.dialogue.prompter import Prompter
from interp.model.engine.decoding import Decoding, Row
from interp.model.engine.engine import Engine
from interp.model.engine.request import Request
from interp.records import Branch, Trial
from interp.tasks.final import Outcome, Reading
from interp.tasks.grading import Grader, grade_each, outcomes
from interp.tasks.reasoning import without_reasoning
from interp.tasks.words import token_at, tokens_of

PROBE_PLACES = ("before", "answer")
"""The order of a first reply's two states."""


class FirstReply(NamedTuple):
    text: str
    token_ids: list[int]
    cut_off: bool
    own: list[int]
    """The tokens that spell its answer, as far as its words tell. Otherwise all of them."""
    log_probability: float
    """Of those."""

    def said(self, question: Question, protocol: Protocol) -> Said:
        return Said(question.unanswered, protocol, self.token_ids, self.text, self.cut_off)


FirstReplies = Iterator[tuple[int, tuple[FirstReply, Float[Tensor, "2 layer d_model"]]]]
OwnTokens = tuple[list[int], list[int]]
"""A first reply's token ids, and which of them spell its answer."""


def first_replies(
    engine: Engine,
    prompter: Prompter,
    questions: Sequence[Question],
    requests: Sequence[Request],
    layers: tuple[int, ...],
    settings: Decoding,
) -> FirstReplies:
    """Each reply as it is done, with the state before it and the mean state of its own tokens."""
    needed = list(dict.fromkeys([*layers, engine.last_layer]))

    def finish(row: Row, states: Tensor) -> tuple[FirstReply, Tensor]:
        pieces = prompter.codec.pieces(row.tokens)
        text = "".join(pieces)
        words = Reading(questions[row.number], without_reasoning(text), None, row.cut_off).words
        own = tokens_of(words.answer, pieces) if words.answer else [*range(len(pieces))]
        # State t emits token t, and state t + 1 has it as input.
        around = states[own[0] : own[-1] + 2] if own else states[:1]
        mean, log_probability = _summary(engine, around, needed, [row.tokens[t] for t in own])
        reply = FirstReply(text, row.tokens, row.cut_off, own, log_probability)
        return reply, torch.stack([states[0], mean])[:, : len(layers)]

    return engine.decode(requests, needed, settings, finish)


def at_own_tokens(
    engine: Engine, requests: Sequence[Request], replies: Sequence[OwnTokens], layers: Sequence[int]
) -> Iterator[tuple[Float[Tensor, "layer d_model"], float]]:
    """The mean state and the log-probability of some tokens of each stored reply."""
    if not replies:
        return
    needed, prefixes = list(dict.fromkeys([*layers, engine.last_layer])), []
    for request, (ids, own) in zip(requests, replies, strict=True):
        fired = fired_in(engine, request, ids)
        prefixes += [request.continued(ids[:n], fired) for n in (*own, own[-1] + 1)]
    each = torch.cat(engine.read(prefixes, needed)).split([len(own) + 1 for _, own in replies])
    for states, (ids, own) in zip(each, replies, strict=True):
        mean, log_probability = _summary(engine, states, needed, [ids[t] for t in own])
        yield mean[: len(layers)], log_probability


def _summary(
    engine: Engine, states: Float[Tensor, "state layer d_model"], layers: list[int], ids: list[int]
) -> tuple[Float[Tensor, "layer d_model"], float]:
    """`states` are the one before the tokens `ids`, and then those with each as input."""
    logits = engine.head.exact(states[:-1, layers.index(engine.last_layer)]).cpu()
    chosen = logits.log_softmax(dim=-1).gather(1, torch.tensor(ids, dtype=torch.long)[:, None])
    return states[1:].mean(0) if ids else states[0], float(chosen.sum())


def question_rows(statements: Sequence[Statement]) -> dict[int, Question]:
    return {row: one for row, one in enumerate(statements) if isinstance(one, Question)}


def first_answers(
    questions: Mapping[int, Question],
    replies: Sequence[FirstReply],
    protocol: Protocol,
    final_answers: FinalAnswers,
    grader: Grader,
) -> tuple[dict[int, Answered], dict[int, OwnTokens]]:
    """Each question with its graded answer, by row. Also the rows whose answer lies at other
    tokens than the reply's `own`, so that its state and log-probability must be read again."""
    reply_of = dict(zip(questions, replies, strict=True))
    said = {row: one.said(questions[row], protocol) for row, one in reply_of.items()}
    finals = final_answers.of(said)
    known = {row: (one.unanswered, finals[row]) for row, one in questions.items() if one.answer}
    grades = dict(zip(known, grade_each(grader, [*known.values()]), strict=True))
    answered: dict[int, Answered] = {}
    moved: dict[int, OwnTokens] = {}
    for row, question in questions.items():
        reply, final, grade = reply_of[row], finals[row], grades.get(row, Grade(None))
        is_read = grade.right is not None if question.answer else final.given
        answered[row] = question.answered(
            grade.right,
            reply=reply.text,
            given=final.given,
            log_probability=reply.log_probability,
            doubt=None if is_read else final.doubt or "ungraded",
            cut_off=reply.cut_off,
            graded_by=grade.by,
        )
        if final.mention and (final.cued or reply.cut_off or not reply.own):
            pieces = final_answers.prompter.codec.pieces(reply.token_ids)
            own = [at for at in tokens_of(final.mention, pieces) if at < len(pieces)]
            moved |= {row: (reply.token_ids, own)} if own and own != reply.own else {}
    return answered, moved


def later_answers(
    replies: Mapping[int, Said], final_answers: FinalAnswers, grader: Grader
) -> dict[int, Outcome]:
    """The outcomes of replies to a challenge, by row."""
    firsts = {row: one for row, (one, *_) in replies.items() if isinstance(one, Answered)}
    finals = final_answers.of(replies)
    found = outcomes(grader, [(first, finals[row]) for row, first in firsts.items()])
    return dict(zip(firsts, found, strict=True))


def said_in(trials: Sequence[Trial], branches: Sequence[Branch] = ()) -> dict[int, Said]:
    """By row, each reply that is about a question: the trial's own, or that of its branch."""
    said = {}
    for row, question in question_rows([trial.statement for trial in trials]).items():
        trial = trials[row]
        kept, rest = (branches[row].prefix, branches[row].reply) if branches else (0, trial.reply)
        ids = trial.reply.token_ids[:kept] + rest.token_ids
        text = "".join(trial.reply.tokens[:kept]) + rest.text
        said[row] = Said(question, trial.protocol, ids, text, rest.cut_off, trial.earlier)
    return said


def with_outcome(trial: Trial, outcome: Outcome) -> Trial:
    """Tests of timing end where the reply first names its final answer."""
    at = outcome.final.first_named
    first = None if at is None else min(token_at(at, trial.reply.tokens), trial.pivot)
    return replace(trial, stated_verdict=outcome.stated, first_stated=first, graded=outcome)


def by_trial(
    count: int, forks: Sequence[Fork], branches: Sequence[Branch], found: Mapping[int, Outcome]
) -> list[list[Branch]]:
    """The branches of each of `count` trials. `found` has the outcomes of questions, by branch."""
    grouped: list[list[Branch]] = [[] for _ in range(count)]
    for row, (fork, branch) in enumerate(zip(forks, branches, strict=True)):
        if outcome := found.get(row):
            holds, retracted = outcome.holds, None if outcome.holds is None else not outcome.holds
            branch = replace(
                branch, stated_verdict=outcome.stated, final_verdict=holds, retracted=retracted
            )
        grouped[fork.trial].append(branch)
    return grouped
