"""A HookedTransformer block for packed tokens: its own weights, with fused attention."""

from collections.abc import Callable, Iterator, Sequence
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


class FusedBlock:
    """The block's weights are looked up once: in a small model that is a tenth of a step."""

    def __init__(self, block: Any) -> None:
        attn, mlp = block.attn, block.mlp
        self._dtype = block.cfg.dtype
        self._before, self._after = block.hook_resid_pre, block.hook_resid_post
        self._ln1, self._ln2 = _norm_of(block.ln1), _norm_of(block.ln2)
        self._qk_norms = attn.q_norm and (_norm_of(attn.q_norm), _norm_of(attn.k_norm))
        self._rotates = attn.apply_rotary is not unrotated
        grouped = "_" if isinstance(attn, components.GroupedQueryAttention) else ""
        self._qkv = [
            _heads_of(getattr(attn, f"{start}W_{name}"), getattr(attn, f"{start}b_{name}"))
            for start, name in (("", "Q"), (grouped, "K"), (grouped, "V"))
        ]
        self._o = _linear_of(attn.W_O.flatten(0, 1).T, attn.b_O)
        self._gate, self._in = _linear_of(mlp.W_gate.T), _linear_of(mlp.W_in.T)
        self._b_in, self._out = _unless_zero(mlp.b_in), _linear_of(mlp.W_out.T, mlp.b_out)

    def __call__(
        self,
        rotate: Callable[[Tensor], Tensor],
        attend: Callable[[Tensor, Tensor], Tensor],
        resid: Float[Tensor, "1 token d_model"],
        **unused: Any,
    ) -> Float[Tensor, "1 token d_model"]:
        x = self._before(resid.to(self._dtype))[0]  # the embedding may be in a narrower dtype

        normed = self._ln1(x)
        q, k, v = (project(normed) for project in self._qkv)
        if self._qk_norms:
            q, k = self._qk_norms[0](q), self._qk_norms[1](k)
        if self._rotates:
            q, k = rotate(q), rotate(k)
        x = self._o(attend(q, torch.stack([k, v], dim=1)).flatten(1)).add_(x)

        normed = self._ln2(x)
        hidden = F.silu(self._gate(normed), inplace=True).mul_(self._in(normed))
        if self._b_in is not None:
            hidden += self._b_in
        hooked: Tensor = self._after(self._out(hidden).add_(x)[None])
        return hooked


@contextmanager
def fused(
    model: Any, blocks: Sequence[FusedBlock], rotate: Callable[[Tensor], Tensor], attend: Attend
) -> Iterator[None]:
    try:
        for number, (block, ours) in enumerate(zip(model.blocks, blocks, strict=True)):
            vars(block)["forward"] = partial(ours, rotate, partial(attend, number))
        yield
    finally:
        for block in model.blocks:
            vars(block).pop("forward", None)


def _norm_of(norm: Any) -> Callable[[Tensor], Tensor]:
    return partial(_norm, norm.w, norm.eps)


def _norm(
    gain: Float[Tensor, "width"], eps: float, x: Float[Tensor, "*token width"]
) -> Float[Tensor, "*token width"]:
    if not (x.is_cpu and x.dtype == torch.float32):
        return F.rms_norm(x, x.shape[-1:], gain, eps)
    # On a CPU, `rms_norm` makes three copies of x where one is enough.
    mean_square: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True) ** 2 / x.shape[-1]
    return x.mul(mean_square.add_(eps).rsqrt_()).mul_(gain)


def _linear_of(
    weight: Float[Tensor, "d_out d_in"], bias: Float[Tensor, "d_out"] | None = None
) -> Callable[[Tensor], Tensor]:
    return partial(linear, weight=weight, bias=None if bias is None else _unless_zero(bias))


def _heads_of(
    weight: Float[Tensor, "head d_model d_head"], bias: Float[Tensor, "head d_head"]
) -> Callable[[Tensor], Tensor]:
    by_head, shape, joined_bias = weight.mT, bias.shape, _unless_zero(bias.flatten())
    # In a model that `load` did not lay out, joining the heads makes a copy, which must not last.
    return lambda x: linear(x, by_head.flatten(0, 1), joined_bias).view(len(x), *shape)


def _unless_zero(bias: Float[Tensor, "width"]) -> Float[Tensor, "width"] | None:
    """HookedTransformer gives zero biases to a model that has none. Asking would stall a GPU."""
    return None if bias.is_cpu and not bias.any() else bias
