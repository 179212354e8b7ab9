"""Passes on the disk, read back as records: only the layers asked for, in the order asked for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import Checked
from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.errors import InputError
from interp.model.dialogue.questions import with_outcome
from interp.records import Judgments, Rollout, StatementStates, States, Trial
from interp.runs.passes import ENDINGS
from interp.runs.store import Place, Shard
from interp.tasks.final import Outcome

Record = TypeVar("Record", bound=StatementStates)


@dataclass(frozen=True, eq=False)
class StoredPass:
    model: ModelId
    layers: tuple[int, ...]
    """The layers that `load` can read."""
    places: Sequence[Place]

    def __len__(self) -> int:
        return len(self.places)

    def states(
        self, place: Place, layers: tuple[int, ...], start: int, count: int
    ) -> Float[Tensor, "state layer d_model"]:
        if not layers:
            return torch.empty(count, 0, self.model.d_model)
        return place.shard.states(layers, start, start + count)

    def one_each(
        self, places: Sequence[Place], layers: tuple[int, ...]
    ) -> Float[Tensor, "row layer d_model"]:
        """The states whose numbers in their shards are the places' rows."""
        resid = torch.empty(len(places), len(layers), self.model.d_model)
        for shard, (targets, rows) in _by_shard(places).items() if layers else ():
            resid[targets] = shard.states(layers, 0, max(rows) + 1)[rows]
        return resid

    def reply(self, place: Place, values: Mapping[str, Any], layers: tuple[int, ...]) -> Rollout:
        """`values` are the columns of the row at `place`."""
        return Rollout(
            model=self.model,
            layers=layers,
            resid=self.states(place, layers, values["first_state"], len(values["token_ids"])),
            entropy=torch.tensor(values["entropy"], dtype=torch.float32),
            margin=torch.tensor(values["margin"], dtype=torch.float32),
            **{name: values[name] for name in ("token_ids", "tokens", "prompt_margin", "cut_off")},
        )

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
        """The record with the states of `layers`. None reads every kept layer."""
        wanted = self._check_layers(layers)
        return replace(self.record, layers=wanted, resid=self.one_each(self.places, wanted))

    def without_unread(self: "Stored[Judgments]") -> "Stored[Judgments]":
        """Only the rows that are right or wrong. The others are the record's `unread`."""
        judged, is_read = self.record, self.record.is_read
        unread = judged.select(~is_read).statements
        record = replace(judged.select(is_read), unread=unread)
        return replace(self, places=[*compress(self.places, is_read)], record=record)

    def read(self, layer: int) -> Float[np.ndarray, "row d_model"]:
        return self.load([layer]).at(layer).numpy()


@dataclass(frozen=True, eq=False)
class StoredTrials(StoredPass):
    judged: Judgments
    protocol: Protocol
    endings: Mapping[int, Place]
    """By row, for replies that older rules read: where today's reading of them is."""
    outcomes: Mapping[int, Outcome]
    """By row, for replies to questions: what the grader made of them."""

    def load(self, layers: Checked[int | Iterable[int] | None] = ()) -> "Trials":
        """The trials with the states of `layers`. None reads every kept layer."""
        return Trials(self, self._check_layers(layers))


class Trials(Sequence[Trial]):
    """A list of trials that reads each one's states from the disk when it is reached."""

    def __init__(self, stored: StoredTrials, layers: tuple[int, ...]) -> None:
        self._stored, self._layers, self._verdicts = stored, layers, stored.judged.verdicts.tolist()
        shards = _by_shard([*stored.places, *stored.endings.values()])
        self._tables = {shard: shard.table() for shard in shards}
        self._earlier = stored.judged.rounds

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, rows: Any) -> Any:
        chosen = range(len(self))[rows]
        return list(map(self._trial, chosen)) if isinstance(chosen, range) else self._trial(chosen)

    def __iter__(self) -> Iterator[Trial]:
        return map(self._trial, range(len(self)))

    def _trial(self, number: int) -> Trial:
        stored, layers = self._stored, self._layers
        place = stored.places[number]
        (values,) = self._tables[place.shard].slice(place.row, 1).to_pylist()
        reply = stored.reply(place, values, layers)
        answer_at = values["first_state"] + len(reply)
        if ending := stored.endings.get(number):
            values |= self._tables[ending.shard].slice(ending.row, 1).to_pylist()[0]
            place, answer_at = ending, ending.row
        answer = stored.states(place, layers, answer_at, 1)
        trial = Trial(
            statement=stored.judged.statements[number],
            protocol=stored.protocol,
            first_verdict=self._verdicts[number],
            first_margin=float(stored.judged.margin[number]),
            reply=reply,
            answer=States(model=stored.model, layers=layers, resid=answer),
            earlier=self._earlier[number],
            **{name: values[name] for name in ENDINGS.names if name in values},
        )
        return with_outcome(trial, stored.outcomes[number]) if number in stored.outcomes else trial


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


def read_rows(places: Sequence[Place], names: list[str] | None = None) -> list[dict[str, Any]]:
    """The named columns, or all, of the rows at these places."""
    tables = {shard: shard.table(names).to_pylist() for shard in _by_shard(places)}
    return [tables[shard][row] for shard, row in places]


def read_column(places: Sequence[Place | None], name: str, missing: Any) -> list[Any]:
    """One column's value at each place, or `missing` where there is no place."""
    rows = iter(read_rows([place for place in places if place], [name]))
    return [next(rows)[name] if place else missing for place in places]


def _by_shard(places: Sequence[Place]) -> dict[Shard, tuple[list[int], list[int]]]:
    """For each shard: where its rows go, and which rows they are."""
    grouped: defaultdict[Shard, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for target, (shard, row) in enumerate(places):
        grouped[shard][0].append(target)
        grouped[shard][1].append(row)
    return grouped
