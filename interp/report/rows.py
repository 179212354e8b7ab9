"""A study's results as rows, each of one metric, signal, subset and x.

Results are saved as nested dictionaries. A study's layout says what some of their keys mean, and
any other key is part of a metric's name. `run.estimates()`, the tables and the plots all use these
rows.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from interp.results import STAMP, from_json
from interp.stats.estimate import Estimate

AXES = ("offsets", "positions", "layers")
"""A list of estimates runs along the nearest of these keys."""


class Key(NamedTuple):
    """What a key of a study's results means, at whatever depth it stands.

    The three names are templates, which may use `{key}`, `{signal}` and the keys just beneath. A
    signal replaces the one further out, while metrics and subsets are joined. `Key()` adds nothing.

    Example:
        With the layout {"scorers": Key(below=(Key(signal="{key}"),))}, the value at
        scorers.Mine.window_auc.auc is a row with the signal Mine and the metric window_auc.auc.
    """

    metric: str = ""
    signal: str = ""
    subset: str = ""
    x: str = ""
    """The key that has the x of a list's items: beside a list of numbers, or in each dictionary."""
    below: tuple["Key", ...] = ()
    """What the keys of the next levels are, where they come from the data, as formats do."""


METRIC, SIGNAL, SUBSET = Key(metric="{key}"), Key(signal="{key}"), Key(subset="{key}")
TRAINED_ON = Key(signal="{signal} trained on {key}")
Layout = Mapping[str, Key | None]
"""By key. None leaves out what is no finding, such as the points of a figure."""


class Row(NamedTuple):
    """One result. Its value is an estimate, a number or a word."""

    metric: str = ""
    signal: str = ""
    subset: str = ""
    x: Any = None
    value: Any = None


class Rows(list[Row]):
    """Rows of results, to choose among."""

    @classmethod
    def of(cls, results: Mapping[str, Any], layout: Layout | None = None) -> "Rows":
        left_out = dict.fromkeys([STAMP, "summary", "warnings"])
        return cls(
            _rows(from_json(dict(results)), Row(), {**left_out, **(layout or {})}, Key(), {})
        )

    def where(self, *metrics: str, **wanted: str | Collection[str]) -> "Rows":
        """The rows of these metrics, in their order, with a wanted `signal` or `subset`."""
        allowed = {name: [one] if isinstance(one, str) else one for name, one in wanted.items()}
        rows = [row for row in self if all(getattr(row, n) in own for n, own in allowed.items())]
        return Rows(
            [row for one in metrics for row in rows if row.metric == one] if metrics else rows
        )

    def named(self, **names: str) -> "Rows":
        """The same rows under another `metric`, `signal` or `subset`, which may be templates."""
        filled = ({n: one.format(**row._asdict()) for n, one in names.items()} for row in self)
        return Rows(row._replace(**own) for row, own in zip(self, filled, strict=True))

    def without_few(self, counts: Iterable[Row], least: int) -> "Rows":
        """With a gap wherever one of the `counts` is under `least`: noise would draw the eye."""
        sizes = ((row, getattr(row.value, "n", row.value)) for row in counts)
        few = {(row.signal, row.subset, row.x) for row, size in sizes if size < least}
        return Rows(
            row._replace(value=None) if (row.signal, row.subset, row.x) in few else row
            for row in self
        )

    def __add__(self, other: Any) -> "Rows":  # type: ignore[override]
        return Rows([*self, *other])


def _rows(
    value: Any, row: Row, layout: Layout, meaning: Key, outer: Mapping[str, Any]
) -> Iterator[Row]:
    """`meaning` is that of the key that holds `value`, and `outer` has the lists further out."""
    if isinstance(value, dict):
        axis = next((value[name] for name in AXES if isinstance(value.get(name), list)), None)
        outer = {**outer, **value, "axis": outer.get("axis") if axis is None else axis}
        for name, inner in value.items():
            key = meaning.below[0] if meaning.below else layout.get(name, METRIC)
            if key is None or (inner is axis and axis is not None):
                continue
            key = key._replace(below=meaning.below[1:] or key.below)
            is_records = isinstance(inner, list) and inner and isinstance(inner[0], dict)
            for number, one in enumerate(inner if is_records else [inner], 1):
                named = _named(row, key, name, one if isinstance(one, dict) else {})
                if is_records and (key.x or not key.subset):  # a subset tells them apart too
                    named = named._replace(x=one.get(key.x, number))
                yield from _rows(one, named, layout, key, outer)
    elif isinstance(value, list) and value and (meaning.x or isinstance(value[0], Estimate)):
        xs = outer.get(meaning.x or "axis")
        xs = xs if isinstance(xs, list) and len(xs) >= len(value) else range(len(value))
        yield from (row._replace(x=x, value=one) for x, one in zip(xs, value, strict=False))
    elif value != []:
        yield row._replace(value=value)


def _named(row: Row, key: Key, name: str, beneath: Mapping[str, Any]) -> Row:
    words = defaultdict(str, {name: one for name, one in beneath.items() if one is not None})
    words |= {"key": name, "signal": row.signal}
    metric, signal, subset = (template.format_map(words) for template in key[:3])
    return row._replace(
        metric=".".join(filter(None, [row.metric, metric])),
        signal=signal or row.signal,
        subset=", ".join(filter(None, [row.subset, subset])),
    )
