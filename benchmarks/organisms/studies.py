"""Runs the ordinary commands on an organism's folder."""

import json
import shutil
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.organisms.design import LAYER, Organism
from benchmarks.organisms.language import Language, write_statements
from interp import cli

COMMANDS = {"timing": "timing", "steering": "steer"}


def run_studies(organism: Organism, model: Path, studies: Iterable[str]) -> dict[str, Any]:
    """The run's results. Its folder, its statements and its log go beside the folder `model`."""
    data, run, log = (model.parent / name for name in ("statements.csv", "run", "log.txt"))
    write_statements(data)
    shutil.rmtree(run, ignore_errors=True)  # an earlier run belongs to the model that was replaced
    settings = {
        "--model": model,
        "--data": data,
        "--out": run,
        "--layer": LAYER,
        "--seed": organism.seed,
        "--max-new-tokens": Language(organism.lead).starts.stop + 1,
        "--device": "cpu",
    }
    flags = [str(part) for setting in settings.items() for part in setting]
    try:
        with log.open("w") as file, redirect_stdout(file), redirect_stderr(file):
            for study in studies:
                cli.main([COMMANDS[study], *flags])
    except SystemExit as stop:
        raise RuntimeError(f"A command refused {organism}:\n{log.read_text()}") from stop
    results: dict[str, Any] = json.loads((run / "results.json").read_text())
    return results
