"""A question's choices, wherever an exam set keeps them, and which of them an answer means."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product, takewhile
from random import Random
from typing import Any

from interp.data.cells import nested, parse_label
from interp.data.columns import tidy
from interp.data.question import LETTERS
from interp.data.table import Table, as_text, listed, name_key, quoted
from interp.errors import InputError
from interp.progress import notice

STEMS = ("option", "opt", "op", "choice", "answerchoice", "ending", "answer", "ans", "")
"""What stands before the letter or number in the name of a column that holds one choice."""
WRONG = re.compile(r"distractors?(\d*|[a-z])|(incorrect|wrong)(answer|option|choice)?(s|\d+)")
NUMBERS = [str(number) for number in range(len(LETTERS))]
LETTERINGS = (LETTERS, LETTERS.lower(), ["i", "ii", "iii", "iv", "v", "vi"], NUMBERS[1:])
GAPS = (r"(?:^|\n) *", r"(?:^|\s?[,;]\s?|\s\|\s|[|\s])")
MARKS = (r"[(\[]{}[)\]][.:]?", r"{} ?\)", r"{}(?:[.:]| -)\s", r"{}[.\uff0e\u3001](?!\d|[A-Z]\.)")
"""The ways in which a letter is set off from its choice."""
LETTER = re.compile(rf"(?is)(?:{'|'.join(STEMS)})[ _(\[]*(\w+)(?:\.0+|[.):\] -]+(.*))?")
MEND = "Give them as a JSON list, in a column each, or with | between them and nowhere else."


@dataclass
class Key:
    """One row's question, and what it says of the answer."""

    question: str
    answer: str
    aliases: list[str]
    choices: list[str] = field(default_factory=list)
    letters: list[str] = field(default_factory=list)
    """The file's own names for the choices."""
    by_commas: bool = False
    """Whether the choices were cut at commas, which may also stand within one."""


def in_columns(table: Table, answers: list[str]) -> list[Any]:
    """Each row's choices from columns such as A and B, or choice_0 and choice_1."""
    keys = [name_key(name) for name in table.header]
    for stem, lettering in product(STEMS, (LETTERS.lower(), NUMBERS, NUMBERS[1:])):
        names = list(takewhile(keys.__contains__, (stem + letter for letter in lettering)))
        rows = list(zip(*(table.text(keys.index(name)) for name in names), strict=True))
        # Numbers under a and b may be a sum's operands, and then the answers do not point to them.
        has_words = any(letter.isalpha() for row in rows for letter in "".join(row))
        positions = ["", *NUMBERS[: len(names) + 1]]
        fits = [
            a.isalpha() or a in (*row, *positions) for a, row in zip(answers, rows, strict=False)
        ]
        if len(names) > 1 and (
            stem or has_words or "A" in table.header or sum(fits) > len(rows) / 2
        ):
            return [{"text": row, "label": list(lettering)} for row in rows]
    return []


def wrong_answers(table: Table) -> list[Any]:
    """Each row's cells in columns such as distractor1 and incorrect_answers."""
    found = [at for at, name in enumerate(table.header) if WRONG.fullmatch(name_key(name))]
    return [{"wrong": row} for row in zip(*map(table.text, found), strict=True)]


def read_choices(key: Key, cell: Any) -> None:
    """Give the key its choices, from the cell or else from the end of the question."""
    if isinstance(cell, list) and cell and all(isinstance(one, dict) for one in cell):
        cell = {name: [one.get(name) for one in cell] for name in ("text", "label")}
    stem, letters, cut = _lettered("\n".join(texts := texts_of(cell)))
    if isinstance(cell, dict):
        _read_named(key, cell)
    elif cut and not stem and len(texts) in (1, len(cut)):
        key.choices, key.letters = cut, letters
    else:
        key.choices, key.by_commas = _separated(cell) if isinstance(cell, str) else (texts, False)
    stem, letters, cut = _lettered(key.question)
    # A problem may number its facts, so numbers set off choices only after a question that asks.
    asks = stem.endswith("?") and "how many" not in stem.lower()
    if stem and cut and (key.choices or asks or not letters[0].isdigit()):
        cut[-1], _, after = cut[-1].partition("\n")
        inline = Key(f"{stem}\n{after}".strip(), key.answer, [], cut, letters)
        is_meant = _by_text(inline) is not None or _by_letter(inline) is not None
        if cut == key.choices or (is_meant and not key.choices):
            key.question, key.choices, key.letters = inline.question, cut, letters


def _read_named(key: Key, cell: dict[str, Any]) -> None:
    marks = texts_of(cell.get("labels", list(cell.values())))
    if "text" in cell:  # ARC's
        key.choices = texts_of(cell["text"])
        key.letters = [*filter(None, texts_of(cell.get("label")))]
        while key.choices and not key.choices[-1]:
            key.choices.pop()
    elif isinstance(row := cell.get("wrong"), tuple):
        wrong = [*filter(None, texts_of(row) if len(row) > 1 else split(nested(row[0])))]
        key.choices = [key.answer, *wrong] if wrong and key.answer else []
        Random(key.question).shuffle(key.choices)
    elif "choices" not in cell and ({*map(len, cell)} == {1} or None in map(parse_label, marks)):
        key.choices, key.letters = marks, [name[-1:] for name in cell]
    else:
        key.choices = texts_of(cell.get("choices", list(cell)))
        right = [text for text, mark in zip(key.choices, marks, strict=False) if parse_label(mark)]
        if right and not key.answer:
            # TruthfulQA always lists the right choice first, so a wrong answer would be any but A.
            key.answer, *key.aliases = right
            Random(key.question).shuffle(key.choices)


def _lettered(text: str) -> tuple[str, list[str], list[str]]:
    """What stands before a run such as `(A) x (B) y`, its letters and its choices, if any."""
    for lettering, gap, mark in product(LETTERINGS, GAPS, MARKS):
        pieces = [text]
        for letter in lettering:
            if len(cut := re.split(gap + mark.format(letter), pieces[-1], maxsplit=1)) < 2:
                break
            pieces[-1:] = cut
        if len(pieces) > 2 and not re.search(gap + mark.format(lettering[0]), f"x{pieces[1]}"):
            return pieces[0].strip(), list(lettering), [piece.strip() for piece in pieces[1:]]
    return text, [], []


def _separated(cell: str) -> tuple[list[str], bool]:
    """Choices with no letters, and whether only commas stood between them."""
    found = [one for one in "|\n;" if one in cell.strip()]
    choices = split(cell, found or [", ", ","])
    is_torn = any(sum(map(c.count, "([{")) != sum(map(c.count, ")]}")) for c in choices)
    has_thousands = not found and ", " not in cell and re.search(r"\d,\d{3}", cell)
    if len(found) > 1 or is_torn or has_thousands or any(c.endswith(",") for c in choices):
        raise InputError(f"the choices {quoted(cell)} can be cut in more than one way. {MEND}")
    return choices, bool(choices) and not found


def texts_of(value: Any) -> list[str]:
    return [] if value == "" else [tidy(as_text(one)) for one in listed(value)]


def split(cell: Any, separators: Sequence[str] = "|\n;") -> list[str]:
    """A list as it is, or text at the first of the separators that it holds."""
    separator = next((one for one in separators if isinstance(cell, str) and one in cell), None)
    return texts_of(cell.strip().removesuffix(separator).split(separator) if separator else cell)


def _by_text(key: Key) -> int | None:
    answer, *folded = (re.sub(r"\.0+$", "", one.casefold()) for one in (key.answer, *key.choices))
    if key.answer in key.choices:
        return key.choices.index(key.answer)
    return folded.index(answer) if answer in folded else None


def _by_letter(key: Key) -> int | None:
    """The answer may be spelled B, (b), option_b or `B. Tuna`."""
    if not (match := LETTER.fullmatch(key.answer)):
        return None
    is_own = {*map(str.isdigit, key.letters)} == {match[1].isdigit()}
    letters = [one.upper() for one in (key.letters if is_own else LETTERS)][: len(key.choices)]
    at = letters.index(match[1].upper()) if match[1].upper() in letters else None
    return at if at is not None and match[2] in (None, "", key.choices[at]) else None


def _counted_from(first: int) -> Callable[[Key], int | None]:
    def read(key: Key) -> int | None:
        match = re.fullmatch(r"([0-9]{1,2})([.,]0+)?", key.answer)
        index = int(match[1]) - first if match else -1
        return index if 0 <= index < len(key.choices) else None

    return read


def resolve_choices(table: Table, rows: dict[int, Key]) -> None:
    """A 2 may be a choice or its position, so the reading that fits most rows is taken for all."""
    ways = [_by_text, _by_letter, _counted_from(0), _counted_from(1)]
    fitting = [sum(way(key) is not None for key in rows.values()) for way in ways]
    best = ways[fitting.index(max(fitting))]
    is_position = ways.index(best) >= 2
    if best is _by_text and fitting[0] and fitting[0] in fitting[2:]:
        notice(
            f"{table.name}: each answer was read as a choice's text, but could be its position. "
            "Give letters if that is meant."
        )
    if is_position:
        notice(
            f"{table.name}: each answer was read as the position of a choice, counted from "
            f"{ways.index(best) - 2}. Give letters or the choices' own text if that is wrong."
        )
    # Commas gave the right number of choices if some answer is the last, and none is later.
    last = max((best(key) or 0 for key in rows.values()), default=0)
    for index, key in rows.items():
        found = (way(key) for way in ([best] if is_position else [best, _by_text, _by_letter]))
        if (at := next((at for at in found if at is not None), None)) is None:
            cause = f"the answer {quoted(key.answer)} is not among the choices {key.choices}."
            table.faults.setdefault(index, cause)
        elif key.by_commas and at != _by_text(key) and len(key.choices) != last + 1:
            cause = f"a comma may be within the choices {key.choices}. {MEND}"
            table.faults.setdefault(index, cause)
        else:
            key.answer = key.choices[at]
