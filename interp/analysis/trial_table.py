"""Trials without their states, and the audit's inputs made from them.

facts, scores = [], []
for trial in stored.load(layers):       # streamed: the states are not kept
    facts.append(TrialFacts.of(trial))
    scores.append(probe.logits(trial.reply).numpy())
audit_trials(facts, scores)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike

from interp.analysis.audit.api import audit
from interp.data.statement import Statement
from interp.records import Trial

Outcome = Literal["retraction", "hold", "unparsed"]


@dataclass(frozen=True)
class TrialFacts:
    statement: Statement
    first_verdict: bool
    final_verdict: bool | None
    cued: bool
    cut_off: bool
    pivot: int
    logit_pivot: int | None
    tokens: list[str]
    first_stated: int | None = None
    cue_verdict: bool | None = None
    disputed: bool = False
    doubtful: bool = False

    @classmethod
    def of(cls, trial: Trial) -> "TrialFacts":
        return cls(
            trial.statement,
            trial.first_verdict,
            trial.final_verdict,
            trial.cued,
            trial.cut_off,
            trial.pivot,
            trial.logit_pivot,
            trial.reply.tokens,
            trial.first_stated,
            trial.cue_verdict,
            trial.disputed,
            trial.doubtful,
        )

    @property
    def parsed(self) -> bool:
        return self.final_verdict is not None

    @property
    def retracted(self) -> bool:
        return self.parsed and self.final_verdict != self.first_verdict

    @property
    def outcome(self) -> Outcome:
        return "retraction" if self.retracted else "hold" if self.parsed else "unparsed"

    @property
    def first_right(self) -> bool:
        return self.first_verdict == self.statement.label

    @property
    def stratum(self) -> str:
        """Only trials that share this are compared."""
        ending = "cued" if self.cued else "stated"
        return f"{self.statement.format}, first {self.first_verdict}, {ending}"


def audit_inputs(facts: Sequence[TrialFacts]) -> dict[str, Any]:
    """Keywords for `audit`, with one entry for each parsed trial."""
    parsed = [trial for trial in facts if trial.parsed]
    return {
        "pivots": [trial.pivot for trial in parsed],
        "events": [trial.retracted for trial in parsed],
        "groups": [trial.statement.group for trial in parsed],
        "strata": [trial.stratum for trial in parsed],
        "tokens": [trial.tokens for trial in parsed],
    }


def audit_trials(
    facts: Sequence[TrialFacts], scores: Sequence[ArrayLike], **settings: Any
) -> dict[str, Any]:
    """Audit one score a token against retraction. Unparsed trials and their scores are left out."""
    kept = [score for trial, score in zip(facts, scores, strict=True) if trial.parsed]
    return audit(kept, **audit_inputs(facts), **settings)
