"""What a reader must know before any finding: the model, the protocol and the counts."""

from collections.abc import Mapping
from typing import Any

from interp.viz.sections import SECTIONS


def run_facts(results: Mapping[str, Any]) -> dict[str, str]:
    """By label, leaving out what the run lacks: an audit has no model."""
    run = results.get("run", {})
    facts = {
        "Model": run.get("model"),
        "Computed on": _hardware(run),
        "Protocol": _protocols(results),
        "Statements": _statements(run.get("data", {})),
        "Trials": _trials(results),
    }
    return {label: str(value) for label, value in facts.items() if value}


def _hardware(run: Mapping[str, Any]) -> str:
    if not run.get("device"):
        return ""
    return f"{run['device']}, with {run['dtype']} weights and {run['compute_dtype']} arithmetic"


def _protocols(results: Mapping[str, Any]) -> str:
    """Studies in one folder may have been run under different protocols."""
    studies: dict[str, list[str]] = {}
    for key in SECTIONS:
        if protocol := results.get(key, {}).get("protocol"):
            studies.setdefault(protocol, []).append(key)
    if len(studies) > 1:
        return "; ".join(f"{name} ({', '.join(keys)})" for name, keys in studies.items())
    return next(iter(studies), "")


def _statements(sets: Mapping[str, Any]) -> str:
    if len(sets) == 1:
        return f"{next(iter(sets.values()))['n']:,}"
    return ", ".join(
        f"{entry['n']:,} ({name.removesuffix('_statements')})" for name, entry in sets.items()
    )


def _trials(results: Mapping[str, Any]) -> str:
    timing = results.get("timing", {})
    outcomes = ("retractions", "holds", "unparsed")
    return ", ".join(f"{outcome} {timing[outcome]:,}" for outcome in outcomes if outcome in timing)
