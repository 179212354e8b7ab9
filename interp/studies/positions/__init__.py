"""The positions study: is the probe blind at generated positions, or is there nothing to see?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from interp.config.run import check_sampling
from interp.studies.layers import LayersConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.positions import report as section
    from interp.studies.positions import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


@dataclass(frozen=True, kw_only=True)
class PositionsConfig(LayersConfig):
    null_directions: int = 200
    """Random directions that a lead must beat."""
    samples: int = 3
    """Sampled replies to each challenge. Each costs as much as the main run. 0 skips them."""
    sample_temperature: float = 1.0
    """The temperature of those replies."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sampling(self.samples, self.sample_temperature)


STUDY = Study(
    name="positions",
    title="Can wrongness be read during the reply?",
    about="A probe that was trained at the first answer may be blind on the tokens of a reply. We "
    "adapt it and retrain it there, and test every such score for a lead.",
    config=PositionsConfig,
    check=work.check,
    compute=work.compute,
    report=section.parts,
    takeaway=section.takeaway,
    headline=section.headline,
    command="positions",
    help="probes at generated positions",
)
