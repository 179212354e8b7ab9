"""The transfer study's conclusions, and its warning that the text alone may do as well."""

from collections.abc import Mapping

from interp.results import Found
from interp.stats.baseline import CHANCE
from interp.stats.estimate import Estimate, above, below

TOLERABLE_SHORTFALL = 0.1


def conclude(matrix: Found, source: str, target: str | None) -> str:
    """The first row that fits in the table of docs/methods.md."""
    aucs = matrix["auc"]
    if aucs[source][source].low is None:
        return "not_testable"
    if not above(aucs[source][source]):
        return "no_signal"
    if target is None:
        return "one_format"
    return carries(aucs[source][target], aucs[target][target], matrix["shortfall"][source][target])


def carries(carried: Estimate, own: Estimate, shortfall: Estimate) -> str:
    """The conclusion on a `carried` probe, whose AUC falls short of the target's `own` probe's."""
    if shortfall.high is None:
        return "not_testable"
    if above(carried) and below(shortfall, TOLERABLE_SHORTFALL):
        return "transfers"
    if above(own) and above(shortfall, TOLERABLE_SHORTFALL):
        return "format_specific"
    return "inconclusive"


def inverted(matrix: Found, source: str, target: str | None) -> bool:
    """Whether a probe that reads truth in the source reads it backwards in the target."""
    aucs = matrix["auc"][source]
    return target is not None and above(aucs[source]) and below(aucs[target])


def text_warning(where: str, text: Estimate, leads: Mapping[str, Estimate]) -> list[str]:
    """If the text is above chance, a warning that names the probes not shown to lead it.

    The text is judged by its value, or a wider interval would make the warning go.
    """
    unbeaten = [f"the {probe} probe" for probe, lead in leads.items() if not above(lead, 0.0)]
    if (text.value or 0) <= CHANCE or not unbeaten:
        return []
    return [
        f"{where}, the statement's text alone gives an AUC of {text}, which is not shown to be "
        f"beaten by {' or '.join(unbeaten)}."
    ]
