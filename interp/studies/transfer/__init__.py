"""The transfer study: does a probe trained on one format of statement read another?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from interp.arguments import as_choice
from interp.config.protocol import Placement
from interp.config.run import RunConfig
from interp.errors import InputError
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.transfer import report as section
    from interp.studies.transfer import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


@dataclass(frozen=True, kw_only=True)
class TransferConfig(RunConfig):
    placement: Placement = "plain"
    """Where the statement goes: after the instruction with no chat template, at the start of the
    assistant's turn, inside the user's, or bare, with no instruction."""
    source_format: str | None = None
    """The format that the headline probe trains on. Default: arithmetic, or else the first."""
    target_format: str | None = None
    """The format that it is carried to. Default: capitals, or else the next."""
    train_on: tuple[str, ...] = ()
    """Several formats for the headline probe to train on together, in place of --source-format."""
    top_k: int = 50
    """How many next-token probabilities are kept for each statement."""
    probe_tokens: int = 50
    """How many tokens the token probe selects."""
    test_size: float = 0.2
    """The share of the source format that the as-published split holds out."""
    split_repeats: int = 3
    """How many times the corrected transfer matrix deals the groups into new folds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.placement, Placement, "--placement")
        if not 0 < self.test_size < 1:
            raise InputError(f"--test-size is {self.test_size}. Give a share between 0 and 1.")
        if self.train_on and self.source_format:
            raise InputError(
                "--train-on and --source-format both say what to train on. Give one, and clear the "
                "other with `--source-format None` or an empty `--train-on`."
            )
        if self.target_format in self.train_on:
            raise InputError(
                f"--target-format is {self.target_format!r}, which --train-on names too. "
                "Choose a format that is not trained on."
            )
        if self.source_format is not None and self.source_format == self.target_format:
            raise InputError(
                f"--source-format and --target-format are both {self.source_format!r}. "
                "Name two different formats."
            )


STUDY = Study(
    name="transfer",
    title="Does a probe for truth carry over to other kinds of statement?",
    about="A probe learns to tell true statements from false ones in one format, and is then tried "
    'on another. This follows the paper "Error Awareness Is Format-Specific", in which a token '
    "probe on Qwen2.5-7B fell from an AUC of 0.97 on sums to 0.65 on capital cities.",
    config=TransferConfig,
    check=work.check,
    compute=work.compute,
    report=section.parts,
    takeaway=section.takeaway,
    headline=section.headline,
    command="transfer",
    help="does a probe carry over formats?",
)
