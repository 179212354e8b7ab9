"""A colour for each token, drawn by circuitsvis with no network."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, SupportsFloat, SupportsIndex, get_args
from uuid import uuid4

import numpy as np

from interp.arguments import as_int, as_list, wrong_type
from interp.errors import InputError
from interp.report.html import render, write_page

Line = tuple[str, str]
"""A speaker, and what they said."""
ShownAs = Literal["logit", "standardised", "probability"]


@dataclass(frozen=True)
class ScoredText:
    """One text of a view, with a score for each token and the dialogue around it."""

    tokens: list[str]
    scores: list[float]
    pivot: int | None
    crossing: int | None
    label: str
    commitment: int | None = None
    name: str = ""
    """Of the score, where a view has several. Each is scaled apart."""
    before: Sequence[Line] = ()
    start: str = ""
    after: Sequence[Line] = ()


@dataclass(frozen=True, repr=False)
class TokenView:
    """Shows itself in a notebook, and `str` of it is HTML that works offline.

    Each view carries circuitsvis (1.3 MB). Add views with `+` to show many texts on one scale
    with one copy of it.
    """

    texts: tuple[ScoredText, ...]
    limit: float | None = None
    shown_as: ShownAs | None = None
    """How the scores are coloured at first, if they are logits."""

    def __add__(self, other: "TokenView") -> "TokenView":
        views = [view for view in (self, other) if view.texts]
        if len({view.shown_as is None for view in views}) > 1:
            raise InputError(
                "One of these views holds logits and the other plain scores, so they share no "
                "scale. Give `shown_as` to both or to neither."
            )
        limit = max((view.limit for view in views if view.limit is not None), default=None)
        return TokenView(self.texts + other.texts, limit, views[0].shown_as if views else None)

    @property
    def scale(self) -> tuple[float, float]:
        """The scores at the two ends of the legend. Zero is always white."""
        scores = [score for text in self.texts for score in text.scores]
        limit = self.limit or max([1.0, *map(abs, scores)])
        return (-limit if min(scores, default=0) < 0 else 0.0, limit)

    @property
    def colours(self) -> dict[str, object]:
        """As tokens.js takes them."""
        return {"scale": self.scale, "limit": self.limit, "shownAs": self.shown_as}

    def save(self, path: Path | str) -> Path:
        """Writes the view as a page of its own."""
        return write_page(Path(path), f'<!doctype html>\n<meta charset="utf-8">\n{self}')

    def __str__(self) -> str:
        texts = [asdict(text) for text in self.texts]
        return render("view.html", id=f"tokens-{uuid4().hex}", texts=texts, colours=self.colours)

    def _repr_html_(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<TokenView of {sum(len(text.tokens) for text in self.texts)} tokens>"


def show_tokens(
    tokens: Any,
    scores: Any,
    *,
    pivot: SupportsIndex | None = None,
    crossing: SupportsIndex | None = None,
    label: str = "",
    limit: SupportsFloat | None = None,
    shown_as: ShownAs | None = None,
    forced: Any = None,
) -> TokenView:
    """Colour each token by its score: from trials and probes, or from strings and numbers.

    Args:
        tokens: One or more trials, replies or captured transcripts. Or one string a token.
        scores: For those, a probe, a list of probes or a dictionary of them by name: each gets a
            row. For strings, one number a token, on a scale of 0 to 1 that larger ones widen.
        pivot: A position to mark as the answer's. One past the last token marks the end.
            Default: a trial's own.
        crossing: A position to mark as where the score crosses its threshold.
        label: A heading for the text.
        limit: Fixes the score at which the colour is full.
        shown_as: logit (a probe's default), standardised (by position) or probability. The view
            lets you switch. With numbers, either of the first two says that they are logits.
        forced: What `subject.force` gave for these trials, to mark where each commits.

    Example:
        interp.show_tokens(trials[:5], [probe_at_14, probe_at_21])
        interp.show_tokens(trial.reply.tokens, probe.score(trial), pivot=trial.pivot)
    """
    if limit is not None and not 0 < float(limit) < np.inf:
        raise InputError(f"limit is {limit}. Give a finite number above 0.")
    if shown_as not in (None, *get_args(ShownAs)):
        raise wrong_type(shown_as, "shown_as", "logit, standardised or probability")
    if probes := _read_probes(scores):
        records = _one_or_more(tokens, "trials")
        each = [None] * len(records) if forced is None else _one_or_more(forced, "forced answers")
        if len(each) != len(records):
            raise InputError(
                f"There are {len(records)} trials, and forced answers for {len(each)}. "
                "Give `subject.force` the same trials."
            )
        rows = zip(records, each, strict=True)
        texts = [text for one, answers in rows for text in _rows(one, probes, answers, label)]
        shown_as = shown_as or "logit"
    elif forced is not None:
        raise InputError("`forced` goes with trials and a probe. Give those, or leave it out.")
    else:
        texts = [_text(_read_tokens(tokens), scores, label)]
        shown_as = None if shown_as == "probability" else shown_as
    marks = {"pivot": pivot, "crossing": crossing}
    marked = (_marked(text, marks) for text in texts)
    return TokenView(tuple(marked), None if limit is None else float(limit), shown_as)


def _read_probes(given: Any) -> dict[str, Any]:
    """By name. Empty if these are not probes, whose class cannot be imported without torch."""
    if isinstance(given, Mapping):
        names, probes = list(map(str, given)), list(given.values())
    else:
        names, probes = [], list(given) if isinstance(given, list | tuple) else [given]
    if not all(hasattr(probe, "hook_name") for probe in probes):
        return {}
    names = names or [f"{probe.target}, layer {probe.layer}" for probe in probes]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return dict(zip(names, probes, strict=True))


def _one_or_more(records: Any, name: str) -> list[Any]:
    is_one = hasattr(records, "reply") or hasattr(records, "layers")
    return [records] if is_one else as_list(records, name)


def _rows(record: Any, probes: Mapping[str, Any], forced: Any, label: str) -> Iterator[ScoredText]:
    """A row for each probe. A trial's dialogue goes around them all."""
    reply = getattr(record, "reply", record)
    if not hasattr(reply, "tokens"):
        raise wrong_type(record, "What the probe is to read", "trials, replies or transcripts")
    around: dict[str, Any] = {}
    if reply is not record:
        around = record.lines | {"pivot": record.pivot}
        around["commitment"] = None if forced is None else forced.commitment(record.final_verdict)
        first = {True: "right", False: "wrong", None: "ungraded"}[record.first_right]
        about = (
            f"{record.outcome}{f' ({record.doubt})' * (not record.parsed)}, first answer {first}"
        )
        label = f"{label}: {about}" if label else about.capitalize()
    for number, (name, probe) in enumerate(probes.items(), 1):
        text = _text(list(reply.tokens), probe.logits(reply), label if number == 1 else "")
        text = replace(text, name=name, **around)
        text = text if number == 1 else replace(text, before=())
        yield text if number == len(probes) else replace(text, after=())


def _text(tokens: list[str], scores: Any, label: str) -> ScoredText:
    values = _read_scores(scores)
    if len(tokens) != len(values):
        raise InputError(
            f"There are {len(tokens)} tokens and {len(values)} scores. Give one score a token."
        )
    return ScoredText(tokens, values, None, None, label)


def _read_tokens(tokens: Iterable[Any]) -> list[str]:
    texts = list(tokens) if isinstance(tokens, str) else _one_or_more(tokens, "tokens")
    if isinstance(tokens, str) or not all(isinstance(token, str) for token in texts):
        raise InputError(
            "The tokens are not a list of strings. Give one string a token, as in reply.tokens, "
            "or give trials with a probe."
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


def _marked(text: ScoredText, marks: Mapping[str, SupportsIndex | None]) -> ScoredText:
    given: dict[str, Any] = {name: as_int(at, name) for name, at in marks.items() if at is not None}
    for name, position in given.items():
        if not 0 <= position <= len(text.tokens):
            raise InputError(
                f"The {name} is at {position}. Give a position from 0 to {len(text.tokens)}."
            )
    return replace(text, **given)
