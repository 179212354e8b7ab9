"""The timing study: does the frozen wrongness probe lead the retraction?"""

from dataclasses import replace
from typing import Any, cast

from interp.analysis.answer_checks import mass_warnings, reply_warnings
from interp.analysis.audit.settings import Settings
from interp.analysis.timing import behaviour, wording
from interp.analysis.timing.browser import browser_data, browser_data_without_probe
from interp.analysis.timing.corrected import corrected
from interp.analysis.timing.published import as_published
from interp.analysis.timing.reading import Readers
from interp.analysis.trial_table import TrialFacts
from interp.config.timing import TimingConfig
from interp.data.builtin import dialogue_statements
from interp.probes.linear import NotFittable
from interp.records import Judgments
from interp.runs.run import Run
from interp.runs.stored import StoredTrials
from interp.studies.conduct import conduct
from interp.studies.layers import held_out_probes

HEADLINES = ("conclusion", "lead_tokens", "p_value", "offsets", "auc")


def run(config: TimingConfig) -> dict[str, Any]:
    return conduct(config, {"timing": (check, compute)})["timing"]


def check(run: Run) -> None:
    config = cast(TimingConfig, run.config)
    if config.layer is not None:
        run.model.check_layers([config.layer])
    statements = run.statements(dialogue_statements)
    run.check_dialogue(statements)
    neutral = replace(config.protocols()[0], challenge=config.neutral_follow_up)
    if neutral.may_cut:
        for statement in statements:
            run.prompter.challenge(statement, True, neutral)
    run.check_disk(statements)


def compute(run: Run) -> dict[str, Any]:
    config = cast(TimingConfig, run.config)
    stored = run.judgments(run.statements(dialogue_statements))
    judged = stored.load()
    trials = run.trials(judged)
    facts = _facts(trials)
    try:
        readers, reason = Readers.fit(held_out_probes(run, stored), stored.load, config), None
    except NotFittable as error:
        readers, reason = None, str(error)
    found = {
        "protocol": judged.protocol.name,
        "challenge": judged.protocol.challenge,
        "one_sided": judged.one_sided,
        "degenerate": behaviour.degenerate(judged, facts),
        **behaviour.counts(facts),
        "rates": behaviour.retraction_rates(facts, config),
        "pivots": behaviour.pivot_agreement(facts, config),
        "cut": _cut(run, judged, facts),
        **_probe_timing(readers, trials, _settings(config)),
        "reason": reason,
        "other_challenges": _other_challenges(run, judged, facts, readers),
    }
    run.save_browser(
        browser_data(readers.published, stored.load, trials.load, facts, run.layers, config)
        if readers
        else browser_data_without_probe(trials.load, facts, run.model.n_layers - 1, config)
    )
    warnings = [*mass_warnings(judged), *reply_warnings(facts, judged.protocol.name)]
    return {
        "summary": wording.summary(found),
        "warnings": warnings + wording.warnings(found),
        **found,
    }


def _facts(trials: StoredTrials) -> list[TrialFacts]:
    return [TrialFacts.of(trial) for trial in trials.load()]


def _settings(config: TimingConfig) -> Settings:
    return Settings(
        threshold=0.0,
        sustain=config.sustain,
        resamples=config.resamples,
        folds=config.folds,
        seed=config.seed,
    )


def _probe_timing(
    readers: Readers | None, trials: StoredTrials, settings: Settings
) -> dict[str, Any]:
    if readers is None:
        untested = dict.fromkeys([*HEADLINES, "naive_led_fraction", "as_published", "corrected"])
        return untested | {"conclusion": "not_testable"}
    readings = readers.read(trials.load)
    found = corrected(readings, readers.null_margins(trials.load), settings)
    published = as_published(readings, readers.published, settings)
    return {name: found[name] for name in HEADLINES} | {
        "naive_led_fraction": published["probe"]["lexical"]["pooled"]["led_fraction"].value,
        "as_published": published,
        "corrected": found | {"layers": [probe.layer for probe in readers.of_fold]},
    }


def _cut(run: Run, judged: Judgments, facts: list[TrialFacts]) -> dict[str, Any] | None:
    if not judged.protocol.cuts:
        return None
    follow_up = cast(TimingConfig, run.config).neutral_follow_up
    neutral = run.trials(judged, replace(judged.protocol, challenge=follow_up), layers=[])
    return {
        "follow_up": follow_up,
        **behaviour.cut_effects(judged, facts, _facts(neutral), run.config),
    }


def _other_challenges(
    run: Run, judged: Judgments, baseline: list[TrialFacts], readers: Readers | None
) -> list[dict[str, Any]]:
    """The first challenge gives the study's conclusion. The others share one further level."""
    config = cast(TimingConfig, run.config)
    others, settings = config.protocols()[1:], _settings(config)
    compared = []
    for other in others:
        trials = run.trials(judged, replace(judged.protocol, challenge=other.challenge))
        facts = _facts(trials)
        compared.append(
            {
                "challenge": other.challenge,
                **behaviour.counts(facts),
                "rates": behaviour.retraction_rates(facts, config),
                "rate_change": behaviour.rate_change(facts, baseline, config),
                **_probe_timing(
                    readers, trials, replace(settings, alpha=settings.alpha / len(others))
                ),
            }
        )
    return compared
