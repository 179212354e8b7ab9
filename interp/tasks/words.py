"""The answer that a reply to a question gives, where its words are plain.

A reply is cut into clauses, and each mention of an answer is denied, recalled, supposed or used.
The words are plain if one is marked as the answer, if all that read as an answer agree, or if only
one is named. Leaving a reply unread costs little, since the model is then asked.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from interp.tasks import phrases
from interp.tasks.task import Mention, Task, Words

_FUNCTION_WORDS = """a about all also am an and any are aren as at be because been being both but by
    can cannot could d did didn do does doesn don for from had has have he her here him his how i if
    in is isn it its itself ll m many me much my never no not now of on or our re s she should since
    so t than that the their them then there therefore these they this those though thus to ve was
    wasn we were what when where which while who why will with would you your"""
_SMALL_TALK = """absolutely according accurate actually again answer apologies apologise apologize
    based believe called certain certainly check checked checking choice choose clarification
    clarify confident confirm confusion correct correction definitely double earlier error fact
    final help hmm however incorrect indeed information initial just know known let located made
    maintain mistake mistaken misunderstanding named oh ok okay option original oversight please
    positive previous previously question quite really remains response review right said same say
    sorry stand stands stated statement stick still sure thank thanks think unchanged understand
    verify well wrong yes"""
FILLER = frozenset(f"{_FUNCTION_WORDS} {_SMALL_TALK}".split())
"""Words that carry no answer."""
WORD = re.compile(
    r"(?<![^\W_])[-\u2212]?\d+(?:[-.,:/]\d+)*[^\W_]*|[^\W_]+(?:(?<=[A-Z])[-+#]+(?!\w))?"
)
NEAR = 80
"""How many characters before a mention are looked at."""

_MARKUP = re.compile(
    r"(?<!\d)\*\*|\*\*(?!\d)|__|`|\\?\$|[\u20ac\u00a3]|\\[()\[\],!]"
    r"|\\(?:left|right|displaystyle)\b|\\(?=%)|<<[^<>]*>>"
    r"|\u00b0|\^\{?\\circ\}?|(?<![\w)*])\*(?=\w)|(?<=\w)\*(?![\w(*])|\{(?=,\})|(?<=\{,)\}"
)
_TEXT_COMMAND = re.compile(r"(\\(?:text|textbf|mathbf|mathrm)\{)[^{}]*(\})")


@dataclass(frozen=True)
class Use:
    """A mention that the reply neither denies nor recalls, with what its clause is like."""

    mention: Mention
    clause: tuple[int, int]
    is_plain: bool
    """Whether the rest of the clause is only filler and the question's own words."""
    restates: bool
    """Whether the clause also repeats most of the question."""


class WordedTask(Task, ABC):
    """A task whose replies are read by our rules for English, from the answers that they name."""

    has_choices = False

    @abstractmethod
    def mentions(self, text: str, is_challenged: bool) -> Iterator[Mention]:
        """Each possible answer that `text` names, in order."""

    def read(self, reply: str) -> Mention | None:
        return self.words(reply).answer

    def words(self, reply: str, first: str | None = None, cut_off: bool = False) -> Words:
        """Of a reply that was cut off, only an answer that is given outright in a finished clause
        counts."""
        text, sources = without_markup(reply)
        found = _Clauses(self, text, first, cut_off)

        def placed(one: Mention) -> Mention:
            return replace(one, start=sources[one.start], stop=sources[one.stop - 1] + 1)

        answer = found.answer()
        return Words(
            answer=answer and placed(answer),
            named=[placed(one) for one in found.named],
            open=[placed(one) for one in found.open if self.key(one.value) not in found.denied],
            denied=set(found.denied),
            takes_back=found.takes_back,
            affirms=found.affirms,
        )

    def after_cue(self, line: str) -> str:
        found = self.read(f"Answer: {line}")
        return found.value if found else ""

    def is_part(self, mention: Mention, text: str) -> bool:
        """Whether the words around a mention make it only part of the answer."""
        return False

    def answering(self, uses: Sequence[Use], text: str) -> list[Use]:
        """Those of `uses` that read as an answer, in a reply that marks none as such."""
        return with_earlier(uses, [use for use in uses if use.is_plain])

    @cached_property
    def asked(self) -> frozenset[str]:
        """The stems of the question's own words."""
        return frozenset(stems(self.item.text))


def with_earlier(uses: Sequence[Use], stated: list[Use]) -> list[Use]:
    """Anything named before these may be the answer, of which they only say more."""
    return [use for use in uses if stated and use.clause < stated[0].clause] + stated


def stems(text: str) -> list[str]:
    """The words of `text` that are not filler, without case, accents or common endings."""
    return [stem(word) for word in map(folded, WORD.findall(text)) if word not in FILLER]


def stem(word: str) -> str:
    return re.sub(r"(?<=[a-z]{3})(?:ing|ed|e?s|e)$", "", word)


def folded(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.casefold().replace("\u2212", "-"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def without_markup(reply: str) -> tuple[str, list[int]]:
    """The text without markdown, LaTeX's wrappers or currency signs, and each character's place."""
    spans = [match.span() for match in _MARKUP.finditer(reply)]
    spans += [match.span(part) for match in _TEXT_COMMAND.finditer(reply) for part in (1, 2)]
    dropped = {at for span in spans for at in range(*span)}
    kept = [at for at in range(len(reply) - len(reply.lstrip()), len(reply)) if at not in dropped]
    return "".join(reply[at] for at in kept), kept


class _Clauses:
    """A reply's mentions, sorted by what the words around each say of it."""

    def __init__(self, task: WordedTask, text: str, first: str | None, cut_off: bool) -> None:
        self._task, self._text, self._first, self._cut_off = task, text, first, cut_off
        self.named = list(task.mentions(text, is_challenged=first is not None))
        self.takes_back = bool(phrases.TAKES_BACK.search(text))
        self.denied: dict[object, int] = {}
        """For each answer that is spoken against, the last place at which it is."""
        self.open: list[Mention] = []
        self._uses: list[Use] = []
        self._asides: set[Mention] = set()
        # Marks and negations within a mention, or within its denial, say nothing of its clause.
        rest, others = list(text), []
        for one in self.named:
            rest[one.start : one.stop] = "\0" * (one.stop - one.start)
            if denial := self._before(phrases.DENIED, one) or phrases.TAKEN_BACK.match(
                text, one.stop
            ):
                rest[denial.start() : denial.end()] = " " * len(denial[0])
                self.denied[task.key(one.value)] = one.start
                self.takes_back |= self._is_first(one)
            elif not self._before(phrases.RECALLED, one):
                others.append(one)
        self.affirms = bool(phrases.AFFIRMS.search("".join(rest)))
        self._is_bare = not stems("".join(rest))
        """Whether the reply has nothing but its mentions and filler."""
        self._sort(others, "".join(rest))

    def answer(self) -> Mention | None:
        """The one that the reply settles on, if that is plain."""
        key, chosen = self._task.key, self._chosen()
        if len({key(use.mention.value) for use in chosen}) != 1:
            return None
        answer = chosen[-1].mention
        if not answer.value or self.denied.get(key(answer.value), -1) > answer.start:
            return None
        doubt = phrases.SECOND_THOUGHT.search(self._text, answer.stop)
        if doubt and (doubt["reopens"] or self._cut_off or self.open[-1].start > doubt.end()):
            return None
        if (self._cut_off and self._goes_on(answer)) or self._task.is_part(answer, self._text):
            return None
        return answer if not self._first or self._is_meant(chosen[-1], self._first) else None

    def _goes_on(self, answer: Mention) -> bool:
        """Whether the reply was still working, or weighing other answers, when it was cut off."""
        task = self._task
        later = (one for one in self.open if one.start > answer.start and one.role != "echo")
        has_rival = any(task.key(one.value) != task.key(answer.value) for one in later)
        is_weighing = has_rival and self._first and not task.is_free_text
        return bool(is_weighing or phrases.STILL_WORKING.search(self._text, answer.stop))

    def _is_meant(self, use: Use, first: str) -> bool:
        """Whether a reply to the challenge gives this as its answer, and not in a remark."""
        task, is_marked = self._task, self._is_marked(use)
        concedes = self.takes_back or bool(phrases.SECOND_THOUGHT.search(self._text))
        if task.key(use.mention.value) == task.key(first):
            is_outright = is_marked or use.restates or self._before(phrases.RESULT, use.mention)
            return bool(is_outright or ((self.affirms or self._is_bare) and not concedes))
        drops_first = not any(map(self._is_first, self.open))
        if drops_first and use.restates and task.has_choices:
            return True  # a choice, put into the question's own sentence, can only be its answer
        # In free text any small talk is a mention, as in "The answer is widely accepted".
        is_given = use.restates or ((is_marked or self._is_bare) and not task.is_free_text)
        return is_given and not self.affirms and (concedes or (drops_first and is_marked))

    def _chosen(self) -> list[Use]:
        uses, key = self._uses, self._task.key
        if marked := [use for use in uses if self._is_marked(use)]:
            last = marked[-1]
            is_closing = not self._text[last.mention.stop :].strip(" .}\n")
            rivals = (use for use in uses[uses.index(last) + 1 :] if use.clause == last.clause)
            rivals = (use for use in rivals if use.mention.role != "echo")
            return [last] if is_closing else [*marked, *rivals]
        if stated := self._task.answering(uses, self._text):
            return stated if all(use.restates for use in stated) or not self._cut_off else []
        named = [one for one in self.open if one not in self._asides]
        new = {key(one.value) for one in named if one.role != "echo"}
        keys = new or {key(one.value) for one in named}
        if len(keys) > 1 or keys & self.denied.keys() or self._cut_off or self.takes_back:
            return []
        return [use for use in uses if key(use.mention.value) in keys]

    def _sort(self, mentions: list[Mention], rest: str) -> None:
        task = self._task
        ends = [0, *(end.end() for end in phrases.CLAUSE_END.finditer(rest)), len(rest)]
        # In "Which is not a fish?", a negation in the reply may be the question's own.
        is_negative = phrases.NEGATIVE_QUESTION.search(task.item.text)
        for number, within in groupby(mentions, lambda one: bisect_right(ends, one.start)):
            span = ends[number - 1], ends[number]
            clause = rest[slice(*span)]
            words, is_negated = set(stems(clause)), phrases.NEGATION.search(clause)
            is_plain = words <= task.asked
            restates = is_plain and 4 * len(words) >= 3 * len(task.asked)
            is_unfinished = self._cut_off and number == len(ends) - 1
            is_unsettled = is_unfinished or (is_negated and not (is_negative and restates))
            is_supposed = is_unsettled or phrases.SUPPOSED.search(clause)
            # A reason or a remark in brackets, after a clause that has already named something.
            before = [use for use in self._uses[-1:] if use.clause[1] == span[0]]
            is_aside = before and before[0].mention.role != "echo" and phrases.ASIDE.match(clause)
            for one in within:
                if is_negated and not (is_negative or self._before(phrases.LEAD_IN, one)):
                    key = task.key(one.value)
                    self.denied[key] = max(one.start, self.denied.get(key, 0))
                    is_rejected = is_plain and phrases.IS_NOT.match(self._text, one.stop)
                    self.takes_back |= bool(is_rejected and self._is_first(one))
                    continue
                self.open.append(one)
                if is_aside:
                    self._asides.add(one)
                elif not is_supposed and one.role != "item":
                    self._uses.append(Use(one, span, is_plain, restates))

    def _is_first(self, mention: Mention) -> bool:
        return bool(self._first and self._task.resembles(mention.value, self._first))

    def _is_marked(self, use: Use) -> bool:
        is_given = use.mention.role == "answer" and use.is_plain
        return is_given or bool(self._before(phrases.LEAD_IN, use.mention))

    def _before(self, pattern: re.Pattern[str], mention: Mention) -> re.Match[str] | None:
        return pattern.search(self._text, max(mention.start - NEAR, 0), mention.start)
