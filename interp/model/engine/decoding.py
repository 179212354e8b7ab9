"""The decoding loop: choosing tokens, closing with a cue, and replacing finished rows."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.edits import Edit
from interp.errors import InputError
from interp.model.engine.head import Head, VerdictIds, Verdicts
from interp.model.engine.hooks import check_finite
from interp.model.engine.request import Edits, Request, Runner


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    temperature: float
    """Zero is greedy. No other sampling setting applies, whatever the model's config says."""
    stop_ids: frozenset[int]
    verdict_ids: VerdictIds

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < np.inf:
            raise InputError(f"The temperature is {self.temperature}. Give 0 (greedy) or more.")


@dataclass(frozen=True)
class NextToken:
    """The state at one position, and what the model expects after it."""

    state: Float[Tensor, "layer d_model"]
    entropy: float
    margin: float
    mass: float


def read_next(
    head: Head, states: Float[Tensor, "row layer d_model"], last: int, verdict_ids: VerdictIds
) -> tuple[list[NextToken], Float[Tensor, "row vocab"]]:
    """Each row's reading and logits. `last` is the index of the model's last layer in `states`."""
    logits = head(states[:, last])
    if answer_ids := [*chain(*verdict_ids)]:
        logits[:, answer_ids] = head.exact(states[:, last], answer_ids)
    check_finite(logits)
    log_probs = logits.log_softmax(dim=-1)
    entropy = torch.linalg.vecdot(log_probs.exp(), log_probs).neg().tolist()
    verdicts = Verdicts.read(log_probs, verdict_ids)
    numbers = zip(states, entropy, verdicts.margin.tolist(), verdicts.mass.tolist(), strict=True)
    return [NextToken(*values) for values in numbers], logits


@dataclass
class Row:
    number: int
    request: Request
    tokens: list[int] = field(default_factory=list)
    readings: list[NextToken] = field(default_factory=list)
    """At the last prompt token, then at each generated token."""
    cue: deque[tuple[int, Edits]] | None = None
    """Once the reply has ended, the cue tokens still to be fed."""
    after_cue: NextToken | None = None
    cut_off: bool = False
    fired: dict[Edit, int] = field(default_factory=dict)

    @property
    def done(self) -> bool:
        return self.cue is not None and not self.cue

    def next_input(self) -> tuple[int, Edits]:
        if self.cue:
            return self.cue.popleft()
        return self.tokens[-1], self.request.reply_edits(len(self.tokens) - 1, self.fired)


class Decoder:
    def __init__(
        self,
        runner: Runner,
        head: Head,
        settings: Decoding,
        layers: Sequence[int],
        last_layer: int,
        read_alone: Callable[[Request], NextToken],
    ) -> None:
        self._runner, self._head, self._settings = runner, head, settings
        self._layers, self._last, self._read_alone = layers, layers.index(last_layer), read_alone

    def run(self, requests: dict[int, Request]) -> Iterator[Row]:
        """Yield a row each time that it has a new reading; the last time, it is `done`."""
        waiting = sorted((Row(*item) for item in requests.items()), key=lambda r: r.request.ids)
        active: list[Row] = []
        while waiting or active:
            if waiting and (room := self._runner.room()):
                moved, waiting = waiting[:room], waiting[room:]
                states = self._runner.add([row.request for row in moved])
                active += moved
            else:
                moved = active
                tokens, edits = zip(*(row.next_input() for row in active), strict=True)
                states = self._runner.step(list(tokens), list(edits))
            yield from self._advance(moved, states, first=len(active) - len(moved))
            going = [i for i, row in enumerate(active) if not row.done]
            if len(going) < len(active):
                active = [active[i] for i in self._runner.keep(going)]

    def _advance(
        self, rows: list[Row], states: Float[Tensor, "row layer d_model"], first: int
    ) -> list[Row]:
        """`first` is the runner's number for the first of these rows."""
        wanted = [i for i, row in enumerate(rows) if not row.cue]  # none in the middle of a cue
        if not wanted:
            return []
        settings = self._settings
        readings, logits = read_next(self._head, states[wanted], self._last, settings.verdict_ids)
        likeliest = logits.max(dim=-1).indices.tolist()
        for k, (i, reading) in enumerate(zip(wanted, readings, strict=True)):
            row = rows[i]
            if row.done:
                row.after_cue = reading
                continue
            row.readings.append(reading)
            self._check_triggers(row, reading)
            token = self._sample(row, logits[k]) if settings.temperature > 0 else likeliest[k]
            stops = token in settings.stop_ids
            if stops or len(row.tokens) == settings.max_new_tokens:
                row.cut_off = not stops
                self._start_cue(row, first + i)
            else:
                row.tokens.append(token)
        return [rows[i] for i in wanted]

    def _start_cue(self, row: Row, place: int) -> None:
        row.cue = deque()
        if row.request.cue_for is None:
            return
        dropped, added = cue = row.request.cue_for(row.tokens)
        whole = row.request.continued(row.tokens, row.fired, cue)
        if not dropped or self._runner.rewind(place, dropped):
            row.cue.extend(zip(added, whole.prompt_edits()[-len(added) :], strict=True))
        else:
            row.after_cue = self._read_alone(whole)

    def _sample(self, row: Row, logits: Float[Tensor, "vocab"]) -> int:
        """The draw depends on the seed, prompt and position alone, never on the batch."""
        request = row.request
        draw = np.random.default_rng([request.seed, len(row.tokens), *request.ids]).random()
        logits = logits.cpu() if logits.is_mps else logits  # which has no float64
        cumulative = (logits.double() / self._settings.temperature).softmax(-1).cumsum(-1)
        return int(torch.searchsorted(cumulative, draw * cumulative[-1]))

    def _check_triggers(self, row: Row, reading: NextToken) -> None:
        for edit in row.request.edits if row.tokens else ():
            if trigger := edit.trigger:
                state = reading.state[self._layers.index(trigger.layer)]
                if state @ trigger.weights > trigger.level:
                    row.fired.setdefault(edit, len(row.tokens) - 1)
