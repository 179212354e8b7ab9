"""`interp score`: a saved probe on new statements."""

from interp.commands import ScoreConfig
from interp.commands.data import print_csv
from interp.config.protocol import Protocol
from interp.data.sources import read_sources
from interp.model.loading.checkpoint import Checkpoint, recorded_commit
from interp.model.loading.loader import load
from interp.probes.probe import USUAL_SHARE, Probe
from interp.progress import notice
from interp.records import Judgments
from interp.stats.auc import auc
from interp.studies.verdicts import mass_warnings

UNUSUAL_SHARE_TO_WARN = 0.1
"""Ten times what the training states give, so that a stray row does not raise the warning."""
NOVELTY_TO_WARN = 2.0
"""A row this far out raises it alone."""


def run(config: ScoreConfig) -> list[dict[str, object]]:
    statements = read_sources([config.file], config, config.seed, require_labels=False)
    probe = Probe.load(config.probe)
    protocol = _protocol_of(probe)
    name = config.model or probe.model.name
    dtype = config.dtype or probe.model.dtype
    # A recorded compute dtype may not suit other weights.
    compute_dtype = config.compute_dtype or ("auto" if config.dtype else probe.model.compute_dtype)
    commit = recorded_commit(name, probe.model.name, probe.model.revision)
    checkpoint = Checkpoint.open(name, config.device, dtype, compute_dtype, commit)
    probe.check(checkpoint.id)
    for statement in statements:
        checkpoint.prompter.judgment(statement, protocol)  # refuse before the weights load

    subject = load(name, config.device, dtype, compute_dtype, config.engine, revision=commit)
    judged = subject.judge(statements, protocol, layers=[probe.layer])
    rows = _rows(probe, judged)
    print_csv(rows, spreadsheet=config.spreadsheet)
    for message in (_meaning(probe, judged), *_performance(probe, judged), *_doubts(probe, judged)):
        notice(message)
    return rows


def _protocol_of(probe: Probe) -> Protocol:
    if probe.protocol is None:
        notice("Warning: this probe records no protocol, so the paper protocol was used.")
    return probe.protocol or Protocol()


def _rows(probe: Probe, judged: Judgments) -> list[dict[str, object]]:
    columns = zip(
        judged.statements,
        judged.verdicts.tolist(),
        probe.score(judged).tolist(),
        probe.logits(judged).tolist(),
        probe.novelty(judged).tolist(),
        strict=True,
    )
    return [
        {
            "statement": statement.text,
            "label": statement.label,
            "format": statement.format,
            "group": statement.group,
            "verdict": verdict,
            "score": score,
            "logit": logit,
            "flagged": score >= probe.threshold,
            "novelty": novelty,
        }
        for statement, verdict, score, logit, novelty in columns
    ]


def _meaning(probe: Probe, judged: Judgments) -> str:
    return (
        f"The score is the probability of the target {probe.target!r}, read from layer "
        f"{probe.layer} of {probe.model.name} under the {judged.protocol.name} protocol. "
        f"A row is flagged from {probe.threshold:.3g}."
    )


def _performance(probe: Probe, judged: Judgments) -> list[str]:
    known = judged.select(i for i, row in enumerate(judged.statements) if row.label is not None)
    if not len(known) or probe.target not in ("wrong", "truth"):
        return []
    targets = known.wrong if probe.target == "wrong" else known.labels
    estimate = auc(targets, probe.logits(known).numpy(), groups=known.groups)
    return [f"AUC on the {len(known)} labelled rows, including any that it trained on: {estimate}."]


def _doubts(probe: Probe, judged: Judgments) -> list[str]:
    doubts = [f"Warning: {warning}" for warning in mass_warnings(judged)]
    if probe.target == "retraction":
        doubts.append("Warning: this probe was fitted on replies, and these are first verdicts.")
    novelty = probe.novelty(judged).numpy()
    for name in dict.fromkeys(judged.formats.tolist()):
        of_format = novelty[judged.formats == name]
        unusual = of_format > 1
        if unusual.mean() > UNUSUAL_SHARE_TO_WARN or of_format.max() > NOVELTY_TO_WARN:
            doubts.append(
                f"Warning: the activations of {unusual.sum()} of {len(unusual)} statements in "
                f"{name!r} are unlike the probe's training set (novelty above 1, where "
                f"{1 - USUAL_SHARE:.0%} would be usual). Check the probe on labelled material of "
                "this kind before trusting these scores."
            )
        if judged.protocol.cuts and name not in judged.protocol.cuts:
            doubts.append(
                f"Warning: the probe was fitted on verdicts cut at each format's median, and has "
                f"no cut for {name!r}, so those verdicts are the model's own. If the material is "
                f"{' or '.join(judged.protocol.cuts)}, say so in a format column."
            )
    return doubts
