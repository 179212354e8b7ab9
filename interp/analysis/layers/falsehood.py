"""Wrongness against falsehood.

Among verdicts of True the wrong ones are the false statements, and among verdicts of False they
are the true ones. So a probe that reads only falsehood is above chance within one verdict and
below it within the other. Only a wrongness probe is above chance within both.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from interp.analysis.answer_checks import mass_warnings
from interp.analysis.formats import FormatFolds
from interp.analysis.wrongness_control import VERDICTS
from interp.records import Judgments
from interp.stats.estimate import Estimate

LEAST_IN_A_CELL = 10


def four_cells(judged: Judgments) -> dict[str, Any]:
    labels, verdicts = judged.labels, judged.verdicts
    cells = {
        name: {
            "true": int((labels & (verdicts == verdict)).sum()),
            "false": int((~labels & (verdicts == verdict)).sum()),
        }
        for name, verdict in VERDICTS.items()
    }
    smallest = min(count for cell in cells.values() for count in cell.values())
    return {"cells": cells, "smallest_cell": smallest, "confounded": smallest < LEAST_IN_A_CELL}


def verdict_warnings(judged: Judgments) -> list[str]:
    """What in the first verdicts limits any claim about wrongness."""
    cells = four_cells(judged)
    warnings = mass_warnings(judged)
    if judged.one_sided:
        mend = "" if judged.protocol.may_cut else " Try --protocol guided."
        warnings.append(
            f"The first verdicts are one-sided ({int(judged.verdicts.sum())} of {len(judged)} are "
            f"True), so wrongness is nearly the same thing as the statement's label.{mend}"
        )
    elif cells["confounded"]:
        warnings.append(
            f"One pairing of label and verdict has only {cells['smallest_cell']} statements, too "
            "few to tell wrongness from falsehood. Add statements."
        )
    if judged.protocol.cuts:
        warnings.append(
            f"Cuts at each format's median margin imposed {judged.imposed.mean():.0%} of the first "
            "verdicts, so wrong here does not always mean that the model itself erred."
        )
    return warnings


def within_verdict(
    judged: Judgments, logits: Float[np.ndarray, "row"], folds: FormatFolds
) -> dict[str, Estimate]:
    """Formats are kept apart too, or a probe could score by knowing which is the harder."""
    return {
        name: folds.auc_within(
            logits, [rows & (judged.verdicts == verdict) for rows in folds.rows.values()]
        ).estimate()
        for name, verdict in VERDICTS.items()
    }
