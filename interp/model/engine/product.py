"""The matrix product with a weight, which is nearly all of a CPU's time."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

CPU_TILE = 2**21
"""Weights widened at a time: few enough to stay in the processor's cache until they are used."""
GPU_TILE = 2**25

FEW_ROWS = 128
LARGE_WEIGHT = 2**19

_HAS_MKL_AND_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def linear(
    input: Float[Tensor, "*batch d_in"],
    weight: Float[Tensor, "d_out d_in"],
    bias: Float[Tensor, "d_out"] | None = None,
) -> Float[Tensor, "*batch d_out"]:
    """As `F.linear`. A weight that is narrower than the input is widened a tile at a time."""
    if weight.dtype == input.dtype:
        return _product(input, weight, bias)
    size = CPU_TILE if weight.is_cpu else GPU_TILE
    tiles = weight.split(max(size // weight.shape[1], 1))
    if torch.is_grad_enabled():
        widened = (tile.to(input.dtype) for tile in tiles)
    else:  # fresh memory for every tile can cost more than the product
        buffer = torch.empty_like(tiles[0], dtype=input.dtype)
        widened = (buffer[: len(tile)].copy_(tile) for tile in tiles)
    output = torch.cat([_product(input, tile, None) for tile in widened], dim=-1)
    return output if bias is None else output + bias


def _product(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """With the few rows of a decoding step, oneDNN is up to twice as fast as PyTorch's default,
    MKL. A rule decides, and no timing, so that one machine always rounds the same way."""
    if (
        _HAS_MKL_AND_ONEDNN
        and weight.is_cpu
        and weight.dtype == torch.float32
        and weight.numel() >= LARGE_WEIGHT
        and weight.is_contiguous()
        and 0 < input.numel() <= FEW_ROWS * weight.shape[1]
        and not torch.is_grad_enabled()
    ):
        output: Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
        return output
    return F.linear(input, weight, bias)
