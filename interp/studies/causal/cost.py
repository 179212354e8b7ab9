"""How many tokens a steering study will compute, said before it computes them."""

from dataclasses import dataclass

from interp.analysis.steering.conditions import count_test_conditions
from interp.analysis.steering.sets import Sets
from interp.config.steering import SteeringGrid
from interp.model.dialogue.prompter import Prompter
from interp.progress import notice
from interp.studies.causal.damage import UNRELATED_TEXTS


@dataclass(frozen=True)
class Cost:
    """Of one site. The count of rows is exact unless a control or a layer has to be left out."""

    steered_rows: int
    other_tokens: int
    """Each prompt once, and the unrelated text once a condition."""

    @classmethod
    def of(
        cls,
        prompter: Prompter,
        sets: Sets,
        grid: SteeringGrid,
        *,
        prompt_tokens: int,
        layers: int,
        studied: int,
        controls: int,
    ) -> "Cost":
        selection, test = (
            len(sets.selection[: grid.selection_trials]),
            len(sets.test[: grid.trials]),
        )
        conditions = count_test_conditions(grid, studied, controls)
        unrelated = sum(len(prompter.encode(text)) for text in UNRELATED_TEXTS)
        return cls(
            selection * layers * len(grid.signed_strengths) + test * conditions,
            (selection + test) * prompt_tokens + conditions * unrelated,
        )

    def tokens(self, reply_tokens: float | int) -> int:
        # The last prompt token is steered, so each row computes its own.
        return round(self.steered_rows * (1 + reply_tokens)) + self.other_tokens


def announce(tokens: int, replies: int, assuming: str) -> None:
    notice(f"Steering will compute about {tokens:,} tokens for {replies:,} replies, if {assuming}.")
