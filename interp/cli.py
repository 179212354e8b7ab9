"""The `interp` command. It imports a command's work only to run it, so that help is instant."""

import argparse
import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interp import commands
from interp.config.run import RunConfig
from interp.errors import friendly
from interp.studies import papers
from interp.studies.study import BUILT_IN, Deferred, Study, parse


class Command(NamedTuple):
    config: type
    run: Callable[[Any], object]
    help: str


_STUDIES = [Study.built_in(name) for name in BUILT_IN]
_OTHERS = {
    "report": (commands.ReportConfig, "write a run's report again, with no model"),
    "compare": (commands.CompareConfig, "set runs side by side"),
    "data": (commands.DataConfig, "show how a file of data is read"),
    "score": (commands.ScoreConfig, "score statements or questions with a saved probe"),
    "audit": (commands.AuditConfig, "test the timing of any per-token scores"),
}
COMMANDS = {
    "run": Command(papers.PapersConfig, papers.run, "transfer, layers and timing, then the report"),
    **{one.command: Command(one.config, one.run, one.help) for one in _STUDIES if one.command},
    **{
        name: Command(config, Deferred(f"interp.commands.{name}").run, about)
        for name, (config, about) in _OTHERS.items()
    },
}


@friendly
def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:  # the process is ours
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
    for name, command in COMMANDS.items():
        choices.add_parser(name, help=command.help)
    name = parser.parse_args(argv[:1]).command
    COMMANDS[name].run(_config(COMMANDS[name].config, argv[1:], f"interp {name}"))


def _config(kind: type, argv: list[str], prog: str) -> Any:
    import tyro

    if issubclass(kind, RunConfig):
        return parse(kind(), argv, prog)
    options = (tyro.conf.PositionalRequiredArgs, tyro.conf.PositionalMetavarFromFieldName)
    return tyro.cli(kind, args=argv, prog=prog, config=options)
