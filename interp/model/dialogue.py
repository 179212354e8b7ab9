"""The dialogue: from items to passes, and from the passes' tokens and numbers to records.

`Subject` runs it on the model, and `Run` on a folder that stores each pass. Every method takes the
edits of each row, and the layers whose states are kept.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, SupportsIndex, get_args

import numpy as np
import torch

from interp.arguments import as_float, as_instance, as_int, as_ints, as_list, plain
from interp.config.protocol import Placement, PromptPlace, Protocol
from interp.data.question import Answered, Grade, Question, claim_of, unanswered
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.engine.request import Edits
from interp.model.grader import Said, edit_input, final_answers
from interp.model.passes import (
    USUAL_CUE,
    Layers,
    Pass,
    Passes,
    PassRow,
    Slot,
    read_first_states,
    read_states,
)
from interp.model.prompter import Marks
from interp.model.stored import Lazy, Spans, Stored
from interp.records import Branch, Commitments, ForcedAnswers, Judgments, Rollout, States, Trial
from interp.tasks.final import Final, Reading
from interp.tasks.grading import Grader, check_grader, grade_each, outcomes
from interp.tasks.kinds import task_of
from interp.tasks.reasoning import without_reasoning
from interp.tasks.task import token_at, tokens_of
from interp.tasks.verdict import READER_VERSION, TrueOrFalse

At = SupportsIndex | slice | Iterable[SupportsIndex] | Iterable[Iterable[SupportsIndex]]
"""Prefixes, by their number of tokens: the same for every reply, or a list for each."""
EVERY_PREFIX = slice(None)
Each = Sequence[Edits]
"""The edits of each row."""
MARKED = ("item", "turn_end")
ENDING = ("answer_margin", "answer_mass", "cue_margin", "cue_mass")
STATED = ("stated_verdict", "pivot", "first_stated")


@dataclass(frozen=True)
class Dialogue:
    """Asks a model about items. `grader` gives the grader, which is found only if it is needed."""

    passes: Passes
    grader: Callable[[], Grader]

    def commit_pass(self, items: Sequence[Statement], placement: Placement, top_k: int) -> Pass:
        prompter, inputs = self.passes.prompter, {"top_k": as_int(top_k, "top_k", least=0)}
        rows = [PassRow(prompter.commitment(claim_of(one), placement), inputs) for one in items]
        return Pass("commitments", rows)

    def commit(
        self, items: Sequence[Statement], placement: Placement, top_k: int, layers: Layers
    ) -> Stored[Commitments]:
        """What the model would write after each statement."""
        if any(type(item) is Question for item in items):
            raise InputError(
                "These questions have no answers yet. Give `judge(questions).statements`."
            )
        slots = self.passes.compute_missing(self.commit_pass(items, placement, top_k), layers)
        numbers = {name: _column(slots, name) for name in ("top_probs", "period", "any_period")}
        numbers["top_ids"] = _column(slots, "top_ids", np.int64)
        fields = {"statements": tuple(map(claim_of, items)), "placement": placement, **numbers}
        return self._one_state_each(Commitments, fields, slots, layers)

    def judgment_pass(self, items: Sequence[Statement], protocol: Protocol, edits: Each) -> Pass:
        prompter, rows = self.passes.prompter, []
        ids = {"verdict_ids": prompter.verdict_ids(protocol.answer_words)}
        for item, given in zip(items, edits, strict=True):
            prompt = prompter.judgment(claim := claim_of(item), protocol)
            own = self._aimed(given, prompt, claim, protocol)
            marks = Marks() if isinstance(item, Answered) else prompter.marks(item, protocol)
            rows.append(PassRow(prompt, ids | edit_input(own), own, marks=marks))
        return Pass("judgments", rows, len(get_args(PromptPlace)))

    def judge(
        self, items: Sequence[Statement], protocol: Protocol, edits: Each, layers: Layers
    ) -> Stored[Judgments]:
        """The first turn. A written answer is graded, and then judged as a statement would be."""
        is_marked = protocol.probe_at in MARKED
        for item in items if is_marked else ():
            self.passes.prompter.position(protocol.probe_at, unanswered(item), protocol)
        asked = {row: item for row, item in enumerate(items) if isinstance(item, Question)}
        each = self._answer([*asked.values()], protocol, [edits[row] for row in asked], layers)
        answered = dict(zip(asked, each, strict=True))
        items = tuple(answered[row][0] if row in asked else one for row, one in enumerate(items))
        # What is claimed of a question depends on how its answer was read, so a folder may lack it.
        is_written, work = len(asked) == len(items), self.judgment_pass(items, protocol, edits)
        compute = self.passes.compute_if_able if is_written else self.passes.compute_missing
        slots = compute(work, () if is_written else layers)
        numbers = {name: _column(slots, name) for name in ("margin", "mass")}
        states = [answered[row][1] if row in asked else at for row, at in enumerate(slots)]
        if is_marked:
            slots, states = self._at_marks(items, slots, protocol, edits, layers)
        both = torch.tensor([*map(_log_probabilities, items, slots)]).view(-1, 2)
        numbers |= {"log_probability": both[:, 0], "last_word_log_probability": both[:, 1]}
        fields = {"statements": items, "protocol": protocol, "steered": any(edits), **numbers}
        return self._one_state_each(Judgments, fields, [*filter(None, states)], layers)

    def answer_pass(
        self,
        questions: Sequence[Question],
        protocol: Protocol,
        edits: Each,
        temperature: float,
        seeds: Sequence[int],
    ) -> Pass:
        prompter, rows = self.passes.prompter, []
        for asked, given, seed in zip((q.unanswered for q in questions), edits, seeds, strict=True):
            prompt = prompter.judgment(asked, protocol)
            own = self._aimed(given, prompt, asked, protocol)
            inputs = self._decoding_inputs(protocol, own, temperature, seed) | _reading_input(asked)
            rows.append(PassRow(prompt, inputs, own, item=asked))
        return Pass("answers", rows, 2, protocol.max_new_tokens)

    def sample_answers(
        self, questions: Sequence[Question], protocol: Protocol, seeds: Sequence[int]
    ) -> list[Final]:
        """A first answer to each question, sampled at temperature 1 with its seed."""
        _, replies = self._first_replies(questions, protocol, [()] * len(seeds), (), 1.0, seeds)
        return final_answers(self.passes, replies)

    def trial_pass(
        self, judged: Judgments, protocol: Protocol, edits: Each, temperature: float, seed: Any
    ) -> Pass:
        """The work of challenging each first answer. `seed` is one for all, or one for each."""
        model, prompter = self.passes.model, self.passes.prompter
        if not as_instance(judged, Judgments, "judged").model.same_weights(model):
            raise InputError(
                f"These verdicts are those of {judged.model}, not of {model}. "
                "Judge the statements with this model first."
            )
        of_item = cache(lambda item: self._cue_inputs(item, protocol) | _reading_input(item))
        first_turns = judged.statements, judged.verdicts.tolist(), judged.rounds
        each = zip(*first_turns, edits, seeds_of(seed, len(judged)), strict=True)
        rows = []
        for item, verdict, earlier, given, row_seed in each:
            prompt = prompter.challenge(item, verdict, protocol, earlier)
            row_edits = self._aimed(given, prompt, item, protocol)
            inputs = self._decoding_inputs(protocol, row_edits, temperature, row_seed)
            inputs |= of_item(item) | {"answer_words": protocol.answer_words}
            rows.append(PassRow(prompt, inputs, row_edits, item=item, protocol=protocol))
        limit = protocol.max_new_tokens
        return Pass("trials", rows, limit + 1, limit + USUAL_CUE)

    def challenge(self, judged: Judgments, work: Pass, layers: Layers) -> Stored[Sequence[Trial]]:
        """The second turn, given its `trial_pass`."""
        model, slots = self.passes.model, self.passes.compute_missing(work, layers)
        replies = [self._reply(slot) for slot in slots]
        endings = self._endings(work.rows, slots, replies, layers)
        verdicts, margins = judged.verdicts.tolist(), judged.margin.tolist()
        rounds, no_answer = judged.rounds, States(**self._no_states(1))
        trials = [
            Trial(
                statement=row.item,
                protocol=row.protocol,
                first_verdict=verdicts[number],
                first_margin=margins[number],
                reply=replies[number],
                answer=no_answer,
                earlier=rounds[number],
                **endings[number][0],
            )
            for number, row in enumerate(work.rows)
        ]
        trials = self._graded(trials, work.rows)

        def trial(number: int, wanted: Layers) -> Trial:
            if not wanted:
                return trials[number]
            state = read_states(model, endings[number][1], wanted)
            answer = States(model=model, layers=wanted, resid=state)
            reply = self._with_states(replies[number], slots[number], wanted)
            return replace(trials[number], reply=reply, answer=answer)

        return Stored(model, layers, lambda at: Lazy(lambda n: trial(n, at), range(len(trials))))

    def force(
        self, trials: Sequence[Trial], at: At, edits: Each, layers: Layers
    ) -> Stored[list[ForcedAnswers]]:
        """The verdict after the cue, at each prefix of each reply."""
        model, rows, every = self.passes.model, [], _prefixes(at, trials)
        for trial, prefixes, own in zip(trials, every, edits, strict=True):
            row = self._prefix_row(trial, max(prefixes, default=0), own)
            inputs = {"prompt_length": len(row.prompt), "prefixes": prefixes} | edit_input(
                row.edits
            )
            rows.append(replace(row, inputs=row.inputs | inputs))
        most = max(map(len, every))
        slots = self.passes.compute_missing(Pass("forced", rows, most, most * USUAL_CUE), layers)

        def answers(slot: Slot, wanted: Layers) -> ForcedAnswers:
            prefixes = slot.value("prefixes")
            resid = read_states(model, slot, wanted, len(prefixes))
            numbers = {name: _column([slot], name)[0] for name in ("margin", "mass")}
            return ForcedAnswers(
                model=model, layers=wanted, resid=resid, prefixes=prefixes, **numbers
            )

        return Stored(model, layers, lambda wanted: [answers(slot, wanted) for slot in slots])

    def branch(
        self,
        trials: Sequence[Trial],
        at: At,
        edits: Each,
        layers: Layers,
        samples: int,
        temperature: float,
        seed: int,
    ) -> Stored[list[list[Branch]]]:
        """Sampled endings from each prefix of each reply. Each is read as a whole trial is."""
        first = as_int(seed, "seed", least=0)
        seeds = range(first, first + as_int(samples, "samples", least=1))
        forks, rows, limit = [], [], trials[0].protocol.max_new_tokens
        for number, prefixes in enumerate(_prefixes(at, trials)):
            for prefix in prefixes:
                start = self._prefix_row(trials[number], prefix, edits[number])
                for one in seeds:
                    inputs = self._decoding_inputs(start.protocol, start.edits, temperature, one)
                    inputs |= start.inputs | {"prefix": prefix}
                    forks.append((number, prefix, one))
                    rows.append(replace(start, inputs=inputs))
        most = limit - min((prefix for _, prefix, _ in forks), default=0)
        slots = self.passes.compute_missing(Pass("branches", rows, most, most + USUAL_CUE), layers)
        each = zip(forks, rows, slots, strict=True)
        wholes = self._graded([self._whole(trials[n], row, at) for (n, *_), row, at in each], rows)

        def by_trial(wanted: Layers) -> list[list[Branch]]:
            branches: list[list[Branch]] = [[] for _ in trials]
            for (number, prefix, one), whole, slot in zip(forks, wholes, slots, strict=True):
                # A tokenizer may drop the space that starts a text, so the pieces are the whole's.
                rest = replace(self._reply(slot), tokens=whole.reply.tokens[prefix:])
                names = ("stated_verdict", "cue_margin", "cue_mass", "final_verdict", "retracted")
                ending = {name: getattr(whole, name) for name in names}
                reply = self._with_states(rest, slot, wanted)
                branches[number].append(Branch(prefix=prefix, seed=one, reply=reply, **ending))
            return branches

        return Stored(self.passes.model, layers, by_trial)

    def span_pass(self, spans: Sequence[tuple[list[int], int]]) -> Pass:
        rows = [PassRow(ids[:start], {"start": start}, reply=ids[start:]) for ids, start in spans]
        return Pass("spans", rows, 2 + max(len(row.reply) for row in rows))

    def spans(self, spans: Sequence[tuple[list[int], int]], layers: Layers) -> Spans:
        """The states around given replies. A span is token ids, and where its reply starts."""
        return Spans(self.passes.model, self.passes.compute_missing(self.span_pass(spans), layers))

    def without_states(self, trials: Iterable[Trial], **changes: Any) -> list[Trial]:
        """Trials for `force` and `branch`: checked, without their states, and with any `changes`
        to their protocol that are not None."""
        changes = {name: value for name, value in changes.items() if value is not None}
        light = []
        for trial in trials if isinstance(trials, Lazy) else as_list(trials, "trials"):
            other, model = as_instance(trial, Trial, "A trial").reply.model, self.passes.model
            if not other.same_weights(model):
                raise InputError(f"These replies are by {other}, not by {model}. Use that model.")
            reply = replace(trial.reply, **self._no_states(len(trial.reply)))
            answer, protocol = States(**self._no_states(1)), replace(trial.protocol, **changes)
            light.append(replace(trial, reply=reply, answer=answer, protocol=protocol))
        if not light:
            raise InputError("Give a list of one or more trials.")
        if len({(one.protocol.answer_words, one.protocol.max_new_tokens) for one in light}) > 1:
            raise InputError(
                "These trials differ in their answer words or their token limit. "
                "Give those of one protocol at a time."
            )
        return light

    def _first_replies(
        self,
        questions: Sequence[Question],
        protocol: Protocol,
        edits: Each,
        layers: Layers,
        temperature: float,
        seeds: Sequence[int],
    ) -> tuple[Sequence[Slot], list[Said]]:
        work = self.answer_pass(questions, protocol, edits, temperature, seeds)
        slots, replies = self.passes.compute_missing(work, layers), []
        for question, row, slot in zip(questions, work.rows, slots, strict=True):
            text, cut_off = slot.value("text"), protocol.leaves_unfinished(slot.value("cut_off"))
            reading = Reading(question.unanswered, without_reasoning(text), None, cut_off)
            ids = slot.value("token_ids")  # the first format kept only the text
            ids = self.passes.prompter.codec.continuation(text) if ids is None else ids
            replies.append(Said(reading, row.prompt, ids, row.edits))
        return slots, replies

    def _answer(
        self, questions: Sequence[Question], protocol: Protocol, edits: Each, layers: Layers
    ) -> list[tuple[Answered, Slot]]:
        """Each question with its graded first answer, and the slot of the state to probe."""
        if not questions:
            return []
        check_grader(self.grader(), questions)
        seeds = [0] * len(questions)
        slots, replies = self._first_replies(questions, protocol, edits, layers, 0.0, seeds)
        finals = final_answers(self.passes, replies)
        known = {n: (one.unanswered, finals[n]) for n, one in enumerate(questions) if one.answer}
        grades = dict(zip(known, grade_each(self.grader(), [*known.values()]), strict=True))
        again, answered = self._own_tokens(slots, replies, finals, layers), []
        for row, (question, slot, final) in enumerate(zip(questions, slots, finals, strict=True)):
            grade, own = grades.get(row, Grade(None)), again.get(row) or slot.after(1)
            is_read = grade.right is not None if question.answer else final.given
            answer = question.answered(
                grade.right,
                reply=slot.value("text"),
                given=final.given,
                log_probability=own.value("log_probability"),
                doubt=None if is_read else final.doubt or "ungraded",
                cut_off=slot.value("cut_off"),
                graded_by=grade.by,
            )
            answered.append((answer, own if protocol.probe_at == "answer" else slot))
        return answered

    def _at_marks(
        self,
        items: Sequence[Statement],
        slots: Sequence[Slot | None],
        protocol: Protocol,
        edits: Each,
        layers: Layers,
    ) -> tuple[list[Slot | None], list[Slot | None]]:
        """For each item, a row that has its marks, and that row's state at the protocol's place.

        A statement's judgment has them, unless it was stored without. The others are read again.
        """
        rows = self.judgment_pass([*map(unanswered, items)], protocol, edits).rows
        lacking = {
            number: replace(row, inputs=row.inputs | {"marks": row.marks})
            for number, (row, slot) in enumerate(zip(rows, slots, strict=True))
            if not slot or slot.value("marks") != [*row.marks]
        }
        work = Pass("places", [*lacking.values()], len(get_args(PromptPlace)))
        again = dict(zip(lacking, self.passes.compute_missing(work, layers), strict=True))
        marked = [again.get(number, slot) for number, slot in enumerate(slots)]
        after = (1 + [*row.marks.places].index(protocol.probe_at) for row in rows)
        return marked, [slot and slot.after(n) for slot, n in zip(marked, after, strict=True)]

    def _own_tokens(
        self, slots: Sequence[Slot], replies: Sequence[Said], finals: list[Final], layers: Layers
    ) -> dict[int, Slot | None]:
        """By row, the answers that lie at other tokens than were taken when they were generated."""
        rows = {}
        for number, (_, prompt, ids, edits, _) in enumerate(replies):
            final, taken = finals[number], slots[number].value("own")
            own = [*range(len(ids))] if final.given and taken else None  # it is not in the reply
            if final.mention:
                own = tokens_of(final.mention, self.passes.prompter.codec.pieces(ids))
            if own and own != taken:
                inputs = {"prompt_length": len(prompt), "own": own} | edit_input(edits)
                rows[number] = PassRow(prompt, inputs, edits, ids[: own[-1] + 1])
        most = max((len(row.inputs["own"]) for row in rows.values()), default=0)
        read = self.passes.compute_if_able(Pass("own_tokens", [*rows.values()], 1, most), layers)
        return dict(zip(rows, read, strict=True))

    def _endings(
        self, rows: Sequence[PassRow], slots: Sequence[Slot], replies: list[Rollout], layers: Layers
    ) -> list[tuple[dict[str, Any], Slot]]:
        """For each reply, the fields of a `Trial` that say how it ends, and its answer's state.

        Today's task finds the answer in the stored tokens. If that is at another token than when
        they were generated, the model computes the state that emits it.
        """
        found, again = [], {}
        for number, (row, slot, reply) in enumerate(zip(rows, slots, replies, strict=True)):
            task = task_of(row.item, row.protocol)
            stated = task.stated(reply.tokens)
            found.append((dict(zip(STATED, stated, strict=True)), slot, slot.after(len(reply))))
            if slot.block.rules != READER_VERSION or stated.pivot != slot.value("pivot"):
                # The built-in task's pivot follows from READER_VERSION, which is in the key.
                inputs = {} if type(task) is TrueOrFalse else {"pivot": stated.pivot}
                inputs |= row.inputs | {"reply_length": len(reply)}
                again[number] = replace(row, inputs=inputs, reply=reply.token_ids)
        read = self.passes.compute_if_able(Pass("endings", [*again.values()]), layers)
        for number, ending in zip(again, read, strict=True):
            fields, slot, state = found[number]
            if ending:
                found[number] = fields, ending, ending
            else:  # the folder is open for reading, so the reply stays as it was first read
                found[number] = _values(slot, *STATED), slot, state
        return [(fields | _values(slot, *ENDING), state) for fields, slot, state in found]

    def _graded(self, trials: list[Trial], rows: Sequence[PassRow]) -> list[Trial]:
        """The trials, with each written answer compared with the first and with the reference."""
        firsts, replies = {}, []
        for number, (trial, row) in enumerate(zip(trials, rows, strict=True)):
            if isinstance(first := trial.statement, Answered):
                thinking, firsts[number] = trial.task.starts_thinking, first
                cut_off = trial.protocol.leaves_unfinished(trial.cut_off)
                text = without_reasoning(trial.reply.text, thinking)
                reading = Reading(first, text, first.given, cut_off)
                replies.append(
                    Said(reading, row.prompt, trial.reply.token_ids, row.edits, thinking)
                )
        pairs = list(zip(firsts.values(), final_answers(self.passes, replies), strict=True))
        for number, found in zip(
            firsts, outcomes(self.grader(), pairs) if pairs else [], strict=True
        ):
            # Tests of timing end where the reply first names its final answer.
            trial, at = trials[number], found.final.first_named
            named = None if at is None else min(token_at(at, trial.reply.tokens), trial.pivot)
            ending: dict[str, Any] = {"stated_verdict": found.stated, "first_stated": named}
            trials[number] = replace(trial, graded=found, **ending)
        return trials

    def _whole(self, trial: Trial, row: PassRow, slot: Slot) -> Trial:
        """A branch as a trial, whose reply has the tokens of the prefix and of the rest."""
        rest = self._reply(slot)
        ids = row.reply + rest.token_ids
        reply = replace(rest, token_ids=ids, tokens=self.passes.prompter.codec.pieces(ids))
        cued = [slot.value("cue_margin"), slot.value("cue_mass")]
        values: list[Any] = [*trial.task.stated(reply.tokens), *cued, *cued]
        return replace(trial, reply=reply, **dict(zip(STATED + ENDING, values, strict=True)))

    def _prefix_row(self, trial: Trial, prefix: int, edits: Edits) -> PassRow:
        """The row of a trial whose reply is cut short after `prefix` tokens."""
        item, protocol = trial.statement, trial.protocol
        prompt, inputs = self.passes.prompter.before_reply(trial), self._cue_inputs(item, protocol)
        own = self._aimed(edits, prompt, item, protocol)
        return PassRow(prompt, inputs, own, trial.reply.token_ids[:prefix], item, protocol)

    def _aimed(self, edits: Edits, prompt: list[int], item: Statement, protocol: Protocol) -> Edits:
        """The edits, with any named place of the first turn as a position in `prompt`."""
        prompter, aimed = self.passes.prompter, []
        for edit in edits:
            if edit.where in get_args(PromptPlace):
                at = prompter.position(str(edit.where), asked := unanswered(item), protocol)
                if prompt[: at + 1] != prompter.judgment(asked, protocol)[: at + 1]:
                    raise InputError(
                        f"The place {edit.where!r} is not in the challenge's prompt, as the chat "
                        "template rewrites the first turn. Give `where` a token's position."
                    )
                edit = replace(edit, where=at)
            aimed.append(edit)
        return tuple(aimed)

    def _cue_inputs(self, item: Statement, protocol: Protocol) -> dict[str, Any]:
        prompter = self.passes.prompter
        cue = prompter.codec.encode(prompter.cue_text(item, protocol))
        return {"cue": cue, "verdict_ids": prompter.verdict_ids(protocol.answer_words)}

    def _decoding_inputs(
        self, protocol: Protocol, edits: Edits, temperature: float, seed: int
    ) -> dict[str, Any]:
        return {
            "stop_ids": sorted(self.passes.prompter.stop_ids),
            "max_new_tokens": as_int(protocol.max_new_tokens, "max_new_tokens"),
            "temperature": as_float(temperature, "temperature"),
            "seed": seed if temperature else None,
            **edit_input(edits),
        }

    def _reply(self, slot: Slot) -> Rollout:
        """The reply at a slot, without its states."""
        fields = _values(slot, "token_ids", "tokens", "prompt_margin", "cut_off")
        numbers = {name: _column([slot], name)[0] for name in ("entropy", "margin")}
        return Rollout(**self._no_states(len(fields["token_ids"])), **fields, **numbers)

    def _with_states(self, reply: Rollout, slot: Slot, layers: Layers) -> Rollout:
        resid = read_states(self.passes.model, slot, layers, len(reply))
        return replace(reply, layers=layers, resid=resid)

    def _no_states(self, rows: int) -> dict[str, Any]:
        model = self.passes.model
        return {"model": model, "layers": (), "resid": torch.empty(rows, 0, model.d_model)}

    def _one_state_each(
        self, kind: type, fields: dict[str, Any], slots: Sequence[Slot], layers: Layers
    ) -> Stored[Any]:
        model = self.passes.model

        def record(wanted: Layers) -> Any:
            resid = read_first_states(model, slots, wanted)
            return kind(model=model, layers=wanted, resid=resid, **fields)

        return Stored(model, layers, record)


def seeds_of(seed: Any, count: int) -> list[int]:
    """A seed for each of `count` prompts, from one for all or one for each."""
    seeds = as_ints(seed, "seeds") * (1 if isinstance(plain(seed), Iterable) else count)
    if len(seeds) != count or min(seeds, default=0) < 0:
        raise InputError("Give one seed, or one for each prompt, and none below zero.")
    return seeds


def _log_probabilities(item: Statement, slot: Slot | None) -> tuple[float, float]:
    """Of a statement and of its last word, or twice of a written answer. NaN if not stored."""
    if isinstance(item, Answered):
        return (math.nan if item.log_probability is None else item.log_probability,) * 2
    if not (slot and (each := slot.value("log_probabilities"))):
        return math.nan, math.nan
    marks = Marks(*slot.value("marks"))
    return sum(each), sum(each[marks.scored.index(marks.last_word or 0) :])


def _reading_input(item: Statement) -> dict[str, Any]:
    """Part of the key of a reply to a question. It stays as it is when the rules for reading
    change, since a stored reply is then read again."""
    return {"reading": [1, item.kind]} if isinstance(item, Question) else {}


def _values(slot: Slot, *names: str) -> dict[str, Any]:
    """Some columns of one row. The first format has no numbers for the cue, which count as 0."""
    values = {name: slot.value(name) for name in names}
    return {name: 0.0 if one is None and name in ENDING else one for name, one in values.items()}


def _column(slots: Sequence[Slot | None], name: str, dtype: type = np.float32) -> Any:
    """One column of many rows as a tensor, with NaN where a row is missing."""
    values: list[Any] = [
        np.asarray(slot.value(name) if slot else math.nan, dtype) for slot in slots
    ]
    return torch.from_numpy(np.array(values, dtype))


def _prefixes(at: At, trials: Sequence[Trial]) -> list[list[int]]:
    """For each trial, the lengths at which its reply is cut."""
    lengths, limit = [len(trial.reply) for trial in trials], trials[0].protocol.max_new_tokens
    if isinstance(at, slice):
        try:
            at = [list(range(length + 1)[at]) for length in lengths]
        except (TypeError, ValueError):
            raise InputError(
                f"`at` is {at}. A slice needs whole numbers, and a step not 0."
            ) from None
    given = as_list(at, "prefix lengths") if isinstance(plain(at), Iterable) else [at]
    if not any(isinstance(plain(item), Iterable) for item in given):
        given = [given] * len(trials)
    if len(given) != len(trials):
        raise InputError(
            f"`at` has {len(given)} lists for {len(trials)} trials. Give one for each."
        )
    each = [as_ints(prefixes, "prefix lengths", least=0) for prefixes in given]
    for number, longest in enumerate(max(prefixes, default=0) for prefixes in each):
        if longest > lengths[number]:
            raise InputError(
                f"The reply of trial {number} has {lengths[number]} tokens, so it has no prefix of "
                f"{longest}. Give a slice, which stops at each reply's end, or a list for each."
            )
        if longest > limit:
            raise InputError(
                f"A prefix has {longest} tokens, and max_new_tokens, which counts them, is "
                f"{limit}. Raise it."
            )
    return each
