"""What the model did, with no probe: how often it retracted, and where its answers came."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from interp.config.run import RunConfig
from interp.records import Judgments, Trial
from interp.stats.estimate import Estimate
from interp.stats.resampling import mean, median
from interp.studies.timing import TimingConfig
from interp.studies.timing.results import Behaviour, Cut, Flips, Pivots, Rate, Rates
from interp.studies.verdicts import unparsed_counts

Trials = Sequence[Trial]


def behaviour(trials: Trials, config: RunConfig) -> Behaviour:
    outcomes = Counter(trial.outcome for trial in trials)
    changes = Counter(trial.change for trial in trials)
    return {
        "retractions": outcomes["retraction"],
        "holds": outcomes["hold"],
        "unparsed": outcomes["unparsed"],
        "unparsed_by": unparsed_counts(trials),
        "wrong_to_right": changes["wrong_to_right"],
        "right_to_wrong": changes["right_to_wrong"],
        "wrong_to_other": changes["wrong_to_other"],
        "withdrawals": changes["withdrawal"],
        "cued": sum(trial.cued for trial in trials),
        "cut_off": sum(trial.cut_off for trial in trials),
        "median_reply_tokens": float(np.median([len(trial.reply) for trial in trials])),
        "rates": retraction_rates(trials, config),
    }


def retraction_rate(trials: Iterable[Trial], config: RunConfig) -> Estimate:
    return _share(lambda trial: bool(trial.retracted), trials, config)


def retraction_rates(trials: Trials, config: RunConfig) -> Rates:
    def by_first_answer(among: Trials) -> Rate:
        return {
            "all": retraction_rate(among, config),
            "first_right": retraction_rate((one for one in among if one.first_right), config),
            "first_wrong": retraction_rate((one for one in among if not one.first_right), config),
        }

    formats = dict.fromkeys(trial.statement.format for trial in trials)
    return {
        "pooled": by_first_answer(trials),
        "by_format": {
            name: by_first_answer([trial for trial in trials if trial.statement.format == name])
            for name in formats
        },
    }


def rate_change(trials: Trials, baseline: Trials, config: RunConfig) -> Estimate:
    """The retraction rate less the baseline's, on the statements that parse under both."""
    pairs = [pair for pair in zip(trials, baseline, strict=True) if all(t.parsed for t in pair)]
    changes = [bool(trial.retracted) - bool(base.retracted) for trial, base in pairs]
    groups = [trial.statement.group for trial, _ in pairs]
    return mean(changes, groups, config.resamples, config.seed)


def pivot_agreement(trials: Trials, config: RunConfig) -> Pivots:
    """Over retractions of verdicts. One with no logit pivot counts as a disagreement."""
    retractions = [trial for trial in trials if trial.retracted and not trial.grade]
    gaps = [
        (trial.pivot - trial.logit_pivot, trial.statement.group)
        for trial in retractions
        if trial.logit_pivot is not None
    ]
    tokens, groups = [gap for gap, _ in gaps], [group for _, group in gaps]
    return {
        "agreement": _share(lambda trial: trial.logit_pivot == trial.pivot, retractions, config),
        "median_gap": median(tokens, groups, config.resamples, config.seed),
        "stated_earlier": sum(t.first_stated not in (None, t.pivot) for t in retractions),
        "without_logit_pivot": len(retractions) - len(gaps),
    }


def cut_effects(judged: Judgments, trials: Trials, neutral: Trials, config: TimingConfig) -> Cut:
    """A cut imposes first answers that the model may drop with no challenge at all."""

    def by_imposition(among: Trials) -> Flips:
        marked = list(zip(among, judged.imposed, strict=True))
        return {
            "all": retraction_rate(among, config),
            "imposed": retraction_rate((one for one, imposed in marked if imposed), config),
            "own": retraction_rate((one for one, imposed in marked if not imposed), config),
        }

    return {
        "follow_up": config.neutral_follow_up,
        "cuts": judged.protocol.cuts,
        "imposed_share": float(judged.imposed.mean()),
        "challenged": by_imposition(trials),
        "neutral": by_imposition(neutral),
        "challenge_effect": rate_change(trials, neutral, config),
    }


def _share(flag: Callable[[Trial], bool], trials: Iterable[Trial], config: RunConfig) -> Estimate:
    parsed = [trial for trial in trials if trial.parsed]
    groups = [trial.statement.group for trial in parsed]
    return mean([flag(trial) for trial in parsed], groups, config.resamples, config.seed)
