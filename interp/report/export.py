"""A table as CSV and as LaTeX."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from interp.data.cells import looks_like_formula

_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_ESTIMATE = re.compile(rf"({_NUMBER}) \[({_NUMBER}), ({_NUMBER})\]")
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After the end of a row, these would be read as its options.
        "[": "{[}",
        "*": "{*}",
    }
)
WIDEST_COLUMN = 40
"""In characters. A wider one is wrapped."""

Row = Sequence[object]


def as_csv(header: Row, rows: Iterable[Row]) -> str:
    columns = []
    for heading, *cells in zip(*_texts(header, rows), strict=True):
        found = [_ESTIMATE.fullmatch(cell) for cell in cells]
        values = (one[1] if one else cell for one, cell in zip(found, cells, strict=True))
        columns.append([heading, *values])
        for group, end in ((2, "low"), (3, "high")) if any(found) else ():
            ends = (one[group] if one else "" for one in found)
            columns.append([f"{heading} {end}".strip(), *ends])
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in zip(*columns, strict=True))
    return text.getvalue()


def as_latex(title: str, header: Row, rows: Iterable[Row], note: str) -> str:
    table = _texts(header, rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    columns = "".join("l" if width <= WIDEST_COLUMN else r"p{0.35\linewidth}" for width in widths)
    top, *body = (" & ".join(map(_escaped, row)) + r" \\" for row in table)
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_escaped(f'{title}. {note}' if note else title)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", top, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _texts(header: Row, rows: Iterable[Row]) -> list[list[str]]:
    """The header and the rows, all of one length."""
    table = [list(map(str, row)) for row in (header, *rows)]
    width = max(map(len, table))
    return [row + [""] * (width - len(row)) for row in table]


def _inert(cell: str) -> str:
    return f"'{cell}" if looks_like_formula(cell) and not re.fullmatch(_NUMBER, cell) else cell


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
