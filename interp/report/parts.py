"""What a study's section of the report is made of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from interp.arguments import as_float, as_instance, as_name, plain, wrong_type
from interp.disk import write_atomically
from interp.report.export import as_csv, as_latex
from interp.report.tokens import TokenView
from interp.results import from_json
from interp.stats.estimate import Estimate

LONGEST_LIST = 12


@dataclass(frozen=True)
class Table:
    """A table. Its cells may be text, numbers or estimates."""

    title: str
    header: Sequence[object]
    rows: Iterable[Sequence[object]]
    note: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "header", [cell(heading) for heading in self.header])
        object.__setattr__(self, "rows", [[cell(value) for value in row] for row in self.rows])

    def to_csv(self) -> str:
        """For a spreadsheet. An interval's ends get columns of their own."""
        return as_csv(self.header, self.rows)

    def to_latex(self) -> str:
        """One or more `table` environments that fit a column of a paper. They need booktabs."""
        return as_latex(self.title, self.header, self.rows, self.note)


@dataclass(frozen=True)
class Plot:
    """A matplotlib figure. `name` is for its files, and has no suffix."""

    name: str
    caption: str
    figure: Figure

    def __post_init__(self) -> None:
        as_name(self.name, "A plot's name")
        if not isinstance(self.figure, Figure):
            raise wrong_type(self.figure, "The figure", "a matplotlib figure, such as axes.figure")

    def save(self, folder: Path | str) -> None:
        """Write a PNG and a PDF file to `folder`."""
        png, pdf = BytesIO(), BytesIO()
        self.figure.savefig(png, format="png", dpi=200)
        self.figure.set_layout_engine(None)  # laying it out again would take as long as drawing it
        # Publishers refuse Type 3 fonts. Without a date, the same results give the same file.
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        write_atomically(Path(folder, f"{self.name}.png"), png.getvalue())
        write_atomically(Path(folder, f"{self.name}.pdf"), pdf.getvalue())


@dataclass(frozen=True)
class Replies:
    """Rows of replies, coloured token by token. A row is a heading and a view from `show_tokens`,
    whose texts stand side by side."""

    title: str
    rows: Sequence[tuple[str, TokenView]]
    note: str = ""

    @property
    def colours(self) -> dict[str, object]:
        return sum((view for _, view in self.rows), TokenView(())).colours


@dataclass(frozen=True)
class Takeaway:
    """A study's line on the report's first screen.

    Example:
        interp.Takeaway("Yes", "AUC for a wrong answer", {"the probe": auc, "the text": baseline})
    """

    answer: str
    """To the study's title, in a few words."""
    measure: str = ""
    """What the values are."""
    values: Mapping[str, Estimate | float] = field(default_factory=dict)
    """By name. The first is the estimate, the second its baseline, and any others are controls."""
    chance: float = 0.5
    """The value that means nothing was found. At 0.5 the figure runs from 0 to 1."""
    note: str = ""

    def __post_init__(self) -> None:
        for name in ("answer", "measure", "note"):
            as_instance(getattr(self, name), str, f"A takeaway's {name}")
        if not isinstance(self.values, Mapping):
            raise wrong_type(self.values, "A takeaway's values", "a dictionary of numbers by name")
        estimates = {str(name): _as_estimate(value, name) for name, value in self.values.items()}
        object.__setattr__(self, "values", estimates)

    @property
    def sentence(self) -> str:
        """The answer, with the estimate and its baseline, which is chance if there is no other."""
        shown = [(name, _as_estimate(one, name)) for name, one in self.values.items()]
        if not shown or shown[0][1].value is None:
            return f"{self.answer}."
        baselines = [f"{one:.2f} for {name}" for name, one in shown[1:] if one.value is not None]
        baseline = next(iter(baselines), f"{self.chance:g} by chance")
        measure = self.measure or "value"
        return f"{self.answer}: the {measure} is {shown[0][1]:.2f}, against {baseline}."


def _as_estimate(value: object, name: object) -> Estimate:
    if isinstance(value, Estimate):
        return value
    if value is None or not math.isfinite(number := as_float(value, f"The value of {name}")):
        return Estimate.undefined("it is not a number")
    return Estimate(number, None, None, 0)


@dataclass(frozen=True)
class Curve:
    """AUCs along an axis. `interp compare` lays the runs' curves over one another."""

    x: Sequence[float]
    aucs: Sequence[Estimate]
    x_label: str
    y_label: str
    caption: str = ""
    by_layer: bool = False
    """Whether `x` holds layers, which are shown as depths so that models of any size line up."""


Part = Table | Plot | Replies
Headline = Mapping[str, object]
"""By label, a study's main values and curves, for `interp compare`."""


def as_label(setting: str) -> str:
    """A setting's name as a cell. A spreadsheet would run one that starts with a dash."""
    return f"flag {setting}" if setting.startswith("--") else setting


def cell(value: object) -> str:
    """An estimate, number, word or list, as a table shows it."""
    value = from_json(plain(value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        more = [f"and {len(value) - LONGEST_LIST} more"] * (len(value) > LONGEST_LIST)
        return ", ".join([*map(cell, value[:LONGEST_LIST]), *more]) or "none"
    if isinstance(value, float) and math.isnan(value):
        return "undefined"
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) >= 0.0005 or not value else f"{value:.1e}"
    return "undefined" if value is None else str(value)
