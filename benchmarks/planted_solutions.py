"""How often the reasoning study finds a planted step, and how often it finds one that is not there.

python -m benchmarks.planted_solutions --seeds 200
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import torch
import tyro
from scipy.special import expit

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.config.studies import ReasoningConfig
from interp.data.question import Question
from interp.model.stored import Stored
from interp.probes.linear import NotFittable
from interp.results import Found
from interp.scorers.evaluate import HeldOutScores
from interp.scorers.steps import StepProbe
from interp.solution import Solution
from interp.stats.estimate import above
from interp.studies.reasoning.signals import Graded
from interp.studies.reasoning.telling import telling, tested_steps

WIDTH, PLANTED_STEP = 32, 4
MODEL = ModelId("planted", "0", "float32", "float32", 2, WIDTH)
CONFIG = ReasoningConfig(resamples=400)


@dataclass(frozen=True)
class Case:
    """In every case the states show how hard each problem is, and wrong solutions run longer."""

    problems: int
    signal: float = 0.0
    """How far wrong solutions' states move from the planted step on, in standard deviations."""
    baseline_knows: bool = False
    """Whether a baseline is that very coordinate of the states."""


CASES = {
    "No step, 20 problems": Case(20),
    "No step, 100 problems": Case(100),
    "Step 4, 100 problems": Case(100, 2.0),
    "A weaker step 4, 100 problems": Case(100, 1.0),
    "Step 4, which a baseline reads too": Case(100, 2.0, True),
}


def solutions_of(case: Case, rng: np.random.Generator) -> list[Solution]:
    solutions = []
    for problem in range(case.problems):
        about = rng.normal(size=WIDTH)
        for wrong in rng.random(CONFIG.samples) < expit(1.5 * about[1]):
            steps = 4 + rng.poisson(3 + wrong)
            states = 3 * about * (np.arange(WIDTH) > 0) + rng.normal(size=(steps, WIDTH))
            states += rng.normal(size=WIDTH) / 2  # a solution's steps are alike
            states[PLANTED_STEP - 1 :, 0] += case.signal * wrong
            question = Question(f"{problem}?", "1").answered(not wrong, reply="", given="")
            solution = Solution(
                model=MODEL,
                layers=(1,),
                resid=torch.from_numpy(states).float()[:, None],
                question=replace(question, token_ids=[0] * steps),
                protocol=Protocol(),
                prompt_ids=[],
                starts_thinking=False,
                tokens=["x"] * steps,
                ends=[*range(1, steps + 1)],
                entropy=torch.ones(steps),
                log_probability=torch.ones(steps),
            )
            solutions.append(solution)
    return solutions


def study(case: Case, seed: int) -> Found:
    """What the study says of the probe."""
    solutions = solutions_of(case, rng := np.random.default_rng(seed))
    graded = Graded(Stored(MODEL, (1,), lambda _: solutions), [*range(len(solutions))], [], CONFIG)
    probe = HeldOutScores("probe", StepProbe(1, "wrong", "logistic"), graded.labelled)
    baseline = [
        one.at(1)[:, 0].numpy() if case.baseline_knows else rng.normal(size=len(one))
        for one in solutions
    ]
    scores, steps = {"probe": probe.of_every_reply()}, tested_steps(graded)
    return telling(graded, steps, scores, {"baseline": baseline}, fitted=scores)["probe"]


def rates(case: Case, seeds: int) -> dict[str, float]:
    counts = Counter[str]()
    for seed in range(seeds):
        try:
            found = study(case, seed)
        except NotFittable:
            continue
        step = found["first_step"] or np.inf
        counts.update(
            {
                "tested": found["conclusion"] != "not_testable",
                "any signal": found["conclusion"] in ("probe_ahead", "not_separated"),
                "too early": step < PLANTED_STEP,
                "step 4": step == PLANTED_STEP,
                "probe_ahead": found["conclusion"] == "probe_ahead",
                "pooled above chance": above(found["pooled_at_end"]),
            }
        )
    return {name: int(count) / seeds for name, count in counts.items()}


def main(seeds: int = 200) -> None:
    for name, case in CASES.items():
        shares = (f"{what} {share:.1%}" for what, share in rates(case, seeds).items())
        print(f"{name}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
