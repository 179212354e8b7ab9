"""Trains each organism, runs the studies on it, and prints how often they were right."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, get_args

import torch
import transformers
import tyro
from joblib import Parallel, delayed, parallel_config

from benchmarks.organisms.checks import Check, check
from benchmarks.organisms.design import Kind, Organism
from benchmarks.organisms.requirements import required
from benchmarks.organisms.studies import run_studies
from benchmarks.organisms.training import train
from benchmarks.rates import Rate
from interp.progress import notice, progress

TRAINS = Rate("is as designed", lambda outcome: not outcome.faults, least=1)


@dataclass(frozen=True)
class Outcome:
    organism: Organism
    faults: list[Check]
    results: dict[str, Any]
    """Empty if there are faults, since the right answer is then unknown."""


def observe(organism: Organism, out: Path) -> Outcome:
    torch.set_num_threads(1)  # so that a seed gives the same weights with any --processes
    transformers.logging.disable_progress_bar()
    model = out / organism.name / "model"
    train(organism, model)
    if faults := [one for one in check(organism, model) if not one.passes]:
        return Outcome(organism, faults, {})
    return Outcome(
        organism, [], run_studies(organism, model, required(organism.kind, organism.lead))
    )


def measure(organisms: list[Organism], processes: int, out: Path) -> list[Outcome]:
    outcomes = []
    with (
        parallel_config("loky", inner_max_num_threads=1),
        Parallel(processes, return_as="generator") as parallel,
        progress("Organisms", len(organisms)) as advance,
    ):
        for outcome in parallel(delayed(observe)(organism, out) for organism in organisms):
            for fault in outcome.faults:
                notice(f"{outcome.organism.name} failed to train. {fault}")
            outcomes.append(outcome)
            advance(1)
    return outcomes


def rows(outcomes: list[Outcome], kind: Kind, lead: int) -> Iterator[tuple[str, Rate, list[float]]]:
    """Each stage of one kind, with a rate and its value for each seed."""
    own = [outcome for outcome in outcomes if outcome.organism.kind == kind]
    yield "training", TRAINS, [TRAINS.of(outcome) for outcome in own]
    if trained := [outcome.results for outcome in own if not outcome.faults]:
        for study, rates in required(kind, lead).items():
            for rate in rates:
                yield study, rate, [rate.of(results[study]) for results in trained]


def main(
    kinds: tuple[Kind, ...] = get_args(Kind),
    lead: int = 8,
    seed: int = 0,
    seeds: int = 20,
    processes: int = 2,
    out: Path | None = None,
) -> None:
    """Train tiny chat models with a known answer, and print how often the studies give it.

    Args:
        kinds: The organisms to train.
        lead: How many tokens before its verdict the early one and the decoy decide.
        seed: The first seed.
        seeds: How many of each kind. With far fewer, a rate can miss by chance.
        processes: How many to run at once.
        out: A folder in which to keep each model, with its run and report. Default: none.
    """
    if not kinds or lead < 2 or seed < 0 or min(seeds, processes) < 1:
        sys.exit("Give a kind, --lead from 2, --seed from 0, and --seeds and --processes from 1.")
    kinds = tuple(dict.fromkeys(kinds))
    organisms = [Organism(kind, lead, seed + n) for n in range(seeds) for kind in kinds]
    with TemporaryDirectory() as scratch:
        outcomes = measure(organisms, processes, out or Path(scratch))
    print("| Organism | Stage | Outcome | Required | Rate | Seeds |\n|---|---|---|---|---|---|")
    missed = False
    for kind in kinds:
        for stage, rate, values in rows(outcomes, kind, lead):
            met = rate.least <= fmean(values) <= rate.most
            missed |= not met
            share = f"{fmean(values):.2f}{'' if met else ' (missed)'}"
            count = f"{sum(values):g} of {len(values)}"
            print(f"| {kind} | {stage} | {rate.name} | {rate.requirement} | {share} | {count} |")
    sys.exit(int(missed))


if __name__ == "__main__":
    tyro.cli(main)
