"""The user's own statements and questions."""

import os
from dataclasses import replace
from pathlib import Path

from interp.config.run import Columns
from interp.data.bad_rows import BadRows
from interp.data.columns import (
    LABEL_NAMES,
    labels_of,
    names_for,
    read_names,
    read_texts,
    sides_of,
    usual_column,
)
from interp.data.files import read_table
from interp.data.question_rows import ANSWER_NAMES, CHOICES_NAMES, QUESTION_NAMES, read_questions
from interp.data.repeats import Placed, reconcile
from interp.data.statement import Statement
from interp.data.table import Schema, Table

STATEMENT_NAMES = ("statement", "text", "claim", "sentence", "statements")


def read_statements(
    source: object,
    *,
    statement_column: str | None = None,
    label_column: str | None = None,
    format_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    require_labels: bool = True,
    question_column: str | None = None,
    answer_column: str | None = None,
    aliases_column: str | None = None,
    choices_column: str | None = None,
    label_words: tuple[str, str] | None = None,
    skip_bad_rows: bool = False,
) -> list[Statement]:
    """Read statements, or questions. Rows keep their order; repeats are reported and share a group.

    Args:
        source: A DataFrame, or the path of a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file.
        statement_column: Holds the text. A column left out is found by its usual names.
        label_column: Says whether each is true.
        format_column: Names each one's format. Default: `format`, or else the file's name.
        group_column: Names groups that no split may divide.
        split_column: Marks rows as train or test.
        require_labels: If false, rows may lack a label or an answer.
        question_column: Holds questions, which become `interp.Question`s. `a+b` joins two columns.
        answer_column: Holds each question's reference answer.
        aliases_column: Holds other answers that are right.
        choices_column: Holds the choices of a multiple-choice question.
        label_words: The label that means true and the one that means false.
        skip_bad_rows: Drop and list contradictory and empty rows, in place of refusing the file.
    """
    columns = Columns(
        statement_column=statement_column,
        label_column=label_column,
        format_column=format_column,
        group_column=group_column,
        split_column=split_column,
        question_column=question_column,
        answer_column=answer_column,
        aliases_column=aliases_column,
        choices_column=choices_column,
        label_words=label_words,
        skip_bad_rows=skip_bad_rows,
    )
    table, bad = open_table(source, columns, require_labels), BadRows()
    name = Path(source).stem if isinstance(source, str | os.PathLike) else "custom"
    return reconcile(rows_of(table, name, columns, require_labels, bad), bad, skip_bad_rows)


def open_table(source: object, columns: Columns, require_labels: bool) -> Table:
    texts, labels, questions, answers = _names(columns)
    required = texts + questions, labels + answers
    lines_as = None if require_labels else texts[0]
    return read_table(source, Schema(required=required, lines_as=lines_as))


def rows_of(
    table: Table, default_format: str, columns: Columns, require_labels: bool, bad: BadRows
) -> list[Placed]:
    """The rows that can be used, with repeats not yet looked for. The others go to `bad`."""
    read = read_questions if _holds_questions(table, columns, require_labels) else _statements
    rows = read(table, columns, require_labels)
    formats = [one or default_format for one in read_names(table, columns.format_column, "format")]
    groups = read_names(table, columns.group_column, "group")
    sides = sides_of(table, columns.split_column)
    bad.add_faults(table)
    return [
        Placed(replace(row, format=formats[at], group=groups[at], split=sides[at]), table.place(at))
        for at, row in rows.items()
    ]


def _names(columns: Columns) -> tuple[tuple[str, ...], ...]:
    """Of a statement, its label, a question and its answer."""
    asked = names_for(columns.question_column, QUESTION_NAMES)
    return (
        names_for(columns.statement_column, STATEMENT_NAMES),
        names_for(columns.label_column, LABEL_NAMES),
        tuple(name for one in asked for name in (one, one.rpartition("+")[2])),
        names_for(columns.answer_column, ANSWER_NAMES + CHOICES_NAMES),
    )


def _holds_questions(table: Table, columns: Columns, require_labels: bool) -> bool:
    """Columns that the user has named decide. Otherwise statements come first."""
    text, label, question, answer = (table.find(*names) is not None for names in _names(columns))
    if columns.statement_column and text:
        return False
    if question and (columns.question_column or (columns.answer_column and answer)):
        return True
    return (question or answer) and not (text and (label or not require_labels or not question))


def _statements(table: Table, columns: Columns, require_labels: bool) -> dict[int, Statement]:
    texts = read_texts(table, usual_column(table, _names(columns)[0], "statement"))
    rows = enumerate(map(Statement, texts, labels_of(table, columns, require_labels)))
    return {at: row for at, row in rows if at not in table.faults}
