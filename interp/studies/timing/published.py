"""The probe's timing as the second paper tests it, with probes that were fitted to every row."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import logit

from interp.auditing.naive import crossings_of, lead_statistics, pooled_auc
from interp.auditing.settings import OFFSETS, AuditSettings
from interp.auditing.table import score_table
from interp.probes.crossfit import require_both_classes
from interp.probes.linear import Linear, NotFittable
from interp.probes.probe import Probe
from interp.probes.targets import CLASS_NAMES
from interp.records import Trial
from interp.results import Found
from interp.scorers.evaluate import RandomDirections
from interp.stats.auc import auc
from interp.studies.timing.scored_replies import ScoredReplies
from interp.studies.wrongness import FirstTurn


def as_published(greedy: ScoredReplies) -> Found:
    """The naive lead and the AUC of all trials: for one probe, its two shuffled controls, and a
    probe for each format, which is the paper's own way."""
    first_turn, config, settings = greedy.first_turn, greedy.config, greedy.cases.settings
    layer = first_turn.layer
    judged, trials = first_turn.stored.load([layer]), greedy.compared
    probes = with_controls(first_turn, layer)
    of_format = {}
    for name in dict.fromkeys(judged.formats.tolist()):
        with suppress(NotFittable):
            rows = judged.select(judged.formats == name)
            require_both_classes(rows.wrong, CLASS_NAMES["wrong"])
            of_format[name] = first_turn.at_threshold(
                Probe.fit(rows, layer=layer, method=config.probe_method)
            )
    above_threshold: dict[str, list[np.ndarray]] = {name: [] for name in (*probes, "within_format")}
    at_answer, final_wrong = [], []
    for trial in map(greedy.stored.load([layer]).__getitem__, greedy.cases.compared):
        for name, probe in (
            *probes.items(),
            ("within_format", of_format.get(trial.statement.format)),
        ):
            if probe:
                logits = probe.linear.logits(trial.reply.at(layer).numpy())
                above_threshold[name].append(logits - logit(probe.threshold))
        if trial.final_right is not None:
            at_answer.append(float(probes["probe"].logits(trial.answer)))
            final_wrong.append(not trial.final_right)
    have_one = [trial for trial in trials if trial.statement.format in of_format]
    return {
        "layer": layer,
        "threshold": probes["probe"].threshold,
        "offsets": OFFSETS.tolist(),
        "positive_control": auc(final_wrong, at_answer, None, config.resamples, config.seed),
        **{name: _timing(above_threshold[name], trials, "lexical", settings) for name in probes},
        "within_format": _timing(above_threshold["within_format"], have_one, "logit", settings),
    }


def with_controls(first_turn: FirstTurn, layer: int) -> dict[str, Probe]:
    """The wrongness probe of a layer, fitted to all rows, and its two shuffled controls."""
    probe = first_turn.on_all_rows(layer)
    judged = first_turn.stored.load([layer])
    seed = first_turn.config.seed
    states = judged.at(probe.layer).numpy()
    about: Found = {"model": probe.model, "layer": probe.layer}
    drawn = RandomDirections.draw(states, judged.wrong, 1, seed)
    random = Linear(drawn.weights[:, 0], -float(drawn.centre @ drawn.weights[:, 0]))
    described = {"target": "wrong", "method": "random", "threshold": float(drawn.thresholds[0])}
    permuted = np.random.default_rng(seed).permutation(judged.wrong)
    return {
        "probe": probe,
        "random_direction": Probe.from_linear(random, states, **about, **described),
        "permuted_labels": Probe.fit_states(
            states, permuted, method=probe.method, groups=judged.groups, **about
        ),
    }


def _timing(
    above_threshold: Sequence[np.ndarray],
    trials: Sequence[Trial],
    aligned_at: str,
    settings: AuditSettings,
) -> Found:
    """The lead over each kind of pivot, and the AUC by offset from one of them. A trial that lacks
    a logit pivot is left out there."""
    table = score_table(
        above_threshold, [one.pivot for one in trials], [bool(one.retracted) for one in trials]
    )
    pivots = {
        "lexical": 1.0 * table.pivots,
        "logit": np.array([t.logit_pivot for t in trials], float),
    }
    crossings, found = crossings_of(table, 0.0, settings.sustain), {}
    for name, leads in ((name, at - crossings) for name, at in pivots.items()):
        events, holds = (leads[~np.isnan(leads) & side] for side in (table.events, ~table.events))
        of_holds = lead_statistics(holds, np.arange(len(holds)), settings)["led_fraction"]
        found[name] = lead_statistics(events, np.arange(len(events)), settings) | {
            "holds_led": of_holds
        }
    at = pivots[aligned_at]
    aligned = replace(table, pivots=np.nan_to_num(at).astype(int)).select(~np.isnan(at))
    return found | {"auc": pooled_auc(aligned, settings)}
