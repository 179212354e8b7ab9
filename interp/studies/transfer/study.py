"""The transfer study's passes, its baselines, and its numbers as published and corrected."""

from collections.abc import Mapping, Sequence

from interp.data.builtin import transfer_statements
from interp.data.splits import marked_sides
from interp.data.statement import Statement
from interp.errors import InputError
from interp.model.dialogue.questions import question_rows
from interp.probes.held_out import ReadLayer
from interp.records import Commitments, Judgments
from interp.runs.run import Run
from interp.stats.baseline import at_least_chance
from interp.studies.format_matrix import (
    FormatFolds,
    Matrix,
    matrix_results,
    residual_transfer,
    text_scores,
)
from interp.studies.results import pooled_name
from interp.studies.transfer import TransferConfig
from interp.studies.transfer.left_out import left_out_results
from interp.studies.transfer.published import published_results
from interp.studies.transfer.results import (
    Baseline,
    Baselines,
    TransferResults,
    conclude,
    inverted,
    left_out_sentence,
    sentence,
    text_warnings,
)
from interp.studies.transfer.token_probe import token_matrix
from interp.studies.transfer.truth_probes import projections, save_probes
from interp.studies.verdicts import first_turn_warnings, mass_warnings

LEAST_PERIOD_MASS = 0.01


def check(run: Run, config: TransferConfig) -> None:
    statements = run.statements(transfer_statements)
    headline_formats(statements, config)
    marked_sides(statements)
    if questions := question_rows(statements):
        run.check_first_turn([*questions.values()])
    for statement in statements:
        run.prompter.commitment(statement, config.placement)


def compute(run: Run, config: TransferConfig) -> TransferResults:
    statements = run.statements(transfer_statements)
    stored = run.commitments(statements, config.placement, config.top_k)
    judged = _verdicts(run, stored.record.statements)
    results = transfer_results(stored.record, stored.read, run.layers, judged, config)
    probes = save_probes(run, config, stored, results["residual"]["chosen_layers"])
    results["probes"] = probes
    if shown := probes.get(results["source"]):
        results["pca"] = projections(stored, shown["layer"], config.seed)
    if questions := [*question_rows(statements).values()]:
        formats = " and ".join(dict.fromkeys(question.format for question in questions))
        results["summary"] += (
            f"\nIn {formats}, a statement is a question with the model's own answer, and is true "
            "if that answer is right."
        )
        results["warnings"] += first_turn_warnings(
            run.judgments(questions, config.protocols()[0]).record
        )
    return results


def transfer_results(
    commitments: Commitments,
    read: ReadLayer,
    layers: Sequence[int],
    judged: Judgments | str,
    config: TransferConfig,
) -> TransferResults:
    """`judged` gives the P(True) baseline, or is the reason why there is none."""
    source, target = headline_formats(commitments.statements, config)
    folds = FormatFolds(commitments, "truth", config, config.split_repeats, config.train_on)
    tokens = token_matrix(commitments, folds, config.probe_tokens)
    sweeps = folds.fit(read, layers)
    residual_matrix, residual = residual_transfer(folds, sweeps, layers)
    left_out = left_out_results(commitments, folds, sweeps, read, residual_matrix)
    probes = {"token": matrix_results(tokens), "residual": residual}
    baselines = baseline_results(
        commitments, judged, folds, {"token": tokens, "residual": residual_matrix}
    )
    in_order = ("residual", "token") if config.placement == "bare" else ("token", "residual")
    sentences = [sentence(name, probes[name], source, target) for name in in_order]
    return {
        "summary": "\n".join(filter(None, [*sentences, left_out_sentence(left_out)])),
        "conclusion": conclude(probes["token"], source, target),
        "residual_conclusion": conclude(residual, source, target),
        "inverted": inverted(probes["token"], source, target),
        "residual_inverted": inverted(residual, source, target),
        "warnings": [
            *_warnings(commitments, judged, folds, config),
            *text_warnings(baselines, left_out, source, target),
        ],
        "protocol": config.protocol,
        "placement": config.placement,
        "source": source,
        "target": target,
        "formats": list(folds.rows),
        "layers": list(layers),
        **published_results(commitments, source, target, config),
        "token": probes["token"],
        "residual": residual,
        "left_out": left_out,
        **baselines,
        "probes": {},
        "pca": {},
    }


def headline_formats(
    statements: Sequence[Statement], config: TransferConfig
) -> tuple[str, str | None]:
    """The format that the paper's probe trains on, and the one it is carried to, if any."""
    names = list(dict.fromkeys(statement.format for statement in statements))
    given = [("--source-format", config.source_format), ("--target-format", config.target_format)]
    for flag, name in [*given, *(("--train-on", name) for name in config.train_on)]:
        if name is not None and name not in names:
            raise InputError(
                f"{flag} is {name!r}, which is not in the data. Choose from {', '.join(names)}."
            )
    if len(set(config.train_on)) > 1 and (pooled := pooled_name(config.train_on)) in names:
        raise InputError(f"The data have a format {pooled!r}, as --train-on makes. Rename it.")
    sources = [name for name in names if name != config.target_format]
    if not sources:
        raise InputError("--target-format names the only format. Add another to train on.")
    trainable = {statement.format for statement in statements if statement.split != "test"}
    source = config.source_format or max(sources, key=lambda n: (n in trainable, n == "arithmetic"))
    source = pooled_name(config.train_on) or source
    targets = [name for name in names if name not in (source, *config.train_on)]
    return source, config.target_format or max(targets, key=lambda n: n == "capitals", default=None)


def baseline_results(
    commitments: Commitments,
    judged: Judgments | str,
    folds: FormatFolds,
    probes: Mapping[str, Matrix],
) -> Baselines:
    """`judged` is the reason instead where the model cannot be asked for a verdict."""
    text = _text_matrix(commitments, folds)
    text_aucs = {
        source: {target: at_least_chance(auc.estimate()) for target, auc in row.items()}
        for source, row in text.items()
    }
    by_format: dict[str, dict[str, Baseline]] = {}
    for name, rows in folds.rows.items():
        aucs = {
            "period": folds.auc(commitments.period.numpy(), rows, fitted=False),
            "any_period": folds.auc(commitments.any_period.numpy(), rows, fitted=False),
            "p_true": folds.undefined(judged, name)
            if isinstance(judged, str)
            else folds.auc(judged.margin.numpy(), rows, fitted=False),
            "text": text[name][name],
        }
        by_format[name] = {
            key: {
                "auc": auc.estimate(),
                "probe_advantage": probes["token"][name][name].advantage(auc),
            }
            for key, auc in aucs.items()
        }
        by_format[name]["text"]["auc"] = text_aucs[name][name]
    leads = {
        probe: {
            source: {target: auc.advantage(text[source][target]) for target, auc in row.items()}
            for source, row in matrix.items()
        }
        for probe, matrix in probes.items()
    }
    return {"baselines": by_format, "text": {"auc": text_aucs}, "advantage_over_text": leads}


def _text_matrix(commitments: Commitments, folds: FormatFolds) -> Matrix:
    scores, texts = {}, [statement.text for statement in commitments.statements]
    for source in folds.nested:
        trains = [train for train, _ in folds.splits(source)]
        scores[source] = text_scores(folds.labels, trains, texts)
    return folds.matrix(scores)


def _verdicts(run: Run, statements: Sequence[Statement]) -> Judgments | str:
    """The model's own verdicts, or why it cannot be asked, as with a base model."""
    protocol = run.config.protocols()[0]
    try:
        run.prompter.verdict_ids(protocol.answer_words)
        for statement in statements:
            run.prompter.judgment(statement, protocol)
    except InputError as error:
        return str(error).partition(". ")[0].removesuffix(".")
    return run.judgments(statements, protocol, layers=[]).load()


def _warnings(
    commitments: Commitments, judged: Judgments | str, folds: FormatFolds, config: TransferConfig
) -> list[str]:
    statements = commitments.statements
    warnings = [f"A format is left out of the matrix: {why}." for why in folds.reasons.values()]
    dropped = sum(statement.text.rstrip().endswith(".") for statement in statements)
    if config.placement == "bare":
        warnings += [
            "Bare statements keep any final period, and nothing asks for one. Read the residual "
            "probe: the token probe and P(period) were made for the other placements."
        ]
    elif dropped:
        warnings.append(
            f"{dropped} of {len(statements)} statements lost a trailing period, because the "
            "period is the token that this study reads."
        )
    if any(statement.split for statement in statements):
        warnings.append(
            "The as-published probe uses the data's own train-test split. The corrected numbers "
            "cross-validate over all statements."
        )
    mass = float(commitments.any_period.mean())
    if mass < LEAST_PERIOD_MASS and config.placement != "bare":
        warnings.append(
            f"A period has a mean probability of {mass:.1e} with --placement {config.placement}, "
            "so the model is not committing as the prompt asks. Another placement may suit it."
        )
    if isinstance(judged, str):
        warnings.append(f"There is no P(True) baseline: {judged}.")
    else:
        warnings += mass_warnings(judged)
    return warnings
