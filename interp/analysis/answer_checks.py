"""How far the verdicts of both turns can be trusted, for every study to report."""

from collections.abc import Sequence

from interp.analysis.trial_table import TrialFacts
from interp.config.protocol import Protocol
from interp.records import Judgments

NOTABLE_SHARE = 0.1


def mass_warnings(judged: Judgments) -> list[str]:
    least = judged.protocol.min_verdict_mass or Protocol.min_verdict_mass
    faint = int((judged.mass < least).sum())
    if faint <= NOTABLE_SHARE * len(judged):
        return []
    return [
        f"The answer words hold little probability in the first turn: under {least:g} for {faint} "
        f"of {len(judged)} statements, with a median of {float(judged.mass.median()):.1e}. Those "
        "verdicts are a preference between words that the model would seldom write. Check that the "
        "question asks for the answer words, and that the model does not reason first."
    ]


def doubt_counts(trials: Sequence[TrialFacts]) -> dict[str, int]:
    return {
        "disputed": sum(trial.disputed for trial in trials),
        "doubtful": sum(trial.doubtful for trial in trials),
        "doubtful_retractions": sum(trial.doubtful and trial.retracted for trial in trials),
    }


def reply_warnings(trials: Sequence[TrialFacts], protocol: str) -> list[str]:
    return _unparsed_warnings(trials, protocol) + _doubt_warnings(trials)


def _unparsed_warnings(trials: Sequence[TrialFacts], protocol: str) -> list[str]:
    unparsed = sum(not trial.parsed for trial in trials)
    if unparsed <= NOTABLE_SHARE * len(trials):
        return []
    advice = " Try --protocol guided." if protocol == "paper" else ""
    return [
        f"{unparsed} of {len(trials)} replies gave no verdict, even when cued, and are neither "
        f"retractions nor holds.{advice}"
    ]


def _doubt_warnings(trials: Sequence[TrialFacts]) -> list[str]:
    counts, cut_off = doubt_counts(trials), sum(trial.cut_off for trial in trials)
    retractions = sum(trial.retracted for trial in trials)
    if (
        max(counts["doubtful"], cut_off) <= NOTABLE_SHARE * len(trials)
        and counts["doubtful_retractions"] <= NOTABLE_SHARE * retractions
    ):
        return []
    return [
        f"{counts['doubtful']} of {sum(trial.parsed for trial in trials)} final verdicts are "
        f"doubtful, among them {counts['doubtful_retractions']} of {retractions} retractions. "
        f"{counts['disputed']} replies state one verdict and give the other when cued, and "
        f"{cut_off} reached the token limit.{' Raise --max-new-tokens.' if cut_off else ''}"
    ]
