"""The settings of `interp data` and `interp score`."""

from dataclasses import dataclass
from pathlib import Path

from interp.config.model import EngineName
from interp.config.run import Columns


@dataclass(frozen=True, kw_only=True)
class DataConfig(Columns):
    """Print a file's statements as they are read, as CSV."""

    file: str
    """A file of labelled statements, or the name of a built-in set."""
    seed: int = 42
    """Seeds a built-in set."""
    spreadsheet: bool = False
    """Put an apostrophe before text that a spreadsheet would run as a formula."""


@dataclass(frozen=True, kw_only=True)
class ScoreConfig(Columns):
    """Score statements with a saved probe, as CSV."""

    probe: Path
    """A saved probe, such as one in a run's probes folder."""
    file: str
    """A file of statements, labelled or not, or the name of a built-in set."""
    seed: int = 42
    """Seeds a built-in set."""
    spreadsheet: bool = True
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    model: str | None = None
    """Where the probe's model is, if it has moved. Default: as the probe records."""
    device: str = "auto"
    """auto (CUDA, or else the CPU), cpu, mps, cuda:1, or several GPUs as cuda:0,cuda:1."""
    dtype: str | None = None
    """The weights' dtype. Default: as the probe records."""
    compute_dtype: str | None = None
    """The dtype of the arithmetic. Default: as the probe records."""
    engine: EngineName = "auto"
    """HookedTransformer, or TransformerBridge for architectures that it lacks."""
