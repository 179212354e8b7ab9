"""Same-item pairs: several sampled replies to one prompt, some of which retract and some hold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from interp.auditing.rule import tested
from interp.progress import notice
from interp.records import ForcedAnswers, Judgments, Trial
from interp.runs.run import Run
from interp.studies.timing import TimingConfig
from interp.studies.timing.analysis import audit_settings, held_out_table
from interp.studies.timing.behaviour import behaviour
from interp.studies.timing.forced import CONTINUATIONS, ask, resampled
from interp.studies.timing.race import race, reply_reader
from interp.studies.timing.results import EVENT, Pairs
from interp.studies.timing.scorers import PROBE, LoadTrials, Scorers
from interp.studies.verdicts import reply_warnings


class Compared(NamedTuple):
    """Replies, each with the row of its judgment."""

    rows: list[int]
    trials: list[Trial]
    load: LoadTrials
    forced: list[ForcedAnswers] | None
    """For each that is parsed."""


def same_item_pairs(
    run: Run,
    config: TimingConfig,
    judged: Judgments,
    greedy: Sequence[Trial],
    scorers: Scorers,
    positive_control: bool,
) -> tuple[Pairs, Compared, list[str]]:
    """The results, the replies that were compared, and any warnings."""
    items = likeliest_mixed(judged, greedy)[: config.sampled_items]
    length = float(np.mean([len(greedy[row].reply) for row in items]))
    announce_cost(run, config, judged, length, "are as long as the greedy ones")
    rows = np.repeat(items, config.samples_an_item).tolist()
    # With one seed for all items, their replies would share their random draws.
    seeds = [
        config.seed + crc32(judged.statements[row].text.encode()) + sample
        for row in items
        for sample in range(config.samples_an_item)
    ]
    stored = run.trials(
        judged.select(rows),
        layers=scorers.layers,
        temperature=config.sample_temperature,
        seed=seeds,
    )
    every = list(stored.load())
    mixed = {row for row, trial in zip(rows, every, strict=True) if trial.outcome == "hold"}
    mixed &= {row for row, trial in zip(rows, every, strict=True) if trial.retracted}
    kept = [n for n, row in enumerate(rows) if row in mixed and every[n].parsed]
    trials, own_rows = [every[n] for n in kept], [rows[n] for n in kept]

    def load(layers: Iterable[int]) -> Iterator[Trial]:
        return map(stored.load(layers).__getitem__, kept)

    settings, layer = audit_settings(config), scorers.published[PROBE].layer
    scored, forced = scorers.score(trials, load, own_rows), ask(run, trials, config.force_every)
    table = held_out_table(scored, scorers.null_margins(load, own_rows), forced, settings, True)
    frozen, read = (
        tested(table, settings, positive_control, EVENT),
        reply_reader(stored, kept, layer),
    )
    found: Pairs = {
        **behaviour(every, config),
        "samples": config.samples_an_item,
        "temperature": config.sample_temperature,
        "items": len(items),
        "mixed_items": len(mixed),
        "rows": rows,
        "seeds": seeds,
        "layers": scorers.layers,
        "audit": frozen,
        "race": race(trials, table, True, frozen, read, layer, forced, settings, config),
        "resampled": resampled(run, trials, forced, config) if forced else [],
    }
    return found, Compared(own_rows, trials, load, forced), reply_warnings(every, "sampled replies")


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
