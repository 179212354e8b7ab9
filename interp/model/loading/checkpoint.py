"""What can be known of a model without its weights: identity, size, tokenizer."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from interp.config.model import ModelId
from interp.errors import InputError, first_line
from interp.model.hardware import choose_devices, choose_dtypes, refuse_float16_qwen
from interp.model.loading.source import ADAPTER_CONFIG, Source
from interp.model.prompter import Prompter

COMMIT_DIGITS = 40


@dataclass(frozen=True)
class Checkpoint:
    id: ModelId
    prompter: Prompter
    config: Any
    architecture: Any
    """The model's class in transformers."""
    parameters: int
    saved_dtype: torch.dtype
    devices: list[torch.device]
    base: Source
    adapter: Source | None

    @property
    def cache_width(self) -> int:
        """The keys and values that one token leaves in the cache, over all blocks."""
        text = self.config.get_text_config()
        heads = getattr(text, "num_attention_heads", None) or 1
        d_head = getattr(text, "head_dim", None) or self.id.d_model // heads
        key_heads = getattr(text, "num_key_value_heads", None) or heads
        return int(2 * (self.id.n_layers - 1) * key_heads * d_head)

    @classmethod
    def open(
        cls,
        name: str | Path,
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        compute_dtype: str | torch.dtype = "auto",
        revision: str | None = None,
    ) -> "Checkpoint":
        devices = choose_devices(device)
        base, adapter = _base_and_adapter(Source.find(str(name), revision))
        config, shell = _read_config(base)
        parameters, saved = shell.num_parameters(), shell.dtype
        # Merged into bfloat16 weights, an adapter's small changes may be rounded away.
        is_bfloat16 = saved == torch.bfloat16 and not adapter
        dtype, compute_dtype = choose_dtypes(
            dtype, compute_dtype, devices[0], parameters, is_bfloat16
        )
        refuse_float16_qwen(config.model_type, compute_dtype)

        revision = base.revision
        if adapter:
            revision = hashlib.sha256(f"{revision}+{adapter.revision}".encode()).hexdigest()
        text = config.get_text_config()
        model = ModelId(
            str(name), revision, dtype, compute_dtype, text.num_hidden_layers + 1, text.hidden_size
        )
        has_own_tokenizer = adapter and (adapter.folder / "tokenizer_config.json").exists()
        stop_ids = declared_stop_ids(base.folder) or _as_list(text.eos_token_id)
        prompter = Prompter(
            _read_tokenizer(adapter if adapter and has_own_tokenizer else base),
            name=str(name),
            n_ctx=getattr(text, "max_position_embeddings", None) or 2048,
            stop_ids=stop_ids + (declared_stop_ids(adapter.folder) if adapter else []),
        )
        return cls(model, prompter, config, type(shell), parameters, saved, devices, base, adapter)


def recorded_commit(name: str, recorded_name: str, recorded_revision: str) -> str | None:
    """The hub commit that a run or probe was made with, since the hub's latest may have moved on.
    A folder or an adapter has a longer hash in its place."""
    is_commit = name == recorded_name and len(recorded_revision) == COMMIT_DIGITS
    return recorded_revision if is_commit else None


def declared_stop_ids(name: str | Path) -> list[int]:
    """The generation config's stop ids. Its sampling defaults are never used."""
    try:
        return _as_list(GenerationConfig.from_pretrained(name, local_files_only=True).eos_token_id)
    except (OSError, ValueError):
        return []


def _as_list(ids: int | list[int] | None) -> list[int]:
    return [ids] if isinstance(ids, int) else list(ids or [])


def _base_and_adapter(source: Source) -> tuple[Source, Source | None]:
    path = source.folder / ADAPTER_CONFIG
    if not path.exists():
        return source, None
    try:
        base = json.loads(path.read_text(encoding="utf-8")).get("base_model_name_or_path")
    except ValueError:
        base = None
    if not base:
        raise InputError(f"{path} names no base model. Set base_model_name_or_path in it.")
    return Source.find(base), source


def _read_config(source: Source) -> tuple[Any, Any]:
    """The config, and a model of that shape that holds no weights."""
    if not (source.folder / "config.json").exists():
        raise InputError(
            f"{source.name} has no config.json. Give a folder written by `save_pretrained`."
        )
    try:
        config = AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
        with torch.device("meta"):
            shell = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except Exception as error:  # each architecture checks its own config, in its own way
        raise InputError(
            f"{source.name} is not a causal language model that transformers can build without "
            f"remote code ({first_line(error)}). Choose another model, or upgrade transformers."
        ) from error
    if getattr(config, "quantization_config", None):
        raise InputError(f"{source.name} is quantised. Use the model that it was made from.")
    return shell.config, shell


def _read_tokenizer(source: Source) -> Any:
    mend = f"Save the model's tokenizer in {source.name} with `save_pretrained`."
    if not source.has(["tokenizer*", "vocab.*"]):
        raise InputError(f"{source.name} has no tokenizer. {mend}")
    try:
        return AutoTokenizer.from_pretrained(str(source.folder), trust_remote_code=False)
    except Exception as error:  # tokenizers raises a bare Exception for a damaged file
        raise InputError(f"Cannot read the tokenizer ({first_line(error)}). {mend}") from error
