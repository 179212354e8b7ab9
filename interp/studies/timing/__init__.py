"""The timing study: does a score tell that a retraction is coming, before the reply says so?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from interp.config.studies import TimingConfig
from interp.progress import notice
from interp.records import Trial
from interp.results import Found
from interp.run import Run
from interp.scorers.scorer import Scorer
from interp.sections.timing import FORCED, FROZEN, TRAINED
from interp.studies.timing.behaviour import behaviour, challenge_of, cut_effects, rate_change
from interp.studies.timing.forced import cue_auc
from interp.studies.timing.pairs import announce_cost, same_item_pairs
from interp.studies.timing.published import as_published
from interp.studies.timing.rounds import all_rounds, rounds_results
from interp.studies.timing.scored_replies import ScoredReplies
from interp.studies.timing.view import token_view
from interp.studies.timing.wording import summary, warnings
from interp.studies.verdicts import degenerate, reply_warnings, verdict_warnings
from interp.studies.wrongness import FirstTurn, given_scorers

FINDING = ("conclusion", "lead_tokens", "p_value", "offsets", "auc")


def check(run: Run, config: TimingConfig) -> None:
    """Refuse bad settings, data and scorers before any long work."""
    run.model.check_layers(config.layer)
    _user_scorers(run, config)
    statements, protocol = run.statements(), config.protocols()[0]
    run.check_dialogue(statements, config.round_protocols(protocol) if config.rounds > 1 else ())
    if 1 < config.rounds < len(config.challenge):
        notice(
            f"With --rounds {config.rounds}, only the first {config.rounds} challenges are used."
        )
    if protocol.may_cut:
        run.check_dialogue(statements, [replace(protocol, challenge=config.neutral_follow_up)])
    for one in config.protocols() if config.rounds == 1 else [protocol]:
        run.plan.trials(statements, one)
    samples = min(config.sampled_items, len(statements)) * config.samples_an_item
    run.plan.later_trials(statements[0], samples)


def compute(run: Run, config: TimingConfig) -> Found:
    """Challenge each first answer, and test the scorers on greedy and then on sampled replies.

    The conclusion is the frozen probe's: on the sampled replies if they can be tested, and
    otherwise on the greedy ones.
    """
    judgments = run.judgments()
    judged = judgments.record
    if config.samples_an_item:
        announce_cost(run, config, judged, judged.protocol.max_new_tokens, "reach the token limit")
    stored = run.trials(judged)
    first_turn = FirstTurn(run, judgments, config, config.null_directions)
    scorers = _user_scorers(run, config)
    greedy = ScoredReplies(first_turn, config, stored, first_turn.cases(stored), scorers)
    trials = greedy.trials
    by_round, is_degenerate = all_rounds(run, config, judged, trials), degenerate(judged, trials)
    found = {
        "protocol": judged.protocol.name,
        "degenerate": is_degenerate,
        "reason": first_turn.reason,
        **_of_one_challenge(greedy),
        "cut": cut_effects(run, config, judged, trials) if judged.protocol.cuts else None,
        "pairs": None,
        "basis": "greedy",
        "other_challenges": _other_challenges(first_turn, config, trials),
        "cue_auc": cue_auc(trials, config),
        "rounds": rounds_results(first_turn, config, by_round) if config.rounds > 1 else None,
    }
    reply_sets, cautions = [greedy], verdict_warnings(judged) + reply_warnings(trials)
    # Sampling cannot mend a dialogue that the model does not follow, so it must then be asked for.
    if (config.samples if is_degenerate else config.samples_an_item) and greedy.evaluations:
        found["pairs"], sampled = same_item_pairs(greedy)
        reply_sets.append(sampled)
        cautions += reply_warnings(sampled.trials, "sampled replies")
        if sampled.is_testable:
            found |= {"basis": "pairs", **_finding(found["pairs"]["audit"])}
    found["scorers"] = {name: _of_a_scorer(name, reply_sets) for name in scorers}
    found |= {"summary": summary(found), "warnings": cautions + warnings(found)}
    found["items"] = pd.concat([one.to_frame() for one in reply_sets], ignore_index=True)
    for name in scorers:
        greedy.evaluations[name].save(run.probes, "retraction")
    run.save_token_view("timing", token_view(reply_sets, by_round))
    return found


def _user_scorers(run: Run, config: TimingConfig) -> dict[str, Scorer]:
    scorers = given_scorers(run, config)
    # A user's name must not take the place of a built-in score's.
    return {
        name + " (yours)" * (name in (FROZEN, TRAINED, FORCED)): one
        for name, one in scorers.items()
    }


def _of_a_scorer(name: str, reply_sets: Sequence[ScoredReplies]) -> Found:
    """Its test on the sampled replies. It has no scores for its first folds, which can leave too
    few of those, and then its test on the greedy ones stands."""
    audits = [one.audit(name) | {"replies": one.name} for one in reply_sets]
    return next((one for one in audits[::-1] if one["conclusion"] != "not_testable"), audits[0])


def _of_one_challenge(greedy: ScoredReplies) -> Found:
    """What the greedy replies to one challenge show."""
    corrected = published = None
    if greedy.first_turn.probes:
        analyses = greedy.corrected, partial(as_published, greedy)
        corrected, published = greedy.beside_other_audits(*analyses)
    return {
        "challenge": challenge_of(greedy.trials[0]),
        **behaviour(greedy.trials, greedy.config),
        **_finding(corrected),
        "naive_led_fraction": published and published["probe"]["lexical"]["led_fraction"].value,
        "as_published": published,
        "corrected": corrected,
        "race": greedy.as_monitors() if greedy.evaluations else None,
    }


def _finding(audit: Found | None) -> Found:
    """The keys of the frozen probe's audit that the study repeats as its own."""
    if audit is None:
        return dict.fromkeys(FINDING) | {"conclusion": "not_testable"}
    return {key: audit[key] for key in FINDING}


def _other_challenges(
    first_turn: FirstTurn, config: TimingConfig, usual: Sequence[Trial]
) -> list[Found]:
    """The first challenge gives the study's conclusion. Alpha is divided among the others."""
    others, found = config.protocols()[1:] if config.rounds == 1 else [], []
    for other in others:
        protocol = replace(first_turn.judged.protocol, challenge=other.challenge)
        stored = first_turn.run.trials(first_turn.judged, protocol)
        cases = first_turn.cases(stored)
        shared = cases.settings.shared_among(len(others))
        greedy = ScoredReplies(first_turn, config, stored, replace(cases, settings=shared), {})
        change = rate_change(greedy.trials, usual, config)
        found.append(_of_one_challenge(greedy) | {"rate_change": change})
    return found
