"""Same-item pairs: several sampled replies to one prompt, some of which retract and some hold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from zlib import crc32

import numpy as np

from interp.auditing.results import Tested
from interp.auditing.rule import tested
from interp.auditing.settings import AuditSettings
from interp.auditing.table import ScoreTable
from interp.progress import notice
from interp.records import ForcedAnswers, Judgments, Trial
from interp.runs.run import Run
from interp.studies.timing import TimingConfig
from interp.studies.timing.analysis import audit_settings, held_out_table
from interp.studies.timing.behaviour import behaviour
from interp.studies.timing.forced import CONTINUATIONS, ask, resampled
from interp.studies.timing.race import is_settled, race, reply_reader
from interp.studies.timing.results import EVENT, Pairs, Race
from interp.studies.timing.scorers import PROBE, LoadTrials, Scorers
from interp.studies.verdicts import reply_warnings

EARLY_LOOKS = {1 / 4: 0.001, 1 / 2: 0.004, 3 / 4: 0.01}
"""From a share of the items to the level that is spent on looking there. The last look has the
rest, so that all together keep the study's level."""
FEWEST_ITEMS_TO_LOOK = 20


class Compared(NamedTuple):
    """Replies, each with the row of its judgment."""

    rows: list[int]
    trials: list[Trial]
    load: LoadTrials
    forced: list[ForcedAnswers] | None
    """For each that is parsed."""


@dataclass(frozen=True, eq=False)
class _Look:
    """The replies sampled so far, and the tests that decide whether to go on."""

    rows: list[int]
    seeds: list[int]
    sampled: list[Trial]
    mixed_items: int
    compared: Compared
    """The parsed replies to items that gave both outcomes. The other fields are of these."""
    table: ScoreTable
    audit: Tested
    race: Race


def same_item_pairs(
    run: Run,
    config: TimingConfig,
    judged: Judgments,
    greedy: Sequence[Trial],
    scorers: Scorers,
    positive_control: bool | None,
) -> tuple[Pairs, Compared, list[str]]:
    """The results, the replies that were compared, and any warnings."""
    items = likeliest_mixed(judged, greedy)[: config.sampled_items]
    length = float(np.mean([len(greedy[row].reply) for row in items]))
    announce_cost(run, config, judged, length, "are as long as the greedy ones")
    for count, alpha in looks(len(items), config.stop_early):
        settings = replace(audit_settings(config), alpha=alpha)
        look = _look(run, config, judged, items[:count], scorers, positive_control, settings)
        if count < len(items) and all(map(is_settled, look.race["answers"].values())):
            notice(f"The question is settled after {count} of {len(items)} statements.")
            break
    trials, forced = look.compared.trials, look.compared.forced
    found: Pairs = {
        **behaviour(look.sampled, config),
        "samples": config.samples_an_item,
        "temperature": config.sample_temperature,
        "items": count,
        "items_planned": len(items),
        "mixed_items": look.mixed_items,
        "rows": look.rows,
        "seeds": look.seeds,
        "layers": scorers.layers,
        "audit": look.audit,
        "race": look.race,
        "resampled": resampled(run, trials, forced, config) if forced else [],
    }
    return found, look.compared, reply_warnings(look.sampled, "sampled replies")


def likeliest_mixed(judged: Judgments, greedy: Sequence[Trial]) -> list[int]:
    """Rows in the order of sampling, by what the model said and never by a score: first those
    that it got wrong or retracted, and within each lot those that it was least sure of."""
    shaky = judged.wrong | np.array([bool(trial.retracted) for trial in greedy])
    rows: dict[str, int] = {}  # a repeated statement would only repeat its replies
    for row in np.lexsort((judged.confidence, ~shaky)).tolist():
        rows.setdefault(judged.statements[row].text, row)
    return list(rows.values())


def looks(items: int, stop_early: bool) -> list[tuple[int, float]]:
    """After how many items to test, and at what level."""
    early = [(round(share * items), alpha) for share, alpha in EARLY_LOOKS.items()]
    early = [look for look in early if stop_early and look[0] >= FEWEST_ITEMS_TO_LOOK]
    return [*early, (items, round(AuditSettings.alpha - sum(alpha for _, alpha in early), 6))]


def announce_cost(
    run: Run, config: TimingConfig, judged: Judgments, length: float, assuming: str
) -> None:
    items = min(config.sampled_items, len(judged))
    replies, every = items * config.samples_an_item, config.force_every
    cue = len(run.prompter.cue(judged.statements[0], judged.protocol))
    tokens = replies * (length + cue)
    if every:
        rounds = math.ceil(math.log2(max(length / every, 2)))
        tokens += replies * (length / every + 3) * cue
        tokens += config.resampled_trials * rounds * CONTINUATIONS * (length + cue)
    notice(
        f"Same-item pairs will take up to {replies:,} sampled replies to {items:,} statements: "
        f"about {round(tokens):,} tokens with their forced answers, if the replies {assuming}. "
        "--sampled-items lowers that, and --samples 0 skips them."
    )


def _look(
    run: Run,
    config: TimingConfig,
    judged: Judgments,
    items: list[int],
    scorers: Scorers,
    positive_control: bool | None,
    settings: AuditSettings,
) -> _Look:
    samples = config.samples_an_item
    rows = np.repeat(items, samples).tolist()
    # With one seed for all items, their replies would share their random draws.
    seeds = [
        config.seed + crc32(judged.statements[row].text.encode()) + sample
        for row in items
        for sample in range(samples)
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

    scored, forced = scorers.score(trials, load, own_rows), ask(run, trials, config.force_every)
    table = held_out_table(scored, scorers.null_margins(load, own_rows), forced, settings, True)
    frozen, layer = tested(table, settings, positive_control, EVENT), scorers.published[PROBE].layer
    read = reply_reader(stored, kept, layer)
    beside = race(scored, table, frozen, read, layer, forced, settings, config)
    compared = Compared(own_rows, trials, load, forced)
    return _Look(rows, seeds, every, len(mixed), compared, table, frozen, beside)
