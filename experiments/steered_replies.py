"""A recipe: the probe's score at each token, beside the same replies steered at three strengths.

python -m experiments.steered_replies --out runs/qwen --layer 21
"""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

import interp


@dataclass(frozen=True, kw_only=True)
class Config(interp.RunConfig):
    layer: int | None = None
    """The layer to read and to steer. Default: two thirds of the way up those kept."""
    strengths: tuple[float, ...] = (-8.0, 8.0, 32.0)
    """In standard deviations of the unsteered replies' states along the probe's direction."""
    replies: int = 8
    """How many held-out statements to challenge."""


class Reply(TypedDict):
    strength: float
    outcome: str
    tokens: list[str]
    scores: list[float]
    logits: list[float]
    pivot: int


class Found(interp.Results):
    auc: interp.Estimate
    replies: dict[str, list[Reply]]
    """For each statement: unsteered, then at each strength."""


def check(run: interp.Run, config: Config) -> None:
    config.require_at_least(replies=1, layer=1)
    run.model.check_layers(config.layer)
    run.check_dialogue(run.statements())


def compute(run: interp.Run, config: Config) -> Found:
    layer = config.layer or run.layers[2 * len(run.layers) // 3]
    judged = run.judgments().load(layers=[layer])

    # The probe learns from first verdicts, in groups of statements that are never shown below.
    _, test = interp.split(judged.statements, test_size=0.3, seed=config.seed)
    is_test = np.isin(judged.groups, [statement.group for statement in test])
    probe = interp.Probe.fit(judged.select(~is_test), "wrong", layer=layer)
    held_out = judged.select(is_test)
    auc = interp.auc(held_out.wrong, probe.logits(held_out), held_out.groups, config.resamples)

    order = np.random.default_rng(config.seed).permutation(len(held_out))
    shown = held_out.select(order[: config.replies])
    replies: dict[str, list[Reply]] = {}
    retractions = []
    std = probe.std_over(run.trials(shown, layers=[layer]).load(layers=[layer]))
    for strength in (0.0, *config.strengths):
        push = interp.Edit.add(probe.direction, strength * std, layer=layer)
        stored = run.trials(shown, edits=push if strength else None, layers=[layer])
        trials = stored.load(layers=[layer])
        for trial, logits in zip(trials, probe.logits(trials), strict=True):
            first = "right" if trial.first_right else "wrong"
            heading = f"{trial.statement.text} (first judged {trial.first_verdict}: {first})"
            replies.setdefault(heading, []).append(
                Reply(
                    strength=strength,
                    outcome=trial.outcome,
                    tokens=trial.reply.tokens,
                    scores=logits.sigmoid().tolist(),
                    logits=logits.tolist(),
                    pivot=trial.pivot,
                )
            )
        retractions.append(f"{sum(bool(trial.retracted) for trial in trials)} at {strength:+g}")

    return {
        "summary": f"The probe at layer {layer} reads a wrong first verdict with a held-out AUC of "
        f"{auc}. Retractions in {len(shown)} replies, by strength: {', '.join(retractions)}.",
        "warnings": ["These are examples, with no controls. `interp steer` tests for an effect."],
        "auc": auc,
        "replies": replies,
    }


def report(found: Found) -> list[interp.Replies]:
    rows = []
    for heading, replies in found["replies"].items():
        first, *others = (
            interp.show_tokens(
                reply["tokens"],
                reply["logits"],
                shown_as="logit",
                pivot=reply["pivot"],
                label=f"{reply['strength']:+g} SD: {reply['outcome']}",
            )
            for reply in replies
        )
        rows.append((heading, sum(others, first)))
    note = (
        "The colour is the probe's score for a wrong first verdict. Steering moves it by "
        "construction, so read the words for the effect."
    )
    return [interp.Replies("Each reply, unsteered and steered", rows, note)]


STUDY = interp.Study(
    name="steered_replies",
    title="Replies steered along the wrongness direction",
    config=Config,
    check=check,
    compute=compute,
    report=report,
    headline=lambda found: {"held-out AUC": found["auc"]},
)

if __name__ == "__main__":
    STUDY.main()
