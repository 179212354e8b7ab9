"""The matrix product with a weight, which is nearly all of a CPU's time.

PyTorch's own first copies the weight into its preferred order. With the few rows of a decoding
step, that takes longer than the arithmetic. So the weight and the rows swap roles here.
A rule chooses the form, and no timing, so that one machine always rounds the same way.
"""

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from interp.model.hardware import has_bfloat16

CPU_TILE = 2**21
"""Weights widened at a time: few enough to stay in the processor's cache until they are used."""
GPU_TILE = 2**25

VERY_FEW_ROWS = 4
FEW_ROWS = {torch.float32: range(VERY_FEW_ROWS + 1, 257)}
"""By dtype, the numbers of rows at which the convolution is quicker."""
if has_bfloat16(torch.device("cpu")):
    FEW_ROWS[torch.bfloat16] = range(17, 49)
LARGE_WEIGHT = 2**19
FEWEST_CHANNELS, MOST_CHANNELS = 64, 512
VECTOR_BYTES = 32

_HAS_MKL_AND_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def linear(
    input: Float[Tensor, "*batch d_in"],
    weight: Float[Tensor, "d_out d_in"],
    bias: Float[Tensor, "d_out"] | None = None,
) -> Float[Tensor, "*batch d_out"]:
    """As `F.linear`. A weight in a narrower dtype than the input is widened a tile at a time."""
    if weight.dtype == input.dtype:
        return _product(input, weight, bias).contiguous()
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
    return _plus(output.contiguous(), bias)


def _widened(tiles: Sequence[Tensor], dtype: torch.dtype) -> Iterator[Tensor]:
    if torch.is_grad_enabled():
        return (tile.to(dtype) for tile in tiles)
    # Fresh memory for every tile can cost more than the product.
    buffer = tiles[0].new_empty(tiles[0].numel(), dtype=dtype)
    return (buffer[: tile.numel()].view(tile.shape).copy_(tile) for tile in tiles)


def _product(
    input: Float[Tensor, "*batch d_in"],
    weight: Float[Tensor, "d_out d_in"],
    bias: Float[Tensor, "d_out"] | None = None,
) -> Float[Tensor, "*batch d_out"]:
    if _HAS_MKL_AND_ONEDNN and weight.is_cpu and weight.is_contiguous():
        d_out, d_in = weight.shape
        count, channels = input.numel() // d_in, math.gcd(d_in, MOST_CHANNELS)
        shape = (*input.shape[:-1], d_out)
        if 1 < count <= VERY_FEW_ROWS and weight.dtype == torch.float32:
            return _plus((weight @ input.reshape(count, d_in).T).T.view(shape), bias)
        is_large = weight.numel() >= LARGE_WEIGHT and channels >= FEWEST_CHANNELS
        if is_large and count in FEW_ROWS.get(weight.dtype, ()):
            output = _as_convolution(input.reshape(count, d_in), weight, channels)
            return _plus(output.view(shape), bias)
    return F.linear(input, weight, bias)


def _plus(
    output: Float[Tensor, "*batch d_out"], bias: Float[Tensor, "d_out"] | None
) -> Float[Tensor, "*batch d_out"]:
    return output if bias is None else output.add_(bias)


def _as_convolution(
    rows: Float[Tensor, "row d_in"], weight: Float[Tensor, "d_out d_in"], channels: int
) -> Float[Tensor, "row d_out"]:
    """The weight is an image one pixel high, which oneDNN reads where it lies. Each row is a
    filter that steps over one row of the weight at a time."""
    missing = -len(rows) % (VECTOR_BYTES // rows.itemsize)
    padded = F.pad(rows, (0, 0, 0, missing)) if missing else rows
    image = weight.view(1, 1, -1, channels).permute(0, 3, 1, 2)
    filters = padded.reshape(len(padded), 1, -1, channels).permute(0, 3, 1, 2)
    output = F.conv2d(image, filters, stride=(1, filters.shape[-1]))[:, : len(rows)]
    return output.contiguous()[0, :, 0]  # as a matrix, it would be copied at a third of the speed
