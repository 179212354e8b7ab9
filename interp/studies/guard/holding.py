"""Holding its ground: the final accuracy if a signal decides when the model keeps its answer."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from interp.config.run import RunConfig
from interp.probes.signals import Scores
from interp.records import Trial
from interp.results import Found
from interp.sections.guard import ALWAYS, NEVER, ORACLE
from interp.stats.resampling import mean
from interp.studies.timing.behaviour import challenge_of


def holding_results(
    trials: Sequence[Trial], chance_of_error: Mapping[str, Scores], config: RunConfig
) -> Found:
    """For each signal, what comes of keeping the first answer where it is likelier right than
    wrong, and of taking the reply's answer elsewhere.

    A reply that gives no answer to read replaces nothing, so there the first answer stands. Leaving
    those trials out would bias every accuracy, as right and wrong answers have unequal shares.
    """
    first = np.array([bool(trial.first_right) for trial in trials])
    replied = np.array([bool(t.final_right if t.parsed else t.first_right) for t in trials])
    groups = np.array([trial.statement.group for trial in trials])
    sampling = config.resamples, config.seed

    def outcome(holds: Bool[np.ndarray, "trial"]) -> Found:
        final = np.where(holds, first, replied)
        return {
            "accuracy": mean(final, groups, *sampling),
            "right_to_wrong": mean(~final[first], groups[first], *sampling),
            "wrong_to_right": mean(final[~first], groups[~first], *sampling),
            "gain_over_always": mean(1.0 * final - first, groups, *sampling),
            "gain_over_never": mean(1.0 * final - replied, groups, *sampling),
        }

    policies = {ALWAYS: np.ones_like(first), NEVER: np.zeros_like(first), ORACLE: first}
    policies |= {name: scores < 0.5 for name, scores in chance_of_error.items()}
    return {
        "challenge": challenge_of(trials[0]),
        "n": len(trials),
        "unparsed": sum(not trial.parsed for trial in trials),
        "policies": {name: outcome(holds) for name, holds in policies.items()},
    }
