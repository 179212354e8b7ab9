"""From residual states to logits, and from logits to the numbers that records keep."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.config.model import ModelId
from interp.model.engine.hooks import exclusive
from interp.model.engine.precision import Float32Arithmetic, HalfArithmetic
from interp.model.hardware import DTYPES

VerdictIds = tuple[list[int], list[int]]
Ids = list[int] | Int[Tensor, "_id"]


class Head:
    """The model's final norm and unembedding."""

    def __init__(self, model: Any, model_id: ModelId) -> None:
        self._model, self._id = model, model_id
        self._norm = getattr(model, "ln_final", torch.nn.Identity())
        self._cap = getattr(model.cfg, "output_logits_soft_cap", 0) or 0
        config = getattr(getattr(model, "original_model", None), "config", None)
        self._scale = (getattr(config, "logit_scale", None) or 1) / (
            getattr(config, "logits_scaling", None) or 1
        )

    @property
    def device(self) -> torch.device:
        device: torch.device = next(self._model.unembed.parameters()).device
        return device

    @property
    def is_exact(self) -> bool:
        return self._id.compute_dtype == "float32"

    @cached_property
    def exact(self) -> "Head":
        """The same in float32. In bfloat16 a logit near 30 is rounded to an eighth, which is
        enough to move a probability by 6% or to tie a verdict."""
        return Head(self._model, replace(self._id, compute_dtype="float32"))

    def __call__(
        self, resid: Float[Tensor, "*batch d_model"], ids: Ids | None = None
    ) -> Float[Tensor, "*batch vocab"]:
        """Float32 logits on the unembedding's device. Gradients reach `resid` alone."""
        unembed, dtype = self._model.unembed, DTYPES[self._id.compute_dtype]
        rows = resid.reshape(-1, 1, resid.shape[-1]).to(self.device, dtype)
        gradients = torch.set_grad_enabled(rows.requires_grad)
        with exclusive(self._model), gradients, self._frozen(), self._arithmetic():
            normed = self._norm(rows)
            chosen = unembed if ids is None else partial(_some_logits, unembed, ids)
            logits: Tensor = chosen(normed).float()
        if self._scale != 1:
            logits = logits * self._scale
        if self._cap > 0:
            logits = self._cap * torch.tanh(logits / self._cap)
        return logits.view(*resid.shape[:-1], logits.shape[-1])

    def directions(self, ids: list[int]) -> Float[Tensor, "id d_model"]:
        """The directions in residual space that raise these tokens' logits."""
        # Every norm maps a vector of zero mean and unit scale to gain times it, plus a bias.
        # Alternating signs make such a vector, whatever convention the gain is stored in.
        signs = torch.ones(self._id.d_model)
        signs[1::2] = -1
        unembedding = self._model.unembed.W_U[:, ids].detach().T
        probes = torch.stack([signs, -signs])[:, None] * 1000
        with exclusive(self._model), torch.no_grad(), self._arithmetic():
            normed = self._norm(probes.to(unembedding.device, DTYPES[self._id.compute_dtype]))
        plus, minus = normed.float().cpu()[:, 0]
        directions: Tensor = unembedding.float().cpu() * (plus - minus) / 2 * signs * self._scale
        return directions

    def _arithmetic(self) -> AbstractContextManager[Any]:
        """On float32 weights too, where it changes nothing but the product's speed."""
        return Float32Arithmetic() if self.is_exact else HalfArithmetic()

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        parts = (self._norm, self._model.unembed)
        trainable = [p for part in parts for p in part.parameters() if p.requires_grad]
        try:
            for parameter in trainable:
                parameter.requires_grad_(False)
            yield
        finally:
            for parameter in trainable:
                parameter.requires_grad_(True)


def _some_logits(
    unembed: Any, ids: Ids, normed: Float[Tensor, "row 1 d_model"]
) -> Float[Tensor, "row 1 id"]:
    return torch.nn.functional.linear(normed, unembed.W_U[:, ids].T, unembed.b_U[ids])


def margin_and_mass(
    log_probs: Float[Tensor, "row vocab"], ids: tuple[Ids, Ids]
) -> dict[str, Float[Tensor, "row"]]:
    """The margin between the answer words, whose spellings are `ids`, and their probability."""
    true, false = (log_probs[:, spellings].logsumexp(dim=-1) for spellings in ids)
    return {"margin": true - false, "mass": true.exp() + false.exp()}
