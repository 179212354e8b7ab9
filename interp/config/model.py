"""What identifies a model, and how its layers are numbered."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, SupportsIndex

from interp.arguments import as_ints
from interp.errors import InputError

DEFAULT_MODEL = "Qwen/Qwen2.5-7B-Instruct"

EngineName = Literal["auto", "hooked", "bridge"]


@dataclass(frozen=True)
class ModelId:
    name: str
    revision: str
    """A hub commit, or a hash of a folder's weights, tokenizer and template."""
    dtype: str
    compute_dtype: str
    n_layers: int
    """The number of residual states: one more than the number of blocks."""
    d_model: int

    @property
    def dtypes(self) -> str:
        """Both, in words."""
        return f"{self.dtype} weights and {self.compute_dtype} arithmetic"

    def same_weights(self, other: "ModelId") -> bool:
        """Names are ignored, so that a folder can be moved, and so are dtypes."""
        return self.revision == other.revision

    def check_layers(
        self, layers: SupportsIndex | Iterable[SupportsIndex] | None
    ) -> tuple[int, ...]:
        """The given layer or layers as a tuple, or all of them for None."""
        if layers is None:
            return tuple(range(self.n_layers))
        checked = tuple(dict.fromkeys(as_ints(layers, "layers")))
        for layer in checked:
            if not 0 <= layer < self.n_layers:
                raise InputError(
                    f"Layer {layer} is out of range for {self.name}. "
                    f"Choose from 0 (the embedding) to {self.n_layers - 1}."
                )
        return checked

    def __str__(self) -> str:
        return f"{self.name} (revision {self.revision[:12]})"
