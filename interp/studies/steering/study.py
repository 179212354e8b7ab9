"""The steering study in the dialogue: at the first verdict, and through the reply."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from interp.data.question import Answered
from interp.data.statement import Statement
from interp.errors import InputError
from interp.probes.crossfit import best_layer
from interp.probes.held_out import WrongnessSweep
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Judgments
from interp.runs.run import Run
from interp.runs.stored import Stored
from interp.stats.auc import cell_auc, cells_of
from interp.stats.estimate import Estimate, above
from interp.studies.results import imposed_warning
from interp.studies.steering import SteeringConfig
from interp.studies.steering.dialogue import MOST_FIT_REPLIES, JudgmentSite, ReplySite
from interp.studies.steering.directions import POSITIVE_CONTROLS, fit_directions
from interp.studies.steering.plan import Sets, announce_cost, cap_warnings
from interp.studies.steering.results import SiteResults, SteeringResults
from interp.studies.steering.sweep import Divergence, example_replies, steer_site, untestable
from interp.studies.verdicts import first_turn_warnings

SELECTION_SHARE, TEST_SHARE = 0.2, 0.3
DEPTHS = (1 / 2, 3 / 4)
FULL_DEPTHS = (1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 7 / 8)
STUDIED, CONTROLS = 2, 4


def check(run: Run, config: SteeringConfig) -> None:
    run.model.check_layers(config.layer)
    run.check_dialogue(run.statements())
    if 0 in run.model.check_layers(_given_layers(config)):
        raise InputError(
            "At layer 0 every judgment has the same state, so there is no direction to steer "
            "along. Choose a later layer with --steer-layers."
        )


def compute(run: Run, config: SteeringConfig) -> SteeringResults:
    statements, grid = run.statements(), config.grid()
    available = Sets.divide(statements, SELECTION_SHARE, TEST_SHARE, config.seed)
    n_layers = len(_given_layers(config)) or 1 + len(_other_layers(run, config))
    _announce(run, config, statements, available, n_layers)
    stored = run.judgments()
    statements = list(stored.record.statements)  # without any answers that could not be read
    available = Sets.divide(statements, SELECTION_SHARE, TEST_SHARE, config.seed)
    sets = available.capped(stored.record.verdicts, grid)
    try:
        probes = _fit_probes(run, config, stored, sets.fit)
        judged = stored.load(probes)
        fitted_on, tested = judged.select(sets.fit), config.steer_direction.replace("_", " ")
        aucs = _held_out_aucs(config, judged, probes, sets.fit + sets.test)
        layers = []
        for layer in _layers_to_steer(aucs, named=bool(_given_layers(config))):
            probe = probes[layer]
            found = fit_directions(
                run.subject, layer, probe.weights, probe, fitted_on, grid.seed, tested=tested
            )
            layers.append(replace(found, reads=above(aucs[layer])))
    except NotFittable as error:
        reason = f"no direction can be fitted to the {len(sets.fit)} fitting trials: {error}"
        sites = [untestable(site(run, stored.record), reason) for site in (ReplySite, JudgmentSite)]
        results = _results(sites[0], sites[1], stored.record, sets, sets)
        return results | {"summary": f"Steering could not be tested, because {reason}."}
    site, divergence = ReplySite(run, judged), Divergence(run.subject)
    if rows := sets.selection + sets.test:
        _announce(run, config, statements, sets, len(layers), site.mean_tokens(rows))
    judgment = steer_site(JudgmentSite(run, judged), layers, sets, grid, divergence)
    reply = steer_site(site, layers, sets, grid, divergence)
    results = _results(reply.results, judgment.results, judged, available, sets)
    results["probe_auc"] = [{"layer": layer, "auc": auc} for layer, auc in sorted(aucs.items())]
    results["warnings"] += site.warnings(sets.test) if sets.test else []
    results["warnings"] += [
        f"The probe at layer {at.layer} is not shown to read wrongness (held-out "
        f"AUC {aucs[at.layer]}), so steering along it says little about wrongness."
        for at in layers
        if not at.reads
    ]
    if push := reply.push:
        titles = list(map(_title, judged.statements, judged.verdicts.tolist()))
        results["examples"] = example_replies(
            push, sets.test, reply.changed, titles, site.replies, probes[push.layer].logits
        )
    return results


def _title(row: Statement, verdict: bool) -> str:
    if isinstance(row, Answered):
        grade = "right" if row.label else "wrong"
        return f"{row.text} (first answered {row.given!r}, which is {grade})"
    return f"{row.text} ({str(row.label).lower()}, first judged {verdict})"


def _given_layers(config: SteeringConfig) -> list[int]:
    return sorted(set(config.steer_layers)) or config.candidate_layers([])


def _other_layers(run: Run, config: SteeringConfig) -> set[int]:
    """The layer that reads best is often too late to steer, so some earlier ones are tried."""
    depths = FULL_DEPTHS if config.full_grid else DEPTHS
    kept, last = np.array(run.layers), run.model.n_layers - 1
    return {int(kept[abs(kept - depth * last).argmin()]) for depth in depths} - {0}


def _layers_to_steer(aucs: dict[int, Estimate], named: bool) -> list[int]:
    """Those that were named, or else those that read or the one that comes nearest. Best first."""
    ranked = sorted(aucs, key=lambda layer: aucs[layer].value or 0.0, reverse=True)
    return ranked if named else [layer for layer in ranked if above(aucs[layer])] or ranked[:1]


def _fit_probes(
    run: Run, config: SteeringConfig, stored: Stored[Judgments], rows: list[int]
) -> dict[int, Probe]:
    """The probe of the layers study, fitted to these rows alone, at each layer to be tried."""
    sweep = WrongnessSweep(
        stored.record.select(rows),
        lambda layer: stored.read(layer)[rows],
        config.folds,
        config.seed,
        config.probe_method,
    )
    layers = _given_layers(config)
    if not layers:
        logits = {layer: fit.held_out for layer, fit in sweep.fits(run.layers).items()}
        best = best_layer(sweep.wrong, logits)
        layers = [best, *sorted(_other_layers(run, config) - {best})]
    return {layer: sweep.on_all_rows(layer) for layer in layers}


def _held_out_aucs(
    config: SteeringConfig, judged: Judgments, probes: dict[int, Probe], left_out: list[int]
) -> dict[int, Estimate]:
    """A null result says little about a direction that does not even read wrongness."""
    rest = judged.select(np.setdiff1d(np.arange(len(judged)), left_out))
    settings = (cells_of(rest.formats, rest.verdicts), rest.groups, config.resamples, config.seed)
    return {
        layer: cell_auc(rest.wrong, probe.logits(rest).numpy(), *settings)
        for layer, probe in probes.items()
    }


def _announce(
    run: Run,
    config: SteeringConfig,
    statements: Sequence[Statement],
    sets: Sets,
    layers: int,
    unsteered_tokens: float | None = None,
) -> None:
    protocol, typical = config.protocols()[0], statements[len(statements) // 2]
    length, assuming = unsteered_tokens, "they are as long as the unsteered ones"
    if length is None:
        length = protocol.max_new_tokens + len(run.prompter.cue(typical, protocol))
        assuming = "every one runs to the token limit"
    announce_cost(
        run.prompter,
        sets,
        config.grid(),
        prompt_tokens=len(run.prompter.challenge(typical, True, protocol)),
        reply_tokens=[length, 0],
        layers=layers,
        studied=STUDIED,
        controls=CONTROLS,
        positive=len(POSITIVE_CONTROLS),
        fit=min(len(sets.fit), MOST_FIT_REPLIES),
        assuming=assuming,
    )


def _results(
    reply: SiteResults, judgment: SiteResults, judged: Judgments, available: Sets, sets: Sets
) -> SteeringResults:
    warnings = first_turn_warnings(judged) + reply["warnings"] + judgment["warnings"]
    warnings += cap_warnings(available, sets, "raise --steer-trials or give --full-grid")
    if judged.imposed.any():
        warnings.append(f"{imposed_warning(judged.imposed.mean())} Steering used the same cut.")
    untested = reply["conclusion"] == "not_testable"
    may_guide = judged.protocol.name == "paper" and not judged.is_question.all()
    if may_guide and (judged.one_sided or untested):
        warnings.append("If the verdicts are one-sided or unparsed, try --protocol guided.")
    return {
        "conclusion": reply["conclusion"],
        "protocol": judged.protocol.name,
        "sets": sets.sizes(),
        "sites": {"reply": reply, "judgment": judgment},
        "summary": f"{reply['summary']}\n{judgment['summary']}",
        "examples": [],
        "warnings": warnings,
    }
