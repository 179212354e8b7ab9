"""The reasoning study's token view: the solutions to each problem, with a score for each step."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from interp.results import Found
from interp.sections.reasoning import CONFIDENCE, EXIT_PROBE
from interp.solution import EarlyAnswers, Solution
from interp.studies.reasoning.exits import settled_step
from interp.studies.reasoning.signals import ByStep, Graded
from interp.studies.token_view import MOST_TRIALS, series
from interp.tasks.kinds import task_of

MEANINGS = {
    EXIT_PROBE: "Higher means that the answer is more likely to be settled by this step.",
    CONFIDENCE: "Higher means that the model is less sure of its answer when it is stopped here.",
}


def token_view(
    solutions: Sequence[Solution], graded: Graded | None, scores: Mapping[str, ByStep], layer: int
) -> Found:
    """Problems that have both a wrong and a right solution come first."""
    numbers = range(len(solutions))
    problems = [[*own] for _, own in groupby(numbers, lambda n: solutions[n].question.unanswered)]
    problems.sort(key=lambda own: not {True, False} <= {solutions[n].right for n in own})
    shown = [(item, n) for item, own in enumerate(problems) for n in own][:MOST_TRIALS]
    place = {number: at for at, number in enumerate(graded.numbers if graded else ())}
    places = [place.get(number) for _, number in shown]
    trials = [
        _described(solutions[number], graded.early[at] if graded and at is not None else None)
        | {"row": number, "item": item}
        for (item, number), at in zip(shown, places, strict=True)
    ]
    folds = [0 if graded is None or at is None else int(graded.labelled.folds[at]) for at in places]
    every = [
        series(name, layer, (None if at is None else own[at] for at in places), 0, about, folds)
        for name, own in scores.items()
        for about in [MEANINGS.get(name, "Higher means more like a wrong solution.")]
    ]
    unscored = [series("none", layer, [None] * len(shown), 0, "No score could be fitted.")]
    return {
        "in_steps": True,
        "default_layer": layer,
        "trials": trials,
        "series": every or unscored,
        "n_trials": len(solutions),
    }


def _described(solution: Solution, early: EarlyAnswers | None) -> Found:
    task, grade = solution.task, {True: "right", False: "wrong", None: "ungraded"}[solution.right]
    about = [f"it answers {solution.given}"] * bool(solution.given) + [task.truth_in_words()]
    forced = ", ".join(one or "none" for one in early.given) if early else ""
    asked = task_of(solution.question, solution.protocol).opening()
    return {
        "statement": solution.question.as_asked,
        "format": solution.question.format,
        "outcome": "unfinished" if solution.cut_off else grade,
        "about": about,
        "before": [(one["role"].capitalize(), one["content"]) for one in asked],
        "tokens": solution.steps,
        "commitment": early and max(settled_step(early) - 1, 0),
        "after": [("Forced answers, from the start", forced)] if early else [],
    }
