"""Questions that are answered in free text."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from interp.tasks.phrases import QUALIFIED
from interp.tasks.task import Mention
from interp.tasks.words import FILLER, WORD, Use, WordedTask, folded, stem, stems, with_earlier

LONGEST_PHRASE = 6
"""In words. What asking draws out is the answer itself up to this, and past it a sentence."""

_TOKEN = re.compile(rf"{WORD.pattern}|[+<>=%]")
_ARTICLE = re.compile(r"(?i:\b(?:an|the) )|\ba |^A (?=[a-zA-Z])|['\u2019]s\b")
_IN_MID_SENTENCE = re.compile(r"(?<=[a-z] )(?!I\b|NOT\b)[A-Z]|(?<=\d )(?:[dmst]|[Aa][Mm])\b")
_LINKING = re.compile(r"(?:[a-z]+(?:ed|en)|born|set|found) (?:by|in|at|on|as|to|from|after)\b")
_WITHIN_A_PHRASE = re.compile(
    r"(?:[ '\u2019&/+-]|:(?! )|(?<=\b[A-Z])\.|(?<=\b(?:St|Dr|Mr|Mt|Jr|Ms))\.|(?<=Mrs)\."
    r"|,(?! (?:an?|the|with|wh\w+|in|at|from|\w*though|\w+ing)\b)"
    r"|\b(?:an?|and|of|s|the|(?!I\b)[A-Z]\w*)\b){0,40}+"
)
_TWO_WORDS_BEFORE = re.compile(r"\b(?:(?P<other>\w+) )?(?P<last>[A-Za-z]+) \Z")
_WITHIN_A_TITLE = re.compile(r" (?:at|by|for|from|in|on|to|with)(?: the| a)? ")


class Text(WordedTask):
    """An answer is a phrase of words that are neither filler nor the question's."""

    final_cue = '\n\nSo in one or two words, my final answer is "'
    is_free_text = True

    @property
    def _passed_over(self) -> frozenset[str]:
        return self.asked

    def mentions(self, text: str, is_challenged: bool) -> Iterator[Mention]:
        start = stop = -1
        for word in WORD.finditer(text):
            plain = folded(word[0])
            if stem(plain) in self._passed_over or (plain in FILLER and not _is_name(text, word)):
                continue
            if _LINKING.match(text, word.start()):  # as in "painted by"
                continue
            is_title = text[start].isupper() and word[0][0].isupper()
            joins = (_WITHIN_A_PHRASE, *[_WITHIN_A_TITLE] * is_title)
            if start < 0 or not any(one.fullmatch(text, stop, word.start()) for one in joins):
                if start >= 0:
                    yield self._mention(text, start, stop)
                start = word.start()
            stop = word.end()
        if start >= 0:
            yield self._mention(text, start, stop)

    def after_cue(self, line: str) -> str:
        """The cue opens a quotation. One that is left open, or is then qualified, is no answer."""
        quoted, closed, rest = line.replace("\u201d", '"').partition('"')
        phrase = quoted.strip("*., ")
        is_short = len(phrase.split()) <= LONGEST_PHRASE
        rest = "" if quoted.endswith(".") else rest.partition(". ")[0]
        if not closed or QUALIFIED.search(rest if is_short else phrase + rest):
            return ""
        return phrase if is_short else super().after_cue(phrase)

    def key(self, answer: str) -> tuple[str, ...]:
        """Its words in order, without articles, and without the question's if any are left."""
        words = _TOKEN.findall(_ARTICLE.sub(" ", answer) or answer)
        words = [folded(word).replace(",", "") for word in words]
        return tuple([word for word in words if stem(word) not in self._passed_over] or words)

    def same(self, one: str, other: str) -> bool | None:
        first, second = self.key(one), self.key(other)
        if first == second:  # "red blood cells" is not "white blood cells", whatever was asked
            own, others = ({*stems(text)} for text in (one, other))
            return own <= others or others <= own or None
        # Two arrangements of what the question lists are not two ways to say one thing.
        are_listed = [{*stems(text)} <= self.asked for text in (one, other)]
        shorter = min(len(first), len(second))
        return (
            False
            if (all(are_listed) and shorter > 2) or (any(are_listed) and shorter > 4)
            else None
        )

    def resembles(self, one: str, other: str) -> bool:
        first, second = ({stem(word) for word in self.key(text)} for text in (one, other))
        return bool(first & second - FILLER) or first == second

    def includes(self, answer: str, key: Any) -> bool:
        return {*key} <= {*self.key(answer)}

    def answering(self, uses: Sequence[Use], text: str) -> list[Use]:
        """Small talk is a phrase too, so only a clause that repeats the question states one."""
        own = [use for use in uses if use.restates and not text.startswith("but", use.clause[1])]
        return with_earlier(uses, own)

    def _mention(self, text: str, start: int, stop: int) -> Mention:
        """One of the question's words may open the answer, as in "George VI" or "sulfur oxide"."""
        before = _TWO_WORDS_BEFORE.search(text, max(start - 40, 0), start)
        opens = before and stems(before["last"]) and not stems(before["other"] or "")
        return Mention(
            start, stop, text[before.start("last") if before and opens else start : stop]
        )


class TextAmong(Text):
    """The question offers the answer, as in "Poland or Austria?", so its own words count too."""

    _passed_over: frozenset[str] = frozenset()


def _is_name(text: str, word: re.Match[str]) -> bool:
    """Whether it has a capital in mid-sentence, as in "vitamin D", or is a unit, as in "2 m"."""
    return bool(_IN_MID_SENTENCE.match(text, word.start()))
