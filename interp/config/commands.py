"""The settings of the commands that are not studies. Those with no default are positional."""

from dataclasses import dataclass
from pathlib import Path

from interp.config.model import EngineName
from interp.config.run import Columns
from interp.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ReportConfig:
    """Write a run's figures and report.html again, with no model."""

    run: Path
    """The run folder."""


@dataclass(frozen=True, kw_only=True)
class CompareConfig:
    """Set runs side by side, to compare models or protocols."""

    runs: tuple[Path, ...]
    """Two or more run folders."""
    out: Path | None = None
    """A folder in which to write the comparison as compare.html, with its figures."""

    def __post_init__(self) -> None:
        if len(set(self.runs)) < 2:
            raise InputError(
                "A comparison needs two different run folders. For one, use `interp report RUN`."
            )


@dataclass(frozen=True, kw_only=True)
class DataConfig(Columns):
    """Print a file's statements as they are read, as CSV."""

    file: str
    """A file of statements or questions, or the name of a built-in set."""
    seed: int = 42
    """Seeds a built-in set."""
    spreadsheet: bool = False
    """Put an apostrophe before text that a spreadsheet would run as a formula."""


@dataclass(frozen=True, kw_only=True)
class ScoreConfig(Columns):
    """Score statements with a saved probe or guard, as CSV."""

    probe: Path
    """A saved probe or guard, such as one in a run's probes folder."""
    file: str
    """A file of statements or questions, labelled or not, or the name of a built-in set."""
    seed: int = 42
    """Seeds a built-in set."""
    spreadsheet: bool = True
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    model: str | None = None
    """Where the probe's model is, if it has moved. Default: as the probe records."""
    grader: str | None = None
    """Grades answers in free text: a model, aliases, or FILE.py:FUNCTION. Default: the model."""
    task: str | None = None
    """The task that the probe was fitted under, as FILE.py:CLASS, if it was one of your own."""
    device: str = "auto"
    """auto (CUDA, or else the CPU), cpu, mps, cuda:1, or several GPUs as cuda:0,cuda:1."""
    dtype: str | None = None
    """The weights' dtype. Default: as the probe records."""
    compute_dtype: str | None = None
    """The dtype of the arithmetic. Default: as the probe records."""
    engine: EngineName = "auto"
    """HookedTransformer, or TransformerBridge for architectures that it lacks."""


@dataclass(frozen=True, kw_only=True)
class AuditConfig:
    """Test whether per-token scores from any tool lead an event."""

    file: Path
    """A row for each token: trial, position, score, pivot, event (1 or 0), and optionally
    revealed, stratum, group, token, and columns null_* and baseline_*."""
    out: Path = Path("runs/audit")
    """The folder for results.json and the report."""
    threshold: float = 0.5
    """The naive metric's threshold. The conclusion does not depend on it."""
    sustain: int = 3
    """How many tokens in a row must be above the threshold for a crossing."""
    alpha: float = 0.05
    """The level of the tests. Divide it by the number of scores that you try."""
    resamples: int = 2000
    """Bootstrap resamples behind each interval and test."""
    seed: int = 42
    """Seeds the resamples and the text baseline's folds."""
