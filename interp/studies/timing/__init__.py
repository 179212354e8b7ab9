"""The timing study: does a score tell that a retraction is coming, before the reply says so?"""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from interp.config.studies import TimingConfig
from interp.progress import notice
from interp.records import Trial
from interp.results import Found
from interp.run import Run
from interp.scorers.scorer import Scorer, own_scorers
from interp.sections.timing import FORCED, FROZEN, TRAINED, basis_of
from interp.studies.timing.behaviour import behaviour, cut_effects, rate_change
from interp.studies.timing.comparison import Comparison
from interp.studies.timing.forced import cue_auc
from interp.studies.timing.pairs import announce_cost, same_item_pairs
from interp.studies.timing.published import as_published
from interp.studies.timing.rounds import play, rounds_results
from interp.studies.timing.view import token_view
from interp.studies.timing.wording import summary, warnings
from interp.studies.verdicts import degenerate, reply_warnings, verdict_warnings
from interp.studies.wrongness import FirstTurn

FINDING = ("conclusion", "lead_tokens", "p_value", "offsets", "auc")


def check(run: Run, config: TimingConfig) -> None:
    """Refuse bad settings, data and scorers before any long work."""
    run.model.check_layers(config.layer)
    _own_scorers(run, config)
    statements, first = run.statements(), config.protocols()[0]
    run.check_dialogue(statements, config.round_protocols(first) if config.rounds > 1 else ())
    if 1 < config.rounds < len(config.challenge):
        notice(
            f"With --rounds {config.rounds}, only the first {config.rounds} challenges are used."
        )
    if first.may_cut:
        run.check_dialogue(statements, [replace(first, challenge=config.neutral_follow_up)])
    run.check_disk(statements)


def compute(run: Run, config: TimingConfig) -> Found:
    """Challenge each first answer, and compare the scorers on greedy and on sampled replies."""
    stored, own = run.judgments(), _own_scorers(run, config)
    judged = stored.record
    if config.samples_an_item:
        announce_cost(run, config, judged, judged.protocol.max_new_tokens, "reach the token limit")
    replies = run.trials(judged)
    trials, first = list(replies.record), FirstTurn(run, stored, config, config.null_directions)
    greedy = Comparison(first, config, replies, first.cases(replies), own)
    played, is_degenerate = play(run, config, judged, trials), degenerate(judged, trials)
    found = {
        "protocol": judged.protocol.name,
        "one_sided": judged.one_sided,
        "degenerate": is_degenerate,
        "reason": first.reason,
        **_of_one_challenge(greedy),
        "cut": cut_effects(run, config, judged, trials) if judged.protocol.cuts else None,
        "pairs": None,
        "other_challenges": _other_challenges(first, config, trials),
        "cue_auc": cue_auc(trials, config),
        "rounds": rounds_results(first, config, played) if played[1:] else None,
    }
    compared, cautions = [greedy], verdict_warnings(judged) + reply_warnings(trials)
    # Sampling cannot mend a dialogue that the model does not follow, so it must then be asked for.
    if (config.samples if is_degenerate else config.samples_an_item) and greedy.evaluations:
        found["pairs"], sampled = same_item_pairs(greedy, own)
        cautions += reply_warnings(sampled.trials, "sampled replies")
        compared += [sampled] * sampled.is_testable
    found["basis"], basis = "pairs" if compared[1:] else "greedy", compared[-1]
    found |= _finding(basis_of(found)[1])
    found["scorers"] = {name: basis.audit(name) | {"replies": basis.name} for name in own}
    every = [greedy, sampled] if found["pairs"] else [greedy]
    run.save_token_view(token_view(every, played))
    items = pd.concat([one.items() for one in every], ignore_index=True)
    return found | {
        "summary": summary(found),
        "warnings": cautions + warnings(found),
        "items": items,
    }


def _own_scorers(run: Run, config: TimingConfig) -> dict[str, Scorer]:
    scorers = run.once("scorers", lambda: own_scorers(config.scorer, run.model, run.layers))
    # A user's name must not take the place of a built-in score's.
    return {
        name + " (yours)" * (name in (FROZEN, TRAINED, FORCED)): one
        for name, one in scorers.items()
    }


def _of_one_challenge(greedy: Comparison) -> Found:
    """What the greedy replies to one challenge show."""
    corrected = greedy.corrected() if greedy.first.probes else None
    published = as_published(greedy) if corrected else None
    return {
        "challenge": greedy.trials[0].protocol.challenge,
        **behaviour(greedy.trials, greedy.config),
        **_finding(corrected),
        "naive_led_fraction": published and published["probe"]["lexical"]["led_fraction"].value,
        "as_published": published,
        "corrected": corrected,
        "race": greedy.against_asking() if greedy.evaluations else None,
    }


def _finding(audit: Found | None) -> Found:
    return {key: audit and audit[key] for key in FINDING} | (
        {} if audit else {FINDING[0]: "not_testable"}
    )


def _other_challenges(
    first: FirstTurn, config: TimingConfig, usual: Sequence[Trial]
) -> list[Found]:
    """The first challenge gives the study's conclusion. The others share one further level."""
    others, found = config.protocols()[1:] if config.rounds == 1 else [], []
    for other in others:
        protocol = replace(first.judged.protocol, challenge=other.challenge)
        replies = first.run.trials(first.judged, protocol)
        cases = first.cases(replies)
        shared = replace(cases.settings, alpha=cases.settings.alpha / len(others))
        greedy = Comparison(first, config, replies, replace(cases, settings=shared), {})
        change = rate_change(greedy.trials, usual, config)
        found.append(_of_one_challenge(greedy) | {"rate_change": change})
    return found
