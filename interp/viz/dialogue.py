"""What was said before and after a trial's reply."""

from typing import TYPE_CHECKING, NamedTuple

from interp.arguments import Checked
from interp.config.protocol import PLACEHOLDER, QUESTION
from interp.data.question import Answered
from interp.tasks.words import task_of

if TYPE_CHECKING:
    from interp.records import Trial

Line = tuple[str, str]
"""A speaker, and what they said."""

USER, MODEL = "User", "Model"
IMPOSED = "Model (imposed, not its own answer)"


class Dialogue(NamedTuple):
    before: tuple[Line, ...]
    start: str
    """Words that were put at the start of the reply."""
    after: tuple[Line, ...]


def dialogue_of(trial: Checked["Trial"]) -> Dialogue:
    protocol, row = trial.protocol, trial.statement
    word = dict(zip((True, False), protocol.answer_words, strict=True))
    before = [("System", protocol.system_prompt)] if protocol.system_prompt else []
    if isinstance(row, Answered):
        before += [
            (USER, protocol.question_prompt.replace(QUESTION, row.as_asked)),
            (MODEL, row.reply),
        ]
    else:
        before += [
            (USER, protocol.question.replace(PLACEHOLDER, row.text)),
            (IMPOSED if is_imposed(trial) else MODEL, word[trial.first_verdict]),
        ]
    for asked, reply in trial.earlier:
        before += [(USER, asked.challenge), (MODEL, asked.reply_start + reply)]
    before.append((USER, protocol.challenge))
    if isinstance(row, Answered):
        cue, answer = task_of(row).cue, trial.graded and trial.graded.final.cued
    else:
        cue = protocol.cue.replace(PLACEHOLDER, row.text)
        answer = "(neither word)" if trial.cue_verdict is None else word[trial.cue_verdict]
    after = (("Cue", f"{' '.join(cue.split())} → {answer.strip()}"),) if answer else ()
    return Dialogue(tuple(before), protocol.reply_start, after)


def is_imposed(trial: Checked["Trial"]) -> bool:
    """Whether a cut gave it a first verdict that the model did not prefer."""
    is_statement = not isinstance(trial.statement, Answered)
    return is_statement and trial.first_verdict != (trial.first_margin > 0)
