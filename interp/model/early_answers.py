"""Answers forced in mid-solution: their pass, and reading and grading what the model writes."""

from dataclasses import replace
from itertools import accumulate

from interp.data.question import Grade
from interp.model.grader import LONGEST_ANSWER
from interp.model.passes import PassRow, Slot
from interp.model.prompter import Prompter
from interp.model.template import CLOSING
from interp.solution import EarlyAnswers, Solution
from interp.tasks.final import Final
from interp.tasks.reasoning import is_thinking
from interp.tasks.task import Task, tokens_of


def early_answer(task: Task, written: str) -> Final:
    """The answer in the first line of what a model has `written` after the cue for one."""
    line = written.strip().partition("\n")[0]
    given = task.after_cue(line) if line.count("{") <= line.count("}") else ""
    found = task.words(" " * written.index(line) + line).answer if given else None
    mention = found if found and found.value == given else None
    return Final(task, f"{task.final_cue} {line}", given, None if given else "no answer", mention)


def cue_and_start(task: Task | None, cue: str | None) -> tuple[str, str]:
    """What asks for an answer, and how that answer is begun. A `cue` of the user's stands alone."""
    own = task or Task
    return (own.final_cue, own.answer_start) if cue is None else (cue, "")


class Forcing:
    """One solution on its way to its `EarlyAnswers`. `cut` is its row up to the longest prefix."""

    def __init__(
        self,
        prompter: Prompter,
        solution: Solution,
        cut: PassRow,
        prefixes: list[int],
        cue: str | None,
    ) -> None:
        self.solution, self.prefixes = solution, prefixes
        cue, self._start = cue_and_start(solution.task, cue)
        each = (len(prompter.codec.continuation(one + cue + self._start)) for one in ("", CLOSING))
        self._cue_length, self._closing_cue_length = each
        inputs = {
            "stop_ids": sorted(prompter.stop_ids),
            "max_new_tokens": LONGEST_ANSWER,
            "prompt_length": len(cut.prompt),
            "prefixes": prefixes,
            "starts_thinking": solution.starts_thinking,
            "cue": cue,
            "answer_start": self._start,
        }
        self.row = replace(cut, inputs=inputs)
        prompter.encode(cut.ids, self._closing_cue_length + LONGEST_ANSWER)  # which must fit
        self._tokens: list[list[str]] = []
        self._logs: list[list[float]] = []
        self.finals: dict[str, Final] = {}
        """By what was written."""

    def read(self, slot: Slot) -> None:
        self._tokens, self._logs = slot.value("tokens"), slot.value("log_probabilities")
        self.finals = {text: early_answer(self.solution.task, text) for text in self._written}

    def answers(self, right: dict[str, Grade], same: dict[str, Grade]) -> EarlyAnswers:
        """From the grades of each text, against the reference and against the final answer."""
        solution, written = self.solution, self._written
        text, characters = solution.text, [0, *accumulate(map(len, solution.tokens))]
        thinks = (
            is_thinking(text[: characters[n]], solution.starts_thinking) for n in self.prefixes
        )
        cues = (self._closing_cue_length if one else self._cue_length for one in thinks)
        return EarlyAnswers(
            prefixes=self.prefixes,
            written=written,
            given=[self.finals[one].given for one in written],
            right=[right[one].right for one in written],
            is_final=[bool(same[one].right) for one in written],
            log_probability=[*map(self._log_probability, written, self._tokens, self._logs)],
            cost=[cue + len(own) for cue, own in zip(cues, self._tokens, strict=True)],
        )

    @property
    def _written(self) -> list[str]:
        return [self._start + "".join(own) for own in self._tokens]

    def _log_probability(self, written: str, tokens: list[str], logs: list[float]) -> float:
        if not (mention := self.finals[written].mention):
            return sum(logs)
        return sum([0.0, *logs][at] for at in tokens_of(mention, [self._start, *tokens]))
