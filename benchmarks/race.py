"""Timing contenders side by side. Machines drift, so only ratios within a run mean anything."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any, TypeVar

import torch

from interp.model.hardware import has_bfloat16

Work = TypeVar("Work")


def race(
    contenders: Mapping[str, Callable[[Work], Any]],
    rounds: list[Work],
    check: Callable[[Any, Any], None],
) -> dict[str, float]:
    """Each contender's median seconds. All get the same fresh work in a round, in an order that
    rotates, and `check` compares each one's output with the first's."""
    names = list(contenders)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for number, work in enumerate(rounds):
        outputs, turn = {}, number % len(names)
        for name in names[turn:] + names[:turn]:
            start = now()
            outputs[name] = contenders[name](work)
            seconds[name].append(now() - start)
        for name in names[1:]:
            check(outputs[names[0]], outputs[name])
    return {name: statistics.median(times) for name, times in seconds.items()}


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def product_limit(device: torch.device, dtype: torch.dtype) -> float:
    """The best rate, in operations a second, of a large matrix product here."""
    size = 2048 if device.type == "cpu" else 8192
    left, right, product = torch.randn(3, size, size, device=device, dtype=dtype)
    times = []
    for _ in range(12):
        start = now()
        torch.mm(left, right.T, out=product)
        times.append(now() - start)
    return 2 * size**3 / min(times)


def few_rows_limit(weights: Sequence[torch.Tensor], rows: int) -> float:
    """The best rate of these weights' products with few rows on a CPU, one after another.

    That is oneDNN's on a copy of the weights in its own order. The engine keeps no such copy.
    """
    onednn = torch.ops.mkldnn
    packed = [onednn._reorder_linear_weight(weight.detach(), rows) for weight in weights]
    inputs = [weight.new_ones(rows, weight.shape[1]) for weight in weights]
    times = []
    for _ in range(6):
        start = now()
        for input, weight in zip(inputs, packed, strict=True):
            onednn._linear_pointwise(input, weight, None, "none", [], "")
        times.append(now() - start)
    return 2 * rows * sum(weight.numel() for weight in weights) / min(times)


def operations(model: Any, texts: Sequence[Sequence[int]], readings: int) -> int:
    """What the products with the weights need: each distinct prefix of the texts once, and the
    unembedding at each reading. Attention is not counted."""
    matrices = (p for name, p in model.blocks.named_parameters() if "W_" in name)
    in_blocks = sum(matrix.numel() for matrix in matrices)
    return int(2 * (in_blocks * distinct_prefixes(texts) + model.unembed.W_U.numel() * readings))


def distinct_prefixes(texts: Sequence[Sequence[int]]) -> int:
    pairs = pairwise([[], *sorted(map(list, texts))])
    return sum(len(pair[1]) - len(commonprefix(pair)) for pair in pairs)  # noqa: RUF071


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    kind = torch.backends.cpu.get_cpu_capability()
    has = " and bfloat16 instructions" * has_bfloat16(device)
    return f"{torch.get_num_threads()} {platform.machine()} threads with {kind}{has}"
