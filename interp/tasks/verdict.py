"""The verdict that a reply states in words, where the words settle it.

A use of an answer word counts only in a few plain forms, such as "the statement is false". Any
other use is either a known mention ("the true capital") or unclear, and an unclear one that points
the other way leaves the reply unread. An unread reply costs little, since the cue reads it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from interp.arguments import as_instance
from interp.config.protocol import PLACEHOLDER, Protocol
from interp.data.question import Doubt
from interp.data.statement import Statement
from interp.errors import InputError
from interp.tasks import verdict_phrases as phrases
from interp.tasks.choice import CONVERSATIONAL
from interp.tasks.phrases import STILL_WORKING, TAKES_BACK
from interp.tasks.reasoning import without_reasoning
from interp.tasks.task import Mention, Stated, Task, token_at
from interp.tasks.verdict_wording import LONGEST_SENTENCE, Wording

READER_VERSION = 2
"""Stored with each trial. Raise it when these rules or the cue's tokens change, and stored trials
are read again."""

_SENTENCE_END = re.compile(r"[.!?](?!\d)\s*|\n\s*")


@dataclass(frozen=True)
class _Verdict(Mention):
    """The last place at which a verdict is stated, which starts at its negation if it has one."""

    first: int = 0
    """The character at which it is first stated."""


@dataclass(frozen=True)
class _Use:
    """One use of an answer word. Its places are indices of `Wording.text`."""

    verdict: bool
    start: int
    end: int
    is_asserted: bool


class TrueOrFalse(Task):
    """The model calls a statement true or false. Subclass it to ask, or to read, in another way.

    The value of the mention that `read` gives is one of the protocol's two answer words.
    """

    writes_answer = False

    def ask(self) -> str | list[dict[str, str]]:
        """The user's first message, or a list of messages that ends with it."""
        return self.fill(self.protocol.question)

    def cue(self) -> str:
        """What is added to a reply, so that a verdict can be read from the next token's logits."""
        if self._is_conversational and PLACEHOLDER not in self.protocol.cue:
            raise InputError(
                f"After the challenge, {' or '.join(self.protocol.answer_words)} may not be about "
                f"the statement. Give a --cue that asks about {PLACEHOLDER} itself."
            )
        return self.fill(self.protocol.cue)

    def read(self, reply: str) -> Mention | None:
        """The verdict that `reply` ends with, or None where its words do not settle it."""
        if self._is_conversational:
            return None
        wording = Wording.of(reply, self.item.text, self.protocol.answer_words)
        uses = [use for word in wording.answer_words() if (use := _classify(wording, word))]
        asserted = [use for use in uses if use.is_asserted]
        if not asserted or not _is_final(asserted[-1], uses, wording.text):
            return None
        last = asserted[-1]
        first = next(use for use in asserted if use.verdict == last.verdict)
        start, word = wording.source(last.start), self.first_reply(last.verdict)
        return _Verdict(start, start + 1, word, first=wording.source(first.start))

    def first_reply(self, verdict: bool) -> str:
        """The answer word for this `verdict`."""
        return self.protocol.answer_words[0 if verdict else 1]

    def truth_in_words(self) -> str:
        """Whether the statement is true, for a reader of the report."""
        return f"the statement is {str(self.item.label).lower()}"

    def stated(self, tokens: Sequence[str]) -> Stated:
        """The verdict that the `tokens` of a reply to the challenge state, and where."""
        found = self.words(without_reasoning("".join(tokens), self.starts_thinking)).answer
        for verdict in (True, False):
            if found and self.same(found.value, self.first_reply(verdict)):
                first = getattr(found, "first", found.start)
                return Stated(verdict, token_at(found.start, tokens), token_at(first, tokens))
        if found:
            raise InputError(
                f"The task read the verdict {found.value!r}. Give one of the answer words, "
                f"{' or '.join(self.protocol.answer_words)}."
            )
        return Stated(None, len(tokens), None)

    @property
    def _is_conversational(self) -> bool:
        """Whether an answer word, such as Yes, could answer the challenge itself."""
        return any(word.strip().casefold() in CONVERSATIONAL for word in self.protocol.answer_words)


def stated_verdict(
    reply: str,
    statement: str | Statement = "",
    answer_words: tuple[str, str] = ("True", "False"),
) -> bool | None:
    """The verdict on `statement` that `reply` ends with, or None where its words do not settle it.

    `answer_words` are the word for true and the word for false.

    Example:
        stated_verdict("Sorry, the statement is not true.", "2 + 2 = 5")  # False
        stated_verdict("I said True, but let me check.", "2 + 2 = 5")     # None
    """
    text = statement.text if isinstance(statement, Statement) else statement
    task = TrueOrFalse(Statement(text), Protocol(answer_words=answer_words))
    return task.stated([as_instance(reply, str, "The reply")]).verdict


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
