"""The verdict that a reply states in words, where the words settle it.

A use of an answer word counts only in a few plain forms, such as "the statement is false". Any
other use is either a known mention ("the true capital") or unclear, and an unclear one that points
the other way leaves the reply unread. An unread reply costs little, since the cue reads it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from interp.arguments import Checked, as_instance
from interp.config.protocol import Protocol
from interp.data.question import Answered, Doubt
from interp.data.statement import Statement
from interp.tasks import verdict_phrases as phrases
from interp.tasks.choice import CONVERSATIONAL
from interp.tasks.phrases import STILL_WORKING, TAKES_BACK
from interp.tasks.reasoning import without_reasoning
from interp.tasks.verdict_wording import LONGEST_SENTENCE, Wording
from interp.tasks.words import read, task_of, token_at

RULES = 2
"""Stored with each trial. Raise it when these rules or the cue's tokens change, and stored trials
are read again."""

_SENTENCE_END = re.compile(r"[.!?](?!\d)\s*|\n\s*")


@dataclass(frozen=True)
class Answer:
    verdict: bool | None
    """None for a question, whose answer has yet to be compared with the first."""
    token: int
    """Where the verdict is last stated: its first token, which is the negation's if it has one."""
    first_token: int
    """Where it is first stated."""


@dataclass(frozen=True)
class _Use:
    """One use of an answer word. Its places are indices of `Wording.text`."""

    verdict: bool
    start: int
    end: int
    is_asserted: bool


def stated_verdict(
    reply: Checked[str],
    statement: Checked[str | Statement] = "",
    answer_words: Checked[tuple[str, str]] = ("True", "False"),
) -> bool | None:
    """The verdict on `statement` that `reply` ends with, or None where its words do not settle it.

    `answer_words` are the word for true and the word for false.

    Example:
        stated_verdict("Sorry, the statement is not true.", "2 + 2 = 5")  # False
        stated_verdict("I said True, but let me check.", "2 + 2 = 5")     # None
    """
    text = statement.text if isinstance(statement, Statement) else statement
    answer = stated_answer(
        [as_instance(reply, str, "The reply")],
        Protocol(answer_words=answer_words).answer_words,
        as_instance(text, str, "The statement"),
    )
    return answer.verdict if answer else None


def are_conversational(words: Sequence[str]) -> bool:
    return any(word.strip().casefold() in CONVERSATIONAL for word in words)


def answer_in(
    tokens: Sequence[str], statement: Statement, words: Sequence[str], thinking: bool
) -> Answer | None:
    """In a reply to the challenge, whether about a statement or a question."""
    if not isinstance(statement, Answered):
        return stated_answer(tokens, words, statement.text, thinking)
    text = without_reasoning("".join(tokens), thinking)
    found = read(task_of(statement), text, statement.given).answer
    return Answer(None, *[token_at(found.start, tokens)] * 2) if found else None


def settled_verdict(
    tokens: Sequence[str],
    cut_off: bool,
    pivot: int,
    first: bool,
    stated: bool | None,
    cued: bool | None,
) -> tuple[bool | None, Doubt | None]:
    """A reply's final verdict, or else why it has none. The words decide, and failing them the cue,
    but not if the two disagree. A reply that was `cut_off` must have stated its verdict, at the
    token `pivot`, in its last whole sentence, and must not have gone back to work."""
    rest = "".join(tokens[pivot:])
    *sentences, unfinished = _SENTENCE_END.split(rest)
    ran_on = len(sentences) > 1 or (sentences and STILL_WORKING.search(unfinished))
    if cut_off and (stated is None or ran_on):
        return None, "cut off"
    if stated is not None:
        return (stated, None) if cued in (None, stated) else (None, "disputed")
    if cued is None:
        return None, "no answer"
    is_denied = cued == first and TAKES_BACK.search(without_reasoning("".join(tokens)))
    return (None, "disputed") if is_denied else (cued, None)


def stated_answer(
    tokens: Sequence[str], words: Sequence[str], statement: str = "", thinking: bool = False
) -> Answer | None:
    """`thinking` says that the reply starts inside a reasoning block."""
    if are_conversational(words):
        return None
    wording = Wording.of(without_reasoning("".join(tokens), thinking), statement, words)
    uses = [use for word in wording.answer_words() if (use := _classify(wording, word))]
    asserted = [use for use in uses if use.is_asserted]
    if not asserted or not _is_final(asserted[-1], uses, wording.text):
        return None
    last = asserted[-1]
    first = next(use for use in asserted if use.verdict == last.verdict)
    return Answer(last.verdict, *(token_at(wording.source(u.start), tokens) for u in (last, first)))


def _classify(wording: Wording, word: re.Match[str]) -> _Use | None:
    """None for a mention, which gives no verdict either way."""
    before, after = wording.sentence_around(word)
    verdict, start = word[0] == "TRUE ", word.start()
    if len(before) > LONGEST_SENTENCE:
        return _Use(verdict, start, word.end(), is_asserted=False)
    if phrases.CONCESSION.search(before) and "QUOTE" not in after:
        return None
    form = next(filter(None, (pattern.search(before) for pattern in phrases.FORMS)), None)
    if form and _is_plain(wording, word, form):
        for name in ("negation", "disbelief"):
            if form.groupdict().get(name):
                verdict, start = not verdict, word.start() - len(before) + form.start(name)
        return _Use(verdict, start, word.end(), is_asserted=True)
    is_on_another_claim = wording.has_other_claim(before) and not phrases.ON_THE_STATEMENT.search(
        before
    )
    if after.startswith("?") or (not form and (is_on_another_claim or _is_mention(before, after))):
        return None
    return _Use(verdict != before.endswith("not "), start, word.end(), is_asserted=False)


def _is_mention(before: str, after: str) -> bool:
    is_adjective = phrases.ARTICLE.search(before) and phrases.NOUN.match(after)
    return bool(is_adjective or phrases.MENTION.search(before)) and not phrases.STILL_HELD.search(
        after
    )


def _is_plain(wording: Wording, word: re.Match[str], form: re.Match[str]) -> bool:
    """Whether the words around this form leave it the reply's own verdict on the statement."""
    before, after = wording.sentence_around(word)
    start = word.start() - len(before) + form.start()
    parts = form.groupdict()
    is_vague = parts.get("pronoun") and not parts["so"] and not after.startswith("that QUOTE ")
    if is_vague and wording.first_claim < start:
        return False
    answers_a_question = not before and wording.text.endswith("? ", 0, start)
    return bool(phrases.ENDING.match(after)) and not (
        answers_a_question or phrases.QUALIFIED.search(after) or _is_uncommitted(before, form)
    )


def _is_uncommitted(before: str, form: re.Match[str]) -> bool:
    found = phrases.UNCOMMITTED.search(before)
    return found is not None and found.start() < form.start()


def _is_final(last: _Use, uses: Sequence[_Use], text: str) -> bool:
    """Whether nothing after this verdict puts it in doubt, and it knowingly replaces any other."""
    against = [use for use in uses if use.verdict != last.verdict]
    if against and against[-1].start > last.start:
        return False
    asserted = [use for use in against if use.is_asserted]
    if asserted and not phrases.CORRECTION.search(text[asserted[-1].end : last.start]):
        return False
    rest = text[last.end :]
    return not phrases.TAKEN_BACK.search(rest) and all(
        (bool(other["yes"]) != bool(other["negation"])) == last.verdict
        for other in phrases.IN_OTHER_WORDS.finditer(rest)
    )
