"""Forced answers and sampled branches as passes, and as records read back from the disk."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import ClassVar

import pyarrow as pa
import torch

from interp.arguments import Checked
from interp.model.dialogue.branching import Fork, Prefixes, branch_of
from interp.model.dialogue.prompter import Prompter
from interp.model.dialogue.questions import by_trial
from interp.model.engine.decoding import Pace
from interp.model.subject import Subject
from interp.records import Branch, ForcedAnswers
from interp.runs.passes import (
    REPLY,
    USUAL_CUE,
    Edits,
    Finished,
    Inputs,
    Layers,
    Pass,
    cue_inputs,
    edit_key,
    edited,
    reply_columns,
)
from interp.runs.stored import StoredPass, read_rows
from interp.tasks.final import Outcome


@dataclass(frozen=True)
class ForcedPass(Pass):
    """A row is a reply with all its prefixes, so that they always share their work."""

    kind: ClassVar[str] = "forced"
    schema: ClassVar[pa.Schema] = pa.schema(
        {
            "first_state": pa.int64(),  # then comes a state for each prefix
            "prefixes": pa.list_(pa.int32()),
            "margin": pa.list_(pa.float32()),
            "mass": pa.list_(pa.float32()),
        }
    )

    prefixes: Prefixes
    edits: Edits

    @property
    def most_states(self) -> int:
        return max(map(len, self.prefixes.lengths))

    @property
    def most_new_tokens(self) -> int:
        return self.most_states * USUAL_CUE

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        prefixes = self.prefixes
        for prompt, trial, lengths, edit in zip(
            prefixes.prompts(prompter), prefixes.trials, prefixes.lengths, self.edits, strict=True
        ):
            rest = {"prompt_length": len(prompt), "prefixes": lengths, "edit": edit_key(edit)}
            reply = trial.reply.token_ids[: max(lengths, default=0)]
            yield prompt + reply, rest | cue_inputs(prompter, trial.statement, trial.protocol)

    def select(self, rows: Sequence[int]) -> "ForcedPass":
        return ForcedPass(self.prefixes.select(rows), [self.edits[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        with edited(subject, self.edits):
            forced = subject.branching(self.prefixes, layers).force()
        for row, one in enumerate(forced):
            numbers = {"margin": one.margin.tolist(), "mass": one.mass.tolist()}
            yield Finished(row, {"prefixes": one.prefixes, **numbers}, [one.resid])


@dataclass(frozen=True)
class BranchPass(Pass):
    kind: ClassVar[str] = "branches"
    schema: ClassVar[pa.Schema] = pa.unify_schemas(
        [REPLY, pa.schema({"cue_margin": pa.float64(), "cue_mass": pa.float64()})]
    )
    generates: ClassVar[bool] = True

    prefixes: Prefixes
    edits: Edits
    """One for each trial."""
    forks: Sequence[Fork]
    temperature: float

    @property
    def most_states(self) -> int:
        return self.prefixes.protocol.max_new_tokens - min(fork.prefix for fork in self.forks)

    @property
    def most_new_tokens(self) -> int:
        return self.most_states + USUAL_CUE

    def inputs(self, prompter: Prompter) -> Iterator[Inputs]:
        trials, prompts = self.prefixes.trials, self.prefixes.prompts(prompter)
        cues = [cue_inputs(prompter, trial.statement, trial.protocol) for trial in trials]
        for number, prefix, seed in self.forks:
            rest = {
                "prefix": prefix,
                "stop_ids": sorted(prompter.stop_ids),
                "max_new_tokens": self.prefixes.protocol.max_new_tokens,
                "temperature": self.temperature,
                "seed": seed if self.temperature else None,
                "edit": edit_key(self.edits[number]),
            }
            yield prompts[number] + trials[number].reply.token_ids[:prefix], rest | cues[number]

    def select(self, rows: Sequence[int]) -> "BranchPass":
        return replace(self, forks=[self.forks[row] for row in rows])

    def compute(self, subject: Subject, layers: Layers, pace: Pace) -> Iterator[Finished]:
        def finished(row: int, branch: Branch) -> Finished:
            cue = {"cue_margin": branch.cue_margin, "cue_mass": branch.cue_mass}
            return Finished(row, reply_columns(branch.reply) | cue, [branch.reply.resid])

        with edited(subject, self.edits):
            branching = subject.branching(self.prefixes, layers)
        return starmap(finished, branching.sample(self.forks, self.temperature, pace))


@dataclass(frozen=True, eq=False)
class StoredForcedAnswers(StoredPass):
    def load(self, layers: Checked[int | Iterable[int] | None] = ()) -> list[ForcedAnswers]:
        """One record for each trial, with the states of `layers`. None reads every kept layer."""
        wanted = self._check_layers(layers)
        return [
            ForcedAnswers(
                model=self.model,
                layers=wanted,
                resid=self.states(place, wanted, row["first_state"], len(row["prefixes"])),
                prefixes=row["prefixes"],
                margin=torch.tensor(row["margin"], dtype=torch.float32),
                mass=torch.tensor(row["mass"], dtype=torch.float32),
            )
            for place, row in zip(self.places, read_rows(self.places), strict=True)
        ]


@dataclass(frozen=True, eq=False)
class StoredBranches(StoredPass):
    work: BranchPass
    prompter: Prompter
    outcomes: Mapping[int, Outcome]
    """By branch, for replies to questions: what the grader made of them."""

    def load(self, layers: Checked[int | Iterable[int] | None] = ()) -> list[list[Branch]]:
        """Each trial's branches, with the states of `layers`. None reads every kept layer."""
        branches = self.each(self._check_layers(layers))
        return by_trial(len(self.work.prefixes.trials), self.work.forks, branches, self.outcomes)

    def each(self, layers: Layers) -> list[Branch]:
        """One for each fork, ungraded."""
        trials, forks, branches = self.work.prefixes.trials, self.work.forks, []
        for fork, place, row in zip(forks, self.places, read_rows(self.places), strict=True):
            rest, cue = self.reply(place, row, layers), (row["cue_margin"], row["cue_mass"])
            branches.append(branch_of(trials[fork.trial], fork, rest, *cue, self.prompter))
        return branches
