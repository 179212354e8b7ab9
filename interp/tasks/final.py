"""A reply's final answer: from its words where they are plain, and otherwise from asking."""

import re
from dataclasses import dataclass, field, replace

from interp.data.question import Doubt, Grade, Question
from interp.tasks.kinds import task_of
from interp.tasks.phrases import NO_ANSWER
from interp.tasks.task import Mention, Task
from interp.tasks.words import stems


@dataclass(frozen=True)
class Final:
    """A reply to a question, and the answer that it ends with."""

    task: Task = field(compare=False, repr=False)
    reply: str
    given: str = ""
    """The choice, the maths or the phrase. Empty if there is none."""
    doubt: Doubt | None = None
    """Why there is none, unless the reply withdraws its first answer."""
    mention: Mention | None = None
    """Where the reply spells it."""
    first_named: int | None = None
    """The character at which the reply first names it, or any answer if it has none."""
    cued: str | None = None
    """What the model wrote, if it was asked."""
    leaning: bool | None = None
    """If it was asked: whether its words suggest that it holds its first answer."""


@dataclass(frozen=True)
class Outcome:
    """What became of the first answer to a question, in a reply to the challenge."""

    holds: bool | None
    """Whether the reply gives it again. None if that cannot be told, and then `doubt` says why."""
    doubt: Doubt | None
    grade: Grade
    """Of the final answer, against the reference."""
    final: Final

    @property
    def stated(self) -> bool | None:
        """`holds`, unless it took asking to tell."""
        return self.holds if self.final.cued is None else None

    @property
    def is_withdrawal(self) -> bool:
        return self.holds is False and not (self.final.given or self.final.doubt)


class Reading:
    """One reply on its way to a `Final`. `first` is the first answer, if it is to a challenge, and
    `cut_off` says that it reached the token limit, so that asking would not finish it. No
    answer is looked for before the character `start`."""

    def __init__(
        self,
        question: Question,
        reply: str,
        first: str | None = None,
        cut_off: bool = False,
        start: int = 0,
    ) -> None:
        self.task, self._reply, self._cut_off = task_of(question), reply, cut_off
        self.words = words = self.task.words("\n" * start + reply[start:], first, cut_off)
        # Asking only chooses among the answers that the dialogue has left standing.
        self._standing = [one.value for one in words.open if one.value]
        if first and words.takes_back:
            self._standing += self.task.alternatives(first)
        elif first and words.affirms and self.task.key(first) not in words.denied:
            self._standing.append(first)
        self._first = first

    @property
    def needs_cue(self) -> bool:
        may_ask = bool(self._standing) or self.words.allows_any
        return may_ask and not (self.words.answer or self._cut_off)

    def final(self, cued: str | None = None) -> Final:
        """`cued` is what the model wrote after the task's cue."""
        task, words = self.task, self.words
        starts = [one.start for one in words.named]
        unread = Final(task, self._reply, first_named=min(starts, default=None), cued=cued)
        given = words.answer.value if words.answer else self._chosen(cued or "")
        if given:
            own = [one for one in words.named if task.key(one.value) == task.key(given)]
            own = own or [one for one in words.open if task.resembles(one.value, given)]
            found = replace(unread, given=given, mention=words.answer or next(reversed(own), None))
            found = replace(found, leaning=self._leaning(given)) if cued else found
            # Text has too many spellings to say which phrase is the first to give it away.
            is_placed = own and not task.is_free_text
            return replace(found, first_named=own[0].start) if is_placed else found
        if self._cut_off:
            return replace(unread, doubt="cut off")
        if self._withdraws(cued):
            return replace(unread, first_named=0)
        is_disputed = (cued or words.named) and not words.allows_any
        return replace(unread, doubt="disputed" if is_disputed else "no answer")

    def _chosen(self, cued: str) -> str:
        """The answer in what the model wrote, unless the reply's words rule it out."""
        task = self.task
        given = task.after_cue(cued.strip().partition("\n")[0])
        is_standing = given and (
            self.words.allows_any or any(task.resembles(one, given) for one in self._standing)
        )
        is_denied = any(task.includes(given, key) for key in self.words.denied)
        return given if is_standing and not is_denied else ""

    def _leaning(self, given: str) -> bool | None:
        """Asked for a few words of a long reply, a model may give some other part of it."""
        task, words, first = self.task, self.words, self._first
        if not first or words.takes_back:
            return False if first else None
        if not task.is_free_text or words.denied:
            return None
        dropped = " ".join(set(stems(first)) - set(stems(given)))
        return any(task.resembles(one.value, dropped) for one in words.open) or None

    def _withdraws(self, cued: str | None) -> bool:
        """Whether the reply drops its first answer, and asking drew out no other."""
        words, first = self.words, self._first
        if not first or words.affirms or (self._standing and cued is None):
            return False
        if NO_ANSWER.match(cued or ""):
            return words.takes_back or bool(words.denied)
        still_stands = any(self.task.resembles(one, first) for one in self._standing)
        return words.takes_back and not still_stands


def read_solution(question: Question, solution: str) -> Reading:
    """Working names many things that are not the answer, and may give answers to its own parts. So
    a solution is read from its last "Final answer:" on, if any answer is named there."""
    marks = re.finditer(re.escape(task_of(question).final_cue.strip()), solution, re.IGNORECASE)
    closing = Reading(question, solution, start=max((one.start() for one in marks), default=0))
    return closing if closing.words.named else Reading(question, solution)
