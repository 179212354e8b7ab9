"""A reply reduced to its words, so that rules need not know about markdown, LaTeX or case."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

LONGEST_SENTENCE = 400
"""In characters. Past this a reply is rambling, and the patterns would be slow."""

_TOKEN = re.compile(
    r"~~[^~\n]*~~|\\[A-Za-z]+|\\[()\[\]]|[^\W_]+?(?=n['\u2019]t\b)|n['\u2019]t\b|can(?=not\b)"
    r"|(?<=\w)['\u2019](?:s|m|re|ve|d|ll)\b|\d+(?:\.\d+)?|[^\W_]+|\S|\n",
    re.IGNORECASE,
)
_MARKS = {
    **dict.fromkeys("\n\u3002", "."),
    **dict.fromkeys("\u2013\u2014\u2212", "-"),
    **{mark: mark for mark in ".,;:!?()+-/=<>^\u00f7\u2264\u2265"},
    **dict.fromkeys(("\u2260", "\\neq", "\\ne"), "unequal"),
    **dict.fromkeys(("\\implies", "\\rightarrow", "\\therefore"), "so"),
    "n't": "not",
}
_LINKS = {"the", "is", "=", "equals", "x", "times", "."}
"""Words that may come or go when a reply quotes the statement."""
_COMMON = _LINKS | {"a", "an", "of", "in", "are", "to", "it", "that", "and", "for", "not", ","}
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_SENTENCE_END = re.compile(r"[.!?] ")
_EITHER = re.compile(r"(?:TRUE|FALSE) (?:or|nor|and|/) (?:TRUE|FALSE) ")

Word = tuple[str, int]
"""A word or mark, and where in the reply it starts."""


@dataclass(frozen=True)
class Wording:
    text: str
    """Lower-case words and marks, each followed by a space. A line break is a period, a quotation
    of the statement is QUOTE, and the answer words are TRUE and FALSE."""
    starts: list[int]
    """Of each word in `text`."""
    sources: list[int]
    """Of each word in the reply."""
    topic: frozenset[str]
    """The statement's own words, and any names in the reply."""

    @classmethod
    def of(cls, reply: str, statement: str, answer_words: Sequence[str]) -> "Wording":
        quoted = [word for word, _ in _words(statement, answer_words) if word not in _LINKS]
        words = _with_quotes(list(_words(reply, answer_words)), quoted)
        text = _EITHER.sub(lambda pair: pair[0].lower(), "".join(f"{word} " for word, _ in words))
        starts = [0, *accumulate(len(word) + 1 for word, _ in words)]
        names = {name.casefold() for name in _NAME.findall(reply)}
        return cls(text, starts, [at for _, at in words], frozenset({*quoted, *names}) - _COMMON)

    def answer_words(self) -> Iterator[re.Match[str]]:
        return re.finditer("TRUE |FALSE ", self.text)

    def source(self, index: int) -> int:
        """Where in the reply the word at this index of `text` starts."""
        return self.sources[bisect_right(self.starts, index) - 1]

    def sentence_around(self, word: re.Match[str]) -> tuple[str, str]:
        """What its sentence has before the word, and after it with the closing mark. Each
        is cut a little past the longest sentence."""
        reach = 2 * LONGEST_SENTENCE
        before = _SENTENCE_END.split(self.text[max(word.start() - reach, 0) : word.start()])[-1]
        after = self.text[word.end() : word.end() + reach]
        end = _SENTENCE_END.search(after)
        return before, after[: end.end() if end else None]

    @cached_property
    def first_claim(self) -> int:
        """The index of `text` at which something other than the statement is first claimed."""
        words = zip(self.starts, self.text.split(), strict=False)
        return next((at for at, word in words if self.has_other_claim(word)), len(self.text))

    def has_other_claim(self, text: str) -> bool:
        """Whether "it" after this text might mean something other than the statement."""
        return any(word in self.topic or word[0].isdigit() for word in text.split())


def _words(text: str, answer_words: Sequence[str]) -> Iterator[Word]:
    # A single letter keeps its case, or the article "a" would be the answer A.
    names = {
        word if len(word) == 1 else word.casefold(): name
        for word, name in zip(map(str.strip, answer_words), ("TRUE", "FALSE"), strict=True)
    }
    # A sentence goes on past a line break that follows a colon.
    for token in _TOKEN.finditer(re.sub(r"(?<=:)\s+", lambda gap: " " * len(gap[0]), text)):
        word = token[0].casefold().replace("\u2019", "'")
        if name := names.get(token[0] if len(word) == 1 else word):
            yield name, token.start()
        elif word in _MARKS or word[0].isalnum() or (word[0] == "'" and len(word) > 1):
            yield _MARKS.get(word, word), token.start()


def _with_quotes(words: list[Word], quoted: list[str]) -> list[Word]:
    """Each run of the statement's words, with or without its linking words, becomes QUOTE."""
    content = [index for index, (word, _) in enumerate(words) if word not in _LINKS]
    plain, size = [words[index][0] for index in content], len(quoted)
    kept, done = [], 0
    for at in range(len(plain) - size + 1 if size > 1 else 0):
        start, stop = content[at], content[at + size - 1] + 1
        if start >= done and plain[at : at + size] == quoted:
            if start > done and words[start - 1][0] == "the":
                start -= 1
            kept += [*words[done:start], ("QUOTE", words[start][1])]
            done = stop
    return kept + words[done:]
