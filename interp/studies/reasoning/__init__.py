"""The reasoning study: when does a model's own solution show that it is going wrong?"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from interp.config.studies import ReasoningConfig
from interp.data.splits import limited
from interp.errors import InputError
from interp.model.passes import Layers
from interp.model.stored import Stored
from interp.probes.linear import NotFittable
from interp.progress import notice
from interp.results import Found
from interp.run import Run
from interp.scorers.evaluate import HeldOutScores
from interp.scorers.scorer import Scorer, layers_of
from interp.scorers.steps import StepProbe, Words
from interp.sections.reasoning import (
    CONFIDENCE,
    EXIT_PROBE,
    FREE_SIGNALS,
    PROBE,
    WORDS,
    counted,
    summary,
)
from interp.solution import Solution
from interp.studies.reasoning.exits import early_exit, settled_step, settling
from interp.studies.reasoning.signals import ByStep, Graded, free_signals
from interp.studies.reasoning.telling import picking, telling, tested_steps
from interp.studies.reasoning.view import token_view
from interp.studies.wrongness import given_scorers

FIRST_PROBLEMS = 16
"""These are solved before the others, so that unsuitable data show early."""
PROBE_NAMES = ("wrong", "settled", "attention", "all-layers")


def check(run: Run, config: ReasoningConfig) -> None:
    """Refuse bad settings and statements, and say what the solutions will cost."""
    if not config.data:
        raise InputError("Give --data a file of questions with their answers, such as GSM8K's.")
    run.model.check_layers(config.layer)
    run.plan.solutions(run.statements(), config, _kept_layers(run, config))


def compute(run: Run, config: ReasoningConfig) -> Found:
    """Sample and grade solutions, force an answer at each step, and test each signal."""
    questions, layer = run.statements(), config.fixed_layer(run.layers)
    if len(first := limited(questions, FIRST_PROBLEMS, config.seed)) < len(questions):
        notice(f"So far: {counted(_counts(_solve(run, config, first).record, config))}")
    stored = _solve(run, config, questions)
    found = _counts(stored.record, config) | {"layer": layer, "thinking": config.thinking}
    items = _items(stored.record)
    run.delete_probes([f"reasoning-{name}" for name in PROBE_NAMES])
    if not (found["right"] and found["wrong"]):
        run.save_token_view("reasoning", token_view(stored.record, None, {}, layer))
        found |= {"conclusion": "not_testable", "early_exit": {}}
        return found | {"summary": summary(found), "warnings": [], "items": items}

    numbers = [number for number, one in enumerate(stored.record) if one.right is not None]
    early = run.forced_answers([stored.record[number] for number in numbers]).record
    graded, warnings = Graded(stored, numbers, early, config), _left_out(found)
    scores = _held_out(run, graded, _scorers(run, config, graded), warnings)
    settled, steps = scores.pop(EXIT_PROBE, None), tested_steps(graded)
    tested = {name: own for name, own in scores.items() if name != WORDS}
    baselines = free_signals(graded) | {name: own for name, own in scores.items() if name == WORDS}
    signals = telling(graded, steps, tested, baselines, fitted=scores)
    found |= {
        "conclusion": signals[PROBE]["conclusion"] if PROBE in tested else "not_testable",
        "steps": steps,
        "scorers": {name: signals[name] for name in tested},
        "baselines": {name: signals[name] for name in baselines},
        "settled": settling(graded),
        "early_exit": early_exit(graded, settled),
        "picking": picking(graded, tested | baselines, fitted=scores),
    }
    exits = {EXIT_PROBE: settled} if settled else {}
    shown = scores | {CONFIDENCE: baselines[CONFIDENCE]} | exits  # those that are log odds
    run.save_token_view("reasoning", token_view(stored.record, graded, shown, layer))
    columns: dict[str, Any] = {"fold": graded.labelled.folds}
    columns |= {"settled_step": [*map(settled_step, early)], "forced": [e.given for e in early]}
    columns |= {f"{name} scores": own for name, own in (tested | baselines | exits).items()}
    items = items.join(pd.DataFrame(columns, index=numbers))
    return found | {"summary": summary(found), "warnings": warnings, "items": items}


def _kept_layers(run: Run, config: ReasoningConfig) -> Layers:
    """Those that the scorers read, unless --layers asks for more."""
    needed = {config.fixed_layer(run.layers), *(config.layers or ())}
    for name, scorer in given_scorers(run, config).items():
        if name in (PROBE, EXIT_PROBE, WORDS, *FREE_SIGNALS):
            raise InputError(f"A built-in scorer is called {name}. Give yours another `name`.")
        needed.update(layers_of(scorer, run.layers))
    return tuple(sorted(needed))


def _solve(
    run: Run, config: ReasoningConfig, questions: Sequence[Any]
) -> Stored[Sequence[Solution]]:
    sampling = config.samples, config.sample_temperature
    return run.solutions(questions, *sampling, _kept_layers(run, config), config.step_tokens)


def _counts(solutions: Sequence[Solution], config: ReasoningConfig) -> Found:
    grades = np.array([one.right for one in solutions], dtype=float).reshape(-1, config.samples)
    unfinished = sum(one.cut_off for one in solutions)
    return {
        "problems": len(grades),
        "samples": config.samples,
        "right": int((grades == 1).sum()),
        "wrong": int((grades == 0).sum()),
        "unfinished": unfinished,
        "unread": int(np.isnan(grades).sum()) - unfinished,
        "mixed_problems": int(((grades == 1).any(axis=1) & (grades == 0).any(axis=1)).sum()),
        "max_new_tokens": config.working_protocol().max_new_tokens,
        "mean_tokens": float(np.mean([len(one.tokens) for one in solutions])),
    }


def _left_out(counts: Found) -> list[str]:
    unfinished = (
        f"{counts['unfinished']} of the solutions reached the limit of {counts['max_new_tokens']} "
        "tokens. Those have no grade, so every figure is of shorter ones. Raise --max-new-tokens."
    )
    unread = f"{counts['unread']} of the solutions gave no answer to grade. Those are left out."
    return [unfinished] * bool(counts["unfinished"]) + [unread] * bool(counts["unread"])


def _scorers(run: Run, config: ReasoningConfig, graded: Graded) -> dict[str, Scorer]:
    layer, method = config.fixed_layer(run.layers), config.probe_method
    is_settled = [np.arange(1, len(one.prefixes)) >= settled_step(one) for one in graded.early]
    return {
        PROBE: StepProbe(layer, "wrong", method),
        **given_scorers(run, config),
        WORDS: Words([one.question.as_asked for one in graded.solutions]),
        EXIT_PROBE: StepProbe(layer, "settled", method, is_settled),
    }


def _held_out(
    run: Run, graded: Graded, scorers: Mapping[str, Scorer], warnings: list[str]
) -> dict[str, ByStep]:
    """The scores of each scorer that can be fitted. Our probes are fitted to all, and saved."""
    scores = {}
    for name, scorer in scorers.items():
        held_out = HeldOutScores(name, scorer, graded.labelled)
        try:
            scores[name] = held_out.of_every_reply()
        except NotFittable as reason:
            warnings.append(f"In some fold, {reason}.")
        else:
            held_out.save(run.probes, "reasoning")
    return scores


def _items(solutions: Sequence[Solution]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "question": one.question.text,
            "reference": one.question.answer,
            "group": one.question.group,
            "seed": one.seed,
            "solution": one.text,
            "given": one.given,
            "right": one.right,
            "unfinished": one.cut_off,
            "tokens": len(one.tokens),
            "steps": len(one),
        }
        for one in solutions
    ).astype({"right": "boolean"})
