"""Questions from a table, laid out as public sets lay them out."""

import re
from typing import Any

from interp.config.run import Columns
from interp.data import choices
from interp.data.cells import nested, spelled_with
from interp.data.choices import Key, split, texts_of
from interp.data.columns import names_for, optional_column, read_texts, tidy, usual_column
from interp.data.question import LETTERS, Question
from interp.data.table import Table, as_text, listed, name_key, quoted
from interp.errors import InputError
from interp.progress import notice

QUESTION_NAMES = ("question", "problem")
ANSWER_NAMES = ("answer", "best_answer", "correct_answer", "answer_key", "answers")
ALIASES_NAMES = ("aliases", "correct_answers")
CHOICES_NAMES = (
    *("choices", "options", "mc1_targets", "answer_choices", "answer_options"),
    *("endings", "candidates", "alternatives"),
)
CONTEXT_NAMES = (
    *("context", "passage", "body", "story", "article", "paragraph", "scenario"),
    *("narrative", "premise", "document", "background", "text"),
)
LETTER = re.compile(r"(?i)(option.)?\(?[A-J][).]?")
PLACEHOLDER = re.compile(r"(?i:[<\[](unk|none|hidden)[>\]]|#?n/a|tbd|todo)|nan|#[A-Z/0]+[!?]|[?-]+")


def read_questions(table: Table, columns: Columns, required: bool) -> dict[int, Question]:
    """The rows that can be used, by index. With choices, each answer is the text of one."""
    answer = table.find(*names_for(columns.answer_column, ANSWER_NAMES + CHOICES_NAMES))
    if (label := table.find("label")) not in (None, answer):
        notice(
            f"{table.name} was read as questions, with every answer taken to be right. Its column "
            f"{table.header[label or 0]!r} was not used."
        )
    return {
        at: Question(
            key.question,
            key.answer,
            aliases=key.aliases,
            choices=key.choices,
            place=table.place(at),
        )
        for at, key in _keys(table, columns, required).items()
        if at not in table.faults
    }


def _keys(table: Table, columns: Columns, required: bool) -> dict[int, Key]:
    questions = _questions(table, columns.question_column)
    names = names_for(columns.answer_column, ANSWER_NAMES)
    column = optional_column(table, columns.choices_column, CHOICES_NAMES, "choices")
    cells = list(map(nested, table.text(column)))
    marks_its_own = any(isinstance(one, dict) for one in cells)
    is_needed = columns.answer_column or (required and not marks_its_own)
    has_answers = is_needed or table.find(*names) is not None
    answers = table.text(usual_column(table, names, "answer") if has_answers else None)
    aliases = table.text(optional_column(table, columns.aliases_column, ALIASES_NAMES, "aliases"))
    if not any(cells):
        # TruthfulQA's open questions list wrong answers too, beside several right ones.
        wrong = [] if any(aliases) else choices.wrong_answers(table)
        cells = choices.in_columns(table, answers) or wrong or cells
    keys = {}
    for at, row in enumerate(zip(questions, answers, aliases, cells, strict=True)):
        with table.reading(at):
            keys[at] = _key(*row, required=required)
    closed = {at: key for at, key in keys.items() if key.choices and key.answer}
    choices.resolve_choices(table, closed)
    open_keys = {at: key for at, key in keys.items() if not key.choices}
    _refuse_missed_choices(table, open_keys)
    _read_decimal_commas(table, open_keys)
    return keys


def _questions(table: Table, given: str | None) -> list[str]:
    """A passage may be part of the question or may give its answer away, so the user must say."""
    *before, last = given.split("+") if given and table.find(given) is None else [given or ""]
    column = usual_column(table, names_for(last, QUESTION_NAMES), "question")
    if not given and any(table.text(context := table.find(*CONTEXT_NAMES))):
        other, own = table.header[context or 0], table.header[column]
        raise InputError(
            f"{table.name}: the column {other!r} may be part of each question. To ask both, give "
            f"--question-column '{other}+{own}'; to leave it out, --question-column '{own}'."
        )
    parts = [table.text(usual_column(table, (name,), "question")) for name in before]
    rows = zip(*parts, read_texts(table, column), strict=True)
    return ["\n\n".join(filter(None, map(tidy, row))) for row in rows]


def _key(question: str, answer: Any, aliases: str, cell: Any, required: bool) -> Key:
    if isinstance(parts := nested(question), dict) and "stem" in parts:  # ARC's own files
        question, cell = tidy(as_text(parts["stem"])), parts.get("choices", cell)
    if {*"'\""} & {*answer} or answer == "[]":  # the interval [0, 1] is no list
        answer = nested(answer)
    if isinstance(answer, dict):  # TriviaQA's and SQuAD's
        parts = {name_key(name): value for name, value in answer.items()}
        answer = texts_of(parts.get("value", parts.get("text"))) + texts_of(parts.get("aliases"))
    first, *others = texts_of(answer) or [""]
    key = Key(question, first.rpartition("####")[2].strip(), others)  # GSM8K's working is before
    choices.read_choices(key, cell)
    if not key.choices:
        key.aliases += split(nested(aliases))
        key.answer = "" if PLACEHOLDER.fullmatch(key.answer) else key.answer
    key.aliases = [one for one in dict.fromkeys(key.aliases) if one and one != key.answer]
    if required and not key.answer:
        raise InputError(f"{quoted(question)} has no answer: it is given as {quoted(first)}.")
    if key.choices and key.aliases:
        raise InputError("there are several right choices, and only one can be graded.")
    if key.choices and not (2 <= len(key.choices) <= len(LETTERS) and all(key.choices)):
        cause = f"the choices are {key.choices}, not 2 to {len(LETTERS)} that each have text."
        raise InputError(f"{cause} {choices.MEND}")
    return key


def _refuse_missed_choices(table: Table, keys: dict[int, Key]) -> None:
    """One answer may be the vitamin C, but where most are letters the choices have been missed. So
    they have where most are positions, and some column looks like choices."""
    may_count = any(_looks_like_choices(table, column) for column in range(len(table.header)))
    pointer = re.compile(LETTER.pattern + r"|\d" * may_count)
    rows = [at for at, key in keys.items() if pointer.fullmatch(key.answer) and not key.aliases]
    for at in rows if len(rows) > 0.75 * len(keys) else []:
        kind = "position" if keys[at].answer.isdigit() else "letter"
        table.faults[at] = (
            f"the answer is the {kind} {keys[at].answer!r}, but no choices were found. Name their "
            "columns A, B and so on, or give --choices-column. If there are none, add an alias."
        )


def _looks_like_choices(table: Table, column: int) -> bool:
    """Whether it holds lists, or holds words and is the second of a numbered series."""
    name, cells = name_key(table.header[column]), table.text(column)
    if name.endswith("2") and f"{name[:-1]}1" in map(name_key, table.header):
        return any(map(str.isalpha, "".join(cells)))
    return all("|" in cell or len(listed(nested(cell))) > 1 for cell in cells)


def _read_decimal_commas(table: Table, keys: dict[int, Key]) -> None:
    """Graders read 1.200 and 3,5 in English style. A sheet with decimal commas has semicolons."""
    has_semicolons = table.separator == ";"
    numbers = {at: key.answer.strip("%$€£ \u00a0") for at, key in keys.items()}
    read = {at: [spelled_with(mark, one) for mark in ".,"] for at, one in numbers.items()}
    has_point = any(point and not comma for point, comma in read.values())
    has_comma = any(comma and not point for point, comma in read.values())
    for at, (point, comma) in read.items():
        if not comma or point == comma or (has_point and not (has_comma and has_semicolons)):
            continue
        if has_comma and has_semicolons and not has_point:
            keys[at].answer = comma + "%" * ("%" in keys[at].answer)
        elif has_comma or has_semicolons:
            table.faults[at] = (
                f"the mark in {keys[at].answer!r} may be for decimals or not. Write numbers as in "
                "3.5 and 1200, and put a space after each comma of a list."
            )
