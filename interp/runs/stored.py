"""Passes on the disk, read back as records: only the layers asked for, in the order asked for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import Checked
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.data.statement import Statement
from interp.errors import InputError
from interp.records import Judgments, Rollout, StatementStates, States, Trial
from interp.runs.shards import Shard
from interp.runs.store import Place
from interp.runs.tables import ENDINGS

Record = TypeVar("Record", bound=StatementStates)


@dataclass(frozen=True, eq=False)
class StoredPass:
    model: ModelId
    layers: tuple[int, ...]
    """The layers that `load` can read."""
    places: Sequence[Place]

    def __len__(self) -> int:
        return len(self.places)

    def _check_layers(self, layers: Checked[int | Iterable[int] | None]) -> tuple[int, ...]:
        wanted = self.layers if layers is None else self.model.check_layers(layers)
        for layer in wanted:
            if layer not in self.layers:
                raise InputError(
                    f"Layer {layer} is not kept; this run keeps {list(self.layers)}. "
                    f"Add {layer} to --layers."
                )
        return wanted


@dataclass(frozen=True, eq=False)
class Stored(StoredPass, Generic[Record]):
    """A pass with one state for each statement."""

    record: Record
    """Everything but the states."""

    def load(self, layers: Checked[int | Iterable[int] | None] = ()) -> Record:
        """The record with these layers' states. None reads every kept layer."""
        wanted = self._check_layers(layers)
        resid = torch.empty(len(self), len(wanted), self.model.d_model)
        if wanted:
            for shard, (targets, rows) in _by_shard(self.places).items():
                resid[targets] = shard.states(wanted, 0, len(shard.keys))[rows]
        return replace(self.record, layers=wanted, resid=resid)


@dataclass(frozen=True, eq=False)
class StoredTrials(StoredPass):
    judged: Judgments
    protocol: Protocol
    endings: Mapping[int, Place]
    """By row, for replies that older rules read: where today's reading of them is."""

    def load(self, layers: Checked[int | Iterable[int] | None] = ()) -> Iterator[Trial]:
        """One trial at a time, with these layers' states. None reads every kept layer."""
        return self._stream(self._check_layers(layers))

    def _stream(self, layers: tuple[int, ...]) -> Iterator[Trial]:
        # The tables are small and are read once. The states are read a trial at a time.
        shards = _by_shard([*self.places, *self.endings.values()])
        tables = {shard: shard.table() for shard in shards}
        judged = self.judged
        first_turns = zip(
            judged.statements, judged.verdicts.tolist(), judged.margin.tolist(), strict=True
        )
        for number, ((shard, row), first_turn) in enumerate(
            zip(self.places, first_turns, strict=True)
        ):
            (values,) = tables[shard].slice(row, 1).to_pylist()
            resid = self._states(shard, layers, values["first_state"], len(values["token_ids"]) + 1)
            if ending := self.endings.get(number):
                values |= tables[ending.shard].slice(ending.row, 1).to_pylist()[0]
                resid[-1:] = self._states(ending.shard, layers, ending.row, 1)
            yield self._trial(values, resid, layers, *first_turn)

    def _states(
        self, shard: Shard, layers: tuple[int, ...], start: int, count: int
    ) -> Float[Tensor, "state layer d_model"]:
        if not layers:
            return torch.empty(count, 0, self.model.d_model)
        return shard.states(layers, start, start + count)

    def _trial(
        self,
        values: dict[str, Any],
        resid: Float[Tensor, "state layer d_model"],
        layers: tuple[int, ...],
        statement: Statement,
        first_verdict: bool,
        first_margin: float,
    ) -> Trial:
        reply = Rollout(
            model=self.model,
            layers=layers,
            resid=resid[:-1],
            token_ids=values["token_ids"],
            tokens=values["tokens"],
            entropy=torch.tensor(values["entropy"], dtype=torch.float32),
            margin=torch.tensor(values["margin"], dtype=torch.float32),
            prompt_margin=values["prompt_margin"],
            cut_off=values["cut_off"],
        )
        return Trial(
            statement=statement,
            protocol=self.protocol,
            first_verdict=first_verdict,
            first_margin=first_margin,
            reply=reply,
            # A copy, so that keeping the answer does not keep the whole reply in memory.
            answer=States(model=self.model, layers=layers, resid=resid[-1:].clone()),
            **{name: values[name] for name in ENDINGS.names},
        )


def read_columns(places: Sequence[Place], names: Sequence[str]) -> dict[str, Tensor]:
    """Numeric columns as tensors, with a row for each place."""
    columns: dict[str, Tensor] = {}
    for shard, (targets, rows) in _by_shard(places).items():
        table = shard.table()
        for name in names:
            values = torch.from_numpy(np.stack(table[name].to_numpy()[rows]))
            if name not in columns:
                columns[name] = values.new_empty(len(places), *values.shape[1:])
            columns[name][targets] = values
    return columns


def read_replies(places: Sequence[Place]) -> list[list[int]]:
    """The token ids of the trials at these places."""
    columns = {shard: shard.table()["token_ids"].to_pylist() for shard in _by_shard(places)}
    return [columns[shard][row] for shard, row in places]


def _by_shard(places: Sequence[Place]) -> dict[Shard, tuple[list[int], list[int]]]:
    """For each shard: where its rows go, and which rows they are."""
    grouped: defaultdict[Shard, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for target, (shard, row) in enumerate(places):
        grouped[shard][0].append(target)
        grouped[shard][1].append(row)
    return grouped
