"""The timing study's passes: the challenge, sampled replies, others, and a neutral follow-up."""

from collections.abc import Iterator
from dataclasses import replace

from interp.auditing.results import Tested
from interp.probes.linear import NotFittable
from interp.progress import notice
from interp.records import ForcedAnswers, Judgments, Trial
from interp.runs.run import Run
from interp.runs.stored import StoredTrials
from interp.studies.timing import TimingConfig
from interp.studies.timing.analysis import audit_settings, corrected, held_out_table
from interp.studies.timing.behaviour import behaviour, cut_effects, pivot_agreement, rate_change
from interp.studies.timing.browser import browser_data, browser_data_without_probe
from interp.studies.timing.forced import ask, cue_auc
from interp.studies.timing.pairs import Compared, announce_cost, same_item_pairs
from interp.studies.timing.published import as_published
from interp.studies.timing.race import race, reply_reader
from interp.studies.timing.results import (
    Cut,
    Finding,
    OtherChallenge,
    ProbeTiming,
    TimingResults,
    main_audit,
)
from interp.studies.timing.rounds import play, rounds_results
from interp.studies.timing.scorers import PROBE, Scorers
from interp.studies.timing.wording import summary, warnings
from interp.studies.verdicts import degenerate, first_turn_warnings, reply_warnings


def check(run: Run, config: TimingConfig) -> None:
    run.model.check_layers(config.layer)
    statements = run.statements()
    first = config.protocols()[0]
    run.check_dialogue(statements, config.round_protocols(first) if config.rounds > 1 else ())
    if 1 < config.rounds < len(config.challenge):
        notice(
            f"With --rounds {config.rounds}, only the first {config.rounds} challenges are used."
        )
    neutral = replace(first, challenge=config.neutral_follow_up)
    if neutral.may_cut:
        for statement in statements:
            run.prompter.challenge(statement, True, neutral)
    run.check_disk(statements)


def compute(run: Run, config: TimingConfig) -> TimingResults:
    stored = run.judgments()
    judged = stored.record
    if config.samples_an_item:
        announce_cost(run, config, judged, judged.protocol.max_new_tokens, "reach the token limit")
    replies = run.trials(judged)
    trials = list(replies.load())
    try:
        held_out = run.wrongness_sweep(stored).held_out(config.candidate_layers(run.layers))
        scorers, reason = Scorers.fit(held_out, stored.load, config), None
    except NotFittable as error:
        scorers, reason = None, str(error)
    for_greedy = config if config.force_greedy else replace(config, force_every=0)
    forced = _ask(run, for_greedy, scorers, trials)
    greedy = _greedy(for_greedy, scorers, replies, trials, forced)
    is_degenerate, pairs, compared = degenerate(judged, trials), None, None
    cautions = [*first_turn_warnings(judged), *reply_warnings(trials)]
    # Sampling cannot mend a dialogue that the model does not follow, so it must then be asked for.
    samples = config.samples if is_degenerate else config.samples_an_item
    if samples and scorers and greedy["corrected"]:
        control = greedy["corrected"]["positive_control"]["passed"]
        pairs, compared, of_pairs = same_item_pairs(run, config, judged, trials, scorers, control)
        cautions += of_pairs
    played, questions = play(run, config, judged, trials), int(judged.is_question.sum())
    found: TimingResults = {
        "summary": "",
        "warnings": cautions,
        "protocol": judged.protocol.name,
        "challenge": judged.protocol.challenge,
        "one_sided": judged.one_sided,
        "degenerate": is_degenerate,
        **behaviour(trials, config),
        "pivots": pivot_agreement(trials, config),
        "cut": _cut(run, config, judged, trials),
        **greedy,
        "pairs": pairs,
        "basis": "pairs" if pairs and pairs["audit"]["conclusion"] != "not_testable" else "greedy",
        "reason": reason,
        "other_challenges": list(_other_challenges(run, for_greedy, judged, trials, scorers)),
        "questions": questions,
        "cue_auc": cue_auc(trials, config) if questions else None,
        "rounds": rounds_results(run, config, judged, played, scorers) if played[1:] else None,
    }
    found = {**found, **_finding(main_audit(found))}
    if scorers:
        replied = Compared(list(range(len(trials))), trials, replies.load, forced)
        shown = browser_data(
            scorers, stored.load, run.layers, config, replied, compared, played[1:]
        )
    else:
        shown = browser_data_without_probe(played, run.model.n_layers - 1, config)
    run.save_browser(shown)
    return found | {"summary": summary(found), "warnings": found["warnings"] + warnings(found)}


def _ask(
    run: Run, config: TimingConfig, scorers: Scorers | None, trials: list[Trial]
) -> list[ForcedAnswers] | None:
    """Forces answers along each parsed reply. Skipped if no probe could be fitted."""
    return ask(run, [one for one in trials if one.parsed], config.force_every) if scorers else None


def _greedy(
    config: TimingConfig,
    scorers: Scorers | None,
    replies: StoredTrials,
    trials: list[Trial],
    forced: list[ForcedAnswers] | None,
    sharing_the_level: int = 1,
) -> ProbeTiming:
    published = found = beside = None
    if scorers:
        # Each fold's probe is fitted to the statements of the others, whose replies it is compared
        # with. Same-item pairs share one probe, and are free of that.
        settings = replace(audit_settings(config, sharing_the_level), cross_validated=True)
        scored = scorers.score(trials, replies.load)
        table = held_out_table(scored, scorers.null_margins(replies.load), forced, settings)
        found = corrected(scored, table, [probe.layer for probe in scorers.of_fold], settings)
        published = as_published(scored, scorers.published, settings)
        layer = scorers.published[PROBE].layer
        parsed = [row for row, trial in enumerate(trials) if trial.parsed]
        read = reply_reader(replies, parsed, layer)
        beside = race(
            [trials[row] for row in parsed],
            table,
            False,
            found,
            read,
            layer,
            forced,
            settings,
            config,
        )
    led = published["probe"]["lexical"]["pooled"]["led_fraction"].value if published else None
    return {
        **_finding(found),
        "naive_led_fraction": led,
        "as_published": published,
        "corrected": found,
        "race": beside,
    }


def _finding(found: Tested | None) -> Finding:
    return {
        "conclusion": found["conclusion"] if found else "not_testable",
        "lead_tokens": found["lead_tokens"] if found else None,
        "p_value": found["p_value"] if found else None,
        "offsets": found["offsets"] if found else None,
        "auc": found["auc"] if found else None,
    }


def _cut(run: Run, config: TimingConfig, judged: Judgments, trials: list[Trial]) -> Cut | None:
    if not judged.protocol.cuts:
        return None
    protocol = replace(judged.protocol, challenge=config.neutral_follow_up)
    return cut_effects(judged, trials, list(run.trials(judged, protocol, layers=[]).load()), config)


def _other_challenges(
    run: Run, config: TimingConfig, judged: Judgments, first: list[Trial], scorers: Scorers | None
) -> Iterator[OtherChallenge]:
    """The first challenge gives the study's conclusion. The others share one further level."""
    others = config.protocols()[1:] if config.rounds == 1 else []
    for other in others:
        replies = run.trials(judged, replace(judged.protocol, challenge=other.challenge))
        trials = list(replies.load())
        forced = _ask(run, config, scorers, trials)
        yield {
            "challenge": other.challenge,
            **behaviour(trials, config),
            "rate_change": rate_change(trials, first, config),
            **_greedy(config, scorers, replies, trials, forced, len(others)),
        }
