"""First answers with their working: sampling them, forcing answers along them, and branching."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from interp.arguments import as_int
from interp.config.protocol import Protocol
from interp.data.question import Answered, Grade, Question, unanswered
from interp.data.statement import Statement
from interp.errors import InputError, naming
from interp.model.early_answers import Forcing
from interp.model.engine.request import Edits
from interp.model.first_answers import Each, FirstAnswers, question_of
from interp.model.grader import LONGEST_ANSWER, Said, final_answers
from interp.model.passes import Layers, Pass, PassRow, Slot
from interp.model.stored import Stored, no_states, row_by_row, with_states
from interp.records import Judgments
from interp.solution import EarlyAnswers, Solution
from interp.tasks.final import Reading, read_solution
from interp.tasks.grading import as_reference, check_grader
from interp.tasks.reasoning import SHORTEST_STEP, step_ends, without_reasoning

Cut = tuple[Any, int, Edits]
"""A trial or a solution, how many of its tokens are kept, and its edits."""
NO_WORKING = (
    "{!r} is a statement, and a verdict of one word has no working to follow. Give questions with "
    "their reference answers."
)


class Solutions(FirstAnswers):
    """Asks a model for its working, and cuts that short."""

    def working_prompt(self, question: Statement, protocol: Protocol) -> list[int]:
        if not isinstance(question, Question):
            raise InputError(NO_WORKING.format(question.text[:60]))
        with naming(question.place):
            return self.passes.prompter.working(question.unanswered, protocol, LONGEST_ANSWER)

    def solution_pass(
        self,
        questions: Sequence[Statement],
        protocol: Protocol,
        edits: Each,
        temperature: float,
        seeds: Sequence[int],
        step_tokens: int | None,
    ) -> Pass:
        """The work of solving each question once with each of the `seeds`."""
        rows = []
        for question, given in zip(questions, edits, strict=True):
            prompt, item = self.working_prompt(question, protocol), unanswered(question)
            own = self._aimed(given, prompt, item, protocol)
            row = PassRow(prompt, {}, own, item=item, protocol=protocol)
            rows += self._sampled(row, protocol.thinks, temperature, seeds, step_tokens)
        return _solution_pass(rows)

    def solve(self, work: Pass, layers: Layers) -> Stored[Sequence[Solution]]:
        """The graded solutions of a `solution_pass`."""
        questions = [*map(question_of, work.rows)]
        check_grader(self.grader(), questions)
        slots, replies = self.passes.compute_missing(work, layers), []
        for question, row, slot in zip(questions, work.rows, slots, strict=True):
            thinks = row.inputs["starts_thinking"]
            # An unfinished solution might yet have changed any answer in it, so none is read.
            is_finished = slot.value("token_ids") and not slot.value("cut_off")
            if is_finished:
                reading = read_solution(question, without_reasoning(slot.value("text"), thinks))
            else:
                reading = Reading(question, "", cut_off=True)
            asking = row.edits, thinks, reading.task.answer_start
            replies.append(Said(reading, row.prompt, slot.value("token_ids"), *asking))
        finals = final_answers(self.passes, replies)
        answers = self._graded_answers(questions, slots, replies, finals)
        solutions = [*map(self._solution, answers, work.rows, slots)]

        def solution(number: int, wanted: Layers) -> Solution:
            return with_states(solutions[number], slots[number], wanted)

        return row_by_row(self.passes.model, layers, len(slots), solution)

    def force_solutions(
        self, solutions: Sequence[Solution], every: list[list[int]], edits: Each, cue: str | None
    ) -> list[EarlyAnswers]:
        """The answer that the model writes after the cue, at `every` prefix of each solution."""
        each = []
        for one, prefixes, own in zip(solutions, every, edits, strict=True):
            cut = self._cut(one, max(prefixes, default=0), own)
            each.append(Forcing(self.passes.prompter, one, cut, prefixes, cue))
        asked = [one for one in each if one.prefixes]
        work = Pass("early_answers", [one.row for one in asked], 1, LONGEST_ANSWER)
        for forcing, slot in zip(asked, self.passes.compute_missing(work, ()), strict=True):
            forcing.read(slot)

        def graded(references: Sequence[Question | None]) -> list[dict[str, Grade]]:
            questions = [references[n] for n, one in enumerate(each) for _ in one.finals]
            grades = iter(self._grades(questions, [f for one in each for f in one.finals.values()]))
            return [{text: next(grades) for text in one.finals} for one in each]

        right = graded([one.question for one in solutions])
        same = graded([as_reference(one.question, self.grader()) for one in solutions])
        return list(map(Forcing.answers, each, right, same))

    def branch_solutions(
        self, cuts: Sequence[Cut], seeds: Sequence[int], temperature: float, layers: Layers
    ) -> Stored[Sequence[Solution]]:
        """An ending from each cut with each seed. Each is graded as a whole."""
        rows = []
        for one, prefix, edits in cuts:
            self.passes.prompter.encode(one.prompt_ids, one.protocol.max_new_tokens)  # must fit
            row = self._cut(one, prefix, edits)
            rows += self._sampled(row, one.starts_thinking, temperature, seeds, one.step_tokens)
        return self.solve(_solution_pass(rows), layers)

    def as_solutions(self, judged: Judgments) -> list[Solution]:
        """The written answers of the first turn, with no states and no numbers for their tokens."""
        prompter, solutions = self.passes.prompter, []
        for item in judged.statements:
            if not isinstance(item, Answered):
                raise InputError(NO_WORKING.format(item.text[:60]))
            ends = step_ends(tokens := prompter.codec.pieces(item.token_ids))
            unknown = torch.full([len(tokens)], math.nan)
            solution = Solution(
                **no_states(judged.model, len(ends)),
                question=item,
                protocol=judged.protocol,
                prompt_ids=prompter.judgment(item.unanswered, judged.protocol),
                starts_thinking=False,
                tokens=tokens,
                ends=ends,
                entropy=unknown,
                log_probability=unknown,
            )
            solutions.append(solution)
        return solutions

    def _solution(self, answer: Answered, row: PassRow, slot: Slot) -> Solution:
        """Without its states."""
        ends, given = slot.value("ends"), [math.nan] * len(row.reply)
        return Solution(
            **no_states(self.passes.model, len(ends)),
            question=answer,
            protocol=row.protocol,
            prompt_ids=row.prompt,
            starts_thinking=row.inputs["starts_thinking"],
            tokens=slot.value("tokens"),
            ends=ends,
            step_tokens=row.inputs["step_tokens"],
            entropy=torch.tensor(given + slot.value("entropy")),
            log_probability=torch.tensor(given + slot.value("log_probability")),
            seed=row.inputs["seed"],
            prefix=len(given),
        )

    def _cut(self, solution: Solution, prefix: int, edits: Edits) -> PassRow:
        """The row of a solution that is cut short after `prefix` tokens, so far with no inputs."""
        item, prompt = solution.question.unanswered, solution.prompt_ids
        own = self._aimed(edits, prompt, item, solution.protocol)
        return PassRow(prompt, {}, own, solution.token_ids[:prefix], item, solution.protocol)

    def _sampled(
        self,
        row: PassRow,
        starts_thinking: bool,
        temperature: float,
        seeds: Sequence[int],
        step_tokens: int | None,
    ) -> list[PassRow]:
        """The row once for each seed, with the inputs of a solution that goes on from it."""
        length = None if step_tokens is None else as_int(step_tokens, "step_tokens")
        own = {"prefix": len(row.reply), "starts_thinking": starts_thinking, "step_tokens": length}
        each = (self._decoding_inputs(row.protocol, temperature, seed) for seed in seeds)
        return [replace(row, inputs=inputs | own) for inputs in each]


def _solution_pass(rows: Sequence[PassRow]) -> Pass:
    limit = max((row.protocol.max_new_tokens for row in rows), default=0)
    shortest = min((row.inputs["step_tokens"] or SHORTEST_STEP for row in rows), default=1)
    return Pass("solutions", rows, math.ceil(limit / shortest), limit)
