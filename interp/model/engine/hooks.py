"""The hooks that edit and read the residual stream during one forward pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from interp.edits import affine
from interp.errors import InputError
from interp.model.engine.request import Edits
from interp.progress import notice

_locks: WeakKeyDictionary[Any, AbstractContextManager[bool]] = WeakKeyDictionary()
_is_our_pass = ContextVar("is_our_pass", default=False)

# Not cuDNN's, which PyTorch prefers on an H100: it plans anew for each shape, so at every step.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class NotFinite(InputError):
    pass


class _Finished(Exception):
    """Ends a forward pass at the deepest layer wanted."""


def exclusive(model: Any) -> AbstractContextManager[bool]:
    """Hooks are set on the model itself, so threads that share one take turns, a pass at a time."""
    return _locks.setdefault(model, RLock())


def hooked_pass(
    model: Any,
    forward: Callable[[], object],
    *,
    edits: Sequence[Edits],
    read: Int[Tensor, "read"],
    layers: Sequence[int],
    stop_early: bool = True,
) -> Float[Tensor, "read layer d_model"]:
    """Run `forward` and return the edited states, on the model's first device.

    The pass's tokens are numbered as its flattened input: `edits` has an entry for each, and `read`
    picks those to return. The hooks are gone when this returns.
    """
    device = torch.device(model.cfg.device)
    changes = _changes(edits, device)
    read, found = read.to(device), {}
    deepest = max(layers) if stop_early else len(model.blocks)

    def hook(layer: int, module: Any, inputs: Any, resid: Tensor) -> Tensor:
        flat = resid.reshape(-1, resid.shape[-1])
        if layer in changes:
            flat = flat.clone()  # the model or a user's hook may still hold the original
            for tokens, *terms in changes[layer]:
                tokens = tokens.to(flat.device)
                flat[tokens] = affine(flat[tokens], *terms)
        if layer in layers:
            found[layer] = flat.index_select(0, read.to(flat.device)).to(device)
        if layer == deepest:
            raise _Finished
        return flat.view(resid.shape)

    with exclusive(model), ExitStack() as hooks, suppress(_Finished), torch.no_grad():
        for layer in {*layers, *changes, deepest}:
            point = hook_point(model, layer)
            hooks.callback(point.register_forward_hook(partial(hook, layer)).remove)
        hooks.callback(_is_our_pass.reset, _is_our_pass.set(True))
        hooks.enter_context(sdpa_kernel(ATTENTION_KERNELS))
        forward()
    check_finite(found[max(layers)])  # an overflow stays in the residual stream
    return torch.stack([found.pop(layer) for layer in layers], dim=1)


def upload(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Tensors of one dtype, sent in one transfer. Each transfer waits until a GPU is idle."""
    if not tensors:
        return []
    joined = torch.cat([tensor.flatten() for tensor in tensors]).to(device)
    pieces = joined.split([tensor.numel() for tensor in tensors])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


class DirectCallNotice:
    """A hook that changes nothing. It speaks once, in a pass that `hooked_pass` did not start."""

    has_spoken = False

    def __call__(self, module: Any, inputs: Any) -> None:
        if not _is_our_pass.get() and not self.has_spoken:
            self.has_spoken = True
            notice(
                "Steering does not reach direct calls of `subject.model`, so this one is not "
                "steered. Use the subject's methods, or apply an `interp.Edit` in your own hook."
            )


@contextmanager
def noticing_direct_calls(model: Any) -> Iterator[None]:
    with exclusive(model):
        handle = hook_point(model, 0).register_forward_pre_hook(DirectCallNotice())
    try:
        yield
    finally:
        with exclusive(model):
            handle.remove()


def has_other_hooks(model: Any) -> bool:
    return any(
        not isinstance(hook, DirectCallNotice)
        for part in model.modules()
        for hook in (*part._forward_hooks.values(), *part._forward_pre_hooks.values())
    )


def hook_point(model: Any, layer: int) -> Any:
    return model.blocks[layer - 1].hook_resid_post if layer else model.blocks[0].hook_resid_pre


def check_finite(values: Float[Tensor, "..."]) -> None:
    if not values.sum(dtype=torch.float32).isfinite():
        raise NotFinite(
            "The model's activations are not finite. Use bfloat16 or float32 in place of "
            "float16, lower any steering strength, and check the weights."
        )


def _changes(edits: Sequence[Edits], device: torch.device) -> dict[int, list[list[Any]]]:
    """For each layer, each edit's tokens and terms, in an order that keeps every token's own."""
    tokens_of: dict[Edits, list[int]] = defaultdict(list)
    for token, chain in enumerate(edits):
        if chain:
            tokens_of[chain].append(token)
    indices = upload([torch.tensor(tokens) for tokens in tokens_of.values()], device)
    made = [term for chain in tokens_of for edit in chain for term in edit.terms]
    terms, by_layer = iter(upload(made, device)), defaultdict(list)
    for chain, tokens in zip(tokens_of, indices, strict=True):
        for edit in chain:
            by_layer[edit.layer].append([tokens, *(next(terms) for _ in edit.terms), edit.replaces])
    return dict(by_layer)
