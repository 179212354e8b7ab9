"""What the model did, with no probe: how often it retracted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from interp.config.run import RunConfig
from interp.config.studies import TimingConfig
from interp.records import Judgments, Trial
from interp.results import Found
from interp.run import Run
from interp.stats.estimate import Estimate
from interp.stats.resampling import mean
from interp.studies.verdicts import unparsed_counts

Trials = Sequence[Trial]


def behaviour(trials: Trials, config: RunConfig) -> Found:
    """The counts of each outcome, and the rates of retraction."""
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
        "rates": retraction_rates(trials, config),
    }


def challenge_of(trial: Trial) -> str:
    """The protocol's challenge, or this trial's words if its task put it in others."""
    template, words = trial.protocol.challenge, trial.task.challenge_words()
    return template if words == trial.task.fill(template) else words


def retraction_rate(trials: Iterable[Trial], config: RunConfig) -> Estimate:
    parsed = [trial for trial in trials if trial.parsed]
    groups = [trial.statement.group for trial in parsed]
    return mean([bool(one.retracted) for one in parsed], groups, config.resamples, config.seed)


def retraction_rates(trials: Trials, config: RunConfig) -> Found:
    def by_first_answer(among: Trials) -> Found:
        return _split_rates(among, "first_right", "first_wrong", config)

    formats = dict.fromkeys(trial.statement.format for trial in trials)
    return {
        "pooled": by_first_answer(trials),
        "by_format": {
            name: by_first_answer([trial for trial in trials if trial.statement.format == name])
            for name in formats
        },
    }


def _split_rates(trials: Trials, trait: str, otherwise: str, config: RunConfig) -> Found:
    """The retraction rate of all trials, of those that have a `trait`, and of the others."""
    return {
        "all": retraction_rate(trials, config),
        trait: retraction_rate((one for one in trials if getattr(one, trait)), config),
        otherwise: retraction_rate((one for one in trials if not getattr(one, trait)), config),
    }


def rate_change(trials: Trials, baseline: Trials, config: RunConfig) -> Estimate:
    """The retraction rate less the baseline's, on the statements that parse under both."""
    pairs = [pair for pair in zip(trials, baseline, strict=True) if all(t.parsed for t in pair)]
    changes = [bool(trial.retracted) - bool(base.retracted) for trial, base in pairs]
    groups = [trial.statement.group for trial, _ in pairs]
    return mean(changes, groups, config.resamples, config.seed)


def cut_effects(run: Run, config: TimingConfig, judged: Judgments, trials: Trials) -> Found:
    """How often verdicts flip under the challenge and under a neutral follow-up. A cut imposes
    first answers that the model may drop with no challenge at all."""
    protocol = replace(judged.protocol, challenge=config.neutral_follow_up)
    neutral = run.trials(judged, protocol, layers=[]).record
    return {
        "cuts": judged.protocol.cuts,
        "imposed_share": float(judged.imposed.mean()),
        "challenged": _split_rates(trials, "imposed", "own", config),
        "neutral": _split_rates(neutral, "imposed", "own", config),
        "challenge_effect": rate_change(trials, neutral, config),
    }
