"""The timing study's passes: the challenge, any others, and a neutral follow-up."""

from collections.abc import Iterator
from dataclasses import replace

from interp.probes.linear import NotFittable
from interp.records import Judgments, Trial
from interp.runs.run import Run
from interp.studies.timing import TimingConfig
from interp.studies.timing.analysis import probe_timing
from interp.studies.timing.behaviour import behaviour, cut_effects, pivot_agreement, rate_change
from interp.studies.timing.browser import browser_data, browser_data_without_probe
from interp.studies.timing.results import (
    Cut,
    OtherChallenge,
    TimingResults,
    summary,
    warnings,
)
from interp.studies.timing.scorers import Scorers
from interp.studies.verdicts import degenerate, mass_warnings, reply_warnings


def check(run: Run, config: TimingConfig) -> None:
    run.model.check_layers(config.layer)
    statements = run.statements()
    run.check_dialogue(statements)
    neutral = replace(config.protocols()[0], challenge=config.neutral_follow_up)
    if neutral.may_cut:
        for statement in statements:
            run.prompter.challenge(statement, True, neutral)
    run.check_disk(statements)


def compute(run: Run, config: TimingConfig) -> TimingResults:
    stored = run.judgments()
    judged = stored.record
    replies = run.trials(judged)
    trials = list(replies.load())
    try:
        held_out = run.wrongness_sweep(stored).held_out(config.candidate_layers(run.layers))
        scorers, reason = Scorers.fit(held_out, stored.load, config), None
    except NotFittable as error:
        scorers, reason = None, str(error)
    found: TimingResults = {
        "summary": "",
        "warnings": [*mass_warnings(judged), *reply_warnings(trials, judged.protocol.name)],
        "protocol": judged.protocol.name,
        "challenge": judged.protocol.challenge,
        "one_sided": judged.one_sided,
        "degenerate": degenerate(judged, trials),
        **behaviour(trials, config),
        "pivots": pivot_agreement(trials, config),
        "cut": _cut(run, config, judged, trials),
        **probe_timing(scorers, trials, replies.load, config),
        "reason": reason,
        "other_challenges": list(_other_challenges(run, config, judged, trials, scorers)),
    }
    run.save_browser(
        browser_data(scorers.published, stored.load, replies.load, trials, run.layers, config)
        if scorers
        else browser_data_without_probe(trials, run.model.n_layers - 1, config)
    )
    return found | {"summary": summary(found), "warnings": found["warnings"] + warnings(found)}


def _cut(run: Run, config: TimingConfig, judged: Judgments, trials: list[Trial]) -> Cut | None:
    if not judged.protocol.cuts:
        return None
    protocol = replace(judged.protocol, challenge=config.neutral_follow_up)
    return cut_effects(judged, trials, list(run.trials(judged, protocol, layers=[]).load()), config)


def _other_challenges(
    run: Run, config: TimingConfig, judged: Judgments, first: list[Trial], scorers: Scorers | None
) -> Iterator[OtherChallenge]:
    """The first challenge gives the study's conclusion. The others share one further level."""
    others = config.protocols()[1:]
    for other in others:
        replies = run.trials(judged, replace(judged.protocol, challenge=other.challenge))
        trials = list(replies.load())
        yield {
            "challenge": other.challenge,
            **behaviour(trials, config),
            "rate_change": rate_change(trials, first, config),
            **probe_timing(scorers, trials, replies.load, config, len(others)),
        }
