"""What a scorer is, and the checks that a user's own must pass."""

import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.arguments import as_ints, plain
from interp.config.model import ModelId
from interp.config.user_code import user_code
from interp.errors import InputError, naming
from interp.probes.pooling import AllLayersProbe, AttentionProbe
from interp.records import Rollout, States

Labels = Bool[np.ndarray, "_reply"]
Scores = Float[np.ndarray, "token"]
LOOKAHEAD_TOLERANCE = 1e-4
"""When a reply is cut short, rounding may move a score by this share of its own size and of the
spread of all scores."""
FULLY_CHECKED = 2
"""How many replies of each fold are also cut after 1, 2, 4, 8 ... tokens."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Reply(Rollout):
    """A reply as a scorer gets it, with nothing that says how it ends.

    In a solution, or a reply with marked steps, each row and each of the `tokens` is a whole step.
    """

    number: int
    """Its index among the study's replies."""
    first_verdict: bool

    @classmethod
    def of(
        cls,
        number: int,
        states: States,
        tokens: list[str],
        token_ids: list[int],
        entropy: Float[Tensor, "token"] | None = None,
    ) -> "Reply":
        """A reply that follows no verdict, and so has no margins."""
        unknown = torch.full([len(tokens)], torch.nan)
        return cls(
            number=number,
            model=states.model,
            layers=states.layers,
            resid=states.resid,
            tokens=tokens,
            token_ids=token_ids,
            entropy=unknown if entropy is None else entropy,
            margin=unknown,
            prompt_margin=np.nan,
            cut_off=False,
            first_verdict=True,
        )

    def up_to(self, length: int | None) -> "Reply":
        """A copy of its first tokens, from which the later ones cannot be reached."""
        per_token = {name: getattr(self, name)[:length] for name in ("token_ids", "tokens")}
        # In NumPy, since torch would wake its threads for each of these small copies.
        tensors: dict[str, Any] = {
            name: torch.from_numpy(getattr(self, name).numpy()[:length].copy())
            for name in ("resid", "entropy", "margin")
        }
        return replace(self, **per_token, **tensors)


class Scorer(typing.Protocol):
    """Any object with these. It is copied for each fold before it is fitted.

    It may also have `layers`, the layers whose states it reads, which are otherwise all those kept.
    Some built-in scorers have an `alarm_level` other than 0, or say with `learns_to_tell` that they
    learn "wrong" first answers, or None, in place of "retraction".
    """

    def fit(self, replies: Sequence[Reply], labels: Labels) -> Any:
        """Learn from replies that end before their answer is given away. None of them is empty."""

    def score(self, reply: Reply) -> Any:
        """A number for each token, from that token and earlier ones."""


def user_scorers(
    setting: Any, model: ModelId, kept: Sequence[int], layer: int, seed: int
) -> dict[str, Scorer]:
    """By name, the scorers that `--scorer` gives: classes, objects, either as FILE.py:NAME, or the
    names of the pooling probes. The one for attention then reads `layer`."""
    ours = {one.name: one for one in (AttentionProbe([layer], seed), AllLayersProbe(kept, seed))}
    is_several = isinstance(setting, Iterable) and not isinstance(setting, str)
    scorers = {}
    for given in setting if is_several and not hasattr(setting, "fit") else [setting]:
        scorer = _instance(ours[given] if given in [*ours] else user_code(given, "scorer"))
        name = given.rpartition(":")[2] if isinstance(given, str) else type(scorer).__name__
        name = str(getattr(scorer, "name", None) or name)
        if lacking := [one for one in ("fit", "score") if not callable(getattr(scorer, one, None))]:
            raise InputError(
                f"The scorer {name} has no method `{lacking[0]}`. It needs fit(replies, labels) "
                "and score(reply)."
            )
        with naming(f"The scorer {name}'s `layers` must be the numbers of those that it reads"):
            layers = model.check_layers(layers_of(scorer, kept))
        if absent := {*layers} - {*kept}:
            raise InputError(f"The scorer {name} reads layer {min(absent)}. Add it to --layers.")
        if name in scorers:
            raise InputError(f"Two scorers are called {name}. Give one another `name`.")
        scorers[name] = scorer
    return scorers


def layers_of(scorer: Scorer, kept: Sequence[int]) -> tuple[int, ...]:
    """The layers whose states a scorer gets."""
    named = getattr(scorer, "layers", None)
    return tuple(dict.fromkeys(as_ints(kept if named is None else named, "layers")))


def causal_scores(name: str, scorer: Scorer, replies: Iterable[tuple[Reply, int]]) -> list[Scores]:
    """Each reply's scores. A reply comes with its number of tokens that cannot give its answer
    away, and their scores are taken with the rest cut off. So no test can see the answer.

    Raises InputError if cutting a reply short changes an earlier score.
    """
    every, changes = [], []
    for order, (reply, safe_length) in enumerate(replies):
        powers = (2**power for power in range(len(reply).bit_length() * (order < FULLY_CHECKED)))
        lengths = [length for length in (*powers, safe_length) if 0 < length < len(reply)]
        early = {length: _scores(name, scorer, reply.up_to(length)) for length in lengths}
        whole = _scores(name, scorer, reply)
        for length, scores in early.items():
            change = np.abs(scores - whole[:length]) - LOOKAHEAD_TOLERANCE * np.abs(scores)
            changes.append((change.max(), change.argmax(), length))
        every.append(
            np.r_[early[safe_length], whole[safe_length:]] if safe_length in early else whole
        )
    if changes:
        # Quantiles, since one huge score would otherwise excuse any change in the others.
        low, high = np.quantile(np.concatenate(every), [0.25, 0.75])
        change, token, length = max(changes)
        if change > LOOKAHEAD_TOLERANCE * (high - low):
            raise InputError(
                f"The scorer {name} reads later tokens, or is random (as with dropout left on): "
                f"its score for token {token} changes when the reply is cut to {length} tokens. It "
                "could then see the answer. Score each token from that token and earlier ones."
            )
    return every


def _instance(found: Any) -> Any:
    if not isinstance(found, type):
        return found
    try:
        signature(found).bind()
    except TypeError as error:
        raise InputError(
            f"The scorer {found.__name__} cannot be made without arguments ({error}). Make one in "
            "your file, and name that object."
        ) from None
    return found()


def _scores(name: str, scorer: Scorer, reply: Reply) -> Scores:
    given = scorer.score(reply) if len(reply) else []
    try:
        scores = np.array(plain(given), dtype=float)
    except (TypeError, ValueError):
        scores = np.array(np.nan)
    if scores.shape != (len(reply),) or not np.isfinite(scores).all():
        raise InputError(
            f"For a reply of {len(reply)} tokens, the scorer {name} gave {repr(given)[:60]}, of "
            f"shape {scores.shape}. Return one finite number for each token."
        )
    return scores
