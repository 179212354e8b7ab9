"""A model's files: finding them in a folder or on the hub, and identifying them."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import cached_assets_path, file_exists, hf_hub_download, snapshot_download
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils.tqdm import disable_progress_bars

from interp.disk import replace_file
from interp.errors import InputError, first_line

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
WEIGHT_FILES = ["model*.safetensors", ADAPTER_WEIGHTS]
SMALL_FILES = [
    "config.json",
    "generation_config.json",
    ADAPTER_CONFIG,
    WEIGHT_INDEX,
    "tokenizer*",
    "*tokens*.json",
    "vocab.*",
    "merges.txt",
    "chat_template.*",
]
COARSEST_TIMESTAMP_SECONDS = 2


@dataclass(frozen=True)
class Source:
    """A folder of model files: the user's own, or a commit in the hub's cache."""

    name: str
    folder: Path
    revision: str
    on_hub: bool

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "Source":
        folder = Path(name).expanduser()
        if folder.is_dir():
            return cls(name, folder, _hash_files(folder), on_hub=False)
        with disable_progress_bars():
            folder = _download(name, SMALL_FILES, revision)
        return cls(name, folder, folder.name, on_hub=True)

    def has(self, patterns: list[str]) -> bool:
        return bool(_files(self.folder, patterns))

    def weight_files(self) -> list[Path]:
        """Where the model's weights are, or will be once they are downloaded."""
        single, index = self.folder / "model.safetensors", self.folder / WEIGHT_INDEX
        if single.exists() or not index.exists():
            return [single]
        try:
            names = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
        except (KeyError, ValueError) as error:
            raise InputError(f"Cannot read {index} ({error}). Fetch the model again.") from error
        return [self.folder / name for name in sorted(set(names))]

    def bytes_to_download(self, of_all_weights: int) -> int:
        files = self.weight_files() if self.on_hub else []
        present = [path.stat().st_size for path in files if path.exists()]
        return 0 if len(present) == len(files) else max(of_all_weights - sum(present), 0)

    def with_weights(self) -> Path:
        if self.on_hub:
            _download(self.name, WEIGHT_FILES, self.revision)
        if not self.has(WEIGHT_FILES):
            raise InputError(
                f"{self.name} has no safetensors weights, and other formats are pickles that can "
                "run code. If you trust it, load it in transformers and `save_pretrained` it."
            )
        return self.folder


def _download(name: str, patterns: list[str], revision: str | None = None) -> Path:
    try:
        commit = revision or _served_commit(name)
        return Path(
            snapshot_download(name, revision=commit, allow_patterns=patterns, ignore_patterns="*/*")
        )
    except GatedRepoError as error:
        raise InputError(
            f"{name} is gated. Request access at https://huggingface.co/{name}, and once it is "
            "granted, log in with `hf auth login`."
        ) from error
    except Exception as error:  # the hub's HTTP and storage clients each raise their own kinds
        raise InputError(
            f"Cannot get the model {name!r}: it is not a folder, and Hugging Face did not serve "
            f"it ({first_line(error)}). Check the name, the connection and the free disk, and run "
            "the command again. A private model needs `hf auth login`."
        ) from error


def _served_commit(name: str) -> str | None:
    """The commit that the config file comes from. A mirror may list a newer one than it holds."""
    with suppress(Exception):  # the snapshot then comes from the cache, or names the cause
        for config in ("config.json", ADAPTER_CONFIG):
            if file_exists(name, config):  # unlike a download, this fails at once when offline
                return Path(hf_hub_download(name, config)).parent.name
    return None


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def _hash_files(folder: Path) -> str:
    """Remembered while the files' sizes and times stay the same, since a large model takes minutes.

    Unlike the time of modification, that of the last change cannot be set back by a copy.
    """
    paths = _files(folder, WEIGHT_FILES + SMALL_FILES)
    stats = {path.name: path.stat() for path in paths}
    state = {name: [s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in stats.items()}
    with suppress(OSError, ValueError, KeyError, TypeError):
        known = json.loads(_hash_record(folder).read_bytes())
        if known["files"] == state:
            return str(known["hash"])
    # A file that has only just changed could change again and keep its times.
    is_settled = all(time.time() - s.st_ctime > COARSEST_TIMESTAMP_SECONDS for s in stats.values())
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    if is_settled:
        with suppress(OSError, ValueError):  # with no cache to write to, it is hashed every time
            record = json.dumps({"files": state, "hash": digest.hexdigest()})
            replace_file(_hash_record(folder), record.encode())
    return digest.hexdigest()


def _hash_record(folder: Path) -> Path:
    name = hashlib.sha256(bytes(folder.resolve())).hexdigest()
    return cached_assets_path("interp", subfolder="model-hashes") / f"{name}.json"
