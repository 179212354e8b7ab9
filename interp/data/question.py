"""A question with its reference answer, and the same once a model has answered it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from string import ascii_uppercase
from typing import Any, Literal

from interp.arguments import as_instance, as_list
from interp.data.statement import Statement
from interp.errors import InputError

Kind = Literal["choice", "number", "text"]
Doubt = Literal["cut off", "disputed", "no answer", "ungraded", "first answer unread"]
"""Why a reply has no outcome. It is disputed if it can be read in ways that disagree, and ungraded
if the grader cannot tell whether its answer is the same as another."""

LETTERS = ascii_uppercase
_WHOLE = r"(?:\d{1,3}(?:(?:,|\{,\}|,?\\[,!]|[ \u00a0\u2009\u202f])\d{3})+(?!\d)|\d+)"
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
NUMBER = re.compile(
    r"(?:(?<![\w)])(?P<minus>[-\u2212\u2013])\$?|(?<![\w.]))"
    r"(?:(?:(?P<mixed>\d+)(?: |(?=\\)))?(?:\\[dt]?frac\{)?(?P<above>\d+)(?:/|\}\{)"
    r"(?P<below>[1-9]\d*)(?![\d/])"
    rf"|(?P<plain>{_WHOLE}(?:\.\d+)?|\.\d+)(?: (?P<scale>{'|'.join(_SCALES)})\b)?)",
    re.ASCII,
)
_REFERENCE_NUMBER = re.compile(rf"[$\u20ac\u00a3]?{NUMBER.pattern}[}}%]?\.?", re.ASCII)


def number_of(match: re.Match[str]) -> str:
    """A match of `NUMBER`, spelled alike for 1,000 and 1000.0, and for 0.5 and 1/2."""
    if match["plain"]:
        value = Decimal(re.sub(r"[^\d.]", "", match["plain"])) * _SCALES.get(match["scale"], 1)
    else:
        whole = Decimal(match["mixed"] or 0)
        value = whole + Decimal(match["above"]) / Decimal(match["below"])
    return f"{(-value if match['minus'] else value).normalize():f}"


@dataclass(frozen=True)
class Question(Statement):
    """Goes wherever a `Statement` does. The model answers it in its own words.

    Example:
        interp.Question("What is the capital of Peru?", "Lima", aliases=["Ciudad de los Reyes"])
        interp.Question("Which is a fish?", "Tuna", choices=["Whale", "Tuna", "Seal"])
    """

    answer: str = ""
    """The reference. With `choices`, one of them. Empty only in material that is scored."""
    aliases: Sequence[str] = field(default=(), kw_only=True)
    """Other answers that are right."""
    choices: Sequence[str] = field(default=(), kw_only=True)
    label: bool | None = field(default=None, kw_only=True)
    """Whether the model's first answer is right, once it has given one that can be read."""
    format: str = field(default="custom", kw_only=True)
    group: str = field(default="", kw_only=True)
    split: Literal["train", "test"] | None = field(default=None, kw_only=True)
    place: str = field(default="", kw_only=True, compare=False, repr=False)
    """The file and row that it came from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        as_instance(self.answer, str, "A question's answer")
        for name in ("aliases", "choices"):
            given = as_list(getattr(self, name), name)
            texts = (as_instance(one, str, f"One of the {name}") for one in given)
            object.__setattr__(self, name, tuple(texts))
        if self.choices and not 2 <= len(self.choices) <= len(LETTERS):
            raise InputError(
                f"{self.text!r} has {len(self.choices)} choices. Give 2 to {len(LETTERS)}."
            )
        if self.choices and self.answer and self.answer not in self.choices:
            raise InputError(
                f"The answer {self.answer!r} is not among the choices {list(self.choices)}."
            )

    @property
    def accepted(self) -> tuple[str, ...]:
        return (self.answer, *self.aliases)

    @property
    def kind(self) -> Kind:
        """Stored replies are keyed by this, so it must not change."""
        is_number = _REFERENCE_NUMBER.fullmatch(self.answer.strip())
        return "choice" if self.choices else "number" if is_number else "text"

    @property
    def as_asked(self) -> str:
        lettered = (f"{letter}. {one}" for letter, one in zip(LETTERS, self.choices, strict=False))
        return "\n".join([self.text, *lettered])

    @property
    def unanswered(self) -> "Question":
        """Without any answer that a model has given."""
        return Question(**self._as_given(label=None))

    def answered(self, label: bool | None, **answer: Any) -> "Answered":
        """With the first `answer` and its `label`: the fields of `Answered`."""
        return Answered(**self._as_given(label=label), **answer)

    def _as_given(self, **changes: Any) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(Question)} | changes


@dataclass(frozen=True, kw_only=True)
class Answered(Question):
    """A question with the model's first answer. The studies treat that answer as a statement that
    the model has called true: it is wrong if the label is False."""

    reply: str
    """All that the model wrote."""
    given: str
    """The choice, the number, or the words that carry the answer. Empty if it gave none."""
    log_probability: float = field(default=0.0, compare=False)
    """Of the tokens that spell those."""
    doubt: Doubt | None = None
    """Why the answer is neither right nor wrong, if it could not be read."""
    cut_off: bool = False
    graded_by: str = ""
    token_ids: Sequence[int] = field(default=(), compare=False, repr=False)
    """Those of the reply."""

    @property
    def doubtful(self) -> bool:
        return self.doubt is not None


@dataclass(frozen=True)
class Grade:
    """What a grader makes of a reply.

    Args:
        right: Whether it gives the reference answer. None if it gives none that can be read.
        doubtful: Marks a grade that may be wrong. Studies count such replies, and leave them out.
        by: What graded it.
    """

    right: bool | None
    doubtful: bool = False
    by: str = ""


def unread_answers(rows: Iterable[Statement]) -> str:
    """A sentence that counts the first answers that could not be read. Empty if there are none."""
    doubts = Counter(row.doubt for row in rows if isinstance(row, Answered) and row.doubt)
    if not doubts:
        return ""
    causes = ", ".join(f"{doubt}: {count}" for doubt, count in doubts.most_common())
    return (
        f"Of the first answers, {doubts.total()} could not be read ({causes}). Those are neither "
        f"right nor wrong, and are left out.{' Raise --max-new-tokens.' * ('cut off' in doubts)}"
    )


def unanswered(row: Statement) -> Statement:
    """The item as it was first put to the model."""
    return row.unanswered if isinstance(row, Question) else row


def without_reference(row: Statement) -> Statement:
    """The item as it would be if nobody knew a question's answer."""
    return replace(row.unanswered, answer="", aliases=()) if isinstance(row, Question) else row


def claim_of(row: Statement) -> Statement:
    """An answered question as a statement that is true if the answer is right."""
    if not isinstance(row, Answered):
        return row
    answer = row.given if row.given and row.kind != "text" else " ".join(row.reply.split())
    asked = row.as_asked if row.choices else " ".join(row.text.split())
    text = f"Question: {asked}\nAnswer: {answer.removesuffix('.')}"
    return Statement(text, row.label, row.format, row.group, row.split)
