"""What every study does around its own work."""

from collections.abc import Callable, Mapping
from typing import Any

from interp.config.run import RunConfig
from interp.errors import InputError
from interp.progress import notice
from interp.runs.files import read_results
from interp.runs.run import Run, open_run
from interp.viz.report import write_report
from interp.viz.terminal import print_findings

Study = tuple[Callable[[Run], None], Callable[[Run], dict[str, Any]]]
"""A function that checks the input quickly, and one that computes the results."""


def conduct(config: RunConfig, studies: Mapping[str, Study]) -> dict[str, dict[str, Any]]:
    """Check every study's input before any long work, and save each study as it finishes."""
    if config.layers is not None and not len(config.layers):
        raise InputError("--layers is empty. Name one or more layers, or leave it out for all.")
    with open_run(config) as run:
        for check, _ in studies.values():
            check(run)
        run.begin()
        results = {}
        for key, (_, compute) in studies.items():
            notice(f"Running the {key} study.")
            results[key] = run.save_results(key, compute(run))
        report = write_report(run.folder)
    print_findings({"run": read_results(run.folder)["run"], **results})
    print(f"\nReport: {report}")
    return results
