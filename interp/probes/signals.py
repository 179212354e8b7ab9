"""The signals from which a wrong first answer may be told: probes, and numbers that need none."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from interp.config.protocol import ProbeAt
from interp.records import Judgments

Scores = Float[np.ndarray, "*row"]
Reads = Literal["confidence", "log_probability", "last_word_log_probability", "wrong", "truth"]

NAMES: dict[Reads, str] = {
    "confidence": "the model's own confidence",
    "log_probability": "the claim's log-probability",
    "last_word_log_probability": "the last word's log-probability",
    "wrong": "a wrongness probe",
    "truth": "a truth probe",
}
PLACES: dict[ProbeAt, str] = {
    "item": "the item's last token",
    "turn_end": "the end of the user's turn",
    "before": "the judgment",
    "answer": "the answer's tokens",
}


@dataclass(frozen=True)
class Signal:
    """One of the numbers in `Judgments`, or with a `place` a probe for a target."""

    reads: Reads
    place: ProbeAt | None = None

    @property
    def name(self) -> str:
        return NAMES[self.reads] + (f" at {PLACES[self.place]}" if self.place else "")

    def labels(self, judged: Judgments) -> Bool[np.ndarray, "row"]:
        """What a probe learns."""
        return judged.wrong if self.reads == "wrong" else judged.labels

    def scores(self, judged: Judgments, logits: Scores | None = None) -> Scores:
        """Higher where the first answer is likelier to be wrong. A probe needs its `logits`.

        Evidence that a claim is true counts against a verdict of False, and for one of True.
        """
        values = np.asarray(getattr(judged, self.reads) if logits is None else logits, float)
        if self.reads in ("wrong", "confidence"):
            return values if self.reads == "wrong" else -values
        return np.where(judged.verdicts, -values, values)


def signals_of(judged: Judgments, places: Iterable[ProbeAt]) -> list[Signal]:
    """Those that these judgments have at these places. The ones that need no probe come first."""
    numbers: list[Reads] = ["confidence", "log_probability"]
    targets: list[Reads] = ["wrong"]
    if len(judged.chosen):  # for written answers, these would only repeat the others
        numbers, targets = [*numbers, "last_word_log_probability"], ["truth", *targets]
    known = [
        name for name in numbers if np.isfinite(np.asarray(getattr(judged, name), float)).all()
    ]
    return [*map(Signal, known), *(Signal(name, place) for name in targets for place in places)]
