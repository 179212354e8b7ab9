"""What a scorer is, and the checks that a user's own must pass."""

import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from interp.arguments import plain
from interp.config.model import ModelId
from interp.config.user_code import user_code
from interp.errors import InputError
from interp.records import Rollout

Scores = Float[np.ndarray, "token"]
ROUNDING = 1e-3
"""A score may move by this share of a reply's largest when the reply is cut short."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Reply(Rollout):
    """A reply as a scorer gets it, with nothing that says how it ends."""

    number: int
    """Its place among the study's replies."""
    first_verdict: bool

    def up_to(self, length: int) -> "Reply":
        """Its first tokens alone."""
        per_token = ("resid", "token_ids", "tokens", "entropy", "margin")
        return replace(self, **{name: getattr(self, name)[:length] for name in per_token})


class Scorer(typing.Protocol):
    """Any object with these. It is copied for each fold before it is fitted.

    It may also have `layers`, the layers whose states it reads, which are otherwise all those kept.
    Built-in scorers may have a `target` of "wrong", to learn wrong first answers and not
    retractions, or of None, to learn nothing.
    """

    def fit(self, replies: Sequence[Reply], labels: Bool[np.ndarray, "reply"]) -> Any:
        """Learn from replies that end before their answer is given away. None of them is empty."""

    def score(self, reply: Reply) -> Any:
        """A number for each token, from that token and earlier ones."""


def own_scorers(setting: Any, model: ModelId, kept: Sequence[int]) -> dict[str, Scorer]:
    """By name, the scorers that `--scorer` gives: classes, objects, or either as FILE.py:NAME."""
    is_several = isinstance(setting, Iterable) and not isinstance(setting, str)
    scorers = {}
    for given in setting if is_several and not hasattr(setting, "fit") else [setting]:
        found = user_code(given, "scorer")
        scorer = found() if isinstance(found, type) else found
        name = given.rpartition(":")[2] if isinstance(given, str) else type(scorer).__name__
        name = str(getattr(scorer, "name", name))
        if lacking := [one for one in ("fit", "score") if not callable(getattr(scorer, one, None))]:
            raise InputError(
                f"The scorer {name} has no method `{lacking[0]}`. It needs fit(replies, labels) "
                "and score(reply)."
            )
        if absent := {*model.check_layers(getattr(scorer, "layers", kept))} - {*kept}:
            raise InputError(f"The scorer {name} reads layer {min(absent)}. Add it to --layers.")
        if name in scorers:
            raise InputError(f"Two scorers are called {name}. Give one another `name`.")
        scorers[name] = scorer
    return scorers


def checked_scores(name: str, scorer: Scorer, reply: Reply, cuts: Iterable[int]) -> Scores:
    """The reply's scores. They must stay the same when it is cut short at each of `cuts`."""
    whole = _scores(name, scorer, reply)
    for cut in (cut for cut in cuts if 0 < cut < len(reply)):
        moved = np.abs(_scores(name, scorer, reply.up_to(cut)) - whole[:cut])
        if moved.max() > ROUNDING * np.abs(whole).max():
            raise InputError(
                f"The scorer {name} reads later tokens, or is random: its score for token "
                f"{moved.argmax()} changes when the reply is cut to {cut} tokens. It could then "
                "see the answer. Score each token from that token and earlier ones alone."
            )
    return whole


def _scores(name: str, scorer: Scorer, reply: Reply) -> Scores:
    given = scorer.score(reply) if len(reply) else []
    try:
        scores = np.array(plain(given), dtype=float)
    except (TypeError, ValueError):
        scores = np.array(np.nan)
    if scores.shape != (len(reply),) or not np.isfinite(scores).all():
        raise InputError(
            f"For a reply of {len(reply)} tokens, the scorer {name} gave {repr(given)[:80]}. "
            "Return one finite number for each token."
        )
    return scores
