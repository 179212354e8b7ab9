"""`interp audit`: the timing tests on a file of per-token scores. It imports no torch."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.auditing.api import audit
from interp.auditing.report import settings_of
from interp.auditing.results import EarlierAudit
from interp.commands import AuditConfig
from interp.data.token_scores import read_token_scores
from interp.runs.files import read_results, write_results
from interp.studies.reporting import print_findings, write_report


def run(config: AuditConfig) -> dict[str, Any]:
    found = audit(
        **_by_trial(read_token_scores(config.file)),
        threshold=config.threshold,
        sustain=config.sustain,
        alpha=config.alpha,
        resamples=config.resamples,
        seed=config.seed,
    )
    with Path(config.file).open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    source = {"file": Path(config.file).name, "resamples": config.resamples, "seed": config.seed}
    results = {**found, **source, "sha256": sha256}
    if earlier := _earlier(read_results(config.out).get("audit"), results):
        warning = (
            f"This audit replaces others in {Path(config.out).name}, the last of them of "
            f"{earlier[-1]['settings'].get('file')}. Only their conclusions are kept, so give each "
            f"its own --out. If all {len(earlier) + 1} are tries at one question, divide --alpha "
            "by that."
        )
        results |= {"earlier": earlier, "warnings": [*found["warnings"], warning]}
    results = write_results(config.out, "audit", results)
    write_report(config.out)
    print_findings(config.out, ["audit"])
    return results


def _earlier(before: Any, now: Any) -> list[EarlierAudit]:
    """The folder's other audits. One that is only being repeated does not count."""
    if before is None:
        return []
    last: EarlierAudit = {
        "settings": settings_of(before),
        "conclusion": before["conclusion"],
        "p_value": before["p_value"],
    }
    return [
        one for one in [*before.get("earlier", []), last] if one["settings"] != settings_of(now)
    ]


def _by_trial(rows: pd.DataFrame) -> dict[str, Any]:
    """Keywords for `audit`, from rows that are sorted by trial."""
    starts = np.flatnonzero(~rows["trial"].duplicated())

    def by_trial(values: Any) -> list[np.ndarray]:
        return np.split(values.to_numpy(), starts[1:])

    of_a_token = {"scores": "score", "positions": "position", "tokens": "token"}
    of_a_trial = {"pivots": "pivot", "events": "event", "groups": "group", "strata": "stratum"}
    of_a_trial["revealed"] = "revealed"
    columns = {name: rows[column] for name, column in of_a_token.items() if column in rows}
    if nulls := [column for column in rows if column.startswith("null_")]:
        columns["nulls"] = rows[nulls]
    keywords: dict[str, Any] = {name: by_trial(values) for name, values in columns.items()}
    keywords["baselines"] = {
        column.removeprefix("baseline_"): by_trial(rows[column])
        for column in rows
        if column.startswith("baseline_")
    }
    return keywords | {
        name: rows[column].to_numpy()[starts]
        for name, column in of_a_trial.items()
        if column in rows
    }
