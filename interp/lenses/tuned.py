"""The tuned lens of Belrose et al. (2023): an affine translator for each layer."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import SupportsIndex

import torch
from jaxtyping import Float
from safetensors import SafetensorError, safe_open
from torch import Tensor

from interp.arguments import as_int, as_path
from interp.errors import InputError
from interp.lenses.corpus import as_windows, distinct_states, one_layer, within_budget
from interp.lenses.logit import LogitLens
from interp.lenses.translator import BATCH_TOKENS, Translator, descend, divergence, ridge_start
from interp.model.prompter import Prompt
from interp.model.stored import Wanted
from interp.model.subject import Subject
from interp.probes.storage import write_tensors
from interp.progress import notice, progress

FORMAT_VERSION = "1"
KIND = "tuned_lens"
MIN_TOKENS = 8


class TunedLens(LogitLens):
    """A logit lens that first maps a layer's state toward the last layer's."""

    def __init__(self, subject: Subject, translators: Mapping[int, Translator]) -> None:
        super().__init__(subject)
        self.translators = dict(translators)

    @classmethod
    def fit(
        cls,
        subject: Subject,
        texts: Iterable[Prompt],
        *,
        layers: Wanted = None,
        steps: int = 32,
        max_tokens: int = 8192,
        seed: int = 0,
    ) -> "TunedLens":
        """Fit each layer's translator to the model's own final distribution.

        A translator starts from ridge regression. Tokens set aside choose among its trained form,
        that start and the identity. The device holds one translator at a time beside the model.

        Args:
            subject: The model.
            texts: To learn from: strings, chats or token ids.
            layers: Those to fit. None means all.
            steps: Batches of 128 tokens for each translator.
            max_tokens: Use at most this many distinct tokens.
            seed: Seeds their order.
        """
        steps, max_tokens = as_int(steps, "steps", least=0), as_int(max_tokens, "max_tokens")
        last = subject.id.n_layers - 1
        inner = [layer for layer in subject.id.check_layers(layers) if layer != last]
        windows = as_windows(subject.prompter, texts)
        used = within_budget(windows, max_tokens)
        require_enough_tokens(used)
        if used != within_budget(windows, max_tokens + 1):
            notice(f"The tuned lens uses the first {max_tokens} distinct tokens of its texts.")
        states = distinct_states(subject, used, [*inner, last])
        fit = _fitter(subject, one_layer(states, -1), steps, seed)
        translators = {}
        with progress("Fitting the tuned lens", len(inner)) as advance:
            for index, layer in enumerate(inner):
                translators[layer] = fit(one_layer(states, index))
                advance(1)
        return cls(subject, translators)

    def translate(
        self, resid: Float[Tensor, "*row d_model"], layer: SupportsIndex
    ) -> Float[Tensor, "*row d_model"]:
        resid, layer = super().translate(resid, layer), int(layer)
        if layer == self.subject.id.n_layers - 1:
            return resid
        if layer not in self.translators:
            raise InputError(
                f"This lens has translators for layers {sorted(self.translators)}. "
                f"Fit it again with layer {layer} among them."
            )
        return self.translators[layer](resid)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the lens to `path`, as one safetensors file."""
        tensors: dict[str, Tensor] = {}
        for layer, translator in self.translators.items():
            tensors |= {f"{layer}.weight": translator.weight, f"{layer}.bias": translator.bias}
        model = self.subject.id
        metadata = {
            "kind": KIND,
            "format_version": FORMAT_VERSION,
            "model": model.name,
            "revision": model.revision,
        }
        write_tensors(as_path(path), tensors, metadata)

    @classmethod
    def load(cls, path: str | os.PathLike[str], subject: Subject) -> "TunedLens":
        """Read the lens at `path`, which must have been fitted to the weights of `subject`."""
        try:
            with safe_open(as_path(path), framework="pt") as file:
                _check_metadata(file.metadata() or {}, Path(path), subject)
                layers = sorted({int(key.partition(".")[0]) for key in file.keys()})  # noqa: SIM118
                translators = {
                    layer: Translator(
                        file.get_tensor(f"{layer}.weight"), file.get_tensor(f"{layer}.bias")
                    )
                    for layer in layers
                }
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"Cannot read a lens from {path}: {error}. Give a file from TunedLens.save."
            ) from error
        return cls(subject, translators)


def require_enough_tokens(windows: Iterable[list[int]]) -> None:
    count = sum(len(window) for window in windows)
    if count < MIN_TOKENS:
        raise InputError(f"The tuned lens has {count} tokens to learn from. Give some thousands.")


def _check_metadata(metadata: Mapping[str, str], path: Path, subject: Subject) -> None:
    if metadata.get("kind") != KIND:
        raise InputError(f"{path} is not a tuned lens. Give a file from TunedLens.save.")
    if metadata.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {metadata.get('format_version')}, and this release reads "
            f"version {FORMAT_VERSION}. Fit the lens again."
        )
    if metadata["revision"] != subject.id.revision:
        raise InputError(
            f"{path} was fitted to {metadata['model']} (revision {metadata['revision'][:12]}), "
            f"not to {subject.id}. Load that model, or fit a lens to this one."
        )


@torch.no_grad()
def _fitter(
    subject: Subject, final: Float[Tensor, "token d_model"], steps: int, seed: int
) -> Callable[[Tensor], Translator]:
    """What fits one layer. All share the order of the tokens and the final distribution at each."""
    final, unembed = final.to(subject.device), subject.unembed
    # The last tokens are set aside, not random ones, whose neighbours would be trained on.
    n_trained = len(final) - min(BATCH_TOKENS, max(len(final) // 10, 1))
    order = torch.randperm(n_trained, generator=torch.Generator().manual_seed(seed))
    set_aside_target = unembed(final[n_trained:]).log_softmax(-1)
    batches = order[: max(steps, 1) * BATCH_TOKENS].split(BATCH_TOKENS)
    target = torch.cat([unembed(final[rows]).log_softmax(-1).half().cpu() for rows in batches])

    @torch.no_grad()
    def fit(resid: Float[Tensor, "token d_model"]) -> Translator:
        resid = resid.to(final.device)
        trained = resid[order]
        start = ridge_start(trained, final[order])
        candidates = [Translator.identity(resid.shape[1]), start]
        if steps:
            candidates.append(descend(start, trained, target, unembed, steps))

        def loss(translator: Translator) -> float:
            logits = unembed(translator(resid[n_trained:]))
            return float(divergence(logits, set_aside_target).mean())

        return min(candidates, key=loss).cpu()

    return fit
