"""Computing each kind of pass on the engine."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.config.model import ModelId
from interp.edits import Edit
from interp.model.engine import decoding
from interp.model.engine.engine import Engine, in_order
from interp.model.engine.head import margin_and_mass
from interp.model.engine.hooks import check_finite
from interp.model.engine.next_token import NextToken
from interp.model.engine.request import Cue, Fired, Request
from interp.model.passes import Finished, Layers, Pass, PassRow, Slot
from interp.model.prompter import Prompter
from interp.tasks.kinds import task_of
from interp.tasks.reasoning import is_whole_answer, step_ends, without_reasoning
from interp.tasks.task import Stated, tokens_of

MOST_BYTES_OF_SPANS = 2**28
MOST_PREFIX_TOKENS = 2**20
"""In the requests that are made at one time for early answers. Each holds its whole prefix."""

Results = Iterator[tuple[int, Finished]]
"""Each row's number and result, as soon as it is done."""
Written = tuple[list[str], list[float]]
"""Some tokens, and the log-probability of each."""


@dataclass
class Computer:
    """Computes passes. It has a method for each kind, which takes rows and the layers to keep."""

    engine: Engine
    prompter: Prompter
    model: ModelId
    pace: decoding.Pace = field(default_factory=decoding.Pace)

    def compute(self, work: Pass, layers: Layers) -> Results:
        return getattr(self, work.kind)(work.rows, layers) if work.rows else iter(())

    def compute_missing(self, work: Pass, layers: Layers) -> list[Slot]:
        results, count = self.compute(work, layers), len(work.rows)
        each = in_order("Generating", count, results) if work.generates else dict(results).values()
        return [Slot(finished, 0, 0) for finished in each]

    compute_if_able = compute_missing

    def commitments(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """The likeliest next tokens, and the probability of a period."""
        bare, starting = self.prompter.period_ids

        def summarise(log_probs: Tensor) -> dict[str, Tensor]:
            probs = log_probs.exp()
            top = probs.topk(min(rows[0].inputs["top_k"], probs.shape[1]))
            periods = {"period": probs[:, bare].sum(1), "any_period": probs[:, starting].sum(1)}
            return {"top_ids": top.indices, "top_probs": top.values, **periods}

        return self._next_tokens([row.request for row in rows], layers, summarise)

    def judgments(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """The margin between the answer words, and the probability of either. The last token's
        state is followed by those of the marked places."""
        ids = rows[0].inputs["verdict_ids"]
        requests = [
            replace(row.request, kept=(-1, *row.marks.places.values()), scored=row.marks.scored)
            for row in rows
        ]
        read = self._next_tokens(requests, layers, partial(margin_and_mass, ids=ids))
        for number, finished in read:
            finished.columns["marks"] = [*rows[number].marks]
            yield number, finished

    grades = places = judgments

    def trials(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """A reply and its cue. The last state is the one that emits the final answer."""

        def finish(row: decoding.Row, states: Tensor) -> Finished:
            asked, reply = rows[row.number], self.reply_columns(row)
            stated = task_of(asked.item, asked.protocol).stated(reply["tokens"])
            # Readings start at the last prompt token, so reading t is the one that emits token t.
            at = -1 if stated.first is None else stated.pivot
            states[-1] = states[at]  # the state after the cue gives way to that one
            return Finished(reply | _ending(stated, row.readings[at], row.readings[-1]), states[1:])

        requests = [replace(one.request, cue_for=partial(self._cue, one)) for one in rows]
        return self._decode(rows, requests, layers, finish)

    def endings(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """How a stored reply ends, for one whose answer other rules found elsewhere."""
        requests, answers = [], []
        for row in rows:
            fired, pieces = self._fired(row), self.prompter.codec.pieces(row.reply)
            answers.append(stated := task_of(row.item, row.protocol).stated(pieces))
            cued = row.request.continued(row.reply, fired, self._cue(row, []))
            source = row.request.continued(row.reply[: stated.pivot], fired)
            requests += [cued if stated.first is None else source, cued]
        states, read = self.engine.readings(requests, layers, rows[0].inputs["verdict_ids"])
        for number, stated in enumerate(answers):
            at = 2 * number
            yield number, Finished(_ending(stated, read[at], read[at + 1]), states[at : at + 1])

    def forced(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """The verdict after the cue, at each of some prefixes of a reply."""
        requests = []
        for row in rows:
            fired = self._fired(row)
            for cut in (replace(row, reply=row.reply[:n]) for n in row.inputs["prefixes"]):
                requests.append(row.request.continued(cut.reply, fired, self._cue(cut, [])))
        states, readings = self.engine.readings(requests, layers, rows[0].inputs["verdict_ids"])
        stop = 0
        for number, prefixes in enumerate(row.inputs["prefixes"] for row in rows):
            span = slice(stop, stop := stop + len(prefixes))
            margin, mass = ([getattr(one, n) for one in readings[span]] for n in ("margin", "mass"))
            columns = {"prefixes": prefixes, "margin": margin, "mass": mass}
            yield number, Finished(columns, states[span])

    def branches(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """The rest of a reply whose start is given, and its cue."""

        def finish(row: decoding.Row, states: Tensor) -> Finished:
            cue = {"cue_margin": row.readings[-1].margin, "cue_mass": row.readings[-1].mass}
            return Finished(self.reply_columns(row) | cue, states[1:-1])

        starts = (one.request.branched(one.reply, self._fired(one)) for one in rows)
        each = zip(starts, rows, strict=True)
        requests = [replace(start, cue_for=partial(self._cue, row)) for start, row in each]
        return self._decode(rows, requests, layers, finish)

    def answers(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """A first answer, with the state before it and the mean state of its own tokens."""
        needed = self.engine.with_last(layers)

        def finish(row: decoding.Row, states: Tensor) -> Finished:
            pieces = self.prompter.codec.pieces(row.tokens)
            task, text = task_of(rows[row.number].item), "".join(pieces)
            found = task.words(without_reasoning(text), None, row.cut_off).answer
            own = tokens_of(found, pieces) if found else [*range(len(pieces))]
            # State t emits token t, and state t + 1 has it as input.
            around = states[own[0] : own[-1] + 2] if own else states[:1]
            mean, log_probability = self._spelled(around, needed, [row.tokens[t] for t in own])
            columns = {"text": text, "token_ids": row.tokens, "cut_off": row.cut_off, "own": own}
            both = torch.stack([states[0], mean])[:, : len(layers)]
            return Finished(columns | {"log_probability": log_probability}, both)

        return self._decode(rows, [row.request for row in rows], needed, finish)

    def own_tokens(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """A stored first answer, read again at the tokens that turned out to spell it."""
        needed, requests = self.engine.with_last(layers), []
        for row in rows:
            fired, stops = self._fired(row), (*row.inputs["own"], len(row.reply))
            requests += [row.request.continued(row.reply[:n], fired) for n in stops]
        counts = [len(row.inputs["own"]) + 1 for row in rows]
        for number, states in enumerate(
            torch.cat(self.engine.read(requests, needed)).split(counts)
        ):
            ids = [rows[number].reply[t] for t in rows[number].inputs["own"]]
            mean, log_probability = self._spelled(states, needed, ids)
            yield number, Finished({"log_probability": log_probability}, mean[None, : len(layers)])

    def final_answers(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """What the model writes when it is asked for its final answer, after a reply."""
        requests = [
            row.request.after_cue(row.reply, self._fired(row), row.inputs["cue"]) for row in rows
        ]

        def finish(row: decoding.Row, states: Tensor) -> Finished:
            return Finished({"text": self.prompter.decode(row.tokens)}, states[:0])

        return self._decode(rows, requests, layers, finish)

    def solutions(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """A first answer, or the rest of one, with the state at the end of each new step."""

        def finish(row: decoding.Row, states: Tensor) -> Finished:
            start, drawn = rows[row.number].reply, row.readings[: len(row.tokens)]
            pieces = self.prompter.codec.pieces(start + row.tokens)
            every = step_ends(pieces, rows[row.number].inputs["step_tokens"])
            ends = [end for end in every if end > len(start)]
            columns = {"text": "".join(pieces), "token_ids": start + row.tokens, "tokens": pieces}
            numbers = {
                n: [getattr(one, n) for one in drawn] for n in ("entropy", "log_probability")
            }
            kept = states[[end - len(start) for end in ends]]
            return Finished(columns | numbers | {"ends": ends, "cut_off": row.cut_off}, kept)

        requests = [row.request.branched(row.reply, self._fired(row)) for row in rows]
        return self._decode(rows, requests, layers, finish)

    def early_answers(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """What the model writes when it is asked for its final answer, at prefixes of a reply."""
        # A row has many requests, so they are not journalled. A kill loses the last few rows.
        share = len(rows) / sum(len(row.inputs["prefixes"]) for row in rows)
        pace = decoding.Pace(self.pace.journalled_rows or self.pace.rows, share=share)
        settings = replace(self._decoding(rows), pace=pace)
        for start, numbers in _in_groups(rows):
            owners = [number for number in numbers for _ in rows[number].inputs["prefixes"]]
            requests = [one for number in numbers for one in self._cued_prefixes(rows[number])]
            done = defaultdict[int, dict[int, Written]](dict)
            for index, written in self.answers_after_cue(requests, start, settings):
                (own := done[number := owners[index]])[index] = written
                if len(own) == len(rows[number].inputs["prefixes"]):
                    tokens, logs = zip(*(own[at] for at in sorted(own)), strict=True)
                    columns = {"tokens": [*tokens], "log_probabilities": [*logs]}
                    yield number, Finished(columns, torch.empty(0, 0, self.model.d_model))

    def answers_after_cue(
        self, requests: Sequence[Request], start: str, settings: decoding.Decoding
    ) -> Iterator[tuple[int, Written]]:
        """By each request's number, the rest of an answer whose `start` ends the request."""
        codec, stop_ids = self.prompter.codec, self.prompter.stop_ids

        def finish(row: decoding.Row, states: Tensor) -> Written:
            chosen = [one for one in row.readings if one.token not in stop_ids]
            pieces = codec.pieces([row.request.ids[-1], *(one.token for one in chosen)])[1:]
            return pieces, [one.log_probability for one in chosen]

        settings = replace(
            settings, is_complete=lambda ids: is_whole_answer(start + codec.decode(ids))
        )
        return self.engine.decode(requests, (), settings, finish)

    def spans(self, rows: Sequence[PassRow], layers: Layers) -> Results:
        """The state before a given reply, and unless that is empty its mean and each token's."""
        # The states before a span are captured too, so only a few rows are in memory at a time.
        size = 4 * max(len(row.ids) for row in rows) * len(layers) * self.model.d_model
        step = max(MOST_BYTES_OF_SPANS // max(size, 1), 1)
        for first in range(0, len(rows), step):
            requests = [Request(row.ids).keeping_all() for row in rows[first : first + step]]
            for number, resid in enumerate(self.engine.read(requests, layers), first):
                before, own = resid.tensor_split([len(rows[number].prompt)])
                mean = [own.mean(0, keepdim=True)] if len(own) else []
                if ends := rows[number].inputs.get("ends"):
                    own = own[[end - 1 for end in ends]]
                yield number, Finished({"length": len(own)}, torch.cat([before[-1:], *mean, own]))

    def reply_columns(self, row: decoding.Row) -> dict[str, Any]:
        """The fields of a `Rollout` that describe a decoded row."""
        at_prompt, *generated = row.readings[: len(row.tokens) + 1]
        return {
            "token_ids": row.tokens,
            "tokens": self.prompter.codec.pieces(row.tokens),
            "entropy": [reading.entropy for reading in generated],
            "margin": [reading.margin for reading in generated],
            "prompt_margin": at_prompt.margin,
            "cut_off": row.cut_off,
        }

    def _decode(
        self,
        rows: Sequence[PassRow],
        requests: Sequence[Request],
        layers: Layers,
        finish: Callable[[decoding.Row, Tensor], Finished],
    ) -> Results:
        cued = {(row.item, row.protocol) for row in rows if requests[0].cue_for}
        longest_cue = max((self.prompter.longest_cue(*one) for one in cued), default=0)
        return self.engine.decode(requests, layers, self._decoding(rows), finish, longest_cue)

    def _decoding(self, rows: Sequence[PassRow]) -> decoding.Decoding:
        shared = rows[0].inputs
        return decoding.Decoding(
            shared["max_new_tokens"],
            shared.get("temperature", 0.0),
            self.prompter.stop_ids,
            shared.get("verdict_ids", ([], [])),
            self.pace,
        )

    def _cued_prefixes(self, row: PassRow) -> Iterator[Request]:
        fired, text = self._fired(row), row.inputs["cue"] + row.inputs["answer_start"]
        for prefix in (row.reply[:length] for length in row.inputs["prefixes"]):
            cue = self.prompter.appended(row.prompt, prefix, text, row.inputs["starts_thinking"])
            yield row.request.after_cue(prefix, fired, cue)

    def _next_tokens(
        self,
        requests: Sequence[Request],
        layers: Layers,
        summarise: Callable[[Tensor], dict[str, Tensor]],
    ) -> Results:
        """What each request reads, with a summary of the log-probabilities that follow it."""

        def read(final: Tensor) -> dict[str, Tensor]:
            logits = self.engine.head.exact(final)
            check_finite(logits)
            return {name: x.cpu() for name, x in summarise(logits.log_softmax(dim=-1)).items()}

        needed = self.engine.with_last(layers)
        last = needed.index(self.engine.last_layer)
        each = self.engine.read_and_score(requests, needed)
        parts = self.engine.in_parts(torch.stack([states[0, last] for states, _ in each]), read)
        columns = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        for number, (states, scores) in enumerate(each):
            own = {name: x[number].tolist() for name, x in columns.items()}
            yield number, Finished(own | {"log_probabilities": scores}, states[:, : len(layers)])

    def _cue(self, row: PassRow, rest: list[int]) -> Cue:
        return self.prompter.cue_after(row.prompt, row.reply + rest, row.item, row.protocol)

    def _spelled(
        self, states: Float[Tensor, "state layer d_model"], layers: Layers, ids: list[int]
    ) -> tuple[Float[Tensor, "layer d_model"], float]:
        """The mean state and the log-probability of the tokens `ids`. `states` are the one before
        those tokens, and then those with each as input."""
        logits = self.engine.head.exact(states[:-1, layers.index(self.engine.last_layer)]).cpu()
        chosen = logits.log_softmax(dim=-1).gather(1, torch.tensor(ids, dtype=torch.long)[:, None])
        return states[1:].mean(0) if ids else states[0], float(chosen.sum())

    def _fired(self, row: PassRow) -> Fired:
        """Where the edits' triggers fire in the given reply. The first changes what others see."""
        request = row.request
        fired: dict[Edit, int] = {}
        while waiting := {e: e.trigger for e in request.edits if e.trigger and e not in fired}:
            layers = list({trigger.layer for trigger in waiting.values()})
            whole = request.continued(row.reply, fired).keeping_all()
            (states,) = self.engine.read([whole], layers)
            firsts = {}
            for edit, trigger in waiting.items():
                replied = states[len(row.prompt) :, layers.index(trigger.layer)].float()
                if (above := replied @ trigger.weights > trigger.level).any():
                    firsts[edit] = int(above.nonzero()[0])
            if not firsts:
                break
            fired |= {edit: at for edit, at in firsts.items() if at == min(firsts.values())}
        return fired


def _ending(stated: Stated, source: NextToken, after_cue: NextToken) -> dict[str, Any]:
    """The fields of a `Trial` that say how its reply ends. `source` emits the final answer."""
    return {
        "stated_verdict": stated.verdict,
        "pivot": stated.pivot,
        "first_stated": stated.first,
        "answer_margin": source.margin,
        "answer_mass": source.mass,
        "cue_margin": after_cue.margin,
        "cue_mass": after_cue.mass,
    }


def _in_groups(rows: Sequence[PassRow]) -> Iterator[tuple[str, list[int]]]:
    """A few rows at a time, by number, whose early answers have one start. That comes first."""
    groups, size = defaultdict[tuple[str, int], list[int]](list), 0
    for number, row in enumerate(rows):
        groups[row.inputs["answer_start"], size // MOST_PREFIX_TOKENS].append(number)
        size += len(row.ids) * len(row.inputs["prefixes"])
    return ((start, numbers) for (start, _), numbers in groups.items())
