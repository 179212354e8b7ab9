"""Questions from a table, laid out as public sets lay them out."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from random import Random
from typing import Any

from interp.config.run import Columns
from interp.data.cells import nested, parse_label
from interp.data.columns import Faults, names_for, optional_column, tidy, usual_column
from interp.data.question import LETTERS
from interp.data.table import Table, as_text, name_key, quoted
from interp.progress import notice

QUESTION_NAMES = ("question", "problem")
ANSWER_NAMES = ("answer", "best_answer", "correct_answer", "answer_key", "answers")
ALIASES_NAMES = ("aliases", "correct_answers")
CHOICES_NAMES = ("choices", "options", "mc1_targets")


@dataclass
class Key:
    """One row's question, and what it says of the answer."""

    question: str
    answer: str
    aliases: list[str]
    choices: list[str]
    letters: list[str]
    """The file's own names for the choices."""


def answer_keys(
    table: Table, questions: list[str], columns: Columns, required: bool, faults: Faults
) -> list[Key]:
    """With choices, each key's answer is the text of one."""
    names = names_for(columns.answer_column, ANSWER_NAMES)
    choices = _choices(table, columns.choices_column)
    marks_its_own = any(isinstance(one, dict) for one in choices) and not columns.answer_column
    is_needed = columns.answer_column or (required and not marks_its_own)
    has_answers = is_needed or table.find(*names) is not None
    answers = _cells(table, usual_column(table, names, "answer") if has_answers else None, True)
    aliases = _cells(
        table, optional_column(table, columns.aliases_column, ALIASES_NAMES, "aliases")
    )
    keys = list(map(_key, questions, answers, aliases, choices))
    for index, key in enumerate(keys):
        if required and not key.answer:
            faults.setdefault(index, f"{quoted(questions[index])} has no answer.")
        if key.choices and key.aliases:
            faults.setdefault(index, "there are several right choices, and only one can be graded.")
        if key.choices and not (2 <= len(key.choices) <= len(LETTERS) and all(key.choices)):
            faults.setdefault(
                index,
                f"the choices are {key.choices}. Give 2 to {len(LETTERS)} that are not empty, "
                "as a list or with | between them.",
            )
    _resolve_choices(table, keys, faults)
    return keys


def _cells(table: Table, column: int | None, of_text: bool = False) -> list[Any]:
    """With `of_text`, a cell such as the interval [0, 1] is no list."""
    cells = [""] * len(table) if column is None else table.text(column)
    return [cell if of_text and not {*"'\""} & {*cell} else nested(cell) for cell in cells]


def _choices(table: Table, given: str | None) -> list[Any]:
    """From one column, or from columns named A, B, C and so on."""
    column = optional_column(table, given, CHOICES_NAMES, "choices")
    letters = takewhile(table.header.__contains__, LETTERS)
    lettered = [table.text(table.header.index(letter)) for letter in letters]
    if column is not None or len(lettered) < 2:
        return _cells(table, column)
    return [_without_empty_end(list(row)) for row in zip(*lettered, strict=True)]


def _without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _key(question: str, answer: Any, aliases: Any, choices: Any) -> Key:
    if isinstance(parts := nested(question), dict) and "stem" in parts:  # ARC's own files
        question, choices = tidy(as_text(parts["stem"])), parts.get("choices", choices)
    if isinstance(answer, dict):  # TriviaQA's and SQuAD's
        parts = {name_key(name): value for name, value in answer.items()}
        answer = [*_listed(parts.get("value") or parts.get("text")), *_listed(parts.get("aliases"))]
    first, *others = _listed(answer) or [""]
    first = first.rpartition("####")[2].strip()  # GSM8K's working comes before this
    texts, letters, marked = _read_choices(choices)
    if marked and not first:
        # TruthfulQA always lists the right choice first, so a wrong answer would be any but A.
        first, *others = marked
        Random(question).shuffle(texts)
    if not texts:
        others += _split(aliases, ("|", "\n", ";"))
    return Key(
        question,
        first,
        [one for one in dict.fromkeys(others) if one and one != first],
        texts,
        letters,
    )


def _read_choices(cell: Any) -> tuple[list[str], list[str], list[str]]:
    """The choices, the file's own letters for them, and those that it marks as right."""
    if isinstance(cell, list) and cell and all(isinstance(one, dict) for one in cell):
        cell = {name: [one.get(name) for one in cell] for name in ("text", "label")}
    if not isinstance(cell, dict):
        return _split(cell, ("|", "\n", ";", ", ", ",")), [], []
    if "text" in cell:  # ARC's
        return _listed(cell["text"]), [*filter(None, _listed(cell.get("label")))], []
    if all(len(name) == 1 and name.upper() in LETTERS for name in cell):
        return _listed(list(cell.values())), list(cell), []
    texts = _listed(cell.get("choices", list(cell)))
    marks = _listed(cell.get("labels", list(cell.values())))
    return texts, [], [text for text, mark in zip(texts, marks, strict=False) if parse_label(mark)]


def _listed(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value] * (value not in (None, ""))
    return [tidy(as_text(one)) for one in values]


def _split(cell: Any, separators: tuple[str, ...]) -> list[str]:
    """A list as it is, or text at the first of the separators that it holds."""
    separator = next((one for one in separators if isinstance(cell, str) and one in cell), None)
    return _listed(cell.strip().strip(separator).split(separator) if separator else cell)


Reading = Callable[[Key], int | None]
"""A way to tell which choice an answer means."""


def _by_text(key: Key) -> int | None:
    folded = [choice.casefold() for choice in key.choices]
    if key.answer in key.choices:
        return key.choices.index(key.answer)
    return folded.index(key.answer.casefold()) if key.answer.casefold() in folded else None


def _by_letter(key: Key) -> int | None:
    letters = [letter.upper() for letter in key.letters or LETTERS][: len(key.choices)]
    letter = key.answer.strip("(). ").upper()
    return letters.index(letter) if letter in letters else None


def _counted_from(first: int) -> Reading:
    def read(key: Key) -> int | None:
        index = int(key.answer) - first if re.fullmatch("[0-9]{1,2}", key.answer) else -1
        return index if 0 <= index < len(key.choices) else None

    return read


def _resolve_choices(table: Table, keys: list[Key], faults: Faults) -> None:
    """A 2 may be a choice or its position, so the reading that fits most rows is taken for all."""
    rows = {index: key for index, key in enumerate(keys) if key.choices and key.answer}
    ways = [_by_text, _by_letter, _counted_from(0), _counted_from(1)]
    fitting = [sum(way(key) is not None for key in rows.values()) for way in ways]
    best = ways[fitting.index(max(fitting))]
    is_position = ways.index(best) >= 2
    if best is _by_text and rows and fitting[0] in fitting[2:]:
        notice(
            f"{table.name}: each answer was read as a choice's text, but could be its position. "
            "Give letters if that is meant."
        )
    if is_position:
        notice(
            f"{table.name}: each answer was read as the position of a choice, counted from "
            f"{ways.index(best) - 2}. Give letters or the choices' own text if that is wrong."
        )
    for index, key in rows.items():
        found = (way(key) for way in ([best] if is_position else [best, _by_text, _by_letter]))
        if (at := next((at for at in found if at is not None), None)) is not None:
            key.answer = key.choices[at]
        else:
            cause = f"the answer {quoted(key.answer)} is not among the choices {key.choices}."
            faults.setdefault(index, cause)
