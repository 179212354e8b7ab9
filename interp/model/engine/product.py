"""The matrix product with a weight, which is nearly all of a CPU's time.

PyTorch's own, from MKL, first copies the weight into its preferred order. With the few rows of a
decoding step, that takes longer than the arithmetic. So the weight and the rows swap roles here.
A rule chooses the form, and no timing, so that one machine always rounds the same way.
"""

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

CPU_TILE = 2**21
"""Weights widened at a time: few enough to stay in the processor's cache until they are used."""
GPU_TILE = 2**25

VERY_FEW_ROWS = 4
FEW_ROWS = 256
LARGE_WEIGHT = 2**19
FEWEST_CHANNELS, MOST_CHANNELS = 64, 512
VECTOR_WIDTH = 8

_HAS_MKL_AND_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def linear(
    input: Float[Tensor, "*batch d_in"],
    weight: Float[Tensor, "d_out d_in"],
    bias: Float[Tensor, "d_out"] | None = None,
) -> Float[Tensor, "*batch d_out"]:
    """As `F.linear`. A weight in a narrower dtype than the input is widened a tile at a time."""
    if weight.dtype == input.dtype:
        if not weight.is_cpu or weight.dtype != torch.float32:
            return F.linear(input, weight, bias)
        output = _product(input, weight)
    else:
        # The long side is cut, since each tile's product goes through all of the other operand.
        side = int(weight.shape[1] > weight.shape[0])
        size = (CPU_TILE if weight.is_cpu else GPU_TILE) // weight.shape[1 - side]
        size = 1 << max(size.bit_length() - 1, 0)
        tiles = _widened(weight.split(size, side), input.dtype)
        if side:
            first, *rest = input.split(size, -1)
            output = _product(first, next(tiles))
            for part, tile in zip(rest, tiles, strict=True):
                output += _product(part, tile)
        else:
            output = torch.cat([_product(input, tile) for tile in tiles], dim=-1)
    output = output.contiguous()
    return output if bias is None else output.add_(bias)


def _widened(tiles: Sequence[Tensor], dtype: torch.dtype) -> Iterator[Tensor]:
    if torch.is_grad_enabled():
        return (tile.to(dtype) for tile in tiles)
    # Fresh memory for every tile can cost more than the product.
    buffer = tiles[0].new_empty(tiles[0].numel(), dtype=dtype)
    return (buffer[: tile.numel()].view(tile.shape).copy_(tile) for tile in tiles)


def _product(
    input: Float[Tensor, "*batch d_in"], weight: Float[Tensor, "d_out d_in"]
) -> Float[Tensor, "*batch d_out"]:
    d_out, d_in = weight.shape
    count, channels = input.numel() // d_in, math.gcd(d_in, MOST_CHANNELS)
    if _HAS_MKL_AND_ONEDNN and weight.is_cpu and weight.is_contiguous() and 1 < count <= FEW_ROWS:
        rows, shape = input.reshape(count, d_in), (*input.shape[:-1], d_out)
        if count <= VERY_FEW_ROWS:
            return (weight @ rows.T).T.view(shape)
        if weight.numel() >= LARGE_WEIGHT and channels >= FEWEST_CHANNELS:
            return _as_convolution(rows, weight, channels).view(shape)
    return F.linear(input, weight)


def _as_convolution(
    rows: Float[Tensor, "row d_in"], weight: Float[Tensor, "d_out d_in"], channels: int
) -> Float[Tensor, "row d_out"]:
    """The weight is an image one pixel high, which oneDNN reads where it lies. Each row is a
    filter that steps over one row of the weight at a time."""
    missing = -len(rows) % VECTOR_WIDTH
    padded = F.pad(rows, (0, 0, 0, missing)) if missing else rows
    image = weight.view(1, 1, -1, channels).permute(0, 3, 1, 2)
    filters = padded.reshape(len(padded), 1, -1, channels).permute(0, 3, 1, 2)
    return F.conv2d(image, filters, stride=(1, filters.shape[-1]))[0, : len(rows), 0]
