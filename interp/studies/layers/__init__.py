"""The layers study: where, and how well, can a probe read that the first verdict is wrong?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from interp.config.run import RunConfig
from interp.errors import InputError
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.layers import report as section
    from interp.studies.layers import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


@dataclass(frozen=True, kw_only=True)
class LayersConfig(RunConfig):
    """Every study that uses the wrongness probe takes these settings too."""

    layer: int | None = None
    """The wrongness probe's layer. Default: chosen on held-out first-turn data."""
    answer_samples: int = 5
    """Sampled answers to each question, for the layers study's agreement among them. 0 skips."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(layer=0)
        self.require_kept("--layer", self.candidate_layers([]))

    def require_kept(self, flag: str, layers: Sequence[int]) -> None:
        if self.layers is not None and (absent := set(layers) - set(self.layers)):
            raise InputError(
                f"{flag} names {min(absent)}, but --layers keeps only {list(self.layers)}. "
                "Add it there, or choose among those."
            )

    def candidate_layers(self, otherwise: Sequence[int]) -> list[int]:
        """Those that the probe may read."""
        return list(otherwise) if self.layer is None else [self.layer]

    def fixed_layer(self, kept: Sequence[int]) -> int:
        """For where no data can choose one: two thirds of the way through those `kept`."""
        return kept[2 * len(kept) // 3] if self.layer is None else self.layer


STUDY = Study(
    name="layers",
    title="Can a probe tell when the model is wrong?",
    about="A probe at each layer reads the model's state at its first answer, and learns whether "
    "that answer is wrong. To count, it must do better than the wording alone.",
    config=LayersConfig,
    check=work.check,
    compute=work.compute,
    report=section.parts,
    takeaway=section.takeaway,
    headline=section.headline,
    command="layers",
    help="at which layers can wrongness be read?",
)
