"""Which task an item has."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from interp.config.protocol import Protocol
from interp.config.user_code import user_code
from interp.data.question import Question
from interp.data.statement import Statement
from interp.errors import InputError
from interp.tasks.choice import PAIRS, Choice
from interp.tasks.equality import quantity
from interp.tasks.maths import Expression, Maths, in_digits, is_expression
from interp.tasks.task import Task
from interp.tasks.text import Text, TextAmong
from interp.tasks.verdict import TrueOrFalse
from interp.tasks.words import stems, without_markup


@lru_cache(maxsize=4096)
def task_of(item: Statement, protocol: Protocol | None = None) -> Task:
    """The item's own task, or else the built-in one for the kind of answer that it has."""
    if item.task is not None:
        if not suits(item.task, item):
            raise InputError(
                f"{item.task!r} is no task for {item.text!r}. A question takes a subclass of "
                "`interp.Task`, and a statement one of `interp.TrueOrFalse`."
            )
        task: Task = item.task(item, protocol)
        return task
    if not isinstance(item, Question):
        return TrueOrFalse(item, protocol)
    answer = bare(item.answer)
    pair = next((pair for pair in PAIRS if answer.capitalize() in pair), ())
    if item.choices or pair:
        return Choice(item, protocol, item.choices or pair)
    if quantity(answer) or is_expression(answer):
        return (Maths if quantity(answer) else Expression)(item, protocol)
    is_offered = answer and {*stems(answer)} <= {*stems(item.text)}
    return (TextAmong if is_offered else Text)(item, protocol)


def with_task(items: Sequence[Statement], setting: str | type | None) -> list[Statement]:
    """The items, with the task that `--task` names given to each of those that it suits."""
    task = user_code(setting, "task")
    if task is not None and not any(suits(task, item) for item in items):
        task_of(replace(items[0], task=task))  # raises, and says what would suit
    return [replace(item, task=task) if suits(task, item) else item for item in items]


def task_name(items: Iterable[Statement]) -> str:
    """The name of the user's own task that these items have. Empty if they have none."""
    return next((item.task.__name__ for item in items if item.task), "")


def suits(task: object, item: Statement) -> bool:
    """Whether `task` is a class of task that can be given to this kind of item."""
    is_task = isinstance(task, type) and issubclass(task, Task)
    return is_task and getattr(task, "writes_answer", None) == isinstance(item, Question)


def bare(answer: str) -> str:
    """A reference answer without its markup, as the built-in tasks would read it in a reply."""
    return in_digits(without_markup(answer)[0].strip().removesuffix("."))
