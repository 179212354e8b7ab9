"""The `interp` command. It imports a command's work only to run it, so that help is instant."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from interp.config import commands
from interp.config.studies import BUILT_IN, PapersConfig
from interp.errors import friendly
from interp.flags import read_config
from interp.study import Study, run_studies

STUDIES = {
    "run": (["transfer", "layers", "timing"], "transfer, layers and timing, then the report"),
    "transfer": (["transfer"], "does a probe carry over formats?"),
    "layers": (["layers"], "where can a wrong answer be read, and by what?"),
    "guard": (["guard"], "which answers can be accepted, at a certified risk?"),
    "timing": (["timing"], "does the probe lead a retraction?"),
    "positions": (["positions"], "probes at generated positions"),
    "lens": (["lens"], "the verdict's margin by layer and token"),
    "steer": (["steering"], "does the direction cause anything?"),
    "reasoning": (["reasoning"], "when does a solution show that it is going wrong?"),
    "replay": (["replay"], "probe labelled transcripts"),
}
"""By command: the studies that it runs, and its line of help."""
OTHERS = {
    "report": (commands.ReportConfig, "write a run's report again, with no model"),
    "compare": (commands.CompareConfig, "set runs side by side"),
    "data": (commands.DataConfig, "show how a file of data is read"),
    "score": (commands.ScoreConfig, "score statements or questions with a saved probe or guard"),
    "audit": (commands.AuditConfig, "test the timing of any per-token scores"),
}
"""By command: its settings, and its line of help. Each is a module in `interp.commands`."""


@friendly
def main(argv: Sequence[str] | None = None) -> None:
    """Run the command that `argv` gives, by default this process's own."""
    if argv is None:
        # The libraries make a million objects, and collecting among them would take seconds.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="interp",
        description="Does a language model know when it is wrong, and can that be read in time?",
        epilog="`interp COMMAND --help` lists a command's flags.",
    )
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, about) in {**STUDIES, **OTHERS}.items():
        choices.add_parser(name, help=about)
    command, flags = parser.parse_args(argv[:1]).command, argv[1:]
    if command in OTHERS:
        settings: object = read_config(OTHERS[command][0], flags, f"interp {command}")
        import_module(f"interp.commands.{command}").run(settings)
    else:
        names, _ = STUDIES[command]
        kind = PapersConfig if command == "run" else BUILT_IN[names[0]]
        config = read_config(kind, flags, f"interp {command}")
        run_studies(config, [Study.built_in(name) for name in names])
