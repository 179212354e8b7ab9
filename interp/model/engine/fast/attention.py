"""Attention of groups of queries, each to its own keys, with the scores formed in float32."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


def attention(
    q: Float[Tensor, "token head d_head"],
    keys_values: Float[Tensor, "2 group key_head key d_head"],
    mask: Float[Tensor, "group _query key"],
    scale: float,
) -> Float[Tensor, "token head d_head"]:
    """The heads that share a key head act as that head's queries. So keys are not repeated,
    and a GPU's fused kernel, which takes either a mask or grouped heads, can run."""
    keys, values = keys_values
    groups, key_heads, _, d_head = keys.shape
    heads_a_key = q.shape[1] // key_heads
    grouped = q.view(groups, -1, key_heads, heads_a_key, d_head).movedim(1, 2)
    each = mask.to(q.device)[:, None, :, None].expand(-1, -1, -1, heads_a_key, -1)
    is_slow = q.is_cpu and q.dtype == torch.bfloat16
    attend = _by_products if is_slow else F.scaled_dot_product_attention
    z = attend(grouped.flatten(2, 3), keys, values, each.flatten(2, 3), scale=scale)
    return z.view(grouped.shape).movedim(2, 1).reshape(q.shape)


def _by_products(
    queries: Float[Tensor, "group head query d_head"],
    keys: Float[Tensor, "group head key d_head"],
    values: Float[Tensor, "group head key d_head"],
    mask: Float[Tensor, "group 1 query key"],
    scale: float,
) -> Float[Tensor, "group head query d_head"]:
    """On a CPU in bfloat16, this is quicker than PyTorch's fused kernel.

    A product is summed in float32 but returned in bfloat16, which is too coarse for Qwen's scores.
    So a second one returns what that rounding lost.
    """
    q, k = queries.flatten(0, 1), keys.flatten(0, 1).mT
    rounded = q @ k
    scores = rounded.float().add_(torch.baddbmm(rounded, q, k, beta=-1))
    pattern: Tensor = scores.unflatten(0, keys.shape[:2]).mul_(scale).add_(mask).softmax(-1)
    return pattern.to(values.dtype) @ values
