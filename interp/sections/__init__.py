"""What each built-in study shows: its rows of estimates, its answer, its tables and its plots.

A module here has a `TITLE`, an `ABOUT`, a `LAYOUT` for `Rows` (or its own `rows_of`), and the
`report`, `takeaway` and `headline` of a `Study`. It reads saved results, and needs no torch.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import pandas as pd

from interp.config.studies import BUILT_IN
from interp.report.rows import Rows
from interp.stats.estimate import Estimate

COLUMNS = ["study", "metric", "signal", "subset", "x", "value", "low", "high", "n"]


def estimates_of(results: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """A row for each number of each study. Each item of a plain list has its place as x."""
    table = []
    for study, found in results.items():
        for *names, x, value in _rows(study, found):
            for at, one in enumerate(value) if isinstance(value, list) else [(x, value)]:
                if isinstance(one, Estimate):
                    table.append([study, *names, at, one.value, one.low, one.high, one.n])
                elif type(one) in (int, float):
                    table.append([study, *names, at, one, None, None, None])
    rows = pd.DataFrame(table, columns=COLUMNS)
    rows["x"] = pd.to_numeric(rows["x"], errors="coerce")
    return rows.astype(dict.fromkeys(["x", "value", "low", "high"], float) | {"n": "Int64"})


def _rows(study: str, found: Mapping[str, Any]) -> Rows:
    """An outside study has no layout, so its keys only make up the names of metrics."""
    section = import_module(f"{__name__}.{study}") if study in BUILT_IN else None
    if section and hasattr(section, "rows_of"):
        return Rows(section.rows_of(found))
    return Rows.of(found, section.LAYOUT if section else {})
