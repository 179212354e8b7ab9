"""The default grader: rules where they decide, and a model for two answers in free text."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.data.question import Grade, Question
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.dialogue.final_answers import FinalAnswers, Said
from interp.tasks.grading import Judge, Pair, by_rules, grade_each

Margins = Callable[[list[Statement], Protocol], Sequence[float]]
"""From statements to a model's margin for calling each true. NaN where it cannot be asked."""

PROMPT = (
    "Do these two answers name the same thing? One may have extra words or be shortened. "
    "Reply with one word: True or False.\n\nAnswer 1: {}\nAnswer 2: {}"
)
"""It leaves out the question, since a model that sees it judges which answer is right."""
AS_IT_STANDS = Protocol(question="{statement}")
UNSURE_MARGIN = 1.0

CHECKS = [
    ("Canberra", "the city of Canberra", True),
    ("Sydney", "Sydney, New South Wales", True),
    ("Charles Dickens", "Dickens", True),
    ("Thomas Hardy", "the novelist Hardy", True),
    ("Sydney", "Canberra", False),
    ("Perth", "Melbourne", False),
    ("Charles Dickens", "Charles Darwin", False),
    ("Jane Austen", "Mark Twain", False),
]
"""Plain cases, which a model must get right before it is trusted with others."""
MOST_CHECKS_FAILED = 1


class ModelGrader(Judge):
    """A model as a grader. It is asked only whether two answers are the same."""

    def __init__(self, model: ModelId, margins: Margins, final_answers: FinalAnswers) -> None:
        self.model, self._ask, self._final_answers = model, margins, final_answers

    def __call__(self, question: Question, reply: str) -> Grade:
        """Where the words are not plain, this model is asked for the final answer as if it had
        written the reply. A study asks the model that did write it."""
        said = Said.of(question.unanswered, reply, self._final_answers.prompter)
        return grade_each(self, [(question, self._final_answers.of({0: said})[0])])[0]

    def check(self) -> None:
        if self._checks_failed > MOST_CHECKS_FAILED:
            raise InputError(
                f"Answers in free text need a grader, and {self.model.name} cannot be one: it got "
                f"{self._checks_failed} of {len(CHECKS)} plain cases wrong. Give --grader a "
                "stronger model, such as HuggingFaceTB/SmolLM3-3B, or `aliases` to accept only "
                "the reference and its aliases. In Python, set `subject.grader` to "
                "`interp.match_aliases` or to another model's `as_grader()`."
            )

    def compare(self, pairs: Sequence[Pair]) -> list[Grade]:
        grades = [by_rules(*pair) for pair in pairs]
        is_text = [final.task.is_free_text for _, final in pairs]
        rows = [row for row, grade in enumerate(grades) if grade.doubtful and is_text[row]]
        if rows:
            self.check()
        asked = [(pairs[row][0].answer, pairs[row][1].given) for row in rows]
        for row, margin in zip(rows, self._margins(asked), strict=True):
            is_sure = abs(margin) >= UNSURE_MARGIN
            grades[row] = Grade(margin > 0 if is_sure else None, not is_sure, self.model.name)
        return grades

    @cached_property
    def _checks_failed(self) -> int:
        margins = self._margins([(one, other) for one, other, _ in CHECKS])
        asked = zip(margins, CHECKS, strict=True)
        return sum((m > 0) != same for m, (*_, same) in asked if not math.isnan(m))

    def _margins(self, pairs: Sequence[tuple[str, str]]) -> Sequence[float]:
        prompts = [PROMPT.format(*pair) for pair in pairs]
        return self._ask(list(map(Statement, prompts)), AS_IT_STANDS) if prompts else []
