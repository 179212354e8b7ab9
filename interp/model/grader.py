"""What it takes a model to read a written answer: asking for it, and comparing two in free text."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from interp.config.protocol import Protocol
from interp.data.question import Grade, Question
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.engine.request import Edits
from interp.model.passes import Pass, Passes, PassRow
from interp.tasks.final import Final, Reading
from interp.tasks.grading import Judge, Pair, by_rules, grade_each
from interp.tasks.reasoning import without_reasoning

LONGEST_ANSWER = 24
"""In tokens, when the model is asked for its final answer."""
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


class Said(NamedTuple):
    """A reply to a question or to its challenge, with what is needed to ask the model to go on."""

    reading: Reading
    prompt: list[int]
    reply: list[int]
    edits: Edits = ()
    starts_thinking: bool = False
    answer_start: str = ""
    """How its answer is begun for it, if it has to be asked."""


def final_answers(passes: Passes, replies: Sequence[Said]) -> list[Final]:
    """Each reply's final answer: from its words where they are plain, and otherwise by asking."""
    prompter, rows = passes.prompter, {}
    decoding = {"stop_ids": sorted(prompter.stop_ids), "max_new_tokens": LONGEST_ANSWER}
    for number, (reading, prompt, reply, edits, thinking, start) in enumerate(replies):
        if reading.needs_cue:
            cue = prompter.appended(prompt, reply, reading.task.final_cue + start, thinking)
            inputs = decoding | {"prompt_length": len(prompt), "cue": cue}
            if len(prompt + reply + cue[1]) + LONGEST_ANSWER <= prompter.n_ctx:
                rows[number] = PassRow(prompt, inputs, edits, reply)
    slots = passes.compute_if_able(Pass("final_answers", [*rows.values()], 1, LONGEST_ANSWER), ())
    written = {
        n: replies[n].answer_start + at.value("text")
        for n, at in zip(rows, slots, strict=True)
        if at
    }
    return [said.reading.final(written.get(number)) for number, said in enumerate(replies)]


class ModelGrader(Judge):
    """The default grader: rules where they decide, and a model for two answers in free text.

    The model is asked only whether the two are the same, and no steering reaches it.
    """

    def __init__(self, passes: Passes) -> None:
        self.model, self._passes = passes.model, passes
        self.fingerprint = passes.model.revision

    def __call__(self, question: Question, reply: str) -> Grade:
        """Where the words are not plain, this model is asked for the final answer as if it had
        written the reply. A study asks the model that did write it."""
        prompter, asked = self._passes.prompter, question.unanswered
        prompt = prompter.judgment(asked, Protocol(max_new_tokens=1))
        ids = prompter.codec.encode(prompter.codec.as_plain(reply))
        said = Said(Reading(asked, without_reasoning(reply)), prompt, ids)
        (final,) = final_answers(self._passes, [said])
        return grade_each(self, [(question, final)])[0]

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
        for row, margin in zip(rows, self.margins(asked), strict=True):
            is_sure = abs(margin) >= UNSURE_MARGIN
            grades[row] = Grade(margin > 0 if is_sure else None, not is_sure, self.model.name)
        return grades

    def margins(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """The model's margin for calling each pair of answers the same, or NaN if not stored."""
        prompter, rows = self._passes.prompter, []
        for pair in pairs:
            inputs = {"verdict_ids": prompter.verdict_ids(AS_IT_STANDS.answer_words)}
            rows.append(
                PassRow(prompter.judgment(Statement(PROMPT.format(*pair)), AS_IT_STANDS), inputs)
            )
        slots = self._passes.compute_if_able(Pass("grades", rows), ())
        return [slot.value("margin") if slot else math.nan for slot in slots]

    @cached_property
    def _checks_failed(self) -> int:
        margins = self.margins([(one, other) for one, other, _ in CHECKS])
        asked = zip(margins, CHECKS, strict=True)
        return sum((m > 0) != same for m, (*_, same) in asked if not math.isnan(m))
