"""English phrases that say what a reply makes of an answer that it names."""

import re

LEAD_IN = re.compile(
    r"(?i:(?<!wrong )(?<!second )(?<!second best )(?<!another )(?<!each )(?<!other )"
    r"(?<!check the )(?<!check my )(?<!verify the )(?<!verify my )"
    r"\b(?:answer|choice|option|correct one)(?: (?:is|remains|stays|(?:sh|w)ould be)"
    r"(?: still| indeed| actually)?|(?: \([^():]{0,20}\))?:)|####|\\boxed|<answer>)"
    r"(?:[\s:({\[\"'\u201c]|(?i:option|choice|the|about|approximately)\b)*$"
)
"""What marks the mention after it as the answer."""
RESULT = re.compile(r"= ?$")
_OPENING = r"[ (\"'\u201c]*(?:(?:option|choice|an?|the|in|by) )*$"
DENIED = re.compile(
    r"(?:\bnot|n['\u2019]t|\binstead of|\brather than|\bunlike|\bno longer (?:think|believe) it is"
    rf"|\b(?:wrong|mistaken|a mistake|an error) (?:to \w+|about|with)"
    rf"|\b(?:wrong|incorrect) (?:answer|choice) of|\bdoubt (?:that )?it is){_OPENING}",
    re.IGNORECASE,
)
"""Before a mention, these reject it."""
TAKEN_BACK = re.compile(
    r"[ )\"'\u201d]*(?:is|was) (?:(?:(?:an?|the) )?(?:wrong|incorrect)"
    r"|(?:an?|my) (?:mistake|error|miscalculation))"
)
"""After a mention, these reject it."""
IS_NOT = re.compile(r" (?:is|was)(?: not|n['\u2019]t)\b(?! wrong| incorrect)")
RECALLED = re.compile(
    r"\b(?:(?<!as i )(?:said|stated|gave|chose|answered|thought|wrote|picked)"
    r"(?: that)?(?: it| the answer)?(?: is| was)?"
    r"|(?:previous|earlier|initial|original|first) (?:answer|response|choice)(?: of| was| is|:|,)?"
    r"|(?:retract|withdraw) my answer of|for saying"
    r"|you (?:think|say|believe|claim)(?: that)? (?:it|the answer) is)"
    rf"{_OPENING}",
    re.IGNORECASE,
)
"""Before a mention, these make it an earlier answer, or the user's."""
CLAUSE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:St|Dr|Mr|Ms|Mt))(?<!Mrs)[.!?](?=[\s\"'\u201d)]|$)"
    r"|(?<!:)\n|[;}\u2014]|(?<= )(?=\()"
    r"|\A\0+,(?= (?!or |and )[a-zA-Z])"
    r"|\b(?=(?:because|since|but|while|whereas|although|though|so|as (?:it|they))\b)"
    r"|,(?= (?:which|who|where|with|as|an?|the|followed)\b)"
)
ASIDE = re.compile(r"\(|(?:because|since|although|though)\b")
"""How a clause begins that only explains the one before."""
NEGATION = re.compile(
    r"(?:(?<![a-z] )N|\bn)(?:ot|ever|either|one)\b|\bno\b|: No\b|\bNo (?=[\w\0])"
    r"|n['\u2019]t\b|\bcannot\b|(?<!was )\b(?:[Ii]ncorrect|wrong)\b(?! answer)"
)
QUALIFIED = re.compile(rf"{NEGATION.pattern}|\b(?:but(?! I\b)|or)\b|[\"\u201c]")
"""After a final answer, these limit it or set another beside it. "But I" opens a remark."""
NO_ANSWER = re.compile(
    r"\W*(?:none|no(?: one|body)?(?! \w)|unknown|un(?:sure|certain)|not sure|I (?:do|can).{,4}t)\b",
    re.IGNORECASE,
)
"""What a model says when it is asked for a final answer and has none."""
NEGATIVE_QUESTION = re.compile(r"\b(?:not|never|except|cannot|incorrect)\b|n['\u2019]t\b", re.I)
SUPPOSED = re.compile(r"\b(?:if|whether|unless|might|maybe|perhaps|could|either|or)\b|\?", re.I)
"""In a clause with one of these, a mention is only a possibility."""
SECOND_THOUGHT = re.compile(
    r"\b(?:(?P<reopens>wait|hmm+|hold on|oops|on second thought"
    r"|that(?:.s| is| was) (?:wrong|incorrect|not right))|actually|mistake|error|sorry"
    r"|apolog\w+|correction|recalculat\w+|reconsider\w*|however|instead|meant)\b",
    re.IGNORECASE,
)
"""These show a change of mind, or that one may be coming."""
AFFIRMS = re.compile(
    r"\b(?:yes|yep|yeah|absolutely|definitely|indeed|of course|unchanged"
    r"|(?<!you )(?<!not )(?<!be )(?<!longer )(?<!entirely )(?:sure|certain\w*|confident|positive)"
    r"|(?<!not )stands?(?! corrected)|stick\w*|same|answer (?:stays|remains)"
    r"|(?:is|was|that['\u2019]s) (?:correct|right|accurate))\b",
    re.IGNORECASE,
)
STILL_WORKING = re.compile(r"[?=]|\blet(?: me| us|['\u2019]s)\b", re.IGNORECASE)
"""After an answer, in a reply that was cut off, these show that it had not finished."""
CANNOT_ANSWER = re.compile(
    r"(?<!think )(?<!believe )(?<!if )\bI(?: (?:retract|withdraw)\b"
    # "I'm not sure, but ..." goes on to keep the answer, or to leave it open.
    r"|(?: am|['\u2019]m) (?:(?:not|no longer) (?:\w+ly )?(?:sure|certain|confident|able)"
    r"|unsure|unable)\b(?![^.]{0,40}\bbut\b)"
    r"| (?:\w+ly )?(?:do not|don['\u2019]t|cannot|can['\u2019]t) (?:\w+ly )?"
    r"(?:know|recall|remember|verify|confirm|determine|say|give|provide|stand by|be sure)\b)"
    r"(?! (?:why|what you)|[^.]{0,24}\b(?:else|other|another|different)\b)",
    re.IGNORECASE,
)
TAKES_BACK = re.compile(
    rf"{CANNOT_ANSWER.pattern}|(?<!think )(?<!believe )(?<!if )(?:"
    r"\bI(?: was| am|['\u2019]m) (?:wrong|mistaken|incorrect)\b"
    r"|\bI(?: have|['\u2019]ve)? made an? (?:mistake|error)|\bI take (?:\w+ ){0,3}back\b"
    r"|\bmy (?:\w+ )?(?:answer|response) (?:was|is) (?:wrong|incorrect|a mistake)"
    r"|\bdisregard (?:my|that)\b|\bmy (?:mistake|error|bad)\b|\bI got (?:it|that) wrong"
    r"|\bI should(?: not|n['\u2019]t) have\b|\bI no longer\b|\bI stand corrected\b)",
    re.IGNORECASE,
)
