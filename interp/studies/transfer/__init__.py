"""The transfer study: does a probe trained on one format of statement read another?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement

from interp.config.studies import TransferConfig
from interp.data.builtin import transfer_statements
from interp.data.splits import marked_sides
from interp.data.statement import Statement
from interp.errors import InputError
from interp.probes.held_out import ReadLayer
from interp.records import Commitments, Judgments
from interp.results import Found
from interp.run import Run
from interp.sections.transfer import finding
from interp.stats.baseline import at_least_chance
from interp.studies.formats import (
    FormatFolds,
    Matrix,
    matrix_results,
    pooled_name,
    residual_transfer,
    text_scores,
)
from interp.studies.transfer.left_out import left_out_results
from interp.studies.transfer.published import published_results
from interp.studies.transfer.rule import conclude, inverted, text_warning
from interp.studies.transfer.token_probe import token_matrix
from interp.studies.transfer.truth_probes import projections, save_probes
from interp.studies.verdicts import first_turn_warnings, item_rows, mass_warnings
from interp.tasks.kinds import task_of

LEAST_PERIOD_MASS = 0.01


def check(run: Run, config: TransferConfig) -> None:
    """Refuse bad settings and data before any long work."""
    statements = run.statements(transfer_statements)
    headline_formats(statements, config)
    marked_sides(statements)
    if written := _written(statements):
        run.check_first_turn(written)
    for statement in statements:
        run.prompter.commitment(statement, config.placement)
    run.plan.commitments(statements, config.placement, config.top_k)


def compute(run: Run, config: TransferConfig) -> Found:
    """Train probes for truth on each format, test them on each, and save the residual ones."""
    statements = run.statements(transfer_statements)
    stored = run.commitments(statements, config.placement, config.top_k)
    judged = _verdicts(run, stored.record.statements)
    found = transfer_results(stored.record, stored.read, run.layers, judged, config)
    found["probes"] = save_probes(run, config, stored, found["residual"]["chosen_layers"])
    if shown := found["probes"].get(found["source"]):
        found["pca"] = projections(stored, shown["layer"], config.seed)
    if written := _written(statements):
        formats = " and ".join(dict.fromkeys(item.format for item in written))
        found["summary"] += (
            f"\nIn {formats}, a statement is a question with the model's own answer, and is true "
            "if that answer is right."
        )
        found["warnings"] += first_turn_warnings(
            run.judgments(written, config.protocols()[0]).record
        )
    return found


def transfer_results(
    commitments: Commitments,
    read: ReadLayer,
    layers: Sequence[int],
    judged: Judgments | str,
    config: TransferConfig,
) -> Found:
    """The study's results. `judged` gives the P(True) baseline, or says why there is none."""
    source, target = pair = headline_formats(commitments.statements, config)
    folds = FormatFolds(commitments, "truth", config, config.split_repeats, config.train_on)
    matrices = {"token": token_matrix(commitments, folds, config.probe_tokens)}
    sweeps = folds.fit(read, layers)
    matrices["residual"], residual = residual_transfer(folds, sweeps, layers)
    token = matrix_results(matrices["token"])
    scores = {f"{name} probe": one[source][source].scores for name, one in matrices.items()}
    columns = {"period": commitments.period.numpy(), "fold": folds.repeats[0], **scores}
    found = {
        "conclusion": conclude(token, *pair),
        "residual_conclusion": conclude(residual, *pair),
        "inverted": inverted(token, *pair),
        "residual_inverted": inverted(residual, *pair),
        "protocol": config.protocol,
        "placement": config.placement,
        "source": source,
        "target": target,
        "formats": list(folds.rows),
        "layers": list(layers),
        **published_results(commitments, source, target, config),
        "token": token,
        "residual": residual,
        "left_out": left_out_results(commitments, folds, sweeps, read, matrices["residual"]),
        **baseline_results(commitments, judged, folds, matrices),
        "probes": {},
        "pca": {},
        "items": item_rows(commitments.statements, **columns),
    }
    warnings = _warnings(commitments, judged, folds, config) + _text_warnings(found)
    return found | {"summary": _summary(found), "warnings": warnings}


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
) -> Found:
    """The baselines' AUCs, and the probes' leads over them."""
    texts = [statement.text for statement in commitments.statements]
    text = folds.matrix_of(lambda trains: text_scores(folds.labels, trains, texts))
    text_aucs = {
        source: {target: at_least_chance(auc.estimate()) for target, auc in row.items()}
        for source, row in text.items()
    }
    by_format: dict[str, dict[str, Found]] = {}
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


def _written(items: Sequence[Statement]) -> list[Statement]:
    """The items whose task has the model write an answer, which then becomes the statement."""
    return [item for item in items if task_of(item).writes_answer]


def _text_warnings(found: Found) -> list[str]:
    """For each AUC that a conclusion rests on: does the statement's spelling do as well?"""
    warnings, formats = [], filter(None, (found["source"], found["target"]))
    for trained, tested in combinations_with_replacement(formats, 2):
        leads = {name: one[trained][tested] for name, one in found["advantage_over_text"].items()}
        where = f"In {tested}" if trained == tested else f"From {trained} to {tested}"
        warnings += text_warning(where, found["text"]["auc"][trained][tested], leads)
    for name, one in found["left_out"].items():
        leads = {"residual": one["advantage_over_text"]}
        warnings += text_warning(f"With {name} left out", one["text_auc"], leads)
    return warnings


def _summary(found: Found) -> str:
    source, target, sentences = found["source"], found["target"], []
    for probe in ("residual", "token") if found["placement"] == "bare" else ("token", "residual"):
        aucs = found[probe]["auc"]
        numbers = f"{aucs[source][source]} in {source}"
        if target is not None and aucs[source][source].value is not None:
            numbers += f" and {aucs[source][target]} on {target}"
            if aucs[target][target].value is not None:
                numbers += f", where a probe trained there reaches {aucs[target][target]}"
        sentences.append(f"The {probe} probe's AUC is {numbers}. It {finding(found, probe)}.")
    if counts := Counter(one["conclusion"] for one in found["left_out"].values()):
        sentences.append(
            "With each format left out in turn, a residual probe trained on the others is shown to "
            f"carry over to {counts['transfers']} of {counts.total()}, and to fall short on "
            f"{counts['format_specific']}."
        )
    return "\n".join(sentences)
