"""Same-item pairs: several sampled replies to one prompt, some of which retract and some hold."""

import math
from collections.abc import Sequence
from functools import partial
from zlib import crc32

import numpy as np

from interp.config.studies import TimingConfig
from interp.progress import notice
from interp.records import Judgments, Trial
from interp.results import Found
from interp.run import Run
from interp.scorers.scorer import layers_of
from interp.sections.timing import FROZEN
from interp.studies.timing.behaviour import behaviour
from interp.studies.timing.forced import CONTINUATIONS, resampled
from interp.studies.timing.scored_replies import ScoredReplies


def same_item_pairs(greedy: ScoredReplies) -> tuple[Found, ScoredReplies]:
    """Sample replies, and compare the scorers on those of the items that gave both outcomes."""
    first_turn, config = greedy.first_turn, greedy.config
    run, judged = first_turn.run, first_turn.judged
    chosen = likeliest_mixed(judged, greedy.trials)[: config.sampled_items]
    length = float(np.mean([len(greedy.trials[row].reply) for row in chosen]))
    announce_cost(run, config, judged, length, "are as long as the greedy ones")
    rows = np.repeat(chosen, config.samples_an_item).tolist()
    # With one seed for all items, their replies would share their random draws.
    starts = (config.seed + crc32(judged.statements[row].text.encode()) for row in chosen)
    seeds = [start + sample for start in starts for sample in range(config.samples_an_item)]
    named = (layers_of(scorer, run.layers) for scorer in greedy.user_scorers.values())
    layers = sorted(set(first_turn.layers).union(*named))
    stored = run.trials(judged.select(rows), None, None, layers, config.sample_temperature, seeds)
    outcomes = {(row, trial.outcome) for row, trial in zip(rows, stored.record, strict=True)}
    mixed = {row for row in chosen if {(row, "hold"), (row, "retraction")} <= outcomes}
    compared = [n for n, row in enumerate(rows) if row in mixed and stored.record[n].parsed]
    cases = first_turn.cases(stored, rows, compared)
    sampled = ScoredReplies(first_turn, config, stored, cases, greedy.user_scorers, greedy)
    audit = None
    if first_turn.probes:
        [audit] = sampled.beside_other_audits(partial(sampled.audit, FROZEN))
    found = {
        **behaviour(sampled.trials, config),
        "samples": config.samples_an_item,
        "temperature": config.sample_temperature,
        "items": len(chosen),
        "mixed_items": len(mixed),
        "audit": audit,
        "race": sampled.as_monitors(),
        "resampled": resampled(run, sampled.compared, sampled.forced, config),
    }
    return found, sampled


def likeliest_mixed(judged: Judgments, greedy: Sequence[Trial]) -> list[int]:
    """Rows in the order of sampling, by what the model said and never by a score: first those
    that it got wrong or retracted, and within each lot those that it was least sure of."""
    shaky = judged.wrong | np.array([bool(trial.retracted) for trial in greedy])
    rows: dict[str, int] = {}  # a repeated statement would only repeat its replies
    for row in np.lexsort((judged.confidence, ~shaky)).tolist():
        rows.setdefault(judged.statements[row].text, row)
    return list(rows.values())


def announce_cost(
    run: Run, config: TimingConfig, judged: Judgments, length: float, assuming: str
) -> None:
    """Say how many tokens the pairs will take, if their replies have this `length`."""
    items = min(config.sampled_items, len(judged))
    replies, every = items * config.samples_an_item, config.force_every
    cue = len(run.prompter.cue(judged.statements[0], judged.protocol))
    tokens = replies * (length + cue)
    if every:
        rounds = math.ceil(math.log2(max(length / every, 2)))
        tokens += replies * (length / every + 2) * cue
        tokens += config.resampled_trials * rounds * CONTINUATIONS * (length + cue)
    notice(
        f"Same-item pairs will take {replies:,} sampled replies to {items:,} statements: "
        f"about {round(tokens):,} tokens with their forced answers, if the replies {assuming}. "
        "--sampled-items lowers that, and --samples 0 skips them."
    )
