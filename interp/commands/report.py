"""`interp report`: a run's findings, figures and report again, with no model."""

from interp.config.commands import ReportConfig
from interp.reporting import print_findings, write_report


def run(config: ReportConfig) -> None:
    write_report(config.run, redraw=True)
    print_findings(config.run)
