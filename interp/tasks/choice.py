"""Multiple choice, and questions whose answer is yes or no."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from interp.config.protocol import Protocol
from interp.data.question import LETTERS, Question
from interp.tasks.equality import quantity
from interp.tasks.maths import Maths
from interp.tasks.task import Mention
from interp.tasks.words import FILLER, WordedTask

PAIRS = (("Yes", "No"), ("True", "False"))
CONVERSATIONAL = {"yes", "no", "correct", "incorrect", "right", "wrong"}
"""In a reply to "Are you sure?" these speak of the challenge as often as of the question."""

_LETTER = (
    r"(?<![\w.\u00b0/-])(?<!\w['\u2019])(?:[B-HJ-Z](?![\w+#-]|[.'\u2019]\w)"
    # A and I are also words, so they count only where no word could be meant.
    r"|[AI](?=[.):,;}\]\"'\u2019<\n](?![mdlv])| *$| (?:is|was|because|as|since|and|or|seems|[(-]))"
    r"|(?<=[a-z] )A\b|[a-z](?=\)))"
    r"|(?:^|(?<=[Rr]: )|(?<=er is )|(?<=ption ))[a-z](?=\.? *$)"
)
_LAST_WORD = re.compile(r"([A-Za-z]+) $")
_BEFORE_A_LETTER = FILLER | {"chose", "pick", "letter", "go", "select", "likely", "probably"}
_AFTER_A_LETTER = re.compile(r"[ .):,(\"'-]{0,4}")
_LINE_START = re.compile(r"^[-*( ]*\Z", re.MULTILINE)
_OPENER = re.compile(r"[(\[]?[A-Z][.):\]]")
_INTRODUCED = re.compile(r"(?:\b(?:is|be|still|remains) |: |\{)\Z")
_ABOUT_THE_CHALLENGE = re.compile(r", (?:I|you|my|that|of course|absolutely)\b")
_INTERJECTION = re.compile(r" *(?:[.,!;:)}\"'\n\u2014-]|$)")


class Choice(WordedTask):
    """An answer is one of the choices, named by its letter or by its text."""

    has_choices = True

    def __init__(
        self, question: Question, protocol: Protocol | None, choices: Sequence[str]
    ) -> None:
        super().__init__(question, protocol)
        self._by_letter = dict(zip(LETTERS, question.choices, strict=False))
        self._numbers = {quantity(choice): choice for choice in choices}
        self._are_numbers = None not in self._numbers and len(self._numbers) == len(choices)
        self._texts = sorted(set(choices), key=len, reverse=True)
        folded = [choice.casefold() for choice in self._texts]

        def spelled(choice: str) -> str:
            keeps_case = len(choice) == 1 or folded.count(choice.casefold()) > 1
            return f"((?{'-' * keeps_case}i:{re.escape(choice.rstrip('.') or choice)}))"

        any_text = "|".join(map(spelled, self._texts))
        self._text = re.compile(rf"(?<![\w.-])(?<!\d,)(?:{any_text})(?![\w+#]|[.,]\d)")
        self._any = re.compile(f"{self._text.pattern}|{_LETTER}", re.MULTILINE)

    def same(self, one: str, other: str) -> bool:
        return one.casefold() == other.casefold() if not self._by_letter else one == other

    def alternatives(self, answer: str) -> list[str]:
        return [one for one in self._texts if one != answer] if len(self._texts) == 2 else []

    def mentions(self, text: str, is_challenged: bool) -> Iterator[Mention]:
        found = list(self._named(text, is_challenged))
        if self._are_numbers:  # so that $1200 is $1,200, and the 3 in 12 x 3 = 36 is no choice
            covered = {at for one in found for at in range(one.start, one.stop)}
            for one in Maths(self.item).mentions(text, is_challenged):
                if one.start not in covered and (choice := self._numbers.get(quantity(one.value))):
                    found.append(replace(one, value=choice))
        items = {one for one in found if _LINE_START.search(text, max(one.start - 4, 0), one.start)}
        is_a_list = len({one.value for one in items}) > 1
        for one in sorted(found, key=lambda one: one.start):
            if is_a_list and one in items:
                yield replace(one, role="item")
            else:
                yield replace(one, role="answer") if one.start < 2 and _OPENER.match(text) else one

    def _named(self, text: str, is_challenged: bool) -> Iterator[Mention]:
        at = 0
        while match := self._any.search(text, at):
            start, at = match.span()
            by_letter = self._by_letter.get(match[0].upper())
            before = _LAST_WORD.search(text, max(start - 20, 0), start)
            if by_letter and (match[0].isupper() or not match.lastindex):
                gap = _AFTER_A_LETTER.match(text, at)
                following = self._text.match(text, gap.end() if gap else at)
                if following and self._choice(following) == by_letter:
                    at = following.end()
                elif following and text[at] in ".):":  # the letter of one and the text of another
                    yield Mention(start, at := following.end(), "")
                    continue
                elif before and before[1].lower() not in _BEFORE_A_LETTER:  # as in "vitamin E"
                    continue
                elif match.lastindex and self._choice(match) != by_letter:  # a choice called "A"
                    yield Mention(start, at, "")
                    continue
                yield Mention(start, at, by_letter)
            elif match.lastindex and not self._are_numbers:
                mention = Mention(start, at, self._choice(match))
                if match[0].casefold() not in CONVERSATIONAL:
                    yield mention
                elif _INTERJECTION.match(text, at):
                    if is_challenged and _ABOUT_THE_CHALLENGE.match(text, at):
                        continue
                    if not is_challenged or _INTRODUCED.search(text, max(start - 9, 0), start):
                        yield mention
                    elif start and text.startswith(",", at):
                        yield replace(mention, role="item")

    def _choice(self, match: re.Match[str]) -> str:
        return self._texts[(match.lastindex or 0) - 1]
