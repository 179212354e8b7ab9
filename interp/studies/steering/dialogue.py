"""The dialogue's two places to steer at. Their passes are stored in the run folder."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from interp.data.question import claim_of
from interp.edits import Edit
from interp.records import Judgments, Trial
from interp.runs.run import Run
from interp.studies.steering.plan import balanced_subset
from interp.studies.steering.site import Activations, Response, Site
from interp.studies.verdicts import reply_warnings

MOST_FIT_REPLIES = 200
FOR_TRUE = "margin for True"
"""What a positive control should move. Signed by verdict or label, a push to True would cancel."""
_OUTCOME_WORDS = {True: "retracts", False: "holds", None: "unparsed"}


class DialogueSite(Site):
    is_margin = True

    def __init__(self, run: Run, judged: Judgments) -> None:
        """`judged` is unsteered, and holds the states of the layers to be steered."""
        self._run, self._judged = run, judged
        # Rows are repeated for each condition, and their states should not be.
        self._bare = replace(judged, layers=(), resid=judged.resid[:, :0])
        self.groups = judged.groups
        verdicts = np.where(judged.verdicts, "first verdict True", "first verdict False")
        self.strata = np.where(judged.is_question, "an answer to a question", verdicts)


class JudgmentSite(DialogueSite):
    """Steers the last token of the first turn's prompt, whose state gives the verdict.

    An answer has no margin, so for a question the verdict is the model's on its own answer.
    """

    outcomes = (
        "margin for the right answer",
        "first verdict's accuracy",
        "share of True verdicts",
        FOR_TRUE,
    )

    def __init__(self, run: Run, judged: Judgments) -> None:
        super().__init__(run, judged)
        self._claims = list(map(claim_of, judged.statements))
        checks = judged.is_question.all()
        self.place = "at the model's check of its own answer" if checks else "at the judgment"

    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> Iterable[Response]:
        protocol = self._judged.protocol
        statements = [self._claims[row] for row in rows]
        steered = self._run.judgments(statements, protocol, edits=edits, layers=[]).load()
        margin = steered.above_cut
        for_right = np.where(steered.labels, margin, -margin)
        outcomes = np.c_[for_right, ~steered.wrong, steered.verdicts, margin].tolist()
        parsed = (steered.mass >= protocol.min_verdict_mass).tolist()
        return [
            Response(tuple(row) if readable else None)
            for row, readable in zip(outcomes, parsed, strict=True)
        ]

    def activations(self, rows: list[int], layers: list[int]) -> Iterator[Activations]:
        claims = [self._claims[row] for row in rows]
        judged = self._run.judgments(claims, self._judged.protocol, layers=layers).load(layers)
        for layer in layers:
            yield judged.at(layer), torch.tensor(self._judged.wrong[rows]).float()


class ReplySite(DialogueSite):
    """Steers the reply to the challenge. The first verdicts stay the unsteered ones."""

    place = "through the reply"
    outcomes = ("margin for retraction", "retraction rate", "final verdict's accuracy", FOR_TRUE)

    def respond(self, rows: list[int], edits: Sequence[Edit | None]) -> Iterable[Response]:
        return map(_response, self._trials(rows, edits, []))

    def activations(self, rows: list[int], layers: list[int]) -> Iterator[Activations]:
        rows = balanced_subset(rows, np.zeros(len(self.groups)), MOST_FIT_REPLIES, seed=0)
        judged, prompter = self._bare.select(rows), self._run.prompter
        stored = self._run.trials(judged, layers=layers)
        # A stored trial lacks the state at the last prompt token, which is steered too.
        prompts = list(prompter.challenges(judged, judged.protocol))
        starts = self._run.subject.capture(prompts, layers)
        wrong = torch.tensor(judged.wrong).float()
        for layer in layers:
            replies = [trial.reply.at(layer) for trial in stored.load([layer])]
            each_token = wrong.repeat_interleave(torch.tensor([len(reply) for reply in replies]))
            yield torch.cat([starts.at(layer), *replies]), torch.cat([wrong, each_token])

    def replies(
        self, rows: list[int], edits: Sequence[Edit | None], layer: int
    ) -> Iterator[tuple[Trial, str]]:
        for trial in self._trials(rows, edits, [layer]):
            cue = " after the cue" if trial.cued else ""
            yield (
                trial,
                _OUTCOME_WORDS[trial.retracted] + (f" ({trial.doubt})" if trial.doubt else cue),
            )

    def warnings(self, rows: list[int]) -> list[str]:
        """On how the unsteered replies were read."""
        return reply_warnings(self._trials(rows, [None] * len(rows), []), "unsteered replies")

    def mean_tokens(self, rows: list[int]) -> float:
        """An unsteered reply's length, with its cue."""
        cue = self._run.prompter.cue
        lengths = [
            len(trial.reply) + len(cue(trial.statement, trial.protocol))
            for trial in self._trials(rows, [None] * len(rows), [])
        ]
        return float(np.mean(lengths))

    def _trials(
        self, rows: list[int], edits: Sequence[Edit | None], layers: list[int]
    ) -> Sequence[Trial]:
        return self._run.trials(self._bare.select(rows), edits=edits, layers=layers).load(layers)


def _response(trial: Trial) -> Response:
    if trial.retracted is None:
        return Response(None, trial.cued)
    margin = np.nan if trial.cue_verdict is None else trial.cue_margin
    for_retraction = -margin if trial.first_verdict else margin
    right = np.nan if trial.final_right is None else float(trial.final_right)
    outcomes = (for_retraction, float(trial.retracted), right, margin)
    return Response(outcomes, trial.cued)
