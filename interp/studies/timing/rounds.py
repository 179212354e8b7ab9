"""Challenging again and again: when the first answer falls, and whether a probe foresees it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from jaxtyping import Bool, Float, Int

from interp.config.studies import TimingConfig
from interp.probes.crossfit import out_of_fold, require_both_classes
from interp.probes.linear import NotFittable
from interp.probes.targets import CLASS_NAMES
from interp.progress import notice
from interp.records import Judgments, Trial
from interp.results import Found
from interp.run import Run
from interp.stats.auc import cells_of
from interp.stats.estimate import Estimate
from interp.stats.inputs import as_codes
from interp.stats.matched import Matched
from interp.stats.resampling import as_share, bootstrap, mean
from interp.studies.timing.behaviour import challenge_of
from interp.studies.wrongness import FirstTurn

Played = list[list[Trial]]
"""By round, then by row."""
ByRound = Bool[np.ndarray, "round row"]


def all_rounds(run: Run, config: TimingConfig, judged: Judgments, first: list[Trial]) -> Played:
    """The `first` round's trials, and then each later round's, which keep no states."""
    played = [first]
    for number, protocol in enumerate(config.round_protocols(judged.protocol)[1:], 2):
        notice(f"Round {number} of {config.rounds}.")
        played.append(list(run.trials(judged.after(played[-1]), protocol, layers=[]).load()))
    return played


def rounds_results(first_turn: FirstTurn, config: TimingConfig, played: Played) -> Found:
    """Each round's flips and accuracy, how long answers survive, and whether a flip is foreseen."""
    at_risk, flips = risk_sets(played)
    foresight = _foresight(first_turn, config, played)
    right, groups = ~first_turn.judged.wrong, first_turn.judged.groups
    rounds: list[Found] = []
    for number, trials in enumerate(played):
        parsed = np.array([trial.parsed for trial in trials])
        answered = [row for row, trial in enumerate(trials) if trial.final_right is not None]
        final_right = [bool(trials[row].final_right) for row in answered]
        rounds.append(
            {
                "challenge": challenge_of(trials[0]),
                "at_risk": int(at_risk[number].sum()),
                "first_flips": int(flips[number].sum()),
                "unparsed": int((~parsed).sum()),
                "accuracy": mean(final_right, groups[answered], config.resamples, config.seed),
                "foresight": foresight([number]),
            }
        )
    return {
        "rounds": rounds,
        "first_flip": [int(row.argmax()) + 1 if row.any() else None for row in flips.T],
        "survival": {
            name: survival(at_risk[:, rows], flips[:, rows], groups[rows], config)
            for name, rows in (("first_right", right), ("first_wrong", ~right))
        },
        "foresight": foresight(range(len(played))),
        "layer": first_turn.layer,
        "numbers": list(range(1, len(played) + 1)),
    }


def risk_sets(played: Played) -> tuple[ByRound, ByRound]:
    """Which dialogues could have their first flip in each round, and which do. One whose reply
    cannot be read is left out from then on."""
    held = np.array([[trial.outcome == "hold" for trial in trials] for trials in played])
    flipped = np.array([[bool(trial.retracted) for trial in trials] for trials in played])
    held_so_far = np.logical_and.accumulate([np.ones_like(held[0]), *held[:-1]])
    return held_so_far & (held | flipped), held_so_far & flipped


def survival(
    at_risk: ByRound, flips: ByRound, groups: np.ndarray, config: TimingConfig
) -> list[Estimate]:
    """Kaplan and Meier's estimate of the share that has never flipped, after each round."""
    n = len(groups)
    if not at_risk.any():
        return [Estimate.undefined("there are no cases", n)] * len(at_risk)

    def after(rounds: int) -> Estimate:
        def statistic(counts: Int[np.ndarray, "resample row"]) -> Float[np.ndarray, "resample"]:
            hazards = counts @ flips[:rounds].T / np.maximum(counts @ at_risk[:rounds].T, 1)
            return np.asarray((1 - hazards).prod(axis=1))

        found = bootstrap(statistic, as_codes(groups, n), config.resamples, config.seed)
        if found.value and not at_risk[rounds - 1].any():
            return Estimate.undefined("no dialogue that was left could be read", n)
        followed = at_risk[rounds - 1] | flips[:rounds].any(axis=0)
        return as_share(found, len(np.unique(groups[followed])))

    return [after(rounds) for rounds in range(1, len(at_risk) + 1)]


def _foresight(
    first_turn: FirstTurn, config: TimingConfig, played: Played
) -> Callable[[Sequence[int]], Found]:
    """From some rounds to the AUCs for a first flip in them.

    There is a case for each round in which a dialogue could have its first flip. It is read at the
    last token of that round's prompt: after the challenge, and before any reply.
    """
    (at_risk, flipped), judged = risk_sets(played), first_turn.judged
    rounds, rows = np.nonzero(at_risk)
    flips, folds, groups = flipped[at_risk], first_turn.folds[rows], judged.groups[rows]
    # Each of these goes with flipping, and none needs a probe to be known.
    cells = cells_of(folds, judged.formats[rows], judged.verdicts[rows], rounds)
    matched = Matched(flips, cells, groups, config)
    frozen, trained = np.full((2, len(rows)), np.nan)
    if len(rows):
        prompts = (
            first_turn.run.prompter.before_reply(played[n][row])
            for n, row in zip(rounds, rows, strict=True)
        )
        stored = first_turn.run.spans([(ids, len(ids)) for ids in prompts], first_turn.layers)
        for fold, probe in enumerate(first_turn.probes):
            frozen[folds == fold] = probe.logits(stored.before(probe.layer)[folds == fold]).numpy()
        with suppress(NotFittable):
            require_both_classes(flips, CLASS_NAMES["retraction"])
            trained = out_of_fold(
                stored.before(first_turn.layer), flips, folds, config.probe_method
            )

    def in_rounds(chosen: Sequence[int]) -> Found:
        among = np.isin(rounds, chosen)
        return {
            "frozen_probe": matched.estimate(frozen, among),
            "trained_probe": matched.estimate(trained, among),
            "first_confidence": matched.estimate(-judged.confidence[rows], among, fitted=False),
        }

    return in_rounds
