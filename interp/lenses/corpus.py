"""Texts as the token windows and states that a lens is fitted to and measured on."""

from collections.abc import Iterable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import as_list
from interp.errors import InputError
from interp.model.dialogue.prompter import Prompt, Prompter
from interp.model.subject import Subject

Window = list[int]

WINDOW_TOKENS = 256


def as_windows(prompter: Prompter, texts: Iterable[Prompt]) -> list[Window]:
    """Token ids of each text, with a long string cut into windows that fit the context."""
    size = min(WINDOW_TOKENS, prompter.n_ctx)
    windows = []
    for text in [texts] if isinstance(texts, str) else as_list(texts, "texts"):
        if isinstance(text, str):
            ids = prompter.tokenizer.encode(text, add_special_tokens=False, verbose=False)
            windows += [ids[start : start + size] for start in range(0, len(ids), size)]
        else:
            windows.append(prompter.encode(text))
    if not windows:
        raise InputError("The lens was given no text. Give some thousands of tokens.")
    return windows


def repeated_tokens(windows: Iterable[Window], seen: Iterable[Window] = ()) -> list[int]:
    """How many of each window's first tokens also begin an earlier or a `seen` window.

    Those have the same states, so a shared system prompt would otherwise be most of the training
    data, and part of the held-out data too.
    """
    prefixes: dict[tuple[int, int], int] = {}

    def add(window: Window) -> int:
        known, node = len(prefixes), -1
        for token in window:
            node = prefixes.setdefault((node, token), len(prefixes))
        return len(window) - (len(prefixes) - known)

    for window in seen:
        add(window)
    return [add(window) for window in windows]


def within_budget(
    windows: Sequence[Window], max_tokens: int, seen: Iterable[Window] = ()
) -> list[Window]:
    """The first windows that add something new, up to `max_tokens` distinct tokens."""
    kept, left = [], max_tokens
    for window, repeated in zip(windows, repeated_tokens(windows, seen), strict=True):
        if left > 0 and repeated < len(window):
            kept.append(window[: repeated + left])
            left -= len(window) - repeated
    return kept


def distinct_states(
    subject: Subject, windows: Sequence[Window], layers: Sequence[int], seen: Iterable[Window] = ()
) -> list[Float[Tensor, "_token layer d_model"]]:
    """Each window's states, less those of its repeated tokens."""
    transcripts = subject.capture(list(windows), layers=list(layers), positions="all")
    repeats = repeated_tokens(windows, seen)
    return [resid[repeated:] for resid, repeated in zip(transcripts.resid, repeats, strict=True)]


def one_layer(
    states: Sequence[Float[Tensor, "_token layer d_model"]], index: int
) -> Float[Tensor, "token d_model"]:
    return torch.cat([resid[:, index] for resid in states])
