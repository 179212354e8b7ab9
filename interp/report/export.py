"""A table as CSV, and as LaTeX that can be read in one column of a paper."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from anyascii import anyascii

from interp.data.cells import looks_like_formula

_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_ESTIMATE = re.compile(rf"({_NUMBER}) \[({_NUMBER}), ({_NUMBER})\](?: at ([\d.]+%))?")
_WORD = re.compile(rf"\[{_NUMBER}, {_NUMBER}\]|\S+")
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        " ": "~",
        # After the end of a row, these would be read as its options.
        "[": "{[}",
        "*": "{*}",
    }
)
# Sizes are in characters and lines of \footnotesize, for a column of about 8 by 20 cm.
LINE, GAP, PAGE_LINES = 50, 2, 42
LONGEST_WORD, WIDEST_CELL, WIDEST_NAME = 14, 30, 16

Row = Sequence[object]
Texts = list[list[str]]


def as_csv(header: Row, rows: Iterable[Row]) -> str:
    columns = []
    for heading, *cells in zip(*_texts(header, rows), strict=True):
        found = [_ESTIMATE.fullmatch(cell) for cell in cells]
        values = (one[1] if one else cell for one, cell in zip(found, cells, strict=True))
        columns.append([heading, *values])
        for group, part in enumerate(("low", "high", "level"), 2):
            if any(one and one[group] for one in found):
                parts = (one[group] or "95%" if one else "" for one in found)
                columns.append([f"{heading} {part}".strip(), *parts])
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in zip(*columns, strict=True))
    return text.getvalue()


def as_latex(title: str, header: Row, rows: Iterable[Row], note: str) -> str:
    """Nothing is shrunk. Cells wrap, and a table that is still too wide or long is continued."""
    table = [list(map(_in_ascii, row)) for row in _texts(header, rows)]
    floats: list[list[str]] = []
    room = 0
    for lines, height in _tabulars(table):
        if height > room:
            floats.append([])
            room = PAGE_LINES
        floats[-1] += lines
        room -= height
    stop = "" if title.endswith("?") else "."
    captions = [f"{title}{stop} {note}" if note else title, *[f"{title} (continued)"] * len(floats)]
    return "".join(
        "\n".join(
            [
                r"\begin{table}",
                r"\centering\footnotesize\setlength\tabcolsep{4pt}",
                r"\def\wrap{\raggedright\exhyphenpenalty10000\let\\\tabularnewline}",
                rf"\caption{{{_escaped(_in_ascii(caption))}}}\smallskip",
                *lines,
                "\\end{table}\n",
            ]
        )
        for caption, lines in zip(captions, floats, strict=False)
    )


def _tabulars(table: Texts) -> Iterator[tuple[list[str], int]]:
    """Parts of the table that each fit a column, with their heights. Every part has the column
    that names a row, and any columns before that become headings over their rows."""
    header, *body = table
    needs = [_width_needed(column) + GAP for column in zip(*table, strict=True)]
    if not needs:
        needs, header, body = [GAP], [""], [[""] for _ in body]
    name = 0
    if sum(needs) > LINE:
        name = _naming_column(body, len(needs))
        needs[name] = min(needs[name], WIDEST_NAME + GAP)
    blocks = [[name]]
    for at in range(name + 1, len(needs)):
        if len(blocks[-1]) > 1 and sum(needs[one] for one in [*blocks[-1], at]) > LINE:
            blocks.append([name])
        blocks[-1].append(at)
    for block in blocks:
        widths = [needs[at] * LINE / sum(needs[one] for one in block) for at in block]
        groups: dict[str, Texts] = {"": []}
        for row in body:
            if len(blocks) == 1 or any(row[at] for at in block[1:]):
                heading = ", ".join(filter(None, row[:name]))
                groups.setdefault(heading, []).append([row[at] for at in block])
        yield from _pages([header[at] for at in block], groups, widths)


def _naming_column(body: Texts, width: int) -> int:
    """The first column, at most the third, that with those before it tells every row apart."""
    for at in range(width - 1):
        if len({tuple(row[: at + 1]) for row in body}) == len(body):
            return min(at, 2)
    return 0


def _pages(
    header: list[str], groups: dict[str, Texts], widths: list[float]
) -> Iterator[tuple[list[str], int]]:
    """Some columns as `tabular`s of at most a page. `groups` has rows under their headings."""

    def height_of(row: list[str]) -> int:
        each = zip(row, widths, strict=True)
        return max(len(textwrap.wrap(cell, max(int(width) - GAP, 1))) or 1 for cell, width in each)

    def line(row: list[str]) -> str:
        cells = (
            r"\wrap " * (len(cell) > LONGEST_WORD or " " in cell) + _escaped(cell) for cell in row
        )
        return " & ".join(cells) + r" \\" + r" \addlinespace[2pt]" * (height_of(row) > 1)

    def column(width: float) -> str:
        return rf"p{{\dimexpr{width / LINE - 0.001:.3f}\linewidth-2\tabcolsep}}"

    top = [rf"\begin{{tabular}}{{{''.join(map(column, widths))}}}", r"\toprule", line(header)]
    bottom, empty = [r"\bottomrule", r"\end{tabular}\par\medskip"], height_of(header) + 2
    lines: list[str] = []
    height = empty
    for heading, rows in groups.items():
        for number, row in enumerate(rows):
            if lines and height + height_of(row) + 2 > PAGE_LINES:
                yield [*top, r"\midrule", *lines, *bottom], height
                lines, height = [], empty
            if heading and not (number and lines):
                span = rf"\multicolumn{{{len(row)}}}{{{column(LINE)}}}"
                lines.append(rf"\addlinespace{span}{{\wrap\itshape {_escaped(heading)}}} \\")
                height += 1 + len(textwrap.wrap(heading, LINE))
            lines.append(line(row))
            height += height_of(row)
    yield [*top, r"\midrule", *lines, *bottom], height


def _width_needed(column: Sequence[str]) -> int:
    """Enough for each of its words and intervals, and for its longest cell in three lines."""
    words = (word for cell in column for word in _WORD.findall(cell))
    sizes = [len(word) if _is_whole(word) else LONGEST_WORD for word in words]
    return max([*sizes, min(max(map(len, column)) // 3, WIDEST_CELL)])


def _is_whole(word: str) -> bool:
    return len(word) <= LONGEST_WORD or " " in word or bool(re.fullmatch(_NUMBER, word))


def _texts(header: Row, rows: Iterable[Row]) -> Texts:
    """The header and the rows, all of one length."""
    table = [list(map(str, row)) for row in (header, *rows)]
    width = max(map(len, table))
    return [row + [""] * (width - len(row)) for row in table]


def _inert(cell: str) -> str:
    return f"'{cell}" if looks_like_formula(cell) and not re.fullmatch(_NUMBER, cell) else cell


def _in_ascii(text: str) -> str:
    """pdfLaTeX stops at a character that its fonts lack, so each is spelled in those it has."""
    return " ".join(re.findall(r"[!-~]+", anyascii(text)))


def _escaped(text: str) -> str:
    def pieces(word: str) -> list[str]:
        return [word] if _is_whole(word) else re.findall(r".{1,4}", word)

    words = (pieces(word) for word in _WORD.findall(text))
    return " ".join(r"\allowbreak{}".join(one.translate(_LATEX) for one in own) for own in words)
