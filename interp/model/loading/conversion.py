"""Building a HookedTransformer from a checkpoint's own config, on the checkpoint's own tensors."""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.pretrained import weight_conversions
from transformer_lens.utilities.multi_gpu import get_device_for_block_index

from interp.model.engine.fast.block import unrotated
from interp.model.hardware import DTYPES
from interp.model.loading.checkpoint import Checkpoint

CONVERTERS = {
    "gemma2": weight_conversions.convert_gemma_weights,
    "gpt2": weight_conversions.convert_gpt2_weights,
    "llama": weight_conversions.convert_llama_weights,
    "mistral": weight_conversions.convert_mistral_weights,
    "qwen2": weight_conversions.convert_qwen2_weights,
    "qwen3": weight_conversions.convert_qwen3_weights,
    "smollm3": weight_conversions.convert_llama_weights,
}
ACTIVATIONS = ("silu", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh")
UNMAPPED_FLAGS = (
    "attention_bias",
    "mlp_bias",
    "add_cross_attention",
    "use_bidirectional_attention",
)


def unmapped_setting(config: Any) -> str | None:
    """What keeps this model from HookedTransformer, if anything does."""
    if config.model_type not in CONVERTERS:
        return f"the {config.model_type} architecture"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type", "default") not in ("default", "llama3"):
        return f"{rope['rope_type']} rotary scaling"
    if rope.get("partial_rotary_factor", 1) != 1:
        return "partial rotary embeddings"
    if _activation(config) not in ACTIVATIONS:
        return f"the {_activation(config)} activation"
    # Qwen2's attention always has biases, and its converter takes them.
    flags = UNMAPPED_FLAGS[1:] if config.model_type == "qwen2" else UNMAPPED_FLAGS
    return next((flag for flag in flags if getattr(config, flag, False)), None)


def to_hooked(checkpoint: Checkpoint, source: Any) -> Any:
    """No weight is processed, since folding and centring change the residual stream."""
    config = source.config
    cfg = HookedTransformerConfig(
        **(_gpt2_settings(config) if config.model_type == "gpt2" else _rotary_settings(config)),
        model_name=checkpoint.id.name,
        original_architecture=type(source).__name__,
        d_model=config.hidden_size,
        n_heads=config.num_attention_heads,
        n_layers=config.num_hidden_layers,
        n_ctx=config.max_position_embeddings,
        d_vocab=config.vocab_size,
        act_fn=_activation(config),
        dtype=DTYPES[checkpoint.id.compute_dtype],
        device="cpu",
        init_weights=False,  # so the placeholder matrices are never touched and take no memory
        default_prepend_bos=False,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated")
        model = HookedTransformer(cfg, copy.deepcopy(checkpoint.prompter.tokenizer), False)
    with torch.no_grad():
        if config.model_type == "gemma2":  # the converter scales the embedding in its own dtype
            table = source.model.embed_tokens
            table.weight = torch.nn.Parameter(table.weight.to(cfg.dtype))
        weights = CONVERTERS[config.model_type](source, cfg)
        weights = {name: _laid_out(name, weight, cfg.dtype) for name, weight in weights.items()}
    missing, unexpected = model.load_state_dict(weights, strict=False, assign=True)
    if left_over := unexpected + [name for name in missing if "W_" in name]:
        raise RuntimeError(f"TransformerLens's converter did not match its model: {left_over}")
    # Despite its name, SmolLM3's list is 1 for a block that rotates its queries and keys.
    for block, rotates in zip(model.blocks, getattr(config, "no_rope_layers", ()), strict=False):
        if not rotates:
            block.attn.apply_rotary = unrotated
    _place(model, checkpoint.devices)
    return model


def _laid_out(name: str, weight: Tensor, dtype: torch.dtype) -> Tensor:
    """HookedTransformer copies a matrix on every pass unless it lies in transformers' layout."""
    kind = name.rpartition(".")[2].lstrip("_")
    if kind in ("W_Q", "W_K", "W_V"):
        return weight.mT.contiguous().mT
    if kind == "W_O":
        return weight.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    return weight.detach() if kind.startswith("W_") else weight.detach().to(dtype)


def _place(model: Any, devices: list[torch.device]) -> None:
    """Put each block where the forward pass will send its input."""
    model.cfg.device, model.cfg.n_devices = str(devices[0]), len(devices)
    if devices[0].type == "cpu":
        return
    for name, part in model.named_children():
        if name != "blocks":
            part.to(devices[-1] if name in ("ln_final", "unembed") else devices[0])
    for number, block in enumerate(model.blocks):
        block.to(get_device_for_block_index(number, model.cfg))


def _activation(config: Any) -> str:
    names = ("hidden_activation", "hidden_act", "activation_function")
    return str(next(getattr(config, name) for name in names if getattr(config, name, None)))


def _gpt2_settings(config: Any) -> dict[str, Any]:
    return {
        "d_head": config.n_embd // config.n_head,
        "d_mlp": config.n_inner or 4 * config.n_embd,
        "eps": config.layer_norm_epsilon,
        "use_attn_scale": config.scale_attn_weights,
        "scale_attn_by_inverse_layer_idx": config.scale_attn_by_inverse_layer_idx,
    }


def _rotary_settings(config: Any) -> dict[str, Any]:
    rope = config.rope_parameters
    d_head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    settings = {
        "d_head": d_head,
        "d_mlp": config.intermediate_size,
        "n_key_value_heads": config.num_key_value_heads,
        "eps": config.rms_norm_eps,
        "normalization_type": "RMS",
        "final_rms": True,
        "gated_mlp": True,
        "positional_embedding_type": "rotary",
        "rotary_base": rope["rope_theta"],
        "use_qk_norm": config.model_type == "qwen3",
        **_window_settings(config),
    }
    if rope.get("rope_type") == "llama3":
        settings |= {
            "use_NTK_by_parts_rope": True,
            "NTK_by_parts_factor": rope["factor"],
            "NTK_by_parts_low_freq_factor": rope["low_freq_factor"],
            "NTK_by_parts_high_freq_factor": rope["high_freq_factor"],
            "NTK_original_ctx_len": rope["original_max_position_embeddings"],
        }
    if config.model_type == "gemma2":
        settings |= {
            "use_normalization_before_and_after": True,
            "attn_scale": config.query_pre_attn_scalar**0.5,
            "attn_scores_soft_cap": config.attn_logit_softcapping or -1.0,
            "output_logits_soft_cap": config.final_logit_softcapping or -1.0,
        }
    return settings


def _window_settings(config: Any) -> dict[str, Any]:
    window = None if config.model_type == "llama" else getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    if not window or "sliding_attention" not in kinds:
        return {}
    return {
        "use_local_attn": True,
        "window_size": window,
        "attn_types": ["local" if kind == "sliding_attention" else "global" for kind in kinds],
    }
