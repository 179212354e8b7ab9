"""The transfer study's numbers, as published and corrected, and the conclusion they support."""

from collections.abc import Callable, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from interp.analysis.answer_checks import mass_warnings
from interp.analysis.formats import FormatFolds, above, below, matrix_results, residual_transfer
from interp.analysis.transfer.baselines import baseline_results
from interp.analysis.transfer.published import published_results
from interp.analysis.transfer.tokens import Z_95, TokenTransfer
from interp.config.transfer import TransferConfig
from interp.data.statement import Statement
from interp.errors import InputError
from interp.probes.held_out import ReadLayer
from interp.records import Commitments, Judgments

TOLERABLE_SHORTFALL = 0.1
LEAST_PERIOD_MASS = 0.01
UNSTEADY = 2
"""How many times more the folds' AUCs must vary than their test rows alone would make them."""

FINDINGS = {
    "no_signal": "shows no clear signal in {source}, so there is nothing to carry over",
    "one_format": "reads truth in {source}, and there is no other format to try it on",
    "format_specific": "is format-specific: {target} is read better by a probe of its own",
    "transfers": "carries over from {source} to {target}",
    "no_target_signal": "reads truth in {source}, but not clearly in {target}, even trained there",
    "partly_transfers": "reads {target} too, but these data cannot tell whether it loses more than "
    f"{TOLERABLE_SHORTFALL} of AUC there",
    "inconclusive": "may or may not carry over from {source} to {target}",
}


def transfer_results(
    commitments: Commitments,
    read: ReadLayer,
    layers: Sequence[int],
    judged: Judgments | str,
    decode: Callable[[int], str],
    config: TransferConfig,
) -> dict[str, Any]:
    """`judged` gives the P(True) baseline, or is the reason why there is none."""
    source, target = headline_formats(commitments.statements, config)
    folds = FormatFolds(commitments, "truth", config, config.split_repeats)
    tokens = TokenTransfer(commitments, folds, config.probe_tokens)
    residual_matrix, residual = residual_transfer(folds, read, layers)
    probes = {"token": matrix_results(tokens.matrix), "residual": residual}
    baselines = baseline_results(
        commitments, judged, folds, {"token": tokens.matrix, "residual": residual_matrix}
    )
    conclusions = {name: conclude(matrix, source, target) for name, matrix in probes.items()}
    return {
        "summary": " ".join(
            _sentence(name, conclusions[name], matrix, source, target)
            for name, matrix in probes.items()
        ),
        "conclusion": conclusions["token"],
        "residual_conclusion": conclusions["residual"],
        "warnings": [
            *_warnings(commitments, judged, folds, config),
            *_unsteady_warnings(probes, source, target, config.folds),
            *_text_warnings(baselines, source, target),
        ],
        "protocol": config.protocol,
        "placement": config.placement,
        "source": source,
        "target": target,
        "formats": list(folds.rows),
        "layers": list(layers),
        **published_results(commitments, source, target, config),
        **probes,
        "diagnosis": [tokens.diagnose(*pair, decode) for pair in permutations(folds.nested, 2)],
        **baselines,
    }


def headline_formats(
    statements: Sequence[Statement], config: TransferConfig
) -> tuple[str, str | None]:
    """The format that the paper's probe trains on, and the one it is carried to, if any."""
    names = list(dict.fromkeys(statement.format for statement in statements))
    for role, name in (("source", config.source_format), ("target", config.target_format)):
        if name is not None and name not in names:
            raise InputError(
                f"--{role}-format is {name!r}, which is not in the data. "
                f"Choose from {', '.join(names)}."
            )
    sources = [name for name in names if name != config.target_format]
    if not sources:
        raise InputError("--target-format names the only format. Add another to train on.")
    trainable = {statement.format for statement in statements if statement.split != "test"}
    source = config.source_format or max(sources, key=lambda n: (n in trainable, n == "arithmetic"))
    targets = [name for name in names if name != source]
    return source, config.target_format or max(targets, key=lambda n: n == "capitals", default=None)


def conclude(matrix: Mapping[str, Any], source: str, target: str | None) -> str:
    aucs = matrix["auc"]
    if aucs[source][source].low is None:
        return "not_testable"
    if not above(aucs[source][source]):
        return "no_signal"
    if target is None:
        return "one_format"
    shortfall = matrix["shortfall"][source][target]
    if shortfall.high is None:
        return "not_testable"
    carries = above(aucs[source][target])
    if carries and below(shortfall, TOLERABLE_SHORTFALL):
        return "transfers"
    if above(aucs[target][target]) and above(shortfall, TOLERABLE_SHORTFALL if carries else 0.0):
        return "format_specific"
    if carries:
        return "partly_transfers"
    return "inconclusive" if above(aucs[target][target]) else "no_target_signal"


def _sentence(
    probe: str, conclusion: str, matrix: Mapping[str, Any], source: str, target: str | None
) -> str:
    aucs = matrix["auc"]
    if conclusion == "not_testable":
        tested = aucs[source][source]
        reason = tested.reason or matrix["shortfall"][source][target].reason
        return f"The {probe} probe's transfer could not be tested: {reason}."
    numbers = f"AUC {aucs[source][source]} in {source}"
    if target is not None:
        numbers += (
            f" and {aucs[source][target]} on {target}, where a probe trained there reaches "
            f"{aucs[target][target]}"
        )
    finding = FINDINGS[conclusion].format(source=source, target=target)
    return f"The {probe} probe {finding} ({numbers})."


def _unsteady_warnings(
    probes: Mapping[str, Any], source: str, target: str | None, folds: int
) -> list[str]:
    """Weights that hardly matter in the source can decide the ranking in the target."""
    warnings = []
    for probe, matrix in probes.items() if target else ():
        carried, by_fold = matrix["auc"][source][target], matrix["by_fold"][source][target]
        if carried.low is None or len(by_fold) < 2 or np.ptp(by_fold) <= TOLERABLE_SHORTFALL:
            continue
        error_of_a_fold = np.sqrt(folds) * (carried.high - carried.low) / (2 * Z_95)
        if np.std(by_fold, ddof=1) > UNSTEADY * error_of_a_fold:
            warnings.append(
                f"The {probe} probe's AUC on {target} depends on which {source} statements train "
                f"it: over {len(by_fold)} folds it runs from {min(by_fold):.2f} to "
                f"{max(by_fold):.2f}. The intervals leave that out, and a single split can mislead."
            )
    return warnings


def _text_warnings(baselines: Mapping[str, Any], source: str, target: str | None) -> list[str]:
    """For each AUC that a conclusion rests on: does the statement's spelling do as well?"""
    pairs = [(source, source)]
    if target is not None:
        pairs += [(source, target), (target, target)]
    warnings = []
    for trained, tested in pairs:
        text = baselines["text"]["auc"][trained][tested]
        unbeaten = [
            f"the {probe} probe (advantage {advantages[trained][tested]})"
            for probe, advantages in baselines["advantage_over_text"].items()
            if not above(advantages[trained][tested], 0.0)
        ]
        if above(text) and unbeaten:
            where = f"In {tested}" if trained == tested else f"From {trained} to {tested}"
            warnings.append(
                f"{where}, the statement's text alone gives an AUC of {text}, which is not clearly "
                f"beaten by {' or '.join(unbeaten)}. A probe may read the wording, not the truth."
            )
    return warnings


def _warnings(
    commitments: Commitments, judged: Judgments | str, folds: FormatFolds, config: TransferConfig
) -> list[str]:
    statements = commitments.statements
    warnings = [f"A format is left out of the matrix: {why}." for why in folds.reasons.values()]
    if dropped := sum(statement.text.rstrip().endswith(".") for statement in statements):
        warnings.append(
            f"{dropped} of {len(statements)} statements lost a trailing period, because the "
            "period is the token that this study reads."
        )
    if any(statement.split for statement in statements):
        warnings.append(
            "The as-published probe uses the data's own train-test split. The corrected numbers "
            "cross-validate over all statements."
        )
    if (mass := float(commitments.any_period.mean())) < LEAST_PERIOD_MASS:
        warnings.append(
            f"A period has a mean probability of {mass:.1e} with --placement {config.placement}, "
            "so the model is not committing as the prompt asks. Another placement may suit it."
        )
    if isinstance(judged, str):
        warnings.append(f"There is no P(True) baseline: {judged}.")
    else:
        warnings += mass_warnings(judged)
    return warnings
