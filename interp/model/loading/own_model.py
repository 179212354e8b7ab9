"""Checking and identifying a model that the user loaded."""

import hashlib
from typing import Any

import torch
from transformers import AutoTokenizer

from interp.arguments import wrong_type
from interp.config.model import ModelId
from interp.errors import InputError
from interp.model.hardware import DTYPES, refuse_float16_qwen
from interp.model.loading.checkpoint import declared_stop_ids
from interp.model.prompter import Prompter, adds_bos


def refuse_processed(model: Any) -> None:
    folded = str(getattr(model.cfg, "normalization_type", "")).endswith("Pre")
    embedding = model.embed.W_E.detach()[:256].float()
    rounding = torch.finfo(model.embed.W_E.dtype).eps
    # An uncentred row's mean is about its deviation over the root of its width.
    chance = embedding.std() / embedding.shape[1] ** 0.5
    centred = embedding.mean(dim=1).abs().max() < chance * max(4 * rounding, 1e-4)
    if folded or centred or getattr(model, "_weights_processed", False):
        raise InputError(
            "This model's weights were folded or centred, so its residual stream is not the "
            "original model's. Load it with `interp.load` or `from_pretrained_no_processing`, "
            "or pass allow_processed=True if that is meant."
        )


def identify(model: Any) -> ModelId:
    """The revision is a fingerprint of the weights."""
    names = {dtype: name for name, dtype in DTYPES.items()}
    dtypes = {parameter.dtype for parameter in model.parameters()}
    if not dtypes <= names.keys():
        raise InputError(f"The model's dtype is not one of {', '.join(DTYPES)}. Convert it.")
    dtype, compute_dtype = names[min(dtypes, key=lambda d: d.itemsize)], names[model.cfg.dtype]
    architecture = getattr(model.cfg, "architecture", None) or model.cfg.original_architecture
    refuse_float16_qwen(architecture or "", compute_dtype)
    digest = hashlib.sha256()
    for parameter in model.parameters():
        # Sums of the bit patterns are exact, so they are the same on any device.
        bits = parameter.detach().view(torch.int32 if parameter.itemsize == 4 else torch.int16)
        digest.update(bits.sum(dim=-1, dtype=bits.dtype).cpu().numpy().tobytes())
    layers, width = len(model.blocks) + 1, model.cfg.d_model
    return ModelId(model.cfg.model_name, digest.hexdigest(), dtype, compute_dtype, layers, width)


def prompter_for(model: Any, tokenizer: Any) -> Prompter:
    tokenizer = model.tokenizer if tokenizer is None else tokenizer
    if tokenizer is None:
        raise InputError("The model has no tokenizer. Pass one: Subject(model, tokenizer).")
    if not hasattr(tokenizer, "apply_chat_template"):
        raise wrong_type(tokenizer, "The tokenizer", "one of transformers")
    source = tokenizer.name_or_path
    try:  # TransformerLens makes its tokenizers add a first token, so ask the original
        needs_bos = adds_bos(
            AutoTokenizer.from_pretrained(source, local_files_only=True, trust_remote_code=False)
        )
    except (OSError, ValueError):
        needs_bos = False
    stop_ids = declared_stop_ids(source)
    return Prompter(tokenizer, model.cfg.model_name, model.cfg.n_ctx, stop_ids, needs_bos)
