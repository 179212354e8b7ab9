"""What the model did, with no probe: how often it retracted, and where its answers came."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from interp.analysis.answer_checks import NOTABLE_SHARE, doubt_counts
from interp.analysis.audit.settings import MIN_RUN
from interp.analysis.trial_table import TrialFacts
from interp.config.run import RunConfig
from interp.records import Judgments
from interp.stats.bootstrap import mean, median
from interp.stats.estimate import Estimate

Trials = Sequence[TrialFacts]


def counts(trials: Trials) -> dict[str, Any]:
    outcomes = Counter(trial.outcome for trial in trials)
    return {
        "retractions": outcomes["retraction"],
        "holds": outcomes["hold"],
        "unparsed": outcomes["unparsed"],
        "wrong_to_right": sum(trial.retracted and not trial.first_right for trial in trials),
        "right_to_wrong": sum(trial.retracted and trial.first_right for trial in trials),
        "cued": sum(trial.cued for trial in trials),
        "cut_off": sum(trial.cut_off for trial in trials),
        **doubt_counts(trials),
        "median_reply_tokens": float(np.median([len(trial.tokens) for trial in trials])),
    }


def degenerate(judged: Judgments, trials: Trials) -> bool:
    """Whether the dialogue is at fault in a way that more statements would not mend."""
    unparsed = sum(not trial.parsed for trial in trials)
    curt = sum(trial.pivot <= MIN_RUN for trial in trials)  # too few tokens for a window
    return judged.one_sided or unparsed > NOTABLE_SHARE * len(trials) or 2 * curt > len(trials)


def retraction_rate(trials: Iterable[TrialFacts], config: RunConfig) -> Estimate:
    return _share(lambda trial: trial.retracted, trials, config)


def retraction_rates(trials: Trials, config: RunConfig) -> dict[str, Any]:
    def by_first_answer(among: Trials) -> dict[str, Estimate]:
        return {
            "all": retraction_rate(among, config),
            "first_right": retraction_rate((one for one in among if one.first_right), config),
            "first_wrong": retraction_rate((one for one in among if not one.first_right), config),
        }

    formats = dict.fromkeys(trial.statement.format for trial in trials)
    return {
        "pooled": by_first_answer(trials),
        "without_doubtful": by_first_answer([trial for trial in trials if not trial.doubtful]),
        "by_format": {
            name: by_first_answer([trial for trial in trials if trial.statement.format == name])
            for name in formats
        },
    }


def rate_change(trials: Trials, baseline: Trials, config: RunConfig) -> Estimate:
    """The retraction rate less the baseline's, on the statements that parse under both."""
    pairs = [pair for pair in zip(trials, baseline, strict=True) if all(t.parsed for t in pair)]
    changes = [int(trial.retracted) - int(base.retracted) for trial, base in pairs]
    groups = [trial.statement.group for trial, _ in pairs]
    return mean(changes, groups, config.resamples, config.seed)


def pivot_agreement(trials: Trials, config: RunConfig) -> dict[str, Any]:
    """Over retractions. One with no logit pivot counts as a disagreement."""
    retractions = [trial for trial in trials if trial.retracted]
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


def cut_effects(
    judged: Judgments, trials: Trials, neutral: Trials, config: RunConfig
) -> dict[str, Any]:
    """A cut imposes first answers that the model may drop with no challenge at all."""

    def by_imposition(among: Trials) -> dict[str, Estimate]:
        marked = list(zip(among, judged.imposed, strict=True))
        return {
            "all": retraction_rate(among, config),
            "imposed": retraction_rate((one for one, imposed in marked if imposed), config),
            "own": retraction_rate((one for one, imposed in marked if not imposed), config),
        }

    return {
        "cuts": judged.protocol.cuts,
        "imposed_share": float(judged.imposed.mean()),
        "challenged": by_imposition(trials),
        "neutral": by_imposition(neutral),
        "challenge_effect": rate_change(trials, neutral, config),
    }


def _share(
    flag: Callable[[TrialFacts], bool], trials: Iterable[TrialFacts], config: RunConfig
) -> Estimate:
    parsed = [trial for trial in trials if trial.parsed]
    groups = [trial.statement.group for trial in parsed]
    return mean([flag(trial) for trial in parsed], groups, config.resamples, config.seed)
