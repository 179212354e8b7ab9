"""Merging a PEFT adapter into its base, and checking that the result is the adapted model."""

from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from interp.errors import InputError, first_line
from interp.model.loading.checkpoint import Checkpoint
from interp.model.loading.parity import FLOAT32_TOLERANCE, Reference, relative_error
from interp.model.loading.source import ADAPTER_WEIGHTS, Source

ROUNDING_SHARE = 0.1
"""How much of an adapter's effect on the logits half-precision weights may lose."""


def merge(model: Any, adapter: Source, checkpoint: Checkpoint) -> Any:
    def logits(of: Any) -> torch.Tensor:
        return Reference.of(of, checkpoint.id, checkpoint.prompter).logits

    try:
        adapted = _attach(model, adapter)
        expected = logits(adapted)
        with adapted.disable_adapter():
            effect = relative_error(logits(adapted), expected)
        _untie(model)
        merged = adapted.merge_and_unload()
    except InputError:
        raise
    except ImportError as failure:  # peft tries other libraries, such as torchao, as it loads
        raise InputError(
            f"peft cannot load the adapter {adapter.name} ({first_line(failure)}). "
            'Run `pip install --upgrade "peft>=0.22"`.'
        ) from failure
    except (AttributeError, KeyError, RuntimeError, SafetensorError, ValueError) as failure:
        raise InputError(
            f"Cannot merge the adapter {adapter.name} into its base model ({failure}). "
            "Give a LoRA-like adapter that was trained on that base."
        ) from failure
    error, is_half = relative_error(logits(merged), expected), checkpoint.id.dtype != "float32"
    if error <= (ROUNDING_SHARE * effect + 1e-5 if is_half else FLOAT32_TOLERANCE):
        return merged
    mend = (
        f"{checkpoint.id.dtype} weights round its small changes away. Use --dtype float32."
        if is_half
        else "Give a LoRA-like adapter that peft can merge."
    )
    raise InputError(
        f"The adapter {adapter.name} moves the logits by {effect:.2%}, but merged into its base "
        f"it is off by {error:.2%}. {mend}"
    )


def _attach(model: Any, adapter: Source) -> Any:
    try:
        from peft import PeftModel
    except ImportError as error:
        raise InputError('An adapter needs peft. Run `pip install ".[peft]"`.') from error
    folder = adapter.with_weights()
    _fit_vocabulary(model, adapter)
    adapted = PeftModel.from_pretrained(model, str(folder), torch_device="cpu")
    # peft only warns of tensors that match nothing. Loading them again gives their names.
    loaded = adapted.load_adapter(str(folder), "default", torch_device="cpu")
    if unmatched := [*loaded.unexpected_keys, *loaded.missing_keys]:
        raise InputError(
            f"The tensors of the adapter {adapter.name} do not match its base model, such as "
            f"{unmatched[0]}. Save it again from a model loaded with AutoModelForCausalLM."
        )
    return adapted.eval()


def _fit_vocabulary(model: Any, adapter: Source) -> None:
    """An adapter that was trained with added tokens holds the whole resized embedding."""
    embedding = model.get_input_embeddings()
    name = next(name for name, part in model.named_modules() if part is embedding)
    with safe_open(adapter.folder / ADAPTER_WEIGHTS, "pt") as file:
        for key in file.keys():  # noqa: SIM118 - not a dict
            if key.endswith((f"{name}.weight", f"{name}.base_layer.weight")):
                rows = file.get_slice(key).get_shape()[0]
                if rows != len(embedding.weight):
                    model.resize_token_embeddings(rows, mean_resizing=False)
                return


def _untie(model: Any) -> None:
    """Else an update to the embedding would be merged into the head too, and the reverse."""
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    embedding, head = (getattr(end, "base_layer", end) for end in ends)
    if (embedding, head) != ends and head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone(), requires_grad=False)
        model.config.tie_word_embeddings = False
