"""Texts for a lens: their token windows, their states, and lenses' KL on those held out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.arguments import as_list
from interp.errors import InputError
from interp.lenses.logit import LogitLens
from interp.lenses.translator import BATCH_TOKENS, divergence
from interp.model.prompter import Prompt, Prompter
from interp.model.subject import Subject
from interp.progress import progress

Window = list[int]

WINDOW_TOKENS = 256
CAPTURED_PER_MEASURED = 4
"""Tokens are sampled from more text than is measured, since unembedding at every layer costs far
more than the forward pass."""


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


@dataclass(frozen=True, eq=False)
class Divergences:
    kl: dict[str, Float[Tensor, "layer token"]]
    """For each lens, KL(model || lens) in nats."""
    window: Int[Tensor, "token"]
    """Which window each token came from."""


@torch.no_grad()
def held_out_kl(
    subject: Subject,
    lenses: Mapping[str, LogitLens],
    windows: Sequence[Window],
    layers: Sequence[int],
    *,
    seen: Iterable[Window] = (),
    tokens: int = 256,
    seed: int = 0,
) -> Divergences:
    """The KL at a sample of the tokens of `windows` whose prefix begins no `seen` window."""
    seen = list(seen)
    used = within_budget(windows, CAPTURED_PER_MEASURED * tokens, seen)
    if not used:
        raise InputError("The held-out texts repeat the lens's training texts. Give other texts.")
    captured = list(dict.fromkeys([*layers, subject.id.n_layers - 1]))
    states = distinct_states(subject, used, captured, seen)
    window = torch.repeat_interleave(torch.tensor([len(resid) for resid in states]))
    rows = torch.randperm(len(window), generator=torch.Generator().manual_seed(seed))[:tokens]
    final = one_layer(states, captured.index(subject.id.n_layers - 1))
    kl = {name: torch.empty(len(layers), len(rows)) for name in lenses}
    with progress("Measuring the lenses", len(rows) * len(layers)) as advance:
        for batch in torch.arange(len(rows)).split(BATCH_TOKENS):
            target = subject.unembed(final[rows[batch]].to(subject.device)).log_softmax(-1)
            for index, layer in enumerate(layers):
                resid = one_layer(states, captured.index(layer))[rows[batch]].to(subject.device)
                for name, lens in lenses.items():
                    kl[name][index, batch] = divergence(lens(resid, layer), target).cpu()
                advance(len(batch))
    return Divergences(kl, window[rows])
