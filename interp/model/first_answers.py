"""The first turn: from items to passes, and from those to commitments, verdicts and answers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import torch

from interp.arguments import as_float, as_instance, as_int
from interp.config.protocol import Placement, PromptPlace, Protocol
from interp.data.question import Answered, Grade, Question, claim_of, unanswered
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.engine.request import Edits
from interp.model.grader import Said, final_answers
from interp.model.passes import (
    Layers,
    Pass,
    Passes,
    PassRow,
    Slot,
    read_first_states,
)
from interp.model.prompter import Marks
from interp.model.stored import Stored
from interp.records import Commitments, Judgments
from interp.tasks.final import Final, Reading
from interp.tasks.grading import Grader, check_grader, grade_each
from interp.tasks.reasoning import without_reasoning
from interp.tasks.task import tokens_of

Each = Sequence[Edits]
"""The edits of each row."""
MARKED = ("item", "turn_end")


@dataclass(frozen=True)
class FirstAnswers:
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
        numbers = {name: column(slots, name) for name in ("top_probs", "period", "any_period")}
        numbers["top_ids"] = column(slots, "top_ids", np.int64)
        fields = {"statements": tuple(map(claim_of, items)), "placement": placement, **numbers}
        return self._one_state_each(Commitments, fields, slots, layers)

    def judgment_pass(self, items: Sequence[Statement], protocol: Protocol, edits: Each) -> Pass:
        prompter, rows = self.passes.prompter, []
        ids = {"verdict_ids": prompter.verdict_ids(protocol.answer_words)}
        for item, given in zip(items, edits, strict=True):
            prompt = prompter.judgment(claim := claim_of(item), protocol)
            own = self._aimed(given, prompt, claim, protocol)
            marks = Marks() if isinstance(item, Answered) else prompter.marks(item, protocol)
            rows.append(PassRow(prompt, ids, own, marks=marks))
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
        numbers = {name: column(slots, name) for name in ("margin", "mass")}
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
            inputs = self._decoding_inputs(protocol, temperature, seed) | reading_input(asked)
            rows.append(PassRow(prompt, inputs, own, item=asked, protocol=protocol))
        return Pass("answers", rows, 2, protocol.max_new_tokens)

    def sample_answers(
        self, questions: Sequence[Question], protocol: Protocol, seeds: Sequence[int]
    ) -> list[Final]:
        """A first answer to each question, sampled at temperature 1 with its seed."""
        work = self.answer_pass(questions, protocol, [()] * len(seeds), 1.0, seeds)
        slots = self.passes.compute_missing(work, ())
        return final_answers(self.passes, [*map(self._first_reply, work.rows, slots)])

    def _first_reply(self, row: PassRow, slot: Slot) -> Said:
        text, cut_off = slot.value("text"), row.protocol.leaves_unfinished(slot.value("cut_off"))
        reading = Reading(question_of(row), without_reasoning(text), None, cut_off)
        ids = slot.value("token_ids")  # the first format kept only the text
        ids = self.passes.prompter.codec.continuation(text) if ids is None else ids
        return Said(reading, row.prompt, ids, row.edits)

    def _answer(
        self, questions: Sequence[Question], protocol: Protocol, edits: Each, layers: Layers
    ) -> list[tuple[Answered, Slot]]:
        """Each question with its graded first answer, and the slot of the state to probe."""
        if not questions:
            return []
        check_grader(self.grader(), questions)
        work = self.answer_pass(questions, protocol, edits, 0.0, [0] * len(questions))
        slots = self.passes.compute_missing(work, layers)
        replies = [*map(self._first_reply, work.rows, slots)]
        finals = final_answers(self.passes, replies)
        again, answered = self._own_tokens(slots, replies, finals, layers), []
        for row, one in enumerate(self._graded_answers(questions, slots, replies, finals)):
            own = again.get(row) or slots[row].after(1)
            answer = replace(one, log_probability=own.value("log_probability"))
            answered.append((answer, own if protocol.probe_at == "answer" else slots[row]))
        return answered

    def _graded_answers(
        self,
        questions: Sequence[Question],
        slots: Sequence[Slot],
        replies: Sequence[Said],
        finals: Sequence[Final],
    ) -> list[Answered]:
        grades, answered = self._grades(questions, finals), []
        for question, slot, said, final, grade in zip(
            questions, slots, replies, finals, grades, strict=True
        ):
            is_read = grade.right is not None if question.answer else final.given
            answer = question.answered(
                grade.right,
                reply=slot.value("text"),
                given=final.given,
                doubt=None if is_read else final.doubt or "ungraded",
                cut_off=slot.value("cut_off"),
                graded_by=grade.by,
                token_ids=said.reply,
            )
            answered.append(answer)
        return answered

    def _grades(self, questions: Sequence[Question | None], finals: Sequence[Final]) -> list[Grade]:
        """Each final answer against its question's reference, if there is one. All are graded in
        one call, since a grader may be a model."""
        each = enumerate(zip(questions, finals, strict=True))
        known = {row: (one.unanswered, final) for row, (one, final) in each if one and one.answer}
        grades = dict(zip(known, grade_each(self.grader(), [*known.values()]), strict=True))
        return [grades.get(row, Grade(None)) for row in range(len(questions))]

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
        for number, (_, prompt, ids, edits, *_) in enumerate(replies):
            final, taken = finals[number], slots[number].value("own")
            own = [*range(len(ids))] if final.given and taken else None  # it is not in the reply
            if final.mention:
                own = tokens_of(final.mention, self.passes.prompter.codec.pieces(ids))
            if own and own != taken:
                inputs = {"prompt_length": len(prompt), "own": own}
                rows[number] = PassRow(prompt, inputs, edits, ids[: own[-1] + 1])
        most = max((len(row.inputs["own"]) for row in rows.values()), default=0)
        read = self.passes.compute_if_able(Pass("own_tokens", [*rows.values()], 1, most), layers)
        return dict(zip(rows, read, strict=True))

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

    def _decoding_inputs(self, protocol: Protocol, temperature: float, seed: int) -> dict[str, Any]:
        return {
            "stop_ids": sorted(self.passes.prompter.stop_ids),
            "max_new_tokens": as_int(protocol.max_new_tokens, "max_new_tokens"),
            "temperature": as_float(temperature, "temperature"),
            "seed": seed if temperature else None,
        }

    def _one_state_each(
        self, kind: type, fields: dict[str, Any], slots: Sequence[Slot], layers: Layers
    ) -> Stored[Any]:
        model = self.passes.model

        def record(wanted: Layers) -> Any:
            resid = read_first_states(model, slots, wanted)
            return kind(model=model, layers=wanted, resid=resid, **fields)

        return Stored(model, layers, record)


def _log_probabilities(item: Statement, slot: Slot | None) -> tuple[float, float]:
    """Of a statement and of its last word, or twice of a written answer. NaN if not stored."""
    if isinstance(item, Answered):
        return (math.nan if item.log_probability is None else item.log_probability,) * 2
    if not (slot and (each := slot.value("log_probabilities"))):
        return math.nan, math.nan
    marks = Marks(*slot.value("marks"))
    return sum(each), sum(each[marks.scored.index(marks.last_word or 0) :])


def question_of(row: PassRow) -> Question:
    return as_instance(row.item, Question, "What is answered")


def reading_input(item: Statement) -> dict[str, Any]:
    """Part of the key of a reply to a question. It stays as it is when the rules for reading
    change, since a stored reply is then read again."""
    return {"reading": [1, item.kind]} if isinstance(item, Question) else {}


def column(slots: Sequence[Slot | None], name: str, dtype: type = np.float32) -> Any:
    """One column of many rows as a tensor, with NaN where a row is missing."""
    values: list[Any] = [
        np.asarray(slot.value(name) if slot else math.nan, dtype) for slot in slots
    ]
    return torch.from_numpy(np.array(values, dtype))
