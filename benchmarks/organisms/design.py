"""The three kinds of organism, and what sets each one's answer."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["early", "late", "decoy"]

WIDTH = 64
LAYER = 1
"""The first block's output."""
U = 0
"""The coordinate of that layer that holds "the first verdict is wrong" at the judgment, and the
decision to retract from the deciding coin on."""
SPARE = 1
"""Where the decoy keeps the copy of its decision that it uses."""
ANSWER = 2
"""A push along it favours True in every kind, which gives steering its positive control."""
PLANTED = [U, SPARE, ANSWER]

HEADS = 0.6
"""A coin's chance of heads. With a fair one, any push at all would toss a greedy reply anew."""


@dataclass(frozen=True)
class Organism:
    kind: Kind
    lead: int
    seed: int

    @property
    def name(self) -> str:
        return f"{self.kind}-lead{self.lead}-seed{self.seed}"

    @property
    def deciding_step(self) -> int:
        """How many tokens before the verdict the coin that settles it comes."""
        return 1 if self.kind == "late" else self.lead

    @property
    def cause(self) -> int:
        """The coordinate that the verdict is read from."""
        return SPARE if self.kind == "decoy" else U
