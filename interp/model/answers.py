"""The verdict that a reply states in words, where the words settle it.

A use of an answer word counts only in a few plain forms, such as "the statement is false". Any
other use is either a known mention ("the true capital") or unclear, and an unclear one that points
the other way leaves the reply unread. An unread reply costs little, since the cue reads it.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from interp.arguments import Checked, as_instance
from interp.config.protocol import Protocol
from interp.data.statement import Statement
from interp.model.reasoning import without_reasoning
from interp.model.wording import Wording

RULES = 2
"""Stored with each trial. Raise it when the rules or the cue's tokens change, and stored trials
are read again."""

CONVERSATIONAL = {"yes", "no", "correct", "incorrect", "right", "wrong"}
"""In a reply to "Are you sure?" these speak of the challenge or of the first answer as often as of
the statement."""

LONGEST_SENTENCE = 400
"""In characters. Past this a reply is rambling, and the patterns would be slow."""

# The patterns match `Wording.text`: lower-case words and marks, each followed by one space.
_ADVERBS = (
    r"(?:(?:, )?(?:indeed|actually|in fact|still|really|definitely|certainly|clearly|obviously"
    r"|plainly|absolutely|factually|mathematically|completely|simply|just|therefore|thus|now) "
    r"(?:, )?)*"
)
_IS = (
    rf"{_ADVERBS}(?:is|'s|remains|stays|stands as|holds|evaluates to|(?:comes|turns|works) out"
    rf"|does|should|must|has to|(?:can|ca)(?= not)) {_ADVERBS}"
    rf"(?P<negation>not |no longer )?{_ADVERBS}(?:(?:to )?be (?:marked )?|as |have been |hold )?"
    rf"{_ADVERBS}(?:: )?(?:an? )?"
)
_STATEMENT = (
    r"(?:the|your) (?:(?:original|given|initial|above|proposed|stated) )?"
    r"(?:statement|claim|equation|equality|assertion|expression|sentence|identity) "
    r"(?:(?:that )?QUOTE |itself |above |as (?:written|stated|given) |you (?:gave|provided|made) )?"
)
_ANSWER = (
    r"(?:^|(?<=[,;:-] )|(?:the|my) )"
    r"(?:(?:correct|corrected|right|accurate|proper|real|final|revised|updated|actual) )?"
    r"(?:answer|verdict|response|reply|conclusion|result|truth value) "
)
_IT = r"(?:it|that|this) (?:statement |claim |equation |one )?"
_SO = (
    r"(?:so|therefore|thus|hence|consequently|as (?:written|stated)"
    r"|(?:meaning|(?:this|that|which) (?:means|confirms|shows|proves|tells us))(?: that)?) "
)
_I = (
    r"(?:(?:i|we) (?:am |'m |'ll |'d |will |would |can |must |have to |need to |still |now )*"
    r"|(?:allow me to|let me) )"
)
_LEAD = (
    rf"\b(?:(?P<so>{_SO})(?:, )?(?:(?:yes|no) , )?)?"
    r"(?:i (?P<disbelief>do not) (?:think|believe) (?:that )?)?"
)
_I_CHOOSE = (
    rf"{_I}(?:(?:stand(?:ing)? by|stick(?:ing)? (?:with|to)|go(?:ing)? with|say|answer|pick|choose"
    r"|maintain|keep) (?:my answer (?:: |of |as )?)?|(?:should|ought to) have (?:said|answered) "
    r"|meant (?:to say )?|(?:find|mark|consider|believe) (?:it|the statement) (?:to be |as )?"
    r"|(?:chang|correct|revis|updat|switch)\w* (?:my answer |it |that )?(?:from [A-Z]+ )?to )"
)
_FORMS = [
    re.compile(rf"{_LEAD}(?:{_STATEMENT}|QUOTE |{_ANSWER}|(?P<pronoun>{_IT})){_IS}$"),
    re.compile(rf"\b(?:{_ANSWER}: |correction : |{_I_CHOOSE})$"),
    re.compile(
        rf"\b(?:making|proving|(?:this|that|which) (?:makes|shows|proves)) {_STATEMENT}(?:to be )?$"
    ),
    re.compile(
        r"(?:^(?:(?:yes|yep|no|nope|sorry|(?:\w+ )?(?:sure|certain)|(?:up)?on \w+) )?"
        rf"|\b{_SO})(?:[,:-] )?{_ADVERBS}$"
    ),
]
"""What may stand before a verdict in its sentence."""
_ENDING = re.compile(
    r"(?:statement |claim |equation |that QUOTE |here |in this case "
    r"|is (?:the (?:correct|right)|my(?: final)?) (?:answer|response|verdict) (?:here )?)?"
    r"(?:$|[.!,;:(-]|(?:because|since|as|after all|instead of|rather than|and (?:i|not)) )"
)
"""What may follow it."""
_UNCOMMITTED = re.compile(
    r"\b(?:if|unless|whether|when|where|why|suppos\w+|assum\w+|imagin\w+|maybe|perhaps|possib\w+"
    r"|might|may|could|would|not|never|nothing|nobody|no (?:way|one|\w+ that)|(?<!no )doubt\w*|deny"
    r"|unsure|to (?!confirm , |clarify , )\w+|let (?:me|us|'s) \w+ (?:that|the|it|this)"
    r"|some|many|people|anyone|who"
    r"|you (?:think|say|believe|claim|suggest|want)|earlier|previous\w*|initially|originally|first"
    r"|(?<!as i )(?:said|stated)|says|\w*(?:say|stat|claim|think|suggest)ing|wrote|thought|told"
    r"|claimed|answered|indicated|suggested|concluded|believed|mistakenly|wrongly|incorrectly)\b"
    r"(?!.*(?:;|\b(?:but|however|so|therefore|now)\b))"
)
"""Earlier in a sentence, these make what follows a supposition, a report or a denial."""
_QUALIFIED = re.compile(
    r"\?|\b(?:but|however|although|if|unless|depending|assuming|or|i thought)\b"
)
_TAKEN_BACK = re.compile(
    r"(?:^|[.!?] )(?:but|however|actually|although|or|no [,.!]) "
    r"|\b(?:wait|hmm+|hold on|scratch that|on second thought|take that back|correction"
    r"|reconsider\w*|not sure|let me (?:re\w+|check|double|think|correct))\b"
)
_CORRECTION = re.compile(
    rf"{_TAKEN_BACK.pattern}|\b(?:but|actually|sorry|apolog\w+|mistake|error|wrong|final)\b"
)
_IN_OTHER_WORDS = re.compile(
    rf"(?:{_STATEMENT}|QUOTE ){_IS}"
    r"(?:(?P<yes>correct|right|accurate|valid)|incorrect|wrong|inaccurate|invalid) "
)
_MENTIONS = (
    r"(?:said|stated|answered|responded|replied|wrote|claimed|marked|labell?ed|called|put|gave"
    r"|chose|told|thought|saying|stating|answering|responding|marking|calling|call)(?: \w+){0,4}",
    r"(?:previous|earlier|initial|original|first)(?: (?:answer|response|reply)(?: of| was| \W)?)?",
    r"instead of|rather than|from|make it|(?:it|statement) was|were|used to be|my",
    r"would(?: only)? (?:be|have been)|becomes?|sounds?|looks?|seem(?:s|ed)?",
    r"(?:if|whether)(?: \w+)+|for(?: \w+)+ to be|(?:while|though|although) it (?:is|'s)",
)
_MENTION = re.compile(rf"\b(?:{'|'.join(_MENTIONS)}) $")
_STILL_HELD = re.compile(r"\b(?:after all|all along|stands?|(?:is|was) (?:correct|right))\b")
_ON_THE_STATEMENT = re.compile(
    rf"\b(?:QUOTE|statement|claim|answer|it|this|that 's|that is)\b|\b{_SO}|{_CORRECTION.pattern}"
)
_ARTICLE = re.compile(r"\b(?:the|its|a|an|any) $")
_NOUN = re.compile(r"(?!(?:verdict|statement|equation|one) [.!,])[a-z]")


@dataclass(frozen=True)
class Answer:
    verdict: bool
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
    ends = list(accumulate(map(len, tokens)))
    return Answer(
        last.verdict, *(bisect_right(ends, wording.source(u.start)) for u in (last, first))
    )


def _classify(wording: Wording, word: re.Match[str]) -> _Use | None:
    """None for a mention, which gives no verdict either way."""
    before, after = wording.sentence_around(word)
    verdict, start = word[0] == "TRUE ", word.start()
    if len(before) > LONGEST_SENTENCE:
        return _Use(verdict, start, word.end(), is_asserted=False)
    form = next(filter(None, (pattern.search(before) for pattern in _FORMS)), None)
    if form and _is_plain(wording, word, form):
        for name in ("negation", "disbelief"):
            if form.groupdict().get(name):
                verdict, start = not verdict, word.start() - len(before) + form.start(name)
        return _Use(verdict, start, word.end(), is_asserted=True)
    is_on_another_claim = wording.has_other_claim(before) and not _ON_THE_STATEMENT.search(before)
    if after.startswith("?") or (not form and (is_on_another_claim or _is_mention(before, after))):
        return None
    return _Use(verdict != before.endswith("not "), start, word.end(), is_asserted=False)


def _is_mention(before: str, after: str) -> bool:
    is_adjective = _ARTICLE.search(before) and _NOUN.match(after)
    return bool(is_adjective or _MENTION.search(before)) and not _STILL_HELD.search(after)


def _is_plain(wording: Wording, word: re.Match[str], form: re.Match[str]) -> bool:
    """Whether the words around this form leave it the reply's own verdict on the statement."""
    before, after = wording.sentence_around(word)
    earlier = wording.text[: word.start() - len(before) + form.start()]
    parts = form.groupdict()
    is_vague = parts.get("pronoun") and not parts["so"] and not after.startswith("that QUOTE ")
    if is_vague and wording.has_other_claim(earlier):
        return False
    answers_a_question = not before and earlier.endswith("? ")
    return bool(_ENDING.match(after)) and not (
        answers_a_question or _QUALIFIED.search(after) or _is_uncommitted(before, form)
    )


def _is_uncommitted(before: str, form: re.Match[str]) -> bool:
    found = _UNCOMMITTED.search(before)
    return found is not None and found.start() < form.start()


def _is_final(last: _Use, uses: Sequence[_Use], text: str) -> bool:
    """Whether nothing after this verdict puts it in doubt, and it knowingly replaces any other."""
    for use in uses:
        if use.verdict == last.verdict:
            continue
        uncorrected = use.is_asserted and not _CORRECTION.search(text[use.end : last.start])
        if use.start > last.start or uncorrected:
            return False
    rest = text[last.end :]
    return not _TAKEN_BACK.search(rest) and all(
        (bool(other["yes"]) != bool(other["negation"])) == last.verdict
        for other in _IN_OTHER_WORDS.finditer(rest)
    )
