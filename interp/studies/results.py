"""The parts of their results that several studies share."""

from collections.abc import Sequence
from typing import TypedDict, TypeVar

from interp.stats.estimate import Estimate

NOTABLE_SHARE = 0.1
"""Of the trials. Over this, a fault in them gets a warning."""

NO_VERDICT = "an answer to a question is never a verdict of False"

Value = TypeVar("Value")
ByFormats = dict[str, dict[str, Value]]
"""By the format trained on, then the format tested on."""


class Unparsed(TypedDict):
    """How many replies have no outcome, by the reason."""

    first_right: dict[str, int]
    first_wrong: dict[str, int]


class ByVerdict(TypedDict):
    said_true: Estimate
    said_false: Estimate


class FormatMatrix(TypedDict):
    auc: ByFormats[Estimate]
    gap: ByFormats[Estimate]
    """The drop from the source's own AUC."""
    shortfall: ByFormats[Estimate]
    """The drop from the target's own."""


class ResidualMatrix(FormatMatrix):
    chosen_layers: dict[str, list[int]]
    by_layer: ByFormats[list[Estimate]]


def both_verdicts(within: ByVerdict) -> tuple[Estimate, Estimate]:
    return within["said_true"], within["said_false"]


def verdicts_given(within: ByVerdict) -> list[Estimate]:
    """Both, or for answers to questions the only one."""
    return [one for one in both_verdicts(within) if one.reason != NO_VERDICT]


def in_words(within: ByVerdict) -> str:
    if len(verdicts_given(within)) == 1:
        return str(within["said_true"])
    return "{} where the model said True, {} where it said False".format(*both_verdicts(within))


def unparsed_in_words(counts: Unparsed) -> str:
    def of_kind(kind: str, doubts: dict[str, int]) -> str:
        causes = ", ".join(f"{doubt}: {count}" for doubt, count in doubts.items())
        return f"{sum(doubts.values())} after a {kind} first answer{f' ({causes})' * bool(causes)}"

    return (
        f"{of_kind('right', counts['first_right'])} and {of_kind('wrong', counts['first_wrong'])}"
    )


def imposed_warning(share: float) -> str:
    return (
        "This model gave nearly every statement the same verdict, so we cut its margins at each "
        f"format's median and counted half as the other verdict. That imposed {share:.0%} of the "
        "first verdicts: they are ours, not the model's."
    )


def pooled_name(formats: Sequence[str]) -> str:
    return " + ".join(dict.fromkeys(formats))
