"""The report's terms, so that each can be defined where it first appears."""

import re
import tomllib
from collections.abc import Collection
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Term(NamedTuple):
    name: str
    means: str
    found_by: re.Pattern[str]


@cache
def glossary(of_an_audit: bool = False) -> list[Term]:
    """An audit's events can be anything, so there some terms have a wider meaning."""
    listed = tomllib.loads(files("interp.report").joinpath("glossary.toml").read_text("utf-8"))
    entries = listed["terms"] | {code: {"means": m} for code, m in listed["conclusions"].items()}
    return [
        Term(name, means, re.compile(rf"(?<!\w)(?:{words})(?!\w)", re.I | re.M))
        for name, entry in entries.items()
        for words in [entry.get("found_by", f"{re.escape(name)}s?")]
        for means in [entry.get("in_an_audit" if of_an_audit else "means", entry["means"])]
    ]


class Definitions:
    """Follows a page from its top, and remembers which terms its reader has met."""

    def __init__(self, studies: Collection[str] = ()) -> None:
        self._terms = glossary(set(studies) == {"audit"})
        self._met: set[str] = set()

    def new_in(self, text: str, folded: bool = False) -> list[Term]:
        """In their order in `text`. A reader may skip what is `folded`, so that is not met."""
        places = {
            term: found.start()
            for term in self._terms
            if term.name not in self._met and (found := term.found_by.search(text))
        }
        if not folded:
            self._met |= {term.name for term in places}
        return sorted(places, key=places.__getitem__)
