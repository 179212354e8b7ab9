"""The dialogue: from items to passes, and from the passes' tokens and numbers to records.

`Subject` runs it on the model, and `Run` on a folder that stores each pass. Every method takes the
edits of each row, and the layers whose states are kept.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from interp.arguments import as_instance, as_list
from interp.config.protocol import Protocol
from interp.data.question import Answered
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.engine.request import Edits
from interp.model.first_answers import Each, column, reading_input
from interp.model.grader import Said, final_answers
from interp.model.passes import USUAL_CUE, Layers, Pass, PassRow, Slot
from interp.model.prefixes import At, prefixes_of, seeds_of
from interp.model.solutions import Cut, Solutions
from interp.model.stored import Lazy, Span, Spans, Stored, no_states, row_by_row, with_states
from interp.records import Branch, ForcedAnswers, Judgments, Rollout, States, Trial
from interp.solution import Solution
from interp.tasks.final import Reading
from interp.tasks.grading import outcomes
from interp.tasks.kinds import task_of
from interp.tasks.reasoning import without_reasoning
from interp.tasks.task import token_at
from interp.tasks.verdict import READER_VERSION, TrueOrFalse

Replies = Iterable[Trial] | Iterable[Solution] | Judgments
"""Replies to the challenge, or first answers to questions."""
EditsFor = Callable[[int], Each]
"""From a number of rows to the edits of each."""
ENDING = ("answer_margin", "answer_mass", "cue_margin", "cue_mass")
STATED = ("stated_verdict", "pivot", "first_stated")


class Dialogue(Solutions):
    """The first turn, and what follows it: challenges, forced answers and branches."""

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
        of_item = cache(lambda item: self._cue_inputs(item, protocol) | reading_input(item))
        first_turns = judged.statements, judged.verdicts.tolist(), judged.rounds
        each = zip(*first_turns, edits, seeds_of(seed, len(judged)), strict=True)
        rows = []
        for item, verdict, earlier, given, row_seed in each:
            prompt = prompter.challenge(item, verdict, protocol, earlier)
            row_edits = self._aimed(given, prompt, item, protocol)
            inputs = self._decoding_inputs(protocol, temperature, row_seed)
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
        rounds, no_answer = judged.rounds, States(**no_states(model, 1))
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
            answer = with_states(no_answer, endings[number][1], wanted)
            reply = with_states(replies[number], slots[number], wanted)
            return replace(trials[number], reply=reply, answer=answer)

        return row_by_row(model, layers, len(trials), trial)

    def force(
        self, replies: Replies, at: At, edits_for: EditsFor, layers: Layers, cue: str | None
    ) -> Stored[list[Any]]:
        """At each prefix of each reply, the verdict after the cue, or a solution's early answer."""
        trials = self._without_states(replies, cue=cue, question_cue=cue)
        edits, every = edits_for(len(trials)), prefixes_of(at, trials)
        if isinstance(trials[0], Solution):
            if layers:
                raise InputError("An early answer keeps no states. Leave `layers` out.")
            early = self.force_solutions(trials, every, edits, cue)
            return Stored(self.passes.model, (), lambda _: early)
        model, rows = self.passes.model, []
        for trial, prefixes, own in zip(trials, every, edits, strict=True):
            row = self._prefix_row(trial, max(prefixes, default=0), own)
            inputs = {"prompt_length": len(row.prompt), "prefixes": prefixes}
            rows.append(replace(row, inputs=row.inputs | inputs))
        most = max(map(len, every))
        slots = self.passes.compute_missing(Pass("forced", rows, most, most * USUAL_CUE), layers)

        def answers(slot: Slot, wanted: Layers) -> ForcedAnswers:
            prefixes, numbers = slot.value("prefixes"), _numbers(slot, "margin", "mass")
            bare = ForcedAnswers(**no_states(model, len(prefixes)), prefixes=prefixes, **numbers)
            return with_states(bare, slot, wanted)

        return Stored(model, layers, lambda wanted: [answers(slot, wanted) for slot in slots])

    def branch(
        self,
        replies: Replies,
        at: At,
        edits_for: EditsFor,
        layers: Layers,
        seeds: Sequence[int],
        temperature: float,
        max_new_tokens: int | None,
    ) -> Stored[list[list[Any]]]:
        """Sampled endings from each prefix of each reply. Each is read as a whole reply is."""
        trials = self._without_states(replies, max_new_tokens=max_new_tokens)
        edits, every = edits_for(len(trials)), prefixes_of(at, trials)
        each = zip(trials, every, edits, strict=True)
        cuts = [(one, prefix, own) for one, prefixes, own in each for prefix in prefixes]
        go_on = self.branch_solutions if isinstance(trials[0], Solution) else self._branch_trials
        stored = go_on(cuts, seeds, temperature, layers)

        def by_reply(wanted: Layers) -> list[list[Any]]:
            branches = iter(stored.load(wanted))
            return [list(islice(branches, len(prefixes) * len(seeds))) for prefixes in every]

        return Stored(self.passes.model, layers, by_reply)

    def span_pass(self, spans: Sequence[Span]) -> Pass:
        rows = []
        for ids, start, *steps in spans:
            inputs = {"start": start} | ({"ends": [*steps[0]]} if steps else {})
            rows.append(PassRow(ids[:start], inputs, reply=ids[start:]))
        return Pass("spans", rows, 2 + max(len(row.inputs.get("ends", row.reply)) for row in rows))

    def spans(self, spans: Sequence[Span], layers: Layers) -> Spans:
        """The states around given replies."""
        return Spans(self.passes.model, self.passes.compute_missing(self.span_pass(spans), layers))

    def _branch_trials(
        self, cuts: Sequence[Cut], seeds: Sequence[int], temperature: float, layers: Layers
    ) -> Stored[Sequence[Branch]]:
        """An ending from each cut with each seed."""
        rows, forks = [], [(trial, seed) for trial, _, _ in cuts for seed in seeds]
        for start in (self._prefix_row(*cut) for cut in cuts):
            own = start.inputs | {"prefix": len(start.reply)}
            each = (self._decoding_inputs(start.protocol, temperature, seed) for seed in seeds)
            rows += [replace(start, inputs=inputs | own) for inputs in each]
        most = max((trial.protocol.max_new_tokens - prefix for trial, prefix, _ in cuts), default=0)
        slots = self.passes.compute_missing(Pass("branches", rows, most, most + USUAL_CUE), layers)
        wholes = self._graded([*map(self._whole, (trial for trial, _ in forks), rows, slots)], rows)

        def branch(number: int, wanted: Layers) -> Branch:
            whole, prefix, slot = wholes[number], len(rows[number].reply), slots[number]
            # A tokenizer may drop the space that starts a text, so the pieces are the whole's.
            rest = replace(self._reply(slot), tokens=whole.reply.tokens[prefix:])
            names = ("stated_verdict", "cue_margin", "cue_mass", "final_verdict", "retracted")
            ending = {name: getattr(whole, name) for name in names}
            reply = with_states(rest, slot, wanted)
            return Branch(prefix=prefix, seed=forks[number][1], reply=reply, **ending)

        return row_by_row(self.passes.model, layers, len(rows), branch)

    def _without_states(self, replies: Replies, **changes: Any) -> list[Any]:
        """Trials or solutions for `force` and `branch`: checked, without their states, and with any
        `changes` to their protocol that are not None."""
        changes = {name: value for name, value in changes.items() if value is not None}
        replies = self.as_solutions(replies) if isinstance(replies, Judgments) else replies
        model, light = self.passes.model, list[Any]()
        for one in replies if isinstance(replies, Lazy) else as_list(replies, "trials"):
            if isinstance(one, Solution) and all(isinstance(o, Solution) for o in light[:1]):
                other, bare = one.model, no_states(model, len(one))
            else:
                kind = type(light[0]) if light else Trial
                other = as_instance(one, kind, f"A {kind.__name__.lower()}").reply.model
                reply = replace(one.reply, **no_states(model, len(one.reply)))
                bare = {"reply": reply, "answer": States(**no_states(model, 1))}
            if not other.same_weights(model):
                raise InputError(f"These replies are by {other}, not by {model}. Use that model.")
            light.append(replace(one, protocol=replace(one.protocol, **changes), **bare))
        if not light:
            raise InputError("Give a list of one or more trials or solutions.")
        if len({(one.protocol.answer_words, one.protocol.max_new_tokens) for one in light}) > 1:
            raise InputError(
                "These replies differ in their answer words or their token limit. "
                "Give those of one protocol at a time."
            )
        return light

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

    def _cue_inputs(self, item: Statement, protocol: Protocol) -> dict[str, Any]:
        prompter = self.passes.prompter
        cue = prompter.codec.encode(prompter.cue_text(item, protocol))
        return {"cue": cue, "verdict_ids": prompter.verdict_ids(protocol.answer_words)}

    def _reply(self, slot: Slot) -> Rollout:
        """The reply at a slot, without its states."""
        fields = _values(slot, "token_ids", "tokens", "prompt_margin", "cut_off")
        states = no_states(self.passes.model, len(fields["token_ids"]))
        return Rollout(**states, **fields, **_numbers(slot, "entropy", "margin"))


def _values(slot: Slot, *names: str) -> dict[str, Any]:
    """Some columns of one row. The first format has no numbers for the cue, which count as 0."""
    values = {name: slot.value(name) for name in names}
    return {name: 0.0 if one is None and name in ENDING else one for name, one in values.items()}


def _numbers(slot: Slot, *names: str) -> dict[str, Any]:
    """Some columns of one row, as tensors."""
    return {name: column([slot], name)[0] for name in names}
