"""report.html: the run's facts and each study's section, in one file that works offline."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from interp.results import STAMP
from interp.runs.files import read_browser
from interp.viz.html import render, write_page
from interp.viz.parts import Curve, Replies, Table

COUNTS = ("retractions", "holds", "unparsed")
BUDGET_BYTES = 8_000_000
"""With circuitsvis and every study's figures, this keeps the report under 15 MB."""

_DIGITS = np.frombuffer(b"0123456789abcdefghijklmnopqrstuvwxyz", dtype=np.uint8)

Saved = Mapping[str, Mapping[str, Any]]
"""All of results.json."""


@dataclass
class Section:
    """A study's part of the report, as data, so that showing it again needs none of its code."""

    digest: str = ""
    """Of what it was made from."""
    title: str = ""
    tables: list[Table] = field(default_factory=list)
    captions: dict[str, str] = field(default_factory=dict)
    """Of its figures, by their files' names."""
    replies: list[Replies] = field(default_factory=list)
    headline: dict[str, Curve | str] = field(default_factory=dict)


def write_report_page(folder: Path, results: Saved, sections: Mapping[str, Section]) -> Path:
    browser = read_browser(folder)
    html = render(
        "report.html",
        facts=run_facts(results),
        results=results,
        sections=sections,
        figures={
            name: inline_figures(one.captions, folder / "figures") for name, one in sections.items()
        },
        browser=pack_browser(browser) if browser and browser["trials"] else None,
    )
    return write_page(folder / "report.html", html)


def inline_figures(captions: Mapping[str, str], folder: Path) -> list[dict[str, str]]:
    return [
        {"name": name, "caption": caption, "png": base64.b64encode(png.read_bytes()).decode()}
        for name, caption in captions.items()
        for png in [folder / f"{Path(name).name}.png"]
    ]


def run_facts(results: Saved) -> dict[str, str]:
    """What a reader must know before any finding, by label. An audit has no model."""
    run = results.get("run", {})
    counted = [one for one in results.values() if all(type(one.get(key)) is int for key in COUNTS)]
    sets = dict(run.get("data", {}))
    transcripts = sets.pop("transcripts", None)
    facts = {
        "Model": run.get("model"),
        "Computed on": run.get("device")
        and f"{run['device']}, with {run['dtype']} weights and {run['compute_dtype']} arithmetic",
        "Protocol": _protocols(results),
        "Statements": _counts({n: one["n"] - one.get("questions", 0) for n, one in sets.items()}),
        "Questions": _counts({name: one.get("questions", 0) for name, one in sets.items()}),
        "Transcripts": transcripts and f"{transcripts['n']:,}",
        "Trials": counted and ", ".join(f"{key} {counted[0][key]:,}" for key in COUNTS),
    }
    return {label: str(value) for label, value in facts.items() if value}


def _protocols(results: Saved) -> str:
    """Studies in one folder may have been run under different protocols."""
    studies: dict[str, list[str]] = {}
    for name, found in results.items():
        protocol = found.get("protocol") or found.get(STAMP, {}).get("settings", {}).get("protocol")
        if protocol and name != "run":
            studies.setdefault(str(protocol), []).append(name)
    if len(studies) > 1:
        return "; ".join(f"{name} ({', '.join(keys)})" for name, keys in studies.items())
    return next(iter(studies), "")


def _counts(by_set: Mapping[str, int]) -> str:
    counts = {name.removesuffix("_statements"): n for name, n in by_set.items() if n}
    if len(counts) == 1:
        return f"{sum(counts.values()):,}"
    return ", ".join(f"{n:,} ({name})" for name, n in counts.items())


def pack_browser(data: Mapping[str, Any], budget: int = BUDGET_BYTES) -> dict[str, Any]:
    """trials.json as browser.js reads it. Past the budget, evenly spaced trials are kept."""
    rows = _rows_within(data, budget)
    return {
        "default_layer": data["default_layer"],
        "n_trials": data["n_trials"],
        "transcripts": data.get("transcripts", False),
        "trials": [data["trials"][row] for row in rows],
        "series": [
            {
                **series,
                "scores": [_pack_scores(series["scores"][row]) for row in rows],
                "crossings": [series["crossings"][row] for row in rows],
            }
            for series in data["series"]
        ],
    }


def _pack_scores(probabilities: Sequence[float | int]) -> str:
    """Each probability in thousandths, as two digits of base 36."""
    thousandths = np.rint(np.asarray(probabilities, dtype=float) * 1000).astype(int)
    return str(_DIGITS[np.column_stack(np.divmod(thousandths, 36))].tobytes(), "ascii")


def _rows_within(data: Mapping[str, Any], budget: int) -> list[int]:
    trials, n_series = data["trials"], len(data["series"])
    punctuation_and_crossing = 8
    sizes = np.array(
        [
            len(json.dumps(trial))
            + n_series * (2 * len(trial["tokens"]) + punctuation_and_crossing)
            for trial in trials
        ]
    )
    for count in range(len(trials), 0, -1):
        rows = np.arange(count) * len(trials) // count
        if sizes[rows].sum() <= budget:
            return [int(row) for row in rows]
    return []
