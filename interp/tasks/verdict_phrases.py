"""English phrases around an answer word. They match `Wording.text`, in which every word and mark
is followed by one space."""

import re

_ADVERBS = (
    r"(?:(?:, )?(?:indeed|actually|in fact|still|really|definitely|certainly|clearly|obviously"
    r"|plainly|absolutely|factually|mathematically|completely|simply|just|therefore|thus|now) "
    r"(?:, )?){0,3}"
)
"""Bounded, or a loop of them would take exponential time."""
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
    r"(?!my \w+ is $)(?:(?:the|my) )?"  # "my answer is false" may mean that it was wrong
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
    r"(?:^|(?<=[,;:>-] )|\b(?:and|but|as|because|yes|no|actually|indeed) "
    rf"|\b(?P<so>{_SO})(?:, )?(?:(?:yes|no) , )?"
    rf"|\b{_I}(?:{_ADVERBS}|quite |100 )(?:sure|certain|confident|positive|confirm|believe|think"
    r"|maintain|conclude|see|say|find|reali[sz]e|agree|assure you) (?:that )?"
    r"|\bi (?P<disbelief>do not) (?:think|believe) (?:that )?)"
)
_I_CHOOSE = (
    rf"{_I}(?:(?:stand(?:ing)? by|stick(?:ing)? (?:with|to)|go(?:ing)? with|say|answer|pick|choose"
    r"|maintain|keep) (?:my answer (?:: |of |as )?)?|(?:should|ought to) have (?:said|answered) "
    r"|meant (?:to say )?|(?:find|mark|consider|believe) (?:it|the statement) (?:to be |as )?"
    r"|(?:chang|correct|revis|updat|switch)\w* (?:my answer |it |that )?(?:from [A-Z]+ )?to )"
)
FORMS = [
    re.compile(rf"{_LEAD}(?:{_STATEMENT}|QUOTE |{_ANSWER}|(?P<pronoun>{_IT})){_IS}$"),
    re.compile(rf"(?:{_LEAD}(?:{_ANSWER}: |correction : )|\b{_I_CHOOSE})$"),
    re.compile(
        rf"\b(?:making|proving|(?:this|that|which) (?:makes|shows|proves)) {_STATEMENT}(?:to be )?$"
    ),
    re.compile(
        r"(?:^(?:(?:yes|yep|no|nope|sorry|(?:\w+ )?(?:sure|certain)|(?:up)?on \w+) )?"
        rf"|\b{_SO})(?:[,:-] )?{_ADVERBS}$"
    ),
]
"""What may stand before a verdict in its sentence."""
ENDING = re.compile(
    r"(?:statement |claim |equation |that QUOTE |here |in this case "
    r"|is (?:the (?:correct|right)|my(?: final)?) (?:answer|response|verdict) (?:here )?)?"
    r"(?:$|[.!,;:(-]|(?:because|since|as|after all|instead of|rather than|and (?:i|not)) )"
)
"""What may follow it."""
UNCOMMITTED = re.compile(
    r"\b(?:if|unless|whether|when|where|why|suppos\w+|assum\w+|imagin\w+|maybe|perhaps|possib\w+"
    r"|might|may|could|would|not|never|nothing|nobody|no (?:way|one|\w+ that)|(?<!no )doubt\w*|deny"
    r"|unsure|to (?!confirm , |clarify , )\w+|let (?:me|us|'s) \w+ (?:that|the|it|this)"
    r"|some|many|people|anyone|who|case \d|option"
    r"|you (?:think|say|believe|claim|suggest|want)|earlier|previous\w*|initially|originally|first"
    r"|(?<!as i )(?:said|stated)|says|\w*(?:say|stat|claim|think|suggest)ing|wrote|thought|told"
    r"|claimed|answered|indicated|suggested|concluded|believed|mistakenly|wrongly|incorrectly)\b"
    r"(?!.*(?:;|[a-z] - |\b(?:but|however|so|therefore|now)\b))"
)
"""Earlier in a sentence, these make what follows a supposition, a report or a denial."""
QUALIFIED = re.compile(r"\?|\b(?:but|however|although|if|unless|depending|assuming|or|i thought)\b")
"""Later in its sentence, these weaken a verdict."""
TAKEN_BACK = re.compile(
    r"(?:^|[.!?] )(?:but|however|actually|although|or|no [,.!]) "
    r"|\b(?:wait|hmm+|hold on|scratch that|on second thought|take that back|correction"
    r"|reconsider\w*|not sure|oops|kidding|except"
    r"|(?:let me|i should) (?:re\w+|check|double|think|correct)"
    r"|(?:that|this|which|my answer|it) (?:was|is|'s) (?:an? )?(?:wrong|incorrect|mistake|error)"
    r"|i was (?:wrong|mistaken)(?! to| earlier| before)"
    r"|i made an? (?:mistake|error)(?! in| earlier))\b"
)
"""Anywhere after a verdict, these reopen it."""
CORRECTION = re.compile(
    rf"{TAKEN_BACK.pattern}|\b(?:but|actually|sorry|apolog\w+|mistake|error|wrong|final)\b"
)
"""Between two opposite verdicts, these show that the second is meant to replace the first."""
IN_OTHER_WORDS = re.compile(
    rf"(?:{_STATEMENT}|QUOTE ){_IS}"
    r"(?:(?P<yes>correct|right|accurate|valid)|incorrect|wrong|inaccurate|invalid) "
)
_MENTIONS = (
    r"(?:said|stated|answered|responded|replied|wrote|claimed|marked|labell?ed|called|put|gave"
    r"|chose|told|thought|saying|stating|answering|responding|marking|calling|call)"
    r"(?: (?!but )\w+){0,4}",
    r"(?:previous|earlier|initial|original|first)(?: (?:answer|response|reply)(?: of| was| \W)?)?",
    r"instead of|rather than|from|make it|(?:it|statement) was|were|used to be|my",
    r"would(?: only)? (?:be|have been)|becomes?|sounds?|looks?|seem(?:s|ed)?",
    r"(?:if|whether)(?: \w+)+|for(?: \w+)+ to be",
)
MENTION = re.compile(rf"\b(?:{'|'.join(_MENTIONS)}) $")
"""What stands before an answer word that is only quoted, recalled or imagined."""
CONCESSION = re.compile(r"\b(?:while|though|although) it (?:is|'s) $")
STILL_HELD = re.compile(r"\b(?:after all|all along|stands?|(?:is|was) (?:correct|right))\b")
ON_THE_STATEMENT = re.compile(
    rf"\b(?:QUOTE|statement|claim|answer|it|this|that 's|that is)\b|\b{_SO}|{CORRECTION.pattern}"
)
ARTICLE = re.compile(r"\b(?:the|its|a|an|any) $")
NOUN = re.compile(r"(?!(?:verdict|statement|equation|one) [.!,])[a-z]")
