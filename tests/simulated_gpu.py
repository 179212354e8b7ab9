"""GPUs on a machine that has none. The arithmetic is the CPU's, and each storage is only said to be
on a device. That shows mixed devices and blocking transfers, and nothing about kernels or time."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

HOST = torch.device("cpu")
MEMORY = 80 * 10**9

READS_VALUES = {
    "item",
    "tolist",
    "nonzero",
    "equal",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
}
FROM_PYTHON = {"tensor", "as_tensor", "new_tensor"}
BOOKKEEPING = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device", "backward"}


def home(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.device if tensor.is_meta else getattr(tensor.untyped_storage(), "home", HOST)


def numbered(device):
    device = torch.device(device)
    return torch.device(device.type, device.index or 0) if is_gpu(device) else device


def is_gpu(device):
    return device.type in ("cuda", "mps")


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class Simulation(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.transfers = 0
        """Those between the host and a GPU, for each of which the host waits."""
        self.most_bytes = MEMORY
        """A larger new tensor runs the GPU out of memory."""
        self.cudnn_was_allowed = set()
        """At each call of fused attention."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        attribute = getattr(func.__self__, "__name__", "") if name == "__get__" else ""
        if attribute == "device":
            return home(args[0])
        if attribute in ("is_cpu", "is_cuda", "is_mps"):
            return attribute == f"is_{home(args[0]).type}"
        if name in BOOKKEEPING or any(home(t).type == "meta" for t in tensors_in(args)):
            return func(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._move(func, *args, **kwargs)

        if name in ("__getitem__", "__setitem__", "copy_"):
            device = self._check_access(name, *args)
        else:  # a number in a tensor on the host mixes with any device
            homes = {home(t) for t in tensors_in((args, kwargs)) if t.ndim or home(t) != HOST}
            if len(homes) > 1:
                raise RuntimeError(f"{name} was given tensors on {homes}.")
            device = next(iter(homes), HOST)
        if kwargs.get("device") is not None:
            device = numbered(kwargs["device"])
            kwargs["device"] = HOST if is_gpu(device) else device
        if is_gpu(device):
            if name in ("numpy", "__array__") or kwargs.get("generator") is not None:
                raise TypeError(f"{name} needs the host, and its tensor is on {device}.")
            self.transfers += name in READS_VALUES | FROM_PYTHON
            if name == "scaled_dot_product_attention":
                self.cudnn_was_allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return self._settle(func(*args, **kwargs), device)

    def _move(self, func, tensor, *args, copy=False, **kwargs):
        source, target, dtype = home(tensor), HOST, None
        if func.__name__ == "to":
            target, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
            target = home(args[0]) if tensors_in(args) else numbered(target or source)
        if target.type == "meta":
            return func(tensor, *args, **kwargs)
        self.transfers += is_gpu(source) != is_gpu(target) and tensor.numel() > 0
        return self._settle(tensor.to(dtype or tensor.dtype, copy=copy or source != target), target)

    def _check_access(self, name, tensor, other, *rest):
        device = home(tensor)
        indices = [] if name == "copy_" else other if isinstance(other, tuple) else [other]
        listed = [index for index in indices if isinstance(index, Tensor | list)]
        for index in listed:
            at = home(index) if isinstance(index, Tensor) else HOST
            if at not in (HOST, device):
                raise RuntimeError(f"An index on {at} was used for a tensor on {device}.")
            is_mask = isinstance(index, Tensor) and index.dtype == torch.bool
            self.transfers += is_gpu(device) and (at == HOST or is_mask)
        for value in tensors_in(other if name == "copy_" else rest):
            if listed and value.ndim and home(value) != device:
                raise RuntimeError(f"Values on {home(value)} were put in a tensor on {device}.")
            self.transfers += is_gpu(home(value)) != is_gpu(device)
        return device

    def _settle(self, result, device):
        for tensor in tensors_in(result) if is_gpu(device) else ():
            if device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64.")
            storage = tensor.untyped_storage()
            if not hasattr(storage, "home") and storage.nbytes() > self.most_bytes:
                raise torch.OutOfMemoryError(f"Tried to allocate {storage.nbytes()} bytes.")
            storage.home = device
        return result


@contextmanager
def simulated_gpus():
    """Two CUDA devices, and Apple's."""
    cuda = {
        "device_count": lambda: 2,
        "get_device_properties": lambda _: SimpleNamespace(total_memory=MEMORY, name="simulated"),
        "mem_get_info": lambda _: (MEMORY, MEMORY),
        "memory_allocated": lambda _: 0,
        "memory_reserved": lambda _: 0,
    }
    with (
        patch.multiple(torch.cuda, **cuda),
        patch.object(torch.backends.mps, "is_available", lambda: True),
        Simulation() as simulation,
    ):
        yield simulation
