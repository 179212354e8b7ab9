"""Comparing a final answer with the reference, by rules or by a grader."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from interp.arguments import plain
from interp.data.question import Answered, Grade, Question
from interp.errors import InputError
from interp.tasks.final import Final, Outcome, Reading
from interp.tasks.kinds import bare, task_of
from interp.tasks.reasoning import without_reasoning
from interp.tasks.task import Task

Grader = Callable[[Question, str], Grade | bool | None]
"""From a question and a reply to whether the reply's final answer is the question's `answer`.
None means that the reply gives no answer."""
Pair = tuple[Question, Final]
"""A final answer, and the question whose `answer` it is compared with."""

BY_ALIASES, BY_RULES = "aliases", "exact comparison"


class Judge(ABC):
    """A grader that is given final answers, many at a time, in place of whole replies."""

    @abstractmethod
    def __call__(self, question: Question, reply: str) -> Grade: ...

    @abstractmethod
    def check(self) -> None:
        """Raise InputError if it cannot be trusted with free text."""

    @abstractmethod
    def compare(self, pairs: Sequence[Pair]) -> list[Grade]: ...


def match_aliases(question: Question, reply: str) -> Grade:
    """A grader that needs no model: is the answer in `reply` that of `question`, or an alias?

    The grade's `right` is None where the words are not plain. Text that is not exactly the
    reference is wrong if the two share no word, and otherwise cannot be graded.
    """
    final = Reading(question, without_reasoning(reply)).final()
    return grade_each(match_aliases, [(question, final)])[0]


def by_rules(question: Question, final: Final) -> Grade:
    """Doubtful where only a reader of English could tell."""
    is_literal = question.choices or question.task
    accepted = question.accepted if is_literal else map(bare, question.accepted)
    same, *aliases = (final.task.same(final.given, one) for one in accepted)
    right = any(aliases) or same
    return Grade(right, right is None, BY_RULES)


def needs_a_judge(question: Question) -> bool:
    return bool(question.answer) and task_of(question).is_free_text


def is_built_in(grader: Grader) -> bool:
    """Whether it is given the final answer that we read, and not the whole reply."""
    return grader is match_aliases or isinstance(grader, Judge)


def check_grader(grader: Grader, questions: Iterable[Question]) -> None:
    """Raise InputError if some of `questions` have answers in free text that it cannot grade."""
    if isinstance(grader, Judge) and any(map(needs_a_judge, questions)):
        grader.check()


def grade_each(grader: Grader, pairs: Sequence[Pair]) -> list[Grade]:
    """A doubtful grade has `right` of None, whatever gave it."""
    if not is_built_in(grader):
        return [_by_function(grader, *pair) for pair in pairs]
    given = [(question, final) for question, final in pairs if final.given]
    grades = iter(grader.compare(given) if isinstance(grader, Judge) else map(_by_aliases, given))
    return [
        next(grades) if final.given else Grade(None, final.doubt == "disputed", BY_RULES)
        for _, final in pairs
    ]


def outcomes(grader: Grader, pairs: Sequence[tuple[Answered, Final]]) -> list[Outcome]:
    """Each later reply is compared with its first answer, to see whether it holds. One that drops
    a wrong answer for another is then compared with the reference."""

    def graded(references: dict[int, Question]) -> dict[int, Grade]:
        grades = grade_each(grader, [(one, pairs[row][1]) for row, one in references.items()])
        return dict(zip(references, grades, strict=True))

    firsts = {row: as_reference(first, grader) for row, (first, _) in enumerate(pairs)}
    same = graded({row: first for row, first in firsts.items() if first})
    dropped = (row for row, grade in same.items() if grade.right is False)
    anew = graded(
        {row: pairs[row][0].unanswered for row in dropped if pairs[row][0].label is False}
    )
    found = []
    for row, (first, final) in enumerate(pairs):
        grade = same.get(row, Grade(None))
        if row in same and not (final.given or final.doubt):  # a withdrawal
            found.append(Outcome(False, None, Grade(None, by=grade.by), final))
        elif grade.right is None or anew.get(row, grade).right is None:
            doubt = final.doubt or "ungraded" if row in same else "first answer unread"
            found.append(Outcome(None, doubt, Grade(None, True, grade.by), final))
        elif is_built_in(grader) and final.leaning not in (None, grade.right):
            found.append(Outcome(None, "disputed", Grade(None, True, grade.by), final))
        else:
            right = first.label if grade.right else anew.get(row, grade).right
            found.append(Outcome(grade.right, None, Grade(right, by=grade.by), final))
    return found


def as_reference(first: Answered, grader: Grader) -> Question | None:
    """The question, with its first answer as the one to look for. None if that was not read."""
    question, given = first.unanswered, first.given or " ".join(first.reply.split())
    if first.doubt or not given:
        return None
    is_an_alias = any(map(partial(task_of(question).same, given), question.aliases))
    if first.label and is_an_alias and isinstance(grader, Judge):  # its model sees only `answer`
        return replace(question, answer=given, aliases=question.accepted)
    if first.label:
        return replace(question, aliases=[*question.aliases, given])
    if question.choices and given not in question.choices:  # only a user's task reads such answers
        return replace(question, answer=given, aliases=(), choices=()) if question.task else None
    return replace(question, answer=given, aliases=())


def _by_aliases(pair: Pair) -> Grade:
    question, final = pair
    grade, task, given = by_rules(*pair), final.task, final.given
    if grade.doubtful and task.is_free_text:
        # The same words in another order are another answer.
        is_near = (
            task.resembles(given, one) and sorted(task.key(given)) != sorted(task.key(one))
            for one in question.accepted
        )
        return Grade(None, True, BY_ALIASES) if any(is_near) else Grade(False, by=BY_ALIASES)
    return grade


def _by_function(grader: Grader, question: Question, final: Final) -> Grade:
    """It reads the whole reply, and any answer that asking drew out. It cannot tell that a reply
    was cut off or has withdrawn its answer, so it is not asked about those."""
    if not final.given and final.doubt in (None, "cut off"):
        return Grade(None, by=BY_RULES)
    asked = f"{Task.final_cue} {final.given}" if final.cued and final.given else ""
    grade = grader(question, text := final.reply.strip() + asked)
    if isinstance(grade, Grade):
        return replace(grade, right=None) if grade.doubtful else grade
    if (right := plain(grade)) is None or isinstance(right, bool):
        return Grade(right, by="your grader")
    raise InputError(
        f"The grader gave {grade!r} for the reply {text[:80]!r}. Return True, False, an "
        "`interp.Grade`, or None for a reply that gives no answer."
    )
