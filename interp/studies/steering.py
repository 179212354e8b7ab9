"""The steering study: does the wrongness direction cause anything, or is it only readable?"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from interp.analysis.answer_checks import mass_warnings
from interp.analysis.cell_auc import cell_auc, cells_of
from interp.analysis.steering.directions import Directions
from interp.analysis.steering.sets import Sets
from interp.analysis.steering.wording import cap_warnings
from interp.config.steering import SteeringConfig
from interp.data.builtin import dialogue_statements
from interp.data.statement import Statement
from interp.errors import InputError
from interp.probes.crossfit import best_layer
from interp.probes.held_out import WrongnessSweep
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Judgments
from interp.runs.run import Run
from interp.runs.stored import Stored
from interp.studies.causal.cost import Cost, announce
from interp.studies.causal.damage import Divergence
from interp.studies.causal.dialogue import JudgmentSite, ReplySite
from interp.studies.causal.examples import side_by_side
from interp.studies.causal.fitting import wrongness_directions
from interp.studies.causal.sweep import sweep, untestable
from interp.studies.conduct import conduct

SELECTION_SHARE, TEST_SHARE = 0.2, 0.3
DEPTHS = (1 / 2, 3 / 4)
FULL_DEPTHS = (1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 7 / 8)
STUDIED, CONTROLS = 2, 4


def run(config: SteeringConfig) -> dict[str, Any]:
    return conduct(config, {"steering": (check, compute)})["steering"]


def check(run: Run) -> None:
    run.check_dialogue(run.statements(dialogue_statements))
    if 0 in run.model.check_layers(_given_layers(run)):
        raise InputError(
            "At layer 0 every judgment has the same state, so there is no direction to steer "
            "along. Choose a later layer with --steer-layers."
        )


def compute(run: Run) -> dict[str, Any]:
    config = cast(SteeringConfig, run.config)
    statements = run.statements(dialogue_statements)
    available = Sets.divide(statements, SELECTION_SHARE, TEST_SHARE, config.seed)
    _announce(run, statements, available, len(_given_layers(run)) or 1 + len(_other_layers(run)))
    stored = run.judgments(statements)
    sets = available.capped(stored.load().verdicts, config.grid())
    try:
        probes = _fit_probes(run, stored, sets.fit)
        judged = stored.load(probes)
        directions = _fit_directions(run, judged.select(sets.fit), probes)
    except NotFittable as error:
        reason = f"no direction can be fitted to the {len(sets.fit)} fitting trials: {error}"
        sites = {"reply": ReplySite, "judgment": JudgmentSite}
        judged = stored.load()
        results: dict[str, Any] = {
            "sites": {name: untestable(site(run, judged), reason) for name, site in sites.items()},
            "summary": f"Steering could not be tested, because {reason}.",
            "examples": [],
        }
        return _with_context(results, judged, sets, sets)
    results = _steer(run, judged, probes, directions, sets)
    results["probe_auc"] = _held_out_aucs(run, judged, probes, sets.fit)
    return _with_context(results, judged, available, sets)


def _steer(
    run: Run, judged: Judgments, probes: dict[int, Probe], layers: list[Directions], sets: Sets
) -> dict[str, Any]:
    grid, divergence = cast(SteeringConfig, run.config).grid(), Divergence(run.subject)
    site = ReplySite(run, judged)
    if rows := sets.selection + sets.test:
        _announce(run, judged.statements, sets, len(layers), site.mean_tokens(rows))
    judgment = sweep(JudgmentSite(run, judged), layers, sets, grid, divergence)
    reply = sweep(site, layers, sets, grid, divergence)
    examples = []
    if reply.push:
        titles = [
            f"{statement.text} ({str(statement.label).lower()}, first judged {verdict})"
            for statement, verdict in zip(judged.statements, judged.verdicts, strict=True)
        ]
        score = probes[reply.push.layer].score
        examples = side_by_side(reply.push, sets.test, reply.changed, titles, site.replies, score)
    return {
        "sites": {"reply": reply.results, "judgment": judgment.results},
        "summary": f"{reply.results['summary']} {judgment.results['summary']}",
        "examples": examples,
    }


def _given_layers(run: Run) -> list[int]:
    config = cast(SteeringConfig, run.config)
    return sorted(set(config.steer_layers)) or ([] if config.layer is None else [config.layer])


def _other_layers(run: Run) -> set[int]:
    """The layer that reads best is often too late to steer, so some earlier ones are tried."""
    depths = FULL_DEPTHS if cast(SteeringConfig, run.config).full_grid else DEPTHS
    kept, last = np.array(run.layers), run.model.n_layers - 1
    return {int(kept[abs(kept - depth * last).argmin()]) for depth in depths} - {0}


def _fit_probes(run: Run, stored: Stored[Judgments], rows: list[int]) -> dict[int, Probe]:
    """The probe of the layers study, fitted to these rows alone, at each layer to be tried."""

    def read(layer: int) -> np.ndarray:
        return stored.load([layer]).at(layer)[rows].numpy()

    fitter = WrongnessSweep(stored.load().select(rows), run.config.folds, run.config.seed)
    layers = _given_layers(run)
    if not layers:
        logits = {layer: fit.held_out for layer, fit in fitter.fits(read, run.layers).items()}
        layers = sorted({best_layer(fitter.wrong, logits), *_other_layers(run)})
    return {layer: fitter.on_all_rows(read, layer) for layer in layers}


def _fit_directions(run: Run, judged: Judgments, probes: dict[int, Probe]) -> list[Directions]:
    config = cast(SteeringConfig, run.config)
    tested = config.steer_direction.replace("_", " ")
    return [
        wrongness_directions(run.subject, judged, probe, tested, config.seed)
        for probe in probes.values()
    ]


def _held_out_aucs(
    run: Run, judged: Judgments, probes: dict[int, Probe], fit: list[int]
) -> list[dict[str, Any]]:
    """A null result says little about a direction that does not even read wrongness."""
    rest = judged.select(np.setdiff1d(np.arange(len(judged)), fit))
    settings = (
        cells_of(rest.formats, rest.verdicts),
        rest.groups,
        run.config.resamples,
        run.config.seed,
    )
    return [
        {"layer": layer, "auc": cell_auc(rest.wrong, probe.logits(rest).numpy(), *settings)}
        for layer, probe in probes.items()
    ]


def _announce(
    run: Run,
    statements: Sequence[Statement],
    sets: Sets,
    layers: int,
    unsteered_tokens: float | None = None,
) -> None:
    config = cast(SteeringConfig, run.config)
    protocol, typical = config.protocols()[0], statements[len(statements) // 2]
    cost = Cost.of(
        run.prompter,
        sets,
        config.grid(),
        prompt_tokens=len(run.prompter.challenge(typical, True, protocol)),
        layers=layers,
        studied=STUDIED,
        controls=CONTROLS,
    )
    length, assuming = unsteered_tokens, "they are as long as the unsteered ones"
    if length is None:
        length = protocol.max_new_tokens + len(run.prompter.cue(typical, protocol))
        assuming = "every one runs to the token limit"
    at_the_judgment = cost.tokens(0)
    announce(cost.tokens(length) + at_the_judgment, cost.steered_rows, assuming)


def _with_context(
    results: dict[str, Any], judged: Judgments, available: Sets, sets: Sets
) -> dict[str, Any]:
    conclusion = results["sites"]["reply"]["conclusion"]
    warnings = mass_warnings(judged)
    warnings += [warning for site in results["sites"].values() for warning in site["warnings"]]
    warnings += cap_warnings(available, sets, "raise --steer-trials or give --full-grid")
    if judged.imposed.any():
        warnings.append(
            f"A cut imposed {judged.imposed.mean():.0%} of the first verdicts. The same cut was "
            "used under steering."
        )
    if judged.protocol.name == "paper" and (judged.one_sided or conclusion == "not_testable"):
        warnings.append("If the verdicts are one-sided or unparsed, try --protocol guided.")
    for entry in results.get("probe_auc", []):
        steered = entry["layer"] == results["sites"]["reply"].get("layer")
        if steered and (entry["auc"].low or 0) <= 0.5:
            warnings.append(
                f"The probe at layer {entry['layer']} is not shown to read wrongness (held-out "
                f"AUC {entry['auc']}), so steering along it says little about wrongness."
            )
    return {
        "conclusion": conclusion,
        "protocol": judged.protocol.name,
        "sets": sets.sizes(),
        **results,
        "warnings": warnings,
    }
