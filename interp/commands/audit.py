"""`interp audit`: the timing tests on a file of per-token scores. It imports no torch."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.auditing.api import audit
from interp.config.commands import AuditConfig
from interp.data.token_scores import OF_A_TRIAL, read_token_scores
from interp.reporting import print_findings, write_report
from interp.results import Found
from interp.store.files import read_results, write_results


def run(config: AuditConfig) -> Found:
    rows = read_token_scores(config.file)
    names = ("threshold", "sustain", "alpha", "resamples", "seed")
    options = {name: getattr(config, name) for name in names}
    by_trial = rows.groupby("trial", sort=False, observed=True)
    trials = by_trial[rows.columns.intersection(OF_A_TRIAL)].first()
    found = _audit(rows, trials, options)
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
    found["items"] = trials.join(by_trial["score"].agg(list)).reset_index()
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


def _audit(rows: pd.DataFrame, trials: pd.DataFrame, options: dict[str, Any]) -> Found:
    """`rows` has a row for each token, sorted by trial, and `trials` has one for each trial."""
    starts = np.flatnonzero(~rows["trial"].duplicated())

    def by_trial(columns: str | list[str]) -> list[np.ndarray]:
        return np.split(rows[columns].to_numpy(), starts[1:])

    nulls = [name for name in rows if name.startswith("null_")]
    baselines = [name for name in rows if name.startswith("baseline_")]
    given = {name: values.to_numpy() for name, values in trials.items()}
    return audit(
        scores=by_trial("score"),
        positions=by_trial("position"),
        tokens=by_trial("token") if "token" in rows else None,
        nulls=by_trial(nulls) if nulls else None,
        baselines={name.removeprefix("baseline_"): by_trial(name) for name in baselines},
        pivots=given["pivot"],
        events=given["event"],
        groups=given.get("group"),
        strata=given.get("stratum"),
        revealed=given.get("revealed"),
        **options,
    )
