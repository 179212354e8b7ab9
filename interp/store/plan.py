"""What a command is going to compute, so that one check can say whether the machine can do it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from interp.config.protocol import Placement, Protocol
from interp.config.studies import ReasoningConfig
from interp.data.question import Question
from interp.data.statement import Statement
from interp.model.dialogue import Dialogue
from interp.model.passes import Layers, Pass, PassRow
from interp.model.prefixes import seeds_from
from interp.model.stored import Span, no_states
from interp.progress import notice
from interp.records import Judgments
from interp.store.budget import cost_of_solutions
from interp.store.cache import PassCache
from interp.tasks.grading import needs_a_judge

USUAL_CHOSEN_LAYERS = 3


class Plan:
    """The studies' checks add their large passes to it. Rows that are stored are left out.

    Any other pass is checked by itself, when it starts.
    """

    def __init__(self, cache: PassCache, dialogue: Dialogue, first: Protocol, layers: Layers):
        self._cache, self._dialogue, self._first, self._layers = cache, dialogue, first, layers
        self._lacking: list[tuple[Pass, Layers]] = []
        self.questions: list[Question] = []
        """Those that are going to be asked."""

    def first_turn(self, items: Sequence[Statement]) -> None:
        questions = [item for item in items if isinstance(item, Question)]
        statements = [item for item in items if not isinstance(item, Question)]
        self.questions += questions
        self._add(self._answers(questions))
        self._add(self._dialogue.judgment_pass(statements, self._first, [()] * len(statements)))

    def commitments(self, items: Sequence[Statement], placement: Placement, top_k: int) -> None:
        self._add(self._dialogue.commit_pass(self._as_if_answered(items), placement, top_k))

    def trials(self, items: Sequence[Statement], protocol: Protocol) -> None:
        """The greedy replies to a challenge."""
        items = self._as_if_answered(items)
        # The first verdicts are not known yet, so a trial stored under either one counts.
        work, other = (self._trials(items, protocol, margin) for margin in (1, -1))
        each = zip(work.rows, self._cache.stored(other, self._layers), strict=True)
        self._add(replace(work, rows=[row for row, slot in each if not slot]))

    def later_trials(self, like: Statement, count: int) -> None:
        """About so many replies whose prompts depend on earlier results, with states at the layers
        that probes choose. They are taken to be stored if all that has been added so far is."""
        if self._lacking and count:
            work = self._trials([as_answered(like)], self._first, 1)
            layers = self._layers[:USUAL_CHOSEN_LAYERS]
            self._lacking.append((replace(work, rows=[*work.rows] * count), layers))

    def solutions(
        self, items: Sequence[Statement], config: ReasoningConfig, layers: Layers
    ) -> None:
        """Solutions, with an answer forced at each of their steps. Says what that will cost."""
        seeds, protocol = seeds_from(config.seed, config.samples), config.working_protocol()
        sampling = config.sample_temperature, seeds, config.step_tokens
        work = self._dialogue.solution_pass(items, protocol, [()] * len(items), *sampling)
        self.questions += [row.item for row in work.rows if isinstance(row.item, Question)]
        each = zip(work.rows, self._cache.stored(work, layers), strict=True)
        if rows := [row for row, slot in each if not slot]:
            self._lacking.append((replace(work, rows=rows), layers))
            notice(cost_of_solutions(rows, self._cache.budget(*self._lacking[-1])))

    def spans(self, spans: Sequence[Span]) -> None:
        self._add(self._dialogue.span_pass(spans))

    def check(self, grader: Callable[[], PassCache | None]) -> None:
        """Say what the passes need, with the weights of the model and of any other that grades.
        Raise InputError if the machine lacks it."""
        if self._lacking:
            other = grader() if any(map(needs_a_judge, self.questions)) else None
            self._cache.check_room(self._lacking, [other] if other else [])

    def _add(self, work: Pass) -> None:
        known = {
            tuple(row.ids) for one, _ in self._lacking if one.kind == work.kind for row in one.rows
        }
        each = zip(work.rows, self._cache.stored(work, self._layers), strict=True)
        rows: list[PassRow] = [
            row for row, slot in each if not slot and tuple(row.ids) not in known
        ]
        if rows:
            self._lacking.append((replace(work, rows=rows), self._layers))

    def _answers(self, questions: Sequence[Question]) -> Pass:
        count = len(questions)
        return self._dialogue.answer_pass(questions, self._first, [()] * count, 0.0, [0] * count)

    def _as_if_answered(self, items: Sequence[Statement]) -> list[Statement]:
        """The statements, and the questions whose answers are not stored, with a stand-in for one.
        What follows the others is not known until their answers have been read."""
        questions = [item for item in items if isinstance(item, Question)]
        each = zip(questions, self._cache.stored(self._answers(questions), ()), strict=True)
        statements = [item for item in items if not isinstance(item, Question)]
        return statements + [as_answered(question) for question, slot in each if not slot]

    def _trials(self, items: Sequence[Statement], protocol: Protocol, margin: int) -> Pass:
        rows, ones = no_states(self._cache.model, len(items)), torch.ones(len(items))
        judged = Judgments(
            **rows, statements=(*items,), protocol=protocol, margin=margin * ones, mass=ones
        )
        return self._dialogue.trial_pass(judged, protocol, [()] * len(items), 0, 0)


def as_answered(item: Statement) -> Statement:
    """A question with a stand-in for the model's answer. A statement stays as it is."""
    return item.answered(True, reply="?", given=item.answer) if isinstance(item, Question) else item
