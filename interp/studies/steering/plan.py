"""Before anything is steered: which rows serve for what, and how many tokens that will take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from interp.data.splits import split
from interp.data.statement import Statement
from interp.model.dialogue.prompter import Prompter
from interp.progress import notice
from interp.studies.steering import RANDOM_DIRECTIONS, SteeringGrid

EXAMPLES_OF_A_KIND = 2
RANDOMS_AT_A_TIME = 5
RANDOM_CALLS = RANDOM_DIRECTIONS // RANDOMS_AT_A_TIME
UNRELATED_TEXTS = (
    "Warm the butter in a wide pan, add the onions, and stir until they turn soft and golden.",
    "The ferry left at dawn, and Mira stood by the rail, watching the gulls follow it out to sea.",
    "def load(path):\n    with open(path) as file:\n        return file.read()",
)


@dataclass(frozen=True)
class Sets:
    fit: list[int]
    """For the directions, and the spread of the states along them."""
    selection: list[int]
    """For choosing the layer and strength."""
    test: list[int]

    @classmethod
    def divide(
        cls, statements: Sequence[Statement], selection: float, test: float, seed: int
    ) -> "Sets":
        """About these shares of the rows, by group. Rows marked as test rows are the test set."""
        rest, tested = split(statements, test, seed)
        unmarked = [replace(statement, split=None) for statement in rest]
        # Another seed, or the selection set would be the groups that the first split passed over.
        parts = [*split(unmarked, selection / (1 - test), seed + 1), tested]
        home = {statement.group: at for at, part in enumerate(parts) for statement in part}
        rows: list[list[int]] = [[], [], []]
        for row, statement in enumerate(statements):
            rows[home[statement.group]].append(row)
        return cls(*rows)

    def sizes(self) -> dict[str, int]:
        return {name: len(rows) for name, rows in vars(self).items()}

    def capped(self, strata: np.ndarray, grid: SteeringGrid) -> "Sets":
        return replace(
            self,
            selection=balanced_subset(self.selection, strata, grid.selection_trials, grid.seed),
            test=balanced_subset(self.test, strata, grid.trials, grid.seed),
        )


def balanced_subset(rows: list[int], strata: np.ndarray, most: int | None, seed: int) -> list[int]:
    """Rows from each stratum in turn, since each counts equally. A larger cap adds to a smaller."""
    shuffled = np.random.default_rng(seed).permutation(np.array(rows, dtype=int))
    turn = np.zeros(len(rows), dtype=int)
    for stratum in np.unique(strata[shuffled]):
        inside = strata[shuffled] == stratum
        turn[inside] = np.arange(inside.sum())
    return sorted(shuffled[np.argsort(turn, kind="stable")][:most].tolist())


def cap_warnings(available: Sets, used: Sets, mend: str) -> list[str]:
    if len(used.test) == len(available.test):
        return []
    return [
        f"Only {len(used.test)} of the {len(available.test)} test trials were steered. "
        f"For narrower intervals, {mend}."
    ]


def announce_cost(
    prompter: Prompter,
    sets: Sets,
    grid: SteeringGrid,
    *,
    prompt_tokens: int,
    reply_tokens: Sequence[float],
    layers: int,
    studied: int,
    controls: int,
    positive: int,
    fit: int,
    assuming: str = "every one runs to the token limit",
) -> None:
    """An upper bound. `reply_tokens` has a length for each site, `positive` counts the positive
    controls, and `fit` the unsteered replies that give the states' spread."""
    selection, test = len(sets.selection[: grid.selection_trials]), len(sets.test[: grid.trials])
    tried = layers * 2 * (len(grid.sizes) + len(grid.doublings)) * (1 + positive)
    strengths = 2 * (len(grid.sizes) + bool(grid.doublings))
    always = studied * (strengths + 1) + 1 + 2 * controls + grid.band * strengths  # as `around`
    randoms = 2 * (RANDOM_DIRECTIONS - grid.band)
    prompts = fit + selection + test
    examples = 3 * min(test, 2 * EXAMPLES_OF_A_KIND)
    replies = prompts + selection * tried + test * (always + randoms) + examples
    unrelated = sum(len(prompter.encode(text)) for text in UNRELATED_TEXTS)
    # Each call reads its prompts again. At worst, every pair of pushes is a call.
    read = prompts + fit + selection * tried // 2 + test * (1 + RANDOM_CALLS) + examples
    shared = read * prompt_tokens + (1 + always + randoms) * unrelated
    # The last prompt token is steered, so each reply computes its own.
    tokens = sum(round(replies * (1 + length)) + shared for length in reply_tokens)
    notice(
        f"Steering will compute at most {tokens:,} tokens for {replies:,} replies, if {assuming}. "
        f"Of those replies, {test * randoms:,} are run only if an effect beats the other controls."
    )
