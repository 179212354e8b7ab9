"""A colour for each token, drawn by circuitsvis with no network."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, SupportsFloat, SupportsIndex
from uuid import uuid4

import numpy as np

from interp.arguments import as_int, as_list
from interp.errors import InputError
from interp.viz.html import render, write_page


@dataclass(frozen=True)
class ScoredText:
    tokens: list[str]
    scores: list[float]
    pivot: int | None
    crossing: int | None
    label: str


@dataclass(frozen=True, repr=False)
class TokenView:
    """Shows itself in a notebook, and `str` of it is HTML that works offline.

    Each view carries circuitsvis (1.3 MB). Add views with `+` to show many texts on one scale
    with one copy of it.
    """

    texts: tuple[ScoredText, ...]
    limit: float | None = None

    def __add__(self, other: "TokenView") -> "TokenView":
        limits = [view.limit for view in (self, other) if view.limit is not None]
        return TokenView(self.texts + other.texts, max(limits, default=None))

    @property
    def scale(self) -> tuple[float, float]:
        """The scores at the two ends of the legend. Zero is always white."""
        scores = [score for text in self.texts for score in text.scores]
        limit = self.limit or max([1.0, *map(abs, scores)])
        return (-limit if min(scores, default=0) < 0 else 0.0, limit)

    def save(self, path: Path | str) -> Path:
        """Writes the view as a page of its own."""
        return write_page(Path(path), f'<!doctype html>\n<meta charset="utf-8">\n{self}')

    def __str__(self) -> str:
        texts = [asdict(text) for text in self.texts]
        return render("view.html", id=f"tokens-{uuid4().hex}", texts=texts, scale=self.scale)

    def _repr_html_(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<TokenView of {sum(len(text.tokens) for text in self.texts)} tokens>"


def show_tokens(
    tokens: Iterable[Any],
    scores: Any,
    *,
    pivot: SupportsIndex | None = None,
    crossing: SupportsIndex | None = None,
    label: str = "",
    limit: SupportsFloat | None = None,
) -> TokenView:
    """Colour each token by its score. Probabilities get the scale 0 to 1; larger scores widen it.

    Args:
        tokens: One string a token, as in `reply.tokens`.
        scores: One number a token.
        pivot: A position to mark as the answer's. One past the last token marks the end.
        crossing: A position to mark as where the score crosses its threshold.
        label: A heading for the text.
        limit: Fixes the score at which the colour is full.

    Example:
        interp.show_tokens(trial.reply.tokens, probe.score(trial), pivot=trial.pivot)
    """
    texts, values = _read_tokens(tokens), _read_scores(scores)
    if len(texts) != len(values):
        raise InputError(
            f"There are {len(texts)} tokens and {len(values)} scores. Give one score a token."
        )
    if limit is not None and not 0 < float(limit) < np.inf:
        raise InputError(f"limit is {limit}. Give a finite number above 0.")
    marks = _read_mark("pivot", pivot, len(texts)), _read_mark("crossing", crossing, len(texts))
    text = ScoredText(texts, values, *marks, label)
    return TokenView((text,), None if limit is None else float(limit))


def _read_tokens(tokens: Iterable[Any]) -> list[str]:
    texts = list(tokens) if isinstance(tokens, str) else as_list(tokens, "tokens")
    if isinstance(tokens, str) or not all(isinstance(token, str) for token in texts):
        raise InputError(
            "The tokens are not a list of strings. Give one string a token, as in reply.tokens."
        )
    return [str(token) for token in texts]


def _read_scores(scores: Any) -> list[float]:
    try:
        # A tensor's tolist works on any device and dtype, and with gradients.
        values = np.asarray(scores.tolist() if hasattr(scores, "tolist") else scores, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The scores are not numbers ({error}). Give one a token.") from error
    if values.ndim != 1:
        raise InputError(
            f"The scores have shape {values.shape}. Give one number a token: pick one layer, "
            "probe and reply."
        )
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(
            f"The score of token {bad[0]} is {values[bad[0]]}, which has no colour. "
            "Give finite scores, with no NaN."
        )
    return [float(value) for value in values]


def _read_mark(name: str, position: SupportsIndex | None, n_tokens: int) -> int | None:
    if position is None:
        return None
    if not 0 <= as_int(position, name) <= n_tokens:
        raise InputError(f"The {name} is at {position}. Give a position from 0 to {n_tokens}.")
    return int(position)
