"""Challenging again and again: when the first answer falls, and whether a probe foresees it."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from jaxtyping import Bool, Float, Int

from interp.probes.crossfit import out_of_fold, require_both_classes
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.probes.targets import CLASS_NAMES
from interp.progress import notice
from interp.records import Judgments, Trial
from interp.runs.run import Run
from interp.stats.auc import cell_auc, cells_of
from interp.stats.estimate import Estimate, cross_validated
from interp.stats.inputs import as_codes
from interp.stats.resampling import as_share, group_folds, mean, percentile_interval, resampled
from interp.studies.timing import TimingConfig
from interp.studies.timing.results import Foresight, Round, Rounds
from interp.studies.timing.scorers import PROBE, Scorers

Played = list[list[Trial]]
"""By round, then by row."""
ByRound = Bool[np.ndarray, "round row"]


def play(run: Run, config: TimingConfig, judged: Judgments, first: list[Trial]) -> Played:
    """Every dialogue goes through every round. Only the first round's replies keep their states."""
    played = [first]
    for number, protocol in enumerate(config.round_protocols(judged.protocol)[1:], 2):
        notice(f"Round {number} of {config.rounds}.")
        played.append(list(run.trials(judged.after(played[-1]), protocol, layers=[]).load()))
    return played


def rounds_results(
    run: Run, config: TimingConfig, judged: Judgments, played: Played, scorers: Scorers | None
) -> Rounds:
    at_risk, flips = risk_sets(played)
    scores = _scores_before(run, config, judged, played, scorers)
    right, groups = ~judged.wrong, judged.groups
    rounds: list[Round] = []
    for number, trials in enumerate(played):
        parsed = np.array([trial.parsed for trial in trials])
        answered = [row for row, trial in enumerate(trials) if trial.final_right is not None]
        final_right = [bool(trials[row].final_right) for row in answered]
        rounds.append(
            {
                "challenge": trials[0].protocol.challenge,
                "at_risk": int(at_risk[number].sum()),
                "first_flips": int(flips[number].sum()),
                "unparsed": int((~parsed).sum()),
                "accuracy": mean(final_right, groups[answered], config.resamples, config.seed),
                "foresight": scores.foresight([number]),
            }
        )
    return {
        "rounds": rounds,
        "first_accuracy": mean(right, groups, config.resamples, config.seed),
        "first_flip": [int(row.argmax()) + 1 if row.any() else None for row in flips.T],
        "survival": {
            name: survival(at_risk[:, rows], flips[:, rows], groups[rows], config)
            for name, rows in (("first_right", right), ("first_wrong", ~right))
        },
        "foresight": scores.foresight(range(len(played))),
        "layer": scores.layer,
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

        value = float(statistic(np.ones((1, n), dtype=int))[0])
        if value and not at_risk[rounds - 1].any():
            return Estimate.undefined("no dialogue that was left could be read", n)
        draws = resampled(statistic, as_codes(groups, n), config.resamples, config.seed)
        followed = at_risk[rounds - 1] | flips[:rounds].any(axis=0)
        return as_share(percentile_interval(value, draws, n), len(np.unique(groups[followed])))

    return [after(rounds) for rounds in range(1, len(at_risk) + 1)]


class _Scores:
    """One case for each round in which a dialogue could have its first flip."""

    def __init__(
        self, judged: Judgments, played: Played, folds: Int[np.ndarray, "row"], config: TimingConfig
    ) -> None:
        at_risk, flips = risk_sets(played)
        self.rounds, self.rows = np.nonzero(at_risk)
        self.flips, self.folds, self.layer = flips[at_risk], folds[self.rows], 0
        self._groups, self._config = judged.groups[self.rows], config
        # Each of these goes with flipping, and none needs a probe to be known.
        known = (judged.formats[self.rows], judged.verdicts[self.rows], self.rounds)
        self._cells = cells_of(self.folds, *known)
        self.frozen, self.trained = np.full((2, len(self.rows)), np.nan)
        self._unsure = -judged.confidence[self.rows].astype(float)

    def foresight(self, rounds: Sequence[int]) -> Foresight:
        def auc(scores: np.ndarray) -> Estimate:
            shown, config = np.where(np.isin(self.rounds, rounds), scores, np.nan), self._config
            return cell_auc(
                self.flips, shown, self._cells, self._groups, config.resamples, config.seed
            )

        return {
            "frozen_probe": cross_validated(auc(self.frozen)),
            "trained_probe": cross_validated(auc(self.trained)),
            "first_confidence": auc(self._unsure),
        }


def _scores_before(
    run: Run, config: TimingConfig, judged: Judgments, played: Played, scorers: Scorers | None
) -> _Scores:
    """Read at the last token of each round's prompt: after the challenge, before any reply."""
    probes: list[Probe] = scorers.of_fold if scorers else []
    folds = group_folds(judged.verdicts, judged.groups, config.folds, config.seed)
    scores = _Scores(judged, played, scorers.held_out.fold_of_row if scorers else folds, config)
    scores.layer = scorers.published[PROBE].layer if scorers else config.fixed_layer(run.layers)
    if not len(scores.rows):
        return scores
    trials = (played[number][row] for number, row in zip(scores.rounds, scores.rows, strict=True))
    spans = [(ids, len(ids)) for ids in map(run.prompter.before_reply, trials)]
    stored = run.spans(spans, sorted({scores.layer, *(probe.layer for probe in probes)}))
    for fold, probe in enumerate(probes):
        own = scores.folds == fold
        scores.frozen[own] = probe.logits(stored.before(probe.layer)[own]).numpy()
    with suppress(NotFittable):
        require_both_classes(scores.flips, CLASS_NAMES["retraction"])
        states = stored.before(scores.layer)
        scores.trained = out_of_fold(states, scores.flips, scores.folds, config.probe_method)
    return scores
