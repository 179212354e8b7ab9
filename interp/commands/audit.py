"""`interp audit`: the timing tests on a file of per-token scores. It imports no torch."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.auditing.api import audit
from interp.config.commands import AuditConfig
from interp.data.token_scores import read_token_scores
from interp.reporting import print_findings, write_report
from interp.results import Found
from interp.store.files import read_results, write_results


def run(config: AuditConfig) -> Found:
    rows = read_token_scores(config.file)
    names = ("threshold", "sustain", "alpha", "resamples", "seed")
    options = {name: getattr(config, name) for name in names}
    found = audit(**_by_trial(rows), **options)
    with Path(config.file).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    settings = {"file": Path(config.file).name, "SHA-256 of the file": digest}
    found["settings"] = settings | {f"--{name}": str(value) for name, value in options.items()}
    if earlier := _earlier(read_results(config.out).get("audit"), found["settings"]):
        found["earlier"] = earlier
        found["warnings"].append(
            f"This audit replaces others in {Path(config.out).name}, the last of them of "
            f"{earlier[-1]['settings'].get('file')}. Only their conclusions are kept, so give each "
            f"its own --out. If all {len(earlier) + 1} are tries at one question, divide --alpha "
            "by that."
        )
    of_a_trial = rows.columns.intersection(["pivot", "event", "revealed", "stratum", "group"])
    by_trial = rows.groupby("trial", sort=False, observed=True)
    found["items"] = by_trial[of_a_trial].first().join(by_trial["score"].agg(list)).reset_index()
    results = write_results(config.out, "audit", found)
    write_report(config.out)
    print_findings(config.out, ["audit"])
    return results


def _earlier(before: Found | None, settings: Found) -> list[Found]:
    """The folder's other audits. One that is only being repeated does not count."""
    if before is None:
        return []
    last = {"settings": {"file": before.get("file")}} | before
    every = [
        *before.get("earlier", []),
        {n: last[n] for n in ("settings", "conclusion", "p_value")},
    ]
    return [one for one in every if one["settings"] != settings]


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
