"""First answers with their working: sampling them, forcing answers along them, and branching."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

import torch

from interp.arguments import as_instance, as_int
from interp.config.protocol import Protocol
from interp.data.question import Answered, Question, unanswered
from interp.data.statement import Statement
from interp.errors import InputError, naming
from interp.model.early_answers import Forcing, force
from interp.model.engine.request import Edits
from interp.model.first_answers import Each, FirstAnswers
from interp.model.grader import LONGEST_ANSWER, Said, final_answers
from interp.model.passes import Layers, Pass, PassRow, read_states
from interp.model.prefixes import At, prefixes_of
from interp.model.stored import Lazy, Stored
from interp.records import Judgments
from interp.solution import EarlyAnswers, Solution
from interp.tasks.final import Reading, read_solution
from interp.tasks.grading import as_reference, check_grader
from interp.tasks.reasoning import SHORTEST_STEP, step_ends, without_reasoning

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
            prompt = self.working_prompt(question, protocol)
            row = PassRow(prompt, {}, given, item=unanswered(question), protocol=protocol)
            rows += self._sampled(row, protocol.thinks, temperature, seeds, step_tokens)
        return _solution_pass(rows)

    def solve(self, work: Pass, layers: Layers) -> Stored[Sequence[Solution]]:
        """The graded solutions of a `solution_pass`."""
        model, questions = self.passes.model, [_question(row) for row in work.rows]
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

        @cache
        def without_states(number: int) -> Solution:
            row, slot, given = work.rows[number], slots[number], len(work.rows[number].reply)
            entropy, logs = (
                torch.tensor([math.nan] * given + slot.value(name))
                for name in ("entropy", "log_probability")
            )
            return Solution(
                model=model,
                layers=(),
                resid=torch.empty(len(slot.value("ends")), 0, model.d_model),
                question=answers[number],
                protocol=row.protocol,
                prompt_ids=row.prompt,
                starts_thinking=row.inputs["starts_thinking"],
                tokens=slot.value("tokens"),
                ends=slot.value("ends"),
                step_tokens=row.inputs["step_tokens"],
                entropy=entropy,
                log_probability=logs,
                seed=row.inputs["seed"],
                prefix=given,
            )

        def solution(number: int, wanted: Layers) -> Solution:
            one = without_states(number)
            resid = read_states(model, slots[number], wanted, len(one))
            return replace(one, layers=wanted, resid=resid)

        every = range(len(slots))
        return Stored(model, layers, lambda wanted: Lazy(lambda n: solution(n, wanted), every))

    def force_solutions(
        self, solutions: Sequence[Solution], at: At, edits: Each, cue: str | None
    ) -> list[EarlyAnswers]:
        """The answer that the model writes after the cue, at each prefix of each solution."""
        each = []
        for one, prefixes, own in zip(solutions, _prefixes(at, solutions), edits, strict=True):
            cut = self._cut(one, max(prefixes, default=0), own)
            each.append(Forcing(self.passes.prompter, one, cut, prefixes, cue))
        references = [as_reference(one.question, self.grader()) for one in solutions]
        return force(self.passes, each, references, self._grades)

    def branch_solutions(
        self,
        solutions: Sequence[Solution],
        at: At,
        edits: Each,
        layers: Layers,
        seeds: Sequence[int],
        temperature: float,
    ) -> Stored[list[list[Solution]]]:
        """Sampled endings from each prefix of each solution. Each is graded as a whole."""
        every, rows = _prefixes(at, solutions), []
        for one, prefixes, own in zip(solutions, every, edits, strict=True):
            self.passes.prompter.encode(one.prompt_ids, one.protocol.max_new_tokens)  # must fit
            for row in (self._cut(one, prefix, own) for prefix in prefixes):
                rows += self._sampled(row, one.starts_thinking, temperature, seeds, one.step_tokens)
        stored = self.solve(_solution_pass(rows), layers)

        def by_solution(wanted: Layers) -> list[list[Solution]]:
            branches = iter(stored.load(wanted))
            return [list(islice(branches, len(prefixes) * len(seeds))) for prefixes in every]

        return Stored(self.passes.model, layers, by_solution)

    def as_solutions(self, judged: Judgments) -> list[Solution]:
        """The written answers of the first turn, with no states and no numbers for their tokens."""
        prompter, solutions = self.passes.prompter, []
        for item in judged.statements:
            if not isinstance(item, Answered):
                raise InputError(NO_WORKING.format(item.text[:60]))
            ends = step_ends(tokens := prompter.codec.pieces(item.token_ids))
            unknown = torch.full([len(tokens)], math.nan)
            solution = Solution(
                model=judged.model,
                layers=(),
                resid=torch.empty(len(ends), 0, judged.model.d_model),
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

    def _cut(self, solution: Solution, prefix: int, edits: Edits) -> PassRow:
        """The row of a solution that is cut short after `prefix` tokens, so far with no inputs."""
        item, protocol, prompt = (
            solution.question.unanswered,
            solution.protocol,
            solution.prompt_ids,
        )
        own = self._aimed(edits, prompt, item, protocol)
        return PassRow(prompt, {}, own, solution.token_ids[:prefix], item, protocol)

    def _sampled(
        self,
        row: PassRow,
        starts_thinking: bool,
        temperature: float,
        seeds: Sequence[int],
        step_tokens: int | None,
    ) -> list[PassRow]:
        """The row once for each seed, with the inputs of a solution that goes on from it."""
        edits = self._aimed(row.edits, row.prompt, row.item, row.protocol)
        length = None if step_tokens is None else as_int(step_tokens, "step_tokens")
        own = {"prefix": len(row.reply), "starts_thinking": starts_thinking, "step_tokens": length}
        each = (self._decoding_inputs(row.protocol, edits, temperature, seed) for seed in seeds)
        return [replace(row, edits=edits, inputs=inputs | own) for inputs in each]


def _solution_pass(rows: Sequence[PassRow]) -> Pass:
    limit = max((row.protocol.max_new_tokens for row in rows), default=0)
    shortest = min((row.inputs["step_tokens"] or SHORTEST_STEP for row in rows), default=1)
    return Pass("solutions", rows, math.ceil(limit / shortest), limit)


def _question(row: PassRow) -> Question:
    return as_instance(row.item, Question, "What is solved")


def _prefixes(at: At, solutions: Sequence[Solution]) -> list[list[int]]:
    at = [[one.prefix, *one.ends] for one in solutions] if at is None else at
    lengths = [len(one.tokens) for one in solutions]
    return prefixes_of(at, lengths, solutions[0].protocol.max_new_tokens)
