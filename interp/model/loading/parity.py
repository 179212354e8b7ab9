"""The check at loading: a batched, cached pass through our hooks must give the plain logits."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.config.model import ModelId
from interp.errors import InputError
from interp.model.engine.engine import Engine, rotary_switch
from interp.model.engine.hooks import NotFinite
from interp.model.engine.precision import compute_precision
from interp.model.engine.request import Limits, Request
from interp.model.hardware import is_out_of_memory
from interp.model.prompter import Prompter
from interp.progress import notice

TEXT = "The capital of France is Paris, and 12 + 30 = 42"
MOST_TOKENS, FEWEST_TOKENS = 24, 8
FLOAT32_TOLERANCE = 1e-3
TIMES_THE_ROUNDING = 3
"""In half precision, how many times as far from float32's logits as transformers ours may be."""
MOST_ROUNDING = 0.04
"""What real models show. It stands in where the rounding cannot be measured."""


@dataclass(frozen=True)
class Reference:
    """A short text, and the logits at each of its tokens from one plain forward pass."""

    ids: list[int]
    logits: Float[Tensor, "token vocab"]
    is_float32: bool
    rounding: float
    """How far the plain model is from those logits, in the dtype that we compute in."""

    @classmethod
    def of(cls, model: Any, model_id: ModelId, prompter: Prompter) -> "Reference":
        """`model` is one of transformers, or a bridge."""
        start = [prompter.tokenizer.bos_token_id] if prompter.needs_bos else []
        text = prompter.codec.encode(f"{TEXT}. {TEXT}") + [0] * FEWEST_TOKENS
        ids = (start + text)[: int(min(MOST_TOKENS, prompter.n_ctx, rotary_switch(model)))]
        tokens = torch.tensor([ids], device=next(model.parameters()).device)

        def run(arithmetic: AbstractContextManager[Any]) -> Float[Tensor, "token vocab"]:
            with torch.no_grad(), arithmetic:
                output = model(tokens, attention_mask=torch.ones_like(tokens))
            logits: Tensor = getattr(output, "logits", output)[0].float().cpu()
            return logits

        try:
            exact = run(compute_precision(replace(model_id, compute_dtype="float32")))
        except RuntimeError:  # a mixture of experts cannot widen half-precision weights as it goes
            return cls(ids, run(compute_precision(model_id)), False, MOST_ROUNDING)
        if model_id.compute_dtype == "float32":
            return cls(ids, exact, True, 0.0)
        later = slice(len(ids) // 3 - 1, None)  # those compared: the first rounds far worse
        rounding = relative_error(run(nullcontext())[later], exact[later])
        return cls(ids, exact, True, rounding if math.isfinite(rounding) else MOST_ROUNDING)


def relative_error(ours: Float[Tensor, "row vocab"], plain: Float[Tensor, "row vocab"]) -> float:
    return float((ours - plain).norm() / plain.norm().clamp(min=1e-30))


def check_parity(engine: Engine, reference: Reference, mend: str) -> None:
    """Where only the uncached path matches, the engine is left on it."""
    fault = _fault(engine, reference)
    if fault and not engine.is_hooked:
        engine.longest_batched = 0
        if not (fault := _fault(engine, reference)):
            notice(
                f"{engine.id.name} gives other logits when batched or cached, so it runs one "
                "prompt at a time with no cache. That is right, but slow."
            )
    if fault:
        raise InputError(f"TransformerLens does not reproduce {engine.id.name}: {fault}. {mend}")


def _fault(engine: Engine, reference: Reference) -> str | None:
    """Rounding would hide a slight fault, so a bridge in half precision is tried in float32 too.
    A HookedTransformer cannot be, but its few architectures each have a parity test."""
    fault = _fault_as_it_is(engine, reference)
    if (
        fault
        or engine.is_hooked
        or not reference.is_float32
        or engine.id.compute_dtype == "float32"
    ):
        return fault
    widened = Engine(engine.model, replace(engine.id, compute_dtype="float32"))
    widened.longest_batched = engine.longest_batched
    return _fault_as_it_is(widened, reference)


def _fault_as_it_is(engine: Engine, reference: Reference) -> str | None:
    try:
        error = _decoding_error(engine, reference)
    except NotFinite:  # an overflow depends on the prompt, and every pass checks for one
        return None
    except Exception as failure:  # an unfamiliar architecture can fail in any way
        if is_out_of_memory(failure):
            raise
        return f"its forward pass fails ({type(failure).__name__}: {failure})"
    rounding = reference.rounding
    if engine.id.compute_dtype == "float32":
        rounding = MOST_ROUNDING * _rounds_float32_products(engine.head.device)
    if error <= max(FLOAT32_TOLERANCE, TIMES_THE_ROUNDING * rounding):
        return None
    return f"its logits are off by {error:.1%}, so results would be wrong"


def _rounds_float32_products(device: torch.device) -> bool:
    """As with TF32. PyTorch has two sets of flags for that, and asking the wrong one raises."""
    fine = torch.full((64, 64), 1 + 2**-16).to(device)
    return not torch.equal(fine @ torch.eye(64).to(device), fine)


def _decoding_error(engine: Engine, reference: Reference) -> float:
    """Three prompts of unequal length are read. One is dropped, and the others take a step."""
    ids = reference.ids
    lengths = [len(ids) // 3, len(ids) // 2, len(ids) - 1]
    runner = engine.runner([engine.last_layer], Limits(tokens=3 * len(ids), rows=3), len(ids))
    first = runner.step([], [], [Request(ids[:length]) for length in lengths])
    going = [lengths[row] for row in runner.keep([0, 2])]
    second = runner.step([ids[length] for length in going], [(), ()], [])
    ours = engine.head(torch.cat([first, second])[:, 0]).cpu()
    return relative_error(ours, reference.logits[[length - 1 for length in lengths] + going])
