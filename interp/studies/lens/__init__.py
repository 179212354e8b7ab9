"""The lens study: at which layer, and at which token, does the verdict show?"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from interp.studies.layers import LayersConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.lens import report as section
    from interp.studies.lens import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


@dataclass(frozen=True, kw_only=True)
class LensConfig(LayersConfig):
    lens_texts: tuple[str, ...] = field(default=(), metadata={"paths": True})
    """UTF-8 text files to fit the tuned lens to. Default: a third of the run's own transcripts."""
    lens_tokens: int = 4096
    """Fit the tuned lens to at most this many distinct tokens."""
    lens_steps: int = 8
    """Batches of 128 tokens for each translator, after its closed-form start."""


STUDY = Study(
    name="lens",
    title="At which layer does the verdict form?",
    about="Two lenses read the margin from each layer. These figures describe, and test nothing.",
    config=LensConfig,
    check=work.check,
    compute=work.compute,
    report=section.parts,
    takeaway=section.takeaway,
    headline=section.headline,
    command="lens",
    help="the verdict's margin by layer and token",
)
