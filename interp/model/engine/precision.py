"""Keeping arithmetic in float32 where half precision would be wrong or slow.

Both modes act on PyTorch's functions, so they serve any model without altering it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from interp.config.model import ModelId
from interp.model.engine.product import linear

HALF = (torch.bfloat16, torch.float16)

_MATMULS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
_STRICT = (*_MATMULS, torch.addmm, torch.bmm, torch.einsum, F.layer_norm, F.rms_norm, F.conv1d)


def compute_precision(model: ModelId) -> AbstractContextManager[Any]:
    if model.compute_dtype != model.dtype:
        return Float32Arithmetic()
    return nullcontext() if model.compute_dtype == "float32" else HalfArithmetic()


class HalfArithmetic(TorchFunctionMode):
    """Compute in half precision, with our own product, but form attention scores in float32.

    Qwen's query and key biases make scores so large that bfloat16 rounds away their differences.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear:
            return linear(*args, **(kwargs or {}))
        if func in _MATMULS and len(args) == 2 and args[0].ndim == args[1].ndim == 4:
            left, right = args
            is_transposed_keys = right.stride(-2) == 1 and right.shape[-2] > 1
            dtype = torch.float32 if is_transposed_keys else right.dtype
            args = (left.to(dtype), right.to(dtype))
        return func(*args, **(kwargs or {}))


class Float32Arithmetic(TorchFunctionMode):
    """Compute in float32 on half-precision weights, widening each only while it is in use."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.linear:
            return _float32_linear(*args, **kwargs)
        if func in _STRICT or (func is Tensor.to and args[0].dtype not in HALF):
            args = [_widen(arg) for arg in args]
            kwargs = {name: _widen(arg) for name, arg in kwargs.items()}
        result = func(*args, **kwargs)
        is_lookup = func is F.embedding or (
            func is Tensor.__getitem__ and isinstance(args[0], torch.nn.Parameter)
        )
        return _widen(result) if is_lookup else result


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value in HALF:
        return torch.float32
    return value.float() if isinstance(value, Tensor) and value.dtype in HALF else value


def _float32_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return linear(input.float(), weight, _widen(bias))
