"""TransformerBridge, for architectures that HookedTransformer lacks."""

import copy
from typing import Any

from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformer_lens.model_bridge.sources.transformers import determine_architecture_from_hf_config

from interp.errors import InputError
from interp.model.hardware import DTYPES, total_memory
from interp.model.loading.checkpoint import Checkpoint


def architecture_for_bridge(checkpoint: Checkpoint) -> str:
    try:
        return str(determine_architecture_from_hf_config(checkpoint.config))
    except ValueError as error:
        raise InputError(
            f"TransformerLens does not know the {checkpoint.config.model_type} architecture of "
            f"{checkpoint.id.name}. Choose another model."
        ) from error


def reading_options(checkpoint: Checkpoint) -> dict[str, Any]:
    """How transformers must load a model that the bridge is to wrap."""
    first, *others = checkpoint.devices
    options: dict[str, Any] = {"attn_implementation": "eager"}
    if others:
        memory = {device.index: total_memory(device) for device in checkpoint.devices}
        return options | {"device_map": "balanced", "max_memory": memory}
    return options if first.type == "cpu" else options | {"device_map": str(first)}


def to_bridge(checkpoint: Checkpoint, source: Any) -> Any:
    """Not `boot_transformers`, which runs `pip install` when it meets a multimodal model."""
    bridge = build_bridge_from_module(
        source,
        architecture_for_bridge(checkpoint),
        hf_config=copy.deepcopy(source.config),
        tokenizer=copy.deepcopy(checkpoint.prompter.tokenizer),
        dtype=DTYPES[checkpoint.id.compute_dtype],
        device=checkpoint.devices[0],
        model_name=str(checkpoint.base.folder),
    ).eval()
    bridge.cfg.n_devices = len(checkpoint.devices)
    for part in bridge.modules():
        if hasattr(type(part), "_update_kv_cache"):
            _accept_renamed_cache(part)
    return bridge


def _accept_renamed_cache(attention: Any) -> None:
    """Newer transformers pass the cache as `cache`. The bridge looks only for `past_key_values`,
    and would silently decode each token without its context."""
    update = attention._update_kv_cache

    def update_either(keys: Any, values: Any, **kwargs: Any) -> Any:
        return update(keys, values, **{"past_key_values": kwargs.get("cache"), **kwargs})

    attention._update_kv_cache = update_either
