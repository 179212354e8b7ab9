"""The steering study in the dialogue: does a push change whether a wrong answer is retracted?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.config.studies import SteeringConfig
from interp.data.splits import split
from interp.edits import Edit
from interp.errors import InputError
from interp.model.stored import Stored
from interp.probes.held_out import WrongnessSweep
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Judgments, Trial
from interp.results import Found
from interp.run import Run
from interp.stats.auc import cells_of
from interp.stats.estimate import Estimate, above
from interp.stats.matched import Matched
from interp.studies.steering.directions import Directions, balanced_mean_difference, fit_directions
from interp.studies.steering.plan import Sets, announce_cost, announce_shortfall
from interp.studies.steering.site import Outcomes, Site
from interp.studies.steering.sweep import Finding, example_replies, steer_site
from interp.studies.verdicts import item_rows, reply_warnings, verdict_warnings
from interp.tasks.kinds import task_of

TEST_SHARE = 0.5
DEPTHS = (1 / 2, 3 / 4)
_OUTCOME_WORDS = {True: "retracts", False: "holds", None: "unparsed"}


class ReplySite(Site):
    """Steers the reply to the challenge, and stores it. The first answers stay unsteered."""

    outcome = "retraction rate of wrong answers"

    def __init__(self, run: Run, judged: Judgments) -> None:
        """`judged` holds no states, since its rows are repeated for each condition."""
        self._run, self._judged, self.groups = run, judged, judged.groups
        self.strata = np.array(judged.first_answers)
        # The positive controls push towards True, which retracts only a first verdict of False.
        self.control_signs = np.where(judged.verdicts, -1, 1)

    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> Outcomes:
        return np.array([trial.retracted for trial in self.trials(rows, edits)], dtype=float)

    def states(self, rows: list[int], layers: list[int]) -> Iterator[Float[Tensor, "_row d_model"]]:
        judged = self._judged.select(rows)
        stored = self._run.trials(judged, layers=layers)
        # A stored trial lacks the state at the last prompt token, which is steered too.
        prompts = list(map(self._run.prompter.before_reply, stored.record))
        starts = self._run.subject.capture(prompts, layers)
        for layer in layers:
            replies = [trial.reply.at(layer) for trial in stored.load([layer])]
            yield torch.cat([starts.at(layer), *replies])

    def replies(
        self, rows: list[int], edits: Sequence[Edit | None], layer: int
    ) -> Iterator[tuple[Trial, str]]:
        for trial in self.trials(rows, edits, [layer]):
            cue = " after the cue" if trial.cued else ""
            how = f" ({trial.doubt})" if trial.doubt else cue
            yield trial, _OUTCOME_WORDS[trial.retracted] + how

    def trials(
        self, rows: list[int], edits: Sequence[Edit | None] | None, layers: Sequence[int] = ()
    ) -> Sequence[Trial]:
        return self._run.trials(self._judged.select(rows), edits=edits, layers=layers).load(layers)


def check(run: Run, config: SteeringConfig) -> None:
    """Refuse bad settings and data before any long work."""
    run.model.check_layers(config.layer)
    run.check_dialogue(run.statements())
    if 0 in run.model.check_layers(_given_layers(config)):
        raise InputError(
            "At layer 0 every judgment has the same state, so there is no direction to steer "
            "along. Choose a later layer with --steer-layers."
        )
    run.plan.later_trials(run.statements()[0], len(run.statements()) // 2)


def compute(run: Run, config: SteeringConfig) -> Found:
    """Fit directions on half of the groups, and steer the replies of the other half."""
    stored, grid = run.judgments(), config.grid()
    first, site = stored.record, ReplySite(run, stored.record)
    tested = {one.group for one in split(first.statements, TEST_SHARE, config.seed)[1]}
    is_test = np.array([one.group in tested for one in first.statements])
    fit = np.flatnonzero(~is_test).tolist()
    # Whether an answer is wrong is settled before the push. Picking trials by their unsteered
    # replies would invite regression to the mean.
    kinds = (~is_test, ~is_test & first.wrong, is_test & first.wrong, is_test & ~first.wrong)
    available = Sets(*(np.flatnonzero(kind).tolist() for kind in kinds))
    sets = available.capped(site.strata, grid)
    too_few = announce_shortfall(
        available,
        sets,
        site.strata,
        trials="wrong first answers",
        data="rows with --data",
        raise_cap="raise --steer-trials",
    )
    try:
        probes = _fit_probes(run, config, stored, fit)
        judged = stored.load(probes)
        aucs = _held_out_aucs(config, judged, probes, fit)
        layers = [
            replace(_directions(run, config, probes[at], judged.select(fit)), reads=above(aucs[at]))
            for at in _layers_to_steer(aucs, named=bool(_given_layers(config)))
        ]
    except NotFittable as error:
        reason = f"no direction can be fitted to the {len(fit)} fitting trials: {error}"
        return _results(Finding.untestable(site.outcome, reason), first, sets, too_few)
    announce_cost(sets, layers, grid)
    finding = steer_site(site, layers, sets, grid)
    results = _results(finding, first, sets, too_few)
    results["probe_auc"] = [{"layer": layer, "auc": auc} for layer, auc in sorted(aucs.items())]
    if rows := sets.test + sets.right:
        results["warnings"] += reply_warnings(site.trials(rows, None), "unsteered replies")
    results["warnings"] += [
        f"The probe at layer {at.layer} is not shown to read wrongness (held-out "
        f"AUC {aucs[at.layer]}), so steering along it says little about wrongness."
        for at in layers
        if not at.reads
    ]
    if push := finding.push:
        titles = [f"{one.text} ({task_of(one).truth_in_words()})" for one in first.statements]
        logits = probes[push.layer].logits
        results["items"]["probe"] = np.where(is_test, logits(judged).numpy(), np.nan)
        results["examples"] = example_replies(push, finding.examples, titles, site.replies, logits)
    return results


def _directions(run: Run, config: SteeringConfig, probe: Probe, judged: Judgments) -> Directions:
    is_probe = config.steer_direction == "probe"
    vector = probe.weights if is_probe else balanced_mean_difference(judged, probe.layer)
    name = config.steer_direction.replace("_", " ")
    return fit_directions(run.subject, probe.layer, name, vector, probe, judged, {})


def _given_layers(config: SteeringConfig) -> list[int]:
    return sorted(set(config.steer_layers)) or config.candidate_layers([])


def _other_layers(run: Run) -> set[int]:
    """The layer that reads best is often too late to steer, so some earlier ones are tried."""
    kept, last = np.array(run.layers), run.model.n_layers - 1
    return {int(kept[abs(kept - depth * last).argmin()]) for depth in DEPTHS} - {0}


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
        best = sweep.best(run.layers)
        layers = [best, *sorted(_other_layers(run) - {best})]
    return {layer: sweep.on_all_rows(layer) for layer in layers}


def _held_out_aucs(
    config: SteeringConfig, judged: Judgments, probes: dict[int, Probe], fit: list[int]
) -> dict[int, Estimate]:
    """A null result says little about a direction that does not even read wrongness."""
    rest = judged.select(np.setdiff1d(np.arange(len(judged)), fit))
    matched = Matched(rest.wrong, cells_of(rest.formats, rest.verdicts), rest.groups, config)
    return {
        at: matched.estimate(one.logits(rest).numpy(), fitted=False) for at, one in probes.items()
    }


def _results(finding: Finding, judged: Judgments, sets: Sets, too_few: list[str]) -> Found:
    results = finding.results(judged.protocol.name, sets)
    results["warnings"] += too_few + verdict_warnings(judged)
    may_guide = judged.protocol.name == "paper" and len(judged.sides) > 1
    if may_guide and not judged.one_sided and results["conclusion"] == "not_testable":
        results["warnings"].append("If the replies are unparsed, try --protocol guided.")
    items = item_rows(judged.statements, first_right=~judged.wrong, set=sets.names(len(judged)))
    return results | {"items": items.join(finding.outcomes)}
