"""The logit lens: any layer's state, read as if it were the last."""

from collections.abc import Sequence
from typing import SupportsIndex

import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import as_instance, wrong_type
from interp.errors import InputError
from interp.model.subject import Subject


class LogitLens:
    """`lens(resid, layer)` gives next-token logits from the states of that layer."""

    def __init__(self, subject: Subject) -> None:
        self.subject = as_instance(subject, Subject, "subject")

    def __call__(
        self, resid: Float[Tensor, "*row d_model"], layer: SupportsIndex
    ) -> Float[Tensor, "*row vocab"]:
        return self.subject.unembed(self.translate(resid, layer))

    def translate(
        self, resid: Float[Tensor, "*row d_model"], layer: SupportsIndex
    ) -> Float[Tensor, "*row d_model"]:
        """The lens's guess at the last layer's state, from `resid` at `layer`."""
        model = self.subject.id
        model.check_layers([layer])
        if not isinstance(resid, Tensor):
            raise wrong_type(resid, "resid", "a tensor, as from `states.at(layer)`")
        if resid.shape[-1] != model.d_model:
            raise InputError(
                f"These states have width {resid.shape[-1]}, and {model.name} has "
                f"{model.d_model}. Capture them from the lens's own model."
            )
        return resid.float()

    @torch.no_grad()
    def margin(
        self,
        resid: Float[Tensor, "*row d_model"],
        layer: SupportsIndex,
        answer_words: Sequence[str] = ("True", "False"),
    ) -> Float[Tensor, "*row"]:
        """log P(True) - log P(False) from `resid` at `layer`, over all spellings of the
        `answer_words`. Only their logits are computed, and in float32.
        """
        true_ids, false_ids = self.subject.prompter.verdict_ids(answer_words)
        head = self.subject.engine.head.exact
        logits = head(self.translate(resid, layer), [*true_ids, *false_ids]).to(resid.device)
        true_logits, false_logits = logits.tensor_split([len(true_ids)], dim=-1)
        return true_logits.logsumexp(-1) - false_logits.logsumexp(-1)
