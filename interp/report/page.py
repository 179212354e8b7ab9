"""report.html: the run's facts and each study's section, in one file that works offline."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from interp.report.glossary import Definitions
from interp.report.html import render, write_page
from interp.report.parts import Curve, Replies, Table, Takeaway
from interp.report.token_view import opening_dialogue, pack_token_view
from interp.results import STAMP
from interp.stats.estimate import Estimate
from interp.store.files import REPORT, read_token_view

COUNTS = ("retractions", "holds", "unparsed")
PAGE_BYTES = 14_500_000
LEAST_BYTES_OF_TRIALS = 2_000_000
"""Trials get the room that the figures leave, and at least this."""
_VIEWER_BYTES = 1_400_000

Saved = Mapping[str, Mapping[str, Any]]
"""All of results.json."""


@dataclass
class Section:
    """A study's part of the report, as data, so that showing it again needs none of its code."""

    digest: str = ""
    """Of what it was made from."""
    title: str = ""
    about: str = ""
    takeaway: Takeaway | None = None
    tables: list[Table] = field(default_factory=list)
    captions: dict[str, str] = field(default_factory=dict)
    """Of its figures, by their files' names."""
    checksums: dict[str, int] = field(default_factory=dict)
    """Of those files."""
    replies: list[Replies] = field(default_factory=list)
    headline: dict[str, Curve | str] = field(default_factory=dict)


class Strip(NamedTuple):
    """A takeaway's small figure. Places are percentages of its width."""

    ends: tuple[float, float]
    chance: float
    chance_place: float
    rows: list[tuple[str, Estimate, list[float]]]
    """Each with the places of its value, and of its interval's ends if it has one."""


def write_report_page(folder: Path, results: Saved, sections: Mapping[str, Section]) -> Path:
    figures = {
        name: inline_figures(one.captions, folder / "figures") for name, one in sections.items()
    }
    strips = {name: strip_of(one.takeaway) for name, one in sections.items() if one.takeaway}

    def page(**trials: Any) -> str:
        return render(
            "report.html",
            facts=run_facts(results),
            results=results,
            sections=sections,
            figures=figures,
            strips=strips,
            definitions=Definitions(sections),
            **{"browser": None, "dialogue": None, **trials},
        )

    html, data = page(), read_token_view(folder)
    # Trials whose study has no results any more are of other data. The first release named none.
    if data and data["trials"] and (study := data.get("study")) in ("", *results):
        room = max(
            PAGE_BYTES - _VIEWER_BYTES - len(html.encode(errors="replace")), LEAST_BYTES_OF_TRIALS
        )
        browser = pack_token_view(data, room)
        kept = {trial["row"] for trial in browser["sets"]["greedy"]["trials"]}
        html = page(browser=browser, dialogue=opening_dialogue(data, kept), study=study)
    return write_page(folder / REPORT, html)


def strip_of(takeaway: Takeaway) -> Strip | None:
    rows = [
        (name, one, [number for number in (one.value, one.low, one.high) if number is not None])
        for name, one in takeaway.values.items()
        if isinstance(one, Estimate)
    ]
    if not rows or not rows[0][2]:
        return None
    numbers, chance = [number for *_, own in rows for number in own], takeaway.chance
    reach = max(abs(number - chance) for number in numbers)
    reach = 0.5 if chance == 0.5 >= reach else float(f"{1.06 * reach:.2g}") or 1.0

    low, high = chance - reach, chance + reach
    if chance > 0 and min(numbers) >= 0:  # a rate has no use for the axis below zero
        low = max(low, 0)

    def place(number: float) -> float:
        return round(100 * (number - low) / (high - low), 1)

    placed = [(name, one, list(map(place, own))) for name, one, own in rows if own]
    return Strip((low, high), chance, place(chance), placed)


def inline_figures(captions: Mapping[str, str], folder: Path) -> list[dict[str, str]]:
    def encoded(name: str, suffix: str) -> str:
        return base64.b64encode((folder / f"{Path(name).name}.{suffix}").read_bytes()).decode()

    return [
        {"name": name, "caption": caption, "png": encoded(name, "png"), "pdf": encoded(name, "pdf")}
        for name, caption in captions.items()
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
