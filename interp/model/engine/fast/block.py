"""A HookedTransformer block for packed tokens: its own weights, with fused attention."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens import HookedTransformer, components
from transformer_lens.components.mlps.gated_mlp import GatedMLP
from transformer_lens.hook_points import HookPoint

from interp.model.engine.hooks import has_other_hooks
from interp.model.engine.product import linear

Attend = Callable[[int, Tensor, Tensor], Tensor]
"""Takes a block's number, its queries as "token head d_head", and its keys and values as
"token 2 head d_head"."""

CHECKED = tuple(f"{name}ForCausalLM" for name in ("Llama", "Mistral", "Qwen2", "Qwen3", "SmolLM3"))

_STOCK_PARTS = (
    components.TransformerBlock,
    components.Attention,
    components.GroupedQueryAttention,
    components.RMSNorm,
    GatedMLP,
    HookPoint,
)
_UNSUPPORTED = (
    "use_local_attn",
    "use_split_qkv_input",
    "use_attn_in",
    "use_dynamic_ntk_rope",
    "use_logn_attn",
    "ungroup_grouped_query_attention",
    "rotary_adjacent_pairs",
    "load_in_4bit",
)


def can_fuse(model: Any) -> bool:
    """Packing changes what a position index means and fusing skips hook points, so a model with
    anybody else's hooks or parts takes the stock path."""
    cfg = model.cfg
    return (
        isinstance(model, HookedTransformer)
        and cfg.original_architecture in CHECKED
        and cfg.act_fn == "silu"
        and cfg.positional_embedding_type == "rotary"
        and cfg.rotary_dim == cfg.d_head
        and not any(getattr(cfg, setting) for setting in _UNSUPPORTED)
        and not has_other_hooks(model)
        and all(
            type(part) in _STOCK_PARTS and "forward" not in vars(part)
            for block in model.blocks
            for part in block.modules()
        )
    )


def unrotated(x: Float[Tensor, "*shape"], *place: Any) -> Float[Tensor, "*shape"]:
    """Replaces `apply_rotary` in a block with no rotary embedding, which no config can express."""
    return x


class Rotation:
    """Rotary embeddings for tokens at any positions."""

    def __init__(self, model: Any, length: int) -> None:
        cfg = model.cfg
        sin, cos = model.blocks[0].attn.calculate_sin_cos_rotary(
            cfg.d_head, length, base=cfg.rotary_base, dtype=cfg.dtype
        )
        first, second = sin.chunk(2, dim=-1)
        self._table = torch.stack([cos, torch.cat([-first, second], dim=-1)]).to(cfg.device)

    def at(self, positions: Int[Tensor, "token"]) -> Callable[[Tensor], Tensor]:
        cos, sin = self._table[:, positions, None]

        def rotate(x: Tensor) -> Tensor:
            swapped = x.roll(x.shape[-1] // 2, dims=-1)
            return torch.addcmul(x * cos.to(x.device), swapped, sin.to(x.device))

        return rotate


@contextmanager
def fused(model: Any, rotate: Callable[[Tensor], Tensor], attend: Attend) -> Iterator[None]:
    try:
        for number, block in enumerate(model.blocks):
            block.forward = partial(_forward, block, rotate, partial(attend, number))
        yield
    finally:
        for block in model.blocks:
            vars(block).pop("forward", None)


def _forward(
    block: Any,
    rotate: Callable[[Tensor], Tensor],
    attend: Callable[[Tensor, Tensor], Tensor],
    resid: Float[Tensor, "1 token d_model"],
    **unused: Any,
) -> Float[Tensor, "1 token d_model"]:
    attn, mlp = block.attn, block.mlp
    x = block.hook_resid_pre(resid.to(block.cfg.dtype))[0]  # the embedding may be narrower

    normed = _norm(block.ln1, x)
    grouped = "_" if isinstance(attn, components.GroupedQueryAttention) else ""
    q, k, v = (
        _project(normed, getattr(attn, f"{prefix}W_{name}"), getattr(attn, f"{prefix}b_{name}"))
        for prefix, name in (("", "Q"), (grouped, "K"), (grouped, "V"))
    )
    if attn.q_norm is not None:
        q, k = _norm(attn.q_norm, q), _norm(attn.k_norm, k)
    if attn.apply_rotary is not unrotated:
        q, k = rotate(q), rotate(k)
    z = attend(q, torch.stack([k, v], dim=1))
    x = linear(z.flatten(1), attn.W_O.flatten(0, 1).T, _unless_zero(attn.b_O)).add_(x)

    normed = _norm(block.ln2, x)
    hidden = F.silu(linear(normed, mlp.W_gate.T), inplace=True)
    hidden = hidden.mul_(linear(normed, mlp.W_in.T))
    if _unless_zero(mlp.b_in) is not None:
        hidden += mlp.b_in
    x = linear(hidden, mlp.W_out.T, _unless_zero(mlp.b_out)).add_(x)
    hooked: Tensor = block.hook_resid_post(x[None])
    return hooked


def _norm(norm: Any, x: Float[Tensor, "*token width"]) -> Float[Tensor, "*token width"]:
    if not (x.is_cpu and x.dtype == torch.float32):
        return F.rms_norm(x, x.shape[-1:], norm.w, norm.eps)
    # On a CPU, `rms_norm` makes three copies of x where one is enough.
    mean_square: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True) ** 2 / x.shape[-1]
    return x.mul(mean_square.add_(norm.eps).rsqrt_()).mul_(norm.w)


def _unless_zero(bias: Float[Tensor, "width"]) -> Float[Tensor, "width"] | None:
    """HookedTransformer gives zero biases to a model that has none. Asking would stall a GPU."""
    return None if bias.is_cpu and not bias.any() else bias


def _project(
    x: Float[Tensor, "token d_model"],
    weight: Float[Tensor, "head d_model d_head"],
    bias: Float[Tensor, "head d_head"],
) -> Float[Tensor, "token head d_head"]:
    projected = linear(x, weight.mT.flatten(0, 1), _unless_zero(bias.flatten()))
    return projected.view(len(x), *bias.shape)
