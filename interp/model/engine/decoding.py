"""The decoding loop: choosing tokens, closing with a cue, and replacing finished rows."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float
from torch import Tensor

from interp.edits import Edit
from interp.errors import InputError
from interp.model.engine.head import Head, VerdictIds
from interp.model.engine.journal import Journal
from interp.model.engine.next_token import NextToken, NextTokenReader
from interp.model.engine.request import Edits, Request, Runner
from interp.progress import advance_partly

PROMPTS_SHARE = 0.4
"""Of a reply's work, roughly. Only the time left that is shown depends on it."""


@dataclass(frozen=True)
class Pace:
    """How a caller that stores replies as they finish keeps the unfinished ones in bounds."""

    rows: int | None = None
    """The most replies decoded at once."""
    scratch: Path | None = None
    """A folder for their states, if those outgrow memory."""
    journal: Sequence[Path] = ()
    """A file for each request. The fast path notes its progress there, and goes on from it."""
    journalled_rows: int | None = None
    """In place of `rows`, where it does."""
    joining: int = 1
    """The most prompts that join in one step where it does, since a kill loses the step."""
    share: float = 1.0
    """How much of an item each reply is, in the progress that is showing."""


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    """The longest reply, with any start that a request gives it."""
    temperature: float
    """Zero is greedy. No other sampling setting applies, whatever the model's config says."""
    stop_ids: frozenset[int]
    verdict_ids: VerdictIds
    pace: Pace = Pace()
    is_complete: Callable[[list[int]], bool] | None = None
    """Whether a reply has all that is wanted of it. Its last token is then only in `readings`."""

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < np.inf:
            raise InputError(f"The temperature is {self.temperature}. Give 0 (greedy) or more.")


@dataclass
class Row:
    number: int
    request: Request
    fired: dict[Edit, int] = field(init=False)
    tokens: list[int] = field(default_factory=list)
    readings: list[NextToken] = field(default_factory=list)
    """At the last prompt token, then at each generated token, then after any cue."""
    state: Float[Tensor, "_layer _d_model"] = field(init=False)
    """At the latest reading."""
    cue: deque[tuple[int, Edits]] | None = None
    """Once the reply has ended, the cue tokens still to be fed."""
    cut_off: bool = False
    done: bool = False

    def __post_init__(self) -> None:
        self.fired = dict(self.request.fired)

    def next_input(self) -> tuple[int, Edits]:
        if self.cue:
            return self.cue.popleft()
        return self.tokens[-1], self.request.reply_edits(len(self.tokens) - 1, self.fired)

    def note(self, state: Float[Tensor, "layer d_model"], reading: NextToken) -> None:
        self.state = state
        self.readings.append(reading)

    def draw(self) -> float:
        """It depends on the seed, prompt and position alone, never on the batch."""
        seed = self.request.seed
        words = [(seed >> at) % 2**32 for at in range(0, seed.bit_length() or 1, 32)]
        start = np.array([*words, len(self.tokens)], dtype=np.uint32)
        return np.random.default_rng(np.concatenate([start, self._prompt])).random()

    @cached_property
    def _prompt(self) -> np.ndarray:
        """The prompt in the 32-bit words that NumPy seeds from, since a list converts slowly."""
        return np.array(self.request.ids, dtype=np.uint32)


Step = list[tuple[Row, Float[Tensor, "_layer _d_model"]]]
"""The rows that have a new reading, each with its state there."""


class Decoder:
    def __init__(
        self,
        runner: Runner,
        head: Head,
        settings: Decoding,
        layers: Sequence[int],
        last_layer: int,
        read_alone: Callable[[Request], tuple[Tensor, NextToken]],
        journal: Journal | None,
    ) -> None:
        self._runner, self._settings, self._journal = runner, settings, journal
        self._reader = NextTokenReader(head, settings.verdict_ids)
        self._layers, self._last, self._read_alone = layers, layers.index(last_layer), read_alone

    def run(self, requests: dict[int, Request]) -> Iterator[Step]:
        """Yield each step. In the last one that holds a row, that row is `done`."""
        journal, active = self._journal, list[Row]()
        begun = [number for number in requests if journal and journal.has(number)]
        waiting = deque(sorted(requests.keys() - begun, key=lambda n: (requests[n].steps, n)))
        while begun or waiting or active:
            while journal and begun and self._runner.room():
                number = begun.pop()
                active.append(row := Row(number, requests[number]))
                for state, reading in journal.resume(number):
                    row.note(state, reading)
                    self._goes_on(row)
                    yield [(row, state)]
            inputs = [row.next_input() for row in active]
            most = self._settings.pace.joining if journal else len(waiting)
            numbers = [
                waiting.popleft() for _ in range(min(self._runner.room(), len(waiting), most))
            ]
            joining = [Row(number, requests[number]) for number in numbers]
            states = self._runner.step(
                [token for token, _ in inputs],
                [edits for _, edits in inputs],
                [row.request for row in joining],
            )
            before = self._work_done(active)
            active += joining
            yield list(self._advance(active, states))
            advance_partly(self._settings.pace.share * (self._work_done(active) - before))
            going = [place for place, row in enumerate(active) if not row.done]
            if len(going) < len(active):
                active = [active[place] for place in self._runner.keep(going)]

    def _work_done(self, rows: list[Row]) -> float:
        """In replies, as if the unfinished ones were to run to the token limit."""
        a_token = (1 - PROMPTS_SHARE) / (self._settings.max_new_tokens + 1)
        return sum(1 if row.done else PROMPTS_SHARE + a_token * len(row.tokens) for row in rows)

    def _advance(
        self, rows: list[Row], states: Float[Tensor, "row layer d_model"]
    ) -> Iterator[tuple[Row, Float[Tensor, "_layer _d_model"]]]:
        places = [place for place, row in enumerate(rows) if not row.cue]  # none in mid-cue
        if not places:
            return
        states = states[places] if len(places) < len(rows) else states
        temperature = self._settings.temperature
        draws = [rows[place].draw() for place in places] if temperature else None
        readings = self._reader.read(states[:, self._last], temperature, draws)
        for place, state, reading in zip(places, states.cpu(), readings, strict=True):
            row = rows[place]
            row.note(state, reading)
            if row.cue is not None:
                row.done = True
            elif self._goes_on(row):
                if self._journal:
                    fed = len(row.request.ids) if len(row.readings) == 1 else 1
                    self._journal.add(row.number, place, fed, state, reading)
            elif whole := self._start_cue(row, place):
                yield row, state
                alone, after_cue = self._read_alone(whole)
                row.note(alone, after_cue)
                row.done = True
            yield row, row.state

    def _goes_on(self, row: Row) -> bool:
        """Take the chosen token, unless the reply ends here."""
        length, token = row.request.replied + len(row.tokens), row.readings[-1].token
        for edit in row.request.edits if row.tokens else ():
            if trigger := edit.trigger:
                state = row.state[self._layers.index(trigger.layer)].float()
                if state @ trigger.weights > trigger.level:
                    row.fired.setdefault(edit, length - 1)
        is_complete = self._settings.is_complete
        if token in self._settings.stop_ids or (is_complete and is_complete([*row.tokens, token])):
            return False
        row.cut_off = length >= self._settings.max_new_tokens
        if not row.cut_off:
            row.tokens.append(token)
        return not row.cut_off

    def _start_cue(self, row: Row, place: int) -> Request | None:
        """Returns the whole dialogue if it has to be read apart, since the cache cannot rewind."""
        if row.request.cue_for is None:
            row.done = True
            return None
        dropped, added = cue = row.request.cue_for(row.tokens)
        whole = row.request.continued(row.tokens, row.fired, cue)
        if dropped and not self._runner.rewind(place, dropped):
            return whole
        row.cue = deque(zip(added, whole.prompt_edits()[-len(added) :], strict=True))
        return None
